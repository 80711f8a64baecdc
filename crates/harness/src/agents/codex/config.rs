//! The configuration that Codex gets: the user's, less whatever would run or reach anything beside the sign-in.

use std::ffi::OsString;
use std::path::Path;

use ringfence_base::digest::sha256;
use ringfence_base::paths::{is_absent, read_regular};
use ringfence_base::text::escaped;
use ringfence_base::{Error, failed_on};
use ringfence_policy::approvals::Reviewer;
use ringfence_policy::harness::Mechanism;
use ringfence_run::RunContext;
use serde_json::{Value, json};

use crate::arguments::{option, values};
use crate::launch::{Launch, LaunchRequest, RELAY_VARIABLE, fields, replace_file};

const MAX_BYTES: u64 = 4 << 20;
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
/// Features that start programs beside the sign-in, or reach the network for the model.
const SURFACES: [&str; 14] = [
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
/// Features that an unattended turn has no use for.
const EXTRAS: [&str; 3] = ["goals", "memories", "sleep_tool"];
/// The features that are Codex's own tools.
const TOOLS: [&str; 2] = ["shell_tool", "view_image"];
/// The events that auto-review needs, each with its name in Codex's record of trusted hooks.
const HOOKS: [(&str, &str); 2] = [("UserPromptSubmit", "user_prompt_submit"), ("Stop", "stop")];

/// The content of a `config.toml`, which is always a table.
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
        (Value::Object(lower), Value::Object(upper)) => {
            for (key, value) in upper {
                merge(lower.entry(key).or_insert(Value::Null), value);
            }
        }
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
pub fn switched_off(request: &LaunchRequest<'_>) -> Vec<&'static str> {
    let mut features = SURFACES.to_vec();
    if !request.is_personal {
        features.extend(EXTRAS);
    }
    if request.mechanism() == Mechanism::Broker {
        features.extend(TOOLS);
    }
    features
}

/// Makes the relay Codex's only executor.
pub fn environments() -> Value {
    let start = format!("exec \"${RELAY_VARIABLE}\" executor");
    json!({
        "default": "ringfence",
        "include_local": false,
        "environments": [{ "id": "ringfence", "program": "/bin/sh", "args": ["-c", start] }],
    })
}

/// The table `[projects]`. Codex trusts a repository by itself, unless the very path is listed as untrusted.
fn untrusted_projects(request: &LaunchRequest<'_>, launch: &Launch) -> Value {
    let policy = request.policy();
    let is_root = |dir: &&Path| {
        **dir == *policy.start_dir || **dir == *policy.workspace || dir.join(".git").exists()
    };
    let roots = policy.start_dir.ancestors().filter(is_root);
    let mut projects = json!({});
    for dir in roots.chain([&*launch.sandbox.start_dir]) {
        projects[&*dir.to_string_lossy()] = json!({ "trust_level": "untrusted" });
    }
    projects
}

impl Config {
    /// With the profile that `arguments` choose.
    pub fn of_user(run: &RunContext, arguments: &[OsString]) -> Result<Self, Error> {
        let mut config = Self(json!({}));
        if let Some(home) = super::real_home(run) {
            config.set(read(&home.join(super::CONFIG_FILE))?);
            if let Some(name) = profile(arguments) {
                config.set(read(&home.join(name))?);
            }
        }
        Ok(config)
    }

    fn provider(&self) -> &Value {
        &self.0["model_providers"][self.0["model_provider"].as_str().unwrap_or_default()]
    }

    /// The MCP servers that Codex itself connects to.
    fn remote_servers(&self, request: &LaunchRequest<'_>) -> Vec<&Value> {
        if !request.is_personal {
            return Vec::new();
        }
        fields(&self.0["mcp_servers"])
            .map(|(_, server)| server)
            .filter(|server| server["url"].is_string() && server["enabled"] != false)
            .collect()
    }

    /// The variables that the provider and the remote servers take their keys from.
    pub fn key_variables(&self, request: &LaunchRequest<'_>) -> Vec<String> {
        let mut names = Vec::new();
        for table in [self.provider()]
            .into_iter()
            .chain(self.remote_servers(request))
        {
            names.extend(fields(&table["env_http_headers"]).map(|(_, name)| name));
            names.extend([&table["env_key"], &table["bearer_token_env_var"]]);
        }
        names
            .into_iter()
            .filter_map(Value::as_str)
            .map(Into::into)
            .collect()
    }

    /// The servers that Codex must reach.
    pub fn urls(&self, request: &LaunchRequest<'_>) -> Vec<String> {
        let provider = self.provider();
        let own_url = provider["base_url"].as_str();
        let model_url = own_url.or(self.0["openai_base_url"].as_str());
        let mut urls = vec![model_url.unwrap_or("https://api.openai.com").to_owned()];
        if own_url.is_none() || provider["requires_openai_auth"] == true {
            urls.push(
                match request
                    .context()
                    .variable("CODEX_REFRESH_TOKEN_URL_OVERRIDE".as_ref())
                {
                    Some(url) => url.to_string_lossy().into(),
                    None => "https://auth.openai.com".into(),
                },
            );
            let chatgpt_url = self.0["chatgpt_base_url"].as_str();
            urls.push(chatgpt_url.unwrap_or("https://chatgpt.com").into());
        }
        for server in self.remote_servers(request) {
            urls.extend(server["url"].as_str().map(Into::into));
        }
        urls
    }

    /// Turns the user's configuration into the one that Codex gets.
    pub fn restrict(
        &mut self,
        request: &LaunchRequest<'_>,
        home: &Path,
        launch: &mut Launch,
    ) -> Result<(), Error> {
        let user = std::mem::replace(&mut self.0, json!({}));
        if user["cli_auth_credentials_store"] == "keyring" {
            return Err(Error::new("Codex keeps its sign-in in the desktop's keyring, which no sandbox reaches")
            .help("set `cli_auth_credentials_store = \"file\"` in its config.toml, and run `codex login`"));
        }
        for (key, value) in fields(&user) {
            let is_kept = if request.is_personal {
                !OURS.contains(&key.as_str())
            } else {
                OF_PROVIDER.contains(&key.as_str())
            };
            if is_kept {
                self.0[key] = value.clone();
            }
        }
        let has_review_hooks =
            request.is_personal && request.policy().approvals.reviewer.value == Reviewer::Auto;
        self.set(json!({
            "analytics": { "enabled": false },
            "check_for_update_on_startup": false,
            "cli_auth_credentials_store": "file",
            "features": { "hooks": has_review_hooks },
            "mcp_oauth_credentials_store": "file",
            "projects": untrusted_projects(request, launch),
            "web_search": "disabled",
        }));
        match request.mechanism() {
            Mechanism::NativeProfile => {}
            // Codex's instructions on permissions describe tools that it does not have here.
            Mechanism::Broker => self.set(
                json!({ "sandbox_mode": "read-only", "include_permissions_instructions": false }),
            ),
            // The mode applies on the executor's side, where Ringfence confines. Any other would make Codex ask too.
            _ => self.0["sandbox_mode"] = "danger-full-access".into(),
        }
        for feature in switched_off(request) {
            self.set(json!({ "features": { feature: false } }));
        }
        if !request.is_personal {
            self.set(unattended_settings());
            return Ok(());
        }
        self.add_personal_settings(request, &user, home, launch)?;
        self.add_servers(request, &user, launch)?;
        if has_review_hooks {
            self.add_review_hooks(home)?;
        }
        Ok(())
    }

    fn add_personal_settings(
        &mut self,
        request: &LaunchRequest<'_>,
        user: &Value,
        home: &Path,
        launch: &mut Launch,
    ) -> Result<(), Error> {
        let real = super::real_home(request.run).unwrap_or_default();
        let own = user["developer_instructions"].as_str().unwrap_or_default();
        let briefing = ringfence_broker::briefing(request.policy());
        self.0["developer_instructions"] = format!("{own}\n\n{briefing}").trim().into();
        // In an untrusted project, Codex's default is to ask about every command.
        if self.0["approval_policy"].is_null() {
            self.0["approval_policy"] = "on-request".into();
        }
        self.0["sqlite_home"] = real.to_string_lossy().into();
        // Codex would take a relative path to start in the private home.
        for key in [
            "experimental_compact_prompt_file",
            "model_catalog_json",
            "model_instructions_file",
        ] {
            if let Some(path) = self.0[key].as_str()
                && !path.starts_with('~')
            {
                self.0[key] = real.join(path).to_string_lossy().into();
            }
        }
        // The profile has been merged already, but Codex requires its file to exist.
        if let Some(name) = profile(request.arguments())
            && real.join(&name).exists()
        {
            replace_file(&home.join(name), "")?;
        }
        let has_hooks = fields(&user["hooks"]).any(|(key, _)| key != "state");
        if has_hooks || user["notify"].is_array() || real.join("hooks.json").exists() {
            let notice = "your Codex hooks and `notify` are off, since Codex would run them beside its sign-in";
            launch.notices.push(notice.to_owned());
        }
        Ok(())
    }

    /// Codex starts each of the user's local MCP servers through the executor, so the broker confines it.
    fn add_servers(
        &mut self,
        request: &LaunchRequest<'_>,
        user: &Value,
        launch: &mut Launch,
    ) -> Result<(), Error> {
        for (name, server) in fields(&user["mcp_servers"]) {
            let mut entry = server.clone();
            if let Some(table) = entry.as_object_mut()
                && table.contains_key("command")
            {
                table.retain(|key, _| key != "env" && key != "env_vars");
                let relayed = json!({
                    "command": super::executor::SERVER_PROGRAM,
                    "args": [launch.servers.len().to_string()],
                    "cwd": "/",
                    "environment_id": "ringfence",
                });
                merge(&mut entry, relayed);
                launch
                    .servers
                    .push(request.server(name, server, &launch.mask)?);
            }
            self.set(json!({ "mcp_servers": { name: entry } }));
        }
        Ok(())
    }

    /// Adds the hooks through which auto-review learns what the user and the model said.
    fn add_review_hooks(&mut self, home: &Path) -> Result<(), Error> {
        let file = home
            .canonicalize()
            .map_err(failed_on("find", home))?
            .join(super::CONFIG_FILE);
        let command = format!("\"${RELAY_VARIABLE}\" hook");
        let hooks =
            json!([{ "async": false, "command": command, "timeout": 30, "type": "command" }]);
        for (event, label) in HOOKS {
            // Codex skips a hook until this digest of it is on record. The keys are in sorted order.
            let digest = sha256(json!({ "event_name": label, "hooks": hooks }).to_string());
            let key = format!("{}:{label}:0:0", file.display());
            let state = json!({ key: { "trusted_hash": format!("sha256:{digest}") } });
            self.set(json!({ "hooks": { event: [{ "hooks": hooks }], "state": state } }));
        }
        Ok(())
    }

    pub fn set(&mut self, settings: Value) {
        merge(&mut self.0, settings);
    }
}

/// Switches off sub-agents, the project's instructions, skills and questions to the user.
pub fn unattended_settings() -> Value {
    json!({
        "agents": { "enabled": false },
        "project_doc_max_bytes": 0,
        "skills": { "bundled": { "enabled": false }, "include_instructions": false },
        "tools": { "experimental_request_user_input": { "enabled": false } },
    })
}
