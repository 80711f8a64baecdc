//! Launches harnesses behind the boundary, once this host has shown that it holds for them.
//!
//! This crate is internal to Ringfence and has no stable interface.
#![forbid(unsafe_code)]

mod agent;
mod arguments;
mod claude;
mod codex;
mod consult;
mod dialogue;
mod driver;
pub mod eligibility;
pub mod install;
mod instructions;
mod isolation;
mod launcher;
mod prepared;
pub mod proof;
mod role;
mod sign_in;
pub mod turn;
mod veil;

pub use self::agent::{agent, is_interactive};
pub use self::consult::{prepare_reviewer, start_consult, start_consult_if_used};
pub use self::role::{Choice, Role, RoleKind};
pub use self::turn::{Reply, Turn};
