//! Opens a file for the caller.

use std::os::fd::OwnedFd;

use rustix::fs::{FileType, OFlags};
use rustix::io::Errno;

use super::hard_links::Content;
use crate::linux::gate::calls::At;
use crate::linux::gate::decide::{Action, Permit};
use crate::linux::gate::resolve::{HANDLE, LastComponent, Stat, Target, open_plain};
use crate::linux::gate::{Reply, Request, Result};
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

/// The reply for a file that the caller is not going to write and then execute.
fn descriptor(fd: OwnedFd, flags: OFlags) -> Reply {
    Reply::Descriptor {
        fd,
        close_on_exec: flags.contains(OFlags::CLOEXEC),
        executable: false,
    }
}

fn last_component(at: &At, flags: OFlags) -> LastComponent {
    if flags.contains(OFlags::CREATE) && at.path.ends_with(b"/") {
        LastComponent::Entry
    } else if flags.contains(OFlags::CREATE | OFlags::EXCL) || flags.contains(OFlags::NOFOLLOW) {
        LastComponent::Keep
    } else {
        LastComponent::Follow
    }
}

/// What an open with `flags` would do to `target`, or the error with which the kernel would fail it.
fn action_for(target: &Target, flags: OFlags) -> Result<Action<'static>, Errno> {
    let creates = flags.contains(OFlags::CREATE);
    let writes = flags.intersects(OFlags::ACCMODE | OFlags::TRUNC);
    match target.found.map(|found| found.kind) {
        _ if creates && target.slash && !target.is_dots() => Err(Errno::ISDIR),
        None if creates => Ok(Action::Create(FileType::RegularFile)),
        None => Err(Errno::NOENT),
        Some(_) if creates && flags.contains(OFlags::EXCL) => Err(Errno::EXIST),
        Some(FileType::Directory) if flags.contains(OFlags::TMPFILE) => {
            Ok(Action::Create(FileType::RegularFile))
        }
        Some(FileType::Directory) if writes || creates => Err(Errno::ISDIR),
        Some(kind) if flags.contains(OFlags::DIRECTORY) && !kind.is_dir() => Err(Errno::NOTDIR),
        Some(FileType::Symlink) => Err(Errno::LOOP),
        Some(_) if writes => Ok(Action::Write),
        Some(_) => Ok(Action::Read),
    }
}

impl Request<'_> {
    pub fn open(&self, at: &At, flags: OFlags, mode: u32) -> Result<Reply> {
        if flags.contains(OFlags::CREATE | OFlags::DIRECTORY) {
            return Err(Errno::INVAL.into());
        }
        match self.with_tree_lock(|| self.open_locked(at, flags, mode))? {
            Opened::Done(reply) => Ok(reply),
            Opened::Slow(handle) => {
                let own_flags =
                    flags & PASSED_ON.difference(OFlags::CREATE | OFlags::EXCL) | OFlags::NOCTTY;
                let fd = self.interruptibly(|| self.gate.anchors.reopen(&handle, own_flags))?;
                Ok(descriptor(fd, flags))
            }
        }
    }

    fn open_locked(&self, at: &At, flags: OFlags, mode: u32) -> Result<Opened> {
        let mut target = self.resolve(at, last_component(at, flags))?;
        let action = action_for(&target, flags)?;
        if flags.contains(OFlags::TMPFILE) {
            // It is judged as a new entry named `#` in that directory. The kernel calls it `#` and its inode number.
            target = Target {
                fd: target.open_handle()?,
                name: Some(".".into()),
                path: target.path.join("#"),
                found: None,
                ..target
            };
        }
        if action == Action::Read
            && let Some(copy) = self.open_copy(&target)?
        {
            return Ok(Opened::Done(descriptor(copy, flags)));
        }
        let permit = self.decide(action, &target)?;

        // Only these two modes are sure to meet Landlock before a file is truncated, on any kernel.
        let needs_write_right = [OFlags::WRONLY, OFlags::RDWR].contains(&(flags & OFlags::ACCMODE));
        if !self.gate.config.gates_reads && needs_write_right && self.is_ungated(&target) {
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
        if action == Action::Write {
            let content = if flags.contains(OFlags::TRUNC) {
                Content::Discard
            } else {
                Content::Keep
            };
            target = self.break_hard_link(action, target, content)?;
        }
        self.open_ordinary(&target, action, permit, flags, mode)
            .map(Opened::Done)
    }

    /// Opens or creates a regular file or a directory, once that has been allowed.
    fn open_ordinary(
        &self,
        target: &Target,
        action: Action<'_>,
        permit: Permit,
        flags: OFlags,
        mut mode: u32,
    ) -> Result<Reply> {
        let is_unnamed = flags.contains(OFlags::TMPFILE);
        if is_unnamed || flags.contains(OFlags::CREATE) {
            self.adopt_umask()?;
        } else {
            // `openat2` refuses a mode that it would not use.
            mode = 0;
        }
        let mut own_flags = flags & PASSED_ON | OFlags::CLOEXEC | OFlags::NOCTTY;
        if matches!(permit, Permit::NewName) && !is_unnamed {
            own_flags |= OFlags::EXCL;
        }
        let fd = match action {
            Action::Read => self.open_directly(target, own_flags, mode)?,
            _ => self.open_to_change(target, own_flags, mode)?,
        };
        if !is_unnamed {
            self.note_created(permit, target);
        }
        let file_mode = target.found.map_or(mode, |found| found.mode);
        Ok(Reply::Descriptor {
            fd,
            close_on_exec: flags.contains(OFlags::CLOEXEC),
            executable: action != Action::Read && file_mode & 0o111 != 0,
        })
    }

    /// For a FIFO or a device.
    fn open_special(&self, target: &Target, flags: OFlags) -> Result<Opened> {
        if target.path == *"/dev/tty" {
            let terminal = self.controlling_terminal().ok_or(Errno::NXIO)?;
            return Ok(Opened::Slow(terminal));
        }
        if target.path.ends_with("ptmx") && target.path.starts_with("/dev") {
            // This makes a new terminal, which is then the command's own.
            let anchors = &self.gate.anchors;
            let master = anchors.reopen(
                target.open_handle()?,
                flags & PASSED_ON.difference(OFlags::CREATE) | OFlags::NOCTTY,
            )?;
            let slave_path = rustix::pty::ptsname(&master, Vec::new())?;
            self.gate
                .owned
                .add(open_plain(&anchors.root, slave_path, HANDLE, 0)?);
            return Ok(Opened::Done(descriptor(master, flags)));
        }
        let handle = target.open_handle()?;
        // The host may have given the name to something else since it was judged.
        if Stat::of(&handle)?.inode != target.existing()?.inode {
            return Err(Errno::NOENT.into());
        }
        Ok(Opened::Slow(handle))
    }

    /// `/dev/tty` means the terminal of whoever opens it, so the gate has to look up the caller's.
    fn controlling_terminal(&self) -> Option<OwnedFd> {
        let device = Process::of(self.call.thread)?.terminal.into();
        if rustix::fs::major(device) != TERMINAL_MAJOR {
            return None;
        }
        let path = format!("/dev/pts/{}", rustix::fs::minor(device));
        let terminal = open_plain(&self.gate.anchors.root, path, HANDLE, 0).ok()?;
        if self.gate.config.emulates_namespaces
            && !self.gate.owned.has(Stat::of(&terminal).ok()?.inode)
        {
            return None;
        }
        Some(terminal)
    }
}
