//! The descriptors from which the gate starts its look-ups, and the way back from a descriptor to its path.

use std::ffi::{OsStr, OsString};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};

use rustix::fs::{Dir, MemfdFlags, Mode, OFlags};
use rustix::io::Errno;

use super::{DIRECTORY, Stat, Target, open_plain};

/// What every look-up starts from.
pub struct Anchors {
    pub root: OwnedFd,
    /// `/proc/self/fd`.
    descriptors: OwnedFd,
    proc_device: (u32, u32),
    memfd_device: (u32, u32),
}

impl Anchors {
    pub fn open() -> Result<Self, Errno> {
        // Process ids from the kernel must mean the same in `/proc`.
        let own_id = rustix::process::getpid().as_raw_pid().to_string();
        if rustix::fs::readlink(c"/proc/self", Vec::new())?.to_bytes() != own_id.as_bytes() {
            return Err(Errno::SRCH);
        }
        let descriptors = rustix::fs::open(c"/proc/self/fd", DIRECTORY, Mode::empty())?;
        Ok(Self {
            root: rustix::fs::open(c"/", DIRECTORY, Mode::empty())?,
            proc_device: Stat::of(&descriptors)?.inode.device,
            memfd_device: Stat::of(rustix::fs::memfd_create(c"", MemfdFlags::CLOEXEC)?)?
                .inode
                .device,
            descriptors,
        })
    }

    /// A directory and a name that lead to `fd` and nothing else.
    pub fn name_of(&self, fd: &impl AsFd) -> (BorrowedFd<'_>, rustix::path::DecInt) {
        (
            self.descriptors.as_fd(),
            rustix::path::DecInt::new(fd.as_fd().as_raw_fd()),
        )
    }

    /// Opens the file that `fd` refers to again, with other flags.
    pub fn reopen(&self, fd: impl AsFd, flags: OFlags) -> Result<OwnedFd, Errno> {
        let (dir, name) = self.name_of(&fd);
        rustix::fs::openat(dir, name, flags | OFlags::CLOEXEC, Mode::empty())
    }

    /// Where `fd` is now, or was when it was deleted.
    pub fn path_of(&self, fd: BorrowedFd<'_>) -> Result<PathBuf, Errno> {
        let (dir, name) = self.name_of(&fd);
        let mut path = match rustix::fs::readlinkat(dir, name, Vec::new()) {
            Err(Errno::NAMETOOLONG) => return self.long_path_of(fd),
            path => path?.into_bytes(),
        };
        if let Some(shorter) = path.strip_suffix(b" (deleted)") {
            // It may be the real name; then that name leads back to this very file.
            let found = Stat::of(fd)?;
            if Stat::at(&self.root, path.as_slice())?.is_none_or(|named| named.inode != found.inode)
            {
                path.truncate(shorter.len());
            }
        }
        Ok(OsString::from_vec(path).into())
    }

    /// A link in `/proc/self/fd` holds at most one page, but a process can descend further. This climbs by `..` until
    /// the path fits, and finds the name of each directory in its parent.
    fn long_path_of(&self, fd: BorrowedFd<'_>) -> Result<PathBuf, Errno> {
        let mut names = Vec::new();
        let mut here = open_plain(fd, c".", DIRECTORY, 0).map_err(|_| Errno::NAMETOOLONG)?;
        loop {
            let inode = Stat::of(&here)?.inode;
            here = open_plain(
                &here,
                c"..",
                OFlags::RDONLY | OFlags::DIRECTORY | OFlags::CLOEXEC,
                0,
            )?;
            let is_it = |name: &std::ffi::CStr| {
                Stat::at(&here, name)
                    .is_ok_and(|found| found.is_some_and(|found| found.inode == inode))
            };
            let entry = Dir::read_from(&here)?
                .flatten()
                .find(|entry| is_it(entry.file_name()))
                .ok_or(Errno::NOENT)?;
            names.push(OsStr::from_bytes(entry.file_name().to_bytes()).to_owned());
            let (dir, name) = self.name_of(&here);
            if rustix::fs::readlinkat(dir, name, Vec::new()) != Err(Errno::NAMETOOLONG) {
                return Ok(self
                    .path_of(here.as_fd())?
                    .join(names.iter().rev().collect::<PathBuf>()));
            }
        }
    }

    /// The target for a file that was reached by descriptor, and not by name.
    pub fn target_of(&self, fd: OwnedFd) -> Result<Target, Errno> {
        let path = self.path_of(fd.as_fd())?;
        let found = Some(Stat::of(&fd)?);
        Ok(Target {
            fd,
            name: None,
            path,
            found,
            absence: Errno::NOENT,
            links: Vec::new(),
            slash: false,
        })
    }

    /// Pipes, sockets and memory files lie in no directory.
    pub fn is_anonymous(&self, target: &Target) -> bool {
        !target.path.is_absolute()
            || target.found.is_some_and(|found| {
                found.deleted
                    && found.inode.device == self.memfd_device
                    && target.path.parent() == Some(Path::new("/"))
            })
    }

    /// Whether something found in `dir` belongs to a procfs other than the one at `/proc`.
    pub fn is_other_procfs(&self, dir: impl AsFd, path: &Path, found: Stat) -> Result<bool, Errno> {
        let is_proc = found.inode.device == self.proc_device
            || (found.inode.device.0 == 0
                && rustix::fs::fstatfs(dir)?.f_type == rustix::fs::PROC_SUPER_MAGIC);
        Ok(is_proc && !path.starts_with("/proc"))
    }
}
