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
    /// `None` unless this process is in the foreground of a terminal. `group` is its process group.
    pub fn take(group: i32) -> Option<Self> {
        let file = File::options()
            .read(true)
            .write(true)
            .open("/dev/tty")
            .ok()?;
        rustix::termios::tcgetpgrp(&file)
            .ok()
            .filter(|foreground| foreground.as_raw_pid() == group)?;
        let saved = rustix::termios::tcgetattr(&file).ok()?;
        let mut keys = saved.clone();
        keys.make_raw();
        keys.output_modes |= OutputModes::OPOST | OutputModes::ONLCR;
        keys.local_modes -= LocalModes::TOSTOP;
        rustix::termios::tcsetattr(&file, OptionalActions::Flush, &keys)
            .ok()
            .map(|()| Self { file, saved })
    }

    fn show(&self, text: &str) {
        let _ = (&self.file).write_all(text.as_bytes());
    }

    /// `None` if the terminal has gone or the question is settled; `Some(None)` if no key came for a moment.
    fn key(&self, is_settled: &dyn Fn() -> bool) -> Option<Option<u8>> {
        if is_settled() {
            return None;
        }
        let mut key = [0];
        match ringfence_sys::poll(
            &mut [PollFd::new(&self.file, PollFlags::IN)],
            Some(&RECHECK),
        ) {
            Ok(1) => (&self.file)
                .read_exact(&mut key)
                .ok()
                .map(|()| Some(key[0])),
            _ => Some(None),
        }
    }

    /// Returns a line that was typed from its start after a silence. Ctrl-C and Ctrl-D give `q`.
    pub fn line(&self, prompt: &str, is_settled: &dyn Fn() -> bool) -> Option<String> {
        loop {
            let _ = rustix::termios::tcflush(&self.file, QueueSelector::IFlush);
            let mut quiet_since = Instant::now();
            while quiet_since.elapsed() < SILENCE {
                quiet_since = self
                    .key(is_settled)?
                    .map_or(quiet_since, |_| Instant::now());
            }
            self.show(prompt);
            let mut line = String::new();
            loop {
                match self.key(is_settled)? {
                    None => {}
                    Some(b'\r' | b'\n') => return Some(line).inspect(|_| self.show("\n")),
                    Some(3 | 4) => return Some("q".to_owned()).inspect(|_| self.show("\n")),
                    Some(8 | 127) => self.show(line.pop().map_or("", |_| "\x08 \x08")),
                    Some(key) if key.is_ascii_alphanumeric() && line.len() < 16 => {
                        line.push(char::from(key.to_ascii_lowercase()));
                        self.show(&line[line.len() - 1..]);
                    }
                    Some(_) => break self.show("\r\x1b[K"),
                }
            }
        }
    }

    pub fn ask(&self, question: &Question, is_settled: &dyn Fn() -> bool) -> Option<Answer> {
        let letter = |scope: &Scope| &scope.name()[..1];
        let choices: Vec<_> = question
            .scopes
            .iter()
            .map(|scope| format!("[{}] {}", letter(scope), scope.phrase()))
            .collect();
        self.show(&format!(
            "{RESET_TEXT}{RESET_SCREEN}{question}{}, [n] no, [q] no to all\n",
            choices.join(", ")
        ));
        let answer = loop {
            match self
                .line("Type a letter and Enter: ", is_settled)
                .as_deref()
            {
                None => break None,
                Some("n" | "no") => break Some(Answer::Deny),
                Some("q") => break Some(Answer::DenyAll),
                Some(typed) => {
                    if let Some(&scope) = question
                        .scopes
                        .iter()
                        .find(|scope| [letter(scope), scope.name()].contains(&typed))
                    {
                        break Some(Answer::Allow(scope));
                    }
                    self.show("That is not one of the letters in brackets.\n");
                }
            }
        };
        self.show(if answer.is_none() {
            "\r\x1b[KRingfence: the question is closed.\n"
        } else {
            ""
        });
        self.show(RESTORE_KEYS);
        answer
    }
}
