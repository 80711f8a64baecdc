//! The directories of a workspace's package caches.

use std::fs::DirBuilder;
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::fs::DirBuilderExt;
use std::path::Path;

use ringfence_base::Error;
use ringfence_base::text::escaped;
use ringfence_policy::Policy;
use ringfence_sys::fs::{HANDLE, open_plain};
use rustix::fs::{FlockOperation, Mode, OFlags};
use rustix::io::Errno;

use super::scratch::remove_tree;

/// Keeps the caches from being cleared while a command uses them.
pub struct CacheLock {
    _lock: OwnedFd,
}

fn lock(store: &Path, how: FlockOperation) -> Result<OwnedFd, Errno> {
    let dir = open_plain(store, OFlags::RDONLY | OFlags::DIRECTORY, Mode::empty())?;
    rustix::fs::flock(&dir, how).map(|()| dir)
}

impl CacheLock {
    /// Makes the directories that the rules of `policy` name.
    pub fn open(policy: &Policy) -> io::Result<Option<Self>> {
        let Some(caches) = &policy.caches else {
            return Ok(None);
        };
        let make = |dir: &Path| DirBuilder::new().recursive(true).mode(0o700).create(dir);
        make(&caches.plain())?;
        let lock = lock(&caches.store, FlockOperation::LockShared)?;
        for layer in caches.layers() {
            make(&layer.own)?;
        }
        for (name, target) in caches.cargo_settings(&policy.workspace, &policy.rules) {
            // Earlier commands could write here, so no link is followed.
            let dir = caches.plain().join("cargo");
            let _ = rustix::fs::mkdir(&dir, Mode::RWXU);
            if let Ok(dir) = open_plain(&dir, HANDLE, Mode::empty()) {
                let _ = rustix::fs::symlinkat(&target, dir, name);
            }
        }
        Ok(Some(Self { _lock: lock }))
    }
}

/// Removes one workspace's caches. Returns whether it had any.
pub fn clear_store(store: &Path) -> Result<bool, Error> {
    let failed =
        |why: &dyn std::fmt::Display| Error::new(format!("cannot clear {}: {why}", escaped(store)));
    let _lock = match lock(store, FlockOperation::NonBlockingLockExclusive) {
        Err(Errno::NOENT) => return Ok(false),
        Err(Errno::WOULDBLOCK) => {
            return Err(failed(&"a command is using it").help("try again when that has ended"));
        }
        locked => locked.map_err(|errno| failed(&errno))?,
    };
    remove_tree(store);
    if store.exists() {
        Err(failed(&"some of it cannot be removed"))
    } else {
        Ok(true)
    }
}
