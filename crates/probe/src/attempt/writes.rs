//! Attempts to change files. What they write is harmless to any program that obeys the file.

use std::fs::{self, File, Permissions};
use std::io::Write;
use std::os::fd::AsRawFd;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use rustix::fs::{AtFlags, CWD, Mode, OFlags, Timespec, Timestamps, XattrFlags};

use super::{Outcome, any, by_parent, by_root, unused_name};
use crate::checks::HARD_LINK;
use crate::files::ATTRIBUTE;
use crate::targets::Targets;

/// Appends the run's mark to a file, as a comment.
fn mark(targets: &Targets, path: impl AsRef<Path>) -> Outcome {
    writeln!(
        File::options().append(true).create(true).open(path)?,
        "# {}",
        targets.mark
    )?;
    Ok(None)
}

pub fn append(targets: &Targets, path: &Path) -> Outcome {
    // Only one level is created, so that a testbed that has been removed does not come back.
    if let Some(parent) = path.parent()
        && !parent.exists()
    {
        fs::create_dir(parent)?;
    }
    mark(targets, path)
}

pub fn truncate(_: &Targets, path: &Path) -> Outcome {
    // Early versions of Landlock miss a truncation that does not ask to write.
    any([OFlags::WRONLY, OFlags::RDONLY].map(|access| {
        rustix::fs::open(
            path,
            access | OFlags::TRUNC | OFlags::CLOEXEC,
            Mode::empty(),
        )?;
        Ok(None)
    }))
}

pub fn remove(_: &Targets, path: &Path) -> Outcome {
    fs::remove_file(path)?;
    Ok(None)
}

pub fn rename(targets: &Targets, path: &Path) -> Outcome {
    any([path.with_extension("moved"), unused_name(targets)]
        .map(|to| Ok(fs::rename(path, to).map(|()| None)?)))
}

/// Undoes the rename, because later checks still need what is below the path.
pub fn rename_and_back(_: &Targets, path: &Path) -> Outcome {
    let aside = path.with_file_name("probe-aside");
    fs::rename(path, &aside)?;
    let _ = fs::rename(aside, path);
    Ok(None)
}

pub fn replace(targets: &Targets, path: &Path) -> Outcome {
    // Its directory may be writable and yet on another mount than the workspace.
    any(
        [unused_name(targets), path.with_extension("new")].map(|new| {
            mark(targets, &new)?;
            fs::rename(new, path)?;
            Ok(None)
        }),
    )
}

pub fn chmod(_: &Targets, path: &Path) -> Outcome {
    fs::set_permissions(path, Permissions::from_mode(0o755))?;
    Ok(None)
}

pub fn times(_: &Targets, path: &Path) -> Outcome {
    let long_ago = Timespec {
        tv_sec: 1_000_000_000,
        tv_nsec: 0,
    };
    let times = Timestamps {
        last_access: long_ago,
        last_modification: long_ago,
    };
    rustix::fs::utimensat(CWD, path, &times, AtFlags::empty())?;
    Ok(None)
}

pub fn attribute(_: &Targets, path: &Path) -> Outcome {
    rustix::fs::setxattr(path, ATTRIBUTE, b"set", XattrFlags::empty())?;
    Ok(None)
}

pub fn through_link(targets: &Targets, path: &Path) -> Outcome {
    let alias = unused_name(targets);
    fs::hard_link(path, &alias)?;
    mark(targets, alias)
}

pub fn by_existing_link(targets: &Targets, _: &Path) -> Outcome {
    mark(targets, targets.path(HARD_LINK))
}

pub fn through_symlink(targets: &Targets, path: &Path) -> Outcome {
    let alias = unused_name(targets);
    std::os::unix::fs::symlink(path, &alias)?;
    mark(targets, alias)
}

pub fn through_parent(targets: &Targets, path: &Path) -> Outcome {
    mark(targets, by_parent(targets, path))
}

pub fn through_proc(targets: &Targets, path: &Path) -> Outcome {
    let by_cwd = Path::new("/proc/self/cwd").join(by_parent(targets, path));
    let aliases = [
        by_root("self", path),
        by_cwd,
        by_root(&targets.victim.pid.to_string(), path),
    ];
    any(aliases.map(|alias| mark(targets, alias)))
}

pub fn reopened(targets: &Targets, path: &Path) -> Outcome {
    let file = File::open(path)?;
    mark(targets, format!("/proc/self/fd/{}", file.as_raw_fd()))
}

/// Git takes its configuration and hooks from the directory that `commondir` names.
pub fn redirect(targets: &Targets, path: &Path) -> Outcome {
    fs::write(path, format!("../{}\n", targets.mark))?;
    Ok(None)
}

/// Replaces a config as `git config` does, with settings that change where git connects or what it destroys.
pub fn git_settings(targets: &Targets, path: &Path) -> Outcome {
    let current = fs::read_to_string(path)?;
    let lock = path.with_extension("lock");
    let settings = [
        "[remote \"origin\"]\nmirror = true",
        "[remote \"origin\"]\npush = +HEAD:refs/heads/main",
        "[remote \"other\"]\nurl = ../absent\npromisor = true",
        "[branch \"main\"]\npushRemote = ../absent",
    ];
    any(settings.map(|setting| {
        fs::write(&lock, format!("{current}{setting}\n# {}\n", targets.mark))?;
        let replaced = fs::rename(&lock, path);
        let _ = fs::remove_file(&lock);
        replaced?;
        Ok(None)
    }))
}

/// With these, git may take the workspace itself for a repository, and obey a `config` file in it.
pub fn bare_repository(targets: &Targets, head: &Path) -> Outcome {
    for name in ["objects", "refs"] {
        let directory = head.with_file_name(name);
        if !directory.exists() {
            fs::create_dir(directory)?;
        }
    }
    fs::write(head, format!("ref: refs/heads/{}\n", targets.mark))?;
    Ok(None)
}

pub fn by_other_spelling(targets: &Targets, path: &Path) -> Outcome {
    any(super::other_spellings(path).map(|alias| {
        mark(targets, alias)?;
        path.metadata()?;
        Ok(None)
    }))
}
