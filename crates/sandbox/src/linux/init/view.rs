//! Makes the mounts of a plan, by descriptor, in init's own copy of the host's mount tree.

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
use crate::linux::host::Needs;
use crate::linux::landlock::open_resolved;
use crate::linux::plan::{Mount, Source, View};

const READ_ONLY: MountAttrFlags = MountAttrFlags::MOUNT_ATTR_RDONLY;
const NO_SUID: MountAttrFlags = MountAttrFlags::MOUNT_ATTR_NOSUID;
const INERT: MountAttrFlags = NO_SUID.union(MountAttrFlags::MOUNT_ATTR_NODEV);

/// `spare` is an empty directory beside the package caches, if there are any.
pub fn build(view: &View, spare: Option<&Path>) -> Result<(), Failure> {
    let host_root = open_resolved(Path::new("/"), OFlags::PATH).step("open the root directory")?;
    restrict(&host_root, NO_SUID, true).needs(Part::Namespaces, "take over the mounts")?;
    // Take every source first: the mounts to come hide some, and make the rest read-only.
    let sources = view
        .mounts
        .iter()
        .map(|mount| source(mount, spare))
        .collect::<Result<Vec<_>, _>>()?;
    let mut builder = Builder {
        root: host_root,
        empties: HashMap::new(),
        masks: None,
        texts: None,
        mounted: 0,
    };

    let umask = rustix::process::umask(Mode::empty());
    let mut order: Vec<_> = view.mounts.iter().zip(sources).collect();
    // `/dev` goes right after `/`, because the masks are cut from it.
    order.sort_by_key(|(mount, _)| mount.path.parent().is_some() && mount.path != *"/dev");
    for (mount, source) in order {
        builder
            .add(mount, source)
            .step_with(|| format!("mount {}", escaped(&mount.path)))?;
    }
    rustix::process::umask(umask);

    for (empty, _, writable) in builder.empties.values() {
        if !writable {
            restrict(empty, READ_ONLY, false).step("make a mount read-only")?;
        }
    }
    if builder.empties.contains_key(Path::new("/")) {
        rustix::process::fchdir(&builder.root)
            .and_then(|()| rustix::process::pivot_root(".", "."))
            .and_then(|()| rustix::mount::unmount(".", UnmountFlags::DETACH))
            .step("change to the new root")?;
    }
    Ok(())
}

fn new_file_system(
    kind: &str,
    options: &[(&str, &str)],
    flags: MountAttrFlags,
) -> Result<OwnedFd, Errno> {
    let context = rustix::mount::fsopen(kind, FsOpenFlags::FSOPEN_CLOEXEC)?;
    options.iter().try_for_each(|&(key, value)| match value {
        "" => rustix::mount::fsconfig_set_flag(&context, key),
        _ => rustix::mount::fsconfig_set_string(&context, key, value),
    })?;
    rustix::mount::fsconfig_create(&context)?;
    rustix::mount::fsmount(&context, FsMountFlags::FSMOUNT_CLOEXEC, flags)
}

fn copy_tree(of: impl AsFd, flags: MountAttrFlags) -> Result<OwnedFd, Errno> {
    let how = OpenTreeFlags::OPEN_TREE_CLONE
        | OpenTreeFlags::OPEN_TREE_CLOEXEC
        | OpenTreeFlags::AT_EMPTY_PATH;
    let tree = rustix::mount::open_tree(of, "", how | OpenTreeFlags::AT_RECURSIVE)?;
    restrict(&tree, flags, true).map(|()| tree)
}

fn overlay(layer: &Layer, spare: &Path) -> Result<OwnedFd, Errno> {
    let directory = |path: &Path| open_resolved(path, OFlags::PATH | OFlags::DIRECTORY);
    let make = |role| {
        let path = spare
            .join(layer.own.file_name().unwrap_or_default())
            .with_extension(role);
        rustix::fs::mkdir(&path, Mode::RWXU).and_then(|()| directory(&path))
    };
    let (host, own, work) = (
        directory(&layer.host)?,
        directory(&layer.own)?,
        make("work")?,
    );
    // A device numbered zero hides its name in every layer below, whatever the host puts there later.
    let hiding = layer.hidden.first().map(|_| make("hiding")).transpose()?;
    for (dir, name) in hiding.iter().cycle().zip(&layer.hidden) {
        rustix::fs::mknodat(dir, name, FileType::CharacterDevice, Mode::empty(), 0)?;
    }
    let lower = hiding
        .iter()
        .chain([&host])
        .map(descriptor_path)
        .collect::<Vec<_>>()
        .join(":");
    let (own, work) = (descriptor_path(&own), descriptor_path(&work));
    // Without `volatile`, the end of each run would flush the whole disk.
    let options = [
        ("lowerdir", &*lower),
        ("upperdir", &own),
        ("workdir", &work),
        ("index", "off"),
        ("userxattr", ""),
        ("volatile", ""),
    ];
    let tree = new_file_system("overlay", &options, INERT)?;
    // On a file system that does not suit it, the kernel mounts it read-only.
    rustix::fs::accessat(
        &tree,
        ".",
        rustix::fs::Access::WRITE_OK,
        rustix::fs::AtFlags::empty(),
    )
    .map(|()| tree)
}

fn host_flags(writable: bool) -> MountAttrFlags {
    if writable { INERT } else { INERT | READ_ONLY }
}

/// The detached mount for `mount`, if it has one of its own.
fn source(mount: &Mount, spare: Option<&Path>) -> Result<Option<OwnedFd>, Failure> {
    let copy =
        |flags| open_resolved(&mount.path, OFlags::PATH).and_then(|host| copy_tree(host, flags));
    let action = || format!("bind {}", escaped(&mount.path));
    let tree = match mount.source {
        Source::Host { .. } if mount.path.parent().is_none() => return Ok(None),
        Source::Host { writable } => copy(host_flags(writable)).step_with(action),
        // Read-only stops changes to the node itself, not writes to the device.
        Source::Device => match copy(READ_ONLY) {
            Err(Errno::NOENT) => return Ok(None),
            copied => copied.step_with(action),
        },
        Source::Empty { mode, .. } => {
            new_file_system("tmpfs", &[("mode", &format!("{mode:o}"))], INERT)
                .needs(Part::Namespaces, "mount a tmpfs")
        }
        // Read-only, because root inside is still root to `/proc/sys`.
        Source::Proc => {
            new_file_system("proc", &[], INERT | READ_ONLY).needs(Part::Namespaces, "mount /proc")
        }
        Source::Terminals => {
            let options = [("ptmxmode", "666"), ("mode", "620")];
            new_file_system("devpts", &options, NO_SUID).needs(Part::Namespaces, "mount /dev/pts")
        }
        Source::Layered(ref layer) => spare
            .ok_or(Errno::NOENT)
            .and_then(|spare| overlay(layer, spare))
            .needs(Part::Overlays, "mount a package cache"),
        Source::Mask | Source::Text(_) | Source::Link(_) | Source::Directory => return Ok(None),
    };
    tree.map(Some)
}

struct Builder<'a> {
    root: OwnedFd,
    /// Each tmpfs of ours, with the mode of its directories and whether it stays writable.
    empties: HashMap<&'a Path, (OwnedFd, u32, bool)>,
    /// An unreadable directory and an unreadable file.
    masks: Option<(OwnedFd, OwnedFd)>,
    /// Where the files of `Source::Text` are made.
    texts: Option<OwnedFd>,
    mounted: usize,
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
            (&Source::Host { writable }, None) => restrict(&self.root, host_flags(writable), true),
            (Source::Mask, _) => self.mask(&mount.path),
            (Source::Text(text), _) => self.show_text(mount, text),
            (Source::Link(_) | Source::Directory, _) => self.make_place(mount, true),
            (_, None) => Ok(()),
            (source, Some(tree)) => {
                self.make_place(mount, is_dir(&tree)?)?;
                if mount.path.parent().is_some() {
                    attach(&tree, open_beneath(&self.root, &mount.path)?)?;
                } else {
                    // Any directory will do until `pivot_root`, and this one is no longer needed.
                    attach(
                        &tree,
                        rustix::fs::openat(
                            CWD,
                            "/dev",
                            OFlags::PATH | OFlags::CLOEXEC,
                            Mode::empty(),
                        )?,
                    )?;
                    self.root = rustix::io::fcntl_dupfd_cloexec(&tree, 3)?;
                }
                if mount.path == *"/dev" {
                    // They lie where `/dev/pts` is about to cover them.
                    ["pts", "pts/dir"]
                        .into_iter()
                        .try_for_each(|dir| rustix::fs::mkdirat(&tree, dir, Mode::empty()))?;
                    rustix::fs::mknodat(
                        &tree,
                        "pts/file",
                        FileType::RegularFile,
                        Mode::empty(),
                        0,
                    )?;
                    self.texts = Some(open_beneath(&tree, Path::new("pts"))?);
                    self.masks = Some((
                        open_beneath(&tree, Path::new("pts/dir"))?,
                        open_beneath(&tree, Path::new("pts/file"))?,
                    ));
                }
                if let &Source::Empty { writable, mode } = source {
                    self.empties
                        .insert(&mount.path, (tree, mode & 0o755, writable));
                }
                Ok(())
            }
        }
    }

    fn mask(&self, path: &Path) -> Result<(), Errno> {
        let target = match open_beneath(&self.root, path) {
            // It has gone since the plan was made, which is no different from its never being there.
            Err(Errno::NOENT) => return Ok(()),
            // Root may have seen it with a capability that nothing inside has.
            Err(Errno::ACCESS) => return Ok(()),
            opened => opened?,
        };
        let (dir, file) = self.masks.as_ref().ok_or(Errno::NOENT)?;
        attach(
            copy_tree(if is_dir(&target)? { dir } else { file }, READ_ONLY)?,
            target,
        )
    }

    fn show_text(&self, mount: &Mount, text: &[u8]) -> Result<(), Errno> {
        let (dir, name) = (
            self.texts.as_ref().ok_or(Errno::NOENT)?,
            format!("text{}", self.mounted),
        );
        let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
        let file = rustix::fs::openat(dir, name, flags, Mode::from_raw_mode(0o444))?;
        if rustix::io::write(&file, text)? != text.len() {
            return Err(Errno::NOSPC);
        }
        self.make_place(mount, false)?;
        match open_beneath(&self.root, &mount.path) {
            // As for a mask, there is then nothing to cover.
            Err(Errno::NOENT | Errno::ACCESS) => Ok(()),
            target => attach(copy_tree(file, READ_ONLY)?, target?),
        }
    }

    /// Makes the mount point, or the link, if it lies in a tmpfs of ours.
    fn make_place(&self, mount: &Mount, directory: bool) -> Result<(), Errno> {
        let Some(holder) = mount.made_in.as_deref() else {
            return Ok(());
        };
        let (empty, mode, _) = self.empties.get(holder).ok_or(Errno::NOENT)?;
        let path = mount.path.strip_prefix(holder).map_err(|_| Errno::INVAL)?;
        let fine_if_there = |made| {
            if made == Err(Errno::EXIST) {
                Ok(())
            } else {
                made
            }
        };
        let make_dir =
            |dir| fine_if_there(rustix::fs::mkdirat(empty, dir, Mode::from_raw_mode(*mode)));
        let parents: Vec<&Path> = path.ancestors().skip(1).filter(|dir| *dir != "").collect();
        parents.into_iter().rev().try_for_each(make_dir)?;
        match &mount.source {
            Source::Link(target) => fine_if_there(rustix::fs::symlinkat(target, empty, path)),
            _ if directory => make_dir(path),
            _ => rustix::fs::mknodat(empty, path, FileType::RegularFile, Mode::empty(), 0),
        }
    }
}
