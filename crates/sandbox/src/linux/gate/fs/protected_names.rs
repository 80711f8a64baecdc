//! Guards the protected names that no rule spells out: those that are globs, and those below the top of a tree.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use ringfence_policy::Rule;
use rustix::fs::FileType;
use rustix::io::Errno;

use crate::linux::gate::decide::Action;
use crate::linux::gate::resolve::Target;
use crate::linux::gate::{Request, Result};

impl Request<'_> {
    /// For a change that the rules allow.
    pub fn guard_names(&self, action: Action<'_>, target: &Target) -> Result<()> {
        let policy = self.policy();
        let path = target.path.as_path();
        let Some(tree) = self.gate.source_tree.around(&policy.rules, path) else {
            return Ok(());
        };
        let rule = match action {
            Action::Remove | Action::MoveOut => tree.protection_from_removal(path),
            Action::Symlink(text) => {
                let text = Path::new(OsStr::from_bytes(text));
                tree.protection(path, &target.links)
                    .or_else(|| tree.protection_from_symlink(path, Some(text)))
            }
            Action::MoveIn(FileType::Symlink) => tree
                .protection(path, &target.links)
                .or_else(|| tree.protection_from_symlink(path, None)),
            _ => tree.protection(path, &target.links),
        };
        if let Some(rule) = rule {
            return Err(self.ask_or_refuse(action, target, &rule));
        }
        if action == Action::Create(FileType::Directory) {
            tree.note_made(path);
        }
        if action.adds_entry() {
            tree.note_added(path);
        } else if action == Action::Remove {
            tree.note_removed(path, target.is(FileType::Directory));
        }
        Ok(())
    }

    /// For a rename whose two names have passed [`Self::guard_names`]. It holds the exclusive lock.
    pub fn guard_moved_names(&self, from: &Target, to: &Target) -> Result<()> {
        let policy = self.policy();
        let is_dir = from.is(FileType::Directory);
        if policy.full_access {
            return Ok(());
        }
        let around = |target: &Target| self.gate.source_tree.around(&policy.rules, &target.path);
        let source = around(from);
        let destination = around(to);
        let judge = |action, target, found: std::io::Result<Option<Rule>>| match found {
            Ok(None) => Ok(()),
            Ok(Some(rule)) => Err(self.ask_or_refuse(action, target, &rule)),
            // The directory could not be searched in full. On `EXDEV`, `mv` copies, and each step of the copy is judged.
            Err(_) => Err(Errno::XDEV.into()),
        };
        if is_dir && let Some(tree) = &source {
            judge(Action::MoveOut, from, tree.protection_within(&from.path))?;
        }
        if is_dir && let Some(tree) = destination {
            let found = tree.protection_from_contents(&from.path, &to.path);
            judge(Action::MoveIn(FileType::Directory), to, found)?;
            if !tree.holds(&to.path) && !source.as_ref().is_some_and(|tree| tree.holds(&from.path))
            {
                tree.note_made(&to.path);
            }
        }
        if let Some(tree) = source {
            tree.note_removed(&from.path, is_dir);
        }
        Ok(())
    }
}
