//! Runs what Claude Code hands to its shell prefix: the Bash tool's commands, and the user's hooks.

use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;

use tokio::io::AsyncWriteExt;
use tokio::net::UnixStream;

use crate::frames::{self, Command};
use crate::job::Work;
use crate::session::Session;
use crate::stream::Stream;

/// Standard error joins the output, and its descriptor carries the last directory instead.
const TOOL_SCRIPT: &str = r#"exec 9>&2 2>&1; eval "shift; $1" 9>&- && pwd -P >&9"#;

/// The parts of the Bash tool's script that matter. The rest sets up a shell in the harness's sandbox.
///
/// Only `command` is run, so what is screened is what runs. A script of another shape is run and screened whole.
#[derive(Debug, PartialEq, Eq)]
pub struct Wrapper {
    pub command: String,
    pub cwd_file: String,
}

/// The value of the shell word at the start of `text`, and what follows it.
fn word(mut text: &str) -> Option<(String, &str)> {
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
        let (command, rest) = word(script.split_once("&& eval ")?.1)?;
        let rest = rest.strip_prefix(" < /dev/null").unwrap_or(rest);
        let (cwd_file, rest) = word(rest.strip_prefix(" && pwd -P >| ")?)?;
        (rest.is_empty() && cwd_file.ends_with("-cwd")).then_some(Self { command, cwd_file })
    }
}

pub async fn run(
    session: &Arc<Session>,
    relay: UnixStream,
    (script, is_tool): (String, bool),
    cwd: String,
    variables: BTreeMap<String, String>,
) -> io::Result<()> {
    let plain = ["bash", "-c", &script].map(str::to_owned).to_vec();
    let argv = if is_tool {
        ["bash", "-c", TOOL_SCRIPT, "bash", &script]
            .map(str::to_owned)
            .into()
    } else {
        plain.clone()
    };
    let command = Command {
        argv,
        cwd: Some(cwd),
        variables,
        terminal: false,
        takes_input: !is_tool,
        splits_errors: true,
    };
    let work = Work::Command {
        command,
        meant: Some(plain),
        full_access: false,
        justification: None,
        timeout: session.longest,
    };
    let mut stream = Stream::start(session, work).map_err(io::Error::other)?;
    let ((mut reader, mut writer), job) = (relay.into_split(), stream.job.clone());
    // The harness ends a command by killing the relay.
    let listener = tokio::spawn(async move {
        while let Ok((tag, bytes)) = frames::receive(&mut reader, frames::MAX_TO_BROKER).await {
            job.feed(tag, &bytes).await;
        }
        job.stop();
    });
    while let Some((tag, bytes)) = stream.next().await {
        let _ = writer.write_all(&frames::frame(tag, &bytes)).await;
    }
    listener.abort();
    let (end, notes) = stream.finish(session).await;
    writer
        .write_all(&frames::frame(frames::FAILED, notes.as_bytes()))
        .await?;
    session.heed_breaker().await;
    writer
        .write_all(&frames::frame(frames::EXITED, &[end.exit_status()]))
        .await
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
