//! The standard streams of the process that calls.

use std::fs::File;
use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};

use rustix::fs::FileType;
use rustix::io::Errno;
use rustix::stdio::{stderr, stdin, stdout};
use rustix::termios::{LocalModes, OptionalActions, isatty};

use crate::channel::{Channel, Failure, Message, Step};

pub fn all() -> [BorrowedFd<'static>; 3] {
    [stdin(), stdout(), stderr()]
}

pub fn replace(stream: BorrowedFd<'_>, with: impl AsFd) -> Result<(), Errno> {
    match stream.as_raw_fd() {
        0 => rustix::stdio::dup2_stdin(with),
        1 => rustix::stdio::dup2_stdout(with),
        _ => rustix::stdio::dup2_stderr(with),
    }
}

/// Gives the sandbox a terminal of its own in place of the user's, if any stream is one, and sends its master
/// side to the launcher.
pub fn own_terminal(launcher: &Channel) -> Result<Option<OwnedFd>, Failure> {
    let terminals: Vec<_> = all().into_iter().filter(|stream| isatty(stream)).collect();
    let Some(&users) = terminals.first() else {
        return Ok(None);
    };
    let (master, slave) = open_terminal_like(users).step("open a terminal")?;
    for stream in terminals {
        replace(stream, &slave).step("open a terminal")?;
    }
    launcher
        .send(&Message::Terminal, Some(master.as_fd()))
        .step("hand over the terminal")?;
    Ok(Some(slave))
}

/// Opens a controlling terminal with the mode and size of `users`. Returns its master and slave sides.
fn open_terminal_like(users: BorrowedFd<'_>) -> Result<(OwnedFd, OwnedFd), Errno> {
    let (master, slave) = ringfence_sys::fs::open_terminal()?;
    let mode = rustix::termios::tcgetattr(users)?;
    // Any other mode was set for the moment by another program of the pipeline, or by the shell's line editor.
    if mode
        .local_modes
        .contains(LocalModes::ICANON | LocalModes::ECHO)
    {
        rustix::termios::tcsetattr(&slave, OptionalActions::Now, &mode)?;
    }
    rustix::termios::tcsetwinsize(&slave, rustix::termios::tcgetwinsize(users)?)?;
    rustix::process::ioctl_tiocsctty(&slave)?;
    Ok((master, slave))
}

/// A descriptor of a directory would let `openat` reach the host's mounts from inside the sandbox.
pub fn refuse_directories() -> Result<(), Failure> {
    for stream in all() {
        let status = rustix::fs::fstat(stream).step("inspect a standard stream")?;
        if FileType::from_raw_mode(status.st_mode).is_dir() {
            return Err("it would lead out of the sandbox")
                .step("pass a directory as a standard stream");
        }
    }
    Ok(())
}

/// Makes these this process's standard input, output and error.
pub fn use_as_streams(descriptors: [BorrowedFd<'_>; 3]) -> Result<(), Errno> {
    for (stream, descriptor) in all().into_iter().zip(descriptors) {
        replace(stream, descriptor)?;
    }
    Ok(())
}

/// The standard streams of a forked process. `None` stands for `/dev/null`.
#[derive(Clone, Copy, Default)]
pub struct Streams<'a> {
    pub input: Option<BorrowedFd<'a>>,
    pub output: Option<BorrowedFd<'a>>,
    pub errors: Option<BorrowedFd<'a>>,
}

impl<'a> Streams<'a> {
    /// Only this process's standard error, for a child that prints warnings.
    pub fn only_stderr() -> Self {
        Self {
            errors: Some(stderr()),
            ..Self::default()
        }
    }

    pub(crate) fn in_order(self) -> [Option<BorrowedFd<'a>>; 3] {
        [self.input, self.output, self.errors]
    }

    /// Makes these the standard streams of this process.
    pub(crate) fn install(self) -> io::Result<()> {
        let null = File::options().read(true).write(true).open("/dev/null")?;
        use_as_streams(self.in_order().map(|given| given.unwrap_or(null.as_fd())))?;
        Ok(())
    }

    /// For a forked process: installs these, in a new session, which the terminal's signals do not reach.
    pub(crate) fn detach(self) -> io::Result<()> {
        rustix::process::setsid()?;
        self.install()
    }
}
