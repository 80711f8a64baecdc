//! Keeps a change to a file from reaching its other hard links, where those may not be changed. uv and pnpm link
//! their caches into every project. Before such a file changes, the name in use gets a copy of its own.

use std::collections::{HashMap, HashSet};
use std::ffi::OsString;
use std::fs::{self, File};
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{DirEntryExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::sync::{Mutex, OnceLock};

use ringfence_policy::{Access, Kind, Rule, Rules};
use rustix::fs::{AtFlags, FileType, OFlags, RenameFlags, XattrFlags};
use rustix::io::Errno;

use super::fs_op::temporary_name;
use crate::linux::gate::calls::At;
use crate::linux::gate::decide::Action;
use crate::linux::gate::resolve::{Inode, LastComponent, Stat, Target, open_plain};
use crate::linux::gate::{Request, Result, lock};

/// Names that the search does not get to count as lying outside.
const MAX_ENTRIES_SEARCHED: usize = 500_000;
const MAX_REMEMBERED: usize = 1 << 20;
/// The kernel's limit on a list of attributes, and on one value.
const MAX_XATTR: usize = 65536;

/// Whether a file's copy needs its content. It does not if it is about to be truncated.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Content {
    Keep,
    Discard,
}

#[derive(Default)]
pub struct HardLinks {
    /// Files whose names are all writable, with how many they then had.
    inside: Mutex<HashMap<Inode, u32>>,
    /// By inode number, the names of the files that have several in the writable roots.
    names: OnceLock<HashMap<u64, Vec<PathBuf>>>,
}

impl HardLinks {
    fn is_known_inside(&self, found: Stat) -> bool {
        lock(&self.inside)
            .get(&found.inode)
            .is_some_and(|&links| found.links <= links)
    }

    fn remember(&self, inode: Inode, links: u32) {
        let mut inside = lock(&self.inside);
        if inside.len() < MAX_REMEMBERED {
            inside.insert(inode, links);
        }
    }
}

fn is_plainly_writable(rule: &Rule) -> bool {
    rule.access == Access::Write && matches!(rule.kind, Kind::Entry | Kind::Remainder)
}

/// No call lists a file's names, so this reads the directories, once in a run that needs it.
fn find_hard_links(rules: &Rules, workspace: &Path) -> HashMap<u64, Vec<PathBuf>> {
    let roots = rules.iter().filter(|rule| is_plainly_writable(rule));
    let mut pending: Vec<PathBuf> = roots.map(|rule| rule.path.clone()).collect();
    pending.sort_by_key(|root| root == workspace);
    let mut dirs = Vec::new();
    // Each file's inode number, the index of its directory in `dirs`, and its name.
    let mut files: Vec<(u64, usize, OsString)> = Vec::new();
    let mut seen = 0;
    while let Some(dir) = pending.pop() {
        for entry in fs::read_dir(&dir)
            .into_iter()
            .flatten()
            .flatten()
            .take(MAX_ENTRIES_SEARCHED - seen)
        {
            seen += 1;
            match entry.file_type() {
                Ok(kind) if kind.is_file() => {
                    files.push((entry.ino(), dirs.len(), entry.file_name()))
                }
                // A directory with a rule of its own is either closed, or among the roots.
                Ok(kind) if kind.is_dir() && rules.at(&entry.path()).is_none() => {
                    pending.push(entry.path())
                }
                _ => {}
            }
        }
        dirs.push(dir);
    }
    files.sort_unstable_by_key(|(number, ..)| *number);
    let shared = files
        .chunk_by(|a, b| a.0 == b.0)
        .filter(|names| names.len() > 1);
    shared
        .map(|names| {
            (
                names[0].0,
                names
                    .iter()
                    .map(|(_, dir, name)| dirs[*dir].join(name))
                    .collect(),
            )
        })
        .collect()
}

fn errno_of(error: std::io::Error) -> Errno {
    Errno::from_io_error(&error).unwrap_or(Errno::IO)
}

fn copy_file(mut old: &File, mut new: &File, content: Content) -> std::io::Result<()> {
    let metadata = old.metadata()?;
    if content == Content::Keep {
        std::io::copy(&mut old, &mut new)?;
    }
    // As with `cp -a`, a group or an attribute that we may not set is left out.
    let _ = std::os::unix::fs::fchown(new, None, Some(metadata.gid()));
    let mut names = vec![0; MAX_XATTR];
    let mut value = vec![0; MAX_XATTR];
    let length = rustix::fs::flistxattr(old, &mut names[..]).unwrap_or(0);
    for name in names[..length]
        .split(|&byte| byte == 0)
        .filter(|name| !name.is_empty())
    {
        if let Ok(length) = rustix::fs::fgetxattr(old, name, &mut value[..]) {
            let _ = rustix::fs::fsetxattr(new, name, &value[..length], XattrFlags::empty());
        }
    }
    new.set_permissions(metadata.permissions())?;
    new.set_times(
        fs::FileTimes::new()
            .set_accessed(metadata.accessed()?)
            .set_modified(metadata.modified()?),
    )
}

impl Request<'_> {
    /// Returns what to change in place of `target`, which the rules let the caller change.
    pub fn break_hard_link(
        &self,
        action: Action<'_>,
        target: Target,
        content: Content,
    ) -> Result<Target> {
        let Some(found) = target
            .found
            .filter(|found| found.kind == FileType::RegularFile)
        else {
            return Ok(target);
        };
        if action == Action::SetMode(found.mode) || !self.may_be_shared(action, &target, found) {
            return Ok(target);
        }
        self.require_exclusive_lock()?;
        if self.has_only_writable_names(found) {
            self.gate.hard_links.remember(found.inode, found.links);
            return Ok(target);
        }
        let refuse = |why| self.refuse_hard_link(action, &target.path, why);
        let Some(named) = self.resolve_if_same(&target.path, found) else {
            return Err(refuse(
                "it has lost its name here, and its other name may not be changed",
            ));
        };
        if action == Action::Write {
            // The copy is ours, and must not let through what the kernel would have refused.
            match rustix::fs::accessat(
                &named.fd,
                named.entry(),
                rustix::fs::Access::WRITE_OK,
                AtFlags::empty(),
            ) {
                Ok(()) | Err(Errno::ROFS) => {}
                Err(errno) => return Err(errno.into()),
            }
        }
        match self.replace_with_copy(&named, content) {
            Ok(()) => Ok(Target {
                found: Stat::at(&named.fd, named.entry())?,
                ..named
            }),
            Err(Errno::ACCESS | Errno::PERM | Errno::ROFS | Errno::BUSY | Errno::XDEV) => {
                Err(refuse(
                    "it has another name that may not be changed, and cannot be replaced by a copy",
                ))
            }
            Err(errno) => Err(errno.into()),
        }
    }

    /// Call it when the caller has given `from` another name.
    pub fn note_linked(&self, from: &Target) {
        if let Some(found) = from.found
            && !self.may_be_shared(Action::Alias, from, found)
        {
            self.gate.hard_links.remember(found.inode, found.links + 1);
        }
    }

    /// Whether the file may have another name that the command is not allowed to change.
    fn may_be_shared(&self, action: Action<'_>, target: &Target, found: Stat) -> bool {
        let gate = self.gate;
        // Through a descriptor, a file can be reached whose name here has been removed.
        let is_only_name =
            || target.name.is_some() || self.resolve_if_same(&target.path, found).is_some();
        let is_alone = found.links == 0 || (found.links == 1 && is_only_name());
        !(is_alone
            || gate.policy.full_access
            || gate.owned.is_stream(action, target)
            || gate.anchors.is_anonymous(target)
            || gate.policy.rules.region(&target.path).kind == Kind::Private
            || gate.hard_links.is_known_inside(found))
    }

    /// `path`, if it leads to `found` without a symlink.
    fn resolve_if_same(&self, path: &Path, found: Stat) -> Option<Target> {
        let at = At::from_cwd(path.as_os_str().as_bytes());
        let target = self.resolve(&at, LastComponent::Entry).ok()?;
        if target.links.is_empty() && target.found?.inode == found.inode {
            Some(target)
        } else {
            None
        }
    }

    /// Whether the search has found as many writable names for the file as it has links.
    fn has_only_writable_names(&self, found: Stat) -> bool {
        let policy = &self.gate.policy;
        let names = self
            .gate
            .hard_links
            .names
            .get_or_init(|| find_hard_links(&policy.rules, &policy.workspace));
        let mut entries = HashSet::new();
        for path in names.get(&found.inode.number).into_iter().flatten() {
            // A bind mount shows one entry under two paths.
            if is_plainly_writable(&self.gate.source_tree.verdict(&policy.rules, path))
                && let Some(target) = self.resolve_if_same(path, found)
                && self.is_ordinary_to_git(&target)
                && let Ok(dir) = Stat::of(&target.fd)
            {
                entries.insert((dir.inode, target.name));
            }
        }
        entries.len() >= found.links as usize
    }

    fn replace_with_copy(&self, target: &Target, content: Content) -> Result<(), Errno> {
        let flags = OFlags::CLOEXEC | OFlags::NONBLOCK | OFlags::NOCTTY;
        let old = File::from(open_plain(
            &target.fd,
            target.entry(),
            flags | OFlags::RDONLY,
            0,
        )?);
        if old.metadata().map_err(errno_of)?.uid() != rustix::process::geteuid().as_raw() {
            return Err(Errno::PERM);
        }
        let name = temporary_name();
        let dir: OwnedFd = rustix::io::fcntl_dupfd_cloexec(&target.fd, 0)?;
        let copy = Target {
            fd: dir,
            path: target.path.with_file_name(&name),
            name: Some(name.into()),
            found: None,
            absence: Errno::NOENT,
            links: Vec::new(),
            slash: false,
        };
        let new = File::from(self.open_to_change(
            &copy,
            flags | OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL,
            0o600,
        )?);
        let copied = copy_file(&old, &new, content).map_err(errno_of);
        // A file that is open for writing cannot be executed.
        drop(new);
        let replaced = copied.and_then(|()| self.move_entry(&copy, target, RenameFlags::empty()));
        if replaced.is_err() {
            let _ = self.unlink(&copy, AtFlags::empty());
        }
        replaced
    }
}
