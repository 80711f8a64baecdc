//! The `ringfence` command.
#![forbid(unsafe_code)]

mod arguments;
mod cache;
mod doctor;
mod explain;
mod explain_network;
mod output;
mod report;
mod run;
mod summary;
mod units;

use std::process::ExitCode;

use clap::Parser;

use crate::arguments::{Arguments, Subcommand};

/// The exit status when Ringfence itself fails or refuses.
const REFUSED: u8 = 125;

fn main() -> ExitCode {
    let result = match Arguments::try_parse() {
        Ok(Arguments { subcommand: Subcommand::Run(arguments) }) => run::main(&arguments),
        Ok(Arguments { subcommand: Subcommand::Explain(arguments) }) => explain::main(&arguments),
        Ok(Arguments { subcommand: Subcommand::Doctor(arguments) }) => doctor::main(&arguments),
        Ok(Arguments { subcommand: Subcommand::Cache(arguments) }) => cache::main(&arguments),
        Err(error) if error.use_stderr() => {
            // clap quotes the bad argument as it was typed.
            error.to_string().lines().for_each(|line| output::say(ringfence_policy::text::escaped(line)));
            Ok(REFUSED)
        }
        Err(help) => output::print(&help.to_string()).map(|()| 0),
    };
    ExitCode::from(result.unwrap_or_else(|error| {
        output::say(error);
        REFUSED
    }))
}
