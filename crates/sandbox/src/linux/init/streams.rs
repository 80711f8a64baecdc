//! Keeps the command's standard streams from leading anywhere but to their data.

use std::os::fd::{BorrowedFd, OwnedFd};

use rustix::fs::{CWD, FileType, Mode, OFlags, SeekFrom};
use rustix::io::Errno;
use rustix::mount::{MountAttrFlags, OpenTreeFlags};
use rustix::termios::isatty;

use crate::channel::{Failure, Step};
use crate::linux::gate::descriptor_path;
use crate::streams::{all, replace};

/// An inherited descriptor belongs to the host's writable mount, through which its owner could change
/// the file's mode or times. Such streams are opened again through a read-only mount.
#[derive(Default)]
pub struct Streams {
    /// Each original, its stand-in, and the mount that must outlive that.
    reopened: Vec<(OwnedFd, OwnedFd, OwnedFd)>,
    null: Vec<BorrowedFd<'static>>,
}

impl Streams {
    /// Call it while the host's files are still in view.
    pub fn make_read_only(&mut self) {
        let user = rustix::process::geteuid().as_raw();
        for stream in all() {
            let (Ok(stat), Ok(flags)) =
                (rustix::fs::fstat(stream), rustix::fs::fcntl_getfl(stream))
            else {
                continue;
            };
            let exposed = match FileType::from_raw_mode(stat.st_mode) {
                FileType::RegularFile => flags & OFlags::ACCMODE == OFlags::RDONLY,
                FileType::CharacterDevice if stat.st_rdev == rustix::fs::makedev(1, 3) => {
                    self.null.extend((stat.st_uid == user).then_some(stream));
                    false
                }
                FileType::CharacterDevice | FileType::BlockDevice => !isatty(stream),
                _ => false,
            };
            // A file that has no name here, such as a deleted one, stays as it is.
            if exposed && stat.st_uid == user {
                self.reopened
                    .extend(reopen(stream, flags, (stat.st_dev, stat.st_ino)).ok());
            }
        }
    }

    /// Call it in the finished view.
    pub fn use_own_null(&self) -> Result<(), Failure> {
        let open = || rustix::fs::open("/dev/null", OFlags::RDWR | OFlags::CLOEXEC, Mode::empty());
        self.null
            .iter()
            .try_for_each(|&stream| replace(stream, open()?))
            .step("open /dev/null")
    }

    /// Lets go of init's copies, so that a peer sees the end of a pipe when the command closes it.
    pub fn release(&self) {
        if let Ok(nothing) =
            rustix::fs::open("/dev/null", OFlags::PATH | OFlags::CLOEXEC, Mode::empty())
        {
            all()
                .into_iter()
                .for_each(|stream| _ = replace(stream, &nothing));
        }
    }

    /// Whoever reads the file next goes on where the command stopped.
    pub fn finish(self) {
        for (original, stand_in, _) in &self.reopened {
            let _ = rustix::fs::tell(stand_in)
                .and_then(|offset| rustix::fs::seek(original, SeekFrom::Start(offset)));
        }
    }
}

fn reopen(
    stream: BorrowedFd<'_>,
    flags: OFlags,
    inode: (u64, u64),
) -> Result<(OwnedFd, OwnedFd, OwnedFd), Errno> {
    let path = rustix::fs::readlink(descriptor_path(&stream), Vec::new())?;
    let mount = rustix::mount::open_tree(
        CWD,
        path,
        OpenTreeFlags::OPEN_TREE_CLONE | OpenTreeFlags::OPEN_TREE_CLOEXEC,
    )?;
    ringfence_sys::mount::restrict(&mount, MountAttrFlags::MOUNT_ATTR_RDONLY, false)?;
    if rustix::fs::fstat(&mount).map(|stat| (stat.st_dev, stat.st_ino))? != inode {
        return Err(Errno::STALE);
    }
    let flags = flags & (OFlags::ACCMODE | OFlags::NONBLOCK) | OFlags::CLOEXEC | OFlags::NOCTTY;
    let stand_in = rustix::fs::open(descriptor_path(&mount), flags, Mode::empty())?;
    let _ = rustix::fs::tell(stream)
        .and_then(|offset| rustix::fs::seek(&stand_in, SeekFrom::Start(offset)));
    let original = rustix::io::fcntl_dupfd_cloexec(stream, 3)?;
    replace(stream, &stand_in)?;
    Ok((original, stand_in, mount))
}
