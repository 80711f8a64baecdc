//! Finds a sandbox's processes. Orphans go to launchd, not to init, so their parents tell nothing. But no process
//! can leave its profile, and only this sandbox's profile allows the first of two random Mach service names and
//! denies the second.

use std::ffi::{CStr, CString};
use std::time::{Duration, Instant};

use ringfence_sys::darwin;
use rustix::process::{Pid, Signal};

use crate::channel::{Failure, Step};
use crate::{Limit, Limits};

const KILL_TIMEOUT: Duration = Duration::from_secs(10);
/// A process that forks and exits may be missed by one listing.
const EMPTY_LISTINGS: u32 = 2;

pub struct SandboxProcesses([CString; 2]);

impl SandboxProcesses {
    pub fn new() -> Result<Self, Failure> {
        let name = || {
            CString::new(format!("ringfence.{}", ringfence_base::random::name()))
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

    pub fn contains(&self, pid: Pid) -> bool {
        darwin::is_marked(pid, self.names())
    }

    pub fn exceeded_limit(&self, limits: Limits) -> Option<Limit> {
        let all = darwin::marked_processes(self.names()).ok()?;
        let threads: u64 = all.iter().map(|process| process.threads).sum();
        let bytes: u64 = all.iter().map(|process| process.resident_bytes).sum();
        if limits.pids.is_some_and(|limit| threads > limit) {
            Some(Limit::Pids)
        } else if limits.memory.is_some_and(|limit| bytes > limit) {
            Some(Limit::Memory)
        } else {
            None
        }
    }

    /// Kills them all.
    pub fn end(&self) -> Result<(), Failure> {
        let start = Instant::now();
        let mut empty = 0;
        while empty < EMPTY_LISTINGS {
            if start.elapsed() > KILL_TIMEOUT {
                return Err("some are still running, confined").step("end the command's processes");
            }
            let all =
                darwin::marked_processes(self.names()).step("list the command's processes")?;
            for process in &all {
                let _ = rustix::process::kill_process(process.pid, Signal::KILL);
            }
            empty = if all.is_empty() { empty + 1 } else { 0 };
        }
        Ok(())
    }
}
