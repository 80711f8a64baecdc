//! Records what a run adds to the source tree and removes from it, as the gate reports it.

use std::collections::{HashMap, HashSet};
use std::fs;
use std::path::{Path, PathBuf};

use ringfence_base::lock;
use ringfence_base::paths::Normalised;

use super::{Part, between};
use crate::git::Repository;
use crate::grants::is_dot_git;

/// Once a run has made or changed this many directories, every further one counts as source.
const MAX_REMEMBERED: usize = 1 << 18;

/// What one run has done to the tree.
#[derive(Default)]
pub(super) struct Changes {
    /// The outermost of the directories that it made.
    made: HashSet<PathBuf>,
    /// Existing directories that it removed, or took something from, in lower case. Their paths stay source.
    kept: HashSet<PathBuf>,
    /// The directories whose `.git` it added or removed, and what they were before.
    checkouts: HashMap<PathBuf, Option<Checkout>>,
    /// The nested repositories that it deleted. Each can be cloned afresh.
    deleted: HashSet<PathBuf>,
}

/// A repository's work tree inside the source tree.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Checkout {
    Clone,
    /// From `git worktree add`.
    Linked,
    Submodule,
}

impl Checkout {
    pub fn at(dir: &Path) -> Option<Self> {
        dir.join(".git").symlink_metadata().ok()?;
        let git_dir = Repository::at(dir)?.git_dir;
        Some(
            if git_dir
                .parent()
                .is_some_and(|dir| dir.ends_with("worktrees"))
            {
                Self::Linked
            } else if git_dir.is_within(dir) {
                Self::Clone
            } else {
                Self::Submodule
            },
        )
    }
}

impl Changes {
    pub fn is_made(&self, dir: &Path, root: &Path) -> bool {
        between(dir, root).any(|dir| self.made.contains(dir))
    }

    pub fn is_full(&self) -> bool {
        self.made.len() + self.kept.len() + self.checkouts.len() >= MAX_REMEMBERED
    }

    pub fn is_kept(&self, dir: &Path) -> bool {
        self.kept.contains(&folded(dir))
    }

    /// Keeps the path `dir` counting as source, even if the directory is removed and made again.
    pub fn keep(&mut self, dir: &Path) {
        if !self.is_full() {
            self.kept.insert(folded(dir));
        }
    }

    /// Call it before the `.git` in `dir` changes.
    fn note_git(&mut self, dir: &Path) {
        if !self.is_full() {
            self.checkouts
                .entry(dir.to_owned())
                .or_insert_with(|| Checkout::at(dir));
        }
    }

    /// What `dir` was before the run.
    pub fn checkout(&self, dir: &Path) -> Option<Checkout> {
        match self.checkouts.get(dir) {
            Some(&known) => known,
            None if self.is_full() => None,
            None => Checkout::at(dir),
        }
    }
}

impl Part<'_> {
    /// Notes that the run is about to make the directory `dir`, or to move one that is not source there.
    pub fn note_made(&self, dir: &Path) {
        let mut changes = lock(&self.tree.changes);
        if !changes.is_full() && !changes.is_made(dir, self.root) && !changes.is_kept(dir) {
            changes.made.insert(dir.to_owned());
        }
    }

    /// Notes that the run is about to add the entry `path`. An empty directory that gains a `.git` is being cloned into.
    pub fn note_added(&self, path: &Path) {
        let Some(dir) = path.parent() else {
            return;
        };
        if !is_dot_git(path) || dir == self.root {
            return;
        }
        let mut changes = lock(&self.tree.changes);
        changes.note_git(dir);
        if is_empty(dir) {
            if changes.deleted.remove(dir) {
                changes.kept.remove(&folded(dir));
            }
            drop(changes);
            self.note_made(dir);
        }
    }

    /// Notes that the run is about to remove the entry `path`, or to move it away.
    pub fn note_removed(&self, path: &Path, is_dir: bool) {
        let mut changes = lock(&self.tree.changes);
        let Some(dir) = path.parent() else {
            return;
        };
        if changes.is_made(path, self.root) {
            return;
        }
        changes.keep(dir);
        if is_dot_git(path) {
            changes.note_git(dir);
        }
        if is_dir {
            changes.keep(path);
        }
        // Its `.git` has gone before it, unless it is only being moved.
        if changes.checkouts.get(path).is_some_and(Option::is_some) && is_empty(path) {
            changes.deleted.insert(path.to_owned());
        }
    }
}

/// In lower case, as a case-insensitive file system compares paths.
fn folded(path: &Path) -> PathBuf {
    path.as_os_str().to_ascii_lowercase().into()
}

fn is_empty(dir: &Path) -> bool {
    fs::read_dir(dir).is_ok_and(|mut entries| entries.next().is_none())
}
