//! Lists and copies what commands have made, following no link. It goes by path, so those commands must have
//! ended; no others can reach a clone.

use std::ffi::CString;
use std::fs::{self, DirBuilder, File, Metadata, Permissions};
use std::io;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use ringfence_base::Error;
use rustix::fs::{CWD, FileType, Mode, XattrFlags};
use rustix::io::Errno;

use super::failure;

const MAX_FILES: usize = 2_000_000;
const MAX_BYTES: u64 = 64 << 30;
const FILES_PER_THREAD: usize = 256;
/// The kernel's limit, for a list of names and for a value.
const MAX_ATTRIBUTE: usize = 64 << 10;

/// Differs after any change to a file.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Stamp {
    inode: u64,
    mode: u32,
    pub size: u64,
    pub changed: Duration,
    modified: SystemTime,
}

impl Stamp {
    fn of(metadata: &Metadata) -> Self {
        Self {
            inode: metadata.ino(),
            mode: metadata.mode(),
            size: if metadata.is_file() {
                metadata.len()
            } else {
                0
            },
            changed: Duration::new(
                metadata.ctime().unsigned_abs(),
                metadata.ctime_nsec() as u32,
            ),
            modified: metadata.modified().unwrap_or(SystemTime::UNIX_EPOCH),
        }
    }

    pub fn at(path: &Path) -> Option<Self> {
        path.symlink_metadata().ok().as_ref().map(Self::of)
    }

    pub fn kind(&self) -> FileType {
        FileType::from_raw_mode(self.mode as _)
    }
}

/// Those of `roots` that exist, and all beneath them, each after its directory.
pub fn list(roots: impl IntoIterator<Item = PathBuf>) -> Result<Vec<(PathBuf, Stamp)>, Error> {
    let mut found: Vec<_> = roots
        .into_iter()
        .filter_map(|root| Stamp::at(&root).map(|stamp| (root, stamp)))
        .collect();
    let (mut next, mut bytes) = (0, 0_u64);
    while let Some((path, stamp)) = found.get(next).cloned() {
        (next, bytes) = (next + 1, bytes.saturating_add(stamp.size));
        let mut enter = || {
            for entry in stamp
                .kind()
                .is_dir()
                .then(|| path.read_dir())
                .transpose()?
                .into_iter()
                .flatten()
                .take(MAX_FILES)
            {
                let entry = entry?;
                found.push((entry.path(), Stamp::of(&entry.metadata()?)));
            }
            io::Result::Ok(())
        };
        enter().map_err(failure("look into", &path))?;
        if found.len() > MAX_FILES || bytes > MAX_BYTES {
            return Err(Error::new(format!(
                "the clone holds more than {MAX_FILES} files or {} GiB",
                MAX_BYTES >> 30
            )));
        }
    }
    Ok(found)
}

/// Git passes over a directory that it cannot read, and waits for ever on a FIFO named `.gitignore`.
pub fn open_up(tree: &Path) -> Result<(), Error> {
    let mut left = vec![tree.to_owned()];
    while let Some(path) = left.pop() {
        let mut visit = || {
            let found = path.symlink_metadata()?;
            let needed = match FileType::from_raw_mode(found.mode() as _) {
                FileType::Directory => 0o700,
                FileType::RegularFile => 0o400,
                FileType::Symlink => return Ok(()),
                _ => return fs::remove_file(&path),
            };
            if found.mode() & needed != needed {
                fs::set_permissions(&path, Permissions::from_mode(found.mode() & 0o777 | needed))?;
            }
            for entry in found
                .is_dir()
                .then(|| path.read_dir())
                .transpose()?
                .into_iter()
                .flatten()
            {
                left.push(entry?.path());
            }
            Ok(())
        };
        visit().map_err(failure("look into", &path))?;
    }
    Ok(())
}

/// Each extended attribute's name and value.
pub fn attributes(path: &Path) -> io::Result<Vec<(CString, Vec<u8>)>> {
    if matches!(
        rustix::fs::llistxattr(path, &mut [0_u8; 1]),
        Ok(0) | Err(Errno::NOTSUP)
    ) {
        return Ok(Vec::new());
    }
    let (mut names, mut value) = (vec![0_u8; MAX_ATTRIBUTE], vec![0_u8; MAX_ATTRIBUTE]);
    let length = rustix::fs::llistxattr(path, &mut names[..])?;
    let read = |name: &[u8]| {
        let length = rustix::fs::lgetxattr(path, name, &mut value[..])?;
        Ok((CString::new(name)?, value[..length].to_vec()))
    };
    names[..length]
        .split(|&byte| byte == 0)
        .filter(|name| !name.is_empty())
        .map(read)
        .collect()
}

fn finish(from: &Path, to: &File, stamp: &Stamp) -> io::Result<()> {
    // An overlay keeps its marks in these.
    for (name, value) in attributes(from)?
        .iter()
        .filter(|(name, _)| name.as_bytes().starts_with(b"user."))
    {
        rustix::fs::fsetxattr(to, name, value, XattrFlags::empty())?;
    }
    to.set_modified(stamp.modified)?;
    to.set_permissions(Permissions::from_mode(stamp.mode & 0o777))
}

fn copy_one(from: &Path, to: &Path, stamp: &Stamp) -> io::Result<()> {
    match stamp.kind() {
        FileType::RegularFile => {
            let mut copy = File::options()
                .write(true)
                .create_new(true)
                .mode(0o600)
                .open(to)?;
            io::copy(&mut File::open(from)?, &mut copy)?;
            finish(from, &copy, stamp)
        }
        FileType::Symlink => std::os::unix::fs::symlink(fs::read_link(from)?, to),
        FileType::Directory => Ok(()),
        // The only device that a command can cause is an overlay's mark of a removed file, numbered zero.
        kind => Ok(rustix::fs::mknodat(
            CWD,
            to,
            kind,
            Mode::from_raw_mode((stamp.mode & 0o777) as _),
            0,
        )?),
    }
}

/// Copies each tree to a name that is free. Returns the number of files, and of their bytes.
pub fn copy(trees: impl IntoIterator<Item = (PathBuf, PathBuf)>) -> Result<(usize, u64), Error> {
    let mut all = Vec::new();
    for (from, to) in trees {
        for (path, stamp) in list([from.clone()])? {
            let mut target = to.clone();
            target.extend(path.iter().skip(from.iter().count()));
            all.push((path, target, stamp));
        }
    }
    let dirs = || all.iter().filter(|(.., stamp)| stamp.kind().is_dir());
    dirs().try_for_each(|(_, to, _)| {
        DirBuilder::new()
            .mode(0o700)
            .create(to)
            .map_err(failure("write", to))
    })?;
    let threads = std::thread::available_parallelism().map_or(1, usize::from);
    let mut shares = all.chunks(all.len().div_ceil(threads).max(FILES_PER_THREAD));
    let work = |share: &[(PathBuf, PathBuf, Stamp)]| {
        share.iter().try_for_each(|(from, to, stamp)| {
            copy_one(from, to, stamp).map_err(failure("write", to))
        })
    };
    std::thread::scope(|scope| {
        let ours = shares.next().unwrap_or_default();
        let start = |share| {
            (
                share,
                std::thread::Builder::new().spawn_scoped(scope, move || work(share)),
            )
        };
        let others: Vec<_> = shares.map(start).collect();
        others
            .into_iter()
            .fold(work(ours), |result, (share, thread)| {
                result.and(
                    thread
                        .ok()
                        .and_then(|thread| thread.join().ok())
                        .unwrap_or_else(|| work(share)),
                )
            })
    })?;
    for (from, to, stamp) in dirs().rev() {
        File::open(to)
            .and_then(|dir| finish(from, &dir, stamp))
            .map_err(failure("write", to))?;
    }
    Ok((all.len(), all.iter().map(|(.., stamp)| stamp.size).sum()))
}
