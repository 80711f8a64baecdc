//! Runs one command, and carries its input and output.

use std::io::{self, ErrorKind};
use std::os::fd::OwnedFd;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Child, Command, Stdio};

use rustix::event::{PollFd, PollFlags};
use rustix::io::Errno;
use rustix::process::{Pid, Signal};
use rustix::termios::Winsize;

use super::Broker;
use crate::frames;

const SIZE: Winsize = Winsize {
    ws_row: 40,
    ws_col: 120,
    ws_xpixel: 0,
    ws_ypixel: 0,
};
const MAX_WAITING_INPUT: usize = 16 << 20;
/// What a pipe can hold at most, in reads. Whatever comes after that is a background process's.
const LAST_READS: usize = 16;
const END_OF_FILE_KEY: u8 = 4;

struct Running {
    child: Child,
    /// Standard output and error together, in the order in which they were written.
    output: OwnedFd,
    /// Set if standard error is kept apart after all.
    errors: Option<OwnedFd>,
    input: Option<OwnedFd>,
}

fn start(task: &frames::Command) -> io::Result<Running> {
    let &frames::Command {
        ref argv,
        ref cwd,
        ref variables,
        terminal,
        takes_input,
        splits_errors,
    } = task;
    let (program, arguments) = argv.split_first().ok_or(ErrorKind::InvalidInput)?;
    let mut command = Command::new(program);
    command.args(arguments).envs(variables);
    if let Some(dir) = cwd {
        let found = std::fs::metadata(std::path::Path::new(dir).join(""));
        found.map_err(|error| io::Error::other(format!("cannot enter {dir}: {error}")))?;
        command.current_dir(dir);
    }
    let (output, theirs, input) = if terminal {
        let (master, theirs) = ringfence_sys::fs::open_terminal()?;
        rustix::termios::tcsetwinsize(&theirs, SIZE)?;
        // Nothing draws the screen, so programs should not paint one.
        ringfence_sys::process::lead_terminal_session(
            command.stdin(theirs.try_clone()?).env("TERM", "dumb"),
        );
        (master.try_clone()?, theirs, Some(master))
    } else {
        command.process_group(0).stdin(if takes_input {
            Stdio::piped()
        } else {
            Stdio::null()
        });
        io::pipe().map(|(output, theirs)| (output.into(), theirs.into(), None))?
    };
    let theirs_too = if splits_errors {
        Stdio::piped()
    } else {
        Stdio::from(theirs.try_clone()?)
    };
    let mut child = command.stdout(theirs).stderr(theirs_too).spawn()?;
    let errors = child.stderr.take().map(OwnedFd::from);
    let input = input.or(child.stdin.take().map(Into::into));
    input
        .iter()
        .chain(&errors)
        .chain([&output])
        .try_for_each(|fd| rustix::io::ioctl_fionbio(fd, true))?;
    Ok(Running {
        child,
        output,
        errors,
        input,
    })
}

pub fn run(broker: &Broker, task: &frames::Command) -> io::Result<()> {
    let mut running = match start(task) {
        Ok(running) => running,
        Err(error) => {
            let program = task.argv.first().map_or("", String::as_str);
            return broker.send(
                frames::FAILED,
                format!("cannot start {program}: {error}").as_bytes(),
            );
        }
    };
    if running.attend(broker, task.terminal).is_err() {
        // It has not been reaped, so the id is still its own.
        let _ = rustix::process::kill_process_group(Pid::from_child(&running.child), Signal::KILL);
        let _ = running.child.kill();
    }
    let status = running.child.wait()?;
    for (tag, stream) in running.streams() {
        (0..LAST_READS).all(|_| pass(tag, stream, broker) == Some(true));
    }
    let _ = broker.send(
        frames::EXITED,
        &[status
            .code()
            .or(status.signal().map(|signal| signal + 128))
            .unwrap_or(1) as u8],
    );
    let _ = broker.0.shutdown(std::net::Shutdown::Both);
    // A server that it left behind must not die of a closed pipe.
    drop(running.input);
    rustix::io::ioctl_fionbio(&running.output, false)?;
    io::copy(&mut std::fs::File::from(running.output), &mut io::sink()).map(drop)
}

/// Whether there was any output, or `None` if no more can come.
fn pass(tag: u8, stream: &OwnedFd, broker: &Broker) -> Option<bool> {
    let mut buffer = [std::mem::MaybeUninit::uninit(); frames::MAX_TO_BROKER];
    match rustix::io::read(stream, &mut buffer) {
        Ok((bytes @ [_, ..], _)) => broker.send(tag, bytes).ok().map(|()| true),
        Err(Errno::AGAIN | Errno::INTR) => Some(false),
        _ => None,
    }
}

impl Running {
    fn streams(&self) -> impl Iterator<Item = (u8, &OwnedFd)> {
        [(frames::OUTPUT, &self.output)]
            .into_iter()
            .chain(self.errors.iter().map(|errors| (frames::ERRORS, errors)))
    }

    /// Returns when it has exited, or with an error when the broker has hung up.
    fn attend(&mut self, broker: &Broker, terminal: bool) -> io::Result<()> {
        let exit = ringfence_sys::process::exit_notice(Pid::from_child(&self.child))?;
        let (mut waiting, mut closing, mut closed) = (Vec::new(), false, Vec::new());
        loop {
            let mut fds = vec![
                PollFd::new(&exit, PollFlags::IN),
                PollFd::new(&broker.0, PollFlags::IN),
            ];
            let open: Vec<_> = self
                .streams()
                .filter(|(tag, _)| !closed.contains(tag))
                .collect();
            fds.extend(
                open.iter()
                    .map(|&(_, stream)| PollFd::new(stream, PollFlags::IN)),
            );
            fds.extend(
                self.input
                    .iter()
                    .filter(|_| !waiting.is_empty())
                    .map(|input| PollFd::new(input, PollFlags::OUT)),
            );
            rustix::io::retry_on_intr(|| ringfence_sys::poll(&mut fds, None))?;
            let [exited, addressed] = [0, 1].map(|at| !fds[at].revents().is_empty());
            if exited {
                return Ok(());
            }
            match addressed.then(|| broker.receive()).transpose()? {
                Some((frames::INPUT, bytes)) if waiting.len() < MAX_WAITING_INPUT => {
                    waiting.extend(bytes)
                }
                Some((frames::END_OF_INPUT, _)) if terminal => waiting.push(END_OF_FILE_KEY),
                Some((frames::END_OF_INPUT, _)) => closing = true,
                Some((frames::INTERRUPT, _)) => {
                    let _ = rustix::process::kill_process_group(
                        Pid::from_child(&self.child),
                        Signal::INT,
                    );
                }
                _ => {}
            }
            closed.extend(
                open.into_iter()
                    .filter(|&(tag, stream)| pass(tag, stream, broker).is_none())
                    .map(|(tag, _)| tag),
            );
            match self
                .input
                .as_ref()
                .filter(|_| !waiting.is_empty())
                .map(|input| rustix::io::write(input, &waiting))
            {
                Some(Ok(count)) => drop(waiting.drain(..count)),
                Some(Err(Errno::AGAIN | Errno::INTR)) => {}
                _ => waiting.clear(),
            }
            self.input.take_if(|_| closing && waiting.is_empty());
        }
    }
}
