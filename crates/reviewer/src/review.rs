//! One review: ask, run the checks that the model wants, and stop at a verdict or a limit.

use std::time::{Duration, Instant};

use ringfence_base::Error;
use ringfence_base::redact::Redactor;
use ringfence_base::text::escaped;
use secrecy::{ExposeSecret, SecretString};
use serde::Serialize;
use serde_json::Value;

use crate::answer::{self, Answer};
use crate::api::Conversation;
use crate::clip::clipped;
use crate::endpoint::Endpoint;
use crate::http::{Client, Failure};
use crate::prompt::{self, Prompt};
use crate::{Api, Transcript};

const MAX_CHECKS: usize = 4;
const MAX_INVALID_ANSWERS: usize = 3;
const MAX_POLICY: usize = 256 << 10;
const MAX_TIMEOUT: Duration = Duration::from_secs(24 * 60 * 60);
const MAX_RATIONALE: usize = 2000;
const MAX_PROVIDER_MESSAGE: usize = 400;

/// Puts instructions, a prompt and the answer's schema to a model through a harness, within a time.
pub type Consult =
    Box<dyn Fn(&str, &str, &Value, Duration) -> Result<String, String> + Send + Sync>;

enum Route {
    Api(Client),
    Harness(Consult),
}

pub struct Settings {
    pub api: Api,
    /// Such as `https://example.com/v1`.
    pub base_url: String,
    pub model: String,
    pub key: Option<SecretString>,
    /// For the whole review, with its retries and checks.
    pub timeout: Duration,
    /// Replaces the organisation-specific part of the policy.
    pub policy: Option<String>,
    /// Is appended to that part.
    pub extra_policy: Option<String>,
    /// The DER certificates to trust.
    pub roots: Vec<Vec<u8>>,
}

pub struct Case<'a> {
    pub transcript: &'a Transcript,
    pub action: &'a Value,
    /// The user saw an earlier denial of exactly this action, and approved one retry.
    pub overridden: bool,
}

#[derive(Clone, Debug, Serialize)]
pub struct Verdict {
    pub allow: bool,
    pub risk_level: String,
    pub user_authorization: String,
    /// Bounded, redacted and escaped.
    pub rationale: String,
}

pub struct Reviewer {
    api: Api,
    model: String,
    key: Option<SecretString>,
    timeout: Duration,
    policy: String,
    route: Route,
    redactor: Redactor,
}

impl Reviewer {
    pub fn new(settings: Settings, redactor: Redactor) -> Result<Self, Error> {
        if settings.model.trim().is_empty() || settings.model.len() > 1024 {
            return Err(Error::new("the reviewer's `model` is empty or over 1 KiB"));
        }
        let client = Client::new(Endpoint::new(&settings)?, &settings.roots);
        Self::with(Route::Api(client), settings, redactor)
    }

    /// Of `settings`, only the time-out and the policy count.
    pub fn through(
        consult: Consult,
        settings: Settings,
        redactor: Redactor,
    ) -> Result<Self, Error> {
        Self::with(Route::Harness(consult), settings, redactor)
    }

    fn with(route: Route, settings: Settings, redactor: Redactor) -> Result<Self, Error> {
        let Settings {
            api,
            model,
            key,
            timeout,
            policy,
            extra_policy,
            ..
        } = settings;
        if timeout.is_zero() || timeout > MAX_TIMEOUT {
            return Err(Error::new(
                "the reviewer's `timeout` must be more than zero and at most a day",
            ));
        }
        let policy = prompt::policy(policy.as_deref(), extra_policy.as_deref());
        if policy.len() > MAX_POLICY {
            return Err(Error::new("the reviewer's policy is over 256 KiB"));
        }
        Ok(Self {
            api,
            model,
            key,
            timeout,
            policy,
            route,
            redactor,
        })
    }

    /// `check` runs one shell command in a read-only sandbox and returns its output. It is not
    /// interrupted, so it needs a time limit of its own.
    ///
    /// An error is one escaped sentence, and the caller must deny.
    pub fn review(
        &self,
        case: &Case<'_>,
        check: &dyn Fn(&str) -> String,
    ) -> Result<Verdict, String> {
        let deadline = Instant::now() + self.timeout;
        let redact = |text: &str| self.redacted(text);
        let prompt = Prompt::new(&redact)?;
        let instructions = prompt.instructions(&self.policy);
        let mut conversation = Conversation {
            instructions,
            turns: vec![prompt.opening(case)?],
            with_schema: true,
        };
        let (mut checks_left, mut invalid) = (MAX_CHECKS, 0);
        loop {
            let reply = match &self.route {
                Route::Api(client) => {
                    let reply = self.ask(client, &mut conversation, deadline);
                    self.api
                        .text(&reply.map_err(|failure| self.explain(failure))?)
                }
                Route::Harness(consult) => {
                    let left = deadline.saturating_duration_since(Instant::now());
                    let reply = consult(
                        &conversation.instructions,
                        &conversation.flattened(),
                        &answer::schema(),
                        left,
                    );
                    Ok(reply.map_err(|why| self.shown(&why, MAX_PROVIDER_MESSAGE))?)
                }
            };
            let problem = match reply.and_then(|text| answer::parse(&text)) {
                Ok(Answer::Decision {
                    allow,
                    risk,
                    authorization,
                    rationale,
                }) => {
                    return Ok(Verdict {
                        allow,
                        risk_level: risk.into(),
                        user_authorization: authorization.into(),
                        rationale: self.shown(&rationale, MAX_RATIONALE),
                    });
                }
                Ok(Answer::Check { command }) if checks_left > 0 => {
                    checks_left -= 1;
                    let output = prompt.check_output(&check(&command), checks_left);
                    let asked = serde_json::json!({"outcome": "check", "command": command});
                    conversation.turns.extend([asked.to_string(), output]);
                    continue;
                }
                Ok(Answer::Check { .. }) => "no checks are left",
                Err(problem) => problem,
            };
            invalid += 1;
            if invalid == MAX_INVALID_ANSWERS {
                return Err(format!(
                    "the reviewer gave {invalid} invalid answers (the last: {problem})"
                ));
            }
            // The answer is not sent back: it may repeat untrusted text, which would then be outside a fence.
            let correction =
                format!("That answer is invalid: {problem}. Answer with one JSON object alone.");
            conversation
                .turns
                .extend(["(an invalid answer)".into(), correction]);
        }
    }

    fn ask(
        &self,
        client: &Client,
        conversation: &mut Conversation,
        deadline: Instant,
    ) -> Result<Value, Failure> {
        match client.post(&self.api.request(&self.model, conversation), deadline) {
            Err(Failure::Status(status, message))
                if conversation.with_schema && self.api.rejects_schema(status, &message) =>
            {
                conversation.with_schema = false;
                self.ask(client, conversation, deadline)
            }
            _ if Instant::now() >= deadline => Err(Failure::TimedOut),
            result => result,
        }
    }

    fn explain(&self, failure: Failure) -> String {
        let shown = |text: String| {
            let text = match &self.key {
                Some(key) => text.replace(key.expose_secret(), "[redacted]"),
                None => text,
            };
            self.shown(&text, MAX_PROVIDER_MESSAGE)
        };
        match failure {
            Failure::TimedOut => format!("the review timed out after {:?}", self.timeout),
            Failure::TooLarge => "the reviewer's reply is over 1 MiB".into(),
            Failure::Connection(why) => format!("cannot reach the reviewer: {}", shown(why)),
            Failure::Status(status, message) if message.trim().is_empty() => {
                format!("the reviewer answered HTTP {status}")
            }
            Failure::Status(status, message) => {
                format!("the reviewer answered HTTP {status}: {}", shown(message))
            }
        }
    }

    fn redacted(&self, text: &str) -> String {
        // Local servers take placeholders such as `x`, and removing those would garble the request.
        match self.key.as_ref().map(ExposeSecret::expose_secret) {
            Some(key) if key.len() >= 8 => self.redactor.text(&text.replace(key, "[redacted]")),
            _ => self.redactor.text(text),
        }
    }

    fn shown(&self, text: &str, limit: usize) -> String {
        escaped(clipped(self.redacted(text).trim(), limit))
    }
}
