//! Decides what becomes of each key, value and comment, whatever the syntax.

use std::collections::BTreeMap;
use std::ffi::OsString;

use percent_encoding::percent_decode_str;
use ringfence_base::redact::Redactor;
use ringfence_base::url;

use super::{PLACEHOLDER, names, urls};
use crate::assignments::{Syntax, holds_secret};
use crate::builtin::settings::{Blank, Tool};
use crate::network::Protocol;

pub(super) const MAX_DEPTH: usize = 32;
/// Each value is kept with all the keys above it, so a long key over many values would take gigabytes.
const MAX_KEPT_BYTES: usize = 8 << 20;

/// The variables that a value may refer to, and whether a proxy can supply tokens.
#[derive(Default)]
pub(crate) struct Environment<'a> {
    /// The host's variables that a command does not get.
    pub withheld: &'a [(OsString, OsString)],
    /// The names of those that it does get.
    pub passed: &'a [&'a OsString],
    /// Whether a reference to a withheld variable may become a token.
    pub expands: bool,
    pub is_proxied: bool,
}

/// What tokens are made from.
#[derive(Default)]
pub(crate) struct Findings {
    /// The values that stay, by their keys.
    pub(super) settings: BTreeMap<Vec<String>, String>,
    pub(super) secrets: Vec<(Vec<String>, String)>,
    /// Each URL that had credentials, with the user and the password.
    pub(super) urls: Vec<(String, String, String)>,
}

impl Findings {
    pub fn add(&mut self, other: Self) {
        self.settings.extend(other.settings);
        self.secrets.extend(other.secrets);
        self.urls.extend(other.urls);
    }
}

#[derive(Debug, PartialEq, Eq)]
pub(super) enum Edit {
    Keep,
    Replace(String),
    Remove,
}

pub(super) struct Editor<'a> {
    tool: &'static Tool,
    environment: &'a Environment<'a>,
    /// What is left of [`MAX_KEPT_BYTES`].
    bytes_left: usize,
    pub has_secret: bool,
    pub findings: Findings,
}

/// What a value is, if it may name a variable.
enum Reference<'a> {
    Literal,
    /// It names a variable that has the same value, or none, inside the sandbox and outside.
    Passed,
    /// It names a variable that commands do not get, which has this value.
    Withheld(&'a OsString),
}

impl<'a> Editor<'a> {
    pub fn new(tool: &'static Tool, environment: &'a Environment<'a>) -> Self {
        Self {
            tool,
            environment,
            bytes_left: MAX_KEPT_BYTES,
            has_secret: false,
            findings: Findings::default(),
        }
    }

    /// Judges a value, with its quotes and escapes resolved.
    pub fn value(&mut self, keys: &[String], value: &str) -> Result<Edit, String> {
        let size = keys.iter().map(|key| key.len() + size_of::<String>()).sum();
        self.bytes_left = self
            .bytes_left
            .checked_sub(size)
            .ok_or("it has too many settings")?;
        let edit = if names::is_secret(self.tool.protocol, keys, value) {
            self.secret(keys, value)
        } else {
            self.setting(keys, value)
        };
        self.has_secret |= edit != Edit::Keep;
        let needs_value = match self.tool.blank {
            Blank::Nothing => false,
            Blank::Placeholder => true,
            Blank::PlaceholderIfProxied => self.environment.is_proxied,
        };
        Ok(if edit == Edit::Remove && needs_value {
            Edit::Replace(PLACEHOLDER.to_owned())
        } else {
            edit
        })
    }

    /// Returns `key` without its secrets, or `None` if it is one.
    pub fn key(&mut self, key: &str) -> Option<String> {
        let (stripped, logins) = urls::strip(key);
        self.note_urls(logins);
        if self.may_hold_secret(&stripped) {
            self.has_secret = true;
            return None;
        }
        self.has_secret |= stripped != key;
        Some(stripped)
    }

    /// Judges text that the copy leaves out anyway. If it may hold a secret, the file needs a copy.
    pub fn comment(&mut self, comment: &str) {
        let comment = comment.trim_start_matches(['#', ';', '!', ' ', '\t']);
        let is_secret_setting = |(key, value): (&str, &str)| {
            let key = key.trim_ascii().trim_matches('"');
            !key.contains(' ')
                && names::is_secret(self.tool.protocol, &[key.to_owned()], value.trim_ascii())
        };
        self.has_secret = self.has_secret
            || names::mentions_secret(comment)
            || self.may_hold_secret(comment)
            || urls::strip(comment).0 != comment
            || comment.split_once('=').is_some_and(is_secret_setting)
            || comment.split_once(": ").is_some_and(is_secret_setting);
    }

    /// For a parser that drops comments: judges the rest of each line from its first marker on.
    pub fn comments(&mut self, text: &str, markers: &[char]) {
        for line in text.split(['\n', '\r']) {
            if let Some(start) = line.find(markers) {
                self.comment(&line[start..]);
            }
        }
    }

    fn secret(&mut self, keys: &[String], value: &str) -> Edit {
        if matches!(self.reference(value), Reference::Passed) {
            return Edit::Keep;
        }
        if let Some(secret) = self.expanded(value) {
            self.findings.secrets.push((keys.to_vec(), secret));
        }
        Edit::Remove
    }

    fn setting(&mut self, keys: &[String], value: &str) -> Edit {
        // Go's proxy is its registry.
        let is_proxy = self.tool.protocol != Protocol::Go
            && keys
                .iter()
                .rev()
                .take(2)
                .any(|key| !key.contains('/') && key.to_ascii_lowercase().contains("proxy"));
        let (mut kept, logins) = urls::strip(value);
        let is_passed = |login: &urls::UrlLogin| {
            matches!(
                self.reference(login.password.as_ref().unwrap_or(&login.user)),
                Reference::Passed
            )
        };
        if !logins.is_empty() && logins.iter().all(is_passed) && !self.may_hold_secret(&kept) {
            return Edit::Keep;
        }
        if !is_proxy {
            self.note_urls(logins);
        } else if let Some((login, address)) = kept.rsplit_once('@')
            && login.contains(':')
            && !url::occurs_in(login)
        {
            // A proxy's address needs no scheme.
            kept = address.to_owned();
        }
        if self.may_hold_secret(&kept) {
            match self.harmless_part(&kept) {
                Some(rest) => kept = rest,
                None => return Edit::Remove,
            }
        }
        if let Some(setting) = self.expanded(&kept) {
            self.findings.settings.insert(keys.to_vec(), setting);
        }
        if kept == value {
            Edit::Keep
        } else {
            Edit::Replace(kept)
        }
    }

    /// What can stay of a value that has a secret somewhere in it.
    fn harmless_part(&self, value: &str) -> Option<String> {
        if value.starts_with("https://") || value.starts_with("http://") {
            // Without its registry, a tool would turn to the public one. With a wrong one, it fails.
            return Some(format!("https://{PLACEHOLDER}.invalid/"));
        }
        let words: Vec<_> = value.split_ascii_whitespace().collect();
        if value.contains(['"', '\'']) || !words.iter().all(|word| word.starts_with('-')) {
            return None;
        }
        // Options of a JVM.
        let harmless: Vec<_> = words
            .into_iter()
            .filter(|word| !self.may_hold_secret(word))
            .collect();
        Some(harmless.join(" "))
    }

    fn may_hold_secret(&self, text: &str) -> bool {
        // Git's aliases and helpers are scripts, in which `password=$TOKEN` reveals no secret.
        let syntax = if self.tool.protocol == Protocol::Git {
            Syntax::Script
        } else {
            Syntax::Value
        };
        holds_secret(text, syntax) || Redactor::default().text(text) != text
    }

    fn note_urls(&mut self, logins: Vec<urls::UrlLogin>) {
        for login in logins {
            let decoded = |text: &str| match self.reference(text) {
                Reference::Literal => {
                    Some(percent_decode_str(text).decode_utf8().ok()?.into_owned())
                }
                _ => self.expanded(text),
            };
            let user = decoded(&login.user);
            let password = decoded(login.password.as_deref().unwrap_or_default());
            // A name alone is a token, or else asks for a password that is kept elsewhere.
            if let (Some(user), Some(password)) = (user, password)
                && (login.password.is_some() || user.len() >= 20)
            {
                self.findings.urls.push((login.url, user, password));
            }
        }
    }

    /// The real text of `value`, if it may be used for a token.
    fn expanded(&self, value: &str) -> Option<String> {
        match self.reference(value) {
            Reference::Literal => Some(value.to_owned()),
            Reference::Withheld(secret) if self.environment.expands => {
                Some(secret.to_str()?.to_owned())
            }
            Reference::Withheld(_) | Reference::Passed => None,
        }
    }

    fn reference(&self, value: &str) -> Reference<'a> {
        let Environment {
            withheld, passed, ..
        } = self.environment;
        let braced = value
            .strip_prefix("${")
            .and_then(|rest| rest.strip_suffix('}'));
        let name = match braced {
            // Maven's prefix, and npm's and Yarn's ways to allow an unset variable.
            Some(inner) => inner
                .strip_prefix("env.")
                .unwrap_or(inner)
                .trim_end_matches(['?', ':', '-']),
            None => value
                .strip_prefix('$')
                .or_else(|| value.strip_prefix('%')?.strip_suffix('%'))
                .unwrap_or_default(),
        };
        if name.is_empty()
            || !name
                .bytes()
                .all(|byte| byte.is_ascii_alphanumeric() || b"_.".contains(&byte))
        {
            return Reference::Literal;
        }
        if let Some((_, secret)) = withheld.iter().find(|(other, _)| other == name) {
            return Reference::Withheld(secret);
        }
        // A password may start with `$`.
        if braced.is_some() || passed.iter().any(|other| *other == name) {
            Reference::Passed
        } else {
            Reference::Literal
        }
    }
}
