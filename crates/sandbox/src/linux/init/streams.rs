//! Keeps the command from changing, through its standard streams, the metadata of the host's files behind them.

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use rustix::fs::{CWD, FileType, Mode, OFlags, SeekFrom, Stat};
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
    reopened: Vec<Reopened>,
    /// The streams that are the host's `/dev/null`, if the user owns that, as root does.
    null: Vec<BorrowedFd<'static>>,
}

struct Reopened {
    original: OwnedFd,
    replacement: OwnedFd,
    /// The read-only mount through which `replacement` was opened, which must outlive it.
    _mount: OwnedFd,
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
                    if stat.st_uid == user {
                        self.null.push(stream);
                    }
                    false
                }
                FileType::CharacterDevice | FileType::BlockDevice => !isatty(stream),
                _ => false,
            };
            // A file that has no name here, such as a deleted one, stays as it is.
            if exposed
                && stat.st_uid == user
                && let Ok(reopened) = reopen(stream, flags, &stat)
            {
                self.reopened.push(reopened);
            }
        }
    }

    /// Replaces the host's `/dev/null` with the sandbox's read-only mount of it. Call it once the mounts are made.
    pub fn use_own_null(&self) -> Result<(), Failure> {
        for &stream in &self.null {
            let null = rustix::fs::open("/dev/null", OFlags::RDWR | OFlags::CLOEXEC, Mode::empty())
                .step("open /dev/null")?;
            replace(stream, null).step("open /dev/null")?;
        }
        Ok(())
    }

    /// Lets go of init's copies, so that a peer sees the end of a pipe when the command closes it.
    pub fn release(&self) {
        if let Ok(nothing) =
            rustix::fs::open("/dev/null", OFlags::PATH | OFlags::CLOEXEC, Mode::empty())
        {
            for stream in all() {
                let _ = replace(stream, &nothing);
            }
        }
    }

    /// Copies each file offset back, so that whoever reads the original next goes on where the command stopped.
    pub fn restore_offsets(self) {
        for stream in &self.reopened {
            copy_offset(&stream.replacement, &stream.original);
        }
    }
}

fn copy_offset(from: impl AsFd, to: impl AsFd) {
    if let Ok(offset) = rustix::fs::tell(from) {
        let _ = rustix::fs::seek(to, SeekFrom::Start(offset));
    }
}

fn reopen(stream: BorrowedFd<'_>, flags: OFlags, stat: &Stat) -> Result<Reopened, Errno> {
    let path = rustix::fs::readlink(descriptor_path(&stream), Vec::new())?;
    let mount = rustix::mount::open_tree(
        CWD,
        path,
        OpenTreeFlags::OPEN_TREE_CLONE | OpenTreeFlags::OPEN_TREE_CLOEXEC,
    )?;
    ringfence_sys::mount::restrict(&mount, MountAttrFlags::MOUNT_ATTR_RDONLY, false)?;
    // The path may have come to name another file since the stream was opened.
    let mounted = rustix::fs::fstat(&mount)?;
    if (mounted.st_dev, mounted.st_ino) != (stat.st_dev, stat.st_ino) {
        return Err(Errno::STALE);
    }
    let flags = flags & (OFlags::ACCMODE | OFlags::NONBLOCK) | OFlags::CLOEXEC | OFlags::NOCTTY;
    let replacement = rustix::fs::open(descriptor_path(&mount), flags, Mode::empty())?;
    copy_offset(stream, &replacement);
    let original = rustix::io::fcntl_dupfd_cloexec(stream, 3)?;
    replace(stream, &replacement)?;
    Ok(Reopened {
        original,
        replacement,
        _mount: mount,
    })
}
