//! Enforces the limits of one launch on memory and processes: by cgroups where the host delegates them, and
//! otherwise by sampling.

use super::cgroup::Cgroups;
use super::plan::Isolation;
use super::sampler::Sampler;
use crate::channel::Failure;
use crate::limits::{Enforcer, Limit, Limits};

/// The limits of one launch, with the cgroups made for them.
pub(crate) struct Limiter {
    pub limits: Limits,
    cgroups: Cgroups,
}

impl Limiter {
    pub fn new(limits: Limits) -> Self {
        let wanted = [(Limit::Memory, limits.memory), (Limit::Pids, limits.pids)];
        let wanted: Vec<_> = wanted
            .into_iter()
            .filter_map(|(limit, value)| Some((limit, value?)))
            .collect();
        Self {
            limits,
            cgroups: Cgroups::create(&wanted),
        }
    }

    pub fn enforcers(&self) -> Vec<(Limit, Enforcer)> {
        let better = |(limit, sampling)| (limit, self.cgroups.enforcer(limit).unwrap_or(sampling));
        self.limits.sampled().into_iter().map(better).collect()
    }

    /// For the limits that no cgroup enforces.
    pub fn sampler(&self) -> Sampler {
        let unless_in_cgroup = |limit, value| match self.cgroups.enforcer(limit) {
            Some(_) => None,
            None => value,
        };
        Sampler {
            memory: unless_in_cgroup(Limit::Memory, self.limits.memory),
            pids: unless_in_cgroup(Limit::Pids, self.limits.pids),
        }
    }

    /// Puts the calling process under the limits.
    pub fn enter(&self, isolation: &Isolation) -> Result<(), Failure> {
        self.cgroups.enter()?;
        match isolation {
            Isolation::Namespaces(_) => self.sampler().set_nproc_limit(),
            // `RLIMIT_NPROC` would count all of the user's processes on the host.
            Isolation::NoNamespaces { .. } => Ok(()),
        }
    }

    /// The limits at which a cgroup has killed a process or refused a fork.
    pub fn reached(&self) -> Vec<Limit> {
        self.cgroups.reached()
    }
}
