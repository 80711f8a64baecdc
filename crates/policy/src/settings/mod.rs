//! Takes the secrets out of a package tool's settings file.
//!
//! Each syntax has a module that walks a file, asks the [`Editor`] about every key and value, and writes the copy.
//! A copy has no comments. No message quotes the file, since any part of it may be a secret.

mod editor;
mod encoding;
mod git;
mod lines;
mod locations;
mod logins;
mod names;
mod script;
#[cfg(test)]
mod tests;
mod toml;
mod urls;
mod xml;
mod yaml;

use self::editor::Editor;
pub(crate) use self::editor::{Environment, Findings};
use self::encoding::Encoding;
pub(crate) use self::locations::SettingsLocations;
pub(crate) use self::logins::tokens;
pub(crate) use self::urls::{has_token_for_user, without_credentials};
use crate::builtin::settings::{Syntax, Tool};

pub const MAX_FILE_BYTES: u64 = 1 << 20;
/// Stands for a secret where a tool needs some value.
pub const PLACEHOLDER: &str = "ringfence-withheld";

/// A kind of settings file.
#[derive(Clone, Copy, Debug)]
pub struct Format {
    pub(crate) tool: &'static Tool,
    pub(crate) syntax: Syntax,
}

pub(crate) struct Examined {
    /// `None` if the file holds no secret.
    pub copy: Option<Vec<u8>>,
    pub findings: Findings,
}

impl Format {
    /// The error says why the file cannot be understood.
    pub(crate) fn examine(
        self,
        bytes: &[u8],
        environment: &Environment<'_>,
    ) -> Result<Examined, String> {
        let (encoding, text) = Encoding::decode(bytes)?;
        let mut editor = Editor::new(self.tool, environment);
        let copy = match self.syntax {
            Syntax::Npmrc => lines::npmrc(&text, &mut editor),
            Syntax::Yarnrc => lines::yarnrc(&text, &mut editor),
            Syntax::Ini => lines::ini(&text, &mut editor),
            Syntax::Properties => lines::properties(&text, &mut editor),
            Syntax::Env => lines::env(&text, &mut editor),
            Syntax::Toml => toml::rewrite(&text, &mut editor),
            Syntax::Yaml => yaml::rewrite(&text, &mut editor),
            Syntax::Xml => xml::rewrite(&text, &mut editor),
            Syntax::Git => git::rewrite(&text, &mut editor),
            Syntax::Script => script::rewrite(&text, &mut editor),
        }?;
        Ok(Examined {
            copy: editor.has_secret.then(|| encoding.encode(&copy)),
            findings: editor.findings,
        })
    }

    /// For a file that may have changed since launch. `None` if it holds no secret.
    pub fn copy_of(self, bytes: &[u8]) -> Result<Option<Vec<u8>>, String> {
        Ok(self.examine(bytes, &Environment::default())?.copy)
    }
}

/// The number of the line in which the byte at `offset` lies.
fn line_at(text: &str, offset: usize) -> usize {
    1 + text
        .bytes()
        .take(offset)
        .filter(|&byte| byte == b'\n')
        .count()
}

/// In double quotes, with JSON's escapes.
fn double_quoted(text: &str) -> String {
    let mut quoted = String::from('"');
    for letter in text.chars() {
        match letter {
            '"' | '\\' => quoted.extend(['\\', letter]),
            _ if letter.is_ascii_control() => quoted.push_str(&format!("\\u{:04x}", letter as u32)),
            _ => quoted.push(letter),
        }
    }
    quoted + "\""
}
