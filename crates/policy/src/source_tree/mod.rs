//! Tells the user's existing source tree, throughout which names are protected, from what commands install, build
//! or clone, where such names are ordinary files. Nothing is scanned: the questions are asked of single paths, and
//! the gate reports what a run adds and removes.

mod alias;
mod changes;

use std::ffi::OsStr;
use std::path::{Component, Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::{fs, io};

use ringfence_base::lock;
use ringfence_base::paths::{Found, Normalised, is_absent, resolve};

use self::alias::Alias;
use self::changes::{Changes, Checkout};
use crate::git::{Repository, Tracked};
use crate::names;
use crate::rules::{Access, Kind, Rule, Rules};

/// Package managers fill these, so nothing in them is source, even if it is tracked.
pub const DEPENDENCY_DIRS: &[&str] = &[
    "node_modules",
    "bower_components",
    "site-packages",
    "dist-packages",
    ".venv",
    "vendor",
    ".git",
];
/// Builds fill these, and directories with a leading dot. What is tracked there is source all the same.
pub const OUTPUT_DIRS: &[&str] = &[
    "build", "_build", "deps", "dist", "out", "Pods", "target", "tmp",
];

const MAX_ALIASES: usize = 4096;
const MAX_ENTRIES_MOVED: usize = 1 << 20;

/// What is known of one writable root.
struct RootInfo {
    path: PathBuf,
    /// The work tree that holds it, and what git tracks there.
    tracked: Option<(PathBuf, Tracked)>,
    aliases: Vec<Alias>,
}

/// What one run has learnt about the writable roots. The gate's threads share it.
#[derive(Default)]
pub struct SourceTree {
    changes: Mutex<Changes>,
    roots: Mutex<Vec<Arc<RootInfo>>>,
}

fn is_dependency(path: &Path, root: &Path) -> bool {
    let below = path.strip_prefix(root).unwrap_or(path);
    below
        .iter()
        .any(|name| DEPENDENCY_DIRS.iter().any(|dir| name == *dir))
}

fn is_output(name: &OsStr) -> bool {
    name.as_encoded_bytes().starts_with(b".") || OUTPUT_DIRS.iter().any(|dir| name == *dir)
}

/// The directories from `dir` up to, but not including, `root`.
fn between<'a>(dir: &'a Path, root: &Path) -> impl Iterator<Item = &'a Path> + use<'a> {
    let length = root.as_os_str().len();
    dir.upward()
        .take_while(move |dir| dir.as_os_str().len() > length)
}

impl RootInfo {
    fn read(path: &Path) -> Self {
        let repository = path.ancestors().find_map(Repository::at);
        let tracked =
            repository.map(|repository| (repository.work_tree.clone(), Tracked::of(&repository)));
        let mut links: Vec<PathBuf> = names::first_components()
            .map(|name| path.join(name))
            .collect();
        links.sort();
        links.dedup();
        if let Some((work_tree, tracked)) = &tracked {
            links.extend(tracked.symlinks.iter().map(|link| work_tree.join(link)));
        }
        links.retain(|link| link.is_within(path) && !is_dependency(link, path));
        let aliases = links
            .iter()
            .filter_map(|link| Alias::of(link, path))
            .take(MAX_ALIASES)
            .collect();
        Self {
            path: path.to_owned(),
            tracked,
            aliases,
        }
    }

    fn tracks(&self, dir: &Path) -> bool {
        let Some((work_tree, tracked)) = &self.tracked else {
            return false;
        };
        dir.strip_prefix(work_tree)
            .is_ok_and(|dir| tracked.has_dir(dir))
    }
}

impl SourceTree {
    /// The part that holds `path`, if names are protected there. A grant that names one lifts that.
    pub fn around<'a>(&'a self, rules: &'a Rules, path: &Path) -> Option<Part<'a>> {
        let rule = rules.region(path);
        let root = rules.root_of(rule);
        let is_guarded = rules.protects_names()
            && rule.access == Access::Write
            && matches!(root.kind, Kind::Entry | Kind::Remainder)
            && root.path != path
            && !is_dependency(path.parent()?, &root.path)
            && !(root.origin.is_written() && names::ends_in_one(&root.path));
        if !is_guarded {
            return None;
        }
        Some(Part {
            tree: self,
            rules,
            root: &root.path,
        })
    }

    /// Like [`Rules::verdict`], with the protected names that no rule spells out.
    pub fn verdict(&self, rules: &Rules, path: &Path) -> Rule {
        let rule = rules.verdict(path);
        if rule.access == Access::Write
            && let Some(part) = self.around(rules, path)
            && let Some(protection) = part.protection(path, &[])
        {
            return protection;
        }
        rule.clone()
    }
}

/// The source tree beneath one writable root. Every path given lies strictly beneath that root.
pub struct Part<'a> {
    tree: &'a SourceTree,
    rules: &'a Rules,
    root: &'a Path,
}

impl Part<'_> {
    /// Reads the repository's index the first time.
    fn root_info(&self) -> Arc<RootInfo> {
        let mut roots = lock(&self.tree.roots);
        if let Some(root) = roots.iter().find(|root| root.path == self.root) {
            return root.clone();
        }
        let root = Arc::new(RootInfo::read(self.root));
        roots.push(root.clone());
        root
    }

    /// A name may start above the root, as `.cargo/config.toml` does in a grant of `.cargo`.
    fn names<'p>(&self, path: &'p Path) -> impl Iterator<Item = names::Name<'p>> + use<'p> {
        let length = self.root.as_os_str().len();
        let from = self.root.parent().unwrap_or(self.root);
        names::find(path, from).filter(move |name| name.path.as_os_str().len() > length)
    }

    /// Whether `dir` was there before the run, and was the user's.
    pub fn holds(&self, dir: &Path) -> bool {
        if self.root.is_within(dir) {
            return true;
        }
        if is_dependency(dir, self.root) {
            return false;
        }
        if self.root_info().tracks(dir) {
            return true;
        }
        let changes = lock(&self.tree.changes);
        if changes.is_made(dir, self.root) {
            return false;
        }
        // Only the directories inside the nearest nested checkout say whether this is build output.
        let mut own_dirs =
            between(dir, self.root).take_while(|dir| changes.checkout(dir).is_none());
        if own_dirs.any(|dir| dir.file_name().is_some_and(is_output)) {
            return false;
        }
        if changes.is_full() || changes.is_kept(dir) {
            return true;
        }
        match dir.symlink_metadata() {
            Ok(metadata) => metadata.is_dir(),
            Err(error) => !is_absent(&error),
        }
    }

    /// Clones and worktrees may be deleted, which cannot be told from removing one name in them. A clone's own
    /// Ringfence policy stays, since no other project repeats its rules.
    fn may_be_deleted(&self, path: &Path) -> bool {
        let root_info = self.root_info();
        let changes = lock(&self.tree.changes);
        let untracked = between(path, self.root)
            .skip(1)
            .take_while(|dir| !root_info.tracks(dir));
        // The submodules of a clone go with it.
        let mut checkouts = untracked.filter_map(|dir| changes.checkout(dir));
        let is_policy = self.names(path).any(|name| {
            name.path
                .file_name()
                .is_some_and(|name| name.eq_ignore_ascii_case(".ringfence"))
        });
        checkouts.any(|checkout| {
            checkout == Checkout::Linked || (checkout == Checkout::Clone && !is_policy)
        })
    }

    fn name_in_source<'p>(&self, path: &'p Path) -> Option<names::Name<'p>> {
        self.names(path).find(|name| self.holds(name.dir))
    }

    /// The rule that keeps `path` from changing. `links` are the symlinks through which it was reached.
    pub fn protection(&self, path: &Path, links: &[PathBuf]) -> Option<Rule> {
        if let Some(name) = self.name_in_source(path) {
            return Some(name.rule());
        }
        let links = links.iter().filter(|link| link.is_within(self.root));
        for alias in links.filter_map(|link| Alias::of(link, self.root)) {
            if alias.link.parent().is_some_and(|dir| self.holds(dir))
                && let Some(rule) = alias.protection(path, self.root)
            {
                return Some(rule);
            }
        }
        self.root_info()
            .aliases
            .iter()
            .find_map(|alias| alias.protection(path, self.root))
    }

    /// The rule that keeps `path` from being removed or moved away.
    pub fn protection_from_removal(&self, path: &Path) -> Option<Rule> {
        let rule = self.protection(path, &[])?;
        if self.may_be_deleted(path) {
            return None;
        }
        Some(rule)
    }

    /// Whether protected names could lie beneath `path`, if it were a directory.
    fn could_hold_names(&self, path: &Path) -> bool {
        let starts_name = path.file_name().is_some_and(names::is_first_component);
        (starts_name && path.parent().is_some_and(|dir| self.holds(dir)))
            || self.holds(path)
            || self.leads_to_alias(path)
    }

    fn leads_to_alias(&self, dir: &Path) -> bool {
        self.root_info()
            .aliases
            .iter()
            .any(|alias| alias.target.is_within(dir))
    }

    /// The rule against a symlink at `path`, through which the names beneath it would be chosen elsewhere.
    /// `text` is the link's, if it is being made.
    pub fn protection_from_symlink(&self, path: &Path, text: Option<&Path>) -> Option<Rule> {
        if !self.could_hold_names(path) || text.is_some_and(|text| self.brings_no_names(path, text))
        {
            return None;
        }
        Some(names::read_only(
            path,
            "a symlink in place of this directory could bring protected names",
        ))
    }

    /// Whether the link leads, and will keep leading, to a place that holds no protected name and can gain none.
    fn brings_no_names(&self, link: &Path, text: &Path) -> bool {
        let is_read_only = |path: &Path| {
            let rule = self.rules.verdict(path);
            rule.access == Access::Read && !matches!(rule.kind, Kind::Private | Kind::Kernel)
        };
        // What `a/..` means depends on what `a` is made into.
        let mut after_climbing = text
            .components()
            .skip_while(|part| !matches!(part, Component::Normal(_)));
        let target = resolve(&link.parent().unwrap_or(link).join(text));
        if after_climbing.any(|part| part == Component::ParentDir)
            || !target.links.iter().all(|link| is_read_only(link))
        {
            return false;
        }
        // Elsewhere in the source tree the same names are protected, but not those that only this link would make.
        let is_guarded = target.found == Found::Directory
            && target.path.is_within(self.root)
            && between(&target.path, self.root)
                .all(|dir| self.holds(dir) && Checkout::at(dir).is_none())
            && !link.file_name().is_some_and(names::is_first_component)
            && !self.leads_to_alias(link);
        match target.found {
            _ if !is_guarded && !is_read_only(&target.path) => false,
            Found::Directory => {
                matches!(self.protection_from_contents(&target.path, link), Ok(None))
            }
            Found::File | Found::Absent => true,
            Found::Opaque => false,
        }
    }

    /// The rule against moving the directory `dir` away, which would take a protected name with it.
    pub fn protection_within(&self, dir: &Path) -> io::Result<Option<Rule>> {
        self.search(dir, dir, |path, kind| {
            if kind.is_dir() && self.holds(path) {
                lock(&self.tree.changes).keep(path);
            }
            self.protection_from_removal(path)
        })
    }

    /// The rule against moving the directory `from` to `to`, which would put a protected name in place.
    pub fn protection_from_contents(&self, from: &Path, to: &Path) -> io::Result<Option<Rule>> {
        self.search(from, to, |path, kind| match self.protection(path, &[]) {
            None if kind.is_symlink() => self.protection_from_symlink(path, None),
            rule => rule,
        })
    }

    /// Asks `check` about the entries beneath `dir`, under the paths that they have if `dir` is at `destination`.
    fn search(
        &self,
        dir: &Path,
        destination: &Path,
        check: impl Fn(&Path, fs::FileType) -> Option<Rule>,
    ) -> io::Result<Option<Rule>> {
        let mut pending = vec![(dir.to_owned(), destination.to_owned())];
        let mut seen = 0;
        while let Some((dir, destination)) = pending.pop() {
            if !self.could_hold_names(&destination) {
                continue;
            }
            for entry in fs::read_dir(&dir)? {
                let entry = entry?;
                let path = destination.join(entry.file_name());
                let kind = entry.file_type()?;
                if let Some(rule) = check(&path, kind) {
                    return Ok(Some(rule));
                }
                seen += 1;
                if seen > MAX_ENTRIES_MOVED {
                    return Err(io::ErrorKind::FileTooLarge.into());
                }
                if kind.is_dir() {
                    pending.push((entry.path(), path));
                }
            }
        }
        Ok(None)
    }
}
