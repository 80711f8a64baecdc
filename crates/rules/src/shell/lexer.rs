//! Splits a list of commands into words and operators, and reads redirections.

use super::cursor::Cursor;
use super::expansion::is_assignment;
use super::grammar::Skeleton;
use super::{Kind, Reading, SYNTAX};

const OPERATORS: [&str; 12] = [
    ";;&", ";;", ";&", ";", "&&", "&", "||", "|&", "|", "(", ")", "\n",
];
const REDIRECTIONS: [&str; 10] = ["<<<", "<<-", "<<", "<&", "<>", "<", ">>", ">&", ">|", ">"];
const COMPOUNDS: [&str; 7] = ["(", "{ ", "{\n", "for ", "while ", "until ", "if "];

struct HereDocument {
    end: String,
    expands: bool,
    strips_tabs: bool,
}

impl Cursor<'_> {
    /// Reads commands up to the end of the text, or to the `)` of a substitution.
    pub fn list(&mut self, substitution: bool) -> Reading<()> {
        self.nested(|cursor| {
            let mut skeleton = Skeleton::default();
            let mut pending = Vec::new();
            loop {
                cursor.skip_blanks();
                let ended = if substitution {
                    skeleton.is_closed() && cursor.eat(")")
                } else {
                    cursor.peek().is_none()
                };
                if ended {
                    return if pending.is_empty() {
                        skeleton.parse(cursor.analysis)
                    } else {
                        Err(SYNTAX)
                    };
                } else if cursor.eat("\n") {
                    skeleton.operator("\n")?;
                    pending
                        .drain(..)
                        .try_for_each(|document| cursor.here_document(&document, substitution))?;
                } else {
                    let start = cursor.rest;
                    cursor.token(&mut skeleton, &mut pending)?;
                    // A line break inside some constructs begins the here-document, and inside others does not.
                    if !pending.is_empty() && cursor.since(start).contains('\n') {
                        return Err(SYNTAX);
                    }
                }
            }
        })
    }

    fn token(&mut self, skeleton: &mut Skeleton, pending: &mut Vec<HereDocument>) -> Reading<()> {
        if !self.analysis.posix && skeleton.takes_arithmetic() && self.arithmetic("((")? {
            skeleton.test();
        } else if let Some(operator) = self.redirection_operator() {
            pending.extend(self.redirection(operator)?);
            skeleton.redirection();
        } else if let Some(operator) = OPERATORS.into_iter().find(|operator| self.eat(operator)) {
            skeleton.operator(operator)?;
        } else {
            self.word_token(skeleton)?;
        }
        Ok(())
    }

    fn word_token(&mut self, skeleton: &mut Skeleton) -> Reading<()> {
        let (mut word, written) = self.word()?;
        let bash = !self.analysis.posix;
        if matches!(self.peek(), Some('<' | '>')) {
            // Dash takes only one digit as a descriptor.
            if written.bytes().all(|byte| byte.is_ascii_digit()) {
                self.analysis.has_effects |= written.len() > 1;
                return Ok(());
            } else if written.starts_with('{') && written.ends_with('}') {
                self.analysis.has_effects = true;
                self.analysis.expand_later(&word);
                return if word.kind == Kind::Literal {
                    Ok(())
                } else {
                    Err(SYNTAX)
                };
            }
        }
        if word.assigns && written.ends_with('=') && self.eat("(") {
            self.nested(Self::array)?;
            word.hole(Kind::Many);
        } else if bash && skeleton.at_command() && written == "[[" {
            self.conditional()?;
            skeleton.test();
            return Ok(());
        } else if skeleton.at_command() && written == "time" {
            self.skip_blanks();
            if COMPOUNDS.iter().any(|start| self.sees(start)) {
                return Ok(());
            }
        }
        skeleton.word(word, &written)
    }

    fn array(&mut self) -> Reading<()> {
        loop {
            self.skip_blanks();
            if self.eat(")") {
                // With more text after it, bash takes the whole as one ordinary word.
                return if self.peek().is_none_or(|c| " \t\n;&|)".contains(c)) {
                    Ok(())
                } else {
                    Err(SYNTAX)
                };
            } else if !self.eat("\n") {
                let (word, written) = self.word()?;
                if written.starts_with('[') && !is_assignment(&format!("_{written}")) {
                    return Err(SYNTAX);
                }
                self.analysis.expand_later(&word);
            }
        }
    }

    fn conditional(&mut self) -> Reading<()> {
        self.analysis.has_effects = true;
        let mut level = 0_usize;
        loop {
            let substitutes = self.sees("<(") || self.sees(">(");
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
                    self.analysis.expand_later(&word);
                    continue;
                }
            }
            self.next()?;
        }
    }

    fn redirection_operator(&mut self) -> Option<&'static str> {
        if self.sees("<(") || self.sees(">(") {
            None
        } else if self.eat_extension("&>>") || self.eat_extension("&>") {
            Some(">")
        } else {
            REDIRECTIONS.into_iter().find(|operator| self.eat(operator))
        }
    }

    fn redirection(&mut self, operator: &str) -> Reading<Option<HereDocument>> {
        self.skip_blanks();
        // Bash ends the word at this dash, even with no blank after it.
        if operator.ends_with('&') && self.eat("-") {
            return Ok(None);
        }
        let (word, written) = self.word()?;
        let harmless = match (operator, word.value()) {
            ("<<" | "<<-", Some(end)) if !written.contains('$') => {
                let expands = !written.contains(['\'', '"', '\\']);
                return Ok(Some(HereDocument {
                    end: end.into(),
                    expands,
                    strips_tabs: operator == "<<-",
                }));
            }
            ("<<" | "<<-", _) => return Err(SYNTAX),
            (_, None) => false,
            (_, Some("/dev/null")) | ("<<<", _) => true,
            ("<", Some(path)) => !path.starts_with("/dev/tcp/") && !path.starts_with("/dev/udp/"),
            ("<&" | ">&", Some(descriptor)) => {
                descriptor.parse::<u8>().is_ok() && !descriptor.starts_with('+')
            }
            _ => false,
        };
        // Bash expands this one twice, if it is not a descriptor.
        if operator == ">&" && word.kind == Kind::Literal {
            self.analysis.expand(&word.text)?;
        }
        self.analysis.has_effects |= !harmless;
        Ok(None)
    }

    fn here_document(&mut self, document: &HereDocument, substitution: bool) -> Reading<()> {
        let mut body = String::new();
        loop {
            let (line, joined) = self.line(document.expands)?;
            let line = if document.strips_tabs {
                line.trim_start_matches('\t')
            } else {
                &line
            };
            match line.strip_prefix(&document.end) {
                // Shells disagree on whether these two end the document.
                Some("") if joined => return Err(SYNTAX),
                Some(rest) if substitution && rest.contains(')') => return Err(SYNTAX),
                Some("") => {
                    return if document.expands {
                        self.analysis.expand(&body)
                    } else {
                        Ok(())
                    };
                }
                _ => body.extend([line, "\n"]),
            }
        }
    }

    /// One line, and whether it was joined from several.
    fn line(&mut self, joins: bool) -> Reading<(String, bool)> {
        let (mut line, mut joined) = (String::new(), false);
        while !self.rest.is_empty() {
            let part;
            (part, self.rest) = self.rest.split_once('\n').unwrap_or((self.rest, ""));
            line += part;
            if !joins || (part.len() - part.trim_end_matches('\\').len()).is_multiple_of(2) {
                return Ok((line, joined));
            }
            line.pop();
            joined = true;
        }
        Err(SYNTAX)
    }
}
