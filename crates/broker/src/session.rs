//! What an agent's calls share: the sandbox, the approval manager and the jobs.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use ringfence_approval::ApprovalManager;
use ringfence_base::{Error, lock};
use ringfence_policy::Shape;
use ringfence_run::{ApprovalSetup, RunContext};
use ringfence_sandbox::Options;
use serde_json::Value;
use tokio::io::{AsyncWriteExt, BufReader};
use tokio::net::UnixStream;
use tokio::sync::{SetOnce, mpsc};

use crate::BrokerOptions;
use crate::frames::{self, Frame, Task};
use crate::job::{Job, Work};
use crate::launcher::{SandboxSpawner, start_spawner};
use crate::sandbox::Sandbox;

const MAX_JOBS: usize = 128;
const ERRAND_TIME: Duration = Duration::from_secs(60);
/// How long the harness has to act on an interruption, before it gets the result.
const INTERRUPTION_TIME: Duration = Duration::from_secs(1);

pub struct Session {
    pub run_context: Arc<RunContext>,
    pub approvals: Arc<ApprovalManager>,
    pub spawner: SandboxSpawner,
    /// Set by [`Self::open`].
    shared: SetOnce<tokio::sync::Mutex<Arc<Sandbox>>>,
    /// The last number, and the jobs whose end the agent has not been told of.
    jobs: Mutex<(u64, BTreeMap<u64, Arc<Job>>)>,
    pub warn: fn(&str),
    /// Caps every command's time.
    pub longest: Option<Duration>,
    /// Whether the agent has the tool `request_permission`.
    pub takes_requests: bool,
    /// The names of the user's MCP servers.
    pub servers: Vec<String>,
    /// Whether the user's next prompt resets the circuit breaker. Until then, nothing runs.
    pub has_turns: bool,
    interrupt: Option<Box<dyn Fn() + Send + Sync>>,
}

impl Session {
    /// The process must have no other thread.
    pub fn start(
        run_context: &Arc<RunContext>,
        options: &Options,
        broker_options: BrokerOptions,
        warn: fn(&str),
    ) -> Result<Arc<Self>, Error> {
        let spawner = start_spawner(run_context, options, &broker_options)?;
        let has_turns = broker_options.prompter.is_some();
        let setup = ApprovalSetup {
            prompter: broker_options.prompter,
            consult: broker_options.consult,
            mask: Some(&broker_options.mask),
            serves_calls: true,
        };
        Ok(Arc::new(Self {
            run_context: run_context.clone(),
            approvals: setup.start(run_context, options)?,
            spawner,
            shared: SetOnce::new(),
            jobs: Mutex::default(),
            warn,
            longest: options.limits.timeout,
            takes_requests: !broker_options.lacks_our_tools,
            servers: broker_options
                .servers
                .into_iter()
                .map(|server| server.name)
                .collect(),
            has_turns,
            interrupt: broker_options.interrupt,
        }))
    }

    /// Starts the shared sandbox. Until then, every job waits.
    pub fn open(&self) -> Result<(), Error> {
        let sandbox = Sandbox::start(self, Shape::Usual)?;
        for notice in sandbox.plan().notices {
            (self.warn)(&notice);
        }
        let _ = self.shared.set(Arc::new(sandbox).into());
        Ok(())
    }

    pub fn record(&self, event: &str, fields: Value) {
        self.run_context
            .audit
            .record_or_warn(event, fields, self.warn);
    }

    async fn start_sandbox(self: &Arc<Self>, shape: Shape) -> Result<Arc<Sandbox>, Error> {
        let session = self.clone();
        let started = tokio::task::spawn_blocking(move || Sandbox::start(&session, shape));
        started
            .await
            .map_err(|error| Error::new(error.to_string()))?
            .map(Arc::new)
    }

    /// The shared sandbox, started again if it has ended; or one for a single command with full access.
    pub async fn sandbox(self: &Arc<Self>, full_access: bool) -> Result<Arc<Sandbox>, Error> {
        let shared = self.shared.wait().await;
        if full_access {
            return self.start_sandbox(Shape::FullAccess).await;
        }
        let mut shared = shared.lock().await;
        if shared.has_ended() {
            *shared = self.start_sandbox(Shape::Usual).await?;
        }
        Ok(shared.clone())
    }

    /// Whether approvals are possible, but not for a running sandbox's files.
    pub async fn lacks_gate(&self) -> bool {
        self.run_context.policy.pauses && !self.shared.wait().await.lock().await.plan().has_gate
    }

    pub async fn end_sandbox(&self) {
        let shared = self.shared.wait().await.lock().await.clone();
        shared.end();
        let _ = tokio::task::spawn_blocking(move || shared.await_end()).await;
    }

    pub fn start_job(
        self: &Arc<Self>,
        work: Work,
        tap: Option<mpsc::Sender<Frame>>,
    ) -> Result<Arc<Job>, String> {
        let (last, jobs) = &mut *lock(&self.jobs);
        if jobs.len() >= MAX_JOBS {
            let oldest = jobs
                .values()
                .find(|job| job.is_over())
                .map(|job| job.number);
            jobs.remove(
                &oldest.ok_or_else(|| format!("{MAX_JOBS} jobs are running; `stop` one first"))?,
            );
        }
        *last += 1;
        Ok(jobs
            .entry(*last)
            .or_insert(Job::start(self, *last, work, tap))
            .clone())
    }

    /// Hands the executor a task that is not the model's doing, and so is neither screened nor logged.
    pub async fn dispatch(self: &Arc<Self>, task: &Task) -> std::io::Result<UnixStream> {
        let sandbox = self
            .sandbox(false)
            .await
            .map_err(|error| std::io::Error::other(error.message().to_owned()))?;
        let mut executor = UnixStream::from_std(sandbox.connect()?)?;
        executor
            .write_all(&frames::frame(frames::TASK, &serde_json::to_vec(task)?))
            .await?;
        Ok(executor)
    }

    /// The output of a dispatched task.
    pub async fn errand(self: &Arc<Self>, task: &Task) -> std::io::Result<Vec<u8>> {
        let run = async {
            let (mut executor, mut output) =
                (BufReader::new(self.dispatch(task).await?), Vec::new());
            loop {
                match frames::receive(&mut executor, frames::MAX_TO_BROKER).await? {
                    (frames::OUTPUT, bytes) if output.len() < frames::MAX_TO_EXECUTOR => {
                        output.extend(bytes)
                    }
                    (frames::EXITED, _) => return Ok(output),
                    _ => return Err(std::io::ErrorKind::InvalidData.into()),
                }
            }
        };
        tokio::time::timeout(ERRAND_TIME, run).await?
    }

    /// To be called before the model gets a result.
    pub async fn heed_breaker(&self) {
        if let Some(interrupt) = self
            .interrupt
            .as_ref()
            .filter(|_| self.approvals.is_tripped())
        {
            interrupt();
            tokio::time::sleep(INTERRUPTION_TIME).await;
        }
    }

    pub fn job(&self, number: u64) -> Result<Arc<Job>, String> {
        lock(&self.jobs)
            .1
            .get(&number)
            .cloned()
            .ok_or_else(|| format!("there is no job {number}, or its end has been reported"))
    }

    pub fn forget(&self, job: &Job) {
        lock(&self.jobs).1.remove(&job.number);
    }

    /// Ends every process, and logs the last denials.
    pub async fn end(&self) {
        lock(&self.jobs).1.values().for_each(|job| job.stop());
        let Some(shared) = self.shared.get() else {
            return;
        };
        let shared = shared.lock().await;
        shared.end();
        shared.await_end();
        self.approvals.settle();
        shared.take_denials();
    }
}
