//! A bounded record of what was refused, and why.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use serde::{Deserialize, Serialize};

/// Kept of each sort, so that routine denials cannot crowd out the others.
const MAX_KEPT: usize = 1000;

/// One thing that was refused, however often. All text is escaped already.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Denial {
    pub operation: String,
    /// A path, an address or a process.
    pub path: String,
    pub rule: String,
    pub origin: String,
    pub why: Option<String>,
    /// The narrowest flag that would allow it, if any would.
    pub allow_with: Option<String>,
    /// Programs expect this to fail and carry on.
    pub routine: bool,
    pub count: u64,
}

#[derive(Clone, Debug)]
pub struct Reason {
    pub rule: String,
    pub origin: String,
    pub why: Option<String>,
    pub allow_with: Option<String>,
}

impl Reason {
    pub fn built_in(rule: &str, allow_with: Option<String>) -> Self {
        Self { rule: rule.to_owned(), origin: "built-in".to_owned(), why: None, allow_with }
    }
}

#[derive(Default)]
struct Entries {
    kept: Vec<Denial>,
    index: HashMap<(String, String), usize>,
    routine: usize,
    omitted: u64,
}

#[derive(Default)]
pub struct Record {
    entries: Mutex<Entries>,
    /// If it is set, it gets each denial at once, and none is kept.
    sink: Option<Sink>,
}

pub type Sink = Arc<dyn Fn(Denial) + Send + Sync>;

impl Record {
    pub fn new(sink: Option<Sink>) -> Self {
        Self { sink, ..Self::default() }
    }

    pub fn add(&self, operation: &str, path: String, routine: bool, reason: impl FnOnce() -> Reason) {
        let denial = |path| {
            let Reason { rule, origin, why, allow_with } = reason();
            Denial { operation: operation.to_owned(), path, rule, origin, why, allow_with, routine, count: 1 }
        };
        match &self.sink {
            Some(sink) => sink(denial(path)),
            None => self.keep((operation.to_owned(), path), routine, denial),
        }
    }

    /// Takes in what another record's sink was given.
    pub fn merge(&self, denial: Denial) {
        self.keep((denial.operation.clone(), denial.path.clone()), denial.routine, |_| denial);
    }

    fn keep(&self, key: (String, String), routine: bool, denial: impl FnOnce(String) -> Denial) {
        let entries = &mut *crate::lock(&self.entries);
        if let Some(&at) = entries.index.get(&key) {
            entries.kept[at].count += 1;
            entries.kept[at].routine &= routine;
        } else if (if routine { entries.routine } else { entries.kept.len() - entries.routine }) >= MAX_KEPT {
            entries.omitted += 1;
        } else {
            entries.index.insert(key.clone(), entries.kept.len());
            entries.routine += usize::from(routine);
            entries.kept.push(denial(key.1));
        }
    }

    /// Returns the denials, and how many were not kept.
    pub fn take(&self) -> (Vec<Denial>, u64) {
        let entries = std::mem::take(&mut *crate::lock(&self.entries));
        (entries.kept, entries.omitted)
    }
}

/// Denials with one cause and one remedy, each as the first and the number of others. Routine ones count only
/// if the command failed and nothing else could explain that.
pub fn grouped(denials: &[Denial], failed: bool) -> Vec<(&Denial, usize)> {
    let show_routine = failed && denials.iter().all(|denial| denial.routine);
    let mut groups: Vec<(&Denial, usize)> = Vec::new();
    for denial in denials.iter().filter(|denial| show_routine || !denial.routine) {
        let is_alike = |first: &Denial| {
            (&first.rule, &first.why, &first.allow_with) == (&denial.rule, &denial.why, &denial.allow_with)
        };
        match groups.iter_mut().find(|(first, _)| is_alike(first)) {
            Some((_, others)) => *others += 1,
            None => groups.push((denial, 0)),
        }
    }
    groups
}
