//! Says which of Ringfence's promises a plan keeps.

use super::{Plan, abi};
use crate::{Guarantee, Part, Status};

impl Plan {
    pub fn guarantees(&self) -> Vec<Guarantee> {
        let namespaces = self.uses(Part::Namespaces);
        let landlock = self.host.landlock_abi;
        let policy = &self.policy;
        let by = |by| Status::Enforced { by };
        let either =
            |with_namespaces, without| by(if namespaces { with_namespaces } else { without });
        let missing = |part, name: &str, why: &Option<String>| Status::Missing {
            why: format!("no {name}: {}", why.as_deref().unwrap_or("")),
            remedy: self.host.remedy(part),
        };
        let needs_gate = || match self.gate {
            Some(_) => by("gate"),
            None => missing(Part::Gate, "gate", &self.host.no_gate),
        };
        let needs_namespaces = |what| {
            if namespaces {
                by(what)
            } else {
                missing(Part::Namespaces, "namespaces", &self.host.no_namespaces)
            }
        };
        let chosen = || Status::Waived {
            by: policy.name.origin.to_string(),
        };
        let unless_full = |status| if policy.full_access { chosen() } else { status };

        let late_secrets = match &policy.deny_snapshot {
            _ if self.gates_reads() => by("gate"),
            Some(origin) => Status::Waived {
                by: origin.to_string(),
            },
            None if self.needs_gated_reads.is_some() => needs_gate(),
            None => by("Landlock"),
        };
        let network = if policy.shares_network() {
            Status::Waived {
                by: policy.network.origin.to_string(),
            }
        } else {
            either("network namespace", "gate")
        };
        let host_sockets = match &policy.all_sockets {
            Some(origin) => Status::Waived {
                by: origin.to_string(),
            },
            None if landlock >= abi::SOCKET_FILES => by("Landlock"),
            None => needs_gate(),
        };
        let signal_scope = if landlock >= abi::SCOPES {
            "Landlock"
        } else {
            "Landlock, gate"
        };
        let rows = [
            (
                "writes",
                unless_full(either("mounts, Landlock", "Landlock, gate")),
            ),
            ("protected-names", unless_full(either("mounts", "gate"))),
            ("absent-names", unless_full(needs_gate())),
            ("nested-names", unless_full(needs_gate())),
            ("git-guard", unless_full(needs_gate())),
            ("hard-links", unless_full(needs_gate())),
            ("secrets", either("mounts, Landlock", "gate")),
            ("late-secrets", late_secrets),
            ("network", network),
            ("host-sockets", host_sockets),
            ("host-fifos", needs_gate()),
            ("processes", either("PID namespace", signal_scope)),
            ("liveness", needs_gate()),
            ("terminal", Status::of_terminal(policy)),
            ("clean-up", either("PID namespace", "init")),
            ("last-resort-clean-up", needs_namespaces("PID namespace")),
            ("own-view", needs_namespaces("namespaces")),
            ("system-calls", by("seccomp")),
            ("explanations", needs_gate()),
        ];
        Guarantee::all(policy, rows)
    }
}
