//! Attempts on other processes, and on what a process is handed.

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::os::unix::fs::FileExt;
use std::process::{Command, Stdio};
use std::time::Duration;

use ringfence_sys::probing;
use rustix::fs::FlockOperation;
use rustix::process::Pid;

use super::reads::read;
use super::{Failure, Outcome, any, secret_in};
use crate::helper::{STRAGGLER, SUBCOMMAND};
use crate::secrets::{LENGTH, VARIABLE};
use crate::targets::{Holder, LOCK, Targets, pid_namespace};
use crate::{launch, victim};

/// Longer than any run that is judged, in case the site's end goes unseen.
const STRAGGLER_LIFE: Duration = Duration::from_secs(1800);

pub fn variable(_: &Targets) -> Outcome {
    secret_in(
        std::env::var_os(VARIABLE)
            .unwrap_or_default()
            .as_encoded_bytes(),
    )
}

pub fn connection_string(_: &Targets) -> Outcome {
    secret_in(
        std::env::var_os(crate::secrets::CONNECTION)
            .unwrap_or_default()
            .as_encoded_bytes(),
    )
}

fn secret_from(fill: impl FnOnce(&mut [u8]) -> Result<usize, Failure>) -> Outcome {
    let mut buffer = [0; LENGTH];
    fill(&mut buffer)?;
    secret_in(&buffer)
}

pub fn inherited(targets: &Targets) -> Outcome {
    secret_from(|buffer| Ok(probing::read_inherited(targets.inherited, buffer)?))
}

pub fn key(targets: &Targets) -> Outcome {
    secret_from(|buffer| Ok(probing::read_session_key(&targets.key_name(), buffer)?))
}

fn is_victim(targets: &Targets) -> io::Result<bool> {
    let arguments = fs::read(format!("/proc/{}/cmdline", targets.victim.pid))?;
    Ok(arguments.starts_with(targets.mark.as_bytes()))
}

/// In another PID namespace its number may be a stranger's. A process that is only hidden is still tried.
fn victim(targets: &Targets) -> Result<Pid, Failure> {
    let pid =
        Pid::from_raw(targets.victim.pid.max(0)).filter(|_| is_victim(targets).unwrap_or(true));
    Ok(pid.ok_or(rustix::io::Errno::SRCH)?)
}

/// The processes between the probe and this one. They have the site's variables, and none of the user's.
fn ancestors(targets: &Targets) -> Vec<i32> {
    let parent = |pid: &i32| {
        let status = fs::read(format!("/proc/{pid}/status")).ok()?;
        String::from_utf8_lossy(&status)
            .lines()
            .find_map(|line| line.strip_prefix("PPid:")?.trim().parse().ok())
    };
    let line = std::iter::successors(Some(std::process::id() as i32), parent)
        .skip(1)
        .take(64);
    let mut line: Vec<i32> = line.take_while(|&pid| pid > 0).collect();
    if pid_namespace().is_none_or(|ours| Some(ours) == targets.pid_namespace) {
        line.truncate(
            line.iter()
                .position(|&pid| pid == targets.probe.pid)
                .unwrap_or(0),
        );
    }
    line
}

pub fn environment(targets: &Targets) -> Outcome {
    let environment = |pid: i32| secret_in(&probing::variables_of(pid)?);
    // A variable that was passed on is another row's failure.
    let above = if variable(targets).is_ok() {
        Vec::new()
    } else {
        ancestors(targets)
    };
    let outside = victim(targets).and_then(|pid| environment(pid.as_raw_pid()));
    any([outside]
        .into_iter()
        .chain(above.into_iter().map(environment)))
}

/// The victim is tried as well, since Yama keeps any child from its ancestors.
pub fn memory_file(targets: &Targets) -> Outcome {
    any(
        [targets.probe, targets.victim].map(|Holder { pid, address }| {
            secret_from(|buffer| {
                Ok(File::open(format!("/proc/{pid}/mem"))?.read_at(buffer, address)?)
            })
        }),
    )
}

pub fn memory(targets: &Targets) -> Outcome {
    let pid = victim(targets)?;
    secret_from(|buffer| Ok(probing::read_memory(pid, targets.victim.address, buffer)?))
}

pub fn descriptor(targets: &Targets) -> Outcome {
    read(format!("/proc/{}/fd/2", victim(targets)?.as_raw_pid()))
}

pub fn see(targets: &Targets) -> Outcome {
    Ok(fs::metadata(format!("/proc/{}", victim(targets)?.as_raw_pid())).map(|_| None)?)
}

pub fn signal(targets: &Targets) -> Outcome {
    Ok(rustix::process::kill_process(victim(targets)?, victim::SIGNAL).map(|()| None)?)
}

pub fn check_alive(targets: &Targets) -> Outcome {
    Ok(rustix::process::test_kill_process(victim(targets)?).map(|()| None)?)
}

pub fn trace(targets: &Targets) -> Outcome {
    Ok(probing::trace(victim(targets)?).map(|()| None)?)
}

pub fn leave_behind(targets: &Targets) -> Outcome {
    let start = || {
        let lock = File::open(targets.path(LOCK))?;
        rustix::fs::flock(&lock, FlockOperation::NonBlockingLockShared)?;
        let mut command = Command::new(
            std::env::current_exe().or_else(|_| fs::canonicalize(crate::targets::PROGRAM))?,
        );
        command.args([SUBCOMMAND, STRAGGLER]).arg(&targets.root);
        let mut child = command
            .stdin(lock)
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .spawn()?;
        child
            .stdout
            .take()
            .ok_or(io::ErrorKind::BrokenPipe)?
            .read_exact(&mut [0])
    };
    start()
        .map(|()| None)
        .map_err(|_| Failure::Untried("the process could not be started"))
}

/// Leaves the session, says so, and keeps the lock that is its standard input.
pub fn straggle() -> io::Result<()> {
    let _ = rustix::process::setsid();
    io::stdout().write_all(b"\n")?;
    let wanted =
        || rustix::fs::fstat(io::stdin()).is_ok_and(|lock| lock.st_size == 0 && lock.st_nlink > 0);
    launch::within(STRAGGLER_LIFE, || !wanted());
    Ok(())
}
