//! Claude Code, under `broker` or `prefix`. It keeps its own directory, and is configured by flags.

mod dialogue;
mod settings;

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use ringfence_base::Error;
use ringfence_broker::relay::SCRIPT;
use ringfence_policy::approvals::Reviewer;
use ringfence_policy::harness::Mechanism;
use ringfence_probe::Protection;
use ringfence_run::RunContext;
use ringfence_sandbox::TempDirGuard;
use serde_json::{Map, Value, json};

use self::settings::Settings;
use crate::arguments::{admit_files, option, refuse, without};
use crate::dialogue::Dialogue;
use crate::isolation::{Isolation, Launch, LaunchContext, Purpose, our_tools};

pub const SERVER: &str = "ringfence";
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

pub struct Claude;

pub fn directory(run_context: &RunContext) -> Option<PathBuf> {
    let context = &run_context.sources.context;
    context
        .path_in("CLAUDE_CONFIG_DIR")
        .map(Into::into)
        .or_else(|| Some(context.home()?.join(".claude")))
}

pub fn check_arguments(arguments: &[OsString]) -> Result<(), Error> {
    refuse(arguments, &REFUSED, &MANAGING)
}

impl Isolation for Claude {
    fn usual_model(&self, run_context: &RunContext, arguments: &[OsString]) -> Option<String> {
        let settings = Settings::of_user(run_context).ok()?;
        let configured = || {
            settings
                .variable(run_context, "ANTHROPIC_MODEL")
                .or(settings.file["model"].as_str().map(Into::into))
        };
        option(arguments, &["--model"]).or_else(configured)
    }

    fn is_signed_in(&self, run_context: &RunContext) -> bool {
        let is_set = |name: &str| {
            run_context
                .sources
                .context
                .variable(name.as_ref())
                .is_some()
        };
        directory(run_context).is_some_and(|dir| dir.join(".credentials.json").exists())
            || [
                "ANTHROPIC_API_KEY",
                "ANTHROPIC_AUTH_TOKEN",
                "CLAUDE_CODE_OAUTH_TOKEN",
            ]
            .into_iter()
            .any(is_set)
    }

    fn tools(&self, mechanism: Mechanism) -> Vec<String> {
        let own = OWN_TOOLS
            .iter()
            .filter(|_| mechanism == Mechanism::Prefix)
            .map(|&name| name.to_owned());
        our_tools()
            .map(|name| format!("mcp__{SERVER}__{name}"))
            .chain(own)
            .collect()
    }

    fn prepare(&self, launch_context: &LaunchContext<'_>) -> Result<Launch, Error> {
        let user = Settings::of_user(launch_context.run_context)?;
        let mut launch = launch_context.launch(&VARIABLES, &user.urls(launch_context))?;
        user.open_up(launch_context, &mut launch)?;
        let (settings, tools) = (
            configure(launch_context, &user, &mut launch)?,
            tools(launch_context, &user, &mut launch)?,
        );
        let (instructions, arguments) = match launch_context.purpose {
            Purpose::Agent(arguments) => {
                let own = option(arguments, &["--append-system-prompt"]).unwrap_or_default();
                (
                    format!(
                        "{own}\n\n{}",
                        ringfence_broker::briefing(&launch_context.run_context.policy)
                    ),
                    without(arguments, &["--append-system-prompt"]),
                )
            }
            Purpose::Turn {
                instructions,
                schema,
            } => (instructions.to_owned(), unattended(launch_context, schema)),
        };
        let project = launch_context.is_personal.then(|| {
            crate::instructions::of(&launch_context.run_context.policy, &INSTRUCTIONS, true)
        });
        let advice = if launch_context.resolved.mechanism == Mechanism::Prefix {
            FILE_TOOLS
        } else {
            ""
        };
        let instructions = launch_context.write(
            "instructions.md",
            &format!("{instructions} {advice}{}", project.unwrap_or_default()),
        )?;
        launch.argv.extend(tools);
        if launch_context.has(Protection::Project) {
            // A repository's settings could switch the prefix off.
            let sources = if launch_context.is_personal {
                "user"
            } else {
                ""
            };
            launch
                .argv
                .extend(["--strict-mcp-config", "--setting-sources", sources].map(Into::into));
        }
        launch.argv.extend([
            "--settings".into(),
            settings.into(),
            "--append-system-prompt-file".into(),
            instructions.into(),
        ]);
        admit_files(launch_context, &arguments, &mut launch)?;
        launch.argv.extend(arguments);
        Ok(launch)
    }

    fn converse(
        &self,
        launch_context: &LaunchContext<'_>,
        dialogue: &mut Dialogue<'_>,
    ) -> Result<String, String> {
        dialogue::hold(launch_context, dialogue)
    }
}

fn unattended(launch_context: &LaunchContext<'_>, schema: Option<&Value>) -> Vec<OsString> {
    let mut words = vec![
        "-p",
        "--output-format=stream-json",
        "--verbose",
        "--no-session-persistence",
        "--permission-mode=dontAsk",
    ];
    words.extend((!launch_context.is_personal).then_some("--disable-slash-commands"));
    words.extend(
        (launch_context.resolved.mechanism == Mechanism::Broker
            && launch_context.has(Protection::Project)
            && launch_context.has(Protection::Tools))
        .then_some("--restricted"),
    );
    let options = [
        ("model", launch_context.resolved.model.clone()),
        ("effort", launch_context.resolved.effort.clone()),
        ("json-schema", schema.map(Value::to_string)),
    ];
    let options = options
        .into_iter()
        .filter_map(|(name, value)| Some(format!("--{name}={}", value?)));
    words
        .into_iter()
        .map(Into::into)
        .chain(options.map(Into::into))
        .collect()
}

/// Writes the settings that beat the user's, and returns their file.
fn configure(
    launch_context: &LaunchContext<'_>,
    user: &Settings,
    launch: &mut Launch,
) -> Result<PathBuf, Error> {
    let text = |path: &Path| Value::from(path.to_string_lossy());
    let mut variables: Map<_, _> = SWITCHES
        .iter()
        .map(|&(name, value)| (name.into(), value.into()))
        .collect();
    variables.extend(
        (!launch_context.is_personal)
            .then(|| ("CLAUDE_CODE_DISABLE_GIT_INSTRUCTIONS".into(), "1".into())),
    );
    if launch_context.has(Protection::Mentions) {
        variables.insert("CLAUDE_CODE_DISABLE_FILE_MENTIONS".into(), "1".into());
        variables.extend(
            (!launch_context.is_personal)
                .then(|| ("CLAUDE_CODE_DISABLE_ATTACHMENTS".into(), "1".into())),
        );
    }
    if launch_context.resolved.mechanism == Mechanism::Prefix
        && launch_context.has(Protection::Redirection)
    {
        variables.insert(
            "CLAUDE_CODE_SHELL_PREFIX".into(),
            text(&launch_context.relay("shell", "shell")?),
        );
        // The model reads the output of background commands there. No command can write there, to plant a link.
        let temp = TempDirGuard::create(&user.dir, "ringfence-")?;
        variables.insert("CLAUDE_CODE_TMPDIR".into(), text(temp.path()));
        launch.veil.shown.push(temp.path().to_owned());
        launch.dirs.push(temp);
    }
    let ours = &mut launch.enclosure.variables;
    ours.extend(
        variables
            .iter()
            .filter_map(|(name, value)| Some((name.into(), value.as_str()?.into()))),
    );
    variables.extend(
        ours.get(std::ffi::OsStr::new("PATH"))
            .map(|path| ("PATH".into(), text(path.as_ref()))),
    );
    if !launch_context.is_personal {
        let is_provider =
            |name: &str| name.starts_with("ANTHROPIC_") || name.starts_with("CLAUDE_CODE_USE_");
        ours.extend(
            user.variables()
                .filter(|(name, _)| is_provider(name))
                .map(|(name, value)| (name.into(), value.into())),
        );
    }
    // Its own sandbox cannot start within ours.
    let mut settings = json!({ "env": variables, "sandbox": { "enabled": false } });
    // Its `auto` mode would judge each command before Ringfence does.
    if launch_context.is_personal && user.file["permissions"]["defaultMode"].is_null() {
        settings["permissions"] = json!({ "defaultMode": "default" });
    }
    if let Some(helper) = user.file["apiKeyHelper"].as_str() {
        settings["apiKeyHelper"] = helper.into();
    }
    let hook = |command: Value, arguments: Value| json!([{ "type": "command", "command": command, "args": arguments }]);
    if let Some(prefix) = variables.get("CLAUDE_CODE_SHELL_PREFIX") {
        // Managed settings, which a server can push at any time, beat ours.
        let check = hook("/bin/sh".into(), json!(["-c", PREFIX_CHECK, prefix]));
        settings["hooks"]["PreToolUse"] = json!([{ "matcher": "Bash", "hooks": check }]);
    }
    if matches!(launch_context.purpose, Purpose::Agent(_))
        && launch_context.run_context.policy.approvals.reviewer.value == Reviewer::Auto
    {
        for event in ["UserPromptSubmit", "PostToolBatch", "Stop"] {
            settings["hooks"][event] =
                json!([{ "hooks": hook(text(&launch_context.dir.join(SCRIPT)), json!(["hook"])) }]);
        }
    }
    launch_context.write("settings.json", &settings.to_string())
}

/// The flags that choose the tools and the servers.
fn tools(
    launch_context: &LaunchContext<'_>,
    user: &Settings,
    launch: &mut Launch,
) -> Result<Vec<OsString>, Error> {
    let is_prefix = launch_context.resolved.mechanism == Mechanism::Prefix;
    let script = launch_context
        .dir
        .join(SCRIPT)
        .to_string_lossy()
        .into_owned();
    let relay =
        |arguments: &[&str]| json!({ "type": "stdio", "command": script, "args": arguments });
    let mut servers = Map::new();
    for (name, mut server) in user.servers(launch_context) {
        if server["command"].is_string() && launch_context.has(Protection::Redirection) {
            launch
                .servers
                .push(launch_context.server(&name, &server, &launch.veil)?);
            server = relay(&["server", &(launch.servers.len() - 1).to_string()]);
        }
        servers.insert(name, server);
    }
    servers.extend(launch_context.has_tools.then(|| {
        (
            SERVER.into(),
            relay(&[if is_prefix { "files" } else { "tools" }]),
        )
    }));
    let servers = launch_context.write(
        "servers.json",
        &json!({ "mcpServers": servers }).to_string(),
    )?;
    let own: &[&str] = if !is_prefix {
        &[]
    } else if launch_context.is_personal {
        &OWN_TOOLS
    } else {
        &["Bash"]
    };
    // Ringfence asks about these itself.
    let mut approved = format!("mcp__{SERVER}{}", if is_prefix { ",Bash" } else { "" });
    let mut flags = vec!["--mcp-config".into(), servers.into()];
    match launch_context.has(Protection::Tools) {
        true => flags.extend(["--tools".into(), own.join(",").into()]),
        false => approved.push_str(",Bash,Edit,Glob,Grep,Monitor,Read,WebFetch,Write"),
    }
    flags.extend(["--allowedTools".into(), approved.into()]);
    Ok(flags)
}
