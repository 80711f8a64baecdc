//! Decides whether the caller may do something to a resolved path. Every gated call on a file comes through
//! [`Request::decide`].

use std::path::Path;

use ringfence_policy::denials::{Operation, Remedy};
use ringfence_policy::{Access, Kind, Rule};
use rustix::fs::FileType;
use rustix::io::Errno;

use super::git::{REPLACE_WHOLE, Vetted};
use super::resolve::Target;
use super::{Request, Result};

/// What a call does to one path. A rename is a `MoveOut` of one path and a `MoveIn` of another.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Action<'a> {
    Read,
    /// Change the contents.
    Write,
    /// Give it a second name, through which it could be changed.
    Alias,
    SetMode(u32),
    SetXattr,
    /// Change the times or the owner.
    Touch,
    Create(FileType),
    Symlink(&'a [u8]),
    Remove,
    MoveOut,
    MoveIn(FileType),
}

impl Action<'_> {
    pub fn adds_entry(self) -> bool {
        matches!(self, Self::Create(_) | Self::Symlink(_) | Self::MoveIn(_))
    }

    pub fn removes_entry(self) -> bool {
        matches!(self, Self::Remove | Self::MoveOut)
    }

    pub fn changes_directory(self) -> bool {
        self.adds_entry() || self.removes_entry()
    }

    /// Whether it changes what the paths *beneath* `target` lead to.
    pub fn redirects(self, target: &Target) -> bool {
        match self {
            Self::Symlink(_) | Self::MoveIn(FileType::Symlink | FileType::Directory) => true,
            Self::MoveOut => target.is(FileType::Directory),
            _ => false,
        }
    }
}

/// The condition under which an action is allowed.
#[derive(Clone, Copy)]
pub enum Permit {
    /// No condition.
    Plain,
    /// It creates a name in a directory that is shared with the host, and must not replace anything.
    NewName,
    /// Only content that passes this check may land there.
    Vet(Vetted),
}

impl Request<'_> {
    /// A refusal is recorded as a denial before it is returned.
    pub fn decide(&self, action: Action<'_>, target: &Target) -> Result<Permit> {
        let gate = self.gate;
        let path = target.path.as_path();
        let policy = self.policy();
        let rules = &policy.rules;
        let refuse = |rule| Err(self.refuse(action, path, rule));

        // No rule is about a pipe, a memory file, or a standard stream that the command already has.
        if gate.anchors.is_anonymous(target) || gate.owned.is_stream(action, target) {
            return Ok(Permit::Plain);
        }
        // A glob is about names, so it covers a symlink of that name too.
        if let Some(rule) = target
            .links
            .iter()
            .find_map(|link| rules.matching_glob(link))
        {
            return refuse(rule);
        }
        if action == Action::Read
            && let Some(found) = target.found
            && found.kind == FileType::RegularFile
            && let Some(rule) = rules.owner_only(path, found.mode)
        {
            return refuse(rule);
        }

        let rule = rules.verdict(path);
        match rule.kind {
            Kind::Kernel if action == Action::Read && path == "/dev" => return Ok(Permit::Plain),
            Kind::Kernel if action == Action::Read => self.check_process_entry(path)?,
            Kind::Device if matches!(action, Action::Read | Action::Write) => {
                return Ok(Permit::Plain);
            }
            Kind::Device => return refuse(rule),
            _ => {}
        }
        // The host may have renamed a directory above a denied path.
        if rule.access != Access::Deny {
            for path in target.links.iter().chain([&target.path]) {
                if let Some(rule) = gate.deny_roots.denial(rules, path)? {
                    return refuse(rule);
                }
            }
        }
        let needed = if action == Action::Read {
            Access::Read
        } else {
            Access::Write
        };
        if rule.access < needed {
            return Err(self.ask_or_refuse(action, target, rule));
        }

        // Making or removing the very path that a rule names changes the directory around it.
        if action.changes_directory()
            && rule.path == path
            && rule.kind != Kind::Repository
            && self.grant_for(target).is_none()
        {
            let around = rules.around(path);
            if around.access != Access::Write || around.kind == Kind::Private {
                return refuse(around);
            }
        }
        // Moving a directory, or putting a symlink in its place, would take a path beneath it out of its rule.
        if action.redirects(target)
            && let Some(anchored) = rules.anchored_in(path)
        {
            return refuse(anchored);
        }
        if rule.kind == Kind::Private {
            if gate.config.emulates_namespaces {
                return self.check_ownership(action, target, rule);
            }
            return Ok(Permit::Plain);
        }
        self.check_special_file(action, target, rule)?;
        if action == Action::Read || gate.policy.full_access {
            return Ok(Permit::Plain);
        }
        let permit = self.guard_git(action, target, rule)?;
        self.guard_names(action, target)?;
        Ok(permit)
    }

    /// Like [`Self::decide`], for an action that brings no content which the git guard could check.
    pub fn decide_without_content(&self, action: Action<'_>, target: &Target) -> Result<Permit> {
        match self.decide(action, target)? {
            Permit::Vet(_) => Err(self.refuse_git(action, &target.path, REPLACE_WHOLE)),
            permit => Ok(permit),
        }
    }

    /// A rule grants the files of a tree, not the devices, processes or servers behind them.
    fn check_special_file(&self, action: Action<'_>, target: &Target, rule: &Rule) -> Result<()> {
        let (Some(found), Action::Read | Action::Write) = (target.found, action) else {
            return Ok(());
        };
        let is_named = rule.path == target.path;
        match found.kind {
            FileType::CharacterDevice | FileType::BlockDevice => {
                Err(self.refuse_endpoint(Operation::Open, "devices", &target.path, Remedy::Device))
            }
            FileType::Fifo if !is_named && !self.gate.owned.has(found.inode) => {
                let flag = if action == Action::Read && rule.access == Access::Read {
                    Remedy::Read
                } else {
                    Remedy::Write
                };
                Err(self.refuse_endpoint(Operation::Open, "the host's FIFOs", &target.path, flag))
            }
            // A second mount of procfs would get around the checks on `/proc`.
            _ if self
                .gate
                .anchors
                .is_other_procfs(&target.fd, &target.path, found)? =>
            {
                Err(Errno::ACCESS.into())
            }
            _ => Ok(()),
        }
    }

    /// Whether a file may pass from one place to another without being copied. Where it may not, the
    /// answer is `EXDEV`, on which `mv` and git copy it, and each step of the copy is judged in turn.
    pub fn check_movable(&self, from: &Target, to: &Target) -> Result<()> {
        let policy = self.policy();
        let rules = &policy.rules;
        let private = |path: &Path| {
            let rule = rules.region(path);
            if rule.kind == Kind::Private {
                Some(&rule.path)
            } else {
                None
            }
        };
        // Files in the directory could stop matching a deny glob.
        let carries_matches =
            from.is(FileType::Directory) && !rules.globs_agree(&from.path, &to.path);
        if private(&from.path) != private(&to.path) || carries_matches {
            Err(Errno::XDEV.into())
        } else {
            Ok(())
        }
    }

    /// Whether Landlock leaves the command the right to write there itself.
    pub fn is_ungated(&self, target: &Target) -> bool {
        self.gate
            .ungated_trees
            .iter()
            .any(|tree| target.path.starts_with(tree))
            || self.gate.anchors.is_anonymous(target)
            || self.gate.policy.rules.region(&target.path).kind == Kind::Device
    }
}
