//! The `ringfence` command.
#![forbid(unsafe_code)]

mod agent;
mod approve;
mod arguments;
mod cache;
mod doctor;
mod explain;
mod explain_network;
mod gains;
mod grants;
mod host_proof;
mod log;
mod manual;
mod mcp;
mod output;
mod policy_flags;
mod probe;
mod report;
mod review;
mod rules;
mod run;
mod score;
mod steps;
mod summary;
mod task;
mod trust;

use std::process::ExitCode;

use clap::Parser;
use ringfence_base::{Error, units};
use ringfence_policy::{HOST, Platform};

use crate::arguments::{Arguments, Subcommand};

/// The exit status when Ringfence itself fails or refuses.
const REFUSED: u8 = 125;

fn only_on_linux(subcommand: &str) -> Result<(), Error> {
    let refusal = || {
        Error::new(format!("`{subcommand}` runs only on Linux"))
            .help("give the agent `ringfence mcp` as its tools")
    };
    (HOST == Platform::Linux).then_some(()).ok_or_else(refusal)
}

fn dispatch(subcommand: &Subcommand) -> Result<u8, Error> {
    match subcommand {
        Subcommand::Run(arguments) => run::main(arguments),
        Subcommand::Mcp(arguments) => mcp::main(arguments),
        Subcommand::Agent(arguments) => {
            only_on_linux("agent").and_then(|()| agent::main(arguments))
        }
        Subcommand::Explain(arguments) => explain::main(arguments),
        Subcommand::Doctor(arguments) => doctor::main(arguments),
        Subcommand::Review(arguments) => {
            only_on_linux("review").and_then(|()| review::main(arguments))
        }
        Subcommand::Task(arguments) => only_on_linux("task").and_then(|()| task::main(arguments)),
        Subcommand::Probe(arguments) => probe::main(arguments),
        Subcommand::Attempt { role, root } => ringfence_probe::helper(role, root).map(|()| 0),
        Subcommand::Approve(arguments) => approve::main(arguments),
        Subcommand::Grants(arguments) => grants::main(arguments),
        Subcommand::Trust(arguments) => trust::main(arguments),
        Subcommand::Log(arguments) => log::main(arguments),
        Subcommand::Rules(arguments) => rules::main(arguments),
        Subcommand::ScoreReviewer(arguments) => score::main(arguments),
        Subcommand::Cache(arguments) => cache::main(arguments),
        Subcommand::Completions(arguments) => manual::completions(arguments),
        Subcommand::Man(arguments) => manual::pages(arguments),
        Subcommand::Trial { request } => ringfence_harness::proof::trial(request).map(|()| 0),
        Subcommand::Consult => output::print(&ringfence_harness::consult()?).map(|()| 0),
        Subcommand::Relay { arguments } => ringfence_broker::relay::main(arguments)
            .map_err(|error| Error::new(format!("cannot reach Ringfence's broker: {error}"))),
        Subcommand::Enter { init } => Err(ringfence_sandbox::enter(*init)),
        Subcommand::Executor => ringfence_broker::executor::main()
            .map(|()| 0)
            .map_err(|error| Error::new(error.to_string())),
    }
}

fn main() -> ExitCode {
    let result = match Arguments::try_parse() {
        Ok(Arguments { subcommand }) => dispatch(&subcommand),
        Err(error) if error.use_stderr() => {
            // clap quotes the bad argument as it was typed.
            error
                .to_string()
                .lines()
                .for_each(|line| output::say(ringfence_base::text::escaped(line)));
            Ok(REFUSED)
        }
        Err(help) => output::print(&help.to_string()).map(|()| 0),
    };
    ExitCode::from(result.unwrap_or_else(|error| {
        output::say(error);
        REFUSED
    }))
}
