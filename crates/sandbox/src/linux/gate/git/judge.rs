//! Judges one change to a writable tree, step by step.

use std::ffi::OsStr;
use std::os::fd::OwnedFd;
use std::path::Path;

use ringfence_policy::{Kind, Rule, git};
use rustix::fs::FileType;
use rustix::io::Errno;

use super::dirs::{GitDirs, MARKERS, is_git_dir, own_repository};
use super::host_config::{Freshness, HostConfig};
use super::roles::{Role, Vetted, folded, role_by_name};
use super::search::{Depth, GENERATED};
use super::staging::read;
use super::{LEGACY_REMOTE, REPLACE_WHOLE, RUNS_ON_HOST, THROUGH_LINK, TRUSTED, UNKNOWN};
use crate::linux::gate::decide::{Action, Permit};
use crate::linux::gate::resolve::{DIRECTORY, Stat, Target, open_plain};
use crate::linux::gate::{Request, Result};

const MUST_STAY_READABLE: &str = "the guard has to be able to read it";

/// A change that the policy's rules allow, and what its path is to git.
struct GuardedChange<'a> {
    request: &'a Request<'a>,
    action: Action<'a>,
    target: &'a Target,
    /// The rule at the top of the writable tree.
    root: &'a Rule,
    /// The directory that holds the target, and its path.
    dir: &'a OwnedFd,
    parent: &'a Path,
    /// The target's name, in lower case.
    name: String,
    around: &'a GitDirs,
    role: Option<Role>,
    /// Whether the name is one of those by which git recognises its directories.
    is_marker: bool,
}

impl Request<'_> {
    /// `rule` is the one that makes `target` writable.
    pub fn guard_git(&self, action: Action<'_>, target: &Target, rule: &Rule) -> Result<Permit> {
        let policy = self.policy();
        let root = policy.rules.root_of(rule);
        let path = target.path.as_path();
        let (Some(parent), Some(name)) = (path.parent(), path.file_name()) else {
            return Ok(Permit::Plain);
        };
        let is_deleted = target.found.is_some_and(|found| found.deleted);
        // A grant that names the very path lifts the guard from it.
        let is_granted_by_name = root.path == path && root.kind != Kind::Repository;
        if action == Action::Touch || is_deleted || is_granted_by_name {
            return Ok(Permit::Plain);
        }
        let opened_parent = self.open_parent(target, parent)?;
        let dir = opened_parent.as_ref().unwrap_or(&target.fd);

        // The host may just have pointed `core.hooksPath` here, so a possible hook is never judged from a cache.
        let mut freshness = Freshness::Recent;
        if git::is_hook_name(name) && !action.removes_entry() {
            self.gate.git.dirs.clear();
            freshness = Freshness::Current;
        }
        let host = self.gate.git.known.config(
            &self.gate.policy,
            depth_for(action, target, name),
            freshness,
        );
        let around = self.git_dirs_around(&host, dir, parent, root)?;
        self.check_trusted_files(action, target, root, &around, &host)?;
        if makes_symlink(action) {
            self.check_symlink(path)
                .map_err(|why| self.refuse_git(action, path, &why))?;
        }

        let name = folded(name);
        let role = around
            .role_of(path, &host)
            .or_else(|| role_by_name(&name, &host));
        let is_marker = MARKERS
            .iter()
            .any(|marker| marker.eq_ignore_ascii_case(&name));
        let moves_paths = action.redirects(target) && !matches!(action, Action::Symlink(_));
        if role.is_some() || is_marker || moves_paths {
            // This can change which directories are git's, so no other call may be judged meanwhile.
            self.require_exclusive_lock()?;
            self.gate.git.dirs.mark_stale();
        }
        let change = GuardedChange {
            request: self,
            action,
            target,
            root,
            dir,
            parent,
            name,
            around: &around,
            role,
            is_marker,
        };
        change.judge()
    }

    /// `None` if `target.fd` is the parent already, as it is when the target was reached by its own name.
    fn open_parent(&self, target: &Target, parent: &Path) -> Result<Option<OwnedFd>> {
        if target.name.is_some() && (!target.is_dots() || target.found.is_none()) {
            return Ok(None);
        }
        let dir = if target.is(FileType::Directory) {
            // The directory itself may not be searchable.
            open_plain(target.open_handle()?, c"..", DIRECTORY, 0)
                .or_else(|_| open_plain(&target.fd, parent, DIRECTORY, 0))?
        } else {
            open_plain(&self.gate.anchors.root, parent, DIRECTORY, 0)?
        };
        Ok(Some(dir))
    }

    /// Hooks and config files that lie outside their usual place can only be removed.
    fn check_trusted_files(
        &self,
        action: Action<'_>,
        target: &Target,
        root: &Rule,
        around: &GitDirs,
        host: &HostConfig,
    ) -> Result<()> {
        let path = target.path.as_path();
        if around.is_unknown {
            return Err(self.refuse_git(action, path, UNKNOWN));
        }
        if action.removes_entry() {
            return Ok(());
        }
        let redirects = action.redirects(target);
        let mut trusted = around.trusted.iter().chain(host.trusted_below(&root.path));
        if trusted.any(|file| path.starts_with(file) || (redirects && file.starts_with(path))) {
            return Err(self.refuse_git(action, path, TRUSTED));
        }
        Ok(())
    }
}

fn makes_symlink(action: Action<'_>) -> bool {
    matches!(
        action,
        Action::Symlink(_) | Action::MoveIn(FileType::Symlink)
    )
}

impl GuardedChange<'_> {
    fn judge(&self) -> Result<Permit> {
        self.check_stays_inspectable()?;
        if self.action.removes_entry() {
            self.check_removal()?;
            return Ok(Permit::Plain);
        }
        if self.action.adds_entry() && self.role.is_none() && self.completes_git_dir()? {
            if self.parent == self.root.path || self.parent == self.request.gate.policy.workspace {
                return self.refuse("git would take the whole directory for a bare repository");
            }
            self.request.vet_new_git_dir(self.dir, self.parent)?;
        }
        self.permit_for_role()
    }

    fn refuse<T>(&self, why: &str) -> Result<T> {
        Err(self.request.refuse_git(self.action, &self.target.path, why))
    }

    /// Whether the target's name is the last marker that its directory lacks to be a git directory.
    fn completes_git_dir(&self) -> Result<bool> {
        Ok(self.is_marker && self.request.would_become_git_dir(self.dir, &self.name)?)
    }

    /// Refuses what would put content into a git directory unseen, or keep the guard from reading one.
    fn check_stays_inspectable(&self) -> Result<()> {
        let Self { target, name, .. } = self;
        let in_git_dir = !self.around.git_dirs.is_empty();
        let belongs_to_git = in_git_dir || self.role.is_some();
        let is_dir = target.is(FileType::Directory);
        match self.action {
            // On `EXDEV`, `mv` copies the tree, which shows the guard each file.
            Action::MoveIn(FileType::Directory)
                if belongs_to_git || self.completes_git_dir()? =>
            {
                Err(Errno::XDEV.into())
            }
            Action::MoveOut
                if is_dir && (in_git_dir || name == "worktrees" || self.has_commondir()?) =>
            {
                Err(Errno::XDEV.into())
            }
            // `git init` makes this link, and removes it again, to learn whether links work.
            Action::Symlink(b"testing")
                if self.role.is_none() && name.len() == 7 && name.starts_with('t') =>
            {
                Ok(())
            }
            action if makes_symlink(action) && (belongs_to_git || self.completes_git_dir()?) => {
                self.refuse(THROUGH_LINK)
            }
            // An access control list could take away the right to read it.
            Action::SetXattr
                if belongs_to_git || (is_dir && self.may_be_searchable_git_dir()?) =>
            {
                Err(Errno::OPNOTSUPP.into())
            }
            Action::SetMode(mode) if is_dir && mode & 0o500 != 0o500 => {
                if belongs_to_git || is_git_dir(target.open_handle()?, name).unwrap_or(false) {
                    return self.refuse(MUST_STAY_READABLE);
                }
                Ok(())
            }
            _ => Ok(()),
        }
    }

    /// A linked worktree's git directory finds its repository by a relative path in this file.
    fn has_commondir(&self) -> Result<bool> {
        Ok(matches!(
            Stat::at(self.target.open_handle()?, c"commondir"),
            Ok(Some(_))
        ))
    }

    fn may_be_searchable_git_dir(&self) -> Result<bool> {
        let may_be_git_dir = is_git_dir(self.target.open_handle()?, &self.name).unwrap_or(true);
        Ok(may_be_git_dir && self.target.existing()?.mode & 0o100 != 0)
    }

    fn check_removal(&self) -> Result<()> {
        if self.name == "config.worktree" && self.role.is_some() && self.is_in_workspaces_git_dir()
        {
            // Removing it unsets every key.
            let current = read(self.dir, self.target.entry())?;
            self.request
                .vet(self.target, Vetted::Config, Some(&current), b"")?;
        } else if self.is_part_of_own_repository() {
            return self.refuse("it belongs to the workspace's own repository");
        }
        let is_config = matches!(self.role, Some(Role::File(Vetted::Config)));
        if (self.is_marker || is_config)
            && self
                .around
                .git_dirs
                .iter()
                .any(|git_dir| git_dir == self.parent)
        {
            self.request.remember_configs(self.dir)?;
        }
        Ok(())
    }

    fn is_in_workspaces_git_dir(&self) -> bool {
        own_repository(&self.request.gate.policy)
            .is_some_and(|own| own.git_dir == self.parent || own.common_dir == self.parent)
    }

    /// Whether git obeys the target in the repository that `--git commit` has opened.
    fn is_part_of_own_repository(&self) -> bool {
        let Self {
            root,
            target,
            parent,
            ..
        } = self;
        if root.kind != Kind::Repository {
            return false;
        }
        match self.role {
            Some(Role::Hook) => target.path.starts_with(root.path.join("hooks")),
            Some(Role::LegacyRemote) => parent.parent() == Some(&root.path),
            Some(Role::File(Vetted::Conflicts)) | None => false,
            Some(_) => target.path == root.path || *parent == root.path,
        }
    }

    fn permit_for_role(&self) -> Result<Permit> {
        let Some(role) = self.role else {
            return Ok(Permit::Plain);
        };
        match (role, self.action) {
            (Role::HookDirectory, Action::Create(FileType::Directory) | Action::SetMode(_)) => {
                Ok(Permit::Plain)
            }
            (Role::Hook | Role::HookDirectory, _) => self.refuse(RUNS_ON_HOST),
            (Role::LegacyRemote, _) => self.refuse(LEGACY_REMOTE),
            // A directory named `.git`.
            (Role::File(Vetted::Pointer), Action::Create(FileType::Directory)) => {
                match self
                    .request
                    .check_no_files_become_hooks(self.parent, &self.target.path)
                {
                    Ok(()) => Ok(Permit::Plain),
                    Err(why) => self.refuse(&why),
                }
            }
            (Role::File(_), Action::SetMode(mode)) if mode & 0o400 != 0 => Ok(Permit::Plain),
            (Role::File(_), Action::SetMode(_)) => self.refuse(MUST_STAY_READABLE),
            (Role::File(Vetted::Config), Action::Write) => {
                self.refuse("use `git config`, so that each key can be judged")
            }
            (
                Role::File(vetted),
                Action::Write
                | Action::Create(FileType::RegularFile)
                | Action::MoveIn(FileType::RegularFile),
            ) if self.target.name.is_some() => Ok(Permit::Vet(vetted)),
            (Role::File(_), _) => self.refuse(REPLACE_WHOLE),
        }
    }
}

/// How far the search for repositories must have got before this change.
fn depth_for(action: Action<'_>, target: &Target, name: &OsStr) -> Depth {
    let is_on_file = match action {
        Action::Create(kind) | Action::MoveIn(kind) => kind == FileType::RegularFile,
        _ => target.is(FileType::RegularFile),
    };
    let mut git_names = MARKERS.iter().chain(&GENERATED).chain(&[
        ".git",
        ".gitattributes",
        ".gitmodules",
        "config",
    ]);
    let may_affect_git =
        git::is_hook_name(name) || git_names.any(|known| name.eq_ignore_ascii_case(known));
    if is_on_file && !may_affect_git {
        Depth::Top
    } else {
        Depth::Whole
    }
}
