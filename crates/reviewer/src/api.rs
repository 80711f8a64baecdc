//! The three APIs through which a model is asked, and the request for each.

use serde_json::{Value, json};

use crate::answer::{self, Invalid};
use crate::reply::{self, ChatReply, MessagesReply, ResponsesReply};

/// The Messages API requires a limit. The model's reasoning counts towards it.
const MAX_TOKENS: u32 = 4096;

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
    /// Whether the request asks the server to enforce the answer's JSON schema.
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
        let instructions = &conversation.instructions;
        let mut messages = Vec::new();
        for (role, text) in ["user", "assistant"]
            .into_iter()
            .cycle()
            .zip(&conversation.turns)
        {
            messages.push(json!({"role": role, "content": text}));
        }
        let mut request = match self {
            Self::Responses => {
                json!({"model": model, "instructions": instructions, "input": messages, "store": false})
            }
            Self::Chat => {
                messages.insert(0, json!({"role": "system", "content": instructions}));
                json!({"model": model, "messages": messages})
            }
            Self::Messages => {
                json!({"model": model, "system": instructions, "messages": messages, "max_tokens": MAX_TOKENS})
            }
        };
        if conversation.with_schema {
            self.add_schema(&mut request);
        }
        request
    }

    fn add_schema(self, request: &mut Value) {
        let schema = answer::schema();
        match self {
            Self::Responses => {
                let format = json!({"type": "json_schema", "name": "review", "strict": true, "schema": schema});
                request["text"] = json!({"format": format});
            }
            Self::Chat => {
                let named = json!({"name": "review", "strict": true, "schema": schema});
                request["response_format"] = json!({"type": "json_schema", "json_schema": named});
            }
            Self::Messages => {
                request["output_config"] =
                    json!({"format": {"type": "json_schema", "schema": schema}});
            }
        }
    }

    /// Whether an error may mean that this server or model takes no schema. The APIs have no code for that, so the
    /// provider's message is the only sign. A wrong guess costs one more request.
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
            Self::Responses => reply::parse::<ResponsesReply>(reply)?.text(),
            Self::Chat => reply::parse::<ChatReply>(reply)?.text(),
            Self::Messages => reply::parse::<MessagesReply>(reply)?.text(),
        }
    }
}
