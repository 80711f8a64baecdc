//! Shells, builtins and git: programs whose arguments hold a script or hide a subcommand.

use super::word::HOLE;
use super::{Analysis, COMPUTED, Command, Doubt, Kind, Reading, Word};

pub(super) const FROM_INPUT: Doubt = "a shell reads its script from its input";
const EXTENSIONS: [&str; 7] = ["[[", "((", "$'", "$\"", "$[", "&>", "\\\n"];
const GIT_VALUED: [&str; 9] = [
    "-C",
    "-c",
    "--git-dir",
    "--work-tree",
    "--namespace",
    "--config-env",
    "--attr-source",
    "--super-prefix",
    "--shallow-file",
];

impl Analysis {
    pub(super) fn program(&mut self, words: &[Word]) -> Reading<()> {
        let Some((program, arguments)) = words.split_first() else {
            return Ok(());
        };
        // In zsh, `=name` is the path of that program.
        let name = program
            .name()
            .filter(|name| !name.starts_with('='))
            .ok_or(COMPUTED)?;
        let index = self.commands.len();
        self.commands.push(Command {
            words: words.to_vec(),
            direct: !self.indirect,
        });
        if matches!(
            name,
            "sh" | "bash" | "rbash" | "dash" | "ash" | "zsh" | "ksh" | "mksh"
        ) {
            if self.shell(name, arguments)? {
                self.commands[index].direct = false;
                self.shells.push(program.text.clone());
            }
            return Ok(());
        }
        let outer = std::mem::replace(&mut self.indirect, true);
        let read = self.arguments(name, arguments);
        self.indirect = outer;
        read
    }

    fn arguments(&mut self, name: &str, arguments: &[Word]) -> Reading<()> {
        let operands = if arguments.first().is_some_and(|word| word.text == "--") {
            &arguments[1..]
        } else {
            arguments
        };
        let has_flag = |flag| {
            arguments
                .iter()
                .any(|word| word.text.starts_with('-') && word.text.contains(flag))
        };
        match name {
            "eval" => self.joined(operands)?,
            "trap" => self.joined(operands.get(..1).unwrap_or_default())?,
            "source" | "." => operands.first().map_or(Ok(()), script_file)?,
            "alias" => {
                for word in operands {
                    if let Some((_, text)) = word.value().ok_or(COMPUTED)?.split_once('=') {
                        self.script(&format!("{text} \"$@\""));
                    }
                }
            }
            "hash" if has_flag('p') => return Err(COMPUTED),
            "mapfile" | "readarray" | "compgen" if has_flag('C') || has_flag('W') => {
                return Err(COMPUTED);
            }
            "printf" | "test" | "[" if !has_flag('v') => {}
            "declare" | "typeset" | "local" | "export" | "readonly" | "let" | "read" | "unset"
            | "printf" | "test" | "[" => {
                arguments.iter().for_each(|word| self.expand_later(word));
            }
            "git" => self.git(arguments)?,
            _ => match name.strip_prefix("git-") {
                Some(subcommand) => {
                    self.git_command(&[&[Word::literal(subcommand)], arguments].concat())?
                }
                None => self.wrapper(name, arguments)?,
            },
        }
        Ok(())
    }

    pub(super) fn joined(&mut self, words: &[Word]) -> Reading<()> {
        let texts: Option<Vec<_>> = words.iter().map(Word::value).collect();
        self.script(&texts.ok_or(COMPUTED)?.join(" "));
        Ok(())
    }

    /// Whether the script is among the arguments.
    fn shell(&mut self, name: &str, arguments: &[Word]) -> Reading<bool> {
        let (mut inline, mut from_input) = (false, false);
        let mut words = arguments.iter().peekable();
        while let Some(word) = words.next_if(|word| word.text.starts_with(['-', '+'])) {
            let option = word.value().ok_or(COMPUTED)?;
            let mut values = 0;
            match option {
                "-" | "--" => break,
                "--version" | "--help" => return Ok(false),
                "--login" | "--norc" | "--noprofile" => {}
                "--rcfile" | "--init-file" | "--emulate" => values = 1,
                // Bash takes its long options with one dash too.
                "-rcfile" | "-init-file" | "-noprofile" | "-norc" | "-login" | "-posix"
                | "-verbose" | "-restricted" | "-noediting" => {
                    return Err(COMPUTED);
                }
                _ if option.starts_with("--") => self.has_effects = true,
                _ => {
                    inline |= option.contains('c');
                    from_input |= option.contains('s');
                    values = option.matches(['o', 'O']).count();
                    self.has_effects |= !option[1..].chars().all(|letter| "celuo".contains(letter));
                }
            }
            for value in words.by_ref().take(values) {
                self.has_effects |=
                    value.value().ok_or(COMPUTED)? != "pipefail" || option.starts_with("--");
            }
        }
        // Dash reads its input even after `-c`.
        if from_input {
            self.note(Err(FROM_INPUT));
        }
        let operand = words.next().ok_or(FROM_INPUT)?;
        if !inline {
            return script_file(operand).map(|()| false);
        }
        let script = operand.value().ok_or(COMPUTED)?;
        self.has_effects |= !matches!(name, "bash" | "sh" | "dash");
        let outer = std::mem::replace(&mut self.posix, false);
        self.script(script);
        // `sh` is bash on some systems and dash on others.
        if matches!(name, "sh" | "dash" | "ash")
            && EXTENSIONS.iter().any(|text| script.contains(text))
        {
            self.posix = true;
            self.script(script);
        }
        self.posix = outer;
        Ok(true)
    }

    fn git(&mut self, mut arguments: &[Word]) -> Reading<()> {
        while let [option, rest @ ..] = arguments {
            if option.kind > Kind::One || !option.text.starts_with(['-', HOLE]) {
                break;
            }
            let valued = GIT_VALUED.iter().any(|valued| option.may_be(valued));
            let value = rest.first().filter(|_| valued);
            let setting = match option.text.strip_prefix("--config-env=") {
                None if option.text == "-c" || option.text == "--config-env" => {
                    value.map(|value| &*value.text)
                }
                attached => attached,
            };
            let key = setting
                .and_then(|setting| setting.split('=').next())
                .unwrap_or_default();
            if key.contains(HOLE) || key.to_ascii_lowercase().starts_with("alias.") {
                self.note(Err(COMPUTED));
            }
            if (valued && option.kind != Kind::Literal)
                || value.is_some_and(|value| value.kind > Kind::One)
            {
                return self.git_command(&[Word::unknown(Kind::Many)]);
            }
            arguments = rest.get(usize::from(valued)..).unwrap_or_default();
            self.git_command(arguments)?;
        }
        Ok(())
    }

    fn git_command(&mut self, arguments: &[Word]) -> Reading<()> {
        self.spend_on(arguments)?;
        self.commands.push(Command {
            words: [&[Word::literal("git")], arguments].concat(),
            direct: false,
        });
        Ok(())
    }
}

/// A script in a file is a program like any other, unless the file is a way to pass text in.
fn script_file(path: &Word) -> Reading<()> {
    let name = path.name().ok_or(COMPUTED)?;
    let is_input = matches!(name, "stdin" | "stdout" | "stderr" | "environ" | "cmdline")
        || name.parse::<u32>().is_ok();
    if is_input { Err(FROM_INPUT) } else { Ok(()) }
}
