//! What the broker offers to an agent's own protocol under the `executor` mechanism. Whatever is asked for here is
//! screened and confined as a tool call is.

use std::io;
use std::pin::Pin;
use std::sync::Arc;

use ringfence_run::RunContext;
use serde_json::Value;
use tokio::net::UnixStream;

pub use crate::executor::fs::{FAILURE, UNKNOWN_METHOD, failure, path_of, uri_of};
use crate::frames::{self, Command, Task};
use crate::job::{End, Job, Work};
use crate::session::Session;
use crate::stream::Stream;
use crate::tools::FILE_TIMEOUT;

const MAX_CHANGE_RESPONSE: usize = 64 << 10;

/// Serves one connection from a harness, until that ends.
pub type ExecutorProtocol =
    fn(SandboxClient, UnixStream) -> Pin<Box<dyn Future<Output = io::Result<()>> + Send>>;

pub struct SandboxClient(pub(crate) Arc<Session>);

/// The means to control a command that has been started.
#[derive(Clone)]
pub struct Process(Arc<Job>);

/// The output and the end of a command.
pub struct ProcessOutput(Stream);

impl Process {
    pub fn takes_input(&self) -> bool {
        self.0.takes_input
    }

    pub fn has_terminal(&self) -> bool {
        self.0.has_terminal
    }

    pub async fn interrupt(&self) {
        self.0.feed(frames::INTERRUPT, &[]).await;
    }

    pub fn stop(&self) {
        self.0.stop();
    }
}

impl ProcessOutput {
    pub fn process(&self) -> Process {
        Process(self.0.job.clone())
    }

    /// `None` once the command has ended.
    pub async fn next_chunk(&mut self) -> Option<Vec<u8>> {
        let (_, bytes) = self.0.next().await?;
        Some(bytes)
    }

    /// Returns the exit status, and Ringfence's notes for the model on what was denied.
    pub async fn finish(self, sandbox: &SandboxClient) -> (u8, String) {
        let (end, notes) = self.0.finish(&sandbox.0).await;
        (end.exit_status(), notes)
    }
}

impl SandboxClient {
    pub fn run_context(&self) -> &RunContext {
        &self.0.run_context
    }

    pub fn start_command(&self, command: Command) -> io::Result<ProcessOutput> {
        let work = Work::Command {
            command,
            screened_argv: None,
            full_access: false,
            justification: None,
            timeout: self.0.max_timeout,
        };
        let stream = Stream::start(&self.0, work).map_err(io::Error::other)?;
        Ok(ProcessOutput(stream))
    }

    /// Starts the user's MCP server with this index, and returns the other end of its standard input and output.
    pub fn start_server(&self, index: usize) -> io::Result<UnixStream> {
        let (ours, theirs) = UnixStream::pair()?;
        crate::servers::start(&self.0, index, theirs)?;
        Ok(ours)
    }

    pub async fn write_input(&self, process: Process, text: String) -> io::Result<()> {
        self.complete(Work::Input {
            to: process.0,
            text,
            close: false,
        })
        .await?;
        Ok(())
    }

    /// Serves a file request that changes nothing. The response comes from the sandbox, and so is untrusted.
    pub async fn read_files(&self, method: String, params: Value) -> io::Result<Value> {
        let response = self
            .0
            .run_internal_task(&Task::Fs { method, params })
            .await?;
        Ok(serde_json::from_slice(&response)?)
    }

    /// Screens and serves a file request. The response comes from the sandbox, and so is untrusted.
    pub async fn change_files(&self, method: String, params: Value) -> io::Result<Value> {
        let work = Work::File {
            task: Task::Fs { method, params },
            timeout: FILE_TIMEOUT,
        };
        let (response, notes) = self.complete(work).await?;
        let mut response: Value = serde_json::from_slice(&response)?;
        if let Some(Value::String(message)) = response.pointer_mut("/error/message") {
            *message = format!("{message}\n{notes}");
        }
        Ok(response)
    }

    /// Interrupts the turn if the reviewer has denied too many requests. Call it before a result goes to the model.
    pub async fn interrupt_if_tripped(&self) {
        self.0.interrupt_if_tripped().await;
    }

    /// Waits for work that is not a process. Returns its output, and Ringfence's notes on it.
    async fn complete(&self, work: Work) -> io::Result<(Vec<u8>, String)> {
        let mut stream = Stream::start(&self.0, work).map_err(io::Error::other)?;
        let mut output = Vec::new();
        while let Some((_, bytes)) = stream.next().await {
            output.extend(bytes.iter().take(MAX_CHANGE_RESPONSE - output.len()));
        }
        let (end, notes) = stream.finish(&self.0).await;
        self.interrupt_if_tripped().await;
        if end != End::Done {
            return Err(io::Error::other(notes));
        }
        Ok((output, notes))
    }
}
