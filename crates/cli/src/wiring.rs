//! Connects a lower crate to a higher one, where several subcommands need the same connection.

use ringfence_approval::AskHarness;
use ringfence_base::Error;
use ringfence_run::RunContext;

use crate::output::warn;

/// If a harness answers this run's questions, probes it and returns the means to consult it. Otherwise no code
/// of the harness crate runs. The process must have no other thread.
pub fn harness_reviewer(run: &RunContext) -> Result<Option<AskHarness>, Error> {
    if !run.uses_harness_reviewer() {
        return Ok(None);
    }
    ringfence_harness::prepare_reviewer(run, warn)?;
    Ok(Some(ringfence_harness::start_consult(run)?))
}
