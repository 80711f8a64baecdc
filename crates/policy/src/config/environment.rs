//! The `[shell_environment_policy]` table.

use ringfence_base::Error;
use ringfence_base::text::escaped;
#[cfg(test)]
use serde_json::json;

use super::EnvironmentPolicy;
use super::document::Item;
use super::keys::{self, Key};
#[cfg(test)]
use super::schema::{self, NO_DESCRIPTION, Schema};

const FILTER_ACTIONS: &[&str] = &["include", "exclude"];

pub(super) static KEYS: &[Key<EnvironmentPolicy>] = &[
    Key {
        name: "exclude",
        #[cfg(test)]
        schema: || schema::strings("Patterns of names to drop."),
        read: |policy, item| {
            policy.exclude = item.strings()?;
            Ok(())
        },
    },
    Key {
        name: "experimental_use_profile",
        #[cfg(test)]
        schema: || schema::boolean("Codex's login-shell switch. Checked, but has no effect."),
        read: |_, item| {
            item.boolean()?;
            Ok(())
        },
    },
    Key {
        name: "filters",
        #[cfg(test)]
        schema: || {
            schema::map(
                "exclude and include_only as one table of patterns. Not to be combined with either.",
                schema::word(NO_DESCRIPTION, FILTER_ACTIONS),
            )
        },
        read: |policy, item| {
            for filter in item.table()? {
                let patterns = match filter.word(FILTER_ACTIONS)?.as_str() {
                    "include" => &mut policy.include_only,
                    _ => &mut policy.exclude,
                };
                patterns.push(filter.key.to_owned());
            }
            Ok(())
        },
    },
    Key {
        name: "ignore_default_excludes",
        #[cfg(test)]
        schema: || {
            schema::boolean(
                "Keeps variables that look secret. Default: false, except under danger-full-access.",
            )
        },
        read: |policy, item| {
            policy.ignore_default_excludes = Some(item.boolean()?.value);
            Ok(())
        },
    },
    Key {
        name: "include_only",
        #[cfg(test)]
        schema: || {
            schema::strings(
                "If not empty, patterns of the only names to keep. It also filters set.",
            )
        },
        read: |policy, item| {
            policy.include_only = item.strings()?;
            Ok(())
        },
    },
    Key {
        name: "inherit",
        #[cfg(test)]
        schema: || {
            schema::choice::<super::Inherit>(
                "The variables to start from; core is PATH, HOME, LANG and the like. Default: all.",
            )
        },
        read: |policy, item| {
            policy.inherit = Some(item.choice()?.value);
            Ok(())
        },
    },
    Key {
        name: "set",
        #[cfg(test)]
        schema: || {
            schema::map("Variables to add.", schema::string(NO_DESCRIPTION))
                .with("propertyNames", json!({ "pattern": "^[^=]+$" }))
        },
        read: |policy, item| {
            for variable in item.table()? {
                if variable.key.is_empty() || variable.key.contains(['=', '\0']) {
                    let name = escaped(variable.key);
                    return Err(variable.bad_key(format!("`{name}` cannot name a variable")));
                }
                policy.set.insert(variable.key.to_owned(), variable.text()?);
            }
            Ok(())
        },
    },
];

pub(super) fn read(table: Item<'_>) -> Result<EnvironmentPolicy, Error> {
    let mut policy = EnvironmentPolicy::default();
    let items = table.table()?;
    let has_lists = items
        .iter()
        .any(|item| matches!(item.key, "exclude" | "include_only"));
    for item in items {
        if item.key == "filters" && has_lists {
            let error = item.bad_key("`filters` cannot be mixed with `exclude` or `include_only`");
            return Err(error.help("move those patterns into `filters`"));
        }
        keys::read_item(KEYS, &mut policy, item)?;
    }
    Ok(policy)
}

#[cfg(test)]
pub(super) fn table_schema(description: &str) -> Schema {
    let has_lists =
        json!({ "anyOf": [{ "required": ["exclude"] }, { "required": ["include_only"] }] });
    schema::table(description, KEYS)
        .with("dependencies", json!({ "filters": { "not": has_lists } }))
}
