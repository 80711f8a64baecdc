//! What any back end says of how it would enforce a policy. One plan feeds the launch, `explain` and `doctor`.

use std::path::{Path, PathBuf};

use ringfence_policy::{Access, Policy, Rule};
use serde::{Deserialize, Serialize};

use crate::limits::{Enforcer, Limit};

/// Each guarantee's name, and the sentence that `doctor` shows for it.
const PROMISES: &[(&str, &str)] = &[
    ("writes", "nothing outside the writable roots changes"),
    (
        "protected-names",
        "protected names that exist cannot change",
    ),
    (
        "absent-names",
        "protected names cannot be created or replaced",
    ),
    (
        "nested-names",
        "protected names hold throughout the existing source tree",
    ),
    (
        "git-guard",
        "no repository in a writable tree gains code to run",
    ),
    (
        "hard-links",
        "a write does not reach a file's other names outside the writable roots",
    ),
    ("secrets", "denied paths that exist are unreadable"),
    (
        "late-secrets",
        "denied paths that the host creates or replaces are unreadable",
    ),
    (
        "network",
        "only the command's own loopback and the allowed hosts are reachable",
    ),
    ("host-sockets", "the host's sockets are unreachable"),
    ("host-fifos", "the host's FIFOs cannot be written to"),
    (
        "processes",
        "outside processes cannot be signalled or traced",
    ),
    (
        "liveness",
        "a check that an outside process is alive gets the true answer",
    ),
    (
        "terminal",
        "escape sequences that act on the host do not reach the terminal",
    ),
    ("clean-up", "nothing outlives the command or the launcher"),
    (
        "last-resort-clean-up",
        "nothing survives if launcher and init are killed at once",
    ),
    (
        "own-view",
        "the host's processes and temporary names are not listed",
    ),
    (
        "system-calls",
        "no capabilities, new privileges or unlisted calls",
    ),
    (
        "explanations",
        "denied changes and connections are reported with their rule",
    ),
    (
        "own-loopback",
        "the command's own servers are reachable on any port",
    ),
    (
        "transparent-network",
        "allowed hosts are reachable by clients that ignore the proxy variables",
    ),
    (
        "pausing",
        "a refused change to a file waits for an approval",
    ),
];

/// A part of the enforcement that a Linux host may refuse.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Part {
    Namespaces,
    Gate,
    /// Mounting a workspace's package caches over the host's.
    Overlays,
}

/// One promise of the threat model, and whether a plan keeps it.
#[derive(Clone, Debug, Serialize)]
pub struct Guarantee {
    pub name: &'static str,
    pub promise: &'static str,
    #[serde(flatten)]
    pub status: Status,
}

#[derive(Clone, Debug, Serialize)]
#[serde(tag = "status", rename_all = "kebab-case")]
pub enum Status {
    Enforced {
        by: &'static str,
    },
    Missing {
        why: String,
        remedy: &'static str,
    },
    /// The policy gives it up on purpose.
    Waived {
        by: String,
    },
}

impl Status {
    /// Both back ends share the launcher, which filters the terminal's output.
    pub(crate) fn of_terminal(policy: &Policy) -> Self {
        match &policy.terminal_escapes {
            Some(origin) => Self::Waived {
                by: origin.to_string(),
            },
            None => Self::Enforced { by: "launcher" },
        }
    }
}

impl Guarantee {
    /// Under a policy that confines nothing, each is waived.
    pub(crate) fn all(
        policy: &Policy,
        rows: impl IntoIterator<Item = (&'static str, Status)>,
    ) -> Vec<Self> {
        let is_unconfined = policy.is_unconfined();
        let mut guarantees = Vec::new();
        for (name, mut status) in rows {
            if is_unconfined {
                status = Status::Waived {
                    by: policy.name.origin.to_string(),
                };
            }
            let promise = match PROMISES.iter().find(|(known, _)| *known == name) {
                Some((_, promise)) => promise,
                None => "",
            };
            guarantees.push(Self {
                name,
                promise,
                status,
            });
        }
        guarantees
    }
}

/// The access that a command has to one path, and the rule that decides it.
pub struct Verdict {
    /// Where the path leads.
    pub path: PathBuf,
    /// What a command will really get, which `note` explains if the rule says otherwise.
    pub access: Access,
    pub rule: Rule,
    pub note: Option<&'static str>,
}

/// What `doctor` says of the host.
pub struct HostFacts {
    pub platform: &'static str,
    pub rows: Vec<[String; 2]>,
    /// A profile that would let this binary use user namespaces, if AppArmor is what refuses them.
    pub apparmor_profile: Option<String>,
}

/// A policy as one back end would enforce it on this host.
pub trait Plan {
    fn policy(&self) -> &Policy;

    /// The mechanisms that enforce the policy. Empty if there is no sandbox.
    fn layers(&self) -> Vec<&'static str>;

    fn guarantees(&self) -> Vec<Guarantee>;

    /// `path` must be absolute.
    fn verdict(&self, path: &Path) -> Verdict;

    fn facts(&self) -> HostFacts;

    fn uses(&self, _: Part) -> bool {
        false
    }

    fn landlock_abi(&self) -> u32 {
        0
    }

    /// Set if the gate performs every open, with the rule that needs this, if one does.
    fn gated_reads(&self) -> Option<Option<&Rule>> {
        None
    }

    /// What Seatbelt would be given.
    fn profile(&self) -> Option<&crate::seatbelt::Profile> {
        None
    }

    /// A line each on what this host cannot enforce, and on limits that are only sampled.
    fn notices(&self, enforcers: &[(Limit, Enforcer)]) -> Vec<String> {
        let mut notices = Vec::new();
        let mut missing = Vec::new();
        let mut last_reason = None;
        for guarantee in self.guarantees() {
            if let Status::Missing { why, .. } = guarantee.status {
                missing.push(guarantee.name);
                last_reason = Some(why);
            }
        }
        if let Some(why) = last_reason {
            notices.push(format!(
                "{why}; missing: {} (see `ringfence doctor`)",
                missing.join(", ")
            ));
        }
        let sampled_flags: Vec<_> = enforcers
            .iter()
            .filter(|(_, enforcer)| *enforcer == Enforcer::Sampling)
            .map(|(limit, _)| format!("--{}", limit.name()))
            .collect();
        if !sampled_flags.is_empty() {
            notices.push(format!(
                "no cgroup is delegated here, so sampling enforces {}",
                sampled_flags.join(" and ")
            ));
        }
        notices
    }
}

/// What a forked launcher tells its parent of a [`Plan`].
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct PlanSummary {
    pub has_gate: bool,
    pub has_namespaces: bool,
    /// See [`Plan::notices`].
    pub notices: Vec<String>,
}

impl PlanSummary {
    pub fn of(plan: &dyn Plan, enforcers: &[(Limit, Enforcer)]) -> Self {
        Self {
            has_gate: plan.uses(Part::Gate),
            has_namespaces: plan.uses(Part::Namespaces),
            notices: plan.notices(enforcers),
        }
    }
}
