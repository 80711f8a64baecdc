//! How a host can provide the package caches. Both back ends give this to their plan as an input.

use ringfence_policy::Policy;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CacheMode {
    /// Overlay mounts show the host's caches, and changes go to the workspace's store.
    Overlaid,
    /// Each tool is pointed at a separate directory in the workspace's store.
    Separate,
    /// The store cannot be opened. The host's caches stay read-only, and a denial says so.
    Unavailable,
}

impl CacheMode {
    /// The policy that a plan enforces: a copy of `resolved`, with the rules and variables of the caches.
    pub fn effective_policy(self, resolved: &Policy) -> Policy {
        match self {
            Self::Overlaid => resolved.with_caches(true),
            Self::Separate => resolved.with_caches(false),
            Self::Unavailable => Policy {
                caches: None,
                ..resolved.clone()
            },
        }
    }
}
