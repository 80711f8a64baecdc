//! Lets git work in a writable tree while nothing is left there that the host's git would run.
//!
//! One invariant carries it: *every directory that git would take for a git directory holds only
//! vetted files*. Such a directory is guarded from the moment that it is named `.git` or gains the
//! last of git's markers, and at that moment its contents are vetted.

mod commit;
mod site;

use std::ffi::OsStr;
use std::path::Path;

use ringfence_policy::{Kind, Policy, Rule, Rules, git};
use rustix::fs::{CWD, FileType};
use rustix::io::Errno;

pub use self::commit::STAGING_DESCRIPTORS;
use self::site::{MARKERS, is_git_dir, survey};
use super::decide::{Act, Permit};
use super::resolve::{DIRECTORY, Found, Target, open_plain};
use super::{Request, Result};

const RUNS_ON_HOST: &str = "git runs hooks on the host";
pub const REPLACE_WHOLE: &str = "git obeys this file, so it can only be replaced whole";
const TRUSTED: &str = "git runs it as a hook or reads it as configuration";
const MUST_STAY_READABLE: &str = "the guard has to be able to read it";

#[derive(Default)]
pub struct Guard {
    sites: site::Sites,
    ledger: commit::Ledger,
}

/// A file that git obeys, and so can be written only with content that passes a check.
#[derive(Clone, Copy)]
pub enum Vetted {
    Config,
    /// A `.git` file.
    Pointer,
    CommonDir,
    Instructions(git::Vet),
}

#[derive(Clone, Copy)]
enum Role {
    File(Vetted),
    HookDirectory,
    Hook,
}

/// In lower case, as a case-insensitive file system would compare it.
fn folded(name: &OsStr) -> String {
    name.to_string_lossy().to_ascii_lowercase()
}

fn role_by_name(name: &str) -> Option<Role> {
    match name {
        ".git" => Some(Role::File(Vetted::Pointer)),
        "commondir" => Some(Role::File(Vetted::CommonDir)),
        _ => None,
    }
}

/// The role of `path`, which is relative to a git directory.
fn role_within(path: &Path) -> Option<Role> {
    let names: Vec<String> = path.iter().take(3).map(folded).collect();
    match names.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        ["config" | "config.worktree"] => Some(Role::File(Vetted::Config)),
        ["hooks"] => Some(Role::HookDirectory),
        ["hooks", name] if name.ends_with(".sample") => None,
        ["hooks", ..] => Some(Role::Hook),
        [dir, file] => git::vet_instructions(dir, file).map(|vet| Role::File(Vetted::Instructions(vet))),
        _ => None,
    }
}

/// The writable root that `rule` belongs to. The guard looks no higher, which is also how a grant that
/// names a hook directory or a config file lifts it.
fn root_of<'a>(rules: &'a Rules, mut rule: &'a Rule) -> &'a Rule {
    while rule.kind == Kind::Remainder && rule.path.parent().is_some() {
        rule = rules.around(&rule.path);
    }
    rule
}

/// For `explain`: why `path`, which its rule makes writable, cannot simply be written.
pub fn guard_on(policy: &Policy, path: &Path) -> Option<&'static str> {
    let root = root_of(&policy.rules, policy.rules.region(path));
    let dirs = path.ancestors().skip(1).take_while(|dir| dir.starts_with(&root.path));
    let sites: Vec<_> = dirs
        .filter_map(|dir| survey(policy, &open_plain(CWD, dir, DIRECTORY, 0).ok()?, dir, root).ok())
        .collect();
    if sites.iter().flat_map(|site| &site.trusted).any(|file| path.starts_with(file)) {
        return Some(TRUSTED);
    }
    let within = sites
        .iter()
        .flat_map(|site| &site.git_dirs)
        .find_map(|git_dir| role_within(path.strip_prefix(git_dir).ok()?));
    match within.or_else(|| {
        role_by_name(&folded(path.file_name()?)).filter(|_| path != root.path && !path.is_dir())
    })? {
        Role::File(_) => Some("git obeys this file, so each change to it is judged"),
        Role::Hook | Role::HookDirectory => Some(RUNS_ON_HOST),
    }
}

impl Request<'_> {
    pub(super) fn guard_git(&self, act: Act<'_>, target: &Target, rule: &Rule) -> Result<Permit> {
        let policy = self.policy();
        let (root, path) = (root_of(&policy.rules, rule), target.path.as_path());
        let (Some(parent), Some(name)) = (path.parent(), path.file_name()) else { return Ok(Permit::Plain) };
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
        let site = self.site(dir, parent, root)?;
        let refuse = |why| Err(self.refuse_git(act, path, why));

        let is_trusted = site.trusted.iter().any(|file| path.starts_with(file));
        let holds_trusted =
            || act.redirects(target) && site.trusted.iter().any(|file| file.starts_with(path));
        if !act.removes_entry() && (is_trusted || holds_trusted()) {
            return refuse(TRUSTED);
        }
        let name = folded(name);
        let mut roles =
            site.git_dirs.iter().filter_map(|git_dir| role_within(path.strip_prefix(git_dir).ok()?));
        let role = roles.next().or_else(|| role_by_name(&name));
        let is_marker = MARKERS.iter().any(|marker| marker.eq_ignore_ascii_case(&name));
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
                        || Found::at(target.pin()?, c"commondir").is_ok_and(|found| found.is_some())) =>
            {
                return Err(Errno::XDEV.into());
            }
            // `git init` makes this link, and removes it again, to learn whether links work.
            Act::Symlink(b"testing") if role.is_none() && name.len() == 7 && name.starts_with('t') => {}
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
            let is_workspaces_own = root.kind == Kind::Repository
                && (path == root.path || parent == root.path || path.starts_with(root.path.join("hooks")));
            if is_workspaces_own && role.is_some() && name != "config.worktree" {
                return refuse("it belongs to the workspace's own repository");
            }
            if (is_marker || name == "config") && site.git_dirs.iter().any(|git_dir| git_dir == parent) {
                self.original_config(dir)?;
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
            (None, _) | (Some(Role::HookDirectory), Act::Create(FileType::Directory) | Act::SetMode(_)) => {
                Ok(Permit::Plain)
            }
            (Some(Role::Hook | Role::HookDirectory), _) => refuse(RUNS_ON_HOST),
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
                Act::Write | Act::Create(FileType::RegularFile) | Act::MoveIn(FileType::RegularFile),
            ) if target.name.is_some() => Ok(Permit::Vet(vetted)),
            (Some(_), _) => refuse(REPLACE_WHOLE),
        }
    }
}
