//! Answers for auto-review through an installed harness, which gets no tools.

use std::sync::Arc;

use ringfence_approval::RunContext;
use ringfence_approval::consult::Consultation;
use ringfence_base::{Context, Error};
use ringfence_policy::harness::Assignment;
use ringfence_policy::{Flags, Mode};
use ringfence_sandbox::Options;

use crate::role::ResolvedHarness;
use crate::turn::{Turn, TurnOptions};

fn staffer(setup: &RunContext, progress: fn(&str)) -> Result<ResolvedHarness, Error> {
    let settings = &setup.policy.approvals.auto_review;
    let wanted = Assignment {
        harness: settings.harness,
        model: settings.model.clone(),
        ..Assignment::default()
    };
    ResolvedHarness::eligible(
        setup,
        &Options::default(),
        &setup.sources.harnesses(&mut Vec::new()),
        &wanted,
        progress,
    )
}

/// So that the probe does not have to run within a review's time.
pub fn prepare_reviewer(setup: &RunContext, progress: fn(&str)) -> Result<(), Error> {
    let approvals = &setup.policy.approvals;
    let is_used = approvals.reviewer.value == ringfence_policy::approvals::Reviewer::Auto
        && approvals.policy.value.asks_anything();
    if is_used && approvals.auto_review.harness.is_some() {
        staffer(setup, progress).map(drop)
    } else {
        Ok(())
    }
}

/// The hidden subcommand. It starts in `/`, where there is no project.
pub fn consult() -> Result<String, Error> {
    let Consultation {
        config,
        instructions,
        prompt,
        schema,
        timeout,
    } = serde_json::from_reader(std::io::stdin().lock())
        .map_err(|error| Error::new(error.to_string()))?;
    let profile = Some(format!(":{}", Mode::ReadOnly.name()));
    let setup = Arc::new(RunContext::load(
        &Flags {
            config,
            profile,
            ..Flags::default()
        },
        &Context::of_this_process()?,
    )?);
    let turn = Turn {
        instructions,
        prompt,
        schema: Some(schema),
        timeout,
        progress: |_| {},
    };
    let manner = TurnOptions {
        lacks_tools: true,
        duty: Some("auto-review"),
        ..TurnOptions::default()
    };
    let account = staffer(&setup, |_| {})?.attend(&setup, &Options::default(), &turn, manner)?;
    account
        .ok_or_else(|| Error::new("the review timed out"))?
        .answer
        .map_err(Error::new)
}
