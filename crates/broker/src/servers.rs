//! Runs each of the user's MCP servers in a sandbox of its own, until it or the harness ends.

use std::io;
use std::os::fd::AsFd;
use std::sync::Arc;

use ringfence_approval::DenialLog;
use ringfence_base::text::escaped;
use ringfence_policy::Shape;
use serde_json::json;
use tokio::net::UnixStream;

use crate::nursery::{Program, Report, SpawnRequest};
use crate::session::Session;

/// With a server's number, what Codex is told to start through the executor.
pub const SERVER_PROGRAM: &str = "ringfence-server";

/// `stream` becomes the server's standard input and output.
pub fn start(session: &Arc<Session>, index: usize, stream: UnixStream) -> io::Result<()> {
    let name = escaped(
        session
            .servers
            .get(index)
            .ok_or(io::ErrorKind::InvalidInput)?,
    );
    let (session, stream) = (session.clone(), stream.into_std()?);
    stream.set_nonblocking(false)?;
    std::thread::Builder::new()
        .spawn(move || host(&session, &name, index, stream))
        .map(drop)
}

fn host(session: &Session, name: &str, index: usize, stream: std::os::unix::net::UnixStream) {
    let order = SpawnRequest {
        granted: Vec::new(),
        shape: Shape::Usual,
        program: Program::Server(index),
    };
    let Ok(launcher) = session.nursery.order(&order, stream.as_fd()) else {
        return;
    };
    drop(stream);
    let command = format!("MCP server {name}");
    session.record("launch", json!({ "command": command }));
    let log = DenialLog::new(session.desk.setup.clone(), session.warn);
    while let Ok(Some((report, _closed_afterwards))) = launcher.receive() {
        match report {
            Report::Denied(denial) => log.add(&denial),
            Report::Ended(why) => {
                log.flush();
                session.record("end", json!({ "command": command, "why": why }));
            }
            _ => {}
        }
    }
    log.flush();
}
