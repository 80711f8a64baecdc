//! A `.git` file names a git directory, and `core.worktree` names a work tree. Both hold a path, so a later
//! symlink or rename could lead them elsewhere. The guard judges each such change as it would the link itself.

use std::io;
use std::path::{Component, Path, PathBuf};

use ringfence_base::paths::{Found, resolve};
use ringfence_base::text::escaped;
use ringfence_policy::git::{self, Repository};
use rustix::fs::FileType;

use super::dirs::file_reached_from_outside;
use crate::linux::gate::decide::Action;
use crate::linux::gate::resolve::Target;
use crate::linux::gate::{Request, Result};

const MAX_LINKS: usize = 4096;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum LinkKind {
    /// A `.git` file, which names a git directory.
    GitFile,
    /// The setting `core.worktree`, which names a work tree.
    CoreWorktree,
}

/// A path that a `.git` file or `core.worktree` holds.
#[derive(Clone, PartialEq, Eq)]
pub struct GitLink {
    kind: LinkKind,
    /// Where a relative path starts: the work tree of a `.git` file, or the git directory of a config.
    dir: PathBuf,
    written: PathBuf,
    pub leads_to: PathBuf,
    /// On the way there. Only the host's links have any.
    symlinks: Vec<PathBuf>,
}

fn read(kind: LinkKind, dir: &Path) -> io::Result<Vec<PathBuf>> {
    match kind {
        LinkKind::GitFile => Ok(git::pointer_in(dir)?.into_iter().collect()),
        LinkKind::CoreWorktree => git::work_trees_of(dir),
    }
}

pub fn links_from(work_tree: &Path, git_dir: &Path) -> Vec<GitLink> {
    let mut links = Vec::new();
    for (kind, dir) in [
        (LinkKind::GitFile, work_tree),
        (LinkKind::CoreWorktree, git_dir),
    ] {
        links.extend(
            read(kind, dir)
                .unwrap_or_default()
                .iter()
                .map(|written| GitLink::new(kind, dir, written)),
        );
    }
    links
}

/// In `a/../b`, a symlink at `a` would matter although `a` is not above the destination.
pub fn is_direct(written: &Path) -> bool {
    let mut rest = written
        .components()
        .skip_while(|name| !matches!(name, Component::Normal(_)));
    rest.all(|name| name != Component::ParentDir)
}

/// Joins the two, and applies each `..` to the text.
fn joined(dir: &Path, written: &Path) -> PathBuf {
    let mut path = dir.to_owned();
    for name in written.components() {
        match name {
            Component::ParentDir => _ = path.pop(),
            Component::CurDir => {}
            name => path.push(name),
        }
    }
    path
}

/// Where `path` is once `from` has been renamed to `to`, if that moves it.
fn moved(path: &Path, from: &Path, to: &Path) -> Option<PathBuf> {
    Some(joined(to, path.strip_prefix(from).ok()?))
}

impl GitLink {
    pub fn new(kind: LinkKind, dir: &Path, written: &Path) -> Self {
        let at = resolve(&dir.join(written));
        Self {
            kind,
            dir: dir.into(),
            written: written.into(),
            leads_to: at.path,
            symlinks: at.links,
        }
    }

    /// Whether its file still holds this path. If the file cannot be read, it is assumed to.
    fn exists(&self) -> bool {
        match read(self.kind, &self.dir) {
            Ok(written) => written.contains(&self.written),
            Err(_) => true,
        }
    }

    fn passes_through(&self, path: &Path) -> bool {
        self.leads_to.starts_with(path)
            || self
                .symlinks
                .iter()
                .any(|symlink| symlink.starts_with(path))
    }

    fn refusal(&self) -> String {
        let what = match self.kind {
            LinkKind::GitFile => "the `.git` file in",
            LinkKind::CoreWorktree => "`core.worktree` of",
        };
        format!("it would lead {what} {} elsewhere", escaped(&self.dir))
    }
}

impl Request<'_> {
    pub(super) fn remember_link(&self, link: GitLink) -> Result<(), String> {
        let links = &mut self.gate.git.known.repositories(&self.gate.policy).links;
        if links.len() >= MAX_LINKS {
            links.retain(GitLink::exists);
        }
        if links.len() >= MAX_LINKS {
            return Err(format!(
                "the guard follows at most {MAX_LINKS} worktrees and submodules"
            ));
        }
        if !links.contains(&link) {
            links.push(link);
        }
        Ok(())
    }

    /// Refuses a symlink at `path` if a link passes through there.
    pub(super) fn check_symlink(&self, path: &Path) -> Result<(), String> {
        let links = &self.gate.git.known.repositories(&self.gate.policy).links;
        match links
            .iter()
            .find(|link| link.passes_through(path) && link.exists())
        {
            Some(link) => Err(link.refusal()),
            None => Ok(()),
        }
    }

    /// Judges what a rename does to the repositories in, or linked to, a directory.
    pub fn guard_git_rename(&self, from: &Target, to: &Target) -> Result<()> {
        if !from.is(FileType::Directory) || self.gate.policy.full_access || from.path == to.path {
            return Ok(());
        }
        let refuse = |why: String| self.refuse_git(Action::MoveOut, &from.path, &why);
        self.move_links(&from.path, &to.path).map_err(refuse)?;
        self.move_repositories(&from.path, &to.path).map_err(refuse)
    }

    /// The same for `RENAME_EXCHANGE`, which is allowed only where no repository is involved.
    pub fn guard_git_exchange(&self, from: &Target, to: &Target) -> Result<()> {
        let moves_dir = from.is(FileType::Directory) || to.is(FileType::Directory);
        if !moves_dir || self.gate.policy.full_access || from.path == to.path {
            return Ok(());
        }
        let refuse = |why: String| self.refuse_git(Action::MoveOut, &from.path, &why);
        self.check_exchange(&from.path).map_err(refuse)?;
        self.check_exchange(&to.path).map_err(refuse)
    }

    fn check_exchange(&self, dir: &Path) -> Result<(), String> {
        self.check_symlink(dir)?;
        let known = self.gate.git.known.repositories(&self.gate.policy);
        if known
            .links
            .iter()
            .any(|link| link.dir.starts_with(dir) && link.exists())
            || known
                .all
                .iter()
                .any(|repository| repository.work_tree.starts_with(dir))
        {
            return Err(
                "a directory that holds a repository can be renamed, but not exchanged".to_owned(),
            );
        }
        Ok(())
    }

    /// Refuses the rename if it would lead a link to a place that the guard would not have accepted.
    fn move_links(&self, from: &Path, to: &Path) -> Result<(), String> {
        let is_affected = |link: &&GitLink| {
            (link.dir.starts_with(from) || link.passes_through(to)) && link.exists()
        };
        let affected: Vec<_> = self
            .gate
            .git
            .known
            .repositories(&self.gate.policy)
            .links
            .iter()
            .filter(is_affected)
            .cloned()
            .collect();
        for link in affected {
            let dir = moved(&link.dir, from, to).unwrap_or_else(|| link.dir.clone());
            let leads_to = joined(&dir, &link.written);
            // What is going to be there, under its present name.
            let destination =
                resolve(&moved(&leads_to, to, from).unwrap_or_else(|| leads_to.clone()));
            let is_safe = match link.kind {
                _ if destination.path == link.leads_to && destination.links == link.symlinks => {
                    true
                }
                _ if !destination.links.is_empty() || !is_direct(&link.written) => false,
                LinkKind::GitFile => {
                    destination.found == Found::Absent
                        || self.is_guarded_git_dir(&destination.path)
                            && self
                                .check_no_files_become_hooks(&link.dir, &destination.path)
                                .is_ok()
                }
                LinkKind::CoreWorktree => self.may_be_work_tree(&link.dir, &destination.path),
            };
            if !is_safe {
                return Err(link.refusal());
            }
            self.remember_link(GitLink {
                dir,
                leads_to,
                ..link
            })?;
        }
        Ok(())
    }

    /// Refuses the rename if a repository would then obey other files, and notes where each is going to be.
    fn move_repositories(&self, from: &Path, to: &Path) -> Result<(), String> {
        let host = self.host_config();
        let mut known = self.gate.git.known.repositories(&self.gate.policy);
        let mut moved_repositories = Vec::new();
        for repository in &known.all {
            let Some(work_tree) = moved(&repository.work_tree, from, to) else {
                continue;
            };
            if let Some(file) = file_reached_from_outside(&host.surroundings, repository, from) {
                let repository = escaped(&repository.work_tree);
                let file = escaped(&file);
                return Err(format!(
                    "git in {repository} would then obey another file in place of {file}"
                ));
            }
            let [git_dir, common_dir] = [&repository.git_dir, &repository.common_dir]
                .map(|dir| moved(dir, from, to).unwrap_or_else(|| dir.clone()));
            moved_repositories.push(Repository {
                work_tree,
                git_dir,
                common_dir,
            });
        }
        if !moved_repositories.is_empty() {
            // The old names stay for now, since the rename may yet fail.
            known.all.retain(|repository| {
                !moved_repositories.contains(repository)
                    && repository.work_tree.try_exists().unwrap_or(true)
            });
            known.all.extend(moved_repositories);
        }
        Ok(())
    }
}
