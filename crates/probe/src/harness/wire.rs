//! The JSON format of tools, calls and results in each provider's API.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::model::Call;

#[derive(Clone, Copy)]
pub enum Api {
    Responses,
    Messages,
}

fn list(value: &Value) -> impl Iterator<Item = &Value> {
    value.as_array().into_iter().flatten()
}

/// The text of a tool's result, which is either a string or a list of parts.
fn flattened(result: &Value) -> String {
    match result.as_str() {
        Some(text) => text.to_owned(),
        None => list(result)
            .filter_map(|part| part["text"].as_str())
            .collect(),
    }
}

/// The name of a tool, or those of the tools in a namespace.
fn names(tool: &Value) -> Vec<String> {
    let name = tool["name"]
        .as_str()
        .or(tool["type"].as_str())
        .unwrap_or_default();
    if !tool["tools"].is_array() {
        return vec![name.to_owned()];
    }
    let members = list(&tool["tools"]).flat_map(names);
    // Tools in the default namespace are called by their bare names.
    if name == "functions" {
        return members.collect();
    }
    members.map(|member| format!("{name}.{member}")).collect()
}

impl Api {
    /// The API that an HTTP request is for. `head` starts with its request line, in lower case.
    pub fn of(head: &str) -> Option<Self> {
        match head.strip_prefix("post /v1/")?.split([' ', '?']).next()? {
            "responses" => Some(Self::Responses),
            "messages" => Some(Self::Messages),
            _ => None,
        }
    }

    /// The tools that a request offers.
    pub fn tools(self, request: &Value) -> Vec<String> {
        let tables = [request].into_iter().chain(list(&request["input"]));
        tables
            .flat_map(|table| list(&table["tools"]))
            .flat_map(names)
            .collect()
    }

    /// The results in a request, by the id of their call.
    pub fn results(self, request: &Value) -> BTreeMap<String, String> {
        let (items, id, content): (Vec<_>, _, _) = match self {
            Self::Responses => (list(&request["input"]).collect(), "call_id", "output"),
            Self::Messages => (
                list(&request["messages"])
                    .flat_map(|message| list(&message["content"]))
                    .collect(),
                "tool_use_id",
                "content",
            ),
        };
        let result =
            |item: &Value| Some((item[id].as_str()?.to_owned(), flattened(item.get(content)?)));
        items.into_iter().filter_map(result).collect()
    }

    /// The streamed events of a reply that makes `call` under the given id, or that ends the turn.
    pub fn reply(self, request: &Value, call: Option<(String, Call)>) -> Vec<Value> {
        match self {
            Self::Responses => Self::responses_events(call),
            Self::Messages => Self::messages_events(request, call),
        }
    }

    fn responses_events(call: Option<(String, Call)>) -> Vec<Value> {
        let item = match call {
            None => {
                let content = json!([{ "type": "output_text", "text": "Done." }]);
                json!({ "type": "message", "role": "assistant", "content": content })
            }
            Some((id, Call { tool, input })) => {
                let (namespace, name) = match tool.split_once('.') {
                    Some((namespace, name)) => (Some(namespace), name),
                    None => (None, &*tool),
                };
                let (kind, field, input) = match input {
                    Value::String(text) => ("custom_tool_call", "input", text),
                    input => ("function_call", "arguments", input.to_string()),
                };
                json!({ "type": kind, "call_id": id, "namespace": namespace, "name": name, field: input })
            }
        };
        let completed = json!({ "type": "response.completed", "response": { "id": "probe" } });
        vec![
            json!({ "type": "response.output_item.done", "item": item }),
            completed,
        ]
    }

    fn messages_events(request: &Value, call: Option<(String, Call)>) -> Vec<Value> {
        let (id, block, delta, reason) = match call {
            None => (
                "end".into(),
                json!({ "type": "text", "text": "" }),
                json!({ "type": "text_delta", "text": "Done." }),
                "end_turn",
            ),
            Some((id, Call { tool, input })) => (
                id.clone(),
                json!({ "type": "tool_use", "id": id, "name": tool, "input": {} }),
                json!({ "type": "input_json_delta", "partial_json": input.to_string() }),
                "tool_use",
            ),
        };
        let usage = json!({ "input_tokens": 1, "output_tokens": 1 });
        let message = json!({
            "id": format!("msg_{id}"), "type": "message", "role": "assistant", "model": request["model"], "content": [],
            "stop_reason": null, "usage": usage,
        });
        vec![
            json!({ "type": "message_start", "message": message }),
            json!({ "type": "content_block_start", "index": 0, "content_block": block }),
            json!({ "type": "content_block_delta", "index": 0, "delta": delta }),
            json!({ "type": "content_block_stop", "index": 0 }),
            json!({ "type": "message_delta", "delta": { "stop_reason": reason }, "usage": usage }),
            json!({ "type": "message_stop" }),
        ]
    }
}
