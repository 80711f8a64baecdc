//! Serves the socket through which a harness's relays reach the broker. No command can connect to it.

use std::io;
use std::sync::Arc;

use ringfence_approval::Speaker;
use rmcp::ServiceExt;
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{UnixListener, UnixStream};

use crate::frames::{self, Command, Task};
use crate::job::BREAKER_TRIPPED;
use crate::protocol::{ExecutorProtocol, SandboxClient};
use crate::relay::RelayRequest;
use crate::session::Session;
use crate::{mcp, prefix};

/// The input of a hook. Every supported harness writes it in this form.
#[derive(Deserialize)]
#[serde(tag = "hook_event_name")]
enum HookEvent {
    UserPromptSubmit {
        prompt: String,
        /// Set within a sub-agent.
        agent_id: Option<String>,
    },
    Stop {
        /// Absent or null if the model said nothing.
        last_assistant_message: Option<String>,
    },
    #[serde(other)]
    Other,
}

pub async fn serve(
    session: Arc<Session>,
    listener: std::os::unix::net::UnixListener,
    protocol: Option<ExecutorProtocol>,
) -> io::Result<()> {
    listener.set_nonblocking(true)?;
    let listener = UnixListener::from_std(listener)?;
    loop {
        match listener.accept().await {
            Ok((relay, _)) => drop(tokio::spawn(serve_relay(session.clone(), relay, protocol))),
            Err(_) => tokio::time::sleep(crate::job::POLL_INTERVAL).await,
        }
    }
}

async fn serve_relay(
    session: Arc<Session>,
    mut relay: UnixStream,
    protocol: Option<ExecutorProtocol>,
) -> io::Result<()> {
    let (_, request) = frames::receive(&mut relay, frames::MAX_TO_EXECUTOR).await?;
    match serde_json::from_slice(&request)? {
        RelayRequest::Tools { files_only } => {
            let server = mcp::Server::for_harness(&session, files_only);
            let service = server.serve(relay).await.map_err(io::Error::other)?;
            service.waiting().await.map_err(io::Error::other)?;
            Ok(())
        }
        RelayRequest::Executor => {
            let serve_executor = protocol.ok_or(io::ErrorKind::Unsupported)?;
            serve_executor(SandboxClient(session), relay).await
        }
        RelayRequest::Shell(request) => prefix::run(&session, relay, request).await,
        RelayRequest::Git { arguments, cwd } => run_git(&session, relay, arguments, cwd).await,
        RelayRequest::Hook => {
            let mut event = Vec::new();
            let mut input = (&mut relay).take(frames::MAX_TO_EXECUTOR as u64);
            input.read_to_end(&mut event).await?;
            let output = handle_hook(&session, serde_json::from_slice(&event)?);
            relay.write_all(output.to_string().as_bytes()).await
        }
        RelayRequest::Server(index) => crate::servers::start(&session, index, relay),
    }
}

/// Runs the harness's own git in the commands' sandbox. The repository's configuration can name programs, which
/// must not run where the sign-in is readable.
async fn run_git(
    session: &Arc<Session>,
    mut relay: UnixStream,
    mut argv: Vec<String>,
    cwd: String,
) -> io::Result<()> {
    argv.insert(0, "git".to_owned());
    let git = Command {
        argv,
        cwd: Some(cwd),
        variables: [("GIT_OPTIONAL_LOCKS".to_owned(), "0".to_owned())].into(),
        terminal: false,
        takes_input: true,
        splits_errors: true,
    };
    let mut executor = session.dispatch(&Task::Command(git)).await?;
    tokio::io::copy_bidirectional(&mut relay, &mut executor).await?;
    Ok(())
}

/// Adds the event to the reviewer's transcript, and returns the hook's output.
fn handle_hook(session: &Session, event: HookEvent) -> Value {
    let approvals = &session.approvals;
    match event {
        HookEvent::UserPromptSubmit { prompt, agent_id } => {
            // What a sub-agent is told, and notices from background commands, come as prompts too. They are not
            // the user's words, so they must not count as an authorization.
            if agent_id.is_some() || prompt.trim_start().starts_with('<') {
                approvals.note(Speaker::ToolResult, || prompt);
            } else {
                approvals.begin_turn(&prompt);
            }
        }
        HookEvent::Stop {
            last_assistant_message,
        } => approvals.note(Speaker::Agent, || {
            last_assistant_message.unwrap_or_default()
        }),
        HookEvent::Other if approvals.is_tripped() => {
            return json!({ "continue": false, "stopReason": BREAKER_TRIPPED });
        }
        HookEvent::Other => {}
    }
    json!({})
}
