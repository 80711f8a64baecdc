//! Takes apart the script that Claude Code hands to its shell prefix.

use ringfence_broker::relay::ShellScript;

/// Of Claude Code's variables, those that its commands and hooks rely on.
const PASSED_VARIABLES: &[&str] = &[
    "CLAUDECODE",
    "CLAUDE_CODE_ENTRYPOINT",
    "CLAUDE_CODE_SESSION_ID",
    "CLAUDE_PLUGIN_ROOT",
    "CLAUDE_PROJECT_DIR",
    "GIT_EDITOR",
];

/// The parts of the Bash tool's script that matter. The rest sets up a shell in the harness's sandbox.
///
/// Only `command` is run, so what is screened is what runs. A script of another shape is run and screened whole.
#[derive(Debug, PartialEq, Eq)]
pub struct Wrapper {
    pub command: String,
    pub cwd_file: String,
}

/// The value of the shell word at the start of `text`, and what follows it.
fn read_shell_word(mut text: &str) -> Option<(String, &str)> {
    let mut value = String::new();
    loop {
        let (part, rest) = match text.chars().next() {
            None | Some(' ') => return Some((value, text)),
            Some('\'') => text[1..].split_once('\'')?,
            Some('"') => text[1..]
                .split_once('"')
                .filter(|(part, _)| !part.contains(['\\', '$', '`']))?,
            Some('\\') => text[1..].split_at_checked(1)?,
            Some(plain) if !"$`;&|<>(){}*?[~\n".contains(plain) => text.split_at(plain.len_utf8()),
            Some(_) => return None,
        };
        value.push_str(part);
        text = rest;
    }
}

impl Wrapper {
    pub fn parse(script: &str) -> Option<Self> {
        let (command, rest) = read_shell_word(script.split_once("&& eval ")?.1)?;
        let rest = rest.strip_prefix(" < /dev/null").unwrap_or(rest);
        let (cwd_file, rest) = read_shell_word(rest.strip_prefix(" && pwd -P >| ")?)?;
        if !rest.is_empty() || !cwd_file.ends_with("-cwd") {
            return None;
        }
        Some(Self { command, cwd_file })
    }
}

/// A script that is not the Bash tool's is one of the user's hooks.
pub fn read_script(script: &str) -> ShellScript {
    let (text, cwd_file) = match Wrapper::parse(script) {
        Some(wrapper) => (wrapper.command, Some(wrapper.cwd_file.into())),
        None => (script.to_owned(), None),
    };
    ShellScript {
        text,
        cwd_file,
        passed_variables: PASSED_VARIABLES,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn command(middle: &str) -> Option<String> {
        let script = format!(
            "source s || true && {{ 'eval' 'x'; }} && eval {middle} && pwd -P >| /tmp/claude-1-cwd"
        );
        Wrapper::parse(&script).map(|wrapper| wrapper.command)
    }

    #[test]
    fn the_command_is_taken_out_of_its_quotes() {
        assert_eq!(
            command(r#"'echo '"'"'é'"'"' && eval b' < /dev/null"#).unwrap(),
            "echo 'é' && eval b"
        );
        assert_eq!(command("'cat <<E\nx\nE'").unwrap(), "cat <<E\nx\nE");
        assert_eq!(command("ls < /dev/null").unwrap(), "ls");
    }

    #[test]
    fn a_script_of_another_shape_is_left_whole() {
        for middle in ["\"$x\"", "'a'; b", "'a' && b", "'open", "\\é"] {
            assert_eq!(command(middle), None, "{middle}");
        }
    }
}
