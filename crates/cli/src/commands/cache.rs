//! `ringfence cache`: removes the caches that Ringfence keeps for each workspace.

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

fn all_stores(context: &Context) -> Vec<PathBuf> {
    let Some(Ok(entries)) = caches::all_stores(context).map(|dir| dir.read_dir()) else {
        return Vec::new();
    };
    entries.flatten().map(|entry| entry.path()).collect()
}

pub fn main(arguments: &Arguments) -> Result<u8, Error> {
    let Arguments::Clear { all, workspace } = arguments;
    let context = Context::of_this_process()?;
    let stores = if *all {
        all_stores(&context)
    } else {
        Vec::from_iter(caches::store_of(&context, workspace.as_deref())?)
    };
    let mut has_removed = false;
    let mut first_error = None;
    for store in &stores {
        match ringfence_sandbox::clear_store(store) {
            Ok(true) => {
                say(format_args!("ringfence: removed {}", escaped(store)));
                has_removed = true;
            }
            Ok(false) => {}
            // A store that is in use must not keep the others from being cleared.
            Err(error) => first_error = first_error.or(Some(error)),
        }
    }
    if let Some(error) = first_error {
        return Err(error);
    }
    if !has_removed {
        say("ringfence: there is no cache to clear");
    }
    Ok(0)
}
