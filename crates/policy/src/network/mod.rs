//! The rules of a filtered network, and their verdicts. The proxy, the gate and `explain` all ask here.

mod address;
mod host;
mod refusal;
mod requests;
#[cfg(test)]
pub(crate) mod tests;
mod tokens;

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::path::PathBuf;

use ringfence_base::text::escaped;
use ringfence_base::{Origin, Sourced};

pub use self::address::NonPublic;
pub use self::host::{Destination, Host, Name, Pattern};
pub use self::refusal::{Refusal, RefusalCode};
pub use self::requests::{PathPattern, RequestRule, WEBSOCKET};
pub use self::tokens::{Header, Protocol, Token};
use crate::rules::PACKAGE_SETTINGS;

const LOCALHOST: [IpAddr; 2] = [
    IpAddr::V4(Ipv4Addr::LOCALHOST),
    IpAddr::V6(Ipv6Addr::LOCALHOST),
];
static TOKEN_ORIGIN: Origin = PACKAGE_SETTINGS;
const LIMITED_METHODS: [&str; 3] = ["GET", "HEAD", "OPTIONS"];

#[derive(Clone, Debug)]
pub struct Filter {
    /// What asked for a filter.
    pub origin: Origin,
    pub allow: Vec<Sourced<Pattern>>,
    pub deny: Vec<Sourced<Pattern>>,
    /// Each project's own list of hosts. A host must be on all of them, unless a flag allows it.
    pub caps: Vec<Sourced<Vec<Pattern>>>,
    /// Set if allowed hosts may have addresses that are not public.
    pub local: Option<Origin>,
    /// Set if only GET, HEAD and OPTIONS pass.
    pub limited: Option<Origin>,
    /// A request must match a rule in every entry that covers its host.
    pub requests: Vec<(Sourced<Pattern>, Vec<RequestRule>)>,
    pub credentials: Vec<Credential>,
    /// From package tools' settings, for the hosts that are allowed or may be.
    pub tokens: Vec<Token>,
    /// Whether the proxy chains to the one that the user's variables name.
    pub upstream: bool,
    /// Whether the proxy speaks SOCKS5.
    pub socks: bool,
    /// Whether an approval can open a host that is not listed.
    pub asks: bool,
}

/// A secret that the proxy puts into requests, in the place of the stand-in that the command has.
#[derive(Clone, Debug)]
pub struct Credential {
    /// The variable that holds the stand-in.
    pub variable: Sourced<String>,
    pub to: Destination,
    pub header: String,
    /// Empty for all.
    pub paths: Vec<PathPattern>,
    pub source: Secret,
}

/// Where a secret is kept.
#[derive(Clone, Debug)]
pub enum Secret {
    Variable(String),
    File(PathBuf),
    Command(Vec<String>),
}

type Verdict<T = ()> = Result<T, Box<Refusal>>;

impl Filter {
    /// Judges a destination before anything is looked up, and returns the rule that allows it.
    pub fn admit(&self, to: &Destination) -> Verdict<&Sourced<Pattern>> {
        self.check_denials(to)?;
        let local = match to.host {
            Host::Address(address) => NonPublic::of(address),
            Host::Name(_) if to.host.is_localhost() => Some(NonPublic::Loopback),
            Host::Name(_) => None,
        };
        let listed = || self.allow.iter().filter(|rule| rule.value.covers(to));
        let reaches = |rule: &&Sourced<Pattern>| {
            local.is_none() || rule.value.is_exact() || self.local.is_some()
        };
        let cap = self
            .caps
            .iter()
            .find(|cap| !cap.value.iter().any(|pattern| pattern.covers(to)));
        let is_uncapped = |rule: &&Sourced<Pattern>| cap.is_none() || rule.origin.is_direct();
        if let Some(rule) = listed()
            .filter(reaches)
            .filter(is_uncapped)
            .max_by_key(|rule| rule.value.port)
        {
            return Ok(rule);
        }
        let refusal = match (listed().next(), local, cap) {
            (Some(_), _, Some(cap)) => Refusal::new(
                RefusalCode::Allowlist,
                "only the project's hosts",
                &cap.origin,
                None,
            ),
            (Some(_), Some(kind), _) => not_public(format!("{} is {kind}", to.host)),
            _ => self.not_listed(),
        };
        Err(refusal.lifted_by_allowing(to))
    }

    /// Whether an approval could let a connection to `to` through. Metadata services are never asked about.
    pub fn is_askable(&self, to: &Destination) -> bool {
        let is_ordinary = match to.host {
            Host::Address(address) => {
                matches!(
                    NonPublic::of(address),
                    None | Some(NonPublic::Loopback | NonPublic::Private)
                )
            }
            Host::Name(_) => true,
        };
        self.asks && is_ordinary && self.check_denials(to).is_ok()
    }

    fn not_listed(&self) -> Box<Refusal> {
        Refusal::new(
            RefusalCode::Allowlist,
            "only the allowed hosts",
            &self.origin,
            None,
        )
    }

    fn check_denials(&self, to: &Destination) -> Verdict {
        let denies =
            |rule: &&Sourced<Pattern>| equivalent_destinations(to).any(|to| rule.value.covers(&to));
        match self.deny.iter().find(denies) {
            Some(rule) => Err(denied(rule)),
            None => Ok(()),
        }
    }

    /// Judges a name whose port is not known yet.
    pub fn admit_name(&self, host: &Host) -> Verdict {
        if let Some(rule) = self
            .deny
            .iter()
            .find(|rule| rule.value.port.is_none() && rule.value.covers_host(host))
        {
            return Err(denied(rule));
        }
        // The user is asked when the command connects, not at the look-up. A name without a dot is
        // most likely this machine's own.
        let is_askable = self.asks && host.to_string().contains('.');
        if is_askable || self.allow.iter().any(|rule| rule.value.covers_host(host)) {
            return Ok(());
        }
        Err(self.not_listed().lifted_by_allowing(host))
    }

    /// Judges one of the addresses that the name in `to`, which was admitted, resolves to.
    pub fn admit_address(&self, to: &Destination, address: IpAddr) -> Verdict {
        let literal = Destination {
            host: Host::of(address),
            port: to.port,
        };
        self.check_denials(&literal)?;
        let Some(kind) = NonPublic::of(address) else {
            return Ok(());
        };
        // A name may lead to an address that is itself allowed, unless the address has rules on
        // requests, which a connection by name would bypass.
        let is_named = self.admit(&literal).is_ok() && self.rules_for(&literal).next().is_none();
        let is_evident =
            to.host == literal.host || (to.host.is_localhost() && address.is_loopback());
        if self.local.is_some() || is_named || is_evident {
            return Ok(());
        }
        Err(not_public(format!(
            "{} resolves to {}, which is {kind}",
            to.host, literal.host
        ))
        .lifted_by_allowing(literal))
    }

    /// The destination that a direct connection to `address` stands for. The client has resolved
    /// `localhost` itself, so a loopback address counts as that name unless a rule names the address.
    pub fn destination_of(&self, address: SocketAddr) -> Destination {
        let literal = Destination::from(address);
        let is_named = self
            .allow
            .iter()
            .any(|rule| rule.value.is_exact() && rule.value.covers(&literal));
        if is_localhost(&literal.host) && !is_named {
            return Destination {
                host: Host::localhost(),
                ..literal
            };
        }
        literal
    }

    /// Judges the name that a client gives the server at `to`, in TLS or in a `Host` header.
    pub fn admit_server_name(&self, to: &Destination, name: &str) -> Verdict {
        let named = Destination::parse(name, to.port).map(|named| Destination {
            port: to.port,
            ..named
        });
        // A server that is reached by its address may serve any name. The name must still not be
        // denied or have rules on requests, or connecting by address would bypass those.
        let is_address = matches!(to.host, Host::Address(_)) || to.host.is_localhost();
        match named {
            Ok(named) if equivalent_destinations(to).any(|same| same == named) => Ok(()),
            Ok(named) if is_address && self.rules_for(&named).next().is_none() => {
                self.check_denials(&named)
            }
            _ => {
                let why = format!("the client asked that server for `{}`", escaped(name));
                Err(Refusal::new(
                    RefusalCode::NameMismatch,
                    "the server name must be the host's",
                    &Origin::BuiltIn("rule"),
                    Some(why),
                ))
            }
        }
    }

    fn rules_for(
        &self,
        to: &Destination,
    ) -> impl Iterator<Item = &(Sourced<Pattern>, Vec<RequestRule>)> {
        self.requests
            .iter()
            .filter(|(hosts, _)| equivalent_destinations(to).any(|to| hosts.value.covers(&to)))
    }

    /// The setting because of which the proxy must read the requests to `to`, if there is one.
    pub fn inspects(&self, to: &Destination) -> Option<&Origin> {
        if let Some(origin) = &self.limited {
            return Some(origin);
        }
        if let Some((hosts, _)) = self.rules_for(to).next() {
            return Some(&hosts.origin);
        }
        if let Some(credential) = self
            .credentials
            .iter()
            .find(|credential| credential.to == *to)
        {
            return Some(&credential.variable.origin);
        }
        if self.tokens.iter().any(|token| token.to == *to) {
            return Some(&TOKEN_ORIGIN);
        }
        None
    }

    pub fn inspects_any(&self) -> bool {
        self.limited.is_some()
            || !self.requests.is_empty()
            || !self.credentials.is_empty()
            || !self.tokens.is_empty()
    }

    pub fn admit_request(&self, to: &Destination, method: &str, path: &str) -> Verdict {
        let refuse = |rule: String, origin, why: String| {
            Err(Refusal::new(
                RefusalCode::MethodPolicy,
                rule,
                origin,
                Some(why),
            ))
        };
        if let Some(origin) = &self.limited
            && !LIMITED_METHODS.contains(&method)
        {
            return refuse(
                "mode = limited".to_owned(),
                origin,
                "only GET, HEAD and OPTIONS pass".to_owned(),
            );
        }
        let Some((hosts, rules)) = self
            .rules_for(to)
            .find(|(_, rules)| !rules.iter().any(|rule| rule.matches(method, path)))
        else {
            return Ok(());
        };
        let why = match requests::segments(path) {
            Some(_) => format!(
                "the list is [{}]",
                rules
                    .iter()
                    .take(8)
                    .map(ToString::to_string)
                    .collect::<Vec<_>>()
                    .join(", ")
            ),
            None => "servers disagree on what such a path means".to_owned(),
        };
        refuse(
            format!("only the listed requests to {}", hosts.value),
            &hosts.origin,
            why,
        )
    }
}

/// Whether `host` is one of the usual ways to name this machine.
fn is_localhost(host: &Host) -> bool {
    host.is_localhost()
        || LOCALHOST
            .iter()
            .any(|&address| *host == Host::Address(address))
}

/// `to`, and the other names of the same service. A restriction on any of them applies.
fn equivalent_destinations(to: &Destination) -> impl Iterator<Item = Destination> {
    let inner = match to.host {
        Host::Address(IpAddr::V6(address)) => {
            address::embedded(address).map(|inner| Host::of(inner.into()))
        }
        _ => None,
    };
    let loopback_hosts = if is_localhost(&to.host) {
        let [ipv4, ipv6] = LOCALHOST.map(Host::of);
        Some([ipv4, ipv6, Host::localhost()])
    } else {
        None
    };
    let hosts = [to.host.clone()]
        .into_iter()
        .chain(inner)
        .chain(loopback_hosts.into_iter().flatten());
    hosts.map(|host| Destination {
        host,
        port: to.port,
    })
}

fn denied(rule: &Sourced<Pattern>) -> Box<Refusal> {
    Refusal::new(
        RefusalCode::Denylist,
        format!("{} = deny", rule.value),
        &rule.origin,
        None,
    )
}

fn not_public(why: String) -> Box<Refusal> {
    Refusal::new(
        RefusalCode::LocalAddress,
        "only public addresses",
        &Origin::BuiltIn("rule"),
        Some(why),
    )
}
