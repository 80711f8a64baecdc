//! Puts a real secret in the place of its stand-in.

use std::collections::BTreeMap;
use std::ffi::OsString;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use hyper::header::{HeaderMap, HeaderName, HeaderValue};
use ringfence_base::Error;
use ringfence_policy::Policy;
use ringfence_policy::network::{Credential, Destination, Host, Refusal, WEBSOCKET};
use secrecy::{ExposeSecret, SecretString};

use crate::scrub::{Scrubber, ask_for_whole_text};

struct Held {
    credential: Credential,
    stand_in: String,
    secret: SecretString,
}

pub struct Credentials {
    held: Vec<Held>,
    scrubber: Scrubber,
}

impl Held {
    /// `value` with the secret in it, if it holds the stand-in, plainly or as a Basic password or name.
    fn substitute(&self, value: &HeaderValue) -> Option<HeaderValue> {
        let swap = |text: &str| {
            text.contains(&self.stand_in)
                .then(|| text.replacen(&self.stand_in, self.secret.expose_secret(), 1))
        };
        let text = value.to_str().ok()?;
        let basic = || {
            let (scheme, encoded) = text
                .split_once(' ')
                .filter(|(scheme, _)| scheme.eq_ignore_ascii_case("basic"))?;
            let pair = swap(str::from_utf8(&BASE64_STANDARD.decode(encoded.trim()).ok()?).ok()?)?;
            Some(format!("{scheme} {}", BASE64_STANDARD.encode(pair)))
        };
        let mut value = HeaderValue::try_from(swap(text).or_else(basic)?).ok()?;
        value.set_sensitive(true);
        Some(value)
    }

    fn refuse(&self, why: &str) -> Box<Refusal> {
        let variable = &self.credential.variable;
        Refusal::new(
            "blocked-by-credential-policy",
            format!("the credential {}", variable.value),
            &variable.origin,
            Some(why.to_owned()),
        )
    }
}

impl Credentials {
    pub fn fetch(credentials: &[Credential], policy: &Policy) -> Result<Self, Error> {
        let hold = |credential: &Credential| {
            let variable = &credential.variable;
            let secret = crate::secrets::fetch(&credential.source, policy).map_err(|why| {
                Error::new(format!(
                    "there is no secret for `{}`: {why}",
                    variable.value
                ))
                .at(&variable.origin)
            })?;
            Ok(Held {
                credential: credential.clone(),
                stand_in: format!("ringfence-stand-in-{}", crate::random_hex()?),
                secret,
            })
        };
        let held = credentials
            .iter()
            .map(hold)
            .collect::<Result<Vec<_>, Error>>()?;
        Ok(Self {
            scrubber: Scrubber::new(held.iter().map(|held| held.secret.expose_secret())),
            held,
        })
    }

    pub fn expose_secrets(&self) -> impl Iterator<Item = &str> {
        self.held.iter().map(|held| held.secret.expose_secret())
    }

    /// Sets each stand-in, and drops any other variable that holds one of the secrets.
    pub fn disguise(&self, variables: &mut BTreeMap<OsString, OsString>) {
        variables.retain(|_, value| {
            !self.held.iter().any(|held| {
                value
                    .to_string_lossy()
                    .contains(held.secret.expose_secret())
            })
        });
        variables.extend(self.held.iter().map(|held| {
            (
                held.credential.variable.value.clone().into(),
                held.stand_in.clone().into(),
            )
        }));
    }

    /// Returns what must clean the response. That goes for every response from a credential's host,
    /// since a server may show later what it was sent earlier.
    pub fn insert(
        &self,
        to: &Destination,
        secure: bool,
        (method, path): (&str, &str),
        headers: &mut HeaderMap,
    ) -> Result<Option<&Scrubber>, Box<Refusal>> {
        let mut scrubber = None;
        for held in self.held.iter().filter(|held| held.credential.to == *to) {
            if [WEBSOCKET, "TRACE", "TRACK"]
                .iter()
                .any(|refused| method.eq_ignore_ascii_case(refused))
            {
                return Err(held.refuse("the answer to such a request could carry the secret back"));
            }
            scrubber = Some(&self.scrubber);
            ask_for_whole_text(headers);
            let Ok(name) = HeaderName::try_from(&held.credential.header) else {
                continue;
            };
            let Some(value) = headers.get(&name).and_then(|value| held.substitute(value)) else {
                continue;
            };
            let paths = &held.credential.paths;
            if !(paths.is_empty() || paths.iter().any(|pattern| pattern.matches(path))) {
                return Err(held.refuse("it is not for this path"));
            }
            if !(secure
                || to.host.is_localhost()
                || matches!(to.host, Host::Address(address) if address.is_loopback()))
            {
                return Err(held.refuse("it is sent only over TLS"));
            }
            headers.insert(name, value);
        }
        Ok(scrubber)
    }
}
