//! Gathers what the policy needs to judge a repository's config, and remembers what the run has changed in it.

use std::collections::HashMap;
use std::ffi::OsStr;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::Mutex;

use ringfence_base::lock;
use ringfence_base::paths::read_regular;
use ringfence_policy::git::{self, Edits, GlobalGitConfig, RepositoryFacts, Setting};
use rustix::fs::CWD;

use super::UNKNOWN;
use super::dirs::common_dir_of;
use super::links::{GitLink, LinkKind};
use super::roles::folded;
use super::staging::read;
use crate::linux::gate::resolve::{Inode, Stat, Target};
use crate::linux::gate::{Request, Result};

const MAX_PACKED_REFS_BYTES: u64 = 64 << 20;

/// What the command has done to one config file in this run.
#[derive(Clone, Default)]
struct ConfigHistory {
    /// There was no such file when the command first came to it.
    is_new: bool,
    /// What it held when the command removed it, or made its directory look like no repository.
    last_seen: Option<Vec<u8>>,
    edits: Edits,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum ConfigFile {
    /// `config`.
    Main,
    /// `config.worktree`.
    PerWorktree,
}

/// By the git directory, and the file in it.
#[derive(Default)]
pub struct ConfigHistories(Mutex<HashMap<(Inode, ConfigFile), ConfigHistory>>);

impl ConfigHistories {
    pub fn forget(&self, git_dir: Inode) {
        let mut histories = lock(&self.0);
        histories.remove(&(git_dir, ConfigFile::Main));
        histories.remove(&(git_dir, ConfigFile::PerWorktree));
    }
}

fn has_branch(common_dir: &Path, name: &[u8]) -> bool {
    let name = [b"refs/heads/", name].concat();
    // With more refs than this, or in a reftable, the branch counts as gone.
    let is_packed = || {
        let packed = read_regular(&common_dir.join("packed-refs"), MAX_PACKED_REFS_BYTES)
            .unwrap_or_default();
        let mut lines = packed.split(|&byte| byte == b'\n');
        lines.any(|line| {
            line.strip_suffix(&name[..])
                .is_some_and(|id| id.ends_with(b" "))
        })
    };
    common_dir.join(OsStr::from_bytes(&name)).is_file() || is_packed()
}

impl Request<'_> {
    /// Before a config or one of git's markers is removed, so that a file put there later is judged as a change.
    pub(super) fn remember_configs(&self, git_dir: &OwnedFd) -> Result<()> {
        let inode = Stat::of(git_dir)?.inode;
        let mut histories = lock(&self.gate.git.histories.0);
        for (name, file) in [
            (c"config", ConfigFile::Main),
            (c"config.worktree", ConfigFile::PerWorktree),
        ] {
            if Stat::at(git_dir, name)?.is_some() {
                let history = histories.entry((inode, file)).or_default();
                if !history.is_new {
                    history.last_seen = Some(read(git_dir, name)?);
                }
            }
        }
        Ok(())
    }

    /// Returns the content to store, or the reason for a refusal. `current` is `None` if the file is absent, or lies in a
    /// directory that was not guarded until now.
    pub(super) fn vet_config(
        &self,
        target: &Target,
        current: Option<&[u8]>,
        proposed: &[u8],
    ) -> Result<Result<Vec<u8>, String>> {
        let dir = target.path.parent().unwrap_or(&target.path);
        let file = if folded(&target.entry()) == "config" {
            ConfigFile::Main
        } else {
            ConfigFile::PerWorktree
        };
        let common_dir = common_dir_of(dir);
        let common = Stat::at(CWD, common_dir)?.map(|found| found.inode);
        let key = (Stat::of(&target.fd)?.inode, file);

        let histories = lock(&self.gate.git.histories.0);
        let mut history = histories
            .get(&key)
            .cloned()
            .unwrap_or_else(|| ConfigHistory {
                is_new: current.is_none(),
                ..ConfigHistory::default()
            });
        let is_new = match file {
            ConfigFile::Main => history.is_new,
            ConfigFile::PerWorktree => common
                .and_then(|common| histories.get(&(common, ConfigFile::Main)))
                .is_some_and(|main| main.is_new),
        };
        drop(histories);

        let Some(other_settings) =
            settings_beside(&self.host_config().surroundings, common_dir, &target.path)
        else {
            return Ok(Err(UNKNOWN.to_owned()));
        };
        let submodules = common.and_then(|common| {
            self.gate
                .git
                .known
                .repositories(&self.gate.policy)
                .submodules
                .get(&common)
                .cloned()
        });
        let facts = RepositoryFacts {
            is_new,
            is_per_worktree: file == ConfigFile::PerWorktree,
            other_settings: &other_settings,
            submodules: &submodules.unwrap_or_default(),
            has_legacy_remote: &|name| {
                ["remotes", "branches"]
                    .iter()
                    .any(|dir| common_dir.join(dir).join(OsStr::from_bytes(name)).exists())
            },
            has_branch: &|name| has_branch(common_dir, name),
            is_work_tree: &|value| {
                self.is_work_tree(dir, value)
                    && self
                        .remember_link(GitLink::new(LinkKind::CoreWorktree, dir, value))
                        .is_ok()
            },
        };
        let current = current.or(history.last_seen.as_deref()).unwrap_or_default();
        let verdict = git::vet_config(&facts, &mut history.edits, current, proposed);
        if verdict.is_ok() {
            lock(&self.gate.git.histories.0).insert(key, history);
        }
        Ok(verdict)
    }
}

/// The settings that apply to the repository and are not in `file` itself, unless there are too many to read.
fn settings_beside(
    surroundings: &GlobalGitConfig,
    common_dir: &Path,
    file: &Path,
) -> Option<Vec<Setting>> {
    let mut files = vec![
        common_dir.join("config"),
        common_dir.join("config.worktree"),
    ];
    for linked in std::fs::read_dir(common_dir.join("worktrees"))
        .into_iter()
        .flatten()
        .flatten()
    {
        // Without this file it is no git directory, and what it holds has not been vetted.
        if linked.path().join("commondir").is_file() {
            files.push(linked.path().join("config.worktree"));
        }
    }
    files.retain(|other| other != file);
    let configs = [
        surroundings.read(files),
        surroundings.included_by(file),
        surroundings.config.clone(),
    ];
    if configs.iter().any(|config| config.is_partial) {
        return None;
    }
    Some(
        configs
            .into_iter()
            .flat_map(|config| config.settings)
            .collect(),
    )
}
