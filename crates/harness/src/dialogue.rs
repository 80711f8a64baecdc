//! The supervisor's side of an unattended turn: JSON lines each way.

use std::io::{BufRead, BufReader, PipeReader, Read, Write};
use std::os::unix::net::UnixStream;

use ringfence_approval::Speaker;
use ringfence_base::text::escaped;
use ringfence_broker::Broker;
use ringfence_probe::ReadBack;
use serde_json::Value;

const MAX_LINE: u64 = 64 << 20;
const MAX_PROGRESS: usize = 160;
const MAX_KEPT: usize = 8 << 20;

pub struct Dialogue<'a> {
    pub prompt: &'a str,
    pub broker: Option<&'a Broker>,
    pub input: &'a Input,
    pub output: BufReader<PipeReader>,
    pub progress: &'a dyn Fn(&str),
    /// Whether the model has used a tool.
    pub has_worked: bool,
    /// For the probe.
    pub read_back: Option<ReadBack>,
}

/// A socket, whose end the harness sees though forked processes hold copies.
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

/// Empty unless it is a string.
pub fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

/// Empty unless it is an array.
pub fn list(value: &Value) -> impl Iterator<Item = &Value> {
    value.as_array().into_iter().flatten()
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
            if let Some(read_back) = self
                .read_back
                .as_mut()
                .filter(|read_back| read_back.events.len() < MAX_KEPT)
            {
                read_back.events.push_str(&String::from_utf8_lossy(&line));
            }
            if let Ok(message @ Value::Object(_)) = serde_json::from_slice(&line) {
                return Ok(message);
            }
        }
    }

    pub fn said(&self, text: &str) {
        self.broker
            .iter()
            .for_each(|broker| broker.approvals().note(Speaker::Agent, || text.to_owned()));
    }

    pub fn called(&mut self, tool: &str, arguments: &Value) {
        self.has_worked = true;
        let subject = ["command", "path"]
            .into_iter()
            .find_map(|key| arguments[key].as_str())
            .unwrap_or_default();
        (self.progress)(&brief(&format!("{tool} {subject}"), MAX_PROGRESS));
    }
}
