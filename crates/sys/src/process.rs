//! Making and replacing processes.

use std::ffi::{CStr, CString};
use std::os::fd::AsFd;
use std::os::unix::process::CommandExt;

use rustix::io::{Errno, FdFlags};

use crate::check;
pub use crate::native::process::*;

/// Leaves `descriptor` open in what `command` starts, and in no process that another thread starts.
pub fn inherit_fd(
    command: &mut std::process::Command,
    descriptor: impl AsFd + Send + Sync + 'static,
) {
    // SAFETY: the closure makes one `fcntl`, on a descriptor that it owns. It neither locks nor allocates.
    unsafe {
        command.pre_exec(move || Ok(rustix::io::fcntl_setfd(&descriptor, FdFlags::empty())?))
    };
}

/// Makes the child lead a new session, whose terminal is its standard input.
pub fn lead_terminal_session(command: &mut std::process::Command) {
    let lead = || {
        rustix::process::setsid()
            .and_then(|_| rustix::process::ioctl_tiocsctty(rustix::stdio::stdin()))
    };
    // SAFETY: the closure makes two system calls, and neither allocates nor takes a lock.
    unsafe { command.pre_exec(move || Ok(lead()?)) };
}

/// Replaces this process. Returns only the reason why it could not.
pub fn exec(program: &CStr, arguments: &[CString], variables: &[CString]) -> Errno {
    let pointers = |strings: &[CString]| -> Vec<*const libc::c_char> {
        strings
            .iter()
            .map(|string| string.as_ptr())
            .chain([std::ptr::null()])
            .collect()
    };
    let arguments = pointers(arguments);
    let variables = pointers(variables);
    // SAFETY: both arrays end in null, and the strings they point to are borrowed for the whole call.
    check(unsafe { libc::execve(program.as_ptr(), arguments.as_ptr(), variables.as_ptr()) })
        .err()
        .unwrap_or(Errno::IO)
}

/// Ends a forked child without running the exit handlers, or flushing the buffers, of its parent.
pub fn exit(status: i32) -> ! {
    // SAFETY: `_exit` has no preconditions.
    unsafe { libc::_exit(status) }
}

/// Our process group, or zero if its leader is in an outer PID namespace, which rustix cannot express.
pub fn own_group() -> i32 {
    // SAFETY: it takes no argument and cannot fail.
    unsafe { libc::getpgrp() }
}
