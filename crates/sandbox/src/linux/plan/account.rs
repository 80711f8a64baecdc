//! A plan as `explain`, `doctor` and the reports see it.

use std::path::Path;

use ringfence_policy::{Policy, Rule};

use super::Plan;
use crate::{Facts, Guarantee, Part, Verdict};

impl crate::Plan for Plan {
    fn policy(&self) -> &Policy {
        &self.policy
    }

    fn layers(&self) -> Vec<&'static str> {
        let layers = [
            (self.view.is_some(), "namespaces"),
            (self.is_confined(), "Landlock, seccomp"),
            (self.gate.is_some(), "the gate"),
        ];
        layers
            .into_iter()
            .filter_map(|(used, name)| used.then_some(name))
            .collect()
    }

    fn guarantees(&self) -> Vec<Guarantee> {
        self.guarantees()
    }

    fn verdict(&self, path: &Path) -> Verdict {
        self.verdict(path)
    }

    fn facts(&self) -> Facts {
        self.host.facts()
    }

    fn uses(&self, part: Part) -> bool {
        self.uses(part)
    }

    fn landlock_abi(&self) -> u32 {
        self.host.landlock_abi
    }

    fn gated_reads(&self) -> Option<Option<&Rule>> {
        self.gates_reads()
            .then_some(self.needs_gated_reads.as_ref())
    }
}
