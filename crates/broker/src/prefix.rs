//! Runs what a harness hands to its shell prefix: its shell tool's commands, and the user's hooks.

use std::io;
use std::sync::Arc;

use tokio::io::AsyncWriteExt;
use tokio::net::UnixStream;

use crate::frames::{self, Command};
use crate::job::Work;
use crate::relay::ShellRequest;
use crate::session::Session;
use crate::stream::Stream;

/// Standard error joins the output, and its descriptor carries the last directory instead.
const TOOL_SCRIPT: &str = r#"exec 9>&2 2>&1; eval "shift; $1" 9>&- && pwd -P >&9"#;

pub async fn run(
    session: &Arc<Session>,
    relay: UnixStream,
    request: ShellRequest,
) -> io::Result<()> {
    let ShellRequest {
        script,
        is_tool,
        cwd,
        variables,
    } = request;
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
        screened_argv: Some(plain),
        full_access: false,
        justification: None,
        timeout: session.max_timeout,
    };
    let mut stream = Stream::start(session, work).map_err(io::Error::other)?;
    let (mut reader, mut writer) = relay.into_split();
    let job = stream.job.clone();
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
    session.interrupt_if_tripped().await;
    writer
        .write_all(&frames::frame(frames::EXITED, &[end.exit_status()]))
        .await
}
