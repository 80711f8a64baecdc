//! Keeps the command to its own processes and System V objects where no namespace does.

use std::collections::HashSet;
use std::path::Path;
use std::sync::Mutex;

use ringfence_sys::ipc::{self, Family};
use ringfence_sys::libc;
use rustix::io::Errno;
use rustix::process::Pid;

use super::calls::Whom;
use super::{Reply, Request, Result, Stop, lock};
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

#[derive(Default)]
pub struct IpcObjects(Mutex<HashSet<(Family, i32)>>);

impl IpcObjects {
    pub fn segments(&self) -> HashSet<i32> {
        lock(&self.0)
            .iter()
            .filter(|(family, _)| *family == Family::Memory)
            .map(|&(_, id)| id)
            .collect()
    }

    pub fn clean_up(&self) {
        lock(&self.0)
            .iter()
            .for_each(|&(family, id)| _ = ipc::remove(family, id));
    }
}

/// The process that a path under `/proc` is about.
pub fn process_in(path: &Path) -> Option<Pid> {
    let name = path.strip_prefix("/proc").ok()?.iter().next()?.to_str()?;
    Pid::from_raw(name.parse::<u32>().ok()?.try_into().ok()?)
}

fn is_inside(pid: Pid) -> bool {
    Process::of(pid).is_some_and(Process::is_our_descendant)
}

impl Request<'_> {
    /// The kernel would show the gate all of its own entries, so it never opens those for a caller.
    pub(super) fn check_process_entry(&self, path: &Path) -> Result<()> {
        let Some(pid) = process_in(path).filter(|&pid| pid != self.call.thread) else {
            return Ok(());
        };
        let is_among = |entries: &[&str]| {
            path.iter().count() == 4 && entries.iter().any(|entry| path.ends_with(entry))
        };
        let allowed = if self.gate.duties.isolation {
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

    /// The target is a number in a register, so the call can be let through once it is judged.
    pub(super) fn reach(&self, whom: Whom) -> Result<Reply> {
        let inside = match whom {
            Whom::Process(..=0) => true,
            Whom::Process(pid) => {
                let process = Pid::from_raw(pid).and_then(Process::of);
                process.ok_or(Errno::SRCH)?.is_our_descendant()
            }
            Whom::Group(group) => {
                let group = if group == 0 {
                    Process::of(self.call.thread).ok_or(Errno::SRCH)?.group
                } else {
                    group
                };
                let members = || descendants().iter().any(|process| process.group == group);
                // Groups do not span sessions, so one member inside puts them all inside, init's aside.
                let inside = group > 0
                    && group != ringfence_sys::process::own_group()
                    && (Pid::from_raw(group).is_some_and(is_inside) || members());
                if let Some(group) =
                    Pid::from_raw(group.max(0)).filter(|group| !inside && !group.is_init())
                {
                    rustix::process::test_kill_process_group(group)?;
                }
                inside
            }
            Whom::Everyone => false,
        };
        if inside {
            return Ok(Reply::Continue);
        }
        let target = match whom {
            Whom::Process(pid) => format!("process {pid}"),
            Whom::Group(group) => format!("process group {group}"),
            Whom::Everyone => "every process".to_owned(),
        };
        Err(self.refuse_process(target))
    }

    pub(super) fn refuse_process(&self, target: String) -> Stop {
        self.refuse_other(
            "reach",
            target,
            "outside processes",
            None,
            false,
            Errno::PERM,
        )
    }

    pub(super) fn ipc_get(&self, family: Family, key: i32, size: u64, flags: i32) -> Result<Reply> {
        let mut objects = lock(&self.gate.ipc.0);
        if key == libc::IPC_PRIVATE || flags & libc::IPC_CREAT != 0 {
            match ipc::get(family, key, size, flags | libc::IPC_EXCL) {
                Err(Errno::EXIST) if flags & libc::IPC_EXCL == 0 => {}
                made => {
                    objects.insert((family, made?));
                    return Ok(Reply::Value(made?.into()));
                }
            }
        }
        let id = ipc::get(family, key, size, flags & !libc::IPC_CREAT)?;
        drop(objects);
        self.ipc_use(family, id, false)
            .map(|_| Reply::Value(id.into()))
    }

    pub(super) fn ipc_use(&self, family: Family, id: i32, removes: bool) -> Result<Reply> {
        let mut objects = lock(&self.gate.ipc.0);
        if if removes {
            objects.remove(&(family, id))
        } else {
            objects.contains(&(family, id))
        } {
            return Ok(Reply::Continue);
        }
        Err(self.refuse_other(
            "use",
            format!("System V object {id}"),
            "the host's IPC objects",
            None,
            false,
            Errno::ACCESS,
        ))
    }
}
