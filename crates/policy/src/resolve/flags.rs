//! The command line's share of a policy.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use ringfence_base::context::{Context, Workspace};
use ringfence_base::text::{escaped, quoted};
use ringfence_base::{Error, Origin, Sourced};

use super::selection::Selection;
use crate::approvals::ApprovalPolicy;
use crate::config::{Anchor, ApprovalSettings, Entry, GitAccess, Layer, Mode};
use crate::rules::{Access, Kind, Rules};

/// The highest layer.
#[derive(Clone, Debug, Default)]
pub struct Flags {
    pub mode: Option<Mode>,
    pub profile: Option<String>,
    pub config: Option<PathBuf>,
    pub workspace: Option<PathBuf>,
    pub read: Vec<PathBuf>,
    pub write: Vec<PathBuf>,
    pub deny: Vec<PathBuf>,
    pub deny_snapshot: bool,
    pub git: Option<GitAccess>,
    pub network: bool,
    pub allow_hosts: Vec<String>,
    pub deny_hosts: Vec<String>,
    pub published: BTreeSet<u16>,
    pub sockets: Vec<PathBuf>,
    pub devices: Vec<PathBuf>,
    pub terminal_escapes: bool,
    /// A name, and the value to set if it is not to be passed on.
    pub variables: Vec<(OsString, Option<OsString>)>,
    pub approval: Option<ApprovalPolicy>,
    /// Whether the approval policy is `on-request`, rather than `never`, if nothing chooses one.
    pub asks_by_default: bool,
    /// Whether the project's files count for nothing unless they are trusted: they may be what is under review.
    pub doubts_project: bool,
    /// `--yolo`.
    pub bypass: bool,
}

pub(super) fn flag(name: &str, value: impl AsRef<std::ffi::OsStr>) -> Origin {
    Origin::Flag(format!("{name} {}", quoted(value)))
}

impl Flags {
    pub(super) fn layer(&self) -> Layer {
        let bypass = self
            .bypass
            .then(|| Origin::Flag("--dangerously-bypass-approvals-and-sandbox".into()));
        let policy = self
            .approval
            .map(|policy| Sourced::new(policy, flag("--ask-for-approval", policy.name())));
        let profile = self
            .profile
            .as_ref()
            .map(|name| Sourced::new(name.clone(), flag("--profile", name)));
        Layer {
            approvals: ApprovalSettings {
                policy: bypass
                    .clone()
                    .map(|origin| Sourced::new(ApprovalPolicy::Never, origin))
                    .or(policy),
                ..ApprovalSettings::default()
            },
            mode: self
                .mode
                .map(|mode| Sourced::new(mode, flag("--sandbox", mode.name()))),
            profile: bypass
                .map(|origin| Sourced::new(Selection::name_of(Mode::FullAccess).to_owned(), origin))
                .or(profile),
            git: self
                .git
                .map(|git| Sourced::new(git, flag("--git", git.name()))),
            deny_snapshot: self
                .deny_snapshot
                .then(|| Sourced::new(true, Origin::Flag("--deny-snapshot".into()))),
            terminal_escapes: self
                .terminal_escapes
                .then(|| Sourced::new(true, Origin::Flag("--allow-terminal-escapes".into()))),
            ..Layer::default()
        }
    }

    pub(super) fn entries(&self, context: &Context, workspace: &Path) -> Result<Vec<Entry>, Error> {
        let mut entries = Vec::new();
        let lists = [
            ("--read", &self.read, Access::Read),
            ("--write", &self.write, Access::Write),
        ];
        for (name, paths, access) in lists
            .into_iter()
            .chain([("--deny", &self.deny, Access::Deny)])
        {
            for path in paths {
                let origin = flag(name, path);
                // A name that exists is meant as it stands, even if it looks like a glob: `app/[id]`.
                let literal = context.absolute(path, workspace)?;
                let exists = literal.symlink_metadata().is_ok();
                if exists || path.to_str().is_none() {
                    entries.push(Entry::plain(Anchor::Root, literal, access, origin.clone()));
                }
                // Yet a file named `*.env` must not disarm the glob.
                if let Some(text) = path.to_str().filter(|_| !exists || access == Access::Deny) {
                    let mut entry = Entry::parse(Anchor::Root, text, access, origin)?;
                    entry.path = context.absolute(&entry.path, workspace)?;
                    entries.push(entry);
                }
            }
        }
        Ok(entries)
    }

    /// Warns of rules that do not do what they seem to.
    pub(super) fn warn(
        &self,
        entries: &[Entry],
        rules: &Rules,
        workspace: &Workspace,
        warnings: &mut Vec<String>,
    ) {
        for grant in entries.iter().filter(|entry| entry.access != Access::Deny) {
            let rule = rules.region(&grant.path);
            if rule.kind == Kind::Reserved && rule.access < grant.access {
                warnings.push(format!(
                    "{}: ignored, because {}",
                    grant.origin,
                    rule.why.unwrap_or_default()
                ));
            }
        }
        for path in self.deny.iter().filter(|path| {
            path.is_relative() && workspace.root.join(path).symlink_metadata().is_err()
        }) {
            if workspace.start_dir.join(path).symlink_metadata().is_ok()
                || path.as_os_str().as_encoded_bytes().starts_with(b"$")
            {
                let meant = escaped(workspace.root.join(path));
                warnings.push(format!(
                    "{}: this means {meant}, which does not exist",
                    flag("--deny", path)
                ));
            }
        }
    }
}
