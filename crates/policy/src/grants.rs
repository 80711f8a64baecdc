//! What an approval can open, and what the sandbox has to be told when it does.

use std::collections::BTreeSet;
use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use ringfence_base::Origin;
use ringfence_base::paths::Found;
use ringfence_base::text::{escaped, lossless};
use serde::{Deserialize, Serialize};

use crate::denials::Remedy;
use crate::network::{Destination, Host, Pattern};
use crate::resolve::Policy;
use crate::rules::{Access, Kind, Rule};

/// The origin of the rules on hooks and config files that lie outside a git directory.
pub(crate) const GIT_GUARD: Origin = Origin::BuiltIn("git guard");

/// Something that an approval can grant.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case", tag = "kind", content = "subject")]
pub enum Resource {
    /// Absolute and free of symlinks.
    Write(#[serde(with = "lossless")] PathBuf),
    GitCommit,
    /// One host, with or without a port.
    Host(String),
}

/// What a paused command lacks.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct AccessRequest {
    pub resource: Resource,
    /// The call that is paused, escaped.
    pub detail: String,
    /// The rule that refuses the call, escaped.
    pub rule: String,
    /// What the command would still lack after an approval.
    pub caveat: Option<String>,
    /// If set, nobody is asked: the request is granted only if an earlier approval covers it.
    pub quiet: bool,
}

/// The answer to an [`AccessRequest`], if it is yes.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct AccessGrant {
    /// Whether it holds for the rest of the run, and so need not be asked for again.
    pub lasting: bool,
    /// For files, the rule on the granted path, and then those beneath it.
    rules: Vec<GrantedRule>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
struct GrantedRule {
    #[serde(with = "lossless")]
    path: PathBuf,
    access: Access,
    kind: Kind,
    origin: GrantedOrigin,
    why: Option<String>,
}

/// An [`Origin`] without the file that it may refer to, which is too large to send to the gate.
#[derive(Clone, Debug, Serialize, Deserialize)]
enum GrantedOrigin {
    /// The name of a built-in origin.
    BuiltIn(String),
    /// Any other origin, as it is shown.
    Written(String),
}

impl Resource {
    /// What to ask for to reach `to`. A name is approved for all its ports. An address or `localhost`
    /// is approved for one port, because each of its ports may be an unrelated service.
    pub fn host(to: &Destination) -> Self {
        let is_name = matches!(to.host, Host::Name(_)) && !to.host.is_localhost();
        Self::Host(if is_name {
            to.host.to_string()
        } else {
            to.to_string()
        })
    }

    /// Whether both are hosts, and this one covers `other`.
    pub fn includes_host(&self, other: &Self) -> bool {
        let (Self::Host(ours), Self::Host(theirs)) = (self, other) else {
            return false;
        };
        match (Pattern::parse(ours), Pattern::parse(theirs)) {
            (Ok(ours), Ok(theirs)) => ours.includes(&theirs),
            _ => false,
        }
    }

    /// The flag that grants the same.
    pub fn flag(&self) -> String {
        let remedy = match self {
            Self::Write(path) => Remedy::Write(path.clone()),
            Self::GitCommit => Remedy::GitCommit,
            Self::Host(host) => Remedy::AllowHost(host.clone()),
        };
        remedy.to_string()
    }
}

impl fmt::Display for Resource {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Write(path) => write!(f, "write to {}", escaped(path)),
            Self::GitCommit => f.write_str(
                "commit to this repository, with hooks and config guarded (--git commit)",
            ),
            Self::Host(host) => write!(f, "connect to {}", escaped(host)),
        }
    }
}

impl AccessGrant {
    pub(crate) fn of_host() -> Self {
        Self {
            lasting: false,
            rules: Vec::new(),
        }
    }

    pub(crate) fn of_tree(policy: &Policy, root: &Rule) -> Self {
        let rules = [root]
            .into_iter()
            .chain(policy.rules.beneath(&root.path))
            .map(|rule| GrantedRule {
                path: rule.path.clone(),
                access: rule.access,
                kind: rule.kind,
                origin: match rule.origin {
                    Origin::BuiltIn(name) => GrantedOrigin::BuiltIn(name.to_owned()),
                    _ => GrantedOrigin::Written(rule.origin.to_string()),
                },
                why: rule.why.map(Into::into),
            });
        Self {
            lasting: false,
            rules: rules.collect(),
        }
    }

    /// The granted path. `None` for a host.
    pub fn root(&self) -> Option<&Path> {
        Some(&self.rules.first()?.path)
    }

    /// Whether the grant makes `path` writable.
    pub fn opens(&self, path: &Path) -> bool {
        let Some(rule) = self.rules.iter().rfind(|rule| path.starts_with(&rule.path)) else {
            return false;
        };
        rule.access == Access::Write && crate::names::find(path, &rule.path).next().is_none()
    }
}

/// A `'static` copy of `text`, leaked once. The texts are those of the built-in tables, so their
/// number is bounded.
fn interned(text: &str) -> &'static str {
    static TEXTS: Mutex<BTreeSet<&'static str>> = Mutex::new(BTreeSet::new());
    let mut texts = ringfence_base::lock(&TEXTS);
    if let Some(&known) = texts.get(text) {
        return known;
    }
    let leaked: &'static str = text.to_owned().leak();
    texts.insert(leaked);
    leaked
}

pub(crate) fn is_dot_git(path: &Path) -> bool {
    path.file_name()
        .is_some_and(|name| name.eq_ignore_ascii_case(".git"))
}

/// The outermost git directory at or above `path`.
pub(crate) fn git_dir_around(path: &Path) -> Option<&Path> {
    let has = |dir: &Path, name: &str| Ok::<_, ()>(dir.join(name).symlink_metadata().is_ok());
    let is_bare = |dir: &Path| crate::git::has_markers(|name| has(dir, name)) == Ok(true);
    path.ancestors()
        .filter(|dir| is_dot_git(dir) || is_bare(dir))
        .last()
}

impl Rule {
    /// Whether an approval may make it writable.
    pub(crate) fn is_askable(&self) -> bool {
        self.access == Access::Read
            && matches!(self.kind, Kind::Entry | Kind::Protected | Kind::Remainder)
            && self.origin != GIT_GUARD
    }
}

impl Policy {
    /// This policy with the rules of `grant` added. It is for the gate, which mounts nothing.
    #[must_use]
    pub fn with_grant(&self, grant: &AccessGrant) -> Self {
        let mut policy = self.clone();
        for rule in &grant.rules {
            // The package caches are not in a grant's rules, and have credentials hidden already.
            if self.rules.region(&rule.path).kind != Kind::Cache {
                policy.rules.insert(Rule {
                    path: rule.path.clone(),
                    access: rule.access,
                    kind: rule.kind,
                    origin: match &rule.origin {
                        GrantedOrigin::BuiltIn(name) => Origin::BuiltIn(interned(name)),
                        GrantedOrigin::Written(shown) => Origin::Flag(shown.clone()),
                    },
                    why: rule.why.as_deref().map(interned),
                    found: Found::Opaque,
                });
            }
        }
        policy
    }

    /// What to ask for when `rule` keeps `path` from being changed: the smallest
    /// directory or file that avoids further questions.
    pub fn resource_for(&self, path: &Path, rule: &Rule, is_directory: bool) -> Option<Resource> {
        if !rule.is_askable() || path.starts_with(self.workspace.join(".ringfence")) {
            return None;
        }
        // A grant on a part of a repository would lift the guard on that part.
        if let Some(dir) = git_dir_around(path) {
            return Some(Resource::Write(dir.into()));
        }
        let holds_credentials = |dir: &Path| {
            self.rules
                .beneath(dir)
                .any(|inner| inner.kind == Kind::Credential)
        };
        // Such as `/etc`, the home directory, `~/.config`, and whatever holds the workspace.
        let is_broad = |dir: &Path| {
            dir.components().count() < 3
                || self.workspace.starts_with(dir)
                || self
                    .rules
                    .beneath(dir)
                    .any(|inner| !inner.origin.is_written())
        };
        let parent = path.parent()?;
        let root: &Path = if rule.kind == Kind::Protected || path == rule.path {
            &rule.path
        } else if rule.path == self.workspace && !holds_credentials(&self.workspace) {
            &self.workspace
        } else if is_directory || is_broad(parent) {
            path
        } else {
            parent
        };
        Some(Resource::Write(root.into()))
    }
}
