//! A task: unattended work in a throwaway clone, whose result is a patch.
//!
//! [`run`] reads the task and chooses its agent. [`TaskRunner::run`] then takes these steps:
//!
//! 1. [`setup`] clones the commit, and runs the set-up commands with the network and the secrets, or restores their
//!    result from the [`cache`].
//! 2. [`agent`] runs a harness or a command in the clone, without the secrets.
//! 3. [`patch`] turns what the agent changed into a patch.
//! 4. If that is asked for, a model reviews the patch in a new clone, and [`apply`] changes the user's files.

mod agent;
mod apply;
mod cache;
mod command;
mod file;
mod output;
mod patch;
mod report;
mod runs_on_host;
mod scan;
mod secrets;
mod setup;
mod snapshot;

use std::ffi::OsString;
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;
use std::time::Instant;

use ringfence_base::Error;
use ringfence_harness::{Choice, Role, RoleKind};
use ringfence_policy::task::{Task, Work};
use ringfence_run::RunContext;
use ringfence_sandbox::{End, Options, deferred_signals, remove_tree};

use self::agent::Agent;
use self::output::{OutputFile, Outputs};
pub use self::patch::Entry;
use self::patch::Patch;
pub use self::report::Report;
pub use self::scan::Scanner;
use self::secrets::Secrets;
use self::setup::PreparedClone;
use self::snapshot::SetupFiles;
use crate::clone::directory::{CACHES, ENV};
use crate::clone::{Change, Checkout, CloneSpec, Progress, audit};
use crate::review::{Decision, Review};

/// What the command line says.
pub struct TaskRequest {
    pub file: Option<PathBuf>,
    /// A prompt or a command, in place of that of the task file.
    pub work: Option<Work>,
    /// The commit to start from.
    pub revision: OsString,
    pub choice: Choice,
    /// The directory for the patch and the report.
    pub output: Option<PathBuf>,
    /// Whether set-up runs even if it is cached.
    pub is_fresh: bool,
    pub wants_review: bool,
    /// Whether the patch is applied to the user's files.
    pub applies: bool,
}

/// Runs a task. Its report is saved and logged however the task ends.
pub fn run(
    mut run_context: RunContext,
    options: &Options,
    request: &TaskRequest,
    progress: Progress,
) -> Report {
    let start = Instant::now();
    let mut report = Report::default();
    let mut outputs = None;
    report.error = load_and_run(
        &mut run_context,
        options,
        request,
        progress,
        &mut outputs,
        &mut report,
    )
    .err();
    report.milliseconds = start.elapsed().as_millis();
    if let Some(outputs) = outputs
        && let Err(error) = outputs
            .report
            .write(format!("{:#}\n", report.json()).as_bytes())
    {
        report.error.get_or_insert(error);
    }
    audit(&run_context, progress, "task", report.audit_entry());
    report
}

/// Sets `outputs` once they are open, so that the caller can save the report even after an error.
fn load_and_run(
    run_context: &mut RunContext,
    options: &Options,
    request: &TaskRequest,
    progress: Progress,
    outputs: &mut Option<Outputs>,
    report: &mut Report,
) -> Result<(), Error> {
    // A directory that the user named is opened first. If the task is refused, an earlier result must not be
    // left there to pass for this one's.
    if let Some(dir) = &request.output {
        *outputs = Some(Outputs::open(run_context, Some(dir))?);
    }
    let (path, task) = file::load(run_context, request)?;
    report.file = path;
    let Some(work) = request.work.as_ref().or(task.work.as_ref()) else {
        return Err(Error::new("the task has no agent")
            .help("add a `prompt` or a `command` under `[agent]`, or give `--prompt TEXT`"));
    };
    let spec = CloneSpec {
        run_context,
        options,
        progress,
    };
    spec.check()?;
    let secrets = Secrets::fetch(run_context, &task.secrets)?;
    ringfence_harness::prepare_reviewer(run_context, progress.step)?;
    let agent = Agent::choose(spec, work, &request.choice)?;
    let mut reviewer = None;
    if task.wants_review || request.wants_review {
        reviewer = Some(Role::choose(
            run_context,
            options,
            RoleKind::Review,
            &Choice::default(),
            progress.step,
        )?);
    }
    let outputs = match outputs {
        Some(outputs) => outputs,
        None => outputs.insert(Outputs::open(run_context, None)?),
    };
    let runner = TaskRunner {
        spec: CloneSpec {
            run_context,
            options,
            progress,
        },
        request,
        task: &task,
        secrets,
    };
    runner.run(agent, reviewer, &outputs.patch, report)
}

/// What every step of a task needs.
struct TaskRunner<'a> {
    spec: CloneSpec<'a>,
    request: &'a TaskRequest,
    task: &'a Task,
    secrets: Secrets,
}

impl TaskRunner<'_> {
    fn run(
        &self,
        agent: Agent<'_>,
        reviewer: Option<Role>,
        patch_file: &OutputFile,
        report: &mut Report,
    ) -> Result<(), Error> {
        let PreparedClone {
            checkout,
            changes,
            cache_key,
        } = self.prepare_clone(report)?;
        let base = checkout.head.clone();
        report.base = Some(base.clone());
        let setup_files = SetupFiles::of(&changes, &checkout.dir.path)?;

        // From here on the clone holds work, which neither a signal nor a kill may lose.
        deferred_signals::defer();
        checkout
            .dir
            .keep_if_killed(&self.spec.run_context.audit.run)?;
        let agent_result = self.run_agent(&checkout, agent, report);

        // The patch is made even if the agent failed, since it may have done most of the work.
        let patch = self.save_patch(&checkout, &setup_files, patch_file, report)?;
        // This frees the clone's path, which the reviewer's clone needs in order to use the cached set-up.
        drop(checkout);

        let has_succeeded = agent_result.is_ok() && report.end == Some(End::Exited(0));
        let mut delivery = Ok(());
        if has_succeeded && !patch.files.is_empty() && deferred_signals::caught().is_none() {
            if let Some(mut role) = reviewer {
                report.review = Some(self.review(&mut role, &base, &patch, &cache_key));
            }
            delivery = self.apply_if_wanted(&patch, report);
        }
        report.files = Some(patch.files);
        if !report.is_applied {
            report.signal = deferred_signals::caught();
        }
        // A signal makes the agent fail. That is reported as the interruption, and not as an error.
        if report.signal.is_none() {
            agent_result?;
        }
        delivery
    }

    /// If the patch cannot be made or saved, the agent's files are kept instead.
    fn save_patch(
        &self,
        checkout: &Checkout<'_>,
        setup_files: &SetupFiles,
        patch_file: &OutputFile,
        report: &mut Report,
    ) -> Result<Patch, Error> {
        (self.spec.progress.step)("making the patch");
        let _ = std::fs::set_permissions(&checkout.tree, PermissionsExt::from_mode(0o700));
        // These are no longer needed, and on a full disk their removal makes room for the patch.
        remove_tree(&checkout.dir.path.join(ENV));
        remove_tree(&checkout.dir.path.join(CACHES));
        remove_tree(&checkout.tree.join(".git"));
        let saved = Patch::of(checkout, setup_files).and_then(|patch| {
            patch_file.write(&patch.bytes)?;
            Ok(patch)
        });
        match &saved {
            Ok(patch) => {
                if !patch.files.is_empty() {
                    report.patch = Some(patch_file.path.clone());
                }
                checkout.dir.mark_saved();
            }
            Err(_) => report.kept = checkout.dir.keep().ok(),
        }
        saved
    }

    fn review(&self, role: &mut Role, base: &str, patch: &Patch, cache_key: &str) -> Review {
        let review = match self.clone_for_review(base, patch, cache_key) {
            Ok(checkout) => {
                let layout = self.layout(&checkout, &self.task.agent.network);
                Review::ask(checkout, role, layout, &|_| Ok(()))
            }
            Err(error) => Review::failed(error),
        };
        review.log(self.spec);
        review
    }

    /// The reviewer gets a new clone, the patch, and the set-up as it was cached: nothing else of the agent's.
    fn clone_for_review(
        &self,
        base: &str,
        patch: &Patch,
        cache_key: &str,
    ) -> Result<Checkout<'_>, Error> {
        let change = Change::Patch {
            base: base.into(),
            patch: patch.bytes.clone(),
        };
        let checkout = self.start_clone(&change, &[])?;
        let patched: Vec<_> = patch.paths().collect();
        let restored = self.write_files(
            &checkout,
            self.cache_entry(&checkout, cache_key).as_ref(),
            &patched,
        )?;
        // Set-up is not run here, since it would run the agent's code with the secrets.
        if restored.is_none() && !self.task.commands.is_empty() {
            (self.spec.progress.line)(
                "the reviewer gets no set-up, since none that is cached fits; it may be unable to build or test",
            );
        }
        Ok(checkout)
    }

    /// Fails if there was a review that gave no verdict, whether or not the patch was to be applied.
    fn apply_if_wanted(&self, patch: &Patch, report: &mut Report) -> Result<(), Error> {
        if deferred_signals::caught().is_some() {
            return Ok(());
        }
        if let Some(review) = &report.review
            && review.decision()? == Decision::RequestChanges
        {
            return Ok(());
        }
        if self.request.applies {
            apply::apply(patch, self.spec)?;
            report.is_applied = true;
        }
        Ok(())
    }
}
