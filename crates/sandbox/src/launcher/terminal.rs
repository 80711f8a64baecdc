//! Carries bytes between the user's terminal and the sandbox's own.
//!
//! If the command has the terminal to itself, the user's is made raw and the sandbox's does all the
//! editing and signalling. In a pipeline a pager or `sudo` may need the keyboard, so the user's
//! terminal stays as it is until the command changes the mode of its own.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::time::Duration;

use rustix::event::{PollFd, PollFlags};
use rustix::fs::{Mode, OFlags};
use rustix::io::Errno;
use rustix::stdio::{stderr, stdin, stdout};
use rustix::termios::{
    LocalModes, OptionalActions, OutputModes, SpecialCodeIndex, Termios, isatty, tcgetattr,
};

use crate::escapes::EscapeFilter;

/// How often to look for changes that raise no event: of the foreground job, or of a mode.
const RECHECK: Duration = Duration::from_millis(50);
const LINE_MODE: LocalModes = LocalModes::ICANON.union(LocalModes::ECHO);

pub struct TerminalRelay {
    master: OwnedFd,
    /// `None` once there is nothing more to read.
    keyboard: Option<OwnedFd>,
    screen: BorrowedFd<'static>,
    escapes: EscapeFilter,
    stdin_is_terminal: bool,
    stdout_is_terminal: bool,
    /// The mode to restore, while the user's terminal is raw.
    saved_mode: Option<Termios>,
    may_read: bool,
    /// Typed, but not yet accepted by the sandbox's terminal.
    typed: Vec<u8>,
    /// What the sandbox's terminal is about to echo, though the user's has already shown it.
    expected_echo: Vec<u8>,
    suspend_pressed: bool,
    closed: bool,
}

impl TerminalRelay {
    pub fn new(master: BorrowedFd<'_>, escapes: EscapeFilter) -> io::Result<Self> {
        rustix::io::ioctl_fionbio(master, true)?;
        let stdin_is_terminal = isatty(stdin());
        let stdout_is_terminal = isatty(stdout());
        let keyboard = match stdin_is_terminal {
            true => Some(stdin().try_clone_to_owned()?),
            false => {
                rustix::fs::open("/dev/tty", OFlags::RDWR | OFlags::CLOEXEC, Mode::empty()).ok()
            }
        };
        let mut relay = Self {
            master: master.try_clone_to_owned()?,
            keyboard,
            screen: [stdout(), stderr()]
                .into_iter()
                .find(|fd| isatty(fd))
                .unwrap_or(stdin()),
            escapes,
            stdin_is_terminal,
            stdout_is_terminal,
            saved_mode: None,
            may_read: false,
            typed: Vec::new(),
            expected_echo: Vec::new(),
            suspend_pressed: false,
            closed: false,
        };
        relay.resume();
        Ok(relay)
    }

    /// The master, and then the keyboard if it is to be read.
    pub fn poll_fds(&self) -> Vec<PollFd<'_>> {
        if self.closed {
            return Vec::new();
        }
        let writing = if self.typed.is_empty() {
            PollFlags::empty()
        } else {
            PollFlags::OUT
        };
        let mut fds = vec![PollFd::new(&self.master, PollFlags::IN | writing)];
        if let Some(keyboard) = &self.keyboard
            && self.may_read
            && self.typed.is_empty()
        {
            fds.push(PollFd::new(keyboard, PollFlags::IN));
        }
        fds
    }

    /// Until the user's terminal is raw, the relay must wake regularly to see whether it should become so.
    pub fn poll_timeout(&self) -> Option<Duration> {
        if self.saved_mode.is_none() && self.keyboard.is_some() {
            Some(RECHECK)
        } else {
            None
        }
    }

    /// Acts on the events for [`Self::poll_fds`].
    pub fn handle_events(&mut self, events: &[PollFlags]) {
        self.choose_mode();
        if let Some(&event) = events.get(1)
            && !event.is_empty()
            && self.may_read
        {
            self.read_keyboard(event);
        }
        if !self.typed.is_empty()
            && let Ok(count) = rustix::io::write(&self.master, &self.typed)
        {
            self.typed.drain(..count);
        }
        if events.first().is_some_and(|event| !event.is_empty()) {
            self.forward_output();
        }
    }

    pub fn press_escape(&mut self) {
        self.typed.push(0x1b);
    }

    pub fn drain(&mut self) {
        while self.forward_output() {}
    }

    pub fn resize(&self) {
        if let Ok(size) = rustix::termios::tcgetwinsize(self.screen) {
            let _ = rustix::termios::tcsetwinsize(&self.master, size);
        }
    }

    /// Gives the terminal back. Returns whether the user asked for the stop by key.
    pub fn suspend(&mut self) -> bool {
        self.drain();
        self.reset_text();
        self.restore();
        std::mem::take(&mut self.suspend_pressed)
    }

    /// Shows what has been printed so far, and leaves the terminal to a question.
    pub fn yield_terminal(&mut self) {
        // The number of reads is bounded, since the command may print without end.
        for _ in 0..8 {
            if !self.forward_output() {
                break;
            }
        }
        self.reset_text();
        self.restore();
    }

    /// Makes the command repaint after a question, by changing its terminal's size for a moment.
    pub fn redraw(&mut self) {
        if let Ok(size) = rustix::termios::tcgetwinsize(self.screen) {
            let narrower = rustix::termios::Winsize {
                ws_col: size.ws_col.saturating_sub(1),
                ..size
            };
            let _ = rustix::termios::tcsetwinsize(&self.master, narrower);
            std::thread::sleep(RECHECK);
        }
        self.resume();
    }

    pub fn resume(&mut self) {
        self.resize();
        self.choose_mode();
    }

    fn reset_text(&mut self) {
        let reset = self.escapes.reset_text();
        self.write(&reset);
    }

    fn restore(&mut self) {
        if let (Some(keyboard), Some(mode)) = (&self.keyboard, self.saved_mode.take()) {
            let _ = rustix::termios::tcsetattr(keyboard, OptionalActions::Drain, &mode);
        }
    }

    /// Decides whether the keyboard may be read, and makes the user's terminal raw once that is right.
    fn choose_mode(&mut self) {
        let Some(keyboard) = &self.keyboard else {
            return;
        };
        if self.saved_mode.is_some() {
            return;
        }
        let in_background = rustix::termios::tcgetpgrp(keyboard)
            .is_ok_and(|group| group.as_raw_pid() != ringfence_sys::process::own_group());
        self.may_read = false;
        let Ok(mode) = tcgetattr(keyboard) else {
            return;
        };
        if in_background {
            return;
        }
        let is_ordinary = mode.local_modes.contains(LINE_MODE);
        let has_terminal_to_itself = self.stdin_is_terminal && self.stdout_is_terminal;
        let needs_raw_mode =
            has_terminal_to_itself || (is_ordinary && self.command_reads_single_keys());
        if !needs_raw_mode {
            self.may_read = self.stdin_is_terminal && is_ordinary;
            return;
        }
        if is_ordinary {
            // A line typed ahead would lose its end-of-file mark in raw mode, so pass it on first.
            let mut waiting = [PollFd::new(keyboard, PollFlags::IN)];
            if ringfence_sys::poll(&mut waiting, Some(&rustix::event::Timespec::default())) == Ok(1)
            {
                self.may_read = true;
                return;
            }
        }
        let mut raw = mode.clone();
        raw.make_raw();
        if !self.stdout_is_terminal {
            // The rest of the pipeline still writes plain newlines.
            raw.output_modes = mode.output_modes;
        }
        self.may_read = true;
        if rustix::termios::tcsetattr(keyboard, OptionalActions::Drain, &raw).is_ok() {
            self.saved_mode = Some(mode);
        }
    }

    fn command_reads_single_keys(&self) -> bool {
        tcgetattr(&self.master).is_ok_and(|mode| !mode.local_modes.contains(LINE_MODE))
    }

    fn read_keyboard(&mut self, event: PollFlags) {
        let Some(keyboard) = &self.keyboard else {
            return;
        };
        let mut buffer = [0; 4096];
        let key = |index| tcgetattr(&self.master).map(|mode| mode.special_codes[index]);
        match rustix::io::read(keyboard, &mut buffer) {
            Ok(0) if self.saved_mode.is_none() && !event.contains(PollFlags::HUP) => {
                self.typed.extend(key(SpecialCodeIndex::VEOF))
            }
            Ok(count @ 1..) => {
                let keys = &buffer[..count];
                self.suspend_pressed =
                    key(SpecialCodeIndex::VSUSP).is_ok_and(|suspend| keys.contains(&suspend));
                self.typed.extend(keys);
                if self.saved_mode.is_none() {
                    self.expected_echo.extend(keys);
                }
            }
            Err(Errno::AGAIN | Errno::INTR) => {}
            // We were moved to the background, where the terminal is no longer ours to restore.
            Err(Errno::IO) if !event.contains(PollFlags::HUP) => {
                self.saved_mode = None;
                self.may_read = false;
            }
            _ => self.keyboard = None,
        }
    }

    /// Copies one read of the command's output to the screen, filtered. Returns whether there was any.
    fn forward_output(&mut self) -> bool {
        let mut buffer = [0; 16384];
        let mut output = match rustix::io::read(&self.master, &mut buffer) {
            Ok(count @ 1..) => buffer[..count].to_vec(),
            Err(Errno::AGAIN | Errno::INTR) => return false,
            _ => {
                self.closed = true;
                return false;
            }
        };
        let adds_returns = || {
            tcgetattr(self.screen).is_ok_and(|mode| {
                mode.output_modes
                    .contains(OutputModes::OPOST | OutputModes::ONLCR)
            })
        };
        if !self.expected_echo.is_empty() {
            let mut echo = Vec::new();
            for key in self.expected_echo.drain(..) {
                if key == b'\n' {
                    echo.push(b'\r');
                }
                echo.push(key);
            }
            if output.starts_with(&echo) {
                output.drain(..echo.len());
            }
        }
        output = self.escapes.filter(&output);
        // Both terminals would otherwise put a carriage return before each line feed.
        if (self.saved_mode.is_none() || !self.stdout_is_terminal) && adds_returns() {
            output = (0..output.len())
                .filter(|&at| !output[at..].starts_with(b"\r\n"))
                .map(|at| output[at])
                .collect();
        }
        self.write(&output);
        true
    }

    fn write(&self, mut rest: &[u8]) {
        while !rest.is_empty() {
            match rustix::io::write(self.screen, rest) {
                Ok(count) => rest = &rest[count..],
                Err(Errno::AGAIN | Errno::INTR) => {
                    _ = ringfence_sys::poll(
                        &mut [PollFd::new(&self.screen.as_fd(), PollFlags::OUT)],
                        None,
                    )
                }
                Err(_) => break,
            }
        }
    }
}

impl Drop for TerminalRelay {
    fn drop(&mut self) {
        let reset = self.escapes.reset_all();
        self.write(&reset);
        self.restore();
    }
}
