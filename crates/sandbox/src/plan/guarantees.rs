//! Says which of Ringfence's promises a plan keeps.

use serde::Serialize;

use super::{Plan, abi};
use crate::host::Part;
use crate::limits::{Enforcer, Limit};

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

impl Plan {
    /// A line each on what this host cannot enforce, and on limits that are only sampled.
    pub fn notices(&self, enforcers: &[(Limit, Enforcer)]) -> Vec<String> {
        let (mut names, mut reason) = (Vec::new(), None);
        for guarantee in self.guarantees() {
            if let Status::Missing { why, .. } = guarantee.status {
                names.push(guarantee.name);
                reason = Some(why);
            }
        }
        let missing =
            reason.map(|why| format!("{why}; missing: {} (see `ringfence doctor`)", names.join(", ")));
        let sampled = enforcers.iter().filter(|(_, enforcer)| *enforcer == Enforcer::Sampling);
        let flags: Vec<_> = sampled.map(|(limit, _)| format!("--{}", limit.name())).collect();
        let sampled = format!("no cgroup is delegated here, so sampling enforces {}", flags.join(" and "));
        missing.into_iter().chain((!flags.is_empty()).then_some(sampled)).collect()
    }

    pub fn guarantees(&self) -> Vec<Guarantee> {
        let (namespaces, gate, landlock) = (self.view.is_some(), self.gate.is_some(), self.host.landlock_abi);
        let policy = &self.policy;
        let by = |by| Status::Enforced { by };
        let either = |with, without| by(if namespaces { with } else { without });
        let lacking = |part, why: &Option<String>| Status::Missing {
            why: format!(
                "no {}: {}",
                if part == Part::Gate { "gate" } else { "namespaces" },
                why.as_deref().unwrap_or("")
            ),
            remedy: self.host.remedy(part),
        };
        let needs_gate = || if gate { by("gate") } else { lacking(Part::Gate, &self.host.no_gate) };
        let needs_namespaces =
            |what| if namespaces { by(what) } else { lacking(Part::Namespaces, &self.host.no_namespaces) };
        let chosen = || Status::Waived { by: policy.name.origin.to_string() };
        let unless_full = |status| if policy.full_access { chosen() } else { status };

        let late_secrets = match &policy.deny_snapshot {
            _ if self.gates_reads() => by("gate"),
            Some(origin) => Status::Waived { by: origin.to_string() },
            None if self.needs_gated_reads.is_some() => needs_gate(),
            None => by("Landlock"),
        };
        let network = match policy.shares_network() {
            true => Status::Waived { by: policy.network.origin.to_string() },
            false => either("network namespace", "gate"),
        };
        let rows = [
            (
                "writes",
                "nothing outside the writable roots changes",
                unless_full(either("mounts, Landlock", "Landlock, gate")),
            ),
            (
                "protected-names",
                "protected names that exist cannot change",
                unless_full(either("mounts", "gate")),
            ),
            ("absent-names", "protected names cannot be created or replaced", unless_full(needs_gate())),
            ("git-guard", "no repository in a writable tree gains code to run", unless_full(needs_gate())),
            ("secrets", "denied paths that exist are unreadable", either("mounts, Landlock", "gate")),
            ("late-secrets", "denied paths that the host creates or replaces are unreadable", late_secrets),
            ("network", "only the command's own loopback and the allowed hosts are reachable", network),
            (
                "host-sockets",
                "the host's sockets are unreachable",
                match &policy.all_sockets {
                    Some(origin) => Status::Waived { by: origin.to_string() },
                    None if landlock >= abi::SOCKET_FILES => by("Landlock"),
                    None => needs_gate(),
                },
            ),
            ("host-fifos", "the host's FIFOs cannot be written to", needs_gate()),
            (
                "processes",
                "outside processes cannot be signalled or traced",
                either("PID namespace", if landlock >= abi::SCOPES { "Landlock" } else { "Landlock, gate" }),
            ),
            ("clean-up", "nothing outlives the command or the launcher", either("PID namespace", "init")),
            (
                "last-resort-clean-up",
                "nothing survives if launcher and init are killed at once",
                needs_namespaces("PID namespace"),
            ),
            (
                "own-view",
                "the host's process ids and temporary names are hidden",
                needs_namespaces("namespaces"),
            ),
            ("system-calls", "no capabilities, new privileges or unlisted calls", by("seccomp")),
            ("explanations", "denied changes and connections are reported with their rule", needs_gate()),
        ];
        let confined = self.is_confined();
        let guarantee = |(name, promise, status)| Guarantee {
            name,
            promise,
            status: if confined { status } else { chosen() },
        };
        rows.into_iter().map(guarantee).collect()
    }
}
