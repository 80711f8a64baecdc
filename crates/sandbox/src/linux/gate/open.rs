//! Opens a file for the caller.

use std::os::fd::OwnedFd;

use rustix::fs::{FileType, OFlags};
use rustix::io::Errno;

use super::calls::At;
use super::decide::{Act, Permit};
use super::resolve::{Found, HANDLE, Last, Target, open_plain};
use super::{Reply, Request, Result};
use crate::linux::processes::Process;

/// `open` ignores flags that it does not know, while `openat2`, which the gate uses, refuses them.
const PASSED_ON: OFlags = OFlags::ACCMODE
    .union(OFlags::APPEND)
    .union(OFlags::ASYNC)
    .union(OFlags::CREATE)
    .union(OFlags::DIRECT)
    .union(OFlags::EXCL)
    .union(OFlags::NOATIME)
    .union(OFlags::NONBLOCK)
    .union(OFlags::SYNC)
    .union(OFlags::TMPFILE)
    .union(OFlags::TRUNC);

/// The major number of every pseudo-terminal's slave side.
const TERMINAL_MAJOR: u32 = 136;

enum Opened {
    Done(Reply),
    /// A FIFO or a device, whose opening may wait for the command and so must not hold the lock.
    Slow(OwnedFd),
}

fn descriptor(fd: OwnedFd, flags: OFlags, executable: bool) -> Reply {
    Reply::Descriptor {
        fd,
        close_on_exec: flags.contains(OFlags::CLOEXEC),
        executable,
    }
}

impl Request<'_> {
    pub(super) fn open(&self, at: &At, flags: OFlags, mode: u32) -> Result<Reply> {
        if flags.contains(OFlags::CREATE | OFlags::DIRECTORY) {
            return Err(Errno::INVAL.into());
        }
        match self.on_tree(|| self.open_on_tree(at, flags, mode))? {
            Opened::Done(reply) => Ok(reply),
            Opened::Slow(handle) => {
                let ours =
                    flags & PASSED_ON.difference(OFlags::CREATE | OFlags::EXCL) | OFlags::NOCTTY;
                Ok(descriptor(
                    self.patiently(|| self.gate.anchors.reopen(&handle, ours))?,
                    flags,
                    false,
                ))
            }
        }
    }

    fn open_on_tree(&self, at: &At, flags: OFlags, mode: u32) -> Result<Opened> {
        let (creates, unnamed) = (
            flags.contains(OFlags::CREATE),
            flags.contains(OFlags::TMPFILE),
        );
        let exclusive = flags.contains(OFlags::CREATE | OFlags::EXCL);
        let last = match exclusive || flags.contains(OFlags::NOFOLLOW) {
            _ if creates && at.path.ends_with(b"/") => Last::Entry,
            true => Last::Keep,
            false => Last::Follow,
        };
        let mut target = self.resolve(at, last)?;
        let writes = flags.intersects(OFlags::ACCMODE | OFlags::TRUNC);
        let act = match target.found.map(|found| found.kind) {
            _ if creates && target.slash && !target.is_dots() => Err(Errno::ISDIR),
            None if creates => Ok(Act::Create(FileType::RegularFile)),
            None => Err(Errno::NOENT),
            Some(_) if exclusive => Err(Errno::EXIST),
            Some(FileType::Directory) if unnamed => Ok(Act::Create(FileType::RegularFile)),
            Some(FileType::Directory) if writes || creates => Err(Errno::ISDIR),
            Some(kind) if flags.contains(OFlags::DIRECTORY) && !kind.is_dir() => Err(Errno::NOTDIR),
            Some(FileType::Symlink) => Err(Errno::LOOP),
            Some(_) => Ok(if writes { Act::Write } else { Act::Read }),
        }?;
        if unnamed {
            // The kernel's own name for such a file starts the same way.
            target = Target {
                fd: target.pin()?,
                name: Some(".".into()),
                path: target.path.join("#"),
                found: None,
                ..target
            };
        }
        if act == Act::Read
            && let Some(copy) = self.open_copy(&target)?
        {
            return Ok(Opened::Done(descriptor(copy, flags, false)));
        }
        let permit = self.decide(act, &target)?;

        // Only these two modes are sure to meet Landlock before a file is truncated, on any kernel.
        let needs_write_right = [OFlags::WRONLY, OFlags::RDWR].contains(&(flags & OFlags::ACCMODE));
        if !self.gate.duties.reads && needs_write_right && self.is_free(&target) {
            return Ok(Opened::Done(Reply::Continue));
        }
        if let Some(FileType::Fifo | FileType::CharacterDevice | FileType::BlockDevice) =
            target.found.map(|found| found.kind)
        {
            return self.open_special(&target, flags);
        }
        if let Permit::Vet(_) = permit {
            return self.stage(target, flags, mode).map(Opened::Done);
        }
        if act == Act::Write {
            target = self.unshare(act, target, !flags.contains(OFlags::TRUNC))?;
        }
        let mut ours = flags & PASSED_ON | OFlags::CLOEXEC | OFlags::NOCTTY;
        if creates || unnamed {
            self.adopt_umask()?;
        }
        if matches!(permit, Permit::Claim) && !unnamed {
            ours |= OFlags::EXCL;
        }
        let mode = if creates || unnamed { mode } else { 0 };
        let fd = match act {
            Act::Read => self.open_directly(&target, ours, mode)?,
            _ => self.open_to_change(&target, ours, mode)?,
        };
        if !unnamed {
            self.note_created(permit, &target);
        }
        let executable =
            act != Act::Read && target.found.map_or(mode, |found| found.mode) & 0o111 != 0;
        Ok(Opened::Done(descriptor(fd, flags, executable)))
    }

    fn open_special(&self, target: &Target, flags: OFlags) -> Result<Opened> {
        let (anchors, owned) = (&self.gate.anchors, &self.gate.owned);
        if target.path == *"/dev/tty" {
            // It means the terminal of whoever opens it.
            let device = Process::of(self.call.thread)
                .map_or(0, |process| process.terminal)
                .into();
            let terminal = open_plain(
                &anchors.root,
                format!("/dev/pts/{}", rustix::fs::minor(device)),
                HANDLE,
                0,
            );
            let is_ours = |terminal: &OwnedFd| {
                !self.gate.duties.isolation
                    || Found::of(terminal).is_ok_and(|found| owned.has(found.inode))
            };
            let terminal = terminal.ok().filter(|terminal| {
                rustix::fs::major(device) == TERMINAL_MAJOR && is_ours(terminal)
            });
            return Ok(Opened::Slow(terminal.ok_or(Errno::NXIO)?));
        }
        if target.path.ends_with("ptmx") && target.path.starts_with("/dev") {
            let master = anchors.reopen(
                target.pin()?,
                flags & PASSED_ON.difference(OFlags::CREATE) | OFlags::NOCTTY,
            )?;
            owned.add(open_plain(
                &anchors.root,
                rustix::pty::ptsname(&master, Vec::new())?,
                HANDLE,
                0,
            )?);
            return Ok(Opened::Done(descriptor(master, flags, false)));
        }
        let handle = target.pin()?;
        // The host may have given the name to something else since it was judged.
        if Found::of(&handle)?.inode == target.existing()?.inode {
            Ok(Opened::Slow(handle))
        } else {
            Err(Errno::NOENT.into())
        }
    }
}
