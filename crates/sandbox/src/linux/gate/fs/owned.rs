//! Tells what the command has made, or has inherited, from what is the host's.

use std::collections::{HashMap, HashSet, VecDeque};
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use ringfence_policy::{Kind, Rule};
use rustix::fs::{FileType, OFlags};

use crate::linux::gate::decide::{Action, Permit};
use crate::linux::gate::resolve::{Inode, Stat, Target};
use crate::linux::gate::{Request, Result, lock};

/// How many deleted temporary files can still be opened again through `/proc`, as here-documents are.
const REMEMBERED_DELETIONS: usize = 1024;

/// One of the command's standard streams.
pub struct Stream {
    inode: Inode,
    access_mode: OFlags,
}

impl Stream {
    /// Those of the calling process.
    pub fn standard() -> Vec<Self> {
        let mut streams = Vec::new();
        for fd in crate::streams::all() {
            if let Ok(stat) = Stat::of(fd)
                && let Ok(flags) = rustix::fs::fcntl_getfl(fd)
            {
                streams.push(Self {
                    inode: stat.inode,
                    access_mode: flags & OFlags::ACCMODE,
                });
            }
        }
        streams
    }
}

/// What the command has made in the directories that it shares with the host.
#[derive(Default)]
struct Names {
    /// Entries of `/tmp` and `/dev/shm`.
    live: HashSet<PathBuf>,
    deleted: VecDeque<(PathBuf, Option<Inode>)>,
}

#[derive(Default)]
struct Endpoints {
    /// Each is held open, so that its inode cannot pass to one of the host's.
    held: HashMap<Inode, OwnedFd>,
    /// The size at which the deleted ones are next dropped.
    prune_at: usize,
}

pub struct Owned {
    streams: Vec<Stream>,
    /// Sockets, FIFOs and terminals.
    endpoints: Mutex<Endpoints>,
    names: Mutex<Names>,
}

impl Owned {
    pub fn new(streams: Vec<Stream>, terminal: Option<OwnedFd>, scratch: Option<PathBuf>) -> Self {
        let names = Names {
            live: HashSet::from_iter(scratch),
            deleted: VecDeque::new(),
        };
        let owned = Self {
            streams,
            endpoints: Mutex::default(),
            names: Mutex::new(names),
        };
        if let Some(terminal) = terminal {
            owned.add(terminal);
        }
        owned
    }

    pub fn was_inherited(&self, inode: Inode) -> bool {
        self.streams.iter().any(|stream| stream.inode == inode)
    }

    /// Whether this is `/dev/stdout` or the like, opened for no more than the stream itself allows.
    pub fn is_stream(&self, action: Action<'_>, target: &Target) -> bool {
        let wanted = match action {
            Action::Read => OFlags::RDONLY,
            Action::Write => OFlags::WRONLY,
            _ => return false,
        };
        let allows = |stream: &Stream| {
            target
                .found
                .is_some_and(|found| found.inode == stream.inode)
                && [wanted, OFlags::RDWR].contains(&stream.access_mode)
        };
        target.name.is_none() && self.streams.iter().any(allows)
    }

    /// Whether this socket file, FIFO or terminal is the command's.
    pub fn has(&self, inode: Inode) -> bool {
        lock(&self.endpoints).held.contains_key(&inode)
    }

    pub fn add(&self, endpoint: OwnedFd) {
        let mut endpoints = lock(&self.endpoints);
        if endpoints.held.len() >= endpoints.prune_at {
            endpoints
                .held
                .retain(|_, fd| Stat::of(fd).is_ok_and(|found| !found.deleted));
            endpoints.prune_at = 2 * endpoints.held.len() + 16;
        }
        if let Ok(found) = Stat::of(&endpoint) {
            endpoints.held.insert(found.inode, endpoint);
        }
    }

    pub fn names(&self) -> Vec<PathBuf> {
        lock(&self.names).live.iter().cloned().collect()
    }

    /// Removes what the command left in the directories that it shared with the host.
    pub fn clean_up(&self) {
        for path in &lock(&self.names).live {
            crate::launcher::remove_tree(path);
        }
    }

    /// Whether the deleted file at `path` was the command's. `top` is as in [`Request::check_ownership`].
    fn owned_deleted(&self, top: &Path, path: &Path, inode: Inode) -> bool {
        let names = lock(&self.names);
        // This is how the kernel names a file that was made with `O_TMPFILE`.
        let is_unnamed = top
            .file_name()
            .is_some_and(|name| name.as_encoded_bytes() == format!("#{}", inode.number).as_bytes());
        let was_ours = |(name, known): &(PathBuf, Option<Inode>)| {
            name == top && (top != path || *known == Some(inode))
        };
        is_unnamed
            || (top != path && names.live.contains(top))
            || names.deleted.iter().any(was_ours)
    }
}

impl Request<'_> {
    /// Without a mount namespace, makes `/tmp`, `/dev/shm` and `/dev/pts` seem the command's own.
    pub fn check_ownership(
        &self,
        action: Action<'_>,
        target: &Target,
        rule: &Rule,
    ) -> Result<Permit> {
        let owned = &self.gate.owned;
        let path = target.path.as_path();
        // The entry of the shared directory in which `path` lies. All that is beneath an entry has the same owner.
        let top: PathBuf = path.iter().take(rule.path.iter().count() + 1).collect();
        // Programs open the directories above their own, to find their way or to flush them.
        let leads_inside =
            || path == rule.path || self.gate.policy.rules.beneath(path).next().is_some();
        let is_ours = if rule.path == *"/dev/pts" {
            target.found.is_some_and(|found| owned.has(found.inode))
                || (path.ends_with("ptmx") && matches!(action, Action::Read | Action::Write))
        } else if let Some(found) = target.found.filter(|found| found.deleted) {
            owned.owned_deleted(&top, path, found.inode)
        } else if top == path && target.found.is_none() && action.adds_entry() {
            return Ok(Permit::NewName);
        } else {
            lock(&owned.names).live.contains(&top)
        };
        if is_ours || (action == Action::Read && target.is(FileType::Directory) && leads_inside()) {
            Ok(Permit::Plain)
        } else {
            Err(self.refuse(action, path, rule))
        }
    }

    pub fn note_created(&self, permit: Permit, target: &Target) {
        if matches!(permit, Permit::NewName) {
            lock(&self.gate.owned.names)
                .live
                .insert(target.path.clone());
        }
    }

    pub fn note_removed(&self, target: &Target) {
        if !self.gate.config.emulates_namespaces
            || self.gate.policy.rules.region(&target.path).kind != Kind::Private
        {
            return;
        }
        let mut names = lock(&self.gate.owned.names);
        if let Some(name) = names.live.take(&target.path) {
            names
                .deleted
                .push_front((name, target.found.map(|found| found.inode)));
            names.deleted.truncate(REMEMBERED_DELETIONS);
        }
    }
}
