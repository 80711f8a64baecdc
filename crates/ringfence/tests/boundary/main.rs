//! Drives the real binary on the real kernel. Everything that a test touches is its own.
//!
//! No test skips: a missing tool or kernel feature is a failure. `scripts/test` installs the tools.

mod configuration;
mod denials;
mod differential;
mod explain;
mod git_guard;
mod git_work;
mod hosts;
mod limits;
mod names;
mod processes;
mod races;
mod secrets;
mod sockets;
mod streams;
mod terminal;
mod work;
mod world;
mod writes;
