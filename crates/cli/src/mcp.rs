//! `ringfence mcp`.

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
    let setup = arguments.policy.resolve(true)?;
    let options = crate::host_proof::admit(&setup, arguments.policy.options())?;
    ringfence_harness::prepare_reviewer(&setup, warn)?;
    let policy = &setup.policy;
    let fields = json!({
        "policy": escaped(&policy.name.value), "approval_policy": policy.approvals.policy.value.name(),
        "full_access": policy.full_access,
    });
    setup
        .audit
        .warn_once(setup.audit.record("broker", fields), warn);
    ringfence_broker::serve(&setup.into(), &options, arguments.answer_within, warn).map(|()| 0)
}
