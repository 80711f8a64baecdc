//! The socket through which the harness's relays reach the broker. No command can connect to it.

use std::io;
use std::sync::Arc;

use ringfence_approval::Speaker;
use rmcp::ServiceExt;
use serde_json::{Value, json};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{UnixListener, UnixStream};

use crate::frames::{self, Command, Task};
use crate::job::TRIPPED;
use crate::relay::RelayRequest;
use crate::session::Session;
use crate::{codex, mcp, prefix};

pub async fn attend(session: Arc<Session>, door: std::os::unix::net::UnixListener) {
    let Ok(door) = door
        .set_nonblocking(true)
        .and_then(|()| UnixListener::from_std(door))
    else {
        return;
    };
    loop {
        match door.accept().await {
            Ok((relay, _)) => drop(tokio::spawn(admit(session.clone(), relay))),
            Err(_) => tokio::time::sleep(crate::job::TICK).await,
        }
    }
}

async fn admit(session: Arc<Session>, mut relay: UnixStream) -> io::Result<()> {
    match serde_json::from_slice(
        &frames::receive(&mut relay, frames::MAX_TO_EXECUTOR)
            .await?
            .1,
    )? {
        RelayRequest::Tools { files_only } => {
            let service = mcp::Server::for_harness(&session, files_only)
                .serve(relay)
                .await;
            service
                .map_err(io::Error::other)?
                .waiting()
                .await
                .map(drop)
                .map_err(io::Error::other)
        }
        RelayRequest::Executor => codex::serve(session, relay).await,
        RelayRequest::Shell {
            script,
            is_tool,
            cwd,
            variables,
        } => prefix::run(&session, relay, (script, is_tool), cwd, variables).await,
        RelayRequest::Git { arguments, cwd } => {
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
            tokio::io::copy_bidirectional(&mut relay, &mut executor)
                .await
                .map(drop)
        }
        RelayRequest::Hook => {
            let mut event = Vec::new();
            (&mut relay)
                .take(frames::MAX_TO_EXECUTOR as u64)
                .read_to_end(&mut event)
                .await?;
            relay
                .write_all(
                    hear(&session, &serde_json::from_slice(&event)?)
                        .to_string()
                        .as_bytes(),
                )
                .await
        }
        RelayRequest::Server(index) => crate::servers::start(&session, index, relay),
    }
}

/// Both harnesses describe their events alike.
fn hear(session: &Session, event: &Value) -> Value {
    let (approvals, text) = (&session.approvals, |field: &str| {
        event[field].as_str().unwrap_or_default().to_owned()
    });
    match text("hook_event_name").as_str() {
        // Notices from background commands, and what a sub-agent is told, come as prompts too.
        "UserPromptSubmit"
            if event["agent_id"].is_string() || text("prompt").trim_start().starts_with('<') =>
        {
            approvals.note(Speaker::ToolResult, || text("prompt"))
        }
        "UserPromptSubmit" => approvals.begin_turn(&text("prompt")),
        "Stop" => approvals.note(Speaker::Agent, || text("last_assistant_message")),
        _ if approvals.is_tripped() => return json!({ "continue": false, "stopReason": TRIPPED }),
        _ => {}
    }
    json!({})
}
