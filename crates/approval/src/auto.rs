//! Puts a question to the reviewing model, and keeps count of its denials.

use std::sync::Mutex;
use std::time::Duration;

use ringfence_base::random::short_id;
use ringfence_base::text::escaped;
use ringfence_base::{Error, lock};
use ringfence_policy::approvals;
use ringfence_reviewer::{Api, Breaker, Case, Reviewer, Settings, Speaker, Transcript, Verdict};
use serde_json::json;

use crate::RunContext;
use crate::inbox::{Inbox, Matter};
use crate::question::Question;

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(90);
const NO_WORKAROUND: &str = "Do not try to reach the same end another way. Go on without it, or stop and tell the user, who can permit one retry with";

/// Runs one shell command in a read-only sandbox, and returns its output.
pub type Checker = Box<dyn Fn(&str) -> String + Send + Sync>;

pub struct Auto {
    reviewer: Reviewer,
    checker: Checker,
    transcript: Mutex<Transcript>,
    /// With the id of its entry in the inbox, once it has tripped.
    breaker: Mutex<(Breaker, Option<String>)>,
}

/// The configured reviewer. `roots` are the certificates to trust.
pub fn reviewer(setup: &RunContext, roots: Vec<Vec<u8>>) -> Result<Reviewer, Error> {
    let (settings, origin) = (
        &setup.policy.approvals.auto_review,
        &setup.policy.approvals.reviewer.origin,
    );
    let model = settings
        .model
        .clone()
        .or(settings.harness.map(|_| String::new()))
        .ok_or_else(|| {
            let help = "set `model` or `harness` in the table `[auto_review]`";
            Error::new("auto-review needs a model")
                .at(origin)
                .help(help)
        })?;
    let harness = settings.harness;
    let key = |name: &str| {
        let value = setup
            .sources
            .context
            .variable(name.as_ref())
            .map(|value| value.to_string_lossy().as_ref().into());
        value.ok_or_else(|| {
            Error::new(format!(
                "auto-review needs the variable `{}`",
                escaped(name)
            ))
            .at(origin)
        })
    };
    let settings = Settings {
        api: match settings.api {
            None | Some(approvals::Api::Responses) => Api::Responses,
            Some(approvals::Api::Chat) => Api::Chat,
            Some(approvals::Api::Messages) => Api::Messages,
        },
        base_url: settings.base_url().to_owned(),
        model,
        key: settings
            .key_variable()
            .filter(|_| harness.is_none())
            .map(key)
            .transpose()?,
        timeout: settings.timeout.unwrap_or(DEFAULT_TIMEOUT),
        policy: settings.policy.clone(),
        extra_policy: settings.extra_policy.clone(),
        roots,
    };
    let redactor = setup.audit.redactor.clone();
    match harness {
        Some(_) => Reviewer::through(crate::consult::through_harness(setup), settings, redactor),
        None => Reviewer::new(settings, redactor),
    }
}

impl Auto {
    pub fn new(reviewer: Reviewer, checker: Checker) -> Self {
        Self {
            reviewer,
            checker,
            transcript: Mutex::default(),
            breaker: Mutex::default(),
        }
    }

    pub fn note(&self, speaker: Speaker, text: &str) {
        lock(&self.transcript).push(speaker, text);
    }

    pub fn is_tripped(&self) -> bool {
        lock(&self.breaker).1.is_some()
    }

    pub fn reset_breaker(&self, inbox: &Inbox) {
        std::mem::take(&mut *lock(&self.breaker))
            .1
            .iter()
            .for_each(|id| _ = inbox.withdraw(id));
    }

    /// Fails while the breaker is tripped and nobody has reset it.
    pub fn check_breaker(&self, inbox: &Inbox) -> Result<(), String> {
        let breaker = &mut *lock(&self.breaker);
        let Some(id) = &breaker.1 else { return Ok(()) };
        if !matches!(inbox.look_at(id), Some(Matter::Breaker { reset: true, .. })) {
            return Err(format!(
                "the reviewer has denied too many requests, so all are refused. Stop, and tell the user, who can resume with `ringfence approve {id}`"
            ));
        }
        inbox.withdraw(id);
        *breaker = Default::default();
        Ok(())
    }

    /// `digest` stands for exactly this action.
    pub fn review(
        &self,
        setup: &RunContext,
        inbox: &Inbox,
        question: &Question,
        digest: &str,
    ) -> Result<Verdict, String> {
        let action = json!({
            "kind": question.kind, "subject": question.subject, "detail": question.detail,
            "workspace": question.workspace, "cwd": question.cwd, "commands": question.commands,
            "justification": question.justification, "rule": question.rule,
        });
        let transcript = lock(&self.transcript).clone();
        let case = Case {
            transcript: &transcript,
            action: &action,
            overridden: inbox.take_retry(digest),
        };
        let verdict = self
            .reviewer
            .review(&case, &self.checker)
            .map_err(|why| format!("the review failed: {why}"))?;
        let breaker = &mut *lock(&self.breaker);
        breaker.0.note(!verdict.allow);
        if verdict.allow {
            return Ok(verdict);
        }
        let stored = question.for_keeping(&setup.audit.redactor);
        let denial = Matter::Denial {
            question: stored,
            rationale: verdict.rationale.clone(),
            action: digest.into(),
            retry: false,
        };
        let mut posted = inbox.post(&question.id, denial);
        let mut refusal = format!(
            "the reviewer denied it: {} {NO_WORKAROUND} `ringfence approve {}`",
            verdict.rationale, question.id
        );
        if breaker.0.is_tripped() {
            let id = breaker.1.insert(short_id());
            posted = posted.and(inbox.post(
                id,
                Matter::Breaker {
                    workspace: question.workspace.clone(),
                    reset: false,
                },
            ));
            refusal.push_str(
                ". That was one denial too many: every further request is refused, so stop now",
            );
        }
        refusal.extend(posted.err().map(|error| {
            format!(
                ". `ringfence approve` will not find it: {}",
                error.message()
            )
        }));
        Err(refusal)
    }
}
