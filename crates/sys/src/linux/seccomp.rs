//! Installing a filter, and the listener through which calls are handed to the gate.

use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, OwnedFd};

pub use libc::sock_filter as Instruction;
use rustix::io::{Errno, Result};
use rustix::process::Pid;

use crate::check;

/// `SECCOMP_IOCTL_NOTIF_SET_FLAGS` and `SECCOMP_USER_NOTIF_FD_SYNC_WAKE_UP`, from Linux 6.6.
const SET_FLAGS: libc::Ioctl = 0x4008_2104;
const SYNC_WAKE_UP: libc::c_ulong = 1;

fn load(program: &[Instruction], flags: libc::c_ulong) -> Result<i64> {
    let len = program.len().try_into().map_err(|_| Errno::INVAL)?;
    let program = libc::sock_fprog {
        len,
        filter: program.as_ptr().cast_mut(),
    };
    // Before Linux 5.16 a filter also turns on speculation barriers that halve the speed of some programs.
    let flags = flags | libc::SECCOMP_FILTER_FLAG_SPEC_ALLOW;
    // SAFETY: the kernel only reads the `len` instructions that `filter` points to.
    check(unsafe {
        libc::syscall(
            libc::SYS_seccomp,
            libc::SECCOMP_SET_MODE_FILTER,
            flags,
            &program,
        )
    })
}

pub fn install(program: &[Instruction]) -> Result<()> {
    load(program, 0).map(drop)
}

/// Installs a filter that has a listener. With `wait_killable`, a call that the listener has received waits for its
/// answer through every signal but a fatal one; that needs Linux 5.19.
pub fn install_with_listener(program: &[Instruction], wait_killable: bool) -> Result<OwnedFd> {
    let wait_flag = if wait_killable {
        libc::SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV
    } else {
        0
    };
    let fd = load(program, libc::SECCOMP_FILTER_FLAG_NEW_LISTENER | wait_flag)?;
    // SAFETY: with `NEW_LISTENER` the call returns a new descriptor, which nothing else has seen.
    Ok(unsafe { OwnedFd::from_raw_fd(fd as i32) })
}

/// One suspended system call.
#[derive(Clone, Copy, Debug)]
pub struct Call {
    pub id: u64,
    pub thread: Pid,
    pub number: i32,
    pub arguments: [u64; 6],
}

/// The descriptor on which the calls that a filter suspends are received and answered.
pub struct Listener(OwnedFd);

impl Listener {
    pub fn new(fd: OwnedFd) -> Self {
        // Switching to the gate on the caller's own processor is several times faster. Older kernels refuse.
        // SAFETY: this request takes its flags by value.
        unsafe { libc::ioctl(fd.as_raw_fd(), SET_FLAGS, SYNC_WAKE_UP) };
        Self(fd)
    }

    /// # Safety
    /// `T` must be the structure that `request` reads or writes.
    unsafe fn request<T>(&self, request: libc::Ioctl, argument: &mut T) -> Result<i64> {
        // SAFETY: the caller guarantees the type, and the reference is to valid memory.
        check(unsafe { libc::ioctl(self.0.as_raw_fd(), request, std::ptr::from_mut(argument)) })
    }

    /// Waits for a call. `ENOENT` means that its caller gave up first, or that no caller is left.
    pub fn receive(&self) -> Result<Call> {
        // SAFETY: all zeroes is a valid `seccomp_notif`, and the kernel demands it.
        let mut notice: libc::seccomp_notif = unsafe { std::mem::zeroed() };
        // SAFETY: this request writes one `seccomp_notif`.
        unsafe { self.request(libc::SECCOMP_IOCTL_NOTIF_RECV, &mut notice) }?;
        let thread = Pid::from_raw(notice.pid.cast_signed()).ok_or(Errno::NOENT)?;
        Ok(Call {
            id: notice.id,
            thread,
            number: notice.data.nr,
            arguments: notice.data.args,
        })
    }

    /// Whether the caller still waits, which proves that its thread id has not been reused.
    pub fn is_waiting(&self, mut id: u64) -> bool {
        // SAFETY: this request reads one `u64`.
        rustix::io::retry_on_intr(|| unsafe {
            self.request(libc::SECCOMP_IOCTL_NOTIF_ID_VALID, &mut id)
        })
        .is_ok()
    }

    fn send(&self, id: u64, val: i64, error: i32, flags: u32) -> Result<()> {
        let mut answer = libc::seccomp_notif_resp {
            id,
            val,
            error,
            flags,
        };
        // SAFETY: this request reads one `seccomp_notif_resp`.
        rustix::io::retry_on_intr(|| unsafe {
            self.request(libc::SECCOMP_IOCTL_NOTIF_SEND, &mut answer)
        })
        .map(drop)
    }

    pub fn answer(&self, id: u64, result: Result<i64>) -> Result<()> {
        match result {
            Ok(value) => self.send(id, value, 0, 0),
            Err(errno) => self.send(id, 0, -errno.raw_os_error(), 0),
        }
    }

    /// Lets the kernel carry out the call, reading its arguments afresh.
    pub fn let_through(&self, id: u64) -> Result<()> {
        self.send(id, 0, 0, libc::SECCOMP_USER_NOTIF_FLAG_CONTINUE as u32)
    }

    /// Gives the caller a copy of `fd`, and returns its number there.
    pub fn add_fd(&self, id: u64, fd: BorrowedFd<'_>, how: AddFd) -> Result<i32> {
        let flag = |wanted: bool, flag: libc::c_ulong| if wanted { flag as u32 } else { 0 };
        let mut request = libc::seccomp_notif_addfd {
            id,
            flags: flag(how.number.is_some(), libc::SECCOMP_ADDFD_FLAG_SETFD)
                | flag(how.as_answer, libc::SECCOMP_ADDFD_FLAG_SEND),
            srcfd: fd.as_raw_fd().cast_unsigned(),
            newfd: how.number.unwrap_or(0).cast_unsigned(),
            newfd_flags: flag(how.close_on_exec, libc::O_CLOEXEC as _),
        };
        // SAFETY: this request reads one `seccomp_notif_addfd`.
        Ok(unsafe { self.request(libc::SECCOMP_IOCTL_NOTIF_ADDFD, &mut request) }? as i32)
    }
}

/// The options of [`Listener::add_fd`].
#[derive(Clone, Copy, Debug, Default)]
pub struct AddFd {
    pub close_on_exec: bool,
    /// Replaces this descriptor instead of taking the lowest free one.
    pub number: Option<i32>,
    /// Also ends the call, with the number as its result. Needs Linux 5.14.
    pub as_answer: bool,
}

impl AsFd for Listener {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}
