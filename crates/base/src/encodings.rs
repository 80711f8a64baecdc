//! The one list of the forms in which a secret is recognised, for every search for a known secret.

use std::cmp::Reverse;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

use base64::Engine;
use base64::prelude::{BASE64_STANDARD_NO_PAD, BASE64_URL_SAFE_NO_PAD};

use crate::text::{escaped, hex};

/// The punctuation that a URL encoder leaves as it is. Encoders differ, so each set is tried.
const KEPT_IN_URLS: [&[u8]; 4] = [b"-._~", b"-._~/", b"-._*", b"-._~!*'()"];
/// The punctuation that the JSON encoders of Go, Gson and .NET write as `\u00XX`.
const ESCAPED_IN_JSON: [&[u8]; 3] = [b"<>&", b"<>&='", b"<>&'+`"];

/// The secret as it is, in hexadecimal, in URLs and forms, in JSON strings, in Base64,
/// and as Ringfence's own messages escape and quote it.
///
/// None is empty or repeated, and all are UTF-8 if the secret is. The longest come first, so that a caller who
/// replaces them in turn does not break up a long one by replacing a part of it.
pub fn of_secret(secret: &[u8]) -> Vec<Vec<u8>> {
    let mut encodings = vec![secret.to_vec()];
    encodings.extend(in_hexadecimal(secret));
    encodings.extend(in_urls(secret));
    encodings.extend(in_json(secret));
    encodings.extend(in_base64(secret));
    encodings.extend(in_messages(secret));
    encodings.retain(|encoding| !encoding.is_empty());
    encodings.sort_unstable_by(|a, b| (Reverse(a.len()), a).cmp(&(Reverse(b.len()), b)));
    encodings.dedup();
    encodings
}

fn in_hexadecimal(secret: &[u8]) -> [Vec<u8>; 2] {
    let lower = hex(secret);
    [lower.to_ascii_uppercase().into(), lower.into()]
}

fn in_urls(secret: &[u8]) -> Vec<Vec<u8>> {
    // An HTML form writes a space as `+`.
    let mut encodings = vec![replace_byte(secret, b' ', b"+")];
    for kept in KEPT_IN_URLS {
        let is_escaped = |byte: u8| !byte.is_ascii_alphanumeric() && !kept.contains(&byte);
        encodings.extend(hex_escaped(secret, "%", is_escaped));
        for form in hex_escaped(secret, "%", |byte| byte != b' ' && is_escaped(byte)) {
            encodings.push(replace_byte(&form, b' ', b"+"));
        }
    }
    encodings
}

fn in_json(secret: &[u8]) -> Vec<Vec<u8>> {
    let minimal = replace_byte(&replace_byte(secret, b'\\', br"\\"), b'"', br#"\""#);
    let mut encodings = vec![replace_byte(&minimal, b'/', br"\/")];
    for punctuation in ESCAPED_IN_JSON {
        encodings.extend(hex_escaped(&minimal, r"\u00", |byte| {
            punctuation.contains(&byte)
        }));
    }
    encodings.push(minimal);
    encodings
}

/// Base64 encodes three bytes at a time, so the result depends on where in such a group the secret starts.
fn in_base64(secret: &[u8]) -> Vec<Vec<u8>> {
    let mut encodings = Vec::new();
    for engine in [&BASE64_STANDARD_NO_PAD, &BASE64_URL_SAFE_NO_PAD] {
        for offset in 0..3 {
            // With `offset` other bytes before the secret: every character to which only the secret contributes.
            let encoded = engine.encode([&[0, 0][..offset], secret].concat());
            let own_characters = (offset * 8).div_ceil(6)..(offset + secret.len()) * 8 / 6;
            encodings.push(encoded.get(own_characters).unwrap_or_default().into());

            // Only the whole groups, which also match a copy that lacks a byte or two at either end.
            let rest = secret.get(offset..).unwrap_or_default();
            encodings.push(engine.encode(&rest[..rest.len() / 3 * 3]).into());
        }
    }
    encodings
}

/// As [`escaped`] writes it, and as `text::quoted` writes it between `$'` and `'`.
fn in_messages(secret: &[u8]) -> [Vec<u8>; 2] {
    let text = escaped(OsStr::from_bytes(secret));
    [text.replace('\'', r"\'").into(), text.into()]
}

fn replace_byte(bytes: &[u8], old: u8, new: &[u8]) -> Vec<u8> {
    let pieces: Vec<_> = bytes.split(|&byte| byte == old).collect();
    pieces.join(new)
}

/// Writes the chosen bytes as `prefix` and two hexadecimal digits, once in upper case and once in lower case.
fn hex_escaped(bytes: &[u8], prefix: &str, is_chosen: impl Fn(u8) -> bool) -> [Vec<u8>; 2] {
    [b"0123456789ABCDEF", b"0123456789abcdef"].map(|digits| {
        let mut encoded = Vec::with_capacity(bytes.len());
        for &byte in bytes {
            if is_chosen(byte) {
                encoded.extend_from_slice(prefix.as_bytes());
                encoded.push(digits[usize::from(byte >> 4)]);
                encoded.push(digits[usize::from(byte & 0xf)]);
            } else {
                encoded.push(byte);
            }
        }
        encoded
    })
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn assert_listed(secret: &str, expected: &[&str]) {
        let encodings = of_secret(secret.as_bytes());
        for text in expected {
            assert!(encodings.contains(&text.as_bytes().to_vec()), "{text}");
        }
    }

    #[test]
    fn lists_the_secret_and_its_hexadecimal() {
        // A test password such as `Postgres` must not make an everyday word a secret.
        assert!(!of_secret(b"Postgres").contains(&b"postgres".to_vec()));
        assert_listed("Made-Up", &["Made-Up", "4d6164652d5570", "4D6164652D5570"]);
    }

    #[test]
    fn lists_what_url_encoders_write() {
        assert_listed(
            "a b/~*!",
            &[
                "a%20b%2F~%2A%21",
                "a+b%2f~%2a%21",
                "a%20b/~%2A%21",
                "a+b%2F%7E*%21",
                "a%20b%2F~*!",
                "a+b/~*!",
            ],
        );
        assert_listed("é", &["%C3%A9"]);
    }

    #[test]
    fn lists_what_json_encoders_write() {
        assert_listed(r#"a"\/"#, &[r#"a\"\\/"#, r#"a\"\\\/"#]);
        assert_listed("<=+", &[r"\u003c=+", r"\u003c\u003d+", r"\u003C=\u002B"]);
    }

    #[test]
    fn lists_what_messages_show() {
        assert_listed("it's\n\\", &[r"it's\x0a\\", r"it\'s\x0a\\"]);
    }

    #[test]
    fn lists_base64_with_and_without_the_partial_group() {
        assert_listed(
            "made-up?",
            &["bWFkZS11cD", "bWFkZS11", "ZGUtdXA/", "ZGUtdXA_"],
        );
    }

    #[test]
    fn an_empty_secret_has_no_encoding() {
        assert!(of_secret(b"").is_empty());
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

        #[test]
        fn base64_is_found_between_any_neighbours(
            secret in prop::collection::vec(any::<u8>(), 8..40),
            before in prop::collection::vec(any::<u8>(), 0..6),
            after in prop::collection::vec(any::<u8>(), 0..6),
        ) {
            let encodings = of_secret(&secret);
            for engine in [&BASE64_STANDARD_NO_PAD, &BASE64_URL_SAFE_NO_PAD] {
                let text = engine.encode([&before[..], &secret, &after].concat());
                let occurs = |encoding: &Vec<u8>| text.as_bytes().windows(encoding.len()).any(|part| part == encoding);
                prop_assert!(encodings.iter().any(occurs));
            }
        }

        #[test]
        fn the_encodings_of_text_are_text_and_the_longest_come_first(secret in ".{0,20}") {
            let encodings = of_secret(secret.as_bytes());
            prop_assert!(encodings.iter().all(|encoding| !encoding.is_empty() && str::from_utf8(encoding).is_ok()));
            prop_assert!(encodings.is_sorted_by(|a, b| a.len() >= b.len() && a != b));
        }
    }
}
