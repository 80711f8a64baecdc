//! What this run has been granted and refused, and for how long.

use std::collections::BTreeMap;

use ringfence_policy::Sources;
use ringfence_policy::grants::{AccessGrant, Resource};

/// Beyond this, nothing more is asked about in this run.
const MAX_ENTRIES: usize = 1024;

/// How long a decision holds.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Lifetime {
    Run,
    /// Until the command with this number ends.
    Command(u64),
}

struct Approval {
    resource: Resource,
    lifetime: Lifetime,
    /// Resolving the policy is slow, so the grant is kept from its first use.
    cached_grant: Option<AccessGrant>,
}

#[derive(Default)]
pub struct Decisions {
    approved: Vec<Approval>,
    refused: Vec<(Resource, Lifetime)>,
    /// The digests of commands and file changes that were approved for the run.
    pub approved_calls: Vec<String>,
    /// The command lines of the running commands, by their numbers.
    pub running: BTreeMap<u64, String>,
    pub next_command: u64,
}

impl Decisions {
    /// `remembered` was approved before the run.
    pub fn new(remembered: &[Resource]) -> Self {
        let approved = remembered.iter().map(|resource| Approval {
            resource: resource.clone(),
            lifetime: Lifetime::Run,
            cached_grant: None,
        });
        Self {
            approved: approved.collect(),
            ..Self::default()
        }
    }

    pub fn is_full(&self) -> bool {
        self.approved.len() + self.refused.len() + self.approved_calls.len() >= MAX_ENTRIES
    }

    pub fn approved_now(&self) -> Vec<Resource> {
        self.approved
            .iter()
            .map(|approval| approval.resource.clone())
            .collect()
    }

    pub fn approved_for_run(&self) -> Vec<Resource> {
        self.approved
            .iter()
            .filter(|approval| approval.lifetime == Lifetime::Run)
            .map(|approval| approval.resource.clone())
            .collect()
    }

    /// The grant of an earlier approval that covers `wanted`.
    pub fn find_grant(&mut self, sources: &Sources, wanted: &Resource) -> Option<AccessGrant> {
        for index in 0..self.approved.len() {
            let may_cover = match (&self.approved[index].resource, wanted) {
                (Resource::Write(root), Resource::Write(path)) => path.starts_with(root),
                (resource, _) => resource == wanted || resource.includes_host(wanted),
            };
            if !may_cover {
                continue;
            }
            let Some(grant) = self.grant_of(index, sources) else {
                continue;
            };
            // A path below an approved directory may still be protected or denied.
            if let Resource::Write(path) = wanted
                && !grant.opens(path)
            {
                continue;
            }
            return Some(grant);
        }
        None
    }

    fn grant_of(&mut self, index: usize, sources: &Sources) -> Option<AccessGrant> {
        let approval = &self.approved[index];
        if approval.cached_grant.is_some() {
            return approval.cached_grant.clone();
        }
        // The gate keeps a lasting grant, so its rules must not include an approval for just one command.
        let is_lasting = approval.lifetime == Lifetime::Run;
        let others = if is_lasting {
            self.approved_for_run()
        } else {
            self.approved_now()
        };
        let mut grant = sources.access_grant(&others, &approval.resource).ok()?;
        grant.lasting = is_lasting;
        if is_lasting {
            self.approved[index].cached_grant = Some(grant.clone());
        }
        Some(grant)
    }

    pub fn is_refused(&self, resource: &Resource) -> bool {
        self.refused.iter().any(|(refused, _)| refused == resource)
    }

    pub fn approve(&mut self, resource: &Resource, lifetime: Lifetime) {
        self.refused.retain(|(refused, _)| refused != resource);
        for approval in &mut self.approved {
            approval.cached_grant = None;
        }
        self.approved.push(Approval {
            resource: resource.clone(),
            lifetime,
            cached_grant: None,
        });
    }

    pub fn refuse(&mut self, resource: &Resource, lifetime: Lifetime) {
        self.refused.retain(|(refused, _)| refused != resource);
        if !self.is_full() {
            self.refused.push((resource.clone(), lifetime));
        }
    }

    /// The number of the newest running command, or else of the next one.
    pub fn current_command(&self) -> u64 {
        match self.running.last_key_value() {
            Some((&number, _)) => number,
            None => self.next_command,
        }
    }

    pub fn has_ended(&self, command: u64) -> bool {
        command < self.next_command && !self.running.contains_key(&command)
    }

    /// Returns the command's number. What was approved for an earlier command lapses, even if that still runs.
    pub fn begin_command(&mut self, command_line: String) -> u64 {
        let number = self.next_command;
        self.approved.retain(|approval| {
            [Lifetime::Run, Lifetime::Command(number)].contains(&approval.lifetime)
        });
        self.running.insert(number, command_line);
        self.next_command += 1;
        number
    }

    pub fn end_command(&mut self, command: u64) {
        let lapsed = Lifetime::Command(command);
        self.running.remove(&command);
        self.approved.retain(|approval| approval.lifetime != lapsed);
        self.refused.retain(|(_, lifetime)| *lifetime != lapsed);
    }
}
