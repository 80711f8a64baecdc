//! Has a model review a change in a throwaway clone, and believes nothing of its answer unchecked.

mod formats;
mod verdict;

use std::cell::{Cell, RefCell};
use std::sync::Arc;
use std::time::Duration;

use ringfence_base::Error;
use ringfence_base::text::escaped;
use ringfence_harness::turn::Preparation;
use ringfence_harness::{Choice, Reply, Role, RoleKind, Turn};
use ringfence_policy::CloneLayout;
use ringfence_policy::harness::Mechanism;
use ringfence_run::RunContext;
use ringfence_sandbox::{Limits, Options, deferred_signals};
use serde_json::json;

pub(crate) use self::formats::quote;
use self::verdict::invalid;
pub(crate) use self::verdict::printable;
pub use self::verdict::{Decision, Verdict};
pub use crate::clone::git::MAX_PATCH_BYTES;
use crate::clone::git::Script;
use crate::clone::{BASE, Change, Checkout, CloneSpec, Progress, binary};

const TIME: Duration = Duration::from_secs(30 * 60);
const NO_CHANGE: &str = "there is no change to review: the base has every commit of the revision";
/// For each path, a line with its length in either commit, or an empty one if neither has it.
const MEASURE: &str = r#"
head=$1 base=$2
shift 2
for path; do
  for commit in "$head" "$base"; do
    id=$(git rev-parse --quiet --verify "$commit:$path") || continue
    printf '%s ' "$(git cat-file blob "$id" | wc -l)"
  done
  echo
done"#;

pub struct Review {
    /// The base and the head.
    pub commits: Option<(String, String)>,
    pub reviewer: Option<serde_json::Value>,
    pub verdict: Result<Verdict, Error>,
}

pub(crate) fn describe(role: &Role) -> serde_json::Value {
    json!({ "harness": role.harness, "mechanism": role.mechanism, "model": role.model.as_ref().map(escaped) })
}

/// Runs a turn in the clone, which `prepare` completes.
pub(crate) fn turn(
    CloneSpec { setup, options, .. }: CloneSpec<'_>,
    role: &mut Role,
    stage: CloneLayout,
    turn: &Turn,
    prepare: Preparation<'_>,
) -> Result<Reply, Error> {
    let options = Options {
        limits: Limits {
            timeout: None,
            ..options.limits
        },
        ..options.clone()
    };
    // A flag may name a file that is not there yet.
    match (role.mechanism == Mechanism::Broker).then(|| setup.staged(stage.clone())) {
        Some(Ok(staged)) => role.turn(&Arc::new(staged), &options, turn, prepare),
        _ => prepare()
            .and_then(|()| role.turn(&Arc::new(setup.staged(stage)?), &options, turn, &|| Ok(()))),
    }
}

impl Review {
    pub fn run(
        setup: &RunContext,
        options: &Options,
        choice: &Choice,
        change: &Change,
        progress: Progress,
    ) -> Self {
        let (site, mut review) = (
            CloneSpec {
                setup,
                options,
                progress,
            },
            Self::pending(),
        );
        let mut attempt = || {
            let checkout = Checkout::claim(site, "review")?;
            let mut role = Role::choose(setup, options, RoleKind::Review, choice, progress.step)?;
            let stage = checkout.stage();
            review.judge(checkout, &mut role, stage, &|checkout| {
                checkout.fill(change, &[])?;
                if checkout.base == checkout.head {
                    let help = "uncommitted work is reviewed by `git diff HEAD | ringfence review --patch -`";
                    return Err(Error::new(NO_CHANGE).help(help));
                }
                checkout.unpack(&|| {})
            })
        };
        let verdict = attempt();
        review.conclude(site, verdict)
    }

    pub(crate) fn pending() -> Self {
        Self {
            commits: None,
            reviewer: None,
            verdict: Err(invalid("it was not asked")),
        }
    }

    /// `complete` brings the clone to where it has its files.
    pub(crate) fn judge(
        &mut self,
        checkout: Checkout<'_>,
        role: &mut Role,
        stage: CloneLayout,
        complete: &dyn Fn(&mut Checkout<'_>) -> Result<(), Error>,
    ) -> Result<Verdict, Error> {
        let (
            site @ CloneSpec {
                options, progress, ..
            },
            title,
        ) = (checkout.site, role.harness.title());
        let (checkout, commits) = (RefCell::new(checkout), Cell::new(None));
        let prepare = || {
            let checkout = &mut *checkout.borrow_mut();
            complete(checkout).and_then(|()| binary::reveal(checkout))?;
            let Checkout { base, head, .. } = &*checkout;
            commits.set(Some((base.clone(), head.clone())));
            (progress.step)(&format!("reviewing {base:.12}..{head:.12} with {title}"));
            if checkout.has_submodules() {
                (progress.line)("submodules are not checked out");
            }
            Ok(())
        };
        let prompt = format!(
            "Review the change from {BASE} to HEAD, which is checked out.\n\
             Start with `git diff --stat --patch --ignore-submodules=none {BASE} HEAD --` and `git log {BASE}..HEAD --`.\n\
             Git takes any script with a NUL byte in it for binary. For each file that the diff does not show, read \
             `git diff --text {BASE} HEAD -- FILE | cat -v`, unless you are sure that nothing runs it."
        );
        let (instructions, timeout) = (
            include_str!("instructions.md").into(),
            options.limits.timeout.unwrap_or(TIME),
        );
        let asked = Turn {
            instructions,
            prompt,
            schema: Some(verdict::schema()),
            timeout,
            progress: progress.line,
        };
        let reply = turn(site, role, stage, &asked, &prepare);
        let checkout = &checkout.into_inner();
        self.commits = commits.take();
        // Its fallback may have taken over.
        self.reviewer = self.commits.is_some().then(|| describe(role));
        match reply? {
            Reply::TimedOut if deferred_signals::caught().is_some() => {
                Err(Error::new("the review was interrupted"))
            }
            Reply::TimedOut => {
                Err(invalid(format_args!("it took longer than {timeout:?}"))
                    .help("raise `--timeout`"))
            }
            Reply::Answer(answer) => {
                let verdict = Verdict::parse(&answer, &checkout.tree.to_string_lossy())?;
                check_places(checkout, &verdict).map(|()| verdict)
            }
        }
    }

    pub(crate) fn conclude(self, site: CloneSpec<'_>, verdict: Result<Verdict, Error>) -> Self {
        let entry = json!({
            "subject": self.commits.as_ref().map(|(base, head)| format!("{base}..{head}")),
            "harness": self.reviewer.as_ref().map(|reviewer| &reviewer["harness"]),
            "outcome": verdict.as_ref().map_or("error", |verdict| verdict.decision.name()),
            "count": verdict.as_ref().ok().map(|verdict| verdict.findings.len()),
            "why": verdict.as_ref().err().map(Error::message),
        });
        site.setup
            .audit
            .record("review", entry)
            .unwrap_or_else(|error| (site.progress.line)(error.message()));
        Self { verdict, ..self }
    }

    pub fn decision(&self) -> Result<Decision, Error> {
        self.verdict
            .as_ref()
            .map(|verdict| verdict.decision)
            .map_err(Clone::clone)
    }
}

/// Asks the commits, since the model may have changed the files.
fn check_places(checkout: &Checkout<'_>, verdict: &Verdict) -> Result<(), Error> {
    if verdict.findings.is_empty() {
        return Ok(());
    }
    let files = verdict.findings.iter().map(|finding| &finding.file);
    let arguments = [&checkout.head, &checkout.base]
        .into_iter()
        .chain(files)
        .map(Into::into)
        .collect();
    let output = checkout.git(&Script {
        purpose: "check the findings",
        text: MEASURE,
        arguments,
        ..Script::default()
    })?;
    let output = String::from_utf8_lossy(&output);
    let mut lines = output.lines();
    for finding in &verdict.findings {
        let lengths = lines.next().into_iter().flat_map(str::split_whitespace);
        let file = escaped(&finding.file);
        match (
            lengths
                .filter_map(|length| length.parse::<u64>().ok())
                .max(),
            finding.line,
        ) {
            (None, _) => {
                return Err(invalid(format_args!(
                    "neither commit has the file `{file}`"
                )));
            }
            // The last line may lack its line break.
            (Some(length), Some(line)) if u64::from(line) > length.saturating_add(1) => {
                return Err(invalid(format_args!("`{file}` has no line {line}")));
            }
            _ => {}
        }
    }
    Ok(())
}
