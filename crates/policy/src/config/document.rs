//! Reads a TOML file and walks it, so that every value and every error knows its place in the file.

use std::fs::File;
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

use ringfence_base::paths::{is_absent, read_limited, read_regular};
use ringfence_base::text::{escaped, is_unsafe, suggestion};
use ringfence_base::{Error, Origin, Source, Sourced, failed_on};
use toml::Spanned;
use toml::de::{DeTable, DeValue};

use super::Choice;

pub(crate) const MAX_FILE_BYTES: u64 = 1 << 20;

/// One key and its value.
#[derive(Clone, Copy)]
pub(crate) struct Item<'a> {
    pub key: &'a str,
    key_span: (usize, usize),
    value: &'a Spanned<DeValue<'a>>,
    source: &'a Arc<Source>,
}

/// Whether a file has to exist.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Presence {
    /// It must exist, as one that the user named must. It may be a pipe.
    Required,
    /// It may be absent. If it exists, it must be a regular file.
    Optional,
}

/// Parses the file at `path` with `read`.
pub(crate) fn load<T: Default>(
    path: &Path,
    presence: Presence,
    read: fn(Item<'_>) -> Result<T, Error>,
) -> Result<T, Error> {
    if presence == Presence::Required {
        return parse_source(&read_source(path)?, read);
    }
    match read_regular(path, MAX_FILE_BYTES) {
        Ok(bytes) => parse(path, &bytes, read),
        // A dangling symlink stands for a file that was meant to apply, so it is an error.
        Err(error) if is_absent(&error) && !path.is_symlink() => Ok(T::default()),
        Err(error) => Err(failed_on("read", path)(error)),
    }
}

/// Reads a text file that the user named, which may be a pipe.
pub fn read_source(path: &Path) -> Result<Arc<Source>, Error> {
    let bytes = File::open(path).and_then(|file| read_limited(file, MAX_FILE_BYTES));
    decode_source(path, &bytes.map_err(failed_on("read", path))?)
}

/// Checks that a file's `bytes` are text, and drops a byte-order mark.
pub(crate) fn decode_source(path: &Path, bytes: &[u8]) -> Result<Arc<Source>, Error> {
    match str::from_utf8(bytes) {
        Ok(text) if !text.contains('\0') => Ok(Arc::new(Source {
            path: path.into(),
            text: text.trim_start_matches('\u{feff}').to_owned(),
        })),
        _ => {
            Err(Error::new(format!("{} is not UTF-8 text", escaped(path))).help("save it as UTF-8"))
        }
    }
}

pub(super) fn parse<T>(
    path: &Path,
    bytes: &[u8],
    read: fn(Item<'_>) -> Result<T, Error>,
) -> Result<T, Error> {
    parse_source(&decode_source(path, bytes)?, read)
}

pub(super) fn parse_source<T>(
    source: &Arc<Source>,
    read: fn(Item<'_>) -> Result<T, Error>,
) -> Result<T, Error> {
    let table = DeTable::parse(&source.text).map_err(|error| syntax_error(source, &error))?;
    let value = Spanned::new(table.span(), DeValue::Table(table.into_inner()));
    read(Item {
        key: "",
        key_span: (0, 0),
        value: &value,
        source,
    })
}

fn syntax_error(source: &Arc<Source>, cause: &toml::de::Error) -> Error {
    let span = cause.span().unwrap_or_default();
    let start = source.text.floor_char_boundary(span.start);
    let end = source.text.ceil_char_boundary(span.end);
    let error = Error::new(format!("invalid TOML: {}", escaped(cause.message())))
        .at(&Origin::File(source.clone(), start..end));
    match invisible_character_in_line(&source.text, start) {
        Some(character) => error.help(format!(
            "this line holds the invisible character U+{:04X}; type it again",
            character as u32
        )),
        None => error,
    }
}

/// Text that was pasted from a web page may hold a character that looks like a space, or like nothing.
fn invisible_character_in_line(text: &str, offset: usize) -> Option<char> {
    let line_start = text[..offset].rfind('\n').map_or(0, |newline| newline + 1);
    let line = text[line_start..].lines().next()?;
    line.chars()
        .find(|&c| !c.is_ascii() && (c.is_whitespace() || is_unsafe(c)))
}

impl<'a> Item<'a> {
    fn place(self, span: Range<usize>) -> Origin {
        Origin::File(self.source.clone(), span)
    }

    pub fn source(self) -> &'a Arc<Source> {
        self.source
    }

    pub fn key_origin(self) -> Origin {
        self.place(self.key_span.0..self.key_span.1)
    }

    pub fn sourced<T>(self, value: T) -> Sourced<T> {
        Sourced::new(value, self.place(self.value.span()))
    }

    pub fn bad_key(self, message: impl Into<String>) -> Error {
        Error::new(message).at(&self.key_origin())
    }

    pub fn bad_value(self, message: impl Into<String>) -> Error {
        Error::new(message).at(&self.place(self.value.span()))
    }

    pub fn unknown(self, known: &[&str]) -> Error {
        self.bad_key(format!("unknown key `{}`", escaped(self.key)))
            .help(suggestion(self.key, known))
    }

    pub fn expected(self, what: &str) -> Error {
        let found = self.value.get_ref().type_str();
        self.bad_value(format!(
            "`{}` must be {what}, but its type is {found}",
            escaped(self.key)
        ))
    }

    pub fn is_table(self) -> bool {
        self.value.get_ref().is_table()
    }

    pub fn is_list(self) -> bool {
        self.value.get_ref().is_array()
    }

    /// The items of a table, in the order of the file.
    pub fn table(self) -> Result<Vec<Self>, Error> {
        let table = self
            .value
            .get_ref()
            .as_table()
            .ok_or_else(|| self.expected("a table"))?;
        let items = table.iter().map(|(key, value)| Self {
            key: key.get_ref(),
            key_span: (key.span().start, key.span().end),
            value,
            source: self.source,
        });
        let mut items: Vec<_> = items.collect();
        items.sort_by_key(|item| item.key_span);
        Ok(items)
    }

    pub fn list<T>(self, read: impl Fn(Self) -> Result<T, Error>) -> Result<Vec<T>, Error> {
        let list = self
            .value
            .get_ref()
            .as_array()
            .ok_or_else(|| self.expected("a list"))?;
        list.iter()
            .map(|value| read(Self { value, ..self }))
            .collect()
    }

    pub fn text(self) -> Result<Sourced<String>, Error> {
        let text = self
            .value
            .get_ref()
            .as_str()
            .ok_or_else(|| self.expected("a string"))?;
        if text.contains('\0') {
            return Err(self.bad_value("a string may not contain a NUL character"));
        }
        // A file's line endings are not meant for a shell or a model.
        let has_crlf = self
            .source
            .text
            .get(self.value.span())
            .is_some_and(|typed| typed.contains("\r\n"));
        Ok(self.sourced(if has_crlf {
            text.replace("\r\n", "\n")
        } else {
            text.to_owned()
        }))
    }

    pub fn strings(self) -> Result<Vec<String>, Error> {
        self.list(|item| Ok(item.text()?.value))
    }

    pub fn boolean(self) -> Result<Sourced<bool>, Error> {
        let value = self
            .value
            .get_ref()
            .as_bool()
            .ok_or_else(|| self.expected("true or false"))?;
        Ok(self.sourced(value))
    }

    pub fn positive(self) -> Result<usize, Error> {
        let number = self
            .value
            .get_ref()
            .as_integer()
            .ok_or_else(|| self.expected("a whole number"))?;
        match usize::from_str_radix(number.as_str(), number.radix()) {
            Ok(number @ 1..) => Ok(number),
            _ => Err(self.bad_value(format!("`{}` must be at least 1", escaped(self.key)))),
        }
    }

    pub fn choice<T: Choice>(self) -> Result<Sourced<T>, Error> {
        let word = self.text()?.value;
        match T::choose(&word) {
            Ok(value) => Ok(self.sourced(value)),
            Err(help) => Err(self.invalid(&word).help(help)),
        }
    }

    /// One of `words`, for a setting that has no enum of its own.
    pub fn word(self, words: &[&str]) -> Result<String, Error> {
        let word = self.text()?.value;
        if words.contains(&word.as_str()) {
            Ok(word)
        } else {
            Err(self.invalid(&word).help(suggestion(&word, words)))
        }
    }

    fn invalid(self, word: &str) -> Error {
        self.bad_value(format!(
            "`{}` is not a valid value for `{}`",
            escaped(word),
            escaped(self.key)
        ))
    }
}
