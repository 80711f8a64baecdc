//! `ringfence cache`.

use std::path::PathBuf;

use ringfence_base::text::escaped;
use ringfence_base::{Context, Error};
use ringfence_policy::caches;

use crate::output::say;

pub const EXAMPLES: &str = "\
Examples:
  ringfence cache clear
  ringfence cache clear --all";

#[derive(clap::Subcommand)]
pub enum Arguments {
    /// Remove this workspace's caches; the host's own are never touched
    #[command(after_help = EXAMPLES)]
    Clear {
        /// Those of every workspace
        #[arg(long, conflicts_with = "workspace")]
        all: bool,
        /// Those of the workspace DIR
        #[arg(short = 'C', value_name = "DIR")]
        workspace: Option<PathBuf>,
    },
}

pub fn main(Arguments::Clear { all, workspace }: &Arguments) -> Result<u8, Error> {
    let context = Context::of_this_process()?;
    let stores = match all {
        true => {
            let entries = caches::all_stores(&context).and_then(|dir| dir.read_dir().ok());
            entries
                .into_iter()
                .flatten()
                .flatten()
                .map(|entry| entry.path())
                .collect()
        }
        false => Vec::from_iter(caches::store_of(&context, workspace.as_deref())?),
    };
    // One that is in use must not keep the others from being cleared.
    let outcomes: Vec<_> = stores
        .iter()
        .map(|store| (store, ringfence_sandbox::clear_store(store)))
        .collect();
    let removed: Vec<_> = outcomes
        .iter()
        .filter(|(_, outcome)| matches!(outcome, Ok(true)))
        .collect();
    removed
        .iter()
        .for_each(|(store, _)| say(format_args!("ringfence: removed {}", escaped(store))));
    outcomes
        .iter()
        .find_map(|(_, outcome)| outcome.clone().err())
        .map_or(Ok(()), Err)?;
    if removed.is_empty() {
        say("ringfence: there is no cache to clear");
    }
    Ok(0)
}
