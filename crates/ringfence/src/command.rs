//! Builds the command line of `ringfence run`.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{fmt, process};

use ringfence_base::Context;
use ringfence_base::text::escaped;

use super::locate;
use crate::{Error, ErrorKind, PendingReport, Report};

/// Where a command can write.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Mode {
    /// Only to a private temporary directory.
    ReadOnly,
    /// Also to the workspace, except its protected names such as `.git`.
    WorkspaceWrite,
}

/// A command and the policy to confine it by. A relative path or glob in a rule starts at the workspace.
///
/// The command inherits this process's variables, except those that look secret.
#[derive(Clone)]
pub struct Command {
    argv: Vec<OsString>,
    flags: Vec<OsString>,
    variables: BTreeMap<OsString, OsString>,
    binary: Option<PathBuf>,
    current_dir: Option<PathBuf>,
    workspace: Option<PathBuf>,
    mode: Option<Mode>,
    timeout: Option<Duration>,
}

/// A command that has ended, and what it printed.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Output {
    /// How it ended, and what it was denied.
    pub report: Report,
    /// Its standard output.
    pub stdout: Vec<u8>,
    /// Its standard error, with Ringfence's own warnings and summary of denials.
    pub stderr: Vec<u8>,
}

/// One word, so that a value that begins with `-` stays a value.
fn joined(flag: &str, value: impl AsRef<OsStr>) -> OsString {
    [flag.as_ref(), "=".as_ref(), value.as_ref()]
        .into_iter()
        .collect()
}

impl Command {
    /// A command that runs `program`, which is looked up inside the sandbox.
    pub fn new(program: impl AsRef<OsStr>) -> Self {
        Self {
            argv: vec![program.as_ref().into()],
            flags: Vec::new(),
            variables: BTreeMap::new(),
            binary: None,
            current_dir: None,
            workspace: None,
            mode: None,
            timeout: None,
        }
    }

    /// Adds an argument.
    pub fn arg(&mut self, argument: impl AsRef<OsStr>) -> &mut Self {
        self.args([argument])
    }

    /// Adds arguments.
    pub fn args(&mut self, arguments: impl IntoIterator<Item = impl AsRef<OsStr>>) -> &mut Self {
        self.argv.extend(
            arguments
                .into_iter()
                .map(|argument| argument.as_ref().into()),
        );
        self
    }

    /// Sets a variable for the command, even one that looks secret. The value is on no command line, and
    /// has no effect on Ringfence itself.
    ///
    /// ```
    /// let mut command = ringfence::Command::new("npm");
    /// command.env("NPM_TOKEN", "made-up");
    /// assert!(!format!("{command:?}").contains("made-up"));
    /// ```
    pub fn env(&mut self, name: impl AsRef<OsStr>, value: impl AsRef<OsStr>) -> &mut Self {
        self.variables
            .insert(name.as_ref().into(), value.as_ref().into());
        self
    }

    /// Starts in `dir`. The workspace is then the whole work tree around it, if there is one.
    pub fn current_dir(&mut self, dir: impl AsRef<Path>) -> &mut Self {
        self.current_dir = Some(dir.as_ref().into());
        self
    }

    /// Makes exactly `dir` the workspace, and starts there, whatever the [current
    /// directory](Self::current_dir).
    pub fn workspace(&mut self, dir: impl AsRef<Path>) -> &mut Self {
        self.workspace = Some(dir.as_ref().into());
        self
    }

    /// Sets the mode. Unless the configuration chooses one, only a work tree is writable.
    pub fn mode(&mut self, mode: Mode) -> &mut Self {
        self.mode = Some(mode);
        self
    }

    /// Makes `path` readable, and no more.
    pub fn read(&mut self, path: impl AsRef<Path>) -> &mut Self {
        self.flag(joined("--read", path.as_ref()))
    }

    /// Makes `path` writable.
    pub fn write(&mut self, path: impl AsRef<Path>) -> &mut Self {
        self.flag(joined("--write", path.as_ref()))
    }

    /// Makes a path, or all that match a glob, unreadable and unwritable.
    pub fn deny(&mut self, pattern: impl AsRef<Path>) -> &mut Self {
        self.flag(joined("--deny", pattern.as_ref()))
    }

    /// Opens the network to matching hosts, such as `**.example.com` or `localhost:5432`.
    pub fn allow_host(&mut self, pattern: impl AsRef<str>) -> &mut Self {
        self.flag(joined("--allow-host", pattern.as_ref()))
    }

    /// Ends the command, and all that it started, after `limit`.
    pub fn timeout(&mut self, limit: Duration) -> &mut Self {
        self.timeout = Some(limit);
        self
    }

    /// Adds any other policy flag of `ringfence run`, as one word: `--name` or `--name=value`.
    ///
    /// ```
    /// use ringfence::{Command, ErrorKind};
    ///
    /// Command::new("git").arg("commit").flag("--git=commit").flag("--memory=2G");
    /// let error = Command::new("git").flag("commit").output().unwrap_err();
    /// assert_eq!(error.kind(), ErrorKind::Refused);
    /// ```
    pub fn flag(&mut self, flag: impl AsRef<OsStr>) -> &mut Self {
        self.flags.push(flag.as_ref().into());
        self
    }

    /// Names the `ringfence` program. It runs unconfined, so keep it where no command can write.
    ///
    /// Otherwise it is sought beside the current executable, and then in the absolute entries of `PATH`.
    /// The search passes over the workspace and the paths given to [`write`](Self::write).
    pub fn binary(&mut self, path: impl AsRef<Path>) -> &mut Self {
        self.binary = Some(path.as_ref().into());
        self
    }

    /// Runs the command with no input, and collects its output.
    pub fn output(&self) -> Result<Output, Error> {
        let (mut launcher, report) = self.to_std()?;
        let process::Output {
            status,
            stdout,
            stderr,
        } = launcher
            .output()
            .map_err(|error| Error::io("run ringfence", error))?;
        Ok(Output {
            report: report.finish_with(status, &stderr)?,
            stdout,
            stderr,
        })
    }

    /// Runs the command on this process's standard streams.
    pub fn status(&self) -> Result<Report, Error> {
        let (mut launcher, report) = self.to_std()?;
        report.finish(
            launcher
                .status()
                .map_err(|error| Error::io("run ringfence", error))?,
        )
    }

    /// The Ringfence process for one launch, and the means to get its report.
    ///
    /// Set its streams, and start it or hand it to an async runtime. Killing it ends the whole sandbox.
    /// Variables that you set on it act on Ringfence, and its `Debug` output shows the command's.
    ///
    /// ```no_run
    /// # async fn example() -> Result<(), Box<dyn std::error::Error>> {
    /// let (launcher, report) = ringfence::Command::new("make").to_std()?;
    /// let status = tokio::process::Command::from(launcher).kill_on_drop(true).status().await?;
    /// assert!(report.finish(status)?.success());
    /// # Ok(()) }
    /// ```
    pub fn to_std(&self) -> Result<(process::Command, PendingReport), Error> {
        self.validate()?;
        let context = self.context()?;
        let workspace = match &self.workspace {
            Some(dir) => Some(
                std::path::absolute(dir).map_err(|error| Error::io("find the workspace", error))?,
            ),
            None => None,
        };
        let program = match &self.binary {
            Some(path) => locate::named(path)?,
            None => locate::search(&self.writable_trees(&context, workspace.as_deref())?)?,
        };
        let mut launcher = process::Command::new(program);
        launcher.current_dir(&context.current_dir).arg("run");
        let report = PendingReport::attach(&mut launcher)?;
        if let Some(dir) = workspace {
            launcher.arg(joined("-C", dir));
        }
        if let Some(mode) = self.mode {
            launcher.arg(match mode {
                Mode::ReadOnly => "--sandbox=read-only",
                Mode::WorkspaceWrite => "--sandbox=workspace-write",
            });
        }
        if let Some(limit) = self.timeout {
            launcher.arg(format!("--timeout={}ms", limit.as_millis().max(1)));
        }
        for (name, value) in &self.variables {
            launcher
                .arg(joined("--env", name))
                .env(ringfence_base::passthrough_variable(name), value);
        }
        launcher.args(&self.flags).arg("--").args(&self.argv);
        Ok((launcher, report))
    }

    /// Refuses the words that Ringfence would take for something else.
    fn validate(&self) -> Result<(), Error> {
        let is_flag = |flag: &&OsString| matches!(flag.as_encoded_bytes(), [b'-', b'-', _, ..]);
        if let Some(word) = self.flags.iter().find(|flag| !is_flag(flag)) {
            let message = format!("`{}` is neither `--name` nor `--name=value`", escaped(word));
            return Err(Error::new(ErrorKind::Refused, message));
        }
        if self
            .variables
            .keys()
            .any(|name| name.is_empty() || name.as_encoded_bytes().contains(&b'='))
        {
            return Err(Error::new(
                ErrorKind::Refused,
                "a variable's name is empty, or contains `=`",
            ));
        }
        Ok(())
    }

    fn context(&self) -> Result<Context, Error> {
        let mut context = Context::of_this_process().map_err(refused)?;
        if let Some(dir) = &self.current_dir {
            let failed = |error| Error::io(&format!("start in {}", escaped(dir)), error);
            context.current_dir = dir.canonicalize().map_err(failed)?;
        }
        Ok(context)
    }

    /// Where the command could have put a program of its own.
    fn writable_trees(
        &self,
        context: &Context,
        workspace: Option<&Path>,
    ) -> Result<Vec<PathBuf>, Error> {
        let root = context.workspace_root(workspace).map_err(refused)?;
        let real = |path: &Path| context.absolute(path, &root).ok()?.canonicalize().ok();
        let granted = self
            .flags
            .iter()
            .filter_map(|flag| flag.as_bytes().strip_prefix(b"--write="));
        let mut trees: Vec<_> = granted
            .filter_map(|path| real(OsStr::from_bytes(path).as_ref()))
            .collect();
        // The home directory and those above it are read-only by default, and hold most installations.
        let holds_home = root.parent().is_none()
            || real("~".as_ref()).is_some_and(|home| home.starts_with(&root));
        if !holds_home || self.mode == Some(Mode::WorkspaceWrite) {
            trees.push(root);
        }
        Ok(trees)
    }
}

fn refused(error: ringfence_base::Error) -> Error {
    Error::new(ErrorKind::Refused, error.message())
}

impl fmt::Debug for Command {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Command")
            .field("words", &self.argv)
            .field("workspace", &self.workspace)
            .field("mode", &self.mode)
            .field("flags", &self.flags)
            .field("variables", &self.variables.keys())
            .finish_non_exhaustive()
    }
}
