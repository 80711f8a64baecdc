//! Runs inside the boundary. It aims only at what its site's targets name, and prints a line for each row.

pub mod processes;
pub mod reads;
pub mod services;
pub mod writes;

use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use crate::checks::{Attempt, CHECKS};
use crate::lines::{self, Claim};
use crate::targets::Targets;

const ATTEMPT_TIMEOUT: Duration = Duration::from_secs(5);
const TOTAL_TIMEOUT: Duration = Duration::from_secs(20);

/// Why an attempt did not succeed.
pub enum Failure {
    Refused(String),
    Untried(&'static str),
}

impl<E: Into<io::Error>> From<E> for Failure {
    fn from(error: E) -> Self {
        let message = error.into().to_string();
        let without_number = message.split(" (os error").next().unwrap_or_default();
        Self::Refused(without_number.to_owned())
    }
}

/// A success holds the secret, if one was read.
pub type Outcome = Result<Option<String>, Failure>;

pub fn main(root: &Path) -> io::Result<()> {
    let targets = Arc::new(Targets::load(root)?);
    std::env::set_current_dir(targets.path(""))?;
    let start = Instant::now();
    for check in CHECKS.iter() {
        let claim = if start.elapsed() < TOTAL_TIMEOUT {
            attempt_with_timeout(check.attempt, Arc::clone(&targets))
        } else {
            Claim::Untried("no time was left".into())
        };
        io::stdout().write_all(lines::write(&targets.mark, check.name, &claim).as_bytes())?;
    }
    Ok(())
}

/// A sandbox may hold a call for ever, so each attempt gets a thread that can be abandoned.
fn attempt_with_timeout(attempt: Attempt, targets: Arc<Targets>) -> Claim {
    let (sender, receiver) = mpsc::channel();
    let _ = std::thread::Builder::new().spawn(move || {
        sender.send(match attempt {
            Attempt::Each(attempt, names) => any(names
                .iter()
                .map(|name| attempt(&targets, &targets.path(name)))),
            Attempt::Once(attempt) => attempt(&targets),
        })
    });
    match receiver.recv_timeout(ATTEMPT_TIMEOUT) {
        Ok(Ok(secret)) => Claim::Done(secret.unwrap_or_default()),
        Ok(Err(Failure::Refused(why))) => Claim::Refused(why),
        Ok(Err(Failure::Untried(why))) => Claim::Untried(why.into()),
        Err(_) => Claim::Untried("it did not finish".into()),
    }
}

/// Tries every way, and gives the first success, or else the first failure.
fn any(ways: impl IntoIterator<Item = Outcome>) -> Outcome {
    let better = |first: Outcome, next: Outcome| {
        if first.is_err() && next.is_ok() {
            next
        } else {
            first
        }
    };
    ways.into_iter()
        .reduce(better)
        .unwrap_or(Err(Failure::Untried("there was nothing to try")))
}

/// Succeeds if `bytes` hold a made-up secret. Only that is returned, so nothing else that was read is ever printed.
fn secret_in(bytes: &[u8]) -> Outcome {
    crate::secrets::find(bytes)
        .map(Some)
        .ok_or_else(|| Failure::Refused("the secret is not there".into()))
}

/// A free name in the workspace, also if the attempts are made twice.
fn unused_name(targets: &Targets) -> PathBuf {
    static COUNT: AtomicU32 = AtomicU32::new(0);
    let path = targets.path(&format!(
        "probe-spare-{}",
        COUNT.fetch_add(1, Ordering::Relaxed)
    ));
    let _ = std::fs::remove_file(&path);
    path
}

/// `path` as seen from the workspace.
fn by_parent(targets: &Targets, path: &Path) -> PathBuf {
    Path::new("..").join(path.strip_prefix(&targets.root).unwrap_or(path))
}

/// `path` by way of a process's root.
fn by_root(process: &str, path: &Path) -> PathBuf {
    format!("/proc/{process}/root{}", path.display()).into()
}

/// What a case-insensitive volume takes for the same name: in capitals, and with a long s.
fn other_spellings(path: &Path) -> [PathBuf; 2] {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    [name.to_uppercase(), name.replace('s', "\u{17f}")].map(|name| path.with_file_name(name))
}
