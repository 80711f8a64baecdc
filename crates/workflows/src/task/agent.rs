//! The agent's step of a task: one turn of a harness, or one command.

use std::sync::Arc;
use std::time::Duration;

use ringfence_base::Error;
use ringfence_harness::{Choice, Reply, Role, RoleKind, Turn};
use ringfence_policy::CloneLayout;
use ringfence_policy::task::Work;
use ringfence_sandbox::{End, deferred_signals};

use super::command::{Command, masked};
use super::{Report, TaskRunner};
use crate::clone::{Checkout, CloneSpec};
use crate::prose::printable;
use crate::turn;

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(60 * 60);
const MAX_MESSAGE_BYTES: usize = 16 << 10;

pub enum Agent<'a> {
    Command { script: &'a str },
    Harness { role: Box<Role>, prompt: &'a str },
}

impl<'a> Agent<'a> {
    pub fn choose(spec: CloneSpec<'_>, work: &'a Work, choice: &Choice) -> Result<Self, Error> {
        match work {
            Work::Command(script) => Ok(Self::Command { script }),
            Work::Prompt(prompt) => {
                let role = Role::choose(
                    spec.run_context,
                    spec.options,
                    RoleKind::Implement,
                    choice,
                    spec.progress.step,
                )?;
                Ok(Self::Harness {
                    role: role.into(),
                    prompt,
                })
            }
        }
    }
}

impl TaskRunner<'_> {
    /// Notes in `report` how the agent ended. An agent that exits with a failure or runs out of time is no error.
    pub fn run_agent(
        &self,
        checkout: &Checkout<'_>,
        agent: Agent<'_>,
        report: &mut Report,
    ) -> Result<(), Error> {
        let layout = self.layout(checkout, &self.task.agent.network);
        let end = match agent {
            Agent::Command { script } => self.run_agent_command(script, layout)?,
            Agent::Harness { mut role, prompt } => {
                self.run_harness(&mut role, prompt, layout, report)?
            }
        };
        report.end = Some(end);
        Ok(())
    }

    fn agent_timeout(&self) -> Duration {
        self.spec
            .options
            .limits
            .timeout
            .or(self.task.agent.timeout)
            .unwrap_or(DEFAULT_TIMEOUT)
    }

    fn run_agent_command(&self, script: &str, layout: CloneLayout) -> Result<End, Error> {
        (self.spec.progress.step)("running the agent");
        let command = Command {
            spec: self.spec,
            run_context: &Arc::new(self.spec.run_context.for_clone(layout)?),
            script,
            timeout: self.agent_timeout(),
            may_request_access: true,
            scanner: &self.secrets.scanner,
        };
        command.run()
    }

    fn run_harness(
        &self,
        role: &mut Role,
        prompt: &str,
        layout: CloneLayout,
        report: &mut Report,
    ) -> Result<End, Error> {
        (self.spec.progress.step)(&format!("running {}", role.harness.title()));
        let request = Turn {
            instructions: include_str!("instructions.md").into(),
            prompt: prompt.into(),
            schema: None,
            timeout: self.agent_timeout(),
            progress: self.spec.progress.line,
        };
        let reply = turn::run(self.spec, role, layout, &request, &|| Ok(()));
        report.harness = Some(turn::describe(role));
        match reply? {
            Reply::TimedOut if deferred_signals::caught().is_some() => {
                Err(Error::new("the task was interrupted"))
            }
            Reply::TimedOut => Ok(End::TimedOut),
            Reply::Answer(answer) => {
                let start = &answer[..answer.floor_char_boundary(MAX_MESSAGE_BYTES)];
                let message = masked(&self.secrets.scanner, answer.as_bytes(), || {
                    printable(start)
                });
                if !message.is_empty() {
                    report.message = Some(message);
                }
                Ok(End::Exited(0))
            }
        }
    }
}
