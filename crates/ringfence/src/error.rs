//! Why there is no result.

use std::{fmt, io};

/// Ringfence did not see the command to its end. A command that ran and failed is no error.
#[derive(Debug)]
pub struct Error {
    kind: ErrorKind,
    message: String,
}

/// The cause of an [`Error`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ErrorKind {
    /// There is no `ringfence` program that is safe to start.
    NotInstalled,
    /// Ringfence refused the policy or the command, or could not keep up the sandbox.
    Refused,
    /// Ringfence left no report, as when it is killed. The command may have run.
    NoReport,
    /// The operating system could not start Ringfence, or wait for it.
    Io,
}

impl Error {
    pub(crate) fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        Self {
            kind,
            message: message.into(),
        }
    }

    pub(crate) fn io(step: &str, error: impl Into<io::Error>) -> Self {
        Self::new(ErrorKind::Io, format!("cannot {step}: {}", error.into()))
    }

    /// The cause, for programs. The message is for people, and may change.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl std::error::Error for Error {}
