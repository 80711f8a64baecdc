//! Finds and ends the processes of a command by asking `/proc`.

use std::fs;

use rustix::io::Errno;
use rustix::process::{Pid, Signal, WaitOptions, getpid};

/// More ancestors than this, and a process is not believed to be ours.
const MAX_DEPTH: usize = 4096;

/// The fields of `/proc/PID/stat` that Ringfence uses.
#[derive(Clone, Copy, Debug)]
pub struct Process {
    pub pid: Pid,
    pub parent: i32,
    pub group: i32,
    pub session: i32,
    /// The device number of its controlling terminal, or zero.
    pub terminal: u32,
    pub threads: u64,
    pub resident_pages: u64,
}

impl Process {
    pub fn of(pid: Pid) -> Option<Self> {
        let stat = fs::read(format!("/proc/{}/stat", pid.as_raw_pid())).ok()?;
        // The name in parentheses is the process's own choice, and may hold anything.
        let after_name = &stat[stat.iter().rposition(|&byte| byte == b')')? + 1..];
        let fields: Vec<&str> = str::from_utf8(after_name)
            .ok()?
            .split_whitespace()
            .collect();
        let number = |index: usize| fields.get(index)?.parse::<i64>().ok();
        Some(Self {
            pid,
            parent: number(1)? as i32,
            group: number(2)? as i32,
            session: number(3)? as i32,
            terminal: number(4)? as u32,
            threads: number(17)? as u64,
            resident_pages: number(21)? as u64,
        })
    }

    /// Init is a subreaper, so whatever the command starts stays its descendant.
    pub fn is_our_descendant(self) -> bool {
        let us = getpid().as_raw_pid();
        let line = std::iter::successors(Some(self), |process| {
            Self::of(Pid::from_raw(process.parent)?)
        });
        line.take(MAX_DEPTH).any(|process| process.parent == us)
    }
}

pub fn ids() -> impl Iterator<Item = Pid> {
    let entries = fs::read_dir("/proc").into_iter().flatten().flatten();
    entries.filter_map(|entry| Pid::from_raw(entry.file_name().to_str()?.parse().ok()?))
}

fn all() -> impl Iterator<Item = Process> {
    ids().filter_map(Process::of)
}

/// Every process below this one, parents first.
pub fn descendants() -> Vec<Process> {
    let mut others: Vec<Process> = all().collect();
    others.sort_by_key(|process| process.parent);
    let children = |parent: Pid| {
        let start = others.partition_point(|process| process.parent < parent.as_raw_pid());
        others[start..]
            .iter()
            .take_while(move |process| process.parent == parent.as_raw_pid())
            .copied()
    };
    let mut found: Vec<Process> = children(getpid()).collect();
    let mut next = 0;
    // `/proc` is not read atomically, so reused ids could form a cycle. The bound on the length ends it.
    while next < found.len() && found.len() <= others.len() {
        found.extend(children(found[next].pid));
        next += 1;
    }
    found
}

/// Kills and reaps the children for which `is_exempt` is false, and then those that this orphans.
///
/// Only children are signalled, with their groups: the id of an unreaped child cannot pass to another process.
pub fn end_children(is_exempt: impl Fn(&Process) -> bool) {
    let own_pid = getpid().as_raw_pid();
    let own_group = ringfence_sys::process::own_group();
    loop {
        if let Err(Errno::CHILD) = rustix::process::wait(WaitOptions::NOHANG) {
            return;
        }
        let mut killed = Vec::new();
        for child in all().filter(|process| process.parent == own_pid && !is_exempt(process)) {
            // To `kill`, group 1 would mean every process.
            if let Some(group) = Pid::from_raw(child.group.max(0))
                && child.group != own_group
                && !group.is_init()
            {
                let _ = rustix::process::kill_process_group(group, Signal::KILL);
            }
            if rustix::process::kill_process(child.pid, Signal::KILL).is_ok() {
                killed.push(child.pid);
            }
        }
        if killed.is_empty() {
            return;
        }
        for child in killed {
            // Not a blocking wait: a traced child is reported to its tracer first, which dies next round.
            let _ = rustix::process::waitpid(Some(child), WaitOptions::NOHANG);
        }
    }
}

/// Kills and reaps every other process of the PID namespace that we are the first process of.
pub fn end_namespace() {
    if getpid().is_init() {
        // Group 1 is spelled -1, which means everyone in the namespace but the caller.
        let _ = rustix::process::kill_process_group(Pid::INIT, Signal::KILL);
        while !rustix::process::wait(WaitOptions::empty()).is_err_and(|errno| errno == Errno::CHILD)
        {
        }
    }
}
