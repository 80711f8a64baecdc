//! Finds every command that a command line may run, without running anything.
//!
//! `lexer` (with `expansion` for each word) turns a script into `tokens`, and `parser` finds the simple commands
//! among them. `programs` and `wrappers` then look into the arguments of commands that run other commands.
//!
//! The script may be hostile, so its size, its depth and the total work are bounded. Whatever is over a limit,
//! cannot be parsed, or means different things to different shells is recorded as an [`Uncertainty`], and a
//! command line that has one is never approved automatically.

mod cursor;
mod expansion;
mod lexer;
mod parser;
mod programs;
mod tokens;
mod word;
mod wrappers;

use cursor::Cursor;
use lexer::ListEnd;
use parser::Item;
pub(crate) use word::{Expansion, UNKNOWN_PART, Word, basename};

const MAX_SCRIPT_BYTES: usize = 1 << 20;
const MAX_DEPTH: usize = 32;
/// Bytes read or copied in all, since nested scripts and wrappers revisit the same text.
const MAX_WORK: usize = 16 * MAX_SCRIPT_BYTES;

/// Why part of a command line could run anything, in words for the user.
type Uncertainty = &'static str;
type Analyzed<T> = Result<T, Uncertainty>;

const SYNTAX: Uncertainty = "the script cannot be parsed";
const TOO_DEEP: Uncertainty = "the command is nested too deeply to read";
const TOO_LARGE: Uncertainty = "the command is too large to read";
const COMPUTED: Uncertainty = "what it runs is only known when it runs";
const FROM_INPUT: Uncertainty = "a shell reads its script from its input";

pub(crate) struct Command {
    pub words: Vec<Word>,
    /// Whether it needs an `allow` of its own. A guess at what another command runs does not.
    pub needs_allow: bool,
}

#[derive(Default)]
pub(crate) struct Analysis {
    pub commands: Vec<Command>,
    /// The first reason why `commands` may be incomplete.
    pub uncertainty: Option<Uncertainty>,
    /// The shells that run the scripts, as they were named.
    pub shells: Vec<String>,
    /// Whether it assigns, expands, defines a function or writes to a file.
    pub has_effects: bool,
    /// Set while the arguments of a command such as `env` or `eval` are searched for further commands.
    in_arguments: bool,
    /// Set while a script is read as dash reads it. Bash's extensions mean something else there.
    as_dash: bool,
    depth: usize,
    work: usize,
}

impl Analysis {
    pub fn of(argv: &[String]) -> Self {
        let words: Vec<_> = argv.iter().map(Word::literal).collect();
        let mut analysis = Self::default();
        analysis.command(&words);
        analysis
    }

    /// Counts `bytes` towards [`MAX_WORK`].
    fn charge(&mut self, bytes: usize) -> Analyzed<()> {
        self.work = self.work.saturating_add(bytes);
        if self.work > MAX_WORK {
            return Err(TOO_LARGE);
        }
        Ok(())
    }

    fn charge_for(&mut self, words: &[Word]) -> Analyzed<()> {
        let sizes = words.iter().map(|word| size_of::<Word>() + word.text.len());
        self.charge(sizes.sum())
    }

    /// Keeps the first uncertainty. The analysis goes on, because a later command may match a rule for certain.
    fn record(&mut self, result: Analyzed<()>) {
        self.uncertainty = self.uncertainty.or(result.err());
    }

    fn script(&mut self, text: &str) {
        let result = Cursor::new(text, self).and_then(|mut cursor| cursor.list(ListEnd::EndOfText));
        self.record(result);
    }

    fn item(&mut self, item: &Item) {
        match item {
            Item::SimpleCommand(words) => {
                let count = words.iter().take_while(|word| word.is_assignment).count();
                let (assignments, command) = words.split_at(count);
                for assignment in assignments {
                    self.has_effects = true;
                    self.scan_deferred_expansions(assignment);
                }
                self.command(command);
            }
            Item::ForLoop(values) => {
                self.has_effects = true;
                for value in values {
                    self.scan_deferred_expansions(value);
                }
            }
            Item::FunctionDefinition => self.has_effects = true,
        }
    }

    fn command(&mut self, words: &[Word]) {
        let result = self.command_within_limits(words);
        self.record(result);
    }

    fn command_within_limits(&mut self, words: &[Word]) -> Analyzed<()> {
        self.charge_for(words)?;
        if self.depth >= MAX_DEPTH {
            return Err(TOO_DEEP);
        }
        self.depth += 1;
        let result = self.program(words);
        self.depth -= 1;
        result
    }
}
