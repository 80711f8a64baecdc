//! A bounded record of what was refused, and why.

use std::collections::HashMap;
use std::sync::{Mutex, PoisonError};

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
    index: HashMap<(&'static str, String), usize>,
    routine: usize,
    omitted: u64,
}

#[derive(Default)]
pub struct Record(Mutex<Entries>);

impl Record {
    pub fn add(&self, operation: &'static str, path: String, routine: bool, reason: impl FnOnce() -> Reason) {
        let entries = &mut *self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let key = (operation, path);
        if let Some(&at) = entries.index.get(&key) {
            entries.kept[at].count += 1;
            entries.kept[at].routine &= routine;
        } else if (if routine { entries.routine } else { entries.kept.len() - entries.routine }) >= MAX_KEPT {
            entries.omitted += 1;
        } else {
            let Reason { rule, origin, why, allow_with } = reason();
            let (operation, path) = (operation.to_owned(), key.1.clone());
            entries.index.insert(key, entries.kept.len());
            entries.routine += usize::from(routine);
            entries.kept.push(Denial { operation, path, rule, origin, why, allow_with, routine, count: 1 });
        }
    }

    /// Returns the denials, and how many were not kept.
    pub fn take(&self) -> (Vec<Denial>, u64) {
        let entries = std::mem::take(&mut *self.0.lock().unwrap_or_else(PoisonError::into_inner));
        (entries.kept, entries.omitted)
    }
}
