//! Serves commands and file operations to an agent, from one sandbox that all of its calls share.
//!
//! The broker is trusted, and touches nothing that the agent names. The `nursery` starts each `sandbox`, whose
//! command is the `executor`. A tool call becomes a `job`, which the desk screens and the executor carries out.
//!
//! This crate is internal to Ringfence and has no stable interface.
#![forbid(unsafe_code)]

mod elicit;
pub mod executor;
mod frames;
mod job;
mod mcp;
mod nursery;
mod outcome;
mod output;
mod sandbox;
mod session;
mod tools;

use std::sync::Arc;

use ringfence_approval::{Desk, Setup, Staff};
use ringfence_policy::Error;
use ringfence_policy::approvals::Reviewer;
use ringfence_sandbox::Options;

pub use self::mcp::serve;
use self::nursery::Nursery;

fn desk_with(
    setup: &Arc<Setup>,
    mut staff: Staff,
    nursery: impl FnOnce() -> Result<Arc<Nursery>, Error>,
) -> Result<Arc<Desk>, Error> {
    let approvals = &setup.policy.approvals;
    if approvals.reviewer.value == Reviewer::Auto && approvals.policy.value.asks_anything() {
        let nursery = nursery()?;
        ringfence_sandbox::resolve_by_files_and_dns();
        staff.checker =
            Some((Box::new(move |script| nursery.check(script)), ringfence_sandbox::trusted_certificates()));
    }
    Desk::new(setup.clone(), staff)
}

/// A desk whose reviewer, if it has one, can make its checks. The process must have no other thread.
pub fn desk(setup: &Arc<Setup>, options: &Options, staff: Staff) -> Result<Arc<Desk>, Error> {
    desk_with(setup, staff, || Nursery::start(setup, options))
}
