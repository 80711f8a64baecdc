//! Generates the JSON schemas in `schema/` from the parser's tables of keys.
//!
//! After a change to a key, run `UPDATE_SCHEMAS=1 cargo test -p ringfence-policy schema_files`.

use std::path::Path;
use std::{env, fs};

use serde::Serialize;
use serde_json::{Value, json};

use super::keys::Key;
use super::{Choice, layer, task};

/// For the description of a value that its key or its list describes already.
pub(super) const NO_DESCRIPTION: &str = "";

/// One node of a JSON schema (draft 7).
#[derive(Serialize)]
pub(super) struct Schema(Value);

impl Schema {
    /// Sets one JSON Schema keyword.
    pub fn with(mut self, keyword: &str, value: impl Serialize) -> Self {
        self.0[keyword] = json!(value);
        self
    }

    /// Adds a key to a table, or replaces one.
    pub fn with_key(mut self, name: &str, schema: Self) -> Self {
        self.0["properties"][name] = schema.0;
        self
    }

    /// Lets a table have keys besides those that it lists.
    pub fn open(self) -> Self {
        self.with("additionalProperties", true)
    }

    pub fn into_json(self) -> Value {
        self.0
    }
}

pub(super) fn anything(description: &str) -> Schema {
    if description == NO_DESCRIPTION {
        Schema(json!({}))
    } else {
        Schema(json!({ "description": description }))
    }
}

pub(super) fn boolean(description: &str) -> Schema {
    anything(description).with("type", "boolean")
}

pub(super) fn positive(description: &str) -> Schema {
    anything(description)
        .with("type", "integer")
        .with("minimum", 1)
}

pub(super) fn string(description: &str) -> Schema {
    anything(description).with("type", "string")
}

pub(super) fn word(description: &str, words: &[&str]) -> Schema {
    string(description).with("enum", words)
}

pub(super) fn choice<T: Choice>(description: &str) -> Schema {
    word(description, &T::spellings())
}

pub(super) fn list(description: &str, items: Schema) -> Schema {
    anything(description)
        .with("type", "array")
        .with("items", items)
}

pub(super) fn strings(description: &str) -> Schema {
    list(description, string(NO_DESCRIPTION))
}

pub(super) fn either(description: &str, first: Schema, second: Schema) -> Schema {
    anything(description).with("anyOf", [first, second])
}

/// A table whose keys the user chooses.
pub(super) fn map(description: &str, values: Schema) -> Schema {
    anything(description)
        .with("type", "object")
        .with("additionalProperties", values)
}

/// A table that has no keys until some are added.
pub(super) fn empty_table(description: &str) -> Schema {
    anything(description)
        .with("type", "object")
        .with("additionalProperties", false)
}

/// A table whose keys are those that match the regular expression `pattern`.
pub(super) fn map_by_pattern(description: &str, pattern: &str, values: Schema) -> Schema {
    empty_table(description).with("patternProperties", json!({ pattern: values }))
}

/// A table that has `keys` and no others.
pub(super) fn table<T>(description: &str, keys: &[Key<T>]) -> Schema {
    let mut table = empty_table(description);
    for key in keys {
        table = table.with_key(key.name, (key.schema)());
    }
    table
}

#[test]
fn the_schema_files_are_up_to_date() {
    for (file, title, schema) in [
        (
            "config.schema.json",
            "Ringfence configuration",
            layer::file_schema(),
        ),
        ("task.schema.json", "Ringfence task", task::file_schema()),
    ] {
        let schema = schema
            .with("$schema", "http://json-schema.org/draft-07/schema#")
            .with("title", title);
        let generated = serde_json::to_string_pretty(&schema).unwrap() + "\n";
        let path = Path::new("../../schema").join(file);
        if env::var_os("UPDATE_SCHEMAS").is_some() {
            fs::write(&path, &generated).unwrap();
        }
        assert!(
            fs::read_to_string(&path).unwrap() == generated,
            "schema/{file} is stale: run `UPDATE_SCHEMAS=1 cargo test -p ringfence-policy schema_files`"
        );
    }
}
