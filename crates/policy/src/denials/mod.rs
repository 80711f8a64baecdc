//! What the sandbox refused, why, and what would allow it.
//!
//! The gate and the proxy make a [`Denial`] where they refuse something. Code decides on its typed fields
//! ([`Operation`], [`RefusedBy`], [`Remedy`]); its strings are only ever shown. A [`Record`] keeps a bounded
//! [`Sample`] of a run's denials, and a [`Summary`] chooses the few that a user or an agent is told of.

mod json;
mod record;
mod remedy;
mod sample;
mod summary;
#[cfg(test)]
mod tests;
pub mod topic;
pub mod wire;

use std::fmt;

use serde::{Deserialize, Serialize};

pub use self::json::DenialJson;
pub use self::record::{Record, Sink};
pub use self::remedy::Remedy;
pub use self::sample::Sample;
pub use self::summary::{Group, Summary};
use crate::Rule;
use crate::grants::GIT_GUARD;

/// One thing that was refused, however often. All of its strings are escaped already.
///
/// It serializes as the documented [`DenialJson`]. Between Ringfence's processes it travels through [`wire`].
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[serde(into = "DenialJson")]
pub struct Denial {
    pub operation: Operation,
    /// A path, an address or a process.
    pub path: String,
    pub reason: Reason,
    /// Whether programs expect this to fail, and carry on.
    pub routine: bool,
    /// Set if the denial is important. See [`topic`].
    pub topic: Option<String>,
    pub count: u64,
}

impl Denial {
    /// A denial that happened once, is not routine and has no topic.
    pub fn new(operation: Operation, path: String, reason: Reason) -> Self {
        Self {
            operation,
            path,
            reason,
            routine: false,
            topic: None,
            count: 1,
        }
    }

    /// A routine denial is never important, so it loses its topic.
    #[must_use]
    pub fn routine_if(mut self, is_routine: bool) -> Self {
        if is_routine {
            self.routine = true;
            self.topic = None;
        }
        self
    }

    /// Has no effect on a routine denial.
    #[must_use]
    pub fn with_topic(mut self, topic: Option<String>) -> Self {
        if !self.routine {
            self.topic = topic;
        }
        self
    }
}

/// What the command tried to do.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Operation {
    Read,
    Write,
    /// Make a hard link to the file.
    Link,
    Chmod,
    /// Change a file's times or extended attributes.
    Change,
    Create,
    Remove,
    Rename,
    /// Open a device, a FIFO or a socket.
    Open,
    Connect,
    /// Look a host's name up.
    Resolve,
    /// Send an HTTP request that the proxy inspects.
    Request,
    /// Act on a process outside the sandbox.
    Reach,
    /// Use a System V IPC object.
    Use,
}

impl fmt::Display for Operation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Read => "read",
            Self::Write => "write",
            Self::Link => "link",
            Self::Chmod => "chmod",
            Self::Change => "change",
            Self::Create => "create",
            Self::Remove => "remove",
            Self::Rename => "rename",
            Self::Open => "open",
            Self::Connect => "connect",
            Self::Resolve => "resolve",
            Self::Request => "request",
            Self::Reach => "reach",
            Self::Use => "use",
        })
    }
}

/// The kind of rule that refused an operation.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum RefusedBy {
    /// One of the policy's rules on paths.
    FileRule,
    /// The protection of git's hooks and configuration, which no approval lifts.
    GitGuard,
    /// The network filter, or the network being off.
    NetworkRule,
    /// A rule of the sandbox itself, such as that on devices or on outside processes.
    BuiltInRule,
}

impl RefusedBy {
    pub fn of(rule: &Rule) -> Self {
        if rule.origin == GIT_GUARD {
            Self::GitGuard
        } else {
            Self::FileRule
        }
    }
}

/// Why an operation was refused. All of its strings are escaped already.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Reason {
    pub refused_by: RefusedBy,
    /// The rule, as it is shown.
    pub rule: String,
    /// Where the rule comes from, as it is shown.
    pub origin: String,
    pub why: Option<String>,
    /// The narrowest flag that would allow the operation, if any would.
    pub remedy: Option<Remedy>,
}

impl Reason {
    /// A refusal by the sandbox's own rule of that name.
    pub fn built_in(rule: &str, remedy: Option<Remedy>) -> Self {
        Self {
            refused_by: RefusedBy::BuiltInRule,
            rule: rule.to_owned(),
            origin: "built-in".to_owned(),
            why: None,
            remedy,
        }
    }

    pub fn git_guard(why: &str, remedy: Option<Remedy>) -> Self {
        Self {
            refused_by: RefusedBy::GitGuard,
            ..Self::built_in("git guard", remedy).because(why)
        }
    }

    #[must_use]
    pub fn because(mut self, why: impl Into<String>) -> Self {
        self.why = Some(why.into());
        self
    }

    /// The remedy as a flag, which is the value of `allow_with` in JSON.
    pub fn allow_with(&self) -> Option<String> {
        self.remedy.as_ref().map(Remedy::to_string)
    }
}

/// `RULE (ORIGIN)`, followed by `: WHY` if there is an explanation.
impl fmt::Display for Reason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} ({})", self.rule, self.origin)?;
        if let Some(why) = &self.why {
            write!(f, ": {why}")?;
        }
        Ok(())
    }
}
