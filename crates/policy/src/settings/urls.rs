//! Takes the credentials out of the URLs in a text.

use ringfence_base::url::{SCHEME_SEPARATOR, UserInfo};

use crate::assignments::{Syntax, holds_secret};

/// What a URL had before its `@`, still encoded.
pub(super) struct UrlLogin {
    /// Without the credentials.
    pub url: String,
    pub user: String,
    pub password: Option<String>,
}

pub(crate) fn without_credentials(text: &str) -> String {
    strip(text).0
}

/// Whether a URL in `text` has something generated in the place of a user's name.
pub(crate) fn has_token_for_user(text: &str) -> bool {
    text.contains('@')
        && strip(text)
            .1
            .iter()
            .any(|login| super::names::is_random(&login.user))
}

/// `text` without the credentials in its URLs, and the logins that were taken out.
pub(super) fn strip(text: &str) -> (String, Vec<UrlLogin>) {
    let mut pieces = text.split(SCHEME_SEPARATOR);
    let mut stripped = pieces.next().unwrap_or_default().to_owned();
    let mut found = Vec::new();
    for piece in pieces {
        let scheme = ["https", "http"]
            .into_iter()
            .find(|scheme| ends_with_ignoring_case(&stripped, scheme));
        let (word, rest) = piece.split_at(
            piece
                .find(|letter: char| letter.is_ascii_whitespace())
                .unwrap_or(piece.len()),
        );
        // In `ssh://git@example.com` the name is no secret. Over HTTP it may well be a token.
        let (login, address) = match split_login(word) {
            Some((login, address)) if scheme.is_some() || login.contains(':') => {
                (Some(login), address)
            }
            _ => (None, word),
        };
        // Go separates its proxies with these.
        let (address, others) =
            address.split_at(address.find([',', '|', '"', '\'']).unwrap_or(address.len()));
        let address = without_tokens(address);
        if let Some(login) = login {
            let (user, password) = match login.split_once(':') {
                Some((user, password)) => (user, Some(password.to_owned())),
                None => (login, None),
            };
            let url = format!("{}://{address}", scheme.unwrap_or_default());
            found.push(UrlLogin {
                url,
                user: user.to_owned(),
                password,
            });
        }
        stripped.extend([SCHEME_SEPARATOR, &address, others, rest]);
    }
    (stripped, found)
}

fn ends_with_ignoring_case(text: &str, ending: &str) -> bool {
    let tail = text
        .as_bytes()
        .get(text.len().saturating_sub(ending.len())..);
    tail.is_some_and(|tail| tail.eq_ignore_ascii_case(ending.as_bytes()))
}

/// Splits what follows `://` at the `@` that ends the credentials.
fn split_login(word: &str) -> Option<(&str, &str)> {
    let at = match UserInfo::at(word.as_bytes(), 0, |byte| byte.is_ascii_whitespace()) {
        Some(user_info) => user_info.span.end,
        None if has_invalid_port(word) => word.rfind('@')?,
        None => return None,
    };
    Some((&word[..at], &word[at + 1..]))
}

/// In `user:pass/word@host`, the slash ends the authority early, and the start of the password
/// stands where a port would.
fn has_invalid_port(word: &str) -> bool {
    let authority = word.split('/').next().unwrap_or(word);
    let after_ipv6_address = authority.rsplit(']').next().unwrap_or(authority);
    match after_ipv6_address.split_once(':') {
        Some((_, port)) => port.parse::<u16>().is_err(),
        None => false,
    }
}

/// Leaves out conda's `/t/TOKEN`, and a query that holds a secret.
fn without_tokens(address: &str) -> String {
    let address = match address.find('?') {
        Some(at) if holds_secret(&address[at..], Syntax::Value) => &address[..at],
        _ => address,
    };
    match address.split_once("/t/") {
        Some((before, after)) => {
            let (token, rest) = after.split_at(after.find('/').unwrap_or(after.len()));
            if token.len() >= 16 {
                format!("{before}{rest}")
            } else {
                address.to_owned()
            }
        }
        None => address.to_owned(),
    }
}
