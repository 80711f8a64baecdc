//! The parts of `codex app-server`'s messages that Ringfence relies on. Other fields and types are ignored.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::Value;

/// A JSON-RPC request, notification or response.
#[derive(Deserialize)]
pub struct Message {
    /// Null in a notification.
    #[serde(default)]
    pub id: Value,
    /// `None` in a response.
    pub method: Option<String>,
    #[serde(default)]
    pub params: Value,
    #[serde(default)]
    pub result: Value,
    pub error: Option<Failure>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Failure {
    pub message: String,
    pub additional_details: Option<String>,
}

#[derive(Deserialize)]
pub struct Identified {
    pub id: String,
}

/// The result of `thread/start`.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ThreadStarted {
    pub thread: Identified,
    pub active_permission_profile: Option<Identified>,
}

impl ThreadStarted {
    pub fn profile(&self) -> Option<&str> {
        Some(&self.active_permission_profile.as_ref()?.id)
    }
}

/// The parameters of `item/tool/call`.
#[derive(Deserialize)]
pub struct ToolCall {
    pub tool: String,
    pub arguments: Value,
}

/// The parameters of `item/started` and `item/completed`.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ItemEvent {
    pub thread_id: String,
    pub item: Item,
}

#[derive(Deserialize)]
#[serde(tag = "type", rename_all = "camelCase")]
pub enum Item {
    AgentMessage {
        text: String,
    },
    CommandExecution {
        command: String,
    },
    FileChange {
        changes: Vec<Change>,
    },
    #[serde(other)]
    Other,
}

#[derive(Deserialize)]
pub struct Change {
    pub path: String,
}

/// The parameters of `error`.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ErrorEvent {
    pub thread_id: String,
    pub error: Failure,
}

/// The parameters of `turn/completed`.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct TurnCompleted {
    pub thread_id: String,
    pub turn: TurnEnd,
}

#[derive(Deserialize)]
pub struct TurnEnd {
    pub status: String,
    pub error: Option<Failure>,
}

/// What the probe reads of the result of `initialize`.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Initialized {
    pub codex_home: std::path::PathBuf,
}

/// What the probe reads of the result of `thread/start`, besides [`ThreadStarted`].
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ThreadSettings {
    pub thread: ThreadDetails,
    /// A word, or a table.
    pub approval_policy: Value,
    pub sandbox: SandboxMode,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ThreadDetails {
    pub cli_version: String,
    pub environments: Option<Vec<Environment>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Environment {
    pub environment_id: String,
}

#[derive(Deserialize)]
pub struct SandboxMode {
    #[serde(rename = "type")]
    pub name: String,
}

/// The result of `experimentalFeature/list`.
#[derive(Deserialize)]
pub struct Features {
    pub data: Vec<Feature>,
}

#[derive(Deserialize)]
pub struct Feature {
    pub name: String,
    pub enabled: bool,
}

/// The result of `configRequirements/read`.
#[derive(Deserialize)]
pub struct RequirementsRead {
    pub requirements: Option<Requirements>,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Requirements {
    pub allowed_approval_policies: Option<Vec<Value>>,
    pub allowed_sandbox_modes: Option<Vec<Value>>,
    pub feature_requirements: Option<BTreeMap<String, bool>>,
}
