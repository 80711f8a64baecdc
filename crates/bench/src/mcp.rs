//! A client of `ringfence mcp`.

use std::io::{BufRead, BufReader, Write};
use std::path::Path;
use std::process::{Child, ChildStdout, Stdio};

use serde_json::{Value, json};

use crate::Result;
use crate::fixture::Fixture;

pub struct Session {
    broker: Child,
    answers: BufReader<ChildStdout>,
    requests: u64,
}

impl Session {
    pub fn start(fixture: &Fixture, dir: &Path) -> Result<Self> {
        let mut broker = fixture.command(dir, &[fixture.settings.ringfence.as_str(), "mcp"])?;
        let mut broker = broker
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()?;
        let answers = BufReader::new(broker.stdout.take().ok_or("the broker has no output")?);
        let mut session = Self {
            broker,
            answers,
            requests: 0,
        };
        let client = json!({"name": "bench", "version": "1"});
        let hello =
            json!({"protocolVersion": "2025-11-25", "capabilities": {}, "clientInfo": client});
        session.request("initialize", hello)?;
        Ok(session)
    }

    fn request(&mut self, method: &str, params: Value) -> Result<Value> {
        self.requests += 1;
        let request =
            json!({"jsonrpc": "2.0", "id": self.requests, "method": method, "params": params});
        let input = self
            .broker
            .stdin
            .as_mut()
            .ok_or("the broker has no input")?;
        input.write_all(format!("{request}\n").as_bytes())?;
        let mut answer = String::new();
        self.answers.read_line(&mut answer)?;
        Ok(serde_json::from_str(&answer)?)
    }

    /// `command` is a script or a list of arguments, and must succeed. Returns its output.
    pub fn run(&mut self, command: Value) -> Result<String> {
        let call = json!({"name": "run_command", "arguments": {"command": command}});
        let answer = self.request("tools/call", call)?;
        let result = &answer["result"]["structuredContent"];
        if result["exit_status"] != 0 {
            return Err(answer.to_string().into());
        }
        Ok(result["output"].as_str().unwrap_or_default().to_owned())
    }

    pub fn end(mut self) -> Result {
        Ok(self.broker.wait().map(drop)?)
    }
}
