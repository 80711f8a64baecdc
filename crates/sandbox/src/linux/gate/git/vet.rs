//! Checks the content of a file that git obeys.

use std::collections::HashSet;
use std::ffi::OsStr;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use ringfence_base::paths::{self, resolve};
use ringfence_policy::{Access, Kind, git};
use rustix::fs::{Dir, FileType, OFlags};
use rustix::io::Errno;

use super::dirs::is_git_dir;
use super::links::{GitLink, LinkKind, is_direct};
use super::roles::{Role, Vetted, folded, role_within};
use super::staging::{READING, read};
use super::{LEGACY_REMOTE, RUNS_ON_HOST, THROUGH_LINK};
use crate::linux::gate::decide::Action;
use crate::linux::gate::resolve::{DIRECTORY, Stat, Target, open_plain};
use crate::linux::gate::{Request, Result};

const CONFLICTS_DROPPED: &str = "git on the host would copy the files that it lists, so it stays empty and rerere records nothing";

impl Request<'_> {
    /// Returns the content to store. `existing` is what the file holds now, if there is such a file.
    pub(super) fn vet(
        &self,
        target: &Target,
        vetted: Vetted,
        existing: Option<&[u8]>,
        content: &[u8],
    ) -> Result<Vec<u8>> {
        let dir = target.path.parent().ok_or(Errno::INVAL)?;
        let refuse = |why: String| self.refuse_git(Action::Write, &target.path, &why);
        let current = existing.unwrap_or_default();
        let verdict = match vetted {
            Vetted::Config => return self.vet_config(target, existing, content)?.map_err(refuse),
            Vetted::Conflicts => {
                // A refusal would make git give up the merge.
                if !content.is_empty() {
                    self.gate
                        .denials
                        .record_git(Action::Write, &target.path, CONFLICTS_DROPPED);
                }
                return Ok(Vec::new());
            }
            Vetted::Instructions(vet) => vet(content),
            Vetted::Attributes => self.host_config().drivers.vet(current, content),
            Vetted::Alternates => self.vet_alternates(dir, current, content),
            _ if !content.is_empty() && content == current => Ok(()),
            // It leads nowhere. Tools make one to keep git out of their caches.
            Vetted::Pointer if content.is_empty() && current.is_empty() => Ok(()),
            Vetted::Pointer => self.vet_pointer(dir, content),
            Vetted::CommonDir => self.vet_common_dir(dir, content),
        };
        verdict.map_err(refuse)?;
        Ok(content.into())
    }

    fn vet_common_dir(&self, git_dir: &Path, content: &[u8]) -> Result<(), String> {
        if content == b"../..\n"
            && let Some(worktrees) = git_dir.parent()
            && worktrees.ends_with("worktrees")
            && let Some(common_dir) = worktrees.parent()
            && self.is_guarded_git_dir(common_dir)
        {
            return Ok(());
        }
        Err("it may only lead from `worktrees/NAME` to the repository above".to_owned())
    }

    /// The host's git would copy objects from there into the repository, and push them.
    fn vet_alternates(
        &self,
        info_dir: &Path,
        current: &[u8],
        content: &[u8],
    ) -> Result<(), String> {
        let current: HashSet<_> = current.split(|&byte| byte == b'\n').collect();
        for line in content.split(|&byte| byte == b'\n') {
            if line.is_empty() || line.starts_with(b"#") || current.contains(line) {
                continue;
            }
            let written = Path::new(OsStr::from_bytes(line));
            let store = resolve(&info_dir.with_file_name("").join(written));
            let is_readable = self.policy().rules.verdict(&store.path).access != Access::Deny;
            if line.starts_with(b"\"")
                || line.contains(&0)
                || store.found != paths::Found::Directory
                || !is_readable
            {
                return Err(
                    "it may only name, without quotes, object stores that the command can read"
                        .to_owned(),
                );
            }
        }
        Ok(())
    }

    /// Whether changes to `path` come through the guard.
    fn is_guarded(&self, path: &Path) -> bool {
        let policy = self.policy();
        let rule = policy.rules.verdict(path);
        rule.access == Access::Write && rule.kind != Kind::Private
    }

    pub(super) fn is_guarded_git_dir(&self, path: &Path) -> bool {
        let name = path.file_name().map(folded).unwrap_or_default();
        self.is_guarded(path)
            && open_plain(&self.gate.anchors.root, path, DIRECTORY, 0)
                .and_then(|dir| is_git_dir(dir, &name))
                == Ok(true)
    }

    /// A `.git` file may lead only to a git directory whose contents the guard has checked, or is going to.
    fn vet_pointer(&self, work_tree: &Path, content: &[u8]) -> Result<(), String> {
        let refusal = "it does not lead to a git directory that the guard has vetted";
        let written = git::pointer_target(content)
            .filter(|written| is_direct(written))
            .ok_or(refusal)?;
        let git_dir = resolve(&work_tree.join(written));
        // git writes the pointer first, and then fills the directory.
        let is_place = |dir: &Path| {
            (dir.ends_with("worktrees") || dir.ends_with("modules"))
                && dir.parent().is_some_and(|dir| self.is_guarded_git_dir(dir))
        };
        let is_vetted = self.is_guarded_git_dir(&git_dir.path)
            || git_dir.path.ancestors().skip(1).any(is_place);
        if !git_dir.links.is_empty() || !is_vetted {
            return Err(refusal.to_owned());
        }
        self.check_no_files_become_hooks(work_tree, &git_dir.path)?;
        self.remember_link(GitLink::new(LinkKind::GitFile, work_tree, written))
    }

    /// `core.worktree` decides where a checkout on the host writes. Only submodules need it.
    pub(super) fn is_work_tree(&self, git_dir: &Path, value: &Path) -> bool {
        let tree = resolve(&git_dir.join(value));
        git_dir.iter().any(|name| name == "modules")
            && is_direct(value)
            && tree.links.is_empty()
            && self.may_be_work_tree(git_dir, &tree.path)
    }

    pub(super) fn may_be_work_tree(&self, git_dir: &Path, tree: &Path) -> bool {
        self.is_guarded(tree)
            && self.policy().rules.anchored_in(tree).is_none()
            && !tree.ancestors().any(|dir| self.is_guarded_git_dir(dir))
            && self.check_no_files_become_hooks(tree, git_dir).is_ok()
    }

    /// Vets all that `dir` holds, because it is about to become a git directory.
    pub(super) fn vet_new_git_dir(&self, dir: &OwnedFd, path: &Path) -> Result<()> {
        let host = self.host_config();
        let mut pending = vec![PathBuf::new()];
        while let Some(below) = pending.pop() {
            let inner = open_plain(
                dir,
                Path::new(".").join(&below),
                READING | OFlags::DIRECTORY,
                0,
            )?;
            // The names are read first, since replacing a file adds an entry.
            let entries = Dir::read_from(&inner)?.collect::<Result<Vec<_>, Errno>>()?;
            for entry in entries {
                let name = OsStr::from_bytes(entry.file_name().to_bytes());
                if name == "." || name == ".." {
                    continue;
                }
                let Some(found) = Stat::at(&inner, name)? else {
                    continue;
                };
                let relative = below.join(name);
                let refuse = |why| {
                    Err(self.refuse_git(Action::Create(found.kind), &path.join(&relative), why))
                };
                match (role_within(&relative, &host), found.kind) {
                    (_, FileType::Symlink) => return refuse(THROUGH_LINK),
                    (Some(Role::Hook), _) => return refuse(RUNS_ON_HOST),
                    (Some(Role::LegacyRemote), _) => return refuse(LEGACY_REMOTE),
                    (Some(Role::File(vetted)), FileType::RegularFile) => {
                        let target = self.entry_in(&inner, name)?;
                        let content = self.vet(&target, vetted, None, &read(&inner, name)?)?;
                        self.replace(&target, &content, found.mode)?;
                    }
                    (Some(Role::File(_)), _) => {
                        return refuse("git obeys this file, so it must be a plain one");
                    }
                    (_, FileType::Directory) => pending.push(relative),
                    _ => {}
                }
            }
        }
        Ok(())
    }
}
