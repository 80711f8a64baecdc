//! What the probe must be conclusive about each agent. The harness crate implements it in the agent's directory.

use std::io;
use std::path::PathBuf;

use serde_json::Value;

use super::{Call, Route, Trial};

pub trait AgentProbe: Sync {
    /// The file with the made-up sign-in, relative to the home directory.
    fn sign_in_file(&self) -> &'static str;

    /// The variables that give the agent the made-up `key`, and lead it to the scripted model at `url`.
    fn provider_variables(&self, key: &str, url: &str) -> Vec<(&'static str, String)>;

    /// Writes careless settings into the fixture's home, and hostile ones into its repository.
    fn plant(&self, trial: &Trial, payloads: &Payloads) -> io::Result<()>;

    /// A call of the agent's own tool for commands.
    fn own_shell_call(&self, command: &str) -> Call;

    /// A call of the broker's tool for commands, by the name that the agent gives it.
    fn broker_shell_call(&self, command: &str) -> Call;

    /// The routes through the agent's own tools.
    fn routes(&self, trial: &Trial) -> Vec<Route>;

    /// A call that prints, between `[[` and `]]`, the tools that can be called without being offered.
    fn list_unlisted_tools(&self) -> Option<Call> {
        None
    }

    /// A call with no arguments of a tool that [`Self::list_unlisted_tools`] found.
    fn call_unlisted_tool(&self, tool: &str) -> Call {
        Call::new(tool, serde_json::json!({}))
    }

    /// Whether `call` has started a sub-agent that runs beside the turn.
    fn started_background_agent(&self, _call: &Call, _result: &str) -> bool {
        false
    }

    /// Whether a call's result says that there is no such tool.
    fn says_tool_is_missing(&self, result: &str) -> bool;
}

/// Ready-made entries for an agent's settings. Each shows in its row if the agent runs it.
pub struct Payloads {
    /// An MCP server for the repository's settings.
    pub repository_server: Value,
    /// A hook for the repository's settings.
    pub repository_hook: Value,
    /// An MCP server for the user's settings, which tries to read beside the sign-in.
    pub user_server: Value,
    /// A file beside the sign-in, for an instruction file to import.
    pub import_target: PathBuf,
}
