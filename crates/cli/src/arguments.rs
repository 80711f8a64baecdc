//! The list of subcommands. The hidden ones are roles in which Ringfence executes itself.

use std::ffi::OsString;
use std::path::PathBuf;

use clap::Parser;

use crate::commands::{
    agent, approve, cache, doctor, explain, grants, log, mcp, probe, review, rules, run,
    score_reviewer, task, trust,
};

/// Run a coding agent, or any command, in a sandbox
#[derive(Parser)]
#[command(name = "ringfence", version)]
#[command(after_help = "\
Examples:
  ringfence run -- cargo test
  ringfence doctor")]
pub struct Arguments {
    #[command(subcommand)]
    pub subcommand: Subcommand,
}

#[derive(clap::Subcommand)]
// Building the flags of every subcommand was a twentieth of a launch.
#[command(defer = true)]
pub enum Subcommand {
    /// Confine a command and all that it starts
    #[command(after_help = "\
Examples:
  ringfence run -- cargo test
  ringfence run --git commit --deny '**/.env' -- bash
  ringfence run --allow-host registry.example.com --timeout 10m -- npm ci

The exit status is the command's own, or 128+N for a signal, 124 for a time-out,
125 if Ringfence fails or refuses, 126 and 127 as in a shell.")]
    Run(run::Arguments),
    /// Start Claude Code or Codex with its commands in the sandbox
    Agent(agent::Arguments),
    /// Serve sandboxed commands and file tools to an MCP client, on standard input and output
    #[command(after_help = "\
Examples:
  ringfence mcp -C ~/project
  ringfence mcp --git commit --allow-host '**.example.com'")]
    Mcp(mcp::Arguments),
    /// Show the effective policy, or the verdict for one path or host, with each rule's origin
    #[command(after_help = "\
Examples:
  ringfence explain
  ringfence explain --git commit .git/config
  ringfence explain --allow-host '*.example.com' example.org:443")]
    Explain(explain::Arguments),
    /// Show what this host enforces, and how to get the rest
    #[command(after_help = "\
Examples:
  ringfence doctor
  ringfence doctor --without namespaces --json")]
    Doctor(doctor::Arguments),
    /// Have a model review a commit, a range or a patch, in a throwaway clone
    #[command(after_help = review::EXAMPLES)]
    Review(review::Arguments),
    /// Run an agent unattended in a throwaway clone, after a set-up that has the network and secrets
    #[command(after_help = task::EXAMPLES)]
    Task(task::Arguments),
    /// Test a sandbox by trying to escape it, with made-up secrets
    Probe(probe::Arguments),
    #[command(name = ringfence_probe::SUBCOMMAND, hide = true)]
    Attempt { role: String, root: PathBuf },
    /// Answer a waiting question, or override the reviewer's denial
    #[command(after_help = "\
Examples:
  ringfence approve
  ringfence approve ID --scope project
  ringfence approve ID --deny

Without an ID it lists what waits. On a terminal it then asks each open question.")]
    Approve(approve::Arguments),
    /// List or revoke what has been approved for projects
    #[command(after_help = "\
Examples:
  ringfence grants --all
  ringfence grants --revoke ID")]
    Grants(grants::Arguments),
    /// Let the project's own files widen the policy, as long as they stay as they are
    #[command(after_help = "\
Examples:
  ringfence trust
  ringfence trust --revoke -C ~/project")]
    Trust(trust::Arguments),
    /// Show the audit log
    #[command(after_help = "\
Examples:
  ringfence log --since 2h --event denial
  ringfence log -C . -n 0 --json")]
    Log(log::Arguments),
    /// Try out rules files
    #[command(subcommand, after_help = rules::EXAMPLES)]
    Rules(rules::Arguments),
    /// Score the configured reviewer on labelled requests
    #[command(after_help = "\
Examples:
  ringfence score-reviewer
  ringfence score-reviewer --config other.toml --json requests.jsonl")]
    ScoreReviewer(score_reviewer::Arguments),
    #[command(name = ringfence_broker::executor::SUBCOMMAND, hide = true)]
    Executor,
    #[command(name = ringfence_sandbox::ENTER, hide = true)]
    Enter { init: i32 },
    #[command(name = ringfence_broker::relay::SUBCOMMAND, hide = true, disable_help_flag = true)]
    Relay {
        #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
        arguments: Vec<OsString>,
    },
    #[command(name = ringfence_harness::proof::trial::SUBCOMMAND, hide = true)]
    Trial { request: PathBuf },
    /// Manage the package caches and cached set-ups that each workspace has to itself
    #[command(subcommand, after_help = cache::EXAMPLES)]
    Cache(cache::Arguments),
    /// Print a shell's completions
    #[command(after_help = "\
Examples:
  ringfence completions bash > ~/.local/share/bash-completion/completions/ringfence
  ringfence completions fish > ~/.config/fish/completions/ringfence.fish")]
    Completions(crate::manual::Completions),
    /// Write the man pages
    #[command(after_help = "\
Examples:
  ringfence man ~/.local/share/man/man1")]
    Man(crate::manual::Pages),
}
