//! Calls on files and terminals that differ between platforms.

use std::ffi::{CStr, OsStr};
use std::fs::File;
use std::io;
use std::os::fd::{AsFd, AsRawFd, FromRawFd, OwnedFd};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};

use rustix::fs::{AtFlags, FileType, Mode, OFlags, StatVfsMountFlags};
use rustix::io::{Errno, Result};
use rustix::path::Arg;
use rustix::pty::OpenptFlags;

use super::close_on_exec;
use crate::check;

/// Opens a directory only to name things in it.
pub const HANDLE: OFlags = OFlags::DIRECTORY;

/// `statvfs` has no flag for a mount from which nothing can be executed, and never sets this one.
pub const NO_PROGRAMS: StatVfsMountFlags = StatVfsMountFlags::from_bits_retain(1 << 31);

/// A symlink anywhere on the way is an error.
pub fn open_plain(path: &Path, flags: OFlags, mode: Mode) -> Result<OwnedFd> {
    super::darwin::open_without_links(path, flags | OFlags::CLOEXEC, mode)
}

/// Gives its owner every right to a directory, which is no symlink.
pub fn unlock_directory(parent: impl AsFd, name: impl Arg) -> Result<()> {
    let name = name.into_c_str()?;
    if !FileType::from_raw_mode(
        rustix::fs::statat(&parent, &*name, AtFlags::SYMLINK_NOFOLLOW)?.st_mode,
    )
    .is_dir()
    {
        return Err(Errno::NOTDIR);
    }
    // SAFETY: the name ends in a zero.
    check(unsafe {
        libc::fchmodat(
            parent.as_fd().as_raw_fd(),
            name.as_ptr(),
            0o700,
            libc::AT_SYMLINK_NOFOLLOW,
        )
    })
    .map(drop)
}

/// The name by which Seatbelt knows something that exists and is no symlink: in the case and the Unicode form
/// that the volume stores, and not by way of the data volume's mount point.
pub fn canonical_spelling(path: &Path) -> Option<PathBuf> {
    let real = path.canonicalize().ok()?;
    let identity = |path: &Path| {
        rustix::fs::lstat(path)
            .ok()
            .map(|stat| (stat.st_dev, stat.st_ino))
    };
    let short = real
        .strip_prefix("/System/Volumes/Data")
        .map(|rest| Path::new("/").join(rest));
    match short {
        Ok(short) if identity(&short) == identity(&real) => Some(short),
        _ => Some(real),
    }
}

/// A file without a name.
pub fn memory_file() -> io::Result<File> {
    let mut name = std::env::temp_dir()
        .join("ringfence.XXXXXXXX\0")
        .into_os_string()
        .into_vec();
    // SAFETY: the name ends in a zero and is ours to change. Nothing else has seen the descriptor.
    let file =
        unsafe { OwnedFd::from_raw_fd(check(libc::mkstemp(name.as_mut_ptr().cast()))? as _) };
    rustix::fs::unlink(CStr::from_bytes_until_nul(&name).map_err(io::Error::other)?)?;
    Ok(close_on_exec(file)?.into())
}

/// No path is shorter than the plain one here.
pub fn with_short_path<T>(
    dir: &Path,
    name: &str,
    reach: impl FnOnce(PathBuf) -> io::Result<T>,
) -> io::Result<T> {
    reach(dir.join(name))
}

/// The master and the slave of a new terminal.
pub fn open_terminal() -> Result<(OwnedFd, OwnedFd)> {
    let master = close_on_exec(rustix::pty::openpt(
        OpenptFlags::RDWR | OpenptFlags::NOCTTY,
    )?)?;
    rustix::pty::grantpt(&master)?;
    rustix::pty::unlockpt(&master)?;
    let flags = OFlags::RDWR | OFlags::NOCTTY | OFlags::CLOEXEC;
    rustix::fs::open(
        rustix::pty::ptsname(&master, Vec::new())?,
        flags,
        Mode::empty(),
    )
    .map(|slave| (master, slave))
}

/// The accounts are in a directory service, not in `/etc/passwd`.
pub fn account_home() -> Option<PathBuf> {
    let mut strings = vec![0; 16 << 10];
    let mut found = std::ptr::null_mut();
    // SAFETY: all zeroes is a valid `passwd`. Its strings lie in `strings`, and are read only if it was found.
    unsafe {
        let mut entry: libc::passwd = std::mem::zeroed();
        libc::getpwuid_r(
            libc::geteuid(),
            &mut entry,
            strings.as_mut_ptr(),
            strings.len(),
            &mut found,
        );
        if found.is_null() || entry.pw_dir.is_null() {
            return None;
        }
        Some(OsStr::from_bytes(CStr::from_ptr(entry.pw_dir).to_bytes()).into())
    }
}
