//! Making, replacing and looking into processes.

use std::ffi::{CStr, CString};
use std::mem::MaybeUninit;
use std::os::fd::OwnedFd;
use std::os::unix::process::CommandExt;
use std::time::{Duration, Instant};

use rustix::io::{Errno, FdFlags, Result};
use rustix::process::Pid;
use rustix::thread::UnshareFlags;

use crate::check;

/// Forks, with the child in the given new namespaces. Returns `None` in the child.
///
/// Fails with `EDEADLK` in a process with several threads, whose locks the child would inherit held.
pub fn fork(namespaces: UnshareFlags) -> Result<Option<Pid>> {
    let flags = only_namespaces(namespaces)?.bits() as libc::c_ulong | libc::SIGCHLD as libc::c_ulong;
    await_single_thread()?;
    // SAFETY: this is the only thread, and no flag shares memory or descriptors, so the child runs on
    // a consistent private copy. A null stack means "the same address", as for `fork`.
    let pid = unsafe { libc::syscall(libc::SYS_clone, flags, 0_usize, 0_usize, 0_usize, 0_usize) };
    Ok(Pid::from_raw(check(pid)? as i32))
}

/// A thread that was just joined stays listed for a moment.
fn await_single_thread() -> Result<()> {
    let start = Instant::now();
    // The directory has two links, and one more for each thread.
    while rustix::fs::stat(c"/proc/self/task")?.st_nlink != 3 {
        if start.elapsed() > Duration::from_secs(5) {
            return Err(Errno::DEADLK);
        }
        std::thread::yield_now();
    }
    Ok(())
}

fn only_namespaces(flags: UnshareFlags) -> Result<UnshareFlags> {
    let shared = UnshareFlags::FILES | UnshareFlags::FS | UnshareFlags::SYSVSEM;
    if UnshareFlags::all().difference(shared).contains(flags) && flags.bits() & 0x1_ffff == 0 {
        Ok(flags)
    } else {
        Err(Errno::INVAL)
    }
}

/// Leaves `descriptor` open in what `command` starts, and in no process that another thread starts.
pub fn pass_on(command: &mut std::process::Command, descriptor: OwnedFd) {
    // SAFETY: the closure makes one `fcntl`, on a descriptor that it owns. It neither locks nor allocates.
    unsafe { command.pre_exec(move || Ok(rustix::io::fcntl_setfd(&descriptor, FdFlags::empty())?)) };
}

/// Moves the calling thread into new namespaces.
pub fn unshare(namespaces: UnshareFlags) -> Result<()> {
    let namespaces = only_namespaces(namespaces)?;
    // SAFETY: the call is unsafe only with `FILES`, which splits the descriptor table; that was excluded.
    unsafe { rustix::thread::unshare_unsafe(namespaces) }
}

/// Runs `child` in a new process that borrows this one's memory, and waits until it has executed or
/// exited. Not copying the page tables, and not faulting them back in, halves the cost of a fork.
///
/// The child has a copy of the descriptor table, so it must not store a descriptor where we can find it.
pub fn spawn(child: &dyn Fn()) -> Result<Pid> {
    extern "C" fn enter(child: *mut libc::c_void) -> libc::c_int {
        // SAFETY: this is the pointer made below, and its owner is suspended for as long as we run.
        let child = unsafe { *child.cast::<&dyn Fn()>() };
        child();
        exit(1)
    }
    await_single_thread()?;
    // Small enough for any stack that we run on, and many times what setting up a command takes.
    let mut stack = [const { MaybeUninit::<u128>::uninit() }; 4096];
    let (top, flags) =
        (stack.as_mut_ptr_range().end.cast(), libc::CLONE_VM | libc::CLONE_VFORK | libc::SIGCHLD);
    // SAFETY: this is the only thread and it sleeps until the child is done with the memory, so the
    // child uses it as a called function would, on an aligned stack of its own. It never returns.
    let pid = unsafe { libc::clone(enter, top, flags, (&raw const child).cast_mut().cast()) };
    Pid::from_raw(check(pid)? as i32).ok_or(Errno::INVAL)
}

/// Makes the child lead a new session, whose terminal is its standard input.
pub fn lead_terminal_session(command: &mut std::process::Command) {
    use std::os::unix::process::CommandExt;
    let lead =
        || rustix::process::setsid().and_then(|_| rustix::process::ioctl_tiocsctty(rustix::stdio::stdin()));
    // SAFETY: the closure makes two system calls, and neither allocates nor takes a lock.
    unsafe { command.pre_exec(move || Ok(lead()?)) };
}

/// Marks every descriptor above standard error to be closed by `exec`.
pub fn close_others_on_exec() -> Result<()> {
    // SAFETY: with this flag nothing is closed now, so no owner loses its descriptor.
    check(unsafe { libc::syscall(libc::SYS_close_range, 3_u32, u32::MAX, libc::CLOSE_RANGE_CLOEXEC) })
        .map(drop)
}

/// Replaces this process. Returns only the reason why it could not.
pub fn exec(program: &CStr, arguments: &[CString], variables: &[CString]) -> Errno {
    let pointers = |strings: &[CString]| -> Vec<*const libc::c_char> {
        strings.iter().map(|string| string.as_ptr()).chain([std::ptr::null()]).collect()
    };
    let (arguments, variables) = (pointers(arguments), pointers(variables));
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

/// Copies from another process. Stops early, without an error, at the first page that is not mapped.
pub fn read_memory(pid: Pid, address: u64, buffer: &mut [u8]) -> Result<usize> {
    let local = libc::iovec { iov_base: buffer.as_mut_ptr().cast(), iov_len: buffer.len() };
    let remote = libc::iovec { iov_base: address as *mut libc::c_void, iov_len: buffer.len() };
    // SAFETY: `local` describes a buffer that we borrow mutably; the kernel checks `remote` itself.
    let copied = unsafe { libc::process_vm_readv(pid.as_raw_pid(), &local, 1, &remote, 1, 0) };
    Ok(check(copied as i64)? as usize)
}

/// Copies into another process; never into this one.
pub fn write_memory(pid: Pid, address: u64, bytes: &[u8]) -> Result<()> {
    if rustix::fs::stat(format!("/proc/self/task/{}", pid.as_raw_pid())).is_ok() {
        return Err(Errno::PERM);
    }
    let local = libc::iovec { iov_base: bytes.as_ptr().cast_mut().cast(), iov_len: bytes.len() };
    let remote = libc::iovec { iov_base: address as *mut libc::c_void, iov_len: bytes.len() };
    // SAFETY: `local` is only read, and `pid` is not one of our threads, so our memory cannot change.
    let copied = unsafe { libc::process_vm_writev(pid.as_raw_pid(), &local, 1, &remote, 1, 0) };
    if check(copied as i64)? as usize == bytes.len() { Ok(()) } else { Err(Errno::FAULT) }
}

/// Our process group, or zero if its leader is in an outer PID namespace, which rustix cannot express.
pub fn own_group() -> i32 {
    // SAFETY: it takes no argument and cannot fail.
    unsafe { libc::getpgrp() }
}

/// Leaves the session's keyring, with whatever credentials it holds, for an empty one.
pub fn leave_keyring() {
    // SAFETY: a null name asks for an anonymous keyring. Where the call is refused, so is reading a key.
    unsafe { libc::syscall(libc::SYS_keyctl, libc::KEYCTL_JOIN_SESSION_KEYRING, std::ptr::null::<u8>()) };
}
