//! Init: the command's parent. It is outside the sandbox, where the command can neither signal nor inspect it. It
//! kills every process of the command before it reports, and when the launcher has gone.

use std::ffi::OsString;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::os::unix::ffi::OsStringExt;
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;

use ringfence_policy::Policy;
use ringfence_sys::process;
use ringfence_sys::signal::Signals;
use rustix::event::{PollFd, PollFlags};
use rustix::process::{Pid, Signal};

use super::enter::{is_running, send_command};
use super::processes::SandboxProcesses;
use crate::channel::{Channel, Failure, Message, Step};
use crate::command::Command;
use crate::command_process::CommandProcess;
use crate::outcome::End;
use crate::seatbelt::{LaunchContext, PROGRAM, Profile};
use crate::{ENTER, Limits, remove_tree, streams};

pub fn main(
    policy: &Policy,
    context: LaunchContext,
    command: &Command,
    limits: Limits,
    processes: &SandboxProcesses,
    launcher: &Channel,
) -> ! {
    let scratch = context.scratch.clone();
    let result = run(policy, context, command, limits, processes, launcher);
    for dir in &scratch {
        remove_tree(dir);
    }
    launcher.notify(&result.unwrap_or_else(Message::Failed));
    process::exit(0)
}

fn run(
    policy: &Policy,
    mut context: LaunchContext,
    command: &Command,
    limits: Limits,
    processes: &SandboxProcesses,
    launcher: &Channel,
) -> Result<Message, Failure> {
    // The user's terminal stops being the controlling one here, for everything inside.
    rustix::process::setsid().step("start a session")?;
    let terminal = if command.is_dry_run() {
        None
    } else {
        streams::own_terminal(launcher)?
    };
    if let Some(terminal) = &terminal {
        let name = rustix::termios::ttyname(terminal, Vec::new()).step("name the terminal")?;
        context.terminal = Some(OsString::from_vec(name.into_bytes()).into());
    }
    let children = Signals::new(&[Signal::CHILD]).step("watch the command")?;
    let (pid, entered) = start(policy, &context)?;
    let mut command_process =
        CommandProcess::new(launcher, pid, limits.timeout, !limits.sampled().is_empty());

    let end = match execute(policy, processes, pid, &entered, terminal.as_ref(), command) {
        Ok(None) => wait(&mut command_process, launcher, &children, || {
            processes.exceeded_limit(limits)
        }),
        Ok(Some(not_started)) => Ok(not_started),
        Err(failure) => Err(failure),
    };
    let _ = rustix::process::kill_process_group(pid, Signal::KILL);
    processes.end()?;
    Ok(Message::Finished {
        end: end?,
        limits_reached: command_process.limits_reached,
    })
}

/// Checks that `pid` is confined, and has it execute the command. Returns why it could not, if it could not.
fn execute(
    policy: &Policy,
    processes: &SandboxProcesses,
    pid: Pid,
    entered: &UnixStream,
    terminal: Option<&OwnedFd>,
    command: &Command,
) -> Result<Option<End>, Failure> {
    if !is_running(entered) {
        return Err(format!(
            "{PROGRAM} failed, as it does inside another sandbox"
        ))
        .step("start the sandbox");
    }
    if !policy.is_unconfined() && !processes.contains(pid) {
        return Err("the profile has not taken hold").step("start the sandbox");
    }
    if let Some(terminal) = terminal {
        rustix::termios::tcsetpgrp(terminal, pid).step("give the terminal")?;
    }
    if let Some(end) = send_command(entered, command).step("start the command")? {
        return Ok(Some(end));
    }
    // Init drops its copies of the streams, so that a peer sees the end of a pipe when the command closes it.
    if let Ok(null) = std::fs::File::open("/dev/null") {
        let _ = streams::use_as_streams([null.as_fd(); 3]);
    }
    Ok(None)
}

/// Starts this program under the profile, to serve [`enter`](super::enter()). Returns its id, and a socket to it.
fn start(policy: &Policy, context: &LaunchContext) -> Result<(Pid, UnixStream), Failure> {
    let mut child = std::process::Command::new(&context.program);
    if !policy.is_unconfined() {
        let profile = Profile::compile(policy, context)
            .map_err(|error| error.message().to_owned())
            .step("write the profile")?;
        child = std::process::Command::new(PROGRAM);
        child.args(profile.arguments()).arg(&context.program);
    }
    let (ours, theirs) = UnixStream::pair().step("make a socket pair")?;
    child
        .args([ENTER, &theirs.as_raw_fd().to_string()])
        .env_clear()
        .current_dir(&policy.start_dir)
        .process_group(0);
    process::close_others_on_exec().step("close inherited descriptors")?;
    process::inherit_fd(&mut child, OwnedFd::from(theirs));
    let child = child.spawn().step_with(|| format!("run {PROGRAM}"))?;
    Ok((Pid::from_child(&child), ours))
}

fn wait(
    command_process: &mut CommandProcess<'_>,
    launcher: &Channel,
    children: &Signals,
    exceeded: impl Fn() -> Option<crate::Limit>,
) -> Result<End, Failure> {
    loop {
        let mut fds = [
            PollFd::new(launcher, PollFlags::IN),
            PollFd::new(children, PollFlags::IN),
        ];
        rustix::io::retry_on_intr(|| {
            rustix::event::poll(&mut fds, command_process.poll_timeout(None).as_ref())
        })
        .step("wait for the command")?;
        if !fds[0].revents().is_empty() {
            command_process.forward_signal()?;
        }
        while children.pending().is_some() {}
        if let Some(end) = command_process
            .reap()
            .or_else(|| command_process.check_limits(&exceeded))
        {
            return Ok(end);
        }
    }
}
