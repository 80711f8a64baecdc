//! Chooses which denials are kept, in bounded memory, so that no flood displaces a denial of another kind.

use std::collections::{HashMap, HashSet};

use super::Denial;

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
type Key = (String, String, Option<String>, bool);
/// The operation, the rule and, within a topic, the reason.
type Cause = (String, String, Option<String>);

/// An entry is never evicted, so it can be logged as soon as it is made.
pub struct Sample {
    limits: Limits,
    room: Limits,
    kept: Vec<Denial>,
    index: HashMap<Key, usize>,
    causes: HashMap<Option<String>, HashSet<Cause>>,
    omitted: u64,
}

impl Sample {
    fn new(limits: Limits) -> Self {
        let (index, causes) = (HashMap::new(), HashMap::new());
        Self {
            limits,
            room: limits,
            kept: Vec::new(),
            index,
            causes,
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
        let key = (
            denial.operation.clone(),
            denial.path.clone(),
            denial.why.clone(),
            denial.routine,
        );
        if let Some(&at) = self.index.get(&key) {
            self.kept[at].count += denial.count;
            return false;
        }
        let is_first = !denial.routine && self.note_cause(denial);
        let room = match denial.topic {
            Some(_) => &mut self.room.important,
            None if denial.routine => &mut self.room.routine,
            None => &mut self.room.ordinary,
        };
        if *room == 0 && !is_first {
            self.omitted += denial.count;
            return false;
        }
        *room = room.saturating_sub(1);
        self.index.insert(key, self.kept.len());
        self.kept.push(denial.clone());
        true
    }

    /// Whether the cause is new, and within its topic's number of causes.
    fn note_cause(&mut self, denial: &Denial) -> bool {
        let (most, why) = match denial.topic {
            Some(_) => (CAUSES_PER_TOPIC, denial.why.clone()),
            None => (ORDINARY_CAUSES, None),
        };
        let causes = self.causes.entry(denial.topic.clone()).or_default();
        causes.len() < most && causes.insert((denial.operation.clone(), denial.rule.clone(), why))
    }

    /// Returns the entries and the number of denials that have none, and starts afresh.
    pub fn take(&mut self) -> (Vec<Denial>, u64) {
        let taken = std::mem::replace(self, Self::new(self.limits));
        (taken.kept, taken.omitted)
    }
}
