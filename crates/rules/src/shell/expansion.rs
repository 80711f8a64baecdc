//! Reads one word: removes its quotes and follows its substitutions.

use super::cursor::Cursor;
use super::word::HOLE;
use super::{Analysis, COMPUTED, Kind, Reading, SYNTAX, Word};

fn in_name(c: char) -> bool {
    c.is_ascii_alphanumeric() || c == '_'
}

pub(super) fn is_assignment(written: &str) -> bool {
    let rest = written.trim_start_matches(in_name);
    let named = rest.len() < written.len() && !written.starts_with(|c: char| c.is_ascii_digit());
    let (subscript, rest) = rest
        .strip_prefix('[')
        .and_then(|rest| rest.split_once(']'))
        .unwrap_or(("", rest));
    named && is_whole(subscript) && (rest.starts_with('=') || rest.starts_with("+="))
}

/// Whether a `]` after this surely ends the subscript. If not, bash reads on, across blanks.
fn is_whole(subscript: &str) -> bool {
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
    pub(super) fn expand(&mut self, text: &str) -> Reading<()> {
        Cursor::new(text, self)?.nested(|cursor| cursor.quoted(&mut Word::default(), None))
    }

    /// Bash expands a quoted value after all if it is used as a subscript, in arithmetic or as a prompt.
    pub(super) fn expand_later(&mut self, word: &Word) {
        let text = &word.text;
        let is_special = ["PS", "ENV=", "BASH_ENV="]
            .iter()
            .any(|name| text.starts_with(name));
        let is_evaluated = is_special || text.contains('[') || text.contains("=(");
        if is_evaluated && (text.contains("$(") || text.contains('`')) {
            self.has_effects = true;
            let read = self.expand(&word.text.replace(HOLE, "${_}"));
            self.note(read);
        }
    }
}

impl Cursor<'_> {
    /// The word, and how it was written.
    pub fn word(&mut self) -> Reading<(Word, String)> {
        let start = self.rest;
        let mut word = Word::default();
        let (mut brace, mut brace_list, mut bracket) = (false, false, false);
        while let Some(c) = self.peek() {
            if self.eat("<(") || self.eat(">(") {
                self.list(true)?;
                self.analysis.has_effects = true;
                word.hole(Kind::One);
                continue;
            } else if " \t\n;&|()<>".contains(c) {
                break;
            }
            match self.next()? {
                '\\' => word.text.push(self.next_raw()?),
                '\'' => word.text += self.until('\'')?,
                '"' => self.quoted(&mut word, Some('"'))?,
                '$' if self.eat_extension("'") => self.ansi_c(&mut word)?,
                '$' if self.eat_extension("\"") => self.quoted(&mut word, Some('"'))?,
                '$' | '`' => self.expansion(c, &mut word, Kind::Many)?,
                '~' if word.text.is_empty() => {
                    while self.peek().is_some_and(|c| in_name(c) || "+-.".contains(c)) {
                        self.next()?;
                    }
                    word.hole(Kind::One);
                }
                _ => {
                    brace_list |= brace && (c == ',' || (c == '.' && word.text.ends_with('.')));
                    brace |= c == '{';
                    bracket |= c == '[';
                    word.text.push(c);
                    word.kind = word.kind.max(match c {
                        '*' | '?' => Kind::Glob,
                        '}' if brace_list => Kind::Many,
                        _ => Kind::Literal,
                    });
                }
            }
        }
        let written = self.since(start);
        self.analysis.spend(written.len())?;
        if bracket && written != "[" && written != "[[" {
            word.kind = word.kind.max(Kind::Glob);
        }
        word.assigns = is_assignment(&written);
        if written.is_empty() {
            Err(SYNTAX)
        } else {
            Ok((word, written))
        }
    }

    fn quoted(&mut self, word: &mut Word, close: Option<char>) -> Reading<()> {
        while self.peek() != close {
            match self.next()? {
                '\\' => match self.next_raw()? {
                    c @ ('$' | '`' | '"' | '\\') => word.text.push(c),
                    c => word.text.extend(['\\', c]),
                },
                c @ ('$' | '`') => self.expansion(c, word, Kind::One)?,
                c => word.text.push(c),
            }
        }
        self.eat("\"");
        Ok(())
    }

    fn ansi_c(&mut self, word: &mut Word) -> Reading<()> {
        loop {
            match self.next_raw()? {
                '\'' => return Ok(()),
                '\\' => self.ansi_c_escape(word)?,
                c => word.text.push(c),
            }
        }
    }

    fn ansi_c_escape(&mut self, word: &mut Word) -> Reading<()> {
        let start = self.rest;
        let (digits, most, radix) = match self.next_raw()? {
            '0'..='7' => (start, 3, 8),
            'x' => (self.rest, 2, 16),
            'u' => (self.rest, 4, 16),
            'U' => (self.rest, 8, 16),
            'c' => return Err(SYNTAX),
            c => {
                match "abtnvfr"
                    .chars()
                    .zip('\x07'..)
                    .find(|(letter, _)| *letter == c)
                {
                    Some((_, control)) => word.text.push(control),
                    None if "eE".contains(c) => word.text.push('\x1b'),
                    None if "\\'\"?".contains(c) => word.text.push(c),
                    None => word.text.extend(['\\', c]),
                }
                return Ok(());
            }
        };
        let number;
        (number, self.rest) = digits.split_at(
            digits
                .chars()
                .take(most)
                .take_while(|c| c.is_digit(radix))
                .count(),
        );
        match u32::from_str_radix(number, radix) {
            Ok(code @ 1..128) => word.text.extend(char::from_u32(code)),
            // A zero cuts the string short, and the rest depend on the locale.
            _ => word.hole(Kind::Many),
        }
        Ok(())
    }

    /// Reads what follows a `$` or a backquote.
    fn expansion(&mut self, first: char, word: &mut Word, mut kind: Kind) -> Reading<()> {
        let start = self.rest;
        if first == '`' {
            self.backquoted()?;
        } else if self.eat("(") {
            if !self.arithmetic("(")? {
                self.list(true)?;
            }
        } else if self.eat_extension("[") {
            self.enclosed(Some('['), ']')?;
        } else if self.eat("{") {
            // From bash 5.3 on, `${ command; }` is a substitution. In zsh, `${(e)name}` evaluates.
            if self
                .peek()
                .is_some_and(|c| c.is_whitespace() || "|(".contains(c))
            {
                return Err(SYNTAX);
            }
            self.enclosed(None, '}')?;
            let written = self.since(start);
            if written.ends_with("@P}") {
                return Err(COMPUTED);
            } else if written.contains(['@', '!']) {
                kind = Kind::Many;
            }
        } else if self.eat("@") {
            kind = Kind::Many;
        } else if self
            .peek()
            .is_some_and(|c| c.is_ascii_digit() || "*#?-$!".contains(c))
        {
            self.next()?;
        } else if self.peek().is_some_and(in_name) {
            while self.peek().is_some_and(in_name) {
                self.next()?;
            }
        } else {
            word.text.push('$');
            return Ok(());
        }
        self.analysis.has_effects = true;
        word.hole(kind);
        Ok(())
    }

    /// Reads `open` and an expression up to `))`, or nothing if the parentheses turn out to be subshells.
    pub fn arithmetic(&mut self, open: &str) -> Reading<bool> {
        let start = self.rest;
        if !self.eat(open) {
            return Ok(false);
        }
        self.enclosed(Some('('), ')')?;
        self.analysis.has_effects = true;
        self.analysis.spend(start.len() - self.rest.len())?;
        let closed = self.eat(")");
        if !closed {
            self.rest = start;
        }
        Ok(closed)
    }

    /// The inside of a parameter expansion or of arithmetic.
    fn enclosed(&mut self, open: Option<char>, close: char) -> Reading<()> {
        self.nested(|cursor| {
            let (mut level, mut inside) = (0_usize, Word::default());
            loop {
                match cursor.next()? {
                    c if c == close && level == 0 => break,
                    c if c == close => level -= 1,
                    c if Some(c) == open => level += 1,
                    '\\' => inside.text.push(cursor.next_raw()?),
                    '"' => cursor.quoted(&mut inside, Some('"'))?,
                    '\'' if may_act(cursor.until('\'')?, close) => return Err(SYNTAX),
                    '<' | '>' if open.is_none() && cursor.eat("(") => cursor.list(true)?,
                    ' ' | '\t' | '\n' if open.is_some() && cursor.sees("#") => return Err(SYNTAX),
                    c @ ('$' | '`') => cursor.expansion(c, &mut inside, Kind::Many)?,
                    c => inside.text.push(c),
                }
            }
            cursor.analysis.expand_later(&inside);
            Ok(())
        })
    }

    fn backquoted(&mut self) -> Reading<()> {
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

/// Single quotes inside an expansion quote in some places and shells only. Does it matter for this text?
fn may_act(text: &str, close: char) -> bool {
    text.contains(['`', '"', close])
        || ["$(", "${", "$[", "$\\"]
            .iter()
            .any(|start| text.contains(start))
        || text
            .split('\\')
            .skip(1)
            .any(|escape| !escape.starts_with(['n', 'r', 't']))
}
