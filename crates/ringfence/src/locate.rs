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
    std::path::absolute(path)
        .ok()
        .filter(|path| is_program(path))
        .ok_or_else(|| {
            Error::new(
                ErrorKind::NotInstalled,
                format!("{} is not an executable file", escaped(path)),
            )
        })
}

/// `hostile` are the trees that the command may write to.
pub fn search(hostile: &[PathBuf]) -> Result<PathBuf, Error> {
    let beside = env::current_exe()
        .ok()
        .and_then(|program| Some(program.parent()?.to_owned()));
    let path = env::var_os("PATH").unwrap_or_default();
    let dirs = beside
        .into_iter()
        .chain(env::split_paths(&path).filter(|dir| dir.is_absolute()));
    let mut help = "install it, or name it with `Command::binary`".to_owned();
    for candidate in dirs
        .map(|dir| dir.join("ringfence"))
        .filter(|path| is_program(path))
    {
        // A link in a hostile tree can lead to any program outside it.
        let mut way = candidate
            .ancestors()
            .filter_map(|step| step.canonicalize().ok());
        if way.any(|step| hostile.iter().any(|tree| step.starts_with(tree))) {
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
