//! A private directory that a later run removes if need be, such as that of a sandbox without a mount namespace.

use std::ffi::CString;
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use ringfence_base::random;
use ringfence_base::text::escaped;
use rustix::fs::{AtFlags, CWD, Dir, FlockOperation, Mode, OFlags};
use rustix::io::Errno;

use crate::channel::{Failure, Step};

/// Short, because socket paths made inside it are limited to 107 bytes.
const PREFIX: &str = "ringfence-";
/// A directory is unlocked for a moment after it is made, so one that is younger than this may be in use.
const GRACE: Duration = Duration::from_secs(1);

/// Locked for as long as the launcher or init lives, and removed by whichever can.
pub struct Scratch {
    path: PathBuf,
    _lock: OwnedFd,
}

fn open_dir(parent: impl AsFd, name: impl rustix::path::Arg) -> Result<OwnedFd, Errno> {
    rustix::fs::openat(
        parent,
        name,
        OFlags::RDONLY | OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC,
        Mode::empty(),
    )
}

fn lock(path: &Path) -> Result<OwnedFd, Errno> {
    let dir = open_dir(CWD, path)?;
    rustix::fs::flock(&dir, FlockOperation::NonBlockingLockShared).map(|()| dir)
}

impl Scratch {
    pub fn create(parent: &Path) -> Result<Self, Failure> {
        Self::named(parent, PREFIX)
            .step_with(|| format!("make a private directory in {}", escaped(parent)))
    }

    pub fn named(parent: &Path, prefix: &str) -> io::Result<Self> {
        remove_abandoned(parent, prefix);
        let path = parent.join(format!("{prefix}{}", random::name()));
        // The sticky bit tells our directories from a user's that happen to have such a name.
        rustix::fs::mkdir(&path, Mode::RWXU | Mode::SVTX)?;
        Ok(Self {
            _lock: lock(&path)?,
            path,
        })
    }

    pub fn path(&self) -> &Path {
        &self.path
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        remove_tree(&self.path);
    }
}

/// Removes the directories of runs that were killed before they could remove their own.
fn remove_abandoned(parent: &Path, prefix: &str) {
    let Ok(entries) = parent.read_dir() else {
        return;
    };
    for entry in entries.flatten() {
        let name = entry.file_name();
        if name.len() != prefix.len() + random::NAME_LENGTH
            || !name.as_encoded_bytes().starts_with(prefix.as_bytes())
        {
            continue;
        }
        let Ok(metadata) = entry.metadata() else {
            continue;
        };
        let is_old = metadata
            .modified()
            .is_ok_and(|time| time.elapsed().is_ok_and(|age| age > GRACE));
        if !is_old
            || metadata.uid() != rustix::process::geteuid().as_raw()
            || metadata.mode() & 0o7777 != 0o1700
        {
            continue;
        }
        let Ok(dir) = open_dir(CWD, entry.path()) else {
            continue;
        };
        if rustix::fs::flock(dir, FlockOperation::NonBlockingLockExclusive).is_ok() {
            remove_tree(&entry.path());
        }
    }
}

/// Removes what a command made, once it has ended: at any depth, whatever the modes, following no link.
pub fn remove_tree(path: &Path) {
    let (Some(parent), Some(name)) = (path.parent(), path.file_name()) else {
        return;
    };
    let (Ok(mut dir), Ok(name)) = (open_dir(CWD, parent), CString::new(name.as_encoded_bytes()))
    else {
        return;
    };
    // For each level entered, the names still to remove there. One descriptor serves any depth.
    let mut levels = vec![vec![name]];
    while let Some(names) = levels.last_mut() {
        let Some(name) = names.last() else {
            levels.pop();
            let (Some(names), Ok(above)) = (levels.last_mut(), open_dir(&dir, "..")) else {
                return;
            };
            dir = above;
            if let Some(emptied) = names.pop() {
                let _ = rustix::fs::unlinkat(&dir, &emptied, AtFlags::REMOVEDIR);
            }
            continue;
        };
        // Platforms differ in the error for unlinking a directory, so any failure leads to an attempt to enter.
        // That fails for all but a directory.
        if rustix::fs::unlinkat(&dir, name, AtFlags::empty()).is_err()
            && let Ok((inner, contents)) = enter(dir.as_fd(), name)
        {
            dir = inner;
            levels.push(contents);
        } else {
            names.pop();
        }
    }
}

/// Makes a directory writable, opens it, and lists it.
fn enter(parent: BorrowedFd<'_>, name: &CString) -> Result<(OwnedFd, Vec<CString>), Errno> {
    ringfence_sys::fs::unlock_directory(parent, name)?;
    let dir = open_dir(parent, name)?;
    let names = Dir::read_from(&dir)?
        .flatten()
        .map(|entry| entry.file_name().to_owned());
    Ok((
        dir,
        names
            .filter(|name| !matches!(name.to_bytes(), b"." | b".."))
            .collect(),
    ))
}
