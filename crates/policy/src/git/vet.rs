//! Judges a change to a repository's config by what the host's git would then do.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path, PathBuf};

use super::addresses::{
    is_one_tag, is_plain_address, is_plain_name, is_ref, submodule_address, tracked_remote,
};
use super::config::{Setting, parse};
use super::keys::{self, Row, Values, When};
use super::layout::MAX_FILE_BYTES;
use super::listed;

/// What a remote that a command adds to the user's repository is given. The first keeps `git fetch --all`,
/// `git remote update` and background maintenance away from it. The second tells later runs whose it is.
const MARKS: [&str; 2] = ["skipfetchall", ADDED];
const ADDED: &str = "ringfence-added";

/// A work tree's `.gitmodules`, as it was before the command changed anything.
#[derive(Clone)]
pub struct Submodules {
    pub work_tree: PathBuf,
    pub settings: Vec<Setting>,
}

/// What is known about the repository besides the file that is being changed.
pub struct Facts<'a> {
    /// This run made the repository.
    pub is_new: bool,
    /// The file is `config.worktree`.
    pub is_per_worktree: bool,
    /// From every other file that applies to the repository.
    pub other_settings: &'a [Setting],
    pub submodules: &'a [Submodules],
    /// Whether a file in `remotes` or `branches` defines a remote of that name.
    pub has_legacy_remote: &'a dyn Fn(&[u8]) -> bool,
    pub has_branch: &'a dyn Fn(&[u8]) -> bool,
    /// Whether `core.worktree` may have that value.
    pub is_work_tree: &'a dyn Fn(&Path) -> bool,
}

/// What this run has done to one config file. Every other setting in it is the user's.
#[derive(Clone, Default)]
pub struct Edits {
    added: HashSet<Setting>,
    removed: HashSet<Setting>,
}

/// Judges the replacement of `current` by `proposed`, and returns the text to store.
pub fn vet_config(
    facts: &Facts,
    edits: &mut Edits,
    current: &[u8],
    proposed: &[u8],
) -> Result<Vec<u8>, String> {
    let read = |text: &[u8]| parse(text).ok_or("the config is not valid git syntax");
    let (old, mut new) = (read(current)?, read(proposed)?);
    let judge = Judge::new(facts, edits, &old, &new);
    let existing: HashSet<_> = old.iter().collect();
    if is_branch_rename(facts, &old, &new) {
        let is_new_upstream =
            |setting: &&Setting| setting.is("branch", "merge") && !existing.contains(setting);
        for setting in new.iter().filter(is_new_upstream).filter(|_| !facts.is_new) {
            judge
                .check_upstream(setting)
                .map_err(|why| format!("`{}` {why}", setting.shown()))?;
        }
        return Ok(proposed.into());
    }
    judge.check_removals(&old, &new)?;
    for setting in new.iter().filter(|setting| !existing.contains(setting)) {
        judge
            .check_addition(setting)
            .map_err(|why| format!("`{}` {why}", setting.shown()))?;
    }

    let mut text = proposed.to_vec();
    let marks = judge.missing_marks(&old, &new)?;
    if !marks.is_empty() {
        text.extend(
            if text.ends_with(b"\n") { "" } else { "\n" }
                .bytes()
                .chain(marks.bytes()),
        );
        new.extend(read(marks.as_bytes())?);
        // A backslash at the end of the file would make the marks part of a value.
        if text.len() as u64 > MAX_FILE_BYTES || read(&text)? != new {
            return Err(
                "the new remote cannot be marked as a command's at the end of this config"
                    .to_owned(),
            );
        }
    }
    let kept: HashSet<_> = new.iter().collect();
    for setting in existing.difference(&kept) {
        if !edits.added.remove(*setting) {
            edits.removed.insert((*setting).clone());
        }
    }
    edits
        .added
        .extend(kept.difference(&existing).map(|&setting| setting.clone()));
    Ok(text)
}

/// `git branch -m` renames the ref, and then its section with whatever keys that has.
fn is_branch_rename(facts: &Facts, old: &[Setting], new: &[Setting]) -> bool {
    let Some((from, to)) = old.iter().zip(new).find(|(old, new)| old != new) else {
        return false;
    };
    let is_of = |setting: &Setting, branch: &Setting| {
        setting.section == "branch" && setting.subsection == branch.subsection
    };
    let renamed = old.iter().map(|setting| match is_of(setting, from) {
        true => Setting {
            subsection: to.subsection.clone(),
            ..setting.clone()
        },
        false => setting.clone(),
    });
    from.subsection.is_some()
        && to.subsection.is_some()
        && !old.iter().any(|setting| is_of(setting, to))
        && renamed.zip(new).all(|(renamed, new)| renamed == *new)
        && old.len() == new.len()
        && !(facts.has_branch)(from.subject())
}

fn boolean(setting: &Setting) -> Option<bool> {
    let Some(value) = &setting.value else {
        return Some(true);
    };
    match &value.to_ascii_lowercase()[..] {
        b"true" | b"yes" | b"on" | b"1" => Some(true),
        b"false" | b"no" | b"off" | b"0" | b"" => Some(false),
        _ => None,
    }
}

fn is_about_remote(setting: &Setting) -> bool {
    setting.section == "remote" && setting.subsection.is_some()
}

/// The names of the remotes that have this key.
fn remotes_with<'a>(
    settings: impl IntoIterator<Item = &'a Setting>,
    name: &str,
) -> BTreeSet<&'a [u8]> {
    settings
        .into_iter()
        .filter(|setting| setting.is("remote", name))
        .map(Setting::subject)
        .collect()
}

type Key<'a> = (&'a str, &'a [u8], &'a str);

fn key(setting: &Setting) -> Key<'_> {
    (&setting.section, setting.subject(), &setting.name)
}

struct Judge<'a> {
    facts: &'a Facts<'a>,
    edits: &'a Edits,
    /// The user's settings from every file, and those that this run has removed.
    users: HashMap<Key<'a>, Vec<&'a Setting>>,
    users_remotes: BTreeSet<&'a [u8]>,
    /// The names that the user's settings would take for a remote's, or for a group's.
    names_in_use: HashSet<&'a [u8]>,
    /// With an address, after the change.
    remotes: BTreeSet<&'a [u8]>,
    /// The user's remotes that have their address in this file.
    local_remotes: Vec<&'a Setting>,
}

impl<'a> Judge<'a> {
    fn new(facts: &'a Facts<'a>, edits: &'a Edits, old: &'a [Setting], new: &'a [Setting]) -> Self {
        let local = || old.iter().filter(|setting| !edits.added.contains(setting));
        let all = || local().chain(facts.other_settings).chain(&edits.removed);
        let mut users: HashMap<_, Vec<_>> = HashMap::new();
        let mut names_in_use = HashSet::new();
        for setting in all() {
            users.entry(key(setting)).or_default().push(setting);
            match (setting.section.as_str(), setting.name.as_str()) {
                ("remote", "pushdefault")
                | ("branch", "remote" | "pushremote")
                | ("extensions", "partialclone") => {
                    names_in_use.insert(setting.text());
                }
                ("remote", _) => _ = names_in_use.insert(setting.subject()),
                ("remotes", group) => {
                    names_in_use.extend(setting.text().split(u8::is_ascii_whitespace));
                    names_in_use.extend([group.as_bytes()]);
                }
                _ => {}
            }
        }
        let marked = remotes_with(old.iter().chain(facts.other_settings), ADDED);
        let users_remotes = &remotes_with(all(), "url") - &marked;
        let is_local = |setting: &&Setting| {
            setting.is("remote", "url") && users_remotes.contains(setting.subject())
        };
        Self {
            facts,
            edits,
            users,
            names_in_use,
            remotes: remotes_with(new.iter().chain(facts.other_settings), "url"),
            local_remotes: local().filter(is_local).collect(),
            users_remotes,
        }
    }

    fn users_values(&self, key: Key<'a>) -> impl Iterator<Item = &'a Setting> {
        self.users.get(&key).into_iter().flatten().copied()
    }

    /// The settings that may not be removed must also keep their order, since the last value wins.
    fn check_removals(&self, old: &'a [Setting], new: &'a [Setting]) -> Result<(), String> {
        let is_branch =
            |setting: &Setting| setting.section == "branch" && setting.subsection.is_some();
        let branches: HashSet<_> = new
            .iter()
            .filter(|setting| is_branch(setting))
            .map(Setting::subject)
            .collect();
        // `git branch -d` deletes the ref, and then its section.
        let is_deleted = |setting: &Setting| {
            is_branch(setting)
                && !branches.contains(setting.subject())
                && !(self.facts.has_branch)(setting.subject())
        };
        let fixed: HashSet<_> = old
            .iter()
            .filter(|setting| !self.may_remove(setting) && !is_deleted(setting))
            .collect();
        let pick = |all: &'a [Setting]| {
            all.iter()
                .filter(|setting| fixed.contains(setting))
                .collect::<Vec<_>>()
        };
        let (before, after) = (pick(old), pick(new));
        let same = before
            .iter()
            .zip(&after)
            .take_while(|(before, after)| before == after)
            .count();
        let mut changed = before.get(same).or(after.get(same)).copied();
        // Without a version, git ignores every extension.
        let is_version = |setting: &&Setting| setting.is("core", "repositoryformatversion");
        if !self.facts.is_new && !new.iter().any(|setting| is_version(&setting)) {
            changed = changed.or(old.iter().find(is_version));
        }
        let Some(setting) = changed else {
            return Ok(());
        };
        let why = if setting.is("remote", "url") || setting.is("remote", "pushurl") {
            "is the address of an existing remote"
        } else if keys::rows(setting).next().is_none() {
            "is not among the git settings that a command may change"
        } else {
            "is your setting, which a command may not change or remove"
        };
        Err(format!("`{}` {why}", setting.shown()))
    }

    fn may_remove(&self, setting: &'a Setting) -> bool {
        if self.edits.added.contains(setting) {
            return true;
        }
        keys::rows(setting)
            .filter(|row| row.when == When::Always)
            .any(|row| match row.values {
                // `git push -u` replaces both, whatever they were.
                Values::UsersRemote | Values::Upstream => true,
                values => self.accepts(values, setting),
            })
    }

    /// The error continues a sentence that starts with the key.
    fn check_addition(&self, setting: &'a Setting) -> Result<(), String> {
        let rows: Vec<_> = keys::rows(setting).collect();
        if rows.is_empty() {
            return Err(keys::why_refused(setting).to_owned());
        }
        if is_about_remote(setting) {
            self.check_remote(setting)?;
        }
        let applies = |row: &&Row| self.facts.is_new || row.when != When::NewRepository;
        let rows: Vec<_> = rows.into_iter().filter(applies).collect();
        if rows.is_empty() {
            return Err("may be set only when a repository is made".to_owned());
        }
        let Some(row) = rows.iter().find(|row| self.accepts(row.values, setting)) else {
            return Err(self.why_not(&rows, setting));
        };
        match row.when {
            When::AddedRemote => self.check_new_remote(setting.subject()),
            _ if self.facts.is_new => Ok(()),
            When::UnlessSet => self.check_no_override(setting),
            When::Always if row.values == Values::Upstream => self.check_upstream(setting),
            When::Always | When::NewRepository => Ok(()),
        }
    }

    fn why_not(&self, rows: &[&Row], setting: &Setting) -> String {
        if rows[0].values == Values::UsersRemote && self.remotes.contains(setting.text()) {
            return "may not name a remote that a command added; leave out `-u`, or use `--no-track`"
                .to_owned();
        }
        let allowed: Vec<_> = rows.iter().map(|row| row.values.describe()).collect();
        format!("may only be {}", allowed.join(", or "))
    }

    fn accepts(&self, values: Values, setting: &'a Setting) -> bool {
        let text = setting.text();
        let path = Path::new(OsStr::from_bytes(text));
        match values {
            Values::Text => true,
            Values::Boolean => boolean(setting).is_some(),
            Values::True => boolean(setting) == Some(true),
            Values::False => boolean(setting) == Some(false),
            Values::Integer => str::from_utf8(text).is_ok_and(|text| text.parse::<i32>().is_ok()),
            Values::Words(words) => listed(words, text),
            Values::BooleanOr(words) => boolean(setting).is_some() || listed(words, text),
            Values::Address => is_plain_address(text),
            Values::TrackingRefspec => tracked_remote(text).is_some_and(|remote| {
                // `git remote rename` renames the section before it rewrites the refspecs.
                let is_added =
                    |name| !self.names_in_use.contains(name) && !self.users_remotes.contains(name);
                remote == setting.subject() || is_added(remote) && is_added(setting.subject())
            }),
            Values::TagRefspec => is_one_tag(text),
            Values::UsersRemote if self.facts.is_new => text == b"." || is_plain_name(text),
            Values::UsersRemote => text == b"." || self.users_remotes.contains(text),
            Values::Upstream => is_ref(text),
            Values::SubmoduleAddress => {
                is_plain_address(text) && self.is_submodule_address(setting)
            }
            Values::SubmoduleGitDir => {
                path.starts_with(".git/modules")
                    && path
                        .components()
                        .all(|name| matches!(name, Component::Normal(_)))
            }
            Values::WorkTree => (self.facts.is_work_tree)(path),
        }
    }

    /// Any key makes a remote of its subsection, and git takes the name of one without an address for its address.
    fn check_remote(&self, setting: &Setting) -> Result<(), String> {
        let name = setting.subject();
        let why = if self.facts.is_per_worktree {
            "may be set only in the repository's main config"
        } else if self.users_remotes.contains(name) {
            return Ok(());
        } else if !is_plain_name(name) {
            "has a remote's name that git could take for an address; use letters, digits, `-`, `_` and `.`"
        } else if !self.facts.is_new && !self.remotes.contains(name) {
            "belongs to a remote that has no address"
        } else {
            return Ok(());
        };
        Err(why.to_owned())
    }

    /// The host's git must not come to use the remote unless the user names it.
    fn check_new_remote(&self, name: &[u8]) -> Result<(), String> {
        let is_in_use = self.names_in_use.contains(name)
            || self.names_in_use.contains(&name.to_ascii_lowercase()[..]);
        let why = if self.facts.is_new && !self.users_remotes.contains(name) {
            return Ok(());
        } else if is_in_use || (self.facts.has_legacy_remote)(name) {
            "belongs to an existing remote, or to a name that your settings use for one"
        } else if name == b"origin" || self.local_remotes.is_empty() {
            "would give git a default remote, which `origin` and a repository's only remote are"
        } else {
            return Ok(());
        };
        Err(why.to_owned())
    }

    fn check_no_override(&self, setting: &'a Setting) -> Result<(), String> {
        let mut users: Vec<_> = self.users_values(key(setting)).collect();
        if setting.is("branch", "pushremote") {
            users.extend(self.users_values(("remote", b"", "pushdefault")));
        }
        let is_same = |other: &Setting| match boolean(setting) {
            Some(value) => boolean(other) == Some(value),
            None => other.value == setting.value,
        };
        match users.into_iter().find(|other| !is_same(other)) {
            Some(other) => Err(format!(
                "would override your `{}`; use `git -c` for one command",
                other.shown()
            )),
            None => Ok(()),
        }
    }

    /// With `push.default = upstream`, it also decides which branch `git push` overwrites.
    fn check_upstream(&self, setting: &'a Setting) -> Result<(), String> {
        let mut modes = self.users_values(("push", b"", "default"));
        let pushes_there = modes.any(|mode| listed("upstream tracking", mode.text()));
        let has_same_name = setting.text().strip_prefix(b"refs/heads/") == Some(setting.subject());
        if pushes_there && !has_same_name && !self.edits.removed.contains(setting) {
            return Err(
                "would make `git push` write to a branch of another name, since your `push.default` is \
                        `upstream`; use `--no-track`, or `git branch --unset-upstream` before a rename"
                    .to_owned(),
            );
        }
        Ok(())
    }

    /// It agrees with the user's value and with `.gitmodules`. A new submodule has neither.
    fn is_submodule_address(&self, setting: &'a Setting) -> bool {
        if self
            .users_values(key(setting))
            .any(|users| users.value != setting.value)
        {
            return false;
        }
        let mut is_declared = false;
        for Submodules {
            work_tree,
            settings,
        } in self.facts.submodules
        {
            for declared in settings
                .iter()
                .filter(|declared| key(declared) == key(setting))
            {
                is_declared = true;
                let remotes = self.local_remotes.iter().map(|remote| remote.text());
                let mut bases = remotes.chain([work_tree.as_os_str().as_bytes()]);
                if bases.any(|base| submodule_address(base, declared.text()) == setting.text()) {
                    return true;
                }
            }
        }
        !is_declared
    }

    /// The sections to append for the remotes that the change adds.
    fn missing_marks(&self, old: &[Setting], new: &[Setting]) -> Result<String, String> {
        let mut text = String::new();
        if self.facts.is_new {
            return Ok(text);
        }
        let names = |all| -> BTreeSet<_> {
            <[Setting]>::iter(all)
                .filter(|setting| is_about_remote(setting))
                .map(Setting::subject)
                .collect()
        };
        let (before, after) = (names(old), names(new));
        let marked = MARKS.map(|mark| (mark, remotes_with(old, mark), remotes_with(new, mark)));
        let had_address = remotes_with(old, "url");
        for name in after {
            let shown =
                ringfence_base::text::escaped(OsStr::from_bytes(&name[..name.len().min(200)]));
            if had_address.contains(name) && !self.remotes.contains(name) {
                return Err(format!(
                    "`remote.{shown}.url` can be removed only with the whole remote"
                ));
            }
            let mut lines = String::new();
            for (mark, ..) in marked
                .iter()
                .filter(|(_, _, has_now)| !has_now.contains(name))
            {
                if !before.contains(name) && !self.users_remotes.contains(name) {
                    lines += &format!("\t{mark} = true\n");
                }
            }
            if let Some((mark, ..)) = marked
                .iter()
                .find(|(_, had, has)| had.contains(name) && !has.contains(name))
            {
                return Err(format!(
                    "`remote.{shown}.{mark}` must stay on a remote that a command added"
                ));
            }
            if !lines.is_empty() {
                text += &format!("[remote \"{}\"]\n{lines}", String::from_utf8_lossy(name));
            }
        }
        Ok(text)
    }
}

#[cfg(test)]
mod tests;
