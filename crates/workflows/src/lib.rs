//! Unattended work in a throwaway clone: reviews and tasks.
//!
//! This crate is internal to Ringfence and has no stable interface.
#![forbid(unsafe_code)]

mod clone;
mod prose;
pub mod review;
pub mod task;
mod turn;

pub use self::clone::{Change, Progress};
