//! What became of a command.

use ringfence_policy::denials::Denial;
use ringfence_policy::denials::wire::TypedDenials;
use serde::{Deserialize, Serialize};

use crate::limits::Limit;

/// How the command's first process ended.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum End {
    Exited(u8),
    Signalled(u8),
    TimedOut,
    NotFound,
    NotExecutable(String),
}

impl End {
    /// The value of `outcome` in reports and in the audit log.
    pub fn name(&self) -> &'static str {
        match self {
            Self::Exited(_) => "exited",
            Self::Signalled(_) => "signalled",
            Self::TimedOut => "timed-out",
            Self::NotFound => "not-found",
            Self::NotExecutable(_) => "not-executable",
        }
    }

    /// The status that a shell, or `timeout`, would give.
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

/// The result of a sandbox that started.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Outcome {
    pub end: End,
    pub limits_reached: Vec<Limit>,
    #[serde(with = "TypedDenials")]
    pub denials: Vec<Denial>,
    /// Denials beyond the number that is kept.
    pub denials_omitted: u64,
}

impl Outcome {
    /// Such as "exit status 124, at its --timeout limit".
    pub fn status_and_limits(&self) -> String {
        let mut text = format!("exit status {}", self.end.exit_status());
        for limit in &self.limits_reached {
            text.push_str(&format!(", at its --{} limit", limit.name()));
        }
        text
    }
}
