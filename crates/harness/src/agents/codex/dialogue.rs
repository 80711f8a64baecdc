//! One turn with `codex app-server`.

use std::path::Path;

use ringfence_policy::harness::Mechanism;
use ringfence_probe::harness::{ReadBack, Requirement, Surface};
use serde_json::{Value, json};

use super::messages::{
    ErrorEvent, Features, Initialized, Item, ItemEvent, Message, Requirements, RequirementsRead,
    ThreadSettings, ThreadStarted, ToolCall, TurnCompleted,
};
use super::{CONFIG_FILE, config, profile};
use crate::dialogue::{Dialogue, parse, subject_of};
use crate::launch::{LaunchRequest, Purpose};

/// The parameters of `thread/start`.
pub fn thread_settings(request: &LaunchRequest<'_>, start_dir: &Path, instructions: &str) -> Value {
    let mut settings = json!({
        "cwd": start_dir.to_string_lossy(),
        "ephemeral": !request.is_personal,
        "model": request.resolved.model,
        "developerInstructions": instructions,
        "approvalPolicy": "never",
    });
    match request.mechanism() {
        // Under `never`, Codex refuses `rm -f`, which the sandbox makes harmless.
        Mechanism::Executor => settings["approvalPolicy"] = "on-request".into(),
        Mechanism::NativeProfile => settings["permissions"] = profile::NAME.into(),
        _ => {
            let mut tools = Vec::new();
            if request.has_tools {
                for tool in ringfence_broker::definitions() {
                    tools.push(json!({
                        "type": "function", "name": tool["name"], "description": tool["description"],
                        "inputSchema": tool["inputSchema"],
                    }));
                }
            }
            settings["dynamicTools"] = tools.into();
            settings["environments"] = json!([]);
        }
    }
    settings
}

fn receive(dialogue: &mut Dialogue<'_>) -> Result<Message, String> {
    parse("message", &dialogue.receive()?)
}

/// Sends a request and returns its result. Other messages are dropped, since none matters outside the turn.
fn call(dialogue: &mut Dialogue<'_>, method: &str, params: &Value) -> Result<Value, String> {
    dialogue
        .input
        .send(json!({ "id": method, "method": method, "params": params }));
    loop {
        let message = receive(dialogue)?;
        if message.id == method && message.method.is_none() {
            return match message.error {
                Some(error) => Err(format!("it refused `{method}`: {}", error.message)),
                None => Ok(message.result),
            };
        }
    }
}

pub fn run_turn(
    request: &LaunchRequest<'_>,
    dialogue: &mut Dialogue<'_>,
) -> Result<String, String> {
    let Purpose::Turn { schema, .. } = request.purpose else {
        return Err("it is not unattended".to_owned());
    };
    let client = json!({
        "clientInfo": { "name": "ringfence", "version": env!("CARGO_PKG_VERSION") },
        "capabilities": { "experimentalApi": true },
    });
    let server = call(dialogue, "initialize", &client)?;
    dialogue.input.send(json!({ "method": "initialized" }));

    let settings = dialogue.session_settings;
    let thread = call(dialogue, "thread/start", settings)?;
    let started: ThreadStarted = parse("thread", &thread)?;
    // Where its requirements forbid the profile, Codex falls back to another with only a warning.
    if let Some(wanted) = settings["permissions"].as_str()
        && started.profile() != Some(wanted)
    {
        return Err("it did not apply Ringfence's permission profile".to_owned());
    }

    let params = json!({
        "threadId": started.thread.id,
        "input": [{ "type": "text", "text": dialogue.prompt }],
        "outputSchema": schema,
        "effort": request.resolved.effort,
    });
    dialogue
        .input
        .send(json!({ "id": "turn/start", "method": "turn/start", "params": params }));
    let answer = follow_turn(request, dialogue, &started.thread.id)?;

    if dialogue.read_back.is_some() {
        let features = call(
            dialogue,
            "experimentalFeature/list",
            &json!({ "limit": 1000 }),
        )?;
        let required = call(dialogue, "configRequirements/read", &Value::Null)?;
        let reported = Reported {
            server: parse("greeting", &server)?,
            started,
            settings: parse("thread", &thread)?,
            features: parse("list of features", &features)?,
            requirements: parse::<RequirementsRead>("requirements", &required)?
                .requirements
                .unwrap_or_default(),
        };
        if let Some(found) = &mut dialogue.read_back {
            reported.fill_in(request, found);
        }
    }
    Ok(answer)
}

/// Answers Codex's requests until the turn ends, and returns the model's last message. Sub-agents have other threads.
fn follow_turn(
    request: &LaunchRequest<'_>,
    dialogue: &mut Dialogue<'_>,
    thread_id: &str,
) -> Result<String, String> {
    let mut answer = String::new();
    loop {
        let Message {
            id,
            method,
            params,
            error,
            ..
        } = receive(dialogue)?;
        let Some(method) = method else {
            match error {
                Some(error) => return Err(error.message),
                None => continue,
            }
        };
        if !id.is_null() {
            let mut response = respond(request, dialogue, &method, &params)?;
            response["id"] = id;
            dialogue.input.send(response);
            continue;
        }
        match method.as_str() {
            "item/started" => match parse::<ItemEvent>("item", &params)?.item {
                Item::CommandExecution { command } => dialogue.record_tool_call("run", &command),
                Item::FileChange { changes } => {
                    dialogue.record_tool_call(
                        "patch",
                        changes.first().map_or("", |change| &change.path),
                    );
                }
                Item::AgentMessage { .. } | Item::Other => {}
            },
            "item/completed" => {
                let event: ItemEvent = parse("item", &params)?;
                if let Item::AgentMessage { text } = event.item
                    && event.thread_id == thread_id
                {
                    dialogue.record_message(&text);
                    answer = text;
                }
            }
            "error" => {
                let event: ErrorEvent = parse("error", &params)?;
                // Codex would try again for ever, and only the text tells this error from one that passes.
                if event.thread_id == thread_id
                    && event.error.message.contains("waiting for network")
                {
                    let details = event.error.additional_details.unwrap_or_default();
                    return Err(format!("it cannot reach its provider: {details}"));
                }
            }
            "turn/completed" => {
                let event: TurnCompleted = parse("turn", &params)?;
                if event.thread_id != thread_id {
                    continue;
                }
                if event.turn.status == "completed" {
                    return Ok(answer);
                }
                let why = event
                    .turn
                    .error
                    .map(|error| error.message)
                    .unwrap_or_default();
                return Err(format!("the turn ended as `{}`: {why}", event.turn.status));
            }
            _ => {}
        }
    }
}

/// The response to one of Codex's requests, without its id.
fn respond(
    request: &LaunchRequest<'_>,
    dialogue: &mut Dialogue<'_>,
    method: &str,
    params: &Value,
) -> Result<Value, String> {
    Ok(match (method, dialogue.broker) {
        ("item/tool/call", Some(broker)) => {
            let ToolCall { tool, arguments } = parse("tool call", params)?;
            dialogue.record_tool_call(&tool, subject_of(&arguments));
            let (text, success) = broker.call(&tool, &arguments);
            json!({ "result": { "success": success, "contentItems": [{ "type": "inputText", "text": text }] } })
        }
        ("item/commandExecution/requestApproval" | "item/fileChange/requestApproval", _) => {
            // What goes through the executor is screened and confined there, whatever is answered here.
            let decision = if request.mechanism() == Mechanism::Executor {
                "accept"
            } else {
                "decline"
            };
            json!({ "result": { "decision": decision } })
        }
        _ => json!({ "error": { "code": -32601, "message": "nobody attends this turn" } }),
    })
}

/// What Codex has said of its configuration, for the probe.
struct Reported {
    server: Initialized,
    started: ThreadStarted,
    settings: ThreadSettings,
    features: Features,
    requirements: Requirements,
}

impl Reported {
    fn fill_in(&self, request: &LaunchRequest<'_>, found: &mut ReadBack) {
        found.version.clone_from(&self.settings.thread.cli_version);
        let switched_off = config::switched_off(request);
        for feature in &self.features.data {
            if switched_off.contains(&feature.name.as_str()) {
                found.surfaces.push(Surface {
                    name: feature.name.clone(),
                    is_on: feature.enabled,
                });
            }
        }

        let environments = &self.settings.thread.environments;
        let names: Vec<_> = environments
            .iter()
            .flatten()
            .map(|each| each.environment_id.as_str())
            .collect();
        let profile = self.started.profile().unwrap_or_default();
        found.is_mechanism_active = match request.mechanism() {
            Mechanism::NativeProfile => profile == profile::NAME,
            Mechanism::Executor => names == ["ringfence"],
            _ => environments.as_ref().is_some_and(Vec::is_empty),
        };
        found.mechanism_evidence = match request.mechanism() {
            Mechanism::NativeProfile => format!("the thread's permission profile is `{profile}`"),
            _ => format!("the thread's environments are {names:?}"),
        };

        // Codex records its trust in a repository by rewriting its configuration.
        let written = std::fs::read(self.server.codex_home.join(CONFIG_FILE));
        let written: Value = toml::from_slice(&written.unwrap_or_default()).unwrap_or_default();
        let project = &written["projects"][&*request.policy().workspace.to_string_lossy()];
        found.trusts_repository = project["trust_level"] != "untrusted";
        found.requirements = self.check_requirements();
    }

    fn check_requirements(&self) -> Vec<Requirement> {
        // Codex spells the same value in kebab case in one place and in camel case in another.
        let normalised = |word: &Value| {
            word.as_str()
                .unwrap_or_default()
                .replace('-', "")
                .to_lowercase()
        };
        let required = &self.requirements;
        let mut checked = Vec::new();
        for (name, allowed, used) in [
            (
                "allowedApprovalPolicies",
                &required.allowed_approval_policies,
                &self.settings.approval_policy,
            ),
            (
                "allowedSandboxModes",
                &required.allowed_sandbox_modes,
                &json!(self.settings.sandbox.name),
            ),
        ] {
            if let Some(allowed) = allowed {
                let holds = allowed
                    .iter()
                    .any(|word| normalised(word) == normalised(used));
                checked.push(Requirement {
                    name: name.to_owned(),
                    holds,
                });
            }
        }
        for (name, pinned) in required.feature_requirements.iter().flatten() {
            if let Some(feature) = self
                .features
                .data
                .iter()
                .find(|feature| feature.name == *name)
            {
                checked.push(Requirement {
                    name: format!("features.{name}"),
                    holds: feature.enabled == *pinned,
                });
            }
        }
        checked
    }
}
