//! Makes, removes, moves and changes files for the caller.
//!
//! Where the kernel would fail anyway (`mkdir` of something that exists), its error comes before the
//! policy's, so that `mkdir -p` and `rm -f` work and no denial is reported that changed nothing.

use std::os::fd::OwnedFd;

use ringfence_policy::Access;
use rustix::fs::{AtFlags, Dir, FileType, OFlags, RenameFlags};
use rustix::io::Errno;

use super::calls::{At, Subject};
use super::decide::{Act, Permit};
use super::deeds::{Change, Node};
use super::resolve::{Found, Last, Target, open_plain};
use super::{DONE, Reply, Request, Result};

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
    pub(super) fn vacancy(&self, at: &At, for_directory: bool) -> Result<Target> {
        let target = self.resolve(at, Last::Entry)?;
        match target.found {
            Some(_) => Err(Errno::EXIST.into()),
            None if target.absence != Errno::NOENT || (target.slash && !for_directory) => {
                Err(target.absence.into())
            }
            None => Ok(target),
        }
    }

    /// Decides about something that has no content to vet.
    pub(super) fn decide_plain(&self, act: Act<'_>, target: &Target) -> Result<Permit> {
        match self.decide(act, target)? {
            Permit::Vet(_) => Err(self.refuse_git(act, &target.path, super::git::REPLACE_WHOLE)),
            permit => Ok(permit),
        }
    }

    pub(super) fn make(&self, at: &At, node: &Node) -> Result<Reply> {
        let act = match *node {
            Node::Directory(_) => Act::Create(FileType::Directory),
            Node::Symlink(ref text) if text.is_empty() => return Err(Errno::NOENT.into()),
            Node::Symlink(ref text) => Act::Symlink(text),
            Node::Special(mode) => Act::Create(match FileType::from_raw_mode(mode) {
                _ if mode & 0o170_000 == 0 => FileType::RegularFile,
                kind @ (FileType::RegularFile | FileType::Fifo | FileType::Socket) => kind,
                FileType::Symlink | FileType::Unknown => return Err(Errno::INVAL.into()),
                _ => return Err(Errno::PERM.into()),
            }),
        };
        if act == Act::Create(FileType::Fifo) {
            // Another worker that has seen a plain file here must not then block in opening a FIFO.
            self.alone()?;
        }
        let target = self.vacancy(at, matches!(node, Node::Directory(_)))?;
        let permit = self.decide_plain(act, &target)?;
        self.adopt_umask()?;
        self.make_node(&target, node)?;
        if act == Act::Create(FileType::Fifo) {
            self.gate.owned.add(target.pin()?);
        }
        self.note_created(permit, &target);
        Ok(DONE)
    }

    pub(super) fn remove(&self, at: &At, flags: AtFlags) -> Result<Reply> {
        let target = self.resolve(at, Last::Entry)?;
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
            self.decide(Act::Remove, &target)?;
        }
        self.unlink(&target, flags)?;
        self.note_removed(&target);
        self.gate.git.forget(found);
        Ok(DONE)
    }

    pub(super) fn rename(&self, from: &At, to: &At, mut flags: RenameFlags) -> Result<Reply> {
        self.alone()?;
        let (from, to) = (
            self.resolve(from, Last::Entry)?,
            self.resolve(to, Last::Entry)?,
        );
        if from.is_dots() || to.is_dots() {
            let is_taken = !from.is_dots() && flags == RenameFlags::NOREPLACE;
            return Err(if is_taken { Errno::EXIST } else { Errno::BUSY }.into());
        }
        let moved = from.existing()?;
        if flags == RenameFlags::NOREPLACE && to.found.is_some() {
            return Err(Errno::EXIST.into());
        }
        self.decide(Act::MoveOut, &from)?;
        self.check_passage(&from, &to)?;
        let permit = if flags == RenameFlags::EXCHANGE {
            self.decide(Act::MoveOut, &to)?;
            self.check_passage(&to, &from)?;
            self.decide_plain(Act::MoveIn(to.existing()?.kind), &from)?;
            self.decide_plain(Act::MoveIn(moved.kind), &to)?
        } else {
            self.decide(Act::MoveIn(moved.kind), &to)?
        };
        self.guard_moved_names(&from, &to)?;
        if flags == RenameFlags::EXCHANGE {
            self.guard_moved_names(&to, &from)?;
        }
        self.guard_git_move(&from, &to, flags == RenameFlags::EXCHANGE)?;
        match permit {
            // Both names are one file's, so the kernel would do nothing.
            _ if to.found.is_some_and(|found| found.inode == moved.inode)
                && from.path == to.path => {}
            Permit::Vet(vetted) => {
                self.commit_copy(&from, &to, vetted)?;
                return Ok(self.unlink(&from, AtFlags::empty()).map(|()| DONE)?);
            }
            Permit::Claim => flags |= RenameFlags::NOREPLACE,
            Permit::Plain => {}
        }
        self.move_entry(&from, &to, flags)?;
        if Found::at(&from.fd, from.entry()).is_ok_and(|left| left.is_none()) {
            self.note_removed(&from);
        }
        self.note_created(permit, &to);
        Ok(DONE)
    }

    pub(super) fn link(&self, from: &Subject, to: &At) -> Result<Reply> {
        self.alone()?;
        let from = self.locate(from)?;
        let kind = from.existing()?.kind;
        let to = self.vacancy(to, false)?;
        if kind.is_dir() {
            return Err(Errno::PERM.into());
        }
        let permit = self.decide(Act::MoveIn(kind), &to)?;
        self.check_passage(&from, &to)?;
        self.decide(Act::Alias, &from)?;
        match permit {
            Permit::Vet(vetted) => self.commit_copy(&from, &to, vetted)?,
            _ => {
                self.add_name(&from, &to)?;
                self.note_linked(&from);
            }
        }
        self.note_created(permit, &to);
        Ok(DONE)
    }

    pub(super) fn change(&self, subject: &Subject, change: &Change) -> Result<Reply> {
        let act = match *change {
            Change::Size(size) if size < 0 => return Err(Errno::INVAL.into()),
            Change::Size(_) => Act::Write,
            Change::Mode(mode) => Act::SetMode(mode),
            Change::Owner(..) | Change::Times(_) => Act::Touch,
            Change::SetXattr { .. } | Change::RemoveXattr(_) => Act::SetXattr,
        };
        if matches!(change, Change::Mode(mode) if mode & 0o111 != 0) {
            // The file may be executed next, which fails while anyone has it open for writing.
            drop(self.gate.handover.write());
        }
        if let Some(file) = self.open_for_writing(subject)? {
            return Ok(change.apply(&file, FileType::RegularFile).map(|()| DONE)?);
        }
        let target = self.locate(subject)?;
        match (target.existing()?.kind, change) {
            (FileType::Directory, Change::Size(_)) => Err(Errno::ISDIR.into()),
            (kind, Change::Size(_)) if !kind.is_file() => Err(Errno::INVAL.into()),
            _ => {
                self.decide_plain(act, &target)?;
                self.alter(&self.unshare(act, target, true)?, change)?;
                Ok(DONE)
            }
        }
    }

    /// A file that the caller has open for writing was judged when it was opened, unless it was inherited.
    fn open_for_writing(&self, subject: &Subject) -> Result<Option<OwnedFd>> {
        let &Subject::Descriptor { fd, opened: true } = subject else {
            return Ok(None);
        };
        if fd < 0 {
            return Err(Errno::BADF.into());
        }
        let Some(file) = self.borrow(fd)? else {
            return if self.is_handle(fd)? {
                Err(Errno::BADF.into())
            } else {
                Ok(None)
            };
        };
        let (flags, found) = (rustix::fs::fcntl_getfl(&file)?, Found::of(&file)?);
        if flags.contains(OFlags::PATH) {
            return Err(Errno::BADF.into());
        }
        let writable = [OFlags::WRONLY, OFlags::RDWR].contains(&(flags & OFlags::ACCMODE));
        Ok(
            (writable && found.kind.is_file() && !self.gate.owned.was_inherited(found.inode))
                .then_some(file),
        )
    }
}
