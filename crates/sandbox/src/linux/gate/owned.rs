//! Tells what the command made, or was handed, from what is the host's.

use std::collections::{HashMap, HashSet, VecDeque};
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use ringfence_policy::{Kind, Rule};
use rustix::fs::{FileType, OFlags};

use super::decide::{Act, Permit};
use super::renamed::Bases;
use super::resolve::{Found, Inode, Target};
use super::{Outside, Request, Result, lock};
use crate::linux::pid_range::PidRange;
use crate::linux::plan::Plan;

/// How many deleted temporary files can still be opened again through `/proc`, as here-documents are.
const REMEMBERED_DELETIONS: usize = 1024;

/// What the command has from the start.
pub struct Inheritance {
    streams: Vec<(Inode, OFlags)>,
    terminal: Option<OwnedFd>,
    scratch: Option<PathBuf>,
    pub(super) bases: Bases,
    pub(super) outside: Outside,
    pub(super) pids: PidRange,
}

impl Inheritance {
    /// Call it while init's standard streams are still the command's.
    pub fn note(
        plan: &Plan,
        terminal: Option<OwnedFd>,
        scratch: Option<&Path>,
        outside: Outside,
        pids: PidRange,
    ) -> Self {
        let streams = [
            rustix::stdio::stdin(),
            rustix::stdio::stdout(),
            rustix::stdio::stderr(),
        ]
        .into_iter();
        let streams = streams.filter_map(|fd| {
            Some((
                Found::of(fd).ok()?.inode,
                rustix::fs::fcntl_getfl(fd).ok()? & OFlags::ACCMODE,
            ))
        });
        Self {
            streams: streams.collect(),
            terminal,
            scratch: scratch.map(Into::into),
            bases: Bases::of(plan),
            outside,
            pids,
        }
    }
}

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
    prune_at: usize,
}

pub struct Owned {
    streams: Vec<(Inode, OFlags)>,
    /// Sockets, FIFOs and terminals.
    endpoints: Mutex<Endpoints>,
    names: Mutex<Names>,
}

impl Owned {
    pub fn new(inherited: &mut Inheritance) -> Self {
        let names = Mutex::new(Names {
            live: inherited.scratch.take().into_iter().collect(),
            ..Names::default()
        });
        let owned = Self {
            streams: inherited.streams.clone(),
            endpoints: Mutex::default(),
            names,
        };
        inherited
            .terminal
            .take()
            .into_iter()
            .for_each(|terminal| owned.add(terminal));
        owned
    }

    pub fn was_inherited(&self, inode: Inode) -> bool {
        self.streams.iter().any(|(stream, _)| *stream == inode)
    }

    /// Whether this is `/dev/stdout` or the like, opened for no more than the stream itself allows.
    pub fn is_stream(&self, act: Act<'_>, target: &Target) -> bool {
        let wanted = match act {
            Act::Read => OFlags::RDONLY,
            Act::Write => OFlags::WRONLY,
            _ => return false,
        };
        let allows = |&(inode, mode): &(Inode, OFlags)| {
            target.found.is_some_and(|found| found.inode == inode)
                && [wanted, OFlags::RDWR].contains(&mode)
        };
        target.name.is_none() && self.streams.iter().any(allows)
    }

    pub fn has(&self, inode: Inode) -> bool {
        lock(&self.endpoints).held.contains_key(&inode)
    }

    pub fn add(&self, endpoint: OwnedFd) {
        let mut endpoints = lock(&self.endpoints);
        if endpoints.held.len() >= endpoints.prune_at {
            endpoints
                .held
                .retain(|_, fd| Found::of(fd).is_ok_and(|found| !found.deleted));
            endpoints.prune_at = 2 * endpoints.held.len() + 16;
        }
        endpoints
            .held
            .extend(Found::of(&endpoint).map(|found| (found.inode, endpoint)));
    }

    pub fn names(&self) -> Vec<PathBuf> {
        lock(&self.names).live.iter().cloned().collect()
    }

    /// Removes what the command left in the directories that it shared with the host.
    pub fn clean_up(&self) {
        lock(&self.names)
            .live
            .iter()
            .for_each(|path| crate::launcher::remove_tree(path));
    }
}

impl Request<'_> {
    /// Without a mount namespace, makes `/tmp`, `/dev/shm` and `/dev/pts` seem the command's own.
    pub(super) fn check_ownership(
        &self,
        act: Act<'_>,
        target: &Target,
        rule: &Rule,
    ) -> Result<Permit> {
        let (owned, path) = (&self.gate.owned, target.path.as_path());
        let top: PathBuf = path.iter().take(rule.path.iter().count() + 1).collect();
        // Programs open the directories above their own, to find their way or to flush them.
        let leads_inside =
            || path == rule.path || self.gate.policy.rules.beneath(path).next().is_some();
        let is_ours = if rule.path == *"/dev/pts" {
            target.found.is_some_and(|found| owned.has(found.inode))
                || (path.ends_with("ptmx") && matches!(act, Act::Read | Act::Write))
        } else if let Some(found) = target.found.filter(|found| found.deleted) {
            let names = lock(&owned.names);
            let was_ours = |(name, inode): &(PathBuf, Option<Inode>)| {
                *name == top && (top != path || *inode == Some(found.inode))
            };
            let is_unnamed = top.file_name().is_some_and(|name| {
                name.as_encoded_bytes() == format!("#{}", found.inode.number).as_bytes()
            });
            is_unnamed
                || (top != path && names.live.contains(&top))
                || names.deleted.iter().any(was_ours)
        } else if top == path && target.found.is_none() && act.adds_entry() {
            return Ok(Permit::Claim);
        } else {
            lock(&owned.names).live.contains(&top)
        };
        match is_ours || (act == Act::Read && target.is(FileType::Directory) && leads_inside()) {
            true => Ok(Permit::Plain),
            false => Err(self.refuse(act, path, rule)),
        }
    }

    pub(super) fn note_created(&self, permit: Permit, target: &Target) {
        if matches!(permit, Permit::Claim) {
            lock(&self.gate.owned.names)
                .live
                .insert(target.path.clone());
        }
    }

    pub(super) fn note_removed(&self, target: &Target) {
        if !self.gate.duties.isolation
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
