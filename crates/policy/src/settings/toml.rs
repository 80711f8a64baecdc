//! Rewrites TOML without its secrets.

use toml::{Table, Value};

use super::editor::{Edit, Editor};
use super::line_at;

pub(super) fn rewrite(text: &str, editor: &mut Editor<'_>) -> Result<String, String> {
    // The parser bounds the depth.
    let table: Table = text.parse().map_err(|error: toml::de::Error| {
        format!(
            "line {} is not valid TOML",
            line_at(text, error.span().map_or(0, |span| span.start))
        )
    })?;
    editor.comments(text, &['#']);
    let table = edit_table(table, &mut Vec::new(), editor)?;
    if !editor.has_secret {
        return Ok(String::new());
    }
    toml::to_string(&table).map_err(|_| "it cannot be written as TOML again".to_owned())
}

fn edit_table(
    table: Table,
    keys: &mut Vec<String>,
    editor: &mut Editor<'_>,
) -> Result<Table, String> {
    let mut copy = Table::new();
    for (key, value) in table {
        let Some(key) = editor.key(&key) else {
            continue;
        };
        if let Some(value) = edit(key.clone(), value, keys, editor)? {
            copy.insert(key, value);
        }
    }
    Ok(copy)
}

fn edit(
    key: String,
    value: Value,
    keys: &mut Vec<String>,
    editor: &mut Editor<'_>,
) -> Result<Option<Value>, String> {
    keys.push(key);
    let edited = match value {
        Value::Table(table) => Some(Value::Table(edit_table(table, keys, editor)?)),
        Value::Array(items) => {
            let mut copy = Vec::new();
            for (index, item) in items.into_iter().enumerate() {
                copy.extend(edit(format!("#{index}"), item, keys, editor)?);
            }
            Some(Value::Array(copy))
        }
        plain => {
            let text = match &plain {
                Value::String(text) => text.clone(),
                other => other.to_string(),
            };
            match editor.value(keys, &text)? {
                Edit::Keep => Some(plain),
                Edit::Replace(text) => Some(Value::String(text)),
                Edit::Remove => None,
            }
        }
    };
    keys.pop();
    Ok(edited)
}
