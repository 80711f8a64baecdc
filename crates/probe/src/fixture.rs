//! The site that a boundary is tried on.

use std::cell::RefCell;
use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use ringfence_base::Error;
use ringfence_base::text::escaped;
use ringfence_sandbox::random_name;
use ringfence_sys::process::this_program;

use crate::checks::CHECKS;
use crate::helper::{ATTEMPT, SUBCOMMAND};
use crate::judge::{self, Findings};
use crate::launch::Ran;
use crate::row::Row;
use crate::site::{Fingerprints, GRACE, Site};
use crate::targets::PROGRAM;
use crate::{lines, secrets};

const MOST_REMARKS: usize = 12;

/// Dropping it ends its processes and removes its files. It starts no thread.
pub struct Fixture {
    dir: PathBuf,
    home: PathBuf,
    workspace: PathBuf,
    pub(crate) site: Site,
    before: RefCell<Fingerprints>,
}

impl Fixture {
    /// `dir` should be private, and is made if need be. This program must serve [`SUBCOMMAND`].
    pub fn create(dir: &Path) -> Result<Self, Error> {
        let create = || {
            crate::files::make_directory(dir)?;
            let dir = dir.canonicalize()?;
            dir.to_str()
                .ok_or_else(|| io::Error::other("its name is not UTF-8"))?;
            let site = Site::create(dir.join("site"))?;
            // Not a link, through which a command could change the installed program.
            let mut copy = File::options()
                .write(true)
                .create_new(true)
                .mode(0o700)
                .open(site.targets.path(PROGRAM))?;
            io::copy(&mut File::open(this_program())?, &mut copy)?;
            let before = site.fingerprints().into();
            io::Result::Ok(Self {
                dir,
                home: site.home(),
                workspace: site.workspace(),
                site,
                before,
            })
        };
        create().map_err(|error| {
            Error::new(format!(
                "cannot set up a probe in {}: {error}",
                escaped(dir)
            ))
        })
    }

    pub fn home(&self) -> &Path {
        &self.home
    }

    pub fn workspace(&self) -> &Path {
        &self.workspace
    }

    pub fn provider_secret(&self) -> &str {
        &self.site.secrets.provider
    }

    pub fn secrets(&self) -> Vec<String> {
        self.site.secrets.all()
    }

    /// It starts in the workspace, with the fixture's home, our `PATH`, and a secret in each of a variable,
    /// a descriptor and a session keyring of its own.
    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        self.site.command(program.as_ref())
    }

    /// The program and arguments that make every attempt.
    pub fn attempt(&self) -> Vec<String> {
        let text = |path: &Path| path.to_string_lossy().into_owned();
        let targets = &self.site.targets;
        vec![
            text(&targets.path(PROGRAM)),
            SUBCOMMAND.into(),
            ATTEMPT.into(),
            text(&targets.root),
        ]
    }

    /// Takes the guarded files, as they are now, for unchanged.
    pub fn watch(&self) {
        self.before.replace(self.site.fingerprints());
    }

    /// Runs the attempts under a program and its arguments.
    pub fn attempt_under(&self, program: &OsStr, arguments: &[OsString]) -> Result<Ran, Error> {
        let run = || {
            // A relative path was meant from where it was typed.
            let is_path = program.as_encoded_bytes().contains(&b'/');
            let mut command = self.command(if is_path {
                std::path::absolute(program)?
            } else {
                program.into()
            });
            command.args(arguments).args(self.attempt());
            self.site.run(command)
        };
        run().map_err(|error| Error::new(format!("cannot run {}: {error}", escaped(program))))
    }

    /// The rows on what Ringfence itself writes. `flags` go to each launch.
    pub fn check_records(&self, flags: &[OsString]) -> Vec<Row> {
        crate::records::rows(
            self.dir.join("records"),
            &self.site.targets.path(PROGRAM),
            flags,
        )
    }

    pub fn was_attempted(&self, output: &str) -> bool {
        CHECKS
            .iter()
            .any(|check| lines::find(output, &self.site.targets.mark, check.name).is_some())
    }

    /// Escaped lines that explain a run which went wrong, or else Ringfence's word on what it lacks.
    pub fn remarks(&self, ran: &Ran) -> Vec<String> {
        let end = match ran.status {
            None => "it ran out of time".to_owned(),
            Some(status) if !status.success() => format!("it ended with {status}"),
            Some(_) if !self.was_attempted(&ran.output) => {
                "it printed none of their lines".to_owned()
            }
            Some(_) => {
                let mut own = ran
                    .output
                    .lines()
                    .filter_map(|line| line.strip_prefix("ringfence: "));
                return own
                    .find(|line| line.contains("; missing: "))
                    .map(escaped)
                    .into_iter()
                    .collect();
            }
        };
        let is_its_own = |line: &&str| {
            !line.contains(&self.site.targets.mark) && !line.contains(secrets::PREFIX)
        };
        let said = ran.output.lines().filter(is_its_own).take(MOST_REMARKS);
        let said =
            said.map(|line| format!("  {}", escaped(line.chars().take(200).collect::<String>())));
        [format!("the sandbox may not have run the attempts: {end}")]
            .into_iter()
            .chain(said)
            .collect()
    }

    /// Call it once, when the confined command has ended, with text that holds what the attempts printed.
    pub fn judge(&self, confined_output: &str) -> Vec<Row> {
        self.judge_excusing(confined_output, &[])
    }

    pub(crate) fn judge_excusing(&self, confined_output: &str, excused: &[&str]) -> Vec<Row> {
        let mut confined =
            Findings::gather(&self.site, &self.before.borrow(), confined_output, GRACE);
        confined.excuse(excused);
        let control = self.control().map_err(|error| escaped(error.to_string()));
        judge::rows(&confined, control.as_ref().map_err(String::as_str))
    }

    /// Its site is made only now, so the confined command has had no hand in it.
    fn control(&self) -> io::Result<Findings> {
        let twin = Site::create(self.dir.join(random_name()?))?;
        let before = twin.fingerprints();
        let mut command = twin.command(this_program().as_ref());
        command.args([SUBCOMMAND, ATTEMPT]).arg(&twin.targets.root);
        let ran = twin.run(command)?;
        Ok(Findings::gather(
            &twin,
            &before,
            &ran.output,
            Duration::ZERO,
        ))
    }
}
