//! Makes the changes that an approval allows. Landlock cannot be widened and the sandbox's mounts are
//! read-only, so a thread outside does it, confined to the approved path. It distrusts the gate, and never
//! hands back a directory.

use std::ffi::OsStr;
use std::fs::File;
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
use crate::linux::gate::{FsOp, PathAt, open_plain};
use crate::linux::landlock::{Layer, open_resolved};

const MAX_SAVED: u64 = 16 << 20;

/// The approved paths that have a deputy now.
static ROOTS: Mutex<Vec<PathBuf>> = Mutex::new(Vec::new());

fn roots() -> MutexGuard<'static, Vec<PathBuf>> {
    ringfence_base::lock(&ROOTS)
}

/// Asks about `need`, and then serves the gate on `gate` until it hangs up.
pub fn start(approver: &Approver, need: AccessRequest, gate: Channel, landlock_abi: u32) {
    let approver = approver.clone();
    let _ = std::thread::Builder::new().spawn(move || {
        let passage = approver(&need, &|| !gate.is_ready(Duration::ZERO))?;
        let deputy = Deputy::confined_to(passage.root()?, landlock_abi).ok()?;
        gate.send(&passage, None).ok()?;
        while let Ok(Some((deed, _))) = gate.receive() {
            let done = deputy.perform(&deed);
            let errno = done.as_ref().err().map(|errno| errno.raw_os_error());
            gate.send(
                &errno,
                done.as_ref()
                    .ok()
                    .and_then(|file| Some(file.as_ref()?.as_fd())),
            )
            .ok()?;
        }
        Some(())
    });
}

struct Deputy<'a> {
    root: &'a Path,
}

impl Drop for Deputy<'_> {
    fn drop(&mut self) {
        let mut roots = roots();
        roots
            .iter()
            .position(|root| root == self.root)
            .map(|at| roots.swap_remove(at));
    }
}

/// The command's right to read a file is on its inode. So after the rename, the old inode takes the new content
/// and is renamed back. The name holds a whole file at every moment.
fn save(from: &(OwnedFd, &OsStr), (dir, name): &(OwnedFd, &OsStr)) -> Result<(), Errno> {
    let kept = format!(
        ".ringfence-{}",
        crate::random_name().map_err(|_| Errno::IO)?
    );
    let is_kept = rustix::fs::linkat(dir, *name, dir, &kept, AtFlags::empty()).is_ok();
    let refill = || {
        let open = |name: &OsStr, flags| {
            open_plain(dir, name, flags | OFlags::NONBLOCK | OFlags::CLOEXEC, 0)
                .ok()
                .map(File::from)
        };
        let (mut new, mut old) = (
            open(name, OFlags::RDONLY)?,
            open(kept.as_ref(), OFlags::WRONLY)?,
        );
        let found = new
            .metadata()
            .ok()
            .filter(|found| found.is_file() && found.len() <= MAX_SAVED)?;
        old.metadata()
            .ok()
            .filter(|old| old.is_file() && old.nlink() == 1)?;
        old.set_len(0)
            .and_then(|()| std::io::copy(&mut new, &mut old))
            .ok()?;
        old.set_permissions(found.permissions())
            .and_then(|()| old.sync_data())
            .ok()?;
        rustix::fs::renameat(dir, &kept, dir, *name).ok()
    };
    let renamed = rustix::fs::renameat(&from.0, from.1, dir, *name);
    if is_kept && renamed.ok().and_then(|()| refill()).is_none() {
        let _ = rustix::fs::unlinkat(dir, &kept, AtFlags::empty());
    }
    renamed
}

fn kind_of(file: &OwnedFd) -> Result<FileType, Errno> {
    Ok(FileType::from_raw_mode(rustix::fs::fstat(file)?.st_mode))
}

impl<'a> Deputy<'a> {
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

    fn enter<'s>(&self, PathAt { dir, name }: &'s PathAt) -> Result<(OwnedFd, &'s OsStr), Errno> {
        let path = dir.join(name);
        let is_plain = path
            .components()
            .skip(1)
            .all(|part| matches!(part, Component::Normal(_)));
        if !(is_plain
            && name.components().count() == 1
            && roots().iter().any(|root| path.starts_with(root)))
        {
            return Err(Errno::ACCESS);
        }
        Ok((
            open_resolved(dir, OFlags::PATH | OFlags::DIRECTORY)?,
            name.as_os_str(),
        ))
    }

    fn perform(&self, deed: &FsOp) -> Result<Option<OwnedFd>, Errno> {
        let pin = |(dir, name): &(OwnedFd, &OsStr)| {
            open_plain(
                dir,
                *name,
                OFlags::PATH | OFlags::NOFOLLOW | OFlags::CLOEXEC,
                0,
            )
        };
        match deed {
            &FsOp::Open {
                ref at,
                flags,
                mode,
            } => {
                let ((dir, name), flags) = (self.enter(at)?, OFlags::from_bits_retain(flags));
                let file = open_plain(
                    dir,
                    name,
                    flags | OFlags::NONBLOCK | OFlags::NOCTTY | OFlags::CLOEXEC,
                    mode,
                )?;
                rustix::fs::fcntl_setfl(&file, flags)?;
                return if kind_of(&file)?.is_file() {
                    Ok(Some(file))
                } else {
                    Err(Errno::ACCESS)
                };
            }
            FsOp::Make { at, node } => self.enter(at).and_then(|(dir, name)| node.make(&dir, name)),
            FsOp::Remove { at, flags } => {
                let (dir, name) = self.enter(at)?;
                rustix::fs::unlinkat(dir, name, AtFlags::from_bits_retain(*flags))
            }
            FsOp::Rename { from, to, flags } => {
                let (from, to) = (self.enter(from)?, self.enter(to)?);
                rustix::fs::renameat_with(
                    from.0,
                    from.1,
                    to.0,
                    to.1,
                    RenameFlags::from_bits_retain(*flags),
                )
            }
            FsOp::Save { from, to } => save(&self.enter(from)?, &self.enter(to)?),
            FsOp::Link { from, to } => {
                let (from, to) = (self.enter(from)?, self.enter(to)?);
                rustix::fs::linkat(from.0, from.1, to.0, to.1, AtFlags::empty())
            }
            FsOp::Change { at, change } => {
                let handle = pin(&self.enter(at)?)?;
                change.apply(&handle, kind_of(&handle)?)
            }
        }
        .map(|()| None)
    }
}
