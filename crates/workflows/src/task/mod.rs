//! Unattended work in a throwaway clone: set-up with the network and secrets, and then an agent without.

mod apply;
mod cache;
mod callouts;
mod command;
mod file;
mod output;
mod patch;
mod prepare;
mod report;
mod scan;
mod secrets;
mod survey;

use std::ffi::OsString;
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use ringfence_base::Error;
use ringfence_base::text::escaped;
use ringfence_harness::{Choice, Reply, Role, RoleKind, Turn};
use ringfence_policy::task::{self, Task};
use ringfence_run::RunContext;
use ringfence_sandbox::{End, Options, deferred_signals, remove_tree};
use serde_json::json;

use self::command::{Command, masked};
use self::output::Output;
pub use self::patch::Entry;
use self::patch::Patch;
use self::prepare::Prepared;
pub use self::report::Report;
pub use self::scan::Scanner;
use self::secrets::Secrets;
use self::survey::{PLACES, Traces};
use crate::clone::{Change, Checkout, CloneSpec, Progress};
use crate::review::{self, Review};

const TIME: Duration = Duration::from_secs(60 * 60);
const MAX_MESSAGE_BYTES: usize = 16 << 10;

/// What the command line says.
pub struct TaskRequest {
    pub file: Option<PathBuf>,
    /// Replaces the file's.
    pub work: Option<task::Work>,
    pub revision: OsString,
    pub choice: Choice,
    pub output: Option<PathBuf>,
    pub is_fresh: bool,
    pub wants_review: bool,
    pub applies: bool,
}

enum Agent<'a> {
    Command(&'a str),
    Harness(Box<Role>, &'a str),
}

struct Work<'a> {
    site: CloneSpec<'a>,
    order: &'a TaskRequest,
    task: &'a Task,
    secrets: Secrets,
}

pub fn run(
    mut setup: RunContext,
    options: &Options,
    order: &TaskRequest,
    progress: Progress,
) -> Report {
    let (start, mut report, mut saved) = (Instant::now(), Report::default(), None);
    let mut attempt = || {
        let mut open = |setup: &mut RunContext| {
            let [patch, json] = Output::pair(setup, order.output.as_deref())?;
            saved = Some(json);
            Ok::<_, Error>(patch)
        };
        // Even a refusal must not leave an earlier result in this one's place.
        let named = order
            .output
            .is_some()
            .then(|| open(&mut setup))
            .transpose()?;
        let (file, task) = file::load(&mut setup, order.file.as_deref(), order.work.is_some())?;
        report.file = file;
        let work = order.work.as_ref().or(task.work.as_ref()).ok_or_else(|| {
            Error::new("the task has no agent")
                .help("add a `prompt` or a `command` under `[agent]`, or give `--prompt TEXT`")
        })?;
        CloneSpec {
            setup: &setup,
            options,
            progress,
        }
        .check()?;
        let secrets = Secrets::fetch(&setup, &task.secrets)?;
        ringfence_harness::prepare_reviewer(&setup, progress.step)?;
        let choose =
            |duty, choice: &Choice| Role::choose(&setup, options, duty, choice, progress.step);
        let agent = match work {
            task::Work::Command(script) => Agent::Command(script),
            task::Work::Prompt(prompt) => {
                Agent::Harness(choose(RoleKind::Implement, &order.choice)?.into(), prompt)
            }
        };
        let reviewer = (task.wants_review || order.wants_review)
            .then(|| choose(RoleKind::Review, &Choice::default()));
        let reviewer = reviewer.transpose()?;
        let patch = named.map_or_else(|| open(&mut setup), Ok)?;
        let work = Work {
            site: CloneSpec {
                setup: &setup,
                options,
                progress,
            },
            order,
            task: &task,
            secrets,
        };
        work.carry_out(agent, reviewer, &patch, &mut report)
    };
    report.error = attempt().err();
    report.milliseconds = start.elapsed().as_millis();
    if let Some(Err(error)) =
        saved.map(|saved| saved.write(format!("{:#}\n", report.json()).as_bytes()))
    {
        report.error.get_or_insert(error);
    }
    let entry = json!({
        "path": report.file.as_ref().map(escaped), "subject": report.base, "setup": report.setup,
        "outcome": report.outcome().0, "count": report.files.as_ref().map(Vec::len), "applied": report.is_applied,
        "why": report.error.as_ref().map(Error::message),
    });
    setup
        .audit
        .record("task", entry)
        .unwrap_or_else(|error| (progress.line)(error.message()));
    report
}

impl Work<'_> {
    fn carry_out(
        &self,
        agent: Agent<'_>,
        reviewer: Option<Role>,
        output: &Output,
        report: &mut Report,
    ) -> Result<(), Error> {
        let Prepared {
            checkout,
            changes,
            key,
        } = self.prepare(&mut report.setup)?;
        report.base = Some(checkout.head.clone());
        let traces = Traces::of(&changes, &checkout.slot.path)?;
        deferred_signals::defer();
        checkout.slot.keep_if_killed(&self.site.setup.audit.run)?;
        // A harness that fails may have done most of the work.
        let worked = self.employ(&checkout, agent, report);
        let patch = self.collect(&checkout, &traces, output, report);
        let base = checkout.head.clone().into();
        drop(checkout);
        let patch = patch?;
        let deliver = || {
            let is_done = worked.as_ref().is_ok_and(|end| *end == End::Exited(0));
            if is_done && !patch.files.is_empty() && deferred_signals::caught().is_none() {
                report.review = reviewer.map(|mut role| self.review(&mut role, base, &patch, &key));
                if deferred_signals::caught().is_some() {
                    return Ok(());
                }
                let decision = report.review.as_ref().map(Review::decision).transpose()?;
                if self.order.applies && decision != Some(review::Decision::RequestChanges) {
                    self.apply(&patch)?;
                    report.is_applied = true;
                }
            }
            Ok(())
        };
        let delivered = deliver();
        report.files = Some(patch.files);
        report.signal = deferred_signals::caught().filter(|_| !report.is_applied);
        // To stop the agent is to make it fail.
        if report.signal.is_some() {
            delivered
        } else {
            worked.and(delivered)
        }
    }

    fn employ(
        &self,
        checkout: &Checkout<'_>,
        agent: Agent<'_>,
        report: &mut Report,
    ) -> Result<End, Error> {
        let (site, stage) = (self.site, self.stage(checkout, &self.task.agent.network));
        let timeout = site
            .options
            .limits
            .timeout
            .or(self.task.agent.timeout)
            .unwrap_or(TIME);
        let scanner = &self.secrets.scanner;
        let end = match agent {
            Agent::Command(script) => {
                (site.progress.step)("running the agent");
                let setup = &Arc::new(site.setup.staged(stage)?);
                Command {
                    site,
                    setup,
                    script,
                    timeout,
                    may_cross: true,
                    scanner,
                }
                .run()?
            }
            Agent::Harness(mut role, prompt) => {
                (site.progress.step)(&format!("running {}", role.harness.title()));
                let (instructions, prompt) =
                    (include_str!("instructions.md").into(), prompt.into());
                let turn = Turn {
                    instructions,
                    prompt,
                    schema: None,
                    timeout,
                    progress: site.progress.line,
                };
                let reply = review::turn(checkout.site, &mut role, stage, &turn, &|| Ok(()));
                report.harness = Some(review::describe(&role));
                match reply? {
                    Reply::TimedOut if deferred_signals::caught().is_some() => {
                        return Err(Error::new("the task was interrupted"));
                    }
                    Reply::TimedOut => End::TimedOut,
                    Reply::Answer(answer) => {
                        let shown = || {
                            review::printable(
                                &answer[..answer.floor_char_boundary(MAX_MESSAGE_BYTES)],
                            )
                        };
                        report.message = Some(masked(scanner, answer.as_bytes(), shown))
                            .filter(|text| !text.is_empty());
                        End::Exited(0)
                    }
                }
            }
        };
        Ok(report.end.insert(end).clone())
    }

    /// If the patch cannot be made or saved, the agent's files are kept instead.
    fn collect(
        &self,
        checkout: &Checkout<'_>,
        traces: &Traces,
        output: &Output,
        report: &mut Report,
    ) -> Result<Patch, Error> {
        (self.site.progress.step)("making the patch");
        let _ = std::fs::set_permissions(&checkout.tree, PermissionsExt::from_mode(0o700));
        // On a full disk, this makes room.
        PLACES[1..]
            .iter()
            .for_each(|place| remove_tree(&checkout.slot.path.join(place)));
        remove_tree(&checkout.tree.join(".git"));
        let patch = Patch::of(checkout, traces)
            .and_then(|patch| output.write(&patch.bytes).map(|()| patch));
        match &patch {
            Ok(patch) => {
                report.patch = (!patch.files.is_empty()).then(|| output.path.clone());
                checkout.slot.mark_saved();
            }
            Err(_) => report.kept = checkout.slot.keep().ok(),
        }
        patch
    }

    /// The reviewer gets a new clone, the patch, and the set-up as it was cached: nothing else of the agent's.
    fn review(&self, role: &mut Role, base: OsString, patch: &Patch, key: &str) -> Review {
        let change = &Change::Patch {
            base,
            patch: patch.bytes.clone(),
        };
        let patched: Vec<_> = patch
            .files
            .iter()
            .flat_map(|file| file.from.iter().chain([&file.path]))
            .cloned()
            .collect();
        let mut review = Review::pending();
        let mut attempt = || {
            let checkout = self.begin(change, &[])?;
            let cached = self.unpack(&checkout, self.entry(&checkout, key).as_ref(), &patched)?;
            // To run it now would give the agent's code the secrets.
            if cached.is_none() && !self.task.commands.is_empty() {
                (self.site.progress.line)(
                    "the reviewer gets no set-up, since none that is cached fits; it may be unable to build or test",
                );
            }
            let stage = self.stage(&checkout, &self.task.agent.network);
            review.judge(checkout, role, stage, &|_| Ok(()))
        };
        let verdict = attempt();
        review.conclude(self.site, verdict)
    }

    fn apply(&self, patch: &Patch) -> Result<(), Error> {
        let progress = self.site.progress;
        (progress.step)("applying the patch");
        for (file, why) in patch
            .files
            .iter()
            .filter_map(|file| Some((file, file.runs?)))
        {
            (progress.line)(&format!(
                "your machine may run {}: {why}",
                escaped(&file.path)
            ));
        }
        apply::apply(patch, self.site)
    }
}
