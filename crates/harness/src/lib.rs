//! Launches harnesses behind the boundary, once this host has shown that it holds for them.
//!
//! A `role` chooses an installed harness and checks its `eligibility`, which rests on a `proof` by the probe. That
//! harness's adapter in `agents` describes a `launch`, which `prepared` puts in place. `agent` then runs it for a
//! user, and `turn` runs it unattended. Only the directories in `agents` know a particular harness.
//!
//! This crate is internal to Ringfence and has no stable interface.
#![forbid(unsafe_code)]

mod agent;
pub mod agents;
mod arguments;
mod consult;
mod dialogue;
mod driver;
pub mod eligibility;
pub mod install;
mod instructions;
mod launch;
mod launcher;
mod mask;
mod prepared;
pub mod proof;
mod role;
mod sign_in;
pub mod turn;

pub use self::agent::agent;
pub use self::consult::{prepare_reviewer, start_consult, start_consult_if_used};
pub use self::role::{Choice, Role, RoleKind};
pub use self::turn::{Reply, Turn};
