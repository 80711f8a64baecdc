//! Runs one command, and relays its input and output.

use std::io::{self, ErrorKind};
use std::iter;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::Path;
use std::process::{Child, Command, ExitStatus, Stdio};

use rustix::event::{PollFd, PollFlags};
use rustix::io::Errno;
use rustix::process::{Pid, Signal};
use rustix::termios::Winsize;

use super::Broker;
use crate::frames::{self, Frame};

const TERMINAL_SIZE: Winsize = Winsize {
    ws_row: 40,
    ws_col: 120,
    ws_xpixel: 0,
    ws_ypixel: 0,
};
const MAX_PENDING_INPUT: usize = 16 << 20;
/// How many reads empty the largest pipe. Output beyond that, after the command's exit, is a background process's.
const READS_AFTER_EXIT: usize = 16;
/// Ctrl-D.
const END_OF_FILE_KEY: u8 = 4;

/// Runs `task` to its end, and sends its output and status to the broker.
pub fn run(broker: &Broker, task: &frames::Command) -> io::Result<()> {
    let mut running = match RunningCommand::start(task) {
        Ok(running) => running,
        Err(error) => {
            let program = task.argv.first().map_or("", String::as_str);
            let message = format!("cannot start {program}: {error}");
            return broker.send(frames::FAILED, message.as_bytes());
        }
    };
    if running.relay_until_exit(broker).is_err() {
        running.signal_group(Signal::KILL);
        let _ = running.child.kill();
    }
    let status = running.child.wait()?;
    running.output.drain(broker);
    if let Some(errors) = &mut running.errors {
        errors.drain(broker);
    }
    let _ = broker.send(frames::EXITED, &[shell_status(status)]);
    let _ = broker.0.shutdown(std::net::Shutdown::Both);

    // Output is read and discarded from here on, so that a server that the command left running gets no `SIGPIPE`.
    drop(running.input);
    rustix::io::ioctl_fionbio(&running.output.fd, false)?;
    io::copy(&mut std::fs::File::from(running.output.fd), &mut io::sink())?;
    Ok(())
}

fn shell_status(status: ExitStatus) -> u8 {
    match (status.code(), status.signal()) {
        (Some(code), _) => code as u8,
        (None, Some(signal)) => (signal + 128) as u8,
        (None, None) => 1,
    }
}

/// The reading end of the command's standard output or error.
struct OutputStream {
    fd: OwnedFd,
    /// The tag of its frames.
    tag: u8,
    /// Whether more output can come, and be delivered.
    is_open: bool,
}

impl OutputStream {
    fn new(fd: OwnedFd, tag: u8) -> io::Result<Self> {
        rustix::io::ioctl_fionbio(&fd, true)?;
        Ok(Self {
            fd,
            tag,
            is_open: true,
        })
    }

    /// Sends the broker what one read gives, and returns whether there was anything.
    fn forward(&mut self, broker: &Broker) -> bool {
        let mut buffer = [std::mem::MaybeUninit::uninit(); frames::MAX_TO_BROKER];
        match rustix::io::read(&self.fd, &mut buffer) {
            Ok((bytes @ [_, ..], _)) => {
                self.is_open = broker.send(self.tag, bytes).is_ok();
                self.is_open
            }
            Err(Errno::AGAIN | Errno::INTR) => false,
            _ => {
                self.is_open = false;
                false
            }
        }
    }

    /// Forwards what the command wrote before it exited.
    fn drain(&mut self, broker: &Broker) {
        for _ in 0..READS_AFTER_EXIT {
            if !self.forward(broker) {
                break;
            }
        }
    }
}

/// The writing end of the command's standard input.
struct InputStream {
    /// `None` if the command takes no input, or no more.
    fd: Option<OwnedFd>,
    /// What has come from the broker, and has not been written yet.
    pending: Vec<u8>,
    closes_when_written: bool,
}

impl InputStream {
    fn new(fd: Option<OwnedFd>) -> io::Result<Self> {
        if let Some(fd) = &fd {
            rustix::io::ioctl_fionbio(fd, true)?;
        }
        Ok(Self {
            fd,
            pending: Vec::new(),
            closes_when_written: false,
        })
    }

    /// The descriptor, if there is something to write to it.
    fn fd_to_write(&self) -> Option<&OwnedFd> {
        if self.pending.is_empty() {
            return None;
        }
        self.fd.as_ref()
    }

    /// Writes what the command will take now. Input that it can never take is dropped.
    fn write_pending(&mut self) {
        match self
            .fd_to_write()
            .map(|fd| rustix::io::write(fd, &self.pending))
        {
            Some(Ok(count)) => drop(self.pending.drain(..count)),
            Some(Err(Errno::AGAIN | Errno::INTR)) => {}
            Some(Err(_)) | None => self.pending.clear(),
        }
        if self.closes_when_written && self.pending.is_empty() {
            self.fd = None;
        }
    }
}

struct RunningCommand {
    child: Child,
    has_terminal: bool,
    /// Standard output, and standard error too unless that is kept apart.
    output: OutputStream,
    errors: Option<OutputStream>,
    input: InputStream,
}

/// Which of the descriptors that are not the command's streams are ready.
struct Readiness {
    has_exited: bool,
    has_frame: bool,
}

impl RunningCommand {
    fn start(task: &frames::Command) -> io::Result<Self> {
        let (program, arguments) = task.argv.split_first().ok_or(ErrorKind::InvalidInput)?;
        let mut command = Command::new(program);
        command.args(arguments).envs(&task.variables);
        if let Some(dir) = &task.cwd {
            // `spawn` would report a missing directory just as it does a missing program.
            std::fs::metadata(Path::new(dir).join(""))
                .map_err(|error| io::Error::other(format!("cannot enter {dir}: {error}")))?;
            command.current_dir(dir);
        }

        let mut input = None;
        let (output, commands_output): (OwnedFd, OwnedFd) = if task.terminal {
            let (master, terminal) = ringfence_sys::fs::open_terminal()?;
            rustix::termios::tcsetwinsize(&terminal, TERMINAL_SIZE)?;
            // Nothing interprets escape sequences, so programs should not send any.
            command.stdin(terminal.try_clone()?).env("TERM", "dumb");
            ringfence_sys::process::lead_terminal_session(&mut command);
            input = Some(master.try_clone()?);
            (master, terminal)
        } else {
            let stdin = if task.takes_input {
                Stdio::piped()
            } else {
                Stdio::null()
            };
            command.process_group(0).stdin(stdin);
            let (reader, writer) = io::pipe()?;
            (reader.into(), writer.into())
        };
        if task.splits_errors {
            command.stderr(Stdio::piped());
        } else {
            command.stderr(commands_output.try_clone()?);
        }

        let mut child = command.stdout(commands_output).spawn()?;
        let input = InputStream::new(input.or(child.stdin.take().map(OwnedFd::from)))?;
        let errors = match child.stderr.take() {
            Some(pipe) => Some(OutputStream::new(pipe.into(), frames::ERRORS)?),
            None => None,
        };
        Ok(Self {
            child,
            has_terminal: task.terminal,
            output: OutputStream::new(output, frames::OUTPUT)?,
            errors,
            input,
        })
    }

    /// Call it only before the command is reaped, while the group's id cannot have been reused.
    fn signal_group(&self, signal: Signal) {
        let _ = rustix::process::kill_process_group(Pid::from_child(&self.child), signal);
    }

    /// Returns when the command has exited, or with an error when the broker has hung up.
    fn relay_until_exit(&mut self, broker: &Broker) -> io::Result<()> {
        let exit = ringfence_sys::process::exit_fd(Pid::from_child(&self.child))?;
        loop {
            let ready = self.poll(exit.as_fd(), broker)?;
            if ready.has_exited {
                return Ok(());
            }
            if ready.has_frame {
                self.handle(broker.receive()?);
            }
            for stream in iter::once(&mut self.output).chain(&mut self.errors) {
                if stream.is_open {
                    stream.forward(broker);
                }
            }
            self.input.write_pending();
        }
    }

    fn poll(&self, exit: BorrowedFd<'_>, broker: &Broker) -> io::Result<Readiness> {
        let mut fds = vec![
            PollFd::new(&exit, PollFlags::IN),
            PollFd::new(&broker.0, PollFlags::IN),
        ];
        for stream in iter::once(&self.output).chain(&self.errors) {
            if stream.is_open {
                fds.push(PollFd::new(&stream.fd, PollFlags::IN));
            }
        }
        if let Some(input) = self.input.fd_to_write() {
            fds.push(PollFd::new(input, PollFlags::OUT));
        }
        rustix::io::retry_on_intr(|| ringfence_sys::poll(&mut fds, None))?;
        Ok(Readiness {
            has_exited: !fds[0].revents().is_empty(),
            has_frame: !fds[1].revents().is_empty(),
        })
    }

    fn handle(&mut self, (tag, bytes): Frame) {
        let input = &mut self.input;
        match tag {
            frames::INPUT if input.pending.len() < MAX_PENDING_INPUT => input.pending.extend(bytes),
            frames::END_OF_INPUT if self.has_terminal => input.pending.push(END_OF_FILE_KEY),
            frames::END_OF_INPUT => input.closes_when_written = true,
            frames::INTERRUPT => self.signal_group(Signal::INT),
            _ => {}
        }
    }
}
