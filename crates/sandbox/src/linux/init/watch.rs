//! Init's loop while the command runs, and the clean-up after it.

use ringfence_sys::signal::Signals;
use rustix::event::{PollFd, PollFlags};
use rustix::process::{Pid, Signal};

use super::Launch;
use crate::channel::{Channel, Failure, Message, Step};
use crate::leader::Leader;
use crate::linux::gate::{Inheritance, Pool};
use crate::linux::plan::Source;
use crate::linux::processes;
use crate::linux::sampler::LastScan;
use crate::linux::shared_memory::Scope;
use crate::outcome::End;

pub struct Watch<'a> {
    launch: &'a Launch<'a>,
    launcher: &'a Channel,
    leader: Leader<'a>,
    /// Open until the command executes.
    starting: Option<Channel>,
    inherited: Option<Inheritance>,
    gate: Option<Pool<'a>>,
}

impl<'a> Watch<'a> {
    pub fn new(
        launch: &'a Launch<'a>,
        launcher: &'a Channel,
        command: Pid,
        starting: Channel,
        inherited: Inheritance,
    ) -> Self {
        let (starting, inherited) = (Some(starting), Some(inherited));
        let leader = Leader::new(
            launcher,
            command,
            launch.budget.limits.timeout,
            launch.budget.sampler().is_needed(),
        );
        Self {
            launch,
            launcher,
            leader,
            starting,
            inherited,
            gate: None,
        }
    }

    /// Returns the last message for the launcher. By then no process of the command is left.
    pub fn run(mut self) -> Result<Message, Failure> {
        let end = self.wait();
        match self.launch.plan.view {
            Some(_) => processes::end_namespace(),
            None => processes::end_children(|_| false),
        }
        if let Some(gate) = self.gate {
            gate.finish();
        }
        Ok(Message::Finished {
            end: end?,
            limits_reached: self.leader.limits_reached,
        })
    }

    fn wait(&mut self) -> Result<End, Failure> {
        let children = Signals::new(&[Signal::CHILD]).step("watch the command")?;
        let (sampler, mut last_scan) = (self.launch.budget.sampler(), LastScan::default());
        loop {
            let timeout = self
                .leader
                .patience(self.gate.as_ref().and_then(Pool::patience));
            let mut fds = vec![
                PollFd::new(self.launcher, PollFlags::IN),
                PollFd::new(&children, PollFlags::IN),
            ];
            fds.extend(
                self.starting
                    .iter()
                    .map(|channel| PollFd::new(channel, PollFlags::IN)),
            );
            fds.extend(
                self.gate
                    .iter()
                    .filter_map(Pool::alarm)
                    .map(|alarm| PollFd::from_borrowed_fd(alarm, PollFlags::IN)),
            );
            rustix::io::retry_on_intr(|| rustix::event::poll(&mut fds, timeout.as_ref()))
                .step("wait for the command")?;
            let ready: Vec<bool> = fds.iter().map(|fd| !fd.revents().is_empty()).collect();

            if self.starting.is_some() && ready[2] {
                // Hear the command out first: it explains a failure before it exits.
                match self.hear_command()? {
                    Some(end) => return Ok(end),
                    None => continue,
                }
            }
            if ready[0] {
                self.leader.hear_launcher()?;
            }
            if ready[1] {
                while children.pending().is_some() {}
                if let Some(end) = self.leader.reap() {
                    // A command that hit the backstop may have given up between two samples.
                    let limit = sampler.exceeded(&mut last_scan, || {
                        memory_scope(self.launch, self.gate.as_ref())
                    });
                    self.leader.limits_reached.extend(limit);
                    return Ok(end);
                }
            }
            if let Some(pool) = &mut self.gate {
                pool.tend().step("keep the gate running")?;
            }
            let scope = || memory_scope(self.launch, self.gate.as_ref());
            if let Some(end) = self
                .leader
                .check_limits(|| sampler.exceeded(&mut last_scan, scope))
            {
                return Ok(end);
            }
        }
    }

    fn hear_command(&mut self) -> Result<Option<End>, Failure> {
        let message = self
            .starting
            .as_ref()
            .map(Channel::receive)
            .transpose()
            .step("read from the command")?;
        match (message.flatten(), self.inherited.take()) {
            (Some((Message::Listening { patient }, Some(listener))), Some(inherited)) => {
                self.gate = Some(Pool::new(self.launch.plan, listener, patient, inherited));
            }
            (Some((Message::NotStarted(end), _)), _) => return Ok(Some(end)),
            (Some((Message::Failed(failure), _)), _) => return Err(failure),
            (Some(_), _) => return Err("unexpected message").step("start the command"),
            // Without the gate, this is what keeps the sandbox's terminal open.
            (None, inherited) => (self.starting, self.inherited) = (None, inherited),
        }
        Ok(None)
    }
}

fn memory_scope(launch: &Launch<'_>, gate: Option<&Pool<'_>>) -> Scope {
    let Some(view) = &launch.plan.view else {
        let (paths, segments) = gate.map(Pool::made).unwrap_or_default();
        return Scope::Made { paths, segments };
    };
    let private = view
        .mounts
        .iter()
        .filter(|mount| matches!(mount.source, Source::Empty { writable: true, .. }));
    Scope::Namespaces(private.map(|mount| mount.path.clone()).collect())
}
