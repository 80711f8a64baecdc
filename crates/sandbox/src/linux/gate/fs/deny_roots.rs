//! Keeps deny rules in force when the host renames a directory above them. The gate judges by path, and a renamed
//! workspace would otherwise have paths that no rule names.

use std::path::{Path, PathBuf};

use ringfence_base::paths::Normalised;
use ringfence_policy::{Access, Rule, Rules};
use rustix::fs::CWD;
use rustix::io::Errno;

use crate::linux::gate::resolve::{Inode, Stat};
use crate::linux::plan::Plan;

/// The directories that deny rules start from, with the inodes that they had at launch.
#[derive(Default)]
pub struct DenyRoots {
    dirs: Vec<(PathBuf, Inode)>,
    /// For each denied path, the name that follows its directory.
    names: Vec<PathBuf>,
}

impl DenyRoots {
    pub fn of(plan: &Plan) -> Self {
        let mut bases = Self::default();
        // Otherwise mounts and Landlock enforce the denials, and both follow a rename.
        if !plan.gates_reads() {
            return bases;
        }
        let rules = &plan.policy.rules;
        for rule in rules
            .iter()
            .filter(|rule| rule.access == Access::Deny && rule.origin.is_written())
        {
            bases.add_above(&rule.path);
        }
        for glob in rules.globs() {
            if !bases.add(&glob.base) {
                bases.add_above(&glob.base);
            }
        }
        bases
    }

    fn add_above(&mut self, path: &Path) {
        for (entry, dir) in path.upward().zip(path.upward().skip(1)) {
            if self.add(dir) {
                self.names.extend(entry.file_name().map(PathBuf::from));
                return;
            }
        }
    }

    /// Returns whether `dir` exists.
    fn add(&mut self, dir: &Path) -> bool {
        if self.dirs.iter().any(|(known, _)| known == dir) {
            return true;
        }
        let Ok(Some(found)) = Stat::at(CWD, dir) else {
            return false;
        };
        self.dirs.push((dir.to_owned(), found.inode));
        true
    }

    /// The rule that denies `path` under the name that it had at launch.
    pub fn denial<'a>(&self, rules: &'a Rules, path: &Path) -> Result<Option<&'a Rule>, Errno> {
        if self.dirs.is_empty() || !self.could_be_denied(rules, path) {
            return Ok(None);
        }
        for dir in path.upward().skip(1) {
            let inode = match Stat::at(CWD, dir) {
                Ok(Some(found)) => found.inode,
                // The host is renaming it just now.
                Ok(None) => return Err(Errno::NOENT),
                Err(Errno::NAMETOOLONG) => continue,
                Err(errno) => return Err(errno),
            };
            let below = path.strip_prefix(dir).unwrap_or(path);
            for (base, _) in self
                .dirs
                .iter()
                .filter(|(base, known)| *known == inode && base != dir)
            {
                let rule = rules.verdict(&base.join(below));
                if rule.access == Access::Deny && rule.origin.is_written() {
                    return Ok(Some(rule));
                }
            }
        }
        Ok(None)
    }

    /// A test on the names alone, which saves nearly every path the system calls in [`Self::denial`].
    fn could_be_denied(&self, rules: &Rules, path: &Path) -> bool {
        path.iter()
            .any(|part| self.names.iter().any(|name| name == part))
            || rules
                .globs()
                .iter()
                .flat_map(|glob| &glob.alternatives)
                .any(|glob| glob.matches_part_of(path))
    }
}
