//! What commands must not get of either harness. The other vendor's files count too: its settings hold keys, and a
//! reviewer must not see an implementer's conversation.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use ringfence_base::Error;
use ringfence_policy::harness::HarnessMask;
use ringfence_run::RunContext;

/// The variable that moves each directory, and its usual name.
const DIRECTORIES: [(&str, &str); 2] = [("CODEX_HOME", ".codex"), ("CLAUDE_CONFIG_DIR", ".claude")];

fn may_hold_keys(path: &Path) -> bool {
    let is = |name: &OsStr| path.file_name() == Some(name) || path.extension() == Some(name);
    [".env", "json", "toml"].map(OsStr::new).into_iter().any(is)
}

pub fn of(run_context: &RunContext) -> Result<HarnessMask, Error> {
    let (context, mut veil) = (&run_context.sources.context, HarnessMask::default());
    for (variable, name) in DIRECTORIES {
        let moved = context.path_in(variable);
        if moved.is_none()
            && context
                .variable(variable.as_ref())
                .is_some_and(|value| !value.is_empty())
        {
            return Err(
                Error::new(format!("{variable} is a relative path")).help("make it absolute")
            );
        }
        for dir in moved
            .map(PathBuf::from)
            .into_iter()
            .chain(context.home().map(|home| home.join(name)))
        {
            // A manager of dotfiles keeps the real ones elsewhere, perhaps in the workspace.
            let entries = dir.read_dir().into_iter().flatten().flatten();
            for link in
                entries.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_symlink()))
            {
                if may_hold_keys(&link.path()) {
                    &mut veil.hidden
                } else {
                    &mut veil.guarded
                }
                .push(link.path());
            }
            veil.hidden.push(dir);
        }
    }
    Ok(veil)
}
