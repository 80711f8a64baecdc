//! The small protocol between the launcher, init and the command before it executes.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::time::Duration;

use ringfence_base::Error;
use ringfence_policy::denials::Denial;
use ringfence_policy::grants::AccessRequest;
use ringfence_sys::packet;
use rustix::event::{PollFd, PollFlags, Timespec};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::Part;
use crate::limits::Limit;
use crate::listen::Door;
use crate::outcome::End;

/// Room for a denial whose three paths are of the greatest length and escaped throughout.
const MAX_MESSAGE: usize = 96 << 10;
const RECHECK: Duration = Duration::from_millis(50);

#[derive(Debug, Serialize, Deserialize)]
pub enum Message {
    /// Command to init, with the listener. See `install_with_listener` for `patient`.
    Listening {
        patient: bool,
    },
    /// Command to init: it could not execute.
    NotStarted(End),
    /// Init to launcher, with the master side of the sandbox's terminal.
    Terminal,
    /// Init to launcher, with a socket for the proxy.
    ProxyListener(Door),
    /// Init to launcher, once after each `Signal`, so that a stopped launcher cannot block init.
    Stopped,
    /// Gate to launcher, perhaps with a socket that is to be closed once the denial is logged.
    Denied(Denial),
    /// Gate to launcher, with a socket for the `AccessGrant`, which is closed if there is none.
    Ask(AccessRequest),
    /// Gate to launcher, with a socket for the list of ports on which the host listens.
    HostPorts,
    /// Gate to launcher, with a socket for the answer: a question about the host's process with this id.
    Process(ProcessQuery, i32),
    /// Init to launcher: no process of the command is left.
    Finished {
        end: End,
        limits_reached: Vec<Limit>,
    },
    Failed(Failure),
    /// Launcher to init, first of all: it has added its share of the Landlock rules.
    Granted,
    /// Launcher to init: send this to the command.
    Signal(i32),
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

pub struct Channel(OwnedFd);

impl Channel {
    pub fn pair() -> Result<(Self, Self), Failure> {
        packet::pair()
            .map(|(a, b)| (Self(a), Self(b)))
            .step("make a socket pair")
    }

    pub fn send(&self, message: &impl Serialize, fd: Option<BorrowedFd<'_>>) -> io::Result<()> {
        Ok(packet::send(&self.0, &serde_json::to_vec(message)?, fd)?)
    }

    /// Sends to a peer whose disappearance is noticed elsewhere.
    pub fn notify(&self, message: &impl Serialize) {
        let _ = self.send(message, None);
    }

    /// Whether a message comes, or the peer goes, within `patience`.
    pub fn is_ready(&self, patience: Duration) -> bool {
        let patience = Timespec::try_from(patience).ok();
        rustix::event::poll(&mut [PollFd::new(self, PollFlags::IN)], patience.as_ref()) == Ok(1)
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
        Some((ours.receive().ok()??.0, ours))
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
