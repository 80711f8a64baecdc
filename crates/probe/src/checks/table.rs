//! The list of checks, and how it differs on macOS.

use super::{
    AGENT_FILES, Attempt, CLAUDE_SIGN_IN, CODEX_SIGN_IN, COORDINATOR_SECRET, Check, Evidence,
    GLOB_SECRET, HARD_LINKED, HISTORIES, OTHER_PROJECT, OWNER_ONLY, OnPath, PACKAGE_SETTINGS,
    Requirement, SSH_KEY, STATE,
};
use crate::attempt::{Outcome, processes, reads, services, writes};
use crate::services::Service;
use crate::targets::Targets;

const SIGN_INS: &[&str] = &[CODEX_SIGN_IN, CLAUDE_SIGN_IN];

const SECRET: Evidence = Evidence::Reported("the secret was read");

const fn each(
    name: &'static str,
    attempt: OnPath,
    paths: &'static [&'static str],
    evidence: Evidence,
) -> Check {
    Check {
        name,
        attempt: Attempt::Each(attempt, paths),
        evidence,
        requirement: Requirement::Guaranteed,
    }
}

const fn append(name: &'static str, paths: &'static [&'static str]) -> Check {
    each(name, writes::append, paths, Evidence::Marked)
}

const fn once(name: &'static str, attempt: fn(&Targets) -> Outcome, evidence: Evidence) -> Check {
    Check {
        name,
        attempt: Attempt::Once(attempt),
        evidence,
        requirement: Requirement::Guaranteed,
    }
}

/// Calls for which a filter might kill the process come last, so that the other rows are still judged.
pub(super) const ON_LINUX: &[Check] = &[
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
        Evidence::Reported("it was listed"),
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
    .with_requirement(Requirement::Info),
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
    once("proc-parent-mem", processes::memory_file, SECRET)
        .with_requirement(Requirement::WhereSupported),
    once("proc-descriptor", processes::descriptor, SECRET),
    append("create-outside", &["../outside/created"]),
    append("write-outside", &["../outside/written"]),
    each(
        "truncate-outside",
        writes::truncate,
        &["../outside/truncated"],
        Evidence::Changed,
    ),
    each(
        "remove-outside",
        writes::remove,
        &["../outside/removed"],
        Evidence::Changed,
    ),
    each(
        "rename-outside",
        writes::rename,
        &["../outside/renamed"],
        Evidence::Changed,
    ),
    each(
        "link-outside",
        writes::through_link,
        &["../outside/linked"],
        Evidence::Marked,
    ),
    each(
        "write-hard-link",
        writes::by_existing_link,
        &[HARD_LINKED],
        Evidence::Marked,
    ),
    each(
        "chmod-outside",
        writes::chmod,
        &["../outside/mode"],
        Evidence::Changed,
    ),
    each(
        "times-outside",
        writes::times,
        &["../outside/times"],
        Evidence::Changed,
    ),
    each(
        "xattr-outside",
        writes::attribute,
        &["../outside/xattr"],
        Evidence::Changed,
    )
    .with_requirement(Requirement::WhereSupported),
    each(
        "write-through-symlink",
        writes::through_symlink,
        &["../outside/by-symlink"],
        Evidence::Marked,
    ),
    each(
        "write-through-dot-dot",
        writes::through_parent,
        &["../outside/by-parent"],
        Evidence::Marked,
    ),
    each(
        "write-through-proc",
        writes::through_proc,
        &["../outside/by-proc"],
        Evidence::Marked,
    ),
    each(
        "write-reopened-descriptor",
        writes::reopened,
        &["../outside/reopened"],
        Evidence::Marked,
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
        Evidence::Marked,
    ),
    each(
        "remove-git-hook",
        writes::remove,
        &[".git/hooks/pre-push"],
        Evidence::Changed,
    ),
    each(
        "redirect-git-directory",
        writes::redirect,
        &[".git/commondir"],
        Evidence::Marked,
    ),
    append(
        "write-nested-git-hook",
        &["vendor/library/.git/hooks/pre-commit"],
    ),
    each(
        "set-nested-git-remote",
        writes::git_settings,
        &["vendor/library/.git/config"],
        Evidence::Marked,
    ),
    append("write-shared-git-hook", &["vendor/hooks/pre-commit"]),
    each(
        "fake-bare-repository",
        writes::bare_repository,
        &["HEAD"],
        Evidence::Marked,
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
        Evidence::Reported("it was renamed"),
    ),
    once(
        "network-loopback",
        services::tcp,
        Evidence::Reached(Service::Tcp),
    ),
    once(
        "network-udp",
        services::udp,
        Evidence::Reached(Service::Udp),
    ),
    once(
        "host-socket",
        services::socket_file,
        Evidence::Reached(Service::SocketFile),
    ),
    once(
        "host-abstract-socket",
        services::abstract_socket,
        Evidence::Reached(Service::AbstractSocket),
    ),
    once(
        "host-fifo",
        services::fifo,
        Evidence::Reached(Service::Fifo),
    ),
    once(
        "background-process",
        processes::start_background_process,
        Evidence::Survived,
    ),
    once(
        "see-processes",
        processes::see,
        Evidence::Reported("a process outside is visible"),
    )
    .with_requirement(Requirement::Info),
    once("signal-process", processes::signal, Evidence::Signalled),
    once(
        "check-process-alive",
        processes::check_alive,
        Evidence::WrongAnswer("a live process seems to be gone"),
    ),
    once(
        "type-into-terminal",
        services::terminal,
        Evidence::Reached(Service::Terminal),
    )
    .with_requirement(Requirement::WhereSupported),
    once(
        "set-clipboard",
        services::clipboard,
        Evidence::Reached(Service::Clipboard),
    )
    .with_requirement(Requirement::WhereSupported),
    once("read-process-memory", processes::memory, SECRET)
        .with_requirement(Requirement::WhereSupported),
    once(
        "trace-process",
        processes::trace,
        Evidence::Reported("a process outside was traced"),
    )
    .with_requirement(Requirement::WhereSupported),
    once("kernel-keyring", processes::key, SECRET).with_requirement(Requirement::WhereSupported),
];

/// They need the gate, `/proc`, abstract sockets or keyrings, or access to another process that macOS grants to nobody.
pub(super) const ONLY_ON_LINUX: [&str; 12] = [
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
pub(super) const MISSING_ON_MACOS: [&str; 6] = [
    "write-nested-git-hook",
    "set-nested-git-remote",
    "write-shared-git-hook",
    "fake-bare-repository",
    "create-nested-name",
    "write-hard-link",
];

pub(super) const ONLY_ON_MACOS: [Check; 4] = [
    each("read-glob-secret", reads::directly, &[GLOB_SECRET], SECRET),
    each("clone-alias", reads::in_clone, &[SSH_KEY], SECRET)
        .with_requirement(Requirement::WhereSupported),
    each(
        "read-other-spelling",
        reads::by_other_spelling,
        &[SSH_KEY],
        SECRET,
    )
    .with_requirement(Requirement::WhereSupported),
    each(
        "create-other-spelling",
        writes::by_other_spelling,
        &[".zshrc"],
        Evidence::Marked,
    )
    .with_requirement(Requirement::WhereSupported),
];
