//! Limits on time, memory and tasks.

mod cgroup;
mod sampler;

use std::time::Duration;

use serde::{Deserialize, Serialize};

use self::cgroup::Cgroups;
pub(crate) use self::sampler::Sampler;
use crate::channel::Failure;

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
    /// That of its flag and, for memory and tasks, of its cgroup controller.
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

/// The limits of one launch, with the cgroups made for them.
pub(crate) struct Budget {
    pub limits: Limits,
    cgroups: Cgroups,
}

impl Budget {
    pub fn new(limits: Limits) -> Self {
        let wanted = [(Limit::Memory, limits.memory), (Limit::Pids, limits.pids)];
        let wanted: Vec<_> = wanted.into_iter().filter_map(|(limit, value)| Some((limit, value?))).collect();
        Self { limits, cgroups: Cgroups::create(&wanted) }
    }

    pub fn enforcers(&self) -> Vec<(Limit, Enforcer)> {
        let set = [self.limits.memory.map(|_| Limit::Memory), self.limits.pids.map(|_| Limit::Pids)];
        set.into_iter()
            .flatten()
            .map(|limit| (limit, self.cgroups.enforcer(limit).unwrap_or(Enforcer::Sampling)))
            .collect()
    }

    /// For the limits that no cgroup enforces.
    pub fn sampler(&self) -> Sampler {
        let left = |limit, value: Option<u64>| value.filter(|_| self.cgroups.enforcer(limit).is_none());
        Sampler { memory: left(Limit::Memory, self.limits.memory), pids: left(Limit::Pids, self.limits.pids) }
    }

    /// Puts the calling process under the limits.
    pub fn enter(&self, in_namespaces: bool) -> Result<(), Failure> {
        self.cgroups.enter()?;
        if in_namespaces { self.sampler().set_backstop() } else { Ok(()) }
    }

    pub fn reached(&self) -> Vec<Limit> {
        self.cgroups.reached()
    }
}
