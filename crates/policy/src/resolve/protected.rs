//! Makes read-only the files from which the host starts programs: git's directories, hooks, and the
//! settings of editors, shells and agents.

use std::path::{Path, PathBuf};

use ringfence_base::paths::{Found, Resolved};
use ringfence_base::text::escaped;
use ringfence_base::{Error, Origin, Sourced};

use super::builder::RulesBuilder;
use super::restrict::shows_host;
use crate::builtin::protected::{GIT_DIRECTORY, HOME_NAMES, PROJECT_NAMES, TOP_NAMES};
use crate::builtin::system;
use crate::config::GitAccess;
use crate::git::{GlobalGitConfig, Repository};
use crate::grants::GIT_GUARD;
use crate::names::{self, PROTECTED_NAMES};
use crate::rules::{Access, Kind, Rule};

impl RulesBuilder<'_> {
    /// Makes the workspace's git directory visible, and writable if `git` says so.
    pub fn open_repository(&mut self, git: &Sourced<GitAccess>) -> Result<(), Error> {
        let workspace_rule = self.rules.region(&self.workspace.root);
        let workspace_access = workspace_rule.access;
        let may_commit = git.value == GitAccess::Commit && workspace_access == Access::Write;
        if git.value == GitAccess::Commit && !may_commit && matches!(git.origin, Origin::Flag(_)) {
            return Err(Error::new("`--git commit` needs a writable workspace")
                .labelled(&workspace_rule.origin, "it is not writable under")
                .help("add `--sandbox workspace-write`"));
        }
        let work_tree = self
            .workspace
            .work_tree
            .as_ref()
            .unwrap_or(&self.workspace.root);
        let git_dir = match Repository::at(work_tree) {
            Some(repository) if repository.links_back() => repository.common_dir,
            Some(repository) if may_commit && !repository.common_dir.starts_with(work_tree) => {
                let dir = escaped(&repository.common_dir);
                let message =
                    format!("`.git` leads to {dir}, which does not name this work tree in turn");
                let help = "the pointer may be forged; if the worktree was moved, run `git worktree repair`";
                return Err(Error::new(message).at(&git.origin).help(help));
            }
            Some(repository) if may_commit => repository.common_dir,
            None if may_commit && work_tree.join(".git").symlink_metadata().is_err() => {
                work_tree.join(".git")
            }
            _ => return Ok(()),
        };
        let at = self.resolver.resolve(&git_dir);
        let current = self.rules.region(&at.path);
        let is_denied = current.access == Access::Deny
            && current.path.parent().is_some()
            && shows_host(current);
        // A path that a rule names, or denies, stays as that rule has it.
        if current.path == at.path || is_denied {
            return Ok(());
        }
        let is_invisible = current.access == Access::Deny || !shows_host(current);
        if may_commit {
            let rule = Rule::new(&at, Access::Write, Kind::Repository, git.origin.clone());
            self.rules
                .insert(rule.because("git's hooks, pointers and config stay guarded"));
        } else if workspace_access != Access::Deny && is_invisible {
            let rule = Rule::new(&at, Access::Read, Kind::Protected, PROTECTED_NAMES);
            self.rules.insert(rule.because(GIT_DIRECTORY));
        }
        Ok(())
    }

    /// Adds rules for the protected names at the top of each writable tree. The gate protects those
    /// further down.
    pub fn protect_names(&mut self, git: &GlobalGitConfig) {
        let mut tops = self.writable_tops();
        self.rules.protect_names();
        for top in &tops {
            // A grant that names a protected directory lifts its protection.
            if *top == self.workspace.root || !names::ends_in_one(top) {
                self.protect_names_in(top);
            }
        }
        let context = self.context;
        for row in system(context.platform).protected {
            for home in context.homes() {
                for name in row.names {
                    self.protect(&home.join(name), row.why);
                }
            }
        }
        if let Some(tree) = &self.workspace.work_tree
            && !tops.is_empty()
            && !tops.contains(tree)
        {
            tops.push(tree.clone());
        }
        for top in &tops {
            if let Some(repository) = Repository::at(top) {
                self.protect_repository(&repository, git);
            }
        }
    }

    /// The writable directories, and the home directories and workspace in which something is writable.
    fn writable_tops(&mut self) -> Vec<PathBuf> {
        let mut tops: Vec<PathBuf> = self
            .rules
            .iter()
            .filter(|rule| {
                rule.access == Access::Write
                    && rule.kind == Kind::Entry
                    && rule.found != Found::File
            })
            .map(|rule| rule.path.clone())
            .collect();
        // A grant of `~/.config`, or of a parent of the workspace, makes names in these writable too.
        let workspace = self.resolver.resolve(&self.workspace.root);
        for dir in self.homes.iter().chain([&workspace]) {
            let dir = &dir.path;
            let reaches = |top: &PathBuf| dir.starts_with(top) || top.parent() == Some(dir);
            if !tops.contains(dir) && tops.iter().any(reaches) {
                tops.push(dir.clone());
            }
        }
        tops
    }

    fn protect(&mut self, path: &Path, why: &'static str) {
        self.guard(path, Access::Read, Kind::Protected, &PROTECTED_NAMES, why);
    }

    /// A literal name gets a rule whether or not it exists. A glob gets one for each existing match.
    fn protect_names_in(&mut self, top: &Path) {
        let is_home = self.homes.iter().any(|home| home.path == top);
        let home_names = if is_home { HOME_NAMES } else { &[] };
        let top = self.resolver.resolve(top);
        // Listing the directory first spares a system call for each literal name that is absent.
        let matched = self.inexact_matches_in(&top);
        let literal = names::each(PROJECT_NAMES)
            .filter(|(name, _)| !names::is_glob(name))
            .chain(names::each(TOP_NAMES))
            .chain(names::each(home_names))
            .map(|(name, why)| (Path::new(name), why));
        let matched = matched.iter().map(|(name, why)| (name.as_path(), *why));
        for (name, why) in literal.chain(matched) {
            let at = self.resolver.resolve_in(&top, name);
            self.guard_resolved(at, Access::Read, Kind::Protected, &PROTECTED_NAMES, why);
        }
    }

    /// The entries of `top` that match a project name as a glob or in another case, with their reasons.
    fn inexact_matches_in(&mut self, top: &Resolved) -> Vec<(PathBuf, &'static str)> {
        let Ok(listing) = self.resolver.list(&top.path) else {
            return Vec::new();
        };
        // `names::find` takes absolute paths, so `/` stands for `top`.
        let root = Path::new("/");
        let mut candidates = Vec::new();
        for (entry, _) in listing.iter() {
            candidates.push(root.join(entry));
            if !names::is_first_component(entry) {
                continue;
            }
            let dir = self.resolver.resolve_in(top, entry.as_ref());
            if let Ok(inner) = self.resolver.list(&dir.path) {
                candidates.extend(inner.iter().map(|(name, _)| root.join(entry).join(name)));
            }
        }
        let mut matches = Vec::new();
        for candidate in &candidates {
            if let Some(name) = names::find(candidate, root).next()
                && name.dir == root
            {
                let relative: PathBuf = name.path.iter().skip(1).collect();
                if !names::is_literal_project_name(&relative) {
                    matches.push((relative, name.why));
                }
            }
        }
        matches
    }

    /// Protects the git directories, and the hooks and configuration that lie outside them.
    fn protect_repository(&mut self, repository: &Repository, git: &GlobalGitConfig) {
        for dir in [&repository.common_dir, &repository.git_dir] {
            let rule = self.rules.region(dir);
            let is_granted =
                rule.origin.is_written() && rule.path.starts_with(&repository.common_dir);
            if rule.kind != Kind::Repository && !is_granted {
                self.protect(dir, GIT_DIRECTORY);
            }
        }
        for file in repository.trusted_files(git) {
            // Inside a git directory, the rule on that directory or the gate's own guard applies.
            let at = self.resolver.resolve(&file);
            if !at.path.starts_with(&repository.common_dir) {
                let why = "git runs it as a hook or reads it as configuration";
                self.guard_resolved(at, Access::Read, Kind::Protected, &GIT_GUARD, why);
            }
        }
    }
}
