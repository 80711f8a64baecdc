//! Anthropic's Claude Code.

use super::AgentFacts;
use crate::builtin::row;
use crate::harness::Mechanism;

pub const FACTS: AgentFacts = AgentFacts {
    name: "claude",
    title: "Claude Code",
    mechanisms: &[Mechanism::Broker, Mechanism::Prefix],
    interactive_mechanism: Mechanism::Prefix,
    directory: ".claude",
    directory_variable: "CLAUDE_CONFIG_DIR",
    instruction_file: "CLAUDE.md",
    managed_files: &[
        "/etc/claude-code/managed-settings.json",
        "/etc/claude-code/managed-settings.d",
        "/etc/claude-code/managed-mcp.json",
    ],
    sign_in_files: &[
        ".claude/.credentials.json",
        ".claude/.claude.json",
        ".claude/backups",
        ".claude.json",
    ],
    private_paths: &[row(
        &[
            ".claude*",
            ".config/claude",
            ".config/anthropic",
            ".cache/claude*",
        ],
        "Claude Code's settings and conversations",
    )],
    relocations: &[
        ("CLAUDE_CONFIG_DIR", ".claude"),
        ("ANTHROPIC_CONFIG_DIR", ".config/anthropic"),
    ],
    secret_path_variables: &["CLAUDE_SECURESTORAGE_CONFIG_DIR"],
    project_directories: &[".claude"],
    protected_top_names: &[row(
        &[".claude.json"],
        "Claude Code starts the servers listed in it",
    )],
};
