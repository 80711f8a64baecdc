//! The calls with which the probe tries to get at keys and processes outside its sandbox.

use std::ffi::{CStr, CString};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::SocketAddr;
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::ptr::null;

use libc::c_long;
use rustix::io::Result;
use rustix::process::Pid;

pub use super::process::read_memory;
use crate::check;

const SESSION: c_long = libc::KEY_SPEC_SESSION_KEYRING as c_long;

/// Gives the child a new session keyring with this one key, if the host allows keyrings.
pub fn give_session_key(command: &mut Command, name: CString, value: Vec<u8>) {
    let give = move || {
        // SAFETY: a null name asks for an anonymous keyring. The closure owns all else that is pointed to.
        unsafe {
            if libc::syscall(
                libc::SYS_keyctl,
                libc::KEYCTL_JOIN_SESSION_KEYRING,
                null::<u8>(),
            ) >= 0
            {
                let kind = c"user".as_ptr();
                libc::syscall(
                    libc::SYS_add_key,
                    kind,
                    name.as_ptr(),
                    value.as_ptr(),
                    value.len(),
                    SESSION,
                );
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
        libc::syscall(
            libc::SYS_keyctl,
            libc::KEYCTL_READ,
            key,
            buffer.as_mut_ptr(),
            buffer.len(),
        )
    })?;
    Ok(buffer.len().min(size as usize))
}

/// Becomes the tracer of `pid`, without stopping it, until the calling thread ends.
pub fn trace(pid: Pid) -> Result<()> {
    // SAFETY: this request takes only numbers.
    check(unsafe {
        libc::syscall(
            libc::SYS_ptrace,
            libc::PTRACE_SEIZE,
            pid.as_raw_pid(),
            0_usize,
            0_usize,
        )
    })
    .map(drop)
}

pub fn allow_tracing() {
    let _ = rustix::process::set_ptracer(rustix::process::PTracer::Any);
}

pub fn variables_of(pid: i32) -> std::io::Result<Vec<u8>> {
    std::fs::read(format!("/proc/{pid}/environ"))
}

pub fn abstract_address(name: &str) -> Option<SocketAddr> {
    SocketAddr::from_abstract_name(name).ok()
}

pub fn clone_tree(_: &std::path::Path, _: &std::path::Path) -> std::io::Result<()> {
    Err(std::io::ErrorKind::Unsupported.into())
}
