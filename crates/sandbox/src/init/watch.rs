//! Init's loop while the command runs, and the clean-up after it.

use std::time::Instant;

use ringfence_sys::signal::Signals;
use rustix::event::{PollFd, PollFlags, Timespec};
use rustix::process::{Pid, Signal, WaitOptions};

use super::Launch;
use crate::channel::{Channel, Failure, Message, Step};
use crate::gate::{Inheritance, Pool};
use crate::limits::Limit;
use crate::outcome::End;
use crate::processes;

pub struct Watch<'a> {
    launch: &'a Launch<'a>,
    launcher: &'a Channel,
    command: Pid,
    /// Open until the command executes.
    starting: Option<Channel>,
    inherited: Option<Inheritance>,
    gate: Option<Pool<'a>>,
    limits_reached: Vec<Limit>,
    may_report_stop: bool,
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
        Self {
            launch,
            launcher,
            command,
            starting,
            inherited,
            gate: None,
            limits_reached: Vec::new(),
            may_report_stop: true,
        }
    }

    /// Returns the last message for the launcher. By then no process of the command is left.
    pub fn run(mut self) -> Result<Message, Failure> {
        let end = self.wait();
        match self.launch.plan.view {
            Some(_) => processes::end_namespace(),
            None => processes::end_children(|_| false),
        }
        let (denials, denials_omitted) = self.gate.map(Pool::finish).unwrap_or_default();
        denials.into_iter().for_each(|denial| self.launcher.tell(&Message::Denied(denial)));
        Ok(Message::Finished { end: end?, limits_reached: self.limits_reached, denials_omitted })
    }

    fn wait(&mut self) -> Result<End, Failure> {
        let children = Signals::new(&[Signal::CHILD]).step("watch the command")?;
        let sampler = self.launch.budget.sampler();
        let after = |wait| Instant::now().checked_add(wait);
        let deadline = self.launch.budget.limits.timeout.and_then(after);
        let mut next_sample = sampler.interval().and_then(after);
        loop {
            let gate_due = self.gate.as_ref().and_then(Pool::patience).and_then(after);
            let due = [deadline, next_sample, gate_due].into_iter().flatten().min();
            let timeout =
                due.and_then(|due| Timespec::try_from(due.saturating_duration_since(Instant::now())).ok());
            let mut fds =
                vec![PollFd::new(self.launcher, PollFlags::IN), PollFd::new(&children, PollFlags::IN)];
            fds.extend(self.starting.iter().map(|channel| PollFd::new(channel, PollFlags::IN)));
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
                self.hear_launcher()?;
            }
            if ready[1] {
                while children.pending().is_some() {}
                if let Some(end) = self.reap() {
                    // A command that hit the backstop may have given up between two samples.
                    self.limits_reached.extend(sampler.exceeded());
                    return Ok(end);
                }
            }
            if let Some(pool) = &mut self.gate {
                pool.tend().step("keep the gate running")?;
            }
            if deadline.is_some_and(|deadline| Instant::now() >= deadline) {
                self.limits_reached.push(Limit::Timeout);
                return Ok(End::TimedOut);
            }
            if next_sample.is_some_and(|sample| Instant::now() >= sample) {
                if let Some(limit) = sampler.exceeded() {
                    self.limits_reached.push(limit);
                    return Ok(End::Signalled(Signal::KILL.as_raw() as u8));
                }
                next_sample = sampler.interval().and_then(after);
            }
        }
    }

    fn hear_command(&mut self) -> Result<Option<End>, Failure> {
        let message =
            self.starting.as_ref().map(Channel::receive).transpose().step("read from the command")?;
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

    fn hear_launcher(&mut self) -> Result<(), Failure> {
        let Ok(Some((Message::Signal(number), _))) = self.launcher.receive() else {
            return Err("the launcher has gone").step("go on");
        };
        self.may_report_stop = true;
        if let Some(signal) = Signal::from_named_raw(number) {
            let _ = rustix::process::kill_process_group(self.command, signal)
                .or_else(|_| rustix::process::kill_process(self.command, signal));
        }
        Ok(())
    }

    /// Collects every child that has ended. Returns the command's end, if it is among them.
    fn reap(&mut self) -> Option<End> {
        while let Ok(Some((pid, status))) = rustix::process::wait(WaitOptions::NOHANG | WaitOptions::UNTRACED)
        {
            match (status.exit_status(), status.terminating_signal()) {
                _ if pid != self.command => {}
                (Some(code), _) => return Some(End::Exited(code as u8)),
                (_, Some(signal)) => return Some(End::Signalled(signal as u8)),
                _ if std::mem::take(&mut self.may_report_stop) => self.launcher.tell(&Message::Stopped),
                _ => {}
            }
        }
        None
    }
}
