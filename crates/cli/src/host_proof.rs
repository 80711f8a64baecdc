//! On macOS, runs the probe before the first command on each build of the system, since no test has
//! run that back end there. On Linux it does nothing.

use std::time::SystemTime;

use ringfence_base::Error;
use ringfence_base::digest::sha256;
use ringfence_base::state::{State, timestamp};
use ringfence_base::text::escaped;
use ringfence_probe::{Report, Status};
use ringfence_run::RunContext;
use ringfence_sandbox::Options;
use serde::{Deserialize, Serialize};

use crate::output::warn;

const FILE: &str = "hosts.json";
/// Several copies of Ringfence may be in use, and several machines may share a home.
const MAX_RECORDS: usize = 16;

/// The system and the binary for which a result of the probe holds.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Stamp {
    /// The build of the operating system.
    pub build: String,
    /// Identifies Ringfence's executable.
    digest: String,
}

#[derive(Serialize, Deserialize)]
struct Record {
    #[serde(flatten)]
    stamp: Stamp,
    time: String,
}

impl Stamp {
    /// `None` where no proof is needed.
    pub fn needed() -> Result<Option<Self>, Error> {
        let Some(build) = ringfence_sandbox::build_to_probe()? else {
            return Ok(None);
        };
        let identity = ringfence_run::file_identity(&ringfence_sys::process::this_program());
        Ok(Some(Self {
            build,
            digest: sha256(identity),
        }))
    }

    /// When the probe passed, if it has.
    pub fn proved_at(&self, state: &State) -> Result<Option<String>, Error> {
        Ok(state
            .read::<Record>(FILE)?
            .into_iter()
            .find(|record| record.stamp == *self)
            .map(|record| record.time))
    }

    /// Stores a pass, or withdraws an earlier one.
    pub fn record(&self, state: &State, has_passed: bool) -> Result<(), Error> {
        state.update(FILE, |records: &mut Vec<Record>| {
            records.retain(|record| record.stamp != *self);
            if has_passed {
                records.push(Record {
                    stamp: self.clone(),
                    time: timestamp(SystemTime::now()),
                });
            }
            records.drain(..records.len().saturating_sub(MAX_RECORDS));
            Ok(())
        })
    }

    /// Records the result, and fails unless it is a pass. A row that was skipped has proved nothing.
    pub fn judge(&self, state: &State, report: &Report) -> Result<(), Error> {
        let unproved: Vec<&str> = report
            .rows
            .iter()
            .filter(|row| matches!(row.status, Status::Fail | Status::Skip))
            .map(|row| row.name.as_str())
            .collect();
        let has_passed =
            unproved.is_empty() && report.rows.iter().any(|row| row.status == Status::Pass);
        self.record(state, has_passed)?;
        if has_passed {
            return Ok(());
        }
        let message = format!(
            "nothing is run, since the probe does not pass on build {}: {}",
            escaped(&self.build),
            unproved.join(", ")
        );
        Err(Error::new(message).help("`ringfence probe` shows each row"))
    }

    /// Runs `probe`, unless a pass is on record.
    fn require(
        &self,
        state: &State,
        probe: impl FnOnce() -> Result<Report, Error>,
    ) -> Result<(), Error> {
        if self.proved_at(state)?.is_some() {
            Ok(())
        } else {
            self.judge(state, &probe()?)
        }
    }
}

/// Runs the probe first if that is needed. The process must have no other thread.
pub fn require_probe(run_context: &RunContext, options: Options) -> Result<Options, Error> {
    let Some(stamp) = Stamp::needed()? else {
        return Ok(options);
    };
    if run_context.policy.is_unconfined() {
        return Ok(options);
    }
    stamp.require(&State::of(&run_context.sources.context), || {
        warn(&format!(
            "probing the sandbox, once for build {} of this system",
            escaped(&stamp.build)
        ));
        crate::commands::probe::sandbox(None, &[], &[])
    })?;
    Ok(Options {
        is_proved: true,
        ..options
    })
}

#[cfg(test)]
mod tests {
    use ringfence_base::Context;
    use ringfence_probe::Row;

    use super::*;

    fn state(dir: &tempfile::TempDir) -> State {
        State::of(&Context {
            variables: vec![("HOME".into(), dir.path().into())],
            ..Context::of_this_process().unwrap()
        })
    }

    fn stamp(build: &str, digest: &str) -> Stamp {
        Stamp {
            build: build.into(),
            digest: digest.into(),
        }
    }

    fn report(statuses: &[Status]) -> Result<Report, Error> {
        let row = |&status| Row {
            name: format!("{status:?}"),
            status,
            evidence: String::new(),
        };
        Ok(Report {
            rows: statuses.iter().map(row).collect(),
        })
    }

    #[test]
    fn only_a_complete_pass_counts_and_only_for_that_build_and_binary() {
        let dir = tempfile::tempdir().unwrap();
        let (state, ours) = (state(&dir), stamp("24A1", "a"));
        for rows in [
            &[Status::Pass, Status::Fail][..],
            &[Status::Pass, Status::Skip],
            &[Status::Info],
            &[],
        ] {
            assert!(ours.require(&state, || report(rows)).is_err(), "{rows:?}");
        }
        let broken = || Err(Error::new("the sandbox did not start"));
        assert!(ours.require(&state, broken).is_err());
        ours.require(&state, || report(&[Status::Pass, Status::Info]))
            .unwrap();
        ours.require(&state, broken).unwrap();
        assert!(
            stamp("24A2", "a").require(&state, broken).is_err()
                && stamp("24A1", "b").require(&state, broken).is_err()
        );
        // A later failure withdraws the pass.
        assert!(
            ours.judge(&state, &report(&[Status::Fail]).unwrap())
                .is_err()
        );
        assert!(ours.require(&state, broken).is_err());
    }

    #[test]
    fn a_stored_record_of_version_1_opens() {
        let dir = tempfile::tempdir().unwrap();
        let (state, text) = (
            state(&dir),
            r#"{"version": 1, "entries": [{"build": "24A1", "digest": "a", "time": "then"}]}"#,
        );
        let path = state.path(FILE).unwrap();
        std::fs::create_dir_all(path.parent().unwrap())
            .and_then(|()| std::fs::write(path, text))
            .unwrap();
        assert_eq!(
            stamp("24A1", "a").proved_at(&state).unwrap().as_deref(),
            Some("then")
        );
    }
}
