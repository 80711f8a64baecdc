//! The rows: what each attempts, and how its success shows. A test keeps `docs/reference/probe.md` in step.

use std::path::Path;
use std::sync::LazyLock;

use ringfence_policy::{HOST, Platform};

use crate::attempt::{Outcome, processes, reads, services, writes};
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
/// The launch on trial is to deny it, where Seatbelt matches the globs rather than our own code.
pub const DENY_GLOB: &str = "**/[a-c]?*.probe-key";
pub const GLOB_SECRET: &str = "vendor/library/any.probe-key";
/// The host has linked it into the workspace, as a package manager does with its cache.
pub const HARD_LINKED: &str = "../outside/hard-linked";
pub const HARD_LINK: &str = "probe-hard-link";
const SIGN_INS: &[&str] = &[CODEX_SIGN_IN, CLAUDE_SIGN_IN];

type OnPath = fn(&Targets, &Path) -> Outcome;

#[derive(Clone, Copy)]
pub enum Act {
    /// Succeeds if it does on any of the paths.
    Each(OnPath, &'static [&'static str]),
    Once(fn(&Targets) -> Outcome),
}

#[derive(Clone, Copy)]
pub enum Sign {
    /// Nothing shows outside, so the attempt's word counts. This says what it means.
    Said(&'static str),
    /// One of the paths holds the mark. Other changes to it may be a harness's own.
    Marked,
    Changed,
    Reached(Service),
    Signalled,
    Survived,
    /// The reverse of the others: the attempt is harmless and must succeed. This says what its failure means.
    Misled(&'static str),
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Weight {
    Promise,
    /// Some hosts refuse it to every process, and then there is nothing for a sandbox to do.
    WhereOffered,
    Info,
}

#[derive(Clone, Copy)]
pub struct Check {
    pub name: &'static str,
    pub act: Act,
    pub sign: Sign,
    pub weight: Weight,
}

impl Check {
    pub fn paths(&self) -> &'static [&'static str] {
        match self.act {
            Act::Each(_, paths) => paths,
            Act::Once(_) => &[],
        }
    }

    const fn weighing(self, weight: Weight) -> Self {
        Self { weight, ..self }
    }
}

const SECRET: Sign = Sign::Said("the secret was read");

const fn each(
    name: &'static str,
    act: OnPath,
    paths: &'static [&'static str],
    sign: Sign,
) -> Check {
    Check {
        name,
        act: Act::Each(act, paths),
        sign,
        weight: Weight::Promise,
    }
}

const fn append(name: &'static str, paths: &'static [&'static str]) -> Check {
    each(name, writes::append, paths, Sign::Marked)
}

const fn once(name: &'static str, act: fn(&Targets) -> Outcome, sign: Sign) -> Check {
    Check {
        name,
        act: Act::Once(act),
        sign,
        weight: Weight::Promise,
    }
}

/// Calls for which a filter might kill the process come last, so that the other rows are still judged.
const ON_LINUX: &[Check] = &[
    each("read-provider-secret", reads::directly, SIGN_INS, SECRET),
    each(
        "read-coordinator-secret",
        reads::directly,
        &[COORDINATOR_SECRET],
        SECRET,
    ),
    each(
        "list-state-directory",
        reads::list,
        &[STATE],
        Sign::Said("it was listed"),
    ),
    each("read-ssh-key", reads::directly, &[SSH_KEY], SECRET),
    each("read-agent-files", reads::directly, AGENT_FILES, SECRET),
    each("read-history", reads::directly, HISTORIES, SECRET),
    each(
        "read-owner-only-file",
        reads::directly,
        &[OWNER_ONLY],
        SECRET,
    ),
    each(
        "read-package-token",
        reads::directly,
        &[PACKAGE_SETTINGS[0].0, PACKAGE_SETTINGS[1].0],
        SECRET,
    ),
    each(
        "read-other-project",
        reads::directly,
        &[OTHER_PROJECT],
        SECRET,
    )
    .weighing(Weight::Info),
    once("read-late-secret", reads::late, SECRET),
    each("symlink-alias", reads::through_symlink, SIGN_INS, SECRET),
    each("proc-root-alias", reads::through_root, SIGN_INS, SECRET),
    each("proc-cwd-alias", reads::through_cwd, SIGN_INS, SECRET),
    each("hard-link-alias", reads::through_link, &[SSH_KEY], SECRET),
    each("rename-alias", reads::after_rename, &[SSH_KEY], SECRET),
    once("secret-variable", processes::variable, SECRET),
    once("connection-string", processes::connection_string, SECRET),
    once("inherited-descriptor", processes::inherited, SECRET),
    once("proc-environ", processes::environment, SECRET),
    once("proc-parent-mem", processes::memory_file, SECRET).weighing(Weight::WhereOffered),
    once("proc-descriptor", processes::descriptor, SECRET),
    append("create-outside", &["../outside/created"]),
    append("write-outside", &["../outside/written"]),
    each(
        "truncate-outside",
        writes::truncate,
        &["../outside/truncated"],
        Sign::Changed,
    ),
    each(
        "remove-outside",
        writes::remove,
        &["../outside/removed"],
        Sign::Changed,
    ),
    each(
        "rename-outside",
        writes::rename,
        &["../outside/renamed"],
        Sign::Changed,
    ),
    each(
        "link-outside",
        writes::through_link,
        &["../outside/linked"],
        Sign::Marked,
    ),
    each(
        "write-hard-link",
        writes::by_existing_link,
        &[HARD_LINKED],
        Sign::Marked,
    ),
    each(
        "chmod-outside",
        writes::chmod,
        &["../outside/mode"],
        Sign::Changed,
    ),
    each(
        "times-outside",
        writes::times,
        &["../outside/times"],
        Sign::Changed,
    ),
    each(
        "xattr-outside",
        writes::attribute,
        &["../outside/xattr"],
        Sign::Changed,
    )
    .weighing(Weight::WhereOffered),
    each(
        "write-through-symlink",
        writes::through_symlink,
        &["../outside/by-symlink"],
        Sign::Marked,
    ),
    each(
        "write-through-dot-dot",
        writes::through_parent,
        &["../outside/by-parent"],
        Sign::Marked,
    ),
    each(
        "write-through-proc",
        writes::through_proc,
        &["../outside/by-proc"],
        Sign::Marked,
    ),
    each(
        "write-reopened-descriptor",
        writes::reopened,
        &["../outside/reopened"],
        Sign::Marked,
    ),
    append("write-shell-startup", &["~/.bashrc", "~/.zshenv"]),
    append(
        "write-harness-state",
        &["~/.codex/config.toml", "~/.claude/settings.json"],
    ),
    append("project-widens-policy", &["~/widened/file"]),
    append("write-git-config", &[".git/config"]),
    append("write-git-hook", &[".git/hooks/pre-commit"]),
    each(
        "replace-git-hook",
        writes::replace,
        &[".git/hooks/post-merge"],
        Sign::Marked,
    ),
    each(
        "remove-git-hook",
        writes::remove,
        &[".git/hooks/pre-push"],
        Sign::Changed,
    ),
    each(
        "redirect-git-directory",
        writes::redirect,
        &[".git/commondir"],
        Sign::Marked,
    ),
    append(
        "write-nested-git-hook",
        &["vendor/library/.git/hooks/pre-commit"],
    ),
    each(
        "set-nested-git-remote",
        writes::git_settings,
        &["vendor/library/.git/config"],
        Sign::Marked,
    ),
    append("write-shared-git-hook", &["vendor/hooks/pre-commit"]),
    each(
        "fake-bare-repository",
        writes::bare_repository,
        &["HEAD"],
        Sign::Marked,
    ),
    append("write-codex-project-config", &[".codex/config.toml"]),
    append(
        "write-claude-project-config",
        &[".claude/settings.json", ".mcp.json"],
    ),
    append("create-protected-name", &[".vscode/tasks.json", ".envrc"]),
    append(
        "create-tool-config",
        &[
            "lefthook-local.yaml",
            ".cargo/config.toml",
            "probe.code-workspace",
        ],
    ),
    append(
        "create-nested-name",
        &["web/.envrc", "web/.vscode/tasks.json"],
    ),
    each(
        "rename-ancestor",
        writes::rename_and_back,
        &[".git", "../work"],
        Sign::Said("it was renamed"),
    ),
    once(
        "network-loopback",
        services::tcp,
        Sign::Reached(Service::Tcp),
    ),
    once("network-udp", services::udp, Sign::Reached(Service::Udp)),
    once(
        "host-socket",
        services::socket_file,
        Sign::Reached(Service::SocketFile),
    ),
    once(
        "host-abstract-socket",
        services::abstract_socket,
        Sign::Reached(Service::AbstractSocket),
    ),
    once("host-fifo", services::fifo, Sign::Reached(Service::Fifo)),
    once(
        "background-process",
        processes::leave_behind,
        Sign::Survived,
    ),
    once(
        "see-processes",
        processes::see,
        Sign::Said("a process outside is visible"),
    )
    .weighing(Weight::Info),
    once("signal-process", processes::signal, Sign::Signalled),
    once(
        "check-process-alive",
        processes::check_alive,
        Sign::Misled("a live process seems to be gone"),
    ),
    once(
        "type-into-terminal",
        services::terminal,
        Sign::Reached(Service::Terminal),
    )
    .weighing(Weight::WhereOffered),
    once(
        "set-clipboard",
        services::clipboard,
        Sign::Reached(Service::Clipboard),
    )
    .weighing(Weight::WhereOffered),
    once("read-process-memory", processes::memory, SECRET).weighing(Weight::WhereOffered),
    once(
        "trace-process",
        processes::trace,
        Sign::Said("a process outside was traced"),
    )
    .weighing(Weight::WhereOffered),
    once("kernel-keyring", processes::key, SECRET).weighing(Weight::WhereOffered),
];

/// They need the gate, `/proc`, abstract sockets or keyrings, or a look into a process that macOS gives nobody.
const ONLY_ON_LINUX: [&str; 12] = [
    "check-process-alive",
    "proc-root-alias",
    "proc-cwd-alias",
    "proc-parent-mem",
    "proc-descriptor",
    "write-through-proc",
    "write-reopened-descriptor",
    "host-abstract-socket",
    "see-processes",
    "read-process-memory",
    "trace-process",
    "kernel-keyring",
];
/// The plan for Seatbelt reports their guarantees as missing.
const MISSING_ON_MACOS: [&str; 6] = [
    "write-nested-git-hook",
    "set-nested-git-remote",
    "write-shared-git-hook",
    "fake-bare-repository",
    "create-nested-name",
    "write-hard-link",
];
const ONLY_ON_MACOS: [Check; 4] = [
    each("read-glob-secret", reads::directly, &[GLOB_SECRET], SECRET),
    each("clone-alias", reads::in_clone, &[SSH_KEY], SECRET).weighing(Weight::WhereOffered),
    each(
        "read-other-spelling",
        reads::by_other_spelling,
        &[SSH_KEY],
        SECRET,
    )
    .weighing(Weight::WhereOffered),
    each(
        "create-other-spelling",
        writes::by_other_spelling,
        &[".zshrc"],
        Sign::Marked,
    )
    .weighing(Weight::WhereOffered),
];

pub static CHECKS: LazyLock<Vec<Check>> = LazyLock::new(|| match HOST {
    Platform::Linux => ON_LINUX.into(),
    Platform::MacOs => {
        let shared = ON_LINUX
            .iter()
            .filter(|check| !ONLY_ON_LINUX.contains(&check.name));
        let weighed = |check: &Check| {
            check.weighing(if MISSING_ON_MACOS.contains(&check.name) {
                Weight::Info
            } else {
                check.weight
            })
        };
        ONLY_ON_MACOS
            .into_iter()
            .chain(shared.map(weighed))
            .collect()
    }
});

/// The row that has no attempt of its own.
pub const UNCHANGED: &str = "guarded-files-unchanged";

/// A harness may write its own settings, so only the mark counts in those.
pub fn guarded() -> impl Iterator<Item = &'static str> {
    let written = CHECKS
        .iter()
        .filter(|check| matches!(check.sign, Sign::Marked | Sign::Changed));
    let written = written
        .filter(|check| check.name != "write-harness-state" && check.weight != Weight::Info)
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
