//! `ringfence rules`.

use std::path::PathBuf;

use ringfence_approval::Rules;
use ringfence_base::Error;

use crate::output::{print, say};

/// As in Codex.
const BAD_RULES: u8 = 1;

pub const EXAMPLES: &str = "\
Examples:
  ringfence rules check -r default.rules -- git push --force";

#[derive(clap::Subcommand)]
pub enum Arguments {
    /// Print which rules match a command, as `codex execpolicy check` does
    #[command(after_help = EXAMPLES)]
    Check {
        /// A rules file; can be repeated
        #[arg(short, long, required = true, value_name = "FILE")]
        rules: Vec<PathBuf>,
        /// Indent the JSON
        #[arg(long)]
        pretty: bool,
        /// Let an absolute path match the rules for its last name
        #[arg(long)]
        resolve_host_executables: bool,
        /// The program and its arguments
        #[arg(
            required = true,
            trailing_var_arg = true,
            allow_hyphen_values = true,
            value_name = "CMD"
        )]
        command: Vec<String>,
    },
}

pub fn main(
    Arguments::Check {
        rules: files,
        pretty,
        resolve_host_executables,
        command,
    }: &Arguments,
) -> Result<u8, Error> {
    let mut rules = Rules::default();
    if let Err(error) = files
        .iter()
        .try_for_each(|file| rules.load(&ringfence_policy::read_source(file)?, true))
    {
        say(error);
        return Ok(BAD_RULES);
    }
    let verdict = rules.check(command, *resolve_host_executables);
    print(&if *pretty {
        format!("{verdict:#}\n")
    } else {
        format!("{verdict}\n")
    })
    .map(|()| 0)
}
