//! `ringfence rules`: tries a command against rules files, without running it.

use std::path::PathBuf;

use ringfence_approval::Rules;
use ringfence_base::Error;
use ringfence_policy::{FileTrust, read_source};

use crate::output::{print, say};

/// The exit status for a rules file that does not load, which is the same in Codex.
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

/// The user has named these files, so they are trusted.
fn load(files: &[PathBuf]) -> Result<Rules, Error> {
    let mut rules = Rules::default();
    for file in files {
        rules.load(&read_source(file)?, FileTrust::Full)?;
    }
    Ok(rules)
}

pub fn main(arguments: &Arguments) -> Result<u8, Error> {
    let Arguments::Check {
        rules: files,
        pretty,
        resolve_host_executables,
        command,
    } = arguments;
    let rules = match load(files) {
        Ok(rules) => rules,
        Err(error) => {
            say(error);
            return Ok(BAD_RULES);
        }
    };
    let verdict = rules.check(command, *resolve_host_executables);
    if *pretty {
        print(&format!("{verdict:#}\n"))?;
    } else {
        print(&format!("{verdict}\n"))?;
    }
    Ok(0)
}
