//! Tells a secret by the key that it has, or by its shape.

use ringfence_base::secret_names::Words;
use ringfence_base::secret_names::in_settings::{
    DESCRIPTIVE_ENDINGS, ENDINGS, IDENTIFIER_ENDINGS, KEY_STEMS, PLAIN_VALUES, STEMS, TABLES,
    URL_STEMS, WHOLE_WORDS,
};
use ringfence_base::url;

use crate::network::Protocol;

/// Bundler's settings for one gem or command, such as `build.NAME`. Its other keys with a dot are hosts.
const BUNDLER_GROUPS: &[&str] = &["build", "gem", "local", "override"];

/// `keys` leads from the top of the file to `value`. A part that starts with `#` is a place in a list.
pub(super) fn is_secret(protocol: Protocol, keys: &[String], value: &str) -> bool {
    if PLAIN_VALUES.contains(value) {
        return false;
    }
    let mut named = keys
        .iter()
        .rev()
        .map(|key| without_index(key))
        .filter(|key| !key.is_empty());
    let key = named.next().unwrap_or_default();
    let parent = named.next().unwrap_or_default();
    let tables = || keys.iter().rev().skip(1);
    let is_header_value =
        key == "value" && tables().any(|table| table.eq_ignore_ascii_case("httpHeaders"));
    if is_header_value || tables().any(|table| TABLES.contains(table)) {
        return true;
    }
    if protocol == Protocol::Gems && bundler_host(key, value).is_some() {
        return true;
    }
    // Git's `signingkey` names a public key, and an alias may have any name.
    if (protocol == Protocol::Git && key == "signingkey") || parent == "alias" {
        return false;
    }
    // npm puts a registry before the name.
    let name = if key == "value" {
        parent
    } else {
        key.rsplit(':').next().unwrap_or(key)
    };
    let letters = letters_of(name);
    if value.starts_with("https://") || value.starts_with("http://") {
        return URL_STEMS.any(|stem| letters.contains(stem));
    }
    if ends_in(&letters, &DESCRIPTIVE_ENDINGS) || (letters.ends_with("key") && is_path(value)) {
        return false;
    }
    STEMS.any(|stem| letters.contains(stem))
        || KEY_STEMS.any(|stem| letters.contains(stem))
        || ends_in(&letters, &ENDINGS)
        || words_of(name).iter().any(|word| WHOLE_WORDS.contains(word))
        || (is_random(value) && !is_path(value) && !ends_in(&letters, &IDENTIFIER_ENDINGS))
}

/// A key without the number that tells it from an earlier one of its name.
pub(super) fn without_index(key: &str) -> &str {
    match key.rsplit_once('#') {
        Some((name, number)) if number.bytes().all(|byte| byte.is_ascii_digit()) => name,
        _ => key,
    }
}

pub(super) fn mentions_secret(comment: &str) -> bool {
    let letters = letters_of(comment);
    STEMS.any(|stem| letters.contains(stem))
        || comment
            .split(|letter: char| !is_token_letter(letter))
            .any(is_random)
}

/// The host or URL that a key of Bundler's stands for, if its value is the password for that.
pub(super) fn bundler_host(key: &str, value: &str) -> Option<String> {
    let name = key
        .strip_prefix("BUNDLE_")?
        .replace("___", "-")
        .replace("__", ".")
        .to_ascii_lowercase();
    let is_host = match name.split_once('.') {
        Some(("mirror", _)) => !url::occurs_in(value) && value.parse::<f32>().is_err(),
        Some((group, rest)) => !BUNDLER_GROUPS.contains(&group) || rest.contains('.'),
        // Lists of groups have colons too.
        None => {
            value.contains(':')
                && !value.contains('/')
                && !name.starts_with("with")
                && name != "only"
        }
    };
    if is_host { Some(name) } else { None }
}

/// Whether `value` looks generated: a UUID, or a long word with a run of mixed letters and digits.
pub(super) fn is_random(value: &str) -> bool {
    if value.len() < 20 || !value.chars().all(is_token_letter) {
        return false;
    }
    let is_mixed = |run: &str| {
        run.len() >= 12
            && run.bytes().any(|byte| byte.is_ascii_digit())
            && run.bytes().any(|byte| byte.is_ascii_alphabetic())
    };
    value.split('-').map(str::len).eq([8, 4, 4, 4, 12])
        || value.split(['-', '_', '/', '+', '=']).any(is_mixed)
}

fn is_token_letter(letter: char) -> bool {
    letter.is_ascii_alphanumeric() || "-_/+=".contains(letter)
}

fn is_path(value: &str) -> bool {
    let top = value
        .strip_prefix('/')
        .and_then(|path| path.split_once('/'));
    value.starts_with("~/")
        || top.is_some_and(|(top, _)| {
            top == "Users" || top.bytes().all(|byte| byte.is_ascii_lowercase())
        })
}

fn ends_in(letters: &str, endings: &Words) -> bool {
    endings.any(|ending| letters.ends_with(ending))
}

fn letters_of(text: &str) -> String {
    text.chars()
        .filter(char::is_ascii_alphabetic)
        .map(|letter| letter.to_ascii_lowercase())
        .collect()
}

/// Splits at punctuation, and where camel case starts a word.
fn words_of(name: &str) -> Vec<String> {
    let mut words = Vec::<String>::new();
    let mut previous = ' ';
    for letter in name.chars() {
        if letter.is_ascii_alphabetic() {
            let is_start = !previous.is_ascii_alphabetic()
                || (previous.is_ascii_lowercase() && letter.is_ascii_uppercase());
            match words.last_mut() {
                Some(word) if !is_start => word.push(letter.to_ascii_lowercase()),
                _ => words.push(letter.to_ascii_lowercase().into()),
            }
        }
        previous = letter;
    }
    words
}
