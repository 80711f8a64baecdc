//! The keys on harnesses.

use std::str::FromStr;

use ringfence_base::{Error, Sourced};

use super::Choice;
use super::document::Item;
use super::profile::host_path;
use crate::harness::{Assignment, Extras, Harness, Harnesses, Mechanism};

pub(super) const ASSIGNMENT_KEYS: &[&str] = &[
    "effort",
    "harness",
    "mechanism",
    "model",
    "fallback",
    "reviewer",
];
pub(super) const HARNESS_KEYS: &[&str] = &["claude", "codex", "mcp_permissions"];
pub(super) const EXTRAS_KEYS: &[&str] = &["allow_hosts", "env", "program", "read"];

impl Choice for Harness {
    const ALL: &[(&str, Self)] = &[("codex", Self::Codex), ("claude", Self::Claude)];
}

impl Choice for Mechanism {
    const ALL: &[(&str, Self)] = &[
        ("broker", Self::Broker),
        ("executor", Self::Executor),
        ("prefix", Self::Prefix),
        ("native-profile", Self::NativeProfile),
    ];
}

impl Harness {
    pub fn name(self) -> &'static str {
        self.spelling()
    }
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
        self.implementer = assignment(table, ASSIGNMENT_KEYS)?;
        if let Some(reviewer) = table
            .table()?
            .into_iter()
            .find(|item| item.key == "reviewer")
        {
            self.reviewer = assignment(reviewer, &ASSIGNMENT_KEYS[..5])?;
        }
        Ok(())
    }

    pub(super) fn read_harness(&mut self, table: Item<'_>) -> Result<(), Error> {
        for item in table.table()? {
            match Harness::choose(item.key) {
                Ok(harness) => self.extras[harness as usize] = extras(item)?,
                _ if item.key == "mcp_permissions" => {
                    for server in item.table()? {
                        self.server_profiles
                            .insert(server.key.to_owned(), server.text()?);
                    }
                }
                _ => return Err(item.unknown(HARNESS_KEYS)),
            }
        }
        Ok(())
    }

    pub(super) fn read_pinned(&mut self, table: Item<'_>) -> Result<(), Error> {
        for item in table.table()? {
            let harness =
                Harness::choose(item.key).map_err(|_| item.unknown(&HARNESS_KEYS[..2]))?;
            self.pinned.push((harness, name(item)?));
        }
        Ok(())
    }
}

/// A model, an effort or a version.
pub(super) fn name(item: Item<'_>) -> Result<Sourced<String>, Error> {
    let text = item.text()?;
    match (1..=256).contains(&text.value.len())
        && text.value.bytes().all(|byte| byte.is_ascii_graphic())
    {
        true => Ok(text),
        false => Err(item.bad_value(format!(
            "`{}` must be one word of 1 to 256 ASCII characters",
            item.key
        ))),
    }
}

fn assignment(table: Item<'_>, keys: &[&str]) -> Result<Assignment, Error> {
    let mut assignment = Assignment::default();
    for item in table.table()? {
        match item.key {
            key if !keys.contains(&key) => return Err(item.unknown(keys)),
            "harness" => assignment.harness = Some(item.choice()?.value),
            "mechanism" => assignment.mechanism = Some(item.choice()?.value),
            "model" => assignment.model = Some(name(item)?.value),
            "effort" => assignment.effort = Some(name(item)?.value),
            "fallback" if item.is_table() => {
                assignment.fallback = Some(self::assignment(item, &ASSIGNMENT_KEYS[..4])?.into())
            }
            "fallback" => {
                let harness = Some(item.choice()?.value);
                assignment.fallback = Some(
                    Assignment {
                        harness,
                        ..Assignment::default()
                    }
                    .into(),
                );
            }
            _ => {}
        }
    }
    Ok(assignment)
}

fn extras(table: Item<'_>) -> Result<Extras, Error> {
    let mut extras = Extras::default();
    let path = |item: Item<'_>| Ok(host_path(item.text()?)?.value);
    let host = |item: Item<'_>| {
        let text = item.text()?;
        super::pattern(&text.value, text.origin, false).map(|_| text.value)
    };
    for item in table.table()? {
        match item.key {
            "program" => extras.program = Some(path(item)?),
            "read" => extras.read = item.list(path)?,
            "allow_hosts" => extras.allow_hosts = item.list(host)?,
            "env" => extras.env = item.list(|variable| Ok(name(variable)?.value))?,
            _ => return Err(item.unknown(EXTRAS_KEYS)),
        }
    }
    Ok(extras)
}
