//! Holds one launch to its limits.

use super::cgroup::Cgroups;
use super::sampler::Sampler;
use crate::channel::Failure;
use crate::limits::{Enforcer, Limit, Limits};

/// The limits of one launch, with the cgroups made for them.
pub(crate) struct Budget {
    pub limits: Limits,
    cgroups: Cgroups,
}

impl Budget {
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
        let left =
            |limit, value: Option<u64>| value.filter(|_| self.cgroups.enforcer(limit).is_none());
        Sampler {
            memory: left(Limit::Memory, self.limits.memory),
            pids: left(Limit::Pids, self.limits.pids),
        }
    }

    /// Puts the calling process under the limits.
    pub fn enter(&self, in_namespaces: bool) -> Result<(), Failure> {
        self.cgroups.enter()?;
        if in_namespaces {
            self.sampler().set_backstop()
        } else {
            Ok(())
        }
    }

    pub fn reached(&self) -> Vec<Limit> {
        self.cgroups.reached()
    }
}
