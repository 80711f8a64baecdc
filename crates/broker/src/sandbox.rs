//! The broker's side of one running sandbox.

use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use ringfence_approval::{ApprovalManager, DenialLog};
use ringfence_base::{Error, failed, lock};
use ringfence_policy::Shape;
use ringfence_policy::denials::{Denial, Record};
use ringfence_sandbox::Channel;
use rustix::net::Shutdown;

use crate::nursery::{Program, Report, SpawnRequest, Spawner};

const START_TIME: Duration = Duration::from_secs(90);
/// Under a flood of denials, taking all that have come would never end.
const MAX_BATCH: usize = 1024;

/// It ends when this is dropped.
pub struct Sandbox {
    executor: Channel,
    listener: Arc<Listener>,
}

#[derive(Default)]
struct Heard {
    has_gate: bool,
    has_namespaces: bool,
    notices: Vec<String>,
    ended: Option<String>,
}

struct Listener {
    launcher: Channel,
    desk: Arc<ApprovalManager>,
    denials: Record,
    log: Arc<DenialLog>,
    /// Held while reports are taken in, so that whoever holds it has missed none.
    heard: Mutex<Heard>,
}

impl Listener {
    /// Returns whether the launcher is still there.
    fn hear(&self) -> bool {
        let heard = &mut *lock(&self.heard);
        for _ in (0..MAX_BATCH).take_while(|_| self.launcher.is_ready(Duration::ZERO)) {
            match self.launcher.receive() {
                Ok(Some((
                    Report::Plan {
                        has_gate,
                        has_namespaces,
                        notices,
                    },
                    _,
                ))) => {
                    (heard.has_gate, heard.has_namespaces, heard.notices) =
                        (has_gate, has_namespaces, notices)
                }
                Ok(Some((Report::Denied(denial), _closed_afterwards))) => {
                    self.log.add(&denial);
                    self.denials.merge(denial);
                }
                Ok(Some((Report::Ask(need), Some(reply)))) => {
                    let (desk, reply) = (self.desk.clone(), Channel::from(reply));
                    let _ = std::thread::Builder::new().spawn(move || {
                        desk.request_access(&need, &|| !reply.is_ready(Duration::ZERO))
                            .map(|passage| reply.notify(&passage))
                    });
                }
                Ok(Some((Report::Ended(why), _))) => heard.ended = Some(why),
                Ok(Some(_)) | Err(_) => {}
                Ok(None) => {
                    heard
                        .ended
                        .get_or_insert_with(|| "its launcher was killed".to_owned());
                    return false;
                }
            }
        }
        true
    }
}

impl Sandbox {
    pub fn start(
        nursery: &Spawner,
        desk: &Arc<ApprovalManager>,
        shape: Shape,
        warn: fn(&str),
    ) -> Result<Self, Error> {
        let (executor, theirs) = Channel::pair()?;
        let granted = if shape == Shape::Usual {
            desk.granted()
        } else {
            Vec::new()
        };
        let launcher = nursery.order(
            &SpawnRequest {
                granted,
                shape,
                program: Program::Executor,
            },
            theirs.as_fd(),
        )?;
        drop(theirs);
        let listener = Arc::new(Listener {
            launcher,
            desk: desk.clone(),
            denials: Record::default(),
            log: DenialLog::new(desk.setup.clone(), warn),
            heard: Mutex::default(),
        });
        let sandbox = Self {
            executor,
            listener: listener.clone(),
        };
        let listen = move || {
            while listener.hear() {
                listener.launcher.is_ready(START_TIME);
            }
            listener.log.flush();
        };
        std::thread::Builder::new()
            .spawn(listen)
            .map_err(failed("start a thread"))?;
        // Should it fail, the launcher keeps the executor's socket open until it has said why.
        if sandbox.executor.is_ready(START_TIME)
            && matches!(sandbox.executor.receive(), Ok(Some(((), _))))
        {
            sandbox.listener.hear();
            return Ok(sandbox);
        }
        Err(Error::new(format!(
            "the sandbox did not start: {}",
            sandbox.await_end()
        )))
    }

    pub fn has_gate(&self) -> bool {
        lock(&self.listener.heard).has_gate
    }

    pub fn has_namespaces(&self) -> bool {
        lock(&self.listener.heard).has_namespaces
    }

    pub fn notices(&self) -> Vec<String> {
        lock(&self.listener.heard).notices.clone()
    }

    pub fn has_ended(&self) -> bool {
        lock(&self.listener.heard).ended.is_some()
    }

    /// Ends it, if it has not ended, and says how it did.
    pub fn await_end(&self) -> String {
        for moment in 0..500 {
            if let Some(why) = lock(&self.listener.heard).ended.clone() {
                return why;
            }
            if moment == 20 {
                self.end();
            }
            std::thread::sleep(Duration::from_millis(10));
        }
        "it does not answer".to_owned()
    }

    pub fn end(&self) {
        let _ = rustix::net::shutdown(&self.listener.launcher, Shutdown::Write);
    }

    /// A connection for one job. It never waits, since a command may have stopped the executor.
    pub fn connect(&self) -> std::io::Result<UnixStream> {
        let (ours, theirs) = UnixStream::pair()?;
        rustix::io::ioctl_fionbio(&self.executor, true)?;
        self.executor.send(&(), Some(theirs.as_fd()))?;
        ours.set_nonblocking(true).map(|()| ours)
    }

    /// The denials since the last call. The log is complete up to them.
    pub fn take_denials(&self) -> Vec<Denial> {
        self.listener.hear();
        self.listener.log.flush();
        self.listener.denials.take().0
    }
}

impl Drop for Sandbox {
    fn drop(&mut self) {
        self.end();
    }
}
