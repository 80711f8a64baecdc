//! The command of the broker's sandbox. It has no right that the agent's commands lack, and they may well take
//! it over, so nothing depends on its honesty.

mod command;
mod files;
pub(crate) mod fs;
mod locked;
mod ports;

use std::io::{self, Write};
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;

use ringfence_sandbox::Channel;
use rustix::event::{PollFd, PollFlags, Timespec};

use crate::frames::{self, Task};

pub const SUBCOMMAND: &str = "__executor";

struct Broker(UnixStream);

impl Broker {
    fn receive(&self) -> io::Result<(u8, Vec<u8>)> {
        frames::read(&self.0, frames::MAX_TO_EXECUTOR)
    }

    fn send(&self, tag: u8, bytes: &[u8]) -> io::Result<()> {
        bytes
            .chunks(frames::MAX_TO_BROKER)
            .try_for_each(|chunk| (&self.0).write_all(&frames::frame(tag, chunk)))
    }

    /// The broker sends nothing after a task on a file, so that connection becomes readable only at its end.
    fn has_hung_up(&self) -> bool {
        ringfence_sys::poll(
            &mut [PollFd::new(&self.0, PollFlags::IN)],
            Some(&Timespec::default()),
        ) == Ok(1)
    }

    fn serve(self) -> io::Result<()> {
        let is_wanted = &|| !self.has_hung_up();
        let done = match serde_json::from_slice(&self.receive()?.1)? {
            Task::Command(command) => return command::run(&self, &command),
            Task::Connect(port) => return ports::carry(self.0, port),
            Task::Ports => Ok(ports::listening()),
            Task::Fs { method, params } => Ok(fs::serve(&method, &params, is_wanted).to_string()),
            Task::Read {
                path,
                first_line,
                lines,
            } => files::read(&path, first_line, lines),
            Task::Write { path, content } => files::write(&path, &content, is_wanted),
            Task::Edit {
                path,
                old,
                new,
                all,
            } => files::edit(&path, &old, &new, all, is_wanted),
            Task::List { path, depth } => files::list(&path, depth),
        };
        match done {
            Ok(text) => self
                .send(frames::OUTPUT, text.as_bytes())
                .and_then(|()| self.send(frames::EXITED, &[0])),
            Err(error) => self.send(frames::FAILED, error.to_string().as_bytes()),
        }
    }
}

/// Its standard input is a socket, on which the broker sends a connection for each job.
pub fn main() -> io::Result<()> {
    let channel = Channel::from(io::stdin().as_fd().try_clone_to_owned()?);
    channel.send(&(), None)?;
    while let Some(((), connection)) = channel.receive()? {
        // At `--pids`, the connection closes and the job fails.
        let _ = connection.map(|connection| {
            std::thread::Builder::new().spawn(|| Broker(connection.into()).serve())
        });
    }
    Ok(())
}
