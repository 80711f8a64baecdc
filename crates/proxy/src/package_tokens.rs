//! Adds the tokens from package tools' settings, such as `~/.npmrc`, to downloads. The command sees only a copy of
//! those settings, with a placeholder for each token.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use hyper::header::{self, HeaderMap, HeaderName, HeaderValue};
use ringfence_policy::network::Token;
use ringfence_policy::settings::PLACEHOLDER;

use crate::credentials::Credentials;
use crate::scrub::{Scrubber, request_uncompressed_whole_body};

/// Whether a header holds the placeholder, plainly or as a Basic password.
fn is_placeholder(value: &HeaderValue) -> bool {
    let last = value
        .as_bytes()
        .rsplit(|&byte| byte == b' ')
        .next()
        .unwrap_or_default();
    let ends_in_placeholder = |text: &[u8]| text.ends_with(PLACEHOLDER.as_bytes());
    ends_in_placeholder(last)
        || BASE64_STANDARD
            .decode(last)
            .is_ok_and(|pair| ends_in_placeholder(&pair))
}

/// Adds each token, unless the client has sent a credential of its own in that header. If any was added, returns
/// the scrubber for the response. That masks `credentials` too, since a host may have both.
pub fn add_to_request(
    tokens: &[&Token],
    credentials: &Credentials,
    headers: &mut HeaderMap,
) -> Option<Scrubber> {
    let mut secrets = Vec::new();
    let mut was_added = false;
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
            was_added = true;
        }
    }
    if !was_added {
        return None;
    }
    request_uncompressed_whole_body(headers);
    Some(Scrubber::new(
        secrets.into_iter().chain(credentials.expose_secrets()),
    ))
}

/// Edits the headers of the response to a request that had a token.
pub fn remove_session_headers(headers: &mut HeaderMap) {
    // A session that the token opened could do all that the token can.
    for name in [
        header::SET_COOKIE,
        header::AUTHORIZATION,
        HeaderName::from_static("x-auth-token"),
    ] {
        headers.remove(name);
    }
    // The proxy removes `Range` from such requests, so the client must not be told that ranges work.
    headers.remove(header::ACCEPT_RANGES);
}
