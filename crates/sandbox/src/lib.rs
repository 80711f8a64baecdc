//! Turns a policy into a plan for this Linux host, and runs a command under it.
//!
//! Three processes take part, each with a module of its own: the `launcher` stays outside, `init`
//! builds the sandbox and hosts the `gate`, and `command` gives up the last rights and executes.
//!
//! This crate is internal to Ringfence and has no stable interface.
#![forbid(unsafe_code)]

mod channel;
mod command;
mod filter;
mod gate;
mod host;
mod init;
mod landlock;
mod launcher;
mod limits;
mod outcome;
mod plan;
mod processes;

pub use host::{Host, Part};
pub use launcher::{Options, rehearse, run};
pub use limits::{Enforcer, Limit, Limits};
pub use outcome::{Denial, End, Outcome};
pub use plan::{Guarantee, Plan, Status, Verdict};
