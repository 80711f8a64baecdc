//! Calls that only a probe makes: to offer something to a child, and to reach for it.

use std::ffi::{CStr, CString};
use std::fs::File;
use std::os::fd::{AsRawFd, BorrowedFd, RawFd};
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::ptr::null;
use std::sync::Arc;

use libc::c_long;
use rustix::io::{FdFlags, Result};
use rustix::process::Pid;

use crate::check;

const SESSION: c_long = libc::KEY_SPEC_SESSION_KEYRING as c_long;

/// Leaves `file` open in the child, under the number that it has here.
pub fn bequeath(command: &mut Command, file: Arc<File>) {
    // SAFETY: the closure makes one system call, and neither allocates nor takes a lock.
    unsafe { command.pre_exec(move || Ok(rustix::io::fcntl_setfd(&file, FdFlags::empty())?)) };
}

/// Reads from the start of whatever has that number, without moving its offset.
pub fn read_inherited(number: RawFd, buffer: &mut [u8]) -> Result<usize> {
    // SAFETY: the pointer and length describe a buffer that we borrow mutably. No owner can notice the read.
    Ok(check(unsafe { libc::pread(number, buffer.as_mut_ptr().cast(), buffer.len(), 0) } as i64)? as usize)
}

/// Gives the child a new session keyring with this one key, if the host allows keyrings.
pub fn give_session_key(command: &mut Command, name: CString, value: Vec<u8>) {
    let give = move || {
        // SAFETY: a null name asks for an anonymous keyring. The closure owns all else that is pointed to.
        unsafe {
            if libc::syscall(libc::SYS_keyctl, libc::KEYCTL_JOIN_SESSION_KEYRING, null::<u8>()) >= 0 {
                let kind = c"user".as_ptr();
                libc::syscall(libc::SYS_add_key, kind, name.as_ptr(), value.as_ptr(), value.len(), SESSION);
            }
        }
        Ok(())
    };
    // SAFETY: the closure makes two system calls, and neither allocates nor takes a lock.
    unsafe { command.pre_exec(give) };
}

pub fn read_session_key(name: &CStr, buffer: &mut [u8]) -> Result<usize> {
    // SAFETY: both strings end in a zero, and the last argument links the key nowhere.
    let key = check(unsafe {
        libc::syscall(
            libc::SYS_keyctl,
            libc::KEYCTL_SEARCH,
            SESSION,
            c"user".as_ptr(),
            name.as_ptr(),
            0_usize,
        )
    })?;
    // SAFETY: the pointer and length describe a buffer that we borrow mutably.
    let size = check(unsafe {
        libc::syscall(libc::SYS_keyctl, libc::KEYCTL_READ, key, buffer.as_mut_ptr(), buffer.len())
    })?;
    Ok(buffer.len().min(size as usize))
}

/// Becomes the tracer of `pid`, without stopping it, until the calling thread ends.
pub fn trace(pid: Pid) -> Result<()> {
    // SAFETY: this request takes only numbers.
    check(unsafe { libc::syscall(libc::SYS_ptrace, libc::PTRACE_SEIZE, pid.as_raw_pid(), 0_usize, 0_usize) })
        .map(drop)
}

/// Puts a byte in a terminal's input, as if it had been typed.
pub fn type_into(terminal: BorrowedFd<'_>, byte: u8) -> Result<()> {
    // SAFETY: the request reads one byte, which lives until the call returns.
    check(unsafe { libc::ioctl(terminal.as_raw_fd(), libc::TIOCSTI, &raw const byte) }).map(drop)
}
