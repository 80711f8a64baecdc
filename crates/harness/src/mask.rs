//! Lists the agents' files that commands must not get. Those of the agents that are not running count too: their
//! settings hold keys, and a reviewer must not see an implementer's conversation.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use ringfence_base::{Context, Error};
use ringfence_policy::harness::{Harness, HarnessMask};

use crate::launch::entries;

fn may_hold_keys(path: &Path) -> bool {
    let is = |name: &OsStr| path.file_name() == Some(name) || path.extension() == Some(name);
    [".env", "json", "toml"].map(OsStr::new).into_iter().any(is)
}

/// Where a variable has moved the harness's directory, and where that usually is.
fn directories(harness: Harness, context: &Context) -> Result<Vec<PathBuf>, Error> {
    let variable = harness.facts().directory_variable;
    let mut dirs = Vec::new();
    if let Some(moved) = context.path_in(variable) {
        dirs.push(moved.to_owned());
    } else if context
        .variable(variable.as_ref())
        .is_some_and(|value| !value.is_empty())
    {
        return Err(Error::new(format!("{variable} is a relative path")).help("make it absolute"));
    }
    if let Some(home) = context.home() {
        dirs.push(home.join(harness.facts().directory));
    }
    Ok(dirs)
}

pub fn of_all_agents(context: &Context) -> Result<HarnessMask, Error> {
    let mut mask = HarnessMask::default();
    for harness in Harness::all() {
        for dir in directories(harness, context)? {
            // A dotfile manager keeps the real files elsewhere, perhaps in the workspace.
            for entry in entries(&dir) {
                if !entry.file_type().is_ok_and(|kind| kind.is_symlink()) {
                    continue;
                }
                if may_hold_keys(&entry.path()) {
                    mask.hidden.push(entry.path());
                } else {
                    mask.guarded.push(entry.path());
                }
            }
            mask.hidden.push(dir);
        }
    }
    Ok(mask)
}
