//! Shells, builtins and git: programs whose arguments hold a script or hide a subcommand.

use super::word::UNKNOWN_PART;
use super::{Analysis, Analyzed, COMPUTED, Command, Expansion, FROM_INPUT, Word};

/// A script that has none of these means the same to bash and to dash.
const BASH_EXTENSIONS: [&str; 7] = ["[[", "((", "$'", "$\"", "$[", "&>", "\\\n"];
/// The options before git's subcommand that take the next word as their value.
const GIT_OPTIONS_WITH_VALUE: [&str; 9] = [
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

#[derive(Default)]
struct ShellInvocation<'a> {
    /// `-c` was given.
    has_inline_script: bool,
    /// `-s` was given.
    reads_input: bool,
    /// The first word after the options: the script, or the path of one.
    operand: Option<&'a Word>,
}

impl Analysis {
    /// Records one command, and the commands that its arguments hold.
    pub(super) fn program(&mut self, words: &[Word]) -> Analyzed<()> {
        let Some((program, arguments)) = words.split_first() else {
            return Ok(());
        };
        let name = program.name().ok_or(COMPUTED)?;
        // In zsh, `=name` is the path of that program.
        if name.starts_with('=') {
            return Err(COMPUTED);
        }
        let index = self.commands.len();
        self.commands.push(Command {
            words: words.to_vec(),
            needs_allow: !self.in_arguments,
        });
        if matches!(
            name,
            "sh" | "bash" | "rbash" | "dash" | "ash" | "zsh" | "ksh" | "mksh"
        ) {
            if self.shell(name, arguments)? {
                self.commands[index].needs_allow = false;
                self.shells.push(program.text.clone());
            }
            return Ok(());
        }
        let outer = std::mem::replace(&mut self.in_arguments, true);
        let result = self.arguments(name, arguments);
        self.in_arguments = outer;
        result
    }

    fn arguments(&mut self, name: &str, arguments: &[Word]) -> Analyzed<()> {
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
            "source" | "." => {
                if let Some(path) = operands.first() {
                    check_script_file(path)?;
                }
            }
            "alias" => {
                for word in operands {
                    if let Some((_, text)) = word.value().ok_or(COMPUTED)?.split_once('=') {
                        self.script(&format!("{text} \"$@\""));
                    }
                }
            }
            // `hash -p` binds a name to any program. The `-C` and `-W` of the others take text that bash evaluates.
            "hash" if has_flag('p') => return Err(COMPUTED),
            "mapfile" | "readarray" | "compgen" if has_flag('C') || has_flag('W') => {
                return Err(COMPUTED);
            }
            "printf" | "test" | "[" if !has_flag('v') => {}
            "declare" | "typeset" | "local" | "export" | "readonly" | "let" | "read" | "unset"
            | "printf" | "test" | "[" => {
                // These take the names of variables, and bash evaluates a subscript in such a name.
                for word in arguments {
                    self.scan_deferred_expansions(word);
                }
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

    /// Analyzes the script that results from joining `words` with spaces, as `eval` does.
    pub(super) fn joined(&mut self, words: &[Word]) -> Analyzed<()> {
        let texts: Option<Vec<_>> = words.iter().map(Word::value).collect();
        self.script(&texts.ok_or(COMPUTED)?.join(" "));
        Ok(())
    }

    /// Analyzes the arguments of a shell. Returns whether the script is among them, as with `-c`.
    fn shell(&mut self, name: &str, arguments: &[Word]) -> Analyzed<bool> {
        let Some(invocation) = self.shell_options(arguments)? else {
            return Ok(false);
        };
        // With `-s`, dash reads its input even after `-c`.
        if invocation.reads_input {
            self.record(Err(FROM_INPUT));
        }
        let operand = invocation.operand.ok_or(FROM_INPUT)?;
        if !invocation.has_inline_script {
            check_script_file(operand)?;
            return Ok(false);
        }
        let script = operand.value().ok_or(COMPUTED)?;
        self.has_effects |= !matches!(name, "bash" | "sh" | "dash");
        let outer = std::mem::replace(&mut self.as_dash, false);
        self.script(script);
        // `sh` is bash on some systems and dash on others.
        if matches!(name, "sh" | "dash" | "ash")
            && BASH_EXTENSIONS.iter().any(|text| script.contains(text))
        {
            self.as_dash = true;
            self.script(script);
        }
        self.as_dash = outer;
        Ok(true)
    }

    /// `None` if the shell only prints its version or its help.
    fn shell_options<'a>(
        &mut self,
        arguments: &'a [Word],
    ) -> Analyzed<Option<ShellInvocation<'a>>> {
        let mut invocation = ShellInvocation::default();
        let mut words = arguments.iter().peekable();
        while let Some(word) = words.next_if(|word| word.text.starts_with(['-', '+'])) {
            let option = word.value().ok_or(COMPUTED)?;
            let mut value_count = 0;
            match option {
                "-" | "--" => break,
                "--version" | "--help" => return Ok(None),
                "--login" | "--norc" | "--noprofile" => {}
                "--rcfile" | "--init-file" | "--emulate" => value_count = 1,
                // Bash takes its long options with one dash too.
                "-rcfile" | "-init-file" | "-noprofile" | "-norc" | "-login" | "-posix"
                | "-verbose" | "-restricted" | "-noediting" => {
                    return Err(COMPUTED);
                }
                _ if option.starts_with("--") => self.has_effects = true,
                _ => {
                    invocation.has_inline_script |= option.contains('c');
                    invocation.reads_input |= option.contains('s');
                    value_count = option.matches(['o', 'O']).count();
                    self.has_effects |= !option[1..].chars().all(|letter| "celuo".contains(letter));
                }
            }
            for value in words.by_ref().take(value_count) {
                self.has_effects |=
                    value.value().ok_or(COMPUTED)? != "pipefail" || option.starts_with("--");
            }
        }
        invocation.operand = words.next();
        Ok(Some(invocation))
    }

    /// Records the command again without each leading option, so that a rule for `git push` sees `git -C . push`.
    fn git(&mut self, mut arguments: &[Word]) -> Analyzed<()> {
        while let [option, rest @ ..] = arguments {
            if option.expansion > Expansion::OneWord
                || !option.text.starts_with(['-', UNKNOWN_PART])
            {
                break;
            }
            let takes_value = GIT_OPTIONS_WITH_VALUE
                .iter()
                .any(|known| option.may_be(known));
            let value = if takes_value { rest.first() } else { None };
            let setting = match option.text.strip_prefix("--config-env=") {
                None if option.text == "-c" || option.text == "--config-env" => {
                    value.map(|value| &*value.text)
                }
                attached => attached,
            };
            let key = setting
                .and_then(|setting| setting.split('=').next())
                .unwrap_or_default();
            // An alias can stand for any subcommand.
            if key.contains(UNKNOWN_PART) || key.to_ascii_lowercase().starts_with("alias.") {
                self.record(Err(COMPUTED));
            }
            if (takes_value && option.expansion != Expansion::Literal)
                || value.is_some_and(|value| value.expansion > Expansion::OneWord)
            {
                return self.git_command(&[Word::unknown(Expansion::AnyWords)]);
            }
            arguments = rest.get(usize::from(takes_value)..).unwrap_or_default();
            self.git_command(arguments)?;
        }
        Ok(())
    }

    fn git_command(&mut self, arguments: &[Word]) -> Analyzed<()> {
        self.charge_for(arguments)?;
        self.commands.push(Command {
            words: [&[Word::literal("git")], arguments].concat(),
            needs_allow: false,
        });
        Ok(())
    }
}

/// A script in a file is a program like any other, unless the file is a way to pass text in.
fn check_script_file(path: &Word) -> Analyzed<()> {
    let name = path.name().ok_or(COMPUTED)?;
    let is_input = matches!(name, "stdin" | "stdout" | "stderr" | "environ" | "cmdline")
        || name.parse::<u32>().is_ok();
    if is_input { Err(FROM_INPUT) } else { Ok(()) }
}
