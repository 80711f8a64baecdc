//! Answers for auto-review through an installed harness, which gets no tools.
//!
//! A question arises in a process that has threads, and such a process cannot launch a harness. So each
//! consultation is a child of a fork server.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use ringfence_approval::AskHarness;
use ringfence_base::{Context, Error, failed};
use ringfence_policy::harness::Assignment;
use ringfence_policy::{Flags, Mode};
use ringfence_run::RunContext;
use ringfence_sandbox::{Channel, Options, SpawnRequest, Spawner, Streams};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::role::ResolvedHarness;
use crate::turn::{Turn, TurnOptions};

#[derive(Serialize, Deserialize)]
struct Consultation {
    instructions: String,
    prompt: String,
    schema: Value,
    timeout: Duration,
}

/// Finds the harness of `[auto_review]`, and probes it if this host has not.
fn resolve(run: &RunContext, progress: fn(&str)) -> Result<ResolvedHarness, Error> {
    let config = &run.policy.approvals.auto_review;
    let wanted = Assignment {
        harness: config.harness,
        model: config.model.clone(),
        ..Assignment::default()
    };
    let settings = run.sources.harnesses(&mut Vec::new());
    ResolvedHarness::eligible(run, &Options::default(), &settings, &wanted, progress)
}

/// Probes the reviewing harness now, if there is one, so that this does not count against a review's time-out.
pub fn prepare_reviewer(run: &RunContext, progress: fn(&str)) -> Result<(), Error> {
    if run.uses_harness_reviewer() {
        resolve(run, progress)?;
    }
    Ok(())
}

/// [`start_consult`], if a harness answers this run's questions.
pub fn start_consult_if_used(run: &RunContext) -> Result<Option<AskHarness>, Error> {
    if !run.uses_harness_reviewer() {
        return Ok(None);
    }
    Ok(Some(start_consult(run)?))
}

/// Returns the means to put a request to the harness of `[auto_review]`. The process must have no other thread.
pub fn start_consult(run: &RunContext) -> Result<AskHarness, Error> {
    let config = run.sources.named_config();
    let spawner =
        Spawner::start(|consultation, parent| consult(consultation, config.clone(), parent))?;
    Ok(Box::new(move |instructions, prompt, schema, timeout| {
        let job = Consultation {
            instructions: instructions.into(),
            prompt: prompt.into(),
            schema: schema.clone(),
            timeout,
        };
        let child = spawner.spawn(&SpawnRequest {
            job,
            streams: Streams::default(),
        });
        child
            .and_then(|child| child.wait())
            .map_err(|error| error.one_line())
    }))
}

/// Runs in the child. It loads a context of its own in `/`, so that nothing of the project under review, and
/// none of the run's flags but `--config`, has a say in how the reviewer is launched.
fn consult(
    consultation: Consultation,
    config: Option<PathBuf>,
    parent: &Channel,
) -> Result<String, Error> {
    let Consultation {
        instructions,
        prompt,
        schema,
        timeout,
    } = consultation;
    std::env::set_current_dir("/").map_err(failed("leave the workspace"))?;
    let flags = Flags {
        config,
        profile: Some(format!(":{}", Mode::ReadOnly.name())),
        ..Flags::default()
    };
    let run = Arc::new(RunContext::load(&flags, &Context::of_this_process()?)?);
    let turn = Turn {
        instructions,
        prompt,
        schema: Some(schema),
        timeout,
        progress: |_| {},
    };
    let turn_options = TurnOptions {
        lacks_tools: true,
        cache_name: Some("auto-review"),
        ends_with: Some(parent),
        ..TurnOptions::default()
    };
    match resolve(&run, |_| {})?.run_turn(&run, &Options::default(), &turn, turn_options)? {
        Some(account) => account.answer.map_err(Error::new),
        None => Err(Error::new("the review timed out")),
    }
}
