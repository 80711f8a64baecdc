//! Errors as data: a kind, a message, where the cause is written, and what to try.
//!
//! An error can be sent to another process whole. It becomes text only when it is displayed, in the
//! style of a compiler's message.

use std::fmt;
use std::ops::Range;
use std::path::Path;

use annotate_snippets::{AnnotationKind, Group, Level, Renderer, Snippet};
use serde::{Deserialize, Serialize};

use crate::origin::Origin;
use crate::text::escaped;

/// Why Ringfence refuses. Callers escape whatever untrusted text they put into it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Error {
    kind: ErrorKind,
    message: String,
    locations: Vec<Location>,
    help: Option<String>,
}

/// What code may base a decision on. An error gets a kind of its own once a caller has to tell it apart.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum ErrorKind {
    /// An approval is needed, but the approval policy allows no question about it.
    QuestionsDisabled,
    /// A forked process ended without returning a result.
    ChildKilled,
    Other,
}

/// An [`Origin`] that owns all that is needed to display it.
#[derive(Clone, Debug, Serialize, Deserialize)]
enum Location {
    File {
        path: String,
        text: String,
        span: Range<usize>,
        label: Option<String>,
    },
    /// A flag, a built-in rule or an approval.
    Named {
        origin: String,
        label: Option<String>,
    },
}

impl Error {
    pub fn new(message: impl Into<String>) -> Self {
        Self {
            kind: ErrorKind::Other,
            message: message.into(),
            locations: Vec::new(),
            help: None,
        }
    }

    #[must_use]
    pub fn with_kind(mut self, kind: ErrorKind) -> Self {
        self.kind = kind;
        self
    }

    /// Points at the setting that caused the error.
    #[must_use]
    pub fn at(self, origin: &Origin) -> Self {
        self.labelled(origin, "")
    }

    /// Points at a setting, and says what part it plays in the error.
    #[must_use]
    pub fn labelled(mut self, origin: &Origin, label: &'static str) -> Self {
        let label = match label {
            "" => None,
            label => Some(label.to_owned()),
        };
        self.locations.push(match origin {
            Origin::File(source, span) => Location::File {
                path: escaped(&source.path),
                text: quotable(&source.text),
                span: span.clone(),
                label,
            },
            _ => Location::Named {
                origin: origin.to_string(),
                label,
            },
        });
        self
    }

    /// Sets the remedy: what the user can try.
    #[must_use]
    pub fn help(mut self, help: impl Into<String>) -> Self {
        self.help = Some(help.into());
        self
    }

    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    /// What went wrong, without the locations and the remedy.
    pub fn message(&self) -> &str {
        &self.message
    }

    /// The message and the remedy, for a reader that gets a single line.
    pub fn one_line(&self) -> String {
        let text = match &self.help {
            Some(help) => format!("{}; help: {help}", self.message),
            None => self.message.clone(),
        };
        text.replace('\n', " ")
    }
}

/// For `map_err`: "cannot ACTION: CAUSE".
pub fn failed<E: fmt::Display>(action: &str) -> impl Fn(E) -> Error {
    move |cause| Error::new(format!("cannot {action}: {}", escaped(cause.to_string())))
}

/// For `map_err`: "cannot VERB PATH: CAUSE".
pub fn failed_on<E: fmt::Display>(verb: &str, path: &Path) -> impl Fn(E) -> Error {
    move |cause| failed(&format!("{verb} {}", escaped(path)))(cause)
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut group = Group::with_title(Level::ERROR.primary_title(&self.message));
        let mut notes = Vec::new();
        for location in &self.locations {
            match location {
                Location::File {
                    path,
                    text,
                    span,
                    label,
                } => {
                    let mark = AnnotationKind::Primary
                        .span(span.clone())
                        .label(label.as_deref());
                    group =
                        group.element(Snippet::source(text).path(path.as_str()).annotation(mark));
                }
                Location::Named {
                    origin,
                    label: None,
                } => notes.push(format!("from {origin}")),
                Location::Named {
                    origin,
                    label: Some(label),
                } => notes.push(format!("{label}: {origin}")),
            }
        }
        for note in notes {
            group = group.element(Level::NOTE.message(note));
        }
        if let Some(help) = &self.help {
            group = group.element(Level::HELP.message(help));
        }
        f.write_str(&Renderer::plain().render(&[group]))
    }
}

impl std::error::Error for Error {}

/// Blanks out what a terminal would act on, keeping every byte offset valid.
fn quotable(text: &str) -> String {
    let mut safe = String::with_capacity(text.len());
    for c in text.chars() {
        match c {
            '\r' => safe.push(' '),
            '\n' | '\t' => safe.push(c),
            _ if crate::text::is_unsafe(c) => safe.extend(std::iter::repeat_n('?', c.len_utf8())),
            _ => safe.push(c),
        }
    }
    safe
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use super::*;
    use crate::origin::Source;

    #[test]
    fn an_error_survives_serialization_whole() {
        let source = Source {
            path: "config.toml".into(),
            text: "mode = 1\n".into(),
        };
        let error = Error::new("the mode is wrong")
            .with_kind(ErrorKind::QuestionsDisabled)
            .labelled(&Origin::File(Arc::new(source), 7..8), "set here")
            .at(&Origin::BuiltIn("default"))
            .help("use a name");
        let copy: Error = serde_json::from_str(&serde_json::to_string(&error).unwrap()).unwrap();
        assert_eq!(copy.kind(), ErrorKind::QuestionsDisabled);
        assert_eq!(copy.to_string(), error.to_string());
        for part in [
            "config.toml:1:8",
            "set here",
            "from built-in default",
            "use a name",
        ] {
            assert!(copy.to_string().contains(part), "{part}");
        }
    }
}
