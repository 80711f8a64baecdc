//! Runs one of a task's commands as `ringfence run` would, and relays what it prints.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::sync::Arc;
use std::time::Duration;

use ringfence_approval::{
    ApprovalOptions, Call, DenialLog, Prompter, RunContext, Speaker, command_line,
};
use ringfence_base::Error;
use ringfence_base::text::escaped;
use ringfence_harness::signals;
use ringfence_policy::denials::Denial;
use ringfence_sandbox::{End, Limits, Options, Outcome, RunHooks};
use serde_json::json;

use super::scan::Scanner;
use crate::clone::CloneSpec;
use crate::clone::step::{Heard, confine};

const MAX_SHOWN: usize = 4096;
/// Enough to hold the rest of a secret that starts in what is shown.
const MAX_HELD: usize = 256 << 10;

pub struct Command<'a> {
    pub site: CloneSpec<'a>,
    /// Of the clone.
    pub setup: &'a Arc<RunContext>,
    pub script: &'a str,
    pub timeout: Duration,
    /// Whether an approval may widen its sandbox.
    pub may_cross: bool,
    pub scanner: &'a Scanner,
}

pub fn outcome_name(end: &End) -> &'static str {
    match end {
        End::Exited(_) => "exited",
        End::Signalled(_) => "signalled",
        End::TimedOut => "timed-out",
        End::NotFound => "not-found",
        End::NotExecutable(_) => "not-executable",
    }
}

/// Output ends up in logs that many can read.
pub fn masked(scanner: &Scanner, line: &[u8], show: impl FnOnce() -> String) -> String {
    scanner
        .find(line)
        .map_or_else(show, |name| format!("[a line with the secret {name}]"))
}

fn mask_denial(scanner: &Scanner, denial: &mut Denial) {
    denial
        .allow_with
        .take_if(|flag| scanner.find(flag.as_bytes()).is_some());
    for text in [&mut denial.path, &mut denial.rule]
        .into_iter()
        .chain(&mut denial.why)
    {
        if let Some(name) = scanner.find(text.as_bytes()) {
            *text = format!("[a name with the secret {name}]");
        }
    }
}

/// The clone's path means nothing to the next task, whose relative paths start at its own.
fn relative(flag: &str, tree: &str) -> String {
    let parts = flag
        .split_once(tree)
        .or_else(|| flag.split_once(&tree.replace('\'', "\\'")));
    match parts.map(|(before, rest)| (before, rest, rest.strip_prefix('/'))) {
        Some((before, _, Some(within))) if !within.starts_with(['-', '~', ':']) => {
            format!("{before}{within}")
        }
        Some((before, rest, within)) if within.is_some() || matches!(rest, "" | "'") => {
            format!("{before}.{rest}")
        }
        _ => flag.to_owned(),
    }
}

/// In the forked child, whose standard error is relayed.
fn warn(line: &str) {
    let _ = rustix::io::write(
        rustix::stdio::stderr(),
        format!("ringfence: {line}\n").as_bytes(),
    );
}

impl Command<'_> {
    pub fn run(&self) -> Result<End, Error> {
        let argv = ["bash", "-ec", self.script].map(str::to_owned);
        let (audit, progress) = (&self.setup.audit, self.site.progress);
        let log = |written: Result<(), Error>| {
            written.unwrap_or_else(|error| (progress.line)(error.message()))
        };
        log(audit.record(
            "launch",
            json!({ "command": command_line(&audit.redactor.words(&argv)), "full_access": false }),
        ));
        let (mut output, mut errors) = (Vec::new(), Vec::new());
        let outcome = confine(
            &[],
            |hooks| self.launch(&argv, hooks),
            |heard| {
                match heard {
                    Heard::Output(bytes) => self.relay(&mut output, bytes),
                    Heard::Errors(bytes) => self.relay(&mut errors, bytes),
                    Heard::Start | Heard::Nothing => (progress.tick)(),
                }
                signals::caught().map_or(Ok(()), |_| Err(Error::new("the task was interrupted")))
            },
        );
        [output, errors]
            .iter()
            .filter(|rest| !rest.is_empty())
            .for_each(|rest| self.show(rest));
        let mut outcome = outcome?;
        outcome
            .denials
            .iter_mut()
            .for_each(|denial| mask_denial(self.scanner, denial));
        for flag in outcome
            .denials
            .iter_mut()
            .filter_map(|denial| denial.allow_with.as_mut())
        {
            *flag = relative(flag, &escaped(&self.setup.policy.workspace));
        }
        (progress.summary)(&outcome)
            .iter()
            .for_each(|line| (progress.line)(line));
        log(audit.record(
            "end",
            json!({ "outcome": outcome_name(&outcome.end), "exit_status": outcome.end.exit_status() }),
        ));
        Ok(outcome.end)
    }

    /// In the forked child.
    fn launch(&self, argv: &[String], mut hooks: RunHooks) -> Result<Outcome, Error> {
        let (policy, options) = (&self.setup.policy, self.site.options);
        let options = Options {
            limits: Limits {
                timeout: Some(self.timeout),
                ..options.limits
            },
            ..options.clone()
        };
        let person: Prompter = Box::new(|question, is_settled| {
            ringfence_harness::ask_on_terminal(question, is_settled, warn)
        });
        let desk = ringfence_broker::desk(
            self.setup,
            &options,
            ApprovalOptions {
                person: Some(person),
                ..ApprovalOptions::default()
            },
        )?;
        desk.note(Speaker::ToolCall, || argv.join(" "));
        let is_wanted = || {
            !hooks
                .lifeline
                .iter()
                .any(|lifeline| lifeline.is_ready(Duration::ZERO))
        };
        let question = desk.screen(
            Call::Command(argv),
            &policy.start_dir.to_string_lossy(),
            None,
        );
        question
            .and_then(|question| {
                question.map_or(Ok(()), |question| desk.decide(&question, &is_wanted))
            })
            .map_err(|why| Error::new(format!("the command is refused: {why}")))?;
        let (_ticket, approver) = (desk.begin(command_line(argv)), desk.clone());
        if self.may_cross {
            hooks.approver = Some(Arc::new(move |need, is_waiting| {
                approver.request_access(need, is_waiting)
            }));
        }
        let denial_log = DenialLog::new(self.setup.clone(), warn);
        let (log, scanner) = (denial_log.clone(), self.scanner.clone());
        hooks.on_denial = Some(Arc::new(move |mut denial| {
            mask_denial(&scanner, &mut denial);
            log.add(&denial);
        }));
        let (arguments, mut said): (Vec<OsString>, _) =
            (argv.iter().map(Into::into).collect(), Vec::new());
        let outcome =
            ringfence_sandbox::run(policy, &options, &arguments, &hooks, |plan, enforcers| {
                said = plan.notices(enforcers)
            });
        denial_log.flush();
        desk.settle();
        said.iter()
            .chain(&desk.take_notices())
            .for_each(|notice| warn(notice));
        outcome
    }

    fn relay(&self, held: &mut Vec<u8>, bytes: &[u8]) {
        for piece in bytes.split_inclusive(|&byte| byte == b'\n') {
            held.extend(piece.iter().take(MAX_HELD - held.len()));
            if piece.ends_with(b"\n") {
                self.show(&std::mem::take(held));
            }
        }
    }

    fn show(&self, line: &[u8]) {
        let line = masked(self.scanner, line, || {
            // A progress bar redraws its line.
            let last = line
                .trim_ascii_end()
                .rsplit(|&byte| byte == b'\r')
                .next()
                .unwrap_or_default();
            let pieces = last[..last.len().min(MAX_SHOWN)].split(|&byte| byte == b'\t');
            pieces
                .map(|piece| escaped(OsStr::from_bytes(piece)))
                .collect::<Vec<_>>()
                .join("    ")
        });
        (self.site.progress.line)(&line);
    }
}
