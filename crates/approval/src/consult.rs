//! Reaches the reviewing model through a harness. Launching one takes a process without threads, so this program
//! is started again to do it.

use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::time::Duration;

use ringfence_reviewer::Consult;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::RunContext;

pub const SUBCOMMAND: &str = "__consult";

/// On the subcommand's standard input. It prints the answer, or fails with the reason.
#[derive(Serialize, Deserialize)]
pub struct Consultation {
    pub config: Option<PathBuf>,
    pub instructions: String,
    pub prompt: String,
    pub schema: Value,
    pub timeout: Duration,
}

pub(crate) fn through_harness(setup: &RunContext) -> Consult {
    let config = setup.sources.named_config();
    Box::new(move |instructions, prompt, schema, timeout| {
        let (config, schema) = (config.clone(), schema.clone());
        let request = Consultation {
            config,
            instructions: instructions.into(),
            prompt: prompt.into(),
            schema,
            timeout,
        };
        let consult = || {
            let mut command = Command::new(ringfence_sys::process::this_program());
            command
                .arg(SUBCOMMAND)
                .current_dir("/")
                .stdin(Stdio::piped())
                .stdout(Stdio::piped());
            let mut child = command.stderr(Stdio::piped()).spawn()?;
            let _ = child
                .stdin
                .take()
                .map(|input| serde_json::to_writer(std::io::BufWriter::new(input), &request));
            child.wait_with_output()
        };
        match consult().map_err(|error| format!("cannot start the harness: {error}"))? {
            output if output.status.success() => {
                Ok(String::from_utf8_lossy(&output.stdout).into_owned())
            }
            output => Err(String::from_utf8_lossy(&output.stderr)
                .trim_start_matches("error: ")
                .replace('\n', " ")),
        }
    })
}
