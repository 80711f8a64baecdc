//! Safe wrappers over the kernel calls that rustix lacks. All of Ringfence's `unsafe` code is here.
//!
//! This crate is internal to Ringfence and has no stable interface.
#![allow(unsafe_code)]

pub mod ipc;
pub mod mount;
pub mod net;
pub mod probing;
pub mod process;
pub mod seccomp;
pub mod signal;

/// For its constants; its functions are `unsafe`, which no other crate may write.
pub use libc;
use rustix::io::{Errno, Result};

/// Turns the C convention of -1 and `errno` into a `Result`.
fn check(value: impl Into<i64>) -> Result<i64> {
    match value.into() {
        -1 => Err(Errno::from_io_error(&std::io::Error::last_os_error()).unwrap_or(Errno::IO)),
        value => Ok(value),
    }
}

/// The Landlock ABI of the running kernel.
pub fn landlock_abi() -> Result<u32> {
    const VERSION: libc::c_uint = 1;
    // SAFETY: with this flag the call reads no memory; it demands a null pointer and a zero size.
    let abi =
        unsafe { libc::syscall(libc::SYS_landlock_create_ruleset, std::ptr::null::<u8>(), 0_usize, VERSION) };
    Ok(check(abi)? as u32)
}
