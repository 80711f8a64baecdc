//! Makes the mounts of a plan, in init's own copy of the host's mount tree.
//!
//! It uses the kernel's descriptor-based mount calls, and opens each path without following symlinks, so that a
//! link that is planted meanwhile cannot redirect a mount.

use std::collections::HashMap;
use std::os::fd::{AsFd, OwnedFd};
use std::path::Path;

use ringfence_base::text::escaped;
use ringfence_policy::caches::Layer;
use ringfence_sys::mount::restrict;
use rustix::fs::{CWD, FileType, Mode, OFlags, ResolveFlags};
use rustix::io::Errno;
use rustix::mount::{
    FsMountFlags, FsOpenFlags, MountAttrFlags, MoveMountFlags, OpenTreeFlags, UnmountFlags,
};

use crate::Part;
use crate::channel::{Failure, Step};
use crate::linux::gate::descriptor_path;
use crate::linux::host::StepRequiring;
use crate::linux::landlock::open_resolved;
use crate::linux::plan::{Mount, MountSource, View};

const READ_ONLY: MountAttrFlags = MountAttrFlags::MOUNT_ATTR_RDONLY;
const NO_SUID: MountAttrFlags = MountAttrFlags::MOUNT_ATTR_NOSUID;
const NO_SUID_OR_DEV: MountAttrFlags = NO_SUID.union(MountAttrFlags::MOUNT_ATTR_NODEV);

/// `overlay_work_dir` is an empty directory beside the package caches, if there are any.
pub fn build(view: &View, overlay_work_dir: Option<&Path>) -> Result<(), Failure> {
    let host_root = open_resolved(Path::new("/"), OFlags::PATH).step("open the root directory")?;
    restrict(&host_root, NO_SUID, true).step_requiring(Part::Namespaces, "take over the mounts")?;
    // Take every source first: the mounts to come hide some, and make the rest read-only.
    let sources = view
        .mounts
        .iter()
        .map(|mount| detached_mount(mount, overlay_work_dir))
        .collect::<Result<Vec<_>, _>>()?;
    let mut builder = Builder {
        root: host_root,
        tmpfs_mounts: HashMap::new(),
        masks: None,
        texts: None,
        mounted: 0,
    };

    let umask = rustix::process::umask(Mode::empty());
    let mut order: Vec<_> = view.mounts.iter().zip(sources).collect();
    // `/dev` goes right after `/`, because the masks and texts are files in its tmpfs.
    order.sort_by_key(|(mount, _)| mount.path.parent().is_some() && mount.path != *"/dev");
    for (mount, source) in order {
        builder
            .add(mount, source)
            .step_with(|| format!("mount {}", escaped(&mount.path)))?;
    }
    rustix::process::umask(umask);

    for tmpfs in builder.tmpfs_mounts.values() {
        if !tmpfs.writable {
            restrict(&tmpfs.fd, READ_ONLY, false).step("make a mount read-only")?;
        }
    }
    if builder.tmpfs_mounts.contains_key(Path::new("/")) {
        pivot_to(&builder.root).step("change to the new root")?;
    }
    Ok(())
}

/// `pivot_root(".", ".")` stacks the old root on top of the new one, from where it is then detached.
fn pivot_to(root: &OwnedFd) -> Result<(), Errno> {
    rustix::process::fchdir(root)?;
    rustix::process::pivot_root(".", ".")?;
    rustix::mount::unmount(".", UnmountFlags::DETACH)
}

fn new_file_system(
    kind: &str,
    options: &[(&str, &str)],
    flags: MountAttrFlags,
) -> Result<OwnedFd, Errno> {
    let context = rustix::mount::fsopen(kind, FsOpenFlags::FSOPEN_CLOEXEC)?;
    for &(key, value) in options {
        match value {
            "" => rustix::mount::fsconfig_set_flag(&context, key)?,
            _ => rustix::mount::fsconfig_set_string(&context, key, value)?,
        }
    }
    rustix::mount::fsconfig_create(&context)?;
    rustix::mount::fsmount(&context, FsMountFlags::FSMOUNT_CLOEXEC, flags)
}

fn copy_tree(of: impl AsFd, flags: MountAttrFlags) -> Result<OwnedFd, Errno> {
    let how = OpenTreeFlags::OPEN_TREE_CLONE
        | OpenTreeFlags::OPEN_TREE_CLOEXEC
        | OpenTreeFlags::AT_EMPTY_PATH;
    let tree = rustix::mount::open_tree(of, "", how | OpenTreeFlags::AT_RECURSIVE)?;
    restrict(&tree, flags, true)?;
    Ok(tree)
}

fn overlay(layer: &Layer, overlay_work_dir: &Path) -> Result<OwnedFd, Errno> {
    let directory = |path: &Path| open_resolved(path, OFlags::PATH | OFlags::DIRECTORY);
    let make = |role| {
        let path = overlay_work_dir
            .join(layer.own.file_name().unwrap_or_default())
            .with_extension(role);
        rustix::fs::mkdir(&path, Mode::RWXU).and_then(|()| directory(&path))
    };
    let host = directory(&layer.host)?;
    let own = directory(&layer.own)?;
    let work = make("work")?;
    // A whiteout, which is a device numbered zero, hides its name in every layer below, whatever the host puts
    // there later.
    let whiteouts;
    let lower = if layer.hidden.is_empty() {
        descriptor_path(&host)
    } else {
        whiteouts = make("hiding")?;
        for name in &layer.hidden {
            rustix::fs::mknodat(
                &whiteouts,
                name,
                FileType::CharacterDevice,
                Mode::empty(),
                0,
            )?;
        }
        format!("{}:{}", descriptor_path(&whiteouts), descriptor_path(&host))
    };
    let upper_path = descriptor_path(&own);
    let work_path = descriptor_path(&work);
    // Without `volatile`, the end of each run would flush the whole disk.
    let options = [
        ("lowerdir", &*lower),
        ("upperdir", &upper_path),
        ("workdir", &work_path),
        ("index", "off"),
        ("userxattr", ""),
        ("volatile", ""),
    ];
    let tree = new_file_system("overlay", &options, NO_SUID_OR_DEV)?;
    // On a file system that does not suit it, the kernel mounts it read-only.
    rustix::fs::accessat(
        &tree,
        ".",
        rustix::fs::Access::WRITE_OK,
        rustix::fs::AtFlags::empty(),
    )?;
    Ok(tree)
}

fn host_flags(writable: bool) -> MountAttrFlags {
    if writable {
        NO_SUID_OR_DEV
    } else {
        NO_SUID_OR_DEV | READ_ONLY
    }
}

/// The detached mount for `mount`, if it has one of its own.
fn detached_mount(
    mount: &Mount,
    overlay_work_dir: Option<&Path>,
) -> Result<Option<OwnedFd>, Failure> {
    let copy =
        |flags| open_resolved(&mount.path, OFlags::PATH).and_then(|host| copy_tree(host, flags));
    let action = || format!("bind {}", escaped(&mount.path));
    let tree = match mount.source {
        MountSource::Host { .. } if mount.path.parent().is_none() => return Ok(None),
        MountSource::Host { writable } => copy(host_flags(writable)).step_with(action),
        // Read-only stops changes to the node itself, not writes to the device.
        MountSource::Device => match copy(READ_ONLY) {
            Err(Errno::NOENT) => return Ok(None),
            copied => copied.step_with(action),
        },
        MountSource::Tmpfs { mode, .. } => {
            new_file_system("tmpfs", &[("mode", &format!("{mode:o}"))], NO_SUID_OR_DEV)
                .step_requiring(Part::Namespaces, "mount a tmpfs")
        }
        // Read-only, because root inside is still root to `/proc/sys`.
        MountSource::Proc => new_file_system("proc", &[], NO_SUID_OR_DEV | READ_ONLY)
            .step_requiring(Part::Namespaces, "mount /proc"),
        MountSource::Devpts => {
            let options = [("ptmxmode", "666"), ("mode", "620")];
            new_file_system("devpts", &options, NO_SUID)
                .step_requiring(Part::Namespaces, "mount /dev/pts")
        }
        MountSource::Overlay(ref layer) => overlay_work_dir
            .ok_or(Errno::NOENT)
            .and_then(|overlay_work_dir| overlay(layer, overlay_work_dir))
            .step_requiring(Part::Overlays, "mount a package cache"),
        MountSource::Mask
        | MountSource::Text(_)
        | MountSource::Link(_)
        | MountSource::Directory => return Ok(None),
    };
    tree.map(Some)
}

/// The mount tree while it is being built.
struct Builder<'a> {
    root: OwnedFd,
    tmpfs_mounts: HashMap<&'a Path, Tmpfs>,
    masks: Option<Masks>,
    /// The directory in which the files of `MountSource::Text` are made.
    texts: Option<OwnedFd>,
    /// How many mounts have been added, which gives each text a name of its own.
    mounted: usize,
}

struct Tmpfs {
    fd: OwnedFd,
    /// For the directories that are made in it.
    dir_mode: u32,
    /// Whether it stays writable once all mount points are made.
    writable: bool,
}

/// A directory and a file with no permissions, which are mounted over denied paths.
struct Masks {
    dir: OwnedFd,
    file: OwnedFd,
}

fn open_beneath(dir: impl AsFd, path: &Path) -> Result<OwnedFd, Errno> {
    let flags = OFlags::PATH | OFlags::NOFOLLOW | OFlags::CLOEXEC;
    rustix::fs::openat2(
        dir,
        path,
        flags,
        Mode::empty(),
        ResolveFlags::NO_SYMLINKS | ResolveFlags::IN_ROOT,
    )
}

fn is_dir(fd: impl AsFd) -> Result<bool, Errno> {
    Ok(FileType::from_raw_mode(rustix::fs::fstat(fd)?.st_mode).is_dir())
}

fn attach(tree: impl AsFd, onto: impl AsFd) -> Result<(), Errno> {
    let flags = MoveMountFlags::MOVE_MOUNT_F_EMPTY_PATH | MoveMountFlags::MOVE_MOUNT_T_EMPTY_PATH;
    rustix::mount::move_mount(tree, "", onto, "", flags)
}

impl<'a> Builder<'a> {
    fn add(&mut self, mount: &'a Mount, tree: Option<OwnedFd>) -> Result<(), Errno> {
        self.mounted += 1;
        match (&mount.source, tree) {
            (&MountSource::Host { writable }, None) => {
                restrict(&self.root, host_flags(writable), true)
            }
            (MountSource::Mask, _) => self.mask(&mount.path),
            (MountSource::Text(text), _) => self.mount_text(mount, text),
            (MountSource::Link(_) | MountSource::Directory, _) => {
                self.make_mount_point(mount, true)
            }
            // A device that the host does not have.
            (_, None) => Ok(()),
            (_, Some(tree)) => self.attach_tree(mount, tree),
        }
    }

    fn attach_tree(&mut self, mount: &'a Mount, tree: OwnedFd) -> Result<(), Errno> {
        self.make_mount_point(mount, is_dir(&tree)?)?;
        if mount.path.parent().is_some() {
            attach(&tree, open_beneath(&self.root, &mount.path)?)?;
        } else {
            // A new root must be mounted somewhere until `pivot_root`. The host's `/dev` is no longer needed.
            let host_dev =
                rustix::fs::openat(CWD, "/dev", OFlags::PATH | OFlags::CLOEXEC, Mode::empty())?;
            attach(&tree, host_dev)?;
            self.root = rustix::io::fcntl_dupfd_cloexec(&tree, 3)?;
        }
        if mount.path == *"/dev" {
            self.make_masks_in(&tree)?;
        }
        if let MountSource::Tmpfs { writable, mode } = mount.source {
            self.tmpfs_mounts.insert(
                &mount.path,
                Tmpfs {
                    fd: tree,
                    dir_mode: mode & 0o755,
                    writable,
                },
            );
        }
        Ok(())
    }

    /// They go in `/dev/pts`, where the mount of devpts is about to hide them from the command.
    fn make_masks_in(&mut self, dev: &OwnedFd) -> Result<(), Errno> {
        rustix::fs::mkdirat(dev, "pts", Mode::empty())?;
        rustix::fs::mkdirat(dev, "pts/dir", Mode::empty())?;
        rustix::fs::mknodat(dev, "pts/file", FileType::RegularFile, Mode::empty(), 0)?;
        self.texts = Some(open_beneath(dev, Path::new("pts"))?);
        self.masks = Some(Masks {
            dir: open_beneath(dev, Path::new("pts/dir"))?,
            file: open_beneath(dev, Path::new("pts/file"))?,
        });
        Ok(())
    }

    fn mask(&self, path: &Path) -> Result<(), Errno> {
        let target = match open_beneath(&self.root, path) {
            // It has gone since the plan was made, which is no different from its never being there.
            Err(Errno::NOENT) => return Ok(()),
            // Root may have seen it with a capability that nothing inside has.
            Err(Errno::ACCESS) => return Ok(()),
            opened => opened?,
        };
        let masks = self.masks.as_ref().ok_or(Errno::NOENT)?;
        let mask = if is_dir(&target)? {
            &masks.dir
        } else {
            &masks.file
        };
        attach(copy_tree(mask, READ_ONLY)?, target)
    }

    fn mount_text(&self, mount: &Mount, text: &[u8]) -> Result<(), Errno> {
        let dir = self.texts.as_ref().ok_or(Errno::NOENT)?;
        let name = format!("text{}", self.mounted);
        let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
        let file = rustix::fs::openat(dir, name, flags, Mode::from_raw_mode(0o444))?;
        if rustix::io::write(&file, text)? != text.len() {
            return Err(Errno::NOSPC);
        }
        self.make_mount_point(mount, false)?;
        match open_beneath(&self.root, &mount.path) {
            // As for a mask, there is then nothing to cover.
            Err(Errno::NOENT | Errno::ACCESS) => Ok(()),
            target => attach(copy_tree(file, READ_ONLY)?, target?),
        }
    }

    /// Makes the mount point, or the link, if it lies in a tmpfs of ours.
    fn make_mount_point(&self, mount: &Mount, is_directory: bool) -> Result<(), Errno> {
        let Some(tmpfs_path) = mount.made_in.as_deref() else {
            return Ok(());
        };
        let tmpfs = self.tmpfs_mounts.get(tmpfs_path).ok_or(Errno::NOENT)?;
        let path = mount
            .path
            .strip_prefix(tmpfs_path)
            .map_err(|_| Errno::INVAL)?;
        let ignore_existing = |result| match result {
            Err(Errno::EXIST) => Ok(()),
            other => other,
        };
        let make_dir = |dir| {
            ignore_existing(rustix::fs::mkdirat(
                &tmpfs.fd,
                dir,
                Mode::from_raw_mode(tmpfs.dir_mode),
            ))
        };
        let parents: Vec<&Path> = path.ancestors().skip(1).filter(|dir| *dir != "").collect();
        for parent in parents.into_iter().rev() {
            make_dir(parent)?;
        }
        match &mount.source {
            MountSource::Link(target) => {
                ignore_existing(rustix::fs::symlinkat(target, &tmpfs.fd, path))
            }
            _ if is_directory => make_dir(path),
            _ => rustix::fs::mknodat(&tmpfs.fd, path, FileType::RegularFile, Mode::empty(), 0),
        }
    }
}
