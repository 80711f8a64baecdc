//! One piece of work, from its screening to its end. It goes on whether or not a tool call waits for it.
//!
//! `work` says what can be asked for. `screen` puts it before the approval manager, and `execute` hands what passes
//! to the executor in the sandbox.

mod execute;
mod screen;
mod work;

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use ringfence_approval::Call;
use ringfence_base::lock;
use ringfence_policy::denials::Record;
use tokio::sync::{mpsc, watch};

use self::execute::Execution;
pub use self::work::{End, Work};
use crate::frames::{self, Frame, Task};
use crate::output::Output;
use crate::sandbox::Sandbox;
use crate::session::Session;

/// Why every call is refused once the reviewer's circuit breaker has tripped.
pub const BREAKER_TRIPPED: &str =
    "Ringfence's reviewer has denied too many requests, so this turn is over";
/// How often a condition that gives no notification is polled.
pub const POLL_INTERVAL: Duration = Duration::from_millis(50);
const MAX_QUEUED_INPUTS: usize = 8;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum JobState {
    Screening,
    Running,
    Over(End),
}

impl JobState {
    pub fn is_over(&self) -> bool {
        matches!(self, Self::Over(_))
    }
}

/// A handle to work that runs as a task of its own.
pub struct Job {
    pub number: u64,
    pub state: watch::Sender<JobState>,
    /// The output that the agent has not been shown.
    pub output: Mutex<Output>,
    /// The denials that the agent has not been told of.
    pub denials: Record,
    pub takes_input: bool,
    pub has_terminal: bool,
    /// Set while the job runs.
    sandbox: Mutex<Option<Arc<Sandbox>>>,
    /// Takes encoded frames for the executor.
    input: mpsc::Sender<Vec<u8>>,
    stopping: AtomicBool,
    /// If set, it gets the output as it comes, in place of `output`.
    output_stream: Option<mpsc::Sender<Frame>>,
}

impl Job {
    pub fn start(
        session: &Arc<Session>,
        number: u64,
        work: Work,
        output_stream: Option<mpsc::Sender<Frame>>,
    ) -> Arc<Self> {
        let (input, inputs) = mpsc::channel(MAX_QUEUED_INPUTS);
        let job = Arc::new(Self {
            number,
            state: watch::Sender::new(JobState::Screening),
            output: Mutex::default(),
            denials: Record::default(),
            takes_input: work.command().is_some_and(|command| command.takes_input),
            has_terminal: work.command().is_some_and(|command| command.terminal),
            sandbox: Mutex::default(),
            input,
            stopping: AtomicBool::new(false),
            output_stream,
        });
        let session = session.clone();
        let running = job.clone();
        tokio::spawn(async move {
            let (Ok(end) | Err(end)) = running.run(&session, work, inputs).await;
            running.collect_denials();
            lock(&running.sandbox).take();
            running.state.send_replace(JobState::Over(end));
        });
        job
    }

    pub fn is_over(&self) -> bool {
        self.state.borrow().is_over()
    }

    /// Asks the job to end, and does not wait for that.
    pub fn stop(&self) {
        self.stopping.store(true, Ordering::SeqCst);
    }

    /// Sends a frame to the running command, unscreened.
    pub async fn feed(&self, tag: u8, bytes: &[u8]) {
        let _ = self.input.send(frames::frame(tag, bytes)).await;
    }

    /// Waits for the job's end.
    pub async fn ended(&self) -> End {
        let mut states = self.state.subscribe();
        let last = states.wait_for(JobState::is_over).await;
        match last.as_deref() {
            Ok(JobState::Over(end)) => end.clone(),
            _ => End::Stopped,
        }
    }

    /// Takes the sandbox's new denials. It cannot tell which job caused them, so they go to whichever asks next.
    pub fn collect_denials(&self) {
        let Some(sandbox) = lock(&self.sandbox).clone() else {
            return;
        };
        for denial in sandbox.take_denials() {
            self.denials.add(denial);
        }
    }

    fn is_wanted(&self) -> bool {
        !self.stopping.load(Ordering::SeqCst)
    }

    /// An `Err` is the end of work that could not be carried out.
    async fn run(
        self: &Arc<Self>,
        session: &Arc<Session>,
        work: Work,
        inputs: mpsc::Receiver<Vec<u8>>,
    ) -> Result<End, End> {
        let title = work.title();
        if session.has_turns && session.approvals.is_tripped() {
            return Err(End::Refused(BREAKER_TRIPPED.to_owned()));
        }
        let execution = match work {
            Work::Permission {
                resource,
                justification,
            } => {
                self.request_permission(session, resource, justification)
                    .await?;
                return Ok(End::Done);
            }
            Work::Input { to, text, close } => {
                self.screen_input(session, &text).await?;
                let mut bytes = frames::frame(frames::INPUT, text.as_bytes());
                if close {
                    bytes.extend(frames::frame(frames::END_OF_INPUT, &[]));
                }
                return match to.input.try_send(bytes) {
                    Ok(()) => Ok(End::Done),
                    Err(_) => Err(End::Failed(
                        "the job has ended, or is not reading".to_owned(),
                    )),
                };
            }
            Work::File { task, timeout } => {
                self.screen_file_task(session, &task).await?;
                Execution {
                    task,
                    title,
                    timeout: Some(timeout),
                    full_access: false,
                }
            }
            Work::Command {
                command,
                screened_argv,
                full_access,
                justification,
                timeout,
            } => {
                let argv = screened_argv.as_ref().unwrap_or(&command.argv);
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
                Execution {
                    task: Task::Command(command),
                    title,
                    timeout,
                    // If the policy gives full access anyway, the shared sandbox will do.
                    full_access: full_access && !session.run_context.policy.full_access,
                }
            }
        };
        self.execute(session, execution, inputs).await
    }
}
