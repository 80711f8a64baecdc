//! Makes a change to a file once it has been allowed: directly, or through the `grant_worker` of an approval.

use std::ffi::OsStr;
use std::os::fd::OwnedFd;
use std::path::PathBuf;

use ringfence_base::text::lossless;
use rustix::fs::{
    AtFlags, CWD, FileType, Gid, Mode, OFlags, RenameFlags, Timespec, Timestamps, Uid, XattrFlags,
};
use rustix::io::Errno;
use serde::{Deserialize, Serialize};

use crate::linux::gate::resolve::{Target, open_plain};
use crate::linux::gate::{Request, descriptor_path};

/// What `mkdir`, `mknod` or `symlink` makes, with its mode or its target.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Node {
    Directory(u32),
    Special(u32),
    Symlink(Vec<u8>),
}

/// A change to an existing file.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Change {
    Size(i64),
    Mode(u32),
    /// The user and the group. `u32::MAX` leaves one as it is.
    Owner(u32, u32),
    /// The times of last access and modification, each in seconds and nanoseconds.
    Times([(i64, i64); 2]),
    SetXattr {
        name: Vec<u8>,
        value: Vec<u8>,
        flags: u32,
    },
    RemoveXattr(Vec<u8>),
}

/// An entry of a directory, whose path is free of symlinks.
#[derive(Serialize, Deserialize)]
pub struct PathAt {
    #[serde(with = "lossless")]
    pub dir: PathBuf,
    #[serde(with = "lossless")]
    pub name: PathBuf,
}

/// A request to a grant's worker. It answers each with an error number or none, and `Open` also with the file.
#[derive(Serialize, Deserialize)]
pub enum FsOp {
    Open {
        at: PathAt,
        flags: u32,
        mode: u32,
    },
    Make {
        at: PathAt,
        node: Node,
    },
    Remove {
        at: PathAt,
        flags: u32,
    },
    Rename {
        from: PathAt,
        to: PathAt,
        flags: u32,
    },
    /// Renames one plain file over another, whose inode is to stay.
    Save {
        from: PathAt,
        to: PathAt,
    },
    Link {
        from: PathAt,
        to: PathAt,
    },
    Change {
        at: PathAt,
        change: Change,
    },
}

impl Node {
    pub fn make(&self, dir: &OwnedFd, name: &OsStr) -> Result<(), Errno> {
        match *self {
            Self::Directory(mode) => rustix::fs::mkdirat(dir, name, Mode::from_raw_mode(mode)),
            Self::Special(mode) => {
                let kind = if mode & 0o170_000 == 0 {
                    FileType::RegularFile
                } else {
                    FileType::from_raw_mode(mode)
                };
                rustix::fs::mknodat(dir, name, kind, Mode::from_raw_mode(mode), 0)
            }
            Self::Symlink(ref text) => rustix::fs::symlinkat(text.as_slice(), dir, name),
        }
    }
}

impl Change {
    /// `handle` may be an `O_PATH` descriptor, so each call names the file through `/proc/self/fd`.
    pub fn apply(&self, handle: &OwnedFd, kind: FileType) -> Result<(), Errno> {
        let path = descriptor_path(handle);
        match *self {
            Self::Size(size) => {
                let file = rustix::fs::open(
                    path,
                    OFlags::WRONLY | OFlags::NONBLOCK | OFlags::CLOEXEC,
                    Mode::empty(),
                )?;
                rustix::fs::ftruncate(file, size as u64)
            }
            Self::Mode(_) if kind == FileType::Symlink => Err(Errno::OPNOTSUPP),
            Self::Mode(mode) => rustix::fs::chmod(path, Mode::from_raw_mode(mode)),
            Self::Owner(user, group) => {
                let unless_unchanged = |id| if id == u32::MAX { None } else { Some(id) };
                rustix::fs::chown(
                    path,
                    unless_unchanged(user).map(Uid::from_raw),
                    unless_unchanged(group).map(Gid::from_raw),
                )
            }
            Self::Times(times) => {
                let [last_access, last_modification] =
                    times.map(|(tv_sec, tv_nsec)| Timespec { tv_sec, tv_nsec });
                rustix::fs::utimensat(
                    CWD,
                    path,
                    &Timestamps {
                        last_access,
                        last_modification,
                    },
                    AtFlags::empty(),
                )
            }
            Self::SetXattr {
                ref name,
                ref value,
                flags,
            } => rustix::fs::setxattr(
                path,
                name.as_slice(),
                value,
                XattrFlags::from_bits_retain(flags),
            ),
            Self::RemoveXattr(ref name) => rustix::fs::removexattr(path, name.as_slice()),
        }
    }
}

/// A name for a file that is about to be renamed over another.
pub fn temporary_name() -> String {
    format!(".ringfence-{}", ringfence_base::random::name())
}

fn path_at(target: &Target) -> PathAt {
    let name = if target.is_dots() {
        target.path.file_name().unwrap_or_default().into()
    } else {
        target.entry()
    };
    PathAt {
        dir: target.path.parent().unwrap_or(&target.path).into(),
        name: name.into(),
    }
}

/// Each of these has been decided already.
impl Request<'_> {
    pub fn open_to_change(
        &self,
        target: &Target,
        flags: OFlags,
        mode: u32,
    ) -> Result<OwnedFd, Errno> {
        let Some(grant) = self.grant_for(target) else {
            return self.open_directly(target, flags, mode);
        };
        if flags.contains(OFlags::TMPFILE) {
            // A grant's worker opens only named files. Programs fall back to a named file.
            return Err(Errno::OPNOTSUPP);
        }
        let fs_op = FsOp::Open {
            at: path_at(target),
            flags: flags.bits(),
            mode: mode & !self.umask()?,
        };
        grant.perform(&fs_op)?.ok_or(Errno::MFILE)
    }

    pub fn open_directly(
        &self,
        target: &Target,
        flags: OFlags,
        mode: u32,
    ) -> Result<OwnedFd, Errno> {
        match &target.name {
            Some(name) => open_plain(&target.fd, name, flags, mode),
            None => self
                .gate
                .anchors
                .reopen(&target.fd, flags.difference(OFlags::CREATE)),
        }
    }

    pub fn make_node(&self, target: &Target, node: &Node) -> Result<(), Errno> {
        let Some(grant) = self.grant_for(target) else {
            return node.make(&target.fd, &target.entry());
        };
        let node = match *node {
            Node::Directory(mode) => Node::Directory(mode & !self.umask()?),
            Node::Special(mode) => Node::Special(mode & !self.umask()?),
            Node::Symlink(_) => node.clone(),
        };
        grant
            .perform(&FsOp::Make {
                at: path_at(target),
                node,
            })
            .map(drop)
    }

    pub fn unlink(&self, target: &Target, flags: AtFlags) -> Result<(), Errno> {
        match self.grant_for(target) {
            // The kernel refuses to remove `.` and `..`, so those need no worker.
            Some(grant) if !target.is_dots() => {
                let fs_op = FsOp::Remove {
                    at: path_at(target),
                    flags: flags.bits(),
                };
                grant.perform(&fs_op).map(drop)
            }
            _ => rustix::fs::unlinkat(&target.fd, target.entry(), flags),
        }
    }

    pub fn move_entry(&self, from: &Target, to: &Target, flags: RenameFlags) -> Result<(), Errno> {
        let Some(grant) = self.grant_for_both(from, to)? else {
            return rustix::fs::renameat_with(&from.fd, from.entry(), &to.fd, to.entry(), flags);
        };
        let is_save =
            flags.is_empty() && from.is(FileType::RegularFile) && to.is(FileType::RegularFile);
        let fs_op = if is_save && self.is_unreadable_if_new(&to.path) {
            FsOp::Save {
                from: path_at(from),
                to: path_at(to),
            }
        } else {
            FsOp::Rename {
                from: path_at(from),
                to: path_at(to),
                flags: flags.bits(),
            }
        };
        grant.perform(&fs_op).map(drop)
    }

    pub fn add_hard_link(&self, from: &Target, to: &Target) -> Result<(), Errno> {
        if let Some(grant) = self.grant_for_both(from, to)? {
            return grant
                .perform(&FsOp::Link {
                    from: path_at(from),
                    to: path_at(to),
                })
                .map(drop);
        }
        let source = from.open_handle()?;
        let (dir, name) = self.gate.anchors.name_of(&source);
        rustix::fs::linkat(dir, name, &to.fd, to.entry(), AtFlags::SYMLINK_FOLLOW)
    }

    pub fn apply_change(&self, target: &Target, change: &Change) -> Result<(), Errno> {
        match self.grant_for(target) {
            Some(grant) => grant
                .perform(&FsOp::Change {
                    at: path_at(target),
                    change: change.clone(),
                })
                .map(drop),
            None => change.apply(&target.open_handle()?, target.existing()?.kind),
        }
    }
}
