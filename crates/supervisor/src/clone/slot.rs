//! The directory of one clone. Its path is the lowest that is free, so that the next task gets the same one,
//! and the absolute paths in a cached environment still hold.

use std::fs::{self, DirBuilder, File, TryLockError};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};

use ringfence_approval::make_private;
use ringfence_policy::text::escaped;
use ringfence_policy::{Context, Error};
use ringfence_sandbox::remove_tree;

use super::{digest, failure};
use crate::Throwaway;

const MAX_AT_ONCE: usize = 1024;
const KEPT: &str = "kept-";

pub struct Slot {
    pub path: PathBuf,
    /// Its janitor removes all of `path`, and holds the lock until it has.
    pub scratch: Throwaway,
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
            Ok(path.symlink_metadata().is_ok_and(|named| named.ino() == inode).then_some(dir))
        }
    }
}

/// Removes what is left when a janitor dies too, as in a power cut.
fn sweep(clones: &Path) -> io::Result<()> {
    for entry in clones.read_dir()? {
        let entry = entry?;
        if !entry.file_name().as_encoded_bytes().starts_with(KEPT.as_bytes())
            && let Ok(Some(_lock)) = lock(&entry.path())
        {
            remove_tree(&entry.path());
        }
    }
    Ok(())
}

impl Slot {
    pub fn claim(context: &Context, purpose: &str, workspace: &Path) -> Result<Self, Error> {
        let clones = context
            .clones_dir()
            .ok_or_else(|| Error::new("there is no place for a clone, since HOME is not set"))?;
        let name = format!("{purpose}-{}", &digest([workspace.as_os_str().as_encoded_bytes()])[..12]);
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
            Err(io::Error::other(format!("{MAX_AT_ONCE} are in use for {}", escaped(workspace))))
        };
        let (path, _lock) = claim().map_err(failure("make a clone in", &clones))?;
        let scratch = Throwaway::with_last_act(&path, "", |_| remove_tree(&path))?;
        Ok(Self { path, scratch, _lock })
    }

    /// Takes `tree` out of the janitor's reach. This needs no free space.
    pub fn keep(&self, tree: &Path, name: &str) -> io::Result<PathBuf> {
        // The user will look at it with the host's programs.
        remove_tree(&tree.join(".git"));
        let kept = self.path.with_file_name(format!("{KEPT}{name}"));
        fs::rename(tree, &kept).map(|()| kept)
    }
}
