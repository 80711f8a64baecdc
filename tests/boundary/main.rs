//! Drives the real binary on the real kernel. Everything that a test touches is its own.
//!
//! No test skips: a missing tool or kernel feature is a failure. `scripts/test` installs the tools.
#![cfg(target_os = "linux")]

#[path = "../support/mod.rs"]
mod support;

mod agent;
mod agent_terminal;
mod approvals;
mod audit;
mod broker;
mod caches;
mod configuration;
mod credentials;
mod denial_records;
mod denials;
mod differential;
mod docs;
mod eligibility;
mod escape_sequences;
mod explain;
mod faults;
mod git_commands;
mod git_guard;
mod git_settings;
mod hard_links;
mod home;
mod library;
mod limited_hosts;
mod limits;
mod liveness;
mod lost_writes;
mod manual;
mod markdown;
mod nested_names;
mod nested_projects;
mod network_clients;
mod network_filter;
mod ordinary_programs;
mod package_settings;
mod port_grants;
mod probe;
mod processes;
mod prompt;
mod protected_names;
mod proxy_limits;
mod races;
mod request_rules;
mod requirements;
mod review;
mod roles;
mod rules;
mod secrets;
mod sign_in;
mod sockets;
mod streams;
mod task;
mod terminal;
mod trust;
mod writes;
