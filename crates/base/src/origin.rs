//! Where a setting came from.

use std::fmt;
use std::ops::Range;
use std::path::PathBuf;
use std::sync::Arc;

use crate::text::escaped;

/// A configuration file, kept so that messages can quote it.
#[derive(Debug, PartialEq, Eq)]
pub struct Source {
    pub path: PathBuf,
    pub text: String,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Origin {
    BuiltIn(&'static str),
    /// A flag with its value, ready to print.
    Flag(String),
    /// The answer to a question.
    Approval,
    File(Arc<Source>, Range<usize>),
}

impl Origin {
    /// Whether a person asked for this, as opposed to a default.
    pub fn is_written(&self) -> bool {
        !matches!(self, Self::BuiltIn(_))
    }

    /// Whether it ranks above every file.
    pub fn is_direct(&self) -> bool {
        matches!(self, Self::Flag(_) | Self::Approval)
    }
}

impl fmt::Display for Origin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::BuiltIn(name) => write!(f, "built-in {name}"),
            Self::Flag(flag) => f.write_str(flag),
            Self::Approval => f.write_str("an approval"),
            Self::File(source, span) => {
                let line = 1 + source
                    .text
                    .bytes()
                    .take(span.start)
                    .filter(|&byte| byte == b'\n')
                    .count();
                write!(f, "{}:{line}", escaped(&source.path))
            }
        }
    }
}

/// A value and its origin.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Sourced<T> {
    pub value: T,
    pub origin: Origin,
}

impl<T> Sourced<T> {
    pub fn new(value: T, origin: Origin) -> Self {
        Self { value, origin }
    }
}
