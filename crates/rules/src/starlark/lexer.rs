//! Splits a rules file into tokens, and turns its indentation into `Indent` and `Dedent` tokens.

use std::rc::Rc;

use super::{ScriptError, ScriptResult, Span};
use crate::escapes::control_character;

#[derive(Clone, PartialEq)]
pub(super) enum Token {
    Name(Rc<str>),
    /// Punctuation or a keyword.
    Symbol(&'static str),
    Int(i64),
    Str(Rc<str>),
    FormatString(Rc<str>),
    Newline,
    Indent,
    Dedent,
    End,
}

/// Separated by spaces. A symbol comes before any shorter one that it starts with.
const PUNCTUATION: &str = "+= == != <= >= ( ) [ ] { } , : ; . = + - % < >";
const KEYWORDS: &str =
    "and break continue def elif else for if in lambda load not or pass return while";

struct Lexer<'a> {
    rest: &'a str,
    /// How many brackets are open. Inside them, a line break does not end the statement.
    brackets: usize,
}

pub(super) fn tokens(text: &str) -> ScriptResult<Vec<(Token, Span)>> {
    let mut lexer = Lexer {
        rest: text.strip_prefix('\u{feff}').unwrap_or(text),
        brackets: 0,
    };
    let mut tokens: Vec<(Token, Span)> = Vec::new();
    let mut indents = vec![0];
    let mut line_start = true;
    loop {
        let blanks = lexer.take_while(|c| matches!(c, ' ' | '\t' | '\r'));
        if lexer.rest.starts_with('#') {
            lexer.take_while(|c| c != '\n');
        }
        let start = text.len() - lexer.rest.len();
        let here = start..start;
        if lexer.consume("\\\n") || lexer.consume("\\\r\n") {
            continue;
        }
        if lexer.rest.is_empty() || lexer.consume("\n") {
            if !line_start && lexer.brackets == 0 {
                tokens.push((Token::Newline, here));
                line_start = true;
            }
            if lexer.rest.is_empty() {
                break;
            }
            continue;
        }
        if std::mem::take(&mut line_start) {
            if indents.last() < Some(&blanks.len()) {
                indents.push(blanks.len());
                tokens.push((Token::Indent, here.clone()));
            }
            while indents.pop_if(|width| *width > blanks.len()).is_some() {
                tokens.push((Token::Dedent, here.clone()));
            }
            if blanks.contains('\t') || indents.last() != Some(&blanks.len()) {
                return Err(
                    ScriptError::from("indent with spaces, as far as an enclosing block").at(&here),
                );
            }
        }
        let token = lexer.token().map_err(|error| error.at(&here))?;
        tokens.push((token, start..text.len() - lexer.rest.len()));
    }
    let last = tokens.last().map_or(0..0, |(_, span)| span.clone());
    tokens.extend(
        indents
            .iter()
            .skip(1)
            .map(|_| (Token::Dedent, last.clone())),
    );
    tokens.push((Token::End, last));
    Ok(tokens)
}

impl<'a> Lexer<'a> {
    fn consume(&mut self, text: &str) -> bool {
        let Some(rest) = self.rest.strip_prefix(text) else {
            return false;
        };
        self.rest = rest;
        true
    }

    fn take_while(&mut self, wanted: impl Fn(char) -> bool) -> &'a str {
        let length = self.rest.find(|c| !wanted(c)).unwrap_or(self.rest.len());
        let (taken, rest) = self.rest.split_at(length);
        self.rest = rest;
        taken
    }

    fn next_in_string(&mut self) -> ScriptResult<char> {
        let mut chars = self.rest.chars();
        let c = chars
            .find(|&c| c != '\r')
            .ok_or("this string is not closed")?;
        self.rest = chars.as_str();
        Ok(c)
    }

    fn token(&mut self) -> ScriptResult<Token> {
        let word = self.take_while(|c| c.is_ascii_alphanumeric() || c == '_');
        if matches!(word, "" | "r" | "f" | "fr")
            && let Some(quote) = ["\"\"\"", "'''", "\"", "'"]
                .into_iter()
                .find(|quote| self.consume(quote))
        {
            let text = self.string(quote, word.contains('r'))?.into();
            return Ok(if word.contains('f') {
                Token::FormatString(text)
            } else {
                Token::Str(text)
            });
        }
        if word.starts_with(|c: char| c.is_ascii_digit()) {
            return word
                .parse()
                .map(Token::Int)
                .map_err(|_| "expected a decimal integer of 64 bits".into());
        }
        if !word.is_empty() {
            let keyword = KEYWORDS.split(' ').find(|keyword| *keyword == word);
            return Ok(match keyword {
                Some(keyword) => Token::Symbol(keyword),
                None => Token::Name(word.into()),
            });
        }
        let symbol = PUNCTUATION
            .split(' ')
            .find(|symbol| self.consume(symbol))
            .ok_or(
                "unsupported character (it may be an invisible one, such as a non-breaking space)",
            )?;
        match symbol {
            "(" | "[" | "{" => self.brackets += 1,
            ")" | "]" | "}" => self.brackets = self.brackets.saturating_sub(1),
            _ => {}
        }
        Ok(Token::Symbol(symbol))
    }

    fn string(&mut self, quote: &str, raw: bool) -> ScriptResult<String> {
        let mut text = String::new();
        while !self.consume(quote) {
            match self.next_in_string()? {
                '\n' if quote.len() == 1 => return Err("this string is not closed".into()),
                '\\' if raw => match self.next_in_string()? {
                    c @ ('\'' | '"') => text.push(c),
                    c => text.extend(['\\', c]),
                },
                '\\' => self.escape(&mut text)?,
                c => text.push(c),
            }
        }
        Ok(text)
    }

    fn escape(&mut self, text: &mut String) -> ScriptResult<()> {
        let octal = self
            .rest
            .chars()
            .take(3)
            .take_while(|c| c.is_digit(8))
            .count();
        if octal > 0 {
            text.push(self.code_point(octal, 8)?);
            return Ok(());
        }
        match self.next_in_string()? {
            '\n' => {}
            'x' => text.push(self.code_point(2, 16)?),
            'u' => text.push(self.code_point(4, 16)?),
            'U' => text.push(self.code_point(8, 16)?),
            c @ ('\\' | '\'' | '"') => text.push(c),
            c => match control_character(c) {
                Some(control) => text.push(control),
                None => text.extend(['\\', c]),
            },
        }
        Ok(())
    }

    /// Reads the `length` digits of a numeric escape.
    fn code_point(&mut self, length: usize, radix: u32) -> ScriptResult<char> {
        let (digits, rest) = self.rest.split_at_checked(length).ok_or("invalid escape")?;
        self.rest = rest;
        let code = digits
            .chars()
            .try_fold(0, |code, digit| Some(code * radix + digit.to_digit(radix)?));
        Ok(code.and_then(char::from_u32).ok_or("invalid escape")?)
    }
}
