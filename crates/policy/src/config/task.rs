//! A task file.

use std::path::{Component, Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use ringfence_base::text::escaped;
use ringfence_base::{Error, Origin, Source, Sourced, units};

use super::document::{Item, walk};
use super::layer::check_version;
use super::pattern;

const KEYS: &[&str] = &["agent", "env", "review", "ringfence_version", "setup"];
const SETUP_KEYS: &[&str] = &[
    "cache", "commands", "inputs", "network", "secrets", "timeout",
];
const AGENT_KEYS: &[&str] = &["command", "network", "prompt", "timeout"];
const SECRET_KEYS: &[&str] = &["file", "mount", "scan", "variable"];
const MAX_ITEMS: usize = 256;
const MAX_SECRETS: usize = 32;
/// Half of what the kernel takes for one argument.
const MAX_TEXT: usize = 64 << 10;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum Reach {
    #[default]
    Nothing,
    Hosts(Vec<String>),
    Everything,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Work {
    Command(String),
    Prompt(String),
}

#[derive(Clone, Debug)]
pub enum Store {
    Variable(String),
    File(PathBuf),
}

#[derive(Clone, Debug)]
pub struct Secret {
    /// The variable that set-up gets.
    pub name: Sourced<String>,
    pub store: Store,
    /// Whether that variable names a file with the value.
    pub is_mounted: bool,
    /// Whether the tokens inside the value are looked for too.
    pub has_parts: bool,
}

#[derive(Clone, Debug, Default)]
pub struct Phase {
    pub network: Reach,
    pub timeout: Option<Duration>,
}

#[derive(Clone, Debug, Default)]
pub struct Task {
    pub variables: Vec<(String, String)>,
    pub setup: Phase,
    pub commands: Vec<Sourced<String>>,
    pub secrets: Vec<Secret>,
    /// `None` stands for the whole commit.
    pub inputs: Option<Vec<String>>,
    pub skips_cache: bool,
    pub agent: Phase,
    pub work: Option<Work>,
    pub wants_review: bool,
    /// What only a trusted file may ask for, each as an escaped phrase.
    pub powers: Vec<Sourced<String>>,
}

fn bounded<T>(item: Item<'_>, limit: usize, items: Vec<T>) -> Result<Vec<T>, Error> {
    match items.len() > limit {
        true => Err(item.bad_key(format!(
            "`{}` has more than {limit} entries",
            escaped(item.key)
        ))),
        false => Ok(items),
    }
}

fn text(item: Item<'_>) -> Result<Sourced<String>, Error> {
    let text = item.text()?.value;
    match text.trim().is_empty() || text.len() > MAX_TEXT {
        true => Err(item.bad_value(format!(
            "`{}` must hold 1 to {MAX_TEXT} bytes of text",
            escaped(item.key)
        ))),
        false => Ok(item.sourced(text)),
    }
}

fn variable_name(name: &str, origin: Origin) -> Result<Sourced<String>, Error> {
    let is_plain = name
        .bytes()
        .all(|byte| byte.is_ascii_alphanumeric() || byte == b'_');
    match is_plain && name.starts_with(|c: char| !c.is_ascii_digit()) {
        true => Ok(Sourced::new(name.to_owned(), origin)),
        false => Err(Error::new("this is not the name of a variable")
            .at(&origin)
            .help("write the name alone, in letters, digits and `_`, with no `$` and no value")),
    }
}

fn named_variable(item: Item<'_>) -> Result<Sourced<String>, Error> {
    item.text()
        .and_then(|name| variable_name(&name.value, name.origin))
}

fn input(item: Item<'_>) -> Result<String, Error> {
    let path = text(item)?.value;
    match Path::new(&path)
        .components()
        .all(|part| matches!(part, Component::Normal(_) | Component::CurDir))
    {
        true => Ok(path),
        false => {
            Err(item.bad_value("an input is a path from the top of the repository, without `..`"))
        }
    }
}

impl Secret {
    fn plain(name: Sourced<String>) -> Self {
        Self {
            store: Store::Variable(name.value.clone()),
            name,
            is_mounted: false,
            has_parts: true,
        }
    }

    fn read(item: Item<'_>) -> Result<Self, Error> {
        let (mut secret, mut store) = (
            Self::plain(variable_name(item.key, item.key_origin())?),
            None,
        );
        let help = "say where the value is: `{ variable = \"NAME\" }` or `{ file = \"~/token\" }`";
        // The error shows only the line's place, since a string here may be the secret itself.
        let place = || Origin::Flag(item.key_origin().to_string());
        let not_a_table = |_| {
            Error::new(format!("`{}` must be a table", item.key))
                .at(&place())
                .help(help)
        };
        for item in item.table().map_err(not_a_table)? {
            match item.key {
                "variable" | "file" if store.is_some() => {
                    return Err(item
                        .bad_key("a secret comes from a variable or from a file, not from both"));
                }
                "variable" => store = Some(Store::Variable(named_variable(item)?.value)),
                "file" => store = Some(Store::File(text(item)?.value.into())),
                "mount" => secret.is_mounted = item.boolean()?.value,
                "scan" => secret.has_parts = item.word(&["parts", "whole"])? == "parts",
                _ => return Err(item.unknown(SECRET_KEYS)),
            }
        }
        Ok(Self {
            store: store.unwrap_or(secret.store),
            ..secret
        })
    }

    fn power(&self) -> Sourced<String> {
        let phrase = match &self.store {
            Store::Variable(name) => format!("give set-up your variable {name}"),
            Store::File(path) => format!("give set-up your file {}", escaped(path)),
        };
        Sourced::new(phrase, self.name.origin.clone())
    }
}

impl Task {
    pub fn parse(source: &Arc<Source>) -> Result<Self, Error> {
        walk(source, Self::read)
    }

    fn read(file: Item<'_>) -> Result<Self, Error> {
        let mut task = Self::default();
        for item in file.table()? {
            match item.key {
                "ringfence_version" => check_version(item)?,
                "review" => task.wants_review = item.boolean()?.value,
                "env" => bounded(item, MAX_ITEMS, item.table()?)?
                    .into_iter()
                    .try_for_each(|item| task.set(item))?,
                "setup" => item
                    .table()?
                    .into_iter()
                    .try_for_each(|item| task.read_setup(item))?,
                "agent" => item
                    .table()?
                    .into_iter()
                    .try_for_each(|item| task.read_agent(item))?,
                key if SETUP_KEYS.contains(&key) || AGENT_KEYS.contains(&key) => {
                    let table = if SETUP_KEYS.contains(&key) {
                        "setup"
                    } else {
                        "agent"
                    };
                    return Err(item.unknown(KEYS).help(format!("put it under `[{table}]`")));
                }
                _ => return Err(item.unknown(KEYS)),
            }
        }
        Ok(task)
    }

    fn set(&mut self, item: Item<'_>) -> Result<(), Error> {
        let (name, value) = (
            variable_name(item.key, item.key_origin())?,
            item.text()?.value,
        );
        self.powers.push(Sourced::new(
            format!("set the variable {}", name.value),
            name.origin,
        ));
        self.variables.push((name.value, value));
        Ok(())
    }

    fn read_setup(&mut self, item: Item<'_>) -> Result<(), Error> {
        match item.key {
            "commands" => self.commands = bounded(item, MAX_ITEMS, item.list(text)?)?,
            "network" => self.setup.network = self.reach(item, "set-up")?,
            "timeout" => self.setup.timeout = Some(time(item)?),
            "inputs" => self.inputs = Some(bounded(item, MAX_ITEMS, item.list(input)?)?),
            "cache" => self.skips_cache = !item.boolean()?.value,
            "secrets" => {
                let secrets = match item.is_table() {
                    true => item.table()?.into_iter().map(Secret::read).collect(),
                    false => item.list(|item| named_variable(item).map(Secret::plain)),
                };
                self.secrets = bounded(item, MAX_SECRETS, secrets?)?;
                self.powers.extend(self.secrets.iter().map(Secret::power));
            }
            _ => return Err(misplaced(item, SETUP_KEYS)),
        }
        Ok(())
    }

    fn read_agent(&mut self, item: Item<'_>) -> Result<(), Error> {
        match item.key {
            "command" | "prompt" if self.work.is_some() => {
                return Err(
                    item.bad_key("the agent is a `command` or a harness with a `prompt`, not both")
                );
            }
            "command" => self.work = Some(Work::Command(text(item)?.value)),
            "prompt" => self.work = Some(Work::Prompt(text(item)?.value)),
            "network" => self.agent.network = self.reach(item, "the agent")?,
            "timeout" => self.agent.timeout = Some(time(item)?),
            "secrets" => return Err(item.unknown(AGENT_KEYS).help("only `[setup]` gets secrets")),
            _ => return Err(misplaced(item, AGENT_KEYS)),
        }
        Ok(())
    }

    fn reach(&mut self, item: Item<'_>, who: &str) -> Result<Reach, Error> {
        let host = |item: Item<'_>| {
            let host = item.text()?;
            pattern(&host.value, host.origin, false).map(|_| host.value)
        };
        let reach = match item.is_list() {
            true => Reach::Hosts(bounded(item, MAX_ITEMS, item.list(host)?)?),
            false => match item
                .boolean()
                .map_err(|_| item.expected("true, false or a list of hosts"))?
                .value
            {
                true => Reach::Everything,
                false => Reach::Nothing,
            },
        };
        let what = match &reach {
            Reach::Hosts(hosts) if !hosts.is_empty() => escaped(hosts.join(", ")),
            Reach::Everything => "the whole network".to_owned(),
            _ => return Ok(Reach::Nothing),
        };
        self.powers
            .push(item.sourced(format!("let {who} reach {what}")));
        Ok(reach)
    }
}

/// A key of the top level that follows a table's header belongs to that table.
fn misplaced(item: Item<'_>, known: &[&str]) -> Error {
    match item.key {
        "review" | "ringfence_version" => item.unknown(known).help("move it above the first table"),
        _ => item.unknown(known),
    }
}

fn time(item: Item<'_>) -> Result<Duration, Error> {
    match (item.text(), item.positive()) {
        (Ok(text), _) => units::duration(&text.value).map_err(|why| item.bad_value(why)),
        (_, seconds) => seconds.map(|seconds| Duration::from_secs(seconds as u64)),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_schema_has_the_same_keys() {
        let schema = std::fs::read_to_string("../../schema/task.schema.json").unwrap();
        let schema: serde_json::Value = serde_json::from_str(&schema).unwrap();
        for (at, keys) in [
            ("", KEYS),
            ("/properties/setup", SETUP_KEYS),
            ("/properties/agent", AGENT_KEYS),
            ("/definitions/secret", SECRET_KEYS),
        ] {
            let mut listed: Vec<_> = schema.pointer(at).unwrap()["properties"]
                .as_object()
                .unwrap()
                .keys()
                .collect();
            listed.sort();
            assert_eq!(listed, keys);
        }
    }
}
