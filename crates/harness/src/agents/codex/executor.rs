//! Serves Codex's exec-server protocol: Codex keeps its own tools, and sends their processes and file operations
//! here. It runs in the broker's process.
//!
//! Each request also says which sandbox Codex would like. That is ignored, since Ringfence's policy decides.

use std::collections::{BTreeMap, HashMap};
use std::io;
use std::sync::{Arc, Mutex};

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use ringfence_base::lock;
use ringfence_broker::frames::{self, Command};
use ringfence_broker::protocol::{
    FAILURE, Process, ProcessOutput, SandboxClient, UNKNOWN_METHOD, failure, path_of, uri_of,
};
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::UnixStream;
use tokio::net::unix::{OwnedReadHalf, OwnedWriteHalf};
use tokio::sync::mpsc;

/// What Codex is told to start, with a server's index, in place of each of the user's MCP servers.
pub const SERVER_PROGRAM: &str = "ringfence-server";
const QUEUED_MESSAGES: usize = 16;

#[derive(Deserialize)]
struct Request {
    /// Null in a notification.
    #[serde(default)]
    id: Value,
    method: Option<String>,
    #[serde(default)]
    params: Value,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct StartParams {
    process_id: String,
    argv: Vec<String>,
    /// A file URI.
    cwd: Value,
    env: BTreeMap<String, String>,
    env_policy: Option<EnvPolicy>,
    tty: bool,
    #[serde(default)]
    pipe_stdin: bool,
}

#[derive(Deserialize)]
struct EnvPolicy {
    set: BTreeMap<String, String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct WriteParams {
    process_id: String,
    /// In Base64.
    chunk: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct ProcessParams {
    process_id: String,
}

struct Connection {
    sandbox: SandboxClient,
    outbox: mpsc::Sender<Value>,
    processes: Mutex<HashMap<String, Process>>,
    /// The input of each MCP server that Codex has started.
    servers: tokio::sync::Mutex<HashMap<String, OwnedWriteHalf>>,
}

enum Started {
    Command(ProcessOutput),
    Server(OwnedReadHalf),
}

/// Sends the notifications about one process, which Codex wants numbered.
struct Notifier<'a> {
    connection: &'a Connection,
    process_id: String,
    sequence: u64,
}

impl Notifier<'_> {
    async fn send(&mut self, method: &str, mut params: Value) {
        self.sequence += 1;
        params["processId"] = json!(self.process_id);
        params["seq"] = json!(self.sequence);
        let notification = json!({ "method": method, "params": params });
        self.connection.send(notification).await;
    }

    async fn output(&mut self, stream: &str, bytes: &[u8]) {
        let params = json!({ "stream": stream, "chunk": BASE64_STANDARD.encode(bytes) });
        self.send("process/output", params).await;
    }

    async fn end(&mut self, status: u8) {
        let params = json!({ "exitCode": status, "sandboxDenied": false });
        self.send("process/exited", params).await;
        self.send("process/closed", json!({})).await;
    }
}

pub async fn serve(sandbox: SandboxClient, relay: UnixStream) -> io::Result<()> {
    let (reader, mut writer) = relay.into_split();
    let (outbox, mut messages) = mpsc::channel(QUEUED_MESSAGES);
    tokio::spawn(async move {
        while let Some(message) = messages.recv().await {
            let _ = writer.write_all(format!("{message}\n").as_bytes()).await;
        }
    });
    let connection = Arc::new(Connection {
        sandbox,
        outbox,
        processes: Mutex::default(),
        servers: Default::default(),
    });
    let mut reader = BufReader::new(reader);
    loop {
        let mut line = Vec::new();
        let mut limited = (&mut reader).take(frames::MAX_TO_EXECUTOR as u64);
        let _ = limited.read_until(b'\n', &mut line).await;
        match serde_json::from_slice::<Request>(&line) {
            Ok(request) if request.id.is_null() => {}
            Ok(request) => drop(tokio::spawn(connection.clone().respond(request))),
            Err(error) => {
                for process in lock(&connection.processes).values() {
                    process.stop();
                }
                return Err(error.into());
            }
        }
    }
}

impl StartParams {
    fn into_command(self) -> io::Result<Command> {
        let mut argv = self.argv;
        // The sandbox has the user's variables already, and a login shell would reset `PATH`.
        if let [shell, flag, _] = &mut argv[..]
            && shell == "/bin/bash"
            && ["-lc", "-c"].contains(&flag.as_str())
        {
            *shell = "bash".into();
            *flag = "-c".into();
        }
        let mut variables = self.env_policy.map(|policy| policy.set).unwrap_or_default();
        variables.extend(self.env);
        Ok(Command {
            argv,
            cwd: Some(path_of(&self.cwd)?),
            variables,
            terminal: self.tty,
            takes_input: self.tty || self.pipe_stdin,
            splits_errors: false,
        })
    }
}

fn unknown_method() -> Value {
    failure(UNKNOWN_METHOD, "Ringfence does not serve that")
}

impl Connection {
    async fn send(&self, message: Value) {
        let _ = self.outbox.send(message).await;
    }

    fn process(&self, id: &str) -> Option<Process> {
        lock(&self.processes).get(id).cloned()
    }

    async fn respond(self: Arc<Self>, request: Request) {
        let mut started = None;
        let response = match request.method {
            Some(method) => self.answer(method, request.params, &mut started).await,
            None => Ok(unknown_method()),
        };
        let response = response.unwrap_or_else(|error| failure(FAILURE, error));
        // Only this field is passed on, since the response may come from the sandbox, which must not be able to
        // send Codex a request or a notification.
        let field = if response["result"].is_null() {
            "error"
        } else {
            "result"
        };
        self.send(json!({ "id": request.id, field: response[field] }))
            .await;

        let Some((process_id, started)) = started else {
            return;
        };
        let mut notifier = Notifier {
            connection: &self,
            process_id,
            sequence: 0,
        };
        match started {
            Started::Command(output) => self.forward_output(notifier, output).await,
            Started::Server(mut server) => {
                let mut buffer = vec![0; frames::MAX_TO_BROKER];
                while let Ok(count @ 1..) = server.read(&mut buffer).await {
                    notifier.output("stdout", &buffer[..count]).await;
                }
                notifier.end(0).await;
            }
        }
    }

    /// Returns the response without its id. If a process was started, `started` gets its id and its output.
    async fn answer(
        &self,
        method: String,
        params: Value,
        started: &mut Option<(String, Started)>,
    ) -> io::Result<Value> {
        let run = self.sandbox.run_context();
        let result = match method.as_str() {
            "initialize" => json!({ "sessionId": run.audit.run }),
            "environment/info" => json!({
                "shell": { "name": "bash", "path": "/bin/bash" },
                "platformOs": "linux",
                "cwd": uri_of(&run.policy.start_dir),
                "userHomeDir": run.sources.context.home().map(uri_of),
            }),
            "process/start" => {
                let params: StartParams = serde_json::from_value(params)?;
                let id = params.process_id.clone();
                if self.process(&id).is_some() {
                    return Ok(unknown_method());
                }
                *started = Some((id.clone(), self.start(params).await?));
                json!({ "processId": id })
            }
            "process/write" => {
                let status = self.write(serde_json::from_value(params)?).await?;
                json!({ "status": status })
            }
            "process/signal" => {
                let ProcessParams { process_id } = serde_json::from_value(params)?;
                if let Some(process) = self.process(&process_id) {
                    process.interrupt().await;
                }
                json!({})
            }
            "process/terminate" => {
                let ProcessParams { process_id } = serde_json::from_value(params)?;
                json!({ "running": self.terminate(&process_id).await })
            }
            "fs/getMetadata" | "fs/readFile" | "fs/readDirectory" | "fs/canonicalize"
            | "fs/walk" => {
                return self.sandbox.read_files(method, params).await;
            }
            "fs/writeFile" | "fs/createDirectory" | "fs/remove" => {
                return self.sandbox.change_files(method, params).await;
            }
            _ => return Ok(unknown_method()),
        };
        Ok(json!({ "result": result }))
    }

    async fn start(&self, params: StartParams) -> io::Result<Started> {
        let id = params.process_id.clone();
        // The model cannot start a server this way, since its commands always have three words.
        if let [program, index] = &params.argv[..]
            && program == SERVER_PROGRAM
        {
            let index = index.parse().map_err(|_| io::ErrorKind::InvalidInput)?;
            let (output, input) = self.sandbox.start_server(index)?.into_split();
            self.servers.lock().await.insert(id, input);
            return Ok(Started::Server(output));
        }
        let output = self.sandbox.start_command(params.into_command()?)?;
        lock(&self.processes).insert(id, output.process());
        Ok(Started::Command(output))
    }

    /// Returns the status for Codex.
    async fn write(&self, params: WriteParams) -> io::Result<&'static str> {
        let bytes = BASE64_STANDARD
            .decode(params.chunk)
            .map_err(io::Error::other)?;
        if let Some(process) = self.process(&params.process_id) {
            if !process.takes_input() {
                return Ok("stdinClosed");
            }
            let text = String::from_utf8_lossy(&bytes).into();
            self.sandbox.write_input(process, text).await?;
            return Ok("accepted");
        }
        let mut servers = self.servers.lock().await;
        let Some(server) = servers.get_mut(&params.process_id) else {
            return Ok("unknownProcess");
        };
        server.write_all(&bytes).await?;
        Ok("accepted")
    }

    /// Returns whether it was running.
    async fn terminate(&self, id: &str) -> bool {
        if let Some(process) = self.process(id) {
            process.stop();
            return true;
        }
        self.servers.lock().await.remove(id).is_some()
    }

    async fn forward_output(&self, mut notifier: Notifier<'_>, mut output: ProcessOutput) {
        let stream = if output.process().has_terminal() {
            "pty"
        } else {
            "stdout"
        };
        while let Some(bytes) = output.next_chunk().await {
            notifier.output(stream, &bytes).await;
        }
        let (status, notes) = output.finish(&self.sandbox).await;
        if !notes.is_empty() {
            notifier.output(stream, notes.as_bytes()).await;
        }
        self.sandbox.interrupt_if_tripped().await;
        lock(&self.processes).remove(&notifier.process_id);
        notifier.end(status).await;
    }
}
