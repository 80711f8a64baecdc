//! What the guard knows about repositories other than those around the path that it is judging.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, OnceLock};
use std::time::Instant;

use ringfence_base::lock;
use ringfence_base::paths::Normalised;
use ringfence_policy::git::{Drivers, GlobalGitConfig};
use ringfence_policy::{Access, Kind, Policy};

use super::dirs::{FRESH_FOR, trusted_files};
use super::search::{Depth, Repositories};

/// What the host's configuration says, for all of the repositories that were found.
#[derive(Clone)]
pub struct HostConfig {
    /// Read once: Landlock does not let the gate read a file in the home directory that the host has replaced.
    pub surroundings: Arc<GlobalGitConfig>,
    pub drivers: Drivers,
    /// Hooks, config files and programs that lie outside their repository's work tree.
    outside: BTreeSet<PathBuf>,
    read_at: Instant,
    depth: Depth,
}

impl HostConfig {
    /// It keeps what `previous` has, since a command can hide a repository for a while.
    pub fn read(
        policy: &Policy,
        repositories: &Repositories,
        depth: Depth,
        previous: Option<&Self>,
    ) -> Self {
        let surroundings = match previous {
            Some(previous) => previous.surroundings.clone(),
            None => policy.global_git_config.with_installed_gits().into(),
        };
        let mut drivers = repositories.drivers.clone();
        if let Some(previous) = previous {
            drivers.add(&previous.drivers);
        }
        let mut outside = previous
            .map(|previous| previous.outside.clone())
            .unwrap_or_default();
        drivers.define(&surroundings.config.settings);
        for repository in &repositories.all {
            let config = repository.config(&surroundings);
            // A command that may write the config freely needs no driver of the user's.
            let rule = policy.rules.at(&repository.common_dir);
            if !rule.is_some_and(|rule| rule.kind == Kind::Entry && rule.access == Access::Write) {
                drivers.define(&config.settings);
            }
            let files = trusted_files(&surroundings, repository, &config);
            // `GitDirs` has the rest, unless the work tree starts above the workspace.
            let is_above = policy
                .workspace
                .parent()
                .is_some_and(|dir| dir.is_within(&repository.work_tree));
            outside.extend(
                files
                    .into_iter()
                    .filter(|file| is_above || !file.is_within(&repository.work_tree)),
            );
        }
        Self {
            surroundings,
            drivers,
            outside,
            read_at: Instant::now(),
            depth,
        }
    }

    /// A grant that names one of these files, or a place inside it, is a root of its own and so lifts the guard.
    pub fn trusted_below(&self, root: &Path) -> impl Iterator<Item = &PathBuf> {
        self.outside
            .iter()
            .filter(move |file| file.is_within(root) && file.as_os_str() != root.as_os_str())
    }
}

/// How old the host's configuration may be.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Freshness {
    /// Up to [`FRESH_FOR`].
    Recent,
    Current,
}

/// The repositories that the search has found so far, and their configuration.
#[derive(Default)]
pub struct KnownRepositories {
    repositories: OnceLock<Mutex<Repositories>>,
    config: Mutex<Option<Arc<HostConfig>>>,
}

impl KnownRepositories {
    pub fn repositories(&self, policy: &Policy) -> MutexGuard<'_, Repositories> {
        self.found_to(Depth::Whole, policy)
    }

    fn found_to(&self, depth: Depth, policy: &Policy) -> MutexGuard<'_, Repositories> {
        let mut found = lock(
            self.repositories
                .get_or_init(|| Repositories::find(policy, depth).into()),
        );
        found.search(policy, depth);
        found
    }

    /// Must not be called while `repositories` is held.
    pub fn config(
        &self,
        policy: &Policy,
        mut depth: Depth,
        freshness: Freshness,
    ) -> Arc<HostConfig> {
        let mut cached = lock(&self.config);
        if let Some(config) = &*cached {
            if freshness == Freshness::Recent
                && config.depth >= depth
                && config.read_at.elapsed() < FRESH_FOR
            {
                return config.clone();
            }
            depth = depth.max(config.depth);
        }
        let current = HostConfig::read(
            policy,
            &self.found_to(depth, policy),
            depth,
            cached.as_deref(),
        );
        cached.insert(Arc::new(current)).clone()
    }
}
