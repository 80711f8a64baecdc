//! Works out which git directories, and which configured hooks, lie around a directory.

use std::collections::HashMap;
use std::ffi::OsString;
use std::os::fd::{AsFd, OwnedFd};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use ringfence_base::paths::resolve;
use ringfence_policy::git::{Config, Repository, Surroundings};
use ringfence_policy::{Access, Kind, Policy, Rule};
use rustix::io::Errno;

use super::known::HostConfig;
use super::search::Depth;
use super::{Guard, folded};
use crate::linux::gate::resolve::{DIRECTORY, Found, open_plain};
use crate::linux::gate::{Request, Result, lock};

/// The entries by which git recognises its directories.
pub const MARKERS: [&str; 5] = ["objects", "refs", "HEAD", "worktrees", "commondir"];
/// How long a change that the *host* makes to a repository's hook settings can go unnoticed. A file with
/// a hook's name is always judged by the current settings.
pub const FRESH_FOR: Duration = Duration::from_secs(1);
const MAX_REMEMBERED: usize = 8192;
/// Repositories are read by path, which has to leave room for the names inside them.
const MAX_REPOSITORY_PATH: usize = 3072;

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
}

#[derive(Default)]
struct Known {
    /// Each with the length of the path of its root, since approvals can give one directory several.
    sites: HashMap<OsString, (usize, Arc<GitDirs>)>,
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

    pub fn clear(&self) {
        lock(&self.known).sites.clear();
    }

    fn get(&self, dir: &Path, root: usize) -> Option<Arc<GitDirs>> {
        let Known { sites, since } = &mut *lock(&self.known);
        if since.is_none_or(|since| since.elapsed() > FRESH_FOR) || sites.len() > MAX_REMEMBERED {
            sites.clear();
            *since = Some(Instant::now());
        }
        sites
            .get(dir.as_os_str())
            .filter(|(other, _)| *other == root)
            .map(|(_, site)| site.clone())
    }
}

impl Guard {
    /// Call it before the exclusive lock is released.
    pub fn settle(&self) {
        if self.sites.disturbed.swap(false, Ordering::Relaxed) {
            self.sites.clear();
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
pub fn survey(
    policy: &Policy,
    surroundings: &Surroundings,
    dir: &OwnedFd,
    path: &Path,
    root: &Rule,
) -> Result<GitDirs> {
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
    let mut repositories: Vec<_> = bare
        .into_iter()
        .chain(is_work_tree.then(|| Repository::at(path)).flatten())
        .collect();
    if path == root.path && root.kind == Kind::Repository {
        // The guard looks no higher, but the hooks of the work trees above may lie in here.
        repositories.extend(
            own_repository(policy)
                .into_iter()
                .chain(path.parent().and_then(Repository::at)),
        );
    }
    if Found::at(dir, c".git")?.is_some_and(|found| !found.kind.is_dir()) {
        repositories.extend(if_redirected(policy, path));
    }
    let mut site = GitDirs {
        git_dirs: is_git_dir.then(|| path.into()).into_iter().collect(),
        ..GitDirs::default()
    };
    for repository in &repositories {
        let config = repository.config(surroundings);
        site.is_unknown |= config.is_partial || surroundings.config.is_partial;
        let files = trusted_files(surroundings, repository, &config);
        site.trusted
            .extend(files.into_iter().filter(|file| file.starts_with(path)));
    }
    Ok(site)
}

/// By its place, since `commondir` may be written last.
pub fn common_dir_of(git_dir: &Path) -> &Path {
    git_dir
        .parent()
        .filter(|parent| parent.ends_with("worktrees"))
        .and_then(Path::parent)
        .unwrap_or(git_dir)
}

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

pub fn trusted_files(
    surroundings: &Surroundings,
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
pub fn depends_on_its_place(
    surroundings: &Surroundings,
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
            .config(&self.gate.policy, Depth::Whole, false)
    }

    /// Whether adding the entry `marker` would turn `dir` into a git directory.
    pub(super) fn would_complete(&self, dir: &OwnedFd, marker: &str) -> Result<bool> {
        let path = self.gate.anchors.path_of(dir.as_fd())?;
        Ok(has_markers(dir, marker)?
            && !is_git_dir(dir, &path.file_name().map(folded).unwrap_or_default())?)
    }

    /// Climbs by descriptor, so that depth is no limit, and fails if a directory cannot be searched.
    pub(super) fn site(
        &self,
        host: &HostConfig,
        dir: &OwnedFd,
        path: &Path,
        root: &Rule,
    ) -> Result<Arc<GitDirs>> {
        let (sites, root_length) = (&self.gate.git.sites, root.path.as_os_str().len());
        let (mut unknown, mut above) = (Vec::new(), None);
        let mut site = None;
        for path in path
            .ancestors()
            .take_while(|path| path.starts_with(&root.path))
        {
            site = sites.get(path, root_length);
            if site.is_some() {
                break;
            }
            if !unknown.is_empty() {
                above = Some(open_plain(
                    above.as_ref().unwrap_or(dir),
                    c"..",
                    DIRECTORY,
                    0,
                )?);
            }
            unknown.push((
                path,
                survey(
                    &self.gate.policy,
                    &host.surroundings,
                    above.as_ref().unwrap_or(dir),
                    path,
                    root,
                )?,
            ));
        }
        let mut site = site.unwrap_or_default();
        for (path, own) in unknown.into_iter().rev() {
            if !own.git_dirs.is_empty() || !own.trusted.is_empty() || own.is_unknown {
                Arc::make_mut(&mut site).add(own);
            }
            lock(&sites.known)
                .sites
                .insert(path.into(), (root_length, site.clone()));
        }
        Ok(site)
    }

    /// Before `work_tree` is tied to `git_dir`: a relative `core.hooksPath` would make hooks of files
    /// that were written while they were nothing of the kind.
    pub(super) fn check_no_hooks_await(
        &self,
        work_tree: &Path,
        git_dir: &Path,
    ) -> Result<(), String> {
        let repository = Repository {
            work_tree: work_tree.into(),
            git_dir: git_dir.into(),
            common_dir: common_dir_of(git_dir).into(),
        };
        let (policy, host) = (self.policy(), self.host_config());
        let files_of = |repository: &Repository| {
            trusted_files(
                &host.surroundings,
                repository,
                &repository.config(&host.surroundings),
            )
        };
        let redirected = if_redirected(&self.gate.policy, work_tree)
            .filter(|_| git_dir != work_tree.join(".git"));
        let repositories: Vec<_> = redirected.into_iter().chain([repository]).collect();
        for repository in &repositories {
            // These are the same for any work tree.
            let fixed = files_of(&Repository {
                work_tree: repository.git_dir.clone(),
                ..repository.clone()
            });
            for file in files_of(repository) {
                // Inside the work tree, the guard keeps an absent one from being made.
                let is_open = match file.starts_with(work_tree) {
                    true => file.symlink_metadata().is_ok(),
                    false => !fixed.contains(&file),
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
