//! A position in a script, and the ways to read on from it.

use super::{Analysis, Analyzed, MAX_DEPTH, MAX_SCRIPT_BYTES, SYNTAX, TOO_DEEP, TOO_LARGE};

pub(super) struct Cursor<'a> {
    /// The text that has not been read yet.
    pub rest: &'a str,
    pub analysis: &'a mut Analysis,
}

impl<'a> Cursor<'a> {
    pub fn new(text: &'a str, analysis: &'a mut Analysis) -> Analyzed<Self> {
        analysis.charge(text.len())?;
        if text.len() > MAX_SCRIPT_BYTES {
            return Err(TOO_LARGE);
        }
        if text.contains('\0') {
            return Err(SYNTAX);
        }
        Ok(Self {
            rest: text,
            analysis,
        })
    }

    /// Runs `inner` one level deeper. Every recursion of the lexer passes through here.
    pub fn nested<T>(&mut self, inner: impl FnOnce(&mut Self) -> Analyzed<T>) -> Analyzed<T> {
        if self.analysis.depth >= MAX_DEPTH {
            return Err(TOO_DEEP);
        }
        self.analysis.depth += 1;
        let result = inner(self);
        self.analysis.depth -= 1;
        result
    }

    /// The next character. This skips line continuations, which may fall even inside an operator.
    pub fn peek(&mut self) -> Option<char> {
        while let Some(rest) = self.rest.strip_prefix("\\\n") {
            self.rest = rest;
        }
        self.rest.chars().next()
    }

    pub fn next(&mut self) -> Analyzed<char> {
        self.peek();
        self.next_raw()
    }

    /// Takes the next character, even if it starts a line continuation.
    pub fn next_raw(&mut self) -> Analyzed<char> {
        let mut chars = self.rest.chars();
        let c = chars.next().ok_or(SYNTAX)?;
        self.rest = chars.as_str();
        Ok(c)
    }

    /// Takes `text` if it comes next.
    pub fn consume(&mut self, text: &str) -> bool {
        self.peek();
        let start = self.rest;
        let found = text.chars().all(|c| self.next() == Ok(c));
        if !found {
            self.rest = start;
        }
        found
    }

    pub fn starts_with(&mut self, text: &str) -> bool {
        self.peek();
        let start = self.rest;
        let found = self.consume(text);
        self.rest = start;
        found
    }

    /// Takes `text` if it comes next, unless the script is being read as dash reads it.
    pub fn consume_bash_only(&mut self, text: &str) -> bool {
        !self.analysis.as_dash && self.consume(text)
    }

    /// Takes everything up to and including `end`, and returns what came before `end`.
    pub fn until(&mut self, end: char) -> Analyzed<&'a str> {
        let (taken, rest) = self.rest.split_once(end).ok_or(SYNTAX)?;
        self.rest = rest;
        Ok(taken)
    }

    /// What has been read since `rest` was `start`, without line continuations.
    pub fn since(&self, start: &str) -> String {
        start[..start.len() - self.rest.len()].replace("\\\n", "")
    }

    /// Skips blanks and a comment.
    pub fn skip_blanks(&mut self) {
        while self.consume(" ") || self.consume("\t") {}
        if self.peek() == Some('#') {
            self.rest = self.rest.trim_start_matches(|c| c != '\n');
        }
    }
}
