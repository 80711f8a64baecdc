//! The directory of one clone. Its path is the lowest that is free, so that the next task gets the same one,
//! and the absolute paths in a cached environment still hold.

use std::fs::{self, DirBuilder, File, TryLockError};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};

use ringfence_base::state::make_private;
use ringfence_base::text::escaped;
use ringfence_base::{Context, Error};
use ringfence_sandbox::{TempDirGuard, remove_tree};

use super::{digest, failure};

const MAX_AT_ONCE: usize = 1024;
const KEPT: &str = "kept-";
pub const TREE: &str = "work";
/// A symlink that exists while the tree has work that is saved nowhere else. Its target is the name to keep it under.
const UNSAVED: &str = "unsaved";

pub struct Slot {
    pub path: PathBuf,
    /// Its janitor removes all of `path`, and holds the lock until it has.
    pub scratch: TempDirGuard,
    _lock: File,
}

/// `None` if another run has it, or has just removed it.
fn lock(path: &Path) -> io::Result<Option<File>> {
    let dir = match File::open(path.join("")) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
        dir => dir?,
    };
    match dir.try_lock() {
        Err(TryLockError::WouldBlock) => Ok(None),
        Err(TryLockError::Error(error)) => Err(error),
        Ok(()) => {
            let inode = dir.metadata()?.ino();
            Ok(path
                .symlink_metadata()
                .is_ok_and(|named| named.ino() == inode)
                .then_some(dir))
        }
    }
}

/// Moves unsaved work out of the slot at `path`. This needs no free space.
fn keep(path: &Path) -> io::Result<PathBuf> {
    let (tree, kept) = (
        path.join(TREE),
        path.with_file_name(fs::read_link(path.join(UNSAVED))?),
    );
    // Only a writable directory can change its parent.
    ringfence_sys::fs::unlock_directory(rustix::fs::CWD, &tree)?;
    // The user will look at it with the host's programs.
    remove_tree(&tree.join(".git"));
    fs::rename(tree, &kept).map(|()| kept)
}

fn clear(path: &Path) {
    let _ = keep(path);
    remove_tree(path);
}

/// Removes what is left when a janitor dies too, as in a power cut.
fn sweep(clones: &Path) -> io::Result<()> {
    for entry in clones.read_dir()? {
        let entry = entry?;
        if !entry
            .file_name()
            .as_encoded_bytes()
            .starts_with(KEPT.as_bytes())
            && let Ok(Some(_lock)) = lock(&entry.path())
        {
            clear(&entry.path());
        }
    }
    Ok(())
}

impl Slot {
    pub fn claim(context: &Context, purpose: &str, workspace: &Path) -> Result<Self, Error> {
        let clones = context
            .clones_dir()
            .ok_or_else(|| Error::new("there is no place for a clone, since HOME is not set"))?;
        let name = format!(
            "{purpose}-{}",
            &digest([workspace.as_os_str().as_encoded_bytes()])[..12]
        );
        let claim = || {
            make_private(&clones)?;
            let clones = clones.canonicalize()?;
            sweep(&clones)?;
            for path in (0..MAX_AT_ONCE).map(|number| clones.join(format!("{name}-{number}"))) {
                match DirBuilder::new().mode(0o700).create(&path) {
                    Err(error) if error.kind() == ErrorKind::AlreadyExists => continue,
                    made => made?,
                }
                if let Some(lock) = lock(&path)? {
                    return Ok((path, lock));
                }
            }
            Err(io::Error::other(format!(
                "{MAX_AT_ONCE} are in use for {}",
                escaped(workspace)
            )))
        };
        let (path, _lock) = claim().map_err(failure("make a clone in", &clones))?;
        let scratch = TempDirGuard::with_cleanup(&path, "", |_| clear(&path))?;
        Ok(Self {
            path,
            scratch,
            _lock,
        })
    }

    /// Until [`Self::mark_saved`], whoever removes the slot first moves the tree to `kept-RUN`.
    pub fn keep_if_killed(&self, run: &str) -> Result<(), Error> {
        let marker = self.path.join(UNSAVED);
        std::os::unix::fs::symlink(format!("{KEPT}{run}"), &marker)
            .map_err(failure("make", &marker))
    }

    pub fn mark_saved(&self) {
        let _ = fs::remove_file(self.path.join(UNSAVED));
    }

    /// Moves the unsaved tree now, and returns where it is.
    pub fn keep(&self) -> io::Result<PathBuf> {
        keep(&self.path)
    }
}
