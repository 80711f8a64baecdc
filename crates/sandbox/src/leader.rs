//! What init does for the command's first process: it passes signals on, keeps the time, and reaps.

use std::time::{Duration, Instant};

use rustix::event::Timespec;
use rustix::process::{Pid, Signal, WaitOptions};

use crate::channel::{Channel, Failure, Message, Step};
use crate::limits::Limit;
use crate::outcome::End;

const SAMPLE_INTERVAL: Duration = Duration::from_millis(25);

pub struct Leader<'a> {
    launcher: &'a Channel,
    command: Pid,
    deadline: Option<Instant>,
    next_sample: Option<Instant>,
    may_report_stop: bool,
    pub limits_reached: Vec<Limit>,
}

fn after(wait: Duration) -> Option<Instant> {
    Instant::now().checked_add(wait)
}

impl<'a> Leader<'a> {
    pub fn new(
        launcher: &'a Channel,
        command: Pid,
        timeout: Option<Duration>,
        is_sampled: bool,
    ) -> Self {
        let (deadline, next_sample) = (
            timeout.and_then(after),
            after(SAMPLE_INTERVAL).filter(|_| is_sampled),
        );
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
    pub fn patience(&self, other: Option<Duration>) -> Option<Timespec> {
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

    pub fn hear_launcher(&mut self) -> Result<(), Failure> {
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
    pub fn reap(&mut self) -> Option<End> {
        while let Ok(Some((pid, status))) =
            rustix::process::wait(WaitOptions::NOHANG | WaitOptions::UNTRACED)
        {
            match (status.exit_status(), status.terminating_signal()) {
                _ if pid != self.command => {}
                (Some(code), _) => return Some(End::Exited(code as u8)),
                (_, Some(signal)) => return Some(End::Signalled(signal as u8)),
                _ if std::mem::take(&mut self.may_report_stop) => {
                    self.launcher.notify(&Message::Stopped)
                }
                _ => {}
            }
        }
        None
    }
}
