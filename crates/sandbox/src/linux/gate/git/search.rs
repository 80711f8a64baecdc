//! Finds the repositories in the writable trees. The guard looks at the top of each before the command's first
//! change, and further down before the first that could plant a hook in a repository or hide one.

use std::collections::{HashMap, HashSet, VecDeque};
use std::fs;
use std::path::{Path, PathBuf};

use ringfence_base::paths::{self, read_regular};
use ringfence_policy::git::{self, Drivers, MAX_FILE_BYTES, Repository, Submodules};
use ringfence_policy::{Access, Kind, Policy};
use rustix::fs::CWD;

use super::dirs::own_repository;
use super::links::{GitLink, links_from};
use crate::linux::gate::resolve::{Inode, Stat};

/// The search goes level by level, and lists this many directories. Submodules and worktrees come first.
const MAX_DIRECTORIES: usize = 2000;
/// Before a plain edit it lists only this many, which keeps a short command short.
const FIRST_DIRECTORIES: usize = 24;
/// A directory with one of these holds a tool's output or installed packages.
pub const GENERATED: [&str; 2] = ["CACHEDIR.TAG", "pyvenv.cfg"];

#[derive(Default)]
pub struct Repositories {
    pub all: Vec<Repository>,
    pub links: Vec<GitLink>,
    /// By the common git directory.
    pub submodules: HashMap<Inode, Vec<Submodules>>,
    pub drivers: Drivers,
    pending: VecDeque<PathBuf>,
    seen: HashSet<PathBuf>,
}

/// How far the search goes: to [`FIRST_DIRECTORIES`], or to [`MAX_DIRECTORIES`].
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Depth {
    Top,
    Whole,
}

impl Repositories {
    pub fn find(policy: &Policy, depth: Depth) -> Self {
        let mut found = Self::default();
        let roots = policy
            .rules
            .iter()
            .filter(|rule| rule.kind == Kind::Entry && rule.found == paths::Found::Directory);
        let mut pending: VecDeque<PathBuf> = roots.map(|rule| rule.path.clone()).collect();
        pending.push_front(policy.workspace.clone());
        if let Some(own) = own_repository(policy) {
            found.add(own, &mut pending);
        }
        found.pending = pending;
        found.search(policy, depth);
        found
    }

    /// Goes on where the search last stopped.
    pub fn search(&mut self, policy: &Policy, depth: Depth) {
        let most = if depth == Depth::Top {
            FIRST_DIRECTORIES
        } else {
            MAX_DIRECTORIES
        };
        let mut pending = std::mem::take(&mut self.pending);
        while self.seen.len() < most
            && let Some(dir) = pending.pop_front()
        {
            let rule = policy.rules.verdict(&dir);
            let is_writable =
                rule.access == Access::Write && !matches!(rule.kind, Kind::Private | Kind::Cache);
            if (is_writable || is_in_git_dir(&dir)) && self.seen.insert(dir.clone()) {
                self.list(&dir, &mut pending);
            }
        }
        self.pending = pending;
    }

    fn list(&mut self, dir: &Path, pending: &mut VecDeque<PathBuf>) {
        let entries = fs::read_dir(dir).into_iter().flatten().flatten();
        let entries: Vec<_> = entries
            .map(|entry| {
                (
                    entry.file_name(),
                    entry.file_type().is_ok_and(|kind| kind.is_dir()),
                )
            })
            .collect();
        let has = |wanted: &str| entries.iter().any(|(name, _)| name == wanted);
        if git::has_markers(|marker| Ok::<_, ()>(has(marker))) == Ok(true) {
            self.add(Repository::bare(dir), pending);
            return;
        }
        if has(".git")
            && let Some(repository) = Repository::at(dir)
        {
            self.add(repository, pending);
        } else if GENERATED.into_iter().any(has) {
            return;
        }
        if has(".gitattributes") {
            self.accept_attributes(&dir.join(".gitattributes"));
        }
        // Submodules and worktrees are found through the git directory, and are searched before all else.
        let comes_first = is_in_git_dir(dir);
        for (name, _) in entries
            .iter()
            .filter(|(name, is_dir)| *is_dir && name != ".git" && name != "node_modules")
        {
            if comes_first {
                pending.push_front(dir.join(name));
            } else {
                pending.push_back(dir.join(name));
            }
        }
    }

    fn add(&mut self, repository: Repository, pending: &mut VecDeque<PathBuf>) {
        if self.all.contains(&repository) {
            return;
        }
        let Repository {
            work_tree,
            git_dir,
            common_dir,
        } = &repository;
        for link in links_from(work_tree, git_dir) {
            pending.push_front(link.leads_to.clone());
            if !self.links.contains(&link) {
                self.links.push(link);
            }
        }
        if let Some(linked) = repository.linked_work_tree() {
            pending.push_front(linked);
        }
        for name in ["modules", "worktrees"] {
            pending.push_front(git_dir.join(name));
        }
        self.accept_attributes(&common_dir.join("info/attributes"));
        if let Ok(settings) = git::read_settings(&work_tree.join(".gitmodules"))
            && let Ok(Some(common)) = Stat::at(CWD, common_dir)
        {
            let submodules = Submodules {
                work_tree: work_tree.clone(),
                settings,
            };
            self.submodules
                .entry(common.inode)
                .or_default()
                .push(submodules);
        }
        self.all.push(repository);
    }

    /// The lines that an attributes file has already are the user's own, so the command may write them again.
    fn accept_attributes(&mut self, file: &Path) {
        self.drivers
            .accept(&read_regular(file, MAX_FILE_BYTES).unwrap_or_default());
    }
}

fn is_in_git_dir(path: &Path) -> bool {
    path.iter().any(|name| name == ".git")
}
