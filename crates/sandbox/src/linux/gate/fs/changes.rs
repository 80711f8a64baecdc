//! Makes, removes, moves and changes files for the caller.
//!
//! Where the kernel would fail anyway (`mkdir` of something that exists), its error comes before the
//! policy's, so that `mkdir -p` and `rm -f` work and no denial is reported that changed nothing.

use std::os::fd::OwnedFd;

use ringfence_policy::Access;
use rustix::fs::{AtFlags, Dir, FileType, OFlags, RenameFlags};
use rustix::io::Errno;

use super::hard_links::Content;
use crate::linux::gate::calls::{At, Subject};
use crate::linux::gate::decide::{Action, Permit};
use crate::linux::gate::fs::fs_op::{Change, Node};
use crate::linux::gate::resolve::{LastComponent, Stat, Target, open_plain};
use crate::linux::gate::{DONE, Reply, Request, Result};

fn has_entries(target: &Target) -> bool {
    let dir = open_plain(
        &target.fd,
        target.entry(),
        OFlags::RDONLY | OFlags::DIRECTORY | OFlags::CLOEXEC,
        0,
    );
    // The first two are `.` and `..`.
    dir.and_then(Dir::new)
        .is_ok_and(|mut entries| entries.nth(2).is_some())
}

impl Request<'_> {
    /// Resolves a name that must not exist yet.
    pub fn resolve_new_name(&self, at: &At, for_directory: bool) -> Result<Target> {
        let target = self.resolve(at, LastComponent::Entry)?;
        match target.found {
            Some(_) => Err(Errno::EXIST.into()),
            None if target.absence != Errno::NOENT || (target.slash && !for_directory) => {
                Err(target.absence.into())
            }
            None => Ok(target),
        }
    }

    pub fn make(&self, at: &At, node: &Node) -> Result<Reply> {
        let action = match *node {
            Node::Directory(_) => Action::Create(FileType::Directory),
            Node::Symlink(ref text) if text.is_empty() => return Err(Errno::NOENT.into()),
            Node::Symlink(ref text) => Action::Symlink(text),
            Node::Special(mode) => Action::Create(match FileType::from_raw_mode(mode) {
                // To `mknod`, no type means a regular file.
                _ if mode & 0o170_000 == 0 => FileType::RegularFile,
                kind @ (FileType::RegularFile | FileType::Fifo | FileType::Socket) => kind,
                FileType::Symlink | FileType::Unknown => return Err(Errno::INVAL.into()),
                _ => return Err(Errno::PERM.into()),
            }),
        };
        if action == Action::Create(FileType::Fifo) {
            // Another worker that has seen a plain file here must not then block in opening a FIFO.
            self.require_exclusive_lock()?;
        }
        let target = self.resolve_new_name(at, matches!(node, Node::Directory(_)))?;
        let permit = self.decide_without_content(action, &target)?;
        self.adopt_umask()?;
        self.make_node(&target, node)?;
        if action == Action::Create(FileType::Fifo) {
            self.gate.owned.add(target.open_handle()?);
        }
        self.note_created(permit, &target);
        Ok(DONE)
    }

    pub fn remove(&self, at: &At, flags: AtFlags) -> Result<Reply> {
        let target = self.resolve(at, LastComponent::Entry)?;
        let found = target.existing()?;
        let policy = self.policy();
        let rule = policy.rules.region(&target.path);
        // git, for one, prunes directories by trying to remove each parent in turn.
        if flags == AtFlags::REMOVEDIR
            && (rule.access != Access::Write || rule.path == target.path)
            && has_entries(&target)
        {
            return Err(Errno::NOTEMPTY.into());
        }
        if !target.is_dots() {
            self.decide(Action::Remove, &target)?;
        }
        self.unlink(&target, flags)?;
        self.note_removed(&target);
        self.gate.git.forget(found);
        Ok(DONE)
    }

    pub fn rename(&self, from: &At, to: &At, mut flags: RenameFlags) -> Result<Reply> {
        self.require_exclusive_lock()?;
        let from = self.resolve(from, LastComponent::Entry)?;
        let to = self.resolve(to, LastComponent::Entry)?;
        if from.is_dots() || to.is_dots() {
            let is_taken = !from.is_dots() && flags == RenameFlags::NOREPLACE;
            return Err(if is_taken { Errno::EXIST } else { Errno::BUSY }.into());
        }
        let moved = from.existing()?;
        if flags == RenameFlags::NOREPLACE && to.found.is_some() {
            return Err(Errno::EXIST.into());
        }
        let permit = self.decide_rename(&from, &to, flags)?;
        match permit {
            // Both names are one file's, so the kernel would do nothing.
            _ if to.found.is_some_and(|found| found.inode == moved.inode)
                && from.path == to.path => {}
            Permit::Vet(vetted) => {
                self.store_vetted_copy(&from, &to, vetted)?;
                self.unlink(&from, AtFlags::empty())?;
                return Ok(DONE);
            }
            Permit::NewName => flags |= RenameFlags::NOREPLACE,
            Permit::Plain => {}
        }
        self.move_entry(&from, &to, flags)?;
        if Stat::at(&from.fd, from.entry()).is_ok_and(|left| left.is_none()) {
            self.note_removed(&from);
        }
        self.note_created(permit, &to);
        Ok(DONE)
    }

    /// Returns the condition on what arrives at `to`. An exchange is judged as a move in each direction.
    fn decide_rename(&self, from: &Target, to: &Target, flags: RenameFlags) -> Result<Permit> {
        let kind = from.existing()?.kind;
        self.decide(Action::MoveOut, from)?;
        self.check_movable(from, to)?;
        if flags != RenameFlags::EXCHANGE {
            let permit = self.decide(Action::MoveIn(kind), to)?;
            self.guard_moved_names(from, to)?;
            self.guard_git_rename(from, to)?;
            return Ok(permit);
        }
        self.decide(Action::MoveOut, to)?;
        self.check_movable(to, from)?;
        self.decide_without_content(Action::MoveIn(to.existing()?.kind), from)?;
        let permit = self.decide_without_content(Action::MoveIn(kind), to)?;
        self.guard_moved_names(from, to)?;
        self.guard_moved_names(to, from)?;
        self.guard_git_exchange(from, to)?;
        Ok(permit)
    }

    pub fn link(&self, from: &Subject, to: &At) -> Result<Reply> {
        self.require_exclusive_lock()?;
        let from = self.locate(from)?;
        let kind = from.existing()?.kind;
        let to = self.resolve_new_name(to, false)?;
        if kind.is_dir() {
            return Err(Errno::PERM.into());
        }
        let permit = self.decide(Action::MoveIn(kind), &to)?;
        self.check_movable(&from, &to)?;
        self.decide(Action::Alias, &from)?;
        match permit {
            Permit::Vet(vetted) => self.store_vetted_copy(&from, &to, vetted)?,
            _ => {
                self.add_hard_link(&from, &to)?;
                self.note_linked(&from);
            }
        }
        self.note_created(permit, &to);
        Ok(DONE)
    }

    pub fn change(&self, subject: &Subject, change: &Change) -> Result<Reply> {
        let action = match *change {
            Change::Size(size) if size < 0 => return Err(Errno::INVAL.into()),
            Change::Size(_) => Action::Write,
            Change::Mode(mode) => Action::SetMode(mode),
            Change::Owner(..) | Change::Times(_) => Action::Touch,
            Change::SetXattr { .. } | Change::RemoveXattr(_) => Action::SetXattr,
        };
        if matches!(change, Change::Mode(mode) if mode & 0o111 != 0) {
            // The file may be executed next, which fails while anyone has it open for writing.
            drop(self.gate.add_fd_lock.write());
        }
        if let Some(file) = self.open_for_writing(subject)? {
            change.apply(&file, FileType::RegularFile)?;
            return Ok(DONE);
        }
        let target = self.locate(subject)?;
        match (target.existing()?.kind, change) {
            (FileType::Directory, Change::Size(_)) => Err(Errno::ISDIR.into()),
            (kind, Change::Size(_)) if !kind.is_file() => Err(Errno::INVAL.into()),
            _ => {
                self.decide_without_content(action, &target)?;
                let target = self.break_hard_link(action, target, Content::Keep)?;
                self.apply_change(&target, change)?;
                Ok(DONE)
            }
        }
    }

    /// The file, if `subject` is a descriptor that is open for writing. It was judged when it was opened, so it needs
    /// no second decision. An inherited stream was not, and does not count.
    fn open_for_writing(&self, subject: &Subject) -> Result<Option<OwnedFd>> {
        let &Subject::Descriptor { fd, opened: true } = subject else {
            return Ok(None);
        };
        if fd < 0 {
            return Err(Errno::BADF.into());
        }
        let Some(file) = self.borrow_fd(fd)? else {
            return if self.is_o_path(fd)? {
                Err(Errno::BADF.into())
            } else {
                Ok(None)
            };
        };
        let flags = rustix::fs::fcntl_getfl(&file)?;
        let found = Stat::of(&file)?;
        if flags.contains(OFlags::PATH) {
            return Err(Errno::BADF.into());
        }
        let writable = [OFlags::WRONLY, OFlags::RDWR].contains(&(flags & OFlags::ACCMODE));
        if writable && found.kind.is_file() && !self.gate.owned.was_inherited(found.inode) {
            Ok(Some(file))
        } else {
            Ok(None)
        }
    }
}
