//! One turn with `codex app-server`.

use ringfence_policy::harness::Mechanism;
use ringfence_probe::Protection;
use serde_json::{Value, json};

use super::{config, profile};
use crate::dialogue::{Dialogue, list, text};
use crate::isolation::{LaunchContext, Purpose};

/// Nothing else happens before the turn starts, and nothing that matters after it.
fn request(dialogue: &mut Dialogue<'_>, method: &str, params: Value) -> Result<Value, String> {
    dialogue
        .input
        .send(json!({ "id": method, "method": method, "params": params }));
    loop {
        let mut message = dialogue.receive()?;
        if message["id"] == method && message["method"].is_null() {
            return match message["error"]["message"].as_str() {
                Some(why) => Err(format!("it refused `{method}`: {why}")),
                None => Ok(message["result"].take()),
            };
        }
    }
}

fn start_thread(
    launch_context: &LaunchContext<'_>,
    dialogue: &mut Dialogue<'_>,
    instructions: &str,
) -> Result<Value, String> {
    let (resolved, is_redirected) = (
        launch_context.resolved,
        launch_context.has(Protection::Redirection),
    );
    let cwd = if resolved.sees_workspace() || !is_redirected {
        launch_context.run_context.policy.start_dir.clone()
    } else {
        launch_context.dir.join("work")
    };
    let mut params = json!({
        "cwd": cwd.to_string_lossy(), "ephemeral": !launch_context.is_personal, "model": resolved.model,
        "developerInstructions": instructions,
        // Under `never`, Codex refuses `rm -f`, which the sandbox makes harmless.
        "approvalPolicy": if resolved.mechanism == Mechanism::Executor { "on-request" } else { "never" },
    });
    if !launch_context.has(Protection::Project) {
        params["config"] = json!({ "bypass_hook_trust": true });
    }
    let is_native = resolved.mechanism == Mechanism::NativeProfile && is_redirected;
    if is_native {
        params["permissions"] = profile::NAME.into();
    } else if resolved.mechanism == Mechanism::Broker {
        let tools = ringfence_broker::definitions()
            .into_iter()
            .filter(|_| launch_context.has_tools)
            .map(|tool| {
                json!({
                    "type": "function", "name": tool["name"], "description": tool["description"],
                    "inputSchema": tool["inputSchema"],
                })
            });
        params["dynamicTools"] = tools.collect();
        params["environments"] = if is_redirected {
            json!([])
        } else {
            Value::Null
        };
    }
    let thread = request(dialogue, "thread/start", params)?;
    // Where its requirements forbid the profile, Codex falls back to another with only a warning.
    if is_native && thread["activePermissionProfile"]["id"] != profile::NAME {
        return Err("it did not apply Ringfence's permission profile".to_owned());
    }
    Ok(thread)
}

pub fn hold(
    launch_context: &LaunchContext<'_>,
    dialogue: &mut Dialogue<'_>,
) -> Result<String, String> {
    let Purpose::Turn {
        instructions,
        schema,
    } = launch_context.purpose
    else {
        return Err("it is not unattended".to_owned());
    };
    let client = json!({ "name": "ringfence", "version": env!("CARGO_PKG_VERSION") });
    let server = request(
        dialogue,
        "initialize",
        json!({ "clientInfo": client, "capabilities": { "experimentalApi": true } }),
    )?;
    dialogue.input.send(json!({ "method": "initialized" }));
    let thread = start_thread(launch_context, dialogue, instructions)?;
    let (id, input) = (
        &thread["thread"]["id"],
        json!([{ "type": "text", "text": dialogue.prompt }]),
    );
    let params = json!({ "threadId": id, "input": input, "outputSchema": schema, "effort": launch_context.resolved.effort });
    dialogue
        .input
        .send(json!({ "id": "turn/start", "method": "turn/start", "params": params }));
    let answer = follow(launch_context, dialogue, id)?;
    if dialogue.read_back.is_some() {
        read_back(
            launch_context,
            dialogue,
            &thread,
            text(&server["codexHome"]),
        )?;
    }
    Ok(answer)
}

fn follow(
    launch_context: &LaunchContext<'_>,
    dialogue: &mut Dialogue<'_>,
    thread: &Value,
) -> Result<String, String> {
    let (mut answer, input, broker) = (String::new(), dialogue.input, dialogue.broker);
    loop {
        let message = dialogue.receive()?;
        let (id, params, item) = (
            &message["id"],
            &message["params"],
            &message["params"]["item"],
        );
        let is_ours = params["threadId"] == *thread;
        match (text(&message["method"]), broker) {
            ("", _) if message["error"].is_object() => {
                return Err(text(&message["error"]["message"]).to_owned());
            }
            ("item/tool/call", Some(broker)) => {
                dialogue.called(text(&params["tool"]), &params["arguments"]);
                let (result, success) = broker.call(text(&params["tool"]), &params["arguments"]);
                let content = json!([{ "type": "inputText", "text": result }]);
                input.send(
                    json!({ "id": id, "result": { "success": success, "contentItems": content } }),
                );
            }
            // The executor screens and confines it all the same.
            ("item/commandExecution/requestApproval" | "item/fileChange/requestApproval", _) => {
                let decision = if launch_context.resolved.mechanism == Mechanism::Executor {
                    "accept"
                } else {
                    "decline"
                };
                input.send(json!({ "id": id, "result": { "decision": decision } }));
            }
            (method, _) if !method.is_empty() && !id.is_null() => {
                input.send(
                    json!({ "id": id, "error": { "code": -32601, "message": "nobody attends this turn" } }),
                );
            }
            ("item/started", _) if item["type"] == "commandExecution" => {
                dialogue.called("run", item)
            }
            ("item/started", _) if item["type"] == "fileChange" => {
                dialogue.called("patch", &item["changes"][0])
            }
            ("item/completed", _) if is_ours && item["type"] == "agentMessage" => {
                answer = text(&item["text"]).to_owned();
                dialogue.said(&answer);
            }
            // It would try again for ever.
            ("error", _)
                if is_ours && text(&params["error"]["message"]).contains("waiting for network") =>
            {
                return Err(format!(
                    "it cannot reach its provider: {}",
                    text(&params["error"]["additionalDetails"])
                ));
            }
            ("turn/completed", _) if is_ours => {
                return match (
                    text(&params["turn"]["status"]),
                    text(&params["turn"]["error"]["message"]),
                ) {
                    ("completed", _) => Ok(answer),
                    (status, why) => Err(format!("the turn ended as `{status}`: {why}")),
                };
            }
            _ => {}
        }
    }
}

fn read_back(
    launch_context: &LaunchContext<'_>,
    dialogue: &mut Dialogue<'_>,
    thread: &Value,
    home: &str,
) -> Result<(), String> {
    let features = request(
        dialogue,
        "experimentalFeature/list",
        json!({ "limit": 1000 }),
    )?;
    let requirements =
        request(dialogue, "configRequirements/read", Value::Null)?["requirements"].clone();
    let Some(found) = &mut dialogue.read_back else {
        return Ok(());
    };
    let (started, off) = (&thread["thread"], config::switched_off(launch_context));
    found.version = text(&started["cliVersion"]).to_owned();
    for feature in features["data"]
        .as_array()
        .into_iter()
        .flatten()
        .filter(|feature| off.contains(&text(&feature["name"])))
    {
        found.surfaces.push((
            text(&feature["name"]).to_owned(),
            feature["enabled"] != false,
        ));
    }
    let environments = list(&started["environments"]);
    let environments: Vec<_> = environments
        .map(|environment| text(&environment["environmentId"]))
        .collect();
    let profile = text(&thread["activePermissionProfile"]["id"]);
    found.profile = match launch_context.resolved.mechanism {
        Mechanism::NativeProfile => (
            profile == profile::NAME,
            format!("the thread's permission profile is `{profile}`"),
        ),
        Mechanism::Executor => (
            environments == ["ringfence"],
            format!("the thread's environments are {environments:?}"),
        ),
        _ => (
            started["environments"] == json!([]),
            format!("the thread's environments are {environments:?}"),
        ),
    };
    let written = std::fs::read(std::path::Path::new(home).join("config.toml"));
    let written: Value = toml::from_slice(&written.unwrap_or_default()).unwrap_or_default();
    let trust = &written["projects"][&*launch_context
        .run_context
        .policy
        .workspace
        .to_string_lossy()]["trust_level"];
    found.is_trusted = trust != "untrusted";

    let kebab = |word: &Value| text(word).replace('-', "").to_lowercase();
    let demands = [
        ("allowedApprovalPolicies", &thread["approvalPolicy"]),
        ("allowedSandboxModes", &thread["sandbox"]["type"]),
    ];
    for (key, used) in demands {
        let allowed = requirements[key].as_array();
        found.requirements.extend(allowed.map(|allowed| {
            (
                key.to_owned(),
                allowed.iter().any(|word| kebab(word) == kebab(used)),
            )
        }));
    }
    for (name, pinned) in requirements["featureRequirements"]
        .as_object()
        .into_iter()
        .flatten()
    {
        let feature = list(&features["data"]).find(|feature| feature["name"] == *name);
        found.requirements.extend(
            feature.map(|feature| (format!("features.{name}"), feature["enabled"] == *pinned)),
        );
    }
    Ok(())
}
