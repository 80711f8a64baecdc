//! Works out which git directories, and which configured hooks, lie around a directory.

use std::collections::HashMap;
use std::ffi::OsString;
use std::os::fd::{AsFd, OwnedFd};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use ringfence_policy::git::Repository;
use ringfence_policy::paths::resolve;
use ringfence_policy::{Kind, Policy, Rule};
use rustix::io::Errno;

use super::{Guard, folded};
use crate::linux::gate::resolve::{DIRECTORY, Found, open_plain};
use crate::linux::gate::{Request, Result, lock};

/// The entries by which git recognises its directories.
pub const MARKERS: [&str; 5] = ["objects", "refs", "HEAD", "worktrees", "commondir"];
/// How long a change that the *host* makes to a repository's hook settings can go unnoticed.
const FRESH_FOR: Duration = Duration::from_secs(1);
const MAX_REMEMBERED: usize = 8192;
/// Repositories are read by path, which has to leave room for the names inside them.
const MAX_REPOSITORY_PATH: usize = 3072;

#[derive(Clone, Default)]
pub struct Site {
    /// Outermost first, the directory itself included.
    pub git_dirs: Vec<PathBuf>,
    /// Hooks and config files that lie outside their usual place, and the links to them.
    pub trusted: Vec<PathBuf>,
}

#[derive(Default)]
struct Known {
    /// Each with the length of the path of its root, since approvals can give one directory several.
    sites: HashMap<OsString, (usize, Arc<Site>)>,
    since: Option<Instant>,
}

#[derive(Default)]
pub struct Sites {
    known: Mutex<Known>,
    disturbed: AtomicBool,
}

impl Sites {
    /// The call under way, which holds the exclusive lock, may change what is known.
    pub fn disturb(&self) {
        self.disturbed.store(true, Ordering::Relaxed);
    }

    fn get(&self, dir: &Path, root: usize) -> Option<Arc<Site>> {
        let Known { sites, since } = &mut *lock(&self.known);
        if since.is_none_or(|since| since.elapsed() > FRESH_FOR) || sites.len() > MAX_REMEMBERED {
            sites.clear();
            *since = Some(Instant::now());
        }
        sites.get(dir.as_os_str()).filter(|(other, _)| *other == root).map(|(_, site)| site.clone())
    }
}

impl Guard {
    /// Call it before the exclusive lock is released.
    pub fn settle(&self) {
        if self.sites.disturbed.swap(false, Ordering::Relaxed) {
            lock(&self.sites.known).sites.clear();
        }
    }
}

fn has_markers(dir: impl AsFd, added: &str) -> Result<bool, Errno> {
    ringfence_policy::git::has_markers(|marker| {
        Ok(marker.eq_ignore_ascii_case(added) || Found::at(&dir, marker)?.is_some())
    })
}

/// `name` is the directory's own, in lower case.
pub fn is_git_dir(dir: impl AsFd, name: &str) -> Result<bool, Errno> {
    Ok(name == ".git" || has_markers(dir, "")?)
}

/// What one directory adds to the site of its parent.
pub fn survey(policy: &Policy, dir: &OwnedFd, path: &Path, root: &Rule) -> Result<Site> {
    let name = path.file_name().map(folded).unwrap_or_default();
    let is_lifted = path == root.path && root.kind == Kind::Entry && name == ".git";
    let is_git_dir = !is_lifted && is_git_dir(dir, &name)?;
    let is_work_tree = Found::at(dir, c".git")?.is_some();
    if (is_git_dir || is_work_tree) && path.as_os_str().len() > MAX_REPOSITORY_PATH {
        return Err(Errno::NAMETOOLONG.into());
    }
    let bare = is_git_dir.then(|| Repository {
        work_tree: path.into(),
        git_dir: path.into(),
        common_dir: path.into(),
    });
    let mut repositories: Vec<_> =
        bare.into_iter().chain(is_work_tree.then(|| Repository::at(path)).flatten()).collect();
    if path == root.path && root.kind == Kind::Repository {
        // The guard looks no higher, but the hooks of the work trees above may lie in here.
        repositories.extend(own_repository(policy).into_iter().chain(path.parent().and_then(Repository::at)));
    }
    if Found::at(dir, c".git")?.is_some_and(|found| !found.kind.is_dir()) {
        repositories.extend(if_redirected(policy, path));
    }
    Ok(Site {
        git_dirs: is_git_dir.then(|| path.into()).into_iter().collect(),
        trusted: repositories
            .into_iter()
            .flat_map(|repository| trusted_files(policy, &repository))
            .filter(|file| file.starts_with(path))
            .collect(),
    })
}

fn own_repository(policy: &Policy) -> Option<Repository> {
    policy.workspace.ancestors().find_map(Repository::at)
}

/// A `.git` file holds a path, which a later rename or link can lead to the workspace's own repository.
fn if_redirected(policy: &Policy, work_tree: &Path) -> Option<Repository> {
    Some(Repository { work_tree: work_tree.into(), ..own_repository(policy)? })
}

fn trusted_files(policy: &Policy, repository: &Repository) -> Vec<PathBuf> {
    let Repository { git_dir, common_dir, .. } = repository;
    let has_role = |file: &PathBuf| {
        *file == common_dir.join("config")
            || *file == git_dir.join("config.worktree")
            || *file == common_dir.join("hooks")
    };
    let files = repository.trusted_files(&policy.git_surroundings).into_iter().map(|file| resolve(&file));
    files.flat_map(|file| file.links.into_iter().chain([file.path])).filter(|file| !has_role(file)).collect()
}

impl Request<'_> {
    /// Whether adding the entry `marker` would turn `dir` into a git directory.
    pub(super) fn would_complete(&self, dir: &OwnedFd, marker: &str) -> Result<bool> {
        let path = self.gate.anchors.path_of(dir.as_fd())?;
        Ok(has_markers(dir, marker)? && !is_git_dir(dir, &path.file_name().map(folded).unwrap_or_default())?)
    }

    /// Climbs by descriptor, so that depth is no limit, and fails if a directory cannot be searched.
    pub(super) fn site(&self, dir: &OwnedFd, path: &Path, root: &Rule) -> Result<Arc<Site>> {
        let (sites, root_length) = (&self.gate.git.sites, root.path.as_os_str().len());
        let (mut unknown, mut above) = (Vec::new(), None);
        let mut site = None;
        for path in path.ancestors().take_while(|path| path.starts_with(&root.path)) {
            site = sites.get(path, root_length);
            if site.is_some() {
                break;
            }
            if !unknown.is_empty() {
                above = Some(open_plain(above.as_ref().unwrap_or(dir), c"..", DIRECTORY, 0)?);
            }
            unknown.push((path, survey(&self.gate.policy, above.as_ref().unwrap_or(dir), path, root)?));
        }
        let mut site = site.unwrap_or_default();
        for (path, own) in unknown.into_iter().rev() {
            if !own.git_dirs.is_empty() || !own.trusted.is_empty() {
                let inherited = Arc::make_mut(&mut site);
                inherited.git_dirs.extend(own.git_dirs);
                inherited.trusted.extend(own.trusted);
            }
            lock(&sites.known).sites.insert(path.into(), (root_length, site.clone()));
        }
        Ok(site)
    }

    /// Before `work_tree` is tied to `git_dir`: a relative `core.hooksPath` would make hooks of files
    /// that were written while they were nothing of the kind.
    pub(super) fn check_no_hooks_await(&self, work_tree: &Path, git_dir: &Path) -> Result<(), String> {
        let linked = git_dir.parent().filter(|parent| parent.ends_with("worktrees")).and_then(Path::parent);
        let repository = Repository {
            work_tree: work_tree.into(),
            git_dir: git_dir.into(),
            common_dir: linked.unwrap_or(git_dir).into(),
        };
        let policy = self.policy();
        let rules = &policy.rules;
        let awaits = |file: &&PathBuf| {
            file.starts_with(work_tree)
                && rules.verdict(file).access == ringfence_policy::Access::Write
                && file.symlink_metadata().is_ok()
        };
        let redirected =
            if_redirected(&self.gate.policy, work_tree).filter(|_| git_dir != work_tree.join(".git"));
        let files: Vec<_> = redirected
            .iter()
            .chain([&repository])
            .flat_map(|repository| trusted_files(&self.gate.policy, repository))
            .collect();
        match files.iter().find(awaits) {
            Some(file) => Err(format!("git would then obey {}", ringfence_policy::text::escaped(file))),
            None => Ok(()),
        }
    }
}
