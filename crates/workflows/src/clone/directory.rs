//! The directory that holds one clone, from its locking to its removal.
//!
//! Its name ends in the lowest number that is free. So the next task gets the same path, and the absolute paths in a
//! cached environment still hold.

use std::fs::{self, DirBuilder, File, TryLockError};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};

use ringfence_base::digest::sha256_of_parts;
use ringfence_base::state::make_private;
use ringfence_base::text::escaped;
use ringfence_base::{Context, Error};
use ringfence_sandbox::{TempDirGuard, remove_tree};

use super::disk_error;

/// The subdirectory that is the work tree.
pub const TREE: &str = "work";
/// The subdirectory that a task knows as `$RINGFENCE_ENV`, for what set-up installs outside the work tree.
pub const ENV: &str = "env";
/// The subdirectory for package managers' caches.
pub const CACHES: &str = "caches";
/// A symlink that exists while the tree has work that is saved nowhere else. Its target is the name to keep it under.
const UNSAVED: &str = "unsaved";
const KEPT_PREFIX: &str = "kept-";
const MAX_AT_ONCE: usize = 1024;

pub struct CloneDir {
    pub path: PathBuf,
    /// A temporary directory in `path`. Its clean-up process removes all of `path`, even if this process is killed,
    /// and holds the lock until it has.
    pub scratch: TempDirGuard,
    _lock: File,
}

impl CloneDir {
    pub fn claim(context: &Context, purpose: &str, workspace: &Path) -> Result<Self, Error> {
        let Some(clones) = context.clones_dir() else {
            return Err(Error::new(
                "there is no place for a clone, since HOME is not set",
            ));
        };
        let (path, lock) = create_locked(&clones, purpose, workspace)
            .map_err(disk_error("make a clone in", &clones))?;
        let scratch = TempDirGuard::with_cleanup(&path, "", |_| remove(&path))?;
        Ok(Self {
            path,
            scratch,
            _lock: lock,
        })
    }

    /// Until [`Self::mark_saved`], whoever removes the directory first moves the tree to `kept-RUN`.
    pub fn keep_if_killed(&self, run: &str) -> Result<(), Error> {
        let marker = self.path.join(UNSAVED);
        std::os::unix::fs::symlink(format!("{KEPT_PREFIX}{run}"), &marker)
            .map_err(disk_error("make", &marker))
    }

    pub fn mark_saved(&self) {
        let _ = fs::remove_file(self.path.join(UNSAVED));
    }

    /// Moves the unsaved tree now, and returns where it is.
    pub fn keep(&self) -> io::Result<PathBuf> {
        keep_unsaved(&self.path)
    }
}

/// Makes the first directory in `clones` whose number is free, and returns it with its lock.
fn create_locked(clones: &Path, purpose: &str, workspace: &Path) -> io::Result<(PathBuf, File)> {
    make_private(clones)?;
    let clones = clones.canonicalize()?;
    remove_abandoned(&clones)?;
    let digest = sha256_of_parts([workspace.as_os_str().as_encoded_bytes()]);
    for number in 0..MAX_AT_ONCE {
        let path = clones.join(format!("{purpose}-{digest:.12}-{number}"));
        match DirBuilder::new().mode(0o700).create(&path) {
            Err(error) if error.kind() == ErrorKind::AlreadyExists => continue,
            result => result?,
        }
        if let Some(lock) = try_lock(&path)? {
            return Ok((path, lock));
        }
    }
    Err(io::Error::other(format!(
        "{MAX_AT_ONCE} are in use for {}",
        escaped(workspace)
    )))
}

/// `None` if another run holds the lock, or has just removed the directory.
fn try_lock(path: &Path) -> io::Result<Option<File>> {
    // With a slash at its end, the path opens only a directory.
    let dir = match File::open(path.join("")) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
        result => result?,
    };
    match dir.try_lock() {
        Ok(()) => {}
        Err(TryLockError::WouldBlock) => return Ok(None),
        Err(TryLockError::Error(error)) => return Err(error),
    }
    // Between the open and the lock, another run may have removed the directory and made a new one.
    let locked_inode = dir.metadata()?.ino();
    match path.symlink_metadata() {
        Ok(current) if current.ino() == locked_inode => Ok(Some(dir)),
        _ => Ok(None),
    }
}

/// Moves the tree out of the clone at `path`, which needs no free space. Fails unless it is marked as unsaved.
fn keep_unsaved(path: &Path) -> io::Result<PathBuf> {
    let tree = path.join(TREE);
    let kept = path.with_file_name(fs::read_link(path.join(UNSAVED))?);
    // Moving a directory to another parent rewrites its `..`, so it must be writable.
    ringfence_sys::fs::unlock_directory(rustix::fs::CWD, &tree)?;
    // The user will look at the tree outside the sandbox, where git would run what the agent put in `.git`.
    remove_tree(&tree.join(".git"));
    fs::rename(tree, &kept)?;
    Ok(kept)
}

fn remove(path: &Path) {
    let _ = keep_unsaved(path);
    remove_tree(path);
}

/// Removes the clones whose clean-up process has died too, as in a power cut.
fn remove_abandoned(clones: &Path) -> io::Result<()> {
    for entry in clones.read_dir()? {
        let entry = entry?;
        let is_kept = entry
            .file_name()
            .as_encoded_bytes()
            .starts_with(KEPT_PREFIX.as_bytes());
        if !is_kept && let Ok(Some(_lock)) = try_lock(&entry.path()) {
            remove(&entry.path());
        }
    }
    Ok(())
}
