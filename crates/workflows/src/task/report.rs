//! What became of a task, for people and for programs.

use std::path::PathBuf;

use ringfence_base::Error;
use ringfence_base::text::{escaped, quoted};
use ringfence_sandbox::End;
use serde_json::{Value, json};

use super::patch::Changed;
use crate::review::{Decision, Review, quote};

const MAX_LISTED: usize = 50;

#[derive(Default)]
pub struct Report {
    pub(super) file: Option<PathBuf>,
    pub(super) base: Option<String>,
    pub(super) setup: Option<&'static str>,
    pub(super) harness: Option<Value>,
    pub(super) end: Option<End>,
    pub(super) message: Option<String>,
    pub(super) files: Option<Vec<Changed>>,
    pub(super) patch: Option<PathBuf>,
    pub(super) kept: Option<PathBuf>,
    pub(super) review: Option<Review>,
    pub(super) is_applied: bool,
    pub(super) signal: Option<u8>,
    pub(super) milliseconds: u128,
    pub error: Option<Error>,
}

impl From<Error> for Report {
    fn from(error: Error) -> Self {
        Self {
            error: Some(error),
            ..Self::default()
        }
    }
}

impl Report {
    /// The outcome's name, and the exit status.
    pub fn outcome(&self) -> (&'static str, u8) {
        if let (Some(signal), None) = (self.signal, &self.error) {
            return ("interrupted", 128 + signal);
        }
        match (
            &self.error,
            &self.end,
            self.review.as_ref().map(Review::decision),
        ) {
            (None, Some(End::Exited(0)), None | Some(Ok(Decision::Approve))) => ("done", 0),
            (None, Some(End::Exited(0)), Some(Ok(Decision::RequestChanges))) => {
                ("changes-requested", 1)
            }
            (None, Some(End::TimedOut), _) => ("timed-out", 124),
            (None, Some(_), None) => ("agent-failed", 1),
            _ => ("error", 125),
        }
    }

    pub fn json(&self) -> Value {
        let file = |file: &Changed| {
            json!({
                "path": escaped(&file.path), "from": file.from.as_ref().map(escaped), "status": file.status,
                "mode": file.mode, "runs_on_host": file.runs, "includes_setup": file.is_shared,
                "binary": file.is_binary,
            })
        };
        let agent = |end: &End| {
            json!({
                "outcome": end.name(), "exit_status": end.exit_status(),
                "implementer": self.harness, "message": self.message,
            })
        };
        let (outcome, exit_status) = self.outcome();
        json!({
            "version": 1, "outcome": outcome, "exit_status": exit_status, "error": self.error.as_ref().map(Error::message),
            "file": self.file.as_ref().map(escaped), "base": self.base, "setup": self.setup,
            "agent": self.end.as_ref().map(agent), "files": self.files.iter().flatten().map(file).collect::<Vec<_>>(),
            "patch": self.patch.as_ref().map(escaped), "kept": self.kept.as_ref().map(escaped),
            "review": self.review.as_ref().map(Review::json), "applied": self.is_applied, "duration_ms": self.milliseconds,
        })
    }

    pub fn text(&self) -> String {
        let mut text = String::new();
        let files = || self.files.iter().flatten();
        let line = |file: &Changed| {
            let from = file
                .from
                .as_ref()
                .map(|from| format!("{} -> ", escaped(from)))
                .unwrap_or_default();
            let notes = file
                .is_binary
                .then_some("binary")
                .into_iter()
                .chain(file.runs)
                .chain(file.is_shared.then_some("it includes set-up's change"));
            let notes: String = notes.map(|note| format!("  ({note})")).collect();
            format!(
                "  {:8}  {from}{}{notes}\n",
                file.status,
                escaped(&file.path)
            )
        };
        let (risky, plain): (Vec<_>, Vec<_>) = files().partition(|file| file.runs.is_some());
        if !risky.is_empty() {
            text += "Read these first, since your machine may run them:\n";
            text.extend(risky.iter().copied().map(line));
        }
        if !plain.is_empty() {
            text += if risky.is_empty() {
                "Changes:\n"
            } else {
                "Other changes:\n"
            };
            // Filler must not push out a file that has a note.
            let (noted, plain): (Vec<_>, Vec<_>) = plain
                .into_iter()
                .partition(|file| file.is_binary || file.is_shared);
            text.extend(
                noted
                    .into_iter()
                    .chain(plain.iter().copied().take(MAX_LISTED))
                    .map(line),
            );
            text.extend((plain.len() > MAX_LISTED).then(|| {
                format!(
                    "  and {} more, which report.json lists\n",
                    plain.len() - MAX_LISTED
                )
            }));
        }
        text.extend(
            self.files
                .as_ref()
                .filter(|files| files.is_empty())
                .map(|_| "The agent changed nothing.\n"),
        );
        text.extend(
            self.message
                .as_ref()
                .map(|message| format!("The agent says:\n{}", quote(message))),
        );
        text.extend(
            self.end
                .as_ref()
                .filter(|end| **end != End::Exited(0))
                .map(|end| match end {
                    End::TimedOut => "The agent ran out of time.\n".to_owned(),
                    _ => format!("The agent failed, with status {}.\n", end.exit_status()),
                }),
        );
        text.extend(
            self.signal
                .map(|signal| format!("The task was interrupted by signal {signal}.\n")),
        );
        text.extend(
            self.review
                .iter()
                .flat_map(Review::text)
                .map(|review| format!("Review:\n{review}")),
        );
        text.extend(
            self.kept
                .as_ref()
                .map(|kept| format!("The agent's files are kept in {}\n", escaped(kept))),
        );
        text.extend(self.patch.as_ref().map(|patch| match self.is_applied {
            true => format!("Applied {}\n", escaped(patch)),
            false => format!("To apply the patch: git apply {}\n", quoted(patch)),
        }));
        text
    }
}
