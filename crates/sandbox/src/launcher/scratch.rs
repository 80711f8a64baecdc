//! A private directory that a later run removes if need be, such as that of a sandbox without a mount namespace.

use std::ffi::{CString, OsStr};
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::{Path, PathBuf};
use std::time::Duration;

use ringfence_base::text::escaped;
use rustix::fs::{AtFlags, CWD, Dir, FlockOperation, Mode, OFlags};
use rustix::io::Errno;

use crate::channel::{Failure, Step};

/// Short, because socket paths made inside it are limited to 107 bytes.
const PREFIX: &str = "ringfence-";
const RANDOM_LENGTH: usize = 8;
/// A directory is unlocked for a moment after it is made.
const GRACE: Duration = Duration::from_secs(1);

/// Locked for as long as the launcher or init lives, and removed by whichever can.
pub struct Scratch {
    path: PathBuf,
    _lock: OwnedFd,
}

pub fn random_name() -> io::Result<String> {
    let mut bytes = [0; RANDOM_LENGTH];
    ringfence_sys::fill_randomly(&mut bytes)?;
    Ok(bytes
        .iter()
        .map(|byte| char::from(b"abcdefghijklmnopqrstuvwxyz234567"[usize::from(byte % 32)]))
        .collect())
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
        sweep(parent, prefix);
        let path = parent.join(format!("{prefix}{}", random_name()?));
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

/// Removes what runs that were killed outright left behind.
fn sweep(parent: &Path, prefix: &str) {
    use std::os::unix::fs::MetadataExt;
    let is_ours = |name: &OsStr| {
        name.len() == prefix.len() + RANDOM_LENGTH
            && name.as_encoded_bytes().starts_with(prefix.as_bytes())
    };
    for entry in parent
        .read_dir()
        .into_iter()
        .flatten()
        .flatten()
        .filter(|entry| is_ours(&entry.file_name()))
    {
        let Ok(metadata) = entry.metadata() else {
            continue;
        };
        let settled = metadata
            .modified()
            .is_ok_and(|time| time.elapsed().is_ok_and(|age| age > GRACE));
        if !settled
            || metadata.uid() != rustix::process::geteuid().as_raw()
            || metadata.mode() & 0o7777 != 0o1700
        {
            continue;
        }
        let unused =
            |dir: OwnedFd| rustix::fs::flock(dir, FlockOperation::NonBlockingLockExclusive);
        if open_dir(CWD, entry.path()).and_then(unused).is_ok() {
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
            let _ = names
                .pop()
                .map(|name| rustix::fs::unlinkat(&dir, &name, AtFlags::REMOVEDIR));
            continue;
        };
        // Platforms differ in the error for a directory. Entering anything else fails.
        match rustix::fs::unlinkat(&dir, name, AtFlags::empty())
            .is_err()
            .then(|| enter(dir.as_fd(), name))
        {
            Some(Ok((inner, contents))) => {
                dir = inner;
                levels.push(contents);
            }
            _ => drop(names.pop()),
        }
    }
}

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
