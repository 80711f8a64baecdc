//! The one path resolver. It walks a path as the caller's kernel would, and ends up *holding* the
//! directory or object, so that what is judged is what is acted on.

use std::ffi::{OsStr, OsString};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Component, Path, PathBuf};

use ringfence_base::paths::MAX_LINKS;
use rustix::fs::{AtFlags, Dir, FileType, MemfdFlags, Mode, OFlags, ResolveFlags, StatxFlags};
use rustix::io::Errno;

use super::caller::Status;
use super::calls::{At, Subject};
use super::{Request, Result, Stop};

pub const HANDLE: OFlags = OFlags::PATH.union(OFlags::CLOEXEC);
pub const DIRECTORY: OFlags = HANDLE.union(OFlags::DIRECTORY);

/// Opens `path` without following any symlink. With `O_PATH | O_NOFOLLOW`, a last one is itself opened.
pub fn open_plain(
    dir: impl AsFd,
    path: impl rustix::path::Arg,
    flags: OFlags,
    mode: u32,
) -> Result<OwnedFd, Errno> {
    rustix::fs::openat2(
        dir,
        path,
        flags,
        Mode::from_raw_mode(mode),
        ResolveFlags::NO_SYMLINKS,
    )
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Inode {
    device: (u32, u32),
    pub number: u64,
    /// Tells a file from an earlier one that had its number.
    born: (i64, u32),
}

#[derive(Clone, Copy, Debug)]
pub struct Found {
    pub kind: FileType,
    pub mode: u32,
    pub inode: Inode,
    pub deleted: bool,
    /// How many names it has.
    pub links: u32,
}

impl Found {
    /// An empty `name` means `dir` itself.
    pub fn at(dir: impl AsFd, name: impl rustix::path::Arg) -> Result<Option<Self>, Errno> {
        let wanted = StatxFlags::TYPE
            | StatxFlags::MODE
            | StatxFlags::NLINK
            | StatxFlags::INO
            | StatxFlags::BTIME;
        let stat = match rustix::fs::statx(
            dir,
            name,
            AtFlags::SYMLINK_NOFOLLOW | AtFlags::EMPTY_PATH,
            wanted,
        ) {
            Err(Errno::NOENT) => return Ok(None),
            stat => stat?,
        };
        let (device, born) = (
            (stat.stx_dev_major, stat.stx_dev_minor),
            (stat.stx_btime.tv_sec, stat.stx_btime.tv_nsec),
        );
        Ok(Some(Self {
            kind: FileType::from_raw_mode(stat.stx_mode.into()),
            mode: u32::from(stat.stx_mode) & 0o7777,
            inode: Inode {
                device,
                number: stat.stx_ino,
                born,
            },
            deleted: stat.stx_nlink == 0,
            links: stat.stx_nlink,
        }))
    }

    pub fn of(fd: impl AsFd) -> Result<Self, Errno> {
        Self::at(fd, c"")?.ok_or(Errno::NOENT)
    }
}

/// What every look-up starts from.
pub struct Anchors {
    pub root: OwnedFd,
    /// `/proc/self/fd`.
    descriptors: OwnedFd,
    proc_device: (u32, u32),
    memfd_device: (u32, u32),
}

impl Anchors {
    pub fn open() -> Result<Self, Errno> {
        // Process ids from the kernel must mean the same in `/proc`.
        if rustix::fs::readlink(c"/proc/self", Vec::new())?.to_bytes()
            != rustix::process::getpid()
                .as_raw_pid()
                .to_string()
                .as_bytes()
        {
            return Err(Errno::SRCH);
        }
        let descriptors = rustix::fs::open(c"/proc/self/fd", DIRECTORY, Mode::empty())?;
        Ok(Self {
            root: rustix::fs::open(c"/", DIRECTORY, Mode::empty())?,
            proc_device: Found::of(&descriptors)?.inode.device,
            memfd_device: Found::of(rustix::fs::memfd_create(c"", MemfdFlags::CLOEXEC)?)?
                .inode
                .device,
            descriptors,
        })
    }

    /// A directory and a name that lead to `fd` and nothing else.
    pub fn name_of(&self, fd: &impl AsFd) -> (BorrowedFd<'_>, rustix::path::DecInt) {
        (
            self.descriptors.as_fd(),
            rustix::path::DecInt::new(fd.as_fd().as_raw_fd()),
        )
    }

    pub fn reopen(&self, fd: impl AsFd, flags: OFlags) -> Result<OwnedFd, Errno> {
        let (dir, name) = self.name_of(&fd);
        rustix::fs::openat(dir, name, flags | OFlags::CLOEXEC, Mode::empty())
    }

    /// Where `fd` is now, or was when it was deleted.
    pub fn path_of(&self, fd: BorrowedFd<'_>) -> Result<PathBuf, Errno> {
        let (dir, name) = self.name_of(&fd);
        let mut path = match rustix::fs::readlinkat(dir, name, Vec::new()) {
            Err(Errno::NAMETOOLONG) => return self.long_path_of(fd),
            path => path?.into_bytes(),
        };
        if let Some(shorter) = path.strip_suffix(b" (deleted)") {
            // It may be the real name; then that name leads back to this very file.
            let found = Found::of(fd)?;
            if Found::at(&self.root, path.as_slice())?
                .is_none_or(|named| named.inode != found.inode)
            {
                path.truncate(shorter.len());
            }
        }
        Ok(OsString::from_vec(path).into())
    }

    /// The kernel spells out at most one page, but lets a process descend further. Climb back.
    fn long_path_of(&self, fd: BorrowedFd<'_>) -> Result<PathBuf, Errno> {
        let mut names = Vec::new();
        let mut here = open_plain(fd, c".", DIRECTORY, 0).map_err(|_| Errno::NAMETOOLONG)?;
        loop {
            let inode = Found::of(&here)?.inode;
            here = open_plain(
                &here,
                c"..",
                OFlags::RDONLY | OFlags::DIRECTORY | OFlags::CLOEXEC,
                0,
            )?;
            let is_it = |name: &std::ffi::CStr| {
                Found::at(&here, name)
                    .is_ok_and(|found| found.is_some_and(|found| found.inode == inode))
            };
            let entry = Dir::read_from(&here)?
                .flatten()
                .find(|entry| is_it(entry.file_name()))
                .ok_or(Errno::NOENT)?;
            names.push(OsStr::from_bytes(entry.file_name().to_bytes()).to_owned());
            let (dir, name) = self.name_of(&here);
            if rustix::fs::readlinkat(dir, name, Vec::new()) != Err(Errno::NAMETOOLONG) {
                return Ok(self
                    .path_of(here.as_fd())?
                    .join(names.iter().rev().collect::<PathBuf>()));
            }
        }
    }

    fn object(&self, fd: OwnedFd) -> Result<Target, Errno> {
        let (path, found) = (self.path_of(fd.as_fd())?, Some(Found::of(&fd)?));
        Ok(Target {
            fd,
            name: None,
            path,
            found,
            absence: Errno::NOENT,
            links: Vec::new(),
            slash: false,
        })
    }

    /// Pipes, sockets and memory files lie in no directory.
    pub fn is_anonymous(&self, target: &Target) -> bool {
        !target.path.is_absolute()
            || target.found.is_some_and(|found| {
                found.deleted
                    && found.inode.device == self.memfd_device
                    && target.path.parent() == Some(Path::new("/"))
            })
    }

    /// Whether something found in `dir` belongs to a procfs other than the one at `/proc`.
    pub fn is_stray_proc(&self, dir: impl AsFd, path: &Path, found: Found) -> Result<bool, Errno> {
        let is_proc = found.inode.device == self.proc_device
            || (found.inode.device.0 == 0
                && rustix::fs::fstatfs(dir)?.f_type == rustix::fs::PROC_SUPER_MAGIC);
        Ok(is_proc && !path.starts_with("/proc"))
    }
}

/// Where a path led.
pub struct Target {
    /// The directory that holds `name`, or without a name the object itself.
    pub fd: OwnedFd,
    pub name: Option<OsString>,
    /// Absolute and free of symlinks.
    pub path: PathBuf,
    pub found: Option<Found>,
    /// Why nothing was found, if nothing was.
    pub absence: Errno,
    /// The symlinks that were followed.
    pub links: Vec<PathBuf>,
    /// The path ended in a slash.
    pub slash: bool,
}

impl Target {
    /// The name to give the kernel, which then applies its own rules on trailing slashes.
    pub fn entry(&self) -> OsString {
        let mut name = self.name.clone().unwrap_or_else(|| ".".into());
        name.push(if self.slash { "/" } else { "" });
        name
    }

    pub fn existing(&self) -> Result<Found, Errno> {
        self.found.ok_or(self.absence)
    }

    pub fn is(&self, kind: FileType) -> bool {
        self.found.is_some_and(|found| found.kind == kind)
    }

    /// A handle on the object itself.
    pub fn pin(&self) -> Result<OwnedFd, Errno> {
        match &self.name {
            Some(name) => open_plain(&self.fd, name, HANDLE | OFlags::NOFOLLOW, 0),
            None => rustix::io::fcntl_dupfd_cloexec(&self.fd, 0),
        }
    }

    /// Whether the last component was `.` or `..`, on which no entry can be made or removed.
    pub fn is_dots(&self) -> bool {
        self.name
            .as_ref()
            .is_none_or(|name| name == "." || name == "..")
    }
}

/// What to do with a symlink in the last place.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Last {
    Follow,
    /// Follow it only before a trailing slash, as `lstat` does.
    Keep,
    /// Never follow it: the call is about the entry.
    Entry,
}

/// Exact, because no symlink was crossed and the lock keeps directories from moving.
fn extend(path: &mut PathBuf, by: &[u8]) {
    for component in Path::new(OsStr::from_bytes(by)).components() {
        match component {
            Component::ParentDir => drop(path.pop()),
            Component::CurDir => {}
            other => path.push(other),
        }
    }
}

/// Splits into the directories, the last name, and whether slashes follow it.
fn split(path: &[u8]) -> (&[u8], &[u8], bool) {
    let end = path
        .iter()
        .rposition(|&byte| byte != b'/')
        .map_or(0, |last| last + 1);
    let start = path[..end]
        .iter()
        .rposition(|&byte| byte == b'/')
        .map_or(0, |slash| slash + 1);
    if end == 0 {
        (path, b".", false)
    } else {
        (&path[..start], &path[start..end], end < path.len())
    }
}

fn relative(path: &[u8]) -> Vec<u8> {
    path.iter()
        .copied()
        .skip_while(|&byte| byte == b'/')
        .collect()
}

/// What a walk depends on besides the file system.
pub trait Viewpoint {
    type Error: From<Errno>;

    /// Where a relative path starts.
    fn start(&self, dir: i32) -> Result<OwnedFd, Self::Error>;

    fn failure(&self, errno: Errno, path: &Path) -> Self::Error;

    /// The text of a symlink as the caller would see it. `None` for one of a process's magic links.
    fn link_text(
        &self,
        dir: &OwnedFd,
        name: &[u8],
        path: &Path,
    ) -> Result<Option<Vec<u8>>, Self::Error>;

    fn walk(&self, anchors: &Anchors, at: &At, last: Last) -> Result<Target, Self::Error> {
        if at.path.is_empty() {
            return Err(Errno::NOENT.into());
        }
        // `None` stands for the root directory.
        let (mut dir, mut path) = (None, PathBuf::from("/"));
        if at.path[0] != b'/' {
            let start = self.start(at.dir)?;
            path = anchors.path_of(start.as_fd())?;
            dir = Some(start);
        }
        let (mut pending, mut links) = (at.path.clone(), Vec::new());
        loop {
            let start = dir.as_ref().unwrap_or(&anchors.root);
            let (parents, mut name, slash) = split(&pending);
            let mut rest: Option<&[u8]> = None;
            let holder = match (parents.is_empty(), dir.is_some()) {
                (true, true) => dir.take().ok_or(Errno::BADF),
                _ => open_plain(
                    start,
                    if parents.is_empty() { b"." } else { parents },
                    DIRECTORY,
                    0,
                ),
            };
            let holder = match holder {
                Ok(holder) => {
                    extend(&mut path, parents);
                    holder
                }
                // There is a symlink among the parents, so take one name at a time. The same goes for a
                // remainder that symlinks have made longer than the kernel takes in one piece.
                Err(errno)
                    if errno == Errno::LOOP
                        || (errno == Errno::NAMETOOLONG && !links.is_empty()) =>
                {
                    let skipped = pending.iter().take_while(|&&byte| byte == b'/').count();
                    let length = pending[skipped..]
                        .iter()
                        .take_while(|&&byte| byte != b'/')
                        .count();
                    (name, rest) = (
                        &pending[skipped..][..length],
                        Some(&pending[skipped + length..]),
                    );
                    extend(&mut path, &pending[..skipped]);
                    let start = dir
                        .as_ref()
                        .filter(|_| skipped == 0)
                        .unwrap_or(&anchors.root);
                    rustix::io::fcntl_dupfd_cloexec(start, 0)?
                }
                Err(errno) => {
                    extend(&mut path, &pending);
                    return Err(self.failure(errno, &path));
                }
            };
            extend(&mut path, name);
            let (found, absence) = match Found::at(&holder, name) {
                // A call on two paths finds both directories before it looks at either name.
                Err(Errno::NAMETOOLONG) if last == Last::Entry && rest.is_none() => {
                    (None, Errno::NAMETOOLONG)
                }
                found => (
                    found.map_err(|errno| self.failure(errno, &path))?,
                    Errno::NOENT,
                ),
            };
            let is_link = found.is_some_and(|found| found.kind == FileType::Symlink);
            let follows = rest.is_some() || last == Last::Follow || (last == Last::Keep && slash);

            if let Some(found) = found.filter(|_| is_link && follows) {
                if links.len() == MAX_LINKS || anchors.is_stray_proc(&holder, &path, found)? {
                    return Err(Errno::LOOP.into());
                }
                links.push(path.clone());
                let tail = rest.unwrap_or(if slash { b"/" } else { b"" });
                if let Some(text) = self.link_text(&holder, name, &path)? {
                    path.pop();
                    (dir, pending) = (Some(holder), [&text, tail].concat());
                    continue;
                }
                // A link in `/proc/PID` leads to an object, not to a name.
                let object =
                    anchors.object(rustix::fs::openat(&holder, name, HANDLE, Mode::empty())?)?;
                if tail.is_empty() {
                    return Ok(Target { links, ..object });
                }
                (dir, path, pending) = (Some(object.fd), object.path, relative(tail));
            } else if let Some(rest) = rest {
                dir = Some(open_plain(&holder, name, DIRECTORY, 0)?);
                pending = relative(rest);
            } else if slash
                && last != Last::Entry
                && found.is_some_and(|found| !found.kind.is_dir())
            {
                return Err(Errno::NOTDIR.into());
            } else {
                let name = Some(OsStr::from_bytes(name).to_owned());
                return Ok(Target {
                    fd: holder,
                    name,
                    path,
                    found,
                    absence,
                    links,
                    slash,
                });
            }
        }
    }
}

impl Request<'_> {
    pub(super) fn object(&self, fd: OwnedFd) -> Result<Target> {
        Ok(self.gate.anchors.object(fd)?)
    }

    pub(super) fn locate(&self, subject: &Subject) -> Result<Target> {
        match subject {
            Subject::Path { at, follow } => {
                self.resolve(at, if *follow { Last::Follow } else { Last::Keep })
            }
            Subject::Descriptor { fd, .. } => self.object(self.descriptor(*fd)?),
        }
    }

    pub(super) fn resolve(&self, at: &At, last: Last) -> Result<Target> {
        self.walk(&self.gate.anchors, at, last)
    }
}

impl Viewpoint for Request<'_> {
    type Error = Stop;

    fn start(&self, dir: i32) -> Result<OwnedFd> {
        Ok(self.descriptor(dir)?)
    }

    fn failure(&self, errno: Errno, path: &Path) -> Stop {
        self.explain_hidden(errno, path)
    }

    fn link_text(&self, dir: &OwnedFd, name: &[u8], path: &Path) -> Result<Option<Vec<u8>>> {
        let thread = self.call.thread;
        let process = || Status::of(thread).map(|status| status.process.as_raw_pid());
        let text = match path.as_os_str().as_bytes() {
            b"/proc/self" => process()?.to_string(),
            b"/proc/thread-self" => format!("{}/task/{}", process()?, thread.as_raw_pid()),
            _ if super::isolation::process_in(path).is_some() => {
                return self.check_process_entry(path).map(|()| None);
            }
            _ => {
                return Ok(Some(
                    rustix::fs::readlinkat(dir, name, Vec::new())?.into_bytes(),
                ));
            }
        };
        Ok(Some(text.into_bytes()))
    }
}
