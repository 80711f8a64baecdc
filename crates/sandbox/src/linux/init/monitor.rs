//! Init's main loop while the command runs, and the clean-up after it.

use ringfence_sys::signal::Signals;
use rustix::event::{PollFd, PollFlags};
use rustix::process::{Pid, Signal};

use super::Launch;
use crate::channel::{Channel, Failure, Message, Step};
use crate::command_process::CommandProcess;
use crate::linux::gate::{InitialState, Pool};
use crate::linux::plan::{Isolation, MountSource};
use crate::linux::processes;
use crate::linux::sampler::LastScan;
use crate::linux::shared_memory::MemoryScope;
use crate::outcome::End;

pub struct Monitor<'a> {
    launch: &'a Launch<'a>,
    launcher: &'a Channel,
    command_process: CommandProcess<'a>,
    /// Open until the command executes.
    command_channel: Option<Channel>,
    /// It passes to the gate when the command sends its seccomp listener. Without the gate it stays here, which
    /// keeps the sandbox's terminal open.
    initial: Option<InitialState>,
    gate: Option<Pool<'a>>,
}

/// Which descriptors `poll` found readable.
struct Ready {
    launcher: bool,
    child_signal: bool,
    command_channel: bool,
}

impl<'a> Monitor<'a> {
    pub fn new(
        launch: &'a Launch<'a>,
        launcher: &'a Channel,
        command: Pid,
        command_channel: Channel,
        initial: InitialState,
    ) -> Self {
        let limiter = launch.limiter;
        Self {
            launch,
            launcher,
            command_process: CommandProcess::new(
                launcher,
                command,
                limiter.limits.timeout,
                limiter.sampler().is_needed(),
            ),
            command_channel: Some(command_channel),
            initial: Some(initial),
            gate: None,
        }
    }

    /// Returns the last message for the launcher. By then no process of the command is left.
    pub fn run(mut self) -> Result<Message, Failure> {
        let end = self.wait_for_end();
        match self.launch.plan.isolation {
            Isolation::Namespaces(_) => processes::end_namespace(),
            Isolation::NoNamespaces { .. } => processes::end_children(|_| false),
        }
        if let Some(gate) = self.gate {
            gate.finish();
        }
        Ok(Message::Finished {
            end: end?,
            limits_reached: self.command_process.limits_reached,
        })
    }

    fn wait_for_end(&mut self) -> Result<End, Failure> {
        let child_signals = Signals::new(&[Signal::CHILD]).step("watch the command")?;
        let sampler = self.launch.limiter.sampler();
        let mut last_scan = LastScan::default();
        loop {
            let ready = self.poll(&child_signals)?;
            // The command's messages come before its exit status, because they say why it failed to start.
            if ready.command_channel {
                match self.receive_from_command()? {
                    Some(end) => return Ok(end),
                    None => continue,
                }
            }
            if ready.launcher {
                self.command_process.forward_signal()?;
            }
            if ready.child_signal {
                while child_signals.pending().is_some() {}
                if let Some(end) = self.command_process.reap() {
                    // A command that hit `RLIMIT_NPROC` may have exited between two samples.
                    let scope = || memory_scope(self.launch, self.gate.as_ref());
                    self.command_process
                        .limits_reached
                        .extend(sampler.exceeded(&mut last_scan, scope));
                    return Ok(end);
                }
            }
            if let Some(pool) = &mut self.gate {
                pool.tick().step("keep the gate running")?;
            }
            let scope = || memory_scope(self.launch, self.gate.as_ref());
            if let Some(end) = self
                .command_process
                .check_limits(|| sampler.exceeded(&mut last_scan, scope))
            {
                return Ok(end);
            }
        }
    }

    /// Waits for an event, or until the gate or a limit is due to be checked.
    fn poll(&self, child_signals: &Signals) -> Result<Ready, Failure> {
        let timeout = self
            .command_process
            .poll_timeout(self.gate.as_ref().and_then(Pool::timeout));
        let mut fds = vec![
            PollFd::new(self.launcher, PollFlags::IN),
            PollFd::new(child_signals, PollFlags::IN),
        ];
        if let Some(channel) = &self.command_channel {
            fds.push(PollFd::new(channel, PollFlags::IN));
        }
        if let Some(fd) = self.gate.as_ref().and_then(Pool::poll_fd) {
            fds.push(PollFd::from_borrowed_fd(fd, PollFlags::IN));
        }
        rustix::io::retry_on_intr(|| rustix::event::poll(&mut fds, timeout.as_ref()))
            .step("wait for the command")?;
        let is_ready = |index: usize| !fds[index].revents().is_empty();
        Ok(Ready {
            launcher: is_ready(0),
            child_signal: is_ready(1),
            command_channel: self.command_channel.is_some() && is_ready(2),
        })
    }

    /// Returns the command's end if it could not be executed.
    fn receive_from_command(&mut self) -> Result<Option<End>, Failure> {
        let Some(channel) = &self.command_channel else {
            return Ok(None);
        };
        let Some(message) = channel.receive().step("read from the command")? else {
            // The command's end of the channel has closed on `exec`.
            self.command_channel = None;
            return Ok(None);
        };
        match (message, self.initial.take()) {
            ((Message::Listening { wait_killable }, Some(listener)), Some(initial)) => {
                self.gate = Some(Pool::new(
                    self.launch.plan,
                    listener,
                    wait_killable,
                    initial,
                ));
                Ok(None)
            }
            ((Message::NotStarted(end), _), _) => Ok(Some(end)),
            ((Message::Failed(failure), _), _) => Err(failure),
            _ => Err("unexpected message").step("start the command"),
        }
    }
}

fn memory_scope(launch: &Launch<'_>, gate: Option<&Pool<'_>>) -> MemoryScope {
    match &launch.plan.isolation {
        Isolation::Namespaces(namespaces) => {
            let mounts = namespaces.view.mounts.iter();
            let private = mounts
                .filter(|mount| matches!(mount.source, MountSource::Tmpfs { writable: true, .. }));
            MemoryScope::Namespaces(private.map(|mount| mount.path.clone()).collect())
        }
        Isolation::NoNamespaces { .. } => {
            MemoryScope::Created(gate.map(Pool::created).unwrap_or_default())
        }
    }
}
