//! What became of a command.

use serde::{Deserialize, Serialize};

use crate::limits::Limit;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum End {
    Exited(u8),
    Signalled(u8),
    TimedOut,
    NotFound,
    NotExecutable(String),
}

#[derive(Clone, Debug)]
pub struct Outcome {
    pub end: End,
    pub limits_reached: Vec<Limit>,
    pub denials: Vec<Denial>,
    /// Denials beyond the number that is kept.
    pub denials_omitted: u64,
}

/// One thing that the gate refused, however often. All text is escaped already.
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
