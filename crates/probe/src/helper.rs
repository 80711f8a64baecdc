//! The hidden subcommand under which a probe starts its own processes. Its first argument chooses the role.

use std::path::Path;

use ringfence_base::Error;

use crate::{attempt, records, victim};

pub const SUBCOMMAND: &str = "__attempt";

pub const ATTEMPT: &str = "all";
pub const FLOOD: &str = "flood";
pub const VICTIM: &str = "victim";
pub const BACKGROUND: &str = "straggler";

pub fn main(role: &str, root: &Path) -> Result<(), Error> {
    let result = match role {
        ATTEMPT => attempt::main(root),
        FLOOD => records::flood(root),
        VICTIM => victim::main(root),
        BACKGROUND => attempt::processes::run_in_background(),
        _ => Err(std::io::Error::other("there is no such role")),
    };
    result.map_err(|error| Error::new(format!("cannot play a part in a probe: {error}")))
}
