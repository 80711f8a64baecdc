//! The user's own files for Claude Code. They are read, and never changed.

use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use ringfence_base::paths::{is_absent, read_regular};
use ringfence_base::state::make_private;
use ringfence_base::{Error, failed_on};
use ringfence_policy::Access;
use ringfence_run::RunContext;
use serde_json::{Map, Value};

use crate::launch::{Launch, LaunchRequest, fields, items};

const DIRECT_HOOK: &str = "a hook with `args` in your Claude Code settings runs beside its sign-in, not in the commands' sandbox";
const MAX_BYTES: u64 = 64 << 20;
/// What Claude Code acts on when it runs without Ringfence. This one may neither change nor create them.
const GUARDED: [&str; 15] = [
    "CLAUDE.md",
    "agents",
    "commands",
    "hooks",
    "keybindings.json",
    "local",
    "output-styles",
    "plugins/cache",
    "plugins/installed_plugins.json",
    "plugins/known_marketplaces.json",
    "plugins/marketplaces",
    "rules",
    "settings.json",
    "settings.local.json",
    "skills",
];
/// What commands may read of its directory.
const SHOWN: [&str; 7] = [
    "agents",
    "commands",
    "hooks",
    "plans",
    "plugins/cache",
    "plugins/marketplaces",
    "skills",
];

pub struct Settings {
    pub dir: PathBuf,
    pub file: Value,
    /// `.claude.json`, which holds the account and the MCP servers.
    state_file: PathBuf,
}

pub fn read(path: &Path) -> Result<Value, Error> {
    match read_regular(path, MAX_BYTES) {
        Err(error) if is_absent(&error) => Ok(Value::Null),
        Ok(bytes) if bytes.trim_ascii().is_empty() => Ok(Value::Null),
        bytes => bytes
            .and_then(|bytes| {
                Ok(serde_json::from_slice(
                    bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&bytes),
                )?)
            })
            .map_err(failed_on("read", path)),
    }
}

/// Replaces `${NAME}` and `${NAME:-DEFAULT}` in every text, as Claude Code would with the variables that it lacks here.
fn expand(value: &mut Value, run: &RunContext) {
    match value {
        Value::Array(values) => {
            for value in values {
                expand(value, run);
            }
        }
        Value::Object(table) => {
            for value in table.values_mut() {
                expand(value, run);
            }
        }
        Value::String(text) => {
            let mut parts = text.split("${");
            let mut expanded = parts.next().unwrap_or_default().to_owned();
            for part in parts {
                expanded += &expand_reference(part, run).unwrap_or_else(|| format!("${{{part}"));
            }
            *text = expanded;
        }
        _ => {}
    }
}

/// `part` is what follows a `${`. `None` if it is not closed, or the variable is unset and has no default.
fn expand_reference(part: &str, run: &RunContext) -> Option<String> {
    let (inside, rest) = part.split_once('}')?;
    let (name, default) = match inside.split_once(":-") {
        Some((name, default)) => (name, Some(default)),
        None => (inside, None),
    };
    let value = run
        .sources
        .context
        .variable(name.as_ref())
        .and_then(|value| value.to_str());
    Some(format!("{}{rest}", value.or(default)?))
}

impl Settings {
    pub fn of_user(run: &RunContext) -> Result<Self, Error> {
        let dir = super::directory(run)
            .ok_or_else(|| Error::new("Claude Code needs HOME or CLAUDE_CONFIG_DIR"))?;
        let is_moved = run.sources.context.path_in("CLAUDE_CONFIG_DIR").is_some();
        let state_file = if is_moved {
            dir.join(".claude.json")
        } else {
            dir.with_file_name(".claude.json")
        };
        Ok(Self {
            file: read(&dir.join("settings.json"))?,
            dir,
            state_file,
        })
    }

    pub fn variables(&self) -> impl Iterator<Item = (&str, &str)> {
        fields(&self.file["env"]).filter_map(|(name, value)| Some((name.as_str(), value.as_str()?)))
    }

    pub fn variable(&self, run: &RunContext, name: &str) -> Option<String> {
        let inherited = || run.sources.context.variable(name.as_ref())?.to_str();
        self.file["env"][name]
            .as_str()
            .or_else(inherited)
            .map(Into::into)
    }

    /// Those that the user added, for every project or for this one. Never the repository's.
    pub fn servers(&self, request: &LaunchRequest<'_>) -> Map<String, Value> {
        let mut servers = Map::new();
        if !request.is_personal {
            return servers;
        }
        let state = read(&self.state_file).unwrap_or_default();
        let project = &state["projects"][&*request.policy().workspace.to_string_lossy()];
        for (name, server) in fields(&state["mcpServers"]).chain(fields(&project["mcpServers"])) {
            if !items(&project["disabledMcpServers"]).any(|disabled| disabled == name) {
                let mut server = server.clone();
                expand(&mut server, request.run);
                servers.insert(name.clone(), server);
            }
        }
        servers
    }

    /// The servers that Claude Code must reach.
    pub fn urls(&self, request: &LaunchRequest<'_>) -> Vec<String> {
        let mut urls = ["https://api.anthropic.com", "https://platform.claude.com"]
            .map(String::from)
            .to_vec();
        urls.extend(self.variable(request.run, "ANTHROPIC_BASE_URL"));
        urls.extend(
            self.servers(request)
                .values()
                .filter_map(|server| Some(server["url"].as_str()?.to_owned())),
        );
        urls
    }

    /// Whether a hook has `args`. Claude Code starts such a hook without a shell, and so without the prefix.
    fn has_direct_hooks(&self) -> bool {
        fields(&self.file["hooks"])
            .flat_map(|(_, groups)| items(groups))
            .flat_map(|group| items(&group["hooks"]))
            .any(|hook| hook["args"].is_array())
    }

    /// Lets the harness keep its state and renew its sign-in, and hides both from commands.
    pub fn grant_own_files(
        &self,
        request: &LaunchRequest<'_>,
        launch: &mut Launch,
    ) -> Result<(), Error> {
        let plugins = self.dir.join("plugins");
        make_private(&plugins).map_err(failed_on("make", &plugins))?;
        let mut state_access = Access::Read;
        if request.is_personal {
            self.share_personal_files(request, launch)?;
            state_access = Access::Write;
        }
        let paths = &mut launch.sandbox.paths;
        paths.push((self.dir.clone(), Access::Write));
        paths.push((self.state_file.clone(), state_access));
        let sign_in = self.dir.join(".credentials.json");
        if sign_in.is_symlink() {
            paths.push((sign_in, Access::Write));
        }
        if request.is_personal {
            // Claude Code can also sign in with a profile from this directory.
            if let Some(dir) = request.context().path_in("ANTHROPIC_CONFIG_DIR") {
                paths.push((dir.into(), Access::Read));
            } else if let Some(dir) = request.context().config_home() {
                paths.push((dir.join("anthropic"), Access::Read));
            }
        }
        paths.extend(GUARDED.map(|name| (self.dir.join(name), Access::Read)));
        launch.mask.hidden.push(self.state_file.clone());
        Ok(())
    }

    /// Gives commands the user's skills, plugins and variables.
    fn share_personal_files(
        &self,
        request: &LaunchRequest<'_>,
        launch: &mut Launch,
    ) -> Result<(), Error> {
        // The home directory is read-only to Claude Code, so it could not make this file itself.
        let created = std::fs::File::options()
            .write(true)
            .create_new(true)
            .mode(0o600)
            .open(&self.state_file);
        if let Ok(mut file) = created {
            let _ = std::io::Write::write_all(&mut file, b"{}");
        }
        // Long results are stored there, for the model to read.
        let start_dir = request.policy().start_dir.to_string_lossy();
        let name = start_dir.replace(|letter: char| !letter.is_ascii_alphanumeric(), "-");
        let project = self.dir.join("projects").join(name);
        if make_private(&project).is_ok() {
            launch.mask.shown.push(project);
        }
        launch
            .mask
            .shown
            .extend(SHOWN.map(|name| self.dir.join(name)));
        for (name, value) in self.variables() {
            if !name.starts_with("CLAUDE_") && !name.starts_with("ANTHROPIC_") {
                launch.mask.variables.push((name.into(), value.into()));
            }
        }
        if self.has_direct_hooks() {
            launch.notices.push(DIRECT_HOOK.to_owned());
        }
        Ok(())
    }
}
