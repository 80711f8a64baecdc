//! Writes to the standard streams without panicking when a reader has gone.

use std::fmt::Display;
use std::io::{self, ErrorKind, IsTerminal, Write};
use std::sync::atomic::{AtomicBool, Ordering};

use ringfence_approval::prompt::RESET_TEXT;
use ringfence_base::Error;
use serde_json::Value;

/// The version of every JSON format. It changes only if a field is removed or changes its meaning.
pub const JSON_VERSION: u32 = 1;

static SHARES_TERMINAL: AtomicBool = AtomicBool::new(false);

/// From now on a command may have written to the terminal, even past the launcher's filter, as with `| tee`.
/// Each of Ringfence's own lines there then starts by resetting the display and erasing what lies after the cursor.
pub fn distrust_terminal() {
    SHARES_TERMINAL.store(true, Ordering::Relaxed);
}

/// One line of Ringfence's own, in one write so that the command's output cannot split it.
pub fn say(line: impl Display) {
    let needs_reset = SHARES_TERMINAL.load(Ordering::Relaxed)
        && io::stderr().is_terminal()
        && std::env::var_os("TERM").is_none_or(|name| name != "dumb");
    let text = if needs_reset {
        format!("{RESET_TEXT}\x1b[J{line}\n")
    } else {
        format!("{line}\n")
    };
    let _ = io::stderr().write_all(text.as_bytes());
}

/// [`say`], with the program's name in front.
pub fn warn(line: &str) {
    say(format_args!("ringfence: {line}"));
}

/// Writes to standard output. A closed pipe is no error, since `| head` causes one.
pub fn print(text: &str) -> Result<(), Error> {
    match io::stdout()
        .write_all(text.as_bytes())
        .and_then(|()| io::stdout().flush())
    {
        Err(error) if error.kind() != ErrorKind::BrokenPipe => {
            Err(Error::new(format!("cannot write the output: {error}")))
        }
        _ => Ok(()),
    }
}

pub fn print_json(value: &Value) -> Result<(), Error> {
    print(&format!("{value:#}\n"))
}

/// Lines up the columns of `rows`. A long cell pushes the rest of its own row aside, not every row.
pub fn table<const N: usize>(rows: &[[String; N]]) -> String {
    const MAX_COLUMN_WIDTH: usize = 52;
    let mut widths = [0; N];
    for row in rows {
        for (cell, width) in row.iter().zip(&mut widths) {
            let length = cell.chars().count();
            if length <= MAX_COLUMN_WIDTH {
                *width = length.max(*width);
            }
        }
    }
    let mut text = String::new();
    for row in rows {
        let cells: Vec<_> = row
            .iter()
            .zip(widths)
            .map(|(cell, width)| format!("{cell:width$}"))
            .collect();
        text += cells.join("  ").trim_end();
        text.push('\n');
    }
    text
}
