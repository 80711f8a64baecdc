//! Projects and work trees that hold the workspace. Starting a run further down must not drop their rules: a
//! command can make any directory look like a repository.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use ringfence_base::context::{is_shared, is_work_tree};
use ringfence_base::paths::is_absent;
use ringfence_base::{Error, Source};

use super::builder::RulesBuilder;
use super::files::{FileTrust, Symlinks, rule_files, task_files, trust_digest};
use super::selection::Selection;
use super::{CloneLayout, Flags, Sources, project};
use crate::config::{Anchor, Entry, Layer};
use crate::rules::{Access, DenyGlob, Rule};

/// A project above the workspace. Its files only tighten, whether or not they are trusted.
#[derive(Clone)]
pub(super) struct Enclosing {
    pub root: PathBuf,
    pub layer: Layer,
    pub rule_files: Vec<Arc<Source>>,
    /// Never [`FileTrust::Full`].
    pub rules_trust: FileTrust,
}

impl Enclosing {
    pub fn load(root: &Path, user_file: Option<&Path>) -> Result<Option<Self>, Error> {
        let dir = root.join(".ringfence");
        if dir.symlink_metadata().is_err_and(|error| is_absent(&error)) || is_shared(root) {
            return Ok(None);
        }
        Ok(Some(Self {
            root: root.to_owned(),
            layer: project::load(&dir.join("config.toml"), user_file)?,
            rule_files: rule_files(&dir.join("rules"), Symlinks::Refuse)?,
            rules_trust: FileTrust::Untrusted,
        }))
    }

    /// What `ringfence trust` would record in this project. It covers the rules as they were loaded, so a later
    /// change cannot get other text evaluated. The task files are read now, since nothing else needs them.
    fn digest(&self) -> Result<String, Error> {
        let tasks = task_files(&self.root.join(".ringfence"))?;
        Ok(trust_digest(
            self.layer
                .source
                .iter()
                .chain(&self.rule_files)
                .chain(&tasks),
        ))
    }
}

impl Sources {
    /// Lets the rules files of a project above the workspace be evaluated, if the user has trusted that project as
    /// it is now. `trusted_digest` gives the digest that was recorded for a project's root. It is called only
    /// for a project with a file that `needs_trust`, so other launches read nothing more.
    pub fn trust_enclosing_rules(
        &mut self,
        needs_trust: impl Fn(&Source) -> bool,
        trusted_digest: impl Fn(&Path) -> Result<Option<String>, Error>,
    ) -> Result<(), Error> {
        for project in &mut self.enclosing {
            if project.rules_trust == FileTrust::Untrusted
                && project.rule_files.iter().any(|file| needs_trust(file))
                && let Some(trusted) = trusted_digest(&project.root)?
                && trusted == project.digest()?
            {
                project.rules_trust = FileTrust::RestrictOnly;
            }
        }
        Ok(())
    }

    /// The user's denials that are relative to the workspace, repeated for each work tree that holds it.
    /// A workspace that was named with `-C` is taken as meant.
    pub(super) fn outer_denials(
        &self,
        selection: &Selection,
        flags: &Flags,
    ) -> Result<Vec<Entry>, Error> {
        let in_profiles: Vec<&Entry> = selection
            .profiles
            .iter()
            .flat_map(|profile| &profile.entries)
            .filter(|entry| entry.anchor == Anchor::WorkspaceRoots && entry.access == Access::Deny)
            .collect();
        let mut denials = Vec::new();
        if self.flags.workspace.is_some() || (in_profiles.is_empty() && flags.deny.is_empty()) {
            return Ok(denials);
        }
        let by_flag = Flags {
            deny: flags.deny.clone(),
            ..Flags::default()
        };
        for tree in self
            .workspace
            .outer_dirs
            .iter()
            .filter(|dir| is_work_tree(dir))
        {
            for &entry in &in_profiles {
                denials.push(Entry {
                    anchor: Anchor::Root,
                    path: tree.join(&entry.path),
                    ..entry.clone()
                });
            }
            denials.extend(by_flag.entries(&self.context, tree)?);
        }
        Ok(denials)
    }
}

impl RulesBuilder<'_> {
    /// Repeats, for a clone, what the rules say of its original.
    pub fn repeat_in_clone(&mut self, CloneLayout { original, tree, .. }: &CloneLayout) {
        let mut rules = vec![Rule {
            path: original.clone(),
            ..self.rules.region(original).clone()
        }];
        rules.extend(self.rules.beneath(original).cloned());
        for rule in rules {
            if let Ok(below) = rule.path.strip_prefix(original) {
                let at = self.resolver.resolve(&tree.join(below));
                self.rules.insert(Rule {
                    path: at.path,
                    found: at.found,
                    ..rule
                });
            }
        }
        for glob in self.rules.globs().to_vec() {
            if let Ok(below) = glob.base.strip_prefix(original) {
                let base = self.resolver.resolve(&tree.join(below)).path;
                self.rules.add_glob(DenyGlob { base, ..glob });
            } else if let Ok(between) = original.strip_prefix(&glob.base) {
                let alternatives = glob
                    .alternatives
                    .iter()
                    .flat_map(|glob| glob.below(between))
                    .collect();
                self.rules.add_glob(DenyGlob {
                    base: tree.clone(),
                    alternatives,
                    rule: glob.rule,
                });
            }
        }
    }
}
