//! Shows untrusted text without letting it act on a terminal or a shell.

use std::ffi::{OsStr, OsString};
use std::fmt::Write;
use std::os::unix::ffi::OsStringExt;

/// Control characters, and those that reorder or hide text.
pub fn is_unsafe(c: char) -> bool {
    c.is_control()
        || matches!(c, '\u{ad}' | '\u{61c}' | '\u{180e}' | '\u{200b}'..='\u{200f}' | '\u{2028}'..='\u{202e}')
        || matches!(c, '\u{2060}'..='\u{206f}' | '\u{feff}' | '\u{fff9}'..='\u{fffb}' | '\u{e0000}'..='\u{e007f}')
}

/// Some editors start a UTF-8 file with a byte-order mark.
pub fn without_bom(bytes: &[u8]) -> &[u8] {
    bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(bytes)
}

/// One printable line. Unsafe characters and invalid UTF-8 become `\xNN` and a backslash is doubled,
/// so the original bytes can be recovered.
pub fn escaped(text: impl AsRef<OsStr>) -> String {
    let mut out = String::new();
    let hex = |out: &mut String, bytes: &[u8]| {
        for byte in bytes {
            let _ = write!(out, "\\x{byte:02x}");
        }
    };
    for chunk in text.as_ref().as_encoded_bytes().utf8_chunks() {
        for c in chunk.valid().chars() {
            match c {
                '\\' => out.push_str("\\\\"),
                _ if is_unsafe(c) => hex(&mut out, c.encode_utf8(&mut [0; 4]).as_bytes()),
                _ => out.push(c),
            }
        }
        hex(&mut out, chunk.invalid());
    }
    out
}

/// The inverse of [`escaped`].
pub fn unescaped(text: &str) -> Option<OsString> {
    let mut rest = text.bytes();
    let mut bytes = Vec::new();
    while let Some(byte) = rest.next() {
        if byte != b'\\' {
            bytes.push(byte);
            continue;
        }
        match rest.next()? {
            b'\\' => bytes.push(b'\\'),
            b'x' => {
                let high = char::from(rest.next()?).to_digit(16)?;
                let low = char::from(rest.next()?).to_digit(16)?;
                bytes.push((high * 16 + low) as u8);
            }
            _ => return None,
        }
    }
    Some(OsString::from_vec(bytes))
}

/// For `#[serde(with)]`: a path as escaped text, so that it need not be UTF-8.
pub mod lossless {
    use std::path::{Path, PathBuf};

    use serde::{Deserialize, Deserializer, Serializer, de};

    pub fn serialize<S: Serializer>(path: &Path, to: S) -> Result<S::Ok, S::Error> {
        to.serialize_str(&super::escaped(path))
    }

    pub fn deserialize<'a, D: Deserializer<'a>>(from: D) -> Result<PathBuf, D::Error> {
        let path = super::unescaped(&String::deserialize(from)?);
        path.map(Into::into)
            .ok_or_else(|| de::Error::custom("a path has a stray backslash"))
    }
}

/// One word of a script for any POSIX shell. It is not for display: control characters stay as they are.
pub fn shell_word(text: &str) -> String {
    format!("'{}'", text.replace('\'', r"'\''"))
}

/// One shell word that means exactly `text`, for flags that a user may paste.
pub fn quoted(text: impl AsRef<OsStr>) -> String {
    let text = escaped(text);
    if !text.is_empty()
        && text
            .chars()
            .all(|c| c.is_ascii_alphanumeric() || "/._-+:,@=%".contains(c))
    {
        text
    } else if text.contains(['\\', '\'']) {
        format!("$'{}'", text.replace('\'', "\\'"))
    } else {
        shell_word(&text)
    }
}

/// The candidate that `word` is most likely a misspelling of.
pub fn nearest<'a>(word: &str, candidates: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let plain = |word: &str| word.to_lowercase().replace(['-', '_', ' '], "");
    let word = plain(word);
    let tolerance = if word.len() > 5 { 2 } else { 1 };
    let mut close = Vec::new();
    for candidate in candidates {
        let other = plain(candidate);
        // The lengths are compared first, since the distance takes quadratic time.
        if other.len().abs_diff(word.len()) > tolerance {
            continue;
        }
        let distance = strsim::osa_distance(&word, &other);
        if distance <= tolerance {
            close.push((distance, candidate));
        }
    }
    let (_, candidate) = close.into_iter().min()?;
    Some(candidate)
}

/// Help for a word that is not one of `choices`.
pub fn suggestion(word: &str, choices: &[&str]) -> String {
    match nearest(word, choices.iter().copied()) {
        Some(choice) => format!("did you mean `{}`?", escaped(choice)),
        None => format!("expected one of `{}`", escaped(choices.join("`, `"))),
    }
}

pub fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}

#[cfg(test)]
mod tests {
    use std::os::unix::ffi::OsStrExt;

    use super::*;

    #[test]
    fn escapes_what_a_terminal_would_obey() {
        let text = OsStr::from_bytes(b"a\x1b[2J\n\xff\\\xe2\x80\xae\xc3\xa9");
        assert_eq!(escaped(text), r"a\x1b[2J\x0a\xff\\\xe2\x80\xaeé");
        assert_eq!(unescaped(&escaped(text)).as_deref(), Some(text));
    }

    #[test]
    fn bash_reads_a_quoted_word_back_unchanged() {
        for word in [
            &b"plain/path"[..],
            b"a b",
            b"it's $(x) `y`",
            b"\n\xff\\x41",
            b"~",
            b"*",
            b"",
        ] {
            let script = format!("printf %s {}", quoted(OsStr::from_bytes(word)));
            let output = std::process::Command::new("bash")
                .args(["-c", &script])
                .output()
                .unwrap();
            assert_eq!(output.stdout, word, "{script}");
        }
    }
}
