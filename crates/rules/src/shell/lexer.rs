//! Splits a list of commands into words and operators, and reads redirections.

use super::cursor::Cursor;
use super::expansion::is_assignment;
use super::tokens::TokenList;
use super::{Analyzed, Expansion, SYNTAX, parser};

/// Here and in `REDIRECTIONS`, an operator comes before any shorter one that it starts with.
const OPERATORS: [&str; 12] = [
    ";;&", ";;", ";&", ";", "&&", "&", "||", "|&", "|", "(", ")", "\n",
];
const REDIRECTIONS: [&str; 10] = ["<<<", "<<-", "<<", "<&", "<>", "<", ">>", ">&", ">|", ">"];
/// How the compound commands start that `time` may precede.
const COMPOUNDS: [&str; 7] = ["(", "{ ", "{\n", "for ", "while ", "until ", "if "];

/// What ends a list of commands.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum ListEnd {
    EndOfText,
    /// The `)` of a command substitution or a process substitution.
    Parenthesis,
}

/// A here-document whose operator has been read. Its body starts after the next line break.
struct HereDocument {
    delimiter: String,
    /// The delimiter is not quoted, so the shell expands the body.
    expands: bool,
    /// The operator is `<<-`.
    strips_tabs: bool,
}

/// One line of a here-document.
struct Line {
    text: String,
    /// It was joined from several lines by backslashes.
    is_joined: bool,
}

impl Cursor<'_> {
    /// Reads a list of commands and analyzes each. If the list does not parse, none of its own commands is analyzed.
    pub fn list(&mut self, end: ListEnd) -> Analyzed<()> {
        self.nested(|cursor| {
            let tokens = cursor.read_tokens(end)?;
            for item in parser::parse(tokens.tokens())? {
                cursor.analysis.item(&item);
            }
            Ok(())
        })
    }

    fn read_tokens(&mut self, end: ListEnd) -> Analyzed<TokenList> {
        let mut tokens = TokenList::default();
        let mut pending = Vec::new();
        loop {
            self.skip_blanks();
            let has_ended = match end {
                ListEnd::EndOfText => self.peek().is_none(),
                ListEnd::Parenthesis => !tokens.has_open_construct() && self.consume(")"),
            };
            if has_ended {
                break;
            }
            if self.consume("\n") {
                tokens.push_operator("\n")?;
                for document in pending.drain(..) {
                    self.here_document(&document, end)?;
                }
                continue;
            }
            let start = self.rest;
            self.token(&mut tokens, &mut pending)?;
            // A line break inside some constructs begins the here-document, and inside others does not.
            if !pending.is_empty() && self.since(start).contains('\n') {
                return Err(SYNTAX);
            }
        }
        if !pending.is_empty() {
            return Err(SYNTAX);
        }
        Ok(tokens)
    }

    fn token(&mut self, tokens: &mut TokenList, pending: &mut Vec<HereDocument>) -> Analyzed<()> {
        if !self.analysis.as_dash && tokens.accepts_arithmetic() && self.arithmetic("((")? {
            tokens.push_expression();
        } else if let Some(operator) = self.redirection_operator() {
            pending.extend(self.redirection(operator)?);
            tokens.push_redirection();
        } else if let Some(operator) = OPERATORS
            .into_iter()
            .find(|operator| self.consume(operator))
        {
            tokens.push_operator(operator)?;
        } else {
            self.word_token(tokens)?;
        }
        Ok(())
    }

    fn word_token(&mut self, tokens: &mut TokenList) -> Analyzed<()> {
        let (mut word, written) = self.word()?;
        let bash = !self.analysis.as_dash;
        if matches!(self.peek(), Some('<' | '>')) {
            // This is the descriptor of a redirection. Dash takes more than one digit for an argument instead.
            if written.bytes().all(|byte| byte.is_ascii_digit()) {
                self.analysis.has_effects |= written.len() > 1;
                return Ok(());
            } else if written.starts_with('{') && written.ends_with('}') {
                // `{name}>file` assigns a new descriptor to the variable.
                self.analysis.has_effects = true;
                self.analysis.scan_deferred_expansions(&word);
                return if word.expansion == Expansion::Literal {
                    Ok(())
                } else {
                    Err(SYNTAX)
                };
            }
        }
        if word.is_assignment && written.ends_with('=') && self.consume("(") {
            self.nested(Self::array)?;
            word.push_unknown(Expansion::AnyWords);
        } else if bash && tokens.is_at_command_start() && written == "[[" {
            self.conditional()?;
            tokens.push_expression();
            return Ok(());
        } else if tokens.is_at_command_start() && written == "time" {
            self.skip_blanks();
            // Before a simple command, `time` stays as a word, and `wrappers` looks past it.
            if COMPOUNDS.iter().any(|start| self.starts_with(start)) {
                return Ok(());
            }
        }
        tokens.push_word(word, &written)
    }

    /// Reads what follows `name=(`.
    fn array(&mut self) -> Analyzed<()> {
        loop {
            self.skip_blanks();
            if self.consume(")") {
                // With more text after it, bash takes the whole as one ordinary word.
                return if self.peek().is_none_or(|c| " \t\n;&|)".contains(c)) {
                    Ok(())
                } else {
                    Err(SYNTAX)
                };
            } else if !self.consume("\n") {
                let (word, written) = self.word()?;
                if written.starts_with('[') && !is_assignment(&format!("_{written}")) {
                    return Err(SYNTAX);
                }
                self.analysis.scan_deferred_expansions(&word);
            }
        }
    }

    /// Reads what follows `[[`.
    fn conditional(&mut self) -> Analyzed<()> {
        self.analysis.has_effects = true;
        let mut level = 0_usize;
        loop {
            let substitutes = self.starts_with("<(") || self.starts_with(">(");
            match self.peek().ok_or(SYNTAX)? {
                // It begins a comment, except in a regular expression.
                '#' => return Err(SYNTAX),
                '(' => level += 1,
                ')' => level = level.checked_sub(1).ok_or(SYNTAX)?,
                ' ' | '\t' | '\n' | '&' | '|' | '<' | '>' if !substitutes => {}
                _ => {
                    let (word, written) = self.word()?;
                    if written == "]]" && level == 0 {
                        return Ok(());
                    }
                    self.analysis.scan_deferred_expansions(&word);
                    continue;
                }
            }
            self.next()?;
        }
    }

    fn redirection_operator(&mut self) -> Option<&'static str> {
        if self.starts_with("<(") || self.starts_with(">(") {
            None
        } else if self.consume_bash_only("&>>") || self.consume_bash_only("&>") {
            Some(">")
        } else {
            REDIRECTIONS
                .into_iter()
                .find(|operator| self.consume(operator))
        }
    }

    /// Reads the target of `operator`, and returns the here-document if it announces one.
    fn redirection(&mut self, operator: &str) -> Analyzed<Option<HereDocument>> {
        self.skip_blanks();
        // Bash ends the word at this dash, even with no blank after it.
        if operator.ends_with('&') && self.consume("-") {
            return Ok(None);
        }
        let (word, written) = self.word()?;
        let harmless = match (operator, word.value()) {
            ("<<" | "<<-", Some(end)) if !written.contains('$') => {
                let expands = !written.contains(['\'', '"', '\\']);
                return Ok(Some(HereDocument {
                    delimiter: end.into(),
                    expands,
                    strips_tabs: operator == "<<-",
                }));
            }
            ("<<" | "<<-", _) => return Err(SYNTAX),
            (_, None) => false,
            (_, Some("/dev/null")) | ("<<<", _) => true,
            // Bash opens a network connection for these two names.
            ("<", Some(path)) => !path.starts_with("/dev/tcp/") && !path.starts_with("/dev/udp/"),
            ("<&" | ">&", Some(descriptor)) => {
                descriptor.parse::<u8>().is_ok() && !descriptor.starts_with('+')
            }
            _ => false,
        };
        // Bash expands the target of `>&` a second time if it is not a descriptor.
        if operator == ">&" && word.expansion == Expansion::Literal {
            self.analysis.expand(&word.text)?;
        }
        self.analysis.has_effects |= !harmless;
        Ok(None)
    }

    /// Reads the body of `document`, which stands in a list that `list_end` ends.
    fn here_document(&mut self, document: &HereDocument, list_end: ListEnd) -> Analyzed<()> {
        let mut body = String::new();
        loop {
            let line = self.line_of(document)?;
            let text = if document.strips_tabs {
                line.text.trim_start_matches('\t')
            } else {
                &line.text
            };
            match text.strip_prefix(&document.delimiter) {
                // Shells disagree on whether these two end the document.
                Some("") if line.is_joined => return Err(SYNTAX),
                Some(rest) if list_end == ListEnd::Parenthesis && rest.contains(')') => {
                    return Err(SYNTAX);
                }
                Some("") => break,
                _ => body.extend([text, "\n"]),
            }
        }
        if document.expands {
            self.analysis.expand(&body)?;
        }
        Ok(())
    }

    fn line_of(&mut self, document: &HereDocument) -> Analyzed<Line> {
        let mut line = Line {
            text: String::new(),
            is_joined: false,
        };
        while !self.rest.is_empty() {
            let (part, rest) = self.rest.split_once('\n').unwrap_or((self.rest, ""));
            self.rest = rest;
            line.text += part;
            let final_backslashes = part.len() - part.trim_end_matches('\\').len();
            if !document.expands || final_backslashes.is_multiple_of(2) {
                return Ok(line);
            }
            line.text.pop();
            line.is_joined = true;
        }
        Err(SYNTAX)
    }
}
