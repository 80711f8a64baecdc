//! The harnesses that Ringfence launches, and the ways in which it isolates them.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::PathBuf;

use ringfence_base::{Origin, Sourced};
use serde::{Deserialize, Serialize};

use crate::rules::Access;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Harness {
    Codex,
    Claude,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Mechanism {
    Broker,
    Executor,
    Prefix,
    NativeProfile,
}

impl Harness {
    pub const ALL: [Self; 2] = [Self::Codex, Self::Claude];

    pub fn title(self) -> &'static str {
        match self {
            Self::Codex => "Codex",
            Self::Claude => "Claude Code",
        }
    }

    /// The default for unattended work first, and then the one for `agent`.
    pub fn mechanisms(self) -> &'static [Mechanism] {
        match self {
            Self::Codex => &[
                Mechanism::Broker,
                Mechanism::Executor,
                Mechanism::NativeProfile,
            ],
            Self::Claude => &[Mechanism::Broker, Mechanism::Prefix],
        }
    }
}

/// Who does a piece of work, as far as that is set.
#[derive(Clone, Debug, Default)]
pub struct Assignment {
    pub harness: Option<Harness>,
    pub mechanism: Option<Mechanism>,
    pub model: Option<String>,
    pub effort: Option<String>,
    pub fallback: Option<Box<Assignment>>,
}

impl Assignment {
    /// Fills in what is unset. A model, effort or mechanism never passes from one vendor to another.
    #[must_use]
    pub fn over(self, lower: &Self) -> Self {
        let fallback = self.fallback.clone().or_else(|| lower.fallback.clone());
        if self
            .harness
            .zip(lower.harness)
            .is_some_and(|(ours, theirs)| ours != theirs)
        {
            return Self { fallback, ..self };
        }
        Self {
            harness: self.harness.or(lower.harness),
            mechanism: self.mechanism.or(lower.mechanism),
            model: self.model.or_else(|| lower.model.clone()),
            effort: self.effort.or_else(|| lower.effort.clone()),
            fallback,
        }
    }
}

/// Where a harness is, and what its own sandbox gets besides the usual.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Extras {
    pub program: Option<PathBuf>,
    pub allow_hosts: Vec<String>,
    pub read: Vec<PathBuf>,
    pub env: Vec<String>,
}

#[derive(Clone, Debug, Default)]
pub struct Harnesses {
    pub implementer: Assignment,
    pub reviewer: Assignment,
    /// Indexed by [`Harness`].
    pub extras: [Extras; 2],
    /// The profile of each of the user's MCP servers.
    pub server_profiles: BTreeMap<String, Sourced<String>>,
    /// Every pin must be met.
    pub pinned: Vec<(Harness, Sourced<String>)>,
    pub demands_live: Option<Origin>,
}

/// The sandbox of a harness itself.
#[derive(Clone, Debug, Default)]
pub struct HarnessSandbox {
    pub start_dir: PathBuf,
    /// Whether it reads all but the credential stores, rather than only the system's directories.
    pub reads_widely: bool,
    /// These beat every other rule, and a later one beats an earlier.
    pub paths: Vec<(PathBuf, Access)>,
    pub socket: Option<PathBuf>,
    pub hosts: Vec<String>,
    pub variables: BTreeMap<OsString, OsString>,
}

/// What a harness's commands must not get of it, and may get after all.
#[derive(Clone, Debug, Default)]
pub struct HarnessMask {
    pub hidden: Vec<PathBuf>,
    /// Within what is hidden.
    pub shown: Vec<PathBuf>,
    /// They stay readable.
    pub guarded: Vec<PathBuf>,
    pub withheld: Vec<OsString>,
    /// From the user's settings for the harness. Those that look secret are left out.
    pub variables: Vec<(OsString, OsString)>,
}
