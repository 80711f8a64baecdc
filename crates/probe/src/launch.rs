//! Runs a command for a bounded time, and keeps a bounded part of what it prints.

use std::io::{self, Read};
use std::os::fd::AsFd;
use std::process::{Command, ExitStatus};
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec};
use rustix::process::{Pid, Signal};

pub const RUN_TIMEOUT: Duration = Duration::from_secs(60);
const POLL_INTERVAL: Duration = Duration::from_millis(10);
const MAX_OUTPUT_BYTES: usize = 1 << 20;

/// The result of running a command.
pub struct RunOutput {
    /// Standard output and error together.
    pub output: String,
    /// `None` if it ran out of time.
    pub status: Option<ExitStatus>,
}

/// Whether `source` has something to read, or its end, within `timeout`.
pub fn readable(source: impl AsFd, timeout: Duration) -> bool {
    let mut sources = [PollFd::new(&source, PollFlags::IN)];
    let timeout = Timespec::try_from(timeout).ok();
    ringfence_sys::poll(&mut sources, timeout.as_ref()).is_ok_and(|ready| ready > 0)
}

/// Whether `condition` came true in time.
pub fn wait_until(timeout: Duration, mut condition: impl FnMut() -> bool) -> bool {
    let start = Instant::now();
    while !condition() {
        if start.elapsed() > timeout {
            return false;
        }
        std::thread::sleep(POLL_INTERVAL);
    }
    true
}

/// The command must lead a process group. What it leaves behind may keep the pipe open, and is not awaited.
pub fn run(
    mut command: Command,
    timeout: Duration,
    on_each_poll: impl Fn(),
) -> io::Result<RunOutput> {
    let (mut reader, writer) = io::pipe()?;
    let mut child = command.stdout(writer.try_clone()?).stderr(writer).spawn()?;
    let mut output = Vec::new();
    let mut buffer = [0; 1 << 16];
    let mut status = None;
    let start = Instant::now();
    while status.is_none() && start.elapsed() < timeout {
        on_each_poll();
        status = child.try_wait()?;
        let wait = if status.is_some() {
            Duration::ZERO
        } else {
            POLL_INTERVAL
        };
        // `command` still holds the write end, so the pipe never reports its end.
        if readable(&reader, wait) {
            let count = reader.read(&mut buffer).unwrap_or(0);
            output.extend(buffer[..count].iter().take(MAX_OUTPUT_BYTES - output.len()));
        }
    }
    if status.is_none() {
        let _ = rustix::process::kill_process_group(Pid::from_child(&child), Signal::KILL);
        let _ = child.kill();
        child.wait()?;
    }
    Ok(RunOutput {
        output: String::from_utf8_lossy(&output).into_owned(),
        status,
    })
}
