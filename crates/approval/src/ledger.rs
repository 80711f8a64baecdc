//! What this run has been granted and refused, and for how long.

use std::collections::BTreeMap;

use ringfence_policy::Sources;
use ringfence_policy::grants::{AccessGrant, Resource};

/// Beyond this, nothing more is asked about in this run.
const MAX_ENTRIES: usize = 1024;

/// The command at whose end an answer lapses, or `None` if it lasts for the run.
pub type Until = Option<u64>;

struct Granted {
    resource: Resource,
    /// Worked out on first use.
    passage: Option<AccessGrant>,
    until: Until,
}

#[derive(Default)]
pub struct Ledger {
    granted: Vec<Granted>,
    refused: Vec<(Resource, Until)>,
    /// The digests of commands that were approved for the run.
    pub approved_calls: Vec<String>,
    pub running: BTreeMap<u64, String>,
    pub next_command: u64,
}

impl Ledger {
    pub fn new(remembered: &[Resource]) -> Self {
        let granted = remembered.iter().map(|resource| Granted {
            resource: resource.clone(),
            passage: None,
            until: None,
        });
        Self {
            granted: granted.collect(),
            ..Self::default()
        }
    }

    pub fn is_full(&self) -> bool {
        self.granted.len() + self.refused.len() + self.approved_calls.len() >= MAX_ENTRIES
    }

    pub fn resources(&self, only_lasting: bool) -> Vec<Resource> {
        let chosen = self
            .granted
            .iter()
            .filter(|granted| granted.until.is_none() || !only_lasting);
        chosen.map(|granted| granted.resource.clone()).collect()
    }

    /// The passage of an earlier approval that takes `wanted` in.
    pub fn passage(&mut self, sources: &Sources, wanted: &Resource) -> Option<AccessGrant> {
        for index in 0..self.granted.len() {
            let Granted {
                resource,
                until,
                passage,
            } = &self.granted[index];
            let may_cover = match (resource, wanted) {
                (Resource::Write(root), Resource::Write(path)) => path.starts_with(root),
                _ => resource == wanted || resource.includes_host(wanted),
            };
            if !may_cover {
                continue;
            }
            // A lasting passage must not carry a passing one along.
            let found = passage.clone().or_else(|| {
                sources
                    .passage(&self.resources(until.is_none()), resource)
                    .ok()
            });
            let Some(mut passage) = found else { continue };
            passage.lasting = until.is_none();
            if passage.lasting {
                self.granted[index].passage = Some(passage.clone());
            }
            if !matches!(wanted, Resource::Write(path) if !passage.opens(path)) {
                return Some(passage);
            }
        }
        None
    }

    pub fn is_refused(&self, resource: &Resource) -> bool {
        self.refused.iter().any(|(refused, _)| refused == resource)
    }

    pub fn grant(&mut self, resource: &Resource, until: Until) {
        self.refused.retain(|(refused, _)| refused != resource);
        self.granted
            .iter_mut()
            .for_each(|granted| granted.passage = None);
        self.granted.push(Granted {
            resource: resource.clone(),
            passage: None,
            until,
        });
    }

    pub fn refuse(&mut self, resource: &Resource, until: Until) {
        self.refused.retain(|(refused, _)| refused != resource);
        let has_room = !self.is_full();
        self.refused
            .extend(has_room.then(|| (resource.clone(), until)));
    }

    /// The newest command, or else the next one.
    pub fn current(&self) -> u64 {
        self.running
            .last_key_value()
            .map_or(self.next_command, |(&number, _)| number)
    }

    pub fn is_over(&self, command: u64) -> bool {
        command < self.next_command && !self.running.contains_key(&command)
    }

    /// What was approved for one command is not for the next.
    pub fn begin(&mut self, command: String) -> u64 {
        let number = self.next_command;
        self.granted
            .retain(|granted| granted.until.is_none_or(|until| until == number));
        self.running.insert(number, command);
        self.next_command += 1;
        number
    }

    pub fn end(&mut self, command: u64) {
        self.running.remove(&command);
        self.granted
            .retain(|granted| granted.until != Some(command));
        self.refused.retain(|(_, until)| *until != Some(command));
    }
}
