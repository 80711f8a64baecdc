//! Launches harnesses behind the boundary, once this host has shown that it holds for them.
//!
//! This crate is internal to Ringfence and has no stable interface.
#![forbid(unsafe_code)]

mod clone;
pub mod review;
mod role;
pub mod task;
mod throwaway;
mod turn;

pub use self::clone::{Change, Progress};
pub use self::role::{Choice, Duty, Role};
pub use self::throwaway::Throwaway;
pub use self::turn::{Reply, Turn};
