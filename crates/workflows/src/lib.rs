//! Unattended work in a throwaway clone: reviews and tasks.
//!
//! This crate is internal to Ringfence and has no stable interface.
#![forbid(unsafe_code)]

mod clone;
pub mod review;
pub mod task;

pub use self::clone::{Change, Progress};
