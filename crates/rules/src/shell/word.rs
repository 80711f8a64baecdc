//! A word, and how much is known of its value.

/// What a word becomes when the shell expands it, ordered from best known to least.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Expansion {
    /// Exactly its text.
    #[default]
    Literal,
    /// Exactly one word, of which a part is unknown, as with `"$x"`.
    OneWord,
    /// The names of files, as with `*.rs`.
    Glob,
    /// Any number of unknown words, as with `$x`.
    AnyWords,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Word {
    /// Without quotes, and with `UNKNOWN_PART` for each expansion.
    pub text: String,
    pub expansion: Expansion,
    /// Whether it has the form `NAME=value`.
    pub is_assignment: bool,
}

/// Stands in a word's text for the result of an expansion. No real argument can contain a NUL.
pub(crate) const UNKNOWN_PART: char = '\0';

impl Word {
    pub(super) fn literal(text: impl Into<String>) -> Self {
        Self {
            text: text.into(),
            ..Self::default()
        }
    }

    pub(super) fn unknown(expansion: Expansion) -> Self {
        Self {
            text: UNKNOWN_PART.into(),
            expansion,
            is_assignment: false,
        }
    }

    pub(super) fn push_unknown(&mut self, expansion: Expansion) {
        self.text.push(UNKNOWN_PART);
        self.expansion = self.expansion.max(expansion);
    }

    /// The text, if it is fully known.
    pub fn value(&self) -> Option<&str> {
        match self.expansion {
            Expansion::Literal => Some(&self.text),
            _ => None,
        }
    }

    /// The last part of a path, which may be known though the directory is not.
    pub fn name(&self) -> Option<&str> {
        let name = basename(&self.text);
        if self.expansion > Expansion::OneWord || name.contains(UNKNOWN_PART) {
            return None;
        }
        Some(name)
    }

    /// Whether this single word can turn out to be `text`.
    pub fn may_be(&self, text: &str) -> bool {
        match (
            self.text.split_once(UNKNOWN_PART),
            self.text.rsplit_once(UNKNOWN_PART),
        ) {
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
