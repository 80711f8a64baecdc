//! Puts off the signals that end a run, so that a task can save its agent's work first.

use std::cell::RefCell;

use ringfence_policy::{Error, failed};
use ringfence_sys::signal::{Mask, Signals, block, is_ignored};
use rustix::process::Signal;

struct Watch {
    signals: Vec<Signal>,
    source: Signals,
    before: Mask,
    caught: Option<Signal>,
}

thread_local! {
    static WATCH: RefCell<Option<Watch>> = const { RefCell::new(None) };
}

/// Lasts until the process ends: a hang-up often comes twice, and the second must not cost the report.
pub fn defer() -> Result<(), Error> {
    // A blocked signal is queued even if it is ignored, as under `nohup`.
    let mut signals = vec![Signal::HUP, Signal::INT, Signal::TERM];
    signals.retain(|&signal| !is_ignored(signal));
    let source = Signals::new(&signals).map_err(failed("watch signals"))?;
    WATCH.set(Some(Watch { before: block(&signals), signals, source, caught: None }));
    Ok(())
}

/// The first that has come since [`defer`].
pub fn caught() -> Option<Signal> {
    WATCH.with_borrow_mut(|watch| {
        let watch = watch.as_mut()?;
        watch.caught = watch.caught.or_else(|| watch.source.pending());
        watch.caught
    })
}

/// Signals act as usual while this lives. Commands would inherit them blocked.
pub struct Lifted(());

pub fn lift() -> Lifted {
    caught();
    WATCH.with_borrow(|watch| watch.iter().for_each(|watch| watch.before.restore()));
    Lifted(())
}

impl Drop for Lifted {
    fn drop(&mut self) {
        WATCH.with_borrow(|watch| watch.iter().for_each(|watch| _ = block(&watch.signals)));
    }
}
