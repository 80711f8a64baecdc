//! Looks for secrets' values in what set-up has left. It catches accidents, not a set-up that means to hide one.

use std::fs::{self, File};
use std::io::{self, Read};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use memchr::memmem::Finder;
use ringfence_base::{encodings, url};
use rustix::fs::FileType;

use crate::clone::files::attributes;

/// Anything shorter would turn up by chance.
pub const MIN_BYTES: usize = 8;
const MIN_TOKEN_BYTES: usize = 20;
const MAX_PARTS: usize = 64;
const CHUNK_BYTES: u64 = 1 << 20;
/// How many bytes of a file one byte of a needle may take: six for `\u0041`, and more if lines are wrapped.
const MAX_GROWTH: usize = 8;

#[derive(Clone, Default)]
pub struct Scanner {
    /// Each encoding that is looked for, with the name of its secret.
    needles: Vec<(Finder<'static>, String)>,
}

/// `bytes` without white space and NULs, which wrapped lines, a hex dump or UTF-16 would put inside a secret.
fn without_spacing(bytes: &[u8]) -> Vec<u8> {
    let mut bytes = bytes.to_vec();
    bytes.retain(|byte| !matches!(byte, 0 | b'\t' | b'\n' | b'\r' | b' '));
    bytes
}

fn parse_hex(digits: &[u8]) -> Option<u32> {
    let mut number = 0;
    for &digit in digits {
        number = number * 16 + char::from(digit).to_digit(16)?;
    }
    Some(number)
}

/// The code that the escape at the start of `text` stands for, and the escape's length.
fn parse_escape(text: &[u8]) -> Option<(u32, usize)> {
    const ENTITIES: [(&str, u8); 6] = [
        ("&amp;", b'&'),
        ("&lt;", b'<'),
        ("&gt;", b'>'),
        ("&quot;", b'"'),
        ("&apos;", b'\''),
        ("&#39;", b'\''),
    ];
    match text {
        [b'%', ..] => Some((parse_hex(text.get(1..3)?)?, 3)),
        [b'\\', b'x', ..] => Some((parse_hex(text.get(2..4)?)?, 4)),
        [b'\\', b'u', ..] => Some((parse_hex(text.get(2..6)?)?, 6)),
        // Any white space will do, since the search leaves it out.
        [b'\\', b'n' | b'r' | b't', ..] => Some((b' '.into(), 2)),
        [b'\\', b'b', ..] => Some((0x08, 2)),
        [b'\\', b'f', ..] => Some((0x0c, 2)),
        [b'\\', next, ..] => Some(((*next).into(), 2)),
        _ => {
            let (entity, byte) = ENTITIES
                .iter()
                .find(|(entity, _)| text.starts_with(entity.as_bytes()))?;
            Some(((*byte).into(), entity.len()))
        }
    }
}

/// Undoes one level of the escapes that start with `mark`: those of URLs, of JSON and shells, or of XML.
fn unescaped(mut rest: &[u8], mark: u8) -> Vec<u8> {
    let mut plain = Vec::with_capacity(rest.len());
    while let Some(at) = memchr::memchr(mark, rest) {
        plain.extend_from_slice(&rest[..at]);
        rest = &rest[at..];
        let (code, length) = parse_escape(rest).unwrap_or((mark.into(), 1));
        match char::from_u32(code) {
            // Only `\u` names a character. The other escapes name a byte.
            Some(c) if rest.starts_with(b"\\u") => {
                plain.extend_from_slice(c.encode_utf8(&mut [0; 4]).as_bytes())
            }
            _ => plain.push(code as u8),
        }
        rest = &rest[length..];
    }
    plain.extend_from_slice(rest);
    plain
}

/// The passwords and what looks like a token in a larger secret, such as a configuration file or a URL.
fn parts(value: &[u8]) -> impl Iterator<Item = &[u8]> {
    let passwords = url::find_user_info(value, |byte| byte.is_ascii_whitespace())
        .filter_map(|info| Some(&value[info.password?]));
    let words = value.split(|byte| !byte.is_ascii_alphanumeric() && !b"+_-".contains(byte));
    let tokens = words.filter(|word| {
        word.len() >= MIN_TOKEN_BYTES
            && word.iter().any(u8::is_ascii_digit)
            && word.iter().any(u8::is_ascii_alphabetic)
    });
    passwords
        .chain(tokens)
        .filter(|part| without_spacing(part).len() >= MIN_BYTES)
        .take(MAX_PARTS)
}

impl Scanner {
    /// Adds a secret, and with `with_parts` also the passwords and tokens in it. Returns false, and adds nothing, if
    /// `value` is too short to look for.
    pub fn add(&mut self, name: &str, value: &[u8], with_parts: bool) -> bool {
        if without_spacing(value).len() < MIN_BYTES {
            return false;
        }
        if with_parts {
            for part in parts(value) {
                self.add_encodings(name, part);
            }
        }
        self.add_encodings(name, value);
        true
    }

    fn add_encodings(&mut self, name: &str, value: &[u8]) {
        for encoding in encodings::of_secret(value) {
            let needle = without_spacing(&encoding);
            if !self
                .needles
                .iter()
                .any(|(known, _)| known.needle() == needle)
            {
                self.needles
                    .push((Finder::new(&needle).into_owned(), name.to_owned()));
            }
        }
    }

    pub fn is_empty(&self) -> bool {
        self.needles.is_empty()
    }

    /// The name of a secret that `bytes` holds.
    pub fn find(&self, bytes: &[u8]) -> Option<&str> {
        if self.is_empty() {
            return None;
        }
        if let Some(name) = self.find_needle(bytes) {
            return Some(name);
        }
        for mark in *b"%\\&" {
            if memchr::memchr(mark, bytes).is_some()
                && let Some(name) = self.find_needle(&unescaped(bytes, mark))
            {
                return Some(name);
            }
        }
        None
    }

    fn find_needle(&self, bytes: &[u8]) -> Option<&str> {
        let bytes = without_spacing(bytes);
        let (_, name) = self
            .needles
            .iter()
            .find(|(needle, _)| needle.find(&bytes).is_some())?;
        Some(name)
    }

    fn find_in_stream(&self, mut reader: impl Read) -> io::Result<Option<&str>> {
        // The end of each chunk is searched again with the next, since a secret may straddle the two.
        let longest = self
            .needles
            .iter()
            .map(|(needle, _)| needle.needle().len())
            .max();
        let overlap = MAX_GROWTH * longest.unwrap_or(0);
        let mut window = Vec::new();
        while (&mut reader).take(CHUNK_BYTES).read_to_end(&mut window)? > 0 {
            if let Some(name) = self.find(&window) {
                return Ok(Some(name));
            }
            window.drain(..window.len().saturating_sub(overlap));
        }
        Ok(None)
    }

    /// Looks at a file's attributes, and at its content or its target.
    pub fn find_at(&self, path: &Path, kind: FileType) -> io::Result<Option<&str>> {
        let attributes = attributes(path)?;
        let in_attributes = attributes
            .iter()
            .find_map(|(name, value)| self.find(name.as_bytes()).or(self.find(value)));
        let in_content = match kind {
            FileType::RegularFile => self.find_in_stream(File::open(path)?)?,
            FileType::Symlink => self.find(fs::read_link(path)?.as_os_str().as_bytes()),
            _ => None,
        };
        Ok(in_attributes.or(in_content))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const VALUE: &str = "made up/é?>~\"&secret";

    fn scanner(value: &str) -> Scanner {
        let mut scanner = Scanner::default();
        assert!(scanner.add("T", value.as_bytes(), true));
        scanner
    }

    #[test]
    fn finds_what_other_programs_encode() {
        let script = r#"
import base64, html, json, sys, urllib.parse as url
def forms(v):
    b = v.encode()
    yield from [b, b.hex().encode(), b.hex(" ").upper().encode(), repr(b).encode()]
    yield from (f(v).encode() for f in [json.dumps, url.quote, url.quote_plus, html.escape])
    for before in [b"", b"a", b"ab", b"x" * 50]:
        for after in [b"", b"\xff", b"\0\0"]:
            for f in [base64.b64encode, base64.urlsafe_b64encode, base64.encodebytes]:
                yield f(before + b + after)
                yield url.quote(f(before + b + after)).encode()
for form in forms(sys.argv[1]):
    print(form.hex())
"#;
        for (value, expected) in [(VALUE, Some("T")), (&VALUE.replace("up", "UP"), None)] {
            let output = std::process::Command::new("python3")
                .args(["-c", script, value])
                .output()
                .unwrap();
            let lines = String::from_utf8(output.stdout).unwrap();
            assert_eq!(lines.lines().count(), 80);
            for line in lines.lines() {
                let form: Vec<u8> = line
                    .as_bytes()
                    .chunks(2)
                    .map(|pair| parse_hex(pair).unwrap() as u8)
                    .collect();
                assert_eq!(
                    scanner(VALUE).find(&form),
                    expected,
                    "{}",
                    String::from_utf8_lossy(&form)
                );
            }
        }
    }

    #[test]
    fn finds_one_that_straddles_two_reads() {
        let wide: Vec<u8> = "made-up-secret"
            .bytes()
            .flat_map(|byte| [byte, 0])
            .collect();
        for before in [1, 14, 27] {
            let stream = io::repeat(b'x').take(CHUNK_BYTES - before).chain(&wide[..]);
            assert_eq!(
                scanner("made-up-secret").find_in_stream(stream).unwrap(),
                Some("T")
            );
        }
    }

    #[test]
    fn finds_the_tokens_in_a_file_and_not_its_other_words() {
        let scanner = scanner(
            "registry=https://me:password@packages-01.example.com/\n_authToken=madeup0123456789abcdefgh",
        );
        for (text, expected) in [
            ("password", true),
            ("madeup0123456789abcdefgh", true),
            ("packages-01.example.com", false),
        ] {
            assert_eq!(scanner.find(text.as_bytes()).is_some(), expected, "{text}");
        }
        for cut in ["%", "%4", "\\", "\\u12", "\\ud800", "\\x", "&am"] {
            assert_eq!(scanner.find(cut.as_bytes()), None);
        }
    }
}
