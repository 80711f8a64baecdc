//! `ringfence run`. This process becomes the sandbox's launcher.

mod report;

use std::ffi::OsString;
use std::mem::ManuallyDrop;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Instant;

use ringfence_approval::prompt::ask_on_terminal;
use ringfence_approval::{DenialLog, Prompter, command_line};
use ringfence_base::text::escaped;
use ringfence_base::{Error, ErrorKind, failed};
use ringfence_policy::Flags;
use ringfence_run::{ApprovalSetup, RunContext, admit_command, approver};
use ringfence_sandbox::{End, Outcome, RunHooks, TtyLock};
use serde_json::json;

use self::report::Report;
use crate::output::{distrust_terminal, say, warn};
use crate::policy_flags::PolicyFlags;
use crate::{host_proof, summary, wiring};

#[derive(clap::Args)]
pub struct Arguments {
    /// Write the outcome, with every denial, to FILE as JSON
    #[arg(long, value_name = "FILE")]
    report: Option<PathBuf>,
    /// The program and its arguments
    #[arg(required = true, trailing_var_arg = true, value_name = "CMD")]
    command: Vec<OsString>,
    #[command(flatten)]
    policy: PolicyFlags,
}

pub fn main(arguments: &Arguments) -> Result<u8, Error> {
    let mut flags = Flags::default();
    if let Some(path) = &arguments.report {
        flags.outputs.extend(Report::file_to_reserve(path)?);
    }
    // A policy that is refused still gets a report, so its error is held until that has been opened.
    let resolved = arguments.policy.resolve_with(flags);
    let mut report = None;
    if let Some(path) = &arguments.report {
        let policy = resolved.as_ref().ok().map(|run| &*run.policy);
        match Report::create(path, policy, &arguments.command) {
            Ok(created) => report = Some(created),
            Err(error) => return Err(resolved.err().unwrap_or(error)),
        }
    }
    let start = Instant::now();
    let outcome = match resolved {
        // The process is about to end, and freeing each rule would only delay that.
        Ok(run) => confine_and_log(&ManuallyDrop::new(run.into()), arguments, report.as_mut()),
        Err(error) => Err(error),
    };
    let written = match report {
        Some(report) => report.write(&outcome, start.elapsed()),
        None => Ok(()),
    };
    let status = outcome?.end.exit_status();
    written?;
    Ok(status)
}

fn confine_and_log(
    run: &Arc<RunContext>,
    arguments: &Arguments,
    report: Option<&mut Report>,
) -> Result<Outcome, Error> {
    let argv: Vec<String> = arguments
        .command
        .iter()
        .map(|word| word.to_string_lossy().into_owned())
        .collect();
    let RunContext { audit, policy, .. } = &**run;
    let launch = json!({
        "command": command_line(&audit.redactor.words(&argv)), "policy": escaped(&policy.name.value),
        "approval_policy": policy.approvals.policy.value.name(), "full_access": policy.full_access,
    });
    audit.record_or_warn("launch", launch, warn);
    let denial_log = DenialLog::new(run.clone(), warn);
    let outcome = confine(run, arguments, &argv, report, denial_log.clone());
    denial_log.flush();
    let end = json!({
        "outcome": report::outcome_name(&outcome), "error": outcome.as_ref().err().map(Error::message),
        "exit_status": report::exit_status(&outcome),
    });
    audit.record_or_warn("end", end, warn);
    outcome
}

fn confine(
    run: &Arc<RunContext>,
    arguments: &Arguments,
    argv: &[String],
    mut report: Option<&mut Report>,
    denial_log: Arc<DenialLog>,
) -> Result<Outcome, Error> {
    let options = host_proof::require_probe(run, arguments.policy.options())?;
    let consult = wiring::harness_reviewer(run)?;
    let mut tty_lock = None;
    if run.policy.approvals.policy.value.asks_anything() {
        tty_lock = Some(Arc::new(
            TtyLock::new().map_err(failed("prepare for questions"))?,
        ));
    }
    let setup = ApprovalSetup {
        prompter: tty_lock.clone().map(prompter),
        consult,
        ..ApprovalSetup::default()
    };
    let approvals = setup.start(run, &options)?;
    let _running =
        admit_command(run, &approvals, argv, &|| true).map_err(|error| match error.kind() {
            ErrorKind::QuestionsDisabled => error.help("with `-a on-request` you are asked"),
            _ => error,
        })?;

    let hooks = RunHooks {
        tty_lock,
        approver: Some(approver(&approvals)),
        on_denial: Some(Arc::new(move |denial| denial_log.add(&denial))),
        ..RunHooks::default()
    };
    // If the host refuses a part of the sandbox there is a second plan, with some of the same notices.
    let mut shown_notices = Vec::new();
    let outcome = ringfence_sandbox::run(
        &run.policy,
        &options,
        &arguments.command,
        &hooks,
        |plan, enforcers| {
            if let Some(report) = &mut report {
                report.note_plan(&*plan, enforcers);
            }
            for notice in plan.notices(enforcers) {
                if !shown_notices.contains(&notice) {
                    warn(&notice);
                    shown_notices.push(notice);
                }
            }
        },
    );
    distrust_terminal();
    let outcome = outcome?;
    approvals.settle();
    for notice in approvals.take_notices() {
        warn(&notice);
    }
    describe(&outcome, arguments);
    Ok(outcome)
}

fn prompter(tty_lock: Arc<TtyLock>) -> Prompter {
    Box::new(move |question, is_settled| {
        tty_lock.hold(|| ask_on_terminal(question, is_settled, warn))
    })
}

fn describe(outcome: &Outcome, arguments: &Arguments) {
    let program = || arguments.command.first().map(escaped).unwrap_or_default();
    match &outcome.end {
        End::NotFound => warn(&format!("{}: command not found in the sandbox", program())),
        End::NotExecutable(why) => warn(&format!("{}: cannot execute: {why}", program())),
        _ => {}
    }
    for line in summary::lines(outcome) {
        say(line);
    }
    for limit in &outcome.limits_reached {
        warn(&format!("the command reached its --{} limit", limit.name()));
    }
}
