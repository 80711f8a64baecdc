//! A request for approval, and its answer.

use std::fmt;

use ringfence_base::redact::Redactor;
use ringfence_base::text::{escaped, quoted};
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Kind {
    Write,
    GitCommit,
    Host,
    Command,
    FileChange,
    Input,
    FullAccess,
    Publish,
}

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
    pub kind: Kind,
    /// The path, host or command.
    pub subject: String,
    /// The call that is paused, or the change to a file.
    pub detail: Option<String>,
    pub rule: Option<String>,
    /// The agent's own words.
    pub justification: Option<String>,
    /// Those that are running, oldest first.
    pub commands: Vec<String>,
    pub workspace: String,
    pub cwd: String,
    pub scopes: Vec<Scope>,
    /// No model may answer it.
    pub for_person: bool,
}

pub fn sha256(text: &str) -> String {
    ringfence_base::text::hex(&Sha256::digest(text))
}

/// Escapes all but the line breaks.
pub(crate) fn by_line(text: &str) -> String {
    text.split('\n').map(escaped).collect::<Vec<_>>().join("\n")
}

/// A command as one would type it, escaped.
pub fn command_line(argv: &[String]) -> String {
    match argv {
        [shell, flag, script] if shell == "bash" && flag == "-c" => by_line(script),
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
            Kind::Write if self.subject.ends_with("/.git") => {
                format!(
                    "write to {}, with hooks and config still guarded",
                    self.subject
                )
            }
            Kind::Write => format!("write to {}", self.subject),
            Kind::GitCommit => {
                "commit to this repository, with hooks and config still guarded (--git commit)"
                    .to_owned()
            }
            Kind::Host => format!("connect to {}", self.subject),
            Kind::Publish => format!(
                "serve its port {0} on this machine's localhost:{0}",
                self.subject
            ),
            Kind::Command => "run this command".to_owned(),
            Kind::FileChange => format!("change {}", self.subject),
            Kind::Input => "type this into a running command".to_owned(),
            Kind::FullAccess => {
                "run this command with FULL ACCESS to your files and the network".to_owned()
            }
        }
    }

    pub(crate) fn cleaned(&self, clean: impl Fn(&str) -> String) -> Self {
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
    pub(crate) fn for_keeping(&self, redactor: &Redactor) -> Self {
        let mut kept = self.cleaned(|text| redactor.text(text));
        match self.kind {
            Kind::Input => kept.subject = format!("[{} bytes]", self.subject.len()),
            Kind::FileChange => kept.detail = None,
            _ => {}
        }
        kept
    }

    fn is_about_text(&self) -> bool {
        matches!(self.kind, Kind::Command | Kind::Input | Kind::FullAccess)
    }
}

/// Every line that a command or a model wrote is indented, so that none can pose as the question.
impl fmt::Display for Question {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const MAX_CONTEXT: usize = 300;
        let context = |text: &String| match text.replace('\n', " ") {
            text if text.len() > MAX_CONTEXT => {
                format!("{}...", &text[..text.floor_char_boundary(MAX_CONTEXT)])
            }
            text => text,
        };
        let is_paused = matches!(self.kind, Kind::Write | Kind::GitCommit | Kind::Host);
        let rows = [
            (
                "command",
                self.is_about_text().then(|| self.subject.clone()),
            ),
            (
                if is_paused { "paused" } else { "detail" },
                self.detail.clone(),
            ),
            (
                "running",
                self.commands.last().map(context).filter(|_| is_paused),
            ),
            ("in", Some(self.cwd.clone())),
            ("rule", self.rule.clone()),
            ("agent", self.justification.as_ref().map(context)),
        ];
        let mut lines = 0;
        writeln!(f, "Ringfence: allow the sandbox to {}?", self.headline())?;
        for (name, text) in rows {
            for (number, line) in text.iter().flat_map(|text| text.split('\n')).enumerate() {
                lines += 1 + line.len() / 80;
                writeln!(f, "{:>9} | {line}", if number == 0 { name } else { "" })?;
            }
        }
        // Its start may have scrolled out of sight.
        if lines > 15 {
            writeln!(
                f,
                "Read all {lines} lines above. Allow it to {}?",
                self.headline()
            )
        } else {
            Ok(())
        }
    }
}
