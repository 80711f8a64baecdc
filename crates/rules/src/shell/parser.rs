//! Checks a list of tokens against the shell's grammar, and collects the parts that may run something.
//!
//! It is a recursive descent that never goes back, so its time is linear in the number of tokens. Every recursion
//! passes through `Parser::list`, which bounds the depth. It builds no tree, because the analysis assumes that
//! every command may run, whatever the conditions around it.

use super::tokens::Token;
use super::{Analyzed, MAX_DEPTH, SYNTAX, TOO_DEEP, Word};

pub(super) enum Item {
    /// The words of a simple command, with its assignments and without its redirections.
    SimpleCommand(Vec<Word>),
    /// A `for` loop, with the words that it assigns to its variable.
    ForLoop(Vec<Word>),
    FunctionDefinition,
}

/// The items in the order of the script, or an error if any part of it breaks the grammar.
pub(super) fn parse(tokens: &[Token]) -> Analyzed<Vec<Item>> {
    let mut parser = Parser {
        rest: tokens,
        items: Vec::new(),
        depth: 0,
    };
    parser.list()?;
    if !parser.rest.is_empty() {
        return Err(SYNTAX);
    }
    Ok(parser.items)
}

struct Parser<'a> {
    rest: &'a [Token],
    items: Vec<Item>,
    /// How many lists are open.
    depth: usize,
}

impl<'a> Parser<'a> {
    /// Takes the next token if it is this keyword or operator.
    fn consume(&mut self, wanted: &str) -> bool {
        match self.rest {
            [Token::Keyword(text) | Token::Operator(text), rest @ ..] if *text == wanted => {
                self.rest = rest;
                true
            }
            _ => false,
        }
    }

    fn expect(&mut self, wanted: &str) -> Analyzed<()> {
        if self.consume(wanted) {
            Ok(())
        } else {
            Err(SYNTAX)
        }
    }

    /// Takes the next token if it is an ordinary word.
    fn word(&mut self) -> Option<&'a Word> {
        let [Token::Word(word), rest @ ..] = self.rest else {
            return None;
        };
        self.rest = rest;
        Some(word)
    }

    fn skip_line_breaks(&mut self) {
        while self.consume("\n") {}
    }

    fn skip_redirections(&mut self) {
        while let [Token::Redirection, rest @ ..] = self.rest {
            self.rest = rest;
        }
    }

    fn is_at_pipeline(&self) -> bool {
        match self.rest.first() {
            Some(Token::Word(_) | Token::Redirection | Token::Expression) => true,
            Some(Token::Keyword(keyword)) => {
                matches!(
                    *keyword,
                    "!" | "{" | "case" | "for" | "function" | "if" | "until" | "while"
                )
            }
            Some(Token::Operator(operator)) => *operator == "(",
            None => false,
        }
    }

    /// Any number of pipelines, joined by `&&`, `||`, `;`, `&` or line breaks.
    fn list(&mut self) -> Analyzed<()> {
        if self.depth > MAX_DEPTH {
            return Err(TOO_DEEP);
        }
        self.depth += 1;
        self.skip_line_breaks();
        while self.is_at_pipeline() {
            self.pipeline()?;
            while self.consume("&&") || self.consume("||") {
                self.skip_line_breaks();
                self.pipeline()?;
            }
            if !(self.consume(";") || self.consume("&") || self.consume("\n")) {
                break;
            }
            self.skip_line_breaks();
        }
        self.depth -= 1;
        Ok(())
    }

    fn nonempty_list(&mut self) -> Analyzed<()> {
        self.skip_line_breaks();
        if !self.is_at_pipeline() {
            return Err(SYNTAX);
        }
        self.list()
    }

    fn list_ending_in(&mut self, closer: &str) -> Analyzed<()> {
        self.nonempty_list()?;
        self.expect(closer)
    }

    fn pipeline(&mut self) -> Analyzed<()> {
        while self.consume("!") {
            // Bash accepts a `!` with no command after it.
            if !self.is_at_pipeline() {
                return Ok(());
            }
        }
        self.command()?;
        while self.consume("|") || self.consume("|&") {
            self.skip_line_breaks();
            self.command()?;
        }
        Ok(())
    }

    fn command(&mut self) -> Analyzed<()> {
        use Token::{Keyword, Operator, Redirection, Word};
        match self.rest {
            [
                Keyword("function"),
                Word(_),
                Operator("("),
                Operator(")"),
                body @ ..,
            ]
            | [Keyword("function"), Word(_), body @ ..]
            | [Word(_), Operator("("), Operator(")"), body @ ..] => {
                self.rest = body;
                self.items.push(Item::FunctionDefinition);
                self.skip_line_breaks();
                self.compound_command()
            }
            [Word(_) | Redirection, ..] => {
                self.simple_command();
                Ok(())
            }
            _ => self.compound_command(),
        }
    }

    fn simple_command(&mut self) {
        let mut words = Vec::new();
        self.skip_redirections();
        while let Some(word) = self.word() {
            words.push(word.clone());
            self.skip_redirections();
        }
        self.items.push(Item::SimpleCommand(words));
    }

    fn compound_command(&mut self) -> Analyzed<()> {
        let (first, rest) = self.rest.split_first().ok_or(SYNTAX)?;
        self.rest = rest;
        match first {
            Token::Expression => {}
            Token::Operator("(") => self.list_ending_in(")")?,
            Token::Keyword("{") => self.list_ending_in("}")?,
            Token::Keyword("if") => self.if_clause()?,
            Token::Keyword("for") => self.for_clause()?,
            Token::Keyword("case") => self.case_clause()?,
            Token::Keyword("while" | "until") => {
                self.list_ending_in("do")?;
                self.list_ending_in("done")?;
            }
            _ => return Err(SYNTAX),
        }
        self.skip_redirections();
        Ok(())
    }

    /// What follows `if`.
    fn if_clause(&mut self) -> Analyzed<()> {
        loop {
            self.list_ending_in("then")?;
            self.nonempty_list()?;
            if !self.consume("elif") {
                break;
            }
        }
        if self.consume("else") {
            self.nonempty_list()?;
        }
        self.expect("fi")
    }

    /// What follows `for`: a variable or `(( ))`, perhaps `in` and words, and the body.
    fn for_clause(&mut self) -> Analyzed<()> {
        let [Token::Word(_) | Token::Expression, rest @ ..] = self.rest else {
            return Err(SYNTAX);
        };
        self.rest = rest;
        let mut values = Vec::new();
        if !self.consume(";") {
            self.skip_line_breaks();
            if self.consume("in") {
                while let Some(word) = self.word() {
                    values.push(word.clone());
                }
                if !self.consume(";") {
                    self.expect("\n")?;
                }
            }
        }
        self.items.push(Item::ForLoop(values));
        self.skip_line_breaks();
        self.expect("do")?;
        self.list_ending_in("done")
    }

    /// What follows `case`.
    fn case_clause(&mut self) -> Analyzed<()> {
        self.word().ok_or(SYNTAX)?;
        self.skip_line_breaks();
        self.expect("in")?;
        loop {
            self.skip_line_breaks();
            if self.consume("esac") {
                return Ok(());
            }
            self.case_patterns()?;
            self.list()?;
            // Only the last branch may lack a terminator.
            if !(self.consume(";;") || self.consume(";&") || self.consume(";;&")) {
                return self.expect("esac");
            }
        }
    }

    /// `a|b)` or `(a|b)`.
    fn case_patterns(&mut self) -> Analyzed<()> {
        self.consume("(");
        loop {
            self.word().ok_or(SYNTAX)?;
            if !self.consume("|") {
                return self.expect(")");
            }
        }
    }
}
