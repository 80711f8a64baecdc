//! Drives the real binary on the real kernel. Everything that a test touches is its own.
//!
//! No test skips: a missing tool or kernel feature is a failure. `scripts/test` installs the tools.
#![cfg(target_os = "linux")]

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
mod explain;
mod faults;
mod filter;
mod git_guard;
mod git_work;
mod harness;
mod hosts;
mod library;
mod limits;
mod manual;
mod markdown;
mod names;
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
mod screen;
mod secrets;
mod services;
mod sign_in;
mod sockets;
mod streams;
mod task;
mod terminal;
mod trust;
mod work;
mod world;
mod writes;
