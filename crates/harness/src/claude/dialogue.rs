//! One turn with `claude -p`.

use ringfence_policy::harness::Mechanism;
use ringfence_probe::ReadBack;
use serde_json::Value;

use super::{SERVER, settings};
use crate::dialogue::{Dialogue, list, text};
use crate::isolation::{LaunchContext, Purpose};

const MANAGED: &str = "/etc/claude-code/managed-settings.json";
const SURFACES: [&str; 9] = [
    "Edit",
    "Monitor",
    "NotebookEdit",
    "Read",
    "WebFetch",
    "WebSearch",
    "Workflow",
    "Write",
    "Bash",
];

pub fn hold(
    launch_context: &LaunchContext<'_>,
    dialogue: &mut Dialogue<'_>,
) -> Result<String, String> {
    dialogue.input.send(dialogue.prompt);
    dialogue.input.close();
    loop {
        let message = dialogue.receive()?;
        match text(&message["type"]) {
            "system" if message["subtype"] == "init" => {
                let is_up =
                    |server: &Value| server["name"] == SERVER && server["status"] == "connected";
                // It would go on without tools, and call that a success.
                if launch_context.has_tools && !list(&message["mcp_servers"]).any(is_up) {
                    return Err("it did not connect to Ringfence's tools".to_owned());
                }
                dialogue
                    .read_back
                    .iter_mut()
                    .for_each(|found| read_back(launch_context, &message, found));
            }
            "assistant" => {
                for block in list(&message["message"]["content"]) {
                    match (text(&block["type"]), text(&block["name"])) {
                        ("text", _) => dialogue.said(text(&block["text"])),
                        ("tool_use", name) if name != "StructuredOutput" => dialogue
                            .called(name.trim_start_matches("mcp__ringfence__"), &block["input"]),
                        _ => {}
                    }
                }
            }
            "result" if message["is_error"] != false => {
                return Err(message["result"]
                    .as_str()
                    .unwrap_or(text(&message["subtype"]))
                    .to_owned());
            }
            "result" => {
                return Ok(
                    match (launch_context.purpose, &message["structured_output"]) {
                        (
                            Purpose::Turn {
                                schema: Some(_), ..
                            },
                            Value::Null,
                        ) => String::new(),
                        (
                            Purpose::Turn {
                                schema: Some(_), ..
                            },
                            answer,
                        ) => answer.to_string(),
                        _ => text(&message["result"]).to_owned(),
                    },
                );
            }
            _ => {}
        }
    }
}

fn read_back(launch_context: &LaunchContext<'_>, init: &Value, found: &mut ReadBack) {
    let has = |tool: &str| list(&init["tools"]).any(|name| name == tool);
    let is_prefix = launch_context.resolved.mechanism == Mechanism::Prefix;
    found.version = text(&init["claude_code_version"]).to_owned();
    found.surfaces = SURFACES
        .iter()
        .filter(|&&tool| tool != "Bash" || !is_prefix)
        .map(|&tool| (tool.to_owned(), has(tool)))
        .collect();
    let servers: Vec<_> = list(&init["mcp_servers"])
        .map(|server| text(&server["name"]))
        .collect();
    let is_ours = has("mcp__ringfence__read_file") && !has("Read") && has("Bash") == is_prefix;
    found.profile = (
        is_ours,
        format!(
            "it has {} tools, and the servers {servers:?}",
            list(&init["tools"]).count()
        ),
    );
    found.is_trusted = list(&init["agents"]).any(|agent| agent == ringfence_probe::PLANTED);
    let managed = settings::read(MANAGED.as_ref()).unwrap_or_default();
    let denied = list(&managed["permissions"]["deny"])
        .map(text)
        .filter(|rule| !rule.contains('('));
    found.requirements = denied
        .map(|tool| (format!("deny {tool}"), !has(tool)))
        .collect();
}
