//! The launcher of each of the broker's sandboxes, which runs in a child of the fork server.
//!
//! The server holds the configuration as it was read at launch, so nothing that a command changes can widen a
//! later sandbox.

use std::ffi::OsString;
use std::sync::Arc;

use ringfence_base::{Error, failed};
use ringfence_policy::grants::Resource;
use ringfence_policy::{Policy, PolicyVariant};
use ringfence_run::RunContext;
use ringfence_sandbox::{
    Channel, Message, Options, Outcome, PlanSummary, RunHooks, Spawner, send_denials,
};
use ringfence_sys::process::copy_program;
use serde::{Deserialize, Serialize};

use crate::BrokerOptions;

pub type SandboxSpawner = Spawner<Program, Outcome>;

/// What a sandbox is to run.
#[derive(Serialize, Deserialize)]
pub enum Program {
    /// The executor, under the run's policy with these grants.
    Executor {
        granted: Vec<Resource>,
        variant: PolicyVariant,
    },
    /// The MCP server with this index in [`BrokerOptions::servers`], under its own policy.
    Server(usize),
}

/// The process must have no other thread.
pub fn start_spawner(
    run: &RunContext,
    options: &Options,
    broker: &BrokerOptions,
) -> Result<SandboxSpawner, Error> {
    // Here `--timeout` would end the shared sandbox. The broker applies it to each command.
    let mut options = options.clone();
    options.limits.timeout = None;
    Spawner::start(|program, parent| match program {
        Program::Executor { granted, variant } => {
            let policy = run.policy_with(&granted, variant, &broker.mask)?;
            launch_executor(policy, &options, parent)
        }
        Program::Server(index) => {
            let server = broker
                .servers
                .get(index)
                .ok_or_else(|| Error::new("there is no such server"))?;
            let argv: Vec<OsString> = server.argv.iter().map(Into::into).collect();
            launch(
                server.policy.clone(),
                &options,
                &argv,
                RunHooks::ending_with(parent),
                parent,
            )
        }
    })
}

fn launch_executor(
    policy: Policy,
    options: &Options,
    parent: &Arc<Channel>,
) -> Result<Outcome, Error> {
    let (path, _keeps_path_valid) =
        copy_program().map_err(failed("copy this program into the sandbox"))?;
    let argv = [path.into(), crate::executor::SUBCOMMAND.into()];
    let mut hooks = RunHooks::ending_with(parent);
    let broker = parent.clone();
    hooks.approver = Some(Arc::new(move |request, is_waiting| {
        let (grant, _) = broker.ask(&Message::Ask(request.clone()), is_waiting)?;
        Some(grant)
    }));
    launch(policy, options, &argv, hooks, parent)
}

/// Runs the sandbox, and sends its plan and its denials to the broker.
fn launch(
    policy: Policy,
    options: &Options,
    argv: &[OsString],
    mut hooks: RunHooks,
    parent: &Arc<Channel>,
) -> Result<Outcome, Error> {
    hooks.denials = Some(send_denials(parent.clone()));
    ringfence_sandbox::run(&policy.into(), options, argv, &hooks, |plan, enforcers| {
        parent.notify(&Message::Planned(PlanSummary::of(&*plan, enforcers)));
    })
}

/// How a sandbox ended, for the agent and for the audit log.
pub fn describe_end(result: &Result<Outcome, Error>) -> String {
    match result {
        Ok(outcome) => outcome.status_and_limits(),
        Err(error) => error.message().to_owned(),
    }
}
