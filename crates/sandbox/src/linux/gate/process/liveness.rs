//! Gives the true answer to a command that asks whether a process outside is alive.
//!
//! A PID namespace makes such a process look gone, and Landlock makes it look like another user's. Programs take
//! either for a stale pid file, and start a second server on the first one's data. So the launcher is asked.

use std::fs;

use rustix::io::Errno;
use rustix::process::Pid;

use crate::channel::{Message, ProcessQuery};
use crate::linux::gate::calls::PidPurpose;
use crate::linux::gate::{Reply, Request, Result};
use crate::linux::liveness::{Answer, ask_kernel};

impl Request<'_> {
    /// The call has no effect, so the kernel may make it whatever `id` has come to mean.
    pub fn query_process(&self, query: ProcessQuery, id: i32) -> Result<Reply> {
        let Some(pid) = Pid::from_raw(id.max(0)) else {
            return Ok(Reply::Continue);
        };
        // The command may not signal init, but may know that its parent is alive.
        if query == ProcessQuery::Exists && pid == rustix::process::getpid() {
            return Ok(Reply::Value(0));
        }
        if self.kernel_answers(query, pid) {
            return Ok(Reply::Continue);
        }
        Ok(Reply::Value(self.ask_launcher(query, pid)?))
    }

    /// For a signal, or a pidfd, that only a process inside can be the target of. A process outside gets `EPERM`
    /// in place of the namespace's `ESRCH`. Go then checks the process by its id.
    pub fn refuse_if_outside(&self, id: i32, purpose: PidPurpose) -> Result<Reply> {
        let Some(pid) = Pid::from_raw(id.max(0)) else {
            return Ok(Reply::Continue);
        };
        if self.kernel_answers(ProcessQuery::Exists, pid) {
            return Ok(Reply::Continue);
        }
        match self.ask_launcher(ProcessQuery::Exists, pid) {
            Ok(_) | Err(Errno::PERM) if purpose == PidPurpose::Signal => {
                Err(self.refuse_process(format!("process {id}")))
            }
            Ok(_) => Err(Errno::PERM.into()),
            Err(errno) => Err(errno.into()),
        }
    }

    /// Signal 0, sent through a pidfd.
    pub fn query_pidfd(&self, fd: i32) -> Result<Reply> {
        let info = fs::read_to_string(format!(
            "/proc/{}/fdinfo/{fd}",
            self.call.thread.as_raw_pid()
        ));
        let info = info.unwrap_or_default();
        match info
            .lines()
            .find_map(|line| line.strip_prefix("Pid:")?.trim().parse().ok())
        {
            Some(pid) => self.query_process(ProcessQuery::Exists, pid),
            // It is no pidfd, for which the kernel has the right error.
            None => Ok(Reply::Continue),
        }
    }

    /// Whether the kernel's answer inside the sandbox is the true one.
    fn kernel_answers(&self, query: ProcessQuery, pid: Pid) -> bool {
        ask_kernel(query, pid).is_ok() || self.gate.config.pids.was_used_inside(pid.as_raw_pid())
    }

    fn ask_launcher(&self, query: ProcessQuery, pid: Pid) -> Result<i64, Errno> {
        let question = Message::Process(query, pid.as_raw_pid());
        match self
            .gate
            .launcher
            .channel
            .ask::<Answer>(&question, &|| self.is_waiting())
        {
            Some((answer, _)) => answer.map_err(Errno::from_raw_os_error),
            // Not `ESRCH` or `EPERM`, which would pass for an answer.
            None => Err(Errno::AGAIN),
        }
    }
}
