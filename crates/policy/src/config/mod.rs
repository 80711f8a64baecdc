//! What one configuration file says, before it is layered or checked against the file system.

mod approvals;
mod credential;
mod document;
mod environment;
mod keys;
mod layer;
mod network;
mod profile;
mod requirements;
mod run;
#[cfg(test)]
mod schema;
pub mod task;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::str::FromStr;
use std::sync::Arc;

pub(crate) use approvals::ApprovalSettings;
pub use document::read_source;
pub(crate) use document::{MAX_FILE_BYTES, Presence, decode_source, load};
pub(crate) use network::{ProxySettings, allow_pattern, deny_pattern};
pub(crate) use profile::{Anchor, Entry, Profile};
pub use requirements::{RequiredDecision, RequiredRule};
pub(crate) use requirements::{RequiredNetwork, Requirements};
use ringfence_base::text::suggestion;
use ringfence_base::{Origin, Source, Sourced};

use crate::harness::Harnesses;

/// Ordered from least to most access.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Mode {
    ReadOnly,
    WorkspaceWrite,
    FullAccess,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum GitAccess {
    Read,
    Commit,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Inherit {
    All,
    Core,
    None,
}

/// A setting with a fixed list of spellings.
pub(crate) trait Choice: Copy + PartialEq + 'static {
    const ALL: &[(&str, Self)];

    fn spelling(self) -> &'static str {
        Self::ALL
            .iter()
            .find(|(_, value)| *value == self)
            .map_or("", |(name, _)| name)
    }

    fn spellings() -> Vec<&'static str> {
        Self::ALL.iter().map(|(name, _)| *name).collect()
    }

    /// The error is a suggestion for the user.
    fn choose(word: &str) -> Result<Self, String> {
        match Self::ALL.iter().find(|(name, _)| *name == word) {
            Some((_, value)) => Ok(*value),
            None => Err(suggestion(word, &Self::spellings())),
        }
    }
}

impl Choice for Mode {
    const ALL: &[(&str, Self)] = &[
        ("read-only", Self::ReadOnly),
        ("workspace-write", Self::WorkspaceWrite),
        ("danger-full-access", Self::FullAccess),
    ];
}

impl Choice for GitAccess {
    const ALL: &[(&str, Self)] = &[("read", Self::Read), ("commit", Self::Commit)];
}

impl Choice for Inherit {
    const ALL: &[(&str, Self)] = &[
        ("all", Self::All),
        ("core", Self::Core),
        ("none", Self::None),
    ];
}

impl Mode {
    pub fn name(self) -> &'static str {
        self.spelling()
    }
}

impl GitAccess {
    pub fn name(self) -> &'static str {
        self.spelling()
    }
}

impl FromStr for Mode {
    type Err = String;

    fn from_str(word: &str) -> Result<Self, String> {
        Self::choose(word)
    }
}

impl FromStr for GitAccess {
    type Err = String;

    fn from_str(word: &str) -> Result<Self, String> {
        Self::choose(word)
    }
}

/// The settings of one configuration file, or of the flags.
#[derive(Clone, Debug, Default)]
pub(crate) struct Layer {
    pub source: Option<Arc<Source>>,
    pub approvals: ApprovalSettings,
    pub mode: Option<Sourced<Mode>>,
    pub profile: Option<Sourced<String>>,
    pub profiles: Vec<Profile>,
    pub workspace_write: WorkspaceWrite,
    pub environment: EnvironmentPolicy,
    /// Whether `features.network_proxy` asks for filtering.
    pub proxy: Option<Sourced<bool>>,
    pub proxy_settings: ProxySettings,
    pub package_caches: Option<Sourced<bool>>,
    pub git: Option<Sourced<GitAccess>>,
    pub deny_snapshot: Option<Sourced<bool>>,
    pub terminal_escapes: Option<Sourced<bool>>,
    pub harnesses: Harnesses,
    /// Where the `[run]` table is.
    pub run_origin: Option<Origin>,
    /// Where the `[harness]` table is.
    pub harness_origin: Option<Origin>,
}

/// The `[sandbox_workspace_write]` table.
#[derive(Clone, Debug, Default)]
pub(crate) struct WorkspaceWrite {
    pub origin: Option<Origin>,
    pub writable_roots: Option<Vec<Sourced<PathBuf>>>,
    pub network_access: Option<Sourced<bool>>,
    pub exclude_tmpdir: Option<Sourced<bool>>,
    pub exclude_slash_tmp: Option<Sourced<bool>>,
}

/// The `[shell_environment_policy]` table.
#[derive(Clone, Debug, Default)]
pub(crate) struct EnvironmentPolicy {
    pub inherit: Option<Inherit>,
    pub ignore_default_excludes: Option<bool>,
    pub exclude: Vec<String>,
    pub include_only: Vec<String>,
    pub set: BTreeMap<String, Sourced<String>>,
}
