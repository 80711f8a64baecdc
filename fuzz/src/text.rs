//! What may reach a terminal.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

use ringfence_base::Error;
use ringfence_base::text::{escaped, quoted, unescaped};

/// Controls, line separators, marks of direction, and what has no width.
fn is_control_or_hidden(c: char) -> bool {
    matches!(c as u32, 0..0x20 | 0x7f..0xa0 | 0xad | 0x61c | 0x180e | 0x200b..=0x200f | 0x2028..=0x202e)
        || matches!(c as u32, 0x2060..=0x206f | 0xfeff | 0xfff9..=0xfffb | 0xe0000..=0xe007f)
}

#[track_caller]
pub fn assert_one_line(text: &str) {
    assert!(!text.contains(is_control_or_hidden), "{text:?}");
}

#[track_caller]
pub fn assert_printable(text: &str) {
    text.split('\n').for_each(assert_one_line);
}

#[track_caller]
pub fn assert_showable(error: &Error) {
    assert_one_line(error.message());
    assert_printable(&error.to_string());
}

/// The value of `word`, if a shell takes it as one word and expands nothing.
fn unquoted(word: &str) -> Option<Vec<u8>> {
    if let Some(inner) = word.strip_prefix("$'") {
        let parts = inner
            .strip_suffix('\'')?
            .split(r"\\")
            .map(|part| part.replace(r"\'", r"\x27"));
        let inner = parts.collect::<Vec<_>>().join(r"\\");
        if inner.contains('\'') {
            return None;
        }
        return Some(unescaped(&inner)?.into_encoded_bytes());
    }
    if let Some(inner) = word.strip_prefix('\'') {
        let inner = inner.strip_suffix('\'')?;
        if inner.contains('\'') {
            return None;
        }
        return Some(inner.into());
    }
    if word.is_empty() || word.contains(|c| " !\"#$&'()*;<>?[\\]^`{|}~".contains(c)) {
        return None;
    }
    Some(word.into())
}

pub fn escape(input: &[u8]) {
    let text = OsStr::from_bytes(input);
    assert_one_line(&escaped(text));
    assert_eq!(unescaped(&escaped(text)).as_deref(), Some(text));
    assert_one_line(&quoted(text));
    assert_eq!(unquoted(&quoted(text)).as_deref(), Some(input));
    if let Some(value) = unescaped(&text.to_string_lossy()) {
        assert_eq!(unescaped(&escaped(&value)), Some(value));
    }
}
