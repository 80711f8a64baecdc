//! The tokens of one list of commands, and which of its words are keywords.
//!
//! In the shell, `done` is a keyword at the start of a command and an ordinary word elsewhere, and a `)` may end a
//! subshell, a `case` pattern or a command substitution. The lexer needs these answers while it reads, so this
//! file tracks just enough of the grammar to give them. `parser` checks the whole grammar afterwards.

use super::{Analyzed, MAX_DEPTH, SYNTAX, TOO_DEEP, Word};

const KEYWORDS: [&str; 17] = [
    "!", "{", "}", "case", "do", "done", "elif", "else", "esac", "fi", "for", "function", "if",
    "in", "then", "until", "while",
];

pub(super) enum Token {
    Word(Word),
    Keyword(&'static str),
    /// A control operator, such as `&&`, `(` or a line break.
    Operator(&'static str),
    /// A redirection with its target. The lexer has analyzed it already.
    Redirection,
    /// A whole `[[ ]]` or `(( ))`. The lexer has analyzed it already.
    Expression,
}

/// Where in a command the next word stands, which decides whether it can be a keyword.
#[derive(Clone, Copy, Default, PartialEq)]
enum Position {
    #[default]
    Command,
    Argument,
    /// After `function`.
    FunctionName,
    /// After `for`.
    LoopVariable,
    AfterLoopVariable,
    /// After `case`.
    CaseSubject,
    AfterCaseSubject,
    /// Where a `case` has either its next pattern or its `esac`.
    PatternStart,
    InPattern,
}

#[derive(Default)]
pub(super) struct TokenList {
    tokens: Vec<Token>,
    /// The keyword or operator that closes each open construct, innermost last.
    closers: Vec<&'static str>,
    position: Position,
}

impl TokenList {
    pub fn tokens(&self) -> &[Token] {
        &self.tokens
    }

    pub fn has_open_construct(&self) -> bool {
        !self.closers.is_empty()
    }

    pub fn is_at_command_start(&self) -> bool {
        self.position == Position::Command
    }

    /// Whether `((` would start an arithmetic command, or the head of an arithmetic `for`.
    pub fn accepts_arithmetic(&self) -> bool {
        matches!(self.position, Position::Command | Position::LoopVariable)
    }

    pub fn push_redirection(&mut self) {
        self.tokens.push(Token::Redirection);
        self.position = Position::Argument;
    }

    pub fn push_expression(&mut self) {
        self.tokens.push(Token::Expression);
        if self.position == Position::LoopVariable {
            self.position = Position::AfterLoopVariable;
        }
    }

    pub fn push_operator(&mut self, operator: &'static str) -> Analyzed<()> {
        self.tokens.push(Token::Operator(operator));
        self.position = match (self.position, operator) {
            (
                Position::PatternStart | Position::AfterCaseSubject | Position::AfterLoopVariable,
                "\n",
            ) => self.position,
            (Position::PatternStart, "(") | (Position::InPattern, "|") => Position::InPattern,
            (Position::InPattern, ")") => Position::Command,
            (_, ";;" | ";&" | ";;&") => Position::PatternStart,
            (_, "(") => self.open(")", Position::Command)?,
            (_, ")") => self.close(")")?,
            _ => Position::Command,
        };
        Ok(())
    }

    /// `written` is the word as it stands in the script: a quoted keyword is an ordinary word.
    pub fn push_word(&mut self, word: Word, written: &str) -> Analyzed<()> {
        let Some(keyword) = KEYWORDS.into_iter().find(|keyword| *keyword == written) else {
            self.push_ordinary_word(word);
            return Ok(());
        };
        self.position = match (self.position, keyword) {
            (Position::Command, "if") => self.open("fi", Position::Command)?,
            (Position::Command, "{") => self.open("}", Position::Command)?,
            (Position::Command, "while" | "until") => self.open("done", Position::Command)?,
            (Position::Command, "for") => self.open("done", Position::LoopVariable)?,
            (Position::Command, "case") => self.open("esac", Position::CaseSubject)?,
            (Position::Command, "fi" | "}" | "done" | "esac")
            | (Position::PatternStart, "esac") => self.close(keyword)?,
            (Position::Command, "then" | "elif" | "else" | "do" | "!")
            | (Position::AfterLoopVariable, "do") => Position::Command,
            (Position::Command, "function") => Position::FunctionName,
            (Position::AfterLoopVariable, "in") => Position::Argument,
            (Position::AfterCaseSubject, "in") => Position::PatternStart,
            _ => {
                self.push_ordinary_word(word);
                return Ok(());
            }
        };
        self.tokens.push(Token::Keyword(keyword));
        Ok(())
    }

    fn push_ordinary_word(&mut self, word: Word) {
        self.tokens.push(Token::Word(word));
        self.position = match self.position {
            Position::FunctionName => Position::Command,
            Position::LoopVariable => Position::AfterLoopVariable,
            Position::CaseSubject => Position::AfterCaseSubject,
            Position::PatternStart | Position::InPattern => Position::InPattern,
            _ => Position::Argument,
        };
    }

    /// Enters a construct that `closer` will end. Returns `next`, the position inside it.
    fn open(&mut self, closer: &'static str, next: Position) -> Analyzed<Position> {
        self.closers.push(closer);
        if self.closers.len() > MAX_DEPTH {
            return Err(TOO_DEEP);
        }
        Ok(next)
    }

    /// Leaves the innermost construct. Returns the position after it.
    fn close(&mut self, closer: &str) -> Analyzed<Position> {
        if self.closers.pop() != Some(closer) {
            return Err(SYNTAX);
        }
        Ok(Position::Command)
    }
}
