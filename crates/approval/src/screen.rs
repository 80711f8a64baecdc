//! Judges a command, or a change to a file, before it starts.

use ringfence_base::Origin;
use ringfence_base::text::escaped;
use ringfence_policy::Shape;
use ringfence_policy::approvals::{ApprovalPolicy, Category};
use ringfence_rules::{Decision, Judgement};
use serde_json::json;

use crate::desk::ApprovalManager;
use crate::question::{Kind, Question, Scope, by_line, command_line, sha256};

const SKILL_DIRECTORIES: [&str; 3] = [".agents/skills/", ".claude/skills/", ".codex/skills/"];
/// Nobody can be expected to read more, and to show less would hide something.
const MAX_COMMAND_SHOWN: usize = 64 << 10;
const MAX_CHANGE_SHOWN: usize = 2000;

#[derive(Clone, Copy)]
pub enum Call<'a> {
    Command(&'a [String]),
    FullAccess(&'a [String]),
    FileChange { path: &'a str, change: &'a str },
    Input(&'a str),
}

impl ApprovalManager {
    /// The question that must be answered first, if any; or why the call is refused.
    pub fn screen(
        &self,
        call: Call<'_>,
        cwd: &str,
        justification: Option<&str>,
    ) -> Result<Option<Question>, String> {
        let untrusted = self.approvals().policy.value == ApprovalPolicy::Untrusted;
        let question = match call {
            Call::Command(argv) => self.screen_command(argv, Kind::Command, cwd),
            Call::FullAccess(argv) if self.setup.policy.full_access => {
                self.screen_command(argv, Kind::Command, cwd)
            }
            Call::FullAccess(argv) => self.screen_command(argv, Kind::FullAccess, cwd),
            Call::Input(text) => {
                Ok(untrusted.then(|| self.question(Kind::Input, by_line(text), &[Scope::Once])))
            }
            Call::FileChange { path, change } => Ok(untrusted.then(|| {
                let shown = &change[..change.floor_char_boundary(MAX_CHANGE_SHOWN)];
                let rest = change.len() - shown.len();
                let detail = by_line(shown)
                    + &if rest > 0 {
                        format!("\n[and {rest} more bytes; SHA-256 {}]", sha256(change))
                    } else {
                        String::new()
                    };
                Question {
                    detail: Some(detail),
                    ..self.question(Kind::FileChange, escaped(path), &[Scope::Once, Scope::Run])
                }
            })),
        };
        let question = question.and_then(|question| match question {
            Some(question) if question.subject.len() > MAX_COMMAND_SHOWN => Err(format!(
                "it needs an approval, but is longer than the {MAX_COMMAND_SHOWN} bytes that can be shown"
            )),
            question => Ok(question),
        });
        if let (Err(why), Call::Command(argv) | Call::FullAccess(argv)) = (&question, call) {
            let logged = self.setup.audit.record(
                "refusal",
                json!({ "command": command_line(argv), "why": why }),
            );
            logged.map_err(|error| format!("{why}; {}", error.message()))?;
        }
        let complete = |question| Question {
            cwd: escaped(cwd),
            justification: justification.map(escaped),
            ..question
        };
        Ok(question?.map(complete))
    }

    fn screen_command(
        &self,
        argv: &[String],
        kind: Kind,
        cwd: &str,
    ) -> Result<Option<Question>, String> {
        let (approvals, rules) = (self.approvals(), &self.setup.rules);
        let untrusted = approvals.policy.value == ApprovalPolicy::Untrusted;
        let judgement = if untrusted || rules.restricts() {
            rules.judge(argv)
        } else {
            Judgement::Unmatched
        };
        let by_rule = |why: &str, origin: &Origin| format!("{why} ({origin})");
        let (rule, for_person) = match judgement {
            Judgement::Restricted {
                decision: Decision::Forbidden,
                why,
                origin,
                ..
            } => {
                return Err(by_rule(&why, &origin));
            }
            Judgement::Restricted {
                required: false, ..
            } if approvals.bypassed => (None, false),
            Judgement::Restricted {
                decision,
                why,
                origin,
                ..
            } => {
                self.check_asking(Category::Rule)
                    .map_err(|refusal| format!("{}, but {refusal}", by_rule(&why, &origin)))?;
                (
                    Some(by_rule(&why, &origin)),
                    decision == Decision::PromptUser,
                )
            }
            Judgement::Unmatched if untrusted => (
                Some("approval policy untrusted: it is not known to be harmless".to_owned()),
                false,
            ),
            Judgement::Unmatched | Judgement::Harmless => (None, false),
        };
        if kind == Kind::FullAccess {
            self.check_asking(Category::Sandbox)?;
            self.setup
                .policy_with(&[], Shape::FullAccess)
                .map_err(|error| error.message().to_owned())?;
        } else if rule.is_none() {
            return Ok(None);
        }
        let directory = format!("{cwd}/");
        if argv
            .iter()
            .chain([&directory])
            .any(|word| SKILL_DIRECTORIES.iter().any(|dir| word.contains(dir)))
        {
            self.check_asking(Category::Skill)?;
        }
        let scopes: &[_] = if kind == Kind::FullAccess {
            &[Scope::Once]
        } else {
            &[Scope::Once, Scope::Run]
        };
        Ok(Some(Question {
            rule,
            for_person,
            ..self.question(kind, command_line(argv), scopes)
        }))
    }
}
