//! Judges a change to a repository's config by what the host's git would then do.

mod checker;
mod remotes;

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use self::checker::Checker;
use super::config::{Setting, parse};
use super::layout::MAX_FILE_BYTES;

/// A work tree's `.gitmodules`, as it was before the command changed anything.
#[derive(Clone)]
pub struct Submodules {
    pub work_tree: PathBuf,
    pub settings: Vec<Setting>,
}

/// What is known about the repository besides the file that is being changed.
pub struct RepositoryFacts<'a> {
    /// This run made the repository.
    pub is_new: bool,
    /// The file is `config.worktree`.
    pub is_per_worktree: bool,
    /// From every other file that applies to the repository.
    pub other_settings: &'a [Setting],
    pub submodules: &'a [Submodules],
    /// Whether a file in `remotes` or `branches` defines a remote of that name.
    pub has_legacy_remote: &'a dyn Fn(&[u8]) -> bool,
    pub has_branch: &'a dyn Fn(&[u8]) -> bool,
    /// Whether `core.worktree` may have that value.
    pub is_work_tree: &'a dyn Fn(&Path) -> bool,
}

/// What this run has done to one config file. Every other setting in it is the user's.
#[derive(Clone, Default)]
pub struct Edits {
    added: HashSet<Setting>,
    removed: HashSet<Setting>,
}

/// Judges the replacement of `current` by `proposed`, and returns the text to store.
pub fn vet_config(
    facts: &RepositoryFacts,
    edits: &mut Edits,
    current: &[u8],
    proposed: &[u8],
) -> Result<Vec<u8>, String> {
    let read = |text: &[u8]| parse(text).ok_or("the config is not valid git syntax");
    let old = read(current)?;
    let mut new = read(proposed)?;
    let checker = Checker::new(facts, edits, &old, &new);
    let existing: HashSet<_> = old.iter().collect();
    if is_branch_rename(facts, &old, &new) {
        for setting in &new {
            if !facts.is_new && setting.is("branch", "merge") && !existing.contains(setting) {
                checker
                    .check_upstream(setting)
                    .map_err(|why| format!("`{}` {why}", setting.shown()))?;
            }
        }
        return Ok(proposed.into());
    }
    checker.check_removals(&old, &new)?;
    for setting in new.iter().filter(|setting| !existing.contains(setting)) {
        checker
            .check_addition(setting)
            .map_err(|why| format!("`{}` {why}", setting.shown()))?;
    }

    let mut text = proposed.to_vec();
    let marks = checker.missing_marks(&old, &new)?;
    if !marks.is_empty() {
        if !text.ends_with(b"\n") {
            text.push(b'\n');
        }
        text.extend(marks.bytes());
        new.extend(read(marks.as_bytes())?);
        // A backslash at the end of the file would make the marks part of a value.
        if text.len() as u64 > MAX_FILE_BYTES || read(&text)? != new {
            return Err(
                "the new remote cannot be marked as a command's at the end of this config"
                    .to_owned(),
            );
        }
    }
    let kept: HashSet<_> = new.iter().collect();
    for setting in existing.difference(&kept) {
        if !edits.added.remove(*setting) {
            edits.removed.insert((*setting).clone());
        }
    }
    edits
        .added
        .extend(kept.difference(&existing).map(|&setting| setting.clone()));
    Ok(text)
}

/// `git branch -m` renames the ref, and then its section with whatever keys that has.
fn is_branch_rename(facts: &RepositoryFacts, old: &[Setting], new: &[Setting]) -> bool {
    let Some((from, to)) = old.iter().zip(new).find(|(old, new)| old != new) else {
        return false;
    };
    let is_of = |setting: &Setting, branch: &Setting| {
        setting.section == "branch" && setting.subsection == branch.subsection
    };
    let renamed = old.iter().map(|setting| {
        let mut setting = setting.clone();
        if is_of(&setting, from) {
            setting.subsection = to.subsection.clone();
        }
        setting
    });
    from.subsection.is_some()
        && to.subsection.is_some()
        && !old.iter().any(|setting| is_of(setting, to))
        && renamed.zip(new).all(|(renamed, new)| renamed == *new)
        && old.len() == new.len()
        && !(facts.has_branch)(from.subject())
}

#[cfg(test)]
mod tests;
