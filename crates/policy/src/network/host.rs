//! Hosts and patterns. Text is parsed once, strictly, and only the parsed value is judged and dialled.

use std::fmt;
use std::net::{IpAddr, Ipv6Addr, SocketAddr};

use ringfence_base::text::escaped;
use ringfence_base::url::{self, Url};

const MAX_NAME: usize = 253;
const MAX_LABEL: usize = 63;

/// In lower case, without a trailing dot, and never something that a resolver would take for an address.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Name(String);

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Host {
    Name(Name),
    Address(IpAddr),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Destination {
    pub host: Host,
    pub port: u16,
}

#[derive(Clone, Debug, PartialEq, Eq)]
enum Hosts {
    Any,
    One(Host),
    /// `*.name`
    Below(Name),
    /// `**.name`
    Tree(Name),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Pattern {
    hosts: Hosts,
    pub port: Option<u16>,
}

impl Name {
    pub fn as_str(&self) -> &str {
        &self.0
    }

    fn is_below(&self, parent: &Self) -> bool {
        self.0
            .strip_suffix(&parent.0)
            .is_some_and(|rest| rest.ends_with('.'))
    }
}

impl Host {
    /// The error continues a sentence that starts with the text.
    pub fn parse(text: &str) -> Result<Self, &'static str> {
        if let Some(inner) = text
            .strip_prefix('[')
            .and_then(|rest| rest.strip_suffix(']'))
        {
            return inner
                .parse::<Ipv6Addr>()
                .map(|address| Self::of(address.into()))
                .or(Err("is not an IPv6 address"));
        }
        let text = text.strip_suffix('.').unwrap_or(text);
        if let Ok(address) = text.parse() {
            return Ok(Self::of(address));
        }
        let name = text.to_ascii_lowercase();
        let last = name.rsplit('.').next().unwrap_or_default();
        // Resolvers read forms such as `127.1` and `0x7f000001` as addresses.
        let is_number = match last.strip_prefix("0x") {
            Some(digits) => digits.bytes().all(|byte| byte.is_ascii_hexdigit()),
            None => last.bytes().all(|byte| byte.is_ascii_digit()),
        };
        if !name.is_ascii() {
            Err("is not ASCII; write an international name in its `xn--` form")
        } else if !name
            .bytes()
            .all(|byte| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte))
        {
            Err("has a character that no host name has")
        } else if name.len() > MAX_NAME
            || name
                .split('.')
                .any(|label| label.is_empty() || label.len() > MAX_LABEL)
        {
            Err("is empty or too long, or has a part that is")
        } else if is_number {
            Err("ends in a number, but is not an address of four decimal parts")
        } else {
            Ok(Self::Name(Name(name)))
        }
    }

    pub fn of(address: IpAddr) -> Self {
        Self::Address(address.to_canonical())
    }

    pub fn localhost() -> Self {
        Self::Name(Name("localhost".to_owned()))
    }

    /// Whether this is a name that means the loopback device, whatever a resolver says.
    pub fn is_localhost(&self) -> bool {
        matches!(self, Self::Name(name) if name.0.rsplit('.').next() == Some("localhost"))
    }
}

/// Splits `host`, `host:port`, `[::1]:port` or `::1`.
fn split_port(text: &str) -> Result<(&str, Option<u16>), &'static str> {
    let Some((host, port)) = text.rsplit_once(':') else {
        return Ok((text, None));
    };
    let is_colon_in_address = text.ends_with(']') || (host.contains(':') && !host.ends_with(']'));
    if is_colon_in_address {
        return Ok((text, None));
    }
    match port.parse::<u16>() {
        Ok(number @ 1..) if !port.starts_with('+') => Ok((host, Some(number))),
        _ => Err("has a port that is not a number from 1 to 65535"),
    }
}

impl Destination {
    pub fn parse(text: &str, default_port: u16) -> Result<Self, &'static str> {
        let (host, port) = split_port(text)?;
        Ok(Self {
            host: Host::parse(host)?,
            port: port.unwrap_or(default_port),
        })
    }
}

impl From<SocketAddr> for Destination {
    fn from(address: SocketAddr) -> Self {
        Self {
            host: Host::of(address.ip()),
            port: address.port(),
        }
    }
}

impl Pattern {
    pub const ANY: Self = Self {
        hosts: Hosts::Any,
        port: None,
    };

    /// The error is a message and help for it.
    pub fn parse(text: &str) -> Result<Self, (String, String)> {
        let refuse =
            |problem: &str, help: &str| (format!("`{}` {problem}", escaped(text)), help.to_owned());
        if text.contains('/') {
            let host = Url::split_with_optional_scheme(text).host_and_port();
            return Err(match Host::parse(host) {
                Ok(Host::Address(_)) if !url::occurs_in(text) => {
                    refuse("is a range of addresses", "name each address")
                }
                _ => refuse(
                    "is a URL, not a host",
                    &format!("did you mean `{}`?", escaped(host)),
                ),
            });
        }
        let forms = "write `example.com`, `*.example.com`, `**.example.com`, `*` or an address, each with an optional `:PORT`";
        Self::parse_hosts_and_port(text).map_err(|problem| refuse(problem, forms))
    }

    fn parse_hosts_and_port(text: &str) -> Result<Self, &'static str> {
        let (hosts, port) = split_port(text)?;
        let parent = |text: &str| match Host::parse(text)? {
            Host::Name(name) => Ok(name),
            Host::Address(_) => Err("has a wildcard before an address"),
        };
        let hosts = match hosts.split_once('.') {
            None if hosts == "*" => Hosts::Any,
            Some(("*", rest)) => Hosts::Below(parent(rest)?),
            Some(("**", rest)) => Hosts::Tree(parent(rest)?),
            _ => Hosts::One(Host::parse(hosts)?),
        };
        Ok(Self { hosts, port })
    }

    pub fn covers_host(&self, host: &Host) -> bool {
        match (&self.hosts, host) {
            (Hosts::Any, _) => true,
            (Hosts::One(one), _) => one == host,
            (Hosts::Below(parent), Host::Name(name)) => name.is_below(parent),
            (Hosts::Tree(parent), Host::Name(name)) => name == parent || name.is_below(parent),
            (_, Host::Address(_)) => false,
        }
    }

    pub fn covers(&self, to: &Destination) -> bool {
        self.port.is_none_or(|port| port == to.port) && self.covers_host(&to.host)
    }

    /// Whether this covers all that `other` does.
    pub fn includes(&self, other: &Self) -> bool {
        let hosts = match (&self.hosts, &other.hosts) {
            (Hosts::Any, Hosts::One(Host::Address(address))) => {
                super::NonPublic::of(*address).is_none()
            }
            (Hosts::Any, Hosts::One(name)) => !name.is_localhost(),
            (Hosts::Any, _) => true,
            (_, Hosts::One(host)) => self.covers_host(host),
            (Hosts::Below(ours), Hosts::Below(theirs)) if ours == theirs => true,
            (Hosts::Below(_) | Hosts::Tree(_), Hosts::Below(name) | Hosts::Tree(name)) => {
                self.covers_host(&Host::Name(name.clone()))
            }
            _ => false,
        };
        hosts && self.port.is_none_or(|port| Some(port) == other.port)
    }

    pub fn is_exact(&self) -> bool {
        matches!(self.hosts, Hosts::One(_))
    }

    pub fn is_any_host(&self) -> bool {
        self.hosts == Hosts::Any
    }
}

impl fmt::Display for Host {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Name(name) => f.write_str(&name.0),
            Self::Address(IpAddr::V4(address)) => address.fmt(f),
            Self::Address(IpAddr::V6(address)) => write!(f, "[{address}]"),
        }
    }
}

impl fmt::Display for Destination {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.host, self.port)
    }
}

impl fmt::Display for Pattern {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.hosts {
            Hosts::Any => f.write_str("*"),
            Hosts::One(host) => host.fmt(f),
            Hosts::Below(name) => write!(f, "*.{}", name.0),
            Hosts::Tree(name) => write!(f, "**.{}", name.0),
        }?;
        match self.port {
            Some(port) => write!(f, ":{port}"),
            None => Ok(()),
        }
    }
}
