//! The keys on harnesses.

use std::str::FromStr;

use ringfence_base::{Error, Sourced};

use super::Choice;
use super::document::Item;
use super::keys::{self, Key};
use super::network::allowed_host;
use super::profile::host_path;
#[cfg(test)]
use super::schema::{self, NO_DESCRIPTION, Schema};
use crate::agents;
use crate::harness::{Assignment, Extras, Harness, Harnesses, Mechanism};

/// The keys of `[run]`. A reviewer has all but the last, and a fallback all but the last two.
pub(super) static ASSIGNMENT_KEYS: &[Key<Assignment>] = &[
    Key {
        name: "effort",
        #[cfg(test)]
        schema: || schema::string("The reasoning effort, as the harness names it."),
        read: |assignment, item| {
            assignment.effort = Some(name(item)?.value);
            Ok(())
        },
    },
    Key {
        name: "harness",
        #[cfg(test)]
        schema: || {
            schema::choice::<Harness>(
                "The harness. Unset: the first that is installed and signed in.",
            )
        },
        read: |assignment, item| {
            assignment.harness = Some(item.choice()?.value);
            Ok(())
        },
    },
    Key {
        name: "mechanism",
        #[cfg(test)]
        schema: || schema::choice::<Mechanism>("How the harness is isolated."),
        read: |assignment, item| {
            assignment.mechanism = Some(item.choice()?.value);
            Ok(())
        },
    },
    Key {
        name: "model",
        #[cfg(test)]
        schema: || schema::string("The model, as the harness names it."),
        read: |assignment, item| {
            assignment.model = Some(name(item)?.value);
            Ok(())
        },
    },
    Key {
        name: "fallback",
        #[cfg(test)]
        schema: || {
            schema::either(
                "Takes over if the first choice is not eligible, or fails before it has used a tool.",
                schema::choice::<Harness>(NO_DESCRIPTION),
                schema::table("The fallback.", fallback_keys()),
            )
        },
        read: |assignment, item| {
            let mut fallback = Assignment::default();
            if item.is_table() {
                keys::read_table(fallback_keys(), &mut fallback, item)?;
            } else {
                fallback.harness = Some(item.choice()?.value);
            }
            assignment.fallback = Some(fallback.into());
            Ok(())
        },
    },
    // `read_run` reads this one, since the reviewer is no part of the implementer's assignment.
    Key {
        name: "reviewer",
        #[cfg(test)]
        schema: || {
            schema::table(
                "Who reviews. It inherits what is unset, if that vendor is eligible.",
                reviewer_keys(),
            )
        },
        read: |_, _| Ok(()),
    },
];

fn reviewer_keys() -> &'static [Key<Assignment>] {
    &ASSIGNMENT_KEYS[..ASSIGNMENT_KEYS.len() - 1]
}

fn fallback_keys() -> &'static [Key<Assignment>] {
    &ASSIGNMENT_KEYS[..ASSIGNMENT_KEYS.len() - 2]
}

/// The keys of `[harness]` besides the one that each harness has.
static HARNESS_KEYS: &[Key<Harnesses>] = &[Key {
    name: "mcp_permissions",
    #[cfg(test)]
    schema: || {
        schema::map(
            "The permission profile of each of your MCP servers, by name.",
            schema::string(NO_DESCRIPTION),
        )
    },
    read: |harnesses, item| {
        for server in item.table()? {
            harnesses
                .server_profiles
                .insert(server.key.to_owned(), server.text()?);
        }
        Ok(())
    },
}];

/// The keys of `[harness.NAME]`.
pub(super) static EXTRAS_KEYS: &[Key<Extras>] = &[
    Key {
        name: "allow_hosts",
        #[cfg(test)]
        schema: || {
            schema::strings("More hosts that it may reach.").with("examples", [["example.com"]])
        },
        read: |extras, item| {
            extras.allow_hosts = item.list(allowed_host)?;
            Ok(())
        },
    },
    Key {
        name: "env",
        #[cfg(test)]
        schema: || schema::strings("More variables that it gets."),
        read: |extras, item| {
            extras.env = item.list(|variable| Ok(name(variable)?.value))?;
            Ok(())
        },
    },
    Key {
        name: "program",
        #[cfg(test)]
        schema: || schema::string("Its executable. Unset: found on PATH."),
        read: |extras, item| {
            extras.program = Some(host_path(item.text()?)?.value);
            Ok(())
        },
    },
    Key {
        name: "read",
        #[cfg(test)]
        schema: || schema::strings("More paths that it may read."),
        read: |extras, item| {
            extras.read = item.list(|path| Ok(host_path(path.text()?)?.value))?;
            Ok(())
        },
    },
];

/// `[harness]` and `[pinned]` have a key for each agent, in the parser and in the schema.
impl Choice for Harness {
    const ALL: &[(&str, Self)] = &{
        let mut choices = [("", Self(agents::ALL[0])); agents::ALL.len()];
        let mut index = 0;
        while index < choices.len() {
            choices[index] = (agents::ALL[index].name, Self(agents::ALL[index]));
            index += 1;
        }
        choices
    };
}

impl Choice for Mechanism {
    const ALL: &[(&str, Self)] = &[
        ("broker", Self::Broker),
        ("executor", Self::Executor),
        ("prefix", Self::Prefix),
        ("native-profile", Self::NativeProfile),
    ];
}

impl Mechanism {
    pub fn name(self) -> &'static str {
        self.spelling()
    }
}

impl FromStr for Harness {
    type Err = String;

    fn from_str(word: &str) -> Result<Self, String> {
        Self::choose(word)
    }
}

impl FromStr for Mechanism {
    type Err = String;

    fn from_str(word: &str) -> Result<Self, String> {
        Self::choose(word)
    }
}

impl Harnesses {
    pub(super) fn read_run(&mut self, table: Item<'_>) -> Result<(), Error> {
        keys::read_table(ASSIGNMENT_KEYS, &mut self.implementer, table)?;
        for item in table.table()? {
            if item.key == "reviewer" {
                keys::read_table(reviewer_keys(), &mut self.reviewer, item)?;
            }
        }
        Ok(())
    }

    pub(super) fn read_harness(&mut self, table: Item<'_>) -> Result<(), Error> {
        for item in table.table()? {
            if let Ok(harness) = Harness::choose(item.key) {
                let extras = self.extras.entry(harness.name()).or_default();
                keys::read_table(EXTRAS_KEYS, extras, item)?;
            } else if let Some(key) = keys::find(HARNESS_KEYS, item.key) {
                (key.read)(self, item)?;
            } else {
                return Err(item.unknown(&harness_table_names()));
            }
        }
        Ok(())
    }

    pub(super) fn read_pinned(&mut self, table: Item<'_>) -> Result<(), Error> {
        for item in table.table()? {
            let Ok(harness) = Harness::choose(item.key) else {
                return Err(item.unknown(&harness_names()));
            };
            self.pinned.push((harness, name(item)?));
        }
        Ok(())
    }
}

fn harness_names() -> Vec<&'static str> {
    let mut names = Harness::spellings();
    names.sort_unstable();
    names
}

/// Every key of `[harness]`.
pub(super) fn harness_table_names() -> Vec<&'static str> {
    [harness_names(), keys::names(HARNESS_KEYS)].concat()
}

#[cfg(test)]
pub(super) fn harness_schema(description: &str) -> Schema {
    let mut table = schema::table(description, HARNESS_KEYS);
    for (name, _) in <Harness as Choice>::ALL {
        let description = "Where the harness is, and what its own sandbox gets besides the usual.";
        table = table.with_key(name, schema::table(description, EXTRAS_KEYS));
    }
    table
}

#[cfg(test)]
pub(super) fn pinned_schema(description: &str) -> Schema {
    let mut table = schema::empty_table(description);
    for (name, harness) in <Harness as Choice>::ALL {
        let description = format!("The version of {}.", harness.title());
        table = table.with_key(name, schema::string(&description));
    }
    table
}

/// A model, an effort or a version.
pub(super) fn name(item: Item<'_>) -> Result<Sourced<String>, Error> {
    let text = item.text()?;
    let is_one_word = text.value.bytes().all(|byte| byte.is_ascii_graphic());
    if !is_one_word || !(1..=256).contains(&text.value.len()) {
        return Err(item.bad_value(format!(
            "`{}` must be one word of 1 to 256 ASCII characters",
            item.key
        )));
    }
    Ok(text)
}
