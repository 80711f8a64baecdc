//! The hidden subcommand, which plays each of a probe's own processes.

use std::path::Path;

use ringfence_base::Error;

use crate::{attempt, records, victim};

pub const SUBCOMMAND: &str = "__attempt";

pub const ATTEMPT: &str = "all";
pub const FLOOD: &str = "flood";
pub const VICTIM: &str = "victim";
pub const STRAGGLER: &str = "straggler";

pub fn main(role: &str, root: &Path) -> Result<(), Error> {
    let result = match role {
        ATTEMPT => attempt::main(root),
        FLOOD => records::flood(root),
        VICTIM => victim::main(root),
        STRAGGLER => attempt::processes::straggle(),
        _ => Err(std::io::Error::other("there is no such role")),
    };
    result.map_err(|error| Error::new(format!("cannot play a part in a probe: {error}")))
}
