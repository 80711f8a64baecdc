//! What an agent's calls share: the sandbox, the approval manager and the jobs.

use std::collections::BTreeMap;
use std::io;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use ringfence_approval::ApprovalManager;
use ringfence_base::{Error, lock};
use ringfence_policy::PolicyVariant;
use ringfence_policy::approvals::Category;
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
const INTERNAL_TASK_TIME: Duration = Duration::from_secs(60);
/// How long the harness has to act on an interruption, before it gets the result.
const INTERRUPTION_TIME: Duration = Duration::from_secs(1);

#[derive(Default)]
struct Jobs {
    last_number: u64,
    /// The jobs whose end the agent has not been told of, by number.
    unreported: BTreeMap<u64, Arc<Job>>,
}

/// The state of one broker, for as long as its agent runs.
pub struct Session {
    pub run_context: Arc<RunContext>,
    pub approvals: Arc<ApprovalManager>,
    pub spawner: SandboxSpawner,
    /// The sandbox in which all calls run. It is set by [`Self::open`].
    shared: SetOnce<tokio::sync::Mutex<Arc<Sandbox>>>,
    jobs: Mutex<Jobs>,
    pub warn: fn(&str),
    /// Caps every command's time.
    pub max_timeout: Option<Duration>,
    /// Whether the agent has the tool `request_permission`.
    pub takes_requests: bool,
    /// The names of the user's MCP servers.
    pub servers: Vec<String>,
    /// Whether the user's next prompt resets the circuit breaker. Until then, nothing runs.
    pub has_turns: bool,
    /// Interrupts the harness's turn.
    interrupt: Option<Box<dyn Fn() + Send + Sync>>,
}

impl Session {
    /// The process must have no other thread.
    pub fn start(
        run_context: &Arc<RunContext>,
        options: &Options,
        mut broker_options: BrokerOptions,
        warn: fn(&str),
    ) -> Result<Arc<Self>, Error> {
        let has_turns = broker_options.prompter.is_some();
        let setup = ApprovalSetup {
            prompter: broker_options.prompter.take(),
            consult: broker_options.consult.take(),
            mask: Some(&broker_options.mask),
            runs_many_commands: true,
        };
        // A fork server inherits the sockets of those that were started before it. The reviewer's
        // checks are read-only, so their server comes first and never holds the socket of ours.
        let approvals = setup.start(run_context, options)?;
        let spawner = start_spawner(run_context, options, &broker_options)?;
        Ok(Arc::new(Self {
            run_context: run_context.clone(),
            approvals,
            spawner,
            shared: SetOnce::new(),
            jobs: Mutex::default(),
            warn,
            max_timeout: options.limits.timeout,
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
        let sandbox = Sandbox::start(self, PolicyVariant::Usual)?;
        for notice in sandbox.plan().notices {
            (self.warn)(&notice);
        }
        let _ = self.shared.set(Arc::new(sandbox).into());
        Ok(())
    }

    pub fn may_ask(&self, category: Category) -> bool {
        self.run_context
            .policy
            .approvals
            .policy
            .value
            .may_ask(category)
    }

    /// Writes to the audit log.
    pub fn record(&self, event: &str, fields: Value) {
        self.run_context
            .audit
            .record_or_warn(event, fields, self.warn);
    }

    async fn start_sandbox(
        self: &Arc<Self>,
        variant: PolicyVariant,
    ) -> Result<Arc<Sandbox>, Error> {
        let session = self.clone();
        let started = tokio::task::spawn_blocking(move || Sandbox::start(&session, variant));
        started
            .await
            .map_err(|error| Error::new(error.to_string()))?
            .map(Arc::new)
    }

    /// A new sandbox, for a single command with full access.
    pub async fn full_access_sandbox(self: &Arc<Self>) -> Result<Arc<Sandbox>, Error> {
        // Nothing may run before the session has been opened.
        self.shared.wait().await;
        self.start_sandbox(PolicyVariant::FullAccess).await
    }

    /// The shared sandbox, started again if it has ended.
    pub async fn shared_sandbox(self: &Arc<Self>) -> Result<Arc<Sandbox>, Error> {
        let mut shared = self.shared.wait().await.lock().await;
        if shared.has_ended() {
            *shared = self.start_sandbox(PolicyVariant::Usual).await?;
        }
        Ok(shared.clone())
    }

    /// Whether approvals are possible, but not for a running sandbox's files.
    pub async fn lacks_gate(&self) -> bool {
        self.run_context.policy.pauses && !self.shared.wait().await.lock().await.plan().has_gate
    }

    /// Ends the shared sandbox. The next job starts a new one.
    pub async fn end_sandbox(&self) {
        let shared = self.shared.wait().await.lock().await.clone();
        shared.end();
        let _ = tokio::task::spawn_blocking(move || shared.await_end()).await;
    }

    /// If there is an `output_stream`, it gets the job's output as it comes. An error is for the agent.
    pub fn start_job(
        self: &Arc<Self>,
        work: Work,
        output_stream: Option<mpsc::Sender<Frame>>,
    ) -> Result<Arc<Job>, String> {
        let mut jobs = lock(&self.jobs);
        if jobs.unreported.len() >= MAX_JOBS {
            let oldest_finished = jobs.unreported.values().find(|job| job.is_over());
            let Some(number) = oldest_finished.map(|job| job.number) else {
                return Err(format!("{MAX_JOBS} jobs are running; `stop` one first"));
            };
            jobs.unreported.remove(&number);
        }
        jobs.last_number += 1;
        let job = Job::start(self, jobs.last_number, work, output_stream);
        jobs.unreported.insert(job.number, job.clone());
        Ok(job)
    }

    /// Hands the executor a task that Ringfence itself needs done, and which is therefore neither screened nor logged.
    pub async fn dispatch(self: &Arc<Self>, task: &Task) -> io::Result<UnixStream> {
        let sandbox = self
            .shared_sandbox()
            .await
            .map_err(|error| io::Error::other(error.message().to_owned()))?;
        let mut executor = UnixStream::from_std(sandbox.connect()?)?;
        let frame = frames::frame(frames::TASK, &serde_json::to_vec(task)?);
        executor.write_all(&frame).await?;
        Ok(executor)
    }

    /// Dispatches `task`, and returns its output.
    pub async fn run_internal_task(self: &Arc<Self>, task: &Task) -> io::Result<Vec<u8>> {
        let run = async {
            let mut executor = BufReader::new(self.dispatch(task).await?);
            let mut output = Vec::new();
            loop {
                match frames::receive(&mut executor, frames::MAX_TO_BROKER).await? {
                    (frames::OUTPUT, bytes) if output.len() < frames::MAX_TO_EXECUTOR => {
                        output.extend(bytes)
                    }
                    (frames::EXITED, _) => return Ok(output),
                    _ => return Err(io::ErrorKind::InvalidData.into()),
                }
            }
        };
        tokio::time::timeout(INTERNAL_TASK_TIME, run).await?
    }

    /// Interrupts the harness if the reviewer's circuit breaker has tripped. Call it before the model gets a result.
    pub async fn interrupt_if_tripped(&self) {
        if let Some(interrupt) = &self.interrupt
            && self.approvals.is_tripped()
        {
            interrupt();
            tokio::time::sleep(INTERRUPTION_TIME).await;
        }
    }

    pub fn job(&self, number: u64) -> Result<Arc<Job>, String> {
        lock(&self.jobs)
            .unreported
            .get(&number)
            .cloned()
            .ok_or_else(|| format!("there is no job {number}, or its end has been reported"))
    }

    /// To be called once the agent has been told of the job's end.
    pub fn forget(&self, job: &Job) {
        lock(&self.jobs).unreported.remove(&job.number);
    }

    /// Ends every process, and logs the last denials.
    pub async fn end(&self) {
        for job in lock(&self.jobs).unreported.values() {
            job.stop();
        }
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
