//! Signals as readable events: a handler writes each to a pipe.

use std::io::{PipeReader, PipeWriter};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::sync::atomic::{AtomicI32, Ordering};

use rustix::io::{Errno, Result};
use rustix::process::Signal;

use crate::signal::Mask;

/// The pipe of the newest [`Signals`].
static PIPE: AtomicI32 = AtomicI32::new(-1);

extern "C" fn note(signal: libc::c_int) {
    // SAFETY: `write` may be called in a handler, and reads one byte that lives until it returns. It sets `errno`
    // only if the pipe is full.
    unsafe {
        libc::write(
            PIPE.load(Ordering::SeqCst),
            (&[signal as u8] as *const u8).cast(),
            1,
        )
    };
}

fn handle(signal: Signal, handler: libc::sighandler_t) -> libc::sighandler_t {
    // SAFETY: the handler is `note`, the default, or the one that was there before.
    unsafe { libc::signal(signal.as_raw(), handler) }
}

/// Lets a signal take its default action on this process, such as stopping it.
pub fn raise_default(signal: Signal) {
    let before = handle(signal, libc::SIG_DFL);
    let _ = rustix::process::kill_process(rustix::process::getpid(), signal);
    Mask::of(&[signal]).change(libc::SIG_UNBLOCK).restore();
    handle(signal, before);
}

/// Delivers signals through a descriptor.
pub struct Signals {
    pipe: (PipeReader, PipeWriter),
    /// The handlers, the mask and the pipe that were in force.
    before: (Vec<(Signal, libc::sighandler_t)>, Mask, i32),
}

impl Signals {
    pub fn new(signals: &[Signal]) -> Result<Self> {
        let pipe =
            std::io::pipe().map_err(|error| Errno::from_io_error(&error).unwrap_or(Errno::IO))?;
        rustix::io::ioctl_fionbio(&pipe.0, true).and(rustix::io::ioctl_fionbio(&pipe.1, true))?;
        let earlier = PIPE.swap(pipe.1.as_raw_fd(), Ordering::SeqCst);
        let note = note as extern "C" fn(libc::c_int) as libc::sighandler_t;
        let handlers = signals
            .iter()
            .map(|&signal| (signal, handle(signal, note)))
            .collect();
        Ok(Self {
            pipe,
            before: (
                handlers,
                Mask::of(signals).change(libc::SIG_UNBLOCK),
                earlier,
            ),
        })
    }

    pub fn pending(&self) -> Option<Signal> {
        let mut number = [0];
        rustix::io::read(&self.pipe.0, &mut number).ok()?;
        Signal::from_named_raw(number[0].into())
    }
}

impl Drop for Signals {
    fn drop(&mut self) {
        let (handlers, mask, pipe) = &self.before;
        mask.restore();
        handlers
            .iter()
            .for_each(|&(signal, handler)| _ = handle(signal, handler));
        PIPE.store(*pipe, Ordering::SeqCst);
    }
}

impl AsFd for Signals {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.pipe.0.as_fd()
    }
}
