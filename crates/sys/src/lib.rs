//! Safe wrappers over the kernel calls that rustix lacks, or that differ between platforms. All of
//! Ringfence's `unsafe` code is here.
//!
//! This file is the seam: `linux` and `macos` offer the same names, and only the sandbox's back end for
//! a platform uses what that platform has besides.
//!
//! This crate is internal to Ringfence and has no stable interface.
#![allow(unsafe_code)]

#[cfg_attr(any(target_os = "macos", imitate_macos), path = "macos/mod.rs")]
#[cfg_attr(all(target_os = "linux", not(imitate_macos)), path = "linux/mod.rs")]
#[cfg(any(target_os = "linux", target_os = "macos"))]
mod native;

pub mod probing;
pub mod process;
pub mod signal;

/// For its constants; its functions are `unsafe`, which no other crate may write.
pub use libc;
pub use native::*;
use rustix::io::{Errno, Result};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Platform {
    Linux,
    MacOs,
}

/// Turns the C convention of -1 and `errno` into a `Result`.
fn check(value: impl Into<i64>) -> Result<i64> {
    match value.into() {
        -1 => Err(Errno::from_io_error(&std::io::Error::last_os_error()).unwrap_or(Errno::IO)),
        value => Ok(value),
    }
}
