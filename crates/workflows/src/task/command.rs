//! Runs one of a task's commands as `ringfence run` would, and relays what it prints.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::sync::Arc;
use std::time::Duration;

use ringfence_approval::prompt::ask_on_terminal;
use ringfence_approval::{DenialLog, command_line};
use ringfence_base::Error;
use ringfence_base::text::escaped;
use ringfence_policy::denials::Denial;
use ringfence_run::{ApprovalSetup, RunContext, admit_command, approver};
use ringfence_sandbox::{Channel, End, Outcome, RunHooks, deferred_signals};
use serde_json::json;

use super::scan::Scanner;
use crate::clone::CloneSpec;
use crate::clone::step::{Event, confine};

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
            |parent| self.launch(&argv, parent),
            |event| {
                match event {
                    Event::Output(bytes) => self.relay(&mut output, bytes),
                    Event::Errors(bytes) => self.relay(&mut errors, bytes),
                    Event::Started | Event::Idle => (progress.tick)(),
                }
                deferred_signals::caught()
                    .map_or(Ok(()), |_| Err(Error::new("the task was interrupted")))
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
            json!({ "outcome": outcome.end.name(), "exit_status": outcome.end.exit_status() }),
        ));
        Ok(outcome.end)
    }

    /// Runs in the forked launcher, which also hosts the command's approval manager.
    fn launch(&self, argv: &[String], parent: &Arc<Channel>) -> Result<Outcome, Error> {
        let run = self.setup;
        let mut options = self.site.options.clone();
        options.limits.timeout = Some(self.timeout);
        let setup = ApprovalSetup {
            prompter: Some(Box::new(|question, is_settled| {
                ask_on_terminal(question, is_settled, warn)
            })),
            consult: ringfence_harness::start_consult_if_used(run)?,
            ..ApprovalSetup::default()
        };
        let approvals = setup.start(run, &options)?;
        let _running = admit_command(run, &approvals, argv, &|| !parent.is_ready(Duration::ZERO))?;

        let mut hooks = RunHooks::ending_with(parent);
        if self.may_cross {
            hooks.approver = Some(approver(&approvals));
        }
        let denial_log = DenialLog::new(run.clone(), warn);
        let log = denial_log.clone();
        let scanner = self.scanner.clone();
        hooks.on_denial = Some(Arc::new(move |mut denial| {
            mask_denial(&scanner, &mut denial);
            log.add(&denial);
        }));
        let arguments: Vec<OsString> = argv.iter().map(Into::into).collect();
        let mut notices = Vec::new();
        let outcome = ringfence_sandbox::run(
            &run.policy,
            &options,
            &arguments,
            &hooks,
            |plan, enforcers| notices = plan.notices(enforcers),
        );
        denial_log.flush();
        approvals.settle();
        notices.extend(approvals.take_notices());
        for notice in notices {
            warn(&notice);
        }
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
