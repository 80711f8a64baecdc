//! Adds the tokens from package tools' settings to downloads.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use hyper::header::{self, HeaderMap, HeaderName, HeaderValue};
use ringfence_policy::network::Token;
use ringfence_policy::settings::PLACEHOLDER;

use crate::credentials::Credentials;
use crate::scrub::{Scrubber, ask_for_whole_text};

/// Whether a client has sent, plainly or as a Basic password, what its copy has in the place of the secret.
fn is_placeholder(value: &HeaderValue) -> bool {
    let last = value
        .as_bytes()
        .rsplit(|&byte| byte == b' ')
        .next()
        .unwrap_or_default();
    let is_it = |text: &[u8]| text.ends_with(PLACEHOLDER.as_bytes());
    is_it(last) || BASE64_STANDARD.decode(last).is_ok_and(|pair| is_it(&pair))
}

/// A client that signs in by itself is left to. If a token was added, returns what must clean the response. That
/// knows the credentials too, since a host may have both.
pub fn supply(
    tokens: &[&Token],
    credentials: &Credentials,
    headers: &mut HeaderMap,
) -> Option<Scrubber> {
    let mut secrets = Vec::new();
    let mut is_supplied = false;
    for Token { header, .. } in tokens {
        let (Ok(name), Ok(mut value)) = (
            HeaderName::try_from(&header.name),
            HeaderValue::try_from(header.expose_value()),
        ) else {
            continue;
        };
        if headers.get(&name).is_none_or(is_placeholder) {
            value.set_sensitive(true);
            headers.insert(name, value);
            secrets.extend(header.expose_secrets());
            is_supplied = true;
        }
    }
    if !is_supplied {
        return None;
    }
    ask_for_whole_text(headers);
    Some(Scrubber::new(
        secrets.into_iter().chain(credentials.expose_secrets()),
    ))
}

/// Edits the headers of the response to a request that had a token.
pub fn withhold_session(headers: &mut HeaderMap) {
    // A session that the token opened could do all that the token can.
    for name in [
        header::SET_COOKIE,
        header::AUTHORIZATION,
        HeaderName::from_static("x-auth-token"),
    ] {
        headers.remove(name);
    }
    // A request for a range would get the whole.
    headers.remove(header::ACCEPT_RANGES);
}
