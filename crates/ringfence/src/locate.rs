//! Finds a `ringfence` program that the confined command cannot have put there.

use std::env;
use std::path::{Path, PathBuf};

use ringfence_base::text::escaped;
use rustix::fs::Access;

use crate::{Error, ErrorKind};

fn is_program(path: &Path) -> bool {
    path.is_file() && rustix::fs::access(path, Access::EXEC_OK).is_ok()
}

pub fn named(path: &Path) -> Result<PathBuf, Error> {
    // A relative path would be looked up on `PATH`, or from the command's directory.
    match std::path::absolute(path) {
        Ok(absolute) if is_program(&absolute) => Ok(absolute),
        _ => Err(Error::new(
            ErrorKind::NotInstalled,
            format!("{} is not an executable file", escaped(path)),
        )),
    }
}

/// The directory of this program, and then the absolute entries of `PATH`.
fn directories() -> Vec<PathBuf> {
    let mut dirs = Vec::new();
    if let Ok(program) = env::current_exe()
        && let Some(dir) = program.parent()
    {
        dirs.push(dir.to_owned());
    }
    let path = env::var_os("PATH").unwrap_or_default();
    dirs.extend(env::split_paths(&path).filter(|dir| dir.is_absolute()));
    dirs
}

/// Every ancestor counts, since a symlink in a writable tree can lead to any program outside it.
fn passes_through(path: &Path, trees: &[PathBuf]) -> bool {
    path.ancestors()
        .filter_map(|ancestor| ancestor.canonicalize().ok())
        .any(|ancestor| trees.iter().any(|tree| ancestor.starts_with(tree)))
}

/// Finds the first `ringfence` whose path does not pass through a tree that the command may write to.
pub fn search(writable_trees: &[PathBuf]) -> Result<PathBuf, Error> {
    let mut help = "install it, or name it with `Command::binary`".to_owned();
    for dir in directories() {
        let candidate = dir.join("ringfence");
        if !is_program(&candidate) {
            continue;
        }
        if passes_through(&candidate, writable_trees) {
            help = format!(
                "{} lies where the command may write, so it is used only if `Command::binary` names it",
                escaped(&candidate)
            );
        } else if let Ok(program) = candidate.canonicalize() {
            return Ok(program);
        }
    }
    let message = format!("there is no `ringfence` beside this program or on PATH: {help}");
    Err(Error::new(ErrorKind::NotInstalled, message))
}
