//! The `enforcement` object of the JSON that `run --report`, `explain` and `doctor` print.

use ringfence_sandbox::{Enforcer, Limit, Part, Plan};
use serde_json::{Value, json};

pub fn enforcement(plan: &dyn Plan, enforcers: &[(Limit, Enforcer)]) -> Value {
    let limits = enforcers
        .iter()
        .map(|(limit, enforcer)| (limit.name().to_owned(), json!(enforcer.name())));
    json!({
        "namespaces": plan.uses(Part::Namespaces),
        "gate": plan.uses(Part::Gate),
        "gated_reads": plan.gated_reads().is_some(),
        "landlock_abi": plan.landlock_abi(),
        "limits": Value::Object(limits.collect()),
        "guarantees": plan.guarantees(),
    })
}
