//! Runs one of a task's commands as `ringfence run` would, and relays what it prints.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use ringfence_approval::prompt::ask_on_terminal;
use ringfence_approval::{DenialLog, command_line};
use ringfence_base::Error;
use ringfence_base::text::escaped;
use ringfence_policy::denials::{Denial, Remedy};
use ringfence_run::{ApprovalSetup, RunContext, admit_command, approver};
use ringfence_sandbox::{Channel, End, Outcome, RunHooks, deferred_signals};
use serde_json::{Value, json};

use super::scan::Scanner;
use crate::clone::CloneSpec;
use crate::clone::step::{Event, confine};

/// How many bytes of a line are shown.
const MAX_SHOWN: usize = 4096;
/// How many bytes of a line are searched: enough to hold the rest of a secret that starts in what is shown.
const MAX_HELD: usize = 256 << 10;

/// A shell script that a task runs in its clone.
pub struct Command<'a> {
    pub spec: CloneSpec<'a>,
    /// The context of a run in the clone.
    pub run_context: &'a Arc<RunContext>,
    pub script: &'a str,
    pub timeout: Duration,
    /// Whether an approval may widen its sandbox.
    pub may_request_access: bool,
    pub scanner: &'a Scanner,
}

/// What `show` returns, unless `line` holds a secret. A task's output ends up in logs that many can read.
pub fn masked(scanner: &Scanner, line: &[u8], show: impl FnOnce() -> String) -> String {
    match scanner.find(line) {
        Some(name) => format!("[a line with the secret {name}]"),
        None => show(),
    }
}

/// Removes the task's secrets from each part of a denial that the command can choose.
fn mask_denial(scanner: &Scanner, denial: &mut Denial) {
    let reason = &mut denial.reason;
    if let Some(flag) = reason.allow_with()
        && scanner.find(flag.as_bytes()).is_some()
    {
        reason.remedy = None;
    }
    let mask = |text: &mut String| {
        if let Some(name) = scanner.find(text.as_bytes()) {
            *text = format!("[a name with the secret {name}]");
        }
    };
    mask(&mut denial.path);
    mask(&mut reason.rule);
    if let Some(why) = &mut reason.why {
        mask(why);
    }
}

/// Makes a path within the clone relative to it. The next task has another clone, at which its relative paths start.
fn make_relative(path: &mut PathBuf, clone: &Path) {
    let Ok(within) = path.strip_prefix(clone) else {
        return;
    };
    *path = match within.as_os_str().as_bytes().first() {
        None => PathBuf::from("."),
        // These would be read as a flag, as the home directory, or as a special path such as `:tmpdir`.
        Some(b'-' | b'~' | b':') => Path::new(".").join(within),
        Some(_) => within.to_owned(),
    };
}

/// One line of output, as it is safe to print.
fn printable(line: &[u8]) -> String {
    // A progress bar redraws its line after a carriage return, so only the last state is shown.
    let mut states = line.trim_ascii_end().rsplit(|&byte| byte == b'\r');
    let last = states.next().unwrap_or_default();
    let columns: Vec<_> = last[..last.len().min(MAX_SHOWN)]
        .split(|&byte| byte == b'\t')
        .map(|column| escaped(OsStr::from_bytes(column)))
        .collect();
    columns.join("    ")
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
        let command = command_line(&self.run_context.audit.redactor.words(&argv));
        self.record(
            "launch",
            json!({ "command": command, "full_access": false }),
        );
        let mut outcome = self.run_and_relay(&argv)?;
        for denial in &mut outcome.denials {
            mask_denial(self.scanner, denial);
            if let Some(path) = denial.reason.remedy.as_mut().and_then(Remedy::path_mut) {
                make_relative(path, &self.run_context.policy.workspace);
            }
        }
        let progress = self.spec.progress;
        for line in (progress.summary)(&outcome) {
            (progress.line)(&line);
        }
        self.record(
            "end",
            json!({ "outcome": outcome.end.name(), "exit_status": outcome.end.exit_status() }),
        );
        Ok(outcome.end)
    }

    /// Writes to the audit log. A failure to do so is shown, and does not stop the task.
    fn record(&self, event: &str, fields: Value) {
        if let Err(error) = self.run_context.audit.record(event, fields) {
            (self.spec.progress.line)(error.message());
        }
    }

    fn run_and_relay(&self, argv: &[String]) -> Result<Outcome, Error> {
        let mut partial_output = Vec::new();
        let mut partial_errors = Vec::new();
        let outcome = confine(
            &[],
            |parent| self.launch(argv, parent),
            |event| {
                match event {
                    Event::Output(bytes) => self.relay(&mut partial_output, bytes),
                    Event::Errors(bytes) => self.relay(&mut partial_errors, bytes),
                    Event::Started | Event::Idle => (self.spec.progress.tick)(),
                }
                match deferred_signals::caught() {
                    Some(_) => Err(Error::new("the task was interrupted")),
                    None => Ok(()),
                }
            },
        );
        for last_line in [partial_output, partial_errors] {
            if !last_line.is_empty() {
                self.show(&last_line);
            }
        }
        outcome
    }

    /// Runs in the forked launcher, which also hosts the command's approval manager.
    fn launch(&self, argv: &[String], parent: &Arc<Channel>) -> Result<Outcome, Error> {
        let run = self.run_context;
        let mut options = self.spec.options.clone();
        options.limits.timeout = Some(self.timeout);
        let run_context = ApprovalSetup {
            prompter: Some(Box::new(|question, is_settled| {
                ask_on_terminal(question, is_settled, warn)
            })),
            consult: ringfence_harness::start_consult_if_used(run)?,
            ..ApprovalSetup::default()
        };
        let approvals = run_context.start(run, &options)?;
        let _running = admit_command(run, &approvals, argv, &|| !parent.is_ready(Duration::ZERO))?;

        let mut hooks = RunHooks::ending_with(parent);
        if self.may_request_access {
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

    /// Shows each line that `bytes` completes. `held` is the start of a line that is not complete yet.
    fn relay(&self, held: &mut Vec<u8>, bytes: &[u8]) {
        for piece in bytes.split_inclusive(|&byte| byte == b'\n') {
            held.extend(piece.iter().take(MAX_HELD - held.len()));
            if piece.ends_with(b"\n") {
                self.show(&std::mem::take(held));
            }
        }
    }

    fn show(&self, line: &[u8]) {
        let line = masked(self.scanner, line, || printable(line));
        (self.spec.progress.line)(&line);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_path_within_the_clone_becomes_relative() {
        for (path, expected) in [
            ("/clone", "."),
            ("/clone/a/b", "a/b"),
            ("/clone/-a", "./-a"),
            ("/clone/~", "./~"),
            ("/clone/:tmpdir", "./:tmpdir"),
            ("/clone2/a", "/clone2/a"),
            ("/other/clone/a", "/other/clone/a"),
        ] {
            let mut path = PathBuf::from(path);
            make_relative(&mut path, Path::new("/clone"));
            assert_eq!(path.as_os_str(), expected);
        }
    }
}
