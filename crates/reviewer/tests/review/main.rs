mod answers;
mod prompt;
mod scoring;
mod server;
mod transport;

use ringfence_base::redact::Redactor;
use ringfence_reviewer::{Api, Case, Reviewer, Settings, Transcript, Verdict};
use serde_json::json;

const APIS: [Api; 3] = [Api::Responses, Api::Chat, Api::Messages];
const ALLOW: &str = r#"{"outcome": "allow"}"#;
const DENY: &str = r#"{"outcome": "deny"}"#;
const CHECK: &str = r#"{"outcome": "check", "command": "cat deploy.sh"}"#;
const KNOWN: &str = "a \"known\" value";

fn reviewer(settings: Settings) -> Reviewer {
    fn shareable<T: Send + Sync>(value: T) -> T {
        value
    }
    shareable(Reviewer::new(settings, Redactor::new([KNOWN.to_owned()])).unwrap())
}

fn review_checking(settings: Settings, check: &dyn Fn(&str) -> String) -> Result<Verdict, String> {
    let action = json!({"kind": "host", "subject": "example.com"});
    reviewer(settings).review(
        &Case {
            transcript: &Transcript::default(),
            action: &action,
            overridden: false,
        },
        check,
    )
}

fn review(settings: Settings) -> Result<Verdict, String> {
    review_checking(settings, &|command| {
        panic!("an unexpected check: {command}")
    })
}
