//! Splits URLs without validating, decoding or normalising them.
//!
//! A conforming parser does not fit: the URLs come from settings files with `${VARIABLE}` in them,
//! from git's addresses and from free text, and the callers need the original bytes. Whoever
//! connects to a host must validate it.

use std::ops::Range;

pub const SCHEME_SEPARATOR: &str = "://";

/// `SCHEME://AUTHORITY` and what follows, as slices of the text.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Url<'a> {
    /// All that precedes the first `://`.
    pub scheme: &'a str,
    /// `[USER[:PASSWORD]@]HOST[:PORT]`.
    pub authority: &'a str,
    /// The path, query and fragment. It is empty, or starts with `/`, `?` or `#`.
    pub tail: &'a str,
}

impl<'a> Url<'a> {
    /// `None` if `text` has no `://`.
    pub fn split(text: &'a str) -> Option<Self> {
        let (scheme, rest) = text.split_once(SCHEME_SEPARATOR)?;
        Some(Self::after_scheme(scheme, rest))
    }

    /// A text without `://` starts with its authority, and has an empty scheme.
    pub fn split_with_optional_scheme(text: &'a str) -> Self {
        Self::split(text).unwrap_or_else(|| Self::after_scheme("", text))
    }

    fn after_scheme(scheme: &'a str, rest: &'a str) -> Self {
        let end = rest.find(['/', '?', '#']).unwrap_or(rest.len());
        let (authority, tail) = rest.split_at(end);
        Self {
            scheme,
            authority,
            tail,
        }
    }

    pub fn host_and_port(&self) -> &'a str {
        without_user_info(self.authority)
    }

    /// The path without the query and fragment, or `/` if there is none.
    pub fn path(&self) -> &'a str {
        match self.tail.split(['?', '#']).next() {
            None | Some("") => "/",
            Some(path) => path,
        }
    }
}

/// Whether there is a URL anywhere in `text`.
pub fn occurs_in(text: &str) -> bool {
    text.contains(SCHEME_SEPARATOR)
}

/// The host and port of an authority.
pub fn without_user_info(authority: &str) -> &str {
    match authority.rsplit_once('@') {
        Some((_, host_and_port)) => host_and_port,
        None => authority,
    }
}

/// Where in a text the `USER[:PASSWORD]` of a URL is, still percent-encoded.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct UserInfo {
    /// All of it. The `@` is the byte at its end.
    pub span: Range<usize>,
    /// What follows its first colon, which may be nothing.
    pub password: Option<Range<usize>>,
}

impl UserInfo {
    /// The user information of the authority that starts at `start`. The authority ends at a `/`, or
    /// at a byte for which `ends_url` holds.
    pub fn at(text: &[u8], start: usize, ends_url: impl Fn(u8) -> bool) -> Option<Self> {
        let authority = text
            .get(start..)?
            .split(|&byte| byte == b'/' || ends_url(byte))
            .next()?;
        // A password may hold an `@` that should have been encoded, so the last one counts.
        let length = authority.iter().rposition(|&byte| byte == b'@')?;
        let colon = authority[..length].iter().position(|&byte| byte == b':');
        let end = start + length;
        Some(Self {
            span: start..end,
            password: colon.map(|colon| start + colon + 1..end),
        })
    }
}

/// The user information of each URL in free text, in linear time. What ends a URL depends on the
/// kind of text, so the caller says it with `ends_url`.
pub fn find_user_info(
    text: &[u8],
    ends_url: impl Fn(u8) -> bool,
) -> impl Iterator<Item = UserInfo> {
    text.windows(SCHEME_SEPARATOR.len())
        .enumerate()
        .filter(|(_, window)| *window == SCHEME_SEPARATOR.as_bytes())
        .filter_map(move |(at, _)| UserInfo::at(text, at + SCHEME_SEPARATOR.len(), &ends_url))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn splits_without_changing_the_text() {
        for (text, scheme, host, path) in [
            ("HTTPS://Example.com", "HTTPS", "Example.com", "/"),
            (
                "http://a:b@c@[::1]:80/x/../y?z",
                "http",
                "[::1]:80",
                "/x/../y",
            ),
            ("https://${HOST}/${PATH}", "https", "${HOST}", "/${PATH}"),
            (
                "https://example.com#@example.org/a",
                "https",
                "example.com",
                "/",
            ),
            ("file:///srv/a", "file", "", "/srv/a"),
            ("example.com:1/a", "", "example.com:1", "/a"),
        ] {
            let url = Url::split_with_optional_scheme(text);
            assert_eq!(
                (url.scheme, url.host_and_port(), url.path()),
                (scheme, host, path)
            );
        }
        assert_eq!(Url::split("git@example.com:a/b"), None);
    }

    #[test]
    fn finds_the_user_information_of_each_url() {
        let text =
            "a://me:p@ss@example.com b://example.com/x:y@z c://é@h d://h me:x@h e://:@h f://";
        let found: Vec<_> = find_user_info(text.as_bytes(), |byte| byte == b' ')
            .map(|info| (&text[info.span], info.password.map(|span| &text[span])))
            .collect();
        assert_eq!(
            found,
            [("me:p@ss", Some("p@ss")), ("é", None), (":", Some(""))]
        );
    }
}
