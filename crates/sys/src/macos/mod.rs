//! macOS. All but `darwin` is plain POSIX, which `scripts/macos imitate` runs on Linux.

#[cfg_attr(imitate_macos, path = "imitation.rs")]
pub mod darwin;
pub mod fs;
pub mod net;
pub mod packet;
pub(crate) mod probing;
pub(crate) mod process;
mod select;
pub(crate) mod signal;

pub use self::select::poll;
use crate::Platform;

pub const HOST: Platform = Platform::MacOs;

/// What one process uses.
pub struct ProcessUsage {
    pub pid: rustix::process::Pid,
    pub threads: u64,
    pub resident_bytes: u64,
}

/// For the calls that have no flag to close their descriptor on `exec`.
fn close_on_exec<Fd: std::os::fd::AsFd>(fd: Fd) -> rustix::io::Result<Fd> {
    rustix::io::fcntl_setfd(&fd, rustix::io::FdFlags::CLOEXEC)?;
    Ok(fd)
}

/// For at most 256 bytes.
pub fn fill_randomly(bytes: &mut [u8]) -> rustix::io::Result<()> {
    // SAFETY: the pointer and length describe a buffer that we borrow mutably.
    crate::check(unsafe { libc::getentropy(bytes.as_mut_ptr().cast(), bytes.len()) }).map(drop)
}
