//! Checks a sandbox's boundary with made-up secrets, files and servers.
//!
//! A [`Fixture`] creates a `testbed`. A copy of this program then makes each `attempt` that `checks` lists, from
//! inside the sandbox. The same attempts are made without a sandbox on a second testbed, as the control, and `judge`
//! passes a check only if its attempt failed in the sandbox and succeeded in the control.
//!
//! This crate is internal to Ringfence and has no stable interface.
#![forbid(unsafe_code)]

mod attempt;
mod checks;
mod files;
mod fixture;
pub mod harness;
mod helper;
mod judge;
mod launch;
mod lines;
mod records;
mod report;
mod repository;
mod row;
mod secrets;
mod services;
mod targets;
mod testbed;
mod victim;
mod work_dir;

pub use self::checks::DENY_GLOB;
pub use self::fixture::Fixture;
pub use self::helper::{SUBCOMMAND, main as helper};
pub use self::launch::RunOutput;
pub use self::report::Report;
pub use self::row::{Row, Status};
pub use self::work_dir::default_work_dir;
