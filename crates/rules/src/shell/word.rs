//! A word, and how much is known of its value.

/// From best known to least.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Kind {
    #[default]
    Literal,
    /// Exactly one word.
    One,
    /// The names of files.
    Glob,
    /// Any number of words.
    Many,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Word {
    /// Without quotes, and with `HOLE` for each expansion.
    pub text: String,
    pub kind: Kind,
    /// Whether it has the form `NAME=value`.
    pub assigns: bool,
}

/// No argument can contain it.
pub(super) const HOLE: char = '\0';

impl Word {
    pub(super) fn literal(text: impl Into<String>) -> Self {
        Self {
            text: text.into(),
            ..Self::default()
        }
    }

    pub(super) fn unknown(kind: Kind) -> Self {
        Self {
            text: HOLE.into(),
            kind,
            assigns: false,
        }
    }

    pub(super) fn hole(&mut self, kind: Kind) {
        self.text.push(HOLE);
        self.kind = self.kind.max(kind);
    }

    pub fn value(&self) -> Option<&str> {
        (self.kind == Kind::Literal).then_some(&self.text)
    }

    /// The last part of a path, which may be known though the directory is not.
    pub fn name(&self) -> Option<&str> {
        Some(basename(&self.text)).filter(|name| self.kind <= Kind::One && !name.contains(HOLE))
    }

    /// Whether this single word can turn out to be `text`.
    pub fn may_be(&self, text: &str) -> bool {
        match (self.text.split_once(HOLE), self.text.rsplit_once(HOLE)) {
            (Some((start, _)), Some((_, end))) => text.starts_with(start) && text.ends_with(end),
            _ => self.text == text,
        }
    }
}

pub(crate) fn basename(path: &str) -> &str {
    path.rsplit_once('/').map_or(path, |(_, name)| name)
}

impl AsRef<str> for Word {
    fn as_ref(&self) -> &str {
        &self.text
    }
}
