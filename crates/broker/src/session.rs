//! What an agent's calls share: the sandbox, the desk and the jobs.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};

use ringfence_approval::{Desk, Setup, Staff, lock};
use ringfence_policy::{Error, Shape};
use ringfence_sandbox::Options;
use serde_json::Value;

use crate::job::{Job, Work};
use crate::nursery::Nursery;
use crate::sandbox::Sandbox;

const MAX_JOBS: usize = 128;

pub struct Session {
    pub desk: Arc<Desk>,
    nursery: Arc<Nursery>,
    shared: tokio::sync::Mutex<Arc<Sandbox>>,
    /// The last number, and the jobs whose end the agent has not been told of.
    jobs: Mutex<(u64, BTreeMap<u64, Arc<Job>>)>,
    warn: fn(&str),
    has_warned: AtomicBool,
}

impl Session {
    /// The process must have no other thread.
    pub fn start(setup: &Arc<Setup>, options: &Options, warn: fn(&str)) -> Result<Arc<Self>, Error> {
        let nursery = Nursery::start(setup, options)?;
        let desk =
            crate::desk_with(
                setup,
                Staff { serves_calls: true, ..Staff::default() },
                || Ok(nursery.clone()),
            )?;
        let sandbox = Sandbox::start(&nursery, &desk, Shape::Usual)?;
        sandbox.notices().iter().for_each(|notice| warn(notice));
        let shared = Arc::new(sandbox).into();
        Ok(Arc::new(Self {
            desk,
            nursery,
            shared,
            jobs: Mutex::default(),
            warn,
            has_warned: AtomicBool::new(false),
        }))
    }

    pub fn record(&self, event: &str, fields: Value) {
        if let Err(error) = self.desk.setup.audit.record(event, fields)
            && !self.has_warned.swap(true, Ordering::Relaxed)
        {
            (self.warn)(error.message());
        }
    }

    async fn start_sandbox(self: &Arc<Self>, shape: Shape) -> Result<Arc<Sandbox>, Error> {
        let session = self.clone();
        let started =
            tokio::task::spawn_blocking(move || Sandbox::start(&session.nursery, &session.desk, shape));
        started.await.map_err(|error| Error::new(error.to_string()))?.map(Arc::new)
    }

    /// The shared sandbox, started again if it has ended; or one for a single command with full access.
    pub async fn sandbox(self: &Arc<Self>, full_access: bool) -> Result<Arc<Sandbox>, Error> {
        if full_access {
            return self.start_sandbox(Shape::FullAccess).await;
        }
        let mut shared = self.shared.lock().await;
        if shared.has_ended() {
            *shared = self.start_sandbox(Shape::Usual).await?;
        }
        Ok(shared.clone())
    }

    /// Whether approvals are possible, but not for a running sandbox's files.
    pub async fn lacks_gate(&self) -> bool {
        self.desk.setup.policy.pauses && !self.shared.lock().await.has_gate()
    }

    pub async fn end_sandbox(&self) {
        let shared = self.shared.lock().await.clone();
        shared.end();
        let _ = tokio::task::spawn_blocking(move || shared.await_end()).await;
    }

    pub fn start_job(self: &Arc<Self>, work: Work) -> Result<Arc<Job>, String> {
        let (last, jobs) = &mut *lock(&self.jobs);
        if jobs.len() >= MAX_JOBS {
            let oldest = jobs.values().find(|job| job.is_over()).map(|job| job.number);
            jobs.remove(&oldest.ok_or_else(|| format!("{MAX_JOBS} jobs are running; `stop` one first"))?);
        }
        *last += 1;
        Ok(jobs.entry(*last).or_insert(Job::start(self, *last, work)).clone())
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
        let shared = self.shared.lock().await;
        shared.end();
        shared.await_end();
        self.desk.settle();
        let (denials, omitted) = shared.take_denials();
        let _ = self.desk.setup.audit.record_denials(&denials, omitted);
    }
}
