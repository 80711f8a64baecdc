//! Turns a policy into a plan for this host, and runs a command under it.
//!
//! There are two ways to launch. [`run`] makes the calling process the launcher. The [`Spawner`] forks a process
//! to be one, for a caller that has threads or other work to do. No other crate forks.
//!
//! This file is the seam between the back ends. Each offers `run`, and describes itself as a [`Plan`]. The other
//! modules are shared.
//!
//! This crate is internal to Ringfence and has no stable interface.
#![forbid(unsafe_code)]

#[cfg(all(target_os = "linux", not(imitate_macos)))]
mod linux;
#[cfg(any(target_os = "macos", imitate_macos))]
mod macos;
#[cfg(all(target_os = "linux", not(imitate_macos)))]
use linux as native;
#[cfg(any(target_os = "macos", imitate_macos))]
use macos as native;

mod channel;
mod command;
mod command_process;
pub mod deferred_signals;
mod denials;
mod escapes;
mod launcher;
mod limits;
mod listen;
mod outcome;
mod plan;
pub mod seatbelt;
mod spawner;
mod streams;
mod temp_dir_guard;

use std::net::SocketAddr;
use std::sync::Arc;

pub use channel::{Channel, Message, ProcessMessage};
pub use denials::send_denials;
pub use escapes::EscapeFilter;
pub use launcher::{ControlEvent, Options, RunHooks, Scratch, TtyLock, clear_store, remove_tree};
pub use limits::{Enforcer, Limit, Limits};
pub use native::*;
pub use outcome::{End, Outcome};
pub use plan::{Guarantee, HostFacts, Part, Plan, PlanSummary, Status, Verdict};
use ringfence_base::Error;
use ringfence_policy::network::{Destination, Filter, Refusal};
use ringfence_policy::{HOST, Platform, Policy};
pub use ringfence_proxy::{Approver, trusted_certificates};
pub use ringfence_sys::net::resolve_by_files_and_dns;
pub use spawner::{Child, Parent, SpawnRequest, Spawner};
pub use streams::Streams;
pub use temp_dir_guard::TempDirGuard;

/// The hidden subcommand that serves [`enter`].
pub const ENTER: &str = "__enter";

/// A plan, and what enforces each limit.
pub type DryRun = (Arc<dyn Plan>, Vec<(Limit, Enforcer)>);

/// Builds the sandbox for no command, and returns the plan that a launch would use.
pub fn dry_run(policy: &Arc<Policy>, options: &Options) -> Result<DryRun, Error> {
    match policy.platform {
        platform if platform == HOST => {}
        Platform::MacOs => {
            return Ok((
                Arc::new(seatbelt::Plan::new(policy, options)?),
                options.limits.sampled(),
            ));
        }
        Platform::Linux => {
            return Err(Error::new(
                "a plan for Linux depends on its kernel, so only Linux can make one",
            ));
        }
    }
    let mut last = None;
    run(
        policy,
        options,
        &[],
        &RunHooks::default(),
        |plan, enforcers| last = Some((plan, enforcers.to_vec())),
    )?;
    last.ok_or_else(|| Error::new("no plan was tried"))
}

/// What the proxy would make of the addresses of `to`, with the resolver that it would use.
pub fn resolve_and_judge(
    filter: &Filter,
    to: &Destination,
) -> Result<Result<Vec<SocketAddr>, Box<Refusal>>, String> {
    resolve_by_files_and_dns();
    ringfence_proxy::resolve_and_judge(filter, to)
}
