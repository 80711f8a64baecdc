//! Measures the memory that a command holds in files and System V segments, which no process need have mapped.

use std::collections::HashSet;
use std::fs::{self, Metadata};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use rustix::fs::FsWord;

use super::processes::Process;

const TMPFS_MAGIC: FsWord = 0x0102_1994;
/// The unit of `st_blocks`.
const BLOCK: u64 = 512;

/// What the command has of its own, besides the files that it holds open.
pub enum MemoryScope {
    /// The file systems mounted at these paths, and every segment of the IPC namespace.
    Namespaces(Vec<PathBuf>),
    Created(Created),
}

/// Without namespaces: what the command has created among the host's temporary files and System V segments.
#[derive(Default)]
pub struct Created {
    pub paths: Vec<PathBuf>,
    pub segments: HashSet<i32>,
}

#[derive(Default)]
pub struct SharedMemory {
    pub bytes: u64,
    /// The file systems that were counted whole.
    devices: HashSet<u64>,
    /// By device and inode.
    files: HashSet<(u64, u64)>,
    segments: HashSet<u64>,
}

/// Also true for a file made by `memfd_create`.
fn is_on_tmpfs(path: &Path) -> bool {
    rustix::fs::statfs(path).is_ok_and(|usage| usage.f_type == TMPFS_MAGIC)
}

impl SharedMemory {
    pub fn measure(scope: &MemoryScope, processes: &[Process]) -> Self {
        let mut memory = Self::default();
        match scope {
            MemoryScope::Namespaces(mounts) => {
                for mount in mounts {
                    memory.add_file_system(mount);
                }
                memory.add_segments(|_| true);
            }
            MemoryScope::Created(Created { paths, segments }) => {
                for path in paths.iter().filter(|path| is_on_tmpfs(path)) {
                    memory.add_tree(path);
                }
                memory.add_segments(|id| segments.contains(&id));
            }
        }
        for process in processes {
            memory.add_unnamed_files(process);
        }
        memory
    }

    fn add_file_system(&mut self, mount: &Path) {
        if let (Ok(metadata), Ok(usage)) = (fs::metadata(mount), rustix::fs::statvfs(mount))
            && self.devices.insert(metadata.dev())
        {
            self.bytes += usage.f_blocks.saturating_sub(usage.f_bfree) * usage.f_frsize;
        }
    }

    fn add_tree(&mut self, top: &Path) {
        let mut pending = vec![top.to_owned()];
        while let Some(path) = pending.pop() {
            match fs::symlink_metadata(&path) {
                Ok(metadata) if metadata.is_dir() => pending.extend(
                    fs::read_dir(path)
                        .into_iter()
                        .flatten()
                        .flatten()
                        .map(|entry| entry.path()),
                ),
                Ok(metadata) => self.add_file(&metadata),
                Err(_) => {}
            }
        }
    }

    fn add_file(&mut self, metadata: &Metadata) {
        if !self.devices.contains(&metadata.dev())
            && self.files.insert((metadata.dev(), metadata.ino()))
        {
            self.bytes += metadata.blocks() * BLOCK;
        }
    }

    /// Memory files, and deleted files of a tmpfs.
    fn add_unnamed_files(&mut self, process: &Process) {
        let descriptors = fs::read_dir(format!("/proc/{}/fd", process.pid.as_raw_pid()));
        for link in descriptors
            .into_iter()
            .flatten()
            .flatten()
            .map(|entry| entry.path())
        {
            let is_unnamed = fs::read_link(&link)
                .is_ok_and(|name| name.as_os_str().as_encoded_bytes().ends_with(b" (deleted)"));
            if is_unnamed
                && is_on_tmpfs(&link)
                && let Ok(metadata) = fs::metadata(&link)
            {
                self.add_file(&metadata);
            }
        }
    }

    fn add_segments(&mut self, is_ours: impl Fn(i32) -> bool) {
        for row in fs::read_to_string("/proc/sysvipc/shm")
            .unwrap_or_default()
            .lines()
            .skip(1)
        {
            let columns: Vec<&str> = row.split_whitespace().collect();
            if let [_, id, .., resident, swapped] = columns[..]
                && let (Ok(id), Ok(resident), Ok(swapped)) =
                    (id.parse(), resident.parse::<u64>(), swapped.parse::<u64>())
                && is_ours(id)
            {
                self.segments.insert(id as u64);
                self.bytes += resident + swapped;
            }
        }
    }

    /// Whether the mapping that this line of `smaps` describes is of something counted here.
    pub fn includes(&self, mapping: &str) -> bool {
        let mut fields = mapping.split_whitespace().skip(3);
        let mut identity = || {
            let (major, minor) = fields.next()?.split_once(':')?;
            let device = rustix::fs::makedev(
                u32::from_str_radix(major, 16).ok()?,
                u32::from_str_radix(minor, 16).ok()?,
            );
            Some((device, fields.next()?.parse().ok()?))
        };
        let Some((device, inode)) = identity() else {
            return false;
        };
        // A segment shows its id in place of an inode, on the device of memory files.
        if fields.next().is_some_and(|name| name.starts_with("/SYSV")) {
            return self.segments.contains(&inode);
        }
        self.devices.contains(&device) || self.files.contains(&(device, inode))
    }
}
