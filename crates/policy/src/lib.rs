//! Reads, layers and resolves Ringfence's configuration, and answers "may this path be read or
//! written?" with the rule that decides and where that rule was written.
//!
//! This crate is internal to Ringfence and has no stable interface. It enforces nothing, starts no
//! program and changes no file.
#![forbid(unsafe_code)]

pub mod approvals;
mod assignments;
mod builtin;
pub mod caches;
mod config;
pub mod denials;
mod environment;
mod error;
pub mod git;
mod glob;
pub mod grants;
pub mod harness;
pub mod names;
pub mod network;
mod origin;
pub mod paths;
pub mod redact;
mod resolve;
mod rules;
pub mod settings;
mod source_tree;
mod stores;
pub mod text;
pub mod units;
mod workspace;

pub use config::{GitAccess, Mode, RequiredRule, task};
pub use environment::carrier;
pub use error::{Error, failed, failed_on};
pub use glob::{Component, Glob, Progress, Token};
pub use origin::{Origin, Source, Sourced};
pub use resolve::{Flags, Policy, Shape, Sources, Stage};
pub use ringfence_sys::{HOST, Platform};
pub use rules::{Access, DenyGlob, Kind, PACKAGE_SETTINGS, Rule, Rules};
pub use source_tree::SourceTree;
pub use workspace::Context;

/// A panic ends the process, so no lock is ever seen poisoned.
pub fn lock<T>(mutex: &std::sync::Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    mutex
        .lock()
        .unwrap_or_else(std::sync::PoisonError::into_inner)
}
