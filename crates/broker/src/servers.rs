//! Runs each of the user's MCP servers in a sandbox of its own, until it or the harness ends.

use std::io;
use std::os::fd::AsFd;
use std::sync::Arc;

use ringfence_approval::DenialLog;
use ringfence_base::text::escaped;
use ringfence_sandbox::{Message, SpawnRequest, Streams};
use serde_json::json;
use tokio::net::UnixStream;

use crate::launcher::{Program, describe_end};
use crate::session::Session;

/// `stream` becomes the server's standard input and output.
pub fn start(session: &Arc<Session>, index: usize, stream: UnixStream) -> io::Result<()> {
    let name = escaped(
        session
            .servers
            .get(index)
            .ok_or(io::ErrorKind::InvalidInput)?,
    );
    let session = session.clone();
    let stream = stream.into_std()?;
    stream.set_nonblocking(false)?;
    std::thread::Builder::new()
        .spawn(move || run_server(&session, &name, index, stream))
        .map(drop)
}

/// Starts the server's sandbox, and logs its denials and its end.
fn run_server(session: &Session, name: &str, index: usize, stream: std::os::unix::net::UnixStream) {
    let streams = Streams {
        input: Some(stream.as_fd()),
        output: Some(stream.as_fd()),
        errors: None,
    };
    let Ok(launcher) = session.spawner.spawn(&SpawnRequest {
        job: Program::Server(index),
        streams,
    }) else {
        return;
    };
    drop(stream);
    let command = format!("MCP server {name}");
    session.record("launch", json!({ "command": command }));
    let log = DenialLog::new(session.run_context.clone(), session.warn);
    while let Ok(Some((message, _closed_once_logged))) = launcher.channel.receive() {
        match message {
            Message::Denied(denial) => log.add(&denial),
            Message::Returned => {
                log.flush();
                session.record(
                    "end",
                    json!({ "command": command, "why": describe_end(&launcher.result()) }),
                );
            }
            _ => {}
        }
    }
    log.flush();
}
