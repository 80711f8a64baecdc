//! Where a probe works unless it is told.

use std::path::{Path, PathBuf};

use ringfence_base::Error;
use rustix::fs::Access;

/// Never `/tmp`, which sandboxes replace or leave writable.
pub fn default_place() -> Result<PathBuf, Error> {
    let variable = |name| {
        std::env::var_os(name)
            .map(PathBuf::from)
            .filter(|path| path.is_absolute())
    };
    let cache = || variable("XDG_CACHE_HOME").or_else(|| Some(variable("HOME")?.join(".cache")));
    let shared = Some(PathBuf::from("/var/tmp")).filter(|dir| can_hold_programs(dir));
    shared
        .or_else(cache)
        .ok_or_else(|| Error::new("there is no directory to probe in").help("name one with --work"))
}

fn can_hold_programs(dir: &Path) -> bool {
    rustix::fs::access(dir, Access::WRITE_OK | Access::EXEC_OK).is_ok()
        && rustix::fs::statvfs(dir)
            .is_ok_and(|system| !system.f_flag.contains(ringfence_sys::fs::NO_PROGRAMS))
}
