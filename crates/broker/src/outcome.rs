//! What the agent is told of a job: its state, its new output, what was denied and what it can do about that.

use ringfence_approval::Question;
use ringfence_base::lock;
use ringfence_policy::approvals::Category;
use ringfence_policy::denials::{Denial, Group, Summary};
use serde::Serialize;

use crate::job::{End, Job, JobState};
use crate::session::Session;

const MAX_NOTE: usize = 2000;

#[derive(Serialize)]
pub struct Outcome {
    version: u32,
    pub status: &'static str,
    #[serde(skip_serializing_if = "Option::is_none")]
    job: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    exit_status: Option<u8>,
    /// Its id, for `ringfence approve`.
    #[serde(skip_serializing_if = "Option::is_none")]
    question: Option<String>,
    output: String,
    /// Ringfence's own words.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    notes: Vec<String>,
}

fn explain(session: &Session, group: &Group<'_>, may_request: bool) -> String {
    let Denial {
        rule,
        origin,
        why,
        allow_with,
        ..
    } = group.first;
    let may_request = may_request
        && session
            .run_context
            .policy
            .approvals
            .policy
            .value
            .may_ask(Category::Permission);
    let is_askable = |flag: &str| {
        ["--write ", "--git ", "--allow-host "]
            .iter()
            .any(|start| flag.starts_with(start))
    };
    let is_gits = [rule, origin]
        .iter()
        .any(|text| text.ends_with("git guard"))
        || allow_with
            .as_ref()
            .is_some_and(|flag| flag.contains("/.git/") || flag.ends_with("/.git"));
    let advice = match allow_with {
        None => "No approval lifts this. Do not work around it.".to_owned(),
        Some(flag) if may_request && is_askable(flag) && !is_gits => {
            format!(
                "If the task needs it, ask with `request_permission` (as by {flag}) and try again."
            )
        }
        Some(flag) => {
            format!(
                "Do not work around it. The user can allow it by starting Ringfence with {flag}."
            )
        }
    };
    let why = why
        .as_ref()
        .map(|why| format!(": {why}"))
        .unwrap_or_default();
    format!(
        "denied: {}, by {rule} ({origin}){why}. {advice}",
        group.headline()
    )
}

fn waiting_note(question: &Question) -> String {
    let asked = match question.for_person {
        true => format!(
            "The user has been asked, and can answer with `ringfence approve {}` in a terminal",
            question.id
        ),
        false => "The reviewer has been asked".to_owned(),
    };
    format!(
        "the sandbox waits for approval to {}, which may have paused this job. {asked}. Call `wait`; do not run it again.",
        question.headline()
    )
}

impl Outcome {
    pub fn invalid(why: String) -> Self {
        Self {
            version: 1,
            status: "invalid",
            job: None,
            exit_status: None,
            question: None,
            output: String::new(),
            notes: vec![why],
        }
    }

    /// Takes what has not been told yet.
    pub fn of(session: &Session, job: &Job) -> Self {
        let approvals = &session.approvals;
        job.collect_denials();
        let stage = job.stage.borrow().clone();
        let end = if let JobState::Over(end) = stage {
            Some(end)
        } else {
            None
        };
        let question = approvals.pending().filter(|_| end.is_none());
        let mut notes = approvals.take_notices();
        let (was_asked, (denials, _)) = (!notes.is_empty(), job.denials.take());
        let summary = Summary::of(
            &denials,
            !matches!(end, None | Some(End::Exited(0) | End::Done)),
        );
        let may_request = session.takes_requests && !was_asked;
        notes.extend(
            summary
                .explained
                .iter()
                .map(|group| explain(session, group, may_request)),
        );
        notes.extend(
            summary
                .mentioned
                .iter()
                .map(|group| format!("denied: {}", group.headline())),
        );
        notes.extend(match (&end, &question) {
            (Some(End::Refused(why)), _) => Some(format!("refused: {why}")),
            (Some(End::Failed(why)), _) => Some(why.clone()),
            (Some(End::TimedOut), _) => Some("it reached its time-out, and was killed".to_owned()),
            (None, Some(question)) => Some(waiting_note(question)),
            (None, None) => Some("it is still running; use `wait` or `stop`".to_owned()),
            _ => None,
        });
        notes
            .iter_mut()
            .for_each(|note| note.truncate(note.floor_char_boundary(MAX_NOTE)));
        let output = lock(&job.output).take(end.is_none());
        Self {
            version: 1,
            status: end.as_ref().map_or(
                if question.is_some() {
                    "pending"
                } else {
                    "running"
                },
                End::name,
            ),
            job: end.is_none().then_some(job.number),
            exit_status: if let Some(End::Exited(status)) = end {
                Some(status)
            } else {
                None
            },
            question: question
                .filter(|question| question.for_person)
                .map(|question| question.id),
            output: if job.has_terminal {
                output.replace("\r\n", "\n")
            } else {
                output
            },
            notes,
        }
    }

    pub fn is_over(&self) -> bool {
        self.job.is_none()
    }

    pub fn is_error(&self) -> bool {
        matches!(self.status, "invalid" | "refused" | "failed" | "timed-out")
    }

    pub fn notes(&self) -> String {
        self.notes
            .iter()
            .map(|note| format!("ringfence: {note}\n"))
            .collect()
    }

    /// Ringfence's words come first, so that no output can pass for them.
    pub fn text(&self) -> String {
        let detail = match (self.job, self.exit_status) {
            (Some(job), _) => format!(", job {job}"),
            (_, Some(status)) => format!(" with status {status}"),
            _ => String::new(),
        };
        let output = if self.output.is_empty() {
            String::new()
        } else {
            format!("output:\n{}", self.output)
        };
        format!("{}{detail}\n{}{output}", self.status, self.notes())
    }
}
