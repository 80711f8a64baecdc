//! What became of a task, for people and for programs.

use std::path::PathBuf;

use ringfence_base::Error;
use ringfence_base::text::{escaped, quoted};
use ringfence_sandbox::End;
use serde::Serialize;
use serde_json::{Value, json};

use super::patch::ChangedFile;
use crate::prose::block_quote;
use crate::review::{Decision, Review};

const MAX_LISTED: usize = 50;

#[derive(Clone, Copy, Serialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum SetupStatus {
    Cached,
    Ran,
    Failed,
}

/// Each step of a task fills in its fields, so those of a step that was not reached are `None`.
#[derive(Default)]
pub struct Report {
    /// The task file.
    pub(super) file: Option<PathBuf>,
    /// The commit that the task started from.
    pub(super) base: Option<String>,
    pub(super) setup: Option<SetupStatus>,
    pub(super) harness: Option<Value>,
    /// How the agent ended.
    pub(super) end: Option<End>,
    /// The harness's last message.
    pub(super) message: Option<String>,
    pub(super) files: Option<Vec<ChangedFile>>,
    pub(super) patch: Option<PathBuf>,
    /// Where the agent's files are, if no patch could be saved.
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
        const ERROR: (&str, u8) = ("error", 125);
        if self.error.is_some() {
            return ERROR;
        }
        if let Some(signal) = self.signal {
            return ("interrupted", 128 + signal);
        }
        match (&self.end, self.review.as_ref().map(Review::decision)) {
            (Some(End::Exited(0)), None | Some(Ok(Decision::Approve))) => ("done", 0),
            (Some(End::Exited(0)), Some(Ok(Decision::RequestChanges))) => ("changes-requested", 1),
            (Some(End::TimedOut), _) => ("timed-out", 124),
            (Some(_), None) => ("agent-failed", 1),
            _ => ERROR,
        }
    }

    pub(super) fn audit_entry(&self) -> Value {
        let (outcome, _) = self.outcome();
        json!({
            "path": self.file.as_ref().map(escaped),
            "subject": self.base,
            "setup": self.setup,
            "outcome": outcome,
            "count": self.files.as_ref().map(Vec::len),
            "applied": self.is_applied,
            "why": self.error.as_ref().map(Error::message),
        })
    }

    pub fn json(&self) -> Value {
        let (outcome, exit_status) = self.outcome();
        let agent = self.end.as_ref().map(|end| {
            json!({
                "outcome": end.name(),
                "exit_status": end.exit_status(),
                "implementer": self.harness,
                "message": self.message,
            })
        });
        let files: Vec<_> = self.files.iter().flatten().map(file_json).collect();
        json!({
            "version": 1,
            "outcome": outcome,
            "exit_status": exit_status,
            "error": self.error.as_ref().map(Error::message),
            "file": self.file.as_ref().map(escaped),
            "base": self.base,
            "setup": self.setup,
            "agent": agent,
            "files": files,
            "patch": self.patch.as_ref().map(escaped),
            "kept": self.kept.as_ref().map(escaped),
            "review": self.review.as_ref().map(Review::json),
            "applied": self.is_applied,
            "duration_ms": self.milliseconds,
        })
    }

    pub fn text(&self) -> String {
        let mut text = String::new();
        if let Some(files) = &self.files {
            text += &files_text(files);
        }
        if let Some(message) = &self.message {
            text += &format!("The agent says:\n{}", block_quote(message));
        }
        match &self.end {
            None | Some(End::Exited(0)) => {}
            Some(End::TimedOut) => text += "The agent ran out of time.\n",
            Some(end) => text += &format!("The agent failed, with status {}.\n", end.exit_status()),
        }
        if let Some(signal) = self.signal {
            text += &format!("The task was interrupted by signal {signal}.\n");
        }
        if let Some(review) = &self.review
            && let Ok(review) = review.text()
        {
            text += &format!("Review:\n{review}");
        }
        if let Some(kept) = &self.kept {
            text += &format!("The agent's files are kept in {}\n", escaped(kept));
        }
        match &self.patch {
            Some(patch) if self.is_applied => text += &format!("Applied {}\n", escaped(patch)),
            Some(patch) => text += &format!("To apply the patch: git apply {}\n", quoted(patch)),
            None => {}
        }
        text
    }
}

fn file_json(file: &ChangedFile) -> Value {
    json!({
        "path": escaped(&file.path),
        "from": file.from.as_ref().map(escaped),
        "status": file.status,
        "mode": file.mode,
        "runs_on_host": file.runs_on_host,
        "includes_setup": file.includes_setup,
        "binary": file.is_binary,
    })
}

fn file_line(file: &ChangedFile) -> String {
    let mut line = format!("  {:8}  ", file.status);
    if let Some(from) = &file.from {
        line += &format!("{} -> ", escaped(from));
    }
    line += &escaped(&file.path);
    if file.is_binary {
        line += "  (binary)";
    }
    if let Some(why) = file.runs_on_host {
        line += &format!("  ({why})");
    }
    if file.includes_setup {
        line += "  (it includes set-up's change)";
    }
    line + "\n"
}

fn files_text(files: &[ChangedFile]) -> String {
    if files.is_empty() {
        return "The agent changed nothing.\n".to_owned();
    }
    let mut text = String::new();
    let (risky, others): (Vec<_>, Vec<_>) =
        files.iter().partition(|file| file.runs_on_host.is_some());
    if !risky.is_empty() {
        text += "Read these first, since your machine may run them:\n";
        text.extend(risky.iter().copied().map(file_line));
    }
    if others.is_empty() {
        return text;
    }
    text += if risky.is_empty() {
        "Changes:\n"
    } else {
        "Other changes:\n"
    };
    // Every file with a note is listed, so that an agent cannot hide one among many plain files.
    let (noted, plain): (Vec<_>, Vec<_>) = others
        .into_iter()
        .partition(|file| file.is_binary || file.includes_setup);
    text.extend(noted.into_iter().map(file_line));
    text.extend(plain.iter().copied().take(MAX_LISTED).map(file_line));
    if plain.len() > MAX_LISTED {
        text += &format!(
            "  and {} more, which report.json lists\n",
            plain.len() - MAX_LISTED
        );
    }
    text
}
