//! Reads, layers and resolves Ringfence's configuration, and answers "may this path be read or
//! written?" with the rule that decides and where that rule was written.
//!
//! This crate is internal to Ringfence and has no stable interface. It enforces nothing, starts no
//! program and changes no file.
#![forbid(unsafe_code)]

mod agents;
pub mod approvals;
mod assignments;
mod builtin;
pub mod caches;
mod config;
pub mod denials;
mod environment;
pub mod git;
mod glob;
pub mod grants;
pub mod harness;
pub mod names;
pub mod network;
mod resolve;
mod rules;
pub mod settings;
mod source_tree;
mod stores;

pub use config::{GitAccess, Mode, RequiredDecision, RequiredRule, read_source, task};
pub use environment::secret_values;
pub use glob::{Component, Glob, Progress, Token};
pub use resolve::{CloneLayout, FileTrust, Flags, Policy, PolicyVariant, Sources};
pub use ringfence_sys::{HOST, Platform};
pub use rules::{Access, DenyGlob, Kind, PACKAGE_SETTINGS, Rule, Rules};
pub use source_tree::SourceTree;
