//! Guards the protected names that no rule spells out: those that are globs, and those below the top of a tree.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use ringfence_policy::Rule;
use rustix::fs::FileType;
use rustix::io::Errno;

use super::decide::Act;
use super::resolve::Target;
use super::{Request, Result};

impl Request<'_> {
    /// For a change that the rules allow.
    pub(super) fn guard_names(&self, act: Act<'_>, target: &Target) -> Result<()> {
        let (policy, path) = (self.policy(), target.path.as_path());
        let Some(tree) = self.gate.source_tree.around(&policy.rules, path) else {
            return Ok(());
        };
        let rule = match act {
            Act::Remove | Act::MoveOut => tree.protection_from_removal(path),
            Act::Symlink(text) => {
                let text = Path::new(OsStr::from_bytes(text));
                tree.protection(path, &target.links)
                    .or_else(|| tree.protection_from_symlink(path, Some(text)))
            }
            Act::MoveIn(FileType::Symlink) => tree
                .protection(path, &target.links)
                .or_else(|| tree.protection_from_symlink(path, None)),
            _ => tree.protection(path, &target.links),
        };
        if let Some(rule) = rule {
            return Err(self.pause_or_refuse(act, target, &rule));
        }
        if act == Act::Create(FileType::Directory) {
            tree.note_made(path);
        }
        if act.adds_entry() {
            tree.note_added(path);
        } else if act == Act::Remove {
            tree.note_removed(path, target.is(FileType::Directory));
        }
        Ok(())
    }

    /// For a rename whose two names have passed [`Self::guard_names`]. It holds the exclusive lock.
    pub(super) fn guard_moved_names(&self, from: &Target, to: &Target) -> Result<()> {
        let (policy, is_dir) = (self.policy(), from.is(FileType::Directory));
        if policy.full_access {
            return Ok(());
        }
        let around = |target: &Target| self.gate.source_tree.around(&policy.rules, &target.path);
        let (source, destination) = (around(from), around(to));
        let judge = |act, target, found: std::io::Result<Option<Rule>>| match found {
            Ok(None) => Ok(()),
            Ok(Some(rule)) => Err(self.pause_or_refuse(act, target, &rule)),
            // `mv` then copies, and each step of the copy is judged.
            Err(_) => Err(Errno::XDEV.into()),
        };
        if let Some(tree) = source.as_ref().filter(|_| is_dir) {
            judge(Act::MoveOut, from, tree.protection_within(&from.path))?;
        }
        if let Some(tree) = destination.filter(|_| is_dir) {
            let found = tree.protection_from_contents(&from.path, &to.path);
            judge(Act::MoveIn(FileType::Directory), to, found)?;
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
