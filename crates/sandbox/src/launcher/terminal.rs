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

pub struct Relay {
    master: OwnedFd,
    /// `None` once there is nothing more to read.
    keyboard: Option<OwnedFd>,
    screen: BorrowedFd<'static>,
    escapes: EscapeFilter,
    stdin_is_terminal: bool,
    stdout_is_terminal: bool,
    /// The mode to restore, while the user's terminal is raw.
    saved: Option<Termios>,
    may_read: bool,
    /// Typed, but not yet accepted by the sandbox's terminal.
    typed: Vec<u8>,
    /// What the sandbox's terminal is about to echo, though the user's has already shown it.
    shown: Vec<u8>,
    suspend_pressed: bool,
    closed: bool,
}

impl Relay {
    pub fn new(master: BorrowedFd<'_>, escapes: EscapeFilter) -> io::Result<Self> {
        rustix::io::ioctl_fionbio(master, true)?;
        let (stdin_is_terminal, stdout_is_terminal) = (isatty(stdin()), isatty(stdout()));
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
            saved: None,
            may_read: false,
            typed: Vec::new(),
            shown: Vec::new(),
            suspend_pressed: false,
            closed: false,
        };
        relay.resume();
        Ok(relay)
    }

    /// The master, and then the keyboard if it is to be read.
    pub fn interests(&self) -> Vec<PollFd<'_>> {
        if self.closed {
            return Vec::new();
        }
        let writing = if self.typed.is_empty() {
            PollFlags::empty()
        } else {
            PollFlags::OUT
        };
        let keyboard = self
            .keyboard
            .as_ref()
            .filter(|_| self.may_read && self.typed.is_empty());
        let keyboard = keyboard.map(|keyboard| PollFd::new(keyboard, PollFlags::IN));
        [PollFd::new(&self.master, PollFlags::IN | writing)]
            .into_iter()
            .chain(keyboard)
            .collect()
    }

    pub fn patience(&self) -> Option<Duration> {
        (self.saved.is_none() && self.keyboard.is_some()).then_some(RECHECK)
    }

    /// Acts on the events for [`Self::interests`].
    pub fn carry(&mut self, events: &[PollFlags]) {
        self.choose_mode();
        if let Some(&event) = events
            .get(1)
            .filter(|event| !event.is_empty() && self.may_read)
        {
            self.read_keyboard(event);
        }
        if !self.typed.is_empty()
            && let Ok(count) = rustix::io::write(&self.master, &self.typed)
        {
            self.typed.drain(..count);
        }
        if events.first().is_some_and(|event| !event.is_empty()) {
            self.show();
        }
    }

    pub fn press_escape(&mut self) {
        self.typed.push(0x1b);
    }

    pub fn drain(&mut self) {
        while self.show() {}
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
    pub fn give_way(&mut self) {
        // The command may print without end.
        (0..8).all(|_| self.show());
        self.reset_text();
        self.restore();
    }

    /// Programs repaint their screen when its size changes.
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
        if let (Some(keyboard), Some(mode)) = (&self.keyboard, self.saved.take()) {
            let _ = rustix::termios::tcsetattr(keyboard, OptionalActions::Drain, &mode);
        }
    }

    fn choose_mode(&mut self) {
        let Some(keyboard) = self.keyboard.as_ref().filter(|_| self.saved.is_none()) else {
            return;
        };
        let in_background = rustix::termios::tcgetpgrp(keyboard)
            .is_ok_and(|group| group.as_raw_pid() != ringfence_sys::process::own_group());
        self.may_read = false;
        let (false, Ok(mode)) = (in_background, tcgetattr(keyboard)) else {
            return;
        };
        let is_ordinary = mode.local_modes.contains(LINE_MODE);
        let wants_keys =
            || tcgetattr(&self.master).is_ok_and(|inner| !inner.local_modes.contains(LINE_MODE));
        if !((self.stdin_is_terminal && self.stdout_is_terminal) || (is_ordinary && wants_keys())) {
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
        self.saved = rustix::termios::tcsetattr(keyboard, OptionalActions::Drain, &raw)
            .ok()
            .map(|()| mode);
    }

    fn read_keyboard(&mut self, event: PollFlags) {
        let Some(keyboard) = &self.keyboard else {
            return;
        };
        let mut buffer = [0; 4096];
        let key = |index| tcgetattr(&self.master).map(|mode| mode.special_codes[index]);
        match rustix::io::read(keyboard, &mut buffer) {
            Ok(0) if self.saved.is_none() && !event.contains(PollFlags::HUP) => {
                self.typed.extend(key(SpecialCodeIndex::VEOF))
            }
            Ok(count @ 1..) => {
                let keys = &buffer[..count];
                self.suspend_pressed =
                    key(SpecialCodeIndex::VSUSP).is_ok_and(|suspend| keys.contains(&suspend));
                self.typed.extend(keys);
                if self.saved.is_none() {
                    self.shown.extend(keys);
                }
            }
            Err(Errno::AGAIN | Errno::INTR) => {}
            // We were moved to the background, where the terminal is no longer ours to restore.
            Err(Errno::IO) if !event.contains(PollFlags::HUP) => {
                (self.saved, self.may_read) = (None, false)
            }
            _ => self.keyboard = None,
        }
    }

    /// Returns whether there was anything to show.
    fn show(&mut self) -> bool {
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
        if !self.shown.is_empty() {
            let echo: Vec<u8> = self
                .shown
                .drain(..)
                .flat_map(|key| (key == b'\n').then_some(b'\r').into_iter().chain([key]))
                .collect();
            if output.starts_with(&echo) {
                output.drain(..echo.len());
            }
        }
        output = self.escapes.filter(&output);
        if (self.saved.is_none() || !self.stdout_is_terminal) && adds_returns() {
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

impl Drop for Relay {
    fn drop(&mut self) {
        let reset = self.escapes.reset_all();
        self.write(&reset);
        self.restore();
    }
}
