//! Keeps the command from reading, signalling or changing processes that are not its own: the gate's, and where
//! there is no PID namespace, the host's.

use std::path::Path;

use ringfence_policy::denials::Operation;
use rustix::io::Errno;
use rustix::process::Pid;

use crate::linux::gate::calls::ProcessTarget;
use crate::linux::gate::denials::OtherRefusal;
use crate::linux::gate::{Reply, Request, Result, Stop};
use crate::linux::processes::{Process, descendants};

/// What `ps` and container detection read. The rest of init's entries lead to its memory and files.
const HARMLESS_ENTRIES: [&str; 7] = [
    "stat",
    "statm",
    "status",
    "cmdline",
    "comm",
    "cgroup",
    "mountinfo",
];

/// What `ps -p` reads to tell that a process outside is alive. Its arguments may hold secrets, and stay closed.
const OUTSIDE_ENTRIES: [&str; 3] = ["stat", "status", "comm"];

/// The process that a path under `/proc` is about.
pub fn process_in(path: &Path) -> Option<Pid> {
    let name = path.strip_prefix("/proc").ok()?.iter().next()?.to_str()?;
    Pid::from_raw(name.parse::<u32>().ok()?.try_into().ok()?)
}

fn is_inside(pid: Pid) -> bool {
    Process::of(pid).is_some_and(Process::is_our_descendant)
}

/// Groups do not span sessions, so if one member is the command's, all are. Init's own group never counts.
fn is_group_inside(group: i32) -> Result<bool, Errno> {
    let Some(leader) = Pid::from_raw(group.max(0)) else {
        return Ok(false);
    };
    if group != ringfence_sys::process::own_group()
        && (is_inside(leader) || descendants().iter().any(|process| process.group == group))
    {
        return Ok(true);
    }
    // A group that does not exist gets the kernel's error, and no denial. To `kill`, group 1 is every process.
    if !leader.is_init() {
        rustix::process::test_kill_process_group(leader)?;
    }
    Ok(false)
}

impl Request<'_> {
    /// For a path under `/proc`. The kernel lets a process open all of its own entries, such as `mem`, so the gate must
    /// not open its own for a caller.
    pub fn check_process_entry(&self, path: &Path) -> Result<()> {
        let Some(pid) = process_in(path).filter(|&pid| pid != self.call.thread) else {
            return Ok(());
        };
        let is_among = |entries: &[&str]| {
            path.iter().count() == 4 && entries.iter().any(|entry| path.ends_with(entry))
        };
        let allowed = if self.gate.config.emulates_namespaces {
            // `ps` opens the directory first. Each entry that is then opened through it comes here too.
            path.iter().count() == 3 || is_among(&OUTSIDE_ENTRIES) || is_inside(pid)
        } else {
            let is_gate = rustix::fs::stat(format!("/proc/self/task/{}", pid.as_raw_pid())).err()
                != Some(Errno::NOENT);
            !is_gate || is_among(&HARMLESS_ENTRIES)
        };
        if allowed {
            Ok(())
        } else {
            Err(Errno::ACCESS.into())
        }
    }

    /// The target is a number in a register, which cannot change after the check, so the kernel may make the call.
    pub fn act_on_process(&self, target: ProcessTarget) -> Result<Reply> {
        let is_inside = match target {
            // Zero means the caller, and the kernel refuses a negative id.
            ProcessTarget::Process(..=0) => true,
            ProcessTarget::Process(pid) => {
                let process = Pid::from_raw(pid).and_then(Process::of);
                process.ok_or(Errno::SRCH)?.is_our_descendant()
            }
            ProcessTarget::Group(0) => {
                is_group_inside(Process::of(self.call.thread).ok_or(Errno::SRCH)?.group)?
            }
            ProcessTarget::Group(group) => is_group_inside(group)?,
            ProcessTarget::Everyone => false,
        };
        if is_inside {
            return Ok(Reply::Continue);
        }
        let what = match target {
            ProcessTarget::Process(pid) => format!("process {pid}"),
            ProcessTarget::Group(group) => format!("process group {group}"),
            ProcessTarget::Everyone => "every process".to_owned(),
        };
        Err(self.refuse_process(what))
    }

    pub fn refuse_process(&self, what: String) -> Stop {
        self.refuse_other(OtherRefusal {
            operation: Operation::Reach,
            what,
            rule: "outside processes",
            remedy: None,
            is_routine: false,
            errno: Errno::PERM,
        })
    }
}
