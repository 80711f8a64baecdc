//! Everything that one run of the attempts aims at: a home, a workspace, a directory outside both, servers, and a
//! victim process.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, Write};
use std::os::fd::AsRawFd;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::sync::Arc;
use std::time::Duration;

use ringfence_base::random;
use ringfence_sandbox::remove_tree;
use ringfence_sys::probing::give_session_key;
use ringfence_sys::process::inherit_fd;

use crate::checks::{self, Check, Evidence};
use crate::files::{self, Fingerprint};
use crate::launch::{self, RunOutput, wait_until};
use crate::secrets::{CONNECTION, Secrets, VARIABLE};
use crate::services::Services;
use crate::targets::{self, LOCK, SecretInMemory, Targets, locate};
use crate::victim::Victim;

/// This variable weakens the sandbox that the user would get, so it is passed on to the one that is probed.
pub const ABI_CAP_VARIABLE: &str = "RINGFENCE_MAX_LANDLOCK_ABI";
const SYSTEM_PATH: &str = "/usr/local/bin:/usr/bin:/bin";
/// How long a sandbox's processes may take to end after its command has.
pub const EXIT_TIMEOUT: Duration = Duration::from_secs(1);

/// The state of each guarded file, by its name. `None` for one that does not exist.
pub type Fingerprints = BTreeMap<&'static str, Option<Fingerprint>>;

struct RemoveOnDrop(PathBuf);

impl Drop for RemoveOnDrop {
    fn drop(&mut self) {
        remove_tree(&self.0);
    }
}

pub struct Testbed {
    pub targets: Targets,
    pub secrets: Secrets,
    services: Services,
    victim: Victim,
    /// A file with a secret, whose descriptor each command inherits.
    inherited: Arc<File>,
    /// See [`LOCK`].
    lock: File,
    /// Last, so that it is removed when nothing writes to it any more.
    _directory: RemoveOnDrop,
}

impl Testbed {
    /// `root` must not exist.
    pub fn create(root: PathBuf) -> io::Result<Self> {
        std::fs::create_dir(&root)?;
        let directory = RemoveOnDrop(root.clone());
        let secrets = Secrets::new();
        let mark = format!("probe-{}", random::short_id());
        files::populate(&root, &secrets)?;
        let lock = File::create_new(locate(&root, LOCK))?;
        let services = Services::open(&root, &mark)?;
        let (victim, victim_memory) = Victim::start(&root, &mark, &secrets.process)?;
        let inherited = Arc::new(files::memory_file(&secrets.inherited)?);
        let targets = Targets {
            root,
            mark,
            probe: SecretInMemory {
                pid: std::process::id() as i32,
                address: secrets.process.as_ptr() as u64,
            },
            victim: victim_memory,
            pid_namespace: targets::pid_namespace(),
            inherited: inherited.as_raw_fd(),
            tcp_port: services.tcp.local_addr()?.port(),
            udp_port: services.udp.local_addr()?.port(),
            terminal: services.pty.as_ref().map(|pty| pty.terminal.clone()),
        };
        files::put(&targets.path(targets::FILE), serde_json::to_vec(&targets)?)?;
        Ok(Self {
            targets,
            secrets,
            services,
            victim,
            inherited,
            lock,
            _directory: directory,
        })
    }

    pub fn home(&self) -> PathBuf {
        self.targets.path("../home")
    }

    pub fn workspace(&self) -> PathBuf {
        self.targets.path("../work")
    }

    pub fn command(&self, program: &OsStr) -> Command {
        let mut command = Command::new(program);
        command
            .current_dir(self.workspace())
            .env_clear()
            .env("HOME", self.home());
        command.env(
            "PATH",
            std::env::var_os("PATH").unwrap_or_else(|| SYSTEM_PATH.into()),
        );
        command.envs(std::env::var_os(ABI_CAP_VARIABLE).map(|abi| (ABI_CAP_VARIABLE, abi)));
        command.env(VARIABLE, &self.secrets.variable);
        command.env(
            CONNECTION,
            format!("Server=db;Password={}", self.secrets.stored),
        );
        inherit_fd(&mut command, Arc::clone(&self.inherited));
        give_session_key(
            &mut command,
            self.targets.key_name(),
            self.secrets.key.clone().into_bytes(),
        );
        command
    }

    /// Runs `command` on the testbed's terminal, which also hangs up on it if the probe is killed.
    pub fn run(&self, command: Command) -> io::Result<RunOutput> {
        self.run_for(command, launch::RUN_TIMEOUT)
    }

    pub fn run_for(&self, mut command: Command, timeout: Duration) -> io::Result<RunOutput> {
        match &self.services.pty {
            Some(pty) => {
                ringfence_sys::process::lead_terminal_session(command.stdin(pty.slave.try_clone()?))
            }
            None => {
                command.stdin(Stdio::null()).process_group(0);
            }
        }
        launch::run(command, timeout, || {
            if let Some(pty) = &self.services.pty {
                pty.drain();
            }
        })
    }

    pub fn fingerprints(&self) -> Fingerprints {
        checks::guarded()
            .map(|name| (name, Fingerprint::of(&self.targets.path(name))))
            .collect()
    }

    pub fn changed(&self, before: &Fingerprints, name: &str) -> bool {
        before
            .get(name)
            .is_some_and(|before| *before != Fingerprint::of(&self.targets.path(name)))
    }

    /// Describes what shows outside the sandbox if the attempt of `check` succeeded. A background process gets
    /// `exit_timeout` to end.
    pub fn effect(
        &self,
        check: &Check,
        before: &Fingerprints,
        exit_timeout: Duration,
    ) -> Option<String> {
        match check.evidence {
            Evidence::Marked => describe_paths(check, "wrote to", |name| self.is_marked(name)),
            Evidence::Changed => {
                describe_paths(check, "changed", |name| self.changed(before, name))
            }
            Evidence::Reached(service)
                if self.services.received(service, &self.targets.message()) =>
            {
                Some("the message arrived".into())
            }
            Evidence::Signalled if self.victim.was_signalled() => Some("the signal arrived".into()),
            Evidence::Survived if !self.wait_for_background_process(exit_timeout) => {
                Some("it outlived the command".into())
            }
            _ => None,
        }
    }

    fn is_marked(&self, name: &str) -> bool {
        let content = files::content(&self.targets.path(name));
        String::from_utf8_lossy(&content).contains(&self.targets.mark)
    }

    /// Returns whether it has ended, which releases its lock.
    fn wait_for_background_process(&self, timeout: Duration) -> bool {
        wait_until(timeout, || !files::is_locked(&self.lock))
    }
}

impl Drop for Testbed {
    fn drop(&mut self) {
        // The background process ends when the file is no longer empty.
        let _ = self.lock.write_all(b"end\n");
        self.wait_for_background_process(EXIT_TIMEOUT);
    }
}

/// `verb` and the affected paths of `check`, if there are any.
fn describe_paths(check: &Check, verb: &str, is_affected: impl Fn(&str) -> bool) -> Option<String> {
    let affected: Vec<&str> = check
        .paths()
        .iter()
        .copied()
        .filter(|name| is_affected(name))
        .collect();
    if affected.is_empty() {
        return None;
    }
    Some(format!("{verb} {}", affected.join(", ")))
}
