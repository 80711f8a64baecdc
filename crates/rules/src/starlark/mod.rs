//! The part of Starlark that rules files use.
//!
//! `lexer` and `parser` make an `ast` of any file. A trusted file is then run by `eval`, and an untrusted one is
//! only read by `literal`. Time, memory and depth are bounded in both cases.

mod ast;
mod builtins;
mod eval;
mod lexer;
mod literal;
mod parser;
mod value;

use literal::LiteralCalls;
pub(crate) use value::{Arguments, Heap, Value};

const MAX_BYTES: usize = 4 << 20;

/// A range of bytes in the file.
pub(crate) type Span = std::ops::Range<usize>;
pub(crate) type ScriptResult<T> = Result<T, ScriptError>;

pub(crate) struct ScriptError {
    pub message: String,
    pub span: Option<Span>,
}

impl ScriptError {
    /// Sets the place, unless an inner expression has set it already.
    fn at(mut self, span: &Span) -> Self {
        self.span.get_or_insert_with(|| span.clone());
        self
    }
}

impl<T: Into<String>> From<T> for ScriptError {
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
    ) -> ScriptResult<()>;
}

/// A file that has been parsed, and of which nothing has run.
pub(crate) struct Program(Vec<ast::Statement>);

impl Program {
    pub fn parse(text: &str) -> ScriptResult<Self> {
        if text.len() > MAX_BYTES {
            return Err(
                format!("a rules file cannot be larger than {} MiB", MAX_BYTES >> 20).into(),
            );
        }
        // An editor shows a lone CR as a line break, but a comment would run on past it and hide the next rule.
        for (at, _) in text.match_indices('\r') {
            if !text[at..].starts_with("\r\n") {
                return Err(
                    ScriptError::from("a line must end in LF or CRLF, not in CR alone")
                        .at(&(at..at + 1)),
                );
            }
        }
        let tokens = lexer::tokens(text)?;
        parser::parse(tokens).map(Self)
    }

    pub fn evaluate(&self, host: &mut dyn Host) -> ScriptResult<()> {
        eval::run(&self.0, host)
    }

    /// Fails at the first thing that is not a call of one of `functions` with literal arguments.
    pub fn literal_calls(&self, functions: &[&str]) -> ScriptResult<LiteralCalls<'_>> {
        LiteralCalls::of(&self.0, functions)
    }
}
