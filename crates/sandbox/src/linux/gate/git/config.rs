//! Gathers what the policy needs to judge a repository's config, and remembers what the run has changed in it.

use std::collections::HashMap;
use std::ffi::OsStr;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::Mutex;

use ringfence_base::lock;
use ringfence_base::paths::read_regular;
use ringfence_policy::git::{self, Edits, Facts, Setting, Surroundings};
use rustix::fs::CWD;

use super::commit::read;
use super::links::{Holder, Link};
use super::site::common_dir_of;
use super::{UNKNOWN, folded};
use crate::linux::gate::resolve::{Found, Inode, Target};
use crate::linux::gate::{Request, Result};

const MAX_PACKED_REFS_BYTES: u64 = 64 << 20;

#[derive(Clone, Default)]
struct Record {
    /// There was no such file when the command first came to it.
    is_new: bool,
    /// What it held when the command removed it, or made its directory look like no repository.
    last_seen: Option<Vec<u8>>,
    edits: Edits,
}

/// By git directory, and by whether the file is `config.worktree`.
#[derive(Default)]
pub struct Records(Mutex<HashMap<(Inode, bool), Record>>);

impl Records {
    pub fn forget(&self, git_dir: Inode) {
        let mut records = lock(&self.0);
        records.remove(&(git_dir, false));
        records.remove(&(git_dir, true));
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
        let inode = Found::of(git_dir)?.inode;
        let mut records = lock(&self.gate.git.records.0);
        for (name, is_per_worktree) in [(c"config", false), (c"config.worktree", true)] {
            if Found::at(git_dir, name)?.is_some() {
                let record = records.entry((inode, is_per_worktree)).or_default();
                if !record.is_new {
                    record.last_seen = Some(read(git_dir, name)?);
                }
            }
        }
        Ok(())
    }

    /// `current` is `None` if the file is absent, or lies in a directory that was not guarded until now.
    pub(super) fn vet_config(
        &self,
        target: &Target,
        current: Option<&[u8]>,
        proposed: &[u8],
    ) -> Result<Result<Vec<u8>, String>> {
        let dir = target.path.parent().unwrap_or(&target.path);
        let is_per_worktree = folded(&target.entry()) != "config";
        let common_dir = common_dir_of(dir);
        let common = Found::at(CWD, common_dir)?.map(|found| found.inode);
        let key = (Found::of(&target.fd)?.inode, is_per_worktree);

        let records = lock(&self.gate.git.records.0);
        let mut record = records.get(&key).cloned().unwrap_or_else(|| Record {
            is_new: current.is_none(),
            ..Record::default()
        });
        let is_new = match is_per_worktree {
            true => common
                .and_then(|common| records.get(&(common, false)))
                .is_some_and(|main| main.is_new),
            false => record.is_new,
        };
        drop(records);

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
        let facts = Facts {
            is_new,
            is_per_worktree,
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
                        .remember_link(Link::new(Holder::CoreWorktree, dir, value))
                        .is_ok()
            },
        };
        let current = current.or(record.last_seen.as_deref()).unwrap_or_default();
        let verdict = git::vet_config(&facts, &mut record.edits, current, proposed);
        if verdict.is_ok() {
            lock(&self.gate.git.records.0).insert(key, record);
        }
        Ok(verdict)
    }
}

/// The settings that apply to the repository and are not in `file` itself, unless there are too many to read.
fn settings_beside(
    surroundings: &Surroundings,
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
