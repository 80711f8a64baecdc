//! The command-line flags that shape a policy.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::time::Duration;

use ringfence_base::context::{Context, Workspace};
use ringfence_base::text::{escaped, quoted};
use ringfence_base::{Error, Origin, Sourced};

use super::selection::Selection;
use crate::approvals::ApprovalPolicy;
use crate::config::{Anchor, Entry, GitAccess, Layer, Mode};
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
    pub ignores_untrusted_project: bool,
    /// Replaces the configured time that a person has to answer.
    pub approval_timeout: Option<Duration>,
    /// Absolute paths of files that Ringfence itself will write, such as `--report`.
    pub outputs: Vec<PathBuf>,
    /// `--yolo`.
    pub bypass: bool,
}

/// The origin of a setting that the flag `name` gave with `value`.
pub(super) fn flag(name: &str, value: impl AsRef<std::ffi::OsStr>) -> Origin {
    Origin::Flag(format!("{name} {}", quoted(value)))
}

impl Flags {
    pub(super) fn layer(&self) -> Layer {
        let mut layer = Layer::default();
        if let Some(mode) = self.mode {
            layer.mode = Some(Sourced::new(mode, flag("--sandbox", mode.name())));
        }
        if let Some(name) = &self.profile {
            layer.profile = Some(Sourced::new(name.clone(), flag("--profile", name)));
        }
        if let Some(policy) = self.approval {
            layer.approvals.policy = Some(Sourced::new(
                policy,
                flag("--ask-for-approval", policy.name()),
            ));
        }
        if self.bypass {
            let origin = Origin::Flag("--dangerously-bypass-approvals-and-sandbox".into());
            let full_access = Selection::name_of(Mode::FullAccess).to_owned();
            layer.profile = Some(Sourced::new(full_access, origin.clone()));
            layer.approvals.policy = Some(Sourced::new(ApprovalPolicy::Never, origin));
        }
        if let Some(git) = self.git {
            layer.git = Some(Sourced::new(git, flag("--git", git.name())));
        }
        if self.deny_snapshot {
            layer.deny_snapshot = Some(Sourced::new(true, Origin::Flag("--deny-snapshot".into())));
        }
        if self.terminal_escapes {
            layer.terminal_escapes = Some(Sourced::new(
                true,
                Origin::Flag("--allow-terminal-escapes".into()),
            ));
        }
        layer
    }

    /// The file rules of `--read`, `--write` and `--deny`.
    pub(super) fn entries(&self, context: &Context, workspace: &Path) -> Result<Vec<Entry>, Error> {
        let mut entries = Vec::new();
        for (name, paths, access) in [
            ("--read", &self.read, Access::Read),
            ("--write", &self.write, Access::Write),
            ("--deny", &self.deny, Access::Deny),
        ] {
            for path in paths {
                let origin = flag(name, path);
                // A name that exists is meant as it stands, even if it looks like a glob: `app/[id]`.
                let literal = context.absolute(path, workspace)?;
                let exists = literal.symlink_metadata().is_ok();
                if exists || path.to_str().is_none() {
                    entries.push(Entry::plain(Anchor::Root, literal, access, origin.clone()));
                }
                // A denial is also a glob, or a command could defeat `*.env` by making a file of that name.
                if let Some(text) = path.to_str()
                    && (!exists || access == Access::Deny)
                {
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
        for path in &self.deny {
            if path.is_absolute() || workspace.root.join(path).symlink_metadata().is_ok() {
                continue;
            }
            // The user likely meant a path from the current directory, or a variable that no shell expanded.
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
