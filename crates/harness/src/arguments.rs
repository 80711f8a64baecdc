//! What the user passes on to a harness.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use ringfence_base::Error;
use ringfence_base::paths::{Found, resolve};
use ringfence_base::text::escaped;
use ringfence_policy::{Access, Kind};

use crate::launch::{Launch, LaunchRequest};

/// Options in one spelling: `--name=value` and `-nvalue` become two words. It ends at `--`.
pub fn words(arguments: &[OsString]) -> Vec<String> {
    let mut words = Vec::new();
    for argument in arguments.iter().take_while(|argument| *argument != "--") {
        let argument = argument.to_string_lossy();
        match split_option(&argument) {
            Some((name, value)) => words.extend([name.to_owned(), value.to_owned()]),
            None => words.push(argument.into_owned()),
        }
    }
    words
}

/// The name and the value of an option that has both in one word.
fn split_option(word: &str) -> Option<(&str, &str)> {
    if word.starts_with("--") {
        return word.split_once('=');
    }
    let (name, value) = word.split_at_checked(2)?;
    if !name.starts_with('-') || value.is_empty() {
        return None;
    }
    Some((name, value.strip_prefix('=').unwrap_or(value)))
}

/// Each value of an option, by any of its names.
pub fn values(arguments: &[OsString], names: &[&str]) -> Vec<String> {
    words(arguments)
        .windows(2)
        .filter(|pair| names.contains(&pair[0].as_str()))
        .map(|pair| pair[1].clone())
        .collect()
}

/// The last value of an option.
pub fn option(arguments: &[OsString], names: &[&str]) -> Option<String> {
    values(arguments, names).pop()
}

/// The arguments less an option that takes a value.
pub fn without(arguments: &[OsString], names: &[&str]) -> Vec<OsString> {
    let mut kept = Vec::new();
    let mut rest = arguments.iter();
    while let Some(word) = rest.next() {
        match &words(std::slice::from_ref(word))[..] {
            [] => kept.extend([word].into_iter().chain(rest.by_ref()).cloned()),
            [name] if names.contains(&name.as_str()) => drop(rest.next()),
            [name, _] if names.contains(&name.as_str()) => {}
            _ => kept.push(word.clone()),
        }
    }
    kept
}

/// Refuses options that would undo the launch, each with its reason, and subcommands that manage the harness.
pub fn refuse(
    arguments: &[OsString],
    options: &[(&[&str], &str)],
    subcommands: &[&str],
) -> Result<(), Error> {
    let mut may_be_subcommand = true;
    let mut may_be_value = false;
    for word in words(arguments) {
        let refused_option = options
            .iter()
            .find(|(names, _)| names.contains(&word.as_str()));
        let why = match refused_option {
            Some((_, why)) => Some(*why),
            None if may_be_subcommand && subcommands.contains(&word.as_str()) => {
                Some("run that without Ringfence")
            }
            None => None,
        };
        if let Some(why) = why {
            return Err(Error::new(format!(
                "`{}` cannot be used behind Ringfence",
                escaped(word)
            ))
            .help(why));
        }
        may_be_subcommand &= may_be_value || word.starts_with('-');
        may_be_value = word.starts_with('-');
    }
    Ok(())
}

/// Lets the harness read the files that its arguments name in the host's `/tmp`, which its sandbox would not show.
/// Refuses a name that a symlink in the repository leads to an agent's own directory.
pub fn allow_named_files(
    request: &LaunchRequest<'_>,
    arguments: &[OsString],
    launch: &mut Launch,
) -> Result<(), Error> {
    let policy = request.policy();
    let hidden: Vec<PathBuf> = launch
        .mask
        .hidden
        .iter()
        .map(|path| resolve(path).path)
        .collect();
    for word in words(arguments)
        .iter()
        .flat_map(|word| word.split(','))
        .filter(|word| !word.is_empty())
    {
        let at = resolve(&policy.start_dir.join(Path::new(word)));
        let is_planted = at
            .links
            .iter()
            .any(|link| link.starts_with(&policy.workspace));
        if is_planted && hidden.iter().any(|dir| at.path.starts_with(dir)) {
            return Err(Error::new(format!(
                "{} is a link into a harness's own directory",
                escaped(word)
            )));
        }
        if at.found == Found::File
            && !is_planted
            && policy.rules.verdict(&at.path).kind == Kind::Private
        {
            launch.sandbox.paths.push((at.path, Access::Read));
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn typed(line: &str) -> Vec<OsString> {
        line.split(' ').map(Into::into).collect()
    }

    #[test]
    fn an_option_is_found_and_removed_in_every_spelling() {
        for line in [
            "exec -o f go",
            "exec -of go",
            "exec -o=f go",
            "exec --out=f go",
            "exec --out f go",
        ] {
            assert_eq!(
                option(&typed(line), &["-o", "--out"]).as_deref(),
                Some("f"),
                "{line}"
            );
            assert_eq!(
                without(&typed(line), &["-o", "--out"]),
                typed("exec go"),
                "{line}"
            );
        }
        assert_eq!(
            without(&typed("exec -- -o f"), &["-o"]),
            typed("exec -- -o f")
        );
    }

    #[test]
    fn a_subcommand_is_refused_behind_options_but_not_as_a_prompt() {
        let is_refused = |line| refuse(&typed(line), &[], &["logout"]).is_err();
        assert!(is_refused("logout") && is_refused("-c x=y --oss logout"));
        assert!(!is_refused("exec logout"));
    }
}
