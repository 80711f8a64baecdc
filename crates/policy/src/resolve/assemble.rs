//! Assembles a policy from a selected profile and its overrides. The order of the steps matters: a
//! later step may only see, and restrict, the rules of the earlier ones.

use std::collections::BTreeSet;
use std::ffi::OsString;

use ringfence_base::{Error, Origin, Sourced};

use super::builder::RulesBuilder;
use super::credentials::Audience;
use super::endpoints::Endpoint;
use super::flags::flag;
use super::network::Network;
use super::own_files::reserve_output;
use super::selection::Selection;
use super::settings::{CommandAccess, SettingsFile};
use super::{Overrides, Policy, PolicyVariant, Sources, is_off, project, turned_on, variables};
use crate::approvals::{Approvals, Reviewer};
use crate::caches::Caches;
use crate::config::{Anchor, Entry, GitAccess};
use crate::environment::Variables;
use crate::git::GlobalGitConfig;
use crate::grants::Resource;
use crate::network::Secret;
use crate::rules::{Access, Rules};

/// The inputs that every step has.
#[derive(Clone, Copy)]
pub(super) struct Assembly<'a> {
    pub sources: &'a Sources,
    pub selection: &'a Selection,
    pub overrides: Overrides<'a>,
    pub variant: PolicyVariant,
}

impl Sources {
    pub(super) fn assemble(
        &self,
        selection: &Selection,
        overrides: Overrides<'_>,
        variant: PolicyVariant,
    ) -> Result<Policy, Error> {
        let assembly = Assembly {
            sources: self,
            selection,
            overrides,
            variant,
        };
        let mut warnings = Vec::new();

        let approvals = self.approvals(&mut warnings)?;
        let pauses = assembly.pauses(&approvals);
        let git = assembly.git_access(&mut warnings);
        let mut network = Network::resolve(assembly, &approvals, &mut warnings)?;
        let entries = assembly.entries_beyond_profile(&network)?;

        let mut files = RulesBuilder::new(&self.context, &self.workspace);
        let private_tmpdir =
            files.add_profile(selection, &entries)? && variant != PolicyVariant::FullAccess;
        files.apply_variant(variant);
        let global_git_config = GlobalGitConfig::of(&self.context);
        let mut settings_files = Vec::new();
        if !selection.is_full_access() {
            settings_files = files.find_settings(&global_git_config);
            assembly.add_built_in_rules(&mut files, &git, &global_git_config)?;
        }
        assembly.add_endpoints(&mut files)?;
        network.resolve_paths(&mut files)?;
        assembly.add_limits(&mut files, &entries, &mut warnings)?;

        let variables = assembly.variables(&network, &approvals)?;
        protect_settings_files(
            &mut files,
            settings_files,
            &variables,
            &mut network,
            &mut warnings,
        );
        let (mut rules, links) = files.finish();
        overrides
            .flags
            .warn(&entries, &rules, &self.workspace, &mut warnings);
        let caches = assembly.caches(&rules, &variables, &network);
        let mut outputs = Vec::new();
        for path in &overrides.flags.outputs {
            outputs.push(reserve_output(&mut rules, &self.workspace.root, path));
        }

        Ok(Policy {
            platform: self.context.platform,
            workspace: self.workspace.root.clone(),
            work_tree: self.workspace.work_tree.clone(),
            start_dir: self.workspace.start_dir.clone(),
            name: selection.name.clone(),
            full_access: assembly.is_full_access(),
            caches,
            rules,
            links,
            private_tmpdir,
            all_sockets: network.all_sockets(),
            network: network.enabled,
            filter: network.filter,
            published: assembly.published_ports(),
            terminal_escapes: self.terminal_escapes(),
            git,
            global_git_config,
            deny_snapshot: assembly.deny_snapshot(),
            scan_depth: selection.scan_depth(),
            dropped_variables: assembly.dropped_variables(&variables),
            variables,
            approvals,
            pauses,
            warnings,
            outputs,
        })
    }
}

impl Assembly<'_> {
    fn is_full_access(&self) -> bool {
        self.selection.is_full_access() || self.variant == PolicyVariant::FullAccess
    }

    /// Whether a refusal at the boundary waits for an approval.
    pub fn pauses(&self, approvals: &Approvals) -> bool {
        approvals.policy.value.opens_boundary()
            && !self.selection.is_full_access()
            && self.variant == PolicyVariant::Usual
    }

    fn git_access(&self, warnings: &mut Vec<String>) -> Sourced<GitAccess> {
        if self.variant != PolicyVariant::Usual {
            Sourced::new(GitAccess::Read, Origin::BuiltIn("default"))
        } else if self.overrides.grants.contains(&Resource::GitCommit) {
            Sourced::new(GitAccess::Commit, Origin::Approval)
        } else {
            project::git_access(self.overrides.projects, self.overrides.layers, warnings)
        }
    }

    /// The file rules from flags, approvals, network settings and enclosing work trees.
    fn entries_beyond_profile(&self, network: &Network<'_>) -> Result<Vec<Entry>, Error> {
        let flags = self.overrides.flags;
        let mut entries = flags.entries(&self.sources.context, &self.sources.workspace.root)?;
        for grant in self.overrides.grants {
            if let Resource::Write(path) = grant {
                entries.push(Entry::plain(
                    Anchor::Root,
                    path,
                    Access::Write,
                    Origin::Approval,
                ));
            }
        }
        entries.extend(network.hidden_files());
        entries.extend(self.sources.outer_denials(self.selection, flags)?);
        Ok(entries)
    }

    /// The rules that apply without being written: on git, credentials, protected names,
    /// Ringfence's own files and the home directory.
    fn add_built_in_rules(
        &self,
        files: &mut RulesBuilder<'_>,
        git: &Sourced<GitAccess>,
        global_git_config: &GlobalGitConfig,
    ) -> Result<(), Error> {
        let clone_layout = self.sources.clone_layout.as_ref();
        files.open_repository(git)?;
        files.hide_credentials(match clone_layout {
            Some(_) => Audience::Clone,
            None => Audience::Command,
        });
        files.hide_owner_only(global_git_config);
        if self.variant != PolicyVariant::FullAccess {
            files.protect_names(global_git_config);
        }
        files.reserve(&self.sources.own_files);
        files.hide_clones();
        if let Some(origin) = self.closed_home() {
            files.close_home(origin, global_git_config, clone_layout)?;
        }
        Ok(())
    }

    /// Where a project's profile, or else the selected one, asks for a closed home directory.
    fn closed_home(&self) -> Option<&Origin> {
        let projects = self.overrides.projects.iter();
        projects
            .filter_map(|project| project.cap.as_ref())
            .chain([self.selection])
            .find_map(|selection| selection.closed_home.as_ref())
    }

    /// The sockets and devices that flags grant.
    fn add_endpoints(&self, files: &mut RulesBuilder<'_>) -> Result<(), Error> {
        if self.variant == PolicyVariant::ReadOnly {
            return Ok(());
        }
        for path in &self.overrides.flags.sockets {
            files.add_endpoint(path, Endpoint::Socket, flag("--allow-socket", path))?;
        }
        for path in &self.overrides.flags.devices {
            files.add_endpoint(path, Endpoint::Device, flag("--device", path))?;
        }
        Ok(())
    }

    /// Restricts the rules to what projects, the clone and the administrator allow. The
    /// administrator's denials come last, so that nothing reopens them.
    fn add_limits(
        &self,
        files: &mut RulesBuilder<'_>,
        entries: &[Entry],
        warnings: &mut Vec<String>,
    ) -> Result<(), Error> {
        for project in self.overrides.projects {
            project.tighten(files, self, entries, warnings)?;
        }
        if let Some(layout) = &self.sources.clone_layout {
            files.confine_to_clone(layout);
        }
        files.add_required_denials(&self.sources.requirements.deny_read)
    }

    /// The command's environment, without the secrets that the proxy and the reviewer use.
    fn variables(&self, network: &Network<'_>, approvals: &Approvals) -> Result<Variables, Error> {
        let context = &self.sources.context;
        let mut variables = variables::resolve(self)?;
        for credential in &network.credentials {
            if let Secret::Variable(name) = &credential.source {
                variables::withhold(&mut variables, name, context);
            }
        }
        if approvals.reviewer.value == Reviewer::Auto
            && let Some(name) = approvals.auto_review.key_variable()
        {
            variables::withhold(&mut variables, name, context);
        }
        if let Some(layout) = &self.sources.clone_layout {
            layout.adjust_variables(&mut variables);
        }
        Ok(variables)
    }

    fn dropped_variables(&self, kept: &Variables) -> Vec<OsString> {
        let names = self.sources.context.variables.iter().map(|(name, _)| name);
        names
            .filter(|name| !kept.contains_key(*name))
            .cloned()
            .collect()
    }

    fn caches(
        &self,
        rules: &Rules,
        variables: &Variables,
        network: &Network<'_>,
    ) -> Option<Caches> {
        let Overrides {
            layers, projects, ..
        } = self.overrides;
        let workspace = &self.sources.workspace.root;
        let setting = layers
            .iter()
            .rev()
            .find_map(|layer| layer.package_caches.as_ref());
        let is_turned_off = is_off(setting)
            || projects
                .iter()
                .any(|project| is_off(project.layer.package_caches.as_ref()));
        if self.is_full_access() || is_turned_off || rules.region(workspace).access != Access::Write
        {
            return None;
        }
        let clone_store = self
            .sources
            .clone_layout
            .as_ref()
            .map(|layout| layout.caches.as_path());
        let online = network.enabled.value || network.filter.is_some();
        Caches::of(
            &self.sources.context,
            workspace,
            clone_store,
            rules,
            variables,
            online,
        )
    }

    fn published_ports(&self) -> BTreeSet<u16> {
        match self.variant {
            PolicyVariant::Usual => self.overrides.flags.published.clone(),
            PolicyVariant::FullAccess | PolicyVariant::ReadOnly => BTreeSet::new(),
        }
    }

    /// A project's `deny_snapshot = false` overrides the other files, but not the flag.
    fn deny_snapshot(&self) -> Option<Origin> {
        let Overrides {
            flags,
            layers,
            projects,
            ..
        } = self.overrides;
        let is_refused = projects
            .iter()
            .any(|project| is_off(project.layer.deny_snapshot.as_ref()));
        if is_refused && !flags.deny_snapshot {
            return None;
        }
        let setting = layers
            .iter()
            .rev()
            .find_map(|layer| layer.deny_snapshot.as_ref());
        turned_on(setting).cloned()
    }
}

/// Replaces each package tool's settings file that holds a secret with a copy, and gives the
/// registries' tokens to the proxy.
fn protect_settings_files(
    files: &mut RulesBuilder<'_>,
    settings_files: Vec<SettingsFile>,
    variables: &Variables,
    network: &mut Network<'_>,
    warnings: &mut Vec<String>,
) {
    // The command also gets a placeholder in each credential's variable.
    let placeholders: Vec<OsString> = network
        .credentials
        .iter()
        .map(|credential| OsString::from(&credential.variable.value))
        .collect();
    let passed: Vec<_> = variables.keys().chain(&placeholders).collect();
    let command = CommandAccess {
        variables: &passed,
        is_proxied: network.filter.is_some(),
    };
    let outcome = files.protect_settings(settings_files, command);
    warnings.extend(outcome.warnings);
    network.add_tokens(outcome.tokens, warnings);
}
