//! What a job can be asked to do, and how it can end.

use std::sync::Arc;
use std::time::Duration;

use ringfence_approval::{Refusal, command_line};
use ringfence_base::text::escaped;
use ringfence_policy::grants::Resource;

use super::Job;
use crate::executor::fs;
use crate::frames::{Command, Task};

/// The status with which Ringfence reports a failure of its own.
const FAILURE_STATUS: u8 = 125;

/// What a tool call asks for.
pub enum Work {
    Command {
        command: Command,
        /// The words that are screened and shown, if `command` only wraps them.
        screened_argv: Option<Vec<String>>,
        full_access: bool,
        justification: Option<String>,
        timeout: Option<Duration>,
    },
    /// An operation on a file, which the executor carries out itself.
    File { task: Task, timeout: Duration },
    /// A request for access that the policy does not give.
    Permission {
        resource: Resource,
        justification: String,
    },
    /// Text for the standard input of another job.
    Input {
        to: Arc<Job>,
        text: String,
        close: bool,
    },
}

impl Work {
    /// One escaped line, for the audit log and the reviewer.
    pub fn title(&self) -> String {
        match self {
            Self::Command {
                command,
                screened_argv,
                ..
            } => command_line(screened_argv.as_ref().unwrap_or(&command.argv)),
            Self::File { task, .. } => title_of(task),
            Self::Permission { resource, .. } => format!("request_permission to {resource}"),
            Self::Input { to, .. } => format!("send_input to job {}", to.number),
        }
    }

    pub(super) fn command(&self) -> Option<&Command> {
        match self {
            Self::Command { command, .. } => Some(command),
            _ => None,
        }
    }
}

fn title_of(task: &Task) -> String {
    match task {
        Task::Fs { method, params } => {
            let path = fs::path_of(&params["path"]).unwrap_or_default();
            escaped(format!("{method} {path}"))
        }
        Task::Read { path, .. } => format!("read_file {}", escaped(path)),
        Task::Write { path, .. } => format!("write_file {}", escaped(path)),
        Task::Edit { path, .. } => format!("edit_file {}", escaped(path)),
        Task::List { path, .. } => format!("list_files {}", escaped(path)),
        Task::Command(_) | Task::Ports | Task::Connect(_) => "an internal task".to_owned(),
    }
}

/// How a job ended. The strings are words for the model.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum End {
    Exited(u8),
    /// Work other than a command has succeeded.
    Done,
    TimedOut,
    Stopped,
    Refused(String),
    Failed(String),
}

impl From<Refusal> for End {
    fn from(refusal: Refusal) -> Self {
        Self::Refused(refusal.to_string())
    }
}

impl End {
    /// The command's own status, if it exited.
    pub fn command_status(&self) -> Option<u8> {
        match *self {
            Self::Exited(status) => Some(status),
            _ => None,
        }
    }

    /// The status to give a harness, which knows only exit statuses.
    pub fn exit_status(&self) -> u8 {
        self.command_status().unwrap_or(FAILURE_STATUS)
    }

    /// The value of `status` in a tool's result, and of `outcome` in the audit log.
    pub fn name(&self) -> &'static str {
        match self {
            Self::Exited(_) => "exited",
            Self::Done => "done",
            Self::TimedOut => "timed-out",
            Self::Stopped => "stopped",
            Self::Refused(_) => "refused",
            Self::Failed(_) => "failed",
        }
    }
}
