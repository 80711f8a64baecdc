//! Makes the changes to files that an approval allows.
//!
//! A Landlock domain cannot be widened and the sandbox's mounts are read-only, so a thread of the launcher makes
//! them, confined by Landlock to the approved path. It distrusts the gate: it checks each path again, and never
//! sends back a descriptor for a directory, through which the host's mounts could be reached.

use std::ffi::OsStr;
use std::fs::File;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::MetadataExt;
use std::path::{Component, Path, PathBuf};
use std::sync::{Mutex, MutexGuard};
use std::time::Duration;

use ringfence_policy::grants::AccessRequest;
use ringfence_proxy::Approver;
use rustix::fs::{AtFlags, FileType, OFlags, RenameFlags};
use rustix::io::Errno;
use rustix::thread::CapabilitySet;

use crate::channel::{Channel, Failure, Step};
use crate::linux::command::keep_capabilities;
use crate::linux::gate::{FsOp, PathAt, open_plain, temporary_name};
use crate::linux::landlock::{Layer, open_resolved};

/// The largest file whose inode [`rename_keeping_inode`] keeps.
const MAX_SAVED: u64 = 16 << 20;

/// The approved paths that have a worker now.
static ROOTS: Mutex<Vec<PathBuf>> = Mutex::new(Vec::new());

fn roots() -> MutexGuard<'static, Vec<PathBuf>> {
    ringfence_base::lock(&ROOTS)
}

/// On a new thread, asks about `request`, and if it is approved serves `gate` until that closes the channel.
pub fn start(approver: &Approver, request: AccessRequest, gate: Channel, landlock_abi: u32) {
    let approver = approver.clone();
    // Whatever fails, the channel is closed, which the gate takes for a refusal.
    let _ = std::thread::Builder::new().spawn(move || {
        let is_wanted = || !gate.is_ready(Duration::ZERO);
        if let Some(grant) = approver(&request, &is_wanted)
            && let Some(root) = grant.root()
            && let Ok(worker) = GrantWorker::confined_to(root, landlock_abi)
            && gate.send(&grant, None).is_ok()
        {
            worker.serve(&gate);
        }
    });
}

struct GrantWorker<'a> {
    root: &'a Path,
}

/// A name in a directory that is held open.
struct Entry<'a> {
    dir: OwnedFd,
    name: &'a OsStr,
}

impl Drop for GrantWorker<'_> {
    fn drop(&mut self) {
        let mut roots = roots();
        if let Some(index) = roots.iter().position(|root| root == self.root) {
            roots.swap_remove(index);
        }
    }
}

/// Landlock attaches the command's right to read a file to its inode, so an editor's save by rename would lose it.
/// After the rename, the old inode therefore takes the new content and is renamed back. The name holds a whole file
/// at every moment.
fn rename_keeping_inode(from: &Entry<'_>, to: &Entry<'_>) -> Result<(), Errno> {
    let backup = temporary_name();
    let has_backup =
        rustix::fs::linkat(&to.dir, to.name, &to.dir, &backup, AtFlags::empty()).is_ok();
    let renamed = rustix::fs::renameat(&from.dir, from.name, &to.dir, to.name);
    if has_backup {
        let is_restored = renamed.is_ok() && restore_inode(to, backup.as_ref()).is_ok();
        if !is_restored {
            let _ = rustix::fs::unlinkat(&to.dir, &backup, AtFlags::empty());
        }
    }
    renamed
}

/// Copies the content of `entry` into `backup`, and renames that over it.
fn restore_inode(entry: &Entry<'_>, backup: &OsStr) -> io::Result<()> {
    let open = |name: &OsStr, flags| {
        open_plain(
            &entry.dir,
            name,
            flags | OFlags::NONBLOCK | OFlags::CLOEXEC,
            0,
        )
    };
    let mut new = File::from(open(entry.name, OFlags::RDONLY)?);
    let mut old = File::from(open(backup, OFlags::WRONLY)?);
    let new_metadata = new.metadata()?;
    if !new_metadata.is_file() || new_metadata.len() > MAX_SAVED {
        return Err(io::ErrorKind::Unsupported.into());
    }
    // Another hard link to the old file may lie outside the approved path.
    let old_metadata = old.metadata()?;
    if !old_metadata.is_file() || old_metadata.nlink() != 1 {
        return Err(io::ErrorKind::Unsupported.into());
    }
    old.set_len(0)?;
    io::copy(&mut new, &mut old)?;
    old.set_permissions(new_metadata.permissions())?;
    old.sync_data()?;
    Ok(rustix::fs::renameat(
        &entry.dir, backup, &entry.dir, entry.name,
    )?)
}

fn kind_of(file: &OwnedFd) -> Result<FileType, Errno> {
    Ok(FileType::from_raw_mode(rustix::fs::fstat(file)?.st_mode))
}

impl<'a> GrantWorker<'a> {
    /// Confines the calling thread for the rest of its life.
    fn confined_to(root: &'a Path, landlock_abi: u32) -> Result<Self, Failure> {
        let directory = |path| open_resolved(path, OFlags::PATH | OFlags::DIRECTORY);
        // What is not a directory yet can be made or replaced only with a right on the one above.
        let tree = directory(root)
            .or_else(|_| directory(root.parent().unwrap_or(root)))
            .step("open an approved path")?;
        keep_capabilities(CapabilitySet::empty())?;
        Layer::for_tree(tree, landlock_abi)?.enforce()?;
        roots().push(root.into());
        Ok(Self { root })
    }

    fn serve(&self, gate: &Channel) {
        while let Ok(Some((fs_op, _))) = gate.receive() {
            let sent = match self.perform(&fs_op) {
                Ok(file) => gate.send(&None::<i32>, file.as_ref().map(AsFd::as_fd)),
                Err(errno) => gate.send(&Some(errno.raw_os_error()), None),
            };
            if sent.is_err() {
                return;
            }
        }
    }

    /// Refuses a path that is outside every approved one, or that could leave it by `..` or a symlink.
    fn open_entry<'p>(&self, PathAt { dir, name }: &'p PathAt) -> Result<Entry<'p>, Errno> {
        let path = dir.join(name);
        let is_normal = path
            .components()
            .skip(1)
            .all(|part| matches!(part, Component::Normal(_)));
        let is_approved = roots().iter().any(|root| path.starts_with(root));
        if !is_normal || name.components().count() != 1 || !is_approved {
            return Err(Errno::ACCESS);
        }
        Ok(Entry {
            dir: open_resolved(dir, OFlags::PATH | OFlags::DIRECTORY)?,
            name: name.as_os_str(),
        })
    }

    /// Returns the file that [`FsOp::Open`] has opened.
    fn perform(&self, fs_op: &FsOp) -> Result<Option<OwnedFd>, Errno> {
        match fs_op {
            FsOp::Open { at, flags, mode } => {
                let entry = self.open_entry(at)?;
                let flags = OFlags::from_bits_retain(*flags);
                // Opening a FIFO must not block this thread.
                let own_flags = flags | OFlags::NONBLOCK | OFlags::NOCTTY | OFlags::CLOEXEC;
                let file = open_plain(entry.dir, entry.name, own_flags, *mode)?;
                rustix::fs::fcntl_setfl(&file, flags)?;
                if !kind_of(&file)?.is_file() {
                    return Err(Errno::ACCESS);
                }
                return Ok(Some(file));
            }
            FsOp::Make { at, node } => {
                let entry = self.open_entry(at)?;
                node.make(&entry.dir, entry.name)?;
            }
            FsOp::Remove { at, flags } => {
                let entry = self.open_entry(at)?;
                rustix::fs::unlinkat(entry.dir, entry.name, AtFlags::from_bits_retain(*flags))?;
            }
            FsOp::Rename { from, to, flags } => {
                let from = self.open_entry(from)?;
                let to = self.open_entry(to)?;
                let flags = RenameFlags::from_bits_retain(*flags);
                rustix::fs::renameat_with(from.dir, from.name, to.dir, to.name, flags)?;
            }
            FsOp::Save { from, to } => {
                rename_keeping_inode(&self.open_entry(from)?, &self.open_entry(to)?)?
            }
            FsOp::Link { from, to } => {
                let from = self.open_entry(from)?;
                let to = self.open_entry(to)?;
                rustix::fs::linkat(from.dir, from.name, to.dir, to.name, AtFlags::empty())?;
            }
            FsOp::Change { at, change } => {
                let entry = self.open_entry(at)?;
                let handle = open_plain(
                    entry.dir,
                    entry.name,
                    OFlags::PATH | OFlags::NOFOLLOW | OFlags::CLOEXEC,
                    0,
                )?;
                change.apply(&handle, kind_of(&handle)?)?;
            }
        }
        Ok(None)
    }
}
