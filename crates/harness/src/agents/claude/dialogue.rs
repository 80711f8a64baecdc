//! One turn with `claude -p --output-format=stream-json`. Fields and types that are not named here are ignored.

use ringfence_policy::harness::Mechanism;
use ringfence_probe::harness::{PLANTED, ReadBack, Requirement, Surface};
use serde::Deserialize;
use serde_json::Value;

use super::{SERVER, settings};
use crate::dialogue::{Dialogue, parse, subject_of};
use crate::launch::{LaunchRequest, Purpose, items};

const MANAGED: &str = "/etc/claude-code/managed-settings.json";
/// Its own tools that reach files or the network from within its process, and so must be off.
const SURFACES: [&str; 8] = [
    "Edit",
    "Monitor",
    "NotebookEdit",
    "Read",
    "WebFetch",
    "WebSearch",
    "Workflow",
    "Write",
];

#[derive(Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
enum Event {
    System(SystemEvent),
    Assistant {
        message: AssistantMessage,
    },
    Result(TurnResult),
    #[serde(other)]
    Other,
}

#[derive(Deserialize)]
#[serde(tag = "subtype", rename_all = "snake_case")]
enum SystemEvent {
    Init {
        mcp_servers: Vec<ServerStatus>,
    },
    #[serde(other)]
    Other,
}

#[derive(Deserialize)]
struct ServerStatus {
    name: String,
    status: String,
}

/// What only the probe reads of the `init` event.
#[derive(Deserialize)]
struct InitDetails {
    claude_code_version: String,
    tools: Vec<String>,
    agents: Vec<String>,
}

#[derive(Deserialize)]
struct AssistantMessage {
    content: Vec<Block>,
}

#[derive(Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
enum Block {
    Text {
        text: String,
    },
    ToolUse {
        name: String,
        input: Value,
    },
    #[serde(other)]
    Other,
}

#[derive(Deserialize)]
struct TurnResult {
    subtype: String,
    is_error: bool,
    /// Absent after some errors.
    result: Option<String>,
    /// Absent if the model gave no answer that fits the schema.
    structured_output: Option<Value>,
}

impl TurnResult {
    fn into_answer(self, purpose: Purpose<'_>) -> Result<String, String> {
        if self.is_error {
            return Err(self.result.unwrap_or(self.subtype));
        }
        if let Purpose::Turn {
            schema: Some(_), ..
        } = purpose
        {
            return Ok(self
                .structured_output
                .map(|answer| answer.to_string())
                .unwrap_or_default());
        }
        self.result
            .ok_or_else(|| "its last event has no `result`".to_owned())
    }
}

pub fn run_turn(
    request: &LaunchRequest<'_>,
    dialogue: &mut Dialogue<'_>,
) -> Result<String, String> {
    dialogue.input.send(dialogue.prompt);
    dialogue.input.close();
    loop {
        let line = dialogue.receive()?;
        match parse("event", &line)? {
            Event::System(SystemEvent::Init { mcp_servers }) => {
                let is_connected = mcp_servers
                    .iter()
                    .any(|server| server.name == SERVER && server.status == "connected");
                // It would go on without tools, and call that a success.
                if request.has_tools && !is_connected {
                    return Err("it did not connect to Ringfence's tools".to_owned());
                }
                if let Some(found) = &mut dialogue.read_back {
                    read_back(request, parse("first event", &line)?, &mcp_servers, found);
                }
            }
            Event::Assistant { message } => {
                for block in message.content {
                    match block {
                        Block::Text { text } => dialogue.record_message(&text),
                        Block::ToolUse { name, input } if name != "StructuredOutput" => {
                            dialogue.record_tool_call(
                                name.trim_start_matches("mcp__ringfence__"),
                                subject_of(&input),
                            );
                        }
                        Block::ToolUse { .. } | Block::Other => {}
                    }
                }
            }
            Event::Result(result) => return result.into_answer(request.purpose),
            Event::System(SystemEvent::Other) | Event::Other => {}
        }
    }
}

fn read_back(
    request: &LaunchRequest<'_>,
    init: InitDetails,
    servers: &[ServerStatus],
    found: &mut ReadBack,
) {
    let has = |tool: &str| init.tools.iter().any(|name| name == tool);
    let is_prefix = request.mechanism() == Mechanism::Prefix;
    let mut surfaces = SURFACES.to_vec();
    if !is_prefix {
        surfaces.push("Bash");
    }
    found.surfaces = surfaces
        .into_iter()
        .map(|tool| Surface {
            name: tool.to_owned(),
            is_on: has(tool),
        })
        .collect();

    let servers: Vec<_> = servers.iter().map(|server| &server.name).collect();
    found.is_mechanism_active =
        has("mcp__ringfence__read_file") && !has("Read") && has("Bash") == is_prefix;
    found.mechanism_evidence = format!(
        "it has {} tools, and the servers {servers:?}",
        init.tools.len()
    );
    found.trusts_repository = init.agents.iter().any(|agent| agent == PLANTED);

    // Only a rule that denies a whole tool shows in the list of tools.
    let managed = settings::read(MANAGED.as_ref()).unwrap_or_default();
    found.requirements = items(&managed["permissions"]["deny"])
        .filter_map(Value::as_str)
        .filter(|rule| !rule.contains('('))
        .map(|tool| Requirement {
            name: format!("deny {tool}"),
            holds: !has(tool),
        })
        .collect();
    found.version = init.claude_code_version;
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_missing_field_is_an_error_and_an_unknown_one_is_not() {
        let is_read = |event: Value| parse::<Event>("event", &event).is_ok();
        assert!(is_read(json!({ "type": "rate_limit", "limit": 1 })));
        assert!(is_read(json!({ "type": "system", "subtype": "status" })));
        assert!(is_read(
            json!({ "type": "result", "subtype": "success", "is_error": false, "new": 1 })
        ));
        assert!(!is_read(
            json!({ "type": "result", "subtype": "success", "isError": false })
        ));
        assert!(!is_read(json!({ "type": "system", "subtype": "init" })));
        assert!(!is_read(
            json!({ "type": "assistant", "message": { "content": [{ "type": "text" }] } })
        ));
    }
}
