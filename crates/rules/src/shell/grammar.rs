//! Hands a script's outline to brush-parser, and collects the simple commands from its tree.

use brush_parser::ast::{self, CommandPrefixOrSuffixItem as Item, CompoundCommand as Compound};
use brush_parser::{ParserOptions, SourceSpan, Token};

use super::{Analysis, MAX_DEPTH, Reading, SYNTAX, TOO_DEEP, Word};

/// The grammar may read the body of a `case` twice, so its time doubles with each level.
const MAX_CASE_DEPTH: usize = 4;

/// What the next word is, which decides whether it can be a keyword.
#[derive(Clone, Copy, Default, PartialEq)]
enum Place {
    #[default]
    Command,
    Argument,
    FunctionName,
    LoopName,
    AfterLoopName,
    Subject,
    AfterSubject,
    Pattern,
    InPattern,
}

#[derive(Default)]
pub(super) struct Skeleton {
    tokens: Vec<Token>,
    /// A word's token is its index here.
    words: Vec<Word>,
    /// What closes each construct that is open.
    open: Vec<&'static str>,
    place: Place,
    nowhere: SourceSpan,
}

impl Skeleton {
    pub fn is_closed(&self) -> bool {
        self.open.is_empty()
    }

    pub fn at_command(&self) -> bool {
        self.place == Place::Command
    }

    pub fn takes_arithmetic(&self) -> bool {
        matches!(self.place, Place::Command | Place::LoopName)
    }

    fn push_word(&mut self, text: &str) {
        self.tokens
            .push(Token::Word(text.into(), self.nowhere.clone()));
    }

    fn push_operator(&mut self, text: &str) {
        self.tokens
            .push(Token::Operator(text.into(), self.nowhere.clone()));
    }

    fn push_redirection(&mut self) {
        self.push_operator("<");
        self.push_word("_");
    }

    fn enter(&mut self, close: &'static str, place: Place) -> Reading<Place> {
        self.open.push(close);
        let cases = self.open.iter().filter(|close| **close == "esac").count();
        if self.open.len() > MAX_DEPTH || cases > MAX_CASE_DEPTH {
            Err(TOO_DEEP)
        } else {
            Ok(place)
        }
    }

    fn leave(&mut self, close: &str) -> Reading<Place> {
        if self.open.pop() == Some(close) {
            Ok(Place::Command)
        } else {
            Err(SYNTAX)
        }
    }

    pub fn redirection(&mut self) {
        self.push_redirection();
        self.place = Place::Argument;
    }

    /// Stands for a `[[ ]]` or `(( ))` that has been read already.
    pub fn test(&mut self) {
        if self.place == Place::LoopName {
            self.push_word("_");
            self.place = Place::AfterLoopName;
        } else {
            self.push_word("{");
            self.push_word("_");
            self.push_operator(";");
            self.push_word("}");
        }
    }

    pub fn operator(&mut self, operator: &str) -> Reading<()> {
        // The grammar would take `( (` for arithmetic.
        if operator == "("
            && self
                .tokens
                .last()
                .is_some_and(|token| token.to_str() == "(")
        {
            self.push_operator("\n");
        }
        self.push_operator(if operator == "|&" { "|" } else { operator });
        self.place = match (self.place, operator) {
            (Place::Pattern | Place::AfterSubject | Place::AfterLoopName, "\n") => self.place,
            (Place::Pattern, "(") | (Place::InPattern, "|") => Place::InPattern,
            (Place::InPattern, ")") => Place::Command,
            (_, ";;" | ";&" | ";;&") => Place::Pattern,
            (_, "(") => self.enter(")", Place::Command)?,
            (_, ")") => self.leave(")")?,
            _ => Place::Command,
        };
        Ok(())
    }

    pub fn word(&mut self, word: Word, written: &str) -> Reading<()> {
        self.place = match (self.place, written) {
            (Place::Command, "if") => self.enter("fi", Place::Command)?,
            (Place::Command, "{") => self.enter("}", Place::Command)?,
            (Place::Command, "while" | "until") => self.enter("done", Place::Command)?,
            (Place::Command, "for") => self.enter("done", Place::LoopName)?,
            (Place::Command, "case") => self.enter("esac", Place::Subject)?,
            (Place::Command, "fi" | "}" | "done" | "esac") | (Place::Pattern, "esac") => {
                self.leave(written)?
            }
            (Place::Command, "then" | "elif" | "else" | "do" | "!")
            | (Place::AfterLoopName, "do") => Place::Command,
            (Place::Command, "function") => Place::FunctionName,
            (Place::AfterLoopName, "in") => Place::Argument,
            (Place::AfterSubject, "in") => Place::Pattern,
            _ => {
                self.placeholder(word);
                return Ok(());
            }
        };
        self.push_word(written);
        if written == "esac" {
            // The grammar would take `esac )` for one more pattern.
            self.push_redirection();
        }
        Ok(())
    }

    fn placeholder(&mut self, word: Word) {
        self.push_word(&format!("w{}", self.words.len()));
        self.words.push(word);
        self.place = match self.place {
            Place::FunctionName => Place::Command,
            Place::LoopName => Place::AfterLoopName,
            Place::Subject => Place::AfterSubject,
            Place::Pattern | Place::InPattern => Place::InPattern,
            _ => Place::Argument,
        };
    }

    pub fn parse(mut self, analysis: &mut Analysis) -> Reading<()> {
        self.push_operator("\n");
        let program = brush_parser::parse_tokens(&self.tokens, &ParserOptions::default())
            .map_err(|_| SYNTAX)?;
        let mut lists: Vec<_> = program.complete_commands.iter().rev().collect();
        while let Some(list) = lists.pop() {
            let pipelines = list.0.iter().flat_map(|item| item.0.iter());
            for command in pipelines.flat_map(|(_, pipeline)| &pipeline.seq) {
                match command {
                    ast::Command::Simple(simple) => self.simple(simple, analysis),
                    ast::Command::Compound(compound, _) => {
                        lists.extend(self.bodies(compound, analysis)?)
                    }
                    ast::Command::Function(function) => {
                        analysis.has_effects = true;
                        lists.extend(self.bodies(&function.body.0, analysis)?);
                    }
                    ast::Command::ExtendedTest(..) => return Err(SYNTAX),
                }
            }
        }
        Ok(())
    }

    fn word_for(&self, token: &ast::Word) -> Option<&Word> {
        self.words
            .get(token.value.strip_prefix('w')?.parse::<usize>().ok()?)
    }

    fn simple(&self, command: &ast::SimpleCommand, analysis: &mut Analysis) {
        let arguments = command
            .suffix
            .iter()
            .flat_map(|suffix| &suffix.0)
            .filter_map(|item| match item {
                Item::Word(word) => Some(word),
                _ => None,
            });
        let tokens = command.word_or_name.iter().chain(arguments);
        let words: Vec<_> = tokens
            .filter_map(|token| self.word_for(token))
            .cloned()
            .collect();
        let (assignments, words) =
            words.split_at(words.iter().take_while(|word| word.assigns).count());
        for assignment in assignments {
            analysis.has_effects = true;
            analysis.expand_later(assignment);
        }
        analysis.command(words);
    }

    fn bodies<'a>(
        &self,
        compound: &'a Compound,
        analysis: &mut Analysis,
    ) -> Reading<Vec<&'a ast::CompoundList>> {
        Ok(match compound {
            Compound::BraceGroup(group) => vec![&group.list],
            Compound::Subshell(subshell) => vec![&subshell.list],
            Compound::WhileClause(clause) | Compound::UntilClause(clause) => {
                vec![&clause.0, &clause.1.list]
            }
            Compound::CaseClause(clause) => {
                clause.cases.iter().flat_map(|case| &case.cmd).collect()
            }
            Compound::IfClause(clause) => {
                let others = clause
                    .elses
                    .iter()
                    .flatten()
                    .flat_map(|other| other.condition.iter().chain([&other.body]));
                [&clause.condition, &clause.then]
                    .into_iter()
                    .chain(others)
                    .collect()
            }
            Compound::ForClause(clause) => {
                analysis.has_effects = true;
                for value in clause
                    .values
                    .iter()
                    .flatten()
                    .filter_map(|token| self.word_for(token))
                {
                    analysis.expand_later(value);
                }
                vec![&clause.body.list]
            }
            Compound::Arithmetic(_) | Compound::ArithmeticForClause(_) | Compound::Coprocess(_) => {
                return Err(SYNTAX);
            }
        })
    }
}
