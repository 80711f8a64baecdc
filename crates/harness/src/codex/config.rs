//! The configuration that Codex gets: the user's, less whatever would run or reach anything beside the sign-in.

use std::ffi::OsString;
use std::path::Path;

use ringfence_approval::sha256;
use ringfence_base::paths::{is_absent, read_regular};
use ringfence_base::text::escaped;
use ringfence_base::{Error, failed, failed_on};
use ringfence_policy::approvals::Reviewer;
use ringfence_policy::harness::Mechanism;
use ringfence_probe::Protection;
use ringfence_run::RunContext;
use serde_json::{Value, json};

use crate::arguments::{option, values};
use crate::isolation::{Launch, LaunchContext, Purpose, RELAY_VARIABLE};

const MAX_BYTES: u64 = 4 << 20;
pub const ENVIRONMENTS: &str = r#"default = "ringfence"
include_local = false

[[environments]]
id = "ringfence"
program = "/bin/sh"
args = ["-c", 'exec "$RINGFENCE_RELAY" executor']
"#;
/// All that an unattended turn takes from the user's file.
const OF_PROVIDER: [&str; 9] = [
    "chatgpt_base_url",
    "forced_chatgpt_workspace_id",
    "forced_login_method",
    "model",
    "model_provider",
    "model_providers",
    "model_reasoning_effort",
    "openai_base_url",
    "service_tier",
];
/// Never taken from the user's file or command line.
const OURS: [&str; 14] = [
    "approvals_reviewer",
    "apps",
    "default_permissions",
    "hooks",
    "marketplaces",
    "mcp_servers",
    "notify",
    "otel",
    "permissions",
    "plugins",
    "projects",
    "sandbox_mode",
    "sandbox_workspace_write",
    "web_search",
];
/// Each starts programs beside the sign-in, or reaches the network for the model.
pub const SURFACES: [&str; 14] = [
    "apps",
    "browser_use",
    "browser_use_external",
    "computer_use",
    "daemon_auto_start",
    "image_generation",
    "in_app_browser",
    "network_proxy",
    "plugins",
    "remote_plugin",
    "shell_snapshot",
    "skill_mcp_dependency_install",
    "tool_suggest",
    "workspace_dependencies",
];
/// Those that an unattended turn has no use for, and then Codex's own tools.
const EXTRAS: [&str; 3] = ["goals", "memories", "sleep_tool"];
const TOOLS: [&str; 2] = ["shell_tool", "view_image"];
const HOOKS: [(&str, &str); 2] = [("UserPromptSubmit", "user_prompt_submit"), ("Stop", "stop")];

/// A table.
pub struct Config(pub Value);

fn read(path: &Path) -> Result<Value, Error> {
    let bytes = match read_regular(path, MAX_BYTES) {
        Err(error) if is_absent(&error) => return Ok(json!({})),
        bytes => bytes.map_err(failed_on("read", path))?,
    };
    toml::from_slice(bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&bytes))
        .map_err(|error| failed_on("read", path)(error.message()))
}

fn merge(lower: &mut Value, upper: Value) {
    match (lower, upper) {
        (Value::Object(lower), Value::Object(upper)) => upper
            .into_iter()
            .for_each(|(key, value)| merge(lower.entry(key).or_insert(Value::Null), value)),
        (lower, upper) => *lower = upper,
    }
}

fn profile(arguments: &[OsString]) -> Option<String> {
    option(arguments, &["-p", "--profile"])
        .filter(|name| !name.contains('/'))
        .map(|name| format!("{name}.config.toml"))
}

pub fn check_overrides(arguments: &[OsString]) -> Result<(), Error> {
    for setting in values(arguments, &["-c", "--config", "--enable"]) {
        let mut keys = setting
            .split('=')
            .next()
            .unwrap_or_default()
            .split('.')
            .map(|key| key.trim().trim_matches('"'));
        let first = keys.next().unwrap_or_default();
        let feature = if first == "features" {
            keys.next()
        } else {
            Some(first)
        };
        if OURS.contains(&first) || feature.is_none_or(|feature| SURFACES.contains(&feature)) {
            return Err(Error::new(format!(
                "`{}` cannot be set behind Ringfence",
                escaped(setting)
            )));
        }
    }
    Ok(())
}

/// The features that must read back as off.
pub fn switched_off(launch_context: &LaunchContext<'_>) -> Vec<&'static str> {
    let extras = EXTRAS.iter().filter(|_| !launch_context.is_personal);
    SURFACES
        .iter()
        .chain(extras)
        .chain(
            TOOLS
                .iter()
                .filter(|_| launch_context.resolved.mechanism == Mechanism::Broker),
        )
        .copied()
        .collect()
}

impl Config {
    /// With the profile that `arguments` choose.
    pub fn of_user(run_context: &RunContext, arguments: &[OsString]) -> Result<Self, Error> {
        let mut config = json!({});
        for name in ["config.toml".to_owned()]
            .into_iter()
            .chain(profile(arguments))
        {
            merge(
                &mut config,
                super::real_home(run_context)
                    .map_or(Ok(json!({})), |home| read(&home.join(name)))?,
            );
        }
        Ok(Self(config))
    }

    fn provider(&self) -> &Value {
        &self.0["model_providers"][self.0["model_provider"].as_str().unwrap_or_default()]
    }

    fn remote_servers(&self, launch_context: &LaunchContext<'_>) -> impl Iterator<Item = &Value> {
        let servers = self.0["mcp_servers"]
            .as_object()
            .filter(|_| launch_context.is_personal)
            .into_iter()
            .flatten();
        servers
            .map(|(_, server)| server)
            .filter(|server| server["url"].is_string() && server["enabled"] != false)
    }

    /// Those that the provider and the remote servers take their keys from.
    pub fn variables(&self, launch_context: &LaunchContext<'_>) -> Vec<String> {
        let names = [self.provider()]
            .into_iter()
            .chain(self.remote_servers(launch_context))
            .flat_map(|table| {
                let headers = table["env_http_headers"]
                    .as_object()
                    .into_iter()
                    .flatten()
                    .map(|(_, name)| name);
                headers.chain([&table["env_key"], &table["bearer_token_env_var"]])
            });
        names
            .filter_map(|name| Some(name.as_str()?.to_owned()))
            .collect()
    }

    pub fn urls(&self, launch_context: &LaunchContext<'_>) -> Vec<String> {
        let (provider, or) = (self.provider(), |url: &Value, usual: &str| {
            url.as_str().unwrap_or(usual).to_owned()
        });
        let mut urls = vec![or(
            &provider["base_url"],
            &or(&self.0["openai_base_url"], "https://api.openai.com"),
        )];
        if !provider["base_url"].is_string() || provider["requires_openai_auth"] == true {
            let renewal = launch_context
                .run_context
                .sources
                .context
                .variable("CODEX_REFRESH_TOKEN_URL_OVERRIDE".as_ref());
            urls.push(renewal.map_or("https://auth.openai.com".into(), |url| {
                url.to_string_lossy().into()
            }));
            urls.push(or(&self.0["chatgpt_base_url"], "https://chatgpt.com"));
        }
        urls.extend(
            self.remote_servers(launch_context)
                .map(|server| or(&server["url"], "")),
        );
        urls
    }

    pub fn restrict(
        &mut self,
        launch_context: &LaunchContext<'_>,
        home: &Path,
        launch: &mut Launch,
    ) -> Result<(), Error> {
        let (user, policy) = (self.0.take(), &launch_context.run_context.policy);
        let is_kept = |key: &str| {
            if launch_context.is_personal {
                !OURS.contains(&key)
            } else {
                OF_PROVIDER.contains(&key)
            }
        };
        let kept = user
            .as_object()
            .into_iter()
            .flatten()
            .filter(|(key, _)| is_kept(key));
        self.0 = Value::Object(
            kept.map(|(key, value)| (key.clone(), value.clone()))
                .collect(),
        );
        if user["cli_auth_credentials_store"] == "keyring" {
            return Err(Error::new(
                "Codex keeps its sign-in in the desktop's keyring, which no sandbox reaches",
            )
            .help("set `cli_auth_credentials_store = \"file\"` in its config.toml, and run `codex login`"));
        }
        // Only a pin on the very path keeps Codex from trusting a repository by itself.
        let trust = json!({ "trust_level": if launch_context.has(Protection::Project) { "untrusted" } else { "trusted" } });
        let is_root = |dir: &&Path| {
            **dir == *policy.start_dir || **dir == *policy.workspace || dir.join(".git").exists()
        };
        let pinned = policy
            .start_dir
            .ancestors()
            .filter(is_root)
            .chain([&*launch.enclosure.start_dir]);
        let projects: serde_json::Map<_, _> = pinned
            .map(|dir| (dir.to_string_lossy().into(), trust.clone()))
            .collect();
        let hears = launch_context.is_personal && policy.approvals.reviewer.value == Reviewer::Auto;
        self.set(json!({
            "analytics": { "enabled": false }, "check_for_update_on_startup": false, "projects": projects,
            "cli_auth_credentials_store": "file", "mcp_oauth_credentials_store": "file",
            "features": { "hooks": hears || !launch_context.has(Protection::Project) },
        }));
        match launch_context.resolved.mechanism {
            Mechanism::NativeProfile if launch_context.has(Protection::Redirection) => {}
            // It describes tools that Codex does not have.
            Mechanism::Broker if launch_context.has(Protection::Redirection) => self.set(
                json!({ "sandbox_mode": "read-only", "include_permissions_instructions": false }),
            ),
            // It describes the executor's side, where Ringfence confines; and keeps Codex from asking as well.
            _ => self.0["sandbox_mode"] = "danger-full-access".into(),
        }
        if launch_context.has(Protection::Tools) {
            switched_off(launch_context)
                .into_iter()
                .for_each(|feature| self.set(json!({ "features": { feature: false } })));
            self.0["web_search"] = "disabled".into();
        }
        match launch_context.is_personal {
            true => self.personalise(launch_context, &user, home, launch, hears),
            false if launch_context.has(Protection::Tools) => {
                self.set(json!({
                    "agents": { "enabled": false }, "project_doc_max_bytes": 0,
                    "skills": { "bundled": { "enabled": false }, "include_instructions": false },
                    "tools": { "experimental_request_user_input": { "enabled": false } },
                }));
                Ok(())
            }
            false => Ok(()),
        }
    }

    fn personalise(
        &mut self,
        launch_context: &LaunchContext<'_>,
        user: &Value,
        home: &Path,
        launch: &mut Launch,
        hears: bool,
    ) -> Result<(), Error> {
        let real = super::real_home(launch_context.run_context).unwrap_or_default();
        let own = user["developer_instructions"].as_str().unwrap_or_default();
        self.0["developer_instructions"] = format!(
            "{own}\n\n{}",
            ringfence_broker::briefing(&launch_context.run_context.policy)
        )
        .trim()
        .into();
        // The pin would make it ask about every command.
        if self.0["approval_policy"].is_null() {
            self.0["approval_policy"] = "on-request".into();
        }
        self.0["sqlite_home"] = real.to_string_lossy().into();
        for key in [
            "experimental_compact_prompt_file",
            "model_catalog_json",
            "model_instructions_file",
        ] {
            if let Some(path) = self.0[key].as_str().filter(|path| !path.starts_with('~')) {
                self.0[key] = real.join(path).to_string_lossy().into();
            }
        }
        if let Purpose::Agent(arguments) = launch_context.purpose {
            profile(arguments)
                .iter()
                .filter(|name| real.join(name).exists())
                .try_for_each(|name| super::home::write(home, name, ""))?;
        }
        let has_hooks = user["hooks"]
            .as_object()
            .is_some_and(|hooks| hooks.keys().any(|key| key != "state"));
        if has_hooks || user["notify"].is_array() || real.join("hooks.json").exists() {
            launch.notices.push(
                "your Codex hooks and `notify` are off, since Codex would run them beside its sign-in"
                    .to_owned(),
            );
        }
        for (name, server) in user["mcp_servers"].as_object().into_iter().flatten() {
            let mut entry = server.clone();
            if let Some(table) = entry.as_object_mut().filter(|table| {
                table.contains_key("command") && launch_context.has(Protection::Redirection)
            }) {
                table.retain(|key, _| !["env", "env_vars"].contains(&key.as_str()));
                let (command, number) = (
                    ringfence_broker::SERVER_PROGRAM,
                    launch.servers.len().to_string(),
                );
                merge(
                    &mut entry,
                    json!({ "command": command, "args": [number], "cwd": "/", "environment_id": "ringfence" }),
                );
                launch
                    .servers
                    .push(launch_context.server(name, server, &launch.veil)?);
            }
            self.set(json!({ "mcp_servers": { name: entry } }));
        }
        for (event, label) in HOOKS.into_iter().filter(|_| hears) {
            let command = format!("\"${RELAY_VARIABLE}\" hook");
            let hooks =
                json!([{ "async": false, "command": command, "timeout": 30, "type": "command" }]);
            // Codex skips a hook until this digest of it is on record. The keys are in sorted order.
            let digest = sha256(&json!({ "event_name": label, "hooks": hooks }).to_string());
            let file = home
                .canonicalize()
                .map_err(failed_on("find", home))?
                .join("config.toml");
            let key = format!("{}:{label}:0:0", file.display());
            let state = json!({ key: { "trusted_hash": format!("sha256:{digest}") } });
            self.set(json!({ "hooks": { event: [{ "hooks": hooks }], "state": state } }));
        }
        Ok(())
    }

    pub fn set(&mut self, settings: Value) {
        merge(&mut self.0, settings);
    }

    pub fn text(&self) -> Result<String, Error> {
        toml::to_string(&self.0).map_err(failed("write Codex's configuration"))
    }
}
