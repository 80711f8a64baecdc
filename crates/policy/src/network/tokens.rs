//! The tokens from package tools' settings, and the requests that each is supplied for.
//!
//! A token often opens a whole account, and a file may give it for a whole host. So a request gets it only if it has
//! the shape of a download in the registry's protocol.

use std::fmt;
use std::path::PathBuf;

use ringfence_base::url::Url;

use super::requests::segments;
use super::{Destination, Filter};

/// A shorter secret would be found, and masked, in downloads that have nothing to do with it.
const MIN_MASKED_BYTES: usize = 8;
const MAX_HEADER_BYTES: usize = 16 << 10;

const PYTHON_FILES: &[&str] = &[".whl", ".tar.gz", ".tar.bz2", ".tgz", ".zip", ".egg"];
const MAVEN_FILES: &[&str] = &[
    "maven-metadata.xml",
    ".pom",
    ".jar",
    ".war",
    ".ear",
    ".aar",
    ".klib",
    ".module",
    ".zip",
    ".tar.gz",
    ".exe",
];
const MAVEN_CHECKSUMS: &[&str] = &[".md5", ".sha1", ".sha256", ".sha512", ".asc"];
const CONDA_INDEXES: &[&str] = &["repodata", "current_repodata", "channeldata", "notices"];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Protocol {
    Npm,
    Python,
    Conda,
    Maven,
    NuGet,
    Gems,
    Cargo,
    Go,
    Git,
}

/// A header that holds a secret.
#[derive(Clone)]
pub struct Header {
    pub name: String,
    value: String,
    /// The secrets that `value` holds in Base64.
    decoded: Vec<String>,
}

#[derive(Clone, Debug)]
pub struct Token {
    pub to: Destination,
    pub is_secure: bool,
    pub header: Header,
    /// The certificates that the same settings trust.
    pub bundles: Vec<PathBuf>,
    /// The only npm scope that it is for.
    pub(crate) scope: Option<String>,
    protocol: Protocol,
    /// The path beneath which it is supplied.
    root: Vec<String>,
    /// The paths, within `root`, under which packages are listed by name.
    indexes: Vec<Vec<String>>,
}

impl fmt::Debug for Header {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Header")
            .field("name", &self.name)
            .finish_non_exhaustive()
    }
}

impl Header {
    pub(crate) fn new(name: &str, value: String, decoded: Vec<String>) -> Self {
        Self {
            name: name.to_ascii_lowercase(),
            value,
            decoded,
        }
    }

    pub fn expose_value(&self) -> &str {
        &self.value
    }

    /// What must not come back in a response.
    pub fn expose_secrets(&self) -> impl Iterator<Item = &str> {
        // `Bearer TOKEN` is masked by its token alone, if that is long enough.
        let secret = match self.value.rsplit_once(' ') {
            Some((_, token)) if token.len() >= MIN_MASKED_BYTES => token,
            _ => self.value.as_str(),
        };
        let all = [secret]
            .into_iter()
            .chain(self.decoded.iter().map(String::as_str));
        all.filter(|secret| secret.len() >= MIN_MASKED_BYTES)
    }
}

/// The decoded segments of a path, less an empty last one. `None` if servers disagree on what it means.
fn parts(path: &str) -> Option<Vec<String>> {
    let mut parts = segments(path)?;
    parts.pop_if(|last| last.is_empty());
    Some(parts)
}

/// Whether it is `https`, its host and port, and its path.
fn parse_url(url: &str) -> Option<(bool, Destination, Vec<String>)> {
    let url = Url::split(url)?;
    let is_secure = url.scheme.eq_ignore_ascii_case("https");
    if !is_secure && !url.scheme.eq_ignore_ascii_case("http") {
        return None;
    }
    let path = match url.tail {
        "" => "/",
        tail if tail.starts_with('/') => tail,
        _ => return None,
    };
    let to = Destination::parse(url.authority, if is_secure { 443 } else { 80 }).ok()?;
    Some((is_secure, to, parts(path)?))
}

fn ends_in(name: &str, endings: &[&str]) -> bool {
    endings.iter().any(|ending| name.ends_with(ending))
}

/// npm writes `@scope/name` as one segment, with the slash encoded. Returns the path with a plain slash there.
fn with_plain_scope(path: &str) -> String {
    let plain = |part: &str| match part.strip_prefix('@').or_else(|| part.strip_prefix("%40")) {
        Some(name) => format!("@{}", name.replace("%2F", "%2f").replacen("%2f", "/", 1)),
        None => part.to_owned(),
    };
    path.split('/').map(plain).collect::<Vec<_>>().join("/")
}

impl Token {
    /// `None` if `url` names no one server, or the header cannot be sent.
    pub(crate) fn new(protocol: Protocol, url: &str, header: Header) -> Option<Self> {
        let is_printable = header
            .value
            .bytes()
            .all(|byte| byte.is_ascii_graphic() || byte == b' ');
        if !is_printable || !(1..=MAX_HEADER_BYTES).contains(&header.value.len()) {
            return None;
        }
        let (is_secure, to, index) = parse_url(url)?;
        // These registries keep their files beside the index.
        let beside: &[&str] = match protocol {
            Protocol::Python => &["simple", "+simple"],
            Protocol::NuGet => &["index.json"],
            Protocol::Cargo => &["index"],
            _ => &[],
        };
        let mut root = index.clone();
        root.pop_if(|last| beside.contains(&last.as_str()));
        let mut indexes = vec![index];
        if protocol == Protocol::Python {
            indexes.push([&root[..], &["simple".to_owned()]].concat());
        }
        Some(Self {
            to,
            is_secure,
            header,
            bundles: Vec::new(),
            scope: None,
            protocol,
            root,
            indexes,
        })
    }

    /// Notes a registry that the same settings name, if the token covers it.
    pub(crate) fn add_index(&mut self, url: &str) {
        if let Some((is_secure, to, index)) = parse_url(url)
            && self.protocol == Protocol::Npm
            && (is_secure, &to) == (self.is_secure, &self.to)
            && index.starts_with(&self.root)
        {
            self.indexes.push(index);
        }
    }

    /// Whether the request is a download from this token's registry.
    fn is_for(&self, method: &str, path: &str, query: Option<&str>) -> bool {
        let plain = if self.protocol == Protocol::Npm {
            with_plain_scope(path)
        } else {
            path.to_owned()
        };
        // Only a scoped package's name has an encoded slash, so it is recognised at any depth.
        let is_scoped_name = plain.matches('/').count() > path.matches('/').count();
        let Some(path) = parts(&plain).filter(|path| path.starts_with(&self.root)) else {
            return false;
        };
        let below: Vec<&str> = path[self.root.len()..].iter().map(String::as_str).collect();
        if self.protocol == Protocol::Git {
            return matches!(
                (method, &below[..], query),
                ("GET", [.., "info", "refs"], Some("service=git-upload-pack"))
                    | ("POST", [.., "git-upload-pack"], None)
            );
        }
        // Some web frameworks let a query such as `?_method=DELETE` override the method.
        if !matches!(method, "GET" | "HEAD") || query.is_some() {
            return false;
        }
        if self
            .scope
            .as_ref()
            .is_some_and(|scope| !path.contains(scope))
        {
            return false;
        }
        let is_listed = |index: &Vec<String>| {
            let Some(rest) = path.strip_prefix(&index[..]) else {
                return false;
            };
            self.is_listing(&rest.iter().map(String::as_str).collect::<Vec<_>>())
        };
        let is_scoped_package = is_scoped_name
            && matches!(below[..], [.., scope, _] if scope.starts_with('@'))
            && !below.contains(&"-");
        is_scoped_package || self.is_file(&below) || self.indexes.iter().any(is_listed)
    }

    /// Whether `path`, from the root, is a package's file, or a listing that is recognisable at any depth.
    fn is_file(&self, path: &[&str]) -> bool {
        let name = path.last().copied().unwrap_or_default();
        match self.protocol {
            Protocol::Npm => match path {
                // `/-/` starts npm's endpoints for accounts, tokens and teams.
                [.., package, "-", _] | [.., package, "-", _, _] if name.ends_with(".tgz") => {
                    *package != "-"
                }
                _ if path.contains(&"-") => false,
                [.., "download", scope, _, _, _] if scope.starts_with('@') => true,
                _ => name.ends_with(".tgz"),
            },
            Protocol::Python => {
                ends_in(name.strip_suffix(".metadata").unwrap_or(name), PYTHON_FILES)
            }
            Protocol::Conda => {
                ends_in(name, &[".conda", ".tar.bz2"])
                    || CONDA_INDEXES.iter().any(|index| name.starts_with(index))
            }
            Protocol::Maven => {
                let checked = MAVEN_CHECKSUMS
                    .iter()
                    .find_map(|check| name.strip_suffix(check));
                ends_in(checked.unwrap_or(name), MAVEN_FILES)
            }
            Protocol::NuGet => {
                ends_in(name, &[".nupkg", ".nuspec"])
                    || name == "index.json"
                    || (name.ends_with(".json")
                        && name.starts_with(|first: char| first.is_ascii_digit()))
            }
            Protocol::Gems => {
                ends_in(name, &[".gem", ".gemspec.rz", "specs.4.8.gz"])
                    || matches!(path, [.., "versions" | "names"] | [.., "info", _])
            }
            Protocol::Cargo => {
                name.ends_with(".crate") || matches!(path, [.., "crates", _, _, "download"])
            }
            Protocol::Go => matches!(path, [.., "@v", _] | [.., "@latest"] | ["sumdb", ..]),
            Protocol::Git => false,
        }
    }

    /// Whether `path`, from an index, asks about a package.
    fn is_listing(&self, path: &[&str]) -> bool {
        let is_name = |name: &str| name.starts_with(|first: char| first.is_ascii_alphanumeric());
        let is_version =
            |word: &str| word == "latest" || word.starts_with(|first: char| first.is_ascii_digit());
        match (self.protocol, path) {
            (Protocol::Npm | Protocol::Python, [name]) => is_name(name),
            (Protocol::Npm, [first, second]) => {
                first.starts_with('@') || (is_name(first) && is_version(second))
            }
            (Protocol::Npm, [scope, _, version]) => scope.starts_with('@') && is_version(version),
            (Protocol::Python, [])
            | (Protocol::Cargo, ["config.json"] | ["1" | "2", _] | ["3", _, _]) => true,
            (Protocol::Cargo, [first, second, name]) => {
                first.len() == 2 && name.starts_with(&[*first, *second].concat())
            }
            _ => false,
        }
    }
}

impl Filter {
    /// The tokens for a request, one for each header. The longest path wins, and then the one for a scope.
    pub fn tokens_for(
        &self,
        to: &Destination,
        is_secure: bool,
        (method, path, query): (&str, &str, Option<&str>),
    ) -> Vec<&Token> {
        let at_origin = self
            .tokens
            .iter()
            .filter(|token| token.to == *to && token.is_secure == is_secure);
        let mut fitting: Vec<_> = at_origin
            .filter(|token| token.is_for(method, path, query))
            .collect();
        fitting.sort_by_key(|token| {
            (
                &token.header.name,
                std::cmp::Reverse((token.root.len(), token.scope.is_some())),
            )
        });
        fitting.dedup_by_key(|token| token.header.name.clone());
        fitting
    }
}
