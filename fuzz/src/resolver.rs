//! The gate's path resolver, against the kernel's.

use std::ffi::OsStr;
use std::fs;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::symlink;
use std::path::Path;

use ringfence_sandbox::resolver::{Anchors, At, CallerView, LastComponent};
use rustix::fs::{Mode, OFlags};
use rustix::io::Errno;

use crate::{Check, fields};

const LINKS: [&str; 3] = ["x", "a/y", "a/b/z"];
const PATH_MAX: usize = 4096;

/// A process in this directory.
struct WorkingDirectory(OwnedFd);

impl CallerView for WorkingDirectory {
    type Error = Errno;

    fn start(&self, _: i32) -> Result<OwnedFd, Errno> {
        rustix::io::dup(&self.0)
    }

    fn failure(&self, errno: Errno, _: &Path) -> Errno {
        errno
    }

    fn link_text(&self, dir: &OwnedFd, name: &[u8], _: &Path) -> Result<Option<Vec<u8>>, Errno> {
        Ok(Some(
            rustix::fs::readlinkat(dir, name, Vec::new())?.into_bytes(),
        ))
    }
}

/// Turns a line into a path, dropping the bytes that name nothing in the tree.
/// `R` is its root, `N` the longest name, and `D` 500 times `./`.
fn expand_path(line: &[u8], root: &Path) -> Vec<u8> {
    let parts = line.iter().map(|&byte| match byte {
        b'R' => root.as_os_str().as_bytes().to_vec(),
        b'N' => vec![b'n'; 255],
        b'D' => b"./".repeat(500),
        _ if b"abfxyz./".contains(&byte) => vec![byte],
        _ => Vec::new(),
    });
    parts.flatten().take(PATH_MAX - 1).collect()
}

/// The lines are a path and the targets of three links.
pub fn resolver(root: &Path) -> Check {
    fs::create_dir_all(root.join("a/b").join("n".repeat(255))).unwrap();
    for file in ["f", "a/f", "a/b/f"] {
        fs::write(root.join(file), "").unwrap();
    }
    let process = WorkingDirectory(rustix::fs::open(root, OFlags::PATH, Mode::empty()).unwrap());
    let (anchors, root) = (Anchors::open().unwrap(), root.to_owned());
    Box::new(move |input| {
        let [path, targets @ ..] = fields::<4>(input, b'\n').map(|line| expand_path(line, &root));
        for (link, target) in LINKS.map(|link| root.join(link)).iter().zip(&targets) {
            let _ = fs::remove_file(link);
            assert!(target.is_empty() || symlink(OsStr::from_bytes(target), link).is_ok());
        }
        let at = At { dir: 0, path };
        let identity = |fd: OwnedFd| {
            let stat = rustix::fs::fstat(&fd).unwrap();
            (anchors.path_of(fd.as_fd()).unwrap(), stat.st_ino)
        };
        for (last, flags) in [
            (LastComponent::Follow, OFlags::empty()),
            (LastComponent::Keep, OFlags::NOFOLLOW),
        ] {
            let ours = process.walk(&anchors, &at, last).and_then(|target| {
                let number = target.existing()?.inode.number;
                assert_eq!(
                    identity(target.open_handle()?),
                    (target.path.clone(), number)
                );
                Ok((target.path, number))
            });
            let open = || {
                rustix::fs::openat(
                    &process.0,
                    &at.path[..],
                    OFlags::PATH | flags,
                    Mode::empty(),
                )
            };
            // The kernel counts links twice if a mount anywhere makes it start again.
            let kernels = open().or_else(|_| open()).map(identity);
            assert_eq!(ours, kernels);
        }
        // A call on an entry, made on what was resolved, meets what the same call on the path would.
        let ours = process
            .walk(&anchors, &at, LastComponent::Entry)
            .and_then(|target| rustix::fs::readlinkat(&target.fd, target.entry(), Vec::new()));
        if !at.path.is_empty() && !at.path.ends_with(b"/") {
            assert_eq!(
                ours,
                rustix::fs::readlinkat(&process.0, &at.path[..], Vec::new())
            );
        }
    })
}
