//! Blocking signals, and reading them as events.

use std::mem::MaybeUninit;

use rustix::process::Signal;

pub use crate::native::signal::*;

/// A set of blocked signals.
#[derive(Clone, Copy)]
pub struct Mask(pub(crate) libc::sigset_t);

/// Linux has 64 signals, and macOS the 31 that its `sigset_t` has room for.
fn numbers() -> impl Iterator<Item = i32> {
    (1..8 * size_of::<libc::sigset_t>() as i32).take(64)
}

impl Mask {
    pub fn of(signals: &[Signal]) -> Self {
        let mut set = MaybeUninit::uninit();
        // SAFETY: `sigemptyset` initialises the whole set before `sigaddset` or we read it.
        unsafe {
            libc::sigemptyset(set.as_mut_ptr());
            for signal in signals {
                libc::sigaddset(set.as_mut_ptr(), signal.as_raw());
            }
            Self(set.assume_init())
        }
    }

    pub(crate) fn change(&self, how: i32) -> Self {
        let mut old = Self::of(&[]);
        // SAFETY: both pointers are to initialised sets. The call fails only for an invalid `how`.
        unsafe { libc::pthread_sigmask(how, &self.0, &mut old.0) };
        old
    }

    /// Every signal that would end this process and can be blocked, real-time signals included.
    pub fn terminating() -> Self {
        use libc::{
            SIGCHLD, SIGCONT, SIGKILL, SIGSTOP, SIGTSTP, SIGTTIN, SIGTTOU, SIGURG, SIGWINCH,
        };
        let others = [
            SIGCHLD, SIGCONT, SIGKILL, SIGSTOP, SIGTSTP, SIGTTIN, SIGTTOU, SIGURG, SIGWINCH,
        ];
        let mut set = Self::of(&[]);
        // A blocked signal is queued even if it is ignored, as under `nohup`.
        for number in numbers().filter(|number| !others.contains(number) && !is_ignored(*number)) {
            // SAFETY: the set is initialised, and has a bit for each of `numbers`.
            unsafe { libc::sigaddset(&mut set.0, number) };
        }
        set
    }

    /// The lowest of these signals that has come while it was blocked. It stays pending.
    pub fn pending(&self) -> Option<u8> {
        let mut pending = Self::of(&[]);
        // SAFETY: the pointer is to an initialised set.
        unsafe { libc::sigpending(&mut pending.0) };
        numbers()
            .find(|&number| pending.has(number) && self.has(number))
            .map(|number| number as u8)
    }

    fn has(&self, number: i32) -> bool {
        // SAFETY: the set is initialised, and each caller passes one of `numbers`.
        unsafe { libc::sigismember(&self.0, number) == 1 }
    }

    /// Blocks these in the calling thread, and returns the mask as it was.
    pub fn block(&self) -> Self {
        self.change(libc::SIG_BLOCK)
    }

    /// Makes this the calling thread's mask.
    pub fn restore(&self) {
        self.change(libc::SIG_SETMASK);
    }
}

/// Blocks `signals` in the calling thread, and returns the mask as it was.
pub fn block(signals: &[Signal]) -> Mask {
    Mask::of(signals).block()
}

pub fn use_default_action(signal: Signal) {
    // SAFETY: the default action runs no code of ours.
    unsafe { libc::signal(signal.as_raw(), libc::SIG_DFL) };
}

fn is_ignored(number: i32) -> bool {
    // SAFETY: all zeroes is a valid `sigaction`, and with a null second argument the call only fills it in.
    unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        libc::sigaction(number, std::ptr::null(), &mut action);
        action.sa_sigaction == libc::SIG_IGN
    }
}
