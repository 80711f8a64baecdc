//! Has a model review a change in a throwaway clone, and checks its answer before anything relies on it.

mod formats;
mod verdict;

use std::cell::{Cell, RefCell};
use std::time::Duration;

use ringfence_base::Error;
use ringfence_base::text::escaped;
use ringfence_harness::{Choice, Reply, Role, RoleKind, Turn};
use ringfence_policy::CloneLayout;
use ringfence_run::RunContext;
use ringfence_sandbox::{Options, deferred_signals};
use serde_json::json;

use self::verdict::invalid;
pub use self::verdict::{Decision, Verdict};
use crate::clone::git::GitScript;
pub use crate::clone::git::MAX_PATCH_BYTES;
use crate::clone::{BASE_REF, Change, Checkout, CloneSpec, Progress, audit, binary};
use crate::turn;

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(30 * 60);
const NO_CHANGE: &str = "there is no change to review: the base has every commit of the revision";
/// Prints a line for each path, with its number of lines in each of the two commits that has it.
const COUNT_LINES: &str = r#"
head=$1 base=$2
shift 2
for path; do
  for commit in "$head" "$base"; do
    id=$(git rev-parse --quiet --verify "$commit:$path") || continue
    printf '%s ' "$(git cat-file blob "$id" | wc -l)"
  done
  echo
done"#;

/// The ids of the two commits that a review compares.
pub struct CommitRange {
    pub base: String,
    pub head: String,
}

/// The result of a review. `commits` and `reviewer` are `None` if it failed before the clone was ready.
pub struct Review {
    pub commits: Option<CommitRange>,
    /// The harness, mechanism and model, as the JSON output has them.
    pub reviewer: Option<serde_json::Value>,
    pub verdict: Result<Verdict, Error>,
}

/// Does whatever is still needed for a clone to have its files. It may run while the harness starts.
type CompleteCheckout<'a> = &'a dyn Fn(&mut Checkout<'_>) -> Result<(), Error>;

impl Review {
    /// Reviews `change`, and writes the result to the audit log.
    pub fn run(
        run_context: &RunContext,
        options: &Options,
        choice: &Choice,
        change: &Change,
        progress: Progress,
    ) -> Self {
        let spec = CloneSpec {
            run_context,
            options,
            progress,
        };
        let review = Self::clone_and_ask(spec, choice, change).unwrap_or_else(Self::failed);
        review.log(spec);
        review
    }

    fn clone_and_ask(spec: CloneSpec<'_>, choice: &Choice, change: &Change) -> Result<Self, Error> {
        let checkout = Checkout::claim(spec, "review")?;
        let mut role = Role::choose(
            spec.run_context,
            spec.options,
            RoleKind::Review,
            choice,
            spec.progress.step,
        )?;
        let layout = checkout.layout();
        Ok(Self::ask(checkout, &mut role, layout, &|checkout| {
            checkout.resolve(change, &[])?;
            if checkout.base == checkout.head {
                let help =
                    "uncommitted work is reviewed by `git diff HEAD | ringfence review --patch -`";
                return Err(Error::new(NO_CHANGE).help(help));
            }
            checkout.write_files(None)
        }))
    }

    /// A review that failed before a model was asked.
    pub fn failed(error: Error) -> Self {
        Self {
            commits: None,
            reviewer: None,
            verdict: Err(error),
        }
    }

    /// Asks the model of `role` about the change in `checkout`.
    pub(crate) fn ask(
        checkout: Checkout<'_>,
        role: &mut Role,
        layout: CloneLayout,
        complete: CompleteCheckout<'_>,
    ) -> Self {
        let spec = checkout.spec;
        let progress = spec.progress;
        let title = role.harness.title();
        let checkout = RefCell::new(checkout);
        let commits = Cell::new(None);
        let prepare = || {
            let checkout = &mut *checkout.borrow_mut();
            complete(checkout)?;
            binary::show_text_in_diffs(checkout)?;
            let Checkout { base, head, .. } = &*checkout;
            commits.set(Some(CommitRange {
                base: base.clone(),
                head: head.clone(),
            }));
            (progress.step)(&format!("reviewing {base:.12}..{head:.12} with {title}"));
            if checkout.has_submodules() {
                (progress.line)("submodules are not checked out");
            }
            Ok(())
        };
        let request = Turn {
            instructions: include_str!("instructions.md").into(),
            prompt: prompt(),
            schema: Some(verdict::schema()),
            timeout: spec.options.limits.timeout.unwrap_or(DEFAULT_TIMEOUT),
            progress: progress.line,
        };
        let reply = turn::run(spec, role, layout, &request, &prepare);
        let commits = commits.take();
        // The role is described after the turn, since its fallback may have taken over.
        let reviewer = commits.as_ref().map(|_| turn::describe(role));
        let verdict =
            reply.and_then(|reply| verdict_in(reply, &checkout.borrow(), request.timeout));
        Self {
            commits,
            reviewer,
            verdict,
        }
    }

    /// Writes the result to the audit log.
    pub(crate) fn log(&self, spec: CloneSpec<'_>) {
        let verdict = self.verdict.as_ref();
        let entry = json!({
            "subject": self.commits.as_ref().map(|CommitRange { base, head }| format!("{base}..{head}")),
            "harness": self.reviewer.as_ref().map(|reviewer| &reviewer["harness"]),
            "outcome": verdict.map_or("error", |verdict| verdict.decision.name()),
            "count": verdict.ok().map(|verdict| verdict.findings.len()),
            "why": verdict.err().map(Error::message),
        });
        audit(spec.run_context, spec.progress, "review", entry);
    }

    fn require_verdict(&self) -> Result<&Verdict, Error> {
        self.verdict.as_ref().map_err(Error::clone)
    }

    pub fn decision(&self) -> Result<Decision, Error> {
        Ok(self.require_verdict()?.decision)
    }
}

fn prompt() -> String {
    format!(
        "Review the change from {BASE_REF} to HEAD, which is checked out.\n\
         Start with `git diff --stat --patch --ignore-submodules=none {BASE_REF} HEAD --` and \
         `git log {BASE_REF}..HEAD --`.\n\
         Git takes any script with a NUL byte in it for binary. For each file that the diff does not show, read \
         `git diff --text {BASE_REF} HEAD -- FILE | cat -v`, unless you are sure that nothing runs it."
    )
}

fn verdict_in(reply: Reply, checkout: &Checkout<'_>, timeout: Duration) -> Result<Verdict, Error> {
    match reply {
        Reply::TimedOut if deferred_signals::caught().is_some() => {
            Err(Error::new("the review was interrupted"))
        }
        Reply::TimedOut => {
            Err(invalid(format_args!("it took longer than {timeout:?}")).help("raise `--timeout`"))
        }
        Reply::Answer(answer) => {
            let verdict = Verdict::parse(&answer, &checkout.tree.to_string_lossy())?;
            check_locations(checkout, &verdict)?;
            Ok(verdict)
        }
    }
}

/// Fails unless each finding's file and line exist. It looks in the commits, since the model may have changed the
/// work tree.
fn check_locations(checkout: &Checkout<'_>, verdict: &Verdict) -> Result<(), Error> {
    if verdict.findings.is_empty() {
        return Ok(());
    }
    let mut arguments = vec![(&checkout.head).into(), (&checkout.base).into()];
    arguments.extend(
        verdict
            .findings
            .iter()
            .map(|finding| (&finding.file).into()),
    );
    let output = checkout.git(&GitScript {
        purpose: "check the findings",
        text: COUNT_LINES,
        arguments,
        ..GitScript::default()
    })?;
    let output = String::from_utf8_lossy(&output);
    let mut rows = output.lines();
    for finding in &verdict.findings {
        let file = escaped(&finding.file);
        let counts = rows.next().unwrap_or_default().split_whitespace();
        let Some(length) = counts.filter_map(|count| count.parse::<u64>().ok()).max() else {
            return Err(invalid(format_args!(
                "neither commit has the file `{file}`"
            )));
        };
        // `wc -l` does not count a last line that lacks its line break.
        if let Some(line) = finding.line
            && u64::from(line) > length.saturating_add(1)
        {
            return Err(invalid(format_args!("`{file}` has no line {line}")));
        }
    }
    Ok(())
}
