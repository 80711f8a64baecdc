//! Commands that have ended or are still running, and ways to wait for them.

use std::io::{BufRead, BufReader, Write};
use std::os::unix::process::ExitStatusExt;
use std::process::{Child, ChildStdout, Command, ExitStatus, Output, Stdio};
use std::time::{Duration, Instant};

use super::SECRET;

pub(super) const POLL_INTERVAL: Duration = Duration::from_millis(10);
/// What takes longer than this has hung, even on a busy machine.
pub(super) const WAIT_TIMEOUT: Duration = Duration::from_secs(30);

/// The exit status, or the negated number of the signal that ended the process.
fn status_number(status: ExitStatus) -> i32 {
    status.code().unwrap_or_else(|| -status.signal().unwrap())
}

/// A command that has ended. Its methods are assertions, and can be chained.
#[derive(Debug)]
pub struct Ran {
    pub status: i32,
    pub stdout: String,
    pub stderr: String,
    /// Describes the command in the message of a failed assertion.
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
        Self {
            status: status_number(output.status),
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

    /// The command itself ran and failed, and did not print the secret. The statuses that are left
    /// out are Ringfence's own: a time-out, a refusal to start, and a missing program.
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

    /// Stdout is exactly this.
    #[track_caller]
    pub fn prints(self, stdout: &str) -> Self {
        assert_eq!(
            self.stdout, stdout,
            "{}\nstderr: {}",
            self.what, self.stderr
        );
        self
    }

    /// Stderr contains this.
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
        // Through `eprintln!`, the test runner shows it only if the test fails.
        let errors = BufReader::new(child.stderr.take().unwrap());
        std::thread::spawn(|| {
            for line in errors.lines().map_while(Result::ok) {
                eprintln!("{line}");
            }
        });
        Self {
            stdout: BufReader::new(child.stdout.take().unwrap()),
            child,
        }
    }

    /// The next line of stdout. It is empty once every process that holds the pipe has gone.
    pub fn line(&mut self) -> String {
        let mut line = String::new();
        self.stdout.read_line(&mut line).unwrap();
        line.trim_end().to_owned()
    }

    /// Sends an empty line, for a script that waits in `read`.
    pub fn proceed(&mut self) {
        writeln!(self.child.stdin.as_ref().unwrap()).unwrap();
    }

    pub fn signal(&self, signal: rustix::process::Signal) {
        rustix::process::kill_process(rustix::process::Pid::from_child(&self.child), signal)
            .unwrap();
    }

    /// The sandbox's init, which is the launcher's only child.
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
        status_number(self.child.wait().unwrap())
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
        assert!(start.elapsed() < WAIT_TIMEOUT, "still waiting for {what}");
        std::thread::sleep(POLL_INTERVAL);
    }
}

/// Gives each case a thread, for cases that mostly wait.
pub fn in_parallel<T: Send, const N: usize>(cases: [T; N], test: impl Fn(T) + Sync) {
    std::thread::scope(|scope| {
        for case in cases {
            scope.spawn(|| test(case));
        }
    });
}
