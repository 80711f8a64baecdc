//! Finds the registry that each secret is for. One that the user's own files tie to no URL makes no token.

use std::path::PathBuf;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use ringfence_base::url;

use super::Findings;
use super::names::bundler_host;
use crate::network::{Header, Protocol, Token};

/// Of one tool's secrets, only so many are looked at.
const MAX_SECRETS: usize = 256;
/// In lower case, the keys that name the certificates of a private registry.
const BUNDLE_KEYS: &[&str] = &[
    "cafile",
    "cainfo",
    "cert",
    "httpscafilepath",
    "sslcainfo",
    "ssl_verify",
    "ssl_ca_cert",
    "bundle_ssl_ca_cert",
];
/// The keys that name a registry of npm's kind.
const REGISTRY_KEYS: &[&str] = &["registry", "npmRegistryServer", "url"];

struct Login {
    url: String,
    /// The only npm scope that it is for.
    scope: Option<String>,
    header: Header,
}

fn login(url: &str, header: Header) -> Option<Login> {
    Some(Login {
        url: url.to_owned(),
        scope: None,
        header,
    })
}

fn basic(user: &str, password: &str) -> Header {
    let encoded = BASE64_STANDARD.encode(format!("{user}:{password}"));
    let secret = if password.is_empty() { user } else { password };
    Header::new(
        "Authorization",
        format!("Basic {encoded}"),
        vec![secret.to_owned(), format!("{user}:{password}")],
    )
}

fn basic_pair(pair: &str) -> Header {
    let (user, password) = pair.split_once(':').unwrap_or((pair, ""));
    basic(user, password)
}

fn bearer(token: &str) -> Header {
    Header::new("Authorization", format!("Bearer {token}"), Vec::new())
}

fn from_base64(text: &str) -> Option<String> {
    String::from_utf8(BASE64_STANDARD.decode(text).ok()?).ok()
}

pub(crate) fn tokens(protocol: Protocol, findings: &Findings) -> Vec<Token> {
    let mut logins = Vec::new();
    for (url, user, password) in findings.urls.iter().take(MAX_SECRETS) {
        logins.extend(login(url, basic(user, password)));
    }
    for (keys, secret) in findings.secrets.iter().take(MAX_SECRETS) {
        let keys: Vec<&str> = keys.iter().map(String::as_str).collect();
        match protocol {
            Protocol::Npm => logins.extend(findings.npm(&keys, secret)),
            Protocol::Python => logins.extend(findings.python(&keys, secret)),
            Protocol::Maven => logins.extend(findings.maven(&keys, secret).unwrap_or_default()),
            Protocol::NuGet => logins.extend(findings.nuget(&keys, secret)),
            Protocol::Gems => logins.extend(bundler(&keys, secret)),
            Protocol::Cargo => logins.extend(findings.cargo(&keys, secret)),
            Protocol::Git => logins.extend(git(&keys, secret)),
            Protocol::Conda | Protocol::Go => {}
        }
    }
    if logins.is_empty() {
        return Vec::new();
    }
    let bundles: Vec<PathBuf> = findings.values_of(BUNDLE_KEYS).map(PathBuf::from).collect();
    let registries: Vec<&str> = findings.values_of(REGISTRY_KEYS).collect();
    let mut tokens = Vec::new();
    for Login { url, scope, header } in logins.into_iter().take(MAX_SECRETS) {
        if let Some(mut token) = Token::new(protocol, &url, header) {
            token.scope = scope;
            token.bundles.clone_from(&bundles);
            for registry in &registries {
                token.add_index(registry);
            }
            tokens.push(token);
        }
    }
    tokens
}

impl Findings {
    fn get(&self, table: &[&str], name: &str) -> Option<&str> {
        let keys: Vec<String> = table
            .iter()
            .chain([&name])
            .map(|key| (*key).to_owned())
            .collect();
        self.settings.get(&keys).map(String::as_str)
    }

    /// The values of the keys that end in one of `names`.
    fn values_of(&self, names: &'static [&str]) -> impl Iterator<Item = &str> {
        let is_named = |key: &str| {
            let name = key.rsplit(':').next().unwrap_or(key);
            names.iter().any(|known| known.eq_ignore_ascii_case(name))
        };
        let named = self
            .settings
            .iter()
            .filter(move |(keys, _)| keys.last().is_some_and(|key| is_named(key)));
        named.map(|(_, value)| value.as_str()).take(MAX_SECRETS)
    }

    /// npm leaves the scheme out of its keys. It is `http` only if the file names a registry there that way.
    fn with_scheme(&self, registry_url: &str) -> String {
        let Some(rest) = registry_url.strip_prefix("//") else {
            return registry_url.to_owned();
        };
        let authority = |url: &str| url.split('/').next().unwrap_or(url).to_ascii_lowercase();
        let is_named = |scheme: &str| {
            let mut urls = self
                .values_of(REGISTRY_KEYS)
                .filter_map(|url| url.strip_prefix(scheme));
            urls.any(|url| authority(url) == authority(rest))
        };
        format!(
            "{}:{registry_url}",
            if is_named("http://") && !is_named("https://") {
                "http"
            } else {
                "https"
            }
        )
    }

    fn npm(&self, keys: &[&str], secret: &str) -> Option<Login> {
        let (&name, table) = keys.split_last()?;
        let (url, scope) = match table {
            [] if name.contains('_') => return self.npmrc(name, secret),
            [] => (self.get(&[], "npmRegistryServer")?, None),
            ["npmRegistries", url] => (*url, None),
            ["npmScopes", scope] => (
                self.get(table, "npmRegistryServer")
                    .or(self.get(&[], "npmRegistryServer"))?,
                Some(*scope),
            ),
            ["_auth", url, scope] => (*url, Some(*scope)),
            ["install", "registry"] => (self.get(table, "url")?, None),
            ["install", "scopes", scope] => (self.get(table, "url")?, Some(*scope)),
            _ => return None,
        };
        let header = match name {
            "npmAuthToken" | "authToken" | "token" => bearer(secret),
            "npmAuthIdent" if secret.contains(':') => basic_pair(secret),
            "npmAuthIdent" => basic_pair(&from_base64(secret)?),
            "password" => basic(self.get(table, "username")?, secret),
            _ => return None,
        };
        let scope = scope
            .map(|scope| scope.trim_start_matches('@'))
            .filter(|scope| !scope.is_empty());
        Some(Login {
            url: self.with_scheme(url),
            scope: scope.map(|scope| format!("@{scope}")),
            header,
        })
    }

    /// `//example.com/path/:_authToken`, which pnpm lets name a scope too, or a bare `_authToken`.
    fn npmrc(&self, key: &str, secret: &str) -> Option<Login> {
        let (start, name) = key.split_at(key.rfind(':').map_or(0, |colon| colon + 1));
        let header = match name {
            "_authToken" => bearer(secret),
            "_auth" => basic_pair(&from_base64(secret)?),
            "_password" => basic(
                self.get(&[], &format!("{start}username"))?,
                &from_base64(secret)?,
            ),
            _ => return None,
        };
        let Some(registry_url) = start.strip_suffix(':') else {
            return login(self.get(&[], "registry")?, header);
        };
        let (registry_url, scope) = match registry_url.split_once(":@") {
            Some((registry_url, scope)) => (registry_url, Some(format!("@{scope}"))),
            None => (registry_url, None),
        };
        Some(Login {
            url: self.with_scheme(registry_url),
            scope,
            header,
        })
    }

    fn python(&self, keys: &[&str], secret: &str) -> Option<Login> {
        let (&"password", table) = keys.split_last()? else {
            return None;
        };
        let url = match table {
            ["http-basic", name] => self.get(&["repositories", name], "url")?,
            _ => self.get(table, "url")?,
        };
        login(url, basic(self.get(table, "username")?, secret))
    }

    /// A server's credentials are for each mirror and repository that has its id.
    fn maven(&self, keys: &[&str], secret: &str) -> Option<Vec<Login>> {
        let [_, "servers", _, rest @ ..] = keys else {
            return None;
        };
        let server = &keys[..3];
        let header = match rest {
            // In braces, it is encrypted with a key that Ringfence does not read.
            ["password"] if secret.starts_with('{') && secret.ends_with('}') => return None,
            ["password"] => basic(self.get(server, "username")?, secret),
            ["configuration", "httpHeaders", _, "value"] => {
                Header::new(self.get(&keys[..6], "name")?, secret.to_owned(), Vec::new())
            }
            _ => return None,
        };
        let id = self.get(server, "id")?;
        let mut logins = Vec::new();
        for (keys, _) in self
            .settings
            .iter()
            .filter(|(_, value)| *value == id)
            .take(MAX_SECRETS)
        {
            let keys: Vec<&str> = keys.iter().map(String::as_str).collect();
            if let [table @ .., "id"] = &keys[..] {
                logins.extend(
                    self.get(table, "url")
                        .and_then(|url| login(url, header.clone())),
                );
            }
        }
        Some(logins)
    }

    fn nuget(&self, keys: &[&str], secret: &str) -> Option<Login> {
        let [top, "packageSourceCredentials", source, name] = keys else {
            return None;
        };
        if !name.eq_ignore_ascii_case("ClearTextPassword") {
            return None;
        }
        let user = ["Username", "UserName", "username"]
            .into_iter()
            .find_map(|name| self.get(&keys[..3], name))?;
        login(
            self.get(&[top, "packageSources"], &source.replace("_x0020_", " "))?,
            basic(user, secret),
        )
    }

    fn cargo(&self, keys: &[&str], secret: &str) -> Option<Login> {
        let ["registries", _, "token"] = keys else {
            return None;
        };
        let url = self.get(&keys[..2], "index")?.strip_prefix("sparse+")?;
        login(
            url,
            Header::new("Authorization", secret.to_owned(), Vec::new()),
        )
    }
}

fn bundler(keys: &[&str], secret: &str) -> Option<Login> {
    let host = bundler_host(keys.last()?, secret)?;
    let pair = percent_encoding::percent_decode_str(secret)
        .decode_utf8()
        .ok()?;
    login(
        &if url::occurs_in(&host) {
            host
        } else {
            format!("https://{host}")
        },
        basic_pair(&pair),
    )
}

fn git(keys: &[&str], secret: &str) -> Option<Login> {
    let ["http", url, "extraheader"] = keys else {
        return None;
    };
    let (name, value) = secret.split_once(':')?;
    let pair = value.split_ascii_whitespace().last().and_then(from_base64);
    let password = pair
        .as_ref()
        .and_then(|pair| Some(pair.split_once(':')?.1.to_owned()));
    login(
        url,
        Header::new(
            name.trim_ascii(),
            value.trim_ascii().to_owned(),
            password.into_iter().collect(),
        ),
    )
}
