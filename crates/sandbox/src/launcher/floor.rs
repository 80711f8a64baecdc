//! Lets a question have the user's terminal to itself.

use std::io::{PipeReader, PipeWriter};
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};

use super::terminal::Relay;

#[derive(Default)]
struct State {
    /// Whether the launcher's loop is running, and so has to give way.
    attended: bool,
    wanted: bool,
    given: bool,
}

pub struct TtyLock {
    bell: PipeReader,
    rope: PipeWriter,
    state: Mutex<State>,
    changed: Condvar,
}

impl TtyLock {
    pub fn new() -> std::io::Result<Self> {
        let (bell, rope) = std::io::pipe()?;
        rustix::io::ioctl_fionbio(&bell, true).and(rustix::io::ioctl_fionbio(&rope, true))?;
        Ok(Self {
            bell,
            rope,
            state: Mutex::default(),
            changed: Condvar::new(),
        })
    }

    fn when(&self, ready: impl Fn(&State) -> bool) -> MutexGuard<'_, State> {
        let state = self.state.lock().unwrap_or_else(PoisonError::into_inner);
        self.changed
            .wait_while(state, |state| !ready(state))
            .unwrap_or_else(PoisonError::into_inner)
    }

    fn change(&self, mut state: MutexGuard<'_, State>, change: impl FnOnce(&mut State)) {
        change(&mut state);
        let _ = rustix::io::write(&self.rope, &[0]);
        self.changed.notify_all();
    }

    /// While `work` runs, nothing passes between the terminal and the sandbox.
    pub fn hold<T>(&self, work: impl FnOnce() -> T) -> T {
        self.change(self.when(|state| !state.wanted), |state| {
            state.wanted = true
        });
        drop(self.when(|state| state.given || !state.attended));
        let result = work();
        self.change(self.when(|_| true), |state| state.wanted = false);
        result
    }

    pub(super) fn bell(&self) -> BorrowedFd<'_> {
        self.bell.as_fd()
    }

    pub(super) fn attend(&self) {
        self.change(self.when(|_| true), |state| state.attended = true);
    }

    /// Gives or takes back the terminal. Returns whether the relay may use it.
    pub(super) fn tend(&self, relay: Option<&mut Relay>) -> bool {
        let _ = rustix::io::read(&self.bell, &mut [0; 64]);
        let mut state = self.when(|_| true);
        match relay {
            Some(relay) if state.wanted && !state.given => relay.give_way(),
            Some(relay) if state.given && !state.wanted => relay.redraw(),
            _ => {}
        }
        state.given = state.wanted;
        self.changed.notify_all();
        !state.given
    }

    /// Waits for a question that has lost its purpose to put the terminal back as it found it.
    pub(super) fn leave(&self) {
        self.change(self.when(|_| true), |state| state.attended = false);
        drop(self.when(|state| !state.wanted));
    }
}
