//! Finds a sandbox's processes. Orphans go to launchd, not to init, so descent tells nothing. But no process can
//! shed its profile, and only this one allows one of two made-up names and denies the other.

use std::ffi::{CStr, CString};
use std::time::{Duration, Instant};

use ringfence_sys::darwin;
use rustix::process::{Pid, Signal};

use crate::channel::{Failure, Step};
use crate::{Limit, Limits, random_name};

const PATIENCE: Duration = Duration::from_secs(10);
/// A process that forks and exits may be missed by one listing.
const EMPTY_LISTINGS: u32 = 2;

pub struct Members([CString; 2]);

impl Members {
    pub fn new() -> Result<Self, Failure> {
        let name = || {
            CString::new(format!("ringfence.{}", random_name().step("make a name")?))
                .step("make a name")
        };
        Ok(Self([name()?, name()?]))
    }

    /// The name for the profile to allow.
    pub fn mark(&self) -> String {
        self.0[0].to_string_lossy().into_owned()
    }

    fn names(&self) -> [&CStr; 2] {
        [&self.0[0], &self.0[1]]
    }

    pub fn include(&self, pid: Pid) -> bool {
        darwin::tells_apart(pid, self.names())
    }

    pub fn exceed(&self, limits: Limits) -> Option<Limit> {
        let all = darwin::members(self.names()).ok()?;
        let (threads, bytes) = all.iter().fold((0, 0), |sum, one| {
            (sum.0 + one.threads, sum.1 + one.resident_bytes)
        });
        let over = |limit: Option<u64>, used| limit.is_some_and(|limit| used > limit);
        over(limits.pids, threads)
            .then_some(Limit::Pids)
            .or(over(limits.memory, bytes).then_some(Limit::Memory))
    }

    pub fn end(&self) -> Result<(), Failure> {
        let (start, mut empty) = (Instant::now(), 0);
        while empty < EMPTY_LISTINGS {
            if start.elapsed() > PATIENCE {
                return Err("some are still running, confined").step("end the command's processes");
            }
            let all = darwin::members(self.names()).step("list the command's processes")?;
            all.iter()
                .for_each(|one| _ = rustix::process::kill_process(one.pid, Signal::KILL));
            empty = if all.is_empty() { empty + 1 } else { 0 };
        }
        Ok(())
    }
}
