//! Chooses which denials are kept, in bounded memory, so that no flood displaces a denial of another kind.

use std::collections::{HashMap, HashSet};

use super::{Denial, Operation};

/// For each topic, how many causes get an entry even if the limit has been reached.
const CAUSES_PER_TOPIC: usize = 8;
/// The same for all the denials that have no topic and are not routine.
const ORDINARY_CAUSES: usize = 64;

/// How many entries are kept of each sort, besides the first of each cause.
#[derive(Clone, Copy)]
struct Limits {
    routine: usize,
    ordinary: usize,
    important: usize,
}

/// Denials with the same key share an entry.
#[derive(PartialEq, Eq, Hash)]
struct Key {
    operation: Operation,
    path: String,
    why: Option<String>,
    routine: bool,
}

/// What denials have in common if they differ only in their path.
#[derive(PartialEq, Eq, Hash)]
struct Cause {
    operation: Operation,
    rule: String,
    /// It tells causes apart only within a topic.
    why: Option<String>,
}

/// An entry is never evicted, so it can be logged as soon as it is made.
pub struct Sample {
    limits: Limits,
    /// What is left of `limits`.
    room: Limits,
    kept: Vec<Denial>,
    /// The position of each entry in `kept`.
    index: HashMap<Key, usize>,
    /// The causes that have an entry, by topic.
    causes: HashMap<Option<String>, HashSet<Cause>>,
    omitted: u64,
}

impl Sample {
    fn new(limits: Limits) -> Self {
        Self {
            limits,
            room: limits,
            kept: Vec::new(),
            index: HashMap::new(),
            causes: HashMap::new(),
            omitted: 0,
        }
    }

    pub fn for_report() -> Self {
        Self::new(Limits {
            routine: 1000,
            ordinary: 1000,
            important: 1000,
        })
    }

    pub fn for_log() -> Self {
        Self::new(Limits {
            routine: 10,
            ordinary: 50,
            important: 50,
        })
    }

    /// Counts `denial`, and returns whether it got a new entry.
    pub fn add(&mut self, denial: &Denial) -> bool {
        let key = Key {
            operation: denial.operation,
            path: denial.path.clone(),
            why: denial.reason.why.clone(),
            routine: denial.routine,
        };
        if let Some(&at) = self.index.get(&key) {
            self.kept[at].count += denial.count;
            return false;
        }
        let has_new_cause = !denial.routine && self.insert_cause(denial);
        let room = match denial.topic {
            Some(_) => &mut self.room.important,
            None if denial.routine => &mut self.room.routine,
            None => &mut self.room.ordinary,
        };
        if *room == 0 && !has_new_cause {
            self.omitted += denial.count;
            return false;
        }
        *room = room.saturating_sub(1);
        self.index.insert(key, self.kept.len());
        self.kept.push(denial.clone());
        true
    }

    /// Returns whether the cause is new, and within its topic's number of causes.
    fn insert_cause(&mut self, denial: &Denial) -> bool {
        let mut cause = Cause {
            operation: denial.operation,
            rule: denial.reason.rule.clone(),
            why: None,
        };
        let mut limit = ORDINARY_CAUSES;
        if denial.topic.is_some() {
            cause.why = denial.reason.why.clone();
            limit = CAUSES_PER_TOPIC;
        }
        let causes = self.causes.entry(denial.topic.clone()).or_default();
        causes.len() < limit && causes.insert(cause)
    }

    /// Returns the entries and the number of denials that have none, and starts afresh.
    pub fn take(&mut self) -> (Vec<Denial>, u64) {
        let taken = std::mem::replace(self, Self::new(self.limits));
        (taken.kept, taken.omitted)
    }
}
