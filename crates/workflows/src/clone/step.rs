//! Runs one sandbox in a forked child, since a launcher needs a process to itself, and hears it out.

use std::io::{self, PipeReader, Read, Seek, Write};
use std::os::fd::AsFd;
use std::sync::Arc;

use ringfence_base::Error;
use ringfence_policy::denials::Denial;
use ringfence_sandbox::{Channel, End, Limit, Outcome, RunHooks};
use ringfence_sys::process::{exit, fork};
use rustix::event::{PollFd, PollFlags, Timespec};
use rustix::process::WaitOptions;

const TICK: Timespec = Timespec {
    tv_sec: 0,
    tv_nsec: 200_000_000,
};

pub enum Heard<'a> {
    /// The fork is over, so threads may be used.
    Start,
    Output(&'a [u8]),
    Errors(&'a [u8]),
    Nothing,
}

type Ending = Result<(End, Vec<Limit>, Vec<Denial>, u64), String>;

fn failed(error: impl Into<io::Error>) -> Error {
    Error::new(format!("cannot run a sandbox: {}", error.into()))
}

/// The sandbox ends when we do, and when `hear` fails.
pub fn confine(
    input: &[u8],
    launch: impl FnOnce(RunHooks) -> Result<Outcome, Error>,
    hear: impl FnMut(Heard<'_>) -> Result<(), Error>,
) -> Result<Outcome, Error> {
    let mut given = ringfence_sys::fs::memory_file().map_err(failed)?;
    given
        .write_all(input)
        .and_then(|()| given.rewind())
        .map_err(failed)?;
    let (ours, lifeline) = Channel::pair()?;
    let pipe = || io::pipe().map_err(failed);
    let ((output, to_output), (errors, to_errors), (report, mut to_report)) =
        (pipe()?, pipe()?, pipe()?);
    let Some(child) = fork().map_err(failed)? else {
        drop((ours, output, errors, report));
        let streams = [given.as_fd(), to_output.as_fd(), to_errors.as_fd()];
        let ending: Ending = ringfence_sandbox::detach()
            .and_then(|()| Ok(ringfence_sandbox::use_as_streams(streams)?))
            .map_err(failed)
            .and_then(|()| {
                let _lifted = ringfence_harness::signals::lift();
                launch(RunHooks {
                    lifeline: Some(Arc::new(lifeline)),
                    ..RunHooks::default()
                })
            })
            .map(|outcome| {
                (
                    outcome.end,
                    outcome.limits_reached,
                    outcome.denials,
                    outcome.denials_omitted,
                )
            })
            .map_err(|error| error.to_string().trim_start_matches("error: ").to_owned());
        let _ = to_report.write_all(&serde_json::to_vec(&ending).unwrap_or_default());
        exit(0)
    };
    drop((lifeline, to_output, to_errors, to_report));
    let report = listen([output, errors, report], hear);
    drop(ours);
    let _ =
        rustix::io::retry_on_intr(|| rustix::process::waitpid(Some(child), WaitOptions::empty()));
    let ending = serde_json::from_slice::<Ending>(&report?);
    let (end, limits_reached, denials, denials_omitted) = ending
        .map_err(|_| Error::new("a sandbox's launcher was killed"))?
        .map_err(Error::new)?;
    Ok(Outcome {
        end,
        limits_reached,
        denials,
        denials_omitted,
    })
}

/// Returns what came through the last pipe.
fn listen(
    pipes: [PipeReader; 3],
    mut hear: impl FnMut(Heard<'_>) -> Result<(), Error>,
) -> Result<Vec<u8>, Error> {
    let mut open: Vec<_> = pipes.into_iter().enumerate().collect();
    let (mut report, mut buffer, mut is_over) = (Vec::new(), vec![0; 64 << 10], false);
    hear(Heard::Start)?;
    loop {
        // A command may have passed its streams to a service of the host, so their end is not waited for.
        let patience = if is_over { Timespec::default() } else { TICK };
        let mut fds: Vec<_> = open
            .iter()
            .map(|(_, pipe)| PollFd::new(pipe, PollFlags::IN))
            .collect();
        rustix::io::retry_on_intr(|| rustix::event::poll(&mut fds, Some(&patience)))
            .map_err(failed)?;
        let Some(ready) = fds.iter().position(|fd| !fd.revents().is_empty()) else {
            if is_over {
                return Ok(report);
            }
            hear(Heard::Nothing)?;
            continue;
        };
        let (which, pipe) = &mut open[ready];
        match (*which, pipe.read(&mut buffer).map_err(failed)?) {
            (which, 0) => {
                is_over |= which == 2;
                open.remove(ready);
            }
            (0, count) => hear(Heard::Output(&buffer[..count]))?,
            (1, count) => hear(Heard::Errors(&buffer[..count]))?,
            (_, count) => report.extend_from_slice(&buffer[..count]),
        }
    }
}
