//! A task file: what set-up and the agent run, and what each may use.

use std::path::{Component, Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use ringfence_base::text::escaped;
use ringfence_base::{Error, Origin, Source, Sourced, units};
#[cfg(test)]
use serde_json::json;

use super::document::{Item, parse_source};
use super::keys::{self, Key};
use super::layer::check_version;
use super::network::allowed_host;
#[cfg(test)]
use super::schema::{self, NO_DESCRIPTION, Schema};

const MAX_ITEMS: usize = 256;
const MAX_SECRETS: usize = 32;
/// Half of what the kernel takes for one argument.
const MAX_TEXT: usize = 64 << 10;
const SCAN_MODES: &[&str] = &["parts", "whole"];

/// How much of the network a phase may use.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum NetworkAccess {
    #[default]
    Nothing,
    Hosts(Vec<String>),
    Everything,
}

/// What the agent phase runs.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Work {
    Command(String),
    Prompt(String),
}

/// Where the user keeps the value of a secret.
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
    pub network: NetworkAccess,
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
    pub privileges: Vec<Sourced<String>>,
}

static KEYS: &[Key<Task>] = &[
    Key {
        name: "agent",
        #[cfg(test)]
        schema: || {
            schema::table("The phase without secrets.", AGENT_KEYS)
                .with("not", json!({ "required": ["command", "prompt"] }))
        },
        read: |task, table| {
            for item in table.table()? {
                if item.key == "secrets" {
                    let error = item.unknown(&keys::names(AGENT_KEYS));
                    return Err(error.help("only `[setup]` gets secrets"));
                }
                task.read_phase_item(AGENT_KEYS, item)?;
            }
            Ok(())
        },
    },
    Key {
        name: "env",
        #[cfg(test)]
        schema: || {
            schema::map("Variables for every phase, taken literally. A project's file must be trusted for this.", schema::string(NO_DESCRIPTION)).with("maxProperties", MAX_ITEMS).with("propertyNames", name_schema(NO_DESCRIPTION))
        },
        read: |task, table| {
            for item in bounded(table, MAX_ITEMS, table.table()?)? {
                task.read_variable(item)?;
            }
            Ok(())
        },
    },
    Key {
        name: "review",
        #[cfg(test)]
        schema: || schema::boolean("Have the result reviewed. Default: false."),
        read: |task, item| {
            task.wants_review = item.boolean()?.value;
            Ok(())
        },
    },
    Key {
        name: "ringfence_version",
        #[cfg(test)]
        schema: || super::layer::version_schema(),
        read: |_, item| check_version(item),
    },
    Key {
        name: "setup",
        #[cfg(test)]
        schema: || {
            schema::table(
                "The phase that may have the network and secrets.",
                SETUP_KEYS,
            )
        },
        read: |task, table| {
            for item in table.table()? {
                task.read_phase_item(SETUP_KEYS, item)?;
            }
            Ok(())
        },
    },
];

static SETUP_KEYS: &[Key<Task>] = &[
    Key {
        name: "cache",
        #[cfg(test)]
        schema: || schema::boolean("Keep what set-up wrote for the next task. Default: true."),
        read: |task, item| {
            task.skips_cache = !item.boolean()?.value;
            Ok(())
        },
    },
    Key {
        name: "commands",
        #[cfg(test)]
        schema: || texts_schema("Scripts for bash, each run in a sandbox of its own."),
        read: |task, item| {
            task.commands = bounded(item, MAX_ITEMS, item.list(text)?)?;
            Ok(())
        },
    },
    Key {
        name: "inputs",
        #[cfg(test)]
        schema: || {
            texts_schema(
                "The committed files, directories or globs on which set-up depends. While they are the same, it is reused for the descendants of its commit. Default: the whole commit.",
            )
        },
        read: |task, item| {
            task.inputs = Some(bounded(item, MAX_ITEMS, item.list(input_path)?)?);
            Ok(())
        },
    },
    Key {
        name: "network",
        #[cfg(test)]
        schema: || network_schema(),
        read: |task, item| {
            task.setup.network = task.read_network(item, "set-up")?;
            Ok(())
        },
    },
    Key {
        name: "secrets",
        #[cfg(test)]
        schema: || {
            secrets_schema(
                "Names of your variables, or a table of the variables that set-up gets. A project's file must be trusted for this.",
            )
        },
        read: |task, item| task.read_secrets(item),
    },
    Key {
        name: "timeout",
        #[cfg(test)]
        schema: || timeout_schema(),
        read: |task, item| {
            task.setup.timeout = Some(timeout(item)?);
            Ok(())
        },
    },
];

static AGENT_KEYS: &[Key<Task>] = &[
    Key {
        name: "command",
        #[cfg(test)]
        schema: || text_schema("A script for bash, in place of a harness."),
        read: |task, item| task.read_work(item, Work::Command),
    },
    Key {
        name: "network",
        #[cfg(test)]
        schema: || network_schema(),
        read: |task, item| {
            task.agent.network = task.read_network(item, "the agent")?;
            Ok(())
        },
    },
    Key {
        name: "prompt",
        #[cfg(test)]
        schema: || text_schema("What the harness of the configuration's [run] is to do."),
        read: |task, item| task.read_work(item, Work::Prompt),
    },
    Key {
        name: "timeout",
        #[cfg(test)]
        schema: || timeout_schema(),
        read: |task, item| {
            task.agent.timeout = Some(timeout(item)?);
            Ok(())
        },
    },
];

/// What a secret's table has said so far.
#[derive(Default)]
struct SecretTable {
    store: Option<Store>,
    is_mounted: bool,
    scans_whole_only: bool,
}

static SECRET_KEYS: &[Key<SecretTable>] = &[
    Key {
        name: "file",
        #[cfg(test)]
        schema: || {
            schema::string(
                "Your file that holds the value: absolute, starting with ~/, or from the workspace.",
            )
        },
        read: |table, item| {
            table.refuse_second_store(item)?;
            table.store = Some(Store::File(text(item)?.value.into()));
            Ok(())
        },
    },
    Key {
        name: "mount",
        #[cfg(test)]
        schema: || {
            schema::boolean(
                "Give set-up the path of a read-only file with the value, rather than the value. Default: false.",
            )
        },
        read: |table, item| {
            table.is_mounted = item.boolean()?.value;
            Ok(())
        },
    },
    Key {
        name: "scan",
        #[cfg(test)]
        schema: || {
            schema::word(
                "parts (the default) also looks for the tokens inside the value; whole does not.",
                SCAN_MODES,
            )
        },
        read: |table, item| {
            table.scans_whole_only = item.word(SCAN_MODES)? == "whole";
            Ok(())
        },
    },
    Key {
        name: "variable",
        #[cfg(test)]
        schema: || {
            name_schema("Your variable that holds the value. Default: the secret's own name.")
        },
        read: |table, item| {
            table.refuse_second_store(item)?;
            table.store = Some(Store::Variable(named_variable(item)?.value));
            Ok(())
        },
    },
];

impl SecretTable {
    fn refuse_second_store(&self, item: Item<'_>) -> Result<(), Error> {
        if self.store.is_some() {
            return Err(
                item.bad_key("a secret comes from a variable or from a file, not from both")
            );
        }
        Ok(())
    }

    fn into_secret(self, name: Sourced<String>) -> Secret {
        Secret {
            store: self
                .store
                .unwrap_or_else(|| Store::Variable(name.value.clone())),
            name,
            is_mounted: self.is_mounted,
            has_parts: !self.scans_whole_only,
        }
    }
}

impl Secret {
    fn read(item: Item<'_>) -> Result<Self, Error> {
        let name = variable_name(item.key, item.key_origin())?;
        if !item.is_table() {
            // The error names the line without quoting it, since a string here may be the secret itself.
            let line = Origin::Flag(item.key_origin().to_string());
            let help =
                "say where the value is: `{ variable = \"NAME\" }` or `{ file = \"~/token\" }`";
            return Err(Error::new(format!("`{}` must be a table", item.key))
                .at(&line)
                .help(help));
        }
        let mut table = SecretTable::default();
        keys::read_table(SECRET_KEYS, &mut table, item)?;
        Ok(table.into_secret(name))
    }

    /// The secret's entry in [`Task::privileges`].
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
        parse_source(source, Self::read)
    }

    fn read(file: Item<'_>) -> Result<Self, Error> {
        let mut task = Self::default();
        for item in file.table()? {
            let Some(key) = keys::find(KEYS, item.key) else {
                return Err(unknown_at_top_level(item));
            };
            (key.read)(&mut task, item)?;
        }
        Ok(task)
    }

    fn read_phase_item(&mut self, known: &[Key<Self>], item: Item<'_>) -> Result<(), Error> {
        // A key of the top level that follows a table's header belongs to that table.
        if matches!(item.key, "review" | "ringfence_version") {
            return Err(item
                .unknown(&keys::names(known))
                .help("move it above the first table"));
        }
        keys::read_item(known, self, item)
    }

    fn read_variable(&mut self, item: Item<'_>) -> Result<(), Error> {
        let name = variable_name(item.key, item.key_origin())?;
        let value = item.text()?.value;
        self.privileges.push(Sourced::new(
            format!("set the variable {}", name.value),
            name.origin,
        ));
        self.variables.push((name.value, value));
        Ok(())
    }

    fn read_secrets(&mut self, item: Item<'_>) -> Result<(), Error> {
        let secrets = if item.is_table() {
            item.table()?.into_iter().map(Secret::read).collect()
        } else {
            item.list(|name| Ok(SecretTable::default().into_secret(named_variable(name)?)))
        };
        self.secrets = bounded(item, MAX_SECRETS, secrets?)?;
        self.privileges
            .extend(self.secrets.iter().map(Secret::power));
        Ok(())
    }

    fn read_work(&mut self, item: Item<'_>, work: fn(String) -> Work) -> Result<(), Error> {
        if self.work.is_some() {
            return Err(
                item.bad_key("the agent is a `command` or a harness with a `prompt`, not both")
            );
        }
        self.work = Some(work(text(item)?.value));
        Ok(())
    }

    fn read_network(&mut self, item: Item<'_>, phase: &str) -> Result<NetworkAccess, Error> {
        let reach = if item.is_list() {
            NetworkAccess::Hosts(bounded(item, MAX_ITEMS, item.list(allowed_host)?)?)
        } else {
            match item.boolean() {
                Ok(switch) if switch.value => NetworkAccess::Everything,
                Ok(_) => NetworkAccess::Nothing,
                Err(_) => return Err(item.expected("true, false or a list of hosts")),
            }
        };
        let what = match &reach {
            NetworkAccess::Hosts(hosts) if !hosts.is_empty() => escaped(hosts.join(", ")),
            NetworkAccess::Everything => "the whole network".to_owned(),
            _ => return Ok(NetworkAccess::Nothing),
        };
        self.privileges
            .push(item.sourced(format!("let {phase} reach {what}")));
        Ok(reach)
    }
}

fn unknown_at_top_level(item: Item<'_>) -> Error {
    let error = item.unknown(&keys::names(KEYS));
    for (table, known) in [("setup", SETUP_KEYS), ("agent", AGENT_KEYS)] {
        if keys::find(known, item.key).is_some() {
            return error.help(format!("put it under `[{table}]`"));
        }
    }
    error
}

fn bounded<T>(item: Item<'_>, limit: usize, items: Vec<T>) -> Result<Vec<T>, Error> {
    if items.len() > limit {
        return Err(item.bad_key(format!(
            "`{}` has more than {limit} entries",
            escaped(item.key)
        )));
    }
    Ok(items)
}

fn text(item: Item<'_>) -> Result<Sourced<String>, Error> {
    let text = item.text()?;
    if text.value.trim().is_empty() || text.value.len() > MAX_TEXT {
        return Err(item.bad_value(format!(
            "`{}` must hold 1 to {MAX_TEXT} bytes of text",
            escaped(item.key)
        )));
    }
    Ok(text)
}

fn variable_name(name: &str, origin: Origin) -> Result<Sourced<String>, Error> {
    let is_plain = name
        .bytes()
        .all(|byte| byte.is_ascii_alphanumeric() || byte == b'_');
    if !is_plain || !name.starts_with(|c: char| !c.is_ascii_digit()) {
        return Err(Error::new("this is not the name of a variable")
            .at(&origin)
            .help("write the name alone, in letters, digits and `_`, with no `$` and no value"));
    }
    Ok(Sourced::new(name.to_owned(), origin))
}

fn named_variable(item: Item<'_>) -> Result<Sourced<String>, Error> {
    let name = item.text()?;
    variable_name(&name.value, name.origin)
}

fn input_path(item: Item<'_>) -> Result<String, Error> {
    let path = text(item)?.value;
    let stays_inside = Path::new(&path)
        .components()
        .all(|part| matches!(part, Component::Normal(_) | Component::CurDir));
    if !stays_inside {
        return Err(
            item.bad_value("an input is a path from the top of the repository, without `..`")
        );
    }
    Ok(path)
}

fn timeout(item: Item<'_>) -> Result<Duration, Error> {
    match item.text() {
        Ok(text) => units::duration(&text.value).map_err(|why| item.bad_value(why)),
        Err(_) => Ok(Duration::from_secs(item.positive()? as u64)),
    }
}

#[cfg(test)]
pub(super) fn file_schema() -> Schema {
    schema::table(
        "The file of `ringfence task`, by default .ringfence/task.toml.",
        KEYS,
    )
}

#[cfg(test)]
fn name_schema(description: &str) -> Schema {
    schema::string(description).with("pattern", "^[A-Za-z_][A-Za-z0-9_]*$")
}

#[cfg(test)]
fn text_schema(description: &str) -> Schema {
    schema::string(description)
        .with("minLength", 1)
        .with("maxLength", MAX_TEXT)
}

#[cfg(test)]
fn texts_schema(description: &str) -> Schema {
    schema::list(description, text_schema(NO_DESCRIPTION)).with("maxItems", MAX_ITEMS)
}

#[cfg(test)]
fn network_schema() -> Schema {
    let description = "false (the default), true, or the hosts to allow. A project's file must be trusted for any network.";
    let examples = ["example.com", "**.example.com", "example.com:8443"];
    schema::list(
        description,
        schema::string(NO_DESCRIPTION).with("examples", examples),
    )
    .with("type", ["boolean", "array"])
    .with("maxItems", MAX_ITEMS)
}

#[cfg(test)]
fn timeout_schema() -> Schema {
    schema::positive("The time for the whole phase: seconds, or a text such as 90s, 10m or 2h.")
        .with("type", ["string", "integer"])
}

#[cfg(test)]
fn secrets_schema(description: &str) -> Schema {
    let secret = schema::table(NO_DESCRIPTION, SECRET_KEYS)
        .with("not", json!({ "required": ["variable", "file"] }));
    schema::map(description, secret)
        .with("type", ["array", "object"])
        .with("items", name_schema(NO_DESCRIPTION))
        .with("maxItems", MAX_SECRETS)
        .with("propertyNames", name_schema(NO_DESCRIPTION))
        .with("maxProperties", MAX_SECRETS)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_schema_has_the_same_keys() {
        let schema = file_schema().into_json();
        for (pointer, names) in [
            ("", keys::names(KEYS)),
            ("/properties/setup", keys::names(SETUP_KEYS)),
            ("/properties/agent", keys::names(AGENT_KEYS)),
            (
                "/properties/setup/properties/secrets/additionalProperties",
                keys::names(SECRET_KEYS),
            ),
        ] {
            let properties = &schema.pointer(pointer).unwrap()["properties"];
            let mut listed: Vec<_> = properties.as_object().unwrap().keys().collect();
            listed.sort();
            assert_eq!(listed, names);
        }
    }
}
