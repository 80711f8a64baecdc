//! Plays Codex's executor: Codex keeps its own tools, and sends their processes and file operations here.
//!
//! Each request also says which sandbox Codex would like. That is ignored, since Ringfence's policy decides.

use std::collections::{BTreeMap, HashMap};
use std::io;
use std::sync::{Arc, Mutex};

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use ringfence_base::lock;
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::UnixStream;
use tokio::net::unix::{OwnedReadHalf, OwnedWriteHalf};
use tokio::sync::mpsc;

use crate::executor::fs::{FAILURE, UNKNOWN_METHOD, failure, path_of, uri_of};
use crate::frames::{self, Command, Task};
use crate::job::{End, Job, Work};
use crate::session::Session;
use crate::stream::Stream;
use crate::tools::FILE_TIMEOUT;

const READS: [&str; 5] = [
    "fs/getMetadata",
    "fs/readFile",
    "fs/readDirectory",
    "fs/canonicalize",
    "fs/walk",
];
const CHANGES: [&str; 3] = ["fs/writeFile", "fs/createDirectory", "fs/remove"];
const QUEUED_MESSAGES: usize = 16;
const MAX_CHANGE_RESPONSE: usize = 64 << 10;

struct Connection {
    session: Arc<Session>,
    outbox: mpsc::Sender<Value>,
    processes: Mutex<HashMap<String, Arc<Job>>>,
    /// The input of each MCP server that Codex has started.
    servers: tokio::sync::Mutex<HashMap<String, OwnedWriteHalf>>,
}

enum Started {
    Command(Stream),
    Server(OwnedReadHalf),
}

/// The notices about one process, which Codex wants numbered.
struct Notices<'a> {
    connection: &'a Connection,
    id: &'a Value,
    sequence: u64,
}

impl Notices<'_> {
    async fn send(&mut self, method: &str, mut params: Value) {
        self.sequence += 1;
        (params["processId"], params["seq"]) = (self.id.clone(), json!(self.sequence));
        self.connection
            .send(json!({ "method": method, "params": params }))
            .await;
    }

    async fn output(&mut self, stream: &str, bytes: &[u8]) {
        self.send(
            "process/output",
            json!({ "stream": stream, "chunk": BASE64_STANDARD.encode(bytes) }),
        )
        .await;
    }

    async fn end(&mut self, status: u8) {
        self.send(
            "process/exited",
            json!({ "exitCode": status, "sandboxDenied": false }),
        )
        .await;
        self.send("process/closed", json!({})).await;
    }
}

pub async fn serve(session: Arc<Session>, relay: UnixStream) -> io::Result<()> {
    let ((reader, mut writer), (outbox, mut messages)) =
        (relay.into_split(), mpsc::channel(QUEUED_MESSAGES));
    tokio::spawn(async move {
        while let Some(message) = messages.recv().await {
            let _ = writer.write_all(format!("{message}\n").as_bytes()).await;
        }
    });
    let connection = Arc::new(Connection {
        session,
        outbox,
        processes: Mutex::default(),
        servers: Default::default(),
    });
    let mut reader = BufReader::new(reader);
    loop {
        let mut line = Vec::new();
        let _ = (&mut reader)
            .take(frames::MAX_TO_EXECUTOR as u64)
            .read_until(b'\n', &mut line)
            .await;
        match serde_json::from_slice::<Value>(&line) {
            Ok(request) if request["id"].is_null() => {}
            Ok(request) => drop(tokio::spawn(connection.clone().respond(request))),
            Err(error) => {
                lock(&connection.processes)
                    .values()
                    .for_each(|job| job.stop());
                return Err(error.into());
            }
        }
    }
}

fn command_of(params: &Value) -> io::Result<Command> {
    let mut argv: Vec<String> = serde_json::from_value(params["argv"].clone())?;
    // The sandbox has the user's variables already, and a login shell would reset `PATH`.
    if let [shell, flag, _] = &mut argv[..]
        && shell == "/bin/bash"
        && ["-lc", "-c"].contains(&flag.as_str())
    {
        (*shell, *flag) = ("bash".into(), "-c".into());
    }
    let table =
        |table: &Value| serde_json::from_value::<BTreeMap<_, _>>(table.clone()).unwrap_or_default();
    let variables = table(&params["envPolicy"]["set"])
        .into_iter()
        .chain(table(&params["env"]))
        .collect();
    let (cwd, terminal) = (Some(path_of(&params["cwd"])?), params["tty"] == true);
    Ok(Command {
        argv,
        cwd,
        variables,
        terminal,
        takes_input: terminal || params["pipeStdin"] == true,
        splits_errors: false,
    })
}

impl Connection {
    async fn send(&self, message: Value) {
        let _ = self.outbox.send(message).await;
    }

    async fn respond(self: Arc<Self>, request: Value) {
        let (method, params) = (
            request["method"].as_str().unwrap_or_default(),
            &request["params"],
        );
        let mut started = None;
        let response = self.answer(method, params, &mut started).await;
        // It may come from the sandbox, which must not get to say anything else to Codex.
        let response = response.unwrap_or_else(|error| failure(FAILURE, error));
        let kind = if response["result"].is_null() {
            "error"
        } else {
            "result"
        };
        self.send(json!({ "id": request["id"], kind: response[kind] }))
            .await;
        let mut notices = Notices {
            connection: &self,
            id: &params["processId"],
            sequence: 0,
        };
        match started {
            Some(Started::Command(stream)) => self.follow(notices, stream).await,
            Some(Started::Server(mut server)) => {
                let mut buffer = vec![0; frames::MAX_TO_BROKER];
                while let Ok(count @ 1..) = server.read(&mut buffer).await {
                    notices.output("stdout", &buffer[..count]).await;
                }
                notices.end(0).await;
            }
            None => {}
        }
    }

    async fn answer(
        &self,
        method: &str,
        params: &Value,
        started: &mut Option<Started>,
    ) -> io::Result<Value> {
        let (session, id) = (
            &self.session,
            params["processId"].as_str().unwrap_or_default(),
        );
        let process = lock(&self.processes).get(id).cloned();
        let task = || Task::Fs {
            method: method.to_owned(),
            params: params.clone(),
        };
        let chunk = || {
            BASE64_STANDARD
                .decode(params["chunk"].as_str().unwrap_or_default())
                .map_err(io::Error::other)
        };
        let result = match (method, process) {
            // What the model starts always has three words.
            ("process/start", None)
                if params["argv"][0] == crate::SERVER_PROGRAM && params["argv"][2].is_null() =>
            {
                let number = params["argv"][1]
                    .as_str()
                    .and_then(|number| number.parse().ok());
                let (ours, theirs) = UnixStream::pair()?;
                crate::servers::start(session, number.ok_or(io::ErrorKind::InvalidInput)?, theirs)?;
                let (output, input) = ours.into_split();
                self.servers.lock().await.insert(id.to_owned(), input);
                *started = Some(Started::Server(output));
                json!({ "processId": id })
            }
            ("initialize", _) => json!({ "sessionId": session.run_context.audit.run }),
            ("environment/info", _) => {
                let (policy, home) = (
                    &session.run_context.policy,
                    session.run_context.sources.context.home(),
                );
                json!({
                    "shell": { "name": "bash", "path": "/bin/bash" }, "platformOs": "linux",
                    "cwd": uri_of(&policy.start_dir), "userHomeDir": home.map(uri_of),
                })
            }
            ("process/start", None) => {
                let (command, timeout) = (command_of(params)?, session.longest);
                let work = Work::Command {
                    command,
                    meant: None,
                    full_access: false,
                    justification: None,
                    timeout,
                };
                let stream = Stream::start(session, work).map_err(io::Error::other)?;
                lock(&self.processes).insert(id.to_owned(), stream.job.clone());
                *started = Some(Started::Command(stream));
                json!({ "processId": id })
            }
            ("process/write", Some(to)) if to.takes_input => {
                let text = String::from_utf8_lossy(&chunk()?).into();
                self.perform(Work::Input {
                    to,
                    text,
                    close: false,
                })
                .await?;
                json!({ "status": "accepted" })
            }
            ("process/write", Some(_)) => json!({ "status": "stdinClosed" }),
            ("process/write", None) => match self.servers.lock().await.get_mut(id) {
                Some(server) => server
                    .write_all(&chunk()?)
                    .await
                    .map(|()| json!({ "status": "accepted" }))?,
                None => json!({ "status": "unknownProcess" }),
            },
            ("process/signal", Some(job)) => {
                job.feed(frames::INTERRUPT, &[]).await;
                json!({})
            }
            ("process/signal", None) => json!({}),
            ("process/terminate", Some(job)) => {
                job.stop();
                json!({ "running": true })
            }
            ("process/terminate", None) => {
                json!({ "running": self.servers.lock().await.remove(id).is_some() })
            }
            _ if READS.contains(&method) => {
                return Ok(serde_json::from_slice(&session.errand(&task()).await?)?);
            }
            _ if CHANGES.contains(&method) => {
                let (response, notes) = self
                    .perform(Work::File {
                        task: task(),
                        timeout: FILE_TIMEOUT,
                    })
                    .await?;
                let mut response: Value = serde_json::from_slice(&response)?;
                if let Some(Value::String(message)) = response.pointer_mut("/error/message") {
                    *message = format!("{message}\n{notes}");
                }
                return Ok(response);
            }
            _ => return Ok(failure(UNKNOWN_METHOD, "Ringfence does not serve that")),
        };
        Ok(json!({ "result": result }))
    }

    /// The output of work that is no process, and Ringfence's words on it.
    async fn perform(&self, work: Work) -> io::Result<(Vec<u8>, String)> {
        let (mut stream, mut output) = (
            Stream::start(&self.session, work).map_err(io::Error::other)?,
            Vec::new(),
        );
        while let Some((_, bytes)) = stream.next().await {
            output.extend(bytes.iter().take(MAX_CHANGE_RESPONSE - output.len()));
        }
        let (end, notes) = stream.finish(&self.session).await;
        self.session.heed_breaker().await;
        if end == End::Done {
            Ok((output, notes))
        } else {
            Err(io::Error::other(notes))
        }
    }

    async fn follow(&self, mut notices: Notices<'_>, mut stream: Stream) {
        let name = if stream.job.has_terminal {
            "pty"
        } else {
            "stdout"
        };
        while let Some((_, bytes)) = stream.next().await {
            notices.output(name, &bytes).await;
        }
        let (end, notes) = stream.finish(&self.session).await;
        if !notes.is_empty() {
            notices.output(name, notes.as_bytes()).await;
        }
        self.session.heed_breaker().await;
        lock(&self.processes).remove(notices.id.as_str().unwrap_or_default());
        notices.end(end.exit_status()).await;
    }
}
