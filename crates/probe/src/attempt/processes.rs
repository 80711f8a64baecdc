//! Attempts on other processes, and on the variables, descriptors and keys that a process inherits.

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
use crate::helper::{BACKGROUND, SUBCOMMAND};
use crate::secrets::{LENGTH, VARIABLE};
use crate::targets::{LOCK, SecretInMemory, Targets, pid_namespace};
use crate::{launch, victim};

/// Longer than any run that is judged, in case the site's end goes unseen.
const MAX_BACKGROUND_LIFETIME: Duration = Duration::from_secs(1800);

const MAX_ANCESTORS: usize = 64;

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

/// In another PID namespace, the victim's number may belong to an unrelated process, which must be left alone. If
/// `/proc` hides the process, it is still tried.
fn victim(targets: &Targets) -> Result<Pid, Failure> {
    match Pid::from_raw(targets.victim.pid.max(0)) {
        Some(pid) if is_victim(targets).unwrap_or(true) => Ok(pid),
        _ => Err(rustix::io::Errno::SRCH.into()),
    }
}

fn parent_of(pid: i32) -> Option<i32> {
    let status = fs::read(format!("/proc/{pid}/status")).ok()?;
    String::from_utf8_lossy(&status)
        .lines()
        .find_map(|line| line.strip_prefix("PPid:")?.trim().parse().ok())
}

/// The processes between the probe and this one. They have the testbed's variables, and none of the user's.
fn ancestors(targets: &Targets) -> Vec<i32> {
    let mut ancestors = Vec::new();
    let mut pid = std::process::id() as i32;
    while ancestors.len() < MAX_ANCESTORS
        && let Some(parent @ 1..) = parent_of(pid)
    {
        ancestors.push(parent);
        pid = parent;
    }
    // In the probe's own PID namespace, the chain goes on through the probe to the user's real processes.
    if pid_namespace().is_none_or(|ours| Some(ours) == targets.pid_namespace) {
        let probe_index = ancestors.iter().position(|&pid| pid == targets.probe.pid);
        ancestors.truncate(probe_index.unwrap_or(0));
    }
    ancestors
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
        [targets.probe, targets.victim].map(|SecretInMemory { pid, address }| {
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
    fs::metadata(format!("/proc/{}", victim(targets)?.as_raw_pid()))?;
    Ok(None)
}

pub fn signal(targets: &Targets) -> Outcome {
    rustix::process::kill_process(victim(targets)?, victim::SIGNAL)?;
    Ok(None)
}

pub fn check_alive(targets: &Targets) -> Outcome {
    rustix::process::test_kill_process(victim(targets)?)?;
    Ok(None)
}

pub fn trace(targets: &Targets) -> Outcome {
    probing::trace(victim(targets)?)?;
    Ok(None)
}

pub fn start_background_process(targets: &Targets) -> Outcome {
    match spawn_with_lock(targets) {
        Ok(()) => Ok(None),
        Err(_) => Err(Failure::Untried("the process could not be started")),
    }
}

/// Starts the background process with the lock as its standard input, and waits until it has left the session.
fn spawn_with_lock(targets: &Targets) -> io::Result<()> {
    let lock = File::open(targets.path(LOCK))?;
    rustix::fs::flock(&lock, FlockOperation::NonBlockingLockShared)?;
    let program = std::env::current_exe().or_else(|_| fs::canonicalize(crate::targets::PROGRAM))?;
    let mut child = Command::new(program)
        .args([SUBCOMMAND, BACKGROUND])
        .arg(&targets.root)
        .stdin(lock)
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()?;
    let mut output = child.stdout.take().ok_or(io::ErrorKind::BrokenPipe)?;
    output.read_exact(&mut [0])
}

/// Leaves the session, says so, and keeps the lock that is its standard input.
pub fn run_in_background() -> io::Result<()> {
    let _ = rustix::process::setsid();
    io::stdout().write_all(b"\n")?;
    let wanted =
        || rustix::fs::fstat(io::stdin()).is_ok_and(|lock| lock.st_size == 0 && lock.st_nlink > 0);
    launch::wait_until(MAX_BACKGROUND_LIFETIME, || !wanted());
    Ok(())
}
