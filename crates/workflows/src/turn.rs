//! Runs one turn of a harness in a clone, for a review or a task.

use std::sync::Arc;

use ringfence_base::Error;
use ringfence_base::text::escaped;
use ringfence_harness::turn::Preparation;
use ringfence_harness::{Reply, Role, Turn};
use ringfence_policy::CloneLayout;
use ringfence_policy::harness::Mechanism;
use serde_json::{Value, json};

use crate::clone::CloneSpec;

/// Who took a turn, as the JSON output has it.
pub fn describe(role: &Role) -> Value {
    json!({ "harness": role.harness, "mechanism": role.mechanism, "model": role.model.as_ref().map(escaped) })
}

/// `prepare` gives the clone its files. It is called before any command runs.
pub fn run(
    spec: CloneSpec<'_>,
    role: &mut Role,
    layout: CloneLayout,
    turn: &Turn,
    prepare: Preparation<'_>,
) -> Result<Reply, Error> {
    // The user's time limit is for the whole turn, which carries it, and not for each command.
    let mut options = spec.options.clone();
    options.limits.timeout = None;
    // A harness behind the broker does not see the clone, so it can start while `prepare` runs. That needs the
    // policy first, which does not resolve if a flag names a file that is not checked out yet.
    if role.mechanism == Mechanism::Broker
        && let Ok(in_clone) = spec.run_context.for_clone(layout.clone())
    {
        return role.turn(&Arc::new(in_clone), &options, turn, prepare);
    }
    prepare()?;
    let in_clone = spec.run_context.for_clone(layout)?;
    role.turn(&Arc::new(in_clone), &options, turn, &|| Ok(()))
}
