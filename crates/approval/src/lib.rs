//! Decides when to ask and who answers, and keeps what was decided: grants, trust and the audit log.
//!
//! Start at [`ApprovalManager`], which takes the requests of one run. The crate starts no process: what needs
//! one, such as a reviewer's check, is passed in.
//!
//! This crate is internal to Ringfence and has no stable interface.
#![forbid(unsafe_code)]

pub mod audit;
mod auto_review;
mod decisions;
mod denial_log;
pub mod grants;
pub mod inbox;
mod manager;
pub mod prompt;
mod question;
mod refusal;
pub mod trust;

pub use ringfence_reviewer::{AskHarness, Reviewer, Speaker, score};
pub use ringfence_rules::Rules;

pub use self::auto_review::{AutoReviewer, Checker, reviewer};
pub use self::denial_log::DenialLog;
pub use self::manager::{
    ApprovalInputs, ApprovalManager, ApprovalOptions, Call, Prompter, RunningCommand,
};
pub use self::question::{Answer, Question, QuestionKind, Scope, command_line};
pub use self::refusal::Refusal;
