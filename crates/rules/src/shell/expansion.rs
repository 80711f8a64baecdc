//! Reads one word: removes its quotes and follows its substitutions.

use super::cursor::Cursor;
use super::lexer::ListEnd;
use super::word::UNKNOWN_PART;
use super::{Analysis, Analyzed, COMPUTED, Expansion, SYNTAX, Word};
use crate::escapes::control_character;

fn is_name_character(c: char) -> bool {
    c.is_ascii_alphanumeric() || c == '_'
}

/// Whether a word starts with `name=`, `name+=` or `name[subscript]=`.
pub(super) fn is_assignment(written: &str) -> bool {
    let rest = written.trim_start_matches(is_name_character);
    let named = rest.len() < written.len() && !written.starts_with(|c: char| c.is_ascii_digit());
    let (subscript, rest) = rest
        .strip_prefix('[')
        .and_then(|rest| rest.split_once(']'))
        .unwrap_or(("", rest));
    named && is_complete_subscript(subscript) && (rest.starts_with('=') || rest.starts_with("+="))
}

/// Whether a `]` after this surely ends the subscript. If not, bash reads on, across blanks.
fn is_complete_subscript(subscript: &str) -> bool {
    let mut text = subscript;
    for (open, close) in [("'", "'"), ("\"", "\""), ("${", "}")] {
        text = text
            .strip_prefix(open)
            .and_then(|rest| rest.strip_suffix(close))
            .unwrap_or(text);
    }
    !text.contains(['\\', '\'', '"', '`', '[', '{', '('])
}

impl Analysis {
    /// Follows the substitutions in text that is expanded as a here-document is.
    pub(super) fn expand(&mut self, text: &str) -> Analyzed<()> {
        Cursor::new(text, self)?.nested(|cursor| cursor.quoted(&mut Word::default(), None))
    }

    /// Follows substitutions that are quoted in `word`. Bash runs them after all if the value is later used as a
    /// subscript, in arithmetic, as a prompt (`PS1`) or as the name of a start-up file (`ENV`).
    pub(super) fn scan_deferred_expansions(&mut self, word: &Word) {
        let text = &word.text;
        let is_special = ["PS", "ENV=", "BASH_ENV="]
            .iter()
            .any(|name| text.starts_with(name));
        let is_evaluated = is_special || text.contains('[') || text.contains("=(");
        if is_evaluated && (text.contains("$(") || text.contains('`')) {
            self.has_effects = true;
            let result = self.expand(&word.text.replace(UNKNOWN_PART, "${_}"));
            self.record(result);
        }
    }
}

impl Cursor<'_> {
    /// Reads a word. Also returns how it was written, with its quotes.
    pub fn word(&mut self) -> Analyzed<(Word, String)> {
        let start = self.rest;
        let mut word = Word::default();
        let mut has_open_brace = false;
        let mut has_brace_list = false;
        let mut has_bracket = false;
        while let Some(c) = self.peek() {
            if self.consume("<(") || self.consume(">(") {
                self.list(ListEnd::Parenthesis)?;
                self.analysis.has_effects = true;
                word.push_unknown(Expansion::OneWord);
                continue;
            } else if " \t\n;&|()<>".contains(c) {
                break;
            }
            match self.next()? {
                '\\' => word.text.push(self.next_raw()?),
                '\'' => word.text += self.until('\'')?,
                '"' => self.quoted(&mut word, Some('"'))?,
                '$' if self.consume_bash_only("'") => self.ansi_c(&mut word)?,
                '$' if self.consume_bash_only("\"") => self.quoted(&mut word, Some('"'))?,
                '$' | '`' => self.expansion(c, &mut word, Expansion::AnyWords)?,
                '~' if word.text.is_empty() => {
                    while self
                        .peek()
                        .is_some_and(|c| is_name_character(c) || "+-.".contains(c))
                    {
                        self.next()?;
                    }
                    word.push_unknown(Expansion::OneWord);
                }
                _ => {
                    // `{a,b}` and `{1..9}` expand to several words.
                    has_brace_list |=
                        has_open_brace && (c == ',' || (c == '.' && word.text.ends_with('.')));
                    has_open_brace |= c == '{';
                    has_bracket |= c == '[';
                    word.text.push(c);
                    word.expansion = word.expansion.max(match c {
                        '*' | '?' => Expansion::Glob,
                        '}' if has_brace_list => Expansion::AnyWords,
                        _ => Expansion::Literal,
                    });
                }
            }
        }
        let written = self.since(start);
        self.analysis.charge(written.len())?;
        if has_bracket && written != "[" && written != "[[" {
            word.expansion = word.expansion.max(Expansion::Glob);
        }
        word.is_assignment = is_assignment(&written);
        if written.is_empty() {
            Err(SYNTAX)
        } else {
            Ok((word, written))
        }
    }

    /// Reads text in double quotes up to `close`, or the body of a here-document if there is no `close`.
    fn quoted(&mut self, word: &mut Word, close: Option<char>) -> Analyzed<()> {
        while self.peek() != close {
            match self.next()? {
                '\\' => match self.next_raw()? {
                    c @ ('$' | '`' | '"' | '\\') => word.text.push(c),
                    c => word.text.extend(['\\', c]),
                },
                c @ ('$' | '`') => self.expansion(c, word, Expansion::OneWord)?,
                c => word.text.push(c),
            }
        }
        self.consume("\"");
        Ok(())
    }

    /// Reads what follows `$'`.
    fn ansi_c(&mut self, word: &mut Word) -> Analyzed<()> {
        loop {
            match self.next_raw()? {
                '\'' => return Ok(()),
                '\\' => self.ansi_c_escape(word)?,
                c => word.text.push(c),
            }
        }
    }

    fn ansi_c_escape(&mut self, word: &mut Word) -> Analyzed<()> {
        let start = self.rest;
        let (digits, max_digits, radix) = match self.next_raw()? {
            '0'..='7' => (start, 3, 8),
            'x' => (self.rest, 2, 16),
            'u' => (self.rest, 4, 16),
            'U' => (self.rest, 8, 16),
            'c' => return Err(SYNTAX),
            c => {
                match control_character(c) {
                    Some(control) => word.text.push(control),
                    None if "eE".contains(c) => word.text.push('\x1b'),
                    None if "\\'\"?".contains(c) => word.text.push(c),
                    None => word.text.extend(['\\', c]),
                }
                return Ok(());
            }
        };
        let length = digits
            .chars()
            .take(max_digits)
            .take_while(|c| c.is_digit(radix))
            .count();
        let (number, rest) = digits.split_at(length);
        self.rest = rest;
        match u32::from_str_radix(number, radix) {
            Ok(code @ 1..128) => word.text.extend(char::from_u32(code)),
            // A zero cuts the string short, and the rest depend on the locale.
            _ => word.push_unknown(Expansion::AnyWords),
        }
        Ok(())
    }

    /// Reads what follows `first`, which is `$` or a backquote. `expansion` is what a plain variable becomes here.
    fn expansion(
        &mut self,
        first: char,
        word: &mut Word,
        mut expansion: Expansion,
    ) -> Analyzed<()> {
        let start = self.rest;
        if first == '`' {
            self.backquoted()?;
        } else if self.consume("(") {
            if !self.arithmetic("(")? {
                self.list(ListEnd::Parenthesis)?;
            }
        } else if self.consume_bash_only("[") {
            self.enclosed(Some('['), ']')?;
        } else if self.consume("{") {
            // From bash 5.3 on, `${ command; }` is a substitution. In zsh, `${(e)name}` evaluates.
            if self
                .peek()
                .is_some_and(|c| c.is_whitespace() || "|(".contains(c))
            {
                return Err(SYNTAX);
            }
            self.enclosed(None, '}')?;
            let written = self.since(start);
            // `${x@P}` expands the value as a prompt. `${x[@]}` and `${!x}` may be several words even in quotes.
            if written.ends_with("@P}") {
                return Err(COMPUTED);
            } else if written.contains(['@', '!']) {
                expansion = Expansion::AnyWords;
            }
        } else if self.consume("@") {
            expansion = Expansion::AnyWords;
        } else if self
            .peek()
            .is_some_and(|c| c.is_ascii_digit() || "*#?-$!".contains(c))
        {
            self.next()?;
        } else if self.peek().is_some_and(is_name_character) {
            while self.peek().is_some_and(is_name_character) {
                self.next()?;
            }
        } else {
            word.text.push('$');
            return Ok(());
        }
        self.analysis.has_effects = true;
        word.push_unknown(expansion);
        Ok(())
    }

    /// Reads `open` and an expression up to `))`, or nothing if the parentheses turn out to be subshells.
    pub fn arithmetic(&mut self, open: &str) -> Analyzed<bool> {
        let start = self.rest;
        if !self.consume(open) {
            return Ok(false);
        }
        self.enclosed(Some('('), ')')?;
        self.analysis.has_effects = true;
        self.analysis.charge(start.len() - self.rest.len())?;
        let closed = self.consume(")");
        if !closed {
            self.rest = start;
        }
        Ok(closed)
    }

    /// Reads the inside of a parameter expansion or of arithmetic, up to the `close` that matches no `open`.
    fn enclosed(&mut self, open: Option<char>, close: char) -> Analyzed<()> {
        self.nested(|cursor| {
            let mut level = 0_usize;
            let mut inside = Word::default();
            loop {
                match cursor.next()? {
                    c if c == close && level == 0 => break,
                    c if c == close => level -= 1,
                    c if Some(c) == open => level += 1,
                    '\\' => inside.text.push(cursor.next_raw()?),
                    '"' => cursor.quoted(&mut inside, Some('"'))?,
                    '\'' if quoting_matters(cursor.until('\'')?, close) => return Err(SYNTAX),
                    '<' | '>' if open.is_none() && cursor.consume("(") => {
                        cursor.list(ListEnd::Parenthesis)?
                    }
                    ' ' | '\t' | '\n' if open.is_some() && cursor.starts_with("#") => {
                        return Err(SYNTAX);
                    }
                    c @ ('$' | '`') => cursor.expansion(c, &mut inside, Expansion::AnyWords)?,
                    c => inside.text.push(c),
                }
            }
            cursor.analysis.scan_deferred_expansions(&inside);
            Ok(())
        })
    }

    fn backquoted(&mut self) -> Analyzed<()> {
        let mut script = String::new();
        loop {
            match self.next()? {
                '`' => break,
                '\\' => match self.next_raw()? {
                    c @ ('$' | '`' | '\\') => script.push(c),
                    c => script.extend(['\\', c]),
                },
                c => script.push(c),
            }
        }
        self.analysis.script(&script);
        // Whether this backslash is removed depends on the quotes around and on the shell.
        if script.contains("\\\"") {
            self.analysis.script(&script.replace("\\\"", "\""));
        }
        Ok(())
    }
}

/// Single quotes inside an expansion count as quotes only in some places and in some shells. Returns whether
/// `text`, which stands between such quotes, would be read differently if they did not count.
fn quoting_matters(text: &str, close: char) -> bool {
    text.contains(['`', '"', close])
        || ["$(", "${", "$[", "$\\"]
            .iter()
            .any(|start| text.contains(start))
        || text
            .split('\\')
            .skip(1)
            .any(|escape| !escape.starts_with(['n', 'r', 't']))
}
