//! Keeps a refused call waiting while the launcher asks for an approval, and holds what was approved.
//!
//! The gate cannot gain rights. So each approval comes with a channel to a `grant_worker` in the launcher, which
//! makes the changes that it allows.

use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use ringfence_policy::grants::{AccessGrant, AccessRequest, Resource};
use ringfence_policy::{Access, Policy, Rule};
use rustix::fs::FileType;
use rustix::io::Errno;

use super::decide::Action;
use super::fs::fs_op::FsOp;
use super::resolve::Target;
use super::{Request, Stop, lock};
use crate::channel::{Channel, Message};

/// A call names at most two paths, each of which may lie in a protected name within a read-only tree.
const MAX_QUESTIONS_PER_CALL: usize = 4;

/// One approved path.
pub struct Grant {
    root: PathBuf,
    worker: Mutex<Channel>,
}

/// The policy with the approved paths made writable, and the grant for each.
pub struct Approved {
    policy: Arc<Policy>,
    grants: Vec<Arc<Grant>>,
}

/// The approvals that one call asks for.
#[derive(Default)]
pub struct Questions {
    /// To be asked once the tree lock has been released.
    next: Option<AccessRequest>,
    asked: Vec<Resource>,
}

impl Grant {
    /// Has the grant's worker make a change. Returns the file that [`FsOp::Open`] has opened.
    pub fn perform(&self, fs_op: &FsOp) -> Result<Option<OwnedFd>, Errno> {
        let worker = lock(&self.worker);
        worker.send(fs_op, None).map_err(|_| Errno::IO)?;
        match worker.receive::<Option<i32>>() {
            Ok(Some((None, file))) => Ok(file),
            Ok(Some((Some(errno), _))) => Err(Errno::from_raw_os_error(errno)),
            _ => Err(Errno::IO),
        }
    }
}

impl Approved {
    pub fn none(policy: Arc<Policy>) -> Arc<Self> {
        Arc::new(Self {
            policy,
            grants: Vec::new(),
        })
    }

    fn with(&self, grant: &Arc<Grant>, access: &AccessGrant) -> Arc<Self> {
        let others = self.grants.iter().filter(|other| other.root != grant.root);
        Arc::new(Self {
            policy: self.policy.with_grant(access).into(),
            grants: others.chain([grant]).cloned().collect(),
        })
    }
}

impl Request<'_> {
    /// The policy, with all that has been approved for this call.
    pub fn policy(&self) -> Arc<Policy> {
        self.approved.borrow().policy.clone()
    }

    /// The approval without which `target` could not be changed. If several cover it, this is the widest, so that
    /// both ends of a rename are likely to get the same one.
    pub fn grant_for(&self, target: &Target) -> Option<Arc<Grant>> {
        let approved = self.approved.borrow();
        let covering = approved
            .grants
            .iter()
            .filter(|grant| target.path.starts_with(&grant.root));
        let widest = covering.min_by_key(|grant| grant.root.as_os_str().len())?;
        if self.gate.policy.rules.verdict(&target.path).access == Access::Write {
            return None;
        }
        Some(widest.clone())
    }

    /// For a rename or a link. Between two grants it fails with `EXDEV`, as between two file systems, so that `mv`
    /// copies. Two entries of one directory may use one grant, because editors save a file by renaming another.
    pub fn grant_for_both(&self, from: &Target, to: &Target) -> Result<Option<Arc<Grant>>, Errno> {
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

    /// Whether `path` is in a directory of which Landlock lets the command read only the entries it had at launch.
    pub fn is_unreadable_if_new(&self, path: &Path) -> bool {
        path.parent()
            .is_some_and(|parent| self.gate.split_dirs.iter().any(|dir| dir == parent))
    }

    /// Refuses, unless an approval could lift `rule` and has not been asked for yet.
    pub fn ask_or_refuse(&self, action: Action<'_>, target: &Target, rule: &Rule) -> Stop {
        let questions = &mut *self.questions.borrow_mut();
        if let Some(resource) = self.resource_to_ask_for(action, target, rule)
            && !questions.asked.contains(&resource)
            && questions.asked.len() < MAX_QUESTIONS_PER_CALL
        {
            questions.next = Some(self.access_request(resource, action, &target.path, rule));
            return Stop::NeedsApproval;
        }
        self.refuse(action, &target.path, rule)
    }

    fn resource_to_ask_for(
        &self,
        action: Action<'_>,
        target: &Target,
        rule: &Rule,
    ) -> Option<Resource> {
        let kind = match action {
            Action::Create(kind) | Action::MoveIn(kind) => Some(kind),
            _ => target.found.map(|found| found.kind),
        };
        let is_ordinary = matches!(
            kind,
            None | Some(FileType::RegularFile | FileType::Directory | FileType::Symlink)
        );
        if !self.gate.config.asks_approval || !is_ordinary {
            return None;
        }
        if self.is_for_commits(&target.path) && rule.access == Access::Read {
            return Some(Resource::GitCommit);
        }
        self.policy()
            .resource_for(&target.path, rule, kind == Some(FileType::Directory))
    }

    /// Asks the next question and waits, holding no lock. Whatever the answer is, the call then starts again.
    pub fn wait_for_approval(&self) -> Result<(), Errno> {
        let mut questions = self.questions.borrow_mut();
        let request = questions.next.take().ok_or(Errno::ACCESS)?;
        questions.asked.push(request.resource.clone());
        drop(questions);

        let launcher = &self.gate.launcher.channel;
        let answer = launcher.ask::<AccessGrant>(&Message::Ask(request), &|| self.is_waiting());
        if let Some((access, worker)) = answer {
            let root = access.root().ok_or(Errno::ACCESS)?;
            let grant = Arc::new(Grant {
                root: root.into(),
                worker: Mutex::new(worker),
            });
            self.approved
                .replace_with(|approved| approved.with(&grant, &access));
            if access.lasting {
                let mut approved = lock(&self.gate.approved);
                *approved = approved.with(&grant, &access);
            }
        }
        if self.is_waiting() {
            Ok(())
        } else {
            Err(Errno::SRCH)
        }
    }
}
