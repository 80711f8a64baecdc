//! What became of a command.

use ringfence_policy::denials::Denial;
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

impl End {
    pub fn exit_status(&self) -> u8 {
        match *self {
            Self::Exited(code) => code,
            Self::Signalled(signal) => signal.saturating_add(128),
            Self::TimedOut => 124,
            Self::NotExecutable(_) => 126,
            Self::NotFound => 127,
        }
    }
}

#[derive(Clone, Debug)]
pub struct Outcome {
    pub end: End,
    pub limits_reached: Vec<Limit>,
    pub denials: Vec<Denial>,
    /// Denials beyond the number that is kept.
    pub denials_omitted: u64,
}
