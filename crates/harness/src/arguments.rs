//! What the user passes on to a harness.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use ringfence_base::Error;
use ringfence_base::paths::{Found, resolve};
use ringfence_base::text::escaped;
use ringfence_policy::{Access, Kind};

use crate::isolation::{Launch, LaunchContext};

/// Options in one spelling: `--name=value` and `-nvalue` become two words. It ends at `--`.
pub fn words(arguments: &[OsString]) -> Vec<String> {
    let split = |word: std::borrow::Cow<'_, str>| {
        let long = word.split_once('=').filter(|_| word.starts_with("--"));
        let short = word
            .split_at_checked(2)
            .filter(|(name, value)| name.starts_with('-') && *name != "--" && !value.is_empty());
        match long.or(short.map(|(name, value)| (name, value.strip_prefix('=').unwrap_or(value)))) {
            Some((name, value)) => vec![name.to_owned(), value.to_owned()],
            None => vec![word.into_owned()],
        }
    };
    arguments
        .iter()
        .map(|word| word.to_string_lossy())
        .take_while(|word| word != "--")
        .flat_map(split)
        .collect()
}

/// Each value of an option, by any of its names.
pub fn values(arguments: &[OsString], names: &[&str]) -> Vec<String> {
    words(arguments)
        .windows(2)
        .filter(|pair| names.contains(&pair[0].as_str()))
        .map(|pair| pair[1].clone())
        .collect()
}

pub fn option(arguments: &[OsString], names: &[&str]) -> Option<String> {
    values(arguments, names).pop()
}

/// The arguments less an option that takes a value.
pub fn without(arguments: &[OsString], names: &[&str]) -> Vec<OsString> {
    let (mut kept, mut rest) = (Vec::new(), arguments.iter());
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
    let (mut may_be_subcommand, mut may_be_value) = (true, false);
    for word in words(arguments) {
        let is_managing = may_be_subcommand && subcommands.contains(&word.as_str());
        let why = options
            .iter()
            .find(|(names, _)| names.contains(&word.as_str()))
            .map(|(_, why)| *why);
        if let Some(why) = why.or(is_managing.then_some("run that without Ringfence")) {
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

/// The harness reads the files that its arguments name. It gets those in the host's `/tmp` for that, and none that a
/// link in the repository leads to its own directory.
pub fn admit_files(
    launch_context: &LaunchContext<'_>,
    arguments: &[OsString],
    launch: &mut Launch,
) -> Result<(), Error> {
    let (policy, hidden) = (&launch_context.run_context.policy, &launch.veil.hidden);
    let hidden: Vec<PathBuf> = hidden.iter().map(|path| resolve(path).path).collect();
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
            launch.enclosure.paths.push((at.path, Access::Read));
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
