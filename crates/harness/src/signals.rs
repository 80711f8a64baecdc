//! Puts off the signals that end a run, so that a task can save its agent's work first.

use std::cell::RefCell;

use ringfence_sys::signal::Mask;

struct Watch {
    signals: Mask,
    before: Mask,
    caught: Option<u8>,
}

thread_local! {
    static WATCH: RefCell<Option<Watch>> = const { RefCell::new(None) };
}

/// Lasts until the process ends: a hang-up often comes twice, and the second must not cost the report.
pub fn defer() {
    let signals = Mask::terminating();
    WATCH.set(Some(Watch {
        before: signals.block(),
        signals,
        caught: None,
    }));
}

/// The number of the first that has been noticed since [`defer`].
pub fn caught() -> Option<u8> {
    WATCH.with_borrow_mut(|watch| {
        let watch = watch.as_mut()?;
        watch.caught = watch.caught.or_else(|| watch.signals.pending());
        watch.caught
    })
}

/// Signals act as usual while this lives. Commands would inherit them blocked.
pub struct Lifted(());

/// Only for a forked child, which starts with no signal pending.
pub fn lift() -> Lifted {
    WATCH.with_borrow(|watch| watch.iter().for_each(|watch| watch.before.restore()));
    Lifted(())
}

impl Drop for Lifted {
    fn drop(&mut self) {
        WATCH.with_borrow(|watch| watch.iter().for_each(|watch| _ = watch.signals.block()));
    }
}
