//! The resolved file rules, and the one way to look a path up in them.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::fmt;
use std::ops::Bound;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use foldhash::HashMap;
use ringfence_base::Origin;
use ringfence_base::paths::{Found, Normalised};
use serde::{Deserialize, Serialize};

use crate::glob::{Glob, Progress};
use crate::settings::{Format, SettingsLocations};
use crate::stores::Stores;

/// The origin of the rules on files that mix a package tool's settings with its secrets.
pub const PACKAGE_SETTINGS: Origin = Origin::BuiltIn("package settings");

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Access {
    Deny,
    Read,
    Write,
}

impl fmt::Display for Access {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Deny => "deny",
            Self::Read => "read",
            Self::Write => "write",
        })
    }
}

/// What a rule is for, which decides how it is enforced and what may override it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Kind {
    /// An entry of a profile, or a flag.
    Entry,
    /// What a project's file leaves of another rule. It names nothing, so it lifts no guard.
    Remainder,
    /// A name from which something on the host starts programs.
    Protected,
    /// A git directory opened by `--git commit`.
    Repository,
    Credential,
    /// One of the machine's own secrets, which matter when the command runs as root.
    SystemCredential,
    /// A secret in a writable tree. It is hidden as it is at launch, so that reads need not be gated.
    SnapshotSecret,
    /// Ringfence's own files. No grant opens them.
    Reserved,
    /// A directory in which the command reaches only what it made.
    Private,
    /// The workspace's own package cache, which may lie over the host's.
    Cache,
    /// `/dev`, `/proc` and `/sys`.
    Kernel,
    Device,
    Socket,
}

/// Applies to `path` and, unless a longer path has a rule, to everything beneath it.
#[derive(Clone, Debug)]
pub struct Rule {
    /// Absolute and free of symlinks, except that it may itself be one.
    pub path: PathBuf,
    pub access: Access,
    pub kind: Kind,
    pub origin: Origin,
    pub why: Option<&'static str>,
    /// What was at `path` when the policy was resolved.
    pub found: Found,
}

impl Rule {
    /// Whether a person wrote it for exactly `path`.
    pub(crate) fn is_grant_of(&self, path: &Path) -> bool {
        self.path == path && self.kind == Kind::Entry && self.origin.is_written()
    }
}

/// Denies the paths beneath `base` that one of the alternatives matches.
#[derive(Clone, Debug)]
pub struct DenyGlob {
    pub base: PathBuf,
    pub alternatives: Vec<Glob>,
    /// Its `path` is the whole pattern.
    pub rule: Rule,
}

impl DenyGlob {
    pub fn matches(&self, path: &Path) -> bool {
        self.progress(path).any(Progress::matched)
    }

    fn progress(&self, path: &Path) -> impl Iterator<Item = Progress> {
        // The test on bytes is much cheaper than `strip_prefix`, and nearly always decides.
        let below = if path.is_within(&self.base) {
            path.strip_prefix(&self.base).ok()
        } else {
            None
        };
        self.alternatives.iter().map(move |glob| match below {
            Some(below) => glob.after(below),
            None => Progress::NONE,
        })
    }
}

/// Every file rule of a policy. The rule with the longest path decides, unless a deny glob matches.
#[derive(Clone, Debug)]
pub struct Rules {
    root: Rule,
    /// Keyed by the path's bytes, in which order a directory precedes all that is beneath it.
    by_path: BTreeMap<OsString, Rule>,
    /// Rules that also apply to other spellings of their path: `.GIT` is `.git` on a case-insensitive file system.
    in_any_case: Vec<Rule>,
    /// The index of the last of those for each lower-case path. Only a write needs it, so a launch does not build it.
    folded: OnceLock<HashMap<OsString, usize>>,
    globs: Vec<DenyGlob>,
    /// Whether the writable roots have protected names beyond those that have a rule.
    protects_names: bool,
    /// What commands read in place of some of the denied files.
    copies: BTreeMap<OsString, Arc<[u8]>>,
    pub(crate) settings_locations: SettingsLocations,
    pub(crate) stores: Stores,
}

impl Rules {
    /// Rules that deny everything.
    pub(crate) fn new() -> Self {
        let root = Rule {
            path: "/".into(),
            access: Access::Deny,
            kind: Kind::Entry,
            origin: Origin::BuiltIn("default"),
            why: Some("the profile grants nothing here"),
            found: Found::Directory,
        };
        Self {
            root,
            by_path: BTreeMap::new(),
            in_any_case: Vec::new(),
            folded: OnceLock::new(),
            globs: Vec::new(),
            protects_names: false,
            copies: BTreeMap::new(),
            settings_locations: SettingsLocations::default(),
            stores: Stores::default(),
        }
    }

    pub(crate) fn insert(&mut self, rule: Rule) {
        if rule.path.as_os_str() == "/" {
            self.root = rule;
            return;
        }
        if rule.kind == Kind::Protected {
            self.fold(rule.clone());
        }
        self.by_path.insert(rule.path.clone().into(), rule);
    }

    /// Applies `rule` to the other spellings of its path, whatever becomes of the path itself.
    pub(crate) fn fold(&mut self, rule: Rule) {
        self.in_any_case.push(rule);
        self.folded.take();
    }

    fn folded_rule(&self, lower_case_path: &Path) -> Option<&Rule> {
        let folded = self.folded.get_or_init(|| {
            let paths = self
                .in_any_case
                .iter()
                .map(|rule| rule.path.as_os_str().to_ascii_lowercase());
            paths.zip(0..).collect()
        });
        let index = folded.get(lower_case_path.as_os_str())?;
        Some(&self.in_any_case[*index])
    }

    pub(crate) fn protect_names(&mut self) {
        self.protects_names = true;
    }

    pub fn protects_names(&self) -> bool {
        self.protects_names
    }

    pub(crate) fn remove(&mut self, path: &Path) {
        self.by_path.remove(path.as_os_str());
    }

    pub(crate) fn add_glob(&mut self, glob: DenyGlob) {
        self.globs.push(glob);
    }

    pub(crate) fn add_copy(&mut self, path: &Path, text: Vec<u8>) {
        self.copies.insert(path.into(), text.into());
    }

    /// The text that commands read at `path` in place of the host's file, unless another rule has taken over.
    pub fn copy_at(&self, path: &Path) -> Option<&[u8]> {
        let text = self.copies.get(path.as_os_str())?;
        if self.verdict(path).origin != PACKAGE_SETTINGS {
            return None;
        }
        Some(text)
    }

    pub fn copies(&self) -> impl Iterator<Item = (&Path, &[u8])> {
        self.copies
            .keys()
            .map(Path::new)
            .filter_map(|path| Some((path, self.copy_at(path)?)))
    }

    /// Set if `path` is where a tool keeps its settings, and commands read the host's own file but cannot write it.
    pub fn settings_format(&self, path: &Path) -> Option<Format> {
        let format = self.settings_locations.format_of(path)?;
        let rule = self.verdict(path);
        if rule.access != Access::Read || rule.is_grant_of(path) {
            return None;
        }
        Some(format)
    }

    /// The directories in which the host may create or replace such a file.
    pub fn settings_directories(&self) -> impl Iterator<Item = &Path> {
        self.settings_locations
            .directories
            .iter()
            .map(PathBuf::as_path)
    }

    /// The rule that decides about `path`, which must be absolute and free of symlinks.
    pub fn verdict(&self, path: &Path) -> &Rule {
        if let Some(denial) = self.matching_glob(path) {
            return denial;
        }
        let region = self.folded_region(path);
        self.new_store(path, region).unwrap_or(region)
    }

    /// Like `region`, but sees a protected path through another spelling of it.
    pub(crate) fn folded_region(&self, path: &Path) -> &Rule {
        let rule = self.region(path);
        if rule.access != Access::Write {
            return rule;
        }
        let folded = PathBuf::from(path.as_os_str().to_ascii_lowercase());
        let mut deeper = folded
            .upward()
            .take_while(|at| at.as_os_str().len() > rule.path.as_os_str().len());
        deeper.find_map(|at| self.folded_rule(at)).unwrap_or(rule)
    }

    pub fn matching_glob(&self, path: &Path) -> Option<&Rule> {
        self.globs
            .iter()
            .find(|glob| glob.matches(path))
            .map(|glob| &glob.rule)
    }

    /// The most specific rule at or above `path`, globs aside.
    pub fn region(&self, path: &Path) -> &Rule {
        // The rule sorts at or before `path`, and so does all that lies between the two. A miss
        // therefore rules out each ancestor that the miss does not share.
        let mut candidate = path.as_os_str();
        loop {
            let up_to = (Bound::Unbounded, Bound::Included(candidate));
            let Some((before, rule)) = self.by_path.range::<OsStr, _>(up_to).next_back() else {
                return &self.root;
            };
            if path.is_within(&rule.path) {
                return rule;
            }
            let is_shared = |dir: &&Path| before.as_bytes().starts_with(dir.as_os_str().as_bytes());
            match Path::new(candidate).upward().skip(1).find(is_shared) {
                Some(dir) => candidate = dir.as_os_str(),
                None => return &self.root,
            }
        }
    }

    /// The rule that would apply to `path` if it had none of its own.
    pub fn around(&self, path: &Path) -> &Rule {
        self.region(path.upward().nth(1).unwrap_or(path))
    }

    /// The root that `rule` belongs to. The guards look no higher, which is how a grant that names something
    /// guarded lifts them.
    pub fn root_of<'a>(&'a self, mut rule: &'a Rule) -> &'a Rule {
        while rule.kind == Kind::Remainder && rule.path.parent().is_some() {
            rule = self.around(&rule.path);
        }
        rule
    }

    pub fn at(&self, path: &Path) -> Option<&Rule> {
        if path.as_os_str() == "/" {
            Some(&self.root)
        } else {
            self.by_path.get(path.as_os_str())
        }
    }

    /// The rules strictly beneath `dir`.
    pub fn beneath(&self, dir: &Path) -> impl Iterator<Item = &Rule> + use<'_> {
        let prefix = dir.join("").into_os_string();
        let later = self
            .by_path
            .range::<OsString, _>((Bound::Included(&prefix), Bound::Unbounded));
        later
            .take_while(move |(path, _)| {
                path.as_encoded_bytes()
                    .starts_with(prefix.as_encoded_bytes())
            })
            .map(|(_, rule)| rule)
    }

    /// A rule that moving `dir` would carry a file into or out of.
    pub fn anchored_in(&self, dir: &Path) -> Option<&Rule> {
        let restricts =
            |rule: &&Rule| rule.access != Access::Write || rule.kind == Kind::Repository;
        let visible = |rule: &&Rule| {
            self.around(&rule.path).kind != Kind::Private || rule.access != Access::Deny
        };
        let above_glob = |glob: &&DenyGlob| glob.base.starts_with(dir);
        let rule = self.beneath(dir).filter(visible).find(restricts);
        rule.or_else(|| self.globs.iter().find(above_glob).map(|glob| &glob.rule))
    }

    /// Whether the deny globs treat the contents of `a` and of `b` alike.
    pub fn globs_agree(&self, a: &Path, b: &Path) -> bool {
        self.globs
            .iter()
            .all(|glob| glob.progress(a).eq(glob.progress(b)))
    }

    /// Every path rule, each after those of its ancestors.
    pub fn iter(&self) -> impl Iterator<Item = &Rule> {
        std::iter::once(&self.root).chain(self.by_path.values())
    }

    pub fn globs(&self) -> &[DenyGlob] {
        &self.globs
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    /// `-` and `.` sort before `/`, which puts a sibling between a directory and its contents.
    const PATH: &str = "(/(a|a-|a[.]b|ab|b)){1,4}";

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn a_region_is_the_nearest_ancestor_with_a_rule(
            paths in prop::collection::vec(PATH, 0..30),
            path in PATH,
        ) {
            let mut rules = Rules::new();
            for path in paths {
                rules.insert(Rule { path: path.into(), ..rules.root.clone() });
            }
            let path = Path::new(&path);
            let nearest = path.ancestors().find_map(|dir| rules.at(dir)).unwrap();
            prop_assert_eq!(&rules.region(path).path, &nearest.path);
        }
    }
}
