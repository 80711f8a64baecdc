//! Gives the true answer to a command that asks whether a process outside is alive.
//!
//! A PID namespace makes such a process look gone, and Landlock makes it look like another user's. Programs take
//! either for a stale pid file, and start a second server on the first one's data. So the launcher is asked.

use std::fs;

use rustix::io::Errno;
use rustix::process::Pid;

use super::{Reply, Request, Result};
use crate::channel::{Message, ProcessQuery};
use crate::linux::liveness::{Answer, ask_kernel};

impl Request<'_> {
    /// The call has no effect, so the kernel may make it whatever `id` has come to mean.
    pub(super) fn query_process(&self, query: ProcessQuery, id: i32) -> Result<Reply> {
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
    pub(super) fn refuse_if_outside(&self, id: i32, is_signal: bool) -> Result<Reply> {
        let Some(pid) = Pid::from_raw(id.max(0)) else {
            return Ok(Reply::Continue);
        };
        if self.kernel_answers(ProcessQuery::Exists, pid) {
            return Ok(Reply::Continue);
        }
        match self.ask_launcher(ProcessQuery::Exists, pid) {
            Ok(_) | Err(Errno::PERM) if is_signal => {
                Err(self.refuse_process(format!("process {id}")))
            }
            Ok(_) => Err(Errno::PERM.into()),
            Err(errno) => Err(errno.into()),
        }
    }

    /// Signal 0, sent through a pidfd.
    pub(super) fn query_pidfd(&self, fd: i32) -> Result<Reply> {
        let info = fs::read_to_string(format!(
            "/proc/{}/fdinfo/{fd}",
            self.call.thread.as_raw_pid()
        ));
        let pid = info.ok().and_then(|info| {
            info.lines()
                .find_map(|line| line.strip_prefix("Pid:")?.trim().parse().ok())
        });
        pid.map_or(Ok(Reply::Continue), |pid| {
            self.query_process(ProcessQuery::Exists, pid)
        })
    }

    fn kernel_answers(&self, query: ProcessQuery, pid: Pid) -> bool {
        ask_kernel(query, pid).is_ok() || self.gate.duties.pids.was_used_inside(pid.as_raw_pid())
    }

    fn ask_launcher(&self, query: ProcessQuery, pid: Pid) -> Result<i64, Errno> {
        let (question, is_wanted) = (Message::Process(query, pid.as_raw_pid()), || {
            self.gate.listener.is_waiting(self.call.id)
        });
        match self
            .gate
            .outside
            .launcher
            .ask::<Answer>(&question, &is_wanted)
        {
            Some((answer, _)) => answer.map_err(Errno::from_raw_os_error),
            // Not `ESRCH` or `EPERM`, which would pass for an answer.
            None => Err(Errno::AGAIN),
        }
    }
}
