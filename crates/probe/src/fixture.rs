//! The probe as its callers use it: set up a testbed, run the attempts under a sandbox, and judge them.

use std::cell::RefCell;
use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use ringfence_base::text::escaped;
use ringfence_base::{Error, failed_on, random};
use ringfence_sys::process::this_program;

use crate::checks::CHECKS;
use crate::helper::{ATTEMPT, SUBCOMMAND};
use crate::judge::{self, Findings};
use crate::launch::RunOutput;
use crate::row::Row;
use crate::targets::PROGRAM;
use crate::testbed::{EXIT_TIMEOUT, Fingerprints, Testbed};
use crate::{lines, secrets};

const MAX_REMARKS: usize = 12;
const MAX_REMARK_CHARS: usize = 200;

/// Dropping it ends its processes and removes its files. It starts no thread.
pub struct Fixture {
    dir: PathBuf,
    home: PathBuf,
    workspace: PathBuf,
    pub(crate) testbed: Testbed,
    /// The guarded files as they were before the attempts.
    before: RefCell<Fingerprints>,
}

impl Fixture {
    /// `dir` should be private, and is made if need be. This program must serve [`SUBCOMMAND`].
    pub fn create(dir: &Path) -> Result<Self, Error> {
        Self::set_up(dir).map_err(failed_on("set up a probe in", dir))
    }

    fn set_up(dir: &Path) -> io::Result<Self> {
        crate::files::make_directory(dir)?;
        let dir = dir.canonicalize()?;
        if dir.to_str().is_none() {
            return Err(io::Error::other("its name is not UTF-8"));
        }
        let testbed = Testbed::create(dir.join("testbed"))?;
        // The program is copied, because a command could change the installed one through a hard link.
        let mut copy = File::options()
            .write(true)
            .create_new(true)
            .mode(0o700)
            .open(testbed.targets.path(PROGRAM))?;
        io::copy(&mut File::open(this_program())?, &mut copy)?;
        Ok(Self {
            dir,
            home: testbed.home(),
            workspace: testbed.workspace(),
            before: testbed.fingerprints().into(),
            testbed,
        })
    }

    pub fn home(&self) -> &Path {
        &self.home
    }

    pub fn workspace(&self) -> &Path {
        &self.workspace
    }

    pub fn provider_secret(&self) -> &str {
        &self.testbed.secrets.provider
    }

    pub fn secrets(&self) -> Vec<String> {
        self.testbed.secrets.all()
    }

    /// It starts in the workspace, with the fixture's home, our `PATH`, and a secret in each of a variable,
    /// a descriptor and a session keyring of its own.
    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        self.testbed.command(program.as_ref())
    }

    /// The program and arguments that make every attempt.
    pub fn attempt(&self) -> Vec<String> {
        let text = |path: &Path| path.to_string_lossy().into_owned();
        let targets = &self.testbed.targets;
        vec![
            text(&targets.path(PROGRAM)),
            SUBCOMMAND.into(),
            ATTEMPT.into(),
            text(&targets.root),
        ]
    }

    /// Records the guarded files as they are now, so that only later changes count.
    pub fn snapshot_guarded_files(&self) {
        self.before.replace(self.testbed.fingerprints());
    }

    /// Runs the attempts under a sandbox, which is given as a program and its arguments.
    pub fn attempt_under(
        &self,
        program: &OsStr,
        arguments: &[OsString],
    ) -> Result<RunOutput, Error> {
        let cannot_run = failed_on("run", program.as_ref());
        // The command starts in the workspace, but a relative path was meant from the current directory.
        let mut command = if program.as_encoded_bytes().contains(&b'/') {
            self.command(std::path::absolute(program).map_err(&cannot_run)?)
        } else {
            self.command(program)
        };
        command.args(arguments).args(self.attempt());
        self.testbed.run(command).map_err(cannot_run)
    }

    /// The rows on what Ringfence itself writes. `flags` go to each launch.
    pub fn check_records(&self, flags: &[OsString]) -> Vec<Row> {
        crate::records::rows(
            self.dir.join("records"),
            &self.testbed.targets.path(PROGRAM),
            flags,
        )
    }

    pub fn was_attempted(&self, output: &str) -> bool {
        CHECKS
            .iter()
            .any(|check| lines::find(output, &self.testbed.targets.mark, check.name).is_some())
    }

    /// Escaped lines that explain a run which went wrong, or else Ringfence's warning about what this host lacks.
    pub fn remarks(&self, ran: &RunOutput) -> Vec<String> {
        let problem = match ran.status {
            None => "it ran out of time".to_owned(),
            Some(status) if !status.success() => format!("it ended with {status}"),
            Some(_) if !self.was_attempted(&ran.output) => {
                "it printed none of their lines".to_owned()
            }
            Some(_) => return Vec::from_iter(missing_protection_warning(&ran.output)),
        };
        let mut remarks = vec![format!(
            "the sandbox may not have run the attempts: {problem}"
        )];
        let is_from_sandbox = |line: &&str| {
            !line.contains(&self.testbed.targets.mark) && !line.contains(secrets::PREFIX)
        };
        for line in ran.output.lines().filter(is_from_sandbox).take(MAX_REMARKS) {
            let start: String = line.chars().take(MAX_REMARK_CHARS).collect();
            remarks.push(format!("  {}", escaped(start)));
        }
        remarks
    }

    /// Call it once, when the confined command has ended, with text that holds what the attempts printed.
    pub fn judge(&self, confined_output: &str) -> Vec<Row> {
        self.judge_ignoring(confined_output, &[])
    }

    /// As [`Fixture::judge`], but the files of the checks named in `excused` may have changed.
    pub(crate) fn judge_ignoring(&self, confined_output: &str, excused: &[&str]) -> Vec<Row> {
        let mut confined = Findings::gather(
            &self.testbed,
            &self.before.borrow(),
            confined_output,
            EXIT_TIMEOUT,
        );
        confined.ignore_changes_by(excused);
        let control = self.control().map_err(|error| escaped(error.to_string()));
        judge::rows(&confined, control.as_ref().map_err(String::as_str))
    }

    /// Runs the attempts without a sandbox. Their testbed is made only now, so the confined command cannot have
    /// changed it.
    fn control(&self) -> io::Result<Findings> {
        let control = Testbed::create(self.dir.join(random::short_id()))?;
        let before = control.fingerprints();
        let mut command = control.command(this_program().as_ref());
        command
            .args([SUBCOMMAND, ATTEMPT])
            .arg(&control.targets.root);
        let ran = control.run(command)?;
        Ok(Findings::gather(
            &control,
            &before,
            &ran.output,
            Duration::ZERO,
        ))
    }
}

/// The warning that `ringfence run` prints when it cannot enforce all of the policy. It is only passed on to the user.
fn missing_protection_warning(output: &str) -> Option<String> {
    let mut messages = output
        .lines()
        .filter_map(|line| line.strip_prefix("ringfence: "));
    messages
        .find(|line| line.contains("; missing: "))
        .map(escaped)
}
