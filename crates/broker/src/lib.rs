//! Serves commands and file operations to an agent, from one sandbox that all of its calls share.
//!
//! The broker is trusted, and touches nothing that the agent names. A forked `launcher` starts each `sandbox`, whose
//! command is the `executor`. A tool call becomes a `job`, which the approval manager screens and the
//! executor carries out.
//! A `harness` that Ringfence launched starts a `relay` in its own sandbox, which connects to the `relay_listener`.
//!
//! This crate is internal to Ringfence and has no stable interface.
#![forbid(unsafe_code)]

mod elicit;
pub mod executor;
pub mod frames;
mod harness;
mod job;
mod launcher;
mod mcp;
mod outcome;
mod output;
mod prefix;
pub mod protocol;
mod publish;
pub mod relay;
mod relay_listener;
mod sandbox;
mod servers;
mod session;
mod stream;
mod tools;

use ringfence_base::text::escaped;
use ringfence_policy::Policy;
use ringfence_policy::approvals::Category;

pub use self::harness::{Broker, BrokerOptions, Server};
pub use self::mcp::serve;
pub use self::output::Output;
pub use self::tools::{FILE_TOOLS, definitions};

/// What a model should know of the boundary.
pub fn briefing(policy: &Policy) -> String {
    let boundary = if policy.approvals.policy.value.may_ask(Category::Sandbox) {
        "A command that writes elsewhere, commits or connects to a new host is paused while someone is asked, and then goes on."
    } else {
        "What the policy does not allow is denied."
    };
    format!(
        "Commands and file tools work in Ringfence's sandbox, under the policy `{}`. They start in {}. {boundary} \
         A result says what was denied and what you may do about it. Never work around a denial.",
        escaped(&policy.name.value),
        escaped(&policy.start_dir)
    )
}
