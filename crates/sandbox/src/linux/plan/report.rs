//! A plan as `explain`, `doctor` and the reports see it.

use std::path::Path;

use ringfence_policy::{Policy, Rule};

use super::Plan;
use crate::{Guarantee, HostFacts, Part, Verdict};

impl crate::Plan for Plan {
    fn policy(&self) -> &Policy {
        &self.policy
    }

    fn layers(&self) -> Vec<&'static str> {
        let mut layers = Vec::new();
        if self.uses(Part::Namespaces) {
            layers.push("namespaces");
        }
        if self.is_confined() {
            layers.push("Landlock, seccomp");
        }
        if self.uses(Part::Gate) {
            layers.push("the gate");
        }
        layers
    }

    fn guarantees(&self) -> Vec<Guarantee> {
        self.guarantees()
    }

    fn verdict(&self, path: &Path) -> Verdict {
        self.verdict(path)
    }

    fn facts(&self) -> HostFacts {
        self.host.facts()
    }

    fn uses(&self, part: Part) -> bool {
        self.uses(part)
    }

    fn landlock_abi(&self) -> u32 {
        self.host.landlock_abi
    }

    fn gated_reads(&self) -> Option<Option<&Rule>> {
        if self.gates_reads() {
            Some(self.needs_gated_reads.as_ref())
        } else {
            None
        }
    }
}
