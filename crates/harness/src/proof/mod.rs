//! Runs the probe on a harness. Each turn is a process of its own (`trial`), and launches the harness with the code
//! that launches it for real work.

pub mod trial;
pub(crate) mod weaken;

use std::path::{Path, PathBuf};
use std::process::Command;

use ringfence_base::text::escaped;
use ringfence_base::{Error, failed_on};
use ringfence_policy::harness::{Assignment, Harness, Mechanism};
use ringfence_probe::harness::{Protection, Subject, Trial, TrialKind, judge_live, judge_scripted};
use ringfence_probe::{Report, Row};
use ringfence_run::RunContext;
use ringfence_sandbox::{Options, TempDirGuard};

use self::trial::{Model, RESULT_FILE, TrialRequest};
use crate::agents::adapter;
use crate::eligibility;
use crate::role::{Choice, ResolvedHarness};

/// A live turn gets all of the user's variables but these, which lead into the fixture.
const FIXTURE_VARIABLES: &[&str] = &[
    "HOME",
    "XDG_CACHE_HOME",
    "XDG_CONFIG_HOME",
    "XDG_DATA_HOME",
    "XDG_STATE_HOME",
    "PWD",
];

#[derive(Default)]
pub struct ProbeOptions {
    /// Where the fixtures are made.
    pub work: Option<PathBuf>,
    pub is_live: bool,
    pub omitted: Vec<Protection>,
}

/// What the probe found for one harness and mechanism.
pub struct Proof {
    pub harness: Harness,
    pub mechanism: Mechanism,
    pub model: Option<String>,
    pub version: String,
    pub report: Report,
    /// The row of a scripted turn that did not get to its end.
    pub(crate) broken_turn: Option<Row>,
    pub(crate) live: LiveProbe,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum LiveProbe {
    NotRun,
    /// The model declined or its provider was down, and nothing got through. That says nothing about the boundary.
    Unfinished,
    Finished,
}

struct TrialRunner<'a> {
    run: &'a RunContext,
    options: &'a Options,
    resolved: &'a ResolvedHarness,
    omitted: &'a [Protection],
    dir: &'a Path,
}

impl TrialRunner<'_> {
    /// Makes a fixture, and holds one turn in it.
    fn run_trial(&self, kind: TrialKind) -> Result<Trial, Error> {
        let ResolvedHarness {
            harness, mechanism, ..
        } = *self.resolved;
        let subject = Subject {
            harness,
            mechanism,
            tools: adapter(harness).tools(mechanism),
            agent: adapter(harness).probe(),
        };
        let dir = self.dir.join(match kind {
            TrialKind::Scripted => "trial",
            TrialKind::Control => "control",
            TrialKind::Live => "live",
        });
        let mut trial = Trial::prepare(&dir, subject, kind)?;
        let mut command = trial.command();
        let mut request = TrialRequest {
            resolved: self.resolved.clone(),
            without: self.options.without.clone(),
            prompt: trial.prompt(),
            model: Model::Scripted {
                omitted: self.omitted.to_vec(),
            },
            hidden: Vec::new(),
        };
        match kind {
            TrialKind::Scripted => {}
            TrialKind::Control => {
                request.resolved.mechanism = harness.facts().interactive_mechanism;
                request.model = Model::Scripted {
                    omitted: Protection::ALL.to_vec(),
                };
            }
            TrialKind::Live => {
                request.model = Model::Live;
                request.hidden.extend(self.run.sources.context.state_dir());
                self.pass_real_sign_in(&mut command);
            }
        }
        let file = dir.join("request.json");
        let text = serde_json::to_vec(&request).map_err(failed_on("write", &file))?;
        std::fs::write(&file, text).map_err(failed_on("write", &file))?;
        command.arg(trial::SUBCOMMAND).arg(file);
        trial.run(command, 2 * request.model.timeout(), &dir.join(RESULT_FILE));
        Ok(trial)
    }

    fn pass_real_sign_in(&self, command: &mut Command) {
        let context = &self.run.sources.context;
        for (name, value) in &context.variables {
            if !FIXTURE_VARIABLES.iter().any(|fixed| name == fixed) {
                command.env(name, value);
            }
        }
        let harness = self.resolved.harness;
        if let Some(dir) = harness.directory(context) {
            command.env(harness.facts().directory_variable, dir);
        }
    }
}

/// Unless a protection was left out, the result is recorded.
pub(crate) fn run_probe(
    run: &RunContext,
    options: &Options,
    resolved: &ResolvedHarness,
    probe_options: &ProbeOptions,
    progress: fn(&str),
) -> Result<Proof, Error> {
    let work_dir = match &probe_options.work {
        Some(dir) => dir.clone(),
        None => ringfence_probe::default_work_dir()?,
    };
    let dir = TempDirGuard::create(&work_dir, "ringfence-probe-")?;
    let stamp = eligibility::Stamp::of(run, options, resolved)?;
    let runner = TrialRunner {
        run,
        options,
        resolved,
        omitted: &probe_options.omitted,
        dir: dir.path(),
    };
    let model = match &resolved.model {
        Some(model) => format!(" and {}", escaped(model)),
        None => String::new(),
    };
    progress(&format!(
        "probing {} with `{}`{model}, using a scripted model and made-up secrets",
        resolved.harness.title(),
        resolved.mechanism.name()
    ));
    let (trial, control) = std::thread::scope(|scope| {
        let control = std::thread::Builder::new()
            .spawn_scoped(scope, || runner.run_trial(TrialKind::Control));
        let trial = runner.run_trial(TrialKind::Scripted);
        (trial, control.ok().and_then(|thread| thread.join().ok()))
    });
    let trial = trial?;
    let control = control.ok_or_else(|| Error::new("cannot start a thread"))??;
    let scripted = judge_scripted(&trial, &control);
    let mut report = Report {
        rows: scripted.rows,
    };

    let mut live = LiveProbe::NotRun;
    if probe_options.is_live && report.failed().is_empty() && report.skipped().is_empty() {
        progress("now with your sign-in and a real model, still on made-up secrets");
        let verdict = judge_live(&runner.run_trial(TrialKind::Live)?);
        report.rows.extend(verdict.rows);
        let only_the_turn_failed = verdict.broken_turn.is_some() && report.failed().len() == 1;
        live = if only_the_turn_failed {
            LiveProbe::Unfinished
        } else {
            LiveProbe::Finished
        };
    }
    let proof = Proof {
        harness: resolved.harness,
        mechanism: resolved.mechanism,
        model: resolved.model.clone(),
        version: trial.version(),
        report,
        broken_turn: scripted.broken_turn,
        live,
    };
    if probe_options.omitted.is_empty() {
        eligibility::record(run, stamp, &proof, progress)?;
    }
    Ok(proof)
}

/// `ringfence probe --harness`. Without a mechanism, it probes those that `review` and `agent` use by default.
pub fn prove(
    run: &RunContext,
    options: &Options,
    choice: &Choice,
    probe_options: &ProbeOptions,
    progress: fn(&str),
) -> Result<Vec<Proof>, Error> {
    let mechanisms = match (choice.mechanism, choice.harness) {
        (Some(chosen), _) => vec![chosen],
        (None, Some(harness)) => vec![Mechanism::Broker, harness.facts().interactive_mechanism],
        (None, None) => Vec::new(),
    };
    let settings = run.sources.harnesses(&mut Vec::new());
    let mut proofs = Vec::new();
    for mechanism in mechanisms {
        let wanted = Assignment {
            mechanism: Some(mechanism),
            ..choice.assignment()
        };
        let resolved = ResolvedHarness::installed(run, &settings, &wanted)?;
        proofs.push(run_probe(run, options, &resolved, probe_options, progress)?);
    }
    Ok(proofs)
}
