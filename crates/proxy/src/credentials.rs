//! Credentials that the command uses without seeing them. It gets a random stand-in, and the proxy replaces that
//! with the secret in requests to the credential's host.

use std::collections::BTreeMap;
use std::ffi::OsString;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use hyper::header::{HeaderMap, HeaderName, HeaderValue};
use ringfence_base::{Error, random};
use ringfence_policy::Policy;
use ringfence_policy::network::{Credential, Host, Refusal, RefusalCode, WEBSOCKET};
use secrecy::{ExposeSecret, SecretString};

use crate::dial::Scheme;
use crate::forward::RequestTarget;
use crate::scrub::{Scrubber, request_uncompressed_whole_body};

struct LoadedCredential {
    credential: Credential,
    stand_in: String,
    secret: SecretString,
}

pub struct Credentials {
    loaded: Vec<LoadedCredential>,
    scrubber: Scrubber,
}

impl LoadedCredential {
    fn fetch(credential: &Credential, policy: &Policy) -> Result<Self, Error> {
        let variable = &credential.variable;
        let secret = crate::secrets::fetch(&credential.source, policy).map_err(|why| {
            Error::new(format!(
                "there is no secret for `{}`: {why}",
                variable.value
            ))
            .at(&variable.origin)
        })?;
        Ok(Self {
            credential: credential.clone(),
            stand_in: format!("ringfence-stand-in-{}", random::token()),
            secret,
        })
    }

    /// `value` with the secret in it, if it holds the stand-in, plainly or as a Basic password or name.
    fn substitute(&self, value: &HeaderValue) -> Option<HeaderValue> {
        let text = value.to_str().ok()?;
        let substituted = self
            .substitute_in_text(text)
            .or_else(|| self.substitute_in_basic(text))?;
        let mut value = HeaderValue::try_from(substituted).ok()?;
        value.set_sensitive(true);
        Some(value)
    }

    fn substitute_in_text(&self, text: &str) -> Option<String> {
        let (before, after) = text.split_once(&self.stand_in)?;
        Some([before, self.secret.expose_secret(), after].concat())
    }

    fn substitute_in_basic(&self, text: &str) -> Option<String> {
        let (scheme, encoded) = text.split_once(' ')?;
        if !scheme.eq_ignore_ascii_case("basic") {
            return None;
        }
        let decoded = BASE64_STANDARD.decode(encoded.trim()).ok()?;
        let substituted = self.substitute_in_text(str::from_utf8(&decoded).ok()?)?;
        Some(format!("{scheme} {}", BASE64_STANDARD.encode(substituted)))
    }

    fn refuse(&self, why: &str) -> Box<Refusal> {
        let variable = &self.credential.variable;
        Refusal::new(
            RefusalCode::CredentialPolicy,
            format!("the credential {}", variable.value),
            &variable.origin,
            Some(why.to_owned()),
        )
    }
}

impl Credentials {
    pub fn fetch(credentials: &[Credential], policy: &Policy) -> Result<Self, Error> {
        let mut loaded = Vec::new();
        for credential in credentials {
            loaded.push(LoadedCredential::fetch(credential, policy)?);
        }
        let scrubber = Scrubber::new(loaded.iter().map(|loaded| loaded.secret.expose_secret()));
        Ok(Self { loaded, scrubber })
    }

    pub fn expose_secrets(&self) -> impl Iterator<Item = &str> {
        self.loaded
            .iter()
            .map(|loaded| loaded.secret.expose_secret())
    }

    /// Sets each stand-in, and drops any other variable that holds one of the secrets.
    pub fn replace_with_stand_ins(&self, variables: &mut BTreeMap<OsString, OsString>) {
        for secret in self.expose_secrets() {
            variables.retain(|_, value| !value.to_string_lossy().contains(secret));
        }
        for loaded in &self.loaded {
            let name = &loaded.credential.variable.value;
            variables.insert(name.into(), loaded.stand_in.clone().into());
        }
    }

    /// Replaces the stand-ins in a request's headers, and returns the scrubber for its response. Every response
    /// from a credential's host is scrubbed, since a server may show later what it was sent earlier.
    pub fn insert(
        &self,
        target: &RequestTarget<'_>,
        headers: &mut HeaderMap,
    ) -> Result<Option<&Scrubber>, Box<Refusal>> {
        let mut scrubber = None;
        for loaded in &self.loaded {
            let credential = &loaded.credential;
            if credential.to != *target.to {
                continue;
            }
            // `TRACE` and `TRACK` echo the request, and the frames of a WebSocket are not scrubbed.
            if [WEBSOCKET, "TRACE", "TRACK"]
                .iter()
                .any(|method| target.method.eq_ignore_ascii_case(method))
            {
                return Err(
                    loaded.refuse("the answer to such a request could carry the secret back")
                );
            }
            scrubber = Some(&self.scrubber);
            request_uncompressed_whole_body(headers);
            let Ok(name) = HeaderName::try_from(&credential.header) else {
                continue;
            };
            let Some(value) = headers
                .get(&name)
                .and_then(|value| loaded.substitute(value))
            else {
                continue;
            };
            let paths = &credential.paths;
            if !paths.is_empty() && !paths.iter().any(|pattern| pattern.matches(target.path)) {
                return Err(loaded.refuse("it is not for this path"));
            }
            if target.scheme != Scheme::Https && !is_loopback(&target.to.host) {
                return Err(loaded.refuse("it is sent only over TLS"));
            }
            headers.insert(name, value);
        }
        Ok(scrubber)
    }
}

fn is_loopback(host: &Host) -> bool {
    host.is_localhost() || matches!(host, Host::Address(address) if address.is_loopback())
}
