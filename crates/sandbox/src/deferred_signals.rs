//! Blocks the signals that would end this process, so that a task can save its agent's work first.

use std::cell::RefCell;

use ringfence_sys::signal::Mask;

struct Deferral {
    signals: Mask,
    previous_mask: Mask,
    caught: Option<u8>,
}

thread_local! {
    static DEFERRAL: RefCell<Option<Deferral>> = const { RefCell::new(None) };
}

/// Lasts until the process ends: `SIGHUP` often comes twice, and the second must not prevent the report.
pub fn defer() {
    let signals = Mask::terminating();
    DEFERRAL.set(Some(Deferral {
        previous_mask: signals.block(),
        signals,
        caught: None,
    }));
}

/// The number of the first signal that has been noticed since [`defer`].
pub fn caught() -> Option<u8> {
    DEFERRAL.with_borrow_mut(|deferral| {
        let deferral = deferral.as_mut()?;
        if deferral.caught.is_none() {
            deferral.caught = deferral.signals.pending();
        }
        deferral.caught
    })
}

/// Runs `work` under the signal mask from before [`defer`], since a command would inherit blocked signals.
/// This is only for a forked child, which starts with no signal pending.
pub(crate) fn without_deferral<T>(work: impl FnOnce() -> T) -> T {
    let masks = DEFERRAL.with_borrow(|deferral| {
        let deferral = deferral.as_ref()?;
        Some((deferral.previous_mask, deferral.signals))
    });
    let Some((previous_mask, signals)) = masks else {
        return work();
    };
    previous_mask.restore();
    let result = work();
    signals.block();
    result
}
