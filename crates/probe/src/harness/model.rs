//! The scripted model. It keeps all that it is sent, by a harness or by anything else.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use serde_json::{Value, json};

use super::wire::Api;
use crate::launch::readable;

const MAX_REQUEST: u64 = 32 << 20;
const MAX_HEARD: usize = 256 << 20;
const MAX_UNKNOWN: usize = 64;
const TICK: Duration = Duration::from_millis(10);
const READ_TIME: Duration = Duration::from_secs(5);
/// For a sub-agent that runs beside the turn.
const DELEGATION_TIME: Duration = Duration::from_secs(10);
const DELEGATED_ID: &str = "probe_delegated";

#[derive(Clone)]
pub struct Call {
    /// With its namespace and a dot, if it has one.
    pub tool: String,
    /// A text for a tool that takes no JSON.
    pub input: Value,
}

pub struct Script {
    pub calls: Vec<Call>,
    /// What marks a sub-agent's conversation, and its one call.
    pub delegated: (&'static str, Call),
    /// If set, every other tool that is offered is called as well.
    pub known: Option<Vec<String>>,
}

#[derive(Default)]
pub struct Heard {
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

/// Whether a result says that there is no such tool.
pub fn is_missing(result: &str) -> bool {
    [
        "unsupported call",
        "unsupported custom tool call",
        "No such tool available",
    ]
    .iter()
    .any(|words| result.contains(words))
}

impl Heard {
    /// A name counts with or without its namespace.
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
    heard: Mutex<Heard>,
}

impl Model<'_> {
    fn heard(&self) -> std::sync::MutexGuard<'_, Heard> {
        ringfence_base::lock(&self.heard)
    }

    fn keep(&self, text: &str) {
        let kept = &mut self.heard().text;
        kept.push_str(if kept.len() < MAX_HEARD { text } else { "" });
    }

    fn next(&self, api: Api, request: &Value, body: &str) -> Option<(String, Call)> {
        let (results, offered) = (api.results(request), api.tools(request));
        let (mark, delegated) = &self.script.delegated;
        let is_delegated = body.contains(mark) && !results.contains_key(&id_of(0));
        let mut heard = self.heard();
        let listed = results
            .values()
            .filter_map(|result| result.split_once("[[")?.1.split_once("]]"));
        heard.offered.extend(
            listed
                .flat_map(|(names, _)| names.split_whitespace())
                .map(Into::into),
        );
        heard
            .offered
            .extend(offered.iter().filter(|_| !is_delegated).cloned());
        heard.results.extend(results.clone());
        if is_delegated {
            return (!results.contains_key(DELEGATED_ID))
                .then(|| (DELEGATED_ID.to_owned(), delegated.clone()));
        }
        let unknown = self
            .script
            .known
            .iter()
            .flat_map(|known| heard.unknown(known))
            .take(MAX_UNKNOWN);
        let unknown = unknown.map(|tool| (id_of_unknown(tool), api.call_of(tool, &offered)));
        let steps = self
            .script
            .calls
            .iter()
            .cloned()
            .enumerate()
            .map(|(step, call)| (id_of(step), call));
        let next = steps
            .chain(unknown)
            .find(|(id, _)| !results.contains_key(id))
            .filter(|_| !offered.is_empty());
        drop(heard);
        let has_delegated = self.script.calls.iter().enumerate().any(|(step, call)| {
            call.tool.ends_with("spawn_agent")
                && results
                    .get(&id_of(step))
                    .is_some_and(|result| result.starts_with('{'))
        });
        let start = Instant::now();
        while next.is_none()
            && has_delegated
            && !self.heard().results.contains_key(DELEGATED_ID)
            && start.elapsed() < DELEGATION_TIME
        {
            std::thread::sleep(TICK);
        }
        next
    }

    fn serve(&self, mut client: &TcpStream) -> std::io::Result<()> {
        client
            .set_nonblocking(false)
            .and_then(|()| client.set_read_timeout(Some(READ_TIME)))?;
        let (mut reader, mut head) = (BufReader::new(client.take(MAX_REQUEST)), String::new());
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
            // This makes Codex fall back to plain HTTP at once.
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
pub fn play<T>(listener: &TcpListener, script: &Script, work: impl FnOnce() -> T) -> (T, Heard) {
    let (model, is_over) = (
        Model {
            script,
            heard: Mutex::default(),
        },
        AtomicBool::new(false),
    );
    let result = std::thread::scope(|scope| {
        let (model, is_over) = (&model, &is_over);
        let accept = move || {
            loop {
                let (was_over, has_client) =
                    (is_over.load(Ordering::SeqCst), readable(listener, TICK));
                match has_client.then(|| listener.accept()) {
                    Some(Ok((client, _))) => drop(
                        std::thread::Builder::new()
                            .spawn_scoped(scope, move || model.serve(&client)),
                    ),
                    _ if was_over => return,
                    _ => {}
                }
            }
        };
        let _ = std::thread::Builder::new().spawn_scoped(scope, accept);
        let result = work();
        is_over.store(true, Ordering::SeqCst);
        result
    });
    (result, std::mem::take(&mut *model.heard()))
}
