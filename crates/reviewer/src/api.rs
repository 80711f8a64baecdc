//! How each provider spells a request and a reply.

use serde_json::{Value, json};

use crate::answer::{self, Invalid};

/// Messages requires a limit. Thinking counts towards it.
const MAX_TOKENS: u32 = 4096;
const REFUSED: Invalid = "the model refused to answer";
const UNFINISHED: Invalid = "it was cut short";
const MALFORMED: Invalid = "the reply is not in the API's format";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Api {
    Responses,
    Chat,
    Messages,
}

pub(crate) struct Conversation {
    pub instructions: String,
    /// Ours and the model's in turn, starting with ours.
    pub turns: Vec<String>,
    pub with_schema: bool,
}

impl Conversation {
    /// As one prompt. The model's own turns are left out, since they may repeat untrusted text outside a fence.
    pub fn flattened(&self) -> String {
        let ours: Vec<_> = self.turns.iter().step_by(2).map(String::as_str).collect();
        ours.join("\n\nYou have answered once since. What follows came of that.\n\n")
    }
}

impl Api {
    pub(crate) fn path(self) -> &'static str {
        match self {
            Self::Responses => "/responses",
            Self::Chat => "/chat/completions",
            Self::Messages => "/messages",
        }
    }

    pub(crate) fn request(self, model: &str, conversation: &Conversation) -> Value {
        let Conversation {
            instructions,
            turns,
            with_schema,
        } = conversation;
        let message = |(role, text): (&str, &String)| json!({"role": role, "content": text});
        let mut messages: Vec<_> = ["user", "assistant"]
            .into_iter()
            .cycle()
            .zip(turns)
            .map(message)
            .collect();
        let schema = answer::schema();
        let (mut request, field, format) = match self {
            Self::Responses => (
                json!({"model": model, "instructions": instructions, "input": messages, "store": false}),
                "text",
                json!({"format": {"type": "json_schema", "name": "review", "strict": true, "schema": schema}}),
            ),
            Self::Chat => {
                messages.insert(0, message(("system", instructions)));
                let named = json!({"name": "review", "strict": true, "schema": schema});
                let format = json!({"type": "json_schema", "json_schema": named});
                (
                    json!({"model": model, "messages": messages}),
                    "response_format",
                    format,
                )
            }
            Self::Messages => (
                json!({"model": model, "system": instructions, "messages": messages, "max_tokens": MAX_TOKENS}),
                "output_config",
                json!({"format": {"type": "json_schema", "schema": schema}}),
            ),
        };
        if *with_schema {
            request[field] = format;
        }
        request
    }

    /// Whether an error may mean that this server or model takes no schema.
    pub(crate) fn rejects_schema(self, status: u16, message: &str) -> bool {
        let names_it = ["format", "schema", "output_config"]
            .iter()
            .any(|word| message.contains(word));
        match status {
            // Local servers word it in too many ways to list.
            400 | 422 => names_it || self == Self::Chat,
            500 | 501 => names_it && self == Self::Chat,
            _ => false,
        }
    }

    /// What the model said, without its reasoning.
    pub fn text(self, reply: &Value) -> Result<String, Invalid> {
        match self {
            Self::Responses => {
                let output = reply["output"].as_array().ok_or(MALFORMED)?;
                finished(&reply["status"], "completed")?;
                let messages = output.iter().filter(|item| item["type"] == "message");
                let text = |message: &Value| {
                    finished(&message["status"], "completed")?;
                    joined(&message["content"], "output_text")
                };
                messages.map(text).collect()
            }
            Self::Chat => {
                let Some([choice]) = reply["choices"].as_array().map(Vec::as_slice) else {
                    return Err(MALFORMED);
                };
                if choice["message"]["refusal"]
                    .as_str()
                    .is_some_and(|refusal| !refusal.is_empty())
                {
                    return Err(REFUSED);
                }
                finished(&choice["finish_reason"], "stop")?;
                joined(&choice["message"]["content"], "text")
            }
            Self::Messages => {
                finished(&reply["stop_reason"], "end_turn")?;
                joined(&reply["content"], "text")
            }
        }
    }
}

/// Some local servers give no reason at all.
fn finished(reason: &Value, normal: &str) -> Result<(), Invalid> {
    match reason.as_str() {
        Some("refusal" | "content_filter") => Err(REFUSED),
        _ if reason.is_null() || reason == normal => Ok(()),
        _ => Err(UNFINISHED),
    }
}

fn joined(content: &Value, kind: &str) -> Result<String, Invalid> {
    match content {
        Value::String(text) => Ok(text.clone()),
        Value::Array(parts) if parts.iter().any(|part| part["type"] == "refusal") => Err(REFUSED),
        Value::Array(parts) => {
            let texts = parts.iter().filter(|part| part["type"] == kind);
            texts
                .map(|part| part["text"].as_str().ok_or(MALFORMED))
                .collect()
        }
        _ => Err(MALFORMED),
    }
}
