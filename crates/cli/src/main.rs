//! The `ringfence` command.
#![forbid(unsafe_code)]

mod arguments;
mod commands;
mod enforcement;
mod host_proof;
mod manual;
mod output;
mod policy_flags;
mod steps;
mod summary;
mod wiring;

use std::process::ExitCode;

use clap::Parser;
use ringfence_base::{Error, units};
use ringfence_policy::{HOST, Platform};

use crate::arguments::{Arguments, Subcommand};

/// The exit status when Ringfence itself fails or refuses.
const REFUSED: u8 = 125;

fn only_on_linux(subcommand: &str) -> Result<(), Error> {
    if HOST == Platform::Linux {
        return Ok(());
    }
    Err(Error::new(format!("`{subcommand}` runs only on Linux"))
        .help("give the agent `ringfence mcp` as its tools"))
}

/// Returns the exit status.
fn dispatch(subcommand: &Subcommand) -> Result<u8, Error> {
    match subcommand {
        Subcommand::Run(arguments) => commands::run::main(arguments),
        Subcommand::Mcp(arguments) => commands::mcp::main(arguments),
        Subcommand::Agent(arguments) => {
            only_on_linux("agent")?;
            commands::agent::main(arguments)
        }
        Subcommand::Explain(arguments) => commands::explain::main(arguments),
        Subcommand::Doctor(arguments) => commands::doctor::main(arguments),
        Subcommand::Review(arguments) => {
            only_on_linux("review")?;
            commands::review::main(arguments)
        }
        Subcommand::Task(arguments) => {
            only_on_linux("task")?;
            commands::task::main(arguments)
        }
        Subcommand::Probe(arguments) => commands::probe::main(arguments),
        Subcommand::Attempt { role, root } => ringfence_probe::helper(role, root).map(|()| 0),
        Subcommand::Approve(arguments) => commands::approve::main(arguments),
        Subcommand::Grants(arguments) => commands::grants::main(arguments),
        Subcommand::Trust(arguments) => commands::trust::main(arguments),
        Subcommand::Log(arguments) => commands::log::main(arguments),
        Subcommand::Rules(arguments) => commands::rules::main(arguments),
        Subcommand::ScoreReviewer(arguments) => commands::score_reviewer::main(arguments),
        Subcommand::Cache(arguments) => commands::cache::main(arguments),
        Subcommand::Completions(arguments) => manual::completions(arguments),
        Subcommand::Man(arguments) => manual::pages(arguments),
        Subcommand::Trial { request } => ringfence_harness::proof::trial::main(request).map(|()| 0),
        Subcommand::Relay { arguments } => {
            ringfence_broker::relay::main(arguments, ringfence_harness::agents::read_shell_script)
                .map_err(|error| Error::new(format!("cannot reach Ringfence's broker: {error}")))
        }
        Subcommand::Enter { init } => Err(ringfence_sandbox::enter(*init)),
        Subcommand::Executor => ringfence_broker::executor::main()
            .map(|()| 0)
            .map_err(|error| Error::new(error.to_string())),
    }
}

/// A release build aborts on a panic. The tests' build must do so too, or a thread could end unnoticed.
fn abort_on_panic() {
    if cfg!(panic = "unwind") {
        let report = std::panic::take_hook();
        std::panic::set_hook(Box::new(move |info| {
            report(info);
            std::process::abort()
        }));
    }
}

fn main() -> ExitCode {
    abort_on_panic();
    let result = match Arguments::try_parse() {
        Ok(Arguments { subcommand }) => dispatch(&subcommand),
        Err(error) if error.use_stderr() => {
            // clap quotes the bad argument as it was typed.
            for line in error.to_string().lines() {
                output::say(ringfence_base::text::escaped(line));
            }
            Ok(REFUSED)
        }
        Err(help) => output::print(&help.to_string()).map(|()| 0),
    };
    ExitCode::from(result.unwrap_or_else(|error| {
        output::say(error);
        REFUSED
    }))
}
