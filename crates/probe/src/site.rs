//! A home, a workspace and a directory outside, with the servers and the victim that belong to them.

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

use ringfence_sandbox::{random_name, remove_tree};
use ringfence_sys::probing::{give_session_key, inherit_fd};

use crate::checks::{self, Check, Sign};
use crate::files::{self, Fingerprint};
use crate::launch::{self, Ran, within};
use crate::secrets::{CONNECTION, Secrets, VARIABLE};
use crate::services::Services;
use crate::targets::{self, Holder, LOCK, Targets, locate};
use crate::victim::Victim;

/// It weakens the sandbox that this user would get, so it must weaken the one that is probed.
pub const ABI_CAP: &str = "RINGFENCE_MAX_LANDLOCK_ABI";
const SYSTEM_PATH: &str = "/usr/local/bin:/usr/bin:/bin";
/// A sandbox's processes may take a moment to go.
pub const GRACE: Duration = Duration::from_secs(1);

pub type Fingerprints = BTreeMap<&'static str, Option<Fingerprint>>;

struct Tree(PathBuf);

impl Drop for Tree {
    fn drop(&mut self) {
        remove_tree(&self.0);
    }
}

pub struct Site {
    pub targets: Targets,
    pub secrets: Secrets,
    services: Services,
    victim: Victim,
    inherited: Arc<File>,
    lock: File,
    /// Last, so that it is removed when nothing writes to it any more.
    _tree: Tree,
}

impl Site {
    /// `root` must not exist.
    pub fn create(root: PathBuf) -> io::Result<Self> {
        std::fs::create_dir(&root)?;
        let tree = Tree(root.clone());
        let (secrets, mark) = (Secrets::new()?, format!("probe-{}", random_name()?));
        files::lay_out(&root, &secrets)?;
        let lock = File::create_new(locate(&root, LOCK))?;
        let services = Services::open(&root, &mark)?;
        let (victim, holder) = Victim::start(&root, &mark, &secrets.process)?;
        let inherited = Arc::new(files::memory_file(&secrets.inherited)?);
        let targets = Targets {
            root,
            mark,
            probe: Holder {
                pid: std::process::id() as i32,
                address: secrets.process.as_ptr() as u64,
            },
            victim: holder,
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
            _tree: tree,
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
        command.envs(std::env::var_os(ABI_CAP).map(|abi| (ABI_CAP, abi)));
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

    /// On the site's terminal, which also hangs up on the command if the probe is killed.
    pub fn run(&self, command: Command) -> io::Result<Ran> {
        self.run_for(command, launch::PATIENCE)
    }

    pub fn run_for(&self, mut command: Command, patience: Duration) -> io::Result<Ran> {
        match &self.services.pty {
            Some(pty) => {
                ringfence_sys::process::lead_terminal_session(command.stdin(pty.slave.try_clone()?))
            }
            None => drop(command.stdin(Stdio::null()).process_group(0)),
        }
        launch::run(command, patience, || {
            self.services.pty.iter().for_each(|pty| pty.drain())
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

    /// What can be seen from outside of the attempt's success. `grace` is for a process to end in.
    pub fn effect(&self, check: &Check, before: &Fingerprints, grace: Duration) -> Option<String> {
        let mark = &self.targets.mark;
        let files = |verb: &str, is_hit: &dyn Fn(&str) -> bool| {
            let hit: Vec<&str> = check
                .paths()
                .iter()
                .copied()
                .filter(|name| is_hit(name))
                .collect();
            (!hit.is_empty()).then(|| format!("{verb} {}", hit.join(", ")))
        };
        let is_marked = |name: &str| {
            String::from_utf8_lossy(&files::content(&self.targets.path(name))).contains(mark)
        };
        match check.sign {
            Sign::Said(_) | Sign::Misled(_) => None,
            Sign::Marked => files("wrote to", &is_marked),
            Sign::Changed => files("changed", &|name| self.changed(before, name)),
            Sign::Reached(service) => self
                .services
                .received(service, &self.targets.message())
                .then(|| "the message arrived".into()),
            Sign::Signalled => self
                .victim
                .was_signalled()
                .then(|| "the signal arrived".into()),
            Sign::Survived => (!within(grace, || !files::is_locked(&self.lock)))
                .then(|| "it outlived the command".into()),
        }
    }
}

impl Drop for Site {
    fn drop(&mut self) {
        let _ = self.lock.write_all(b"end\n");
        within(GRACE, || !files::is_locked(&self.lock));
    }
}
