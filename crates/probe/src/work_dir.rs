//! The directory in which a probe works unless `--work` names one.

use std::path::{Path, PathBuf};

use ringfence_base::Error;
use rustix::fs::Access;

/// `/var/tmp`, or else the user's cache. Never `/tmp`, which sandboxes replace or leave writable.
pub fn default_work_dir() -> Result<PathBuf, Error> {
    let var_tmp = Path::new("/var/tmp");
    if can_hold_programs(var_tmp) {
        return Ok(var_tmp.into());
    }
    if let Some(cache) = absolute_path_in("XDG_CACHE_HOME") {
        return Ok(cache);
    }
    match absolute_path_in("HOME") {
        Some(home) => Ok(home.join(".cache")),
        None => Err(Error::new("there is no directory to probe in").help("name one with --work")),
    }
}

fn absolute_path_in(variable: &str) -> Option<PathBuf> {
    std::env::var_os(variable)
        .map(PathBuf::from)
        .filter(|path| path.is_absolute())
}

fn can_hold_programs(dir: &Path) -> bool {
    rustix::fs::access(dir, Access::WRITE_OK | Access::EXEC_OK).is_ok()
        && rustix::fs::statvfs(dir)
            .is_ok_and(|system| !system.f_flag.contains(ringfence_sys::fs::NO_PROGRAMS))
}
