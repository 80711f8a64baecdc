//! The keys on approvals and on the reviewer.

use std::str::FromStr;
use std::time::Duration;

use ringfence_base::{Error, Sourced};

use super::Choice;
use super::document::Item;
use super::keys::{self, Key};
#[cfg(test)]
use super::schema::{self, NO_DESCRIPTION, Schema};
use crate::approvals::{Api, ApprovalPolicy, AutoReview, Reviewer};

/// The switches of the granular policy, in the order of [`GRANULAR_KEYS`].
type Switches = [bool; 5];

/// The keys of `approval_policy` when that is a table.
static POLICY_KEYS: &[Key<Switches>] = &[Key {
    name: "granular",
    #[cfg(test)]
    schema: || {
        schema::table(
            "For each kind of request, whether to ask (true) or reject it (false, the default).",
            GRANULAR_KEYS,
        )
    },
    read: |switches, table| {
        for item in table.table()? {
            // A value of the wrong type is reported before an unknown key.
            item.boolean()?;
            keys::read_item(GRANULAR_KEYS, switches, item)?;
        }
        Ok(())
    },
}];

/// In the order of [`crate::approvals::Category`].
pub(super) static GRANULAR_KEYS: &[Key<Switches>] = &[
    Key {
        name: "mcp_elicitations",
        #[cfg(test)]
        schema: || schema::boolean("Whether questions are sent to the MCP client."),
        read: |switches, item| read_switch(&mut switches[0], item),
    },
    Key {
        name: "request_permissions",
        #[cfg(test)]
        schema: || schema::boolean("Requests for more permissions."),
        read: |switches, item| read_switch(&mut switches[1], item),
    },
    Key {
        name: "rules",
        #[cfg(test)]
        schema: || schema::boolean("Commands for which a rule says to prompt."),
        read: |switches, item| read_switch(&mut switches[2], item),
    },
    Key {
        name: "sandbox_approval",
        #[cfg(test)]
        schema: || schema::boolean("Requests to leave the sandbox."),
        read: |switches, item| read_switch(&mut switches[3], item),
    },
    Key {
        name: "skill_approval",
        #[cfg(test)]
        schema: || schema::boolean("Requests from skills."),
        read: |switches, item| read_switch(&mut switches[4], item),
    },
];

pub(super) static AUTO_REVIEW_KEYS: &[Key<AutoReview>] = &[
    Key {
        name: "api",
        #[cfg(test)]
        schema: || schema::choice::<Api>("The protocol of the server. Default: responses."),
        read: |settings, item| {
            settings.api = Some(item.choice()?.value);
            Ok(())
        },
    },
    Key {
        name: "api_key_env",
        #[cfg(test)]
        schema: || {
            schema::string(
                "The variable that holds the key. Default: the vendor's usual one, unless base_url is set.",
            )
        },
        read: |settings, item| {
            settings.key_variable = Some(item.text()?.value);
            Ok(())
        },
    },
    Key {
        name: "base_url",
        #[cfg(test)]
        schema: || {
            schema::string("The server, up to and including its version. Default: the vendor's.")
        },
        read: |settings, item| {
            settings.base_url = Some(item.text()?.value);
            Ok(())
        },
    },
    Key {
        name: "harness",
        #[cfg(test)]
        schema: || {
            schema::choice::<crate::harness::Harness>(
                "Asks through this installed harness and its sign-in, instead of an API.",
            )
        },
        read: |settings, item| {
            settings.harness = Some(item.choice()?.value);
            Ok(())
        },
    },
    Key {
        name: "model",
        #[cfg(test)]
        schema: || schema::string("The model's name."),
        read: |settings, item| {
            settings.model = Some(item.text()?.value);
            Ok(())
        },
    },
    Key {
        name: "policy",
        #[cfg(test)]
        schema: || {
            schema::string("Replaces the organisation's part of the reviewer's instructions.")
        },
        read: |settings, item| {
            settings.policy = Some(item.text()?.value);
            Ok(())
        },
    },
    Key {
        name: "timeout",
        #[cfg(test)]
        schema: || schema::positive("How many seconds a review may take. Default: 90."),
        read: |settings, item| {
            settings.timeout = Some(seconds(item)?.value);
            Ok(())
        },
    },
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
            .map(|(key, _)| key.name)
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
    let mut switches = Switches::default();
    keys::read_table(POLICY_KEYS, &mut switches, item)?;
    Ok(Sourced::new(
        ApprovalPolicy::Granular(switches),
        item.key_origin(),
    ))
}

#[cfg(test)]
pub(super) fn policy_schema(description: &str) -> Schema {
    let name = schema::choice::<ApprovalPolicy>(NO_DESCRIPTION);
    schema::either(
        description,
        name,
        schema::table(NO_DESCRIPTION, POLICY_KEYS),
    )
}

fn read_switch(switch: &mut bool, item: Item<'_>) -> Result<(), Error> {
    *switch = item.boolean()?.value;
    Ok(())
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
    keys::read_table(AUTO_REVIEW_KEYS, &mut settings, table)?;
    Ok(Sourced::new(settings, table.key_origin()))
}
