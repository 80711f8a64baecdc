//! Every `ringfence` command that the help, the docs or the examples show must parse.

#[path = "../../../../tests/boundary/markdown.rs"]
#[expect(
    dead_code,
    reason = "only the boundary tests read the comments, links and output"
)]
mod markdown;

use std::fs;
use std::path::Path;

use clap::error::{ContextKind, ErrorKind};
use clap::{Command, CommandFactory};

use crate::arguments::Arguments;

/// The words of each simple command in a line of shell. It also takes a synopsis: `[--flag] a|b` is `--flag a`.
fn simple_commands(line: &str) -> Vec<Vec<String>> {
    /// Stands for a `|` between the alternatives of a synopsis.
    const ALTERNATIVE: char = '\0';

    let mut commands = vec![Vec::new()];
    let mut word: Option<String> = None;
    let mut quote = None;
    for c in line.chars().chain([' ']) {
        match (quote, c) {
            (Some(open), _) if c == open => quote = None,
            (None, '\'' | '"') => {
                quote = Some(c);
                // Even `''` is a word.
                word.get_or_insert_default();
            }
            (None, '[' | ']') => {}
            (None, '#') if word.is_none() => break,
            (None, '|') if word.is_some() => word.get_or_insert_default().push(ALTERNATIVE),
            (None, '>') if word.as_deref() == Some("2") => {
                word = None;
                commands.push(Vec::new());
            }
            (None, ' ' | '|' | '&' | ';' | '(' | ')' | '<' | '>') => {
                if let Some(word) = word.take() {
                    let first_alternative = word.split(ALTERNATIVE).take(1).collect();
                    commands.last_mut().unwrap().push(first_alternative);
                }
                if c != ' ' {
                    commands.push(Vec::new());
                }
            }
            _ => word.get_or_insert_default().push(c),
        }
    }
    commands
}

/// The words of each `ringfence` command in a line of shell or of a workflow file.
fn invocations(line: &str) -> Vec<Vec<String>> {
    let is_prefix = |word: &String| {
        word.contains('=') || ["sudo", "env", "exec", "run:", "-"].contains(&&**word)
    };
    simple_commands(line)
        .into_iter()
        .map(|words| words.into_iter().skip_while(is_prefix).collect())
        .filter(|words: &Vec<_>| words.first().is_some_and(|word| word == "ringfence"))
        .collect()
}

#[derive(Clone, Copy, PartialEq)]
enum Usage {
    /// A command that a reader could run.
    Example,
    /// A command that prose names, which may lack its arguments.
    Mention,
}

/// Why these words do not parse. A placeholder in capitals may stand for any value.
fn fault(words: &[String], usage: Usage) -> Option<String> {
    let is_mention = usage == Usage::Mention;
    let error = Arguments::command().try_get_matches_from(words).err()?;
    let is_placeholder = |context| {
        let word = error
            .get(context)
            .map(ToString::to_string)
            .unwrap_or_default();
        !word.is_empty() && !word.starts_with('-') && !word.contains(char::is_lowercase)
    };
    let is_excused = match error.kind() {
        ErrorKind::DisplayHelp | ErrorKind::DisplayVersion => true,
        ErrorKind::InvalidValue | ErrorKind::ValueValidation => {
            is_placeholder(ContextKind::InvalidValue)
        }
        ErrorKind::InvalidSubcommand => {
            is_mention && is_placeholder(ContextKind::InvalidSubcommand)
        }
        ErrorKind::MissingRequiredArgument
        | ErrorKind::MissingSubcommand
        | ErrorKind::DisplayHelpOnMissingArgumentOrSubcommand => is_mention,
        _ => false,
    };
    if is_excused {
        return None;
    }
    let message = error.to_string();
    let why = message.split("\n\n").next().unwrap_or_default();
    Some(format!(
        "`{}` does not parse; correct it. {why}",
        words.join(" ")
    ))
}

fn check_text(place: &str, text: &str, usage: Usage, faults: &mut Vec<String>) {
    for words in text.replace("\\\n", "").lines().flat_map(invocations) {
        if let Some(fault) = fault(&words, usage) {
            faults.push(format!("{place}: {fault}"));
        }
    }
}

/// Checks the examples in the help of `command`, which the words of `path` select, and of its subcommands.
fn check_examples(command: &Command, path: &[&str], faults: &mut Vec<String>) {
    let name = path.join(" ");
    let help = command
        .get_after_help()
        .map(ToString::to_string)
        .unwrap_or_default();
    let examples = help
        .split("\n\n")
        .find(|part| part.starts_with("Examples:\n"))
        .unwrap_or_default();
    let has_example = examples
        .lines()
        .flat_map(invocations)
        .any(|words| words.get(..path.len()).is_some_and(|start| start == path));
    if !has_example {
        faults.push(format!(
            "`{name}` has no example; add #[command(after_help = \"Examples:\\n  {name} ...\")]"
        ));
    }
    check_text(&format!("{name} --help"), examples, Usage::Example, faults);
    for inner in command.get_subcommands() {
        if !inner.is_hide_set() {
            check_examples(inner, &[path, &[inner.get_name()]].concat(), faults);
        } else if path.len() > 1 {
            faults.push(format!(
                "`{name} {inner}` would be completed; hide it at the top level"
            ));
        }
    }
}

#[test]
fn every_subcommand_has_examples_that_parse() {
    let mut faults = Vec::new();
    let mut command = Arguments::command().disable_help_subcommand(true);
    command.build();
    check_examples(&command, &["ringfence"], &mut faults);
    assert!(faults.is_empty(), "\n{}", faults.join("\n"));
}

#[test]
fn every_documented_command_parses() {
    let root = Path::new("../..");
    let mut faults = Vec::new();
    for block in markdown::blocks(root) {
        for command in block.commands() {
            check_text(&block.place, &command.line, Usage::Example, &mut faults);
        }
        if ["inline", "text", "yaml"].contains(&&*block.language) {
            check_text(&block.place, &block.text, Usage::Mention, &mut faults);
        }
    }
    for entry in fs::read_dir(root.join("examples")).unwrap() {
        let entry = entry.unwrap();
        let place = format!("examples/{}", entry.file_name().display());
        let text = fs::read_to_string(entry.path()).unwrap();
        check_text(&place, &text, Usage::Example, &mut faults);
    }
    assert!(faults.is_empty(), "\n{}", faults.join("\n"));
}

#[test]
fn a_wrong_command_is_noticed() {
    let faults = |line| {
        invocations(line)
            .iter()
            .filter_map(|words| fault(words, Usage::Example))
            .count()
    };
    assert_eq!(
        faults("A=b ringfence run --deny 'a b' --env '' -- true | ringfence log --nope # --json"),
        2
    );
    assert_eq!(
        faults("cd a && ringfence rum; x=$(ringfence run); ringfence run --git push -- a"),
        3
    );
    assert_eq!(
        faults("ringfence run [--git read|commit] --timeout TIME -- a 2>&1 > --nope"),
        0
    );
}
