//! Judges a command, typed input or a change to a file before it starts.

use ringfence_base::digest::sha256;
use ringfence_base::lock;
use ringfence_base::text::escaped;
use ringfence_policy::PolicyVariant;
use ringfence_policy::approvals::{ApprovalPolicy, Category};
use ringfence_rules::{Decision, Judgement};
use serde_json::json;

use super::ApprovalManager;
use crate::question::{command_line, escape_lines};
use crate::{Question, QuestionKind, Refusal, Scope};

const SKILL_DIRECTORIES: [&str; 3] = [".agents/skills/", ".claude/skills/", ".codex/skills/"];
/// Nobody can be expected to read more, and to show less would hide something.
const MAX_COMMAND_SHOWN: usize = 64 << 10;
const MAX_CHANGE_SHOWN: usize = 2000;

/// Something that a user or an agent wants done in the sandbox.
#[derive(Clone, Copy)]
pub enum Call<'a> {
    Command(&'a [String]),
    /// A command that is to run outside the usual sandbox.
    FullAccess(&'a [String]),
    FileChange {
        path: &'a str,
        change: &'a str,
    },
    /// Text for a running command's standard input.
    Input(&'a str),
}

/// Why a command needs an approval.
struct Requirement {
    rule: String,
    /// No model may answer.
    for_person: bool,
}

impl ApprovalManager {
    /// Returns the question that [`Self::decide`] must get a yes to first, if there is one. It never blocks.
    pub fn screen(
        &self,
        call: Call<'_>,
        cwd: &str,
        justification: Option<&str>,
    ) -> Result<Option<Question>, Refusal> {
        let refusal = match self.question_for(call, cwd) {
            Ok(None) => return Ok(None),
            Ok(Some(question)) if question.subject.len() <= MAX_COMMAND_SHOWN => {
                return Ok(Some(Question {
                    cwd: escaped(cwd),
                    justification: justification.map(escaped),
                    ..question
                }));
            }
            Ok(Some(_)) => Refusal::TooLong {
                limit: MAX_COMMAND_SHOWN,
            },
            Err(refusal) => refusal,
        };
        if let Call::Command(argv) | Call::FullAccess(argv) = call {
            let entry = json!({ "command": command_line(argv), "why": refusal.to_string() });
            if let Err(error) = self.run.audit().record("refusal", entry) {
                return Err(Refusal::NotLogged {
                    cause: Some(refusal.into()),
                    error,
                });
            }
        }
        Err(refusal)
    }

    /// Asks a question from [`Self::screen`], unless the same call has been approved for the run.
    pub fn decide(
        &self,
        question: &Question,
        is_waiting: &dyn Fn() -> bool,
    ) -> Result<(), Refusal> {
        // An approval for the run covers every change to that file, whichever command is running.
        let call = Question {
            detail: None,
            commands: Vec::new(),
            ..question.clone()
        }
        .action_digest();
        let _asking = lock(&self.asking);
        if lock(&self.decisions).approved_calls.contains(&call) {
            return Ok(());
        }
        if self.ask(question, is_waiting)? == Scope::Run {
            lock(&self.decisions).approved_calls.push(call);
        }
        Ok(())
    }

    fn is_untrusted(&self) -> bool {
        self.settings().policy.value == ApprovalPolicy::Untrusted
    }

    fn question_for(&self, call: Call<'_>, cwd: &str) -> Result<Option<Question>, Refusal> {
        match call {
            Call::FullAccess(argv) if !self.run.policy().full_access => {
                self.question_for_command(argv, QuestionKind::FullAccess, cwd)
            }
            Call::Command(argv) | Call::FullAccess(argv) => {
                self.question_for_command(argv, QuestionKind::Command, cwd)
            }
            Call::Input(_) | Call::FileChange { .. } if !self.is_untrusted() => Ok(None),
            Call::Input(text) => Ok(Some(self.question(
                QuestionKind::Input,
                escape_lines(text),
                &[Scope::Once],
            ))),
            Call::FileChange { path, change } => Ok(Some(Question {
                detail: Some(excerpt(change)),
                ..self.question(
                    QuestionKind::FileChange,
                    escaped(path),
                    &[Scope::Once, Scope::Run],
                )
            })),
        }
    }

    fn question_for_command(
        &self,
        argv: &[String],
        kind: QuestionKind,
        cwd: &str,
    ) -> Result<Option<Question>, Refusal> {
        let requirement = self.apply_rules(argv)?;
        let scopes: &[Scope] = if kind == QuestionKind::FullAccess {
            self.check_may_ask(Category::Sandbox, None)?;
            self.run
                .sources()
                .policy(&[], PolicyVariant::FullAccess)
                .map_err(Refusal::NotGrantable)?;
            &[Scope::Once]
        } else if requirement.is_some() {
            &[Scope::Once, Scope::Run]
        } else {
            return Ok(None);
        };
        if involves_skill(argv, cwd) {
            self.check_may_ask(Category::Skill, None)?;
        }
        Ok(Some(Question {
            for_person: requirement
                .as_ref()
                .is_some_and(|requirement| requirement.for_person),
            rule: requirement.map(|requirement| requirement.rule),
            ..self.question(kind, command_line(argv), scopes)
        }))
    }

    /// `None` if neither a command rule nor the approval policy demands an approval.
    fn apply_rules(&self, argv: &[String]) -> Result<Option<Requirement>, Refusal> {
        let rules = self.run.rules();
        if !self.is_untrusted() && !rules.restricts() {
            return Ok(None);
        }
        match rules.judge(argv) {
            Judgement::Restricted {
                decision,
                why,
                origin,
                required,
                ..
            } => {
                let rule = format!("{why} ({origin})");
                if decision == Decision::Forbidden {
                    return Err(Refusal::Forbidden(rule));
                }
                // Only the administrator's requirements hold against `--yolo`.
                if self.settings().bypassed && !required {
                    return Ok(None);
                }
                self.check_may_ask(Category::Rule, Some(&rule))?;
                Ok(Some(Requirement {
                    rule,
                    for_person: decision == Decision::PromptUser,
                }))
            }
            Judgement::Unmatched if self.is_untrusted() => Ok(Some(Requirement {
                rule: "approval policy untrusted: it is not known to be harmless".to_owned(),
                for_person: false,
            })),
            Judgement::Unmatched | Judgement::Harmless => Ok(None),
        }
    }
}

fn involves_skill(argv: &[String], cwd: &str) -> bool {
    let directory = format!("{cwd}/");
    argv.iter()
        .chain([&directory])
        .any(|word| SKILL_DIRECTORIES.iter().any(|dir| word.contains(dir)))
}

/// The start of a change. A digest stands for the rest, so that a permitted retry cannot change that.
fn excerpt(change: &str) -> String {
    let shown = &change[..change.floor_char_boundary(MAX_CHANGE_SHOWN)];
    let mut text = escape_lines(shown);
    let rest = change.len() - shown.len();
    if rest > 0 {
        text.push_str(&format!(
            "\n[and {rest} more bytes; SHA-256 {}]",
            sha256(change)
        ));
    }
    text
}
