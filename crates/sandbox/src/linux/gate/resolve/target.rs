//! The result of resolving a path.

use std::ffi::OsString;
use std::os::fd::{AsFd, OwnedFd};
use std::path::PathBuf;

use rustix::fs::{AtFlags, FileType, OFlags, StatxFlags};
use rustix::io::Errno;

use super::{HANDLE, open_plain};

/// Where a path led.
pub struct Target {
    /// The directory that holds `name`, or without a name the object itself.
    pub fd: OwnedFd,
    pub name: Option<OsString>,
    /// Absolute and free of symlinks.
    pub path: PathBuf,
    pub found: Option<Stat>,
    /// Why nothing was found, if nothing was.
    pub absence: Errno,
    /// The symlinks that were followed.
    pub links: Vec<PathBuf>,
    /// The path ended in a slash.
    pub slash: bool,
}

impl Target {
    /// The name to give the kernel, which then applies its own rules on trailing slashes.
    pub fn entry(&self) -> OsString {
        let mut name = self.name.clone().unwrap_or_else(|| ".".into());
        name.push(if self.slash { "/" } else { "" });
        name
    }

    pub fn existing(&self) -> Result<Stat, Errno> {
        self.found.ok_or(self.absence)
    }

    pub fn is(&self, kind: FileType) -> bool {
        self.found.is_some_and(|found| found.kind == kind)
    }

    /// An `O_PATH` descriptor for the file itself, which no later rename can redirect.
    pub fn open_handle(&self) -> Result<OwnedFd, Errno> {
        match &self.name {
            Some(name) => open_plain(&self.fd, name, HANDLE | OFlags::NOFOLLOW, 0),
            None => rustix::io::fcntl_dupfd_cloexec(&self.fd, 0),
        }
    }

    /// Whether the last component was `.` or `..`, on which no entry can be made or removed.
    pub fn is_dots(&self) -> bool {
        self.name
            .as_ref()
            .is_none_or(|name| name == "." || name == "..")
    }
}

/// The identity of a file.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Inode {
    /// The major and the minor number.
    pub(super) device: (u32, u32),
    pub number: u64,
    /// The time of creation, which tells a file from an earlier one that had its number.
    created: (i64, u32),
}

/// What the gate needs of a file's metadata.
#[derive(Clone, Copy, Debug)]
pub struct Stat {
    pub kind: FileType,
    pub mode: u32,
    pub inode: Inode,
    pub deleted: bool,
    /// How many names it has.
    pub links: u32,
}

impl Stat {
    /// Follows no symlink. An empty `name` means `dir` itself. `None` if there is no such entry.
    pub fn at(dir: impl AsFd, name: impl rustix::path::Arg) -> Result<Option<Self>, Errno> {
        let wanted = StatxFlags::TYPE
            | StatxFlags::MODE
            | StatxFlags::NLINK
            | StatxFlags::INO
            | StatxFlags::BTIME;
        let stat = match rustix::fs::statx(
            dir,
            name,
            AtFlags::SYMLINK_NOFOLLOW | AtFlags::EMPTY_PATH,
            wanted,
        ) {
            Err(Errno::NOENT) => return Ok(None),
            stat => stat?,
        };

        Ok(Some(Self {
            kind: FileType::from_raw_mode(stat.stx_mode.into()),
            mode: u32::from(stat.stx_mode) & 0o7777,
            inode: Inode {
                device: (stat.stx_dev_major, stat.stx_dev_minor),
                number: stat.stx_ino,
                created: (stat.stx_btime.tv_sec, stat.stx_btime.tv_nsec),
            },
            deleted: stat.stx_nlink == 0,
            links: stat.stx_nlink,
        }))
    }

    pub fn of(fd: impl AsFd) -> Result<Self, Errno> {
        Self::at(fd, c"")?.ok_or(Errno::NOENT)
    }
}
