//! The command's parent. It is outside the sandbox, where the command can neither signal nor inspect it. It ends
//! every process before it reports, and when the launcher has gone.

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

use super::enter::{hand_over, has_begun};
use super::members::Members;
use crate::channel::{Channel, Failure, Message, Step};
use crate::command::Command;
use crate::leader::Leader;
use crate::outcome::End;
use crate::seatbelt::{PROGRAM, Profile, Site};
use crate::{ENTER, Limits, remove_tree, streams};

pub fn main(
    policy: &Policy,
    site: Site,
    command: &Command,
    limits: Limits,
    members: &Members,
    launcher: &Channel,
) -> ! {
    let scratch = site.scratch.clone();
    let result = run(policy, site, command, limits, members, launcher);
    scratch.iter().for_each(|dir| remove_tree(dir));
    launcher.notify(&result.unwrap_or_else(Message::Failed));
    process::exit(0)
}

fn run(
    policy: &Policy,
    mut site: Site,
    command: &Command,
    limits: Limits,
    members: &Members,
    launcher: &Channel,
) -> Result<Message, Failure> {
    // The user's terminal stops being the controlling one here, for everything inside.
    rustix::process::setsid().step("start a session")?;
    let terminal = if command.is_dry_run() {
        None
    } else {
        streams::own_terminal(launcher)?
    };
    let name = terminal
        .as_ref()
        .map(|terminal| rustix::termios::ttyname(terminal, Vec::new()));
    site.terminal = name
        .transpose()
        .step("name the terminal")?
        .map(|name| OsString::from_vec(name.into_bytes()).into());
    let children = Signals::new(&[Signal::CHILD]).step("watch the command")?;
    let (pid, entered) = start(policy, &site)?;
    let mut leader = Leader::new(launcher, pid, limits.timeout, !limits.sampled().is_empty());

    let mut attend = || {
        if !has_begun(&entered) {
            return Err(format!(
                "{PROGRAM} failed, as it does inside another sandbox"
            ))
            .step("start the sandbox");
        }
        if !policy.is_unconfined() && !members.include(pid) {
            return Err("the profile has not taken hold").step("start the sandbox");
        }
        terminal
            .iter()
            .try_for_each(|terminal| rustix::termios::tcsetpgrp(terminal, pid))
            .step("give the terminal")?;
        if let Some(end) = hand_over(&entered, command).step("start the command")? {
            return Ok(end);
        }
        // So that a peer sees the end of a pipe when the command closes it.
        std::fs::File::open("/dev/null")
            .iter()
            .for_each(|null| _ = streams::use_as_streams([null.as_fd(); 3]));
        wait(&mut leader, launcher, &children, || members.exceed(limits))
    };
    let end = attend();
    let _ = rustix::process::kill_process_group(pid, Signal::KILL);
    members.end()?;
    Ok(Message::Finished {
        end: end?,
        limits_reached: leader.limits_reached,
    })
}

fn start(policy: &Policy, site: &Site) -> Result<(Pid, UnixStream), Failure> {
    let mut child = std::process::Command::new(&site.program);
    if !policy.is_unconfined() {
        let profile = Profile::compile(policy, site)
            .map_err(|error| error.message().to_owned())
            .step("write the profile")?;
        child = std::process::Command::new(PROGRAM);
        child.args(profile.arguments()).arg(&site.program);
    }
    let (ours, theirs) = UnixStream::pair().step("make a socket pair")?;
    child
        .args([ENTER, &theirs.as_raw_fd().to_string()])
        .env_clear()
        .current_dir(&policy.start_dir)
        .process_group(0);
    process::close_others_on_exec().step("close inherited descriptors")?;
    process::pass_on(&mut child, OwnedFd::from(theirs));
    Ok((
        Pid::from_child(&child.spawn().step_with(|| format!("run {PROGRAM}"))?),
        ours,
    ))
}

fn wait(
    leader: &mut Leader<'_>,
    launcher: &Channel,
    children: &Signals,
    exceeded: impl Fn() -> Option<crate::Limit>,
) -> Result<End, Failure> {
    loop {
        let mut fds = [
            PollFd::new(launcher, PollFlags::IN),
            PollFd::new(children, PollFlags::IN),
        ];
        rustix::io::retry_on_intr(|| rustix::event::poll(&mut fds, leader.patience(None).as_ref()))
            .step("wait for the command")?;
        if !fds[0].revents().is_empty() {
            leader.hear_launcher()?;
        }
        while children.pending().is_some() {}
        if let Some(end) = leader.reap().or_else(|| leader.check_limits(&exceeded)) {
            return Ok(end);
        }
    }
}
