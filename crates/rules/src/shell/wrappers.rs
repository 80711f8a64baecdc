//! Programs that run the command in their arguments.

use super::{Analysis, Analyzed, COMPUTED, Expansion, FROM_INPUT, UNKNOWN_PART, Word};
use crate::split::split;

/// How many operands of its own the wrapper `name` takes before the command. `None` if it is no wrapper.
fn operands_before_command(name: &str) -> Option<usize> {
    match name {
        "-" | "builtin" | "busybox" | "command" | "coproc" | "doas" | "env" | "exec"
        | "fakeroot" | "ionice" | "ltrace" | "nice" | "nocorrect" | "noglob" | "nohup"
        | "nsenter" | "prlimit" | "setpriv" | "setsid" | "stdbuf" | "strace" | "sudo" | "time"
        | "unbuffer" | "unshare" | "watch" | "xargs" => Some(0),
        "chroot" | "chrt" | "flock" | "repeat" | "taskset" | "timeout" => Some(1),
        _ => None,
    }
}

/// Where among a wrapper's arguments its command may begin.
struct CommandStarts {
    indices: Vec<usize>,
    /// There certainly is a command, and it begins no later than at the last index.
    has_command: bool,
}

impl Analysis {
    /// If `name` is a wrapper, records each command that it may run.
    pub(super) fn wrapper(&mut self, name: &str, arguments: &[Word]) -> Analyzed<()> {
        let mut options = arguments
            .iter()
            .take_while(|word| word.text.starts_with('-'));
        match name {
            "find" => return self.find(arguments),
            "su" | "runuser" | "script" | "sg" | "parallel" => return Err(COMPUTED),
            "command" if options.any(|option| matches!(&*option.text, "-v" | "-V")) => {
                return Ok(());
            }
            _ => {}
        }
        let Some(starts) = command_starts(name, arguments) else {
            return Ok(());
        };
        let own = match starts.indices.last() {
            Some(&last) if starts.has_command => &arguments[..last],
            _ => arguments,
        };
        let has_option = |letters, names| own.iter().any(|word| is_option(word, letters, names));
        match name {
            "xargs" => return self.xargs(arguments, own, &starts.indices),
            "env" => self.env(arguments, own)?,
            // Each of these starts an interactive shell.
            "sudo" | "doas" if has_option("si", &["shell", "login"]) => {
                self.record(Err(FROM_INPUT))
            }
            "chroot" | "fakeroot" | "nsenter" | "unshare" if !starts.has_command => {
                self.record(Err(FROM_INPUT))
            }
            _ => {}
        }
        let runs_a_shell = name == "watch" || (name == "flock" && has_option("c", &["command"]));
        for start in starts.indices {
            // This ends the loop once the work is used up.
            self.charge(1)?;
            self.command(&arguments[start..]);
            if runs_a_shell {
                self.joined(&arguments[start..])?;
            }
        }
        Ok(())
    }

    /// Follows the variables that `env` sets, and the command line that `-S` splits. `own` is the part of
    /// `arguments` that may belong to `env` itself.
    fn env(&mut self, arguments: &[Word], own: &[Word]) -> Analyzed<()> {
        for word in own.iter().filter(|word| word.text.contains('=')) {
            self.scan_deferred_expansions(word);
            if word.text.starts_with("BASH_FUNC_") {
                self.record(Err(COMPUTED));
            }
        }
        let Some(index) = own
            .iter()
            .position(|word| is_option(word, "S", &["split-string"]))
        else {
            return Ok(());
        };
        let option = own[index].value().ok_or(COMPUTED)?;
        let mut rest = arguments.iter().skip(index + 1);
        let text = match option.split_once(if option.starts_with("--") { '=' } else { 'S' }) {
            Some((_, attached)) if !attached.is_empty() => attached,
            _ => rest.next().and_then(Word::value).ok_or(COMPUTED)?,
        };
        // env has escapes, variables and separators of its own.
        if text.contains(['\\', '$', '\r', '\x0b', '\x0c']) {
            return Err(COMPUTED);
        }
        let words = split(text).ok_or(COMPUTED)?;
        let words = ["env".to_owned()]
            .into_iter()
            .chain(words)
            .map(Word::literal)
            .chain(rest.cloned());
        self.command(&Vec::from_iter(words));
        Ok(())
    }

    /// `xargs` appends unknown words to the command, and with `-I` puts one in the place of a marker.
    fn xargs(&mut self, arguments: &[Word], own: &[Word], starts: &[usize]) -> Analyzed<()> {
        let mut markers = Vec::new();
        for (index, word) in own
            .iter()
            .enumerate()
            .filter(|(_, word)| is_option(word, "Ii", &["replace"]))
        {
            let option = word.value().ok_or(COMPUTED)?;
            let separators: &[char] = if option.starts_with("--") {
                &['=']
            } else {
                &['I', 'i']
            };
            markers.push(match option.split_once(separators) {
                Some((_, attached)) if !attached.is_empty() => attached,
                _ if option.ends_with('I') => arguments
                    .get(index + 1)
                    .and_then(Word::value)
                    .ok_or(COMPUTED)?,
                _ => "{}",
            });
        }
        if markers.len() > 1 {
            return Err(COMPUTED);
        }
        for &start in starts {
            self.charge(1)?;
            // The program's own name is never replaced.
            let mut words = vec![arguments[start].clone()];
            words.extend(
                arguments[start + 1..]
                    .iter()
                    .map(|word| replaced(word, markers.first().copied(), Expansion::OneWord)),
            );
            words.push(Word::unknown(Expansion::AnyWords));
            self.command(&words);
        }
        Ok(())
    }

    /// Follows the commands of `-exec` and the like.
    fn find(&mut self, arguments: &[Word]) -> Analyzed<()> {
        let ends = |word: &Word| {
            word.expansion > Expansion::OneWord || word.may_be(";") || word.may_be("+")
        };
        let last_end = arguments.iter().rposition(ends).unwrap_or_default();
        for (index, word) in arguments.iter().enumerate() {
            // A pattern with an extension or a directory in it cannot expand to an action.
            let is_file = word.text.contains(['.', '/']) && !word.text.contains('[');
            if word.expansion == Expansion::AnyWords
                || (word.expansion == Expansion::Glob && !is_file)
            {
                self.record(Err(COMPUTED));
            } else if index < last_end
                && ["-exec", "-execdir", "-ok", "-okdir"]
                    .iter()
                    .any(|run| word.may_be(run))
            {
                self.charge(1)?;
                let words = arguments[index + 1..]
                    .iter()
                    .take_while(|word| word.value() != Some(";"));
                self.command(&Vec::from_iter(
                    words.map(|word| replaced(word, Some("{}"), Expansion::AnyWords)),
                ));
            }
        }
        Ok(())
    }
}

/// `None` if `wrapper` is no wrapper. Which options take a value is not known, so the word after any option is
/// tried both as a value and as the command.
fn command_starts(wrapper: &str, arguments: &[Word]) -> Option<CommandStarts> {
    let mut operands = operands_before_command(wrapper)?;
    let takes_assignments = matches!(wrapper, "env" | "sudo" | "time" | "coproc");
    let mut indices = Vec::new();
    let mut may_be_value = false;
    for (index, word) in arguments.iter().enumerate() {
        let text = &word.text;
        if word.expansion <= Expansion::OneWord && text.starts_with('-') {
            let attached = if text.starts_with("--") {
                text.contains('=')
            } else {
                text.ends_with("{}")
            };
            may_be_value = !attached;
            continue;
        }
        let is_value = std::mem::take(&mut may_be_value);
        let is_assignment = takes_assignments
            && text
                .split_once('=')
                .is_some_and(|(name, _)| !name.contains(UNKNOWN_PART));
        if !is_assignment || word.expansion > Expansion::OneWord {
            indices.push(index);
        }
        if !is_value && !is_assignment && text != "!" {
            let Some(fewer) = operands.checked_sub(1) else {
                return Some(CommandStarts {
                    indices,
                    has_command: true,
                });
            };
            operands = fewer;
        }
    }
    Some(CommandStarts {
        indices,
        has_command: false,
    })
}

/// Whether `word` may be one of these short or long options, allowing for bundles and abbreviations.
fn is_option(word: &Word, letters: &str, names: &[&str]) -> bool {
    match word.text.strip_prefix("--") {
        Some(long) => {
            let long = long.split(['=', UNKNOWN_PART]).next().unwrap_or_default();
            word.text != "--" && names.iter().any(|name| name.starts_with(long))
        }
        None => {
            word.text.starts_with('-')
                && word
                    .text
                    .contains(|c| c == UNKNOWN_PART || letters.contains(c))
        }
    }
}

/// `word` with an unknown part in the place of each `marker`.
fn replaced(word: &Word, marker: Option<&str>, expansion: Expansion) -> Word {
    let mut word = word.clone();
    if let Some(marker) = marker
        && word.text.contains(marker)
    {
        word.text = word.text.replace(marker, &UNKNOWN_PART.to_string());
        word.expansion = word.expansion.max(expansion);
    }
    word
}
