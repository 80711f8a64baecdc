//! Recognises a credential store, such as `~/.ssh`, or a backup of one, by its name.
//!
//! A launch makes rules only for the stores that exist, because each rule takes time. One that the host makes later
//! is unreadable all the same: Landlock grants only the entries that its directory had at launch, and the gate asks
//! this module.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::{LazyLock, OnceLock};

use ringfence_base::Origin;
use ringfence_base::paths::{Found, Normalised};

use crate::builtin::credentials::{AGENTS, CREDENTIALS, OTHER_SECRETS};
use crate::builtin::home::{HARMLESS, SETTINGS};
use crate::rules::{Access, Kind, Rule, Rules};

pub(crate) const CREDENTIAL_STORES: Origin = Origin::BuiltIn("credential stores");
pub(crate) const AGENT_DIRECTORIES: Origin = Origin::BuiltIn("agents' directories");

const BACKUP_WORDS: [&str; 6] = ["bak", "backup", "copy", "old", "orig", "save"];

/// The built-in table that names a store.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Table {
    Credentials,
    Agents,
    Other,
}

/// One name of the built-in tables, without its directory.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Store {
    pub pattern: &'static str,
    pub table: Table,
    pub why: &'static str,
    /// The result of [`initial`] for `pattern`.
    initial: u8,
}

pub(crate) const OWNER_ONLY: Store = Store::new(".*", Table::Other, "only its owner may read it");

/// The tables by directory, each after its parents. The home directory is `""`.
pub(crate) static BY_DIRECTORY: LazyLock<BTreeMap<&str, Vec<Store>>> = LazyLock::new(|| {
    let mut directories = BTreeMap::<_, Vec<_>>::new();
    for (rows, table) in [
        (CREDENTIALS, Table::Credentials),
        (AGENTS, Table::Agents),
        (OTHER_SECRETS, Table::Other),
    ] {
        for row in rows {
            for name in row.names {
                let (dir, pattern) = split(name);
                directories
                    .entry(dir)
                    .or_default()
                    .push(Store::new(pattern, table, row.why));
            }
        }
    }
    directories
});

/// Splits a name from the tables into its directory and its last component.
pub(crate) fn split(name: &str) -> (&str, &str) {
    match name.bytes().rposition(|byte| byte == b'/') {
        Some(slash) => (&name[..slash], &name[slash + 1..]),
        None => ("", name),
    }
}

/// Whether `pattern` matches the start of `name`, in any ASCII case, and leaves a rest that `ends` accepts.
fn matches_prefix(pattern: &[u8], name: &[u8], ends: fn(&[u8]) -> bool) -> bool {
    for (at, letter) in pattern.iter().enumerate() {
        if *letter == b'*' {
            let rest = &pattern[at + 1..];
            let Some(first) = rest.first() else {
                return (at..=name.len()).rev().any(|next| ends(&name[next..]));
            };
            return (at..name.len()).any(|next| {
                name[next].eq_ignore_ascii_case(first) && matches_prefix(rest, &name[next..], ends)
            });
        }
        if !name
            .get(at)
            .is_some_and(|other| other.eq_ignore_ascii_case(letter))
        {
            return false;
        }
    }
    ends(&name[pattern.len()..])
}

/// Whether `pattern`, in which `*` stands for any characters, matches all of `name` in any ASCII case.
pub(crate) fn matches(pattern: &str, name: &OsStr) -> bool {
    matches_prefix(pattern.as_bytes(), name.as_bytes(), <[u8]>::is_empty)
}

pub(crate) fn is_among(patterns: &[&str], name: &OsStr) -> bool {
    patterns.iter().any(|pattern| matches(pattern, name))
}

/// Whether a name that is continued by `rest` is that of a backup: `.bak`, `~`, `_old`, `-2024-01-31`.
fn marks_backup(rest: &[u8]) -> bool {
    let word = match rest {
        [] => return false,
        [b'.' | b'~', ..] => return true,
        [b'-' | b'_' | b' ', word @ ..] => word,
        word => word,
    };
    let is_date = !word.is_empty()
        && word
            .iter()
            .all(|byte| byte.is_ascii_digit() || b"-_.".contains(byte));
    is_date
        || BACKUP_WORDS
            .iter()
            .any(|known| matches_prefix(known.as_bytes(), word, |_| true))
}

/// The entry of the home directory that holds stores and of which `name` is a backup.
pub(crate) fn original_of(name: &OsStr) -> Option<&'static str> {
    static TOPS: LazyLock<Vec<&str>> = LazyLock::new(|| {
        let top = |dir: &'static str| {
            &dir[..dir
                .bytes()
                .position(|byte| byte == b'/')
                .unwrap_or(dir.len())]
        };
        let mut tops: Vec<_> = BY_DIRECTORY
            .keys()
            .copied()
            .map(top)
            .filter(|top| !top.is_empty())
            .collect();
        tops.dedup();
        tops
    });
    let name = name.as_bytes();
    let letter = initial(name);
    TOPS.iter().copied().find(|top| {
        initial(top.as_bytes()) == letter && matches_prefix(top.as_bytes(), name, marks_backup)
    })
}

/// Whether neither the group nor others may read a file with this mode.
pub(crate) fn is_owner_only(mode: u32) -> bool {
    mode & 0o044 == 0
}

/// The first byte after any leading `.` or `#`, in lower case. Comparing it first saves a launch
/// thousands of pattern matches.
const fn initial(name: &[u8]) -> u8 {
    match name {
        [b'.' | b'#', rest @ ..] => initial(rest),
        [letter, ..] => letter.to_ascii_lowercase(),
        [] => 0,
    }
}

/// The index of the first of `stores` that covers `name`.
pub(crate) fn position(stores: &[Store], name: &OsStr) -> Option<usize> {
    let letter = initial(name.as_bytes());
    stores
        .iter()
        .position(|store| (store.initial == letter || store.initial == b'*') && store.covers(name))
}

/// Whether `name` matches `pattern`, or is a backup of a name that does.
pub(crate) fn covers(pattern: &str, name: &OsStr) -> bool {
    // Emacs saves unfinished edits as `#name#`.
    let name = match name.as_bytes() {
        [b'#', name @ .., b'#'] | name => name,
    };
    matches_prefix(pattern.as_bytes(), name, |rest| {
        rest.is_empty() || marks_backup(rest)
    })
}

impl Store {
    pub const fn new(pattern: &'static str, table: Table, why: &'static str) -> Self {
        Self {
            pattern,
            table,
            why,
            initial: initial(pattern.as_bytes()),
        }
    }

    /// Whether `name` is this store, or a backup of it.
    pub fn covers(&self, name: &OsStr) -> bool {
        covers(self.pattern, name)
    }

    pub fn origin(&self) -> Origin {
        if self.table == Table::Agents {
            AGENT_DIRECTORIES
        } else {
            CREDENTIAL_STORES
        }
    }

    fn rule_in(&self, dir: &Path) -> Rule {
        Rule {
            path: dir.join(self.pattern),
            access: Access::Deny,
            kind: Kind::Credential,
            origin: self.origin(),
            why: Some(self.why),
            found: Found::Absent,
        }
    }
}

/// The directories in which a store may appear during a run.
#[derive(Clone, Debug, Default)]
pub(crate) struct Stores {
    directories: Vec<Directory>,
    /// Each home directory, with the rule on its owner-only files.
    homes: Vec<(PathBuf, Rule)>,
    /// Owner-only files that stay readable.
    exempt: Vec<PathBuf>,
}

#[derive(Clone, Debug)]
struct Directory {
    path: PathBuf,
    stores: &'static [Store],
    /// One for each store, made when the first is needed.
    rules: OnceLock<Vec<Rule>>,
}

impl Stores {
    pub fn add_directory(&mut self, path: PathBuf, stores: &'static [Store]) {
        self.directories.push(Directory {
            path,
            stores,
            rules: OnceLock::new(),
        });
    }

    pub fn has_directory(&self, path: &Path) -> bool {
        self.directories
            .iter()
            .any(|dir| dir.path.as_os_str() == path.as_os_str())
    }

    /// Stops hiding the stores at and beneath `dir`.
    pub fn open(&mut self, dir: &Path) {
        self.directories.retain(|other| !other.path.is_within(dir));
    }

    pub fn add_home(&mut self, home: &Path) {
        self.homes.push((home.into(), OWNER_ONLY.rule_in(home)));
    }

    pub fn exempt(&mut self, path: PathBuf) {
        self.exempt.push(path);
    }

    pub fn is_exempt(&self, path: &Path) -> bool {
        self.exempt.iter().any(|exempt| exempt == path)
    }
}

/// Whether `rule` opens a store that it names. The other kinds only restate the rule around them.
fn opens_store(rule: &Rule) -> bool {
    !matches!(rule.kind, Kind::Remainder | Kind::Protected)
}

impl Rules {
    /// The rule on the store that holds `path`, if `region` would otherwise leave it open.
    pub(crate) fn new_store(&self, path: &Path, region: &Rule) -> Option<&Rule> {
        if region.access == Access::Deny || matches!(region.kind, Kind::Private | Kind::Cache) {
            return None;
        }
        for dir in &self.stores.directories {
            let length = dir.path.as_os_str().len();
            // Most paths lie in the workspace, whose own rule settles it.
            if (region.path.as_os_str().len() > length && opens_store(region))
                || !path.is_within(&dir.path)
            {
                continue;
            }
            let inside = || path.upward().take_while(|at| at.as_os_str().len() > length);
            let Some(name) = inside().last().and_then(Path::file_name) else {
                continue;
            };
            let Some(index) = position(dir.stores, name) else {
                continue;
            };
            if !inside().filter_map(|at| self.at(at)).any(opens_store) {
                let make = || {
                    dir.stores
                        .iter()
                        .map(|store| store.rule_in(&dir.path))
                        .collect()
                };
                return dir.rules.get_or_init(make).get(index);
            }
        }
        None
    }

    /// The rule against reading the regular file at `path`, if it has become an owner-only dot file since launch.
    pub fn owner_only(&self, path: &Path, mode: u32) -> Option<&Rule> {
        if !is_owner_only(mode) {
            return None;
        }
        let dir = path.parent()?;
        let name = path.file_name()?;
        let (_, rule) = self.stores.homes.iter().find(|(home, _)| home == dir)?;
        let is_known =
            is_among(HARMLESS, name) || is_among(SETTINGS, name) || self.stores.is_exempt(path);
        // In a writable home directory, the command itself may have made it.
        let applies =
            self.region(path).access == Access::Read && !self.at(path).is_some_and(opens_store);
        if OWNER_ONLY.covers(name) && applies && !is_known {
            Some(rule)
        } else {
            None
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::builtin::credentials::RELOCATIONS;

    fn is_store(path: &str) -> bool {
        let (dir, name) = split(path);
        BY_DIRECTORY
            .get(dir)
            .is_some_and(|stores| position(stores, name.as_ref()).is_some())
    }

    #[test]
    fn a_name_covers_its_backups_but_not_its_neighbours() {
        for path in [
            ".netrc",
            ".netrc~",
            ".NETRC.bak",
            ".claude.json.backup.1",
            ".bash_history-01.tmp",
            ".zhistory",
            ".ssh_old",
            ".aws-2024-01-31",
            "#.netrc#",
            ".kube copy",
        ] {
            assert!(is_store(path), "{path}");
        }
        for path in [
            ".pip",
            ".pixi",
            ".envs",
            ".config/ghostty",
            ".config/opam",
            ".config/gh-dash",
            ".pi4j",
            "history",
            ".config/zsh/history-keys.zsh",
        ] {
            assert!(!is_store(path), "{path}");
        }
    }

    #[test]
    fn every_variable_moves_something() {
        for (_, from) in RELOCATIONS {
            assert!(
                is_store(from)
                    || BY_DIRECTORY
                        .keys()
                        .any(|dir| Path::new(dir).starts_with(from)),
                "{from}"
            );
        }
    }
}
