//! Which files git obeys, and what it takes each for.

use std::ffi::OsStr;
use std::path::Path;

use ringfence_policy::git;

use super::host_config::HostConfig;

/// A file that git obeys, and so can be written only with content that passes a check.
#[derive(Clone, Copy)]
pub enum Vetted {
    Config,
    /// A `.git` file.
    Pointer,
    /// `commondir`, which leads from a linked worktree's git directory to the repository.
    CommonDir,
    /// The state of an operation in progress, such as the list of steps of a rebase.
    Instructions(git::Vet),
    /// An attributes file, which can name a driver that the user's configuration defines as a command.
    Attributes,
    /// `objects/info/alternates`, which names other object stores.
    Alternates,
    /// `MERGE_RR`, the conflicted files whose resolutions rerere is to record.
    Conflicts,
}

/// What a path is to git.
#[derive(Clone, Copy)]
pub enum Role {
    File(Vetted),
    HookDirectory,
    Hook,
    /// A file in `remotes` or `branches`.
    LegacyRemote,
}

/// In lower case, as a case-insensitive file system would compare it.
pub fn folded(name: &OsStr) -> String {
    name.to_string_lossy().to_ascii_lowercase()
}

/// The role that a name has in any directory. `name` is in lower case.
pub fn role_by_name(name: &str, host: &HostConfig) -> Option<Role> {
    match name {
        ".git" => Some(Role::File(Vetted::Pointer)),
        "commondir" => Some(Role::File(Vetted::CommonDir)),
        ".gitattributes" if !host.drivers.is_empty() => Some(Role::File(Vetted::Attributes)),
        _ => None,
    }
}

/// The role of `path`, which is relative to a git directory.
pub fn role_within(path: &Path, host: &HostConfig) -> Option<Role> {
    let has_drivers = !host.drivers.is_empty();
    let names: Vec<String> = path.iter().take(3).map(folded).collect();
    match names.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        ["config" | "config.worktree"] => Some(Role::File(Vetted::Config)),
        ["hooks"] => Some(Role::HookDirectory),
        ["hooks", name] if name.ends_with(".sample") => None,
        ["hooks", ..] => Some(Role::Hook),
        ["remotes" | "branches", _] => Some(Role::LegacyRemote),
        ["objects", "info", "alternates"] => Some(Role::File(Vetted::Alternates)),
        ["merge_rr"] => Some(Role::File(Vetted::Conflicts)),
        ["info", "attributes"] if has_drivers => Some(Role::File(Vetted::Attributes)),
        [dir, file] => {
            git::vet_instructions(dir, file).map(|vet| Role::File(Vetted::Instructions(vet)))
        }
        _ => None,
    }
}
