//! The proxy's settings, which `features.network_proxy` and a profile's `network` table share.

use std::path::PathBuf;

use ringfence_base::text::escaped;
use ringfence_base::{Error, Origin, Sourced};

use super::document::Item;
use super::profile::{host_path, key_text};
use crate::network::{
    Credential, Destination, Host, PathPattern, Pattern, RequestRule, Secret, non_public,
};

pub(super) const KEYS: &[&str] = &[
    "allow_local_binding",
    "allow_upstream_proxy",
    "credentials",
    "dangerously_allow_all_unix_sockets",
    "dangerously_allow_non_loopback_proxy",
    "domains",
    "enable_socks5",
    "enable_socks5_udp",
    "enabled",
    "mode",
    "proxy_url",
    "requests",
    "socks_url",
    "unix_sockets",
];
pub(super) const CREDENTIAL_KEYS: &[&str] = &["command", "env", "file", "header", "host", "paths"];

/// These frame or route a request, so a secret in them would be no credential.
const STRUCTURAL_HEADERS: [&str; 6] = [
    "connection",
    "content-length",
    "host",
    "proxy-authorization",
    "transfer-encoding",
    "upgrade",
];

#[derive(Clone, Debug, Default)]
pub(crate) struct ProxySettings {
    /// The first setting that only a filter can honour.
    pub filter: Option<Origin>,
    /// Set if there is a `domains` table, even an empty one.
    pub list: Option<Origin>,
    pub allow: Vec<Sourced<Pattern>>,
    pub deny: Vec<Sourced<Pattern>>,
    /// Each with whether it is allowed.
    pub sockets: Vec<(Sourced<PathBuf>, bool)>,
    pub all_sockets: Option<Sourced<bool>>,
    pub limited: Option<Sourced<bool>>,
    pub local: Option<Sourced<bool>>,
    pub upstream: Option<Sourced<bool>>,
    pub socks: Option<Sourced<bool>>,
    pub requests: Vec<(Sourced<Pattern>, Vec<RequestRule>)>,
    pub credentials: Vec<Credential>,
    /// Settings that would have Codex's proxy serve other machines.
    pub exposed: Vec<Origin>,
}

pub(crate) fn pattern(text: &str, origin: Origin, denies: bool) -> Result<Sourced<Pattern>, Error> {
    match Pattern::parse(text) {
        Ok(Pattern::ANY) if denies => Err(Error::new(
            "`*` cannot be denied, since no host could then be allowed",
        )
        .at(&origin)
        .help("every host that is not allowed is refused already")),
        Ok(pattern) => Ok(Sourced::new(pattern, origin)),
        Err((message, help)) => Err(Error::new(message).at(&origin).help(help)),
    }
}

/// An unquoted `example.com = ...` is a table to TOML.
fn by_host(table: Item<'_>) -> Result<Vec<Item<'_>>, Error> {
    let items = table.table()?;
    match items.iter().find(|item| item.is_table()) {
        Some(item) => Err(item
            .bad_key(format!("`{}` is a table, not a host", escaped(item.key)))
            .help("put a host that contains a dot in quotes")),
        None => Ok(items),
    }
}

impl ProxySettings {
    /// Reads any key but `enabled`, whose meaning depends on the table.
    pub(super) fn read(&mut self, item: Item<'_>) -> Result<(), Error> {
        match item.key {
            "domains" => {
                self.list = Some(item.key_origin());
                for rule in by_host(item)? {
                    match rule.word(&["allow", "deny", "none"])?.as_str() {
                        "allow" => self
                            .allow
                            .push(pattern(rule.key, rule.key_origin(), false)?),
                        "deny" => self.deny.push(pattern(rule.key, rule.key_origin(), true)?),
                        _ => {}
                    }
                }
            }
            "unix_sockets" => {
                for rule in item.table()? {
                    let (path, word) = (
                        host_path(key_text(rule)?)?,
                        rule.word(&["allow", "deny", "none"])?,
                    );
                    self.sockets
                        .extend((word != "none").then_some((path, word == "allow")));
                }
            }
            "requests" => {
                for entry in by_host(item)? {
                    let rules = entry.list(|rule| {
                        RequestRule::parse(&rule.text()?.value).map_err(|why| rule.bad_value(why))
                    })?;
                    self.requests
                        .push((pattern(entry.key, entry.key_origin(), false)?, rules));
                }
            }
            "credentials" => {
                self.credentials = item
                    .table()?
                    .into_iter()
                    .map(credential)
                    .collect::<Result<_, _>>()?
            }
            "mode" => {
                self.limited = Some(item.sourced(item.word(&["full", "limited"])? == "limited"))
            }
            "allow_local_binding" => self.local = Some(item.boolean()?),
            "allow_upstream_proxy" => self.upstream = Some(item.boolean()?),
            "enable_socks5" => self.socks = Some(item.boolean()?),
            "enable_socks5_udp" => drop(item.boolean()?),
            "dangerously_allow_all_unix_sockets" => self.all_sockets = Some(item.boolean()?),
            "dangerously_allow_non_loopback_proxy" => self
                .exposed
                .extend(item.boolean()?.value.then(|| item.key_origin())),
            "proxy_url" | "socks_url" => self
                .exposed
                .extend((!is_loopback_url(&item.text()?.value)).then(|| item.key_origin())),
            _ => return Err(item.unknown(KEYS)),
        }
        let is_limited = self.limited.as_ref().is_some_and(|limited| limited.value);
        if is_limited || ["domains", "requests", "credentials"].contains(&item.key) {
            self.filter.get_or_insert_with(|| item.key_origin());
        }
        Ok(())
    }
}

fn is_loopback_url(url: &str) -> bool {
    let authority = url
        .split_once("://")
        .map_or(url, |(_, rest)| rest)
        .trim_end_matches('/');
    Destination::parse(authority, 1).is_ok_and(|to| match to.host {
        Host::Address(address) => non_public(address) == Some("loopback"),
        name => name.is_localhost(),
    })
}

fn credential(table: Item<'_>) -> Result<Credential, Error> {
    let is_word = |text: &str, extra| {
        !text.is_empty()
            && text
                .bytes()
                .all(|byte| byte.is_ascii_alphanumeric() || byte == b'_' || byte == extra)
    };
    if !is_word(table.key, b'_') {
        return Err(table
            .bad_key(format!("`{}` cannot name a variable", escaped(table.key)))
            .help(
                "name the table after the variable that the command reads, such as `API_TOKEN`",
            ));
    }
    let (mut to, mut header, mut paths, mut source) =
        (None, "authorization".to_owned(), Vec::new(), None);
    for item in table.table()? {
        if source.is_some() && ["env", "file", "command"].contains(&item.key) {
            return Err(item.bad_key("a credential has only one of `env`, `file` and `command`"));
        }
        match item.key {
            "host" => {
                let text = item.text()?;
                let is_exact = pattern(&text.value, text.origin, false)?.value.is_exact();
                to = Destination::parse(&text.value, 443)
                    .ok()
                    .filter(|_| is_exact);
                to.as_ref().ok_or_else(|| {
                    item.bad_value("a credential is for one host, not for a pattern")
                })?;
            }
            "header" => {
                header = item.text()?.value.to_ascii_lowercase();
                if !is_word(&header, b'-') || STRUCTURAL_HEADERS.contains(&header.as_str()) {
                    return Err(item.bad_value(format!(
                        "`{}` is not a header that can carry a credential",
                        escaped(&header)
                    )));
                }
            }
            "paths" => {
                paths = item.list(|path| {
                    PathPattern::parse(&path.text()?.value).map_err(|why| path.bad_value(why))
                })?;
                paths.first().ok_or_else(|| {
                    item.bad_value("`paths` is empty")
                        .help("leave it out to mean every path")
                })?;
            }
            "env" => source = Some(Secret::Variable(item.text()?.value)),
            "file" => source = Some(Secret::File(host_path(item.text()?)?.value)),
            "command" => {
                let words = item.list(|word| Ok(word.text()?.value))?;
                words
                    .first()
                    .ok_or_else(|| item.bad_value("`command` names no program"))?;
                source = Some(Secret::Command(words));
            }
            _ => return Err(item.unknown(CREDENTIAL_KEYS)),
        }
    }
    Ok(Credential {
        variable: Sourced::new(table.key.to_owned(), table.key_origin()),
        to: to.ok_or_else(|| {
            table.bad_key(format!("the credential `{}` has no `host`", table.key))
        })?,
        header,
        paths,
        source: source.unwrap_or_else(|| Secret::Variable(table.key.to_owned())),
    })
}
