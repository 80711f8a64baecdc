//! Every `ringfence` command that the help, the docs or the examples show must parse.

#[path = "../../../../tests/boundary/markdown.rs"]
#[expect(
    dead_code,
    reason = "the comments are for the test that runs the blocks"
)]
mod markdown;

use std::fs;
use std::path::Path;

use clap::error::{ContextKind, ErrorKind};
use clap::{Command, CommandFactory};

use crate::arguments::Arguments;

/// The simple commands of a line of shell. It also takes a synopsis: `[--flag] a|b` is `--flag a`.
fn split(line: &str) -> Vec<Vec<String>> {
    let (mut commands, mut word, mut quote) = (vec![Vec::new()], None::<String>, None);
    for c in line.chars().chain([' ']) {
        match (quote, c) {
            (Some(open), _) if c == open => quote = None,
            (None, '\'' | '"') => quote = Some(c),
            (None, '[' | ']') => continue,
            (None, '#') if word.is_none() => break,
            (None, '|') if word.is_some() => word.get_or_insert_default().push('\0'),
            (None, ' ' | '|' | '&' | ';' | '(' | ')' | '<' | '>') => {
                let done = word.take().filter(|word| c != '>' || word != "2");
                commands
                    .last_mut()
                    .unwrap()
                    .extend(done.map(|word| word.split('\0').take(1).collect()));
                commands.extend((c != ' ').then(Vec::new));
                continue;
            }
            _ => word.get_or_insert_default().push(c),
        }
        word.get_or_insert_default();
    }
    commands
}

fn invocations(line: &str) -> Vec<Vec<String>> {
    let is_prefix = |word: &String| {
        word.contains('=') || ["sudo", "env", "exec", "run:", "-"].contains(&&**word)
    };
    let commands = split(line)
        .into_iter()
        .map(|words| words.into_iter().skip_while(is_prefix).collect());
    commands
        .filter(|words: &Vec<_>| words.first().is_some_and(|word| word == "ringfence"))
        .collect()
}

/// A placeholder in capitals may stand for any value, and a mention in prose need not be complete.
fn fault(words: &[String], is_mention: bool) -> Option<String> {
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
    let why = error
        .to_string()
        .split("\n\n")
        .next()
        .unwrap_or_default()
        .to_owned();
    (!is_excused).then(|| format!("`{}` does not parse; correct it. {why}", words.join(" ")))
}

fn check_examples(command: &Command, path: &[&str], faults: &mut Vec<String>) {
    let (name, help) = (
        path.join(" "),
        command
            .get_after_help()
            .map(ToString::to_string)
            .unwrap_or_default(),
    );
    let section = help
        .split("\n\n")
        .find(|part| part.starts_with("Examples:\n"))
        .unwrap_or_default();
    let examples: Vec<_> = section
        .replace("\\\n", "")
        .lines()
        .flat_map(invocations)
        .collect();
    if !examples
        .iter()
        .any(|words| words.get(..path.len()).is_some_and(|start| start == path))
    {
        faults.push(format!(
            "`{name}` has no example; add #[command(after_help = \"Examples:\\n  {name} ...\")]"
        ));
    }
    let unparsed = examples.iter().filter_map(|words| fault(words, false));
    faults.extend(unparsed.map(|fault| format!("in `{name} --help`, {fault}")));
    for inner in command.get_subcommands() {
        match inner.is_hide_set() {
            false => check_examples(inner, &[path, &[inner.get_name()]].concat(), faults),
            true if path.len() == 1 => {}
            true => faults.push(format!(
                "`{name} {inner}` would be completed; hide it at the top level"
            )),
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
    let (root, mut faults) = (Path::new("../.."), Vec::new());
    let mut check = |place: &str, line: &str, is_mention| {
        let unparsed = invocations(line)
            .into_iter()
            .filter_map(|words| fault(&words, is_mention));
        faults.extend(unparsed.map(|fault| format!("{place}: {fault}")));
    };
    for block in markdown::blocks(root) {
        block
            .commands()
            .iter()
            .for_each(|(line, _)| check(&block.place, line, false));
        if ["inline", "text", "yaml"].contains(&&*block.language) {
            block
                .text
                .replace("\\\n", "")
                .lines()
                .for_each(|line| check(&block.place, line, true));
        }
    }
    for entry in fs::read_dir(root.join("examples"))
        .unwrap()
        .map(Result::unwrap)
    {
        let text = fs::read_to_string(entry.path())
            .unwrap()
            .replace("\\\n", "");
        text.lines().for_each(|line| {
            check(
                &format!("examples/{}", entry.file_name().display()),
                line,
                false,
            )
        });
    }
    assert!(faults.is_empty(), "\n{}", faults.join("\n"));
}

#[test]
fn a_wrong_command_is_noticed() {
    let faults = |line| {
        invocations(line)
            .iter()
            .filter_map(|words| fault(words, false))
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
