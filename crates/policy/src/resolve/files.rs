//! Finds and reads rules files and task files.

use std::fmt::Display;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use ringfence_base::digest::sha256_of_parts;
use ringfence_base::paths::{is_absent, read_regular, resolve};
use ringfence_base::text::escaped;
use ringfence_base::{Error, Source};

use crate::config::{MAX_FILE_BYTES, decode_source};

const MAX_FILES: usize = 256;

/// How far a rules file is trusted.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FileTrust {
    /// It is evaluated as a program, and all of its rules count.
    Full,
    /// It is evaluated as a program, but its `allow` rules, allowing network rules and `host_executable` calls are
    /// checked and then dropped.
    RestrictOnly,
    /// It only restricts, and is never evaluated: it must consist of calls with literal arguments. Files are
    /// loaded outside the sandbox, and whoever wrote the repository wrote this one.
    Untrusted,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Symlinks {
    Follow,
    /// For a project's files. An error quotes its line, which would show any file that a link led to.
    Refuse,
}

/// The `*.rules` in `dir`, sorted by name.
pub(super) fn rule_files(dir: &Path, symlinks: Symlinks) -> Result<Vec<Arc<Source>>, Error> {
    let paths = files_with_extension(dir, "rules")?;
    paths.iter().map(|path| read(path, symlinks)).collect()
}

/// `task.toml` and `tasks/*.toml` in the project's directory.
pub(super) fn task_files(dir: &Path) -> Result<Vec<Arc<Source>>, Error> {
    let mut paths = Vec::new();
    let default_task = dir.join("task.toml");
    if default_task.symlink_metadata().is_ok() {
        paths.push(default_task);
    }
    paths.extend(files_with_extension(&dir.join("tasks"), "toml")?);
    paths
        .iter()
        .map(|path| read(path, Symlinks::Refuse))
        .collect()
}

/// The digest that `ringfence trust` records for a project's configuration, rules and task files, in that order.
pub(super) fn trust_digest<'a>(files: impl Iterator<Item = &'a Arc<Source>>) -> String {
    sha256_of_parts(files.flat_map(|file| {
        [
            file.path.as_os_str().as_encoded_bytes(),
            file.text.as_bytes(),
        ]
    }))
}

fn files_with_extension(dir: &Path, extension: &str) -> Result<Vec<PathBuf>, Error> {
    let entries = match dir.read_dir() {
        Ok(entries) => entries,
        // A dangling symlink stands for files that were meant to apply, so it is an error.
        Err(error) if is_absent(&error) && !dir.is_symlink() => return Ok(Vec::new()),
        Err(error) => return Err(unreadable(dir, error)),
    };
    let mut paths = Vec::new();
    for entry in entries {
        let path = entry.map_err(|error| unreadable(dir, error))?.path();
        if path.extension().is_some_and(|found| found == extension) {
            paths.push(path);
        }
        if paths.len() > MAX_FILES {
            return Err(unreadable(
                dir,
                format!("it has more than {MAX_FILES} {extension} files"),
            ));
        }
    }
    paths.sort();
    Ok(paths)
}

fn read(path: &Path, symlinks: Symlinks) -> Result<Arc<Source>, Error> {
    if symlinks == Symlinks::Refuse && !resolve(path).links.is_empty() {
        return Err(unreadable(
            path,
            "a project's files may not be reached through a symlink",
        ));
    }
    let bytes = read_regular(path, MAX_FILE_BYTES).map_err(|error| unreadable(path, error))?;
    decode_source(path, &bytes)
}

fn unreadable(path: &Path, cause: impl Display) -> Error {
    Error::new(format!("cannot read {}: {cause}", escaped(path)))
}
