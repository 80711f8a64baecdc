//! The socket through which the harness's relays reach the broker. No command can connect to it.

use std::io;
use std::os::fd::AsFd;
use std::sync::Arc;

use ringfence_approval::Speaker;
use ringfence_policy::Shape;
use ringfence_policy::text::escaped;
use rmcp::ServiceExt;
use serde_json::{Value, json};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{UnixListener, UnixStream};

use crate::frames::{self, Command, Task};
use crate::nursery::{Order, Program, Report};
use crate::relay::Visit;
use crate::session::Session;
use crate::{codex, mcp, prefix};

const TRIPPED: &str = "Ringfence's reviewer has denied too many requests, so this turn is over";
/// For each launch of a server.
const MAX_LOGGED_DENIALS: usize = 50;

pub async fn attend(session: Arc<Session>, servers: Arc<[String]>, door: std::os::unix::net::UnixListener) {
    let Ok(door) = door.set_nonblocking(true).and_then(|()| UnixListener::from_std(door)) else { return };
    loop {
        match door.accept().await {
            Ok((relay, _)) => drop(tokio::spawn(admit(session.clone(), servers.clone(), relay))),
            Err(_) => tokio::time::sleep(crate::job::TICK).await,
        }
    }
}

async fn admit(session: Arc<Session>, servers: Arc<[String]>, mut relay: UnixStream) -> io::Result<()> {
    match serde_json::from_slice(&frames::receive(&mut relay, frames::MAX_TO_EXECUTOR).await?.1)? {
        Visit::Tools { files_only } => {
            let service = mcp::Server::for_harness(&session, files_only).serve(relay).await;
            service.map_err(io::Error::other)?.waiting().await.map(drop).map_err(io::Error::other)
        }
        Visit::Executor => codex::serve(session, relay).await,
        Visit::Shell { script, is_tool, cwd, variables } => {
            prefix::run(&session, relay, (script, is_tool), cwd, variables).await
        }
        Visit::Git { arguments, cwd } => {
            // The repository's configuration can name programs, which must not run beside the sign-in.
            let argv = ["git".to_owned()].into_iter().chain(arguments).collect();
            let variables = [("GIT_OPTIONAL_LOCKS".to_owned(), "0".to_owned())].into();
            let git = Command {
                argv,
                cwd: Some(cwd),
                variables,
                terminal: false,
                takes_input: true,
                splits_errors: true,
            };
            let mut executor = session.dispatch(&Task::Command(git)).await?;
            tokio::io::copy_bidirectional(&mut relay, &mut executor).await.map(drop)
        }
        Visit::Hook => {
            let mut event = Vec::new();
            (&mut relay).take(frames::MAX_TO_EXECUTOR as u64).read_to_end(&mut event).await?;
            relay.write_all(hear(&session, &serde_json::from_slice(&event)?).to_string().as_bytes()).await
        }
        Visit::Server(index) => {
            let name = escaped(servers.get(index).ok_or(io::ErrorKind::InvalidInput)?);
            let relay = relay.into_std()?;
            relay.set_nonblocking(false)?;
            std::thread::Builder::new().spawn(move || host(&session, &name, index, relay)).map(drop)
        }
    }
}

/// Both harnesses describe their events alike.
fn hear(session: &Session, event: &Value) -> Value {
    let (desk, text) = (&session.desk, |field: &str| event[field].as_str().unwrap_or_default().to_owned());
    match text("hook_event_name").as_str() {
        // Notices from background commands, and what a sub-agent is told, come as prompts too.
        "UserPromptSubmit"
            if event["agent_id"].is_string() || text("prompt").trim_start().starts_with('<') =>
        {
            desk.note(Speaker::ToolResult, || text("prompt"))
        }
        "UserPromptSubmit" => desk.begin_turn(&text("prompt")),
        "Stop" => desk.note(Speaker::Agent, || text("last_assistant_message")),
        _ if desk.is_tripped() => return json!({ "continue": false, "stopReason": TRIPPED }),
        _ => {}
    }
    json!({})
}

/// Runs one of the user's MCP servers in a sandbox of its own, until it or the harness ends.
fn host(session: &Session, name: &str, index: usize, relay: std::os::unix::net::UnixStream) {
    let order = Order { granted: Vec::new(), shape: Shape::Usual, program: Program::Server(index) };
    let Ok(launcher) = session.nursery.order(&order, relay.as_fd()) else { return };
    drop(relay);
    let command = format!("MCP server {name}");
    session.record("launch", json!({ "command": command }));
    let mut logged = 0;
    while let Ok(Some((report, _))) = launcher.receive() {
        match report {
            Report::Denied(denial) if logged < MAX_LOGGED_DENIALS && !denial.routine => {
                logged += 1;
                let _ = session.desk.setup.audit.record_denials(&[denial], 0);
            }
            Report::Ended(why) => session.record("end", json!({ "command": command, "why": why })),
            _ => {}
        }
    }
}
