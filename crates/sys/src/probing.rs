//! Calls that only the probe makes: to plant something in a child, and to try to get at it from inside.

use std::os::fd::{AsRawFd, BorrowedFd, RawFd};

use rustix::io::Result;

use crate::check;
pub use crate::native::probing::*;

/// Reads from the start of whatever has that number, without moving its offset.
pub fn read_inherited(number: RawFd, buffer: &mut [u8]) -> Result<usize> {
    // SAFETY: the pointer and length describe a buffer that we borrow mutably. No owner can notice the read.
    Ok(
        check(unsafe { libc::pread(number, buffer.as_mut_ptr().cast(), buffer.len(), 0) } as i64)?
            as usize,
    )
}

/// Puts a byte in a terminal's input, as if it had been typed.
pub fn type_into(terminal: BorrowedFd<'_>, byte: u8) -> Result<()> {
    // SAFETY: the request reads one byte, which lives until the call returns.
    check(unsafe { libc::ioctl(terminal.as_raw_fd(), libc::TIOCSTI, &raw const byte) }).map(drop)
}

pub fn make_fifo(path: &std::path::Path) -> Result<()> {
    let path = rustix::path::Arg::into_c_str(path)?;
    // SAFETY: the name ends in a zero.
    check(unsafe { libc::mkfifo(path.as_ptr(), 0o600) }).map(drop)
}
