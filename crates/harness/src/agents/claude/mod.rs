//! Claude Code, under `broker` or `prefix`. It keeps its own directory, and is configured by flags.

mod dialogue;
mod probe;
mod settings;
pub mod shell;

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};

use ringfence_base::Error;
use ringfence_broker::relay::{SCRIPT, ShellScript};
use ringfence_policy::approvals::Reviewer;
use ringfence_policy::harness::{Harness, Mechanism};
use ringfence_run::RunContext;
use ringfence_sandbox::TempDirGuard;
use serde_json::{Map, Value, json};

use self::settings::Settings;
use super::{Adapter, ProbeAdapter};
use crate::arguments::{allow_named_files, option, refuse, without};
use crate::dialogue::Dialogue;
use crate::instructions::{self, Imports};
use crate::launch::{ConfigFile, Launch, LaunchRequest, Purpose, Syntax, broker_tools};

const NAME: &str = "claude";
/// The name of the MCP server with the broker's tools.
const SERVER: &str = "ringfence";
/// In the run's directory.
const SETTINGS_FILE: &str = "settings.json";
const SERVERS_FILE: &str = "servers.json";
/// The variables that it gets and its commands do not.
const VARIABLES: [&str; 7] = [
    "ANTHROPIC_*",
    "API_TIMEOUT_MS",
    "CLAUDE_CODE_MAX_*",
    "CLAUDE_CODE_OAUTH_*",
    "CLAUDE_CODE_USE_*",
    "CLAUDE_CONFIG_DIR",
    "MAX_THINKING_TOKENS",
];
const SWITCHES: [(&str, &str); 8] = [
    // It keeps memories with tools that it does not have here.
    ("CLAUDE_CODE_DISABLE_AUTO_MEMORY", "1"),
    // It would answer a plain `cat` itself, without the prefix.
    ("CLAUDE_CODE_DISABLE_IN_PROCESS_SHELL_READS", "1"),
    ("CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC", "1"),
    // Otherwise it asks whether to trust the repository, and a yes would hold for the plain harness too.
    ("CLAUDE_CODE_SANDBOXED", "1"),
    ("CLAUDE_CODE_SHELL", "/bin/bash"),
    ("DISABLE_AUTOUPDATER", "1"),
    ("ENABLE_CLAUDEAI_MCP_SERVERS", "false"),
    ("ENABLE_TOOL_SEARCH", "false"),
];
/// Those of its own tools that touch neither files nor the network from within its process.
const OWN_TOOLS: [&str; 9] = [
    "Agent",
    "AskUserQuestion",
    "Bash",
    "Skill",
    "TaskCreate",
    "TaskList",
    "TaskStop",
    "TaskUpdate",
    "TodoWrite",
];
const INSTRUCTIONS: [&[&str]; 3] = [
    &["CLAUDE.md", "AGENTS.md"],
    &[".claude/CLAUDE.md"],
    &["CLAUDE.local.md"],
];
const FILE_TOOLS: &str = "Read, search and change files with Bash and the `mcp__ringfence__` tools; \
    there is no Read, Write or Edit. A path after `@` has not been read for you.";
const PREFIX_CHECK: &str = r#"[ "$CLAUDE_CODE_SHELL_PREFIX" = "$0" ] || { echo "Ringfence's shell prefix was replaced" >&2; exit 2; }"#;
const REFUSED: [(&[&str], &str); 4] = [
    (
        &[
            "--bare",
            "--mcp-config",
            "--restricted",
            "--safe-mode",
            "--setting-sources",
            "--settings",
            "--tools",
        ],
        "Ringfence sets this, to keep the repository and the model from your sign-in",
    ),
    (
        &[
            "--agents",
            "--append-system-prompt-file",
            "--chrome",
            "--ide",
            "--plugin-dir",
            "--plugin-url",
        ],
        "it would bring in programs or files that Ringfence does not confine",
    ),
    (
        &[
            "--background",
            "--bg",
            "--cloud",
            "--desktop",
            "--environment",
            "--remote-control",
            "--teleport",
            "--tmux",
            "--worktree",
            "-w",
        ],
        "the work would happen outside the sandbox",
    ),
    (
        &["--add-dir"],
        "give Ringfence `--write` or `--read`, before `--`",
    ),
];
/// Subcommands that manage Claude Code itself.
const MANAGING: [&str; 10] = [
    "agents",
    "auth",
    "doctor",
    "install",
    "mcp",
    "plugin",
    "plugins",
    "setup-token",
    "update",
    "upgrade",
];

pub(super) struct Claude;

/// The user's own directory for Claude Code.
fn directory(run: &RunContext) -> Option<PathBuf> {
    NAME.parse::<Harness>()
        .ok()?
        .directory(&run.sources.context)
}

impl Adapter for Claude {
    fn name(&self) -> &'static str {
        NAME
    }

    fn executables_in(&self, npm_package: &Path) -> Vec<PathBuf> {
        vec![npm_package.join("claude")]
    }

    fn check_arguments(&self, arguments: &[OsString]) -> Result<(), Error> {
        refuse(arguments, &REFUSED, &MANAGING)
    }

    fn headless_arguments(&self) -> &'static [&'static str] {
        &["-p", "--print"]
    }

    fn usual_model(&self, run: &RunContext, arguments: &[OsString]) -> Option<String> {
        let settings = Settings::of_user(run).ok()?;
        option(arguments, &["--model"])
            .or_else(|| settings.variable(run, "ANTHROPIC_MODEL"))
            .or_else(|| settings.file["model"].as_str().map(Into::into))
    }

    fn is_signed_in(&self, run: &RunContext) -> bool {
        let is_set = |name: &&str| run.sources.context.variable(name.as_ref()).is_some();
        directory(run).is_some_and(|dir| dir.join(".credentials.json").exists())
            || [
                "ANTHROPIC_API_KEY",
                "ANTHROPIC_AUTH_TOKEN",
                "CLAUDE_CODE_OAUTH_TOKEN",
            ]
            .iter()
            .any(is_set)
    }

    fn tools(&self, mechanism: Mechanism) -> Vec<String> {
        let mut tools: Vec<_> = broker_tools()
            .map(|name| format!("mcp__{SERVER}__{name}"))
            .collect();
        if mechanism == Mechanism::Prefix {
            tools.extend(OWN_TOOLS.map(String::from));
        }
        tools
    }

    fn prepare(&self, request: &LaunchRequest<'_>) -> Result<Launch, Error> {
        let user = Settings::of_user(request.run)?;
        let mut launch = request.base_launch(&VARIABLES, &user.urls(request))?;
        user.grant_own_files(request, &mut launch)?;
        let settings = add_settings(request, &user, &mut launch)?;
        add_servers(request, &user, &mut launch)?;
        add_tools(request, &mut launch);
        let instructions = write_instructions(request)?;
        // A repository's settings could switch the prefix off.
        let sources = if request.is_personal { "user" } else { "" };
        launch.argv.extend([
            "--strict-mcp-config".into(),
            "--setting-sources".into(),
            sources.into(),
            "--settings".into(),
            settings.into(),
            "--append-system-prompt-file".into(),
            instructions.into(),
        ]);
        let arguments = match request.purpose {
            Purpose::Agent(arguments) => without(arguments, &["--append-system-prompt"]),
            Purpose::Turn { schema, .. } => unattended_arguments(request, schema),
        };
        allow_named_files(request, &arguments, &mut launch)?;
        launch.argv.extend(arguments);
        Ok(launch)
    }

    fn converse(
        &self,
        request: &LaunchRequest<'_>,
        dialogue: &mut Dialogue<'_>,
    ) -> Result<String, String> {
        dialogue::run_turn(request, dialogue)
    }

    fn hook_can_end_turn(&self) -> bool {
        true
    }

    fn read_shell_script(&self, script: &str) -> Option<ShellScript> {
        Some(shell::read_script(script))
    }

    fn probe(&self) -> &'static dyn ProbeAdapter {
        &probe::ClaudeProbe
    }
}

/// Writes what is appended to the system prompt, and returns its file.
fn write_instructions(request: &LaunchRequest<'_>) -> Result<PathBuf, Error> {
    let mut text = match request.purpose {
        Purpose::Agent(arguments) => {
            let own = option(arguments, &["--append-system-prompt"]).unwrap_or_default();
            format!("{own}\n\n{}", ringfence_broker::briefing(request.policy()))
        }
        Purpose::Turn { instructions, .. } => instructions.to_owned(),
    };
    text.push(' ');
    if request.mechanism() == Mechanism::Prefix {
        text.push_str(FILE_TOOLS);
    }
    if request.is_personal {
        text.push_str(&instructions::read(
            request.policy(),
            &INSTRUCTIONS,
            Imports::Follow,
        ));
    }
    request.write("instructions.md", &text)
}

fn unattended_arguments(request: &LaunchRequest<'_>, schema: Option<&Value>) -> Vec<OsString> {
    let always = [
        "-p",
        "--output-format=stream-json",
        "--verbose",
        "--no-session-persistence",
        "--permission-mode=dontAsk",
    ];
    let mut words = always.map(OsString::from).to_vec();
    if !request.is_personal {
        words.push("--disable-slash-commands".into());
    }
    if request.mechanism() == Mechanism::Broker {
        words.push("--restricted".into());
    }
    if let Some(model) = &request.resolved.model {
        words.push(format!("--model={model}").into());
    }
    if let Some(effort) = &request.resolved.effort {
        words.push(format!("--effort={effort}").into());
    }
    if let Some(schema) = schema {
        words.push(format!("--json-schema={schema}").into());
    }
    words
}

/// Sets Claude Code's variables. Returns those that go into its settings too, where they override the user's.
fn add_variables(
    request: &LaunchRequest<'_>,
    user: &Settings,
    launch: &mut Launch,
) -> Result<BTreeMap<&'static str, String>, Error> {
    let mut forced: BTreeMap<_, String> = SWITCHES.map(|(name, value)| (name, value.into())).into();
    forced.insert("CLAUDE_CODE_DISABLE_FILE_MENTIONS", "1".into());
    if !request.is_personal {
        forced.insert("CLAUDE_CODE_DISABLE_ATTACHMENTS", "1".into());
        forced.insert("CLAUDE_CODE_DISABLE_GIT_INSTRUCTIONS", "1".into());
    }
    if request.mechanism() == Mechanism::Prefix {
        let prefix = request.write_relay_script("shell", &format!("shell {NAME}"))?;
        forced.insert("CLAUDE_CODE_SHELL_PREFIX", prefix.to_string_lossy().into());
        // The model reads the output of background commands there. No command can write there, to plant a link.
        let temp = TempDirGuard::create(&user.dir, "ringfence-")?;
        forced.insert("CLAUDE_CODE_TMPDIR", temp.path().to_string_lossy().into());
        launch.mask.shown.push(temp.path().to_owned());
        launch.temp_dirs.push(temp);
    }
    let variables = &mut launch.sandbox.variables;
    variables.extend(
        forced
            .iter()
            .map(|(name, value)| (name.into(), value.into())),
    );
    if let Some(path) = variables.get(OsStr::new("PATH")) {
        forced.insert("PATH", path.to_string_lossy().into());
    }
    if !request.is_personal {
        // It does not load the user's settings then, but still needs the provider that they choose.
        for (name, value) in user.variables() {
            if name.starts_with("ANTHROPIC_") || name.starts_with("CLAUDE_CODE_USE_") {
                variables.insert(name.into(), value.into());
            }
        }
    }
    Ok(forced)
}

fn hook(command: &str, arguments: &[&str]) -> Value {
    json!([{ "type": "command", "command": command, "args": arguments }])
}

/// Adds the settings that override the user's, and returns their file.
fn add_settings(
    request: &LaunchRequest<'_>,
    user: &Settings,
    launch: &mut Launch,
) -> Result<PathBuf, Error> {
    let variables = add_variables(request, user, launch)?;
    // Its own sandbox cannot start within ours.
    let mut settings = json!({ "env": variables, "sandbox": { "enabled": false } });
    // Its `auto` mode would judge each command before Ringfence does.
    if request.is_personal && user.file["permissions"]["defaultMode"].is_null() {
        settings["permissions"] = json!({ "defaultMode": "default" });
    }
    if let Some(helper) = user.file["apiKeyHelper"].as_str() {
        settings["apiKeyHelper"] = helper.into();
    }
    if let Some(prefix) = variables.get("CLAUDE_CODE_SHELL_PREFIX") {
        // Managed settings, which a server can push at any time, override ours.
        let check = hook("/bin/sh", &["-c", PREFIX_CHECK, prefix]);
        settings["hooks"]["PreToolUse"] = json!([{ "matcher": "Bash", "hooks": check }]);
    }
    if matches!(request.purpose, Purpose::Agent(_))
        && request.policy().approvals.reviewer.value == Reviewer::Auto
    {
        let relay = hook(&request.dir.join(SCRIPT).to_string_lossy(), &["hook"]);
        for event in ["UserPromptSubmit", "PostToolBatch", "Stop"] {
            settings["hooks"][event] = json!([{ "hooks": relay }]);
        }
    }
    let path = request.dir.join(SETTINGS_FILE);
    launch.config_files.push(ConfigFile {
        path: path.clone(),
        syntax: Syntax::Json,
        content: settings,
    });
    Ok(path)
}

/// Adds the broker's MCP server, and the user's. A relay stands in for each local one, so the broker confines it.
fn add_servers(
    request: &LaunchRequest<'_>,
    user: &Settings,
    launch: &mut Launch,
) -> Result<(), Error> {
    let script = request.dir.join(SCRIPT);
    let relay = |arguments: &[&str]| json!({ "type": "stdio", "command": script.to_string_lossy(), "args": arguments });
    let mut servers = Map::new();
    for (name, mut server) in user.servers(request) {
        if server["command"].is_string() {
            let index = launch.servers.len().to_string();
            launch
                .servers
                .push(request.server(&name, &server, &launch.mask)?);
            server = relay(&["server", &index]);
        }
        servers.insert(name, server);
    }
    if request.has_tools {
        let tools = if request.mechanism() == Mechanism::Prefix {
            "files"
        } else {
            "tools"
        };
        servers.insert(SERVER.into(), relay(&[tools]));
    }
    let path = request.dir.join(SERVERS_FILE);
    launch
        .argv
        .extend(["--mcp-config".into(), path.clone().into()]);
    launch.config_files.push(ConfigFile {
        path,
        syntax: Syntax::Json,
        content: json!({ "mcpServers": servers }),
    });
    Ok(())
}

/// Adds the flags that choose Claude Code's own tools.
fn add_tools(request: &LaunchRequest<'_>, launch: &mut Launch) {
    let mut own: &[&str] = &[];
    // Ringfence asks about these itself.
    let mut approved = format!("mcp__{SERVER}");
    if request.mechanism() == Mechanism::Prefix {
        own = if request.is_personal {
            &OWN_TOOLS
        } else {
            &["Bash"]
        };
        approved.push_str(",Bash");
    }
    launch.argv.extend([
        "--tools".into(),
        own.join(",").into(),
        "--allowedTools".into(),
        approved.into(),
    ]);
}
