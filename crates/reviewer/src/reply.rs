//! The providers' replies, as far as a review reads them.
//!
//! Many servers imitate these APIs loosely. So a field that is marked `or_none` may be missing or have another
//! type, and only what the answer depends on must be right.

use serde::de::{DeserializeOwned, IgnoredAny};
use serde::{Deserialize, Deserializer};
use serde_json::Value;

use crate::answer::Invalid;

const REFUSED: Invalid = "the model refused to answer";
const UNFINISHED: Invalid = "it was cut short";
const MALFORMED: Invalid = "the reply is not in the API's format";

pub(crate) fn parse<T: DeserializeOwned>(reply: &Value) -> Result<T, Invalid> {
    // Serde would also fill a struct from the items of an array.
    if !reply.is_object() {
        return Err(MALFORMED);
    }
    T::deserialize(reply).map_err(|_| MALFORMED)
}

fn or_none<'de, D: Deserializer<'de>, T: DeserializeOwned>(from: D) -> Result<Option<T>, D::Error> {
    let value = Value::deserialize(from)?;
    Ok(T::deserialize(value).ok())
}

/// From OpenAI's Responses API.
#[derive(Deserialize)]
pub(crate) struct ResponsesReply {
    status: Option<String>,
    output: Vec<OutputItem>,
}

/// A message, or something else such as the model's reasoning.
#[derive(Deserialize)]
struct OutputItem {
    #[serde(rename = "type", default, deserialize_with = "or_none")]
    kind: Option<String>,
    status: Option<String>,
    #[serde(default, deserialize_with = "or_none")]
    content: Option<Content>,
}

impl ResponsesReply {
    pub fn text(self) -> Result<String, Invalid> {
        check_finished(self.status.as_deref(), "completed")?;
        let mut text = String::new();
        for item in self.output {
            if item.kind.as_deref() == Some("message") {
                check_finished(item.status.as_deref(), "completed")?;
                text += &item.content.ok_or(MALFORMED)?.text("output_text")?;
            }
        }
        Ok(text)
    }
}

/// From the Chat Completions API.
#[derive(Deserialize)]
pub(crate) struct ChatReply {
    /// One was asked for. With more, it would be unclear which is the answer.
    choices: [Choice; 1],
}

#[derive(Deserialize)]
struct Choice {
    finish_reason: Option<String>,
    #[serde(default, deserialize_with = "or_none")]
    message: Option<ChatMessage>,
}

#[derive(Default, Deserialize)]
struct ChatMessage {
    #[serde(default, deserialize_with = "or_none")]
    refusal: Option<String>,
    #[serde(default, deserialize_with = "or_none")]
    content: Option<Content>,
}

impl ChatReply {
    pub fn text(self) -> Result<String, Invalid> {
        let [choice] = self.choices;
        let message = choice.message.unwrap_or_default();
        if message.refusal.is_some_and(|refusal| !refusal.is_empty()) {
            return Err(REFUSED);
        }
        check_finished(choice.finish_reason.as_deref(), "stop")?;
        message.content.ok_or(MALFORMED)?.text("text")
    }
}

/// From Anthropic's Messages API.
#[derive(Deserialize)]
pub(crate) struct MessagesReply {
    stop_reason: Option<String>,
    #[serde(default, deserialize_with = "or_none")]
    content: Option<Content>,
}

impl MessagesReply {
    pub fn text(self) -> Result<String, Invalid> {
        check_finished(self.stop_reason.as_deref(), "end_turn")?;
        self.content.ok_or(MALFORMED)?.text("text")
    }
}

/// `normal` is the API's reason for an answer that is complete. Some local servers give no reason at all.
fn check_finished(reason: Option<&str>, normal: &str) -> Result<(), Invalid> {
    match reason {
        Some("refusal" | "content_filter") => Err(REFUSED),
        Some(reason) if reason != normal => Err(UNFINISHED),
        _ => Ok(()),
    }
}

#[derive(Deserialize)]
#[serde(untagged)]
enum Content {
    Text(String),
    Parts(Vec<Part>),
}

#[derive(Deserialize)]
struct Part {
    #[serde(rename = "type", default, deserialize_with = "or_none")]
    kind: Option<String>,
    #[serde(default, deserialize_with = "or_none")]
    text: Option<String>,
}

impl Content {
    /// Joins the parts whose type is `text_type`, which leaves out the model's reasoning.
    fn text(self, text_type: &str) -> Result<String, Invalid> {
        let parts = match self {
            Self::Text(text) => return Ok(text),
            Self::Parts(parts) => parts,
        };
        if parts
            .iter()
            .any(|part| part.kind.as_deref() == Some("refusal"))
        {
            return Err(REFUSED);
        }
        let mut text = String::new();
        for part in parts {
            if part.kind.as_deref() == Some(text_type) {
                text += &part.text.ok_or(MALFORMED)?;
            }
        }
        Ok(text)
    }
}

/// The fields in which providers and gateways report an error.
#[derive(Default, Deserialize)]
pub(crate) struct ErrorReply {
    error: Option<ErrorField>,
    #[serde(default, deserialize_with = "or_none")]
    message: Option<String>,
    #[serde(default, deserialize_with = "or_none")]
    detail: Option<String>,
}

#[derive(Deserialize)]
#[serde(untagged)]
enum ErrorField {
    Text(String),
    Object {
        #[serde(default, deserialize_with = "or_none")]
        message: Option<String>,
        #[serde(default, deserialize_with = "or_none")]
        code: Option<ErrorCode>,
        #[serde(rename = "type", default, deserialize_with = "or_none")]
        kind: Option<ErrorCode>,
    },
    Other(IgnoredAny),
}

/// The codes that decide whether a request is retried.
#[derive(Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "snake_case")]
enum ErrorCode {
    InsufficientQuota,
    RateLimitExceeded,
    ServerError,
}

impl ErrorReply {
    pub fn has_error(&self) -> bool {
        self.error.is_some()
    }

    pub fn message(&self) -> Option<&str> {
        match &self.error {
            Some(
                ErrorField::Text(message)
                | ErrorField::Object {
                    message: Some(message),
                    ..
                },
            ) => Some(message),
            _ => self.message.as_deref().or(self.detail.as_deref()),
        }
    }

    pub fn is_out_of_quota(&self) -> bool {
        let Some(ErrorField::Object { code, kind, .. }) = self.error else {
            return false;
        };
        [code, kind].contains(&Some(ErrorCode::InsufficientQuota))
    }

    pub fn has_transient_code(&self) -> bool {
        matches!(
            self.error,
            Some(ErrorField::Object {
                code: Some(ErrorCode::ServerError | ErrorCode::RateLimitExceeded),
                ..
            })
        )
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::Api;

    #[test]
    fn what_is_not_the_answer_may_have_any_shape() {
        let parts = json!([{"type": "thinking", "text": 1}, {"type": "output_text", "text": "a"}, {"type": "text", "text": "b"}]);
        let output =
            json!([{"type": "reasoning", "content": {}}, {"type": "message", "content": parts}]);
        assert_eq!(
            Api::Responses.text(&json!({"output": output})).unwrap(),
            "a"
        );
        assert_eq!(Api::Messages.text(&json!({"content": parts})).unwrap(), "b");
        let choice = json!({"message": {"refusal": false, "content": "c"}});
        assert_eq!(Api::Chat.text(&json!({"choices": [choice]})).unwrap(), "c");
    }

    #[test]
    fn an_answer_in_the_wrong_shape_is_invalid() {
        let choice = json!({"message": {"content": "a"}});
        for (api, reply) in [
            (Api::Chat, json!({"choices": [choice, choice]})),
            (
                Api::Chat,
                json!({"choices": [{"message": {"content": null}}]}),
            ),
            (Api::Messages, json!(["end_turn", "a"])),
            (Api::Messages, json!({"stop_reason": 1, "content": "a"})),
            (Api::Messages, json!({"content": [{"type": "text"}]})),
            (Api::Responses, json!({"status": "completed"})),
        ] {
            assert_eq!(api.text(&reply), Err(MALFORMED), "{reply}");
        }
    }

    #[test]
    fn an_error_is_read_wherever_it_stands() {
        for reply in [
            json!({"error": {"message": "m", "code": 429, "type": "other"}, "message": "other"}),
            json!({"error": "m"}),
            json!({"error": true, "message": "m"}),
            json!({"error": {}, "message": [], "detail": "m"}),
        ] {
            let error: ErrorReply = parse(&reply).unwrap();
            assert!(error.has_error() && !error.is_out_of_quota(), "{reply}");
            assert_eq!(error.message(), Some("m"), "{reply}");
        }
        assert!(
            !parse::<ErrorReply>(&json!({"error": null}))
                .unwrap()
                .has_error()
        );
    }
}
