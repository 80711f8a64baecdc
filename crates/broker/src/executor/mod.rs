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

use crate::frames::{self, Frame, Task};

/// The hidden subcommand that serves [`main`].
pub const SUBCOMMAND: &str = "__executor";

/// The connection to the broker for one job.
struct Broker(UnixStream);

impl Broker {
    fn receive(&self) -> io::Result<Frame> {
        frames::read(&self.0, frames::MAX_TO_EXECUTOR)
    }

    fn send(&self, tag: u8, bytes: &[u8]) -> io::Result<()> {
        for chunk in bytes.chunks(frames::MAX_TO_BROKER) {
            (&self.0).write_all(&frames::frame(tag, chunk))?;
        }
        Ok(())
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
        let (_tag, task) = self.receive()?;
        let result = match serde_json::from_slice(&task)? {
            Task::Command(command) => return command::run(&self, &command),
            Task::Connect(port) => return ports::forward(self.0, port),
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
        match result {
            Ok(text) => {
                self.send(frames::OUTPUT, text.as_bytes())?;
                self.send(frames::EXITED, &[0])
            }
            Err(error) => self.send(frames::FAILED, error.to_string().as_bytes()),
        }
    }
}

/// Its standard input is a socket, on which the broker sends a connection for each job.
pub fn main() -> io::Result<()> {
    let channel = Channel::from(io::stdin().as_fd().try_clone_to_owned()?);
    // The broker waits for this message, to know that the sandbox has started.
    channel.send(&(), None)?;
    while let Some(((), connection)) = channel.receive()? {
        if let Some(connection) = connection {
            // If the `--pids` limit leaves no room for a thread, the connection closes and the job fails.
            let _ = std::thread::Builder::new().spawn(|| Broker(connection.into()).serve());
        }
    }
    Ok(())
}
