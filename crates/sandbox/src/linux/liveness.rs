//! The launcher's answers to the gate's questions about processes outside the sandbox. It delivers no signal.

use std::fs;
use std::os::unix::fs::MetadataExt;

use rustix::io::Errno;
use rustix::process::Pid;

use super::pid_range;
use super::processes::{self, Process};
use crate::channel::ProcessQuery;

/// What the system call would return outside the sandbox, or its error number.
pub type Answer = Result<i64, i32>;

pub fn answer(query: ProcessQuery, id: i32) -> Answer {
    let Some(id) = Pid::from_raw(id.max(0)) else {
        return Err(Errno::SRCH.raw_os_error());
    };
    let mut result = ask_kernel(query, id);
    if result == Err(Errno::SRCH)
        && let Some(pid) = in_another_sandbox(id)
    {
        result = ask_kernel(query, pid);
    }
    result.map_err(Errno::raw_os_error)
}

/// Asks about `id` in the PID namespace of the calling process.
pub fn ask_kernel(query: ProcessQuery, id: Pid) -> Result<i64, Errno> {
    let process = || Process::of(id).ok_or(Errno::SRCH);
    match query {
        ProcessQuery::Exists => rustix::process::test_kill_process(id).map(|()| 0),
        // The kernel would take -1 to mean every process.
        ProcessQuery::GroupExists if id.is_init() => Err(Errno::SRCH),
        ProcessQuery::GroupExists => rustix::process::test_kill_process_group(id).map(|()| 0),
        ProcessQuery::Group => Ok(process()?.group.into()),
        ProcessQuery::Session => Ok(process()?.session.into()),
        // The system call avoids negative results in this way, and libc converts them back.
        ProcessQuery::Priority => {
            Ok(20 - i64::from(rustix::process::getpriority_process(Some(id))?))
        }
    }
}

/// Our id for the process that another of this user's sandboxes knows as `id`, and so wrote in its pid file.
fn in_another_sandbox(id: Pid) -> Option<Pid> {
    // Containers count from 1, so a low id would match their processes.
    if id.as_raw_pid().cast_unsigned() < pid_range::LOWEST_START {
        return None;
    }
    let user = rustix::process::geteuid().as_raw();
    let suffix = format!("\t{}", id.as_raw_pid());
    processes::ids().find(|pid| {
        let dir = format!("/proc/{}", pid.as_raw_pid());
        if !fs::metadata(&dir).is_ok_and(|metadata| metadata.uid() == user) {
            return false;
        }
        // This line lists its ids from the outermost namespace to the innermost.
        let status = fs::read(format!("{dir}/status")).unwrap_or_default();
        status
            .split(|&byte| byte == b'\n')
            .any(|line| line.starts_with(b"NSpid:") && line.ends_with(suffix.as_bytes()))
    })
}
