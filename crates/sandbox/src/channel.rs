//! The protocol between a sandbox's gate, init, launcher and their parents: JSON packets on a socket
//! pair, each with at most one descriptor.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::time::Duration;

use ringfence_base::Error;
use ringfence_policy::denials::Denial;
use ringfence_policy::denials::wire::TypedDenial;
use ringfence_policy::grants::AccessRequest;
use ringfence_sys::packet;
use rustix::event::{PollFd, PollFlags, Timespec};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::Part;
use crate::limits::Limit;
use crate::listen::ListenerKind;
use crate::outcome::End;
use crate::plan::PlanSummary;

/// Room for a denial whose three paths are of the greatest length and escaped throughout.
const MAX_MESSAGE: usize = 96 << 10;
/// How often a process that waits for an answer checks that it still needs one.
const RECHECK: Duration = Duration::from_millis(50);

/// The messages of a channel on which a question is a request for access to a path or a host.
pub type Message = ProcessMessage<AccessRequest>;

/// A message of that protocol. `Q` is what an [`Self::Ask`] asks about.
#[derive(Debug, Serialize, Deserialize)]
pub enum ProcessMessage<Q> {
    /// A question, sent to the parent by a process that cannot answer it: from the gate to the launcher, from
    /// a launcher to the broker, and from the broker to the process that has the terminal.
    /// See [`Channel::ask`] and [`Channel::answer`].
    Ask(Q),
    /// Gate to whoever logs denials, perhaps with a socket that is to be closed once the denial is logged.
    Denied(#[serde(with = "TypedDenial")] Denial),

    // Between a launcher, init, and the command before it executes.
    /// Command to init, with the seccomp listener. `wait_killable` says whether the kernel accepted
    /// `SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV`.
    Listening { wait_killable: bool },
    /// Command to init: it could not execute.
    NotStarted(End),
    /// Init to launcher, with the master side of the sandbox's terminal.
    Terminal,
    /// Init to launcher, with a socket for the proxy.
    ProxyListener(ListenerKind),
    /// Init to launcher: the command has stopped. It is sent at most once after each `Signal`, so that a
    /// launcher that is stopped itself cannot fill the socket and block init.
    Stopped,
    /// Gate to launcher, with a socket for the list of ports on which the host listens.
    HostPorts,
    /// Gate to launcher, with a socket for the answer: a query about the host's process with this id.
    Process(ProcessQuery, i32),
    /// Init to launcher: no process of the command is left.
    Finished {
        end: End,
        limits_reached: Vec<Limit>,
    },
    /// Init to launcher: the sandbox could not be built.
    Failed(Failure),
    /// Launcher to init, first of all: it has added its share of the Landlock rules.
    LandlockRulesAdded,
    /// Launcher to init: send this to the command.
    Signal(i32),

    // Between a `Child` and its parent.
    /// Child to parent: the plan that it is about to try.
    Planned(PlanSummary),
    /// Either way: the sender has done what the receiver waits for before it goes on.
    Ready,
    /// Child to parent: end the agent's turn, since the reviewer's circuit breaker has tripped.
    Interrupt,
    /// Child to parent, last of all: [`crate::Child::result`] can be read.
    Returned,
}

/// The system calls with which programs check that a process is alive.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum ProcessQuery {
    /// Signal 0.
    Exists,
    /// Signal 0, to a process group.
    GroupExists,
    Group,
    Session,
    Priority,
}

/// A step of the set-up that failed. Nothing has run.
#[derive(Debug, Serialize, Deserialize)]
pub struct Failure {
    /// Set if the host refuses that part altogether, whatever the policy.
    pub refused: Option<Part>,
    pub message: String,
}

impl From<Failure> for Error {
    fn from(failure: Failure) -> Self {
        Self::new(failure.message).help("`ringfence doctor` shows what this host supports")
    }
}

/// Names the step that an error came from.
pub trait Step<T>: Sized {
    fn step_with(self, action: impl FnOnce() -> String) -> Result<T, Failure>;

    fn step(self, action: &str) -> Result<T, Failure> {
        self.step_with(|| action.to_owned())
    }
}

impl<T, E: std::fmt::Display> Step<T> for Result<T, E> {
    fn step_with(self, action: impl FnOnce() -> String) -> Result<T, Failure> {
        self.map_err(|error| Failure {
            refused: None,
            message: format!("cannot {}: {error}", action()),
        })
    }
}

/// One end of a socket pair.
pub struct Channel(OwnedFd);

impl Channel {
    pub fn pair() -> Result<(Self, Self), Failure> {
        let (one, other) = packet::pair().step("make a socket pair")?;
        Ok((Self(one), Self(other)))
    }

    pub fn send(&self, message: &impl Serialize, fd: Option<BorrowedFd<'_>>) -> io::Result<()> {
        Ok(packet::send(&self.0, &serde_json::to_vec(message)?, fd)?)
    }

    /// Sends to a peer whose disappearance is noticed elsewhere.
    pub fn notify(&self, message: &impl Serialize) {
        let _ = self.send(message, None);
    }

    /// Whether a message comes, or the peer goes, within `timeout`.
    pub fn is_ready(&self, timeout: Duration) -> bool {
        let timeout = Timespec::try_from(timeout).ok();
        rustix::event::poll(&mut [PollFd::new(self, PollFlags::IN)], timeout.as_ref()) == Ok(1)
    }

    /// Sends `message` with a channel of its own, and waits for the answer there for as long as `is_wanted`.
    pub fn ask<M: DeserializeOwned>(
        &self,
        message: &impl Serialize,
        is_wanted: &dyn Fn() -> bool,
    ) -> Option<(M, Self)> {
        let (ours, theirs) = Self::pair().ok()?;
        self.send(message, Some(theirs.as_fd())).ok()?;
        drop(theirs);
        while !ours.is_ready(RECHECK) {
            if !is_wanted() {
                return None;
            }
        }
        match ours.receive() {
            Ok(Some((answer, _))) => Some((answer, ours)),
            Ok(None) | Err(_) => None,
        }
    }

    /// Answers a question on the socket that came with it. `decide` gets a test of whether the asker still
    /// waits. If it returns `None`, the socket is closed with no answer, which the asker takes for a no.
    pub fn answer<A: Serialize>(
        socket: OwnedFd,
        decide: impl FnOnce(&dyn Fn() -> bool) -> Option<A>,
    ) {
        let asker = Self(socket);
        // The asker sends nothing, so its socket becomes readable only when it is closed.
        if let Some(answer) = decide(&|| !asker.is_ready(Duration::ZERO)) {
            asker.notify(&answer);
        }
    }

    /// `None` once the peer has gone.
    pub fn receive<M: DeserializeOwned>(&self) -> io::Result<Option<(M, Option<OwnedFd>)>> {
        let Some((bytes, fd)) = packet::receive(&self.0, MAX_MESSAGE)? else {
            return Ok(None);
        };
        Ok(Some((serde_json::from_slice(&bytes)?, fd)))
    }
}

impl AsFd for Channel {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

impl From<OwnedFd> for Channel {
    fn from(socket: OwnedFd) -> Self {
        Self(socket)
    }
}
