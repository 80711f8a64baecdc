//! Programs that run the command in their arguments.

use super::programs::FROM_INPUT;
use super::word::HOLE;
use super::{Analysis, COMPUTED, Kind, Reading, Word};
use crate::split::split;

/// By how many operands come before the command.
const WRAPPERS: [&str; 2] = [
    "- builtin busybox command coproc doas env exec fakeroot ionice ltrace nice nocorrect noglob nohup nsenter \
     prlimit setpriv setsid stdbuf strace sudo time unbuffer unshare watch xargs",
    "chroot chrt flock repeat taskset timeout",
];

impl Analysis {
    pub(super) fn wrapper(&mut self, name: &str, arguments: &[Word]) -> Reading<()> {
        let options = || {
            arguments
                .iter()
                .map(|word| &*word.text)
                .take_while(|text| text.starts_with('-'))
        };
        match name {
            "find" => return self.find(arguments),
            "su" | "runuser" | "script" | "sg" | "parallel" => return Err(COMPUTED),
            "command" if options().any(|option| matches!(option, "-v" | "-V")) => return Ok(()),
            _ => {}
        }
        let Some(operands) = WRAPPERS
            .iter()
            .position(|names| names.split(' ').any(|known| known == name))
        else {
            return Ok(());
        };
        let (starts, found) = starts(
            arguments,
            operands,
            matches!(name, "env" | "sudo" | "time" | "coproc"),
        );
        let own = &arguments[..starts
            .last()
            .filter(|_| found)
            .map_or(arguments.len(), |start| *start)];
        match name {
            "xargs" => return self.xargs(arguments, own, &starts),
            "env" => self.env(arguments, own)?,
            "sudo" | "doas"
                if own
                    .iter()
                    .any(|word| is_option(word, "si", &["shell", "login"])) =>
            {
                self.note(Err(FROM_INPUT));
            }
            "chroot" | "fakeroot" | "nsenter" | "unshare" if !found => self.note(Err(FROM_INPUT)),
            _ => {}
        }
        for start in starts {
            self.spend(1)?;
            self.command(&arguments[start..]);
            if name == "watch"
                || (name == "flock" && own.iter().any(|word| is_option(word, "c", &["command"])))
            {
                self.joined(&arguments[start..])?;
            }
        }
        Ok(())
    }

    fn env(&mut self, arguments: &[Word], own: &[Word]) -> Reading<()> {
        for word in own.iter().filter(|word| word.text.contains('=')) {
            self.expand_later(word);
            if word.text.starts_with("BASH_FUNC_") {
                self.note(Err(COMPUTED));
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
        let words = split(text)
            .filter(|_| !text.contains(['\\', '$', '\r', '\x0b', '\x0c']))
            .ok_or(COMPUTED)?;
        let words = ["env".to_owned()]
            .into_iter()
            .chain(words)
            .map(Word::literal)
            .chain(rest.cloned());
        self.command(&Vec::from_iter(words));
        Ok(())
    }

    fn xargs(&mut self, arguments: &[Word], own: &[Word], starts: &[usize]) -> Reading<()> {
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
            self.spend(1)?;
            // The program's own name is never replaced.
            let mut words = vec![arguments[start].clone()];
            words.extend(
                arguments[start + 1..]
                    .iter()
                    .map(|word| replaced(word, markers.first().copied(), Kind::One)),
            );
            words.push(Word::unknown(Kind::Many));
            self.command(&words);
        }
        Ok(())
    }

    fn find(&mut self, arguments: &[Word]) -> Reading<()> {
        let ends = |word: &Word| word.kind > Kind::One || word.may_be(";") || word.may_be("+");
        let last_end = arguments.iter().rposition(ends).unwrap_or_default();
        for (index, word) in arguments.iter().enumerate() {
            // A pattern with an extension or a directory in it cannot expand to an action.
            let is_file = word.text.contains(['.', '/']) && !word.text.contains('[');
            if word.kind == Kind::Many || (word.kind == Kind::Glob && !is_file) {
                self.note(Err(COMPUTED));
            } else if index < last_end
                && ["-exec", "-execdir", "-ok", "-okdir"]
                    .iter()
                    .any(|run| word.may_be(run))
            {
                self.spend(1)?;
                let words = arguments[index + 1..]
                    .iter()
                    .take_while(|word| word.value() != Some(";"));
                self.command(&Vec::from_iter(
                    words.map(|word| replaced(word, Some("{}"), Kind::Many)),
                ));
            }
        }
        Ok(())
    }
}

/// Each place where the command may begin, and whether it begins at the last of them at the latest.
/// Which options take a value is not known, so the word after any option is tried both ways.
fn starts(arguments: &[Word], mut operands: usize, takes_assignments: bool) -> (Vec<usize>, bool) {
    let mut starts = Vec::new();
    let mut may_be_value = false;
    for (index, word) in arguments.iter().enumerate() {
        let text = &word.text;
        if word.kind <= Kind::One && text.starts_with('-') {
            let attached = if text.starts_with("--") {
                text.contains('=')
            } else {
                text.ends_with("{}")
            };
            may_be_value = !attached;
            continue;
        }
        let is_value = std::mem::take(&mut may_be_value);
        let sets = takes_assignments
            && text
                .split_once('=')
                .is_some_and(|(name, _)| !name.contains(HOLE));
        if !sets || word.kind > Kind::One {
            starts.push(index);
        }
        if !is_value && !sets && text != "!" {
            let Some(fewer) = operands.checked_sub(1) else {
                return (starts, true);
            };
            operands = fewer;
        }
    }
    (starts, false)
}

/// Allows for bundled short options and abbreviated long ones.
fn is_option(word: &Word, letters: &str, names: &[&str]) -> bool {
    match word.text.strip_prefix("--") {
        Some(long) => {
            let long = long.split(['=', HOLE]).next().unwrap_or_default();
            word.text != "--" && names.iter().any(|name| name.starts_with(long))
        }
        None => {
            word.text.starts_with('-') && word.text.contains(|c| c == HOLE || letters.contains(c))
        }
    }
}

fn replaced(word: &Word, marker: Option<&str>, kind: Kind) -> Word {
    match marker.filter(|marker| word.text.contains(marker)) {
        Some(marker) => Word {
            text: word.text.replace(marker, "\0"),
            kind: word.kind.max(kind),
            ..*word
        },
        None => word.clone(),
    }
}
