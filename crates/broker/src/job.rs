//! One piece of work, from its screening to its end. It goes on whether or not a tool call waits for it.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use ringfence_approval::{ApprovalManager, Call, Refusal, command_line};
use ringfence_base::lock;
use ringfence_base::text::escaped;
use ringfence_policy::denials::Record;
use ringfence_policy::grants::Resource;
use serde_json::json;
use tokio::io::{AsyncRead, AsyncWriteExt, BufReader};
use tokio::net::UnixStream;
use tokio::sync::{mpsc, watch};
use tokio::time::{Instant, sleep, timeout};

use crate::executor::fs;
use crate::frames::{self, Command, Frame, Task};
use crate::output::Output;
use crate::sandbox::Sandbox;
use crate::session::Session;

pub const TRIPPED: &str = "Ringfence's reviewer has denied too many requests, so this turn is over";
pub const TICK: Duration = Duration::from_millis(50);
/// How long the executor has to kill a command, before the whole sandbox is ended.
const KILL_TIME: Duration = Duration::from_secs(5);
const MAX_QUEUED_INPUTS: usize = 8;
const MAX_MESSAGE: usize = 8192;

pub enum Work {
    Command {
        command: Command,
        /// What is screened and shown, if `command` only wraps it.
        meant: Option<Vec<String>>,
        full_access: bool,
        justification: Option<String>,
        timeout: Option<Duration>,
    },
    File {
        task: Task,
        timeout: Duration,
    },
    Permission {
        resource: Resource,
        justification: String,
    },
    Input {
        to: Arc<Job>,
        text: String,
        close: bool,
    },
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum End {
    Exited(u8),
    /// Anything but a command has succeeded.
    Done,
    TimedOut,
    Stopped,
    Refused(String),
    Failed(String),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum JobState {
    Screening,
    Running,
    Over(End),
}

pub struct Job {
    pub number: u64,
    pub stage: watch::Sender<JobState>,
    pub output: Mutex<Output>,
    /// Those that the agent has not been told of.
    pub denials: Record,
    pub takes_input: bool,
    pub has_terminal: bool,
    sandbox: Mutex<Option<Arc<Sandbox>>>,
    input: mpsc::Sender<Vec<u8>>,
    stopping: AtomicBool,
    /// Gets the output as it comes, in place of `output`.
    tap: Option<mpsc::Sender<Frame>>,
}

impl Work {
    /// Escaped.
    pub fn title(&self) -> String {
        match self {
            Self::Command { command, meant, .. } => {
                command_line(meant.as_ref().unwrap_or(&command.argv))
            }
            Self::File {
                task: Task::Fs { method, params },
                ..
            } => escaped(format!(
                "{method} {}",
                fs::path_of(&params["path"]).unwrap_or_default()
            )),
            Self::File {
                task: Task::Read { path, .. },
                ..
            } => format!("read_file {}", escaped(path)),
            Self::File {
                task: Task::Write { path, .. },
                ..
            } => format!("write_file {}", escaped(path)),
            Self::File {
                task: Task::Edit { path, .. },
                ..
            } => format!("edit_file {}", escaped(path)),
            Self::File {
                task: Task::List { path, .. },
                ..
            } => format!("list_files {}", escaped(path)),
            Self::File { .. } => "an errand".to_owned(),
            Self::Permission { resource, .. } => format!("request_permission to {resource}"),
            Self::Input { to, .. } => format!("send_input to job {}", to.number),
        }
    }
}

impl From<Refusal> for End {
    fn from(refusal: Refusal) -> Self {
        Self::Refused(refusal.to_string())
    }
}

impl End {
    /// For a harness, which knows only exit statuses.
    pub fn exit_status(&self) -> u8 {
        if let Self::Exited(status) = *self {
            status
        } else {
            125
        }
    }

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

impl Job {
    pub fn start(
        session: &Arc<Session>,
        number: u64,
        work: Work,
        tap: Option<mpsc::Sender<Frame>>,
    ) -> Arc<Self> {
        let (input, inputs) = mpsc::channel(MAX_QUEUED_INPUTS);
        let job = Arc::new(Self {
            number,
            stage: watch::Sender::new(JobState::Screening),
            output: Mutex::default(),
            denials: Record::default(),
            takes_input: matches!(
                work,
                Work::Command {
                    command: Command {
                        takes_input: true,
                        ..
                    },
                    ..
                }
            ),
            has_terminal: matches!(
                work,
                Work::Command {
                    command: Command { terminal: true, .. },
                    ..
                }
            ),
            sandbox: Mutex::default(),
            input,
            stopping: AtomicBool::new(false),
            tap,
        });
        let (session, running) = (session.clone(), job.clone());
        tokio::spawn(async move {
            let end = running
                .run(&session, work, inputs)
                .await
                .unwrap_or_else(|end| end);
            running.collect_denials();
            lock(&running.sandbox).take();
            running.stage.send_replace(JobState::Over(end));
        });
        job
    }

    pub fn is_over(&self) -> bool {
        matches!(*self.stage.borrow(), JobState::Over(_))
    }

    pub fn stop(&self) {
        self.stopping.store(true, Ordering::SeqCst);
    }

    /// Sends a frame to the running command, unscreened.
    pub async fn feed(&self, tag: u8, bytes: &[u8]) {
        let _ = self.input.send(frames::frame(tag, bytes)).await;
    }

    pub async fn ended(&self) -> End {
        match self
            .stage
            .subscribe()
            .wait_for(|stage| matches!(stage, JobState::Over(_)))
            .await
            .as_deref()
        {
            Ok(JobState::Over(end)) => end.clone(),
            _ => End::Stopped,
        }
    }

    fn is_wanted(&self) -> bool {
        !self.stopping.load(Ordering::SeqCst)
    }

    /// The sandbox cannot tell whose they are, so they go to whichever job looks next.
    pub fn collect_denials(&self) {
        let Some(sandbox) = lock(&self.sandbox).clone() else {
            return;
        };
        sandbox
            .take_denials()
            .into_iter()
            .for_each(|denial| self.denials.merge(denial));
    }

    /// Runs `ask` where it may block.
    async fn asking(
        self: &Arc<Self>,
        approvals: &Arc<ApprovalManager>,
        ask: impl FnOnce(&ApprovalManager, &dyn Fn() -> bool) -> Result<(), Refusal> + Send + 'static,
    ) -> Result<(), End> {
        let (job, approvals) = (self.clone(), approvals.clone());
        let answer =
            tokio::task::spawn_blocking(move || ask(&approvals, &|| job.is_wanted())).await;
        match answer.map_err(|error| End::Failed(error.to_string()))? {
            _ if !self.is_wanted() => Err(End::Stopped),
            answer => answer.map_err(End::from),
        }
    }

    async fn screen(
        self: &Arc<Self>,
        session: &Session,
        call: Call<'_>,
        cwd: Option<&str>,
        justification: Option<&str>,
    ) -> Result<(), End> {
        let approvals = &session.approvals;
        let start_dir = &session.run_context.policy.start_dir;
        let cwd = cwd.map_or_else(|| start_dir.clone(), |cwd| start_dir.join(cwd));
        match approvals
            .screen(call, &cwd.to_string_lossy(), justification)
            .map_err(End::from)?
        {
            Some(question) => {
                self.asking(approvals, move |approvals, is_wanted| {
                    approvals.decide(&question, is_wanted)
                })
                .await
            }
            None => Ok(()),
        }
    }

    async fn run(
        self: &Arc<Self>,
        session: &Arc<Session>,
        work: Work,
        inputs: mpsc::Receiver<Vec<u8>>,
    ) -> Result<End, End> {
        let (approvals, title) = (&session.approvals, work.title());
        if session.has_turns && approvals.is_tripped() {
            return Err(End::Refused(TRIPPED.to_owned()));
        }
        let (task, limit, full_access) = match work {
            Work::Permission {
                resource,
                justification,
            } => {
                // Without the gate, only a new sandbox can have more files, and only those that exist.
                let restarted =
                    !matches!(resource, Resource::Host(_)) && session.lacks_gate().await;
                if restarted && matches!(&resource, Resource::Write(path) if !path.exists()) {
                    return Err(End::Refused(
                        "on this host, only a path that exists can be granted".to_owned(),
                    ));
                }
                self.asking(approvals, move |approvals, is_wanted| {
                    approvals.request_permission(&resource, &justification, !restarted, is_wanted)
                })
                .await?;
                if restarted {
                    session.end_sandbox().await;
                }
                let note = if restarted {
                    ". The sandbox was restarted to apply it, which ended its processes and emptied /tmp"
                } else {
                    ""
                };
                lock(&self.output).push(format!("granted{note}").as_bytes());
                return Ok(End::Done);
            }
            Work::Input { to, text, close } => {
                if !text.is_empty() {
                    self.screen(session, Call::Input(&text), None, None).await?;
                }
                let end = if close {
                    frames::frame(frames::END_OF_INPUT, &[])
                } else {
                    Vec::new()
                };
                let sent = to
                    .input
                    .try_send([frames::frame(frames::INPUT, text.as_bytes()), end].concat());
                return sent
                    .map(|()| End::Done)
                    .map_err(|_| End::Failed("the job has ended, or is not reading".to_owned()));
            }
            Work::File { task, timeout } => {
                let change = match &task {
                    Task::Write { path, content } => Some((path.clone(), content.clone())),
                    Task::Edit { path, old, new, .. } => {
                        Some((path.clone(), format!("{old}\n[becomes]\n{new}")))
                    }
                    Task::Fs { method, params } => {
                        let content = fs::content_of(params)
                            .map(|bytes| String::from_utf8_lossy(&bytes).into());
                        let path = fs::path_of(&params["path"]).unwrap_or_default();
                        Some((path, content.unwrap_or_else(|_| format!("[{method}]"))))
                    }
                    _ => None,
                };
                if let Some((path, change)) = &change {
                    self.screen(session, Call::FileChange { path, change }, None, None)
                        .await?;
                }
                (task, Some(timeout), false)
            }
            Work::Command {
                command,
                meant,
                full_access,
                justification,
                timeout,
            } => {
                let argv = meant.as_ref().unwrap_or(&command.argv);
                let call = if full_access {
                    Call::FullAccess(argv)
                } else {
                    Call::Command(argv)
                };
                self.screen(
                    session,
                    call,
                    command.cwd.as_deref(),
                    justification.as_deref(),
                )
                .await?;
                (
                    Task::Command(command),
                    timeout,
                    full_access && !session.run_context.policy.full_access,
                )
            }
        };
        session.record(
            "launch",
            json!({ "job": self.number, "command": title, "full_access": full_access }),
        );
        let _running = approvals.begin_command(title);
        let sandbox = session
            .sandbox(full_access)
            .await
            .map_err(|error| End::Failed(error.message().to_owned()))?;
        *lock(&self.sandbox) = Some(sandbox.clone());
        self.stage.send_replace(JobState::Running);
        let end = match self
            .execute(approvals, &sandbox, &task, limit, inputs)
            .await
        {
            Ok(End::Exited(_)) if !matches!(task, Task::Command(_)) => End::Done,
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
        let status = if let End::Exited(status) = end {
            Some(status)
        } else {
            None
        };
        self.collect_denials();
        session.record(
            "end",
            json!({ "job": self.number, "outcome": end.name(), "exit_status": status }),
        );
        Ok(end)
    }

    /// An error means that the executor is gone, or cannot be relied on.
    async fn execute(
        &self,
        approvals: &ApprovalManager,
        sandbox: &Sandbox,
        task: &Task,
        limit: Option<Duration>,
        mut inputs: mpsc::Receiver<Vec<u8>>,
    ) -> std::io::Result<End> {
        let (reader, mut writer) = UnixStream::from_std(sandbox.connect()?)?.into_split();
        let mut finished = std::pin::pin!(self.listen(BufReader::new(reader)));
        let start = frames::frame(frames::TASK, &serde_json::to_vec(task)?);
        let feed = async {
            let mut next = Some(start);
            while let Some(bytes) = next {
                if writer.write_all(&bytes).await.is_err() {
                    break;
                }
                next = inputs.recv().await;
            }
            std::future::pending().await
        };
        // Time that is spent waiting for an answer does not count.
        let watch = async {
            let mut used = Duration::ZERO;
            while self.is_wanted() && limit.is_none_or(|limit| used < limit) {
                let since = Instant::now();
                sleep(TICK).await;
                used += if approvals.pending().is_some() {
                    Duration::ZERO
                } else {
                    since.elapsed()
                };
            }
            if self.is_wanted() {
                End::TimedOut
            } else {
                End::Stopped
            }
        };
        let end = tokio::select! {
            end = &mut finished => return end,
            end = watch => end,
            end = feed => end,
        };
        // A file tool that is paused cannot hear this, and ends by itself once its question is withdrawn.
        writer.shutdown().await?;
        if matches!(task, Task::Command(_)) {
            timeout(KILL_TIME, finished).await??;
        }
        Ok(end)
    }

    async fn listen(&self, mut executor: impl AsyncRead + Unpin) -> std::io::Result<End> {
        loop {
            let (tag, bytes) = frames::receive(&mut executor, frames::MAX_TO_BROKER).await?;
            match (tag, &bytes[..]) {
                (frames::OUTPUT | frames::ERRORS, _) => match &self.tap {
                    Some(tap) => drop(tap.send((tag, bytes)).await),
                    None => lock(&self.output).push(&bytes),
                },
                (frames::EXITED, &[status]) => return Ok(End::Exited(status)),
                (frames::FAILED, _) => {
                    return Ok(End::Failed(
                        String::from_utf8_lossy(&bytes[..bytes.len().min(MAX_MESSAGE)]).into(),
                    ));
                }
                _ => return Err(std::io::ErrorKind::InvalidData.into()),
            }
        }
    }
}
