//! `ringfence run`.

use std::mem::ManuallyDrop;
use std::sync::Arc;
use std::time::Instant;

use ringfence_approval::{
    ApprovalOptions, Call, DenialLog, Prompter, RunContext, Speaker, command_line,
};
use ringfence_base::text::escaped;
use ringfence_base::{Error, failed};
use ringfence_harness::ask_on_terminal;
use ringfence_sandbox::{End, Outcome, RunHooks, TtyLock};
use serde_json::json;

use crate::arguments::Run;
use crate::output::{say, warn};
use crate::report::{self, Report};
use crate::summary;

pub fn main(arguments: &Run) -> Result<u8, Error> {
    let mut setup = arguments.policy.resolve(false);
    let report = arguments
        .report
        .as_deref()
        .map(|path| Report::create(path, setup.as_mut().ok(), &arguments.command));
    let mut report = match (report.transpose(), &setup) {
        (Err(_), Err(error)) => return Err(error.clone()),
        (report, _) => report?,
    };
    let start = Instant::now();
    // The process is about to end, and freeing each rule would only delay that.
    let outcome =
        setup.and_then(|setup| logged(&ManuallyDrop::new(setup.into()), arguments, &mut report));
    let written = report.map(|report| report.write(&outcome, start.elapsed()));
    let status = outcome?.end.exit_status();
    written.transpose().map(|_| status)
}

fn logged(
    setup: &Arc<RunContext>,
    arguments: &Run,
    report: &mut Option<Report>,
) -> Result<Outcome, Error> {
    let argv: Vec<String> = arguments
        .command
        .iter()
        .map(|word| word.to_string_lossy().into_owned())
        .collect();
    let (audit, policy) = (&setup.audit, &setup.policy);
    let launch = json!({
        "command": command_line(&audit.redactor.words(&argv)), "policy": escaped(&policy.name.value),
        "approval_policy": policy.approvals.policy.value.name(), "full_access": policy.full_access,
    });
    audit.warn_once(audit.record("launch", launch), warn);
    let log = DenialLog::new(setup.clone(), warn);
    let outcome = confine(setup, arguments, &argv, report, log.clone());
    log.flush();
    let end = json!({
        "outcome": report::kind(&outcome), "error": outcome.as_ref().err().map(Error::message),
        "exit_status": outcome.as_ref().map_or(crate::REFUSED, |outcome| outcome.end.exit_status()),
    });
    audit.warn_once(audit.record("end", end), warn);
    outcome
}

fn person(floor: Arc<TtyLock>) -> Prompter {
    Box::new(move |question, is_settled| floor.hold(|| ask_on_terminal(question, is_settled, warn)))
}

fn confine(
    setup: &Arc<RunContext>,
    arguments: &Run,
    argv: &[String],
    report: &mut Option<Report>,
    log: Arc<DenialLog>,
) -> Result<Outcome, Error> {
    let (policy, options) = (
        &setup.policy,
        crate::host_proof::admit(setup, arguments.policy.options())?,
    );
    ringfence_harness::prepare_reviewer(setup, warn)?;
    let floor = policy
        .approvals
        .policy
        .value
        .asks_anything()
        .then(TtyLock::new)
        .transpose();
    let floor = floor
        .map_err(failed("prepare for questions"))?
        .map(Arc::new);
    let desk = ringfence_broker::desk(
        setup,
        &options,
        ApprovalOptions {
            person: floor.clone().map(person),
            ..ApprovalOptions::default()
        },
    )?;
    desk.note(Speaker::ToolCall, || argv.join(" "));
    let question = desk.screen(
        Call::Command(argv),
        &policy.start_dir.to_string_lossy(),
        None,
    );
    let allowed = question
        .and_then(|question| question.map_or(Ok(()), |question| desk.decide(&question, &|| true)));
    allowed.map_err(|why| {
        let error = Error::new(format!("the command is refused: {why}"));
        if why.ends_with("does not ask about this") {
            error.help("with `-a on-request` you are asked")
        } else {
            error
        }
    })?;

    let (_ticket, approver) = (desk.begin(command_line(argv)), desk.clone());
    let mut hooks = RunHooks {
        floor,
        ..RunHooks::default()
    };
    hooks.approver = Some(Arc::new(move |need, is_waiting| {
        approver.request_access(need, is_waiting)
    }));
    hooks.on_denial = Some(Arc::new(move |denial| log.add(&denial)));
    let mut said = Vec::new();
    let outcome = ringfence_sandbox::run(
        policy,
        &options,
        &arguments.command,
        &hooks,
        |plan, enforcers| {
            report
                .iter_mut()
                .for_each(|report| report.note_plan(&*plan, enforcers));
            for notice in plan.notices(enforcers) {
                if !said.contains(&notice) {
                    warn(&notice);
                    said.push(notice);
                }
            }
        },
    );
    crate::output::distrust_terminal();
    let outcome = outcome?;
    desk.settle();
    desk.take_notices().iter().for_each(|notice| warn(notice));
    describe(&outcome, arguments);
    Ok(outcome)
}

fn describe(outcome: &Outcome, arguments: &Run) {
    let program = || arguments.command.first().map(escaped).unwrap_or_default();
    match &outcome.end {
        End::NotFound => say(format_args!(
            "ringfence: {}: command not found in the sandbox",
            program()
        )),
        End::NotExecutable(why) => say(format_args!(
            "ringfence: {}: cannot execute: {why}",
            program()
        )),
        _ => {}
    }
    summary::lines(outcome).iter().for_each(say);
    for limit in &outcome.limits_reached {
        say(format_args!(
            "ringfence: the command reached its --{} limit",
            limit.name()
        ));
    }
}
