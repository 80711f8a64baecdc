//! Works out which git directories, and which configured hooks, lie around a directory.

use std::collections::HashMap;
use std::ffi::OsString;
use std::os::fd::{AsFd, OwnedFd};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use ringfence_base::paths::resolve;
use ringfence_policy::git::{Config, GlobalGitConfig, Repository};
use ringfence_policy::{Access, Kind, Policy, Rule};
use rustix::io::Errno;

use super::host_config::{Freshness, HostConfig};
use super::roles::{Role, folded, role_within};
use super::search::Depth;
use crate::linux::gate::resolve::{DIRECTORY, Stat, open_plain};
use crate::linux::gate::{Request, Result, lock};

/// The entries by which git recognises its directories.
pub const MARKERS: [&str; 5] = ["objects", "refs", "HEAD", "worktrees", "commondir"];
/// How long a change that the *host* makes to a repository's hook settings can go unnoticed. A file with
/// a hook's name is always judged by the current settings.
pub const FRESH_FOR: Duration = Duration::from_secs(1);
const MAX_REMEMBERED: usize = 8192;
/// Repositories are read by path, which has to leave room for the names inside them.
const MAX_REPOSITORY_PATH: usize = 3072;

/// What lies around one directory, up to the top of its writable tree.
#[derive(Clone, Default)]
pub struct GitDirs {
    /// Outermost first, the directory itself included.
    pub git_dirs: Vec<PathBuf>,
    /// Hooks and config files that lie outside their usual place, and the links to them.
    pub trusted: Vec<PathBuf>,
    /// A repository here has more configuration than the guard reads, so any file may be trusted.
    pub is_unknown: bool,
}

impl GitDirs {
    pub fn add(&mut self, other: Self) {
        self.git_dirs.extend(other.git_dirs);
        self.trusted.extend(other.trusted);
        self.is_unknown |= other.is_unknown;
    }

    /// The role that `path` has within one of these git directories.
    pub fn role_of(&self, path: &Path, host: &HostConfig) -> Option<Role> {
        self.git_dirs
            .iter()
            .find_map(|git_dir| role_within(path.strip_prefix(git_dir).ok()?, host))
    }

    fn is_empty(&self) -> bool {
        self.git_dirs.is_empty() && self.trusted.is_empty() && !self.is_unknown
    }
}

#[derive(Default)]
struct CacheEntries {
    /// Each with the length of the path of its root, since approvals can give one directory several.
    by_dir: HashMap<OsString, (usize, Arc<GitDirs>)>,
    since: Option<Instant>,
}

#[derive(Default)]
pub struct GitDirsCache {
    entries: Mutex<CacheEntries>,
    is_stale: AtomicBool,
}

impl GitDirsCache {
    /// The call under way, which holds the exclusive lock, may make the entries wrong. They are cleared after it.
    pub fn mark_stale(&self) {
        self.is_stale.store(true, Ordering::Relaxed);
    }

    pub fn clear_if_stale(&self) {
        if self.is_stale.swap(false, Ordering::Relaxed) {
            self.clear();
        }
    }

    pub fn clear(&self) {
        lock(&self.entries).by_dir.clear();
    }

    fn get(&self, dir: &Path, root: &Rule) -> Option<Arc<GitDirs>> {
        let CacheEntries { by_dir, since } = &mut *lock(&self.entries);
        if since.is_none_or(|since| since.elapsed() > FRESH_FOR) || by_dir.len() > MAX_REMEMBERED {
            by_dir.clear();
            *since = Some(Instant::now());
        }
        match by_dir.get(dir.as_os_str()) {
            Some((root_length, around)) if *root_length == root.path.as_os_str().len() => {
                Some(around.clone())
            }
            _ => None,
        }
    }

    fn insert(&self, dir: &Path, root: &Rule, around: Arc<GitDirs>) {
        let root_length = root.path.as_os_str().len();
        lock(&self.entries)
            .by_dir
            .insert(dir.into(), (root_length, around));
    }
}

/// Whether `dir` has all that git requires of its directories, counting `added` as present.
fn has_markers(dir: impl AsFd, added: &str) -> Result<bool, Errno> {
    ringfence_policy::git::has_markers(|marker| {
        Ok(marker.eq_ignore_ascii_case(added) || Stat::at(&dir, marker)?.is_some())
    })
}

/// `name` is the directory's own, in lower case.
pub fn is_git_dir(dir: impl AsFd, name: &str) -> Result<bool, Errno> {
    Ok(name == ".git" || has_markers(dir, "")?)
}

/// What one directory adds to the [`GitDirs`] of its parent.
pub fn inspect_dir(
    policy: &Policy,
    surroundings: &GlobalGitConfig,
    dir: &OwnedFd,
    path: &Path,
    root: &Rule,
) -> Result<GitDirs> {
    let name = path.file_name().map(folded).unwrap_or_default();
    // `--write .git` lifts the guard from that directory.
    let is_lifted = path == root.path && root.kind == Kind::Entry && name == ".git";
    let is_git_dir = !is_lifted && is_git_dir(dir, &name)?;
    let is_work_tree = Stat::at(dir, c".git")?.is_some();
    if (is_git_dir || is_work_tree) && path.as_os_str().len() > MAX_REPOSITORY_PATH {
        return Err(Errno::NAMETOOLONG.into());
    }
    let mut around = GitDirs::default();
    let mut repositories = Vec::new();
    if is_git_dir {
        around.git_dirs.push(path.into());
        repositories.push(Repository {
            work_tree: path.into(),
            git_dir: path.into(),
            common_dir: path.into(),
        });
    }
    if is_work_tree {
        repositories.extend(Repository::at(path));
    }
    if path == root.path && root.kind == Kind::Repository {
        // The guard looks no higher, but the hooks of the work trees above may lie in here.
        repositories.extend(own_repository(policy));
        repositories.extend(path.parent().and_then(Repository::at));
    }
    if Stat::at(dir, c".git")?.is_some_and(|found| !found.kind.is_dir()) {
        repositories.extend(if_redirected(policy, path));
    }

    for repository in &repositories {
        let config = repository.config(surroundings);
        around.is_unknown |= config.is_partial || surroundings.config.is_partial;
        let files = trusted_files(surroundings, repository, &config);
        around
            .trusted
            .extend(files.into_iter().filter(|file| file.starts_with(path)));
    }
    Ok(around)
}

/// The repository of a linked worktree's git directory, or else `git_dir` itself. It goes by the path, since
/// `commondir` may be written last.
pub fn common_dir_of(git_dir: &Path) -> &Path {
    git_dir
        .parent()
        .filter(|parent| parent.ends_with("worktrees"))
        .and_then(Path::parent)
        .unwrap_or(git_dir)
}

/// The repository that the workspace lies in.
pub fn own_repository(policy: &Policy) -> Option<Repository> {
    policy.workspace.ancestors().find_map(Repository::at)
}

/// A `.git` file holds a path, and one that the guard has not found can be led to the workspace's own repository.
fn if_redirected(policy: &Policy, work_tree: &Path) -> Option<Repository> {
    Some(Repository {
        work_tree: work_tree.into(),
        ..own_repository(policy)?
    })
}

/// The hooks, config files and programs that git would use from outside their usual places, and the symlinks to them.
pub fn trusted_files(
    surroundings: &GlobalGitConfig,
    repository: &Repository,
    config: &Config,
) -> Vec<PathBuf> {
    let Repository {
        git_dir,
        common_dir,
        ..
    } = repository;
    let has_role = |file: &PathBuf| {
        *file == common_dir.join("config")
            || *file == git_dir.join("config.worktree")
            || *file == common_dir.join("hooks")
    };
    let files = repository
        .trusted_files_and_programs(surroundings, config)
        .into_iter()
        .map(|file| resolve(&file));
    files
        .flat_map(|file| file.links.into_iter().chain([file.path]))
        .filter(|file| !has_role(file))
        .collect()
}

/// A trusted file that `repository` reaches by a relative path or a link which starts in `dir` and leaves it.
pub fn file_reached_from_outside(
    surroundings: &GlobalGitConfig,
    repository: &Repository,
    dir: &Path,
) -> Option<PathBuf> {
    let files =
        repository.trusted_files_and_programs(surroundings, &repository.config(surroundings));
    files
        .iter()
        .filter(|file| file.starts_with(dir))
        .map(|file| resolve(file).path)
        .find(|file| !file.starts_with(dir))
}

impl Request<'_> {
    pub(super) fn host_config(&self) -> Arc<HostConfig> {
        self.gate
            .git
            .known
            .config(&self.gate.policy, Depth::Whole, Freshness::Recent)
    }

    /// Whether adding the entry `marker` would turn `dir` into a git directory.
    pub(super) fn would_become_git_dir(&self, dir: &OwnedFd, marker: &str) -> Result<bool> {
        let path = self.gate.anchors.path_of(dir.as_fd())?;
        Ok(has_markers(dir, marker)?
            && !is_git_dir(dir, &path.file_name().map(folded).unwrap_or_default())?)
    }

    /// Climbs by descriptor, so that depth is no limit, and fails if a directory cannot be searched.
    pub(super) fn git_dirs_around(
        &self,
        host: &HostConfig,
        dir: &OwnedFd,
        path: &Path,
        root: &Rule,
    ) -> Result<Arc<GitDirs>> {
        let cache = &self.gate.git.dirs;
        // Climb until a directory is in the cache, or to the root.
        let mut uncached = Vec::new();
        let mut ancestor: Option<OwnedFd> = None;
        let mut cached = None;
        for path in path
            .ancestors()
            .take_while(|path| path.starts_with(&root.path))
        {
            cached = cache.get(path, root);
            if cached.is_some() {
                break;
            }
            if !uncached.is_empty() {
                ancestor = Some(open_plain(
                    ancestor.as_ref().unwrap_or(dir),
                    c"..",
                    DIRECTORY,
                    0,
                )?);
            }
            let current = ancestor.as_ref().unwrap_or(dir);
            let own = inspect_dir(&self.gate.policy, &host.surroundings, current, path, root)?;
            uncached.push((path, own));
        }
        // On the way back down, each directory adds its own to those of its parent.
        let mut around = cached.unwrap_or_default();
        for (path, own) in uncached.into_iter().rev() {
            if !own.is_empty() {
                Arc::make_mut(&mut around).add(own);
            }
            cache.insert(path, root, around.clone());
        }
        Ok(around)
    }

    /// Before `work_tree` is tied to `git_dir`: a relative `core.hooksPath` would make hooks of files
    /// that were written while they were nothing of the kind.
    pub(super) fn check_no_files_become_hooks(
        &self,
        work_tree: &Path,
        git_dir: &Path,
    ) -> Result<(), String> {
        let repository = Repository {
            work_tree: work_tree.into(),
            git_dir: git_dir.into(),
            common_dir: common_dir_of(git_dir).into(),
        };
        let policy = self.policy();
        let host = self.host_config();
        let files_of = |repository: &Repository| {
            trusted_files(
                &host.surroundings,
                repository,
                &repository.config(&host.surroundings),
            )
        };
        let mut repositories = Vec::new();
        if git_dir != work_tree.join(".git") {
            repositories.extend(if_redirected(&self.gate.policy, work_tree));
        }
        repositories.push(repository);
        for repository in &repositories {
            // These are the same for any work tree.
            let fixed = files_of(&Repository {
                work_tree: repository.git_dir.clone(),
                ..repository.clone()
            });
            for file in files_of(repository) {
                // Inside the work tree, the guard keeps an absent one from being made.
                let is_open = if file.starts_with(work_tree) {
                    file.symlink_metadata().is_ok()
                } else {
                    !fixed.contains(&file)
                };
                if is_open && policy.rules.verdict(&file).access == Access::Write {
                    return Err(format!(
                        "git would then obey {}",
                        ringfence_base::text::escaped(file)
                    ));
                }
            }
        }
        Ok(())
    }
}
