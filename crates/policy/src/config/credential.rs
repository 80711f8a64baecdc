//! One `credentials.VARIABLE` table: a secret that the proxy adds to requests.

use ringfence_base::text::escaped;
use ringfence_base::{Error, Sourced};

use super::document::Item;
use super::keys::{self, Key};
use super::network::allow_pattern;
use super::profile::host_path;
#[cfg(test)]
use super::schema::{self, Schema};
use crate::network::{Credential, Destination, PathPattern, Secret};

/// These frame or route a request, so a secret in them would be no credential.
const STRUCTURAL_HEADERS: [&str; 6] = [
    "connection",
    "content-length",
    "host",
    "proxy-authorization",
    "transfer-encoding",
    "upgrade",
];

/// What the table has said so far.
#[derive(Default)]
pub(super) struct CredentialTable {
    destination: Option<Destination>,
    header: Option<String>,
    paths: Vec<PathPattern>,
    source: Option<Secret>,
}

pub(super) static KEYS: &[Key<CredentialTable>] = &[
    Key {
        name: "command",
        #[cfg(test)]
        schema: || {
            schema::strings("The program, and its arguments, that prints the secret.")
                .with("minItems", 1)
        },
        read: |table, item| {
            table.refuse_second_source(item)?;
            let words = item.strings()?;
            if words.is_empty() {
                return Err(item.bad_value("`command` names no program"));
            }
            table.source = Some(Secret::Command(words));
            Ok(())
        },
    },
    Key {
        name: "env",
        #[cfg(test)]
        schema: || {
            schema::string("The variable that holds the secret. Default: the name of this table.")
                .with("examples", ["REAL_TOKEN"])
        },
        read: |table, item| {
            table.refuse_second_source(item)?;
            table.source = Some(Secret::Variable(item.text()?.value));
            Ok(())
        },
    },
    Key {
        name: "file",
        #[cfg(test)]
        schema: || {
            schema::string("The file that holds the secret.")
                .with("examples", ["~/.config/example/token"])
        },
        read: |table, item| {
            table.refuse_second_source(item)?;
            table.source = Some(Secret::File(host_path(item.text()?)?.value));
            Ok(())
        },
    },
    Key {
        name: "header",
        #[cfg(test)]
        schema: || {
            schema::string("The one header that carries it. Default: Authorization.")
                .with("examples", ["X-Api-Key"])
        },
        read: |table, item| {
            table.header = Some(header(item)?);
            Ok(())
        },
    },
    Key {
        name: "host",
        #[cfg(test)]
        schema: || {
            schema::string("The one host that gets it, with an optional :PORT (443).")
                .with("examples", ["api.example.com"])
        },
        read: |table, item| {
            table.destination = Some(destination(item)?);
            Ok(())
        },
    },
    Key {
        name: "paths",
        #[cfg(test)]
        schema: || {
            schema::strings("The only paths that it is sent to. Default: all.").with("minItems", 1)
        },
        read: |table, item| {
            table.paths = paths(item)?;
            Ok(())
        },
    },
];

impl CredentialTable {
    fn refuse_second_source(&self, item: Item<'_>) -> Result<(), Error> {
        if self.source.is_some() {
            return Err(item.bad_key("a credential has only one of `env`, `file` and `command`"));
        }
        Ok(())
    }
}

pub(super) fn read(item: Item<'_>) -> Result<Credential, Error> {
    let variable = item.key;
    if !is_identifier(variable, b"_") {
        return Err(item
            .bad_key(format!("`{}` cannot name a variable", escaped(variable)))
            .help(
                "name the table after the variable that the command reads, such as `API_TOKEN`",
            ));
    }
    let mut table = CredentialTable::default();
    keys::read_table(KEYS, &mut table, item)?;
    let Some(to) = table.destination else {
        return Err(item.bad_key(format!("the credential `{variable}` has no `host`")));
    };
    Ok(Credential {
        variable: Sourced::new(variable.to_owned(), item.key_origin()),
        to,
        header: table.header.unwrap_or_else(|| "authorization".to_owned()),
        paths: table.paths,
        source: table
            .source
            .unwrap_or_else(|| Secret::Variable(variable.to_owned())),
    })
}

#[cfg(test)]
pub(super) fn table_schema() -> Schema {
    schema::table(
        "A secret that the proxy puts in the place of the variable's stand-in.",
        KEYS,
    )
    .with("required", ["host"])
}

fn destination(item: Item<'_>) -> Result<Destination, Error> {
    let text = item.text()?;
    let is_exact = allow_pattern(&text.value, text.origin)?.value.is_exact();
    match Destination::parse(&text.value, 443) {
        Ok(destination) if is_exact => Ok(destination),
        _ => Err(item.bad_value("a credential is for one host, not for a pattern")),
    }
}

fn header(item: Item<'_>) -> Result<String, Error> {
    let header = item.text()?.value.to_ascii_lowercase();
    if !is_identifier(&header, b"_-") || STRUCTURAL_HEADERS.contains(&header.as_str()) {
        return Err(item.bad_value(format!(
            "`{}` is not a header that can carry a credential",
            escaped(&header)
        )));
    }
    Ok(header)
}

fn paths(item: Item<'_>) -> Result<Vec<PathPattern>, Error> {
    let paths = item
        .list(|path| PathPattern::parse(&path.text()?.value).map_err(|why| path.bad_value(why)))?;
    if paths.is_empty() {
        return Err(item
            .bad_value("`paths` is empty")
            .help("leave it out to mean every path"));
    }
    Ok(paths)
}

/// Whether `text` is not empty, and has only ASCII letters, digits and `punctuation`.
fn is_identifier(text: &str, punctuation: &[u8]) -> bool {
    !text.is_empty()
        && text
            .bytes()
            .all(|byte| byte.is_ascii_alphanumeric() || punctuation.contains(&byte))
}
