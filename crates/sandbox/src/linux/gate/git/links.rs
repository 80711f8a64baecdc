//! A `.git` file names a git directory, and `core.worktree` names a work tree. Both hold a path, so a later
//! symlink or rename could lead them elsewhere. The guard judges each such change as it would the link itself.

use std::io;
use std::path::{Component, Path, PathBuf};

use ringfence_base::paths::{Found, resolve};
use ringfence_base::text::escaped;
use ringfence_policy::git::{self, Repository};
use rustix::fs::FileType;

use super::site::depends_on_its_place;
use crate::linux::gate::decide::Act;
use crate::linux::gate::resolve::Target;
use crate::linux::gate::{Request, Result};

const MAX_LINKS: usize = 4096;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Holder {
    GitFile,
    CoreWorktree,
}

#[derive(Clone, PartialEq, Eq)]
pub struct Link {
    holder: Holder,
    /// Where a relative path starts: the work tree of a `.git` file, or the git directory of a config.
    dir: PathBuf,
    written: PathBuf,
    pub leads_to: PathBuf,
    /// On the way there. Only the host's links have any.
    symlinks: Vec<PathBuf>,
}

fn read(holder: Holder, dir: &Path) -> io::Result<Vec<PathBuf>> {
    match holder {
        Holder::GitFile => Ok(git::pointer_in(dir)?.into_iter().collect()),
        Holder::CoreWorktree => git::work_trees_of(dir),
    }
}

pub fn links_from(work_tree: &Path, git_dir: &Path) -> Vec<Link> {
    let mut links = Vec::new();
    for (holder, dir) in [
        (Holder::GitFile, work_tree),
        (Holder::CoreWorktree, git_dir),
    ] {
        links.extend(
            read(holder, dir)
                .unwrap_or_default()
                .iter()
                .map(|written| Link::new(holder, dir, written)),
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

impl Link {
    pub fn new(holder: Holder, dir: &Path, written: &Path) -> Self {
        let at = resolve(&dir.join(written));
        Self {
            holder,
            dir: dir.into(),
            written: written.into(),
            leads_to: at.path,
            symlinks: at.links,
        }
    }

    /// One that cannot be read may well be there.
    fn exists(&self) -> bool {
        read(self.holder, &self.dir).map_or(true, |written| written.contains(&self.written))
    }

    fn passes_through(&self, path: &Path) -> bool {
        self.leads_to.starts_with(path)
            || self
                .symlinks
                .iter()
                .any(|symlink| symlink.starts_with(path))
    }

    fn refusal(&self) -> String {
        let what = match self.holder {
            Holder::GitFile => "the `.git` file in",
            Holder::CoreWorktree => "`core.worktree` of",
        };
        format!("it would lead {what} {} elsewhere", escaped(&self.dir))
    }
}

impl Request<'_> {
    pub(super) fn remember_link(&self, link: Link) -> Result<(), String> {
        let links = &mut self.gate.git.known.repositories(&self.gate.policy).links;
        if links.len() >= MAX_LINKS {
            links.retain(Link::exists);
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
    pub(in crate::linux::gate) fn guard_git_move(
        &self,
        from: &Target,
        to: &Target,
        is_exchange: bool,
    ) -> Result<()> {
        let moves_dir = from.is(FileType::Directory) || is_exchange && to.is(FileType::Directory);
        if !moves_dir || self.gate.policy.full_access || from.path == to.path {
            return Ok(());
        }
        let verdict = if is_exchange {
            self.check_exchange(&from.path)
                .and_then(|()| self.check_exchange(&to.path))
        } else {
            self.move_links(&from.path, &to.path)
                .and_then(|()| self.move_repositories(&from.path, &to.path))
        };
        verdict.map_err(|why| self.refuse_git(Act::MoveOut, &from.path, &why))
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

    fn move_links(&self, from: &Path, to: &Path) -> Result<(), String> {
        let is_affected =
            |link: &&Link| (link.dir.starts_with(from) || link.passes_through(to)) && link.exists();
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
            let arriving = resolve(&moved(&leads_to, to, from).unwrap_or_else(|| leads_to.clone()));
            let is_safe = match link.holder {
                _ if arriving.path == link.leads_to && arriving.links == link.symlinks => true,
                _ if !arriving.links.is_empty() || !is_direct(&link.written) => false,
                Holder::GitFile => {
                    arriving.found == Found::Absent
                        || self.is_guarded_git_dir(&arriving.path)
                            && self.check_no_hooks_await(&link.dir, &arriving.path).is_ok()
                }
                Holder::CoreWorktree => self.may_be_work_tree(&link.dir, &arriving.path),
            };
            if !is_safe {
                return Err(link.refusal());
            }
            self.remember_link(Link {
                dir,
                leads_to,
                ..link
            })?;
        }
        Ok(())
    }

    fn move_repositories(&self, from: &Path, to: &Path) -> Result<(), String> {
        let host = self.host_config();
        let mut known = self.gate.git.known.repositories(&self.gate.policy);
        let mut arrivals = Vec::new();
        for repository in &known.all {
            let Some(work_tree) = moved(&repository.work_tree, from, to) else {
                continue;
            };
            if let Some(file) = depends_on_its_place(&host.surroundings, repository, from) {
                let (repository, file) = (escaped(&repository.work_tree), escaped(&file));
                return Err(format!(
                    "git in {repository} would then obey another file in place of {file}"
                ));
            }
            let [git_dir, common_dir] = [&repository.git_dir, &repository.common_dir]
                .map(|dir| moved(dir, from, to).unwrap_or_else(|| dir.clone()));
            arrivals.push(Repository {
                work_tree,
                git_dir,
                common_dir,
            });
        }
        if !arrivals.is_empty() {
            // The old names stay for now, since the rename may yet fail.
            known.all.retain(|repository| {
                !arrivals.contains(repository) && repository.work_tree.try_exists().unwrap_or(true)
            });
            known.all.extend(arrivals);
        }
        Ok(())
    }
}
