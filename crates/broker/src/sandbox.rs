//! The broker's side of one running sandbox: its connection to the executor, and the messages of its launcher.

use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use ringfence_approval::{ApprovalManager, DenialLog};
use ringfence_base::{Error, failed, lock};
use ringfence_policy::PolicyVariant;
use ringfence_policy::denials::{Denial, Record};
use ringfence_policy::grants::AccessRequest;
use ringfence_sandbox::{Channel, Child, Message, Outcome, PlanSummary, SpawnRequest, Streams};

use crate::launcher::{Program, describe_end};
use crate::session::Session;

const START_TIME: Duration = Duration::from_secs(90);
/// Under a flood of denials, taking all that have come would never end.
const MAX_BATCH: usize = 1024;

/// It ends when this is dropped.
pub struct Sandbox {
    executor: Channel,
    monitor: Arc<Monitor>,
}

#[derive(Default)]
struct LauncherState {
    plan: PlanSummary,
    /// How the sandbox ended, once it has.
    ended: Option<String>,
}

/// Receives the launcher's messages, on a thread of its own and whenever a caller needs to be up to date.
struct Monitor {
    launcher: Child<Outcome>,
    approvals: Arc<ApprovalManager>,
    denials: Record,
    log: Arc<DenialLog>,
    /// Held while messages are received, so that whoever holds it has missed none.
    state: Mutex<LauncherState>,
}

impl Monitor {
    fn run(&self) {
        while self.receive_pending() {
            self.launcher.channel.is_ready(START_TIME);
        }
        self.log.flush();
    }

    /// Returns whether the launcher is still there.
    fn receive_pending(&self) -> bool {
        let state = &mut *lock(&self.state);
        for _ in 0..MAX_BATCH {
            if !self.launcher.channel.is_ready(Duration::ZERO) {
                break;
            }
            match self.launcher.channel.receive() {
                Ok(Some((Message::Planned(plan), _))) => state.plan = plan,
                Ok(Some((Message::Denied(denial), _closed_once_logged))) => {
                    self.log.add(&denial);
                    self.denials.add(denial);
                }
                Ok(Some((Message::Ask(request), Some(reply)))) => self.answer(request, reply),
                Ok(Some((Message::Returned, _))) => {
                    state.ended = Some(describe_end(&self.launcher.result()))
                }
                Ok(Some(_)) | Err(_) => {}
                Ok(None) => {
                    state
                        .ended
                        .get_or_insert_with(|| "its launcher was killed".to_owned());
                    return false;
                }
            }
        }
        true
    }

    /// An answer may take minutes, so it gets a thread. If there is none to be had, the answer is no.
    fn answer(&self, request: AccessRequest, reply: OwnedFd) {
        let approvals = self.approvals.clone();
        let _ = std::thread::Builder::new().spawn(move || {
            Channel::answer(reply, |is_waiting| {
                approvals.request_access(&request, is_waiting)
            })
        });
    }
}

impl Sandbox {
    /// Returns once the executor runs.
    pub fn start(session: &Session, variant: PolicyVariant) -> Result<Self, Error> {
        let (executor, executors_end) = Channel::pair()?;
        let granted = if variant == PolicyVariant::Usual {
            session.approvals.granted()
        } else {
            Vec::new()
        };
        let launcher = session.spawner.spawn(&SpawnRequest {
            job: Program::Executor { granted, variant },
            streams: Streams {
                input: Some(executors_end.as_fd()),
                ..Streams::default()
            },
        })?;
        drop(executors_end);
        let monitor = Arc::new(Monitor {
            launcher,
            approvals: session.approvals.clone(),
            denials: Record::default(),
            log: DenialLog::new(session.run_context.clone(), session.warn),
            state: Mutex::default(),
        });
        let sandbox = Self {
            executor,
            monitor: monitor.clone(),
        };
        std::thread::Builder::new()
            .spawn(move || monitor.run())
            .map_err(failed("start a thread"))?;
        if sandbox.executor.is_ready(START_TIME)
            && matches!(sandbox.executor.receive(), Ok(Some(((), _))))
        {
            sandbox.monitor.receive_pending();
            return Ok(sandbox);
        }
        Err(Error::new(format!(
            "the sandbox did not start: {}",
            sandbox.await_end()
        )))
    }

    pub fn plan(&self) -> PlanSummary {
        lock(&self.monitor.state).plan.clone()
    }

    pub fn has_ended(&self) -> bool {
        lock(&self.monitor.state).ended.is_some()
    }

    /// Says how the sandbox ended. If it has not done so within 200 ms, it is ended.
    pub fn await_end(&self) -> String {
        for attempt in 0..500 {
            if let Some(how) = lock(&self.monitor.state).ended.clone() {
                return how;
            }
            if attempt == 20 {
                self.end();
            }
            std::thread::sleep(Duration::from_millis(10));
        }
        "it does not answer".to_owned()
    }

    pub fn end(&self) {
        self.monitor.launcher.end();
    }

    /// A connection for one job. It never waits, since a command may have stopped the executor.
    pub fn connect(&self) -> std::io::Result<UnixStream> {
        let (ours, theirs) = UnixStream::pair()?;
        rustix::io::ioctl_fionbio(&self.executor, true)?;
        self.executor.send(&(), Some(theirs.as_fd()))?;
        ours.set_nonblocking(true)?;
        Ok(ours)
    }

    /// The denials since the last call. The log is complete up to them.
    pub fn take_denials(&self) -> Vec<Denial> {
        self.monitor.receive_pending();
        self.monitor.log.flush();
        let (denials, _omitted) = self.monitor.denials.take();
        denials
    }
}

impl Drop for Sandbox {
    fn drop(&mut self) {
        self.end();
    }
}
