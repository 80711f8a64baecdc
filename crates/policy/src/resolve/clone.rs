//! Carries a workspace's policy over to a throwaway clone of it. None of the clone's own files is read.

use std::ffi::OsString;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use ringfence_base::paths::Found;
use ringfence_base::{Error, Origin};

use super::builder::RulesBuilder;
use super::{Flags, Policy, PolicyVariant, Sources};
use crate::config::task::NetworkAccess;
use crate::config::{Layer, Mode, Requirements};
use crate::environment::Variables;
use crate::rules::{Access, Kind, Rule};

pub(super) const CLONES: Origin = Origin::BuiltIn("throwaway clones");
/// If a git hook starts Ringfence, these point at the original repository.
const GIT_LOCATION_VARIABLES: [&str; 6] = [
    "GIT_DIR",
    "GIT_WORK_TREE",
    "GIT_INDEX_FILE",
    "GIT_COMMON_DIR",
    "GIT_OBJECT_DIRECTORY",
    "GIT_PREFIX",
];

/// Where a clone lies, and what its commands may use. Every path is absolute and free of symlinks.
#[derive(Clone, Debug, Default)]
pub struct CloneLayout {
    /// The workspace that was cloned.
    pub original: PathBuf,
    pub tree: PathBuf,
    /// Takes the place of the workspace's package caches, through which one clone would reach the next.
    pub caches: PathBuf,
    /// Of each, only what a rule names beneath it can be read, and nothing written.
    pub hidden: Vec<PathBuf>,
    pub readable: Vec<PathBuf>,
    pub writable: Vec<PathBuf>,
    /// Whether the policy's other writable roots become read-only.
    pub is_sealed: bool,
    /// Whether the home directory stays as readable as the policy has it.
    pub opens_home: bool,
    /// Replaces what files say. Flags add to it.
    pub network: Option<NetworkAccess>,
    /// No inherited variable may hold one of these.
    pub withheld: Vec<Vec<u8>>,
    pub variables: Vec<(OsString, OsString)>,
    /// Goes first on the `PATH`.
    pub programs: Option<PathBuf>,
}

impl CloneLayout {
    fn contains(&self, path: &Path) -> bool {
        self.writable
            .iter()
            .chain([&self.tree])
            .any(|own| path.starts_with(own))
    }

    pub(super) fn is_offline(&self) -> bool {
        self.network == Some(NetworkAccess::Nothing)
    }

    pub(super) fn secrets(&self) -> impl Iterator<Item = String> {
        self.withheld
            .iter()
            .map(|secret| String::from_utf8_lossy(secret).into_owned())
    }

    pub(super) fn adjust_variables(&self, variables: &mut Variables) {
        variables.retain(|name, value| {
            let holds = |secret: &Vec<u8>| {
                value
                    .as_bytes()
                    .windows(secret.len().max(1))
                    .any(|part| part == secret)
            };
            !GIT_LOCATION_VARIABLES.iter().any(|git| name == git)
                && !self.withheld.iter().any(holds)
        });
        variables.extend(self.variables.iter().cloned());
        if let Some(programs) = &self.programs {
            let path = variables
                .entry("PATH".into())
                .or_insert_with(|| "/usr/local/bin:/usr/bin:/bin".into());
            *path = [programs.as_os_str(), path].join(":".as_ref());
        }
    }
}

impl RulesBuilder<'_> {
    /// Hides the other clones: they may hold secrets, and what is written there would count as the
    /// work of their agents.
    pub fn hide_clones(&mut self) {
        let Some(dir) = self.context.clones_dir() else {
            return;
        };
        let at = self.resolver.resolve(&dir);
        let why = "it holds the clones of reviews and tasks";
        self.pin_links(&at, &CLONES, Some(why));
        let rule = Rule::new(&at, Access::Deny, Kind::Reserved, CLONES).because(why);
        if self.workspace.root.starts_with(&at.path) {
            self.rules.insert(rule);
        } else if at.found != Found::Opaque {
            self.cap(rule);
        }
    }

    /// Withdraws the grants outside the clone that `layout` does not allow, and adds the clone's own.
    pub fn confine_to_clone(&mut self, layout: &CloneLayout) {
        let grants_outside: Vec<Rule> = self
            .rules
            .iter()
            .filter(|rule| rule.access != Access::Deny && !layout.contains(&rule.path))
            .filter(|rule| {
                !matches!(
                    rule.kind,
                    Kind::Private | Kind::Kernel | Kind::Device | Kind::Socket
                )
            })
            .cloned()
            .collect();
        for rule in grants_outside {
            let is_hidden = layout
                .hidden
                .iter()
                .any(|hidden| rule.path.starts_with(hidden));
            let is_written = rule.kind == Kind::Entry && rule.origin.is_written();
            if is_hidden && !is_written {
                self.rules.remove(&rule.path);
            } else if rule.access == Access::Write && (is_hidden || layout.is_sealed) {
                self.rules.insert(Rule {
                    access: Access::Read,
                    kind: Kind::Reserved,
                    origin: CLONES,
                    why: Some("only the clone can be changed here"),
                    ..rule
                });
            }
        }
        for path in &layout.hidden {
            self.add_clone_rule(
                path,
                Access::Deny,
                Kind::Reserved,
                "it is no part of the clone",
            );
        }
        for path in &layout.readable {
            self.add_clone_rule(
                path,
                Access::Read,
                Kind::Reserved,
                "the clone only borrows it",
            );
        }
        for path in &layout.writable {
            self.add_clone_rule(path, Access::Write, Kind::Entry, "it belongs to the clone");
        }
    }

    fn add_clone_rule(&mut self, path: &Path, access: Access, kind: Kind, why: &'static str) {
        let at = self.resolver.resolve(path);
        self.rules
            .insert(Rule::new(&at, access, kind, CLONES).because(why));
    }
}

impl Sources {
    /// The same sources, with the clone as their workspace.
    #[must_use]
    pub fn for_clone(&self, layout: CloneLayout) -> Self {
        let mut sources = self.clone();
        sources.workspace.root = layout.tree.clone();
        sources.workspace.start_dir = layout.tree.clone();
        sources.workspace.work_tree = Some(layout.tree.clone());
        match &layout.network {
            Some(NetworkAccess::Everything) => sources.flags.network = true,
            Some(NetworkAccess::Hosts(hosts)) => sources.flags.allow_hosts.extend_from_slice(hosts),
            Some(NetworkAccess::Nothing) | None => {}
        }
        sources.clone_layout = Some(layout);
        sources
    }

    /// The policy for Ringfence's own git commands, which no setting should widen or break: offline,
    /// and read-only but for the layout's grants. They check out whatever is tracked, so no name is
    /// protected.
    pub fn internal_git_policy(&self, layout: CloneLayout) -> Result<Policy, Error> {
        let mut sources = self.for_clone(CloneLayout {
            opens_home: true,
            ..layout
        });
        sources.flags = Flags {
            mode: Some(Mode::ReadOnly),
            ..Flags::default()
        };
        sources.layers = vec![sources.flags.layer()];
        sources.project = Layer::default();
        sources.enclosing.clear();
        sources.requirements = Requirements {
            deny_read: self.requirements.deny_read.clone(),
            ..Requirements::default()
        };
        let mut policy = sources.policy(&[], PolicyVariant::Usual)?;
        // `full_access` lifts the git guard and leaves the rules in force. If no rule restricts
        // anything, it would also turn the sandbox off, so then it stays unset.
        policy.full_access = true;
        if policy.is_unconfined() {
            policy.full_access = false;
        }
        Ok(policy)
    }

    /// For the requirements on writable roots, a path in a clone counts as the original workspace.
    pub(super) fn original_path<'a>(&'a self, path: &'a Path) -> &'a Path {
        match &self.clone_layout {
            Some(layout) if layout.contains(path) => &layout.original,
            _ => path,
        }
    }
}
