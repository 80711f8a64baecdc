//! Decides when to ask and who answers, and keeps what was decided: grants, trust and the audit log.
//!
//! A [`RunContext`] is one launch's policy and rules. A [`ApprovalManager`] takes that launch's requests.
//!
//! This crate is internal to Ringfence and has no stable interface.
#![forbid(unsafe_code)]

pub mod audit;
mod auto;
pub mod consult;
mod denial_log;
mod desk;
pub mod grants;
pub mod inbox;
mod ledger;
mod output;
pub mod prompt;
mod question;
mod screen;
mod setup;
pub mod trust;

pub use ringfence_reviewer::{Speaker, score};
pub use ringfence_rules::Rules;

pub use self::auto::{Checker, reviewer};
pub use self::denial_log::DenialLog;
pub use self::desk::{ApprovalManager, ApprovalOptions, Prompter, Ticket};
pub use self::output::claim_output;
pub use self::question::{Answer, Kind, Question, Scope, command_line, sha256};
pub use self::screen::Call;
pub use self::setup::RunContext;
