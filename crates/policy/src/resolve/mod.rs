//! Turns flags and configuration files into one [`Policy`].

mod approvals;
mod credentials;
mod defaults;
mod enclosing;
mod flags;
mod grants;
mod harness;
mod home;
mod network;
mod project;
mod required;
mod selection;
mod settings;
mod sources;
mod stage;
#[cfg(test)]
mod tests;
mod variables;

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use ringfence_base::{Error, Origin, Sourced};
use serde::{Deserialize, Serialize};

use self::credentials::Reader;
pub use self::flags::Flags;
use self::flags::flag;
use self::grants::Builder;
use self::network::Network;
use self::project::Project;
use self::selection::Selection;
use self::settings::Readers;
pub use self::sources::Sources;
pub use self::stage::CloneLayout;
use crate::approvals::{Approvals, Reviewer};
use crate::caches::Caches;
use crate::config::{Anchor, Entry, GitAccess, Layer, Mode};
use crate::git::Surroundings;
use crate::grants::Resource;
use crate::network::{Filter, Secret};
use crate::rules::{Access, Kind, Rules};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Shape {
    Usual,
    /// For one approved command: all is open but for the deny rules and Ringfence's own files.
    FullAccess,
    /// For a reviewer's checks: nothing is writable or reachable.
    ReadOnly,
}

/// What a selected profile is combined with.
#[derive(Clone, Copy)]
struct Above<'a> {
    flags: &'a Flags,
    layers: &'a [Layer],
    projects: &'a [Project<'a>],
    grants: &'a [Resource],
}

impl Above<'_> {
    fn nothing() -> Self {
        static EMPTY: LazyLock<Flags> = LazyLock::new(Default::default);
        Self {
            flags: &EMPTY,
            layers: &[],
            projects: &[],
            grants: &[],
        }
    }
}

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
    pub git_surroundings: Surroundings,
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
}

impl Sources {
    pub fn policy(&self, grants: &[Resource], shape: Shape) -> Result<Policy, Error> {
        let (layers, mut warnings) = (&self.layers, Vec::new());
        let in_work_tree = self.workspace.work_tree.is_some();
        let mut selection = Selection::of(layers, in_work_tree, &self.requirements, &mut warnings)?;
        let projects = self.projects(&mut selection, &mut warnings)?;
        if shape == Shape::ReadOnly && selection.mode == Some(Mode::FullAccess) {
            selection = Selection::of_mode(Mode::ReadOnly, selection.name.origin, &[]);
        }
        selection.closed_home = selection
            .closed_home
            .or_else(|| self.stage.as_ref()?.closed_home());
        let above = Above {
            flags: &self.flags,
            layers,
            projects: &projects,
            grants,
        };
        let mut policy = self.assemble(&selection, above, shape)?;
        if shape != Shape::ReadOnly {
            self.check(&policy, &selection)?;
        }
        policy.warnings.splice(..0, warnings);
        Ok(policy)
    }

    fn assemble(
        &self,
        selection: &Selection,
        above: Above<'_>,
        shape: Shape,
    ) -> Result<Policy, Error> {
        let Self {
            context,
            workspace,
            requirements,
            ..
        } = self;
        let Above {
            flags,
            layers,
            projects,
            grants,
        } = above;
        let mut warnings = Vec::new();
        let approvals = self.approvals(&mut warnings)?;
        let unguarded = selection.mode == Some(Mode::FullAccess);
        let pauses = approvals.policy.value.opens_boundary() && !unguarded && shape == Shape::Usual;
        let git = match shape {
            Shape::Usual if grants.contains(&Resource::GitCommit) => {
                Sourced::new(GitAccess::Commit, Origin::Approval)
            }
            Shape::Usual => project::git_access(projects, layers, &mut warnings),
            _ => Sourced::new(GitAccess::Read, Origin::BuiltIn("default")),
        };
        let mut network = Network::of(self, selection, above, (shape, pauses), &mut warnings)?;
        let mut entries = flags.entries(context, &workspace.root)?;
        entries.extend(grants.iter().filter_map(|grant| match grant {
            Resource::Write(path) => Some(Entry::plain(
                Anchor::Root,
                path,
                Access::Write,
                Origin::Approval,
            )),
            _ => None,
        }));
        entries.extend(network.hidden_files());
        entries.extend(self.outer_denials(selection, flags)?);

        let mut files = Builder::new(context, workspace);
        let private_tmpdir = files.add_profile(selection, &entries)? && shape != Shape::FullAccess;
        match shape {
            Shape::Usual => {}
            Shape::FullAccess => files.open_up(),
            Shape::ReadOnly => files.close_up(),
        }
        let git_surroundings = Surroundings::of(context);
        let settings = if unguarded {
            Vec::new()
        } else {
            files.find_settings(&git_surroundings)
        };
        if !unguarded {
            files.open_repository(&git)?;
            files.hide_credentials(if self.stage.is_some() {
                Reader::Clone
            } else {
                Reader::Command
            });
            files.hide_owner_only(&git_surroundings);
            if shape != Shape::FullAccess {
                files.protect_names(&git_surroundings);
            }
            files.reserve(&self.own_files);
            files.hide_clones();
            let mut chosen = projects
                .iter()
                .filter_map(|project| project.cap.as_ref())
                .chain([selection]);
            if let Some(origin) = chosen.find_map(|selection| selection.closed_home.as_ref()) {
                files.close_home(origin, &git_surroundings, self.stage.as_ref())?;
            }
        }
        if shape != Shape::ReadOnly {
            let endpoints = [
                ("--allow-socket", Kind::Socket, &flags.sockets),
                ("--device", Kind::Device, &flags.devices),
            ];
            for (name, kind, paths) in endpoints {
                paths
                    .iter()
                    .try_for_each(|path| files.add_endpoint(path, kind, flag(name, path)))?;
            }
        }
        network.locate(&mut files)?;
        for project in projects {
            project::tighten(
                &mut files,
                project,
                &entries,
                (shape, self.stage.as_ref()),
                &mut warnings,
            )?;
        }
        self.stage.iter().for_each(|stage| files.enter(stage));
        files.require(&requirements.deny_read)?;

        let mut variables = variables::of(flags, layers, projects, context, !unguarded)?;
        for credential in network.credentials() {
            if let Secret::Variable(name) = credential.source {
                variables::withhold(&mut variables, &name, context);
            }
        }
        if let Some(name) = approvals
            .auto_review
            .key_variable()
            .filter(|_| approvals.reviewer.value == Reviewer::Auto)
        {
            variables::withhold(&mut variables, name, context);
        }
        self.stage
            .iter()
            .for_each(|stage| stage.adjust(&mut variables));

        let stand_ins: Vec<OsString> = network
            .credentials()
            .into_iter()
            .map(|credential| credential.variable.value.into())
            .collect();
        let passed: Vec<_> = variables.keys().chain(&stand_ins).collect();
        let served = files.serve_settings(
            settings,
            Readers {
                variables: &passed,
                is_proxied: network.filter.is_some(),
            },
        );
        warnings.extend(served.warnings);
        network.supply(served.tokens, &mut warnings);
        let (rules, links) = files.finish();
        flags.warn(&entries, &rules, workspace, &mut warnings);

        let dropped = context
            .variables
            .iter()
            .map(|(name, _)| name)
            .filter(|name| !variables.contains_key(*name));
        let is_off = |switch: Option<&Sourced<bool>>| switch.is_some_and(|switch| !switch.value);
        let deny_snapshot = layers
            .iter()
            .rev()
            .find_map(|layer| layer.deny_snapshot.clone());
        let exact = !flags.deny_snapshot
            && projects
                .iter()
                .any(|project| is_off(project.layer.deny_snapshot.as_ref()));
        let full_access = unguarded || shape == Shape::FullAccess;
        let no_caches = full_access
            || rules.region(&workspace.root).access != Access::Write
            || is_off(
                layers
                    .iter()
                    .rev()
                    .find_map(|layer| layer.package_caches.as_ref()),
            )
            || projects
                .iter()
                .any(|project| is_off(project.layer.package_caches.as_ref()));
        let online = network.enabled.value || network.filter.is_some();
        let own_store = self.stage.as_ref().map(|stage| stage.caches.as_path());
        Ok(Policy {
            caches: (!no_caches)
                .then(|| {
                    Caches::of(
                        context,
                        (&workspace.root, own_store),
                        &rules,
                        &variables,
                        online,
                    )
                })
                .flatten(),
            published: if shape == Shape::Usual {
                flags.published.clone()
            } else {
                BTreeSet::new()
            },
            all_sockets: network.all_sockets(),
            terminal_escapes: self.terminal_escapes(),
            network: network.enabled,
            filter: network.filter,
            platform: context.platform,
            name: selection.name.clone(),
            full_access,
            rules,
            links,
            private_tmpdir,
            git,
            git_surroundings,
            deny_snapshot: deny_snapshot
                .filter(|snapshot| snapshot.value && !exact)
                .map(|snapshot| snapshot.origin),
            scan_depth: selection
                .profiles
                .iter()
                .rev()
                .find_map(|profile| profile.scan_depth),
            dropped_variables: dropped.cloned().collect(),
            variables,
            approvals,
            pauses,
            warnings,
            workspace: workspace.root.clone(),
            work_tree: workspace.work_tree.clone(),
            start_dir: workspace.start_dir.clone(),
        })
    }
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

    /// Makes a file that Ringfence itself will write read-only to the command, and returns its real path.
    pub fn reserve_output(&mut self, path: &Path) -> Result<PathBuf, Error> {
        defaults::reserve_output(&mut self.rules, &self.workspace, path)
    }
}
