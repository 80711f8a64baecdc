//! Describes one launch of a harness, and makes the parts that all agents share.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use ringfence_base::url::Url;
use ringfence_base::{Context, Error, failed, failed_on, random};
use ringfence_broker::Server;
use ringfence_broker::relay::{SCRIPT, SOCKET, SUBCOMMAND};
use ringfence_policy::harness::{HarnessMask, HarnessSandbox, Mechanism};
use ringfence_policy::{Access, Policy};
use ringfence_run::RunContext;
use ringfence_sandbox::{Options, TempDirGuard};
use serde_json::Value;

use crate::install::search_path;
use crate::role::ResolvedHarness;
use crate::sign_in::SignIn;

/// Names the relay's script, so that no stored configuration has to.
pub const RELAY_VARIABLE: &str = "RINGFENCE_RELAY";
/// What every harness gets of the user's variables. A final `*` stands for any ending.
const VARIABLES: &[&str] = &[
    "COLORFGBG",
    "COLORTERM",
    "EDITOR",
    "FORCE_COLOR",
    "HOME",
    "LANG",
    "LANGUAGE",
    "LC_*",
    "LOGNAME",
    "NODE_EXTRA_CA_CERTS",
    "NO_COLOR",
    "SSL_CERT_DIR",
    "SSL_CERT_FILE",
    "TERM",
    "TERMINFO*",
    "TERM_PROGRAM*",
    "TZ",
    "USER",
    "VISUAL",
    "VTE_VERSION",
];
/// Variables that name certificates, which the harness may then read.
const CERTIFICATE_VARIABLES: &[&str] = &["NODE_EXTRA_CA_CERTS", "SSL_CERT_DIR", "SSL_CERT_FILE"];

#[derive(Clone, Copy)]
pub enum Purpose<'a> {
    /// `ringfence agent`, with the user's arguments.
    Agent(&'a [OsString]),
    /// An unattended turn.
    Turn {
        instructions: &'a str,
        schema: Option<&'a Value>,
    },
}

/// One launch, as it is asked for.
pub struct LaunchRequest<'a> {
    pub run: &'a Arc<RunContext>,
    pub options: &'a Options,
    pub resolved: &'a ResolvedHarness,
    pub purpose: Purpose<'a>,
    /// Whether the harness has the user's settings, skills, servers and history.
    pub is_personal: bool,
    pub has_tools: bool,
    /// Unattended turns with the same name here may share the harness's caches.
    pub cache_name: Option<&'a str>,
    /// The run's own directory, in the state directory.
    pub dir: &'a Path,
}

/// How to start a harness. Until `PreparedLaunch` has put it in place, it can still be altered.
#[derive(Default)]
pub struct Launch {
    pub argv: Vec<OsString>,
    /// The harness's own sandbox.
    pub sandbox: HarnessSandbox,
    /// Whether the harness confines its commands itself, and so has neither sandbox nor broker.
    pub is_native: bool,
    pub mask: HarnessMask,
    pub config_files: Vec<ConfigFile>,
    /// The settings that an unattended turn sends through the harness's protocol, and not in a file.
    pub session_settings: Value,
    /// The user's MCP servers, which the broker starts.
    pub servers: Vec<Server>,
    pub sign_in: Option<SignIn>,
    /// Warnings for the user.
    pub notices: Vec<String>,
    pub last_message: Option<LastMessage>,
    /// Kept for as long as the harness runs.
    pub temp_dirs: Vec<TempDirGuard>,
}

/// A file of settings that is written before the harness starts.
pub struct ConfigFile {
    pub path: PathBuf,
    pub syntax: Syntax,
    pub content: Value,
}

pub enum Syntax {
    Json,
    Toml,
}

/// The file in which the user wants the model's last message.
pub struct LastMessage {
    /// Where the harness writes it.
    pub written: PathBuf,
    /// Where it is copied once the commands have ended.
    pub wanted: PathBuf,
}

/// Writes a file whole or not at all, since another run may be reading it, and never through a symlink.
pub fn replace_file(path: &Path, text: &str) -> Result<(), Error> {
    let temporary = path.with_file_name(random::token());
    let written = fs::write(&temporary, text).and_then(|()| fs::rename(&temporary, path));
    if written.is_err() {
        let _ = fs::remove_file(&temporary);
    }
    written.map_err(failed_on("write", path))
}

/// Empty if the directory cannot be read.
pub fn entries(dir: &Path) -> impl Iterator<Item = fs::DirEntry> + use<> {
    dir.read_dir().into_iter().flatten().flatten()
}

/// The items of a value in a user's settings. Empty unless it is an array.
pub fn items(value: &Value) -> impl Iterator<Item = &Value> {
    value.as_array().into_iter().flatten()
}

/// The fields of a value in a user's settings. Empty unless it is a table.
pub fn fields(value: &Value) -> impl Iterator<Item = (&String, &Value)> {
    value.as_object().into_iter().flatten()
}

/// The names of the broker's tools.
pub fn broker_tools() -> impl Iterator<Item = String> {
    ringfence_broker::definitions()
        .into_iter()
        .filter_map(|tool| Some(tool["name"].as_str()?.to_owned()))
}

fn is_listed(patterns: &[impl AsRef<str>], name: &OsStr) -> bool {
    let name = name.to_string_lossy();
    patterns
        .iter()
        .any(|pattern| match pattern.as_ref().strip_suffix('*') {
            Some(start) => name.starts_with(start),
            None => name == pattern.as_ref(),
        })
}

/// `HOST:PORT` of a URL.
fn host_of(url: &str) -> Option<String> {
    let url = Url::split(url)?;
    let host = url.host_and_port();
    if let Some((_, port)) = host.rsplit_once(':')
        && port.parse::<u16>().is_ok()
    {
        return Some(host.to_owned());
    }
    let port = if url.scheme == "http" { 80 } else { 443 };
    Some(format!("{host}:{port}"))
}

impl<'a> LaunchRequest<'a> {
    /// The commands' policy.
    pub fn policy(&self) -> &'a Policy {
        &self.run.policy
    }

    pub fn context(&self) -> &'a Context {
        &self.run.sources.context
    }

    pub fn mechanism(&self) -> Mechanism {
        self.resolved.mechanism
    }

    /// The user's arguments for the harness. An unattended turn has none.
    pub fn arguments(&self) -> &'a [OsString] {
        match self.purpose {
            Purpose::Agent(arguments) => arguments,
            Purpose::Turn { .. } => &[],
        }
    }

    /// Writes a file in the run's directory.
    pub fn write(&self, name: &str, content: &str) -> Result<PathBuf, Error> {
        let path = self.dir.join(name);
        if let Some(dir) = path.parent() {
            fs::create_dir_all(dir).map_err(failed_on("write", &path))?;
        }
        fs::write(&path, content).map_err(failed_on("write", &path))?;
        Ok(path)
    }

    /// Writes a script that starts a relay with `arguments`, followed by the script's own.
    pub fn write_relay_script(&self, name: &str, arguments: &str) -> Result<PathBuf, Error> {
        let Some(dir) = self.dir.to_str() else {
            return Err(Error::new("the state directory's name is not UTF-8"));
        };
        let dir = ringfence_base::text::shell_word(dir);
        let script =
            format!("#!/bin/sh\nexec {dir}/ringfence {SUBCOMMAND} {dir} {arguments} \"$@\"\n");
        let path = self.write(name, &script)?;
        fs::set_permissions(&path, fs::Permissions::from_mode(0o700))
            .map_err(failed_on("write", &path))?;
        Ok(path)
    }

    /// Puts this program where the relay scripts find it: as a link, or as a copy if a command could replace it.
    /// Returns what the harness must be able to read for that.
    fn place_program(&self) -> Result<PathBuf, Error> {
        let running = ringfence_sys::process::this_program();
        let place = self.dir.join("ringfence");
        if let Ok(real) = running.canonicalize()
            && !self.policy().is_tainted(&real)
        {
            symlink(&real, &place).map_err(failed_on("write", &place))?;
            return Ok(real);
        }
        fs::copy(running, &place).map_err(failed_on("write", &place))?;
        Ok(self.dir.to_owned())
    }

    /// What all launches share. `own_variables` are patterns for the agent's variables, which it gets and its
    /// commands do not. `urls` name the servers that it may reach.
    pub fn base_launch(
        &self,
        own_variables: &[impl AsRef<str>],
        urls: &[String],
    ) -> Result<Launch, Error> {
        let extras = &self.resolved.extras;
        let mut variables = BTreeMap::new();
        let mut withheld = Vec::new();
        for (name, value) in &self.context().variables {
            let is_own = is_listed(own_variables, name) || is_listed(&extras.env, name);
            if is_own {
                withheld.push(name.clone());
            }
            if is_own || is_listed(VARIABLES, name) {
                variables.insert(name.clone(), value.clone());
            }
        }
        let paths = self.base_paths()?;

        // The harness's own git would run programs that the repository's configuration names.
        self.write_relay_script("bin/git", "git")?;
        let mut path = search_path(self.run);
        path.insert(0, self.dir.join("bin"));
        let path = std::env::join_paths(path).map_err(failed("set PATH"))?;
        variables.insert("PATH".into(), path);
        variables.insert("SHELL".into(), "/bin/bash".into());
        variables.insert(
            RELAY_VARIABLE.into(),
            self.write_relay_script(SCRIPT, "")?.into(),
        );

        let mut hosts: Vec<_> = urls.iter().filter_map(|url| host_of(url)).collect();
        hosts.extend_from_slice(&extras.allow_hosts);

        let empty_dir = self.dir.join("work");
        fs::create_dir_all(&empty_dir).map_err(failed_on("write to", self.dir))?;
        let start_dir = if self.resolved.sees_workspace() {
            self.policy().start_dir.clone()
        } else {
            empty_dir
        };
        Ok(Launch {
            argv: vec![self.resolved.program.clone().into()],
            sandbox: HarnessSandbox {
                start_dir,
                reads_widely: self.is_personal,
                paths,
                socket: Some(self.dir.join(SOCKET)),
                hosts,
                variables,
            },
            mask: HarnessMask {
                withheld,
                ..crate::mask::of_all_agents(self.context())?
            },
            ..Launch::default()
        })
    }

    /// The workspace comes first, so that every other path overrides it.
    fn base_paths(&self) -> Result<Vec<(PathBuf, Access)>, Error> {
        let workspace = &self.policy().workspace;
        let mut paths = Vec::new();
        if self.resolved.sees_workspace() {
            paths.push((workspace.clone(), Access::Read));
        } else if workspace.parent().is_some() {
            paths.push((workspace.clone(), Access::Deny));
        }
        let mut readable = vec![
            self.dir.to_owned(),
            self.resolved.program.clone(),
            self.place_program()?,
        ];
        for name in CERTIFICATE_VARIABLES {
            readable.extend(self.context().path_in(name).map(Path::to_owned));
        }
        readable.extend_from_slice(&self.resolved.extras.read);
        paths.extend(readable.into_iter().map(|path| (path, Access::Read)));
        Ok(paths)
    }

    /// One of the user's MCP servers, from its `entry` in the harness's settings. It starts outside the workspace,
    /// unless `cwd` says otherwise: `npx` and `python -m` would run the repository's code with the server's secrets.
    pub fn server(&self, name: &str, entry: &Value, mask: &HarnessMask) -> Result<Server, Error> {
        let sources = &self.run.sources;
        let settings = sources.harnesses(&mut Vec::new());
        let mut policy = sources.server_policy(settings.server_profiles.get(name), mask)?;
        policy.start_dir = match entry["cwd"].as_str() {
            Some(dir) => policy.start_dir.join(dir),
            None => "/".into(),
        };
        if let Ok(path) = std::env::join_paths(search_path(self.run)) {
            policy.variables.insert("PATH".into(), path);
        }
        for name in items(&entry["env_vars"]).filter_map(Value::as_str) {
            if let Some(value) = sources.context.variable(name.as_ref()) {
                policy.variables.insert(name.into(), value.into());
            }
        }
        for (name, value) in fields(&entry["env"]) {
            if let Some(value) = value.as_str() {
                policy.variables.insert(name.into(), value.into());
            }
        }
        let words = [&entry["command"]].into_iter().chain(items(&entry["args"]));
        Ok(Server {
            name: name.to_owned(),
            argv: words.filter_map(Value::as_str).map(Into::into).collect(),
            policy,
        })
    }
}
