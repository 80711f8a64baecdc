//! The harnesses that Ringfence launches, and the ways in which it isolates them.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::PathBuf;

use ringfence_base::{Context, Origin, Sourced};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::agents;
pub use crate::agents::AgentFacts;
use crate::rules::Access;

/// One row of the table of agents. It is compared and serialized by its name.
#[derive(Clone, Copy)]
pub struct Harness(pub(crate) &'static AgentFacts);

/// How a harness's commands and file operations come to be confined.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Mechanism {
    /// The harness's own tools are switched off, and the model gets the broker's.
    Broker,
    /// The harness keeps its tools, and sends their processes and file operations to the broker.
    Executor,
    /// The harness keeps its shell tool, and runs each command through a program that passes it to the broker.
    Prefix,
    /// The harness confines its commands itself, under a translation of Ringfence's policy.
    NativeProfile,
}

impl Harness {
    /// In order of preference.
    pub fn all() -> impl Iterator<Item = Self> {
        agents::ALL.iter().copied().map(Self)
    }

    pub fn facts(self) -> &'static AgentFacts {
        self.0
    }

    pub fn name(self) -> &'static str {
        self.0.name
    }

    pub fn title(self) -> &'static str {
        self.0.title
    }

    /// Where it keeps its settings and sign-in for this user.
    pub fn directory(self, context: &Context) -> Option<PathBuf> {
        match context.path_in(self.0.directory_variable) {
            Some(moved) => Some(moved.into()),
            None => Some(context.home()?.join(self.0.directory)),
        }
    }

    /// Every name, as in "a or b", for help texts.
    pub fn choices() -> String {
        Self::all().map(Self::name).collect::<Vec<_>>().join(" or ")
    }
}

impl PartialEq for Harness {
    fn eq(&self, other: &Self) -> bool {
        self.name() == other.name()
    }
}

impl Eq for Harness {}

impl std::fmt::Debug for Harness {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.write_str(self.name())
    }
}

impl Serialize for Harness {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self.name())
    }
}

impl<'de> Deserialize<'de> for Harness {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let name = String::deserialize(deserializer)?;
        name.parse()
            .map_err(|help| serde::de::Error::custom(format!("unknown harness `{name}`: {help}")))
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
        if let (Some(ours), Some(theirs)) = (self.harness, lower.harness)
            && ours != theirs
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

/// The tables `[run]`, `[harness]` and `[pinned]`.
#[derive(Clone, Debug, Default)]
pub struct Harnesses {
    pub implementer: Assignment,
    pub reviewer: Assignment,
    /// By the harness's name.
    pub(crate) extras: BTreeMap<&'static str, Extras>,
    /// The profile of each of the user's MCP servers.
    pub server_profiles: BTreeMap<String, Sourced<String>>,
    /// Every pin must be met.
    pub pinned: Vec<(Harness, Sourced<String>)>,
    /// Set if the requirements demand a probe with a real model.
    pub demands_live: Option<Origin>,
}

impl Harnesses {
    pub fn extras(&self, harness: Harness) -> Extras {
        self.extras.get(harness.name()).cloned().unwrap_or_default()
    }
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

/// The harness's own files and variables, which its commands must not get. No grant or approval lifts it.
#[derive(Clone, Debug, Default)]
pub struct HarnessMask {
    pub hidden: Vec<PathBuf>,
    /// Paths within `hidden` that stay readable.
    pub shown: Vec<PathBuf>,
    /// Paths that commands may read but not change.
    pub guarded: Vec<PathBuf>,
    /// The names of variables that commands do not get.
    pub withheld: Vec<OsString>,
    /// From the user's settings for the harness. Those that look secret are left out.
    pub variables: Vec<(OsString, OsString)>,
}
