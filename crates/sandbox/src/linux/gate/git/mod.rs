//! The git guard. It lets git work in a writable tree, while nothing is left there that the host's git would run.
//!
//! One invariant carries it: *every directory that git would take for a git directory holds only vetted files*. To
//! vet a file is to check its content before it is stored. Such a directory is guarded from the moment that it is
//! named `.git` or gains the last of git's markers, such as `HEAD`, and at that moment its contents are vetted.
//!
//! Start at `judge`, which decides on each change by the path's role (`roles`) and the repositories around it
//! (`dirs`). A file that git obeys is written through `staging`, and checked by `vet` and `config`. `search`,
//! `host_config` and `links` keep track of the repositories elsewhere in the writable trees.

mod config;
mod dirs;
mod host_config;
mod judge;
mod links;
mod roles;
mod search;
mod staging;
mod vet;

use std::path::Path;

use ringfence_policy::{Policy, Rule};
use rustix::fs::CWD;

use self::dirs::{GitDirs, inspect_dir};
use self::host_config::HostConfig;
pub use self::roles::Vetted;
use self::roles::{Role, folded, role_by_name};
use self::search::{Depth, Repositories};
pub use self::staging::STAGING_DESCRIPTORS;
use super::Request;
use super::resolve::{DIRECTORY, Stat, Target, open_plain};

const RUNS_ON_HOST: &str = "git runs hooks on the host";
pub const REPLACE_WHOLE: &str = "git obeys this file, so it can only be replaced whole";
const TRUSTED: &str = "git runs it as a hook or reads it as configuration";
const LEGACY_REMOTE: &str = "git takes a remote's address and refspecs from this file";
const UNKNOWN: &str = "git's configuration exceeds 1,024 files or 4 MiB in one, so the guard cannot tell what git runs";
const THROUGH_LINK: &str = "git on the host would read or write through the link";

#[derive(Default)]
pub struct Guard {
    dirs: dirs::GitDirsCache,
    staged: staging::StagedFiles,
    histories: config::ConfigHistories,
    known: host_config::KnownRepositories,
}

impl Guard {
    /// Call it when something has been removed, since a new directory may get its inode.
    pub fn forget(&self, removed: Stat) {
        if removed.kind.is_dir() {
            self.histories.forget(removed.inode);
        }
    }

    /// Call it before the exclusive lock is released.
    pub fn clear_stale_cache(&self) {
        self.dirs.clear_if_stale();
    }
}

/// For `explain`: why `path`, which its rule makes writable, cannot simply be written.
pub fn guard_on(policy: &Policy, path: &Path) -> Option<&'static str> {
    let root = policy.rules.root_of(policy.rules.region(path));
    let host = HostConfig::read(
        policy,
        &Repositories::find(policy, Depth::Whole),
        Depth::Whole,
        None,
    );
    let mut around = GitDirs::default();
    for dir in path
        .ancestors()
        .skip(1)
        .take_while(|dir| dir.starts_with(&root.path))
    {
        if let Ok(handle) = open_plain(CWD, dir, DIRECTORY, 0)
            && let Ok(own) = inspect_dir(policy, &host.surroundings, &handle, dir, root)
        {
            around.add(own);
        }
    }
    guard_within(&around, &host, root, path)
}

fn guard_within(
    around: &GitDirs,
    host: &HostConfig,
    root: &Rule,
    path: &Path,
) -> Option<&'static str> {
    if around.is_unknown {
        return Some(UNKNOWN);
    }
    if around
        .trusted
        .iter()
        .chain(host.trusted_below(&root.path))
        .any(|file| path.starts_with(file))
    {
        return Some(TRUSTED);
    }
    let role = match around.role_of(path, host) {
        Some(role) => role,
        None => {
            let role = role_by_name(&folded(path.file_name()?), host)?;
            if path == root.path || path.is_dir() {
                return None;
            }
            role
        }
    };
    match role {
        Role::File(_) => Some("git obeys this file, so each change to it is judged"),
        Role::Hook | Role::HookDirectory => Some(RUNS_ON_HOST),
        Role::LegacyRemote => Some(LEGACY_REMOTE),
    }
}

impl Request<'_> {
    /// Whether the guard lets any content into the file that `target` names. It records no denial.
    pub(super) fn is_ordinary_to_git(&self, target: &Target) -> bool {
        let rules = &self.gate.policy.rules;
        let host = self.host_config();
        let root = rules.root_of(rules.region(&target.path));
        let around = self.git_dirs_around(
            &host,
            &target.fd,
            target.path.parent().unwrap_or(&target.path),
            root,
        );
        around.is_ok_and(|around| guard_within(&around, &host, root, &target.path).is_none())
    }
}
