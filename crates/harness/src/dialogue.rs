//! Ringfence's side of an unattended turn: JSON lines each way.

use std::io::{BufRead, BufReader, PipeReader, Read, Write};
use std::os::unix::net::UnixStream;

use ringfence_approval::Speaker;
use ringfence_base::text::escaped;
use ringfence_broker::Broker;
use ringfence_probe::harness::ReadBack;
use serde::de::DeserializeOwned;
use serde_json::Value;

const MAX_LINE: u64 = 64 << 20;
const MAX_PROGRESS: usize = 160;
const MAX_KEPT: usize = 8 << 20;

pub struct Dialogue<'a> {
    pub prompt: &'a str,
    /// From the launch.
    pub session_settings: &'a Value,
    pub broker: Option<&'a Broker>,
    pub input: &'a Input,
    pub output: BufReader<PipeReader>,
    pub progress: &'a dyn Fn(&str),
    pub has_used_tools: bool,
    /// For the probe.
    pub read_back: Option<ReadBack>,
}

/// The harness's standard input. It is a socket, since `shutdown` ends that even while forked processes hold copies.
pub struct Input(pub UnixStream);

impl Input {
    /// A harness that has gone is noticed on its output.
    pub fn send(&self, line: impl std::fmt::Display) {
        let _ = (&self.0).write_all(format!("{line}\n").as_bytes());
    }

    pub fn close(&self) {
        let _ = self.0.shutdown(std::net::Shutdown::Write);
    }
}

/// Reads a part of a message. `what` names it in the error.
pub fn parse<T: DeserializeOwned>(what: &str, value: &Value) -> Result<T, String> {
    T::deserialize(value).map_err(|error| format!("its {what} cannot be understood: {error}"))
}

/// What a tool call works on, for a line of progress.
pub fn subject_of(arguments: &Value) -> &str {
    let subject = arguments["command"].as_str().or(arguments["path"].as_str());
    subject.unwrap_or_default()
}

/// The start of a text, on one escaped line.
pub fn brief(text: &str, limit: usize) -> String {
    let words = text
        .split_whitespace()
        .take(limit)
        .collect::<Vec<_>>()
        .join(" ");
    let end = words.floor_char_boundary(limit);
    escaped(&words[..end]) + if end < words.len() { "..." } else { "" }
}

impl Dialogue<'_> {
    /// The next line that is a JSON object.
    pub fn receive(&mut self) -> Result<Value, String> {
        loop {
            let mut line = Vec::new();
            match (&mut self.output)
                .take(MAX_LINE)
                .read_until(b'\n', &mut line)
            {
                Ok(1..) if line.ends_with(b"\n") => {}
                Ok(length) if length as u64 == MAX_LINE => {
                    return Err(format!("it sent a line of over {MAX_LINE} bytes"));
                }
                _ => return Err("it ended before the turn did".to_owned()),
            }
            if let Some(read_back) = &mut self.read_back
                && read_back.events.len() < MAX_KEPT
            {
                read_back.events.push_str(&String::from_utf8_lossy(&line));
            }
            if let Ok(message @ Value::Object(_)) = serde_json::from_slice(&line) {
                return Ok(message);
            }
        }
    }

    /// Adds the model's words to the reviewer's transcript.
    pub fn record_message(&self, text: &str) {
        if let Some(broker) = self.broker {
            broker.approvals().note(Speaker::Agent, || text.to_owned());
        }
    }

    pub fn record_tool_call(&mut self, tool: &str, subject: &str) {
        self.has_used_tools = true;
        (self.progress)(&brief(&format!("{tool} {subject}"), MAX_PROGRESS));
    }
}
