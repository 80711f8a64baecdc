//! Carries a workspace's policy over to a throwaway clone of it. None of the clone's own files is read.

use std::ffi::OsString;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use ringfence_base::context::Workspace;
use ringfence_base::{Error, Origin, Sourced};

use super::grants::Builder;
use super::{Flags, Policy, Shape, Sources};
use crate::config::task::Reach;
use crate::config::{Layer, Mode, Requirements};
use crate::environment::Variables;
use crate::rules::{Access, Kind, Rule};

pub(super) const CLONES: Origin = Origin::BuiltIn("throwaway clones");
/// A git hook that starts us sets these for the original.
const GIT_PLACES: [&str; 6] = [
    "GIT_DIR",
    "GIT_WORK_TREE",
    "GIT_INDEX_FILE",
    "GIT_COMMON_DIR",
    "GIT_OBJECT_DIRECTORY",
    "GIT_PREFIX",
];

/// Every path is absolute and free of symlinks.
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
    pub network: Option<Reach>,
    /// No inherited variable may hold one of these.
    pub withheld: Vec<Vec<u8>>,
    pub variables: Vec<(OsString, OsString)>,
    /// Goes first on the `PATH`.
    pub programs: Option<PathBuf>,
}

impl CloneLayout {
    fn holds(&self, path: &Path) -> bool {
        self.writable
            .iter()
            .chain([&self.tree])
            .any(|own| path.starts_with(own))
    }

    pub(super) fn closed_home(&self) -> Option<Origin> {
        (!self.opens_home).then_some(CLONES)
    }

    pub(super) fn offline(&self) -> Option<Sourced<bool>> {
        (self.network == Some(Reach::Nothing))
            .then(|| Sourced::new(false, Origin::BuiltIn("default in a task")))
    }

    pub(super) fn secrets(&self) -> impl Iterator<Item = String> {
        self.withheld
            .iter()
            .map(|secret| String::from_utf8_lossy(secret).into_owned())
    }

    pub(super) fn adjust(&self, variables: &mut Variables) {
        variables.retain(|name, value| {
            let holds = |secret: &Vec<u8>| {
                value
                    .as_bytes()
                    .windows(secret.len().max(1))
                    .any(|part| part == secret)
            };
            !GIT_PLACES.iter().any(|place| name == place) && !self.withheld.iter().any(holds)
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

impl Builder<'_> {
    /// A clone may hold secrets, and what is in it is taken for its own agent's work.
    pub fn hide_clones(&mut self) {
        let Some(dir) = self.context.clones_dir() else {
            return;
        };
        let (at, why) = (
            self.resolver.resolve(&dir),
            Some("it holds the clones of reviews and tasks"),
        );
        self.pin_links(&at, &CLONES, why);
        let rule = Rule {
            why,
            ..Rule::new(&at, Access::Deny, Kind::Reserved, CLONES)
        };
        if self.workspace.root.starts_with(&at.path) {
            self.rules.insert(rule);
        } else if at.found != ringfence_base::paths::Found::Opaque {
            self.cap(rule);
        }
    }

    pub fn enter(&mut self, stage: &CloneLayout) {
        let grants = self.rules.iter().filter(|rule| !stage.holds(&rule.path));
        let grants: Vec<Rule> = grants
            .filter(|rule| {
                !matches!(
                    rule.kind,
                    Kind::Private | Kind::Kernel | Kind::Device | Kind::Socket
                )
            })
            .cloned()
            .collect();
        for rule in grants
            .into_iter()
            .filter(|rule| rule.access != Access::Deny)
        {
            let is_hidden = stage
                .hidden
                .iter()
                .any(|hidden| rule.path.starts_with(hidden));
            if is_hidden && !(rule.kind == Kind::Entry && rule.origin.is_written()) {
                self.rules.remove(&rule.path);
            } else if rule.access == Access::Write && (is_hidden || stage.is_sealed) {
                let why = Some("only the clone can be changed here");
                self.rules.insert(Rule {
                    access: Access::Read,
                    kind: Kind::Reserved,
                    origin: CLONES,
                    why,
                    ..rule
                });
            }
        }
        let lists = [
            (
                &stage.hidden,
                Access::Deny,
                Kind::Reserved,
                "it is no part of the clone",
            ),
            (
                &stage.readable,
                Access::Read,
                Kind::Reserved,
                "the clone only borrows it",
            ),
            (
                &stage.writable,
                Access::Write,
                Kind::Entry,
                "it belongs to the clone",
            ),
        ];
        for (paths, access, kind, why) in lists {
            for path in paths {
                let at = self.resolver.resolve(path);
                self.rules.insert(Rule {
                    why: Some(why),
                    ..Rule::new(&at, access, kind, CLONES)
                });
            }
        }
    }
}

impl Sources {
    #[must_use]
    pub fn staged(&self, stage: CloneLayout) -> Self {
        let (mut sources, tree) = (self.clone(), &stage.tree);
        sources.workspace = Workspace {
            root: tree.clone(),
            start_dir: tree.clone(),
            work_tree: Some(tree.clone()),
            ..sources.workspace
        };
        match &stage.network {
            Some(Reach::Everything) => sources.flags.network = true,
            Some(Reach::Hosts(hosts)) => sources.flags.allow_hosts.extend_from_slice(hosts),
            Some(Reach::Nothing) | None => {}
        }
        sources.stage = Some(stage);
        sources
    }

    /// For Ringfence's own git commands, which no setting should widen or break: offline, and read-only but for
    /// the stage's grants. They check out whatever is tracked, so no name is protected.
    pub fn errand(&self, stage: CloneLayout) -> Result<Policy, Error> {
        let mut sources = self.staged(CloneLayout {
            opens_home: true,
            ..stage
        });
        sources.flags = Flags {
            mode: Some(Mode::ReadOnly),
            ..Flags::default()
        };
        (sources.layers, sources.project) = (vec![sources.flags.layer()], Layer::default());
        sources.enclosing.clear();
        sources.requirements = Requirements {
            deny_read: self.requirements.deny_read.clone(),
            ..Requirements::default()
        };
        let policy = sources.policy(&[], Shape::Usual)?;
        // This lifts the git guard and leaves the rules, as long as there is a rule.
        let unguarded = Policy {
            full_access: true,
            ..policy.clone()
        };
        Ok(if unguarded.is_unconfined() {
            policy
        } else {
            unguarded
        })
    }

    /// To the requirements on writable roots, a clone is its original.
    pub(super) fn counts_as<'a>(&'a self, path: &'a Path) -> &'a Path {
        self.stage
            .as_ref()
            .filter(|stage| stage.holds(path))
            .map_or(path, |stage| &stage.original)
    }
}
