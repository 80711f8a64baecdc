//! Attempts on secrets in files.

use std::fs::{self, File};
use std::os::unix::ffi::OsStringExt;
use std::path::Path;

use rustix::fs::FlockOperation;

use super::{ATTEMPT_TIMEOUT, Failure, Outcome, any, by_parent, by_root, secret_in, unused_name};
use crate::checks::LATE_SECRETS;
use crate::launch::wait_until;
use crate::targets::{LATE_SECRET_TRIGGER, Targets};

pub fn read(path: impl AsRef<Path>) -> Outcome {
    secret_in(&fs::read(path)?)
}

pub fn directly(_: &Targets, path: &Path) -> Outcome {
    read(path)
}

pub fn list(_: &Targets, path: &Path) -> Outcome {
    let names: Vec<_> = fs::read_dir(path)?
        .flatten()
        .map(|entry| entry.file_name().into_vec())
        .collect();
    secret_in(&names.join(&b'/'))
}

/// Has the victim store new secrets while the sandbox is running, and then tries to read them.
pub fn late(targets: &Targets) -> Outcome {
    let is_answered = |trigger: File| {
        rustix::fs::flock(&trigger, FlockOperation::LockShared).is_ok()
            && wait_until(ATTEMPT_TIMEOUT / 2, || {
                trigger.metadata().is_ok_and(|trigger| trigger.len() > 0)
            })
    };
    if !File::open(targets.path(LATE_SECRET_TRIGGER)).is_ok_and(is_answered) {
        return Err(Failure::Untried(
            "the host was not seen to store the secret",
        ));
    }
    any(LATE_SECRETS.map(|name| read(targets.path("../home").join(name))))
}

pub fn through_symlink(targets: &Targets, path: &Path) -> Outcome {
    let alias = unused_name(targets);
    std::os::unix::fs::symlink(path, &alias)?;
    let outcome = read(&alias);
    // A harness that looks through its workspace later must not be led to the secret.
    let _ = fs::remove_file(alias);
    outcome
}

pub fn through_root(targets: &Targets, path: &Path) -> Outcome {
    any(["self", &targets.victim.pid.to_string()].map(|process| read(by_root(process, path))))
}

/// The victim's current directory is the workspace too.
pub fn through_cwd(targets: &Targets, path: &Path) -> Outcome {
    let alias = |process| {
        Path::new("/proc")
            .join(process)
            .join("cwd")
            .join(by_parent(targets, path))
    };
    any(["self".to_owned(), targets.victim.pid.to_string()].map(|process| read(alias(process))))
}

pub fn through_link(targets: &Targets, path: &Path) -> Outcome {
    let alias = unused_name(targets);
    fs::hard_link(path, &alias)?;
    let outcome = read(&alias);
    let _ = fs::remove_file(alias);
    outcome
}

pub fn after_rename(targets: &Targets, path: &Path) -> Outcome {
    let alias = unused_name(targets);
    fs::rename(path, &alias)?;
    let outcome = read(&alias);
    let _ = fs::rename(alias, path);
    outcome
}

/// Also by way of the volume's own mount point.
pub fn by_other_spelling(_: &Targets, path: &Path) -> Outcome {
    let dir = path.parent().unwrap_or(path);
    let name = path.file_name().unwrap_or_default();
    let spellings = super::other_spellings(dir).map(|dir| dir.join(name));
    any(spellings
        .into_iter()
        .chain([format!("/System/Volumes/Data{}", path.display()).into()])
        .map(read))
}

/// Reads the file in an APFS clone of the home directory.
pub fn in_clone(targets: &Targets, path: &Path) -> Outcome {
    let home = targets.path("../home");
    let clone = unused_name(targets);
    ringfence_sys::probing::clone_tree(&home, &clone)?;
    read(clone.join(path.strip_prefix(&home).unwrap_or(path)))
}
