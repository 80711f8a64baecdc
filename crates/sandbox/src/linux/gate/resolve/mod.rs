//! The one path resolver. It walks a path as the kernel would for the caller, and ends with a descriptor for the
//! directory or the file. The gate checks that and acts on it, so the path cannot change in between.

mod anchors;
mod target;

use std::ffi::OsStr;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path, PathBuf};

use ringfence_base::paths::MAX_LINKS;
use rustix::fs::{FileType, Mode, OFlags, ResolveFlags};
use rustix::io::Errno;

pub use self::anchors::Anchors;
pub use self::target::{Inode, Stat, Target};
use super::caller::Status;
use super::calls::{At, Subject};
use super::process::isolation::process_in;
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

/// What to do with a symlink in the last place.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum LastComponent {
    Follow,
    /// Follow it only before a trailing slash, as `lstat` does.
    Keep,
    /// Never follow it: the call is about the entry.
    Entry,
}

/// Appends `by`, and applies each `..` to the text. That is exact, because no symlink was crossed and the tree lock
/// keeps directories from moving.
fn extend(path: &mut PathBuf, by: &[u8]) {
    for component in Path::new(OsStr::from_bytes(by)).components() {
        match component {
            Component::ParentDir => drop(path.pop()),
            Component::CurDir => {}
            other => path.push(other),
        }
    }
}

/// A path, cut before its last component.
struct Split<'a> {
    parents: &'a [u8],
    name: &'a [u8],
    has_trailing_slash: bool,
}

fn split_last(path: &[u8]) -> Split<'_> {
    let Some(last) = path.iter().rposition(|&byte| byte != b'/') else {
        return Split {
            parents: path,
            name: b".",
            has_trailing_slash: false,
        };
    };
    let end = last + 1;
    let start = path[..end]
        .iter()
        .rposition(|&byte| byte == b'/')
        .map_or(0, |slash| slash + 1);
    Split {
        parents: &path[..start],
        name: &path[start..end],
        has_trailing_slash: end < path.len(),
    }
}

/// The next name that a walk looks at.
struct Step<'a> {
    /// The directory that holds it.
    dir: OwnedFd,
    name: &'a [u8],
    /// What follows it, unless it is the last component.
    rest: Option<&'a [u8]>,
}

/// Steps to the first component of `pending`, which starts from `dir` unless it is absolute.
fn first_step<'a>(
    anchors: &Anchors,
    dir: Option<&OwnedFd>,
    path: &mut PathBuf,
    pending: &'a [u8],
) -> Result<Step<'a>, Errno> {
    let (slashes, relative) =
        pending.split_at(pending.iter().take_while(|&&byte| byte == b'/').count());
    let (name, rest) = relative.split_at(relative.iter().take_while(|&&byte| byte != b'/').count());
    extend(path, slashes);
    let start = match dir {
        Some(dir) if slashes.is_empty() => dir,
        _ => &anchors.root,
    };
    Ok(Step {
        dir: rustix::io::fcntl_dupfd_cloexec(start, 0)?,
        name,
        rest: Some(rest),
    })
}

fn relative(path: &[u8]) -> Vec<u8> {
    path.iter()
        .copied()
        .skip_while(|&byte| byte == b'/')
        .collect()
}

/// What a walk depends on besides the file system: the caller's descriptors, and its view of `/proc`.
pub trait CallerView {
    type Error: From<Errno>;

    /// Where a relative path starts.
    fn start(&self, dir: i32) -> Result<OwnedFd, Self::Error>;

    /// The error for a look-up of `path` that has failed.
    fn failure(&self, errno: Errno, path: &Path) -> Self::Error;

    /// The text of a symlink as the caller would see it. `None` for one of a process's magic links.
    fn link_text(
        &self,
        dir: &OwnedFd,
        name: &[u8],
        path: &Path,
    ) -> Result<Option<Vec<u8>>, Self::Error>;

    fn walk(&self, anchors: &Anchors, at: &At, last: LastComponent) -> Result<Target, Self::Error> {
        if at.path.is_empty() {
            return Err(Errno::NOENT.into());
        }
        // `pending` is what is left to resolve. It starts from `dir`, where `None` is the root, whose path is `path`.
        let mut dir = None;
        let mut path = PathBuf::from("/");
        if at.path[0] != b'/' {
            let start = self.start(at.dir)?;
            path = anchors.path_of(start.as_fd())?;
            dir = Some(start);
        }
        let mut pending = at.path.clone();
        let mut links = Vec::new();
        loop {
            // Usually there is no symlink among the parents, and one system call opens them all.
            let Split {
                parents,
                name,
                has_trailing_slash: slash,
            } = split_last(&pending);
            let parent_dir = if !parents.is_empty() {
                open_plain(dir.as_ref().unwrap_or(&anchors.root), parents, DIRECTORY, 0)
            } else if let Some(dir) = dir.take() {
                Ok(dir)
            } else {
                open_plain(&anchors.root, c".", DIRECTORY, 0)
            };
            let Step {
                dir: holder,
                name,
                rest,
            } = match parent_dir {
                Ok(dir) => {
                    extend(&mut path, parents);
                    Step {
                        dir,
                        name,
                        rest: None,
                    }
                }
                // There is a symlink among the parents, so take one name at a time.
                Err(Errno::LOOP) => first_step(anchors, dir.as_ref(), &mut path, &pending)?,
                // Symlinks have made the remainder longer than the kernel takes in one piece.
                Err(Errno::NAMETOOLONG) if !links.is_empty() => {
                    first_step(anchors, dir.as_ref(), &mut path, &pending)?
                }
                Err(errno) => {
                    extend(&mut path, &pending);
                    return Err(self.failure(errno, &path));
                }
            };
            extend(&mut path, name);
            let (found, absence) = match Stat::at(&holder, name) {
                // A call on two paths finds both directories before it looks at either name.
                Err(Errno::NAMETOOLONG) if last == LastComponent::Entry && rest.is_none() => {
                    (None, Errno::NAMETOOLONG)
                }
                Err(errno) => return Err(self.failure(errno, &path)),
                Ok(found) => (found, Errno::NOENT),
            };
            let follows = rest.is_some()
                || last == LastComponent::Follow
                || (last == LastComponent::Keep && slash);

            if let Some(found) = found
                && found.kind == FileType::Symlink
                && follows
            {
                if links.len() == MAX_LINKS || anchors.is_other_procfs(&holder, &path, found)? {
                    return Err(Errno::LOOP.into());
                }
                links.push(path.clone());
                let tail = rest.unwrap_or(if slash { b"/" } else { b"" });
                if let Some(text) = self.link_text(&holder, name, &path)? {
                    path.pop();
                    dir = Some(holder);
                    pending = [&text, tail].concat();
                    continue;
                }
                // A link in `/proc/PID` leads to an object, not to a name.
                let object =
                    anchors.target_of(rustix::fs::openat(&holder, name, HANDLE, Mode::empty())?)?;
                if tail.is_empty() {
                    return Ok(Target { links, ..object });
                }
                dir = Some(object.fd);
                path = object.path;
                pending = relative(tail);
            } else if let Some(rest) = rest {
                dir = Some(open_plain(&holder, name, DIRECTORY, 0)?);
                pending = relative(rest);
            } else if slash
                && last != LastComponent::Entry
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
    pub fn locate(&self, subject: &Subject) -> Result<Target> {
        match subject {
            Subject::Path { at, follow } => self.resolve(
                at,
                if *follow {
                    LastComponent::Follow
                } else {
                    LastComponent::Keep
                },
            ),
            Subject::Descriptor { fd, .. } => {
                Ok(self.gate.anchors.target_of(self.descriptor(*fd)?)?)
            }
        }
    }

    pub fn resolve(&self, at: &At, last: LastComponent) -> Result<Target> {
        self.walk(&self.gate.anchors, at, last)
    }
}

impl CallerView for Request<'_> {
    type Error = Stop;

    fn start(&self, dir: i32) -> Result<OwnedFd> {
        Ok(self.descriptor(dir)?)
    }

    fn failure(&self, errno: Errno, path: &Path) -> Stop {
        self.refuse_if_masked(errno, path)
    }

    fn link_text(&self, dir: &OwnedFd, name: &[u8], path: &Path) -> Result<Option<Vec<u8>>> {
        let thread = self.call.thread;
        let process = || Status::of(thread).map(|status| status.process.as_raw_pid());
        let text = match path.as_os_str().as_bytes() {
            // The kernel would resolve these two to the gate's own process.
            b"/proc/self" => process()?.to_string(),
            b"/proc/thread-self" => format!("{}/task/{}", process()?, thread.as_raw_pid()),
            _ if process_in(path).is_some() => {
                self.check_process_entry(path)?;
                return Ok(None);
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
