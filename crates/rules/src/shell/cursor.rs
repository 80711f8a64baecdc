//! A place in a script.

use super::{Analysis, MAX_DEPTH, MAX_SCRIPT_BYTES, Reading, SYNTAX, TOO_DEEP, TOO_LARGE};

pub(super) struct Cursor<'a> {
    pub rest: &'a str,
    pub analysis: &'a mut Analysis,
}

impl<'a> Cursor<'a> {
    pub fn new(text: &'a str, analysis: &'a mut Analysis) -> Reading<Self> {
        analysis.spend(text.len())?;
        if text.len() > MAX_SCRIPT_BYTES {
            return Err(TOO_LARGE);
        }
        if text.contains('\0') {
            Err(SYNTAX)
        } else {
            Ok(Self {
                rest: text,
                analysis,
            })
        }
    }

    pub fn nested<T>(&mut self, inner: impl FnOnce(&mut Self) -> Reading<T>) -> Reading<T> {
        let depth = self.analysis.depth;
        self.analysis.depth += 1;
        let read = if depth >= MAX_DEPTH {
            Err(TOO_DEEP)
        } else {
            inner(self)
        };
        self.analysis.depth = depth;
        read
    }

    /// Skips line continuations, which may fall even inside an operator.
    pub fn peek(&mut self) -> Option<char> {
        while let Some(rest) = self.rest.strip_prefix("\\\n") {
            self.rest = rest;
        }
        self.rest.chars().next()
    }

    pub fn next(&mut self) -> Reading<char> {
        self.peek();
        self.next_raw()
    }

    pub fn next_raw(&mut self) -> Reading<char> {
        let mut chars = self.rest.chars();
        let c = chars.next().ok_or(SYNTAX)?;
        self.rest = chars.as_str();
        Ok(c)
    }

    pub fn eat(&mut self, text: &str) -> bool {
        self.peek();
        let start = self.rest;
        let found = text.chars().all(|c| self.next() == Ok(c));
        if !found {
            self.rest = start;
        }
        found
    }

    pub fn sees(&mut self, text: &str) -> bool {
        self.peek();
        let start = self.rest;
        let found = self.eat(text);
        self.rest = start;
        found
    }

    pub fn eat_extension(&mut self, text: &str) -> bool {
        !self.analysis.posix && self.eat(text)
    }

    pub fn until(&mut self, end: char) -> Reading<&'a str> {
        let taken;
        (taken, self.rest) = self.rest.split_once(end).ok_or(SYNTAX)?;
        Ok(taken)
    }

    pub fn since(&self, start: &str) -> String {
        start[..start.len() - self.rest.len()].replace("\\\n", "")
    }

    /// Skips blanks and a comment.
    pub fn skip_blanks(&mut self) {
        while self.eat(" ") || self.eat("\t") {}
        if self.peek() == Some('#') {
            self.rest = self.rest.trim_start_matches(|c| c != '\n');
        }
    }
}
