//! What the agent is told of a job: its state, its new output, what was denied and what it can do about that.

use std::fmt;

use ringfence_approval::Question;
use ringfence_base::lock;
use ringfence_policy::approvals::Category;
use ringfence_policy::denials::{Group, Reason, RefusedBy, Remedy, Summary};
use serde::{Serialize, Serializer};

use crate::job::{End, Job, JobState};
use crate::session::Session;

/// How many bytes of a note are kept.
const MAX_NOTE: usize = 2000;

/// The result of a tool call. Its JSON is the structured content of the MCP result.
#[derive(Serialize)]
pub struct Outcome {
    version: u32,
    status: Status,
    /// The job's number, unless it is over.
    #[serde(skip_serializing_if = "Option::is_none")]
    job: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    exit_status: Option<u8>,
    /// The id of the question that waits for `ringfence approve`.
    #[serde(skip_serializing_if = "Option::is_none")]
    question: Option<String>,
    output: String,
    /// Ringfence's own words, as opposed to the command's.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    notes: Vec<String>,
}

enum Status {
    /// The call was malformed, and no job was started.
    Invalid,
    Running,
    /// The job is not over, and a question waits for its answer.
    Pending,
    Over(End),
}

impl fmt::Display for Status {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Invalid => "invalid",
            Self::Running => "running",
            Self::Pending => "pending",
            Self::Over(end) => end.name(),
        })
    }
}

impl Serialize for Status {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        to.collect_str(self)
    }
}

/// Whether `request_permission` can lift a denial. No approval lifts the git guard, or opens a part of a git directory.
fn is_requestable(reason: &Reason) -> bool {
    if reason.refused_by == RefusedBy::GitGuard {
        return false;
    }
    match &reason.remedy {
        Some(Remedy::Write(path)) => !path.iter().any(|name| name == ".git"),
        Some(Remedy::GitCommit | Remedy::AllowHost(_)) => true,
        Some(Remedy::Read(_) | Remedy::Device(_) | Remedy::AllowSocket(_) | Remedy::Net) | None => {
            false
        }
    }
}

/// `may_request` says whether the agent should be pointed to `request_permission` at all.
fn denial_note(group: &Group<'_>, may_request: bool) -> String {
    let reason = &group.first.reason;
    let advice = match &reason.remedy {
        None => "No approval lifts this. Do not work around it.".to_owned(),
        Some(flag) if may_request && is_requestable(reason) => {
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
    format!("denied: {}, by {reason}. {advice}", group.headline())
}

fn end_note(end: &End) -> Option<String> {
    match end {
        End::Refused(why) => Some(format!("refused: {why}")),
        End::Failed(why) => Some(why.clone()),
        End::TimedOut => Some("it reached its time-out, and was killed".to_owned()),
        End::Exited(_) | End::Done | End::Stopped => None,
    }
}

fn waiting_note(question: &Question) -> String {
    let asked = if question.for_person {
        format!(
            "The user has been asked, and can answer with `ringfence approve {}` in a terminal",
            question.id
        )
    } else {
        "The reviewer has been asked".to_owned()
    };
    format!(
        "the sandbox waits for approval to {}, which may have paused this job. {asked}. Call `wait`; do not run it again.",
        question.headline()
    )
}

/// Takes the answers to questions, and the job's denials, that the agent has not been told of.
fn take_notes(session: &Session, job: &Job, end: Option<&End>) -> Vec<String> {
    let mut notes = session.approvals.take_notices();
    // If someone has just answered a question, the agent should not be told to ask again.
    let may_request =
        session.takes_requests && notes.is_empty() && session.may_ask(Category::Permission);
    let failed = !matches!(end, None | Some(End::Exited(0) | End::Done));
    let (denials, _omitted) = job.denials.take();
    let summary = Summary::of(&denials, failed);
    for group in &summary.explained {
        notes.push(denial_note(group, may_request));
    }
    for group in &summary.mentioned {
        notes.push(format!("denied: {}", group.headline()));
    }
    notes
}

impl Outcome {
    fn new(status: Status, notes: Vec<String>) -> Self {
        Self {
            version: 1,
            status,
            job: None,
            exit_status: None,
            question: None,
            output: String::new(),
            notes,
        }
    }

    pub fn invalid(why: String) -> Self {
        Self::new(Status::Invalid, vec![why])
    }

    /// Takes from `job` all that the agent has not been told yet.
    pub fn of(session: &Session, job: &Job) -> Self {
        job.collect_denials();
        let state = job.state.borrow().clone();
        let mut outcome = match state {
            JobState::Over(end) => Self::of_finished(session, job, end),
            JobState::Screening | JobState::Running => Self::of_unfinished(session, job),
        };
        for note in &mut outcome.notes {
            note.truncate(note.floor_char_boundary(MAX_NOTE));
        }
        outcome.output = lock(&job.output).take(!outcome.is_over());
        if job.has_terminal {
            outcome.output = outcome.output.replace("\r\n", "\n");
        }
        outcome
    }

    fn of_finished(session: &Session, job: &Job, end: End) -> Self {
        let mut notes = take_notes(session, job, Some(&end));
        notes.extend(end_note(&end));
        Self {
            exit_status: end.command_status(),
            ..Self::new(Status::Over(end), notes)
        }
    }

    fn of_unfinished(session: &Session, job: &Job) -> Self {
        let question = session.approvals.pending();
        let mut outcome = Self::new(Status::Running, take_notes(session, job, None));
        outcome.job = Some(job.number);
        match question {
            Some(question) => {
                outcome.status = Status::Pending;
                outcome.notes.push(waiting_note(&question));
                if question.for_person {
                    outcome.question = Some(question.id);
                }
            }
            None => outcome
                .notes
                .push("it is still running; use `wait` or `stop`".to_owned()),
        }
        outcome
    }

    pub fn is_over(&self) -> bool {
        self.job.is_none()
    }

    /// Whether the call failed. A command that exits with any status has not.
    pub fn is_error(&self) -> bool {
        matches!(
            self.status,
            Status::Invalid | Status::Over(End::Refused(_) | End::Failed(_) | End::TimedOut)
        )
    }

    /// The notes, one on each line.
    pub fn notes(&self) -> String {
        self.notes
            .iter()
            .map(|note| format!("ringfence: {note}\n"))
            .collect()
    }

    /// Ringfence's words come first, so that no output can pass for them.
    pub fn text(&self) -> String {
        let mut text = self.status.to_string();
        if let Some(job) = self.job {
            text += &format!(", job {job}");
        } else if let Some(status) = self.exit_status {
            text += &format!(" with status {status}");
        }
        text += "\n";
        text += &self.notes();
        if !self.output.is_empty() {
            text += "output:\n";
            text += &self.output;
        }
        text
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_git_directory_is_not_to_be_requested_however_its_path_is_quoted() {
        let writing = |path: &str| Reason::built_in("rule", Some(Remedy::Write(path.into())));
        for path in ["/a/.git", "/a/.git/config", "/a b/.git"] {
            assert!(!is_requestable(&writing(path)), "{path}");
        }
        assert!(is_requestable(&writing("/a b/.github")));
        let hooks = Reason::git_guard("why", Some(Remedy::Write("/a/hooks".into())));
        assert!(!is_requestable(&hooks));
    }
}
