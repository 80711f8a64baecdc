//! `ringfence mcp`: serves the broker's tools to an MCP client.

use std::time::Duration;

use ringfence_base::Error;
use ringfence_base::text::escaped;
use serde_json::json;

use crate::output::warn;
use crate::policy_flags::PolicyFlags;

#[derive(clap::Args)]
pub struct Arguments {
    /// Answer each call within TIME, with "running" or "pending" if need be; keep it below the client's time-out
    #[arg(long, value_name = "TIME", default_value = "45s", value_parser = crate::units::duration)]
    answer_within: Duration,
    #[command(flatten)]
    policy: PolicyFlags,
}

pub fn main(arguments: &Arguments) -> Result<u8, Error> {
    let run_context = arguments.policy.resolve(true)?;
    let options = crate::host_proof::require_probe(&run_context, arguments.policy.options())?;
    let consult = crate::wiring::harness_reviewer(&run_context)?;
    let policy = &run_context.policy;
    let fields = json!({
        "policy": escaped(&policy.name.value), "approval_policy": policy.approvals.policy.value.name(),
        "full_access": policy.full_access,
    });
    run_context.audit.record_or_warn("broker", fields, warn);
    ringfence_broker::serve(
        &run_context.into(),
        &options,
        arguments.answer_within,
        consult,
        warn,
    )?;
    Ok(0)
}
