//! Signals as readable events.

use std::os::fd::{AsFd, BorrowedFd, FromRawFd, OwnedFd};

use rustix::io::{Errno, Result};
use rustix::process::{Pid, Signal};

use crate::check;
use crate::signal::Mask;

/// The signal that [`interrupt`] sends.
const INTERRUPT: Signal = Signal::URG;

/// Lets a blocked signal take its default action on this process, such as stopping it.
pub fn raise_default(signal: Signal) {
    let _ = rustix::process::kill_process(rustix::process::getpid(), signal);
    Mask::of(&[signal]).change(libc::SIG_UNBLOCK).restore();
}

/// Delivers signals, which must be blocked, through a descriptor.
pub struct Signals(OwnedFd);

impl Signals {
    pub fn new(signals: &[Signal]) -> Result<Self> {
        // SAFETY: the set is initialised, and -1 asks for a new descriptor.
        let fd = check(unsafe {
            libc::signalfd(
                -1,
                &Mask::of(signals).0,
                libc::SFD_CLOEXEC | libc::SFD_NONBLOCK,
            )
        })?;
        // SAFETY: the kernel returned `fd` on the line above and nothing else has seen it.
        Ok(Self(unsafe { OwnedFd::from_raw_fd(fd as i32) }))
    }

    pub fn pending(&self) -> Option<Signal> {
        let mut record = [0; size_of::<libc::signalfd_siginfo>()];
        rustix::io::read(&self.0, &mut record).ok()?;
        Signal::from_named_raw(i32::from_ne_bytes(*record.first_chunk()?))
    }
}

impl AsFd for Signals {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

/// Makes [`interrupt`] end a blocking call of this process with `EINTR`.
pub fn allow_interrupts() -> Result<()> {
    extern "C" fn nothing(_: libc::c_int) {}
    // SAFETY: all zeroes is a valid `sigaction`: an empty mask and no flags, so no restarting.
    let mut action: libc::sigaction = unsafe { std::mem::zeroed() };
    action.sa_sigaction = nothing as extern "C" fn(libc::c_int) as libc::sighandler_t;
    // SAFETY: the handler does nothing, which is safe wherever a thread is interrupted.
    check(unsafe { libc::sigaction(INTERRUPT.as_raw(), &action, std::ptr::null_mut()) })?;
    Mask::of(&[INTERRUPT]).change(libc::SIG_UNBLOCK);
    Ok(())
}

/// Interrupts one thread of this process.
pub fn interrupt(thread: Pid) -> std::result::Result<(), Errno> {
    let process = rustix::process::getpid().as_raw_pid();
    // SAFETY: the signal is ignored by default and otherwise has the empty handler above.
    check(unsafe {
        libc::syscall(
            libc::SYS_tgkill,
            process,
            thread.as_raw_pid(),
            INTERRUPT.as_raw(),
        )
    })
    .map(drop)
}
