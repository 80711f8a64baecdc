//! One unattended turn of a harness.

use std::sync::Arc;
use std::time::Duration;

use ringfence_approval::Setup;
use ringfence_policy::Error;
use ringfence_sandbox::Options;
use serde_json::Value;

use crate::Role;

pub struct Turn {
    /// Ours, never the workspace's.
    pub instructions: String,
    pub prompt: String,
    /// Of the answer. No harness can be relied on to enforce it.
    pub schema: Option<Value>,
    pub timeout: Duration,
    /// Gets one escaped line for each thing that the model does.
    pub progress: fn(&str),
}

#[derive(Debug)]
pub enum Reply {
    /// The model's last message, or with a schema its answer as JSON text. Untrusted, and perhaps empty.
    Answer(String),
    TimedOut,
}

impl Role {
    /// Commands run under `setup`, in its workspace. When this returns, none of the turn's processes is left, and
    /// this process still has one thread, as it must have had before.
    pub fn turn(&self, _: &Arc<Setup>, _: &Options, _: &Turn) -> Result<Reply, Error> {
        Err(Error::new("no harness is eligible"))
    }
}
