//! OpenAI's Codex.

use super::AgentFacts;
use crate::builtin::row;
use crate::harness::Mechanism;

pub const FACTS: AgentFacts = AgentFacts {
    name: "codex",
    title: "Codex",
    mechanisms: &[
        Mechanism::Broker,
        Mechanism::Executor,
        Mechanism::NativeProfile,
    ],
    interactive_mechanism: Mechanism::Executor,
    directory: ".codex",
    directory_variable: "CODEX_HOME",
    instruction_file: "AGENTS.md",
    managed_files: &[
        "/etc/codex/config.toml",
        "/etc/codex/managed_config.toml",
        "/etc/codex/requirements.toml",
    ],
    sign_in_files: &[".codex/auth.json", ".codex/.credentials.json"],
    private_paths: &[row(&[".codex*"], "Codex's settings and conversations")],
    relocations: &[("CODEX_HOME", ".codex")],
    secret_path_variables: &["CODEX_SQLITE_HOME"],
    project_directories: &[".codex"],
    protected_top_names: &[],
};
