//! One module for each subcommand, with its flags as `Arguments` and its entry point as `main`, which returns
//! the exit status. `completions` and `man` are in `crate::manual`.

pub mod agent;
pub mod approve;
pub mod cache;
pub mod doctor;
pub mod explain;
pub mod grants;
pub mod log;
pub mod mcp;
pub mod probe;
pub mod review;
pub mod rules;
pub mod run;
pub mod score_reviewer;
pub mod task;
pub mod trust;
