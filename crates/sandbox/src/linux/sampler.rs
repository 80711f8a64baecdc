//! Enforces limits by measuring the command's processes at intervals, on hosts that delegate no cgroup. A command
//! can be over a limit for one interval.

use std::fs;
use std::time::Instant;

use rustix::process::{Resource, Rlimit};

use crate::channel::{Failure, Step};
use crate::limits::Limit;
use crate::linux::processes::{Process, descendants};
use crate::linux::shared_memory::{MemoryScope, SharedMemory};

/// Init and the gate's threads count toward `RLIMIT_NPROC` too.
const NPROC_SLACK: u64 = 16;
/// Measuring shared memory takes longer with each file and descriptor, so below the limit it gets a tenth of the time.
const SCAN_SPACING: u32 = 10;

/// The last measure of the shared memory, and when the next is due.
#[derive(Default)]
pub struct LastScan {
    bytes: u64,
    next: Option<Instant>,
}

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
    pub(super) fn set_nproc_limit(self) -> Result<(), Failure> {
        let Some(pids) = self.pids else { return Ok(()) };
        let current = rustix::process::getrlimit(Resource::Nproc)
            .current
            .unwrap_or(u64::MAX);
        let limit = Some(pids.saturating_add(NPROC_SLACK).min(current));
        rustix::process::setrlimit(
            Resource::Nproc,
            Rlimit {
                current: limit,
                maximum: limit,
            },
        )
        .step("limit processes")
    }

    /// `scope` is asked for only when the shared memory is measured.
    pub fn exceeded(self, last: &mut LastScan, scope: impl Fn() -> MemoryScope) -> Option<Limit> {
        if !self.is_needed() {
            return None;
        }
        let processes = descendants();
        let threads: u64 = processes.iter().map(|process| process.threads).sum();
        if self.pids.is_some_and(|limit| threads > limit) {
            return Some(Limit::Pids);
        }
        let limit = self.memory?;
        // This sum counts a shared page once for each process, so it only says when to look closer.
        let resident: u64 = processes.iter().map(resident).sum();
        let is_due = last.next.is_none_or(|next| Instant::now() >= next);
        if !is_due && resident + last.bytes <= limit {
            return None;
        }
        let start = Instant::now();
        let shared = SharedMemory::measure(&scope(), &processes);
        *last = LastScan {
            bytes: shared.bytes,
            next: Some(start + start.elapsed() * SCAN_SPACING),
        };
        if resident + shared.bytes <= limit {
            return None;
        }
        let mapped: u64 = processes
            .iter()
            .map(|process| proportional(process, &shared))
            .sum();
        if mapped + shared.bytes > limit {
            Some(Limit::Memory)
        } else {
            None
        }
    }
}

fn resident(process: &Process) -> u64 {
    process.resident_pages * rustix::param::page_size() as u64
}

/// The process's share of the pages that it has mapped, less those that `shared` has counted.
fn proportional(process: &Process, shared: &SharedMemory) -> u64 {
    // The kernel's own sum is much shorter to read.
    let file = if shared.bytes == 0 {
        "smaps_rollup"
    } else {
        "smaps"
    };
    let smaps = match fs::read(format!("/proc/{}/{file}", process.pid.as_raw_pid())) {
        Ok(smaps) => smaps,
        Err(_) => return Process::of(process.pid).as_ref().map_or(0, resident),
    };
    let mut total = 0;
    // Whether `shared` has counted the current mapping, and if so its `Pss`.
    let mut is_counted = false;
    let mut share = 0;
    for line in String::from_utf8_lossy(&smaps).lines() {
        let mut words = line.split_whitespace();
        let name = words.next().unwrap_or_default();
        let kilobytes = words.next().and_then(|word| word.parse().ok());
        match (name, kilobytes) {
            ("Pss:", Some(kilobytes)) if is_counted => share = kilobytes,
            ("Pss:", Some(kilobytes)) => total += kilobytes,
            // Pages that a private mapping has copied are not the file's.
            ("Anonymous:", Some(kilobytes)) if is_counted => total += u64::min(kilobytes, share),
            _ if !name.ends_with(':') => is_counted = shared.includes(line),
            _ => {}
        }
    }
    total * 1024
}
