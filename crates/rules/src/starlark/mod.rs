//! The part of Starlark that rules files use. The file may be hostile, so time, memory and depth are bounded.

mod builtins;
mod eval;
mod lexer;
mod parser;
mod value;

pub(crate) use value::{Arguments, Heap, Value};

const MAX_BYTES: usize = 4 << 20;

pub(crate) type Span = std::ops::Range<usize>;
pub(crate) type Outcome<T> = Result<T, Fault>;

pub(crate) struct Fault {
    pub message: String,
    pub span: Option<Span>,
}

impl Fault {
    /// The innermost place wins.
    fn at(mut self, span: &Span) -> Self {
        self.span.get_or_insert_with(|| span.clone());
        self
    }
}

impl<T: Into<String>> From<T> for Fault {
    fn from(message: T) -> Self {
        Self {
            message: message.into(),
            span: None,
        }
    }
}

/// Receives each call of a function that neither the language nor the file defines.
pub(crate) trait Host {
    fn call(
        &mut self,
        name: &str,
        arguments: Arguments,
        heap: &mut Heap,
        span: &Span,
    ) -> Outcome<()>;
}

pub(crate) fn run(text: &str, host: &mut dyn Host) -> Outcome<()> {
    if text.len() > MAX_BYTES {
        return Err(format!("a rules file cannot be larger than {} MiB", MAX_BYTES >> 20).into());
    }
    // An editor shows a line break there, while a comment would run on and swallow the rules after it.
    if let Some((at, _)) = text
        .match_indices('\r')
        .find(|&(at, _)| !text[at..].starts_with("\r\n"))
    {
        return Err(
            Fault::from("a line must end in LF or CRLF, not in CR alone").at(&(at..at + 1)),
        );
    }
    eval::run(&parser::parse(lexer::tokens(text)?)?, host)
}
