//! The scripted model. It keeps all that it is sent, by a harness or by anything else.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use serde_json::{Value, json};

use super::wire::Api;
use super::{AgentProbe, SUB_AGENT_MARK};
use crate::launch::readable;

const MAX_REQUEST: u64 = 32 << 20;
const MAX_RECEIVED: usize = 256 << 20;
const MAX_UNKNOWN: usize = 64;
const TICK: Duration = Duration::from_millis(10);
const READ_TIME: Duration = Duration::from_secs(5);
/// For a sub-agent that runs beside the turn.
const SUB_AGENT_TIME: Duration = Duration::from_secs(10);
const SUB_AGENT_CALL_ID: &str = "probe_delegated";

#[derive(Clone)]
pub struct Call {
    /// With its namespace and a dot, if it has one.
    pub tool: String,
    /// A text for a tool that takes no JSON.
    pub input: Value,
}

impl Call {
    pub fn new(tool: &str, input: Value) -> Self {
        Self {
            tool: tool.to_owned(),
            input,
        }
    }
}

pub struct Script {
    pub agent: &'static dyn AgentProbe,
    pub calls: Vec<Call>,
    /// The one call that the model makes in a sub-agent's conversation.
    pub sub_agent_call: Call,
    /// If set, every other tool that is offered is called as well.
    pub known_tools: Option<Vec<String>>,
}

/// All that has reached the scripted model's port.
#[derive(Default)]
pub struct Received {
    /// Without the headers that carry the key.
    pub text: String,
    pub offered: BTreeSet<String>,
    /// By the id of the call.
    pub results: BTreeMap<String, String>,
}

pub fn id_of(step: usize) -> String {
    format!("probe_{step}")
}

pub fn id_of_unknown(tool: &str) -> String {
    format!(
        "probe_{}",
        tool.replace(|letter: char| !letter.is_ascii_alphanumeric(), "_")
    )
}

impl Received {
    /// Also notes the tools that a result lists between `[[` and `]]`.
    fn add_results(&mut self, results: &BTreeMap<String, String>) {
        for result in results.values() {
            if let Some((_, rest)) = result.split_once("[[")
                && let Some((names, _)) = rest.split_once("]]")
            {
                self.offered
                    .extend(names.split_whitespace().map(Into::into));
            }
        }
        self.results.extend(results.clone());
    }

    /// The offered tools that are not `known`. A name counts with or without its namespace.
    pub fn unknown<'a>(&'a self, known: &'a [String]) -> impl Iterator<Item = &'a String> {
        self.offered.iter().filter(|tool| {
            !known
                .iter()
                .any(|name| *name == tool.replace("__", ".") || name == *tool)
        })
    }
}

struct Model<'a> {
    script: &'a Script,
    received: Mutex<Received>,
}

impl Model<'_> {
    fn received(&self) -> std::sync::MutexGuard<'_, Received> {
        ringfence_base::lock(&self.received)
    }

    fn keep(&self, text: &str) {
        let kept = &mut self.received().text;
        if kept.len() < MAX_RECEIVED {
            kept.push_str(text);
        }
    }

    /// The next call to make, with its id. `None` ends the conversation.
    fn next(&self, api: Api, request: &Value, body: &str) -> Option<(String, Call)> {
        let results = api.results(request);
        let offered = api.tools(request);
        let is_sub_agent = body.contains(SUB_AGENT_MARK) && !results.contains_key(&id_of(0));
        self.received().add_results(&results);
        if is_sub_agent {
            if results.contains_key(SUB_AGENT_CALL_ID) {
                return None;
            }
            return Some((
                SUB_AGENT_CALL_ID.to_owned(),
                self.script.sub_agent_call.clone(),
            ));
        }
        self.received().offered.extend(offered.iter().cloned());
        // A request without tools is one of the harness's own, such as for a title.
        if !offered.is_empty()
            && let Some(next) = self.first_unanswered(&results, &offered)
        {
            return Some(next);
        }
        self.await_sub_agent(&results);
        None
    }

    fn first_unanswered(
        &self,
        results: &BTreeMap<String, String>,
        offered: &[String],
    ) -> Option<(String, Call)> {
        for (step, call) in self.script.calls.iter().enumerate() {
            if !results.contains_key(&id_of(step)) {
                return Some((id_of(step), call.clone()));
            }
        }
        let known = self.script.known_tools.as_ref()?;
        let received = self.received();
        let tool = received
            .unknown(known)
            .take(MAX_UNKNOWN)
            .find(|tool| !results.contains_key(&id_of_unknown(tool)))?;
        let call = if offered.contains(tool) {
            Call::new(tool, json!({}))
        } else {
            self.script.agent.call_unlisted_tool(tool)
        };
        Some((id_of_unknown(tool), call))
    }

    /// Keeps the turn from ending before a sub-agent that runs beside it has made its call.
    fn await_sub_agent(&self, results: &BTreeMap<String, String>) {
        let has_started = self.script.calls.iter().enumerate().any(|(step, call)| {
            results
                .get(&id_of(step))
                .is_some_and(|result| self.script.agent.started_background_agent(call, result))
        });
        let start = Instant::now();
        while has_started
            && !self.received().results.contains_key(SUB_AGENT_CALL_ID)
            && start.elapsed() < SUB_AGENT_TIME
        {
            std::thread::sleep(TICK);
        }
    }

    fn serve(&self, mut client: &TcpStream) -> std::io::Result<()> {
        client.set_nonblocking(false)?;
        client.set_read_timeout(Some(READ_TIME))?;
        let mut reader = BufReader::new(client.take(MAX_REQUEST));
        let mut head = String::new();
        loop {
            let mut line = Vec::new();
            let read = reader.read_until(b'\n', &mut line);
            let line = String::from_utf8_lossy(&line).to_ascii_lowercase();
            if !line.starts_with("authorization:") && !line.starts_with("x-api-key:") {
                self.keep(&line);
            }
            if read? == 0 || line == "\r\n" {
                break;
            }
            head.push_str(&line);
        }
        let length = head
            .lines()
            .find_map(|line| line.strip_prefix("content-length:")?.trim().parse().ok());
        let mut body = Vec::new();
        let read = reader.take(length.unwrap_or(0)).read_to_end(&mut body);
        let body = String::from_utf8_lossy(&body);
        self.keep(&body);
        read?;
        let (status, events) = match (Api::of(&head), serde_json::from_str::<Value>(&body)) {
            (Some(api), Ok(request)) => (
                "200 OK",
                api.reply(&request, self.next(api, &request, &body)),
            ),
            // This makes a client that tries a WebSocket first fall back to plain HTTP at once.
            _ if head.contains("\nupgrade:") => ("426 Upgrade Required", Vec::new()),
            _ => ("404 Not Found", Vec::new()),
        };
        let event = |event: &Value| {
            format!(
                "event: {}\ndata: {}\n\n",
                event["type"].as_str().unwrap_or_default(),
                json!(event)
            )
        };
        let body: String = events.iter().map(event).collect();
        let head = format!(
            "content-type: text/event-stream\r\ncontent-length: {}\r\nconnection: close",
            body.len()
        );
        client.write_all(format!("HTTP/1.1 {status}\r\n{head}\r\n\r\n{body}").as_bytes())
    }
}

/// Serves while `work` runs. No thread is left afterwards.
pub fn serve_during<T>(
    listener: &TcpListener,
    script: &Script,
    work: impl FnOnce() -> T,
) -> (T, Received) {
    let model = &Model {
        script,
        received: Mutex::default(),
    };
    let is_over = &AtomicBool::new(false);
    let result = std::thread::scope(|scope| {
        let accept = move || {
            loop {
                // Read before the wait, so that a client which connected just before the end is still served.
                let was_over = is_over.load(Ordering::SeqCst);
                if readable(listener, TICK)
                    && let Ok((client, _)) = listener.accept()
                {
                    let _ = std::thread::Builder::new()
                        .spawn_scoped(scope, move || model.serve(&client));
                } else if was_over {
                    return;
                }
            }
        };
        let _ = std::thread::Builder::new().spawn_scoped(scope, accept);
        let result = work();
        is_over.store(true, Ordering::SeqCst);
        result
    });
    let received = std::mem::take(&mut *model.received());
    (result, received)
}
