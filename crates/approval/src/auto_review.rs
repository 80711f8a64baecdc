//! Puts a question to the reviewing model, and trips a circuit breaker when it has denied too many.

use std::sync::Mutex;
use std::time::Duration;

use ringfence_base::random::short_id;
use ringfence_base::redact::Redactor;
use ringfence_base::text::escaped;
use ringfence_base::{Error, lock};
use ringfence_policy::approvals;
use ringfence_reviewer::{
    Api, AskHarness, Breaker, Case, Reviewer, Settings, Speaker, Transcript, Verdict,
};
use serde_json::json;

use crate::inbox::{Inbox, ItemKind};
use crate::{ApprovalInputs, Question, Refusal};

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(90);

/// Runs one shell command in a read-only sandbox, and returns its output.
pub type Checker = Box<dyn Fn(&str) -> String + Send + Sync>;

/// The reviewing model, with what it has seen and decided in this run.
pub struct AutoReviewer {
    reviewer: Reviewer,
    checker: Checker,
    transcript: Mutex<Transcript>,
    breaker: Mutex<BreakerState>,
}

#[derive(Default)]
struct BreakerState {
    counter: Breaker,
    /// The id of its item in the inbox, once it has tripped.
    tripped_as: Option<String>,
}

/// The configured reviewer. `roots` are the certificates to trust. `consult` reaches the harness, and is
/// required if the configuration names one.
pub fn reviewer(
    run: &dyn ApprovalInputs,
    roots: Vec<Vec<u8>>,
    consult: Option<AskHarness>,
) -> Result<Reviewer, Error> {
    let config = &run.policy().approvals.auto_review;
    let origin = &run.policy().approvals.reviewer.origin;
    let uses_harness = config.harness.is_some();
    let model = match &config.model {
        Some(model) => model.clone(),
        None if uses_harness => String::new(),
        None => {
            return Err(Error::new("auto-review needs a model")
                .at(origin)
                .help("set `model` or `harness` in the table `[auto_review]`"));
        }
    };
    let mut key = None;
    if !uses_harness && let Some(name) = config.key_variable() {
        let Some(value) = run.sources().context.variable(name.as_ref()) else {
            return Err(Error::new(format!(
                "auto-review needs the variable `{}`",
                escaped(name)
            ))
            .at(origin));
        };
        key = Some(value.to_string_lossy().as_ref().into());
    }
    let settings = Settings {
        api: match config.api {
            None | Some(approvals::Api::Responses) => Api::Responses,
            Some(approvals::Api::Chat) => Api::Chat,
            Some(approvals::Api::Messages) => Api::Messages,
        },
        base_url: config.base_url().to_owned(),
        model,
        key,
        timeout: config.timeout.unwrap_or(DEFAULT_TIMEOUT),
        policy: config.policy.clone(),
        extra_policy: config.extra_policy.clone(),
        roots,
    };
    let redactor = run.audit().redactor.clone();
    if !uses_harness {
        return Reviewer::new(settings, redactor);
    }
    match consult {
        Some(consult) => Reviewer::through(consult, settings, redactor),
        None => Err(Error::new("auto-review cannot reach its harness").at(origin)),
    }
}

impl AutoReviewer {
    pub fn new(reviewer: Reviewer, checker: Checker) -> Self {
        Self {
            reviewer,
            checker,
            transcript: Mutex::default(),
            breaker: Mutex::default(),
        }
    }

    pub(crate) fn add_to_transcript(&self, speaker: Speaker, text: &str) {
        lock(&self.transcript).push(speaker, text);
    }

    pub(crate) fn reset_breaker(&self, inbox: &Inbox) {
        let previous = std::mem::take(&mut *lock(&self.breaker));
        if let Some(id) = previous.tripped_as {
            inbox.withdraw(&id);
        }
    }

    /// Fails while the breaker is tripped and nobody has reset it with `ringfence approve`.
    pub(crate) fn check_breaker(&self, inbox: &Inbox) -> Result<(), Refusal> {
        let breaker = &mut *lock(&self.breaker);
        let Some(id) = &breaker.tripped_as else {
            return Ok(());
        };
        if !matches!(inbox.get(id), Some(ItemKind::Breaker { reset: true, .. })) {
            return Err(Refusal::BreakerTripped { id: id.clone() });
        }
        inbox.withdraw(id);
        *breaker = BreakerState::default();
        Ok(())
    }

    /// Returns the verdict only if it allows. A denial goes into the inbox, where the user can permit a retry.
    pub(crate) fn review(
        &self,
        question: &Question,
        inbox: &Inbox,
        redactor: &Redactor,
    ) -> Result<Verdict, Refusal> {
        let digest = question.action_digest();
        let action = json!({
            "kind": question.kind, "subject": question.subject, "detail": question.detail,
            "workspace": question.workspace, "cwd": question.cwd, "commands": question.commands,
            "justification": question.justification, "rule": question.rule,
        });
        let transcript = lock(&self.transcript).clone();
        let case = Case {
            transcript: &transcript,
            action: &action,
            overridden: inbox.take_retry(&digest),
        };
        let verdict = self
            .reviewer
            .review(&case, &self.checker)
            .map_err(|why| Refusal::ReviewFailed(why.to_string()))?;
        let breaker = &mut *lock(&self.breaker);
        breaker.counter.note(!verdict.allow);
        if verdict.allow {
            return Ok(verdict);
        }
        let denial = ItemKind::Denial {
            question: question.for_storage(redactor),
            rationale: verdict.rationale.clone(),
            action: digest,
            retry: false,
        };
        let mut posted = inbox.post(&question.id, denial);
        let tripped_breaker = breaker.counter.is_tripped();
        if tripped_breaker {
            let id = breaker.tripped_as.insert(short_id());
            let item = ItemKind::Breaker {
                workspace: question.workspace.clone(),
                reset: false,
            };
            posted = posted.and(inbox.post(id, item));
        }
        Err(Refusal::DeniedByReviewer {
            rationale: verdict.rationale,
            id: question.id.clone(),
            tripped_breaker,
            inbox_error: posted.err().map(Box::new),
        })
    }
}
