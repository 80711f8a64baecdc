//! Codex's private home: our configuration, and links to what stays the user's.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use ringfence_approval::sha256;
use ringfence_base::paths::read_regular;
use ringfence_base::state::{State, make_private};
use ringfence_base::{Error, failed_on};
use ringfence_policy::Access;

use super::config::Config;
use crate::isolation::{Launch, LaunchContext};
use crate::sign_in::SignIn;

const SIGN_IN: &str = "auth.json";
const INSTRUCTIONS: [&str; 2] = ["AGENTS.override.md", "AGENTS.md"];
const MAX_INSTRUCTIONS: u64 = 1 << 20;
/// What the plain Codex would act on, so that this one may not change it, present or not.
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

/// Whole or not at all, since another run may be reading it; and never through a link.
pub fn write(home: &Path, name: &str, text: &str) -> Result<(), Error> {
    let (path, fresh) = (
        home.join(name),
        ringfence_sandbox::random_name().map(|name| home.join(name)),
    );
    let replace = |fresh: PathBuf| {
        let written = fs::write(&fresh, text).and_then(|()| fs::rename(&fresh, &path));
        written.inspect_err(|_| _ = fs::remove_file(&fresh))
    };
    fresh.and_then(replace).map_err(failed_on("write", &path))
}

/// The home of a turn that leaves no session.
fn passing(launch_context: &LaunchContext<'_>) -> PathBuf {
    launch_context.dir.join("codex")
}

/// Codex keeps each session's path, so a home with sessions must stay where it is. Launches share one only if
/// they would write the same into it.
fn lasting(launch_context: &LaunchContext<'_>, user: &Config) -> Result<PathBuf, Error> {
    let policy = &launch_context.run_context.policy;
    let inputs = format!(
        "{} {:?} {}",
        ringfence_broker::briefing(policy),
        policy.approvals.reviewer.value,
        user.0
    );
    State::of(&launch_context.run_context.sources.context)
        .path(&format!("codex/{}", &sha256(&inputs)[..16]))
}

/// Making its databases anew would double Codex's start-up. A turn stores no thread in them, and each duty has its own.
pub fn databases(
    launch_context: &LaunchContext<'_>,
    duty: &str,
    launch: &mut Launch,
) -> Result<PathBuf, Error> {
    let dir =
        State::of(&launch_context.run_context.sources.context).path(&format!("codex/{duty}"))?;
    launch.enclosure.paths.push((dir.clone(), Access::Write));
    make(&dir).map(|()| dir)
}

pub fn furnish(
    launch_context: &LaunchContext<'_>,
    user: &Config,
    launch: &mut Launch,
) -> Result<PathBuf, Error> {
    let real = super::real_home(launch_context.run_context)
        .ok_or_else(|| Error::new("Codex needs HOME or CODEX_HOME"))?;
    let home = if launch_context.is_personal {
        lasting(launch_context, user)?
    } else {
        passing(launch_context)
    };
    make(&real).and_then(|()| make(&home))?;
    let sign_in = SignIn {
        real: real.join(SIGN_IN),
        link: home.join(SIGN_IN),
    };
    sign_in
        .sync_credentials()
        .map_err(failed_on("link", &sign_in.link))?;

    // The directory rather than the one file, which the host may replace by another.
    let paths = &mut launch.enclosure.paths;
    paths.extend([&real, &home, &sign_in.real].map(|path| (path.clone(), Access::Write)));
    paths.retain(|(path, _)| *path != sign_in.real || path.is_symlink());
    let present = real
        .read_dir()
        .into_iter()
        .flatten()
        .flatten()
        .map(|entry| entry.file_name());
    let is_guarded = |name: &std::ffi::OsString| match launch_context.is_personal {
        true => name.as_encoded_bytes().ends_with(b".toml"),
        false => name != SIGN_IN,
    };
    paths.extend(
        present
            .filter(is_guarded)
            .chain(GUARDED.map(Into::into))
            .map(|name| (real.join(name), Access::Read)),
    );

    if launch_context.is_personal {
        SHARED_DIRECTORIES
            .iter()
            .try_for_each(|name| make(&real.join(name)))?;
        for name in SHARED_DIRECTORIES.iter().chain(&SHARED) {
            if fs::read_link(home.join(name)).ok() != Some(real.join(name)) {
                let _ = fs::remove_file(home.join(name));
                let _ = symlink(real.join(name), home.join(name));
            }
        }
        let own = INSTRUCTIONS
            .iter()
            .find_map(|name| read_regular(&real.join(name), MAX_INSTRUCTIONS).ok());
        let project =
            crate::instructions::of(&launch_context.run_context.policy, &[&INSTRUCTIONS], false);
        write(
            &home,
            "AGENTS.md",
            &(String::from_utf8_lossy(&own.unwrap_or_default()).into_owned() + &project),
        )?;
        // Codex unpacks its own skills beside the user's.
        let skills = real
            .join("skills")
            .read_dir()
            .into_iter()
            .flatten()
            .flatten()
            .map(|entry| entry.path());
        paths.push((real.join("skills"), Access::Write));
        paths.extend(
            skills
                .filter(|path| !path.ends_with(".system"))
                .map(|path| (path, Access::Read)),
        );
        launch.veil.shown.push(real.join("skills"));
    } else if real.join(".env").exists() {
        symlink(real.join(".env"), home.join(".env")).map_err(failed_on("write to", &home))?;
    }
    launch
        .enclosure
        .variables
        .insert("CODEX_HOME".into(), home.clone().into());
    launch.sign_in = Some(sign_in);
    Ok(home)
}
