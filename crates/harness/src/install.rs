//! Finds a harness's executable, where no command can have put it.

use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use ringfence_base::Error;
use ringfence_base::text::escaped;
use ringfence_policy::harness::{Extras, Harness};
use ringfence_run::RunContext;

use crate::agents::adapter;

/// The directories of `PATH` that neither the repository nor a command can fill.
pub fn search_path(run: &RunContext) -> Vec<PathBuf> {
    let path = run
        .sources
        .context
        .variable("PATH".as_ref())
        .unwrap_or("/usr/local/bin:/usr/bin:/bin".as_ref());
    std::env::split_paths(path)
        .filter(|dir| dir.is_absolute() && !run.policy.is_tainted(dir))
        .collect()
}

fn is_native(path: &Path) -> bool {
    let mut magic = [0; 4];
    path.is_file()
        && File::open(path)
            .and_then(|mut file| file.read_exact(&mut magic))
            .is_ok()
        && magic == *b"\x7fELF"
}

/// npm installs a script in `bin`, which starts the executable of a package beside or within its own.
fn behind_script(harness: Harness, script: &Path) -> Option<PathBuf> {
    let package = script.parent()?.parent()?;
    let scope = package.parent()?;
    let arch = if std::env::consts::ARCH == "x86_64" {
        "x64"
    } else {
        "arm64"
    };
    let name = format!("{}-linux-{arch}", package.file_name()?.to_str()?);
    let packages = [
        package
            .join("node_modules")
            .join(scope.file_name()?)
            .join(&name),
        scope.join(&name),
    ];
    packages
        .iter()
        .flat_map(|package| adapter(harness).executables_in(package))
        .find(|path| is_native(path))
}

/// The native executable, without symlinks.
pub fn find(run: &RunContext, harness: Harness, extras: &Extras) -> Result<PathBuf, Error> {
    let name = harness.name();
    let title = harness.title();
    let help = format!("name its executable with `program` in the table `[harness.{name}]`");
    let on_path = || {
        search_path(run)
            .into_iter()
            .map(|dir| dir.join(name))
            .find(|path| path.is_file())
    };
    let named = extras.program.clone().or_else(on_path).ok_or_else(|| {
        Error::new(format!(
            "{title} is not installed: there is no `{name}` on PATH, outside the workspace"
        ))
        .help(format!("install it, or {help}"))
    })?;
    let refuse = |why: &str| Error::new(format!("{} {why}", escaped(&named))).help(&help);
    let real = named
        .canonicalize()
        .map_err(|error| refuse(&format!("cannot be used: {error}")))?;
    let native = if is_native(&real) {
        Some(real)
    } else {
        behind_script(harness, &real)
    };
    let native = native.and_then(|path| path.canonicalize().ok());
    let native =
        native.ok_or_else(|| refuse("is a script, so which program it starts cannot be known"))?;
    if run.policy.is_tainted(&named) || run.policy.is_tainted(&native) {
        return Err(refuse(
            "lies where the repository or a command can replace it",
        ));
    }
    Ok(native)
}
