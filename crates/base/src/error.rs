//! Compiler-style messages: what is wrong, where, and what to try.

use std::fmt;
use std::path::Path;

use annotate_snippets::{AnnotationKind, Group, Level, Renderer, Snippet};

use crate::origin::Origin;
use crate::text::escaped;

/// Why Ringfence refuses. Callers escape whatever untrusted text they put into it.
#[derive(Clone, Debug)]
pub struct Error {
    message: String,
    places: Vec<(Origin, &'static str)>,
    help: Option<String>,
}

impl Error {
    pub fn new(message: impl Into<String>) -> Self {
        Self {
            message: message.into(),
            places: Vec::new(),
            help: None,
        }
    }

    #[must_use]
    pub fn at(self, origin: &Origin) -> Self {
        self.labelled(origin, "")
    }

    #[must_use]
    pub fn labelled(mut self, origin: &Origin, label: &'static str) -> Self {
        self.places.push((origin.clone(), label));
        self
    }

    #[must_use]
    pub fn help(mut self, help: impl Into<String>) -> Self {
        self.help = Some(help.into());
        self
    }

    pub fn message(&self) -> &str {
        &self.message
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
        for (origin, label) in &self.places {
            match origin {
                Origin::File(source, span) => {
                    let mark = AnnotationKind::Primary.span(span.clone());
                    let mark = mark.label((!label.is_empty()).then_some(*label));
                    let snippet =
                        Snippet::source(quotable(&source.text)).path(escaped(&source.path));
                    group = group.element(snippet.annotation(mark));
                }
                _ if label.is_empty() => notes.push(format!("from {origin}")),
                _ => notes.push(format!("{label}: {origin}")),
            }
        }
        let group = group
            .elements(notes.into_iter().map(|note| Level::NOTE.message(note)))
            .elements(self.help.iter().map(|help| Level::HELP.message(help)));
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
