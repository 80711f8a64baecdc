//! Chooses the harness, model and mechanism for a piece of work.

use ringfence_approval::Setup;
use ringfence_policy::Error;
use ringfence_policy::harness::{Harness, Mechanism};
use ringfence_sandbox::Options;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Duty {
    Implement,
    Review,
}

/// What the command line says. It replaces the configuration.
#[derive(Clone, Debug, Default)]
pub struct Choice {
    pub harness: Option<Harness>,
    pub mechanism: Option<Mechanism>,
    pub model: Option<String>,
    pub effort: Option<String>,
}

/// A harness that is eligible on this host.
pub struct Role {
    pub harness: Harness,
    pub mechanism: Mechanism,
    pub model: Option<String>,
}

impl Role {
    /// Runs the probe if there is no record, and tells `progress` of it.
    pub fn choose(_: &Setup, _: &Options, _: Duty, _: &Choice, _progress: fn(&str)) -> Result<Self, Error> {
        Err(Error::new("no harness is eligible"))
    }
}
