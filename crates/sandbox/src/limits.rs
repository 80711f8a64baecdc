//! Limits on time, memory and tasks.

use std::time::Duration;

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, Default)]
pub struct Limits {
    pub timeout: Option<Duration>,
    pub memory: Option<u64>,
    pub pids: Option<u64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Limit {
    Timeout,
    Memory,
    Pids,
}

/// What holds a command to a limit on memory or tasks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Enforcer {
    CgroupV2,
    CgroupV1,
    /// Init measures the command at intervals, and ends it once it is over the limit.
    Sampling,
}

impl Limit {
    /// The name of its flag and, for memory and tasks, of its cgroup controller.
    pub fn name(self) -> &'static str {
        match self {
            Self::Timeout => "timeout",
            Self::Memory => "memory",
            Self::Pids => "pids",
        }
    }
}

impl Enforcer {
    pub fn name(self) -> &'static str {
        match self {
            Self::CgroupV2 => "cgroup-v2",
            Self::CgroupV1 => "cgroup-v1",
            Self::Sampling => "sampling",
        }
    }
}

impl Limits {
    /// The enforcers where there are no cgroups.
    pub(crate) fn sampled(self) -> Vec<(Limit, Enforcer)> {
        let mut enforcers = Vec::new();
        if self.memory.is_some() {
            enforcers.push((Limit::Memory, Enforcer::Sampling));
        }
        if self.pids.is_some() {
            enforcers.push((Limit::Pids, Enforcer::Sampling));
        }
        enforcers
    }
}
