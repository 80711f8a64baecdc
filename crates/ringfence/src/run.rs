//! `ringfence run`.

use std::mem::ManuallyDrop;
use std::time::Instant;

use ringfence_policy::Error;
use ringfence_policy::text::escaped;
use ringfence_sandbox::{End, Enforcer, Limit, Outcome, Plan, Status};

use crate::arguments::Run;
use crate::output::say;
use crate::report::Report;
use crate::summary;

pub fn main(arguments: &Run) -> Result<u8, Error> {
    let mut policy = arguments.policy.resolve();
    let report = arguments
        .report
        .as_deref()
        .map(|path| Report::create(path, policy.as_mut().ok(), &arguments.command));
    let mut report = match (report.transpose(), &policy) {
        (Err(_), Err(error)) => return Err(error.clone()),
        (report, _) => report?,
    };
    let start = Instant::now();
    let mut said = Vec::new();
    // The process is about to end, and freeing each rule would only delay that.
    let outcome = policy.map(|policy| ManuallyDrop::new(policy.into())).and_then(|policy| {
        ringfence_sandbox::run(&policy, &arguments.policy.options(), &arguments.command, |plan, enforcers| {
            report.iter_mut().for_each(|report| report.note_plan(plan, enforcers));
            for notice in shortfall(plan).into_iter().chain(sampled(enforcers)) {
                if !said.contains(&notice) {
                    say(&notice);
                    said.push(notice);
                }
            }
        })
    });
    if let Ok(outcome) = &outcome {
        describe(outcome, arguments);
    }
    let written = report.map(|report| report.write(&outcome, start.elapsed()));
    let status = exit_status(&outcome?.end);
    written.transpose().map(|_| status)
}

pub fn exit_status(end: &End) -> u8 {
    match *end {
        End::Exited(code) => code,
        End::Signalled(signal) => signal.saturating_add(128),
        End::TimedOut => 124,
        End::NotExecutable(_) => 126,
        End::NotFound => 127,
    }
}

/// One line on what this host cannot enforce.
fn shortfall(plan: &Plan) -> Option<String> {
    let (mut names, mut reason) = (Vec::new(), None);
    for guarantee in plan.guarantees() {
        if let Status::Missing { why, .. } = guarantee.status {
            names.push(guarantee.name);
            reason = Some(why);
        }
    }
    Some(format!("ringfence: {}; missing: {} (see `ringfence doctor`)", reason?, names.join(", ")))
}

fn sampled(enforcers: &[(Limit, Enforcer)]) -> Option<String> {
    let sampled = enforcers.iter().filter(|(_, enforcer)| *enforcer == Enforcer::Sampling);
    let flags: Vec<_> = sampled.map(|(limit, _)| format!("--{}", limit.name())).collect();
    (!flags.is_empty()).then(|| {
        format!("ringfence: no cgroup is delegated here, so sampling enforces {}", flags.join(" and "))
    })
}

fn describe(outcome: &Outcome, arguments: &Run) {
    let program = || arguments.command.first().map(escaped).unwrap_or_default();
    match &outcome.end {
        End::NotFound => say(format_args!("ringfence: {}: command not found in the sandbox", program())),
        End::NotExecutable(why) => say(format_args!("ringfence: {}: cannot execute: {why}", program())),
        _ => {}
    }
    summary::lines(outcome).iter().for_each(say);
    for limit in &outcome.limits_reached {
        say(format_args!("ringfence: the command reached its --{} limit", limit.name()));
    }
}
