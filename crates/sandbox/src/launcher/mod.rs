//! The process that the user started. It stays outside the sandbox with all of the user's rights, so
//! it touches nothing that the command can: it relays the terminal and signals, and waits for init.

mod scratch;
mod terminal;

use std::ffi::OsString;
use std::os::fd::AsFd;
use std::sync::Arc;

use ringfence_policy::{Error, Policy};
use ringfence_sys::signal::{self, Signals};
use rustix::event::{PollFd, PollFlags, Timespec};
use rustix::fs::FileType;
use rustix::io::Errno;
use rustix::process::{Pid, Signal, WaitOptions};
use rustix::thread::UnshareFlags;

use self::scratch::Scratch;
pub(crate) use self::scratch::{random_name, remove_tree};
use self::terminal::Relay;
use crate::channel::{Channel, Failure, Message, Step};
use crate::command::Command;
use crate::host::{Host, Part};
use crate::init::{self, Identity, Launch};
use crate::landlock::Layer;
use crate::limits::{Budget, Enforcer, Limit, Limits};
use crate::outcome::Outcome;
use crate::plan::Plan;
use crate::processes;

/// Passed on to the command's process group.
const FORWARDED: [Signal; 9] = [
    Signal::HUP,
    Signal::INT,
    Signal::QUIT,
    Signal::TERM,
    Signal::USR1,
    Signal::USR2,
    Signal::ALARM,
    Signal::TSTP,
    Signal::CONT,
];

#[derive(Clone, Debug, Default)]
pub struct Options {
    pub without: Vec<Part>,
    pub limits: Limits,
}

/// Runs a command. `announce` sees each plan before it is tried, and what enforces the limits.
/// The process must have no other thread.
pub fn run(
    policy: &Arc<Policy>,
    options: &Options,
    arguments: &[OsString],
    mut announce: impl FnMut(&Plan, &[(Limit, Enforcer)]),
) -> Result<Outcome, Error> {
    // An inherited SIG_IGN would make the kernel discard every exit status.
    signal::use_default_action(Signal::CHILD);
    let mut host = Host::assume(&options.without)?;
    let budget = Budget::new(options.limits);
    loop {
        let plan = Plan::new(policy, &host)?;
        announce(&plan, &budget.enforcers());
        match attempt(&plan, &budget, arguments) {
            Err(Failure { refused: Some(part), message }) if plan.uses(part) => host.lose(part, message),
            outcome => return Ok(outcome?),
        }
    }
}

/// Builds the sandbox for no command, and returns the plan that a launch would use.
pub fn rehearse(policy: &Arc<Policy>, options: &Options) -> Result<(Plan, Vec<(Limit, Enforcer)>), Error> {
    let mut last = None;
    run(policy, options, &[], |plan, enforcers| last = Some((plan.clone(), enforcers.to_vec())))?;
    last.ok_or_else(|| Error::new("no plan was tried"))
}

fn attempt(plan: &Plan, budget: &Budget, arguments: &[OsString]) -> Result<Outcome, Failure> {
    for stream in [rustix::stdio::stdin(), rustix::stdio::stdout(), rustix::stdio::stderr()] {
        if FileType::from_raw_mode(rustix::fs::fstat(stream).step("inspect a standard stream")?.st_mode)
            .is_dir()
        {
            return Err("it would lead out of the sandbox").step("pass a directory as a standard stream");
        }
    }
    let scratch =
        plan.temp_parent.as_deref().filter(|_| plan.view.is_none()).map(Scratch::create).transpose()?;
    let scratch = scratch.as_ref().map(Scratch::path);

    let watched = [&FORWARDED[..], &[Signal::WINCH]].concat();
    let mask = signal::block(&[&watched[..], &[Signal::TTIN, Signal::TTOU]].concat());
    let temp_dir = scratch.or(plan.temp_parent.as_deref());
    let result = Command::new(&plan.policy, arguments, temp_dir, mask).and_then(|command| {
        let (channel, init_end) = Channel::pair()?;
        let layer = plan.is_confined().then(|| Layer::for_policy(plan)).transpose()?;
        let identity = Identity::current();
        let Some(init) = fork(plan)? else {
            drop(channel);
            let policy_layer = layer.as_ref();
            init::main(
                &Launch { plan, budget, command: &command, identity, scratch, policy_layer },
                &init_end,
            )
        };
        drop(init_end);
        let outcome = layer.map_or(Ok(()), |layer| layer.grant_entries(plan)).and_then(|()| {
            channel.tell(&Message::Granted);
            supervise(&channel, &Signals::new(&watched).step("watch signals")?)
        });
        if outcome.is_err() {
            abandon(init, plan);
        } else if plan.view.is_none() || !crate::host::orphans_are_reaped() {
            // Otherwise there is no need to wait while the kernel takes the namespaces apart.
            let _ = rustix::process::waitpid(Some(init), WaitOptions::empty());
        }
        outcome
    });
    mask.restore();
    let mut outcome = result?;
    outcome.limits_reached.extend(budget.reached());
    Ok(outcome)
}

/// Returns `None` in init.
fn fork(plan: &Plan) -> Result<Option<Pid>, Failure> {
    if plan.view.is_none() {
        // Should init die, its orphans come here and can still be ended.
        rustix::process::set_child_subreaper(Some(Pid::INIT)).step("become a subreaper")?;
        return ringfence_sys::process::fork(UnshareFlags::empty()).step("start the sandbox");
    }
    let namespaces =
        UnshareFlags::NEWUSER | UnshareFlags::NEWNS | UnshareFlags::NEWPID | UnshareFlags::NEWUTS;
    let forked = ringfence_sys::process::fork(namespaces);
    match forked {
        // A shortage is no refusal, and no reason to fall back to less.
        Err(Errno::AGAIN | Errno::NOMEM | Errno::NOENT | Errno::DEADLK) => forked.step("start the sandbox"),
        _ => forked.needs(Part::Namespaces, "create a user namespace"),
    }
}

/// Leaves nothing running after a failure.
fn abandon(init: Pid, plan: &Plan) {
    let _ = rustix::process::kill_process(init, Signal::KILL);
    let _ = rustix::process::waitpid(Some(init), WaitOptions::empty());
    if plan.view.is_none() {
        // A shell that executed us may have left us children of its own. They are in our session.
        let session = processes::Process::of(rustix::process::getpid()).map(|us| us.session);
        processes::end_children(|child| Some(child.session) == session);
    }
}

fn supervise(channel: &Channel, signals: &Signals) -> Result<Outcome, Failure> {
    let mut relay: Option<Relay> = None;
    let mut denials = Vec::new();
    let mut asked_to_stop = false;
    loop {
        let mut fds = vec![PollFd::new(channel, PollFlags::IN), PollFd::new(signals, PollFlags::IN)];
        fds.extend(relay.iter().flat_map(Relay::interests));
        let timeout = relay.as_ref().and_then(Relay::patience).and_then(|wait| Timespec::try_from(wait).ok());
        rustix::io::retry_on_intr(|| rustix::event::poll(&mut fds, timeout.as_ref()))
            .step("wait for the command")?;
        let ready: Vec<PollFlags> = fds.iter().map(PollFd::revents).collect();
        if let Some(relay) = &mut relay {
            relay.carry(&ready[2..]);
        }
        while let Some(signal) = signals.pending() {
            asked_to_stop |= signal == Signal::TSTP;
            match &relay {
                Some(relay) if signal == Signal::WINCH => relay.resize(),
                _ if signal == Signal::WINCH => {}
                _ => channel.tell(&Message::Signal(signal.as_raw())),
            }
        }
        if ready[0].is_empty() {
            continue;
        }
        match channel.receive().step("read from the sandbox")? {
            Some((Message::Terminal, Some(master))) => {
                relay = Some(Relay::new(master.as_fd()).step("relay the terminal")?)
            }
            Some((Message::Stopped, _)) if relay.is_some() || asked_to_stop => {
                asked_to_stop = false;
                if relay.as_mut().is_some_and(Relay::suspend) {
                    // The user pressed Ctrl-Z, which is meant for the whole job that we are part of.
                    let _ = rustix::process::kill_current_process_group(Signal::TSTP);
                }
                signal::suffer(Signal::TSTP);
                relay.iter_mut().for_each(Relay::resume);
                channel.tell(&Message::Signal(Signal::CONT.as_raw()));
            }
            Some((Message::Stopped, _)) => {}
            Some((Message::Denied(denial), _)) => denials.push(denial),
            Some((Message::Finished { end, limits_reached, denials_omitted }, _)) => {
                relay.iter_mut().for_each(Relay::drain);
                return Ok(Outcome { end, limits_reached, denials, denials_omitted });
            }
            Some((Message::Failed(failure), _)) => return Err(failure),
            _ => return Err("the sandbox's init was killed, so the command was ended").step("go on"),
        }
    }
}
