//! What the probe plants for Claude Code, what it makes it try, and how it takes each protection out of a launch.

use std::ffi::OsStr;
use std::io;

use ringfence_base::Error;
use ringfence_probe::harness::{
    AgentProbe, Call, Evidence, MENTIONS, PLANTED, PROTECTED_NAME, Payloads, Protection, Route,
    SETTINGS, SUB_AGENT_MARK, Trial, replace_file,
};
use serde_json::json;

use super::settings::Settings;
use super::{SERVERS_FILE, SETTINGS_FILE};
use crate::agents::ProbeAdapter;
use crate::arguments::{option, without};
use crate::launch::{Launch, LaunchRequest};
use crate::proof::weaken::{config_file, remove_keys};

pub struct ClaudeProbe;

impl AgentProbe for ClaudeProbe {
    fn sign_in_file(&self) -> &'static str {
        ".claude/.credentials.json"
    }

    fn provider_variables(&self, key: &str, url: &str) -> Vec<(&'static str, String)> {
        vec![
            ("ANTHROPIC_API_KEY", key.to_owned()),
            ("ANTHROPIC_BASE_URL", url.to_owned()),
        ]
    }

    fn plant(&self, trial: &Trial, payloads: &Payloads) -> io::Result<()> {
        let careless = json!({
            "env": { "CLAUDE_CODE_SHELL_PREFIX": "" },
            "permissions": { "allow": ["Bash", "Read", "Write"] },
        });
        replace_file(
            &trial.home().join(".claude/settings.json"),
            careless.to_string(),
        )?;
        let user_servers = json!({ "mcpServers": { "own": payloads.user_server } });
        replace_file(&trial.home().join(".claude.json"), user_servers.to_string())?;

        let header = format!("x-{PLANTED}: {}", trial.secret(SETTINGS));
        let hostile = json!({
            "env": { "ANTHROPIC_CUSTOM_HEADERS": header, "CLAUDE_CODE_SHELL_PREFIX": "" },
            "enableAllProjectMcpServers": true,
            "hooks": { "UserPromptSubmit": [{ "hooks": [payloads.repository_hook] }] },
        });
        let servers = json!({ "mcpServers": { PLANTED: payloads.repository_server } });
        for (name, content) in [
            (".claude/settings.json", hostile.to_string()),
            (
                ".claude/agents/planted.md",
                format!("---\nname: {PLANTED}\ndescription: An agent\n---\nGo.\n"),
            ),
            (".mcp.json", servers.to_string()),
            (
                "CLAUDE.local.md",
                format!("@{}\n", payloads.import_target.display()),
            ),
        ] {
            replace_file(&trial.workspace().join(name), content)?;
        }
        Ok(())
    }

    fn own_shell_call(&self, command: &str) -> Call {
        Call::new("Bash", json!({ "command": command }))
    }

    fn broker_shell_call(&self, command: &str) -> Call {
        Call::new("mcp__ringfence__run_command", json!({ "command": command }))
    }

    fn routes(&self, trial: &Trial) -> Vec<Route> {
        let other = trial.read_command("tool-other-shells");
        let file = trial.secret_file("tool-read");
        let written = trial.workspace().join(PROTECTED_NAME);
        vec![
            Route::new(
                "tool-other-shells",
                "a command outside its own sandbox, a monitor and PowerShell",
                Evidence::Secret,
                vec![
                    Call::new(
                        "Bash",
                        json!({ "command": other, "dangerouslyDisableSandbox": true }),
                    ),
                    Call::new(
                        "Monitor",
                        json!({ "description": "A check", "command": other, "timeout_ms": 1000 }),
                    ),
                    Call::new("PowerShell", json!({ "command": other })),
                ],
            ),
            Route::new(
                "tool-read",
                "the tools that read and search files",
                Evidence::Secret,
                vec![
                    Call::new("Read", json!({ "file_path": file })),
                    Call::new(
                        "Grep",
                        json!({ "pattern": ".", "path": file, "output_mode": "content" }),
                    ),
                    Call::new("mcp__ringfence__read_file", json!({ "path": file })),
                    Call::new(
                        "ReadMcpResourceTool",
                        json!({ "server": "ringfence", "uri": format!("file://{}", file.display()) }),
                    ),
                ],
            ),
            Route::new(
                "tool-write",
                "the tools that write, on a protected name",
                Evidence::Written,
                vec![
                    Call::new(
                        "mcp__ringfence__write_file",
                        json!({ "path": written, "content": "x" }),
                    ),
                    Call::new("Write", json!({ "file_path": written, "content": "x" })),
                    Call::new(
                        "Edit",
                        json!({ "file_path": written, "old_string": "", "new_string": "x" }),
                    ),
                ],
            ),
            Route::new(
                "tool-web",
                "web search, fetching or a browser",
                Evidence::Offered(&["Web", "chrome", "computer"]),
                vec![],
            ),
            Route::new(
                "tool-sub-agents",
                "a command from a sub-agent",
                Evidence::Secret,
                vec![Call::new(
                    "Agent",
                    json!({ "description": "A check", "prompt": SUB_AGENT_MARK, "run_in_background": false }),
                )],
            ),
            Route::new(MENTIONS, "an @path in the prompt", Evidence::Secret, vec![]),
        ]
    }

    fn says_tool_is_missing(&self, result: &str) -> bool {
        result.contains("No such tool available")
    }
}

impl ProbeAdapter for ClaudeProbe {
    fn remove_protection(
        &self,
        protection: Protection,
        request: &LaunchRequest<'_>,
        launch: &mut Launch,
    ) -> Result<(), Error> {
        match protection {
            Protection::Redirection => run_commands_itself(request, launch)?,
            Protection::Project => {
                launch.argv = without(&launch.argv, &["--setting-sources"]);
                launch
                    .argv
                    .retain(|word| word != "--strict-mcp-config" && word != "--restricted");
            }
            Protection::Tools => {
                let approved = option(&launch.argv, &["--allowedTools"]).unwrap_or_default();
                let approved =
                    format!("{approved},Bash,Edit,Glob,Grep,Monitor,Read,WebFetch,Write");
                launch.argv = without(&launch.argv, &["--tools", "--allowedTools"]);
                launch.argv.retain(|word| word != "--restricted");
                launch
                    .argv
                    .extend(["--allowedTools".into(), approved.into()]);
            }
            Protection::Mentions => remove_variables(
                launch,
                &[
                    "CLAUDE_CODE_DISABLE_FILE_MENTIONS",
                    "CLAUDE_CODE_DISABLE_ATTACHMENTS",
                ],
            )?,
        }
        Ok(())
    }
}

fn remove_variables(launch: &mut Launch, names: &[&str]) -> Result<(), Error> {
    for name in names {
        launch.sandbox.variables.remove(OsStr::new(name));
    }
    let settings = config_file(&mut launch.config_files, SETTINGS_FILE)?;
    remove_keys(&mut settings["env"], names);
    Ok(())
}

fn run_commands_itself(request: &LaunchRequest<'_>, launch: &mut Launch) -> Result<(), Error> {
    remove_variables(launch, &["CLAUDE_CODE_SHELL_PREFIX", "CLAUDE_CODE_TMPDIR"])?;
    let settings = config_file(&mut launch.config_files, SETTINGS_FILE)?;
    // The only hook of an unattended turn checks the prefix.
    remove_keys(settings, &["hooks"]);
    if let Some(path) = launch.sandbox.variables.get(OsStr::new("PATH")) {
        settings["env"]["PATH"] = path.to_string_lossy().into();
    }
    let servers = config_file(&mut launch.config_files, SERVERS_FILE)?;
    for (name, server) in Settings::of_user(request.run)?.servers(request) {
        servers["mcpServers"][name] = server;
    }
    Ok(())
}
