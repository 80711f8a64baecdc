//! Lists and copies what commands have made, following no link. It works by path, which is safe only
//! because those commands have ended and no others can reach a clone.

use std::ffi::CString;
use std::fs::{self, DirBuilder, File, Metadata, Permissions};
use std::io;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use ringfence_base::Error;
use rustix::fs::{CWD, FileType, Mode, XattrFlags};
use rustix::io::Errno;
use serde::{Deserialize, Serialize};

use super::disk_error;

const MAX_FILES: usize = 2_000_000;
const MAX_BYTES: u64 = 64 << 30;
const MIN_FILES_PER_THREAD: usize = 256;
/// The kernel's limit on the list of a file's extended attributes, and on the value of one.
const MAX_ATTRIBUTE_BYTES: usize = 64 << 10;

/// The part of a file's metadata that differs after any change to the file.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct FileStamp {
    inode: u64,
    mode: u32,
    pub size: u64,
    /// The `ctime`, which a command cannot set back.
    pub changed: Duration,
    modified: SystemTime,
}

impl FileStamp {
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
pub fn list(roots: impl IntoIterator<Item = PathBuf>) -> Result<Vec<(PathBuf, FileStamp)>, Error> {
    let mut found = Vec::new();
    for root in roots {
        if let Some(stamp) = FileStamp::at(&root) {
            found.push((root, stamp));
        }
    }
    let mut next = 0;
    let mut bytes = 0_u64;
    while let Some((path, stamp)) = found.get(next).cloned() {
        next += 1;
        bytes = bytes.saturating_add(stamp.size);
        if stamp.kind().is_dir() {
            found.extend(list_directory(&path).map_err(disk_error("look into", &path))?);
        }
        if found.len() > MAX_FILES || bytes > MAX_BYTES {
            return Err(Error::new(format!(
                "the clone holds more than {MAX_FILES} files or {} GiB",
                MAX_BYTES >> 30
            )));
        }
    }
    Ok(found)
}

fn list_directory(dir: &Path) -> io::Result<Vec<(PathBuf, FileStamp)>> {
    let mut found = Vec::new();
    for entry in dir.read_dir()?.take(MAX_FILES) {
        let entry = entry?;
        found.push((entry.path(), FileStamp::of(&entry.metadata()?)));
    }
    Ok(found)
}

/// Makes every file in `tree` readable, and removes the special files. Git skips a directory that it cannot read,
/// and waits for ever on a FIFO named `.gitignore`.
pub fn make_readable(tree: &Path) -> Result<(), Error> {
    let mut pending = vec![tree.to_owned()];
    while let Some(path) = pending.pop() {
        make_one_readable(&path, &mut pending).map_err(disk_error("look into", &path))?;
    }
    Ok(())
}

/// If `path` is a directory, its entries are added to `pending`.
fn make_one_readable(path: &Path, pending: &mut Vec<PathBuf>) -> io::Result<()> {
    let metadata = path.symlink_metadata()?;
    let needed = match FileType::from_raw_mode(metadata.mode() as _) {
        FileType::Directory => 0o700,
        FileType::RegularFile => 0o400,
        FileType::Symlink => return Ok(()),
        _ => return fs::remove_file(path),
    };
    if metadata.mode() & needed != needed {
        fs::set_permissions(
            path,
            Permissions::from_mode(metadata.mode() & 0o777 | needed),
        )?;
    }
    if metadata.is_dir() {
        for entry in path.read_dir()? {
            pending.push(entry?.path());
        }
    }
    Ok(())
}

/// Each extended attribute's name and value.
pub fn attributes(path: &Path) -> io::Result<Vec<(CString, Vec<u8>)>> {
    // Most files have none, which a buffer of one byte is enough to learn.
    if matches!(
        rustix::fs::llistxattr(path, &mut [0_u8; 1]),
        Ok(0) | Err(Errno::NOTSUP)
    ) {
        return Ok(Vec::new());
    }
    let mut names = vec![0_u8; MAX_ATTRIBUTE_BYTES];
    let mut value = vec![0_u8; MAX_ATTRIBUTE_BYTES];
    let length = rustix::fs::llistxattr(path, &mut names[..])?;
    let mut attributes = Vec::new();
    for name in names[..length]
        .split(|&byte| byte == 0)
        .filter(|name| !name.is_empty())
    {
        let length = rustix::fs::lgetxattr(path, name, &mut value[..])?;
        attributes.push((CString::new(name)?, value[..length].to_vec()));
    }
    Ok(attributes)
}

/// The number of files that were copied, and of their bytes. The set-up cache stores it as a list of the two.
#[derive(PartialEq, Eq, Serialize, Deserialize)]
pub struct CopiedSize(usize, u64);

/// One file, link or directory to copy.
struct CopyJob {
    from: PathBuf,
    to: PathBuf,
    stamp: FileStamp,
}

impl CopyJob {
    /// Does nothing for a directory, which [`copy`] makes first and completes last.
    fn run(&self) -> io::Result<()> {
        match self.stamp.kind() {
            FileType::RegularFile => {
                let mut copy = File::options()
                    .write(true)
                    .create_new(true)
                    .mode(0o600)
                    .open(&self.to)?;
                io::copy(&mut File::open(&self.from)?, &mut copy)?;
                self.copy_metadata(&copy)
            }
            FileType::Symlink => std::os::unix::fs::symlink(fs::read_link(&self.from)?, &self.to),
            FileType::Directory => Ok(()),
            // The only device that a command can cause is an overlayfs whiteout, whose number is zero.
            kind => {
                let mode = Mode::from_raw_mode((self.stamp.mode & 0o777) as _);
                Ok(rustix::fs::mknodat(CWD, &self.to, kind, mode, 0)?)
            }
        }
    }

    fn copy_metadata(&self, copy: &File) -> io::Result<()> {
        for (name, value) in attributes(&self.from)? {
            // An unprivileged overlayfs marks its opaque directories with such attributes.
            if name.as_bytes().starts_with(b"user.") {
                rustix::fs::fsetxattr(copy, &name, &value, XattrFlags::empty())?;
            }
        }
        copy.set_modified(self.stamp.modified)?;
        copy.set_permissions(Permissions::from_mode(self.stamp.mode & 0o777))
    }
}

fn run_in_order(jobs: &[CopyJob]) -> Result<(), Error> {
    for job in jobs {
        job.run().map_err(disk_error("write", &job.to))?;
    }
    Ok(())
}

/// Every thread has ended when this returns, so the caller may fork again.
fn run_in_parallel(jobs: &[CopyJob]) -> Result<(), Error> {
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    let mut batches = jobs.chunks(jobs.len().div_ceil(cores).max(MIN_FILES_PER_THREAD));
    let own_batch = batches.next().unwrap_or_default();
    std::thread::scope(|scope| {
        let mut threads = Vec::new();
        for batch in batches {
            let thread =
                std::thread::Builder::new().spawn_scoped(scope, move || run_in_order(batch));
            threads.push((batch, thread));
        }
        let mut result = run_in_order(own_batch);
        for (batch, thread) in threads {
            let batch_result = match thread.map(|thread| thread.join()) {
                Ok(Ok(batch_result)) => batch_result,
                // A limit on processes can keep a thread from starting.
                _ => run_in_order(batch),
            };
            result = result.and(batch_result);
        }
        result
    })
}

/// Copies the first tree of each pair to the second path, which must not exist.
pub fn copy(trees: impl IntoIterator<Item = (PathBuf, PathBuf)>) -> Result<CopiedSize, Error> {
    let mut jobs = Vec::new();
    for (from_root, to_root) in trees {
        for (from, stamp) in list([from_root.clone()])? {
            let mut to = to_root.clone();
            to.extend(from.iter().skip(from_root.iter().count()));
            jobs.push(CopyJob { from, to, stamp });
        }
    }
    let dirs: Vec<_> = jobs
        .iter()
        .filter(|job| job.stamp.kind().is_dir())
        .collect();
    for dir in &dirs {
        DirBuilder::new()
            .mode(0o700)
            .create(&dir.to)
            .map_err(disk_error("write", &dir.to))?;
    }
    run_in_parallel(&jobs)?;
    // A directory gets its mode and time last, and before its parent does, since the mode may close it.
    for dir in dirs.iter().rev() {
        let copy = File::open(&dir.to).map_err(disk_error("write", &dir.to))?;
        dir.copy_metadata(&copy)
            .map_err(disk_error("write", &dir.to))?;
    }
    Ok(CopiedSize(
        jobs.len(),
        jobs.iter().map(|job| job.stamp.size).sum(),
    ))
}
