//! Blocking signals, and reading them as events.

use std::mem::MaybeUninit;

use rustix::process::Signal;

pub use crate::native::signal::*;

/// A set of blocked signals.
#[derive(Clone, Copy)]
pub struct Mask(pub(crate) libc::sigset_t);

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

    /// Makes this the calling thread's mask.
    pub fn restore(&self) {
        self.change(libc::SIG_SETMASK);
    }
}

/// Blocks `signals` in the calling thread, and returns the mask as it was.
pub fn block(signals: &[Signal]) -> Mask {
    Mask::of(signals).change(libc::SIG_BLOCK)
}

pub fn use_default_action(signal: Signal) {
    // SAFETY: the default action runs no code of ours.
    unsafe { libc::signal(signal.as_raw(), libc::SIG_DFL) };
}

pub fn is_ignored(signal: Signal) -> bool {
    // SAFETY: all zeroes is a valid `sigaction`, and with a null second argument the call only fills it in.
    unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        libc::sigaction(signal.as_raw(), std::ptr::null(), &mut action);
        action.sa_sigaction == libc::SIG_IGN
    }
}
