//! What the boundary tests share. `programs/` holds the Python programs that they run, and
//! `fixtures/` the files that they read.

mod approvals;
mod checks;
mod harness;
mod hosts;
mod locations;
mod mcp;
mod network;
mod process;
mod task;
mod terminal;
mod world;

pub use self::approvals::*;
pub use self::checks::*;
pub use self::harness::*;
pub use self::hosts::*;
pub use self::locations::*;
pub use self::mcp::*;
pub use self::network::*;
pub use self::process::*;
pub use self::terminal::*;
pub use self::world::*;
