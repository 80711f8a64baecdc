//! The process that calls `run`. It stays outside the sandbox with all of the user's rights, so
//! it distrusts the command's output and files. It relays the terminal and signals, hosts the proxy,
//! and waits for init.

mod cache_lock;
mod lazy_proxy;
mod scratch;
mod supervise;
mod terminal;
mod tty_lock;

use std::sync::Arc;

use ringfence_policy::denials::Sink;
use ringfence_proxy::Approver;
use ringfence_sys::signal::{self, Mask};
use rustix::process::Signal;

pub use self::cache_lock::{CacheLock, clear_store};
pub use self::lazy_proxy::LazyProxy;
pub use self::scratch::{Scratch, remove_tree};
pub use self::supervise::supervise;
pub use self::tty_lock::TtyLock;
use crate::Part;
use crate::channel::Channel;
use crate::limits::Limits;

/// `SIGWINCH` resizes the sandbox's terminal. The others are passed on to the command's process group.
const WATCHED: [Signal; 10] = [
    Signal::WINCH,
    Signal::HUP,
    Signal::INT,
    Signal::QUIT,
    Signal::TERM,
    Signal::USR1,
    Signal::USR2,
    Signal::ALARM,
    Signal::TSTP,
    Signal::CONT,
];

/// The settings of a launch that are not part of its policy.
#[derive(Clone, Debug, Default)]
pub struct Options {
    /// The parts to do without, as if the host lacked them.
    pub without: Vec<Part>,
    pub limits: Limits,
    /// Whether the probe has passed on this host. A back end that needs that confines nothing without it.
    pub is_proved: bool,
}

/// How the caller of `run` takes part while the command runs.
#[derive(Clone, Default)]
pub struct RunHooks {
    /// Answers requests for more access. Without one, nothing is approved.
    pub approver: Option<Approver>,
    /// Lets a question take the terminal from the command.
    pub tty_lock: Option<Arc<TtyLock>>,
    /// Gets the denials as they happen, in place of the outcome. Init calls it too.
    pub denials: Option<Sink>,
    /// Without `denials`, the launcher calls this with each denial that it takes in for the outcome.
    pub on_denial: Option<Sink>,
    /// The command is ended when this channel becomes readable, unless `on_control` says otherwise.
    pub control: Option<Arc<Channel>>,
    /// Is called when `control` is readable. It must receive the message.
    pub on_control: Option<Arc<dyn Fn() -> ControlEvent + Send + Sync>>,
}

impl RunHooks {
    /// For a forked launcher, whose sandbox must end when its parent closes the channel or dies.
    pub fn ending_with(parent: &Arc<Channel>) -> Self {
        Self {
            control: Some(parent.clone()),
            ..Self::default()
        }
    }
}

/// What the launcher does about a message on [`RunHooks::control`].
pub enum ControlEvent {
    End,
    Continue,
    /// As if the user had pressed Ctrl-C.
    Interrupt,
    /// As if the user had pressed Escape.
    Escape,
}

/// Blocks the signals that [`supervise`] watches while `launch` runs, which gets the mask as it was.
pub fn with_signals_blocked<T>(launch: impl FnOnce(Mask) -> T) -> T {
    // An inherited SIG_IGN would make the kernel discard every exit status.
    signal::use_default_action(Signal::CHILD);
    let mask = signal::block(&[&WATCHED[..], &[Signal::TTIN, Signal::TTOU]].concat());
    let result = launch(mask);
    mask.restore();
    result
}
