//! Runs the shell commands with which the reviewing model checks a fact, each in a read-only sandbox.

use std::io::{self, Read};
use std::os::fd::AsFd;
use std::time::Duration;

use ringfence_approval::Checker;
use ringfence_base::{Error, ErrorKind, failed};
use ringfence_policy::PolicyVariant;
use ringfence_policy::harness::HarnessMask;
use ringfence_sandbox::{Options, Outcome, RunHooks, SpawnRequest, Spawner, Streams};

use crate::RunContext;

const TIMEOUT: Duration = Duration::from_secs(10);
const MAX_OUTPUT: u64 = 64 << 10;

/// The process must have no other thread.
pub fn start(run: &RunContext, options: &Options, mask: &HarnessMask) -> Result<Checker, Error> {
    let mut options = options.clone();
    options.limits.timeout = Some(TIMEOUT);
    let spawner = Spawner::start(|script: String, parent| {
        let policy = run
            .sources
            .masked_policy(&[], PolicyVariant::ReadOnly, mask)?;
        let argv = ["bash".into(), "-c".into(), script.into()];
        ringfence_sandbox::run(
            &policy.into(),
            &options,
            &argv,
            &RunHooks::ending_with(parent),
            |_, _| {},
        )
    })?;
    Ok(Box::new(move |script| match check(&spawner, script) {
        Ok(output) => output,
        Err(error) => format!("[{}]", error.message()),
    }))
}

/// Returns the script's output, and then in brackets how it ended.
fn check(spawner: &Spawner<String, Outcome>, script: &str) -> Result<String, Error> {
    let (reader, writer) = io::pipe().map_err(failed("make a pipe"))?;
    let streams = Streams {
        input: None,
        output: Some(writer.as_fd()),
        errors: Some(writer.as_fd()),
    };
    let launcher = spawner.spawn(&SpawnRequest {
        job: script.to_owned(),
        streams,
    })?;
    drop(writer);
    let mut output = Vec::new();
    reader
        .take(MAX_OUTPUT)
        .read_to_end(&mut output)
        .map_err(failed("read the output"))?;
    let end = match launcher.wait() {
        Ok(outcome) => outcome.status_and_limits(),
        Err(error) if error.kind() == ErrorKind::ChildKilled => String::new(),
        Err(error) => error.message().to_owned(),
    };
    Ok(format!("{}\n[{end}]", String::from_utf8_lossy(&output)))
}
