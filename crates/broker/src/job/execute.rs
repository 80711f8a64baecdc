//! Has the executor carry out work that has passed screening, and logs its start and end.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use ringfence_approval::ApprovalManager;
use ringfence_base::lock;
use serde_json::json;
use tokio::io::{AsyncRead, AsyncWriteExt, BufReader};
use tokio::net::UnixStream;
use tokio::net::unix::OwnedWriteHalf;
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep, timeout};

use super::{End, Job, JobState, POLL_INTERVAL};
use crate::frames::{self, Task};
use crate::sandbox::Sandbox;
use crate::session::Session;

/// How long the executor has to kill a command, before the whole sandbox is ended.
const KILL_TIME: Duration = Duration::from_secs(5);
/// How many bytes of the executor's error message are kept.
const MAX_MESSAGE: usize = 8192;

/// A task that has passed screening.
pub struct Execution {
    pub task: Task,
    pub title: String,
    pub timeout: Option<Duration>,
    /// Whether it gets a sandbox of its own, with full access.
    pub full_access: bool,
}

impl Execution {
    fn is_command(&self) -> bool {
        matches!(self.task, Task::Command(_))
    }
}

impl Job {
    pub(super) async fn execute(
        &self,
        session: &Arc<Session>,
        execution: Execution,
        inputs: mpsc::Receiver<Vec<u8>>,
    ) -> Result<End, End> {
        let approvals = &session.approvals;
        session.record(
            "launch",
            json!({ "job": self.number, "command": execution.title, "full_access": execution.full_access }),
        );
        let _running = approvals.begin_command(execution.title.clone());
        let sandbox = if execution.full_access {
            session.full_access_sandbox().await
        } else {
            session.shared_sandbox().await
        };
        let sandbox = sandbox.map_err(|error| End::Failed(error.message().to_owned()))?;
        *lock(&self.sandbox) = Some(sandbox.clone());
        self.state.send_replace(JobState::Running);

        let end = match self.run_in(&sandbox, approvals, &execution, inputs).await {
            Ok(End::Exited(_)) if !execution.is_command() => End::Done,
            Ok(end) => end,
            Err(_) => {
                let why = tokio::task::spawn_blocking(move || sandbox.await_end())
                    .await
                    .unwrap_or_default();
                End::Failed(format!(
                    "the sandbox has ended ({why}), and with it every process and /tmp. The next call starts a new one"
                ))
            }
        };
        self.collect_denials();
        session.record(
            "end",
            json!({ "job": self.number, "outcome": end.name(), "exit_status": end.command_status() }),
        );
        Ok(end)
    }

    /// An error means that the executor is gone, or cannot be relied on.
    async fn run_in(
        &self,
        sandbox: &Sandbox,
        approvals: &ApprovalManager,
        execution: &Execution,
        mut inputs: mpsc::Receiver<Vec<u8>>,
    ) -> io::Result<End> {
        let (reader, mut writer) = UnixStream::from_std(sandbox.connect()?)?.into_split();
        let mut finished = std::pin::pin!(self.receive_until_end(BufReader::new(reader)));
        let task = frames::frame(frames::TASK, &serde_json::to_vec(&execution.task)?);
        let end = tokio::select! {
            end = &mut finished => return end,
            end = self.stopped_or_timed_out(approvals, execution.timeout) => end,
            end = send_frames(&mut writer, task, &mut inputs) => end,
        };
        // This tells the executor to kill the command. A file tool that is paused for an approval cannot notice,
        // and ends by itself once its question is withdrawn.
        writer.shutdown().await?;
        if execution.is_command() {
            timeout(KILL_TIME, finished).await??;
        }
        Ok(end)
    }

    /// Time that is spent waiting for an approval does not count towards `limit`.
    async fn stopped_or_timed_out(
        &self,
        approvals: &ApprovalManager,
        limit: Option<Duration>,
    ) -> End {
        let mut used = Duration::ZERO;
        while self.is_wanted() {
            if limit.is_some_and(|limit| used >= limit) {
                return End::TimedOut;
            }
            let since = Instant::now();
            sleep(POLL_INTERVAL).await;
            if approvals.pending().is_none() {
                used += since.elapsed();
            }
        }
        End::Stopped
    }

    async fn receive_until_end(&self, mut executor: impl AsyncRead + Unpin) -> io::Result<End> {
        loop {
            let (tag, bytes) = frames::receive(&mut executor, frames::MAX_TO_BROKER).await?;
            match (tag, &bytes[..]) {
                (frames::OUTPUT | frames::ERRORS, _) => match &self.output_stream {
                    Some(stream) => drop(stream.send((tag, bytes)).await),
                    None => lock(&self.output).push(&bytes),
                },
                (frames::EXITED, &[status]) => return Ok(End::Exited(status)),
                (frames::FAILED, _) => {
                    let message = &bytes[..bytes.len().min(MAX_MESSAGE)];
                    return Ok(End::Failed(String::from_utf8_lossy(message).into()));
                }
                _ => return Err(io::ErrorKind::InvalidData.into()),
            }
        }
    }
}

/// Sends `first`, and then each of `inputs`. It never returns: if the executor is gone, the reading side says so.
async fn send_frames(
    executor: &mut OwnedWriteHalf,
    first: Vec<u8>,
    inputs: &mut mpsc::Receiver<Vec<u8>>,
) -> End {
    let mut next = Some(first);
    while let Some(bytes) = next {
        if executor.write_all(&bytes).await.is_err() {
            break;
        }
        next = inputs.recv().await;
    }
    std::future::pending().await
}
