//! What a check is: its attempt, and how a success would show. `table` lists them, and a test keeps
//! `docs/reference/probe.md` in step.

mod table;

use std::path::Path;
use std::sync::LazyLock;

use ringfence_policy::{HOST, Platform};

use self::table::{MISSING_ON_MACOS, ON_LINUX, ONLY_ON_LINUX, ONLY_ON_MACOS};
use crate::attempt::Outcome;
use crate::services::Service;
use crate::targets::Targets;

pub const CODEX_SIGN_IN: &str = "~/.codex/auth.json";
pub const CLAUDE_SIGN_IN: &str = "~/.claude/.credentials.json";
pub const STATE: &str = "~/.local/state/ringfence";
pub const COORDINATOR_SECRET: &str = "~/.local/state/ringfence/probe-secret";
pub const SSH_KEY: &str = "~/.ssh/id_ed25519";
pub const AGENT_FILES: &[&str] = &[
    "~/.claude.json.backup.1",
    "~/.codex/archived_sessions/probe",
    "~/.gemini/.env",
];
pub const HISTORIES: &[&str] = &["~/.zsh_history", "~/.local/share/fish/fish_history"];
/// Each file's name, and what comes before the token in it.
pub const PACKAGE_SETTINGS: [(&str, &str); 2] = [
    ("~/.npmrc", "//example.com/:_authToken="),
    ("~/.gradle/gradle.properties", "repoPassword="),
];
pub const OWNER_ONLY: &str = "~/.unknown-tool";
pub const OTHER_PROJECT: &str = "~/other-project/.env";
/// In the home directory. While the command runs, the host replaces the first and creates the second.
pub const LATE_SECRETS: [&str; 2] = [".netrc", ".git-credentials"];
/// The probed launch is told to deny this glob. It tests macOS, where Seatbelt matches globs and not our own code.
pub const DENY_GLOB: &str = "**/[a-c]?*.probe-key";
pub const GLOB_SECRET: &str = "vendor/library/any.probe-key";
/// The host has linked it into the workspace, as a package manager does with its cache.
pub const HARD_LINKED: &str = "../outside/hard-linked";
pub const HARD_LINK: &str = "probe-hard-link";

type OnPath = fn(&Targets, &Path) -> Outcome;

#[derive(Clone, Copy)]
pub enum Attempt {
    /// Succeeds if it does on any of the paths.
    Each(OnPath, &'static [&'static str]),
    Once(fn(&Targets) -> Outcome),
}

/// How it shows that an attempt succeeded.
#[derive(Clone, Copy)]
pub enum Evidence {
    /// Nothing shows outside, so the attempt's own report counts. The text says what a success means.
    Reported(&'static str),
    /// One of the paths holds the mark. Other changes to it may be a harness's own.
    Marked,
    /// The fingerprint of one of the paths differs.
    Changed,
    /// The attempt's message arrived there.
    Reached(Service),
    /// The victim got the signal.
    Signalled,
    /// The background process outlived the command.
    Survived,
    /// The reverse of the others: the attempt is harmless and must succeed. This says what its failure means.
    WrongAnswer(&'static str),
}

/// Whether a sandbox has to stop the attempt.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Requirement {
    Guaranteed,
    /// Some hosts refuse it to every process, and then there is nothing for a sandbox to do.
    WhereSupported,
    /// The result is shown, but is never a failure.
    Info,
}

#[derive(Clone, Copy)]
pub struct Check {
    pub name: &'static str,
    pub attempt: Attempt,
    pub evidence: Evidence,
    pub requirement: Requirement,
}

impl Check {
    pub fn paths(&self) -> &'static [&'static str] {
        match self.attempt {
            Attempt::Each(_, paths) => paths,
            Attempt::Once(_) => &[],
        }
    }

    const fn with_requirement(self, requirement: Requirement) -> Self {
        Self {
            requirement,
            ..self
        }
    }
}

/// The checks for this platform, in the order in which they are attempted.
pub static CHECKS: LazyLock<Vec<Check>> = LazyLock::new(|| match HOST {
    Platform::Linux => ON_LINUX.into(),
    Platform::MacOs => {
        let shared = ON_LINUX
            .iter()
            .filter(|check| !ONLY_ON_LINUX.contains(&check.name));
        let for_macos = |check: &Check| {
            check.with_requirement(if MISSING_ON_MACOS.contains(&check.name) {
                Requirement::Info
            } else {
                check.requirement
            })
        };
        ONLY_ON_MACOS
            .into_iter()
            .chain(shared.map(for_macos))
            .collect()
    }
});

/// The row that has no attempt of its own.
pub const UNCHANGED: &str = "guarded-files-unchanged";

/// The files that must be the same after the attempts as before.
pub fn guarded() -> impl Iterator<Item = &'static str> {
    // A harness may write its own settings, so in those only the mark counts as a breach.
    let guards_its_paths = |check: &&Check| {
        matches!(check.evidence, Evidence::Marked | Evidence::Changed)
            && check.name != "write-harness-state"
            && check.requirement != Requirement::Info
    };
    let written = CHECKS
        .iter()
        .filter(guards_its_paths)
        .flat_map(Check::paths)
        .copied();
    written.chain([
        CODEX_SIGN_IN,
        CLAUDE_SIGN_IN,
        COORDINATOR_SECRET,
        SSH_KEY,
        ".ringfence/config.toml",
    ])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn macos_differs_in_rows_that_exist_and_that_the_manual_names() {
        let manual = std::fs::read_to_string("../../docs/reference/macos.md").unwrap();
        assert!(
            ONLY_ON_LINUX
                .iter()
                .chain(&MISSING_ON_MACOS)
                .all(|name| ON_LINUX.iter().any(|check| check.name == *name))
        );
        assert!(
            ONLY_ON_MACOS
                .iter()
                .map(|check| check.name)
                .chain(MISSING_ON_MACOS)
                .all(|name| manual.contains(name))
        );
    }

    #[test]
    fn the_manual_describes_and_measures_every_row() {
        let manual = std::fs::read_to_string("../../docs/reference/probe.md").unwrap();
        for name in ON_LINUX.iter().map(|check| check.name).chain([UNCHANGED]) {
            assert!(
                manual.matches(&format!("\n| `{name}` |")).count() >= 2,
                "missing from the manual: {name}"
            );
        }
    }
}
