//! Signals as readable events: a handler writes each to a pipe.

use std::io::{PipeReader, PipeWriter};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::sync::atomic::{AtomicI32, Ordering};

use rustix::io::{Errno, Result};
use rustix::process::Signal;

use crate::signal::Mask;

/// The pipe of the newest [`Signals`].
static PIPE: AtomicI32 = AtomicI32::new(-1);

extern "C" fn write_to_pipe(signal: libc::c_int) {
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

fn set_handler(signal: Signal, handler: libc::sighandler_t) -> libc::sighandler_t {
    // SAFETY: the handler is `write_to_pipe`, the default, or the one that was there before.
    unsafe { libc::signal(signal.as_raw(), handler) }
}

/// Lets a signal take its default action on this process, such as stopping it.
pub fn raise_default(signal: Signal) {
    let before = set_handler(signal, libc::SIG_DFL);
    let _ = rustix::process::kill_process(rustix::process::getpid(), signal);
    Mask::of(&[signal]).change(libc::SIG_UNBLOCK).restore();
    set_handler(signal, before);
}

/// Delivers signals through a descriptor.
pub struct Signals {
    reader: PipeReader,
    _writer: PipeWriter,
    // What was in force before, and is restored on drop.
    old_handlers: Vec<(Signal, libc::sighandler_t)>,
    old_mask: Mask,
    old_pipe: i32,
}

impl Signals {
    pub fn new(signals: &[Signal]) -> Result<Self> {
        let (reader, writer) =
            std::io::pipe().map_err(|error| Errno::from_io_error(&error).unwrap_or(Errno::IO))?;
        rustix::io::ioctl_fionbio(&reader, true)?;
        rustix::io::ioctl_fionbio(&writer, true)?;
        let old_pipe = PIPE.swap(writer.as_raw_fd(), Ordering::SeqCst);
        let write_to_pipe = write_to_pipe as extern "C" fn(libc::c_int) as libc::sighandler_t;
        let mut old_handlers = Vec::new();
        for &signal in signals {
            old_handlers.push((signal, set_handler(signal, write_to_pipe)));
        }
        let old_mask = Mask::of(signals).change(libc::SIG_UNBLOCK);
        Ok(Self {
            reader,
            _writer: writer,
            old_handlers,
            old_mask,
            old_pipe,
        })
    }

    pub fn pending(&self) -> Option<Signal> {
        let mut number = [0];
        rustix::io::read(&self.reader, &mut number).ok()?;
        Signal::from_named_raw(number[0].into())
    }
}

impl Drop for Signals {
    fn drop(&mut self) {
        self.old_mask.restore();
        for &(signal, handler) in &self.old_handlers {
            set_handler(signal, handler);
        }
        PIPE.store(self.old_pipe, Ordering::SeqCst);
    }
}

impl AsFd for Signals {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.reader.as_fd()
    }
}
