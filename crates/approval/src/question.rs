//! A request for approval, and its answer.

use std::fmt;

use ringfence_base::digest::sha256;
use ringfence_base::redact::Redactor;
use ringfence_base::text::{escaped, quoted};
use serde::{Deserialize, Serialize};
use serde_json::json;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum QuestionKind {
    Write,
    GitCommit,
    Host,
    Command,
    FileChange,
    Input,
    FullAccess,
    Publish,
}

/// How long a yes holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Scope {
    Once,
    Run,
    Project,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Answer {
    Allow(Scope),
    Deny,
    /// No, and no to every further question of this run.
    DenyAll,
}

/// All text is escaped, line by line.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Question {
    pub id: String,
    pub kind: QuestionKind,
    /// The path, host or command.
    pub subject: String,
    /// The call that is paused, or the change to a file.
    pub detail: Option<String>,
    /// The rule that makes an approval necessary.
    pub rule: Option<String>,
    /// The agent's own words.
    pub justification: Option<String>,
    /// The commands that are running, oldest first.
    pub commands: Vec<String>,
    pub workspace: String,
    pub cwd: String,
    /// The scopes on offer, shortest first.
    pub scopes: Vec<Scope>,
    /// No model may answer it.
    pub for_person: bool,
}

/// Escapes all but the line breaks.
pub(crate) fn escape_lines(text: &str) -> String {
    text.split('\n').map(escaped).collect::<Vec<_>>().join("\n")
}

/// A command as one would type it, escaped.
pub fn command_line(argv: &[String]) -> String {
    match argv {
        [shell, flag, script] if shell == "bash" && flag == "-c" => escape_lines(script),
        _ => argv.iter().map(quoted).collect::<Vec<_>>().join(" "),
    }
}

impl Scope {
    pub fn name(self) -> &'static str {
        match self {
            Self::Once => "once",
            Self::Run => "run",
            Self::Project => "project",
        }
    }

    pub fn phrase(self) -> &'static str {
        match self {
            Self::Once => "once",
            Self::Run => "for this run",
            Self::Project => "for this project",
        }
    }
}

impl Question {
    /// What a yes would allow.
    pub fn headline(&self) -> String {
        match self.kind {
            QuestionKind::Write if self.subject.ends_with("/.git") => {
                format!(
                    "write to {}, with hooks and config still guarded",
                    self.subject
                )
            }
            QuestionKind::Write => format!("write to {}", self.subject),
            QuestionKind::GitCommit => {
                "commit to this repository, with hooks and config still guarded (--git commit)"
                    .to_owned()
            }
            QuestionKind::Host => format!("connect to {}", self.subject),
            QuestionKind::Publish => format!(
                "serve its port {0} on this machine's localhost:{0}",
                self.subject
            ),
            QuestionKind::Command => "run this command".to_owned(),
            QuestionKind::FileChange => format!("change {}", self.subject),
            QuestionKind::Input => "type this into a running command".to_owned(),
            QuestionKind::FullAccess => {
                "run this command with FULL ACCESS to your files and the network".to_owned()
            }
        }
    }

    pub(crate) fn map_text(&self, clean: impl Fn(&str) -> String) -> Self {
        Self {
            subject: clean(&self.subject),
            detail: self.detail.as_deref().map(&clean),
            rule: self.rule.as_deref().map(&clean),
            justification: self.justification.as_deref().map(&clean),
            commands: self.commands.iter().map(|command| clean(command)).collect(),
            ..self.clone()
        }
    }

    /// Without secrets, a file's content, or typed input, which may be a password.
    pub(crate) fn for_storage(&self, redactor: &Redactor) -> Self {
        let mut kept = self.map_text(|text| redactor.text(text));
        match self.kind {
            QuestionKind::Input => kept.subject = format!("[{} bytes]", self.subject.len()),
            QuestionKind::FileChange => kept.detail = None,
            _ => {}
        }
        kept
    }

    /// Stands for exactly this action, of exactly this command. A permitted retry is bound to it.
    pub(crate) fn action_digest(&self) -> String {
        let running_command = match self.kind {
            QuestionKind::Command | QuestionKind::FullAccess => None,
            _ => self.commands.last(),
        };
        let change = match self.kind {
            QuestionKind::FileChange => self.detail.as_ref(),
            _ => None,
        };
        let action = json!([
            self.workspace,
            self.cwd,
            self.kind,
            self.subject,
            running_command,
            change
        ]);
        sha256(action.to_string())
    }

    /// The label and the text of each row below the headline.
    fn rows(&self) -> Vec<(&'static str, String)> {
        use QuestionKind::{Command, FullAccess, GitCommit, Host, Input, Write};
        let is_paused = matches!(self.kind, Write | GitCommit | Host);
        let mut rows = Vec::new();
        if matches!(self.kind, Command | Input | FullAccess) {
            rows.push(("command", self.subject.clone()));
        }
        if let Some(detail) = &self.detail {
            rows.push((if is_paused { "paused" } else { "detail" }, detail.clone()));
        }
        if is_paused && let Some(command) = self.commands.last() {
            rows.push(("running", on_one_line(command)));
        }
        rows.push(("in", self.cwd.clone()));
        if let Some(rule) = &self.rule {
            rows.push(("rule", rule.clone()));
        }
        if let Some(justification) = &self.justification {
            rows.push(("agent", on_one_line(justification)));
        }
        rows
    }
}

/// The start of a text that only gives context, and is not what the question is about.
fn on_one_line(text: &str) -> String {
    const MAX_BYTES: usize = 300;
    let mut line = text.replace('\n', " ");
    if line.len() > MAX_BYTES {
        line.truncate(line.floor_char_boundary(MAX_BYTES));
        line.push_str("...");
    }
    line
}

/// Every line that a command or a model wrote is indented, so that none can pose as the question.
impl fmt::Display for Question {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const SCREEN_COLUMNS: usize = 80;
        const MAX_LINES_IN_SIGHT: usize = 15;
        writeln!(f, "Ringfence: allow the sandbox to {}?", self.headline())?;
        let mut lines = 0;
        for (mut label, text) in self.rows() {
            for line in text.split('\n') {
                writeln!(f, "{label:>9} | {line}")?;
                label = "";
                lines += 1 + line.len() / SCREEN_COLUMNS;
            }
        }
        // The headline may have scrolled out of sight.
        if lines > MAX_LINES_IN_SIGHT {
            writeln!(
                f,
                "Read all {lines} lines above. Allow it to {}?",
                self.headline()
            )?;
        }
        Ok(())
    }
}
