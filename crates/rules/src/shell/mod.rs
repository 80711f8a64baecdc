//! Finds every command that a command line may run.
//!
//! brush-parser supplies the grammar, but never sees the script's text: its tokenizer and word parser recurse
//! without bound, and can loop or panic. It gets keywords, operators and a placeholder for each word.

mod cursor;
mod expansion;
mod grammar;
mod lexer;
mod programs;
mod word;
mod wrappers;

pub(crate) use word::{Kind, Word, basename};

const MAX_SCRIPT_BYTES: usize = 1 << 20;
const MAX_DEPTH: usize = 32;
/// Bytes read or copied in all, since nested scripts and wrappers revisit the same text.
const MAX_WORK: usize = 16 * MAX_SCRIPT_BYTES;

/// Why part of a command line could run anything.
type Doubt = &'static str;
type Reading<T> = Result<T, Doubt>;

const SYNTAX: Doubt = "the script cannot be parsed";
const TOO_DEEP: Doubt = "the command is nested too deeply to read";
const TOO_LARGE: Doubt = "the command is too large to read";
const COMPUTED: Doubt = "what it runs is only known when it runs";

pub(crate) struct Command {
    pub words: Vec<Word>,
    /// Whether it needs an `allow` of its own. A guess at what another command runs does not.
    pub direct: bool,
}

#[derive(Default)]
pub(crate) struct Analysis {
    pub commands: Vec<Command>,
    pub doubt: Option<Doubt>,
    /// The shells that run the scripts, as they were named.
    pub shells: Vec<String>,
    /// Whether it assigns, expands, defines a function or writes to a file.
    pub has_effects: bool,
    indirect: bool,
    /// Read as dash does, to which bash's extensions mean something else.
    posix: bool,
    depth: usize,
    work: usize,
}

impl Analysis {
    pub fn of(argv: &[String]) -> Self {
        let mut analysis = Self::default();
        analysis.command(&Vec::from_iter(argv.iter().map(Word::literal)));
        analysis
    }

    fn spend(&mut self, work: usize) -> Reading<()> {
        self.work = self.work.saturating_add(work);
        if self.work > MAX_WORK {
            Err(TOO_LARGE)
        } else {
            Ok(())
        }
    }

    fn spend_on(&mut self, words: &[Word]) -> Reading<()> {
        self.spend(
            words
                .iter()
                .map(|word| size_of::<Word>() + word.text.len())
                .sum(),
        )
    }

    fn nested<T>(&mut self, inner: impl FnOnce(&mut Self) -> Reading<T>) -> Reading<T> {
        let depth = self.depth;
        self.depth += 1;
        let read = if self.depth > MAX_DEPTH {
            Err(TOO_DEEP)
        } else {
            inner(self)
        };
        self.depth = depth;
        read
    }

    /// Goes on after a doubt, because what follows may match a rule for certain.
    fn note(&mut self, read: Reading<()>) {
        self.doubt = self.doubt.or(read.err());
    }

    fn script(&mut self, text: &str) {
        let read = cursor::Cursor::new(text, self).and_then(|mut cursor| cursor.list(false));
        self.note(read);
    }

    fn command(&mut self, words: &[Word]) {
        let read = self
            .spend_on(words)
            .and_then(|()| self.nested(|analysis| analysis.program(words)));
        self.note(read);
    }
}
