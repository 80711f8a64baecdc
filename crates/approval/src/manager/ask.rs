//! Puts one question to the user or to the reviewing model, and logs it with its answer.

use std::sync::atomic::Ordering;
use std::time::Instant;

use ringfence_base::lock;
use ringfence_policy::approvals::Reviewer;
use serde::Serialize;
use serde_json::{Value, json};

use super::{ApprovalManager, PendingQuestion, RECHECK};
use crate::inbox::ItemKind;
use crate::{Answer, Question, Refusal, Scope};

/// Where an answer came from, as the audit log names it.
#[derive(Clone, Copy, Serialize)]
#[serde(rename_all = "kebab-case")]
enum AnsweredBy {
    Terminal,
    /// An MCP client.
    Client,
    /// `ringfence approve`.
    Approve,
    AutoReview,
    Breaker,
    Nobody,
}

struct Resolution {
    by: AnsweredBy,
    result: Result<Scope, Refusal>,
    /// The reviewing model's reason for a yes.
    rationale: Option<String>,
}

impl Resolution {
    fn refused(by: AnsweredBy, refusal: Refusal) -> Self {
        Self {
            by,
            result: Err(refusal),
            rationale: None,
        }
    }
}

impl ApprovalManager {
    /// The caller holds `asking`. What cannot be logged is not approved.
    pub(super) fn ask(
        &self,
        question: &Question,
        is_waiting: &dyn Fn() -> bool,
    ) -> Result<Scope, Refusal> {
        if lock(&self.decisions).is_full() {
            return Err(Refusal::TooManyQuestions);
        }
        let logged = question.for_storage(&self.run.audit().redactor);
        self.log(
            "question",
            json!({
                "id": logged.id, "kind": logged.kind, "subject": logged.subject, "detail": logged.detail,
                "rule": logged.rule, "justification": logged.justification,
            }),
        )?;

        let for_person = question.for_person || self.settings().reviewer.value == Reviewer::User;
        *lock(&self.pending) = Some(PendingQuestion {
            question: Question {
                for_person,
                ..question.clone()
            },
            client_answer: None,
        });
        let resolution = match self.check_breaker() {
            Err(refusal) => Resolution::refused(AnsweredBy::Breaker, refusal),
            Ok(()) if for_person => self.ask_user(question, is_waiting),
            Ok(()) => self.ask_model(question),
        };
        *lock(&self.pending) = None;

        let Resolution {
            by,
            result,
            rationale,
        } = resolution;
        let why = match &result {
            Ok(_) => rationale,
            Err(refusal) => Some(refusal.to_string()),
        };
        self.log(
            "answer",
            json!({
                "id": logged.id, "kind": logged.kind, "subject": logged.subject, "allowed": result.is_ok(),
                "scope": result.as_ref().ok(), "by": by, "why": why,
            }),
        )?;
        result
    }

    fn log(&self, event: &str, fields: Value) -> Result<(), Refusal> {
        self.run
            .audit()
            .record(event, fields)
            .map_err(|error| Refusal::NotLogged { cause: None, error })
    }

    fn ask_model(&self, question: &Question) -> Resolution {
        let Some(reviewer) = &self.auto_reviewer else {
            return Resolution::refused(AnsweredBy::Nobody, Refusal::NoReviewer);
        };
        // The model gets the shortest scope that is of use. For a path or a host under `run`, "once" would be a
        // single system call, and the run is only the one command anyway.
        let is_about_resource = question.scopes.contains(&Scope::Project);
        let is_once = question.scopes.contains(&Scope::Once)
            && (self.runs_many_commands || !is_about_resource);
        match reviewer.review(question, &self.inbox, &self.run.audit().redactor) {
            Ok(verdict) => Resolution {
                by: AnsweredBy::AutoReview,
                result: Ok(if is_once { Scope::Once } else { Scope::Run }),
                rationale: Some(verdict.rationale),
            },
            Err(refusal) => Resolution::refused(AnsweredBy::AutoReview, refusal),
        }
    }

    /// The user can answer on the terminal, through an MCP client or with `ringfence approve`. The first counts.
    fn ask_user(&self, question: &Question, is_waiting: &dyn Fn() -> bool) -> Resolution {
        if self.silenced.load(Ordering::SeqCst) {
            return Resolution::refused(AnsweredBy::Nobody, Refusal::Silenced);
        }
        let redacted = question.map_text(|text| self.run.audit().redactor.known(text));
        let posted = self.inbox.post(
            &question.id,
            ItemKind::Question {
                question: redacted,
                answer: None,
            },
        );
        let timeout = self.settings().timeout;
        let start = Instant::now();
        let is_settled = || {
            self.answer_off_terminal(question).is_some()
                || start.elapsed() >= timeout
                || !is_waiting()
        };

        let typed = self
            .prompter
            .as_ref()
            .and_then(|prompter| prompter(question, &is_settled));
        let mut answer = match (typed, posted) {
            (Some(answer), _) => Some((AnsweredBy::Terminal, answer)),
            // Otherwise the command would wait for a `ringfence approve` that cannot see the question.
            (None, Err(error)) => {
                return Resolution::refused(AnsweredBy::Nobody, Refusal::NotShown(error));
            }
            (None, Ok(())) => {
                while !is_settled() {
                    std::thread::sleep(RECHECK);
                }
                self.answer_off_terminal(question)
            }
        };
        // An answer may have come at the last moment, and `ringfence approve` has told its user that it counts.
        if let Some(ItemKind::Question {
            answer: Some(late), ..
        }) = self.inbox.withdraw(&question.id)
        {
            answer.get_or_insert((AnsweredBy::Approve, late));
        }

        match answer {
            Some((by, Answer::Allow(scope))) if question.scopes.contains(&scope) => Resolution {
                by,
                result: Ok(scope),
                rationale: None,
            },
            Some((by, answer)) => {
                self.silenced
                    .store(answer == Answer::DenyAll, Ordering::SeqCst);
                Resolution::refused(by, Refusal::DeniedByUser)
            }
            None if is_waiting() => {
                Resolution::refused(AnsweredBy::Nobody, Refusal::TimedOut(timeout))
            }
            None => Resolution::refused(AnsweredBy::Nobody, Refusal::CommandEnded),
        }
    }

    fn answer_off_terminal(&self, question: &Question) -> Option<(AnsweredBy, Answer)> {
        if let Some(pending) = &*lock(&self.pending)
            && let Some(answer) = pending.client_answer
        {
            return Some((AnsweredBy::Client, answer));
        }
        match self.inbox.get(&question.id) {
            Some(ItemKind::Question {
                answer: Some(answer),
                ..
            }) => Some((AnsweredBy::Approve, answer)),
            _ => None,
        }
    }
}
