//! Changes a file under a lock, so that concurrent calls take turns.
//!
//! The lock is `flock` on the file itself, which is the same for all of its names and for every broker.

use std::fs::{self, File, TryLockError};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::time::{Duration, Instant};

use ringfence_base::paths::read_regular;
use rustix::io::Errno;

pub const MAX_EDITED: u64 = 16 << 20;
const WRITE_WAIT: Duration = Duration::from_secs(30);
const READ_WAIT: Duration = Duration::from_secs(2);
const RETRY: Duration = Duration::from_millis(2);
const MAX_REPLACEMENTS: usize = 100;

/// Whether the broker still waits for the result. A call that it has reported as stopped must change nothing.
pub type IsWanted<'a> = &'a dyn Fn() -> bool;

fn check_regular(path: &str) -> io::Result<()> {
    match fs::metadata(path) {
        Ok(found) if !found.is_file() => Err(io::Error::other("it is not a regular file")),
        _ => Ok(()),
    }
}

fn wait_for(try_lock: impl Fn() -> Result<(), TryLockError>, limit: Duration) -> io::Result<()> {
    let start = Instant::now();
    loop {
        match try_lock() {
            Ok(()) => return Ok(()),
            Err(TryLockError::Error(error)) => return Err(error),
            Err(TryLockError::WouldBlock) if start.elapsed() < limit => std::thread::sleep(RETRY),
            Err(TryLockError::WouldBlock) => {
                let why = format!(
                    "another call or program has kept it locked for {limit:?}; nothing was changed"
                );
                return Err(io::Error::other(why));
            }
        }
    }
}

/// Waits for a change that is under way. Whoever holds the lock for longer is not writing, but waits for an
/// approval or is another program.
pub fn open_to_read(path: &str) -> io::Result<File> {
    check_regular(path)?;
    let file = File::open(path)?;
    let _ = wait_for(|| file.try_lock_shared(), READ_WAIT);
    Ok(file)
}

fn open_to_write(path: &str) -> io::Result<File> {
    File::options().write(true).open(path)
}

fn lock(file: File) -> io::Result<File> {
    wait_for(|| file.try_lock(), WRITE_WAIT)?;
    Ok(file)
}

/// The lock is taken through a descriptor for reading: under the git guard, one for writing is a private copy.
fn lock_existing(path: &str) -> io::Result<File> {
    match lock(File::open(path)?) {
        // NFS gives an exclusive lock only to a writer.
        Err(error) if Errno::from_io_error(&error) == Some(Errno::BADF) => {
            lock(open_to_write(path)?)
        }
        locked => locked,
    }
}

/// Whether `path` now names another file than `held`.
/// If it is on another device, `held` is a copy that the sandbox serves in the file's place.
fn is_replaced(held: &File, path: &str) -> io::Result<bool> {
    let (held, named) = (held.metadata()?, fs::metadata(path)?);
    Ok(held.dev() == named.dev() && held.ino() != named.ino())
}

/// Writes in place, so that links, the owner and the mode stay. `old` is put back if `new` does not fit.
fn replace_content(
    file: File,
    path: &str,
    old: Option<&[u8]>,
    new: &[u8],
    is_wanted: IsWanted<'_>,
) -> io::Result<()> {
    if !is_wanted() {
        return Err(io::Error::other("the call was stopped"));
    }
    let fill = |content: &[u8]| {
        file.write_all_at(content, 0)?;
        file.set_len(content.len() as u64)
    };
    if let Err(error) = fill(new) {
        if let Some(old) = old {
            let _ = fill(old);
        }
        return Err(error);
    }
    // The git guard gives its verdict when the file is closed, which `drop` would not report.
    drop(file);
    match read_regular(path.as_ref(), MAX_EDITED) {
        Ok(now) if now != new => Err(io::Error::other(
            "the change was not accepted, or another program changed the file just then",
        )),
        Err(error) if error.kind() == ErrorKind::NotFound => {
            Err(io::Error::other("the file was not accepted"))
        }
        _ => Ok(()),
    }
}

/// Calls `change` with the file open for writing, while the file that has the name is locked.
fn while_locked<T>(
    path: &str,
    mut held: File,
    check: impl Fn() -> io::Result<()>,
    change: impl FnOnce(File) -> io::Result<T>,
) -> io::Result<T> {
    for _ in 0..MAX_REPLACEMENTS {
        if !is_replaced(&held, path)? {
            check()?;
            // This may wait for an approval, and meanwhile a program that takes no lock may replace the file.
            let file = open_to_write(path)?;
            if !is_replaced(&held, path)? {
                return change(file);
            }
        }
        drop(held);
        held = lock_existing(path)?;
    }
    Err(io::Error::other(
        "another program keeps replacing it; nothing was changed",
    ))
}

/// Replaces the content of a file, or creates the file.
pub fn overwrite(path: &str, content: &[u8], is_wanted: IsWanted<'_>) -> io::Result<()> {
    check_regular(path)?;
    let write = |file| {
        let old = read_regular(path.as_ref(), MAX_EDITED).ok();
        replace_content(file, path, old.as_deref(), content, is_wanted)
    };
    match lock_existing(path) {
        Ok(held) => while_locked(path, held, || Ok(()), write),
        Err(error)
            if matches!(
                error.kind(),
                ErrorKind::NotFound | ErrorKind::PermissionDenied
            ) =>
        {
            let file = lock(
                File::options()
                    .write(true)
                    .create(true)
                    .truncate(false)
                    .open(path)?,
            )?;
            // The duplicate keeps the lock while `write` closes the file and reads it back.
            let _held = file.try_clone()?;
            write(file)
        }
        Err(error) => Err(error),
    }
}

/// `change` gets the content, and returns the new content and a result. It may be called several times.
pub fn update<T>(
    path: &str,
    change: impl Fn(&[u8]) -> io::Result<(Vec<u8>, T)>,
    is_wanted: IsWanted<'_>,
) -> io::Result<T> {
    check_regular(path)?;
    let read = || read_regular(path.as_ref(), MAX_EDITED);
    // Nobody is asked to approve a change that cannot be made.
    let check = || change(&read()?).map(drop);
    while_locked(path, lock_existing(path)?, check, |file| {
        let old = read()?;
        let (new, result) = change(&old)?;
        replace_content(file, path, Some(&old), &new, is_wanted)?;
        Ok(result)
    })
}
