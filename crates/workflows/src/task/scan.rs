//! Looks for secrets' values in what set-up has left. It catches accidents, not a set-up that means to hide one.

use std::fs::{self, File};
use std::io::{self, Read};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use base64::Engine;
use base64::engine::general_purpose::{STANDARD_NO_PAD, URL_SAFE_NO_PAD};
use memchr::memmem::Finder;
use rustix::fs::FileType;

use crate::clone::files::attributes;

/// Anything shorter would turn up by chance.
pub const LEAST_BYTES: usize = 8;
const LEAST_PART_BYTES: usize = 20;
const MAX_PARTS: usize = 64;
const CHUNK: u64 = 1 << 20;
/// `\u0041` is the longest spelling of a byte, and lines may be wrapped.
const MAX_GROWTH: usize = 8;

#[derive(Clone, Default)]
pub struct Scanner {
    /// Each with the secret's name.
    needles: Vec<(Finder<'static>, String)>,
}

/// Without what wrapping lines, spacing out a dump or UTF-16 would put in between.
fn squeezed(bytes: &[u8]) -> Vec<u8> {
    let mut bytes = bytes.to_vec();
    bytes.retain(|byte| !matches!(byte, 0 | b'\t' | b'\n' | b'\r' | b' '));
    bytes
}

fn number(digits: &[u8]) -> Option<u32> {
    digits.iter().try_fold(0, |sum, &digit| {
        Some(sum * 16 + char::from(digit).to_digit(16)?)
    })
}

/// Undoes one level of the escapes that start with `mark`: those of URLs, of JSON and shells, or of XML.
fn unescaped(mut rest: &[u8], mark: u8) -> Vec<u8> {
    const ENTITIES: [(&str, u8); 6] = [
        ("&amp;", b'&'),
        ("&lt;", b'<'),
        ("&gt;", b'>'),
        ("&quot;", b'"'),
        ("&apos;", b'\''),
        ("&#39;", b'\''),
    ];
    let mut plain = Vec::with_capacity(rest.len());
    while let Some(at) = memchr::memchr(mark, rest) {
        plain.extend_from_slice(&rest[..at]);
        rest = &rest[at..];
        let code = |from, to| rest.get(from..to).and_then(number).map(|code| (code, to));
        let found = match rest {
            [b'%', ..] => code(1, 3),
            [b'\\', b'x', ..] => code(2, 4),
            [b'\\', b'u', ..] => code(2, 6),
            [b'\\', b'n' | b'r' | b't', ..] => Some((b' '.into(), 2)),
            [b'\\', b'b', ..] => Some((8, 2)),
            [b'\\', b'f', ..] => Some((12, 2)),
            [b'\\', next, ..] => Some(((*next).into(), 2)),
            _ => (ENTITIES
                .iter()
                .find(|(name, _)| rest.starts_with(name.as_bytes())))
            .map(|(name, byte)| ((*byte).into(), name.len())),
        };
        let (code, length) = found.unwrap_or((mark.into(), 1));
        match char::from_u32(code).filter(|_| rest.starts_with(b"\\u")) {
            Some(c) => plain.extend_from_slice(c.encode_utf8(&mut [0; 4]).as_bytes()),
            None => plain.push(code as u8),
        }
        rest = &rest[length..];
    }
    [&plain, rest].concat()
}

fn spellings(value: &[u8]) -> Vec<Vec<u8>> {
    let hex = ringfence_base::text::hex(value);
    let in_form = value
        .iter()
        .map(|&byte| if byte == b' ' { b'+' } else { byte })
        .collect();
    let mut all = vec![
        value.to_vec(),
        in_form,
        hex.to_uppercase().into(),
        hex.into(),
    ];
    for (engine, shift) in [STANDARD_NO_PAD, URL_SAFE_NO_PAD]
        .iter()
        .flat_map(|engine| [0, 1, 2].map(|shift| (engine, shift)))
    {
        // Only the characters to which no neighbouring byte contributes.
        let text = engine.encode([&[0, 0][..shift], value].concat());
        all.push(text.as_bytes()[(shift * 8).div_ceil(6)..(shift + value.len()) * 8 / 6].to_vec());
    }
    all
}

/// What looks like a token in a larger secret, such as a configuration file or a URL.
fn parts(value: &[u8]) -> impl Iterator<Item = &[u8]> {
    let words = value
        .split(|byte| !byte.is_ascii_alphanumeric() && !b"+_-".contains(byte))
        .filter(|word| {
            word.len() >= LEAST_PART_BYTES
                && word.iter().any(u8::is_ascii_digit)
                && word.iter().any(u8::is_ascii_alphabetic)
        });
    let passwords = memchr::memmem::find_iter(value, "://").filter_map(|at| {
        let authority = value[at + 3..]
            .split(|&byte| byte == b'/' || byte.is_ascii_whitespace())
            .next()?;
        let user = &authority[..memchr::memrchr(b'@', authority)?];
        Some(&user[memchr::memchr(b':', user)? + 1..])
    });
    passwords
        .chain(words)
        .filter(|part| squeezed(part).len() >= LEAST_BYTES)
        .take(MAX_PARTS)
}

impl Scanner {
    /// Returns whether `value` is long enough.
    pub fn add(&mut self, name: &str, value: &[u8], with_parts: bool) -> bool {
        if squeezed(value).len() < LEAST_BYTES {
            return false;
        }
        for needle in parts(value)
            .filter(|_| with_parts)
            .chain([value])
            .flat_map(spellings)
        {
            let needle = squeezed(&needle);
            if !self
                .needles
                .iter()
                .any(|(known, _)| known.needle() == needle)
            {
                self.needles
                    .push((Finder::new(&needle).into_owned(), name.to_owned()));
            }
        }
        true
    }

    pub fn is_empty(&self) -> bool {
        self.needles.is_empty()
    }

    /// The name of a secret that `bytes` holds.
    pub fn find(&self, bytes: &[u8]) -> Option<&str> {
        let search = |bytes: &[u8]| {
            let bytes = squeezed(bytes);
            self.needles
                .iter()
                .find(|(needle, _)| needle.find(&bytes).is_some())
                .map(|(_, name)| name.as_str())
        };
        let mut marks = b"%\\&"
            .iter()
            .filter(|&&mark| memchr::memchr(mark, bytes).is_some());
        (!self.is_empty()).then(|| {
            search(bytes).or_else(|| marks.find_map(|&mark| search(&unescaped(bytes, mark))))
        })?
    }

    fn find_in_stream(&self, mut reader: impl Read) -> io::Result<Option<&str>> {
        let overlap = MAX_GROWTH
            * self
                .needles
                .iter()
                .map(|(needle, _)| needle.needle().len())
                .max()
                .unwrap_or(0);
        let mut window = Vec::new();
        while (&mut reader).take(CHUNK).read_to_end(&mut window)? > 0 {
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
        let labelled = attributes
            .iter()
            .find_map(|(name, value)| self.find(name.as_bytes()).or(self.find(value)));
        Ok(labelled.or(match kind {
            FileType::RegularFile => self.find_in_stream(File::open(path)?)?,
            FileType::Symlink => self.find(fs::read_link(path)?.as_os_str().as_bytes()),
            _ => None,
        }))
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
                    .map(|pair| number(pair).unwrap() as u8)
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
            let stream = io::repeat(b'x').take(CHUNK - before).chain(&wide[..]);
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
