//! Calls on files and terminals that differ between platforms.

use std::ffi::OsStr;
use std::fs::File;
use std::io;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use rustix::fs::{CWD, MemfdFlags, Mode, OFlags, ResolveFlags, StatVfsMountFlags};
use rustix::io::Result;
use rustix::path::Arg;
use rustix::pty::OpenptFlags;

/// Opens a directory only to name things in it.
pub const HANDLE: OFlags = OFlags::PATH.union(OFlags::DIRECTORY);

/// The flag of a mount from which nothing can be executed.
pub const NO_PROGRAMS: StatVfsMountFlags = StatVfsMountFlags::NOEXEC;

/// A symlink anywhere on the way is an error.
pub fn open_plain(path: &Path, flags: OFlags, mode: Mode) -> Result<OwnedFd> {
    rustix::fs::openat2(
        CWD,
        path,
        flags | OFlags::CLOEXEC,
        mode,
        ResolveFlags::NO_SYMLINKS,
    )
}

/// Gives its owner every right to a directory, which is no symlink.
pub fn unlock_directory(parent: impl AsFd, name: impl Arg) -> Result<()> {
    let dir = rustix::fs::openat(
        parent,
        name,
        HANDLE | OFlags::NOFOLLOW | OFlags::CLOEXEC,
        Mode::empty(),
    )?;
    rustix::fs::chmod(format!("/proc/self/fd/{}", dir.as_raw_fd()), Mode::RWXU)
}

/// A file without a name.
pub fn memory_file() -> io::Result<File> {
    Ok(rustix::fs::memfd_create(c"ringfence", MemfdFlags::CLOEXEC)?.into())
}

/// Gives `reach` a path to `name` in `dir` that is short enough for a socket's address.
pub fn with_short_path<T>(
    dir: &Path,
    name: &str,
    reach: impl FnOnce(PathBuf) -> io::Result<T>,
) -> io::Result<T> {
    let dir = File::open(dir)?;
    reach(format!("/proc/self/fd/{}/{name}", dir.as_raw_fd()).into())
}

/// The master and the slave of a new terminal.
pub fn open_terminal() -> Result<(OwnedFd, OwnedFd)> {
    let flags = OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC;
    let master = rustix::pty::openpt(flags)?;
    rustix::pty::unlockpt(&master)?;
    let slave = rustix::pty::ioctl_tiocgptpeer(&master, flags)?;
    Ok((master, slave))
}

/// The spelling by which the sandbox knows `path`, if that can differ from the given one. On Linux it cannot.
pub fn canonical_spelling(_: &Path) -> Option<PathBuf> {
    None
}

/// Reads `/etc/passwd` directly: a name-service look-up can take longer than the whole launch.
pub fn account_home() -> Option<PathBuf> {
    let uid = rustix::process::geteuid().as_raw().to_string();
    let accounts = std::fs::read("/etc/passwd").ok()?;
    let home = accounts.split(|&byte| byte == b'\n').find_map(|line| {
        let mut fields = line.split(|&byte| byte == b':');
        // The fields are name, password, uid, gid, comment, home and shell.
        if fields.nth(2)? == uid.as_bytes() {
            fields.nth(2)
        } else {
            None
        }
    })?;
    Some(OsStr::from_bytes(home).into())
}
