//! Limits on hosts that delegate no cgroup. A command can be over them for one interval.

use std::fs;

use rustix::process::{Resource, Rlimit};

use crate::channel::{Failure, Step};
use crate::limits::Limit;
use crate::linux::processes::{Process, descendants};

/// Init and the gate's threads count toward `RLIMIT_NPROC` too.
const BACKSTOP_SLACK: u64 = 16;

#[derive(Clone, Copy, Debug)]
pub struct Sampler {
    pub memory: Option<u64>,
    pub pids: Option<u64>,
}

impl Sampler {
    pub fn is_needed(self) -> bool {
        self.memory.or(self.pids).is_some()
    }

    /// Stops a fork bomb between two samples. The kernel counts per user namespace, and exempts root.
    pub(super) fn set_backstop(self) -> Result<(), Failure> {
        let Some(pids) = self.pids else { return Ok(()) };
        let current = rustix::process::getrlimit(Resource::Nproc).current.unwrap_or(u64::MAX);
        let limit = Some(pids.saturating_add(BACKSTOP_SLACK).min(current));
        rustix::process::setrlimit(Resource::Nproc, Rlimit { current: limit, maximum: limit })
            .step("limit processes")
    }

    pub fn exceeded(self) -> Option<Limit> {
        self.is_needed().then_some(())?;
        let processes = descendants();
        if self.pids.is_some_and(|limit| processes.iter().map(|process| process.threads).sum::<u64>() > limit)
        {
            return Some(Limit::Pids);
        }
        let over = |measure: fn(&Process) -> u64| {
            self.memory.is_some_and(|limit| processes.iter().map(measure).sum::<u64>() > limit)
        };
        // The cheap measure counts shared pages once per process, so it only says when to look closer.
        (over(resident) && over(proportional)).then_some(Limit::Memory)
    }
}

fn resident(process: &Process) -> u64 {
    process.resident_pages * rustix::param::page_size() as u64
}

fn proportional(process: &Process) -> u64 {
    let rollup =
        fs::read_to_string(format!("/proc/{}/smaps_rollup", process.pid.as_raw_pid())).unwrap_or_default();
    let kilobytes =
        rollup.lines().find_map(|line| line.strip_prefix("Pss:")?.split_whitespace().next()?.parse().ok());
    kilobytes.map_or_else(|| resident(process), |kilobytes: u64| kilobytes * 1024)
}
