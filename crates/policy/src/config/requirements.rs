//! The administrator's `requirements.toml`, which no other layer can exceed.

use std::path::PathBuf;

use ringfence_base::text::nearest;
use ringfence_base::{Error, Origin, Sourced};

use super::document::Item;
use super::layer::{NETWORK_PROXY, check_version};
use super::profile::{Anchor, Entry, Profile, host_path};
use super::{Layer, Mode, ProxySettings, allow_pattern, approvals, deny_pattern};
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
/// These govern parts of Codex that Ringfence does not have, so they are ignored.
const CODEX_ONLY_KEYS: &[&str] = &[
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

/// A requirement can only restrict, so it cannot allow a command.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RequiredDecision {
    Prompt,
    PromptUser,
    Forbidden,
}

impl super::Choice for RequiredDecision {
    const ALL: &[(&str, Self)] = &[
        ("prompt", Self::Prompt),
        ("prompt-user", Self::PromptUser),
        ("forbidden", Self::Forbidden),
    ];
}

/// A command rule that the administrator imposes.
#[derive(Clone, Debug)]
pub struct RequiredRule {
    /// The alternatives for each word.
    pub pattern: Vec<Vec<String>>,
    pub decision: RequiredDecision,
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
                    required.approval_policies = Some(non_empty_list(item, approval_policy)?)
                }
                "allowed_approvals_reviewers" => {
                    required.reviewers = Some(non_empty_list(item, |reviewer| {
                        Ok(reviewer.choice()?.value)
                    })?)
                }
                "allowed_permission_profiles" => {
                    let mut names = Vec::new();
                    for profile in item.table()? {
                        if profile.boolean()?.value {
                            names.push(profile.key.to_owned());
                        }
                    }
                    required.profiles = Some(Sourced::new(names, item.key_origin()));
                }
                "allowed_writable_roots" => {
                    let roots = item.list(|root| Ok(host_path(root.text()?)?.value))?;
                    required.writable_roots = Some(item.sourced(roots));
                }
                "default_permissions" => required.managed.profile = Some(item.text()?),
                "permissions" => {
                    for table in item.table()? {
                        required.read_permissions(table)?;
                    }
                }
                "experimental_network" => {
                    for setting in item.table()? {
                        required.network.read(setting)?;
                    }
                }
                "features" => {
                    for feature in item.table()? {
                        required.network.read_feature(feature)?;
                    }
                }
                "rules" => {
                    for rules in table_with_only("prefix_rules", item)? {
                        required.rules = rules.list(rule)?;
                    }
                }
                "guardian_policy_config" => required.review_policy = Some(item.text()?.value),
                "guardian_extra_policy" => required.extra_review_policy = Some(item.text()?.value),
                "pinned" => required.managed.harnesses.read_pinned(item)?,
                "require_live_probe" => {
                    if item.boolean()?.value {
                        required.managed.harnesses.demands_live = Some(item.key_origin());
                    }
                }
                key if CODEX_ONLY_KEYS.contains(&key) => {}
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
        for paths in table_with_only("deny_read", item)? {
            self.deny_read = paths.list(denial)?;
        }
        Ok(())
    }
}

impl RequiredNetwork {
    fn read(&mut self, item: Item<'_>) -> Result<(), Error> {
        let hosts = |parse: fn(&str, Origin) -> Result<_, Error>| {
            item.list(|host| {
                let text = host.text()?;
                parse(&text.value, text.origin)
            })
        };
        match item.key {
            "enabled" => {
                if item.boolean()?.value && self.filtered.is_none() {
                    self.filtered = Some(item.key_origin());
                }
            }
            "managed_allowed_domains_only" => {
                if item.boolean()?.value {
                    self.exclusive = Some(item.key_origin());
                }
            }
            "allowed_domains" => self.settings.allow.extend(hosts(allow_pattern)?),
            "denied_domains" => self.settings.deny.extend(hosts(deny_pattern)?),
            "http_port" | "socks_port" => {
                item.positive()?;
            }
            key if NETWORK_KEYS.contains(&key) => self.settings.read(item)?,
            _ => return Err(item.unknown(NETWORK_KEYS)),
        }
        Ok(())
    }

    fn read_feature(&mut self, item: Item<'_>) -> Result<(), Error> {
        let is_on = item.boolean()?.value;
        if item.key == NETWORK_PROXY {
            if is_on {
                self.filtered = Some(item.key_origin());
            }
        } else if nearest(item.key, [NETWORK_PROXY]).is_some() {
            return Err(item.unknown(&[NETWORK_PROXY]));
        }
        Ok(())
    }
}

fn non_empty_list<'a, T>(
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

/// The items of a table that may have no key but `key`.
fn table_with_only<'a>(key: &str, table: Item<'a>) -> Result<Vec<Item<'a>>, Error> {
    let items = table.table()?;
    match items.iter().find(|item| item.key != key) {
        Some(other) => Err(other.unknown(&[key])),
        None => Ok(items),
    }
}

fn denial(path: Item<'_>) -> Result<Entry, Error> {
    let text = path.text()?;
    host_path(text.clone())?;
    Entry::parse(Anchor::Root, &text.value, Access::Deny, text.origin)
}

fn rule(table: Item<'_>) -> Result<RequiredRule, Error> {
    let mut pattern = None;
    let mut decision = None;
    let mut justification = None;
    for item in table.table()? {
        match item.key {
            "pattern" => pattern = Some(non_empty_list(item, alternatives)?),
            "decision" => decision = Some(item.choice()?.value),
            "justification" => justification = Some(item.text()?.value),
            _ => return Err(item.unknown(&["decision", "justification", "pattern"])),
        }
    }
    let (Some(pattern), Some(decision)) = (pattern, decision) else {
        return Err(table.bad_value("a rule needs a `pattern` and a `decision`"));
    };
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
        [item] if item.key == "any_of" => {
            Ok(non_empty_list(item, |word| Ok(word.text()?.value))?.value)
        }
        _ => Err(word.bad_value("each word of a pattern has either `token` or `any_of`")),
    }
}
