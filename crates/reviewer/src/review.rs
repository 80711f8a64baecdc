//! One review: ask, run the checks that the model wants, and stop at a verdict or a limit.

use std::time::{Duration, Instant};

use ringfence_base::Error;
use ringfence_base::redact::Redactor;
use ringfence_base::text::escaped;
use secrecy::{ExposeSecret, SecretString};
use serde::Serialize;
use serde_json::Value;

use crate::answer::{self, Answer, Invalid};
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

/// Asks a model through a harness. It takes the instructions, the prompt, the answer's JSON schema and a time limit,
/// and returns the answer's text or the reason why there is none.
pub type AskHarness =
    Box<dyn Fn(&str, &str, &Value, Duration) -> Result<String, String> + Send + Sync>;

/// How the model is reached.
enum Backend {
    Api(Client),
    Harness(AskHarness),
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

/// What one review judges.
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
    backend: Backend,
    redactor: Redactor,
}

impl Reviewer {
    /// A reviewer that calls a provider's API.
    pub fn new(settings: Settings, redactor: Redactor) -> Result<Self, Error> {
        if settings.model.trim().is_empty() || settings.model.len() > 1024 {
            return Err(Error::new("the reviewer's `model` is empty or over 1 KiB"));
        }
        let client = Client::new(Endpoint::new(&settings)?, &settings.roots);
        Self::with_backend(Backend::Api(client), settings, redactor)
    }

    /// A reviewer that asks through a harness. Of `settings`, only the time-out and the policy count.
    pub fn through(
        consult: AskHarness,
        settings: Settings,
        redactor: Redactor,
    ) -> Result<Self, Error> {
        Self::with_backend(Backend::Harness(consult), settings, redactor)
    }

    fn with_backend(
        backend: Backend,
        settings: Settings,
        redactor: Redactor,
    ) -> Result<Self, Error> {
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
            backend,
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
        let prompt = Prompt::new(&redact);
        let instructions = prompt.instructions(&self.policy);
        let mut conversation = Conversation {
            instructions,
            turns: vec![prompt.opening(case)?],
            with_schema: true,
        };
        let mut checks_left = MAX_CHECKS;
        let mut invalid = 0;
        loop {
            let reply = self.next_reply(&mut conversation, deadline)?;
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
                        rationale: self.displayable(&rationale, MAX_RATIONALE),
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

    /// The outer error ends the review. The inner one is an invalid answer, which the model may correct.
    fn next_reply(
        &self,
        conversation: &mut Conversation,
        deadline: Instant,
    ) -> Result<Result<String, Invalid>, String> {
        match &self.backend {
            Backend::Api(client) => match self.post(client, conversation, deadline) {
                Ok(reply) => Ok(self.api.text(&reply)),
                Err(failure) => Err(self.explain(failure)),
            },
            Backend::Harness(consult) => {
                let time_left = deadline.saturating_duration_since(Instant::now());
                match consult(
                    &conversation.instructions,
                    &conversation.flattened(),
                    &answer::schema(),
                    time_left,
                ) {
                    Ok(text) => Ok(Ok(text)),
                    Err(why) => Err(self.displayable(&why, MAX_PROVIDER_MESSAGE)),
                }
            }
        }
    }

    /// If the server rejects the schema, tries again without it, and leaves it out for the rest of the review.
    fn post(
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
                self.post(client, conversation, deadline)
            }
            _ if Instant::now() >= deadline => Err(Failure::TimedOut),
            result => result,
        }
    }

    fn explain(&self, failure: Failure) -> String {
        let displayable = |text: String| {
            let text = match &self.key {
                Some(key) => text.replace(key.expose_secret(), "[redacted]"),
                None => text,
            };
            self.displayable(&text, MAX_PROVIDER_MESSAGE)
        };
        match failure {
            Failure::TimedOut => format!("the review timed out after {:?}", self.timeout),
            Failure::TooLarge => "the reviewer's reply is over 1 MiB".into(),
            Failure::Connection(why) => format!("cannot reach the reviewer: {}", displayable(why)),
            Failure::Status(status, message) if message.trim().is_empty() => {
                format!("the reviewer answered HTTP {status}")
            }
            Failure::Status(status, message) => {
                format!(
                    "the reviewer answered HTTP {status}: {}",
                    displayable(message)
                )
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

    fn displayable(&self, text: &str, limit: usize) -> String {
        escaped(clipped(self.redacted(text).trim(), limit))
    }
}
