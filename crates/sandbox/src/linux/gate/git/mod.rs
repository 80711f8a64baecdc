//! Lets git work in a writable tree while nothing is left there that the host's git would run.
//!
//! One invariant carries it: *every directory that git would take for a git directory holds only
//! vetted files*. Such a directory is guarded from the moment that it is named `.git` or gains the
//! last of git's markers, and at that moment its contents are vetted.

mod commit;
mod config;
mod known;
mod links;
mod search;
mod site;

use std::ffi::OsStr;
use std::path::Path;

use ringfence_policy::{Kind, Policy, Rule, git};
use rustix::fs::{CWD, FileType};
use rustix::io::Errno;

pub use self::commit::STAGING_DESCRIPTORS;
use self::known::HostConfig;
use self::search::{Depth, GENERATED, Repositories};
use self::site::{GitDirs, MARKERS, is_git_dir, survey};
use super::decide::{Act, Permit};
use super::resolve::{DIRECTORY, Found, Target, open_plain};
use super::{Request, Result};

const RUNS_ON_HOST: &str = "git runs hooks on the host";
pub const REPLACE_WHOLE: &str = "git obeys this file, so it can only be replaced whole";
const TRUSTED: &str = "git runs it as a hook or reads it as configuration";
const LEGACY_REMOTE: &str = "git takes a remote's address and refspecs from this file";
const UNKNOWN: &str = "git's configuration exceeds 1,024 files or 4 MiB in one, so the guard cannot tell what git runs";
const MUST_STAY_READABLE: &str = "the guard has to be able to read it";

#[derive(Default)]
pub struct Guard {
    sites: site::Sites,
    ledger: commit::Ledger,
    records: config::Records,
    known: known::Known,
}

/// A file that git obeys, and so can be written only with content that passes a check.
#[derive(Clone, Copy)]
pub enum Vetted {
    Config,
    /// A `.git` file.
    Pointer,
    CommonDir,
    Instructions(git::Vet),
    Attributes,
    Alternates,
    /// `MERGE_RR`, the conflicted files whose resolutions rerere is to record.
    Conflicts,
}

#[derive(Clone, Copy)]
enum Role {
    File(Vetted),
    HookDirectory,
    Hook,
    /// A file in `remotes` or `branches`.
    LegacyRemote,
}

/// In lower case, as a case-insensitive file system would compare it.
fn folded(name: &OsStr) -> String {
    name.to_string_lossy().to_ascii_lowercase()
}

fn role_by_name(name: &str, host: &HostConfig) -> Option<Role> {
    match name {
        ".git" => Some(Role::File(Vetted::Pointer)),
        "commondir" => Some(Role::File(Vetted::CommonDir)),
        ".gitattributes" if !host.drivers.is_empty() => Some(Role::File(Vetted::Attributes)),
        _ => None,
    }
}

/// The role of `path`, which is relative to a git directory.
fn role_within(path: &Path, host: &HostConfig) -> Option<Role> {
    let has_drivers = !host.drivers.is_empty();
    let names: Vec<String> = path.iter().take(3).map(folded).collect();
    match names.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        ["config" | "config.worktree"] => Some(Role::File(Vetted::Config)),
        ["hooks"] => Some(Role::HookDirectory),
        ["hooks", name] if name.ends_with(".sample") => None,
        ["hooks", ..] => Some(Role::Hook),
        ["remotes" | "branches", _] => Some(Role::LegacyRemote),
        ["objects", "info", "alternates"] => Some(Role::File(Vetted::Alternates)),
        ["merge_rr"] => Some(Role::File(Vetted::Conflicts)),
        ["info", "attributes"] if has_drivers => Some(Role::File(Vetted::Attributes)),
        [dir, file] => {
            git::vet_instructions(dir, file).map(|vet| Role::File(Vetted::Instructions(vet)))
        }
        _ => None,
    }
}

/// How far the search for repositories must have got before this change.
fn depth_for(act: Act<'_>, target: &Target, name: &OsStr) -> Depth {
    let is_on_file = match act {
        Act::Create(kind) | Act::MoveIn(kind) => kind == FileType::RegularFile,
        _ => target.is(FileType::RegularFile),
    };
    let mut telling = MARKERS.iter().chain(&GENERATED).chain(&[
        ".git",
        ".gitattributes",
        ".gitmodules",
        "config",
    ]);
    let is_telling =
        git::is_hook_name(name) || telling.any(|known| name.eq_ignore_ascii_case(known));
    if is_on_file && !is_telling {
        Depth::Top
    } else {
        Depth::Whole
    }
}

/// For `explain`: why `path`, which its rule makes writable, cannot simply be written.
pub fn guard_on(policy: &Policy, path: &Path) -> Option<&'static str> {
    let root = policy.rules.root_of(policy.rules.region(path));
    let host = HostConfig::read(
        policy,
        &Repositories::find(policy, Depth::Whole),
        Depth::Whole,
        None,
    );
    let mut site = GitDirs::default();
    for dir in path
        .ancestors()
        .skip(1)
        .take_while(|dir| dir.starts_with(&root.path))
    {
        if let Ok(handle) = open_plain(CWD, dir, DIRECTORY, 0)
            && let Ok(own) = survey(policy, &host.surroundings, &handle, dir, root)
        {
            site.add(own);
        }
    }
    guard_within(&site, &host, root, path)
}

fn guard_within(
    site: &GitDirs,
    host: &HostConfig,
    root: &Rule,
    path: &Path,
) -> Option<&'static str> {
    if site.is_unknown {
        return Some(UNKNOWN);
    }
    if site
        .trusted
        .iter()
        .chain(host.trusted_below(&root.path))
        .any(|file| path.starts_with(file))
    {
        return Some(TRUSTED);
    }
    let within = site
        .git_dirs
        .iter()
        .find_map(|git_dir| role_within(path.strip_prefix(git_dir).ok()?, host));
    match within.or_else(|| {
        role_by_name(&folded(path.file_name()?), host)
            .filter(|_| path != root.path && !path.is_dir())
    })? {
        Role::File(_) => Some("git obeys this file, so each change to it is judged"),
        Role::Hook | Role::HookDirectory => Some(RUNS_ON_HOST),
        Role::LegacyRemote => Some(LEGACY_REMOTE),
    }
}

impl Request<'_> {
    fn is_workspaces_git_dir(&self, dir: &Path) -> bool {
        site::own_repository(&self.gate.policy)
            .is_some_and(|own| own.git_dir == dir || own.common_dir == dir)
    }

    /// Whether the guard lets any content into the file that `target` names. It records no denial.
    pub(super) fn is_nothing_to_git(&self, target: &Target) -> bool {
        let (rules, host) = (&self.gate.policy.rules, self.host_config());
        let root = rules.root_of(rules.region(&target.path));
        let site = self.site(
            &host,
            &target.fd,
            target.path.parent().unwrap_or(&target.path),
            root,
        );
        site.is_ok_and(|site| guard_within(&site, &host, root, &target.path).is_none())
    }

    pub(super) fn guard_git(&self, act: Act<'_>, target: &Target, rule: &Rule) -> Result<Permit> {
        let policy = self.policy();
        let (root, path) = (policy.rules.root_of(rule), target.path.as_path());
        let (Some(parent), Some(name)) = (path.parent(), path.file_name()) else {
            return Ok(Permit::Plain);
        };
        let is_gone = target.found.is_some_and(|found| found.deleted);
        if act == Act::Touch || is_gone || (root.path == path && root.kind != Kind::Repository) {
            return Ok(Permit::Plain);
        }
        let reopened = match &target.name {
            Some(_) if !target.is_dots() || target.found.is_none() => None,
            _ if target.is(FileType::Directory) => Some(
                open_plain(target.pin()?, c"..", DIRECTORY, 0)
                    .or_else(|_| open_plain(&target.fd, parent, DIRECTORY, 0))?,
            ),
            _ => Some(open_plain(&self.gate.anchors.root, parent, DIRECTORY, 0)?),
        };
        let dir = reopened.as_ref().unwrap_or(&target.fd);
        let may_be_hook = git::is_hook_name(name) && !act.removes_entry();
        if may_be_hook {
            self.gate.git.sites.clear();
        }
        let host = self.gate.git.known.config(
            &self.gate.policy,
            depth_for(act, target, name),
            may_be_hook,
        );
        let site = self.site(&host, dir, parent, root)?;
        let refuse = |why| Err(self.refuse_git(act, path, why));
        if site.is_unknown {
            return refuse(UNKNOWN);
        }

        let trusted = || site.trusted.iter().chain(host.trusted_below(&root.path));
        let is_trusted = trusted().any(|file| path.starts_with(file));
        let holds_trusted =
            || act.redirects(target) && trusted().any(|file| file.starts_with(path));
        if !act.removes_entry() && (is_trusted || holds_trusted()) {
            return refuse(TRUSTED);
        }
        if matches!(act, Act::Symlink(_) | Act::MoveIn(FileType::Symlink)) {
            self.check_symlink(path)
                .map_err(|why| self.refuse_git(act, path, &why))?;
        }
        let name = folded(name);
        let mut roles = site
            .git_dirs
            .iter()
            .filter_map(|git_dir| role_within(path.strip_prefix(git_dir).ok()?, &host));
        let role = roles.next().or_else(|| role_by_name(&name, &host));
        let is_marker = MARKERS
            .iter()
            .any(|marker| marker.eq_ignore_ascii_case(&name));
        if role.is_some() || is_marker || act.redirects(target) && !matches!(act, Act::Symlink(_)) {
            self.alone()?;
            self.gate.git.sites.disturb();
        }

        let in_git_dir = !site.git_dirs.is_empty();
        let is_part = in_git_dir || role.is_some();
        let is_dir = target.is(FileType::Directory);
        match act {
            // Copying shows the guard each file of the tree.
            Act::MoveIn(FileType::Directory)
                if is_part || is_marker && self.would_complete(dir, &name)? =>
            {
                return Err(Errno::XDEV.into());
            }
            Act::MoveOut
                if is_dir
                    && (in_git_dir
                        || name == "worktrees"
                        || Found::at(target.pin()?, c"commondir")
                            .is_ok_and(|found| found.is_some())) =>
            {
                return Err(Errno::XDEV.into());
            }
            // `git init` makes this link, and removes it again, to learn whether links work.
            Act::Symlink(b"testing")
                if role.is_none() && name.len() == 7 && name.starts_with('t') => {}
            Act::Symlink(_) | Act::MoveIn(FileType::Symlink)
                if is_part || is_marker && self.would_complete(dir, &name)? =>
            {
                return refuse("git on the host would read or write through the link");
            }
            Act::SetXattr
                if is_part
                    || is_dir
                        && is_git_dir(target.pin()?, &name).unwrap_or(true)
                        && target.existing()?.mode & 0o100 != 0 =>
            {
                return Err(Errno::OPNOTSUPP.into());
            }
            Act::SetMode(mode)
                if is_dir
                    && mode & 0o500 != 0o500
                    && (is_part || is_git_dir(target.pin()?, &name).unwrap_or(false)) =>
            {
                return refuse(MUST_STAY_READABLE);
            }
            _ => {}
        }
        if act.removes_entry() {
            let is_own_git_dir = root.kind == Kind::Repository && parent == root.path;
            let is_workspaces_own = root.kind == Kind::Repository
                && match role {
                    Some(Role::Hook) => path.starts_with(root.path.join("hooks")),
                    Some(Role::LegacyRemote) => parent.parent() == Some(&root.path),
                    Some(Role::File(Vetted::Conflicts)) | None => false,
                    Some(_) => path == root.path || is_own_git_dir,
                };
            if name == "config.worktree" && role.is_some() && self.is_workspaces_git_dir(parent) {
                // Removing it unsets every key.
                let current = commit::read(dir, target.entry())?;
                self.vet(target, Vetted::Config, Some(&current), b"")?;
            } else if is_workspaces_own {
                return refuse("it belongs to the workspace's own repository");
            }
            let is_config = matches!(role, Some(Role::File(Vetted::Config)));
            if (is_marker || is_config) && site.git_dirs.iter().any(|git_dir| git_dir == parent) {
                self.remember_configs(dir)?;
            }
            return Ok(Permit::Plain);
        }
        if is_marker && act.adds_entry() && role.is_none() && self.would_complete(dir, &name)? {
            if parent == root.path || parent == self.gate.policy.workspace {
                return refuse("git would take the whole directory for a bare repository");
            }
            self.adopt(dir, parent)?;
        }
        match (role, act) {
            (None, _)
            | (Some(Role::HookDirectory), Act::Create(FileType::Directory) | Act::SetMode(_)) => {
                Ok(Permit::Plain)
            }
            (Some(Role::Hook | Role::HookDirectory), _) => refuse(RUNS_ON_HOST),
            (Some(Role::LegacyRemote), _) => refuse(LEGACY_REMOTE),
            (Some(Role::File(Vetted::Pointer)), Act::Create(FileType::Directory)) => self
                .check_no_hooks_await(parent, path)
                .map(|()| Permit::Plain)
                .map_err(|why| self.refuse_git(act, path, &why)),
            (Some(_), Act::SetMode(mode)) if mode & 0o400 != 0 => Ok(Permit::Plain),
            (Some(_), Act::SetMode(_)) => refuse(MUST_STAY_READABLE),
            (Some(Role::File(Vetted::Config)), Act::Write) => {
                refuse("use `git config`, so that each key can be judged")
            }
            (
                Some(Role::File(vetted)),
                Act::Write
                | Act::Create(FileType::RegularFile)
                | Act::MoveIn(FileType::RegularFile),
            ) if target.name.is_some() => Ok(Permit::Vet(vetted)),
            (Some(_), _) => refuse(REPLACE_WHOLE),
        }
    }
}
