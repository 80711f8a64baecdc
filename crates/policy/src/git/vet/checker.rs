//! Decides whether one setting may be added to a config file, or removed from it.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path};

use super::remotes::{ADDED, is_about_remote, remotes_with};
use super::{Edits, RepositoryFacts, Submodules};
use crate::git::addresses::{
    is_one_tag, is_plain_address, is_plain_name, is_ref, submodule_address, tracked_remote,
};
use crate::git::config::Setting;
use crate::git::keys::{self, Row, Values, When};
use crate::git::listed;

/// The setting's value as git reads a boolean. A key without a value is true.
fn boolean(setting: &Setting) -> Option<bool> {
    let Some(value) = &setting.value else {
        return Some(true);
    };
    match &value.to_ascii_lowercase()[..] {
        b"true" | b"yes" | b"on" | b"1" => Some(true),
        b"false" | b"no" | b"off" | b"0" | b"" => Some(false),
        _ => None,
    }
}

/// A setting's section, subsection and name.
type Key<'a> = (&'a str, &'a [u8], &'a str);

fn key(setting: &Setting) -> Key<'_> {
    (&setting.section, setting.subject(), &setting.name)
}

/// What is known about one change to a config file.
pub(super) struct Checker<'a> {
    pub facts: &'a RepositoryFacts<'a>,
    edits: &'a Edits,
    /// The user's settings from every file, and those that this run has removed.
    user_settings: HashMap<Key<'a>, Vec<&'a Setting>>,
    pub user_remotes: BTreeSet<&'a [u8]>,
    /// The names that the user's settings would take for a remote's, or for a group's.
    pub names_in_use: HashSet<&'a [u8]>,
    /// The remotes that have an address after the change.
    pub remotes: BTreeSet<&'a [u8]>,
    /// The user's remotes that have their address in this file.
    pub local_remotes: Vec<&'a Setting>,
}

impl<'a> Checker<'a> {
    pub fn new(
        facts: &'a RepositoryFacts<'a>,
        edits: &'a Edits,
        old: &'a [Setting],
        new: &'a [Setting],
    ) -> Self {
        let local = || old.iter().filter(|setting| !edits.added.contains(setting));
        let all = || local().chain(facts.other_settings).chain(&edits.removed);
        let mut user_settings: HashMap<_, Vec<_>> = HashMap::new();
        let mut names_in_use = HashSet::new();
        for setting in all() {
            user_settings.entry(key(setting)).or_default().push(setting);
            match (setting.section.as_str(), setting.name.as_str()) {
                ("remote", "pushdefault")
                | ("branch", "remote" | "pushremote")
                | ("extensions", "partialclone") => {
                    names_in_use.insert(setting.text());
                }
                ("remote", _) => _ = names_in_use.insert(setting.subject()),
                ("remotes", group) => {
                    names_in_use.extend(setting.text().split(u8::is_ascii_whitespace));
                    names_in_use.extend([group.as_bytes()]);
                }
                _ => {}
            }
        }
        let marked = remotes_with(old.iter().chain(facts.other_settings), ADDED);
        let user_remotes = &remotes_with(all(), "url") - &marked;
        let is_local = |setting: &&Setting| {
            setting.is("remote", "url") && user_remotes.contains(setting.subject())
        };
        Self {
            facts,
            edits,
            user_settings,
            names_in_use,
            remotes: remotes_with(new.iter().chain(facts.other_settings), "url"),
            local_remotes: local().filter(is_local).collect(),
            user_remotes,
        }
    }

    fn user_values(&self, key: Key<'a>) -> impl Iterator<Item = &'a Setting> {
        self.user_settings.get(&key).into_iter().flatten().copied()
    }

    /// The settings that may not be removed must also keep their order, since the last value wins.
    pub fn check_removals(&self, old: &'a [Setting], new: &'a [Setting]) -> Result<(), String> {
        let is_branch =
            |setting: &Setting| setting.section == "branch" && setting.subsection.is_some();
        let branches: HashSet<_> = new
            .iter()
            .filter(|setting| is_branch(setting))
            .map(Setting::subject)
            .collect();
        // `git branch -d` deletes the ref, and then its section.
        let is_deleted = |setting: &Setting| {
            is_branch(setting)
                && !branches.contains(setting.subject())
                && !(self.facts.has_branch)(setting.subject())
        };
        let fixed: HashSet<_> = old
            .iter()
            .filter(|setting| !self.may_remove(setting) && !is_deleted(setting))
            .collect();
        let pick = |all: &'a [Setting]| {
            all.iter()
                .filter(|setting| fixed.contains(setting))
                .collect::<Vec<_>>()
        };
        let (before, after) = (pick(old), pick(new));
        let same = before
            .iter()
            .zip(&after)
            .take_while(|(before, after)| before == after)
            .count();
        let mut changed = before.get(same).or(after.get(same)).copied();
        // Without a version, git ignores every extension.
        let is_version = |setting: &&Setting| setting.is("core", "repositoryformatversion");
        if !self.facts.is_new && !new.iter().any(|setting| is_version(&setting)) {
            changed = changed.or(old.iter().find(is_version));
        }
        let Some(setting) = changed else {
            return Ok(());
        };
        let why = if setting.is("remote", "url") || setting.is("remote", "pushurl") {
            "is the address of an existing remote"
        } else if keys::rows(setting).next().is_none() {
            "is not among the git settings that a command may change"
        } else {
            "is your setting, which a command may not change or remove"
        };
        Err(format!("`{}` {why}", setting.shown()))
    }

    fn may_remove(&self, setting: &'a Setting) -> bool {
        if self.edits.added.contains(setting) {
            return true;
        }
        keys::rows(setting)
            .filter(|row| row.when == When::Always)
            .any(|row| match row.values {
                // `git push -u` replaces both, whatever they were.
                Values::UsersRemote | Values::Upstream => true,
                values => self.accepts(values, setting),
            })
    }

    /// The error continues a sentence that starts with the key.
    pub fn check_addition(&self, setting: &'a Setting) -> Result<(), String> {
        let rows: Vec<_> = keys::rows(setting).collect();
        if rows.is_empty() {
            return Err(keys::why_refused(setting).to_owned());
        }
        if is_about_remote(setting) {
            self.check_remote(setting)?;
        }
        let applies = |row: &&Row| self.facts.is_new || row.when != When::NewRepository;
        let rows: Vec<_> = rows.into_iter().filter(applies).collect();
        if rows.is_empty() {
            return Err("may be set only when a repository is made".to_owned());
        }
        let Some(row) = rows.iter().find(|row| self.accepts(row.values, setting)) else {
            return Err(self.explain_refusal(&rows, setting));
        };
        match row.when {
            When::AddedRemote => self.check_new_remote(setting.subject()),
            _ if self.facts.is_new => Ok(()),
            When::UnlessSet => self.check_no_override(setting),
            When::Always if row.values == Values::Upstream => self.check_upstream(setting),
            When::Always | When::NewRepository => Ok(()),
        }
    }

    fn explain_refusal(&self, rows: &[&Row], setting: &Setting) -> String {
        if rows[0].values == Values::UsersRemote && self.remotes.contains(setting.text()) {
            return "may not name a remote that a command added; leave out `-u`, or use `--no-track`"
                .to_owned();
        }
        let allowed: Vec<_> = rows.iter().map(|row| row.values.describe()).collect();
        format!("may only be {}", allowed.join(", or "))
    }

    fn accepts(&self, values: Values, setting: &'a Setting) -> bool {
        let text = setting.text();
        let path = Path::new(OsStr::from_bytes(text));
        match values {
            Values::Text => true,
            Values::Boolean => boolean(setting).is_some(),
            Values::True => boolean(setting) == Some(true),
            Values::False => boolean(setting) == Some(false),
            Values::Integer => str::from_utf8(text).is_ok_and(|text| text.parse::<i32>().is_ok()),
            Values::Words(words) => listed(words, text),
            Values::BooleanOr(words) => boolean(setting).is_some() || listed(words, text),
            Values::Address => is_plain_address(text),
            Values::TrackingRefspec => tracked_remote(text).is_some_and(|remote| {
                // `git remote rename` renames the section before it rewrites the refspecs.
                let is_added =
                    |name| !self.names_in_use.contains(name) && !self.user_remotes.contains(name);
                remote == setting.subject() || is_added(remote) && is_added(setting.subject())
            }),
            Values::TagRefspec => is_one_tag(text),
            Values::UsersRemote if self.facts.is_new => text == b"." || is_plain_name(text),
            Values::UsersRemote => text == b"." || self.user_remotes.contains(text),
            Values::Upstream => is_ref(text),
            Values::SubmoduleAddress => {
                is_plain_address(text) && self.is_submodule_address(setting)
            }
            Values::SubmoduleGitDir => {
                path.starts_with(".git/modules")
                    && path
                        .components()
                        .all(|name| matches!(name, Component::Normal(_)))
            }
            Values::WorkTree => (self.facts.is_work_tree)(path),
        }
    }

    fn check_no_override(&self, setting: &'a Setting) -> Result<(), String> {
        let mut user_settings: Vec<_> = self.user_values(key(setting)).collect();
        if setting.is("branch", "pushremote") {
            user_settings.extend(self.user_values(("remote", b"", "pushdefault")));
        }
        let is_same = |other: &Setting| match boolean(setting) {
            Some(value) => boolean(other) == Some(value),
            None => other.value == setting.value,
        };
        match user_settings.into_iter().find(|other| !is_same(other)) {
            Some(other) => Err(format!(
                "would override your `{}`; use `git -c` for one command",
                other.shown()
            )),
            None => Ok(()),
        }
    }

    /// With `push.default = upstream`, a branch's upstream also decides which branch `git push` overwrites.
    pub fn check_upstream(&self, setting: &'a Setting) -> Result<(), String> {
        let mut modes = self.user_values(("push", b"", "default"));
        let pushes_there = modes.any(|mode| listed("upstream tracking", mode.text()));
        let has_same_name = setting.text().strip_prefix(b"refs/heads/") == Some(setting.subject());
        if pushes_there && !has_same_name && !self.edits.removed.contains(setting) {
            return Err(
                "would make `git push` write to a branch of another name, since your `push.default` is \
                        `upstream`; use `--no-track`, or `git branch --unset-upstream` before a rename"
                    .to_owned(),
            );
        }
        Ok(())
    }

    /// Whether the address agrees with the user's value and with `.gitmodules`. A new submodule has neither.
    fn is_submodule_address(&self, setting: &'a Setting) -> bool {
        if self
            .user_values(key(setting))
            .any(|user_settings| user_settings.value != setting.value)
        {
            return false;
        }
        let mut is_declared = false;
        for Submodules {
            work_tree,
            settings,
        } in self.facts.submodules
        {
            for declared in settings
                .iter()
                .filter(|declared| key(declared) == key(setting))
            {
                is_declared = true;
                let remotes = self.local_remotes.iter().map(|remote| remote.text());
                let mut bases = remotes.chain([work_tree.as_os_str().as_bytes()]);
                if bases.any(|base| submodule_address(base, declared.text()) == setting.text()) {
                    return true;
                }
            }
        }
        !is_declared
    }
}
