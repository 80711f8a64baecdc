//! Lets a question have the user's terminal to itself.
//!
//! The launcher's loop relays the terminal, and a question is asked on another thread. That thread sets
//! `wanted` and wakes the loop through a pipe. The loop stops relaying and sets `given`.

use std::io::{PipeReader, PipeWriter};
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};

use ringfence_base::lock;

use super::terminal::TerminalRelay;

#[derive(Default)]
struct State {
    /// Whether the launcher's loop is running. If it is not, a question takes the terminal at once.
    has_launcher: bool,
    wanted: bool,
    given: bool,
}

pub struct TtyLock {
    wake_reader: PipeReader,
    wake_writer: PipeWriter,
    state: Mutex<State>,
    changed: Condvar,
}

impl TtyLock {
    pub fn new() -> std::io::Result<Self> {
        let (wake_reader, wake_writer) = std::io::pipe()?;
        rustix::io::ioctl_fionbio(&wake_reader, true)?;
        rustix::io::ioctl_fionbio(&wake_writer, true)?;
        Ok(Self {
            wake_reader,
            wake_writer,
            state: Mutex::default(),
            changed: Condvar::new(),
        })
    }

    fn wait_until(&self, is_ready: impl Fn(&State) -> bool) -> MutexGuard<'_, State> {
        self.changed
            .wait_while(lock(&self.state), |state| !is_ready(state))
            .unwrap_or_else(PoisonError::into_inner)
    }

    /// Wakes the launcher's loop, and every thread that waits for the state to change.
    fn wake_all(&self) {
        let _ = rustix::io::write(&self.wake_writer, &[0]);
        self.changed.notify_all();
    }

    /// While `work` runs, nothing passes between the terminal and the sandbox.
    pub fn hold<T>(&self, work: impl FnOnce() -> T) -> T {
        self.wait_until(|state| !state.wanted).wanted = true;
        self.wake_all();
        drop(self.wait_until(|state| state.given || !state.has_launcher));
        let result = work();
        lock(&self.state).wanted = false;
        self.wake_all();
        result
    }

    /// Becomes readable when the launcher's loop should call [`Self::hand_over`].
    pub(super) fn wake_fd(&self) -> BorrowedFd<'_> {
        self.wake_reader.as_fd()
    }

    pub(super) fn register_launcher(&self) {
        lock(&self.state).has_launcher = true;
        self.wake_all();
    }

    /// Gives the terminal to a question, or takes it back. Returns whether the relay may use it.
    pub(super) fn hand_over(&self, relay: Option<&mut TerminalRelay>) -> bool {
        let _ = rustix::io::read(&self.wake_reader, &mut [0; 64]);
        let mut state = lock(&self.state);
        match relay {
            Some(relay) if state.wanted && !state.given => relay.yield_terminal(),
            Some(relay) if state.given && !state.wanted => relay.redraw(),
            _ => {}
        }
        state.given = state.wanted;
        self.changed.notify_all();
        !state.given
    }

    /// For when the command has ended. It waits until an open question has restored the terminal's mode.
    pub(super) fn unregister_launcher(&self) {
        lock(&self.state).has_launcher = false;
        self.wake_all();
        drop(self.wait_until(|state| !state.wanted));
    }
}
