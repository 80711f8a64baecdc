//! The administrator's `requirements.toml`, which no other layer can exceed.

use std::path::PathBuf;

use ringfence_base::text::nearest;
use ringfence_base::{Error, Origin, Sourced};

use super::document::Item;
use super::layer::check_version;
use super::profile::{Anchor, Entry, Profile, host_path};
use super::{Layer, Mode, ProxySettings, approvals, pattern};
use crate::approvals::{ApprovalPolicy, Reviewer};
use crate::rules::Access;

const KEYS: &[&str] = &[
    "allowed_approval_policies",
    "allowed_approvals_reviewers",
    "allowed_permission_profiles",
    "allowed_sandbox_modes",
    "allowed_writable_roots",
    "default_permissions",
    "experimental_network",
    "features",
    "guardian_extra_policy",
    "guardian_policy_config",
    "permissions",
    "pinned",
    "require_live_probe",
    "ringfence_version",
    "rules",
];
/// They govern parts of Codex that Ringfence does not have.
const OF_CODEX: &[&str] = &[
    "allow_managed_hooks_only",
    "allowed_login_methods",
    "allowed_model_providers",
    "allowed_web_search_modes",
    "hooks",
    "mcp_servers",
];
const NETWORK_KEYS: &[&str] = &[
    "allow_local_binding",
    "allow_upstream_proxy",
    "allowed_domains",
    "dangerously_allow_all_unix_sockets",
    "dangerously_allow_non_loopback_proxy",
    "denied_domains",
    "domains",
    "enabled",
    "http_port",
    "managed_allowed_domains_only",
    "socks_port",
    "unix_sockets",
];

#[derive(Clone, Debug, Default)]
pub(crate) struct Requirements {
    pub modes: Option<Sourced<Vec<Mode>>>,
    pub approval_policies: Option<Sourced<Vec<ApprovalPolicy>>>,
    pub reviewers: Option<Sourced<Vec<Reviewer>>>,
    pub profiles: Option<Sourced<Vec<String>>>,
    /// Holds only `profile`, `profiles`, and what is demanded of harnesses.
    pub managed: Layer,
    pub deny_read: Vec<Entry>,
    pub writable_roots: Option<Sourced<Vec<PathBuf>>>,
    pub network: RequiredNetwork,
    pub rules: Vec<RequiredRule>,
    pub review_policy: Option<String>,
    pub extra_review_policy: Option<String>,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct RequiredNetwork {
    /// Set if the network may be on only through the proxy.
    pub filtered: Option<Origin>,
    /// Set if no host but those of `settings` may be allowed.
    pub exclusive: Option<Origin>,
    pub settings: ProxySettings,
}

#[derive(Clone, Debug)]
pub struct RequiredRule {
    /// The alternatives for each word.
    pub pattern: Vec<Vec<String>>,
    /// `prompt`, `prompt-user` or `forbidden`.
    pub decision: String,
    pub justification: Option<String>,
    pub origin: Origin,
}

impl Requirements {
    /// Any other key is an error: a requirement that is passed over is a requirement that is not met.
    pub fn read(document: Item<'_>) -> Result<Self, Error> {
        let mut required = Self::default();
        for item in document.table()? {
            match item.key {
                "ringfence_version" => check_version(item)?,
                "allowed_sandbox_modes" => {
                    let modes = item.list(|mode| Ok(mode.choice()?.value))?;
                    if !modes.contains(&Mode::ReadOnly) {
                        return Err(
                            item.bad_value("`allowed_sandbox_modes` must contain `read-only`")
                        );
                    }
                    required.modes = Some(item.sourced(modes));
                }
                "allowed_approval_policies" => {
                    required.approval_policies = Some(some(item, approval_policy)?)
                }
                "allowed_approvals_reviewers" => {
                    required.reviewers = Some(some(item, |reviewer| Ok(reviewer.choice()?.value))?)
                }
                "allowed_permission_profiles" => {
                    let mut names = Vec::new();
                    for profile in item.table()? {
                        names.extend(profile.boolean()?.value.then(|| profile.key.to_owned()));
                    }
                    required.profiles = Some(Sourced::new(names, item.key_origin()));
                }
                "allowed_writable_roots" => {
                    let roots = item.list(|root| Ok(host_path(root.text()?)?.value))?;
                    required.writable_roots = Some(item.sourced(roots));
                }
                "default_permissions" => required.managed.profile = Some(item.text()?),
                "permissions" => item
                    .table()?
                    .into_iter()
                    .try_for_each(|item| required.read_permissions(item))?,
                "experimental_network" => item
                    .table()?
                    .into_iter()
                    .try_for_each(|item| required.network.read(item))?,
                "features" => item
                    .table()?
                    .into_iter()
                    .try_for_each(|item| required.network.read_feature(item))?,
                "rules" => {
                    for rules in only("prefix_rules", item)? {
                        required.rules = rules.list(rule)?;
                    }
                }
                "guardian_policy_config" => required.review_policy = Some(item.text()?.value),
                "guardian_extra_policy" => required.extra_review_policy = Some(item.text()?.value),
                "pinned" => required.managed.harnesses.read_pinned(item)?,
                "require_live_probe" => {
                    required.managed.harnesses.demands_live =
                        item.boolean()?.value.then(|| item.key_origin())
                }
                key if OF_CODEX.contains(&key) => {}
                _ => return Err(item.unknown(KEYS)),
            }
        }
        Ok(required)
    }

    fn read_permissions(&mut self, item: Item<'_>) -> Result<(), Error> {
        if item.key != "filesystem" {
            self.managed.profiles.push(Profile::read(item)?);
            return Ok(());
        }
        for paths in only("deny_read", item)? {
            self.deny_read = paths.list(denial)?;
        }
        Ok(())
    }
}

impl RequiredNetwork {
    fn read(&mut self, item: Item<'_>) -> Result<(), Error> {
        let hosts = |denies| {
            item.list(|host| {
                host.text()
                    .and_then(|text| pattern(&text.value, text.origin, denies))
            })
        };
        match item.key {
            "enabled" => {
                self.filtered = self
                    .filtered
                    .take()
                    .or(item.boolean()?.value.then(|| item.key_origin()))
            }
            "managed_allowed_domains_only" => {
                self.exclusive = item.boolean()?.value.then(|| item.key_origin())
            }
            "allowed_domains" => self.settings.allow.extend(hosts(false)?),
            "denied_domains" => self.settings.deny.extend(hosts(true)?),
            "http_port" | "socks_port" => drop(item.positive()?),
            key if NETWORK_KEYS.contains(&key) => self.settings.read(item)?,
            _ => return Err(item.unknown(NETWORK_KEYS)),
        }
        Ok(())
    }

    fn read_feature(&mut self, item: Item<'_>) -> Result<(), Error> {
        let is_on = item.boolean()?.value;
        match item.key {
            "network_proxy" if is_on => self.filtered = Some(item.key_origin()),
            "network_proxy" => {}
            key if nearest(key, ["network_proxy"]).is_some() => {
                return Err(item.unknown(&["network_proxy"]));
            }
            _ => {}
        }
        Ok(())
    }
}

fn some<'a, T>(
    item: Item<'a>,
    read: impl Fn(Item<'a>) -> Result<T, Error>,
) -> Result<Sourced<Vec<T>>, Error> {
    let list = item.list(read)?;
    if list.is_empty() {
        Err(item.bad_value(format!("`{}` is empty", item.key)))
    } else {
        Ok(item.sourced(list))
    }
}

/// A granular policy allows those that ask about no more than it does.
fn approval_policy(item: Item<'_>) -> Result<ApprovalPolicy, Error> {
    match item.text() {
        Ok(word) if word.value == "granular" => Ok(ApprovalPolicy::Granular([true; _])),
        _ => Ok(approvals::policy(item)?.value),
    }
}

fn only<'a>(key: &str, table: Item<'a>) -> Result<Vec<Item<'a>>, Error> {
    let items = table.table()?;
    items
        .iter()
        .find(|item| item.key != key)
        .map(|item| item.unknown(&[key]))
        .map_or(Ok(items), Err)
}

fn denial(path: Item<'_>) -> Result<Entry, Error> {
    let text = path.text()?;
    host_path(text.clone())?;
    Entry::parse(Anchor::Root, &text.value, Access::Deny, text.origin)
}

fn rule(table: Item<'_>) -> Result<RequiredRule, Error> {
    let (mut pattern, mut decision, mut justification) = (None, None, None);
    for item in table.table()? {
        match item.key {
            "pattern" => pattern = Some(some(item, alternatives)?),
            "decision" => decision = Some(item.word(&["prompt", "prompt-user", "forbidden"])?),
            "justification" => justification = Some(item.text()?.value),
            _ => return Err(item.unknown(&["decision", "justification", "pattern"])),
        }
    }
    let (pattern, decision) = pattern
        .zip(decision)
        .ok_or_else(|| table.bad_value("a rule needs a `pattern` and a `decision`"))?;
    Ok(RequiredRule {
        pattern: pattern.value,
        decision,
        justification,
        origin: pattern.origin,
    })
}

fn alternatives(word: Item<'_>) -> Result<Vec<String>, Error> {
    match word.table()?[..] {
        [item] if item.key == "token" => Ok(vec![item.text()?.value]),
        [item] if item.key == "any_of" => Ok(some(item, |word| Ok(word.text()?.value))?.value),
        _ => Err(word.bad_value("each word of a pattern has either `token` or `any_of`")),
    }
}
