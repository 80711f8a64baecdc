//! Hides the places that hold secrets.

use std::ffi::OsStr;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use ringfence_base::paths::{Found, Normalised, Resolved, read_regular};

use super::builder::RulesBuilder;
use super::locations::{beneath, paths_in, relocations};
use super::restrict::shows_host;
use crate::Platform;
use crate::assignments::{Syntax, holds_secret};
use crate::builtin::credentials::{
    AGENT_DATA, AGENT_PROGRAMS, AGENT_SKILLS, SECRET_PATH_VARIABLES, SYSTEM_CREDENTIALS,
};
use crate::builtin::home::{HARMLESS, SETTINGS};
use crate::builtin::system;
use crate::git::GlobalGitConfig;
use crate::rules::{Access, Kind, Rule};
use crate::stores::{
    AGENT_DIRECTORIES, BY_DIRECTORY, CREDENTIAL_STORES, OWNER_ONLY, Store, Table, is_among,
    is_owner_only, original_of, position, split,
};

/// A larger owner-only settings file is not searched for secrets, and so is hidden.
const MAX_SETTINGS_BYTES: u64 = 1 << 20;

/// Whose policy is being made.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Audience {
    Command,
    /// A command in a review or a task, which has no use for the user's skills.
    Clone,
    /// A harness, which follows the links in its own directory.
    Harness,
}

impl RulesBuilder<'_> {
    pub fn hide_credentials(&mut self, audience: Audience) {
        self.hide_stores_of_home(audience);
        self.hide_stores_named_by_variables(audience);
        self.hide_platform_stores();
    }

    /// Hides the stores that the tables name, wherever a variable or a backup has moved them.
    fn hide_stores_of_home(&mut self, audience: Audience) {
        let mut moved = relocations(self.context);
        for (from, to) in &moved {
            let (dir, name) = split(from);
            let mut stores = BY_DIRECTORY.get(dir).into_iter().flatten();
            if let Some(store) = stores.find(|store| store.covers(name.as_ref())) {
                let at = self.resolver.resolve(to);
                self.hide_store(at, store, audience);
            }
        }
        let homes = self.homes.clone();
        for home in &homes {
            moved.extend(self.backups_in(home));
        }
        for (dir, stores) in BY_DIRECTORY.iter() {
            let mut places: Vec<_> = homes
                .iter()
                .map(|home| self.resolver.resolve_in(home, dir.as_ref()))
                .collect();
            for (from, to) in &moved {
                if let Some(rest) = beneath(dir, from) {
                    let at = self.resolver.resolve(&to.join(rest));
                    if places.iter().all(|place| place.path != at.path) {
                        places.push(at);
                    }
                }
            }
            for at in places {
                self.hide_stores_in(&at, dir, stores, audience);
            }
        }
    }

    fn hide_stores_named_by_variables(&mut self, audience: Audience) {
        for row in SECRET_PATH_VARIABLES {
            for path in paths_in(self.context, row.names) {
                let at = self.resolver.resolve(&path);
                self.hide_store(at, &Store::new("", Table::Other, row.why), audience);
            }
        }
    }

    fn hide_platform_stores(&mut self) {
        for row in system(self.context.platform).credentials {
            for home in self.homes.clone() {
                for name in row.names {
                    let path = home.path.join(name);
                    self.guard(
                        &path,
                        Access::Deny,
                        Kind::Credential,
                        &CREDENTIAL_STORES,
                        row.why,
                    );
                }
            }
        }
        for row in SYSTEM_CREDENTIALS {
            for path in row.names.iter().map(Path::new) {
                // What this user cannot read needs no rule.
                if rustix::fs::access(path, rustix::fs::Access::READ_OK).is_ok() {
                    self.guard(
                        path,
                        Access::Deny,
                        Kind::SystemCredential,
                        &CREDENTIAL_STORES,
                        row.why,
                    );
                }
            }
        }
    }

    /// The backups of whole directories that hold stores, such as `.config.old`, each with its original's name.
    fn backups_in(&mut self, home: &Resolved) -> Vec<(&'static str, PathBuf)> {
        let Ok(listing) = self.resolver.list(&home.path) else {
            return Vec::new();
        };
        let mut backups = Vec::new();
        for (name, _) in listing.iter().filter(|(_, kind)| !kind.is_file()) {
            backups.extend(original_of(name).map(|original| (original, home.path.join(name))));
        }
        backups
    }

    /// `dir` is one place of what the tables call `usual`.
    fn hide_stores_in(
        &mut self,
        dir: &Resolved,
        usual: &str,
        stores: &'static [Store],
        audience: Audience,
    ) {
        // Seatbelt knows only the rules that it is given, and the gate stops a move only for a rule beneath it.
        let needs_every_rule =
            self.context.platform == Platform::MacOs || self.is_in_writable_tree(&dir.path);
        let is_new_entry =
            |parent: &Path| dir.found == Found::Absent && self.rules.stores.has_directory(parent);
        // If the directory appears later, it is a new entry of a directory in which Landlock grants
        // only the entries that existed at launch.
        let is_covered = dir.path.upward().nth(1).is_some_and(is_new_entry);
        self.rules.stores.add_directory(dir.path.clone(), stores);
        if is_covered && !needs_every_rule {
            return;
        }
        let listing = if dir.found == Found::Directory {
            self.resolver.list(&dir.path).ok()
        } else {
            None
        };
        for (name, _) in listing.iter().flat_map(|listing| listing.iter()) {
            if let Some(index) = position(stores, name) {
                let at = self.resolver.resolve_in(dir, name.as_ref());
                self.hide_store(at, &stores[index], audience);
            }
        }
        // A package cache that lies over `.cargo` leaves out the names that have rules.
        let needs_every_rule = needs_every_rule || listing.is_none() || usual == ".cargo";
        for store in stores {
            // A pattern's usual match is the name without its stars.
            let stem = store.pattern.trim_end_matches('*');
            let name = if stem.contains('*') {
                store.pattern
            } else {
                stem
            };
            let at = self.resolver.resolve_in(dir, name.as_ref());
            let path = at.path.clone();
            if listing.is_none() || at.found == Found::Absent {
                self.hide_store(at, store, audience);
            }
            // One denial in the directory makes Landlock withhold all of its new entries.
            let is_denied = self
                .rules
                .at(&path)
                .is_some_and(|rule| rule.access == Access::Deny);
            if is_denied && path.upward().nth(1) == Some(&dir.path) && !needs_every_rule {
                break;
            }
        }
    }

    fn hide_store(&mut self, at: Resolved, store: &Store, audience: Audience) {
        // A history is often pointed at `/dev/null`, and an agent may be told to keep its files in the home itself.
        let holds_home = at.found == Found::Directory
            && self.homes.iter().any(|home| home.path.is_within(&at.path));
        if holds_home || self.rules.region(&at.path).kind == Kind::Device {
            return;
        }
        let is_exact = store.table == Table::Credentials
            || self.context.platform == Platform::MacOs
            || !self.is_in_writable_tree(&at.path);
        let kind = if is_exact {
            Kind::Credential
        } else if at.found == Found::Absent {
            return;
        } else {
            Kind::SnapshotSecret
        };
        if store.table != Table::Agents || at.found != Found::Directory {
            self.guard_resolved(at, Access::Deny, kind, &store.origin(), store.why);
            return;
        }
        self.guard_resolved(at.clone(), Access::Deny, kind, &store.origin(), store.why);
        if self.rules.region(&at.path).access == Access::Deny {
            self.adjust_agent_directory(&at, store, audience);
        }
    }

    /// Landlock cannot hide a path inside a writable tree. Only sending every read through the gate
    /// would keep a denial there exact.
    fn is_in_writable_tree(&self, path: &Path) -> bool {
        let mut rules = path.upward().filter_map(|dir| self.rules.at(dir));
        rules.any(|rule| rule.access == Access::Write || rule.kind == Kind::Private)
    }

    /// Whether `path` lies in a writable workspace, such as a repository of dot files, that holds no home directory.
    pub fn is_in_writable_workspace(&self, path: &Path) -> bool {
        let workspace = &self.workspace.root;
        path.is_within(workspace)
            && self.rules.region(workspace).access == Access::Write
            && !self.homes.iter().any(|home| home.path.is_within(workspace))
    }

    /// Reopens what commands need of an agent's directory, and hides the data that it links to elsewhere.
    fn adjust_agent_directory(&mut self, dir: &Resolved, store: &Store, audience: Audience) {
        let Ok(listing) = self.resolver.list(&dir.path) else {
            return;
        };
        for (name, kind) in listing.iter() {
            if audience != Audience::Harness && kind.is_symlink() && is_among(AGENT_DATA, name) {
                let at = self.resolver.resolve_in(dir, name.as_ref());
                self.hide_store(
                    at,
                    &Store::new(store.pattern, Table::Other, store.why),
                    audience,
                );
            }
        }
        // Git would take the files beside a reopened directory for deleted.
        if self.is_in_writable_workspace(&dir.path) {
            return;
        }
        let skills = if audience == Audience::Clone {
            &[]
        } else {
            AGENT_SKILLS
        };
        // Some agents keep worktrees there, and the workspace may be only a part of one.
        let work_tree = self
            .workspace
            .work_tree
            .as_deref()
            .filter(|tree| tree.is_within(&dir.path) && *tree != dir.path);
        for name in AGENT_PROGRAMS
            .iter()
            .chain(skills)
            .map(Path::new)
            .chain(work_tree)
        {
            let at = self.resolver.resolve_in(dir, name);
            if at.found != Found::Directory {
                continue;
            }
            let region = self.rules.region(&at.path);
            if at.links.len() == dir.links.len()
                && region.path == dir.path
                && region.is_reopenable()
            {
                let rule = Rule::new(&at, Access::Read, Kind::Entry, AGENT_DIRECTORIES);
                self.rules.insert(rule.because("commands need it"));
            }
            self.links.extend(at.links);
        }
    }

    /// Hides the dot files directly in the home directory that the user keeps from other users.
    pub fn hide_owner_only(&mut self, git: &GlobalGitConfig) {
        for home in self.homes.clone() {
            self.rules.stores.add_home(&home.path);
            let Ok(listing) = self.resolver.list(&home.path) else {
                continue;
            };
            for (name, kind) in listing.iter() {
                if OWNER_ONLY.covers(name) && !kind.is_dir() && !is_among(HARMLESS, name) {
                    let at = self.resolver.resolve_in(&home, name.as_ref());
                    if at.found == Found::File && self.is_owner_only_secret(name, &at.path, git) {
                        self.hide_store(at, &OWNER_ONLY, Audience::Command);
                    }
                }
            }
        }
    }

    /// Whether the dot file `name`, which leads to `path`, is to be hidden for being owner-only.
    fn is_owner_only_secret(&mut self, name: &OsStr, path: &Path, git: &GlobalGitConfig) -> bool {
        let region = self.rules.region(path);
        if region.access == Access::Deny || !shows_host(region) || self.rules.stores.is_exempt(path)
        {
            return false;
        }
        if !fs::metadata(path).is_ok_and(|found| found.is_file() && is_owner_only(found.mode())) {
            return false;
        }
        // Git fails if it is refused a file that its configuration names.
        if git
            .needed_paths()
            .iter()
            .any(|file| self.resolver.resolve(file).path == path)
        {
            self.rules.stores.exempt(path.into());
            return false;
        }
        // In a work tree that was checked out with umask 077, every file is owner-only.
        let is_private =
            |dir: &Path| fs::metadata(dir).is_ok_and(|found| is_owner_only(found.mode()));
        if self.is_in_writable_workspace(path) && is_private(&self.workspace.root) {
            return false;
        }
        let is_harmless =
            |text: Vec<u8>| !holds_secret(&String::from_utf8_lossy(&text), Syntax::Script);
        !(is_among(SETTINGS, name) && read_regular(path, MAX_SETTINGS_BYTES).is_ok_and(is_harmless))
    }
}
