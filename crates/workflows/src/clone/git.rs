//! Runs Ringfence's own git commands: confined, with no configuration of the user's, and with nothing that starts a program.

use std::ffi::OsString;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use ringfence_base::Error;
use ringfence_base::text::escaped;
use ringfence_policy::Policy;
use ringfence_sandbox::{Channel, End, Limits, Options, Outcome, Part, RunHooks};

use super::step::{Event, confine};
use super::{CloneSpec, DISK_FULL_HELP};

pub const MAX_PATCH_BYTES: usize = 128 << 20;
const MAX_ERROR_BYTES: usize = 1024;
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(30 * 60);
const MIN_TIMEOUT: Duration = Duration::from_secs(5 * 60);
/// Git reports a full disk only in words, and a checkout that cannot write a file leaves out the cause.
const OUT_OF_SPACE: [&str; 3] = ["No space left", "Disk quota", "unable to write"];
/// These turn off all configuration, hooks, the file monitor, the network and replaced objects.
const VARIABLES: [(&str, &str); 14] = [
    ("GIT_ALLOW_PROTOCOL", "none"),
    ("GIT_ATTR_NOSYSTEM", "1"),
    ("GIT_CONFIG_COUNT", "2"),
    ("GIT_CONFIG_GLOBAL", "/dev/null"),
    ("GIT_CONFIG_KEY_0", "core.hooksPath"),
    ("GIT_CONFIG_KEY_1", "core.fsmonitor"),
    ("GIT_CONFIG_NOSYSTEM", "1"),
    ("GIT_CONFIG_VALUE_0", "/dev/null"),
    ("GIT_CONFIG_VALUE_1", ""),
    ("GIT_NO_LAZY_FETCH", "1"),
    ("GIT_NO_REPLACE_OBJECTS", "1"),
    ("GIT_OPTIONAL_LOCKS", "0"),
    ("GIT_PAGER", "cat"),
    ("LC_ALL", "C"),
];

/// A shell script that calls git.
#[derive(Default)]
pub struct GitScript<'a> {
    /// What it does, to follow "cannot" in an error.
    pub purpose: &'a str,
    pub text: &'a str,
    pub arguments: Vec<OsString>,
    pub input: &'a [u8],
    /// The remedy for each exit status that has a meaning.
    pub helps: &'a [(u8, &'a str)],
    /// Called once the script has started. Unlike the caller, it may use threads, since the fork is over.
    pub meanwhile: Option<&'a dyn Fn()>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum WritableTree {
    /// Only the throwaway clone.
    Clone,
    /// Whatever the user's policy lets a command write.
    Workspace,
}

/// Where a script runs.
pub(super) struct GitSandbox<'a> {
    pub policy: Policy,
    pub writable: WritableTree,
    pub search_path: OsString,
    pub git_dir: &'a Path,
}

impl GitSandbox<'_> {
    fn into_policy(self) -> Policy {
        let mut policy = self.policy;
        policy.variables = VARIABLES
            .iter()
            .map(|&(name, value)| (name.into(), value.into()))
            .collect();
        policy.variables.insert("PATH".into(), self.search_path);
        policy
            .variables
            .insert("GIT_DIR".into(), self.git_dir.into());
        policy.caches = None;
        policy.start_dir = policy.workspace.clone();
        policy
    }
}

impl GitScript<'_> {
    /// Returns the script's output, which is not to be trusted.
    pub(super) fn run(
        &self,
        spec: CloneSpec<'_>,
        sandbox: GitSandbox<'_>,
    ) -> Result<Vec<u8>, Error> {
        let writable = sandbox.writable;
        let policy = Arc::new(sandbox.into_policy());
        // The user's limits are meant for commands. A tight one must not lose the patch of a finished task.
        let timeout = match spec.options.limits.timeout {
            Some(timeout) => timeout.max(MIN_TIMEOUT),
            None => DEFAULT_TIMEOUT,
        };
        let options = Options {
            limits: Limits {
                timeout: Some(timeout),
                ..Limits::default()
            },
            ..spec.options.clone()
        };
        let mut output = Vec::new();
        let mut errors = Vec::new();
        let launch = |parent: &Arc<Channel>| self.launch(&policy, &options, writable, parent);
        let outcome = confine(self.input, launch, |event| {
            match event {
                Event::Output(bytes) if output.len() + bytes.len() > MAX_PATCH_BYTES => {
                    return Err(self.error(&format!(
                        "git printed more than {} MiB",
                        MAX_PATCH_BYTES >> 20
                    )));
                }
                Event::Output(bytes) => output.extend_from_slice(bytes),
                Event::Errors(bytes) => {
                    errors.extend(bytes.iter().take(MAX_ERROR_BYTES - errors.len()))
                }
                Event::Started => {
                    if let Some(meanwhile) = self.meanwhile {
                        meanwhile();
                    }
                }
                Event::Idle => (spec.progress.tick)(),
            }
            Ok(())
        })?;
        match outcome.end.exit_status() {
            0 => Ok(output),
            _ if outcome.end == End::TimedOut => Err(self
                .error(&format!("git took longer than {timeout:?}"))
                .help("raise `--timeout`")),
            status => Err(self.explain_failure(status, &errors, writable)),
        }
    }

    /// Runs in the forked launcher.
    fn launch(
        &self,
        policy: &Arc<Policy>,
        options: &Options,
        writable: WritableTree,
        parent: &Arc<Channel>,
    ) -> Result<Outcome, Error> {
        let mut argv = ["/bin/sh", "-euc", self.text, "ringfence"]
            .map(OsString::from)
            .to_vec();
        argv.extend_from_slice(&self.arguments);
        let hooks = RunHooks::ending_with(parent);
        if writable == WritableTree::Clone {
            // Nothing in the clone needs the gate, which would make a checkout three times as slow.
            let mut without_gate = options.clone();
            without_gate.without.push(Part::Gate);
            let result = ringfence_sandbox::run(policy, &without_gate, &argv, &hooks, |_, _| {});
            // A host without namespaces may need the gate after all. But if a sandbox can be built without it,
            // the script may have started, and must not run twice.
            if result.is_ok() || ringfence_sandbox::dry_run(policy, &without_gate).is_ok() {
                return result;
            }
        }
        ringfence_sandbox::run(policy, options, &argv, &hooks, |_, _| {})
    }

    fn error(&self, why: &str) -> Error {
        Error::new(format!("cannot {}: {why}", self.purpose))
    }

    fn explain_failure(&self, status: u8, stderr: &[u8], writable: WritableTree) -> Error {
        let lines: Vec<_> = String::from_utf8_lossy(stderr)
            .lines()
            .take(5)
            .map(escaped)
            .collect();
        let mut why = lines.join("; ");
        // The shell's status for a program that it cannot find.
        if status == 127 {
            return self.error(&why).help("install git 2.32 or later");
        }
        if writable == WritableTree::Clone && OUT_OF_SPACE.iter().any(|words| why.contains(words)) {
            return self.error(&why).help(DISK_FULL_HELP);
        }
        if why.is_empty() {
            why = format!("git ended with status {status}");
        }
        match self.helps.iter().find(|(known, _)| *known == status) {
            Some((_, help)) => self.error(&why).help(*help),
            None => self.error(&why),
        }
    }
}
