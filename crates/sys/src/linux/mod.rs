//! Linux.

pub mod fs;
pub mod ipc;
pub mod mount;
pub mod net;
pub mod packet;
pub(crate) mod probing;
pub(crate) mod process;
pub mod seccomp;
pub(crate) mod signal;

pub use rustix::event::poll;
use rustix::io::Result;

use crate::{Platform, check};

pub const HOST: Platform = Platform::Linux;

/// The Landlock ABI of the running kernel.
pub fn landlock_abi() -> Result<u32> {
    const VERSION: libc::c_uint = 1;
    // SAFETY: with this flag the call reads no memory; it demands a null pointer and a zero size.
    let abi = unsafe {
        libc::syscall(
            libc::SYS_landlock_create_ruleset,
            std::ptr::null::<u8>(),
            0_usize,
            VERSION,
        )
    };
    Ok(check(abi)? as u32)
}

/// For at most 256 bytes. It opens no file, so it works under any Landlock layer.
pub fn fill_randomly(bytes: &mut [u8]) -> Result<()> {
    rustix::rand::getrandom(bytes, rustix::rand::GetRandomFlags::empty()).map(drop)
}
