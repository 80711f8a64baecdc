//! Keeps a refused call waiting while the launcher asks about it, and holds what was approved.

use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use ringfence_policy::grants::{AccessGrant, AccessRequest, Resource};
use ringfence_policy::{Access, Policy, Rule};
use rustix::fs::FileType;
use rustix::io::Errno;

use super::decide::Act;
use super::deeds::FsOp;
use super::resolve::Target;
use super::{Request, Stop, lock};
use crate::channel::{Channel, Message};

/// A call names at most two paths, each of which may lie in a protected name within a closed tree.
const MAX_QUESTIONS_PER_CALL: usize = 4;

pub struct Grant {
    root: PathBuf,
    deputy: Mutex<Channel>,
}

/// The policy, with what has been approved.
pub struct Held {
    pub policy: Arc<Policy>,
    grants: Vec<Arc<Grant>>,
}

/// What one call has been paused for.
#[derive(Default)]
pub struct Questions {
    next: Option<AccessRequest>,
    asked: Vec<Resource>,
}

impl Grant {
    pub fn perform(&self, deed: &FsOp) -> Result<Option<OwnedFd>, Errno> {
        let deputy = lock(&self.deputy);
        match deputy
            .send(deed, None)
            .and_then(|()| deputy.receive::<Option<i32>>())
        {
            Ok(Some((None, file))) => Ok(file),
            Ok(Some((Some(errno), _))) => Err(Errno::from_raw_os_error(errno)),
            _ => Err(Errno::IO),
        }
    }
}

impl Held {
    pub fn new(policy: Arc<Policy>) -> Arc<Self> {
        Arc::new(Self {
            policy,
            grants: Vec::new(),
        })
    }

    fn with(&self, grant: &Arc<Grant>, passage: &AccessGrant) -> Arc<Self> {
        let others = self.grants.iter().filter(|other| other.root != grant.root);
        Arc::new(Self {
            policy: self.policy.with_passage(passage).into(),
            grants: others.chain([grant]).cloned().collect(),
        })
    }
}

impl Request<'_> {
    pub(super) fn policy(&self) -> Arc<Policy> {
        self.held.borrow().policy.clone()
    }

    /// The approval without which `target` could not be changed. The widest is taken, within which most can move.
    pub(super) fn grant_for(&self, target: &Target) -> Option<Arc<Grant>> {
        let held = self.held.borrow();
        let covering = held
            .grants
            .iter()
            .filter(|grant| target.path.starts_with(&grant.root));
        let grant = covering.min_by_key(|grant| grant.root.as_os_str().len())?;
        (self.gate.policy.rules.verdict(&target.path).access != Access::Write)
            .then(|| grant.clone())
    }

    /// Landlock lets the command read only the entries that such a directory had at launch.
    pub(super) fn is_unreadable_if_new(&self, path: &Path) -> bool {
        path.parent()
            .is_some_and(|parent| self.gate.split_dirs.iter().any(|dir| dir == parent))
    }

    /// Each approved path is a device of its own, so that `mv` copies. Neighbours share one, for atomic saves.
    pub(super) fn grant_for_both(
        &self,
        from: &Target,
        to: &Target,
    ) -> Result<Option<Arc<Grant>>, Errno> {
        match (self.grant_for(from), self.grant_for(to)) {
            (None, None) => Ok(None),
            (Some(source), Some(grant))
                if Arc::ptr_eq(&source, &grant) || from.path.parent() == to.path.parent() =>
            {
                Ok(Some(grant))
            }
            _ => Err(Errno::XDEV),
        }
    }

    /// Refuses, unless an approval could lift `rule` and has not been asked for yet.
    pub(super) fn pause_or_refuse(&self, act: Act<'_>, target: &Target, rule: &Rule) -> Stop {
        let kind = match act {
            Act::Create(kind) | Act::MoveIn(kind) => Some(kind),
            _ => target.found.map(|found| found.kind),
        };
        let is_ordinary = matches!(
            kind,
            None | Some(FileType::RegularFile | FileType::Directory | FileType::Symlink)
        );
        let resource = || match self.is_for_commits(&target.path) {
            true if rule.access == Access::Read => Some(Resource::GitCommit),
            _ => self
                .policy()
                .resource_for(&target.path, rule, kind == Some(FileType::Directory)),
        };
        let questions = &mut *self.questions.borrow_mut();
        let is_new = |resource: &Resource| {
            !questions.asked.contains(resource) && questions.asked.len() < MAX_QUESTIONS_PER_CALL
        };
        match (self.gate.duties.asks && is_ordinary)
            .then(resource)
            .flatten()
            .filter(is_new)
        {
            Some(resource) => {
                questions.next = Some(self.need(resource, act, &target.path, rule));
                Stop::Pause
            }
            None => self.refuse(act, &target.path, rule),
        }
    }

    /// Waits for the answer, holding no lock. Whatever it is, the call then starts again.
    pub(super) fn pause(&self) -> Result<(), Errno> {
        let need = self
            .questions
            .borrow_mut()
            .next
            .take()
            .ok_or(Errno::ACCESS)?;
        self.questions
            .borrow_mut()
            .asked
            .push(need.resource.clone());
        let is_waiting = || self.gate.listener.is_waiting(self.call.id);
        let answer = self
            .gate
            .outside
            .launcher
            .ask::<AccessGrant>(&Message::Ask(need), &is_waiting);
        if let Some((passage, deputy)) = answer {
            let grant = Arc::new(Grant {
                root: passage.root().ok_or(Errno::ACCESS)?.into(),
                deputy: deputy.into(),
            });
            self.held.replace_with(|held| held.with(&grant, &passage));
            if passage.lasting {
                let mut held = lock(&self.gate.held);
                *held = held.with(&grant, &passage);
            }
        }
        if is_waiting() {
            Ok(())
        } else {
            Err(Errno::SRCH)
        }
    }
}
