//! Decides where requests go and what they carry, before any is sent.

use std::net::IpAddr;

use ringfence_base::Error;
use secrecy::ExposeSecret;
use ureq::http::{HeaderMap, HeaderValue, Uri};

use crate::{Api, Settings};

const MAX_KEY_BYTES: usize = 8 << 10;

pub(crate) struct Endpoint {
    pub uri: Uri,
    pub headers: HeaderMap,
    pub is_loopback: bool,
}

impl Endpoint {
    pub fn new(settings: &Settings) -> Result<Self, Error> {
        // The URL is not quoted: a bad one may hold a password.
        let bad_url = || {
            Error::new("the reviewer's `base_url` is not a plain http or https URL")
                .help("write it like https://example.com/v1, with no user name, query or fragment")
        };
        let url = format!(
            "{}{}",
            settings.base_url.trim_end_matches('/'),
            settings.api.path()
        );
        let uri: Uri = url.parse().map_err(|_| bad_url())?;
        let authority = uri.authority().ok_or_else(bad_url)?;
        let host = authority.host();
        let has_valid_port = authority.as_str() == host || authority.port_u16().is_some();
        if !matches!(uri.scheme_str(), Some("http" | "https"))
            || host.is_empty()
            || !has_valid_port
            || url.contains(['?', '#'])
            || authority.as_str().contains('@')
        {
            return Err(bad_url());
        }
        let is_loopback = host.eq_ignore_ascii_case("localhost")
            || host
                .trim_matches(['[', ']'])
                .parse()
                .is_ok_and(|ip: IpAddr| ip.to_canonical().is_loopback());
        if settings.key.is_some() && uri.scheme_str() == Some("http") && !is_loopback {
            return Err(
                Error::new("the reviewer's key would cross the network unencrypted")
                    .help("use an https `base_url`, or a server on loopback"),
            );
        }
        Ok(Self {
            uri,
            headers: headers(settings)?,
            is_loopback,
        })
    }
}

fn headers(settings: &Settings) -> Result<HeaderMap, Error> {
    let mut headers = HeaderMap::new();
    headers.insert("content-type", HeaderValue::from_static("application/json"));
    let (name, scheme) = if settings.api == Api::Messages {
        headers.insert("anthropic-version", HeaderValue::from_static("2023-06-01"));
        ("x-api-key", "")
    } else {
        ("authorization", "Bearer ")
    };
    if let Some(key) = settings.key.as_ref().map(ExposeSecret::expose_secret) {
        let bad_key = || {
            Error::new(
                "the reviewer's key is empty, over 8 KiB, or not printable ASCII without spaces",
            )
        };
        if !(1..=MAX_KEY_BYTES).contains(&key.len())
            || !key.bytes().all(|byte| byte.is_ascii_graphic())
        {
            return Err(bad_key());
        }
        let mut value = HeaderValue::try_from(format!("{scheme}{key}")).map_err(|_| bad_key())?;
        value.set_sensitive(true);
        headers.insert(name, value);
    }
    Ok(headers)
}
