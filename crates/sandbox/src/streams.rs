//! The standard streams of the process that calls.

use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};

use rustix::fs::FileType;
use rustix::io::Errno;
use rustix::stdio::{stderr, stdin, stdout};
use rustix::termios::{OptionalActions, isatty};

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

/// Gives the sandbox a terminal of its own in place of the user's, if any stream is one.
pub fn own_terminal(launcher: &Channel) -> Result<Option<OwnedFd>, Failure> {
    let terminals: Vec<_> = all().into_iter().filter(|stream| isatty(stream)).collect();
    let Some(&users) = terminals.first() else {
        return Ok(None);
    };
    let open = || {
        let (master, ours) = ringfence_sys::fs::open_terminal()?;
        let mode = rustix::termios::tcgetattr(users)?;
        // In any other mode, a neighbour in the pipeline or the shell's line editor has it just now.
        if mode
            .local_modes
            .contains(rustix::termios::LocalModes::ICANON | rustix::termios::LocalModes::ECHO)
        {
            rustix::termios::tcsetattr(&ours, OptionalActions::Now, &mode)?;
        }
        rustix::termios::tcsetwinsize(&ours, rustix::termios::tcgetwinsize(users)?)?;
        rustix::process::ioctl_tiocsctty(&ours)?;
        terminals
            .iter()
            .try_for_each(|&stream| replace(stream, &ours))?;
        Ok::<_, Errno>((master, ours))
    };
    let (master, ours) = open().step("open a terminal")?;
    launcher
        .send(&Message::Terminal, Some(master.as_fd()))
        .step("hand over the terminal")?;
    Ok(Some(ours))
}

pub fn refuse_directories() -> Result<(), Failure> {
    for stream in all() {
        if FileType::from_raw_mode(
            rustix::fs::fstat(stream)
                .step("inspect a standard stream")?
                .st_mode,
        )
        .is_dir()
        {
            return Err("it would lead out of the sandbox")
                .step("pass a directory as a standard stream");
        }
    }
    Ok(())
}

/// Makes these this process's standard input, output and error.
pub fn use_as_streams([input, output, errors]: [BorrowedFd<'_>; 3]) -> rustix::io::Result<()> {
    rustix::stdio::dup2_stdin(input)
        .and(rustix::stdio::dup2_stdout(output))
        .and(rustix::stdio::dup2_stderr(errors))
}

/// For a forked helper: leaves the terminal's signals, and the standard streams, to the parent.
pub fn detach() -> std::io::Result<()> {
    let null = std::fs::File::options()
        .read(true)
        .write(true)
        .open("/dev/null")?;
    Ok(rustix::process::setsid().and(use_as_streams([null.as_fd(); 3]))?)
}
