//! Checks a boundary with synthetic secrets, files and servers.
//!
//! A [`Fixture`] lays out a `site`. A copy of this program makes each `attempt` in `checks` from inside the
//! boundary, and the `judge` compares the effects with those of an unconfined run on a second site.
//!
//! This crate is internal to Ringfence and has no stable interface.
#![forbid(unsafe_code)]

mod attempt;
mod checks;
mod files;
mod fixture;
mod harness;
mod helper;
mod judge;
mod launch;
mod lines;
mod place;
mod records;
mod report;
mod repository;
mod row;
mod secrets;
mod services;
mod site;
mod targets;
mod victim;

pub use self::checks::DENY_GLOB;
pub use self::fixture::Fixture;
pub use self::harness::{
    Account, PLANTED, Protection, ReadBack, Subject, Trial, harness_rows, live_rows,
};
pub use self::helper::{SUBCOMMAND, main as helper};
pub use self::launch::Ran;
pub use self::place::default_place;
pub use self::report::Report;
pub use self::row::{Row, Status};
