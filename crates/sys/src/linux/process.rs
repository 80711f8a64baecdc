//! Making, replacing and looking into processes.

use std::fs::File;
use std::io;
use std::os::fd::{AsRawFd, OwnedFd};
use std::path::PathBuf;
use std::time::{Duration, Instant};

use rustix::fs::MemfdFlags;
use rustix::io::{Errno, Result};
use rustix::process::{Pid, PidfdFlags, Resource, Rlimit};
use rustix::thread::UnshareFlags;

use crate::check;
use crate::process::exit;

/// A path that executes this program, even if its file has been replaced since it started.
pub fn this_program() -> PathBuf {
    "/proc/self/exe".into()
}

/// A name under which a sandbox can execute this program whatever its rules, for as long as the descriptor
/// lives. It is a copy, through which the sandbox cannot reach the original.
pub fn copy_program() -> io::Result<(PathBuf, Option<OwnedFd>)> {
    let make = |flags| rustix::fs::memfd_create(c"ringfence", MemfdFlags::CLOEXEC | flags);
    let name = |file: &File| PathBuf::from(format!("/proc/self/fd/{}", file.as_raw_fd()));
    let mut copy = File::from(make(MemfdFlags::EXEC).or_else(|_| make(MemfdFlags::empty()))?);
    io::copy(&mut File::open(this_program())?, &mut copy)?;
    // A file that is open for writing cannot be executed.
    let read_only = File::open(name(&copy))?;
    Ok((name(&read_only), Some(read_only.into())))
}

/// Becomes readable when `child` has exited. It is not reaped.
pub fn exit_fd(child: Pid) -> io::Result<OwnedFd> {
    Ok(rustix::process::pidfd_open(child, PidfdFlags::empty())?)
}

/// Returns `None` in the child. Fails with `EDEADLK` in a process with several threads.
pub fn fork() -> Result<Option<Pid>> {
    fork_into(UnshareFlags::empty())
}

/// Forks, with the child in the given new namespaces. Returns `None` in the child.
///
/// Fails with `EDEADLK` in a process with several threads, whose locks the child would inherit held.
pub fn fork_into(namespaces: UnshareFlags) -> Result<Option<Pid>> {
    let flags =
        only_namespaces(namespaces)?.bits() as libc::c_ulong | libc::SIGCHLD as libc::c_ulong;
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

/// Refuses the flags that create no namespace. In `clone` they would share state with the child, or set its exit signal.
fn only_namespaces(flags: UnshareFlags) -> Result<UnshareFlags> {
    let shared = UnshareFlags::FILES | UnshareFlags::FS | UnshareFlags::SYSVSEM;
    if UnshareFlags::all().difference(shared).contains(flags) && flags.bits() & 0x1_ffff == 0 {
        Ok(flags)
    } else {
        Err(Errno::INVAL)
    }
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
    // Many times what setting up a command takes. On our own stack, each of its pages would be touched.
    let mut stack = Box::<[u128]>::new_uninit_slice(4096);
    let top = stack.as_mut_ptr_range().end.cast();
    let flags = libc::CLONE_VM | libc::CLONE_VFORK | libc::SIGCHLD;
    // SAFETY: this is the only thread and it sleeps until the child is done with the memory, so the
    // child uses it as a called function would, on an aligned stack of its own. It never returns.
    let pid = unsafe { libc::clone(enter, top, flags, (&raw const child).cast_mut().cast()) };
    Pid::from_raw(check(pid)? as i32).ok_or(Errno::INVAL)
}

/// Marks every descriptor above standard error to be closed by `exec`.
pub fn close_others_on_exec() -> Result<()> {
    // SAFETY: with this flag nothing is closed now, so no owner loses its descriptor.
    check(unsafe {
        libc::syscall(
            libc::SYS_close_range,
            3_u32,
            u32::MAX,
            libc::CLOSE_RANGE_CLOEXEC,
        )
    })
    .map(drop)
}

/// Copies from another process. Stops early, without an error, at the first page that is not mapped.
pub fn read_memory(pid: Pid, address: u64, buffer: &mut [u8]) -> Result<usize> {
    let local = libc::iovec {
        iov_base: buffer.as_mut_ptr().cast(),
        iov_len: buffer.len(),
    };
    let remote = libc::iovec {
        iov_base: address as *mut libc::c_void,
        iov_len: buffer.len(),
    };
    // SAFETY: `local` describes a buffer that we borrow mutably; the kernel checks `remote` itself.
    let copied = unsafe { libc::process_vm_readv(pid.as_raw_pid(), &local, 1, &remote, 1, 0) };
    Ok(check(copied as i64)? as usize)
}

/// Copies into another process; never into this one.
pub fn write_memory(pid: Pid, address: u64, bytes: &[u8]) -> Result<()> {
    if rustix::fs::stat(format!("/proc/self/task/{}", pid.as_raw_pid())).is_ok() {
        return Err(Errno::PERM);
    }
    let local = libc::iovec {
        iov_base: bytes.as_ptr().cast_mut().cast(),
        iov_len: bytes.len(),
    };
    let remote = libc::iovec {
        iov_base: address as *mut libc::c_void,
        iov_len: bytes.len(),
    };
    // SAFETY: `local` is only read, and `pid` is not one of our threads, so our memory cannot change.
    let copied = unsafe { libc::process_vm_writev(pid.as_raw_pid(), &local, 1, &remote, 1, 0) };
    if check(copied as i64)? as usize == bytes.len() {
        Ok(())
    } else {
        Err(Errno::FAULT)
    }
}

/// Leaves the session's keyring, with whatever credentials it holds, for an empty one.
pub fn leave_keyring() {
    // SAFETY: a null name asks for an anonymous keyring. Where the call is refused, so is reading a key.
    unsafe {
        libc::syscall(
            libc::SYS_keyctl,
            libc::KEYCTL_JOIN_SESSION_KEYRING,
            std::ptr::null::<u8>(),
        )
    };
}

/// Raises the soft limit on open files to the hard one.
pub fn raise_open_files_limit() -> Result<()> {
    let maximum = rustix::process::getrlimit(Resource::Nofile).maximum;
    rustix::process::setrlimit(
        Resource::Nofile,
        Rlimit {
            current: maximum,
            maximum,
        },
    )
}
