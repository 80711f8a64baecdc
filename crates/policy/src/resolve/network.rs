//! Decides whether the network is off, filtered or open, and gathers the filter from every layer.

use std::collections::BTreeSet;
use std::path::Path;

use ringfence_base::{Error, Origin, Sourced};

use super::grants::Builder;
use super::project::{Project, ignore};
use super::required::{exceeded, forbids};
use super::selection::Selection;
use super::{Above, Shape, Sources, flag};
use crate::config::{Anchor, Entry, Mode, ProxySettings, RequiredNetwork, pattern};
use crate::grants::Resource;
use crate::network::{Credential, Filter, Pattern, Secret, Token};
use crate::rules::Access;

const MAX_RULES: usize = 4096;
const MAX_CREDENTIALS: usize = 32;

pub(super) struct Network<'a> {
    pub enabled: Sourced<bool>,
    pub filter: Option<Filter>,
    /// Those of every layer but the project's, lowest first.
    trusted: Vec<&'a ProxySettings>,
    /// Those of each project that only tightens, the workspace's own first.
    projects: Vec<Vec<&'a ProxySettings>>,
    required: &'a RequiredNetwork,
    shape: Shape,
}

/// The highest setting of a switch.
fn switch<'a>(
    tables: &[&'a ProxySettings],
    get: fn(&ProxySettings) -> &Option<Sourced<bool>>,
) -> Option<&'a Sourced<bool>> {
    tables.iter().rev().find_map(|table| get(table).as_ref())
}

fn if_on(switch: Option<&Sourced<bool>>) -> Option<Origin> {
    switch
        .filter(|switch| switch.value)
        .map(|switch| switch.origin.clone())
}

fn is_off(switch: Option<&Sourced<bool>>) -> bool {
    switch.is_some_and(|switch| !switch.value)
}

/// The hosts that one project's tables allow, if they are a list.
fn host_list(tables: &[&ProxySettings]) -> Option<Sourced<Vec<Pattern>>> {
    // A table of nothing but denials takes away only those.
    let is_list = |table: &&&ProxySettings| !table.allow.is_empty() || table.deny.is_empty();
    let origin = tables
        .iter()
        .filter(is_list)
        .find_map(|table| table.list.clone())?;
    let hosts = tables
        .iter()
        .flat_map(|table| &table.allow)
        .map(|rule| rule.value.clone());
    Some(Sourced::new(hosts.collect(), origin))
}

fn patterns(name: &str, texts: &[String]) -> Result<Vec<Sourced<Pattern>>, Error> {
    texts
        .iter()
        .map(|text| pattern(text, flag(name, text), name == "--deny-host"))
        .collect()
}

impl<'a> Network<'a> {
    pub fn of(
        sources: &'a Sources,
        selection: &'a Selection,
        Above {
            flags,
            layers,
            projects,
            grants,
        }: Above<'a>,
        (shape, pauses): (Shape, bool),
        warnings: &mut Vec<String>,
    ) -> Result<Self, Error> {
        let requirements = &sources.requirements;
        let (allow, mut deny) = (
            patterns("--allow-host", &flags.allow_hosts)?,
            patterns("--deny-host", &flags.deny_hosts)?,
        );
        let by_flag = flags
            .network
            .then(|| Origin::Flag("--net".into()))
            .or(allow.first().map(|rule| rule.origin.clone()));
        let closed_by_project = projects
            .iter()
            .filter_map(|project| Some(project.cap.as_ref()?.network()))
            .find(|network| !network.value && selection.network().value);
        let enabled = by_flag
            .map(|origin| Sourced::new(true, origin))
            .or(closed_by_project)
            .or_else(|| sources.stage.as_ref()?.offline())
            .unwrap_or_else(|| selection.network());
        let enabled = match shape {
            Shape::Usual => enabled,
            _ => Sourced::new(shape == Shape::FullAccess, Origin::Approval),
        };
        let only_read_only = requirements
            .modes
            .as_ref()
            .filter(|modes| modes.value.iter().all(|&mode| mode == Mode::ReadOnly));
        if let Some(modes) = only_read_only.filter(|_| enabled.value) {
            return Err(exceeded(
                "a network, since they allow only `read-only`",
                &enabled.origin,
                &modes.origin,
            ));
        }

        // Under full access, as in Codex, files do not filter. A flag still does.
        let applies =
            selection.mode != Some(Mode::FullAccess) || !(allow.is_empty() && deny.is_empty());
        let feature = layers
            .iter()
            .rev()
            .find_map(|layer| layer.proxy.as_ref())
            .filter(|_| applies);
        let features = layers
            .iter()
            .map(|layer| &layer.proxy_settings)
            .filter(|_| applies && !is_off(feature));
        let profiles =
            |selection: &'a Selection| selection.profiles.iter().map(|profile| &profile.proxy);
        let tables_of = |Project { layer, cap, .. }: &'a Project<'a>| {
            let feature =
                Some(&layer.proxy_settings).filter(|_| applies && !is_off(layer.proxy.as_ref()));
            feature
                .into_iter()
                .chain(cap.iter().flat_map(profiles))
                .collect()
        };
        let mut network = Self {
            trusted: features.chain(profiles(selection)).collect(),
            projects: projects.iter().map(tables_of).collect(),
            enabled,
            filter: None,
            required: &requirements.network,
            shape,
        };
        deny.extend(sources.ruled_out.iter().cloned());
        let asks = pauses && only_read_only.is_none();
        if network.enabled.value {
            network.filter = network.gather(allow, deny, if_on(feature))?;
        } else if asks {
            // The proxy runs so that it can ask, but the settings alone grant nothing.
            network.filter = network
                .gather(allow, deny, Some(network.enabled.origin.clone()))?
                .map(|filter| Filter {
                    allow: Vec::new(),
                    credentials: Vec::new(),
                    local: None,
                    ..filter
                });
        }
        if let Some(filter) = &mut network.filter {
            filter.asks = asks;
            // A table that is switched off asks for no filter, but one that runs anyway obeys its denials.
            let switched_off = layers.iter().filter(|_| is_off(feature));
            filter
                .deny
                .extend(switched_off.flat_map(|layer| layer.proxy_settings.deny.clone()));
            for grant in grants {
                if let Resource::Host(host) = grant {
                    filter.allow.push(pattern(host, Origin::Approval, false)?);
                }
            }
        }
        if shape == Shape::FullAccess {
            network.open_up();
        } else if network.enabled.value {
            network.warn(warnings);
        }
        Ok(network)
    }

    /// Leaves only the denials, and what the requirements demand.
    fn open_up(&mut self) {
        let (required, Some(filter)) = (self.required, self.filter.take()) else {
            return;
        };
        let everything = Sourced::new(Pattern::ANY, Origin::Approval);
        let is_needed =
            !filter.deny.is_empty() || required.filtered.is_some() || required.exclusive.is_some();
        self.filter = is_needed.then(|| Filter {
            allow: if required.exclusive.is_some() {
                required.settings.allow.clone()
            } else {
                vec![everything]
            },
            local: (forbids(&required.settings.local).is_none() && required.exclusive.is_none())
                .then_some(Origin::Approval),
            caps: Vec::new(),
            limited: None,
            requests: Vec::new(),
            credentials: Vec::new(),
            ..filter
        });
    }

    fn gather(
        &self,
        by_flag: Vec<Sourced<Pattern>>,
        mut deny: Vec<Sourced<Pattern>>,
        feature: Option<Origin>,
    ) -> Result<Option<Filter>, Error> {
        let (trusted, projects) = (&self.trusted, &self.projects);
        let each = || std::iter::once(trusted).chain(projects);
        let all = || each().flatten();
        let asked =
            |tables: &[&ProxySettings]| tables.iter().rev().find_map(|table| table.filter.clone());
        let managed = &self.required.settings;
        let demanded = self
            .required
            .filtered
            .as_ref()
            .or(self.required.exclusive.as_ref())
            .cloned();
        let listed = asked(trusted)
            .or(feature)
            .or(by_flag.first().map(|rule| rule.origin.clone()))
            .or(demanded);
        deny.extend(managed.deny.clone());
        let Some(origin) = listed
            .clone()
            .or(deny.first().map(|rule| rule.origin.clone()))
            .or_else(|| projects.iter().find_map(|tables| asked(tables)))
        else {
            return Ok(None);
        };
        let mut allow: Vec<_> = trusted
            .iter()
            .flat_map(|table| table.allow.clone())
            .chain(by_flag)
            .chain(managed.allow.clone())
            .collect();
        if listed.is_none() {
            // The network would be open, and is only having something taken away.
            allow.push(Sourced::new(Pattern::ANY, Origin::BuiltIn("open network")));
        }
        deny.extend(all().flat_map(|table| table.deny.clone()));
        let caps: Vec<_> = projects
            .iter()
            .filter_map(|tables| host_list(tables))
            .collect();
        let project_hosts: usize = caps.iter().map(|cap| cap.value.len()).sum();
        let requests: Vec<_> = all().flat_map(|table| table.requests.clone()).collect();
        let credentials = self.credentials();
        let request_rules: usize = requests.iter().map(|(_, rules)| rules.len().max(1)).sum();
        if allow.len() + deny.len() + project_hosts + request_rules > MAX_RULES
            || credentials.len() > MAX_CREDENTIALS
        {
            return Err(Error::new(format!(
                "there are more than {MAX_RULES} network rules or {MAX_CREDENTIALS} credentials"
            ))
            .at(&origin));
        }
        Ok(Some(Filter {
            origin,
            allow,
            deny,
            caps,
            local: if_on(switch(trusted, |table| &table.local))
                .filter(|_| !self.is_withdrawn(|table| &table.local)),
            limited: each().find_map(|tables| if_on(switch(tables, |table| &table.limited))),
            requests,
            credentials,
            tokens: Vec::new(),
            // A project must not steer traffic around the proxy that the user's machine prescribes.
            upstream: !is_off(
                managed
                    .upstream
                    .as_ref()
                    .or(switch(trusted, |table| &table.upstream)),
            ),
            asks: false,
            socks: !each().any(|tables| is_off(switch(tables, |table| &table.socks))),
        }))
    }

    fn is_withdrawn(&self, get: fn(&ProxySettings) -> &Option<Sourced<bool>>) -> bool {
        self.projects
            .iter()
            .any(|tables| is_off(switch(tables, get)))
    }

    /// A later table replaces a credential of the same name.
    pub fn credentials(&self) -> Vec<Credential> {
        let mut credentials: Vec<Credential> = Vec::new();
        for credential in self
            .trusted
            .iter()
            .rev()
            .flat_map(|table| &table.credentials)
            .take(4 * MAX_CREDENTIALS)
        {
            if !credentials
                .iter()
                .any(|later| later.variable.value == credential.variable.value)
            {
                credentials.push(credential.clone());
            }
        }
        credentials
    }

    fn warn(&self, warnings: &mut Vec<String>) {
        for table in self.projects.iter().take(1).flatten().filter(|table| {
            !self
                .trusted
                .iter()
                .any(|ours| ours.filter.is_some() && ours.filter == table.filter)
        }) {
            let switches = [&table.local, &table.all_sockets]
                .into_iter()
                .filter_map(|switch| if_on(switch.as_ref()));
            let sockets = table
                .sockets
                .iter()
                .find(|(_, allowed)| *allowed)
                .map(|(path, _)| path.origin.clone());
            let credential = table
                .credentials
                .first()
                .map(|credential| credential.variable.origin.clone());
            switches
                .chain(sockets)
                .chain(credential)
                .for_each(|origin| ignore(warnings, &origin));
        }
        let Some(filter) = &self.filter else { return };
        if let Some(rule) = filter
            .allow
            .iter()
            .find(|rule| rule.value.is_any_host() && rule.origin.is_written())
        {
            let reach = if filter.local.is_some() {
                "every host, local ones included"
            } else {
                "every public host"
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
        for credential in filter
            .credentials
            .iter()
            .filter(|credential| filter.admit(&credential.to).is_err())
        {
            warnings.push(format!(
                "{}: the credential is of no use, because {} is not allowed",
                credential.variable.origin, credential.to
            ));
        }
    }

    /// Gives the proxy the tokens for the hosts that are allowed, or that an approval may allow.
    pub fn supply(&mut self, mut tokens: Vec<Token>, warnings: &mut Vec<String>) {
        match &mut self.filter {
            _ if self.shape != Shape::Usual => {}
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
        if self.shape == Shape::FullAccess {
            let managed = &self.required.settings;
            return (forbids(&managed.all_sockets).is_none() && managed.sockets.is_empty())
                .then_some(Origin::Approval);
        }
        let is_withdrawn = self.is_withdrawn(|table| &table.all_sockets);
        if_on(switch(&self.trusted, |table| &table.all_sockets))
            .filter(|_| self.enabled.value && !is_withdrawn)
    }

    /// The files that these settings hide: denied sockets, and those that hold a secret.
    pub fn hidden_files(&self) -> Vec<Entry> {
        let hide = |path: &Path, origin: &Origin| {
            Entry::plain(Anchor::Root, path, Access::Deny, origin.clone())
        };
        let sockets = self
            .trusted
            .iter()
            .chain(self.projects.iter().flatten())
            .flat_map(|table| &table.sockets);
        let mut entries: Vec<_> = sockets
            .filter(|(_, allowed)| !allowed)
            .take(MAX_RULES)
            .map(|(path, _)| hide(&path.value, &path.origin))
            .collect();
        for credential in self.credentials() {
            if let Secret::File(path) = &credential.source {
                entries.push(hide(path, &credential.variable.origin));
            }
        }
        entries
    }

    /// Grants the allowed sockets, and pins down where the secrets' files are.
    pub fn locate(&mut self, files: &mut Builder<'_>) -> Result<(), Error> {
        let sockets = self.trusted.iter().flat_map(|table| &table.sockets);
        for (path, _) in sockets
            .filter(|(_, allowed)| *allowed && self.enabled.value)
            .take(MAX_RULES)
        {
            files.add_socket_if_present(path)?;
        }
        for credential in self
            .filter
            .iter_mut()
            .flat_map(|filter| &mut filter.credentials)
        {
            if let Secret::File(path) = &mut credential.source {
                *path = files.trusted_path(path, &credential.variable.origin)?.path;
            }
        }
        Ok(())
    }
}
