//! A resolved policy: all that a sandbox enforces.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsString;
use std::path::PathBuf;

use ringfence_base::{Error, Origin, Sourced};

use crate::approvals::Approvals;
use crate::caches::Caches;
use crate::config::GitAccess;
use crate::git::GlobalGitConfig;
use crate::network::Filter;
use crate::rules::{Access, Kind, Rules};

/// What a command may read, write and reach, with the origin of each decision.
#[derive(Clone, Debug)]
pub struct Policy {
    pub platform: crate::Platform,
    pub workspace: PathBuf,
    /// The work tree that holds the workspace.
    pub work_tree: Option<PathBuf>,
    pub start_dir: PathBuf,
    /// The mode or profile in force.
    pub name: Sourced<String>,
    /// Full access, less whatever is denied: nothing is protected by default.
    pub full_access: bool,
    pub rules: Rules,
    /// Symlinks that granted paths were named through.
    pub links: Vec<PathBuf>,
    /// Whether `TMPDIR` is to name a private directory.
    pub private_tmpdir: bool,
    /// Whether anything beyond the command's own loopback can be reached.
    pub network: Sourced<bool>,
    /// Set if that is only through the proxy.
    pub filter: Option<Filter>,
    /// Inner ports to expose on the host's loopback.
    pub published: BTreeSet<u16>,
    /// Set if every visible socket of the host may be connected to.
    pub all_sockets: Option<Origin>,
    /// Set if every escape sequence may reach the terminal.
    pub terminal_escapes: Option<Origin>,
    pub caches: Option<Caches>,
    pub git: Sourced<GitAccess>,
    pub global_git_config: GlobalGitConfig,
    /// Set if deny rules need only cover what exists at launch.
    pub deny_snapshot: Option<Origin>,
    pub scan_depth: Option<usize>,
    pub variables: BTreeMap<OsString, OsString>,
    pub dropped_variables: Vec<OsString>,
    pub approvals: Approvals,
    /// Whether a refusal at the boundary waits for an approval.
    pub pauses: bool,
    /// Settings that have no effect, and why.
    pub warnings: Vec<String>,
    /// For each of [`crate::Flags::outputs`], its real path, which the command cannot write, or why it is refused.
    pub outputs: Vec<Result<PathBuf, Error>>,
}

impl Policy {
    /// Whether there is nothing to enforce.
    pub fn is_unconfined(&self) -> bool {
        let restricts = |rule: &crate::Rule| {
            rule.access != Access::Write
                && (rule.origin.is_written() || rule.kind == Kind::Reserved)
        };
        self.full_access
            && self.filter.is_none()
            && self.rules.globs().is_empty()
            && !self.rules.iter().any(restricts)
    }

    /// Whether the command uses the host's network directly.
    pub fn shares_network(&self) -> bool {
        self.network.value && self.filter.is_none()
    }

    /// `rule`, with its origin and reason, in one escaped line.
    pub fn describe(&self, rule: &crate::Rule) -> String {
        let why = rule.why.map(|why| format!(": {why}")).unwrap_or_default();
        format!(
            "{} = {} ({}){why}",
            ringfence_base::text::escaped(&rule.path),
            rule.access,
            self.describe_origin(rule)
        )
    }

    /// Where `rule` comes from and, for a rule of a built-in mode, why that mode is in force.
    pub fn describe_origin(&self, rule: &crate::Rule) -> String {
        match (&rule.origin, &self.name.origin) {
            (Origin::BuiltIn(mode), Origin::BuiltIn(default)) if *mode == self.name.value => {
                format!("{mode}, the {default}")
            }
            (Origin::BuiltIn(mode), chosen) if *mode == self.name.value => {
                format!("{mode}, chosen by {chosen}")
            }
            (origin, _) => origin.to_string(),
        }
    }
}
