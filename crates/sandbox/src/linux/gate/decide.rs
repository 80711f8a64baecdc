//! The one decision function.

use std::path::Path;

use ringfence_policy::{Access, Kind, Rule};
use rustix::fs::FileType;
use rustix::io::Errno;

use super::git::Vetted;
use super::resolve::Target;
use super::{Request, Result};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Act<'a> {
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

impl Act<'_> {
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

#[derive(Clone, Copy)]
pub enum Permit {
    Plain,
    /// A new name in a directory that is shared with the host. It must not replace anything.
    Claim,
    /// Only content that passes this check may land there.
    Vet(Vetted),
}

impl Request<'_> {
    pub(super) fn decide(&self, act: Act<'_>, target: &Target) -> Result<Permit> {
        let (gate, path) = (self.gate, target.path.as_path());
        let policy = self.policy();
        let rules = &policy.rules;
        let refuse = |rule| Err(self.refuse(act, path, rule));
        if gate.anchors.is_anonymous(target) || gate.owned.is_stream(act, target) {
            return Ok(Permit::Plain);
        }
        // A glob is about names, so it covers a link of that name too.
        if let Some(rule) = target
            .links
            .iter()
            .find_map(|link| rules.matching_glob(link))
        {
            return refuse(rule);
        }
        let read = target
            .found
            .filter(|found| act == Act::Read && found.kind == FileType::RegularFile);
        if let Some(rule) = read.and_then(|found| rules.owner_only(path, found.mode)) {
            return refuse(rule);
        }
        let rule = rules.verdict(path);
        match rule.kind {
            Kind::Kernel if act == Act::Read && path == "/dev" => return Ok(Permit::Plain),
            Kind::Kernel if act == Act::Read => self.check_process_entry(path)?,
            Kind::Device if matches!(act, Act::Read | Act::Write) => return Ok(Permit::Plain),
            Kind::Device => return refuse(rule),
            _ => {}
        }
        if rule.access != Access::Deny {
            for path in target.links.iter().chain([&target.path]) {
                if let Some(rule) = gate.bases.denial(rules, path)? {
                    return refuse(rule);
                }
            }
        }
        if rule.access
            < if act == Act::Read {
                Access::Read
            } else {
                Access::Write
            }
        {
            return Err(self.pause_or_refuse(act, target, rule));
        }
        if act.changes_directory()
            && rule.path == path
            && rule.kind != Kind::Repository
            && self.grant_for(target).is_none()
        {
            let around = rules.around(path);
            if around.access != Access::Write || around.kind == Kind::Private {
                return refuse(around);
            }
        }
        if let Some(anchored) = act
            .redirects(target)
            .then(|| rules.anchored_in(path))
            .flatten()
        {
            return refuse(anchored);
        }
        if rule.kind == Kind::Private {
            return if gate.duties.isolation {
                self.check_ownership(act, target, rule)
            } else {
                Ok(Permit::Plain)
            };
        }
        self.check_special_file(act, target, rule)?;
        if act == Act::Read || gate.policy.full_access {
            return Ok(Permit::Plain);
        }
        let permit = self.guard_git(act, target, rule)?;
        self.guard_names(act, target)?;
        Ok(permit)
    }

    /// A rule grants the files of a tree, not the devices, processes or servers behind them.
    fn check_special_file(&self, act: Act<'_>, target: &Target, rule: &Rule) -> Result<()> {
        let Some(found) = target
            .found
            .filter(|_| matches!(act, Act::Read | Act::Write))
        else {
            return Ok(());
        };
        let is_named = rule.path == target.path;
        match found.kind {
            FileType::CharacterDevice | FileType::BlockDevice => {
                Err(self.refuse_endpoint("open", "devices", &target.path, "--device"))
            }
            FileType::Fifo if !is_named && !self.gate.owned.has(found.inode) => {
                let flag = if act == Act::Read && rule.access == Access::Read {
                    "--read"
                } else {
                    "--write"
                };
                Err(self.refuse_endpoint("open", "the host's FIFOs", &target.path, flag))
            }
            _ if self
                .gate
                .anchors
                .is_stray_proc(&target.fd, &target.path, found)? =>
            {
                Err(Errno::ACCESS.into())
            }
            _ => Ok(()),
        }
    }

    /// Whether a file may pass from one place to another without being copied. Where it may not, the
    /// answer is `EXDEV`, on which `mv` and git copy it, and each step of the copy is judged in turn.
    pub(super) fn check_passage(&self, from: &Target, to: &Target) -> Result<()> {
        let policy = self.policy();
        let rules = &policy.rules;
        let private = |path: &Path| {
            Some(rules.region(path))
                .filter(|rule| rule.kind == Kind::Private)
                .map(|rule| &rule.path)
        };
        let carries_matches =
            from.is(FileType::Directory) && !rules.globs_agree(&from.path, &to.path);
        if private(&from.path) != private(&to.path) || carries_matches {
            Err(Errno::XDEV.into())
        } else {
            Ok(())
        }
    }

    /// Whether Landlock leaves the command the right to write there itself.
    pub(super) fn is_free(&self, target: &Target) -> bool {
        self.gate
            .free_trees
            .iter()
            .any(|tree| target.path.starts_with(tree))
            || self.gate.anchors.is_anonymous(target)
            || self.gate.policy.rules.region(&target.path).kind == Kind::Device
    }
}
