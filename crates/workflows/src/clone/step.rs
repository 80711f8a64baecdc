//! Runs one sandbox from a forked launcher, and passes on what it prints.

use std::io::{self, PipeReader, Read, Seek, Write};
use std::os::fd::AsFd;
use std::sync::Arc;

use ringfence_base::{Error, failed};
use ringfence_sandbox::{Channel, Child, Outcome, Spawner, Streams};
use rustix::event::{PollFd, PollFlags, Timespec};

const ACTION: &str = "run a sandbox";
const IDLE_INTERVAL: Timespec = Timespec {
    tv_sec: 0,
    tv_nsec: 200_000_000,
};

pub enum Event<'a> {
    /// The fork is over, so threads may be used.
    Started,
    Output(&'a [u8]),
    Errors(&'a [u8]),
    /// Nothing was printed for a moment.
    Idle,
}

/// A pipe from the sandbox that has not reached its end.
struct OpenStream {
    pipe: PipeReader,
    is_errors: bool,
}

/// Calls `launch` in a forked child that has `input` on its standard input. `launch` gets the channel to this
/// process, which closes when we end and when `on_event` fails. The process must have no other thread.
pub fn confine(
    input: &[u8],
    launch: impl FnOnce(&Arc<Channel>) -> Result<Outcome, Error>,
    on_event: impl FnMut(Event<'_>) -> Result<(), Error>,
) -> Result<Outcome, Error> {
    let mut input_file = ringfence_sys::fs::memory_file().map_err(failed(ACTION))?;
    input_file.write_all(input).map_err(failed(ACTION))?;
    input_file.rewind().map_err(failed(ACTION))?;
    let (output, output_writer) = io::pipe().map_err(failed(ACTION))?;
    let (errors, errors_writer) = io::pipe().map_err(failed(ACTION))?;
    let mut open = vec![
        OpenStream {
            pipe: output,
            is_errors: false,
        },
        OpenStream {
            pipe: errors,
            is_errors: true,
        },
    ];
    let streams = Streams {
        input: Some(input_file.as_fd()),
        output: Some(output_writer.as_fd()),
        errors: Some(errors_writer.as_fd()),
    };
    let launcher = Spawner::spawn_directly(streams, |parent| {
        open.clear();
        launch(parent)
    })?;
    drop((output_writer, errors_writer));
    relay(&launcher, open, on_event)?;
    launcher.wait()
}

/// Returns once the launcher has returned or died, and all that was printed until then has been passed on.
fn relay(
    launcher: &Child<Outcome>,
    mut open: Vec<OpenStream>,
    mut on_event: impl FnMut(Event<'_>) -> Result<(), Error>,
) -> Result<(), Error> {
    let mut buffer = vec![0; 64 << 10];
    on_event(Event::Started)?;
    loop {
        // The launcher comes first, so that the pipes are polled after it has been seen to be done.
        let mut fds = vec![PollFd::new(&launcher.channel, PollFlags::IN)];
        fds.extend(
            open.iter()
                .map(|stream| PollFd::new(&stream.pipe, PollFlags::IN)),
        );
        rustix::io::retry_on_intr(|| rustix::event::poll(&mut fds, Some(&IDLE_INTERVAL)))
            .map_err(failed(ACTION))?;
        let is_done = !fds[0].revents().is_empty();
        let Some(index) = fds[1..].iter().position(|fd| !fd.revents().is_empty()) else {
            // A command may have passed its streams to a service of the host, so their end is not waited for.
            if is_done {
                return Ok(());
            }
            on_event(Event::Idle)?;
            continue;
        };
        match open[index].pipe.read(&mut buffer).map_err(failed(ACTION))? {
            0 => drop(open.remove(index)),
            count if open[index].is_errors => on_event(Event::Errors(&buffer[..count]))?,
            count => on_event(Event::Output(&buffer[..count]))?,
        }
    }
}
