//! Closes the home directory, but for toolchains.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use ringfence_base::paths::{Found, Normalised, Resolved};
use ringfence_base::{Error, Origin};

use super::builder::{RulesBuilder, refuse_hostile_links};
use super::locations::{beneath, paths_in, relocations};
use super::{CloneLayout, Policy};
use crate::builtin::home::{BESIDE_BIN, INSTALLATION_MARKS, TOOLCHAIN_VARIABLES, TOOLCHAINS};
use crate::builtin::system;
use crate::git::{GlobalGitConfig, Repository};
use crate::rules::{Access, Kind, Rule};
use crate::stores::{AGENT_DIRECTORIES, matches};

const CLOSED_HOME: Origin = Origin::BuiltIn("closed home");
const TOOLCHAIN: Origin = Origin::BuiltIn("toolchains");

impl Rule {
    /// Whether it is a default denial beneath which Ringfence itself reopens what commands need.
    pub(super) fn is_reopenable(&self) -> bool {
        self.access == Access::Deny
            && (self.origin == CLOSED_HOME || self.origin == AGENT_DIRECTORIES)
    }
}

impl RulesBuilder<'_> {
    /// Denies the home directories and reopens the toolchains in them. Nothing is reopened that another rule denies.
    pub fn close_home(
        &mut self,
        chosen: &Origin,
        git: &GlobalGitConfig,
        clone_layout: Option<&CloneLayout>,
    ) -> Result<(), Error> {
        let homes = self.homes.clone();
        for home in &homes {
            if home.path == self.workspace.root {
                return Err(Error::new(
                    "the home directory is to be closed, but it is the workspace",
                )
                .at(chosen)
                .help("start in a project, or name one with `-C DIR`"));
            }
            if home.found == Found::Directory && !self.contains_system_dirs(&home.path) {
                let why = Some("only toolchains can be read in the home directory");
                self.restrict(Rule {
                    why,
                    ..Rule::new(home, Access::Deny, Kind::Entry, CLOSED_HOME)
                });
                self.links.extend_from_slice(&home.links);
            }
        }
        let distrusted = match clone_layout {
            Some(layout) => layout.hidden.as_slice(),
            None => &[],
        };
        let mut reopener = Reopener {
            files: self,
            distrusted,
        };
        reopener.open_repository();
        reopener.open_toolchains(&homes);
        for file in &git.needed_paths() {
            reopener.open(file, "git's settings");
        }
        for dir in paths_in(reopener.files.context, &["PATH"]) {
            reopener.open_programs(&dir);
        }
        Ok(())
    }

    /// A service's account may have `/` or `/usr/sbin` for its home.
    fn contains_system_dirs(&mut self, home: &Path) -> bool {
        let mut dirs = system(self.context.platform).minimal.iter();
        dirs.any(|dir| self.resolver.resolve(dir.as_ref()).path.is_within(home))
    }
}

/// Makes parts of a closed home directory readable again.
struct Reopener<'a, 'b> {
    files: &'a mut RulesBuilder<'b>,
    /// Besides the work tree and the writable places, the trees whose symlinks open nothing.
    distrusted: &'a [PathBuf],
}

impl Reopener<'_, '_> {
    fn open(&mut self, path: &Path, why: &'static str) {
        let at = self.files.resolver.resolve(path);
        self.open_resolved(at, why);
    }

    fn open_resolved(&mut self, at: Resolved, why: &'static str) {
        let files = &mut *self.files;
        if !matches!(at.found, Found::Directory | Found::File)
            || at
                .links
                .iter()
                .any(|link| self.distrusted.iter().any(|tree| link.is_within(tree)))
            || refuse_hostile_links(&files.rules, files.workspace.work_tree.as_deref(), &at)
                .is_err()
        {
            return;
        }
        let holds_home = files.homes.iter().any(|home| home.path.is_within(&at.path));
        if files.rules.region(&at.path).origin == CLOSED_HOME && !holds_home {
            files.rules.insert(Rule {
                why: Some(why),
                ..Rule::new(&at, Access::Read, Kind::Entry, TOOLCHAIN)
            });
        }
        files.links.extend(at.links);
    }

    fn open_repository(&mut self) {
        let Some(work_tree) = &self.files.workspace.work_tree else {
            return;
        };
        let why = "it is the workspace's repository";
        self.open(work_tree, why);
        if let Some(repository) = Repository::at(work_tree).filter(Repository::links_back) {
            self.open(&repository.common_dir, why);
        }
    }

    fn open_toolchains(&mut self, homes: &[Resolved]) {
        let moved = relocations(self.files.context);
        for row in TOOLCHAINS {
            for name in row.names {
                for home in homes {
                    let at = self.files.resolver.resolve_in(home, name.as_ref());
                    self.open_resolved(at, row.why);
                }
                for (from, to) in &moved {
                    if let Some(rest) = beneath(name, from) {
                        self.open(&to.join(rest), row.why);
                    }
                }
            }
        }
        for path in paths_in(self.files.context, TOOLCHAIN_VARIABLES) {
            self.open(&path, "a variable names it as a part of a toolchain");
        }
    }

    /// Opens a directory of the `PATH`, and what its programs are likely to need.
    fn open_programs(&mut self, dir: &Path) {
        let why = "it holds programs on the PATH";
        let at = self.files.resolver.resolve(dir);
        let is_in_home = |home: &Resolved| at.path.is_within(&home.path) && at.path != home.path;
        if at.found != Found::Directory || !self.files.homes.iter().any(is_in_home) {
            // The way there may still lead through the home directory.
            self.open_resolved(at, why);
            return;
        }
        self.open_resolved(at.clone(), why);
        self.open_installation(&at, why);
        let Ok(listing) = self.files.resolver.list(&at.path) else {
            return;
        };
        // A directory of scripts may be a project too.
        for (name, kind) in listing.iter() {
            if kind.is_file()
                && matches(".env*", name)
                && self.files.rules.region(&at.path).origin == TOOLCHAIN
            {
                let why = "it sets variables that hold secrets";
                self.files.guard(
                    &at.path.join(name),
                    Access::Deny,
                    Kind::Credential,
                    &CLOSED_HOME,
                    why,
                );
            }
        }
        for (name, _) in listing.iter().filter(|(_, kind)| kind.is_symlink()) {
            let program = self.files.resolver.resolve_in(&at, name.as_ref());
            if fs::metadata(&program.path)
                .is_ok_and(|found| found.is_file() && found.mode() & 0o100 != 0)
            {
                let path = program.path.parent().unwrap_or(&program.path).to_owned();
                self.open_installation(
                    &Resolved {
                        path,
                        found: Found::Directory,
                        links: program.links.clone(),
                    },
                    why,
                );
                self.open_resolved(program, why);
            }
        }
    }

    /// Opens the libraries beside a `bin` directory, or the whole installation that holds it.
    fn open_installation(&mut self, bin: &Resolved, why: &'static str) {
        if !bin.path.ends_with("bin") {
            return;
        }
        let prefix = self.files.resolver.resolve_in(bin, "..".as_ref());
        let is_home = self.files.homes.iter().any(|home| home.path == prefix.path);
        let mut has = |name: &str| {
            self.files.resolver.resolve_in(&prefix, name.as_ref()).found != Found::Absent
        };
        // A project's `lib` is its source code, and the home directory's may be anything.
        if is_home || has(".git") {
            return;
        }
        // `~/.local/share` holds every application's data.
        let is_shared = prefix.path.ends_with(".local");
        if !is_shared && INSTALLATION_MARKS.iter().any(|mark| has(mark)) {
            self.open_resolved(prefix, why);
            return;
        }
        for name in BESIDE_BIN
            .iter()
            .filter(|name| !(is_shared && **name == "share"))
        {
            let at = self.files.resolver.resolve_in(&prefix, name.as_ref());
            self.open_resolved(at, why);
        }
    }
}

impl Policy {
    /// Closes the toolchains again, for a sandbox that could not hide the secrets inside them.
    pub(super) fn close_toolchains(&mut self) {
        let opened = self
            .rules
            .iter()
            .filter(|rule| rule.origin == TOOLCHAIN || rule.origin == AGENT_DIRECTORIES);
        let opened: Vec<_> = opened
            .filter(|rule| rule.access == Access::Read)
            .map(|rule| rule.path.clone())
            .collect();
        for path in opened {
            self.rules.remove(&path);
        }
    }
}
