//! The proxy's settings, which `features.network_proxy` and a profile's `network` table share.

use std::path::PathBuf;

use ringfence_base::text::escaped;
use ringfence_base::url::Url;
use ringfence_base::{Error, Origin, Sourced};
#[cfg(test)]
use serde_json::json;

use super::credential;
use super::document::Item;
use super::keys::{self, Key};
use super::profile::{host_path, key_text};
#[cfg(test)]
use super::schema::{self, NO_DESCRIPTION};
use crate::network::{Credential, Destination, Host, NonPublic, Pattern, RequestRule};

const DECISIONS: &[&str] = &["allow", "deny", "none"];
const MODES: &[&str] = &["full", "limited"];

#[derive(Clone, Debug, Default)]
pub(crate) struct ProxySettings {
    /// In a profile it turns the network on. In `features.network_proxy` it turns the filter on.
    pub enabled: Option<Sourced<bool>>,
    /// The first setting that only a filter can honour.
    pub filter: Option<Origin>,
    /// Set if there is a `domains` table, even an empty one.
    pub domains: Option<Origin>,
    pub allow: Vec<Sourced<Pattern>>,
    pub deny: Vec<Sourced<Pattern>>,
    pub sockets: Vec<SocketRule>,
    pub all_sockets: Option<Sourced<bool>>,
    /// Whether only GET, HEAD and OPTIONS pass.
    pub limited: Option<Sourced<bool>>,
    /// Whether allowed hosts may have addresses that are not public.
    pub local: Option<Sourced<bool>>,
    /// Whether the proxy chains to the one that the user's variables name.
    pub upstream: Option<Sourced<bool>>,
    pub socks: Option<Sourced<bool>>,
    pub requests: Vec<(Sourced<Pattern>, Vec<RequestRule>)>,
    pub credentials: Vec<Credential>,
    /// Settings that would have Codex's proxy serve other machines.
    pub exposed: Vec<Origin>,
}

/// One entry of `unix_sockets`.
#[derive(Clone, Debug)]
pub(crate) struct SocketRule {
    pub path: Sourced<PathBuf>,
    pub is_allowed: bool,
}

pub(super) static KEYS: &[Key<ProxySettings>] = &[
    Key {
        name: "allow_local_binding",
        #[cfg(test)]
        schema: || {
            schema::boolean(
                "Lets allowed hosts have loopback, private and other non-public addresses. Default: false.",
            )
        },
        read: |settings, item| {
            settings.local = Some(item.boolean()?);
            Ok(())
        },
    },
    Key {
        name: "allow_upstream_proxy",
        #[cfg(test)]
        schema: || {
            schema::boolean(
                "Chains to the proxy that HTTP_PROXY and HTTPS_PROXY name. Default: true.",
            )
        },
        read: |settings, item| {
            settings.upstream = Some(item.boolean()?);
            Ok(())
        },
    },
    Key {
        name: "credentials",
        #[cfg(test)]
        schema: || {
            schema::map(
                "Credentials, by the variable in which the command finds the stand-in.",
                credential::table_schema(),
            )
        },
        read: |settings, item| {
            for table in item.table()? {
                settings.credentials.push(credential::read(table)?);
            }
            settings.require_filter(item);
            Ok(())
        },
    },
    Key {
        name: "dangerously_allow_all_unix_sockets",
        #[cfg(test)]
        schema: || {
            schema::boolean("Allows every socket of the host that is not denied. Default: false.")
        },
        read: |settings, item| {
            settings.all_sockets = Some(item.boolean()?);
            Ok(())
        },
    },
    Key {
        name: "dangerously_allow_non_loopback_proxy",
        #[cfg(test)]
        schema: || schema::boolean("No effect: the proxy serves only its own sandbox."),
        read: |settings, item| {
            if item.boolean()?.value {
                settings.exposed.push(item.key_origin());
            }
            Ok(())
        },
    },
    Key {
        name: "domains",
        #[cfg(test)]
        schema: || {
            schema::map("Hosts to allow or deny: example.com, *.example.com, **.example.com, * or an address, each with an optional :PORT. Deny wins.", schema::word(NO_DESCRIPTION, DECISIONS)).with("propertyNames", json!({ "not": { "pattern": "://" } }))
        },
        read: |settings, item| settings.read_domains(item),
    },
    Key {
        name: "enable_socks5",
        #[cfg(test)]
        schema: || schema::boolean("Whether the proxy speaks SOCKS5. Default: true."),
        read: |settings, item| {
            settings.socks = Some(item.boolean()?);
            Ok(())
        },
    },
    Key {
        name: "enable_socks5_udp",
        #[cfg(test)]
        schema: || schema::boolean("No effect: the proxy carries no UDP."),
        read: |_, item| {
            item.boolean()?;
            Ok(())
        },
    },
    Key {
        name: "enabled",
        #[cfg(test)]
        schema: || {
            schema::boolean(
                "Turns the network on. It is unfiltered unless there are proxy settings. Default: false.",
            )
        },
        read: |settings, item| {
            settings.enabled = Some(item.boolean()?);
            Ok(())
        },
    },
    Key {
        name: "mode",
        #[cfg(test)]
        schema: || {
            schema::word(
                "limited lets only GET, HEAD and OPTIONS through. Default: full.",
                MODES,
            )
        },
        read: |settings, item| {
            let is_limited = item.word(MODES)? == "limited";
            settings.limited = Some(item.sourced(is_limited));
            if is_limited {
                settings.require_filter(item);
            }
            Ok(())
        },
    },
    Key {
        name: "proxy_url",
        #[cfg(test)]
        schema: || schema::string("Where Codex's proxy listens. Checked, but has no effect."),
        read: |settings, item| settings.read_listen_address(item),
    },
    Key {
        name: "requests",
        #[cfg(test)]
        schema: || {
            schema::map(
                "For each host pattern, the only requests that pass, as METHOD /path. It grants no host.",
                schema::strings(NO_DESCRIPTION).with("examples", [["GET /docs/**"]]),
            )
        },
        read: |settings, item| settings.read_requests(item),
    },
    Key {
        name: "socks_url",
        #[cfg(test)]
        schema: || schema::string("Where Codex's proxy listens. Checked, but has no effect."),
        read: |settings, item| settings.read_listen_address(item),
    },
    Key {
        name: "unix_sockets",
        #[cfg(test)]
        schema: || {
            schema::map_by_pattern(
                "Sockets of the host to allow or deny, by absolute path.",
                "^[/~]",
                schema::word(NO_DESCRIPTION, DECISIONS),
            )
        },
        read: |settings, item| settings.read_sockets(item),
    },
];

impl ProxySettings {
    pub(super) fn read(&mut self, item: Item<'_>) -> Result<(), Error> {
        keys::read_item(KEYS, self, item)
    }

    fn require_filter(&mut self, item: Item<'_>) {
        self.filter.get_or_insert_with(|| item.key_origin());
    }

    fn read_domains(&mut self, table: Item<'_>) -> Result<(), Error> {
        self.domains = Some(table.key_origin());
        for rule in items_by_host(table)? {
            match rule.word(DECISIONS)?.as_str() {
                "allow" => self.allow.push(allow_pattern(rule.key, rule.key_origin())?),
                "deny" => self.deny.push(deny_pattern(rule.key, rule.key_origin())?),
                _ => {}
            }
        }
        self.require_filter(table);
        Ok(())
    }

    fn read_sockets(&mut self, table: Item<'_>) -> Result<(), Error> {
        for rule in table.table()? {
            let path = host_path(key_text(rule)?)?;
            let decision = rule.word(DECISIONS)?;
            if decision != "none" {
                let is_allowed = decision == "allow";
                self.sockets.push(SocketRule { path, is_allowed });
            }
        }
        Ok(())
    }

    fn read_requests(&mut self, table: Item<'_>) -> Result<(), Error> {
        for entry in items_by_host(table)? {
            let rules = entry.list(|rule| {
                RequestRule::parse(&rule.text()?.value).map_err(|why| rule.bad_value(why))
            })?;
            let hosts = allow_pattern(entry.key, entry.key_origin())?;
            self.requests.push((hosts, rules));
        }
        self.require_filter(table);
        Ok(())
    }

    fn read_listen_address(&mut self, item: Item<'_>) -> Result<(), Error> {
        if !is_loopback_url(&item.text()?.value) {
            self.exposed.push(item.key_origin());
        }
        Ok(())
    }
}

/// Parses a pattern of hosts that are to be allowed.
pub(crate) fn allow_pattern(text: &str, origin: Origin) -> Result<Sourced<Pattern>, Error> {
    match Pattern::parse(text) {
        Ok(pattern) => Ok(Sourced::new(pattern, origin)),
        Err((message, help)) => Err(Error::new(message).at(&origin).help(help)),
    }
}

/// Parses a pattern of hosts that are to be denied.
pub(crate) fn deny_pattern(text: &str, origin: Origin) -> Result<Sourced<Pattern>, Error> {
    let pattern = allow_pattern(text, origin)?;
    if pattern.value == Pattern::ANY {
        return Err(
            Error::new("`*` cannot be denied, since no host could then be allowed")
                .at(&pattern.origin)
                .help("every host that is not allowed is refused already"),
        );
    }
    Ok(pattern)
}

/// The text of `item`, which must be a valid pattern of hosts.
pub(super) fn allowed_host(item: Item<'_>) -> Result<String, Error> {
    let text = item.text()?;
    allow_pattern(&text.value, text.origin)?;
    Ok(text.value)
}

/// The items of a table whose keys are hosts. TOML reads an unquoted `example.com = ...` as a
/// nested table, which is refused here.
fn items_by_host(table: Item<'_>) -> Result<Vec<Item<'_>>, Error> {
    let items = table.table()?;
    match items.iter().find(|item| item.is_table()) {
        Some(item) => Err(item
            .bad_key(format!("`{}` is a table, not a host", escaped(item.key)))
            .help("put a host that contains a dot in quotes")),
        None => Ok(items),
    }
}

fn is_loopback_url(text: &str) -> bool {
    let url = Url::split_with_optional_scheme(text);
    if !url.tail.trim_end_matches('/').is_empty() {
        return false;
    }
    // Only the host matters, so any default port will do.
    let Ok(destination) = Destination::parse(url.authority, 1) else {
        return false;
    };
    match destination.host {
        Host::Address(address) => NonPublic::of(address) == Some(NonPublic::Loopback),
        name => name.is_localhost(),
    }
}
