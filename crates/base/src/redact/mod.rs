//! Takes secrets out of text that is to be stored, or shown to a reviewing model.
//!
//! Whoever wrote the text may disguise a command as a secret to hide it from a reviewer. So a guess never
//! covers white space, a quote or a shell operator, and the part of a secret after one stays visible.
//! A guess can still cover one word that is no secret, and a reader must treat the mark as unknown.
//! Only known values are always removed whole. Time is linear in the text, for each known value.

use std::ops::Range;

use crate::secret_names::in_text::{
    DESCRIPTIVE_ENDINGS, ENDINGS, KEY_KINDS, PARAMETERS, PLAIN_VALUES, WHOLE_WORDS,
};
use crate::url;

/// A shorter value would turn up by chance in ordinary text.
const MIN_KNOWN_BYTES: usize = 8;
const MARK: &str = "[redacted]";
const MAX_USER_NAME: usize = 128;

const AUTH_SCHEMES: &[&str] = &[
    "bearer",
    "basic",
    "token",
    "negotiate",
    "ntlm",
    "apikey",
    "bot",
];

const TOKEN_PREFIXES: &[&str] = &[
    "sk-",
    "sk_live_",
    "sk_test_",
    "rk_live_",
    "whsec_",
    "ghp_",
    "gho_",
    "ghu_",
    "ghs_",
    "ghr_",
    "github_pat_",
    "glpat-",
    "xoxa-",
    "xoxb-",
    "xoxp-",
    "xoxs-",
    "xapp-",
    "AKIA",
    "ASIA",
    "AIza",
    "npm_",
    "pypi-",
    "hf_",
    "dckr_pat_",
    "dop_v1_",
    "shpat_",
];

/// Hides the secrets that it was given, and what looks like a secret.
#[derive(Clone, Default)]
pub struct Redactor(Vec<String>);

impl Redactor {
    /// `known` are values that must never appear. Those under 8 bytes are ignored: they would match anywhere.
    pub fn new(known: impl IntoIterator<Item = String>) -> Self {
        Self(
            known
                .into_iter()
                .filter(|value| value.len() >= MIN_KNOWN_BYTES)
                .collect(),
        )
    }

    /// Also hides each of the [encodings](crate::encodings::of_secret) of the `known` values.
    pub fn with_encodings(known: impl IntoIterator<Item = String>) -> Self {
        // A short value is dropped first, since its hexadecimal could be long enough to pass.
        let encodings = Self::new(known)
            .0
            .into_iter()
            .flat_map(|value| crate::encodings::of_secret(value.as_bytes()));
        Self::new(encodings.filter_map(|bytes| String::from_utf8(bytes).ok()))
    }

    pub fn text(&self, text: &str) -> String {
        masked(text, 0..text.len(), &self.secrets(text))
    }

    /// Hides only the known values, for a person who has to judge all the rest.
    pub fn known(&self, text: &str) -> String {
        let mut text = text.to_owned();
        for value in &self.0 {
            text = text.replace(value, MARK);
        }
        text
    }

    /// Redacts a command's arguments, where a flag and its secret may be separate words.
    pub fn words(&self, words: &[String]) -> Vec<String> {
        let line = words.join(" ");
        let secrets = self.secrets(&line);
        let mut start = 0;
        let mask = |word: &String| {
            let part = start..start + word.len();
            start = part.end + 1;
            masked(&line, part, &secrets)
        };
        words.iter().map(mask).collect()
    }

    /// The spans to hide, sorted and without overlaps.
    fn secrets(&self, text: &str) -> Vec<Range<usize>> {
        let mut scan = Scan {
            text,
            found: Vec::new(),
            run: 0..0,
        };
        scan.names_and_tokens();
        let mut found = scan.found;
        found.extend(url_passwords(text));
        if text.contains("PRIVATE KEY-----") || text.contains("PRIVATE KEY BLOCK-----") {
            found.extend(private_key_lines(text));
        }
        for value in &self.0 {
            found.extend(
                text.match_indices(value.as_str())
                    .map(|(at, _)| at..at + value.len()),
            );
        }
        found.sort_by_key(|span| span.start);
        found.dedup_by(|next, last| {
            let touches = next.start <= last.end;
            if touches {
                last.end = last.end.max(next.end);
            }
            touches
        });
        found
    }
}

fn masked(text: &str, part: Range<usize>, secrets: &[Range<usize>]) -> String {
    let mut out = String::with_capacity(part.len());
    let mut at = part.start;
    let first = secrets.partition_point(|span| span.end <= part.start);
    for span in secrets
        .iter()
        .skip(first)
        .take_while(|span| span.start < part.end)
    {
        out.push_str(slice(text, at..span.start));
        out.push_str(MARK);
        at = span.end;
    }
    out + slice(text, at..part.end)
}

struct Scan<'a> {
    text: &'a str,
    found: Vec<Range<usize>>,
    /// The last run of inert bytes. Measuring it again for each name inside it would be quadratic.
    run: Range<usize>,
}

impl Scan<'_> {
    fn names_and_tokens(&mut self) {
        let text = self.text;
        let mut at = 0;
        let mut after_curl = false;
        while at < text.len() {
            if !is_name(byte(text, at)) {
                at += gap(text, at);
                continue;
            }
            let name = at..skip(text, at, is_name);
            let word = slice(text, name.clone());
            after_curl |= word == "curl";
            self.token(name.clone());
            let login = if after_curl {
                self.login(name.clone())
            } else {
                None
            };
            at = login
                .or_else(|| self.named_value(name.clone()))
                .unwrap_or(name.end);
        }
    }

    /// Hides a word that has the shape of a JSON Web Token or of a vendor's token.
    fn token(&mut self, name: Range<usize>) {
        let word = slice(self.text, name.clone());
        if word.len() < 20 {
            return;
        }
        let mut parts = word.split('.');
        let first = parts.next().unwrap_or(word);
        let is_random = |rest: &str| {
            rest.len() >= 16
                && rest
                    .split(['-', '_'])
                    .any(|part| part.len() >= 12 && !is_lowercase(part))
        };
        let length = match (parts.next(), parts.next()) {
            (Some(claims), Some(signature))
                if first.starts_with("eyJ") && claims.starts_with("eyJ") =>
            {
                first.len() + claims.len() + signature.len() + 2
            }
            _ if TOKEN_PREFIXES
                .iter()
                .any(|prefix| first.strip_prefix(prefix).is_some_and(is_random)) =>
            {
                first.len()
            }
            _ => return,
        };
        self.found.push(name.start..name.start + length);
    }

    /// curl's `-u user:password`.
    fn login(&mut self, flag: Range<usize>) -> Option<usize> {
        let word = slice(self.text, flag.clone());
        let is_short = word.starts_with('-') && !word.starts_with("--");
        let user = if matches!(word, "--user" | "--proxy-user")
            || (is_short && word.ends_with(['u', 'U']))
        {
            skip(self.text, flag.end, |b| b" \t='\"\\".contains(&b))
        } else if word.starts_with("-u") {
            flag.end
        } else {
            return None;
        };
        let name = self.text.as_bytes().iter().skip(user).take(MAX_USER_NAME);
        let colon = user
            + name
                .take_while(|&&b| is_name(b) || b"@+$".contains(&b))
                .count();
        if byte(self.text, colon) == b':' {
            self.hide(after_quote(self.text, colon + 1))
        } else {
            None
        }
    }

    /// `NAME=value`, `"name": "value"`, `--name value` and `Name: value`. Returns where to go on.
    fn named_value(&mut self, name: Range<usize>) -> Option<usize> {
        let text = self.text;
        let word = slice(text, name.clone());
        let before = byte(text, name.start.wrapping_sub(1));
        let closed = after_quote(text, name.end);
        let sign = skip(text, closed, is_blank);
        let after_sign = skip(text, sign + 1, is_blank);
        let is_flag = word.starts_with('-');
        let is_assignment = byte(text, name.end) == b'=';
        let (start, context) = match byte(text, sign) {
            _ if is_assignment => (sign + 1, NameContext::Code),
            // In `X=--token make`, the next word is the program.
            _ if before == b'=' => return None,
            b'=' => (after_sign, NameContext::Prose),
            b':' if closed > name.end => (after_sign, NameContext::Code),
            b':' if after_sign > sign + 1
                || word.contains('-')
                || ends_with(word, "authorization") =>
            {
                (after_sign, NameContext::Prose)
            }
            b',' if is_flag && closed > name.end => (after_sign, NameContext::Code),
            b'-' => return None,
            _ if is_flag && sign > closed => (sign, NameContext::Code),
            _ if word == "Bearer" && self.run_end(sign) >= sign + 16 => return self.hide(sign),
            _ => return None,
        };
        let is_parameter = matches!(before, b'?' | b'&') && PARAMETERS.contains(word);
        if before == b'/' || !(is_parameter || is_secret_name(word, context)) {
            return None;
        }
        // In `TOKEN=basic make`, `basic` is the value and `make` is the program.
        let may_have_scheme = !is_assignment || after_quote(text, start) > start;
        let mut start = after_quote(text, start);
        let scheme = skip(text, start, |b| b.is_ascii_alphabetic());
        if may_have_scheme
            && byte(text, scheme) == b' '
            && is_among(slice(text, start..scheme), AUTH_SCHEMES)
        {
            start = scheme + 1;
        }
        let mut end = self.hide(start)?;
        while ends_with(word, "cookie") && byte(text, end) == b';' {
            let sign = skip(text, skip(text, end + 1, is_blank), is_name);
            if byte(text, sign) != b'=' {
                break;
            }
            end = self.hide(sign + 1).unwrap_or_else(|| self.run_end(sign));
        }
        Some(end)
    }

    /// Hides the value at `start`, unless it says what is run, read or contacted.
    fn hide(&mut self, start: usize) -> Option<usize> {
        let end = self.run_end(start);
        let value = slice(self.text, start..end);
        let value = value.strip_suffix(',').unwrap_or(value);
        let is_call = byte(self.text, end) == b'(';
        if value.is_empty() || is_call || is_location(value) || PLAIN_VALUES.contains(value) {
            return None;
        }
        // In `token=x@example.com`, the host may be where the command connects.
        let secret = match value.rsplit_once('@') {
            Some((user, host)) if host.contains('.') => user,
            _ => value,
        };
        self.found.push(start..start + secret.len());
        Some(start + secret.len())
    }

    fn run_end(&mut self, start: usize) -> usize {
        if !self.run.contains(&start) {
            self.run = start..skip(self.text, start, is_inert);
        }
        self.run.end
    }
}

/// What kind of text a name stands in.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum NameContext {
    /// An assignment, a flag or JSON.
    Code,
    /// Text that may be prose, where `PASS: parser` names no secret.
    Prose,
}

/// Whether the value that goes with `name` is likely a secret.
pub fn is_secret_name(name: &str, context: NameContext) -> bool {
    // In sudo's configuration, `NOPASSWD:` is followed by the commands that may be run.
    if name.starts_with("--no-") || ends_with(name, "nopasswd") {
        return false;
    }
    let has_ending = |word: &str| ENDINGS.any(|ending| ends_with(word, ending));
    let last = name.rsplit(['_', '-', '.']).next().unwrap_or(name);
    let is_variable = name.contains('_') && !name.bytes().any(|b| b.is_ascii_lowercase());
    if ends_with(name, "key") {
        let kind = slice(name, 0..name.len() - 3).trim_end_matches(['_', '-', '.']);
        return (is_variable && last == "KEY") || KEY_KINDS.any(|known| ends_with(kind, known));
    }
    has_ending(name)
        || (WHOLE_WORDS.contains(last) && (is_variable || context == NameContext::Code))
        || (is_variable && !DESCRIPTIVE_ENDINGS.contains(last) && name.split('_').any(has_ending))
}

/// A path, a URL, curl's `@file`, or the rest of `==` or `::`. Looks only at the first few bytes.
fn is_location(value: &str) -> bool {
    let head = slice(value, 0..value.floor_char_boundary(24));
    let top = head
        .strip_prefix('/')
        .and_then(|rest| rest.split('/').next());
    top.is_some_and(is_lowercase)
        || head.starts_with(['@', '=', ':'])
        || ["./", "../", "~/"]
            .iter()
            .any(|start| head.starts_with(start))
        || head == "~"
        || url::occurs_in(head)
}

fn url_passwords(text: &str) -> impl Iterator<Item = Range<usize>> {
    url::find_user_info(text.as_bytes(), |b| {
        !is_inert(b) || matches!(b, b'?' | b'#')
    })
    .filter_map(|user_info| user_info.password)
    .filter(|password| !password.is_empty())
}

/// The base64 lines of a PEM key. They are judged one by one, so a forged header hides nothing else.
fn private_key_lines(text: &str) -> Vec<Range<usize>> {
    let mut lines = Vec::new();
    let mut at = 0;
    while at < text.len() {
        let end = skip(text, at, |b| {
            b.is_ascii_alphanumeric() || b"+/=".contains(&b)
        });
        if end == at {
            at += gap(text, at);
            continue;
        }
        let line = slice(text, at..end);
        let capitals = line.bytes().filter(u8::is_ascii_uppercase).count();
        let is_full = line.len() >= 40 && capitals * 8 >= line.len();
        let next = slice(text, end..text.floor_char_boundary(end + 32));
        let is_last = !lines.is_empty()
            && (capitals > 0 || line.ends_with('='))
            && next
                .trim_start_matches(['\\', 'n', 'r', '\n', '\r', ' '])
                .starts_with("-----END");
        if is_full || is_last {
            lines.push(at..end);
        }
        at = end;
    }
    lines
}

/// Whether a shell takes the byte as part of a word, with nothing run or substituted.
fn is_inert(b: u8) -> bool {
    is_name(b) || !b.is_ascii() || b"~+/=@%:,!#^*?".contains(&b)
}

fn is_name(b: u8) -> bool {
    b.is_ascii_alphanumeric() || matches!(b, b'_' | b'-' | b'.')
}

fn is_blank(b: u8) -> bool {
    matches!(b, b' ' | b'\t')
}

fn is_lowercase(word: &str) -> bool {
    word.bytes().all(|b| b.is_ascii_lowercase())
}

fn is_among(word: &str, list: &[&str]) -> bool {
    list.iter().any(|entry| entry.eq_ignore_ascii_case(word))
}

fn ends_with(word: &str, ending: &str) -> bool {
    slice(word, word.len().saturating_sub(ending.len())..word.len()).eq_ignore_ascii_case(ending)
}

/// How far to step over a byte between words. In JSON, the `n` of `\n` is not part of the next word.
fn gap(text: &str, at: usize) -> usize {
    if byte(text, at) == b'\\' && b"nrt".contains(&byte(text, at + 1)) {
        2
    } else {
        1
    }
}

/// Steps over a quote, which may be escaped.
fn after_quote(text: &str, at: usize) -> usize {
    let quote = skip(text, at, |b| b == b'\\');
    if matches!(byte(text, quote), b'"' | b'\'') {
        quote + 1
    } else {
        at
    }
}

fn skip(text: &str, from: usize, wanted: impl Fn(u8) -> bool) -> usize {
    from + text
        .as_bytes()
        .get(from..)
        .unwrap_or_default()
        .iter()
        .take_while(|&&b| wanted(b))
        .count()
}

fn byte(text: &str, at: usize) -> u8 {
    text.as_bytes().get(at).copied().unwrap_or(0)
}

fn slice(text: &str, range: Range<usize>) -> &str {
    text.get(range).unwrap_or_default()
}

#[cfg(test)]
mod tests;
