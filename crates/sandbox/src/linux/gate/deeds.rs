//! The changes that the gate makes to files: itself, or through the deputy of an approval.

use std::ffi::OsStr;
use std::os::fd::OwnedFd;
use std::path::PathBuf;

use ringfence_base::text::lossless;
use rustix::fs::{
    AtFlags, CWD, FileType, Gid, Mode, OFlags, RenameFlags, Timespec, Timestamps, Uid, XattrFlags,
};
use rustix::io::Errno;
use serde::{Deserialize, Serialize};

use super::resolve::{Target, open_plain};
use super::{Request, descriptor_path};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Node {
    Directory(u32),
    Special(u32),
    Symlink(Vec<u8>),
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Change {
    Size(i64),
    Mode(u32),
    Owner(u32, u32),
    /// Seconds and nanoseconds.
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

/// The deputy answers each with an error number or none, and `Open` also with the file.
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
            Self::Owner(user, group) => rustix::fs::chown(
                path,
                (user != u32::MAX).then(|| Uid::from_raw(user)),
                (group != u32::MAX).then(|| Gid::from_raw(group)),
            ),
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

fn spot(target: &Target) -> PathAt {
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
    pub(super) fn open_to_change(
        &self,
        target: &Target,
        flags: OFlags,
        mode: u32,
    ) -> Result<OwnedFd, Errno> {
        let Some(grant) = self.grant_for(target) else {
            return self.open_directly(target, flags, mode);
        };
        if flags.contains(OFlags::TMPFILE) {
            // The deputy goes by names. Programs fall back to a named file.
            return Err(Errno::OPNOTSUPP);
        }
        let deed = FsOp::Open {
            at: spot(target),
            flags: flags.bits(),
            mode: mode & !self.umask()?,
        };
        grant.perform(&deed)?.ok_or(Errno::MFILE)
    }

    pub(super) fn open_directly(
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

    pub(super) fn make_node(&self, target: &Target, node: &Node) -> Result<(), Errno> {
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
                at: spot(target),
                node,
            })
            .map(drop)
    }

    pub(super) fn unlink(&self, target: &Target, flags: AtFlags) -> Result<(), Errno> {
        match self.grant_for(target).filter(|_| !target.is_dots()) {
            Some(grant) => grant
                .perform(&FsOp::Remove {
                    at: spot(target),
                    flags: flags.bits(),
                })
                .map(drop),
            None => rustix::fs::unlinkat(&target.fd, target.entry(), flags),
        }
    }

    pub(super) fn move_entry(
        &self,
        from: &Target,
        to: &Target,
        flags: RenameFlags,
    ) -> Result<(), Errno> {
        let is_save =
            flags.is_empty() && from.is(FileType::RegularFile) && to.is(FileType::RegularFile);
        match self.grant_for_both(from, to)? {
            Some(grant) if is_save && self.is_unreadable_if_new(&to.path) => grant
                .perform(&FsOp::Save {
                    from: spot(from),
                    to: spot(to),
                })
                .map(drop),
            Some(grant) => grant
                .perform(&FsOp::Rename {
                    from: spot(from),
                    to: spot(to),
                    flags: flags.bits(),
                })
                .map(drop),
            None => rustix::fs::renameat_with(&from.fd, from.entry(), &to.fd, to.entry(), flags),
        }
    }

    pub(super) fn add_name(&self, from: &Target, to: &Target) -> Result<(), Errno> {
        if let Some(grant) = self.grant_for_both(from, to)? {
            return grant
                .perform(&FsOp::Link {
                    from: spot(from),
                    to: spot(to),
                })
                .map(drop);
        }
        let source = from.pin()?;
        let (dir, name) = self.gate.anchors.name_of(&source);
        rustix::fs::linkat(dir, name, &to.fd, to.entry(), AtFlags::SYMLINK_FOLLOW)
    }

    pub(super) fn alter(&self, target: &Target, change: &Change) -> Result<(), Errno> {
        match self.grant_for(target) {
            Some(grant) => grant
                .perform(&FsOp::Change {
                    at: spot(target),
                    change: change.clone(),
                })
                .map(drop),
            None => change.apply(&target.pin()?, target.existing()?.kind),
        }
    }
}
