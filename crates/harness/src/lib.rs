//! Launches harnesses behind the boundary, once this host has shown that it holds for them.
//!
//! This crate is internal to Ringfence and has no stable interface.
#![forbid(unsafe_code)]

mod agent;
mod arguments;
mod child;
mod claude;
mod codex;
mod consult;
mod dialogue;
pub mod eligibility;
pub mod install;
mod instructions;
mod isolation;
pub mod proof;
mod role;
mod sign_in;
pub mod signals;
mod stage;
mod throwaway;
pub mod turn;
mod veil;

pub use self::agent::{agent, is_interactive};
pub use self::child::ask_on_terminal;
pub use self::consult::{consult, prepare_reviewer};
pub use self::install::identity;
pub use self::role::{Choice, Role, RoleKind};
pub use self::throwaway::TempDirGuard;
pub use self::turn::{Reply, Turn};
