//! Finds and ends the processes of a command by asking `/proc`.

use std::fs;

use rustix::io::Errno;
use rustix::process::{Pid, Signal, WaitOptions, getpid};

/// More ancestors than this, and a process is not believed to be ours.
const MAX_DEPTH: usize = 4096;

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
    while let Some(parent) = found
        .get(next)
        .map(|process| process.pid)
        .filter(|_| found.len() <= others.len())
    {
        found.extend(children(parent));
        next += 1;
    }
    found
}

/// Kills and reaps the children that are not `spared`, and then those that this orphans.
///
/// Only children are signalled, with their groups: an unreaped child's id cannot pass to a stranger.
pub fn end_children(spared: impl Fn(&Process) -> bool) {
    let (us, our_group) = (getpid().as_raw_pid(), ringfence_sys::process::own_group());
    loop {
        if rustix::process::wait(WaitOptions::NOHANG).is_err_and(|errno| errno == Errno::CHILD) {
            return;
        }
        let children = all().filter(|process| process.parent == us && !spared(process));
        let killed: Vec<Process> = children
            .filter(|child| {
                if let Some(group) = Pid::from_raw(child.group.max(0))
                    .filter(|group| child.group != our_group && !group.is_init())
                {
                    let _ = rustix::process::kill_process_group(group, Signal::KILL);
                }
                rustix::process::kill_process(child.pid, Signal::KILL).is_ok()
            })
            .collect();
        if killed.is_empty() {
            return;
        }
        for child in killed {
            // Not a blocking wait: a traced child is reported to its tracer first, which dies next round.
            let _ = rustix::process::waitpid(Some(child.pid), WaitOptions::NOHANG);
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
