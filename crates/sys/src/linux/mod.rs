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

use std::os::fd::{AsRawFd, BorrowedFd, RawFd};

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

/// Adds a rule that grants `rights` on `path` and beneath it. The `landlock` crate also calls `fstat` for each
/// rule, and a launch adds one for each entry of the home directory.
pub fn landlock_allow(ruleset: BorrowedFd<'_>, path: BorrowedFd<'_>, rights: u64) -> Result<()> {
    const PATH_BENEATH: libc::c_uint = 1;
    #[repr(C, packed)]
    struct PathBeneath {
        allowed_access: u64,
        parent_fd: RawFd,
    }
    let rule = PathBeneath {
        allowed_access: rights,
        parent_fd: path.as_raw_fd(),
    };
    // SAFETY: the kernel only reads `rule`, which has the layout of `landlock_path_beneath_attr`, and both
    // descriptors are open for the whole call.
    let result = unsafe {
        libc::syscall(
            libc::SYS_landlock_add_rule,
            ruleset.as_raw_fd(),
            PATH_BENEATH,
            &raw const rule,
            0_u32,
        )
    };
    check(result).map(drop)
}
