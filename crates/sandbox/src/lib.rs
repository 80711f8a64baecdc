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
mod listen;
mod outcome;
mod plan;
mod processes;

use std::net::SocketAddr;

use ringfence_policy::network::{Destination, Filter, Refusal};

pub use channel::Channel;
pub use gate::listening_ports;
pub use host::{Host, Part};
pub use launcher::{
    Attendants, Cue, Floor, Options, Scratch, clear_store, random_name, rehearse, remove_tree, run,
};
pub use limits::{Enforcer, Limit, Limits};
pub use outcome::{End, Outcome};
pub use plan::{Guarantee, Plan, Status, Verdict};
pub use processes::{detach, use_as_streams};
pub use ringfence_proxy::{Approver, trusted_certificates};
pub use ringfence_sys::net::resolve_by_files_and_dns;

/// What the proxy would make of the addresses of `to`, with the resolver that it would use.
pub fn resolve_and_judge(
    filter: &Filter,
    to: &Destination,
) -> Result<Result<Vec<SocketAddr>, Box<Refusal>>, String> {
    resolve_by_files_and_dns();
    ringfence_proxy::resolve_and_judge(filter, to)
}
