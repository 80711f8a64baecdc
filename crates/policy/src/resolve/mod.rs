//! Turns flags and configuration files into one [`Policy`].

mod defaults;
mod grants;
mod network;
mod project;
mod selection;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use self::grants::Builder;
use self::network::Network;
use self::selection::Selection;
use crate::caches::Caches;
use crate::config::{Anchor, Entry, EnvironmentPolicy, GitAccess, Layer, Mode, Requirements, load};
use crate::environment::Variables;
use crate::error::Error;
use crate::git::Surroundings;
use crate::network::{Filter, Secret};
use crate::origin::{Origin, Sourced};
use crate::rules::{Access, Kind, Rules};
use crate::text::{escaped, quoted};
use crate::workspace::Context;

/// The highest layer.
#[derive(Clone, Debug, Default)]
pub struct Flags {
    pub mode: Option<Mode>,
    pub profile: Option<String>,
    pub config: Option<PathBuf>,
    pub workspace: Option<PathBuf>,
    pub read: Vec<PathBuf>,
    pub write: Vec<PathBuf>,
    pub deny: Vec<PathBuf>,
    pub deny_snapshot: bool,
    pub git: Option<GitAccess>,
    pub network: bool,
    pub allow_hosts: Vec<String>,
    pub deny_hosts: Vec<String>,
    pub published: BTreeSet<u16>,
    pub sockets: Vec<PathBuf>,
    pub devices: Vec<PathBuf>,
    /// A name, and the value to set if it is not to be passed on.
    pub variables: Vec<(OsString, Option<OsString>)>,
}

#[derive(Clone, Debug)]
pub struct Policy {
    pub workspace: PathBuf,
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
    pub caches: Option<Caches>,
    pub git: Sourced<GitAccess>,
    pub git_surroundings: Surroundings,
    /// Set if deny rules need only cover what exists at launch.
    pub deny_snapshot: Option<Origin>,
    pub scan_depth: Option<usize>,
    pub variables: BTreeMap<OsString, OsString>,
    pub dropped_variables: Vec<OsString>,
    /// Settings that have no effect, and why.
    pub warnings: Vec<String>,
}

impl Policy {
    pub fn resolve(flags: &Flags, context: &Context) -> Result<Self, Error> {
        let workspace = context.workspace(flags.workspace.as_deref())?;
        let requirements = load(&context.system_dir.join("requirements.toml"), false, Requirements::read)?;
        let user_file = match &flags.config {
            Some(file) => Some(context.absolute(file, &context.current_dir)?),
            None => context.config_home().map(|dir| dir.join("ringfence/config.toml")),
        };
        let user = user_file.as_ref().map(|file| load(file, flags.config.is_some(), Layer::read));
        let system = load(&context.system_dir.join("config.toml"), false, Layer::read)?;
        let layers = [system, user.transpose()?.unwrap_or_default(), flags.layer()];
        let project_file = workspace.root.join(".ringfence/config.toml");
        let project = project::load(&project_file, user_file.as_deref())?;

        let mut warnings = Vec::new();
        let mut selection =
            Selection::of(&layers, workspace.work_tree.is_some(), &requirements, &mut warnings)?;
        let cap = project::cap(&project, &layers, &mut selection, &mut warnings)?;
        let full_access = selection.mode == Some(Mode::FullAccess);
        let git = project::git_access(&project, &layers, &mut warnings);
        let mut network = Network::of(
            flags,
            (&layers, &selection),
            (&project, cap.as_ref()),
            &requirements,
            &mut warnings,
        )?;
        let mut flag_entries = flags.entries(context, &workspace.root)?;
        flag_entries.extend(network.hidden_files());

        let mut files = Builder::new(context, &workspace);
        let private_tmpdir = files.add_profile(&selection, &flag_entries)?;
        let git_surroundings = Surroundings::of(context);
        if !full_access {
            files.open_repository(&git)?;
            files.hide_credentials();
            files.protect_names(&git_surroundings);
            files.reserve(user_file.as_deref(), &project_file);
        }
        for (name, kind, paths) in
            [("--allow-socket", Kind::Socket, &flags.sockets), ("--device", Kind::Device, &flags.devices)]
        {
            paths.iter().try_for_each(|path| files.add_endpoint(path, kind, flag(name, path)))?;
        }
        network.locate(&mut files)?;
        if let Some(cap) = &cap {
            project::tighten(&mut files, cap, &flag_entries, &mut warnings)?;
        }
        files.require(&requirements.deny_read)?;
        files.check_writes(&requirements, full_access)?;

        let mut variables = variables(flags, &layers, &project, context, !full_access)?;
        for credential in network.credentials() {
            if let Secret::Variable(name) = credential.source {
                withhold(&mut variables, &name, context);
            }
        }
        let dropped =
            context.variables.iter().map(|(name, _)| name).filter(|name| !variables.contains_key(*name));
        let deny_snapshot = layers.iter().rev().find_map(|layer| layer.deny_snapshot.clone());
        let exact =
            project.deny_snapshot.as_ref().is_some_and(|snapshot| !snapshot.value) && !flags.deny_snapshot;
        let (rules, links) = files.finish();
        for grant in flag_entries.iter().filter(|entry| entry.access != Access::Deny) {
            let rule = rules.region(&grant.path);
            if rule.kind == Kind::Reserved && rule.access < grant.access {
                warnings.push(format!("{}: ignored, because {}", grant.origin, rule.why.unwrap_or_default()));
            }
        }
        for path in flags
            .deny
            .iter()
            .filter(|path| path.is_relative() && workspace.root.join(path).symlink_metadata().is_err())
        {
            if workspace.start_dir.join(path).symlink_metadata().is_ok()
                || path.as_os_str().as_encoded_bytes().starts_with(b"$")
            {
                let meant = escaped(workspace.root.join(path));
                warnings.push(format!("{}: this means {meant}, which does not exist", flag("--deny", path)));
            }
        }
        let is_off = |switch: Option<&Sourced<bool>>| switch.is_some_and(|switch| !switch.value);
        let no_caches = full_access
            || rules.region(&workspace.root).access != Access::Write
            || is_off(layers.iter().rev().find_map(|layer| layer.package_caches.as_ref()))
            || is_off(project.package_caches.as_ref());
        let caches = (!no_caches)
            .then(|| Caches::of(context, &workspace.root, &rules, &variables, network.enabled.value));
        Ok(Self {
            caches: caches.flatten(),
            published: flags.published.clone(),
            all_sockets: network.all_sockets(),
            network: network.enabled,
            filter: network.filter,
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
            scan_depth: selection.profiles.iter().rev().find_map(|profile| profile.scan_depth),
            dropped_variables: dropped.cloned().collect(),
            variables,
            warnings,
            workspace: workspace.root,
            start_dir: workspace.start_dir,
        })
    }

    /// Whether there is nothing to enforce.
    pub fn is_unconfined(&self) -> bool {
        let restricts = |rule: &crate::Rule| rule.access != Access::Write && rule.origin.is_written();
        self.full_access
            && self.filter.is_none()
            && self.rules.globs().is_empty()
            && !self.rules.iter().any(restricts)
    }

    /// Whether the command uses the host's network directly.
    pub fn shares_network(&self) -> bool {
        self.network.value && self.filter.is_none()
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

fn flag(name: &str, value: impl AsRef<std::ffi::OsStr>) -> Origin {
    Origin::Flag(format!("{name} {}", quoted(value)))
}

impl Flags {
    fn layer(&self) -> Layer {
        Layer {
            mode: self.mode.map(|mode| Sourced::new(mode, flag("--sandbox", mode.name()))),
            profile: self.profile.as_ref().map(|name| Sourced::new(name.clone(), flag("--profile", name))),
            git: self.git.map(|git| Sourced::new(git, flag("--git", git.name()))),
            deny_snapshot: self
                .deny_snapshot
                .then(|| Sourced::new(true, Origin::Flag("--deny-snapshot".into()))),
            ..Layer::default()
        }
    }

    fn entries(&self, context: &Context, workspace: &Path) -> Result<Vec<Entry>, Error> {
        let mut entries = Vec::new();
        let lists = [("--read", &self.read, Access::Read), ("--write", &self.write, Access::Write)];
        for (name, paths, access) in lists.into_iter().chain([("--deny", &self.deny, Access::Deny)]) {
            for path in paths {
                let origin = flag(name, path);
                // A name that exists is meant as it stands, even if it looks like a glob: `app/[id]`.
                let literal = context.absolute(path, workspace)?;
                let exists = literal.symlink_metadata().is_ok();
                if exists || path.to_str().is_none() {
                    entries.push(Entry::plain(Anchor::Root, literal, access, origin.clone()));
                }
                // Yet a file named `*.env` must not disarm the glob.
                if let Some(text) = path.to_str().filter(|_| !exists || access == Access::Deny) {
                    let mut entry = Entry::parse(Anchor::Root, text, access, origin)?;
                    entry.path = context.absolute(&entry.path, workspace)?;
                    entries.push(entry);
                }
            }
        }
        Ok(entries)
    }
}

/// Drops a variable that holds a secret, and its copies.
fn withhold(variables: &mut Variables, name: &str, context: &Context) {
    let secret =
        context.variable(name.as_ref()).map(|value| value.to_string_lossy()).filter(|value| value.len() >= 8);
    variables.retain(|other, value| {
        other != name && secret.as_ref().is_none_or(|secret| !value.to_string_lossy().contains(&**secret))
    });
}

fn variables(
    flags: &Flags,
    layers: &[Layer],
    project: &Layer,
    context: &Context,
    confined: bool,
) -> Result<Variables, Error> {
    let mut merged = EnvironmentPolicy::default();
    for policy in layers.iter().map(|layer| &layer.environment) {
        merged.inherit = policy.inherit.or(merged.inherit);
        merged.ignore_default_excludes = policy.ignore_default_excludes.or(merged.ignore_default_excludes);
        merged.exclude.extend_from_slice(&policy.exclude);
        merged.set.extend(policy.set.clone());
        if !policy.include_only.is_empty() {
            merged.include_only.clone_from(&policy.include_only);
        }
    }
    let variables = merged.apply(context.variables.iter().cloned().collect(), confined);
    let mut variables = project::filter_variables(project, variables);
    for (name, value) in &flags.variables {
        let value = value.as_deref().or_else(|| context.variable(name)).ok_or_else(|| {
            Error::new(format!("`--env {}` names a variable that is not set", escaped(name)))
                .help("set it first, or give it a value with `--env NAME=VALUE`")
        })?;
        variables.insert(name.clone(), value.into());
    }
    Ok(variables)
}
