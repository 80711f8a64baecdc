//! The context of one run, and the wiring between `approval` and `sandbox` that `run`, `mcp`, `agent` and tasks
//! share.
//!
//! This crate is internal to Ringfence and has no stable interface.
#![forbid(unsafe_code)]

mod approvals;
mod checks;
mod context;
mod identity;
mod output;

pub use self::approvals::{ApprovalSetup, admit_command, approver, reviewer};
pub use self::context::RunContext;
pub use self::identity::file_identity;
pub use self::output::claim_output;
