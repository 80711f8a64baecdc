//! Asks on the terminal. The command may have printed anything there, and may have prompted the user, or the
//! terminal itself, to send keys: so the display is reset, and only what is typed after a silence counts.

use std::fs::File;
use std::io::{Read, Write};
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec};
use rustix::termios::{LocalModes, OptionalActions, OutputModes, QueueSelector, Termios};

use crate::question::{Answer, Question, Scope};

const SILENCE: Duration = Duration::from_millis(500);
const RECHECK: Timespec = Timespec {
    tv_sec: 0,
    tv_nsec: 50_000_000,
};
/// Ends an unfinished sequence and synchronized output, and resets the margins, character set, insertion, wrapping
/// and attributes. The cursor stays where it is.
pub const RESET_TEXT: &str =
    "\x18\x1b\\\x1b[?2026l\x1b7\x1b[s\x1b[r\x1b8\x1b(B\x0f\x1b[4l\x1b[?7h\x1b[0m";
/// Shows the cursor, resets the default colours, turns extended key reports off, and clears the rest of the screen.
const RESET_SCREEN: &str = "\x1b[?25h\x1b]110\x07\x1b]111\x07\x1b[>0u\r\n\x1b[J";
const RESTORE_KEYS: &str = "\x1b[<u";
const ERASE_LINE: &str = "\r\x1b[K";
const CTRL_C: u8 = 3;
const CTRL_D: u8 = 4;
const BACKSPACE: u8 = 8;
const DELETE: u8 = 127;
const MAX_LINE: usize = 16;

enum Input {
    Key(u8),
    /// No key came for a moment.
    Idle,
    /// The terminal has gone, or the question is settled.
    Closed,
}

/// The user's terminal in raw mode. Dropping it restores the mode.
pub struct Terminal {
    file: File,
    saved: Termios,
}

impl Drop for Terminal {
    fn drop(&mut self) {
        // Keys that were meant for the question must not reach the command.
        let _ = rustix::termios::tcsetattr(&self.file, OptionalActions::Flush, &self.saved);
    }
}

impl Terminal {
    /// Makes the terminal raw. `None` unless this process is in the foreground of one.
    pub fn take() -> Option<Self> {
        let file = File::options()
            .read(true)
            .write(true)
            .open("/dev/tty")
            .ok()?;
        let foreground = rustix::termios::tcgetpgrp(&file).ok()?;
        if foreground.as_raw_pid() != ringfence_sys::process::own_group() {
            return None;
        }
        let saved = rustix::termios::tcgetattr(&file).ok()?;
        let mut keys = saved.clone();
        keys.make_raw();
        keys.output_modes |= OutputModes::OPOST | OutputModes::ONLCR;
        keys.local_modes -= LocalModes::TOSTOP;
        rustix::termios::tcsetattr(&file, OptionalActions::Flush, &keys).ok()?;
        Some(Self { file, saved })
    }

    fn show(&self, text: &str) {
        let _ = (&self.file).write_all(text.as_bytes());
    }

    fn read_key(&self, is_settled: &dyn Fn() -> bool) -> Input {
        if is_settled() {
            return Input::Closed;
        }
        if ringfence_sys::poll(
            &mut [PollFd::new(&self.file, PollFlags::IN)],
            Some(&RECHECK),
        ) != Ok(1)
        {
            return Input::Idle;
        }
        let mut key = [0];
        match (&self.file).read_exact(&mut key) {
            Ok(()) => Input::Key(key[0]),
            Err(_) => Input::Closed,
        }
    }

    /// Discards keys until none has come for [`SILENCE`]. Returns false if the question is closed first.
    fn await_silence(&self, is_settled: &dyn Fn() -> bool) -> bool {
        let _ = rustix::termios::tcflush(&self.file, QueueSelector::IFlush);
        let mut quiet_since = Instant::now();
        while quiet_since.elapsed() < SILENCE {
            match self.read_key(is_settled) {
                Input::Key(_) => quiet_since = Instant::now(),
                Input::Idle => {}
                Input::Closed => return false,
            }
        }
        true
    }

    /// Returns a line that was typed from its start after a silence. Ctrl-C and Ctrl-D give `q`.
    pub fn line(&self, prompt: &str, is_settled: &dyn Fn() -> bool) -> Option<String> {
        while self.await_silence(is_settled) {
            self.show(prompt);
            let mut line = String::new();
            loop {
                match self.read_key(is_settled) {
                    Input::Closed => return None,
                    Input::Idle => {}
                    Input::Key(b'\r' | b'\n') => {
                        self.show("\n");
                        return Some(line);
                    }
                    Input::Key(CTRL_C | CTRL_D) => {
                        self.show("\n");
                        return Some("q".to_owned());
                    }
                    Input::Key(BACKSPACE | DELETE) => {
                        if line.pop().is_some() {
                            self.show("\x08 \x08");
                        }
                    }
                    Input::Key(key) if key.is_ascii_alphanumeric() && line.len() < MAX_LINE => {
                        line.push(char::from(key.to_ascii_lowercase()));
                        self.show(&line[line.len() - 1..]);
                    }
                    // Any other byte may be part of the terminal's reply to a query that the command printed.
                    Input::Key(_) => break,
                }
            }
            self.show(ERASE_LINE);
        }
        None
    }

    /// `None` if the terminal goes away, or `is_settled` becomes true first.
    pub fn ask(&self, question: &Question, is_settled: &dyn Fn() -> bool) -> Option<Answer> {
        let choices: Vec<_> = question
            .scopes
            .iter()
            .map(|&scope| format!("[{}] {}", letter(scope), scope.phrase()))
            .collect();
        self.show(&format!(
            "{RESET_TEXT}{RESET_SCREEN}{question}{}, [n] no, [q] no to all\n",
            choices.join(", ")
        ));
        let answer = loop {
            let Some(typed) = self.line("Type a letter and Enter: ", is_settled) else {
                self.show(&format!("{ERASE_LINE}Ringfence: the question is closed.\n"));
                break None;
            };
            if let Some(answer) = parse_answer(&typed, &question.scopes) {
                break Some(answer);
            }
            self.show("That is not one of the letters in brackets.\n");
        };
        self.show(RESTORE_KEYS);
        answer
    }
}

fn letter(scope: Scope) -> &'static str {
    &scope.name()[..1]
}

fn parse_answer(typed: &str, offered: &[Scope]) -> Option<Answer> {
    match typed {
        "n" | "no" => Some(Answer::Deny),
        "q" => Some(Answer::DenyAll),
        _ => {
            let scope = offered
                .iter()
                .find(|&&scope| typed == letter(scope) || typed == scope.name())?;
            Some(Answer::Allow(*scope))
        }
    }
}

/// Asks on this process's terminal. Without one, it tells `warn` how the question can be answered.
pub fn ask_on_terminal(
    question: &Question,
    is_settled: &dyn Fn() -> bool,
    warn: fn(&str),
) -> Option<Answer> {
    let Some(terminal) = Terminal::take() else {
        warn(&format!(
            "waiting for `ringfence approve {}`, to {}",
            question.id,
            question.headline()
        ));
        return None;
    };
    terminal.ask(question, is_settled)
}
