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

/// The step's label and start, and the seconds last shown. Set only on a terminal.
static CURRENT: Mutex<Option<(String, Instant, Option<u64>)>> = Mutex::new(None);

fn write(text: &str) {
    let _ = io::stderr().write_all(text.as_bytes());
}

fn erase() {
    if let Some((.., shown)) = &mut *lock(&CURRENT) {
        shown.take().inspect(|_| write(ERASE));
    }
}

/// The cursor stays at the start of the row, so that whatever is printed next replaces it.
fn tick() {
    let Some((label, start, shown)) = &mut *lock(&CURRENT) else {
        return;
    };
    let seconds = start.elapsed().as_secs();
    if shown.replace(seconds) != Some(seconds) {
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
        *lock(&CURRENT) = Some((label, Instant::now(), None));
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

pub fn finish() {
    erase();
    *lock(&CURRENT) = None;
}
