//! Writes the files that git obeys. The command writes to a *staged* copy in memory, or to a file of another name,
//! and the content is vetted when it closes or renames that.
//!
//! The content always goes into a new file, since whoever wrote the old one may still have it open, or know it by
//! another name.

use std::ffi::OsStr;
use std::fs::File;
use std::io::{Seek, Write};
use std::ops::Range;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::Mutex;

use ringfence_base::paths::read_limited;
use ringfence_policy::git::MAX_FILE_BYTES;
use ringfence_sys::seccomp::AddFd;
use rustix::fs::{AtFlags, FileType, MemfdFlags, Mode, OFlags, RenameFlags, SealFlags};
use rustix::io::Errno;

use super::{REPLACE_WHOLE, Vetted};
use crate::linux::gate::decide::{Action, Permit};
use crate::linux::gate::resolve::{Inode, Stat, Target, open_plain};
use crate::linux::gate::{Gate, Reply, Request, Result, lock, temporary_name};

/// A vetted file that is opened for writing is really a memory file with one of these numbers. The
/// filter sends the `close` of just these to the gate, which is when it judges the content.
pub const STAGING_DESCRIPTORS: Range<i32> = 1008..1016;
const MAX_STAGED: usize = 64;
const WRITE_FIRST: &str = "it must be written before it is closed; move a finished file into place";
pub const READING: OFlags = OFlags::RDONLY
    .union(OFlags::NONBLOCK)
    .union(OFlags::CLOEXEC);

struct Staged {
    content: File,
    inode: Inode,
    target: Target,
}

#[derive(Default)]
pub struct StagedFiles(Mutex<Vec<Staged>>);

fn io_errno(error: std::io::Error) -> Errno {
    Errno::from_io_error(&error).unwrap_or(Errno::FBIG)
}

/// Empty if there is no such file.
pub fn read(dir: impl AsFd, name: impl rustix::path::Arg) -> Result<Vec<u8>, Errno> {
    match open_plain(dir, name, READING, 0) {
        Err(Errno::NOENT) => Ok(Vec::new()),
        file => read_limited(File::from(file?), MAX_FILE_BYTES).map_err(io_errno),
    }
}

impl Gate {
    /// A staged file that was never closed has not been written.
    pub fn report_unclosed_files(&self) {
        for Staged { target, .. } in lock(&self.git.staged.0).drain(..) {
            self.denials.record_git(
                Action::Write,
                &target.path,
                "it was never closed, so its content could not be judged",
            );
        }
    }
}

impl Request<'_> {
    /// Answers an open for writing with a memory file.
    pub fn stage(&self, target: Target, flags: OFlags, mode: u32) -> Result<Reply> {
        let refuse = |why| Err(self.refuse_git(Action::Write, &target.path, why));
        if flags.contains(OFlags::APPEND) {
            return refuse(REPLACE_WHOLE);
        }
        let memfd =
            rustix::fs::memfd_create(c"staged", MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING)?;
        let mut content = File::from(memfd);
        if !flags.contains(OFlags::TRUNC) {
            let current = read(&target.fd, target.entry())?;
            content.write_all(&current).map_err(io_errno)?;
            content.rewind().map_err(io_errno)?;
        }
        let new_mode = mode & !self.umask()?;
        let mode = target.found.map_or(new_mode, |found| found.mode);
        rustix::fs::fchmod(&content, Mode::from_raw_mode(mode))?;

        let mut numbers = STAGING_DESCRIPTORS;
        let free_number =
            numbers.find(|&number| self.descriptor(number).err() == Some(Errno::BADF));
        let mut staged = lock(&self.gate.git.staged.0);
        if free_number.is_none() || staged.len() == MAX_STAGED {
            return refuse("too many of git's files are open for writing");
        }
        let options = AddFd {
            close_on_exec: flags.contains(OFlags::CLOEXEC),
            number: free_number,
            as_answer: false,
        };
        let number = match self
            .gate
            .listener
            .add_fd(self.call.id, content.as_fd(), options)
        {
            Err(Errno::BADF) => return refuse("judging it needs `ulimit -n 1024` or more"),
            added => added?,
        };
        staged.push(Staged {
            inode: Stat::of(&content)?.inode,
            content,
            target,
        });
        Ok(Reply::Value(number.into()))
    }

    /// If the content is refused, `close` fails and the descriptor stays open, sealed.
    pub fn close_staged(&self, fd: i32) -> Result<Reply> {
        let inode_of = |fd| {
            self.descriptor(fd)
                .and_then(Stat::of)
                .map(|found| found.inode)
        };
        let closing = inode_of(fd);
        let mut staged = lock(&self.gate.git.staged.0);
        let Some(index) = staged.iter().position(|staged| Ok(staged.inode) == closing) else {
            return Ok(Reply::Continue);
        };
        let Staged {
            content: mut file,
            target,
            ..
        } = staged.swap_remove(index);
        drop(staged);
        // For `> file`, a shell closes the descriptor before it writes through a copy. That write must fail, and
        // not be lost in silence.
        let _ = rustix::fs::fcntl_add_seals(
            &file,
            SealFlags::WRITE | SealFlags::GROW | SealFlags::SHRINK,
        );
        let is_redirection = inode_of(1) == closing;
        let mode = Stat::of(&file)?.mode;
        file.rewind().map_err(io_errno)?;
        let content = read_limited(&file, MAX_FILE_BYTES).map_err(io_errno)?;
        self.with_tree_lock(|| {
            // The directory may have been moved, or the file made, since it was opened.
            let target = self.entry_in(&target.fd, &target.entry())?;
            let Permit::Vet(vetted) =
                self.decide(Action::Create(FileType::RegularFile), &target)?
            else {
                return Err(Errno::STALE.into());
            };
            let must_not_be_empty = match vetted {
                Vetted::Instructions(_) => target.found.is_some(),
                Vetted::Pointer | Vetted::Attributes | Vetted::Alternates => is_redirection,
                Vetted::Config | Vetted::CommonDir | Vetted::Conflicts => false,
            };
            if content.is_empty() && must_not_be_empty {
                return Err(self.refuse_git(Action::Write, &target.path, WRITE_FIRST));
            }
            self.store_vetted(&target, vetted, &content, mode)
        })?;
        Ok(Reply::Continue)
    }

    pub(super) fn entry_in(&self, dir: &OwnedFd, name: &OsStr) -> Result<Target> {
        let dir = self
            .gate
            .anchors
            .target_of(rustix::io::fcntl_dupfd_cloexec(dir, 0)?)?;
        Ok(Target {
            path: dir.path.join(name),
            found: Stat::at(&dir.fd, name)?,
            name: Some(name.into()),
            ..dir
        })
    }

    /// Stands in for renaming or linking `from` to `to`.
    pub fn store_vetted_copy(&self, from: &Target, to: &Target, vetted: Vetted) -> Result<()> {
        let source = File::from(self.gate.anchors.reopen(from.open_handle()?, READING)?);
        self.store_vetted(
            to,
            vetted,
            &read_limited(source, MAX_FILE_BYTES).map_err(io_errno)?,
            from.existing()?.mode,
        )
    }

    fn store_vetted(
        &self,
        target: &Target,
        vetted: Vetted,
        content: &[u8],
        mode: u32,
    ) -> Result<()> {
        let current = match target.found {
            Some(_) => Some(read(&target.fd, target.entry())?),
            None => None,
        };
        let content = self.vet(target, vetted, current.as_deref(), content)?;
        if matches!(vetted, Vetted::CommonDir)
            && self.would_become_git_dir(&target.fd, "commondir")?
        {
            self.vet_new_git_dir(&target.fd, target.path.parent().ok_or(Errno::INVAL)?)?;
        }
        self.replace(target, &content, mode)
    }

    /// Writes a new file, and renames it over `target`.
    pub(super) fn replace(&self, target: &Target, content: &[u8], mode: u32) -> Result<()> {
        let fresh = self.entry_in(&target.fd, temporary_name().as_ref())?;
        let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
        let mut file = File::from(self.open_to_change(&fresh, flags, 0o600)?);
        let mut fill_and_rename = || {
            file.write_all(content).map_err(io_errno)?;
            rustix::fs::fchmod(&file, Mode::from_raw_mode(mode & 0o777 | 0o400))?;
            self.move_entry(&fresh, target, RenameFlags::empty())
        };
        if let Err(errno) = fill_and_rename() {
            let _ = self.unlink(&fresh, AtFlags::empty());
            return Err(errno.into());
        }
        Ok(())
    }
}
