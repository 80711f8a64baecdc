//! Decides whether the network is off, filtered or open, and gathers the filter from every layer.

use std::collections::BTreeSet;
use std::path::Path;

use ringfence_base::{Error, Origin, Sourced};

use super::assemble::Assembly;
use super::builder::RulesBuilder;
use super::flags::flag;
use super::project::warn_ignored;
use super::requirements::exceeded;
use super::{Overrides, PolicyVariant, is_off, turned_on};
use crate::approvals::Approvals;
use crate::config::{
    Anchor, Entry, Mode, ProxySettings, RequiredNetwork, allow_pattern, deny_pattern,
};
use crate::grants::Resource;
use crate::network::{Credential, Filter, Pattern, Secret, Token};
use crate::rules::Access;

const MAX_RULES: usize = 4096;
const MAX_CREDENTIALS: usize = 32;

/// The network's part of a policy that is being resolved.
pub(super) struct Network<'a> {
    pub enabled: Sourced<bool>,
    pub filter: Option<Filter>,
    /// Every configured credential, whether or not a filter uses it. Commands must get none of them.
    pub credentials: Vec<Credential>,
    /// The tables of every trusted layer and of the selected profiles, lowest first.
    trusted: Vec<&'a ProxySettings>,
    /// The tables of each project that only tightens, the workspace's own first.
    projects: Vec<Vec<&'a ProxySettings>>,
    required: &'a RequiredNetwork,
    variant: PolicyVariant,
}

/// The hosts that flags and rules files name.
#[derive(Default)]
struct HostRules {
    allow: Vec<Sourced<Pattern>>,
    deny: Vec<Sourced<Pattern>>,
}

/// Picks one switch out of a table.
type Switch = fn(&ProxySettings) -> &Option<Sourced<bool>>;

impl<'a> Network<'a> {
    pub fn resolve(
        assembly: Assembly<'a>,
        approvals: &Approvals,
        warnings: &mut Vec<String>,
    ) -> Result<Self, Error> {
        let Assembly {
            sources,
            selection,
            overrides,
            variant,
        } = assembly;
        let mut hosts = hosts_of_flags(overrides)?;
        let enabled = is_enabled(assembly, &hosts);
        let mut may_ask = assembly.pauses(approvals);
        if let Some(modes) = &sources.requirements.modes
            && modes.value.iter().all(|&mode| mode == Mode::ReadOnly)
        {
            if enabled.value {
                return Err(exceeded(
                    "a network, since they allow only `read-only`",
                    &enabled.origin,
                    &modes.origin,
                ));
            }
            may_ask = false;
        }

        // Under full access, as in Codex, `features.network_proxy` does not filter, unless a flag
        // asks for a filter.
        let features_apply =
            !selection.is_full_access() || !hosts.allow.is_empty() || !hosts.deny.is_empty();
        let mut feature = None;
        let mut trusted = Vec::new();
        if features_apply {
            feature = overrides
                .layers
                .iter()
                .rev()
                .find_map(|layer| layer.proxy.as_ref());
            if !is_off(feature) {
                trusted.extend(overrides.layers.iter().map(|layer| &layer.proxy_settings));
            }
        }
        trusted.extend(selection.profiles.iter().map(|profile| &profile.proxy));
        let mut projects = Vec::new();
        for project in overrides.projects {
            let mut tables = Vec::new();
            if features_apply && !is_off(project.layer.proxy.as_ref()) {
                tables.push(&project.layer.proxy_settings);
            }
            if let Some(cap) = &project.cap {
                tables.extend(cap.profiles.iter().map(|profile| &profile.proxy));
            }
            projects.push(tables);
        }
        let mut network = Self {
            enabled,
            filter: None,
            credentials: merge_credentials(&trusted),
            trusted,
            projects,
            required: &sources.requirements.network,
            variant,
        };

        hosts.deny.extend_from_slice(&sources.denied_hosts);
        if network.enabled.value {
            network.filter = network.build_filter(hosts, turned_on(feature))?;
        } else if may_ask {
            network.filter = network.build_asking_filter(hosts)?;
        }
        if let Some(filter) = &mut network.filter {
            filter.asks = may_ask;
            // A table that is switched off asks for no filter, but one that runs anyway obeys its denials.
            if is_off(feature) {
                for layer in overrides.layers {
                    filter.deny.extend_from_slice(&layer.proxy_settings.deny);
                }
            }
            for grant in overrides.grants {
                if let Resource::Host(host) = grant {
                    filter.allow.push(allow_pattern(host, Origin::Approval)?);
                }
            }
        }
        if variant == PolicyVariant::FullAccess {
            network.widen_for_full_access();
        } else if network.enabled.value {
            network.warn_of_project_grants(warnings);
            network.warn_of_filter(warnings);
        }
        Ok(network)
    }

    /// Leaves only the denials, and what the requirements demand.
    fn widen_for_full_access(&mut self) {
        let Some(filter) = self.filter.take() else {
            return;
        };
        let required = self.required;
        if filter.deny.is_empty() && required.filtered.is_none() && required.exclusive.is_none() {
            return;
        }
        let allow = match required.exclusive {
            Some(_) => required.settings.allow.clone(),
            None => vec![Sourced::new(Pattern::ANY, Origin::Approval)],
        };
        let forbids_local =
            is_off(required.settings.local.as_ref()) || required.exclusive.is_some();
        self.filter = Some(Filter {
            allow,
            local: if forbids_local {
                None
            } else {
                Some(Origin::Approval)
            },
            caps: Vec::new(),
            limited: None,
            requests: Vec::new(),
            credentials: Vec::new(),
            ..filter
        });
    }

    /// With the network off, the proxy runs so that it can ask, but the settings alone grant nothing.
    fn build_asking_filter(&self, hosts: HostRules) -> Result<Option<Filter>, Error> {
        let mut filter = self.build_filter(hosts, Some(&self.enabled.origin))?;
        if let Some(filter) = &mut filter {
            filter.allow.clear();
            filter.credentials.clear();
            filter.local = None;
        }
        Ok(filter)
    }

    /// `None` if nothing asks for a filter. `requested` is a reason for one besides the tables and `hosts`.
    fn build_filter(
        &self,
        hosts: HostRules,
        requested: Option<&Origin>,
    ) -> Result<Option<Filter>, Error> {
        let managed = &self.required.settings;
        // If this is set, only the listed hosts are allowed.
        let allow_list = filter_origin(&self.trusted)
            .or(requested)
            .or(hosts.allow.first().map(|rule| &rule.origin))
            .or(self.required.filtered.as_ref())
            .or(self.required.exclusive.as_ref());
        let is_otherwise_open = allow_list.is_none();
        let mut deny = hosts.deny;
        deny.extend_from_slice(&managed.deny);
        let origin = allow_list
            .or(deny.first().map(|rule| &rule.origin))
            .or_else(|| {
                self.projects
                    .iter()
                    .find_map(|tables| filter_origin(tables))
            });
        let Some(origin) = origin.cloned() else {
            return Ok(None);
        };

        let mut allow = Vec::new();
        for table in &self.trusted {
            allow.extend_from_slice(&table.allow);
        }
        allow.extend(hosts.allow);
        allow.extend_from_slice(&managed.allow);
        if is_otherwise_open {
            allow.push(Sourced::new(Pattern::ANY, Origin::BuiltIn("open network")));
        }
        let mut requests = Vec::new();
        for table in self.table_groups().flatten() {
            deny.extend_from_slice(&table.deny);
            requests.extend_from_slice(&table.requests);
        }
        let caps: Vec<_> = self
            .projects
            .iter()
            .filter_map(|tables| project_allow_list(tables))
            .collect();

        let project_hosts: usize = caps.iter().map(|cap| cap.value.len()).sum();
        let request_rules: usize = requests.iter().map(|(_, rules)| rules.len().max(1)).sum();
        if allow.len() + deny.len() + project_hosts + request_rules > MAX_RULES
            || self.credentials.len() > MAX_CREDENTIALS
        {
            let message = format!(
                "there are more than {MAX_RULES} network rules or {MAX_CREDENTIALS} credentials"
            );
            return Err(Error::new(message).at(&origin));
        }
        // A project must not steer traffic around the proxy that the user's machine prescribes.
        let upstream = managed
            .upstream
            .as_ref()
            .or(highest(&self.trusted, |table| &table.upstream));
        Ok(Some(Filter {
            origin,
            allow,
            deny,
            caps,
            local: self.granted(|table| &table.local),
            limited: self
                .table_groups()
                .find_map(|tables| turned_on(highest(tables, |table| &table.limited)))
                .cloned(),
            requests,
            credentials: self.credentials.clone(),
            tokens: Vec::new(),
            upstream: !is_off(upstream),
            asks: false,
            socks: !self
                .table_groups()
                .any(|tables| is_off(highest(tables, |table| &table.socks))),
        }))
    }

    /// The trusted tables, and then each project's.
    fn table_groups(&self) -> impl Iterator<Item = &Vec<&'a ProxySettings>> {
        std::iter::once(&self.trusted).chain(&self.projects)
    }

    /// Where a trusted table turns `switch` on, unless a project turns it off.
    fn granted(&self, switch: Switch) -> Option<Origin> {
        if self
            .projects
            .iter()
            .any(|tables| is_off(highest(tables, switch)))
        {
            return None;
        }
        turned_on(highest(&self.trusted, switch)).cloned()
    }

    /// Warns of what the workspace's own project tries to grant.
    fn warn_of_project_grants(&self, warnings: &mut Vec<String>) {
        let Some(tables) = self.projects.first() else {
            return;
        };
        for table in tables {
            // The project's profile may extend one of the user's, whose table does apply.
            if table.filter.is_some()
                && self
                    .trusted
                    .iter()
                    .any(|trusted| trusted.filter == table.filter)
            {
                continue;
            }
            for switch in [&table.local, &table.all_sockets] {
                if let Some(origin) = turned_on(switch.as_ref()) {
                    warn_ignored(warnings, origin);
                }
            }
            if let Some(socket) = table.sockets.iter().find(|socket| socket.is_allowed) {
                warn_ignored(warnings, &socket.path.origin);
            }
            if let Some(credential) = table.credentials.first() {
                warn_ignored(warnings, &credential.variable.origin);
            }
        }
    }

    /// Warns of settings that make the filter pointless, or that it cannot honour.
    fn warn_of_filter(&self, warnings: &mut Vec<String>) {
        let Some(filter) = &self.filter else { return };
        if let Some(rule) = filter
            .allow
            .iter()
            .find(|rule| rule.value.is_any_host() && rule.origin.is_written())
        {
            let reach = match filter.local {
                Some(_) => "every host, local ones included",
                None => "every public host",
            };
            warnings.push(format!(
                "{}: `{}` allows {reach}, so whatever is readable can be sent anywhere",
                rule.origin, rule.value
            ));
        }
        if let Some(origin) = self.trusted.iter().find_map(|table| table.exposed.first()) {
            warnings.push(format!(
                "{origin}: ignored, because Ringfence's proxy serves only its own sandbox"
            ));
        }
        for credential in &filter.credentials {
            if filter.admit(&credential.to).is_err() {
                warnings.push(format!(
                    "{}: the credential is of no use, because {} is not allowed",
                    credential.variable.origin, credential.to
                ));
            }
        }
    }

    /// Gives the proxy the tokens for the hosts that are allowed, or that an approval may allow.
    pub fn add_tokens(&mut self, mut tokens: Vec<Token>, warnings: &mut Vec<String>) {
        if self.variant != PolicyVariant::Usual {
            return;
        }
        match &mut self.filter {
            Some(filter) => {
                tokens.retain(|token| {
                    filter.admit(&token.to).is_ok() || filter.is_askable(&token.to)
                });
                filter.tokens = tokens;
            }
            None if self.enabled.value && !tokens.is_empty() => {
                let hosts: BTreeSet<_> = tokens
                    .iter()
                    .map(|token| token.to.host.to_string())
                    .collect();
                warnings.push(format!(
                    "an open network has no proxy to supply your token for {}; `--allow-host` has one",
                    Vec::from_iter(hosts).join(", ")
                ));
            }
            None => {}
        }
    }

    /// Set if the command may connect to every socket that it can see.
    pub fn all_sockets(&self) -> Option<Origin> {
        if self.variant == PolicyVariant::FullAccess {
            let managed = &self.required.settings;
            if is_off(managed.all_sockets.as_ref()) || !managed.sockets.is_empty() {
                return None;
            }
            return Some(Origin::Approval);
        }
        if !self.enabled.value {
            return None;
        }
        self.granted(|table| &table.all_sockets)
    }

    /// The files that these settings hide: denied sockets, and those that hold a secret.
    pub fn hidden_files(&self) -> Vec<Entry> {
        let hide = |path: &Path, origin: &Origin| {
            Entry::plain(Anchor::Root, path, Access::Deny, origin.clone())
        };
        let mut entries: Vec<_> = self
            .table_groups()
            .flatten()
            .flat_map(|table| &table.sockets)
            .filter(|socket| !socket.is_allowed)
            .take(MAX_RULES)
            .map(|socket| hide(&socket.path.value, &socket.path.origin))
            .collect();
        for credential in &self.credentials {
            if let Secret::File(path) = &credential.source {
                entries.push(hide(path, &credential.variable.origin));
            }
        }
        entries
    }

    /// Grants the allowed sockets, and resolves the paths of the secrets' files.
    pub fn resolve_paths(&mut self, files: &mut RulesBuilder<'_>) -> Result<(), Error> {
        if self.enabled.value {
            let sockets = self.trusted.iter().flat_map(|table| &table.sockets);
            for socket in sockets.filter(|socket| socket.is_allowed).take(MAX_RULES) {
                files.add_socket_if_present(&socket.path)?;
            }
        }
        if let Some(filter) = &mut self.filter {
            for credential in &mut filter.credentials {
                if let Secret::File(path) = &mut credential.source {
                    *path = files.trusted_path(path, &credential.variable.origin)?.path;
                }
            }
        }
        Ok(())
    }
}

fn hosts_of_flags(overrides: Overrides<'_>) -> Result<HostRules, Error> {
    let mut hosts = HostRules::default();
    for text in &overrides.flags.allow_hosts {
        hosts
            .allow
            .push(allow_pattern(text, flag("--allow-host", text))?);
    }
    for text in &overrides.flags.deny_hosts {
        hosts
            .deny
            .push(deny_pattern(text, flag("--deny-host", text))?);
    }
    Ok(hosts)
}

/// Whether the network is on. The first that has a say decides: the shape, a flag, a project, the
/// clone, and the selected profile.
fn is_enabled(assembly: Assembly<'_>, hosts_of_flags: &HostRules) -> Sourced<bool> {
    if assembly.variant != PolicyVariant::Usual {
        return Sourced::new(
            assembly.variant == PolicyVariant::FullAccess,
            Origin::Approval,
        );
    }
    if assembly.overrides.flags.network {
        return Sourced::new(true, Origin::Flag("--net".into()));
    }
    if let Some(rule) = hosts_of_flags.allow.first() {
        return Sourced::new(true, rule.origin.clone());
    }
    let selected = assembly.selection.network();
    if selected.value {
        for project in assembly.overrides.projects {
            if let Some(cap) = &project.cap
                && !cap.network().value
            {
                return cap.network();
            }
        }
    }
    if let Some(layout) = &assembly.sources.clone_layout
        && layout.is_offline()
    {
        return Sourced::new(false, Origin::BuiltIn("default in a task"));
    }
    selected
}

/// The setting of `switch` in the highest table that has one.
fn highest<'a>(tables: &[&'a ProxySettings], switch: Switch) -> Option<&'a Sourced<bool>> {
    tables.iter().rev().find_map(|table| switch(table).as_ref())
}

/// The highest setting that only a filter can honour.
fn filter_origin<'a>(tables: &[&'a ProxySettings]) -> Option<&'a Origin> {
    tables.iter().rev().find_map(|table| table.filter.as_ref())
}

/// The only hosts that one project's tables allow, if they have such a list.
fn project_allow_list(tables: &[&ProxySettings]) -> Option<Sourced<Vec<Pattern>>> {
    // A table of nothing but denials takes away only those.
    let origin = tables
        .iter()
        .filter(|table| !table.allow.is_empty() || table.deny.is_empty())
        .find_map(|table| table.domains.clone())?;
    let hosts = tables
        .iter()
        .flat_map(|table| &table.allow)
        .map(|rule| rule.value.clone());
    Some(Sourced::new(hosts.collect(), origin))
}

/// A higher table replaces a credential of the same name.
fn merge_credentials(tables: &[&ProxySettings]) -> Vec<Credential> {
    let mut merged: Vec<Credential> = Vec::new();
    let highest_first = tables.iter().rev().flat_map(|table| &table.credentials);
    for credential in highest_first.take(4 * MAX_CREDENTIALS) {
        if merged
            .iter()
            .all(|higher| higher.variable.value != credential.variable.value)
        {
            merged.push(credential.clone());
        }
    }
    merged
}
