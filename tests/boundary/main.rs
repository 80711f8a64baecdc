//! Drives the real binary on the real kernel. Everything that a test touches is its own.
//!
//! No test skips: a missing tool or kernel feature is a failure. `scripts/test` installs the tools.
#![cfg(target_os = "linux")]

#[path = "../support/mod.rs"]
mod support;
// The tests of the docs and of the manual import it under this name.
use support as world;

mod agent;
mod agent_terminal;
mod approvals;
mod audit;
mod broker;
mod caches;
mod clients;
mod configuration;
mod credentials;
mod denials;
mod differential;
mod docs;
mod eligibility;
mod escapes;
mod evidence;
mod explain;
mod faults;
mod filter;
mod git_guard;
mod git_settings;
mod git_work;
mod hard_links;
mod home;
mod hosts;
mod lapses;
mod library;
mod limits;
mod liveness;
mod lost_writes;
mod manual;
mod markdown;
mod names;
mod nested_names;
mod package_settings;
mod probe;
mod processes;
mod prompt;
mod proxy_limits;
mod races;
mod requests;
mod requirements;
mod review;
mod roles;
mod rules;
mod secrets;
mod services;
mod sign_in;
mod sockets;
mod streams;
mod task;
mod terminal;
mod trust;
mod work;
mod writes;
