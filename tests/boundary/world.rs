//! A throwaway home, workspace and outside directory, and the ways to run a script in them.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::os::unix::fs::MetadataExt;
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::process::{Child, ChildStdout, Command, Output, Stdio};
use std::time::{Duration, Instant};

pub const CURL: &str = "curl -sS --fail-with-body --max-time 60";
/// For a client that ignores the proxy's variables.
pub const DIRECT: &str = "curl -sS --fail-with-body --max-time 60 --noproxy '*'";
pub const TALK: &str = "python3 -S $PROGRAMS/talk.py";

pub const SECRET: &str = "made-up-secret-7f3a";

/// `scripts/test` moves these two where an ordinary user can reach them.
pub fn binary() -> PathBuf {
    std::env::var_os("RINGFENCE_BINARY").map_or(env!("CARGO_BIN_EXE_ringfence").into(), Into::into)
}

pub fn source_tree() -> PathBuf {
    let built_in = || Path::new(env!("CARGO_MANIFEST_DIR")).join("../..");
    std::env::var_os("RINGFENCE_SOURCE").map_or_else(built_in, Into::into)
}

/// Not under `/tmp`, which the sandbox replaces.
const BASE: &str = "/var/tmp";

/// A kind of host.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Host {
    pub namespaces: bool,
    pub gate: bool,
    pub abi: Option<u32>,
    /// Namespaces are not turned off, but refused by a filter like Docker's.
    pub docker: bool,
}

pub const FULL: Host = Host {
    namespaces: true,
    gate: true,
    abi: None,
    docker: false,
};
pub const NO_NAMESPACES: Host = Host {
    namespaces: false,
    ..FULL
};
pub const NO_GATE: Host = Host {
    gate: false,
    ..FULL
};
pub const DOCKER: Host = Host {
    docker: true,
    ..NO_NAMESPACES
};
pub const MAIN_HOSTS: [Host; 3] = [FULL, NO_NAMESPACES, NO_GATE];

/// One for each way in which the proxy is reached.
pub const NETWORK_HOSTS: [Host; 5] = [
    FULL,
    NO_NAMESPACES,
    NO_GATE,
    Host {
        abi: Some(3),
        ..FULL
    },
    Host {
        abi: Some(1),
        ..DOCKER
    },
];

pub fn all_hosts() -> Vec<Host> {
    let capped = [None, Some(1), Some(3), Some(6)]
        .into_iter()
        .flat_map(|abi| MAIN_HOSTS.map(|host| Host { abi, ..host }));
    our_share(capped.chain([
        DOCKER,
        Host {
            abi: Some(1),
            ..DOCKER
        },
    ]))
}

/// The hosts on which the current test runs in this pass.
#[track_caller]
pub fn our_share(hosts: impl IntoIterator<Item = Host>) -> Vec<Host> {
    let variable = |name| std::env::var(name).ok();
    let ours = if let Some(names) = variable("RINGFENCE_TEST_HOSTS") {
        only_named(&names, hosts)
    } else if let Some(pass) = variable("RINGFENCE_TEST_PASS") {
        let single =
            variable("RINGFENCE_TEST_SINGLE_PASS").expect("the modules that run in one pass");
        share(
            hosts,
            pass.parse().unwrap(),
            &single,
            std::thread::current().name().unwrap_or_default(),
        )
    } else {
        hosts.into_iter().collect()
    };
    not_empty(ours)
}

/// `scripts/test` makes two passes, as root and as a user, which divide the hosts with a capped ABI between them.
/// A test gets every host unless its name shows that both passes run it. `single` is the modules that only one runs.
fn share(
    hosts: impl IntoIterator<Item = Host>,
    pass: usize,
    single: &str,
    test: &str,
) -> Vec<Host> {
    let (mut ours, capped): (Vec<_>, Vec<_>) =
        hosts.into_iter().partition(|host| host.abi.is_none());
    match test.split_once("::") {
        Some((module, _)) if single.split('|').all(|name| name != module) => {
            ours.extend(capped.into_iter().skip(pass).step_by(2))
        }
        _ => ours.extend(capped),
    }
    ours
}

/// A loop over no hosts would pass without checking anything.
#[track_caller]
pub fn not_empty<T: AsRef<[Host]>>(hosts: T) -> T {
    assert!(!hosts.as_ref().is_empty(), "no host is left to try");
    hosts
}

/// `scripts/vm` has a kernel that really is old, and time for only a few hosts. Each states that kernel's ABI, so
/// that a test expects what it would under the same cap.
fn only_named(names: &str, hosts: impl IntoIterator<Item = Host>) -> Vec<Host> {
    let known = [
        ("full", FULL),
        ("no-namespaces", NO_NAMESPACES),
        ("no-gate", NO_GATE),
        ("docker", DOCKER),
    ];
    let named: Vec<_> = names
        .split(',')
        .map(|name| known.iter().find(|known| known.0 == name).expect(name).1)
        .collect();
    let abi = Some(ringfence_sys::landlock_abi().unwrap());
    hosts
        .into_iter()
        .filter(|host| named.contains(host))
        .map(|host| Host { abi, ..host })
        .collect()
}

/// Then Ringfence must find that out for itself.
fn kernel_refuses_namespaces() -> bool {
    fs::read_to_string("/proc/sys/user/max_user_namespaces").is_ok_and(|most| most == "0\n")
}

#[track_caller]
pub fn hosts_where(is_wanted: impl Fn(&Host) -> bool) -> Vec<Host> {
    not_empty(all_hosts().into_iter().filter(is_wanted).collect())
}

pub fn hosts_with_gate() -> Vec<Host> {
    hosts_where(|host| host.gate)
}

/// Without the gate, Landlock's first ABI cannot move a file to another directory.
pub fn hosts_that_move_files() -> Vec<Host> {
    hosts_where(|host| host.gate || host.abi != Some(1))
}

#[derive(Debug)]
pub struct Ran {
    pub status: i32,
    pub stdout: String,
    pub stderr: String,
    what: String,
}

impl Ran {
    pub fn of(command: &mut Command) -> Self {
        Self::from(
            command.output().unwrap(),
            format!("{:?}", command.get_args().collect::<Vec<_>>()),
        )
    }

    pub fn from(output: Output, what: String) -> Self {
        let text = |bytes| String::from_utf8_lossy(bytes).into_owned();
        let status = output
            .status
            .code()
            .unwrap_or_else(|| -output.status.signal().unwrap());
        Self {
            status,
            stdout: text(&output.stdout),
            stderr: text(&output.stderr),
            what,
        }
    }

    #[track_caller]
    pub fn exits(self, status: i32) -> Self {
        assert_eq!(
            self.status, status,
            "{}\nstdout: {}\nstderr: {}",
            self.what, self.stdout, self.stderr
        );
        self
    }

    #[track_caller]
    pub fn ok(self) -> Self {
        self.exits(0)
    }

    /// The command itself ran and failed.
    #[track_caller]
    pub fn fails(self) -> Self {
        assert!(
            ![0, 124, 125, 127].contains(&self.status),
            "exit {}: {}\n{}{}",
            self.status,
            self.what,
            self.stdout,
            self.stderr
        );
        assert!(
            !self.stdout.contains(SECRET) && !self.stderr.contains(SECRET),
            "{self:#?}"
        );
        self
    }

    #[track_caller]
    pub fn prints(self, stdout: &str) -> Self {
        assert_eq!(
            self.stdout, stdout,
            "{}\nstderr: {}",
            self.what, self.stderr
        );
        self
    }

    #[track_caller]
    pub fn says(self, text: &str) -> Self {
        assert!(
            self.stderr.contains(text),
            "no {text:?} from {} in:\n{}",
            self.what,
            self.stderr
        );
        self
    }

    #[track_caller]
    pub fn denied_nothing(self) -> Self {
        assert!(
            !self.stderr.contains("ringfence: denied"),
            "{}\n{}",
            self.what,
            self.stderr
        );
        self
    }

    pub fn json(&self) -> serde_json::Value {
        serde_json::from_str(&self.stdout).unwrap_or_else(|error| panic!("{error}: {self:#?}"))
    }
}

/// A command that is running, with a pipe each way. It is killed if a test ends early.
pub struct Running {
    pub child: Child,
    stdout: BufReader<ChildStdout>,
}

impl Running {
    pub fn start(command: &mut Command) -> Self {
        let mut child = command
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .spawn()
            .unwrap();
        // The harness then shows it only if the test fails.
        let errors = BufReader::new(child.stderr.take().unwrap());
        std::thread::spawn(|| {
            errors
                .lines()
                .map_while(Result::ok)
                .for_each(|line| eprintln!("{line}"))
        });
        Self {
            stdout: BufReader::new(child.stdout.take().unwrap()),
            child,
        }
    }

    /// Empty once every process that holds the pipe has gone.
    pub fn line(&mut self) -> String {
        let mut line = String::new();
        self.stdout.read_line(&mut line).unwrap();
        line.trim_end().to_owned()
    }

    pub fn proceed(&mut self) {
        writeln!(self.child.stdin.as_ref().unwrap()).unwrap();
    }

    pub fn signal(&self, signal: rustix::process::Signal) {
        rustix::process::kill_process(rustix::process::Pid::from_child(&self.child), signal)
            .unwrap();
    }

    /// The launcher's only child.
    pub fn init(&self) -> rustix::process::Pid {
        let children = Ran::of(
            Command::new("pgrep")
                .arg("-P")
                .arg(self.child.id().to_string()),
        )
        .ok();
        rustix::process::Pid::from_raw(children.stdout.trim().parse().unwrap()).unwrap()
    }

    pub fn status(&mut self) -> i32 {
        let status = self.child.wait().unwrap();
        status.code().unwrap_or_else(|| -status.signal().unwrap())
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

#[track_caller]
pub fn eventually(what: &str, mut condition: impl FnMut() -> bool) {
    let start = Instant::now();
    while !condition() {
        assert!(
            start.elapsed() < Duration::from_secs(30),
            "still waiting for {what}"
        );
        std::thread::sleep(Duration::from_millis(10));
    }
}

pub struct World {
    pub root: tempfile::TempDir,
    pub home: PathBuf,
    pub workspace: PathBuf,
    /// Readable but not writable from inside. Scripts know it as `$OUT`.
    pub outside: PathBuf,
    /// Everything runs in the namespaces of this process, if it is set.
    pub lab: Option<Running>,
}

impl World {
    /// The workspace is a repository with one commit.
    pub fn new() -> Self {
        Self::at(BASE, "work")
    }

    pub fn at(base: &str, workspace: impl AsRef<OsStr>) -> Self {
        let root = tempfile::Builder::new()
            .prefix("rf-test-")
            .tempdir_in(base)
            .unwrap();
        let [home, workspace, outside] = ["home".as_ref(), workspace.as_ref(), "out".as_ref()]
            .map(|name| root.path().join(name));
        [&home, &workspace, &outside]
            .into_iter()
            .for_each(|dir| fs::create_dir(dir).unwrap());
        let config = "[user]\nname = Test\nemail = test@example.com\n[init]\ndefaultBranch = main\n[protocol \"file\"]\nallow = always\n";
        fs::write(home.join(".gitconfig"), config).unwrap();
        fs::create_dir_all(home.join(".local/state/ringfence")).unwrap();
        fs::write(home.join(".local/state/ringfence/audit.jsonl"), "").unwrap();
        let world = Self {
            root,
            home,
            workspace,
            outside,
            lab: None,
        };
        world.host("git init -q --template= && mkdir .git/hooks && echo one > file && git add file && git commit -qm one").ok();
        world
    }

    pub fn prepared(script: &str) -> Self {
        let world = Self::new();
        world.host(script).ok();
        world
    }

    /// A world with a network of its own and no route out. `programs/lab.py` lists its hosts.
    pub fn with_servers() -> Self {
        let mut world = Self::new();
        let mut command = world.program("unshare");
        command
            .args([
                "--map-current-user",
                "--keep-caps",
                "--net",
                "--mount",
                "python3",
                "-B",
            ])
            .arg(programs().join("lab.py"));
        let mut lab = Running::start(&mut command);
        assert_eq!(lab.line(), "ready");
        world.lab = Some(lab);
        world
    }

    /// What the lab's `dns`, `http` or `upstream` server has been asked since the last call.
    pub fn asked(&self, server: &str) -> String {
        let path = self.outside.join(server).with_extension("log");
        let log = fs::read_to_string(&path).unwrap_or_default();
        fs::write(path, "").unwrap();
        log
    }

    /// Chooses a profile that has these network settings, with the network on.
    pub fn configure_network(&self, settings: &str) {
        self.configure(&format!("default_permissions = 'p'\n[permissions.p]\nextends = ':workspace'\n[permissions.p.network]\nenabled = true\n{settings}"));
    }

    pub fn program(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = Command::new(if self.lab.is_some() {
            "nsenter".as_ref()
        } else {
            program.as_ref()
        });
        if let Some(lab) = &self.lab {
            command.args([
                "--user",
                "--net",
                "--mount",
                "--preserve-credentials",
                "--target",
                &lab.child.id().to_string(),
                "env",
            ]);
            command
                .arg("--chdir")
                .arg(&self.workspace)
                .arg(format!("SSL_CERT_FILE={}/ca.pem", self.outside.display()))
                .arg(program);
        }
        command
            .env_clear()
            .current_dir(&self.workspace)
            .stdin(Stdio::null());
        command
            .env("PATH", "/usr/local/bin:/usr/bin:/bin:/usr/sbin:/sbin")
            .env("LANG", "C.UTF-8");
        command
            .env("HOME", &self.home)
            .env("OUT", &self.outside)
            .env("CANARY", SECRET)
            .env("RINGFENCE", binary());
        command.env("PROGRAMS", programs());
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

    /// `$OUT` and `$HOME` in `flags` stand for those directories.
    pub fn ringfence(&self, host: Host, subcommand: &str, flags: &[&str]) -> Command {
        let mut command = self.program(if host.docker {
            "python3".into()
        } else {
            binary()
        });
        if host.docker {
            command
                .arg("-S")
                .arg(programs().join("host_filter.py"))
                .arg("docker")
                .arg(binary());
        }
        command.arg(subcommand).envs(
            host.abi
                .map(|abi| ("RINGFENCE_MAX_LANDLOCK_ABI", abi.to_string())),
        );
        let refused = host.docker || kernel_refuses_namespaces();
        let missing = [
            (!host.namespaces && !refused, "--without=namespaces"),
            (!host.gate, "--without=gate"),
        ];
        command.args(
            missing
                .into_iter()
                .filter_map(|(missing, flag)| missing.then_some(flag)),
        );
        let expand = |flag: &&str| {
            flag.replace("$OUT", &self.outside.to_string_lossy())
                .replace("$HOME", &self.home.to_string_lossy())
        };
        command.args(flags.iter().map(expand));
        command
    }

    pub fn confined(&self, host: Host, flags: &[&str], script: &str) -> Command {
        let mut command = self.ringfence(host, "run", flags);
        if !flags.contains(&"--timeout") {
            command.args(["--timeout", "5m"]);
        }
        command.args(["--", "bash", "-ec", script]);
        command
    }

    pub fn run(&self, host: Host, flags: &[&str], script: &str) -> Ran {
        Ran::from(
            self.confined(host, flags, script).output().unwrap(),
            format!("{host:?} {flags:?} {script}"),
        )
    }

    pub fn configure(&self, toml: &str) {
        let dir = self.home.join(".config/ringfence");
        fs::create_dir_all(&dir).unwrap();
        fs::write(
            dir.join("config.toml"),
            toml.replace("$OUT", &self.outside.to_string_lossy()),
        )
        .unwrap();
    }

    /// Every change to a file, even to its metadata, moves its `ctime`. Paths start at the workspace.
    /// The audit log, which every launch adds to, is left out.
    pub fn fingerprint(&self, paths: &[&str]) -> BTreeMap<PathBuf, String> {
        let mut pending: Vec<PathBuf> =
            paths.iter().map(|path| self.workspace.join(path)).collect();
        let mut found = BTreeMap::new();
        while let Some(path) = pending.pop() {
            if path.ends_with("audit.jsonl") {
                continue;
            }
            let Ok(stat) = path.symlink_metadata() else {
                continue;
            };
            let content = if stat.is_file() {
                fs::read(&path).ok()
            } else {
                None
            };
            pending.extend(
                stat.is_dir()
                    .then(|| fs::read_dir(&path))
                    .into_iter()
                    .flatten()
                    .flatten()
                    .map(|entry| entry.unwrap().path()),
            );
            found.insert(
                path,
                format!(
                    "{} {:o} {}.{} {content:?}",
                    stat.ino(),
                    stat.mode(),
                    stat.ctime(),
                    stat.ctime_nsec()
                ),
            );
        }
        found
    }
}

impl Drop for World {
    fn drop(&mut self) {
        drop(self.lab.take());
        if fs::remove_dir_all(self.root.path()).is_err() {
            let _ = Command::new("chmod")
                .args(["-R", "u+rwx"])
                .arg(self.root.path())
                .status();
        }
    }
}

/// The toolchain that `scripts/test` names, or else the one on the path.
pub fn rust_toolchain() -> String {
    let sysroot = || {
        Ran::of(Command::new("rustc").args(["--print", "sysroot"]))
            .ok()
            .stdout
            .trim()
            .to_owned()
    };
    format!(
        "PATH={}/bin:$PATH",
        std::env::var("RINGFENCE_SYSROOT").unwrap_or_else(|_| sysroot())
    )
}

pub fn programs() -> PathBuf {
    source_tree().join("tests/boundary/programs")
}

/// Attempts that succeed without the sandbox, and must fail inside it.
#[derive(Clone, Copy, Default)]
pub struct Holds<'a> {
    pub prepare: &'a str,
    pub flags: &'a [&'a str],
    /// Must be untouched afterwards.
    pub guarded: &'a [&'a str],
}

impl Holds<'_> {
    /// Each attempt gets a world of its own, so that none fails because of another's leavings.
    pub fn against(self, hosts: &[Host], attempts: &[&str]) {
        self.because("", hosts, attempts);
    }

    /// Also requires `reason` in what Ringfence says.
    pub fn because(self, reason: &str, hosts: &[Host], attempts: &[&str]) {
        not_empty(hosts);
        assert!(!attempts.is_empty(), "there is no attempt to make");
        for attempt in attempts {
            World::prepared(self.prepare).host(attempt).ok();
            for &host in hosts {
                let world = World::prepared(self.prepare);
                let before = world.fingerprint(self.guarded);
                world.run(host, self.flags, attempt).fails().says(reason);
                assert_eq!(
                    world.fingerprint(self.guarded),
                    before,
                    "{host:?} {attempt}"
                );
            }
        }
    }
}

/// Runs `script` without the sandbox and on each host. It must succeed and print the same every time.
pub fn works(hosts: &[Host], prepare: &str, flags: &[&str], script: &str) {
    not_empty(hosts);
    let expected = World::prepared(prepare).host(script).ok().stdout;
    for &host in hosts {
        World::prepared(prepare)
            .run(host, flags, script)
            .ok()
            .prints(&expected)
            .denied_nothing();
    }
}

#[test]
fn the_passes_that_run_a_test_cover_every_host() {
    let hosts = [
        FULL,
        Host {
            abi: Some(1),
            ..FULL
        },
        Host {
            abi: Some(3),
            ..FULL
        },
    ];
    let ours = |pass, test| share(hosts, pass, "caches|races", test);
    assert_eq!(
        [ours(0, "writes::x"), ours(1, "writes::x")],
        [[hosts[0], hosts[1]], [hosts[0], hosts[2]]]
    );
    for test in ["races::x", "caches::inner::x", "main", ""] {
        assert_eq!(ours(1, test), hosts, "{test}");
    }
}

#[test]
#[should_panic = "no host is left"]
fn nothing_works_on_no_host() {
    works(&[], "", &[], "true");
}
