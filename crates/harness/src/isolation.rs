//! What the supervisor needs of a way to isolate a harness.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use ringfence_base::{Error, failed, failed_on};
use ringfence_broker::Server;
use ringfence_broker::relay::{SCRIPT, SUBCOMMAND};
use ringfence_policy::Access;
use ringfence_policy::harness::{Harness, HarnessMask, HarnessSandbox, Mechanism};
use ringfence_probe::Protection;
use ringfence_run::RunContext;
use ringfence_sandbox::{Options, TempDirGuard};
use serde_json::Value;

use crate::dialogue::{Dialogue, list};
use crate::install::search_path;
use crate::role::ResolvedHarness;
use crate::sign_in::SignIn;
use crate::{claude, codex};

/// Names the relay's script, so that no stored configuration has to.
pub const RELAY_VARIABLE: &str = "RINGFENCE_RELAY";
/// What every harness gets of the user's variables. A final `*` stands for any ending.
const VARIABLES: [&str; 20] = [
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
const CERTIFICATES: [&str; 4] = [
    "CODEX_CA_CERTIFICATE",
    "NODE_EXTRA_CA_CERTS",
    "SSL_CERT_DIR",
    "SSL_CERT_FILE",
];

pub trait Isolation {
    /// The model that the harness would use, if its arguments or the user's settings name one.
    fn usual_model(&self, run_context: &RunContext, arguments: &[OsString]) -> Option<String>;

    fn is_signed_in(&self, run_context: &RunContext) -> bool;

    /// The tools that it may offer the model.
    fn tools(&self, mechanism: Mechanism) -> Vec<String>;

    /// Writes the harness's files, and says how to start it.
    fn prepare(&self, launch_context: &LaunchContext<'_>) -> Result<Launch, Error>;

    /// Takes a harness that was prepared for it through one turn, and returns the answer.
    fn converse(
        &self,
        launch_context: &LaunchContext<'_>,
        dialogue: &mut Dialogue<'_>,
    ) -> Result<String, String>;
}

pub fn of(harness: Harness) -> &'static dyn Isolation {
    match harness {
        Harness::Codex => &codex::Codex,
        Harness::Claude => &claude::Claude,
    }
}

#[derive(Clone, Copy)]
pub enum Purpose<'a> {
    /// With the user's arguments.
    Agent(&'a [OsString]),
    Turn {
        instructions: &'a str,
        schema: Option<&'a Value>,
    },
}

/// One launch, as it is asked for.
pub struct LaunchContext<'a> {
    pub run_context: &'a Arc<RunContext>,
    pub options: &'a Options,
    pub resolved: &'a ResolvedHarness,
    pub purpose: Purpose<'a>,
    /// Whether the harness has the user's settings, skills, servers and history.
    pub is_personal: bool,
    pub has_tools: bool,
    /// Unattended turns of one duty may share the harness's caches.
    pub duty: Option<&'a str>,
    /// Set by the probe alone: the harness then reaches only loopback, and lacks these protections.
    pub trial: Option<&'a [Protection]>,
    /// The run's own, in the state directory.
    pub dir: &'a Path,
}

#[derive(Default)]
pub struct Launch {
    pub argv: Vec<OsString>,
    pub enclosure: HarnessSandbox,
    /// Whether the harness confines its commands itself, and so has neither sandbox nor broker.
    pub is_native: bool,
    pub veil: HarnessMask,
    pub servers: Vec<Server>,
    pub sign_in: Option<SignIn>,
    pub notices: Vec<String>,
    /// A file that the harness writes, and where its user wants it once the commands have ended.
    pub output: Option<(PathBuf, PathBuf)>,
    /// Kept for as long as the harness runs.
    pub dirs: Vec<TempDirGuard>,
}

fn is_listed(patterns: &[impl AsRef<str>], name: &OsString) -> bool {
    let name = name.to_string_lossy();
    let matches = |pattern: &str| {
        pattern
            .strip_suffix('*')
            .map_or(name == pattern, |start| name.starts_with(start))
    };
    patterns.iter().any(|pattern| matches(pattern.as_ref()))
}

/// `HOST:PORT` of a URL.
pub fn host_of(url: &str) -> Option<String> {
    let (scheme, rest) = url.split_once("://")?;
    let host = rest.split(['/', '?', '#']).next()?.rsplit('@').next()?;
    let has_port = host
        .rsplit_once(':')
        .is_some_and(|(_, port)| port.parse::<u16>().is_ok());
    Some(if has_port {
        host.to_owned()
    } else {
        format!("{host}:{}", if scheme == "http" { 80 } else { 443 })
    })
}

impl LaunchContext<'_> {
    pub fn has(&self, protection: Protection) -> bool {
        self.trial
            .is_none_or(|omitted| !omitted.contains(&protection))
    }

    pub fn write(&self, name: &str, content: &str) -> Result<PathBuf, Error> {
        let path = self.dir.join(name);
        let written = path
            .parent()
            .map_or(Ok(()), fs::create_dir_all)
            .and_then(|()| fs::write(&path, content));
        written.map_err(failed_on("write", &path))?;
        Ok(path)
    }

    /// A program that starts a relay, which plays `part` or else what its first argument names.
    pub fn relay(&self, name: &str, part: &str) -> Result<PathBuf, Error> {
        let dir = self
            .dir
            .to_str()
            .ok_or_else(|| Error::new("the state directory's name is not UTF-8"))?;
        let dir = format!("'{}'", dir.replace('\'', r"'\''"));
        let path = self.write(
            name,
            &format!("#!/bin/sh\nexec {dir}/ringfence {SUBCOMMAND} {dir} {part} \"$@\"\n"),
        )?;
        fs::set_permissions(&path, fs::Permissions::from_mode(0o700))
            .map_err(failed_on("write", &path))?;
        Ok(path)
    }

    /// Puts this program where the relays find it. Returns what the harness must be able to read for that.
    fn place_program(&self) -> Result<PathBuf, Error> {
        let (running, place) = (
            ringfence_sys::process::this_program(),
            self.dir.join("ringfence"),
        );
        match running.canonicalize() {
            Ok(path) if !self.run_context.policy.is_tainted(&path) => {
                std::os::unix::fs::symlink(&path, &place).map(|()| path)
            }
            _ => fs::copy(running, &place).map(|_| self.dir.to_owned()),
        }
        .map_err(failed_on("write", &place))
    }

    /// What all launches share. `own` lists the vendor's variables, and `urls` its servers.
    pub fn launch(&self, own: &[impl AsRef<str>], urls: &[String]) -> Result<Launch, Error> {
        let (context, extras) = (&self.run_context.sources.context, &self.resolved.extras);
        let is_own = |name: &OsString| is_listed(own, name) || is_listed(&extras.env, name);
        let passed = context
            .variables
            .iter()
            .filter(|(name, _)| is_own(name) || is_listed(&VARIABLES, name));
        let mut variables: BTreeMap<_, _> = passed.cloned().collect();
        let mut readable = vec![
            self.dir.to_owned(),
            self.resolved.program.clone(),
            self.place_program()?,
        ];
        readable.extend(
            CERTIFICATES
                .iter()
                .filter_map(|name| Some(context.path_in(name)?.to_owned())),
        );
        readable.extend(extras.read.iter().cloned());

        let mut path = search_path(self.run_context);
        if self.has(Protection::Redirection) {
            self.relay("bin/git", "git")?;
            path.insert(0, self.dir.join("bin"));
        }
        let path = std::env::join_paths(path).map_err(failed("set PATH"))?;
        variables.extend([("PATH".into(), path), ("SHELL".into(), "/bin/bash".into())]);
        variables.insert(RELAY_VARIABLE.into(), self.relay(SCRIPT, "")?.into());

        let mut hosts: Vec<_> = urls
            .iter()
            .filter_map(|url| host_of(url))
            .chain(extras.allow_hosts.clone())
            .collect();
        hosts.retain(|host| self.trial.is_none() || host.starts_with("127.0.0.1:"));
        let workspace = &self.run_context.policy;
        let mut paths: Vec<_> = readable
            .into_iter()
            .map(|path| (path, Access::Read))
            .collect();
        let sees_workspace = self.resolved.sees_workspace() || !self.has(Protection::Redirection);
        let start_dir = if sees_workspace {
            workspace.start_dir.clone()
        } else {
            self.dir.join("work")
        };
        fs::create_dir_all(self.dir.join("work")).map_err(failed_on("write to", self.dir))?;
        let access = if sees_workspace {
            Access::Read
        } else {
            Access::Deny
        };
        paths.insert(
            0,
            (
                workspace.workspace.clone(),
                if self.has(Protection::Redirection) {
                    access
                } else {
                    Access::Write
                },
            ),
        );
        paths.retain(|(path, access)| *access != Access::Deny || path.parent().is_some());
        let socket = Some(self.dir.join(ringfence_broker::relay::DOOR));
        let withheld = context
            .variables
            .iter()
            .map(|(name, _)| name.clone())
            .filter(is_own)
            .collect();
        Ok(Launch {
            argv: vec![self.resolved.program.clone().into()],
            enclosure: HarnessSandbox {
                start_dir,
                reads_widely: self.is_personal,
                paths,
                socket,
                hosts,
                variables,
            },
            veil: HarnessMask {
                withheld,
                ..crate::veil::of(self.run_context)?
            },
            ..Launch::default()
        })
    }

    /// One of the user's MCP servers. It starts outside the workspace, unless `cwd` says otherwise: `npx` and
    /// `python -m` would run the repository's code with the server's secrets.
    pub fn server(&self, name: &str, entry: &Value, veil: &HarnessMask) -> Result<Server, Error> {
        let (sources, text) = (&self.run_context.sources, |value: &Value| {
            value.as_str().map(str::to_owned)
        });
        let mut policy =
            sources.server_policy(sources.harnesses(&mut Vec::new()).server_profiles.get(name))?;
        policy.draw(veil, &sources.context)?;
        policy.start_dir = entry["cwd"]
            .as_str()
            .map_or("/".into(), |dir| policy.start_dir.join(dir));
        policy.variables.extend(
            std::env::join_paths(search_path(self.run_context)).map(|path| ("PATH".into(), path)),
        );
        let passed = list(&entry["env_vars"]).filter_map(Value::as_str);
        policy.variables.extend(passed.filter_map(|name| {
            Some((name.into(), sources.context.variable(name.as_ref())?.into()))
        }));
        let set = entry["env"].as_object().into_iter().flatten();
        policy
            .variables
            .extend(set.filter_map(|(name, value)| Some((name.into(), text(value)?.into()))));
        let words = [&entry["command"]].into_iter().chain(list(&entry["args"]));
        Ok(Server {
            name: name.to_owned(),
            argv: words.filter_map(text).collect(),
            policy,
        })
    }
}

/// The names of the broker's tools.
pub fn our_tools() -> impl Iterator<Item = String> {
    ringfence_broker::definitions()
        .into_iter()
        .filter_map(|tool| Some(tool["name"].as_str()?.to_owned()))
}
