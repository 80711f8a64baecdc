//! The keys on approvals and on the reviewer.

use std::str::FromStr;
use std::time::Duration;

use ringfence_base::{Error, Sourced};

use super::Choice;
use super::document::Item;
use crate::approvals::{Api, ApprovalPolicy, AutoReview, Reviewer};

/// In the order of `Category`.
pub(super) const GRANULAR_KEYS: &[&str] = &[
    "mcp_elicitations",
    "request_permissions",
    "rules",
    "sandbox_approval",
    "skill_approval",
];
pub(super) const AUTO_REVIEW_KEYS: &[&str] = &[
    "api",
    "api_key_env",
    "base_url",
    "harness",
    "model",
    "policy",
    "timeout",
];
const MAX_SECONDS: usize = 7 * 24 * 3600;

#[derive(Clone, Debug, Default)]
pub(crate) struct ApprovalSettings {
    pub policy: Option<Sourced<ApprovalPolicy>>,
    pub reviewer: Option<Sourced<Reviewer>>,
    pub timeout: Option<Sourced<Duration>>,
    pub auto_review: Option<Sourced<AutoReview>>,
}

impl Choice for ApprovalPolicy {
    const ALL: &[(&str, Self)] = &[
        ("untrusted", Self::Untrusted),
        ("on-request", Self::OnRequest),
        ("on-failure", Self::OnRequest),
        ("never", Self::Never),
    ];
}

impl Choice for Reviewer {
    const ALL: &[(&str, Self)] = &[
        ("user", Self::User),
        ("auto_review", Self::Auto),
        ("guardian_subagent", Self::Auto),
    ];
}

impl Choice for Api {
    const ALL: &[(&str, Self)] = &[
        ("responses", Self::Responses),
        ("chat", Self::Chat),
        ("messages", Self::Messages),
    ];
}

impl ApprovalPolicy {
    pub fn name(self) -> &'static str {
        if matches!(self, Self::Granular(_)) {
            "granular"
        } else {
            self.spelling()
        }
    }

    /// The name, and for the granular policy the switches that are on.
    pub fn describe(self) -> String {
        let Self::Granular(switches) = self else {
            return self.name().to_owned();
        };
        let on: Vec<_> = GRANULAR_KEYS
            .iter()
            .zip(switches)
            .filter(|(_, on)| *on)
            .map(|(key, _)| *key)
            .collect();
        format!("granular [{}]", on.join(", "))
    }
}

impl FromStr for ApprovalPolicy {
    type Err = String;

    fn from_str(word: &str) -> Result<Self, String> {
        Self::choose(word)
    }
}

impl Reviewer {
    pub fn name(self) -> &'static str {
        self.spelling()
    }
}

pub(super) fn policy(item: Item<'_>) -> Result<Sourced<ApprovalPolicy>, Error> {
    if !item.is_table() {
        return item.choice();
    }
    let mut switches = [false; GRANULAR_KEYS.len()];
    for granular in item.table()? {
        if granular.key != "granular" {
            return Err(granular.unknown(&["granular"]));
        }
        for switch in granular.table()? {
            let index = GRANULAR_KEYS.iter().position(|key| *key == switch.key);
            switches[index.ok_or_else(|| switch.unknown(GRANULAR_KEYS))?] = switch.boolean()?.value;
        }
    }
    Ok(Sourced::new(
        ApprovalPolicy::Granular(switches),
        item.key_origin(),
    ))
}

pub(super) fn seconds(item: Item<'_>) -> Result<Sourced<Duration>, Error> {
    match item.positive()? {
        seconds @ ..=MAX_SECONDS => Ok(item.sourced(Duration::from_secs(seconds as u64))),
        _ => Err(item.bad_value(format!(
            "`{}` is in seconds, and at most {MAX_SECONDS}",
            item.key
        ))),
    }
}

pub(super) fn auto_review(table: Item<'_>) -> Result<Sourced<AutoReview>, Error> {
    let mut settings = AutoReview::default();
    for item in table.table()? {
        match item.key {
            "api" => settings.api = Some(item.choice()?.value),
            "api_key_env" => settings.key_variable = Some(item.text()?.value),
            "base_url" => settings.base_url = Some(item.text()?.value),
            "harness" => settings.harness = Some(item.choice()?.value),
            "model" => settings.model = Some(item.text()?.value),
            "policy" => settings.policy = Some(item.text()?.value),
            "timeout" => settings.timeout = Some(seconds(item)?.value),
            _ => return Err(item.unknown(AUTO_REVIEW_KEYS)),
        }
    }
    Ok(Sourced::new(settings, table.key_origin()))
}
