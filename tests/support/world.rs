//! A throwaway home, workspace and outside directory, and the ways to run a script in them.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::LazyLock;

use super::{Host, Ran, Running, binary, programs};

/// Scripts know it as `$CANARY`.
pub const SECRET: &str = "made-up-secret-7f3a";

/// Worlds are not made under `/tmp`, because the sandbox replaces that.
const BASE: &str = "/var/tmp";

const GIT_CONFIG: &str = "[user]\nname = Test\nemail = test@example.com\n\
    [init]\ndefaultBranch = main\n[protocol \"file\"]\nallow = always\n";

/// A file or directory of the repository that every workspace starts as.
struct TemplateEntry {
    relative_path: PathBuf,
    permissions: fs::Permissions,
    /// `None` for a directory.
    content: Option<Vec<u8>>,
}

/// The tests make thousands of worlds, so git makes their repository only once. A directory comes
/// before its entries.
static TEMPLATE: LazyLock<Vec<TemplateEntry>> = LazyLock::new(|| {
    let world = World::empty(BASE, "work".as_ref());
    world
        .host("git init -q --template= && mkdir .git/hooks && echo one > file")
        .ok();
    world
        .host("git add file && git -c maintenance.auto=false commit -qm one")
        .ok();
    let mut entries = Vec::new();
    for (path, metadata) in walk(vec![world.workspace.clone()]) {
        let content = if metadata.is_dir() {
            None
        } else {
            Some(fs::read(&path).unwrap())
        };
        entries.push(TemplateEntry {
            relative_path: path.strip_prefix(&world.workspace).unwrap().to_owned(),
            permissions: metadata.permissions(),
            content,
        });
    }
    entries
});

/// The files that one test works on. They are removed when it is dropped.
pub struct World {
    pub root: tempfile::TempDir,
    pub home: PathBuf,
    pub workspace: PathBuf,
    /// Readable but not writable from inside the sandbox. Scripts know it as `$OUT`.
    pub outside: PathBuf,
    /// The process of the test's servers. If there is one, commands run in its namespaces.
    pub servers: Option<Running>,
}

impl World {
    /// The workspace is a repository with one commit.
    pub fn new() -> Self {
        Self::at(BASE, "work")
    }

    /// A world under the directory `base`, whose workspace has this name.
    pub fn at(base: &str, workspace: impl AsRef<OsStr>) -> Self {
        let world = Self::empty(base, workspace.as_ref());
        for entry in &*TEMPLATE {
            let path = world.workspace.join(&entry.relative_path);
            match &entry.content {
                Some(content) => fs::write(&path, content).unwrap(),
                None => fs::create_dir_all(&path).unwrap(),
            }
            fs::set_permissions(&path, entry.permissions.clone()).unwrap();
        }
        // The index records each file's inode and times, which the copy does not share.
        Ran::of(world.program("git").args(["update-index", "--refresh"])).ok();
        world
    }

    /// A world in which `script` has run, without the sandbox.
    pub fn prepared(script: &str) -> Self {
        let world = Self::new();
        if !script.is_empty() {
            world.host(script).ok();
        }
        world
    }

    fn empty(base: &str, workspace: &OsStr) -> Self {
        let root = tempfile::Builder::new()
            .prefix("rf-test-")
            .tempdir_in(base)
            .unwrap();
        let world = Self {
            home: root.path().join("home"),
            workspace: root.path().join(workspace),
            outside: root.path().join("out"),
            root,
            servers: None,
        };
        let state = world.home.join(".local/state/ringfence");
        for dir in [&state, &world.workspace, &world.outside] {
            fs::create_dir_all(dir).unwrap();
        }
        fs::write(world.home.join(".gitconfig"), GIT_CONFIG).unwrap();
        fs::write(state.join("audit.jsonl"), "").unwrap();
        world
    }

    /// A command that starts in the workspace, and has none of the test runner's variables.
    pub fn program(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = match &self.servers {
            Some(servers) => self.in_namespaces_of(servers, program.as_ref()),
            None => Command::new(program),
        };
        command
            .current_dir(&self.workspace)
            .stdin(Stdio::null())
            .env_clear()
            .env("PATH", "/usr/local/bin:/usr/bin:/bin:/usr/sbin:/sbin")
            .env("LANG", "C.UTF-8")
            .env("HOME", &self.home)
            .env("OUT", &self.outside)
            .env("CANARY", SECRET)
            .env("RINGFENCE", binary())
            .env("PROGRAMS", programs());
        command
    }

    fn in_namespaces_of(&self, servers: &Running, program: &OsStr) -> Command {
        let mut command = Command::new("nsenter");
        command
            .args(["--user", "--net", "--mount", "--preserve-credentials"])
            .args(["--target", &servers.child.id().to_string()])
            .args(["env", "--chdir"])
            .arg(&self.workspace)
            .arg(format!("SSL_CERT_FILE={}/ca.pem", self.outside.display()))
            .arg(program);
        command
    }

    pub fn shell(&self, script: &str) -> Command {
        let mut command = self.program("bash");
        command.args(["-ec", script]);
        command
    }

    /// Runs `script` with no sandbox.
    pub fn host(&self, script: &str) -> Ran {
        Ran::of(&mut self.shell(script))
    }

    /// The binary, as it would run on `host`. `$OUT` and `$HOME` in `flags` stand for those
    /// directories.
    pub fn ringfence(&self, host: Host, subcommand: &str, flags: &[&str]) -> Command {
        let mut command;
        if host.docker {
            command = self.program("python3");
            command.arg("-S").arg(programs().join("host_filter.py"));
            command.arg("docker").arg(binary());
        } else {
            command = self.program(binary());
        }
        command.arg(subcommand);
        if let Some(abi) = host.abi {
            command.env("RINGFENCE_MAX_LANDLOCK_ABI", abi.to_string());
        }
        // Where namespaces are really refused, Ringfence must find that out without a flag.
        if !host.namespaces && !host.docker && !kernel_refuses_namespaces() {
            command.arg("--without=namespaces");
        }
        if !host.gate {
            command.arg("--without=gate");
        }
        for flag in flags {
            let flag = flag.replace("$OUT", &self.outside.to_string_lossy());
            command.arg(flag.replace("$HOME", &self.home.to_string_lossy()));
        }
        command
    }

    /// `ringfence run` of `script`, with a time-out so that no test hangs.
    pub fn confined(&self, host: Host, flags: &[&str], script: &str) -> Command {
        let mut command = self.ringfence(host, "run", flags);
        if !flags.contains(&"--timeout") {
            command.args(["--timeout", "5m"]);
        }
        command.args(["--", "bash", "-ec", script]);
        command
    }

    /// Runs `script` in the sandbox.
    pub fn run(&self, host: Host, flags: &[&str], script: &str) -> Ran {
        let output = self.confined(host, flags, script).output().unwrap();
        Ran::from(output, format!("{host:?} {flags:?} {script}"))
    }

    /// Writes the user's configuration. `$OUT` in it stands for that directory.
    pub fn configure(&self, toml: &str) {
        let dir = self.home.join(".config/ringfence");
        fs::create_dir_all(&dir).unwrap();
        let toml = toml.replace("$OUT", &self.outside.to_string_lossy());
        fs::write(dir.join("config.toml"), toml).unwrap();
    }

    /// The state of all that is at or below `paths`, which start at the workspace. It includes each
    /// `ctime`, which every change moves, even one to metadata. The audit log is left out, because
    /// every launch adds to it.
    pub fn fingerprint(&self, paths: &[&str]) -> BTreeMap<PathBuf, String> {
        let roots = paths.iter().map(|path| self.workspace.join(path)).collect();
        let mut found = BTreeMap::new();
        for (path, stat) in walk(roots) {
            if path.ends_with("audit.jsonl") {
                continue;
            }
            let content = if stat.is_file() {
                fs::read(&path).ok()
            } else {
                None
            };
            let ctime = format!("{}.{}", stat.ctime(), stat.ctime_nsec());
            found.insert(
                path,
                format!("{} {:o} {ctime} {content:?}", stat.ino(), stat.mode()),
            );
        }
        found
    }
}

impl Drop for World {
    fn drop(&mut self) {
        drop(self.servers.take());
        if fs::remove_dir_all(self.root.path()).is_err() {
            // The test has left a directory without write permission. `TempDir` tries again.
            let _ = Command::new("chmod")
                .args(["-R", "u+rwx"])
                .arg(self.root.path())
                .status();
        }
    }
}

/// All that exists at or below the `pending` paths, each directory before its entries. It follows
/// no symlink.
fn walk(mut pending: Vec<PathBuf>) -> Vec<(PathBuf, fs::Metadata)> {
    let mut found = Vec::new();
    while let Some(path) = pending.pop() {
        let Ok(metadata) = path.symlink_metadata() else {
            continue;
        };
        if metadata.is_dir()
            && let Ok(entries) = fs::read_dir(&path)
        {
            pending.extend(entries.map(|entry| entry.unwrap().path()));
        }
        found.push((path, metadata));
    }
    found
}

fn kernel_refuses_namespaces() -> bool {
    let limit = Path::new("/proc/sys/user/max_user_namespaces");
    fs::read_to_string(limit).is_ok_and(|limit| limit == "0\n")
}
