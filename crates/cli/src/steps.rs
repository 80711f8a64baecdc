//! Shows how a review or a task goes, on stderr: plain lines, and on a terminal a running clock beneath them.

use std::io::{self, IsTerminal, Write};
use std::sync::Mutex;
use std::time::Instant;

use ringfence_base::lock;
use ringfence_workflows::Progress;

use crate::output::{say, warn};

/// Narrow enough for any terminal, since a row that wraps cannot be redrawn.
const MAX_LABEL: usize = 24;
const ERASE: &str = "\x1b[K";

pub const PROGRESS: Progress = Progress {
    step,
    line,
    tick,
    summary,
};

/// The row that shows how long the current step has taken.
struct Clock {
    label: String,
    start: Instant,
    /// `None` while the row is not on the screen.
    seconds_shown: Option<u64>,
}

/// Set only on a terminal.
static CLOCK: Mutex<Option<Clock>> = Mutex::new(None);

fn write(text: &str) {
    let _ = io::stderr().write_all(text.as_bytes());
}

fn erase() {
    if let Some(clock) = &mut *lock(&CLOCK)
        && clock.seconds_shown.take().is_some()
    {
        write(ERASE);
    }
}

/// Redraws the clock. The cursor stays at the start of the row, so that whatever is printed next replaces it.
fn tick() {
    let Some(Clock {
        label,
        start,
        seconds_shown,
    }) = &mut *lock(&CLOCK)
    else {
        return;
    };
    let seconds = start.elapsed().as_secs();
    if seconds_shown.replace(seconds) != Some(seconds) {
        let spinner = ['|', '/', '-', '\\'][seconds as usize % 4];
        write(&format!(
            "{ERASE}{spinner} {label} {}:{:02}\r",
            seconds / 60,
            seconds % 60
        ));
    }
}

fn step(text: &str) {
    erase();
    warn(text);
    if io::stderr().is_terminal() && std::env::var_os("TERM").is_some_and(|name| name != "dumb") {
        let label = text
            .chars()
            .take_while(|&c| c != ':')
            .take(MAX_LABEL)
            .collect();
        *lock(&CLOCK) = Some(Clock {
            label,
            start: Instant::now(),
            seconds_shown: None,
        });
    }
    tick();
}

/// The bar keeps a command's output from passing for ours, or for a command to a CI runner.
fn line(text: &str) {
    erase();
    say(format_args!("  | {text}"));
    tick();
}

fn summary(outcome: &ringfence_sandbox::Outcome) -> Vec<String> {
    let limits = outcome
        .limits_reached
        .iter()
        .map(|limit| format!("ringfence: it reached its {} limit", limit.name()));
    crate::summary::lines(outcome)
        .into_iter()
        .chain(limits)
        .collect()
}

/// Removes the clock, before the result is printed.
pub fn finish() {
    erase();
    *lock(&CLOCK) = None;
}
