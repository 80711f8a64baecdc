//! `ringfence agent`.

use std::ffi::OsString;
use std::io::IsTerminal;

use ringfence_base::Error;
use ringfence_policy::harness::Harness;

use crate::output::warn;
use crate::policy_flags::PolicyFlags;

#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  ringfence agent codex
  ringfence agent claude --git commit -- --continue
  ringfence agent codex --allow-host registry.example.com -- exec 'Fix the failing test'

The exit status is the harness's own, or 125 if Ringfence fails or refuses.
--timeout, --memory and --pids limit the commands, not the harness.")]
pub struct Arguments {
    #[arg(help = Harness::choices())]
    harness: Harness,
    /// The harness's own arguments
    #[arg(last = true, value_name = "ARGS")]
    arguments: Vec<OsString>,
    #[command(flatten)]
    policy: PolicyFlags,
}

pub fn main(arguments: &Arguments) -> Result<u8, Error> {
    let run_context = arguments.policy.resolve(std::io::stderr().is_terminal())?;
    crate::output::distrust_terminal();
    ringfence_harness::agent(
        &run_context.into(),
        &arguments.policy.options(),
        arguments.harness,
        &arguments.arguments,
        warn,
    )
}
