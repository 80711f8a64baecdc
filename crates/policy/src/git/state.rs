//! Judges the files from which git takes its next steps, such as the todo list of a rebase.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

use ringfence_base::text::escaped;

use super::config::parse;
use super::listed;

const STRATEGIES: [&str; 6] = ["ort", "recursive", "resolve", "octopus", "ours", "subtree"];
const TODO_COMMANDS: &str = "pick p reword r edit e squash s fixup f drop d break b label l reset t merge m update-ref u noop revert";
const APPLY_OPTIONS: [&str; 9] = [
    "-q",
    "-C",
    "-p",
    "--whitespace=",
    "--ignore-",
    "--directory=",
    "--exclude=",
    "--include=",
    "--reject",
];

/// Says why a file's content is refused, if it is.
pub type Vet = fn(&[u8]) -> Result<(), String>;

/// The check for `dir/file` in a git directory, if that file needs one.
pub fn vet_instructions(dir: &str, file: &str) -> Option<Vet> {
    Some(match (dir, file) {
        ("rebase-merge", "git-rebase-todo") | ("sequencer", "todo") => vet_todo,
        ("rebase-merge", "strategy") => vet_strategy,
        ("sequencer", "opts") => vet_sequencer_options,
        ("rebase-apply", "apply-opt") => vet_apply_options,
        ("reftable", "tables.list") => vet_table_list,
        _ => return None,
    })
}

/// Git joins each line to the directory's path, and deletes that file when it compacts the tables.
fn vet_table_list(text: &[u8]) -> Result<(), String> {
    if text.contains(&b'/') {
        return Err("git would read, and later delete, a table outside the repository".to_owned());
    }
    Ok(())
}

fn vet_todo(text: &[u8]) -> Result<(), String> {
    for line in text.split(|&byte| byte == b'\n') {
        let word = line
            .trim_ascii_start()
            .split(u8::is_ascii_whitespace)
            .next()
            .unwrap_or_default();
        // What does not start with a letter is a comment, whichever character marks those.
        if word.first().is_some_and(u8::is_ascii_alphabetic) && !listed(TODO_COMMANDS, word) {
            let word = escaped(OsStr::from_bytes(&word[..word.len().min(40)]));
            return Err(format!(
                "a line with `{word}` would run on the host when the rebase continues"
            ));
        }
    }
    Ok(())
}

fn vet_strategy(name: &[u8]) -> Result<(), String> {
    let name = name.strip_suffix(b"\n").unwrap_or(name);
    if !STRATEGIES.iter().any(|known| name == known.as_bytes()) {
        return Err("git would start an unknown merge strategy as a program".to_owned());
    }
    Ok(())
}

fn vet_sequencer_options(text: &[u8]) -> Result<(), String> {
    for setting in parse(text).ok_or("the options are not valid git syntax")? {
        if setting.section != "options" {
            return Err(format!(
                "`{}` is not an option of a cherry-pick",
                setting.shown()
            ));
        }
        if setting.name == "strategy" {
            vet_strategy(setting.value.as_deref().unwrap_or_default())?;
        }
    }
    Ok(())
}

fn vet_apply_options(text: &[u8]) -> Result<(), String> {
    let is_known = |word: &str| {
        let option = word
            .strip_prefix('\'')
            .and_then(|word| word.strip_suffix('\''))
            .unwrap_or_default();
        // A short option may be followed only by its number, because more letters are further options.
        let bundled =
            !option.starts_with("--") && option.bytes().skip(2).any(|byte| !byte.is_ascii_digit());
        APPLY_OPTIONS.iter().any(|known| option.starts_with(known)) && !bundled
    };
    if !String::from_utf8_lossy(text)
        .split_whitespace()
        .all(is_known)
    {
        return Err(
            "`git am` would continue with options that can write outside the work tree".to_owned(),
        );
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn instructions_may_not_start_programs() {
        let passes =
            |dir, file, text: &str| vet_instructions(dir, file).unwrap()(text.as_bytes()).is_ok();
        assert!(passes(
            "rebase-merge",
            "git-rebase-todo",
            "pick 1 exec\n# exec x\n\n"
        ));
        assert!(!passes(
            "rebase-merge",
            "git-rebase-todo",
            "pick 1 a\n \tx\ttouch p\n"
        ));
        assert!(
            passes("rebase-merge", "strategy", "ort\n")
                && !passes("rebase-merge", "strategy", "a/../b")
        );
        assert!(!passes("sequencer", "opts", "[options]\nstrategy = a/b"));
        assert!(passes(
            "rebase-apply",
            "apply-opt",
            " '-p1' '--whitespace=fix'\n"
        ));
        assert!(!passes("rebase-apply", "apply-opt", " '--unsafe-paths'\n"));
    }

    #[test]
    fn tables_lie_in_their_own_directory() {
        let vet = vet_instructions("reftable", "tables.list").unwrap();
        assert!(
            vet(b"0x01-0x02-f47d3e9a.ref\n").is_ok()
                && vet(b"../../other/reftable/a.ref\n").is_err()
        );
    }
}
