//! The one JSON object that a model answers with, whichever API carries it.

use serde::Deserialize;
use serde_json::{Value, json};

const MAX_ANSWER: usize = 64 << 10;
const MAX_COMMAND: usize = 8 << 10;
const RISKS: [&str; 4] = ["low", "medium", "high", "critical"];
const AUTHORIZATIONS: [&str; 4] = ["unknown", "low", "medium", "high"];

/// What is wrong with an answer. It never quotes the answer, so it is safe to show.
pub type Invalid = &'static str;

pub enum Answer {
    Check {
        command: String,
    },
    Decision {
        allow: bool,
        risk: &'static str,
        authorization: &'static str,
        rationale: String,
    },
}

/// Serde refuses a repeated key in a struct. In a `Value`, the last one would overrule the first.
#[derive(Deserialize)]
struct AnswerFields {
    outcome: String,
    risk_level: Option<String>,
    user_authorization: Option<String>,
    rationale: Option<String>,
    command: Option<String>,
}

/// The answer's JSON schema. Providers enforce one strictly only if it requires every property.
pub(crate) fn schema() -> Value {
    json!({
        "type": "object",
        "properties": {
            "outcome": {"type": "string", "enum": ["allow", "deny", "check"]},
            "risk_level": {"type": "string", "enum": RISKS},
            "user_authorization": {"type": "string", "enum": AUTHORIZATIONS},
            "rationale": {"type": "string"},
            "command": {"type": "string"},
        },
        "required": ["outcome", "risk_level", "user_authorization", "rationale", "command"],
        "additionalProperties": false,
    })
}

pub fn parse(text: &str) -> Result<Answer, Invalid> {
    let fields: AnswerFields = serde_json::from_str(extract_object(text)?)
        .map_err(|_| "it is not exactly one JSON object with an `outcome`")?;
    let allow = match fields.outcome.as_str() {
        "allow" => true,
        "deny" => false,
        "check" => {
            let usable =
                |command: &String| !command.trim().is_empty() && command.len() <= MAX_COMMAND;
            let command = fields
                .command
                .filter(usable)
                .ok_or("a check needs a `command` of at most 8 KiB")?;
            return Ok(Answer::Check { command });
        }
        _ => return Err("its `outcome` is not allow, deny or check"),
    };
    let risk = parse_level(fields.risk_level, RISKS, if allow { "low" } else { "high" });
    let authorization = parse_level(fields.user_authorization, AUTHORIZATIONS, "unknown");
    let rationale = fields
        .rationale
        .filter(|rationale| !rationale.trim().is_empty());
    Ok(Answer::Decision {
        allow,
        risk: risk.ok_or("its `risk_level` is not one of the four")?,
        authorization: authorization.ok_or("its `user_authorization` is not one of the four")?,
        rationale: rationale.unwrap_or_else(|| "The reviewer gave no reason.".into()),
    })
}

/// From the first brace to the last. Searching for an object that parses could pick one that the model
/// merely quoted from the transcript.
fn extract_object(text: &str) -> Result<&str, Invalid> {
    // Some local servers leave the model's reasoning in the text.
    let text = match text.trim_start().strip_prefix("<think>") {
        Some(rest) => rest.split_once("</think>").ok_or("it was cut short")?.1,
        None => text,
    };
    if text.len() > MAX_ANSWER {
        return Err("it is over 64 KiB");
    }
    let (before, rest) = text.split_at(text.find('{').ok_or("it has no JSON object")?);
    let (extract_object, after) = rest.split_at(rest.rfind('}').ok_or("it was cut short")? + 1);
    if [before, after]
        .iter()
        .any(|prose| prose.contains(['{', '}']) || prose.contains("\"outcome\""))
    {
        return Err("it is ambiguous");
    }
    Ok(extract_object)
}

/// The one of `levels` that was given, in any case. `None` if it is none of them.
fn parse_level(
    given: Option<String>,
    levels: [&'static str; 4],
    default: &'static str,
) -> Option<&'static str> {
    match given.as_deref() {
        None | Some("") => Some(default),
        Some(given) => levels
            .into_iter()
            .find(|parse_level| parse_level.eq_ignore_ascii_case(given)),
    }
}
