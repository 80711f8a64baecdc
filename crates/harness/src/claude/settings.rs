//! The user's own files for Claude Code. They are read, and never changed.

use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use ringfence_base::paths::{is_absent, read_regular};
use ringfence_base::state::make_private;
use ringfence_base::{Error, failed_on};
use ringfence_policy::Access;
use ringfence_run::RunContext;
use serde_json::{Map, Value};

use crate::isolation::{Launch, LaunchContext};

const DIRECT_HOOK: &str = "a hook with `args` in your Claude Code settings runs beside its sign-in, not in the commands' sandbox";
const MAX_BYTES: u64 = 64 << 20;
/// What the plain Claude Code would act on, so that this one may not change it, present or not.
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
fn expand(value: &mut Value, run_context: &RunContext) {
    match value {
        Value::Array(values) => values
            .iter_mut()
            .for_each(|value| expand(value, run_context)),
        Value::Object(table) => table
            .values_mut()
            .for_each(|value| expand(value, run_context)),
        Value::String(text) => {
            let mut parts = text.split("${");
            let start = parts.next().unwrap_or_default().to_owned();
            let replaced = |part: &str| {
                let (inside, rest) = part.split_once('}')?;
                let (name, default) = inside
                    .split_once(":-")
                    .map_or((inside, None), |(name, default)| (name, Some(default)));
                let set = run_context
                    .sources
                    .context
                    .variable(name.as_ref())
                    .and_then(|value| value.to_str());
                Some(format!("{}{rest}", set.or(default)?))
            };
            *text = parts.fold(start, |all, part| {
                all + &replaced(part).unwrap_or_else(|| format!("${{{part}"))
            });
        }
        _ => {}
    }
}

impl Settings {
    pub fn of_user(run_context: &RunContext) -> Result<Self, Error> {
        let dir = super::directory(run_context)
            .ok_or_else(|| Error::new("Claude Code needs HOME or CLAUDE_CONFIG_DIR"))?;
        let is_moved = run_context
            .sources
            .context
            .path_in("CLAUDE_CONFIG_DIR")
            .is_some();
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
        let table = self.file["env"].as_object().into_iter().flatten();
        table.filter_map(|(name, value)| Some((name.as_str(), value.as_str()?)))
    }

    pub fn variable(&self, run_context: &RunContext, name: &str) -> Option<String> {
        let inherited = || {
            run_context
                .sources
                .context
                .variable(name.as_ref())?
                .to_str()
        };
        self.file["env"][name]
            .as_str()
            .or_else(inherited)
            .map(Into::into)
    }

    /// Those that the user added, for every project or for this one. Never the repository's.
    pub fn servers(&self, launch_context: &LaunchContext<'_>) -> Map<String, Value> {
        let state = launch_context
            .is_personal
            .then(|| read(&self.state_file).ok())
            .flatten()
            .unwrap_or_default();
        let project = &state["projects"][&*launch_context
            .run_context
            .policy
            .workspace
            .to_string_lossy()];
        let is_off = |name: &String| {
            project["disabledMcpServers"]
                .as_array()
                .is_some_and(|off| off.contains(&name.as_str().into()))
        };
        let tables = [&state, project]
            .into_iter()
            .filter_map(|table| table["mcpServers"].as_object())
            .flatten();
        let mut servers: Map<_, _> = tables
            .filter(|(name, _)| !is_off(name))
            .map(|(name, server)| (name.clone(), server.clone()))
            .collect();
        servers
            .values_mut()
            .for_each(|server| expand(server, launch_context.run_context));
        servers
    }

    pub fn urls(&self, launch_context: &LaunchContext<'_>) -> Vec<String> {
        let mut urls = ["https://api.anthropic.com", "https://platform.claude.com"]
            .map(String::from)
            .to_vec();
        urls.extend(self.variable(launch_context.run_context, "ANTHROPIC_BASE_URL"));
        urls.extend(
            self.servers(launch_context)
                .values()
                .filter_map(|server| Some(server["url"].as_str()?.to_owned())),
        );
        urls
    }

    /// The shell prefix is not put before them.
    fn has_direct_hooks(&self) -> bool {
        let groups = self.file["hooks"]
            .as_object()
            .into_iter()
            .flatten()
            .filter_map(|(_, groups)| groups.as_array());
        groups
            .flatten()
            .filter_map(|group| group["hooks"].as_array())
            .flatten()
            .any(|hook| hook["args"].is_array())
    }

    /// Lets the harness keep its state and renew its sign-in, and hides both from commands.
    pub fn open_up(
        &self,
        launch_context: &LaunchContext<'_>,
        launch: &mut Launch,
    ) -> Result<(), Error> {
        let make = |dir: &Path| make_private(dir).map_err(failed_on("make", dir));
        make(&self.dir.join("plugins"))?;
        if launch_context.is_personal {
            // The home directory is read-only to it, so it could not make this file itself.
            let made = std::fs::File::options()
                .write(true)
                .create_new(true)
                .mode(0o600)
                .open(&self.state_file);
            let _ = made.and_then(|mut file| std::io::Write::write_all(&mut file, b"{}"));
            let name = launch_context
                .run_context
                .policy
                .start_dir
                .to_string_lossy()
                .replace(|letter: char| !letter.is_ascii_alphanumeric(), "-");
            // Long results are stored there, for the model to read.
            let project = self.dir.join("projects").join(name);
            launch.veil.shown.extend(make(&project).map(|()| project));
            launch
                .veil
                .shown
                .extend(SHOWN.map(|name| self.dir.join(name)));
            launch.veil.variables.extend(
                self.variables()
                    .filter(|(name, _)| {
                        !name.starts_with("CLAUDE_") && !name.starts_with("ANTHROPIC_")
                    })
                    .map(|(name, value)| (name.into(), value.into())),
            );
            launch
                .notices
                .extend(self.has_direct_hooks().then(|| DIRECT_HOOK.to_owned()));
        }
        let paths = &mut launch.enclosure.paths;
        paths.extend([
            (self.dir.clone(), Access::Write),
            (
                self.state_file.clone(),
                if launch_context.is_personal {
                    Access::Write
                } else {
                    Access::Read
                },
            ),
        ]);
        paths.extend(
            Some(self.dir.join(".credentials.json"))
                .filter(|path| path.is_symlink())
                .map(|path| (path, Access::Write)),
        );
        // Claude Code can also sign in with a profile from this directory.
        let context = &launch_context.run_context.sources.context;
        let usual = || Some(context.config_home()?.join("anthropic"));
        let profiles = context
            .path_in("ANTHROPIC_CONFIG_DIR")
            .map(Into::into)
            .or_else(usual);
        paths.extend(
            profiles
                .filter(|_| launch_context.is_personal)
                .map(|dir| (dir, Access::Read)),
        );
        paths.extend(GUARDED.map(|name| (self.dir.join(name), Access::Read)));
        launch.veil.hidden.push(self.state_file.clone());
        Ok(())
    }
}
