//! Keeps the host's git from using a remote that a command added, unless the user names it.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

use ringfence_base::text::escaped;

use super::checker::Checker;
use crate::git::addresses::is_plain_name;
use crate::git::config::Setting;

/// The keys that are set on a remote that a command adds. The first keeps `git fetch --all`,
/// `git remote update` and background maintenance away from it. The second tells later runs whose it is.
const MARKS: [&str; 2] = ["skipfetchall", ADDED];
pub(super) const ADDED: &str = "ringfence-added";

pub(super) fn is_about_remote(setting: &Setting) -> bool {
    setting.section == "remote" && setting.subsection.is_some()
}

/// The names of the remotes that have this key.
pub(super) fn remotes_with<'a>(
    settings: impl IntoIterator<Item = &'a Setting>,
    name: &str,
) -> BTreeSet<&'a [u8]> {
    settings
        .into_iter()
        .filter(|setting| setting.is("remote", name))
        .map(Setting::subject)
        .collect()
}

fn remote_names(settings: &[Setting]) -> BTreeSet<&[u8]> {
    settings
        .iter()
        .filter(|setting| is_about_remote(setting))
        .map(Setting::subject)
        .collect()
}

impl Checker<'_> {
    /// Any key makes a remote of its subsection, and git takes the name of one without an address for its address.
    pub fn check_remote(&self, setting: &Setting) -> Result<(), String> {
        let name = setting.subject();
        let why = if self.facts.is_per_worktree {
            "may be set only in the repository's main config"
        } else if self.user_remotes.contains(name) {
            return Ok(());
        } else if !is_plain_name(name) {
            "has a remote's name that git could take for an address; use letters, digits, `-`, `_` and `.`"
        } else if !self.facts.is_new && !self.remotes.contains(name) {
            "belongs to a remote that has no address"
        } else {
            return Ok(());
        };
        Err(why.to_owned())
    }

    /// The host's git must not come to use the remote unless the user names it.
    pub fn check_new_remote(&self, name: &[u8]) -> Result<(), String> {
        let is_in_use = self.names_in_use.contains(name)
            || self.names_in_use.contains(&name.to_ascii_lowercase()[..]);
        let why = if self.facts.is_new && !self.user_remotes.contains(name) {
            return Ok(());
        } else if is_in_use || (self.facts.has_legacy_remote)(name) {
            "belongs to an existing remote, or to a name that your settings use for one"
        } else if name == b"origin" || self.local_remotes.is_empty() {
            "would give git a default remote, which `origin` and a repository's only remote are"
        } else {
            return Ok(());
        };
        Err(why.to_owned())
    }

    /// The sections to append for the remotes that the change adds.
    pub fn missing_marks(&self, old: &[Setting], new: &[Setting]) -> Result<String, String> {
        let mut text = String::new();
        if self.facts.is_new {
            return Ok(text);
        }
        let existing = remote_names(old);
        let marked = MARKS.map(|mark| (mark, remotes_with(old, mark), remotes_with(new, mark)));
        let had_address = remotes_with(old, "url");
        for name in remote_names(new) {
            let shown = escaped(OsStr::from_bytes(&name[..name.len().min(200)]));
            if had_address.contains(name) && !self.remotes.contains(name) {
                return Err(format!(
                    "`remote.{shown}.url` can be removed only with the whole remote"
                ));
            }
            let is_added = !existing.contains(name) && !self.user_remotes.contains(name);
            let mut lines = String::new();
            for (mark, marked_before, marked_now) in &marked {
                if marked_now.contains(name) {
                    continue;
                }
                if marked_before.contains(name) {
                    return Err(format!(
                        "`remote.{shown}.{mark}` must stay on a remote that a command added"
                    ));
                }
                if is_added {
                    lines += &format!("\t{mark} = true\n");
                }
            }
            if !lines.is_empty() {
                text += &format!("[remote \"{}\"]\n{lines}", String::from_utf8_lossy(name));
            }
        }
        Ok(text)
    }
}
