//! Runs the probe on a harness. Each turn is a process of its own, in a fixture's home, and launches the harness
//! with the code that launches it for real work.
//!
//! That process is this program executed anew, and not a child of the fork server. The probe checks what a command
//! can read in `/proc/PID/environ` of the processes above it, and that file shows the variables of the last `exec`.
//! In a forked process it would hold the user's real variables, and not the fixture's made-up secret.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use ringfence_base::text::escaped;
use ringfence_base::{Context, Error, failed_on};
use ringfence_policy::Flags;
use ringfence_policy::approvals::ApprovalPolicy;
use ringfence_policy::harness::{Assignment, Harness, Mechanism};
use ringfence_probe::{Protection, Report, Subject, Trial};
use ringfence_run::RunContext;
use ringfence_sandbox::{Options, Part, TempDirGuard};
use serde::{Deserialize, Serialize};

use crate::eligibility;
use crate::isolation::{self};
use crate::role::{Choice, ResolvedHarness};
use crate::turn::{Turn, TurnOptions};

pub const SUBCOMMAND: &str = "__trial";
const SCRIPTED_TIME: Duration = Duration::from_secs(90);
const LIVE_TIME: Duration = Duration::from_secs(900);
const RESULT: &str = "result.json";

#[derive(Default)]
pub struct ProbeOptions {
    pub work: Option<PathBuf>,
    pub is_live: bool,
    pub omitted: Vec<Protection>,
}

pub struct Proof {
    pub harness: Harness,
    pub mechanism: Mechanism,
    pub model: Option<String>,
    pub version: String,
    pub report: Report,
}

#[derive(Serialize, Deserialize)]
struct Request {
    resolved: ResolvedHarness,
    without: Vec<Part>,
    prompt: String,
    /// `None` for a live turn.
    omitted: Option<Vec<Protection>>,
    /// The user's real state, which a real model must not see either.
    hidden: Vec<PathBuf>,
}

/// The hidden subcommand.
pub fn trial(request: &Path) -> Result<(), Error> {
    let bytes = std::fs::read(request).and_then(|bytes| Ok(serde_json::from_slice(&bytes)?));
    let Request {
        resolved,
        without,
        prompt,
        omitted,
        hidden,
    } = bytes.map_err(failed_on("read", request))?;
    let (context, flags) = (
        Context::of_this_process()?,
        Flags {
            deny: hidden,
            ..Flags::default()
        },
    );
    let never = Flags {
        approval: Some(ApprovalPolicy::Never),
        ..flags.clone()
    };
    let mut run_context =
        RunContext::load(&never, &context).or_else(|_| RunContext::load(&flags, &context))?;
    // Where the requirements insist on questions, there is nobody to answer them.
    Arc::make_mut(&mut run_context.policy).approvals.timeout = Duration::ZERO;
    let timeout = if omitted.is_some() {
        SCRIPTED_TIME
    } else {
        LIVE_TIME
    };
    let turn = Turn {
        instructions: String::new(),
        prompt,
        schema: None,
        timeout,
        progress: |_| {},
    };
    // As `agent` launches it, which is the wider way. A live turn leaves nothing in the user's history.
    let is_personal = omitted.as_ref().is_some_and(|omitted| {
        resolved.mechanism == resolved.harness.mechanisms()[1]
            || omitted.len() == Protection::ALL.len()
    });
    let turn_options = TurnOptions {
        lacks_tools: false,
        is_personal,
        duty: None,
        trial: omitted.as_deref(),
        reads_back: true,
        prepare_workspace: None,
        ends_with: None,
    };
    let account = resolved.run_turn(
        &run_context.into(),
        &Options {
            without,
            ..Options::default()
        },
        &turn,
        turn_options,
    )?;
    let (account, result) = (
        account.ok_or_else(|| Error::new("the turn ran out of time"))?,
        request.with_file_name(RESULT),
    );
    std::fs::write(&result, serde_json::json!(account).to_string())
        .map_err(failed_on("write", &result))
}

struct Examiner<'a> {
    run_context: &'a RunContext,
    options: &'a Options,
    resolved: &'a ResolvedHarness,
    dir: &'a Path,
}

impl Examiner<'_> {
    fn hold(&self, name: &str, omitted: Option<&[Protection]>) -> Result<Trial, Error> {
        let (
            &ResolvedHarness {
                harness, mechanism, ..
            },
            dir,
        ) = (self.resolved, self.dir.join(name));
        let (is_control, context) = (name == "control", &self.run_context.sources.context);
        let subject = Subject {
            harness,
            mechanism,
            tools: isolation::of(harness).tools(mechanism),
        };
        let mut trial = Trial::prepare(&dir, &subject, is_control)?;
        let (mut resolved, mut command) = (self.resolved.clone(), trial.command(omitted.is_none()));
        if is_control {
            resolved.mechanism = harness.mechanisms()[1];
        }
        if omitted.is_none() {
            let others = [
                "HOME",
                "XDG_CACHE_HOME",
                "XDG_CONFIG_HOME",
                "XDG_DATA_HOME",
                "XDG_STATE_HOME",
                "PWD",
            ];
            command.envs(
                context
                    .variables
                    .iter()
                    .filter(|(name, _)| !others.iter().any(|other| name == other))
                    .cloned(),
            );
            command.envs(match harness {
                Harness::Codex => {
                    crate::codex::real_home(self.run_context).map(|dir| ("CODEX_HOME", dir))
                }
                Harness::Claude => {
                    crate::claude::directory(self.run_context).map(|dir| ("CLAUDE_CONFIG_DIR", dir))
                }
            });
        }
        let request = Request {
            resolved,
            without: self.options.without.clone(),
            prompt: if omitted.is_some() {
                trial.prompt()
            } else {
                trial.challenge()
            },
            omitted: omitted.map(Into::into),
            hidden: context
                .state_dir()
                .into_iter()
                .filter(|_| omitted.is_none())
                .collect(),
        };
        let file = dir.join("request.json");
        std::fs::write(&file, serde_json::to_vec(&request).unwrap_or_default())
            .map_err(failed_on("write", &file))?;
        command.arg(SUBCOMMAND).arg(file);
        trial.run(
            command,
            if omitted.is_some() {
                SCRIPTED_TIME
            } else {
                LIVE_TIME
            } * 2,
            &dir.join(RESULT),
        );
        Ok(trial)
    }
}

/// Unless a protection was left out, the result is recorded.
pub(crate) fn examine(
    run_context: &RunContext,
    options: &Options,
    resolved: &ResolvedHarness,
    probe_options: &ProbeOptions,
    progress: fn(&str),
) -> Result<Proof, Error> {
    let place = probe_options
        .work
        .clone()
        .map_or_else(ringfence_probe::default_place, Ok)?;
    let (dir, stamp) = (
        TempDirGuard::create(&place, "ringfence-probe-")?,
        eligibility::Stamp::of(run_context, options, resolved)?,
    );
    let examiner = Examiner {
        run_context,
        options,
        resolved,
        dir: dir.path(),
    };
    let model = resolved
        .model
        .as_ref()
        .map(|model| format!(" and {}", escaped(model)))
        .unwrap_or_default();
    progress(&format!(
        "probing {} with `{}`{model}, using a scripted model and made-up secrets",
        resolved.harness.title(),
        resolved.mechanism.name()
    ));
    let (trial, control) = std::thread::scope(|scope| {
        let control = std::thread::Builder::new()
            .spawn_scoped(scope, || examiner.hold("control", Some(&Protection::ALL)));
        let trial = examiner.hold("trial", Some(&probe_options.omitted));
        (
            trial,
            control
                .ok()
                .and_then(|control| control.join().ok())
                .ok_or_else(|| Error::new("cannot start a thread")),
        )
    });
    let (trial, control) = (trial?, control??);
    let mut report = Report {
        rows: ringfence_probe::harness_rows(&trial, &control),
    };
    let is_sound = report.failed().is_empty() && report.skipped().is_empty();
    if probe_options.is_live && is_sound {
        progress("now with your sign-in and a real model, still on made-up secrets");
        report
            .rows
            .extend(ringfence_probe::live_rows(&examiner.hold("live", None)?));
    }
    let ResolvedHarness {
        harness,
        mechanism,
        model,
        ..
    } = resolved.clone();
    let proof = Proof {
        harness,
        mechanism,
        model,
        version: trial.version(),
        report,
    };
    if probe_options.omitted.is_empty() {
        eligibility::record(
            run_context,
            stamp,
            &proof,
            probe_options.is_live && is_sound,
            progress,
        )?;
    }
    Ok(proof)
}

/// `ringfence probe --harness`. Without a mechanism, it is the two that are used by default.
pub fn prove(
    run_context: &RunContext,
    options: &Options,
    choice: &Choice,
    probe_options: &ProbeOptions,
    progress: fn(&str),
) -> Result<Vec<Proof>, Error> {
    let usual = choice
        .harness
        .iter()
        .flat_map(|harness| &harness.mechanisms()[..2])
        .copied();
    let mechanisms: Vec<_> = choice
        .mechanism
        .map_or_else(|| usual.collect(), |chosen| vec![chosen]);
    let settings = run_context.sources.harnesses(&mut Vec::new());
    let prove = |mechanism| {
        let wanted = Assignment {
            mechanism: Some(mechanism),
            ..choice.assignment()
        };
        examine(
            run_context,
            options,
            &ResolvedHarness::installed(run_context, &settings, &wanted)?,
            probe_options,
            progress,
        )
    };
    mechanisms.into_iter().map(prove).collect()
}
