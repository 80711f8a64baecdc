//! What init does for the command's first process: it passes signals on, enforces the time-out, and reaps.

use std::time::{Duration, Instant};

use rustix::event::Timespec;
use rustix::process::{Pid, Signal, WaitOptions};

use crate::channel::{Channel, Failure, Message, Step};
use crate::limits::Limit;
use crate::outcome::End;

const SAMPLE_INTERVAL: Duration = Duration::from_millis(25);

/// The command's first process, which leads its process group, as init sees it.
pub struct CommandProcess<'a> {
    launcher: &'a Channel,
    command: Pid,
    deadline: Option<Instant>,
    next_sample: Option<Instant>,
    /// See [`Message::Stopped`].
    may_report_stop: bool,
    pub limits_reached: Vec<Limit>,
}

fn after(wait: Duration) -> Option<Instant> {
    Instant::now().checked_add(wait)
}

impl<'a> CommandProcess<'a> {
    /// `is_sampled` says that memory or tasks have a limit that no cgroup enforces.
    pub fn new(
        launcher: &'a Channel,
        command: Pid,
        timeout: Option<Duration>,
        is_sampled: bool,
    ) -> Self {
        let deadline = timeout.and_then(after);
        let next_sample = if is_sampled {
            after(SAMPLE_INTERVAL)
        } else {
            None
        };
        Self {
            launcher,
            command,
            deadline,
            next_sample,
            may_report_stop: true,
            limits_reached: Vec::new(),
        }
    }

    /// How long until [`Self::check_limits`] is due, or `other` has passed.
    pub fn poll_timeout(&self, other: Option<Duration>) -> Option<Timespec> {
        let due = [self.deadline, self.next_sample, other.and_then(after)]
            .into_iter()
            .flatten()
            .min()?;
        Timespec::try_from(due.saturating_duration_since(Instant::now())).ok()
    }

    /// Returns the command's end, if it is over a limit.
    pub fn check_limits(&mut self, exceeded: impl FnOnce() -> Option<Limit>) -> Option<End> {
        let has_come =
            |moment: Option<Instant>| moment.is_some_and(|moment| Instant::now() >= moment);
        if has_come(self.deadline) {
            self.limits_reached.push(Limit::Timeout);
            return Some(End::TimedOut);
        }
        if has_come(self.next_sample) {
            if let Some(limit) = exceeded() {
                self.limits_reached.push(limit);
                return Some(End::Signalled(Signal::KILL.as_raw() as u8));
            }
            self.next_sample = after(SAMPLE_INTERVAL);
        }
        None
    }

    /// Receives a signal from the launcher, and passes it on. Anything else means that the launcher has gone.
    pub fn forward_signal(&mut self) -> Result<(), Failure> {
        let Ok(Some((Message::Signal(number), _))) = self.launcher.receive() else {
            return Err("the launcher has gone").step("go on");
        };
        self.may_report_stop = true;
        if let Some(signal) = Signal::from_named_raw(number) {
            // The command may have moved to another process group.
            if rustix::process::kill_process_group(self.command, signal).is_err() {
                let _ = rustix::process::kill_process(self.command, signal);
            }
        }
        Ok(())
    }

    /// Collects every child that has ended. Returns the command's end, if it is among them.
    pub fn reap(&mut self) -> Option<End> {
        while let Ok(Some((pid, status))) =
            rustix::process::wait(WaitOptions::NOHANG | WaitOptions::UNTRACED)
        {
            if pid != self.command {
                continue;
            }
            if let Some(code) = status.exit_status() {
                return Some(End::Exited(code as u8));
            }
            if let Some(signal) = status.terminating_signal() {
                return Some(End::Signalled(signal as u8));
            }
            if self.may_report_stop {
                self.may_report_stop = false;
                self.launcher.notify(&Message::Stopped);
            }
        }
        None
    }
}
