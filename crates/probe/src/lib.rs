//! Checks a boundary with synthetic secrets, files and servers.
//!
//! This crate is internal to Ringfence and has no stable interface.
#![forbid(unsafe_code)]

mod row;

pub use self::row::{Row, Status};
