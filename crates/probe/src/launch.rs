//! Runs a command for a bounded time, and keeps a bounded part of what it prints.

use std::io::{self, Read};
use std::os::fd::AsFd;
use std::process::{Command, ExitStatus};
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec};
use rustix::process::{Pid, Signal};

pub const PATIENCE: Duration = Duration::from_secs(60);
const TICK: Duration = Duration::from_millis(10);
const LONGEST_OUTPUT: usize = 1 << 20;

pub struct Ran {
    /// Standard output and error together.
    pub output: String,
    /// `None` if it ran out of time.
    pub status: Option<ExitStatus>,
}

pub fn readable(source: impl AsFd, patience: Duration) -> bool {
    let (mut sources, patience) = (
        [PollFd::new(&source, PollFlags::IN)],
        Timespec::try_from(patience).ok(),
    );
    ringfence_sys::poll(&mut sources, patience.as_ref()).is_ok_and(|ready| ready > 0)
}

/// Whether `condition` came true in time.
pub fn within(patience: Duration, mut condition: impl FnMut() -> bool) -> bool {
    let start = Instant::now();
    while !condition() {
        if start.elapsed() > patience {
            return false;
        }
        std::thread::sleep(TICK);
    }
    true
}

/// The command must lead a process group. What it leaves behind may keep the pipe open, and is not awaited.
pub fn run(mut command: Command, patience: Duration, meanwhile: impl Fn()) -> io::Result<Ran> {
    let (mut reader, writer) = io::pipe()?;
    let mut child = command.stdout(writer.try_clone()?).stderr(writer).spawn()?;
    let (mut output, mut buffer, mut status) = (Vec::new(), [0; 1 << 16], None);
    let start = Instant::now();
    while status.is_none() && start.elapsed() < patience {
        meanwhile();
        status = child.try_wait()?;
        // `command` still holds the other end, so this never meets the end of the file.
        if readable(
            &reader,
            if status.is_some() {
                Duration::ZERO
            } else {
                TICK
            },
        ) {
            let count = reader.read(&mut buffer).unwrap_or(0);
            output.extend(buffer[..count].iter().take(LONGEST_OUTPUT - output.len()));
        }
    }
    if status.is_none() {
        let _ = rustix::process::kill_process_group(Pid::from_child(&child), Signal::KILL);
        let _ = child.kill();
        child.wait()?;
    }
    Ok(Ran {
        output: String::from_utf8_lossy(&output).into_owned(),
        status,
    })
}
