//! Codex's private home: our configuration, and links to what stays the user's.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use ringfence_base::digest::sha256;
use ringfence_base::paths::read_regular;
use ringfence_base::state::{State, make_private};
use ringfence_base::{Error, failed_on};
use ringfence_policy::Access;

use super::config::Config;
use crate::instructions::{self, Imports};
use crate::launch::{Launch, LaunchRequest, entries, replace_file};
use crate::sign_in::SignIn;

pub const SIGN_IN: &str = "auth.json";
const INSTRUCTIONS: [&str; 2] = ["AGENTS.override.md", "AGENTS.md"];
const MAX_INSTRUCTIONS: u64 = 1 << 20;
/// What Codex acts on when it runs without Ringfence. This one may neither change nor create them.
const GUARDED: [&str; 13] = [
    ".env",
    "AGENTS.md",
    "AGENTS.override.md",
    "agents",
    "config.toml",
    "environments.toml",
    "hooks",
    "hooks.json",
    "packages",
    "plugins",
    "prompts",
    "rules",
    "skills",
];
/// These and [`SHARED`] are links to the user's own, in a personal launch.
const SHARED_DIRECTORIES: [&str; 4] = [
    "archived_sessions",
    "sessions",
    "skills",
    "thread-writer-locks",
];
const SHARED: [&str; 10] = [
    ".credentials.json",
    ".env",
    "agents",
    "history.jsonl",
    "installation_id",
    "memories",
    "prompts",
    "rules",
    "session_index.jsonl",
    "themes",
];

fn make(dir: &Path) -> Result<(), Error> {
    make_private(dir).map_err(failed_on("make", dir))
}

/// Codex keeps each session's path, so a home with sessions must stay where it is. Launches share one only if
/// they would write the same into it.
fn persistent_home(request: &LaunchRequest<'_>, user: &Config) -> Result<PathBuf, Error> {
    let policy = request.policy();
    let inputs = format!(
        "{} {:?} {}",
        ringfence_broker::briefing(policy),
        policy.approvals.reviewer.value,
        user.0
    );
    State::of(request.context()).path(&format!("codex/{}", &sha256(&inputs)[..16]))
}

/// The directory for Codex's databases, which turns with the same `cache_name` share. Making them anew would
/// double Codex's start-up time, and a turn stores no thread in them.
pub fn databases(
    request: &LaunchRequest<'_>,
    cache_name: &str,
    launch: &mut Launch,
) -> Result<PathBuf, Error> {
    let dir = State::of(request.context()).path(&format!("codex/{cache_name}"))?;
    make(&dir)?;
    launch.sandbox.paths.push((dir.clone(), Access::Write));
    Ok(dir)
}

/// Makes the private home, but for its configuration, and returns it.
pub fn create(
    request: &LaunchRequest<'_>,
    user: &Config,
    launch: &mut Launch,
) -> Result<PathBuf, Error> {
    let real = super::real_home(request.run)
        .ok_or_else(|| Error::new("Codex needs HOME or CODEX_HOME"))?;
    let home = if request.is_personal {
        persistent_home(request, user)?
    } else {
        request.dir.join("codex")
    };
    make(&real)?;
    make(&home)?;
    let sign_in = SignIn {
        real: real.join(SIGN_IN),
        link: home.join(SIGN_IN),
    };
    sign_in
        .sync_credentials()
        .map_err(failed_on("link", &sign_in.link))?;

    // The directory is writable rather than the one file, since the host may replace that by another.
    let paths = &mut launch.sandbox.paths;
    paths.extend([&real, &home, &sign_in.real].map(|path| (path.clone(), Access::Write)));
    paths.retain(|(path, _)| *path != sign_in.real || path.is_symlink());
    for entry in entries(&real) {
        let name = entry.file_name();
        let is_guarded = if request.is_personal {
            name.as_encoded_bytes().ends_with(b".toml")
        } else {
            name != SIGN_IN
        };
        if is_guarded {
            paths.push((entry.path(), Access::Read));
        }
    }
    paths.extend(GUARDED.map(|name| (real.join(name), Access::Read)));

    if request.is_personal {
        share_personal_files(request, &real, &home, launch)?;
    } else if real.join(".env").exists() {
        symlink(real.join(".env"), home.join(".env")).map_err(failed_on("write to", &home))?;
    }
    launch
        .sandbox
        .variables
        .insert("CODEX_HOME".into(), home.clone().into());
    launch.sign_in = Some(sign_in);
    Ok(home)
}

/// Gives the private `home` the sessions, skills and instructions of the `real` one.
fn share_personal_files(
    request: &LaunchRequest<'_>,
    real: &Path,
    home: &Path,
    launch: &mut Launch,
) -> Result<(), Error> {
    for name in SHARED_DIRECTORIES {
        make(&real.join(name))?;
    }
    for name in SHARED_DIRECTORIES.iter().chain(&SHARED) {
        if fs::read_link(home.join(name)).ok() != Some(real.join(name)) {
            let _ = fs::remove_file(home.join(name));
            let _ = symlink(real.join(name), home.join(name));
        }
    }
    let own = INSTRUCTIONS
        .iter()
        .find_map(|name| read_regular(&real.join(name), MAX_INSTRUCTIONS).ok());
    let mut text = String::from_utf8_lossy(&own.unwrap_or_default()).into_owned();
    text.push_str(&instructions::read(
        request.policy(),
        &[&INSTRUCTIONS],
        Imports::Ignore,
    ));
    replace_file(&home.join("AGENTS.md"), &text)?;

    // Codex unpacks its own skills into `.system`, beside the user's.
    let skills = real.join("skills");
    launch.sandbox.paths.push((skills.clone(), Access::Write));
    for skill in entries(&skills).filter(|skill| skill.file_name() != ".system") {
        launch.sandbox.paths.push((skill.path(), Access::Read));
    }
    launch.mask.shown.push(skills);
    Ok(())
}
