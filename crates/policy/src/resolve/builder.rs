//! Builds the file rules, starting with the entries of profiles and flags. Other files in this
//! directory add further steps to [`RulesBuilder`].

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use ringfence_base::context::{Context, Workspace};
use ringfence_base::paths::{Found, Resolved, Resolver};
use ringfence_base::text::{escaped, quoted};
use ringfence_base::{Error, Origin};

use super::PolicyVariant;
use super::selection::Selection;
use crate::Platform;
use crate::builtin::system;
use crate::config::{Anchor, Entry};
use crate::glob::Glob;
use crate::grants::is_dot_git;
use crate::rules::{Access, DenyGlob, Kind, Rule, Rules};

const MAX_RULES: usize = 4096;
pub(super) const PLATFORM: Origin = Origin::BuiltIn("platform");

/// The file rules of a policy that is being resolved.
pub(super) struct RulesBuilder<'a> {
    pub context: &'a Context,
    pub workspace: &'a Workspace,
    pub resolver: Resolver,
    pub homes: Vec<Resolved>,
    pub rules: Rules,
    /// Symlinks that granted paths were named through.
    pub links: Vec<PathBuf>,
    /// Which profile of the chain set each path, counting from its most distant ancestor.
    ranks: HashMap<PathBuf, usize>,
    /// Their symlinks can be judged only when all writable places are known.
    unchecked: Vec<UncheckedEntry>,
}

struct UncheckedEntry {
    at: Resolved,
    access: Access,
    origin: Origin,
}

impl Rule {
    pub(super) fn new(at: &Resolved, access: Access, kind: Kind, origin: Origin) -> Self {
        Self {
            path: at.path.clone(),
            access,
            kind,
            origin,
            why: None,
            found: at.found,
        }
    }

    /// Sets the reason that explanations and denials show.
    #[must_use]
    pub(super) fn because(self, why: &'static str) -> Self {
        Self {
            why: Some(why),
            ..self
        }
    }
}

impl<'a> RulesBuilder<'a> {
    pub fn new(context: &'a Context, workspace: &'a Workspace) -> Self {
        let mut resolver = Resolver::default();
        Self {
            context,
            workspace,
            homes: context.homes().map(|home| resolver.resolve(home)).collect(),
            resolver,
            rules: Rules::new(),
            links: Vec::new(),
            ranks: HashMap::new(),
            unchecked: Vec::new(),
        }
    }

    /// The rules, and the symlinks that the sandbox must show.
    pub fn finish(mut self) -> (Rules, Vec<PathBuf>) {
        // `PWD` may name the current directory through symlinks, and should keep working.
        if let Some(pwd) = self.context.path_in("PWD") {
            let pwd = self.resolver.resolve(pwd);
            if pwd.path == self.workspace.start_dir {
                self.links.extend(pwd.links);
            }
        }
        self.links.sort();
        self.links.dedup();
        (self.rules, self.links)
    }

    /// Adds the selected profile and then `flags`. Returns whether `TMPDIR` is to be private.
    pub fn add_profile(&mut self, selection: &Selection, flags: &[Entry]) -> Result<bool, Error> {
        let private_tmpdir = self.add_unchecked(selection, flags)?;
        for entry in std::mem::take(&mut self.unchecked) {
            self.check_entry(&entry.at, entry.access, &entry.origin)?;
        }
        Ok(private_tmpdir)
    }

    /// Like [`Self::add_profile`], but refuses no hostile symlink. It is for rules that only limit others.
    pub fn add_unchecked(&mut self, selection: &Selection, flags: &[Entry]) -> Result<bool, Error> {
        let roots = self.workspace_roots(selection)?;
        self.add_platform_rules();
        if !selection.is_full_access() {
            self.add_private("/tmp", Access::Write, PLATFORM);
        }

        let profiles = selection
            .profiles
            .iter()
            .map(|profile| profile.entries.as_slice());
        let mut private_tmpdir = !selection.is_full_access();
        let mut count = 0;
        for (rank, entries) in profiles.chain([flags]).enumerate() {
            for entry in entries {
                let is_anchor_itself = entry.path.as_os_str().is_empty() && entry.glob.is_none();
                if is_anchor_itself && entry.anchor == Anchor::TmpDir {
                    private_tmpdir = entry.access == Access::Write;
                    continue;
                }
                if is_anchor_itself && entry.anchor == Anchor::SlashTmp {
                    self.add_private("/tmp", entry.access, entry.origin.clone());
                    continue;
                }
                let bases = anchor_paths(entry.anchor, self.context, &roots);
                count += bases.len();
                if count > MAX_RULES {
                    return Err(
                        Error::new(format!("there are more than {MAX_RULES} file rules"))
                            .at(&entry.origin),
                    );
                }
                for base in bases {
                    self.add_entry(entry, base, rank)?;
                }
            }
        }
        self.show_workspace_in_private_dir();
        Ok(private_tmpdir)
    }

    /// The directories that `:workspace_roots` stands for.
    fn workspace_roots(&self, selection: &Selection) -> Result<Vec<PathBuf>, Error> {
        let listed = selection
            .profiles
            .iter()
            .flat_map(|profile| &profile.workspace_roots);
        if let Some(extra) = listed.clone().nth(MAX_RULES) {
            return Err(
                Error::new(format!("there are more than {MAX_RULES} workspace roots"))
                    .at(&extra.path.origin),
            );
        }
        let mut roots = vec![self.workspace.root.clone()];
        for root in listed {
            let path = self.context.absolute(&root.path.value, Path::new("/"))?;
            roots.retain(|other| *other != path || *other == self.workspace.root);
            if root.is_enabled {
                roots.push(path);
            }
        }
        Ok(roots)
    }

    /// A workspace under a private `/tmp` is the host's, and gets the access that `/tmp` would have had.
    fn show_workspace_in_private_dir(&mut self) {
        let holder = self.rules.region(&self.workspace.root);
        if holder.kind != Kind::Private {
            return;
        }
        let around = self.rules.around(&holder.path);
        if around.access != Access::Deny {
            self.rules.insert(Rule {
                path: self.workspace.root.clone(),
                found: Found::Directory,
                ..around.clone()
            });
        }
    }

    fn add_private(&mut self, path: &str, access: Access, origin: Origin) {
        let at = self.resolver.resolve(Path::new(path));
        let (access, why) = match self.context.platform {
            Platform::Linux => (access, "the command sees only what it made here"),
            Platform::MacOs => (
                Access::Deny,
                "the command has only the directory that TMPDIR names",
            ),
        };
        if at.found == Found::Directory && !self.ranks.contains_key(&at.path) {
            self.rules
                .insert(Rule::new(&at, access, Kind::Private, origin).because(why));
            self.links.extend(at.links);
        }
    }

    /// The rules on `/dev`, `/proc` and the standard devices.
    fn add_platform_rules(&mut self) {
        let platform = self.context.platform;
        let rule = |path: &str, access, kind, found| Rule {
            path: path.into(),
            access,
            kind,
            origin: PLATFORM,
            why: None,
            found,
        };
        let dev = rule("/dev", Access::Deny, Kind::Kernel, Found::Directory);
        self.rules.insert(dev.because("devices reach the host"));
        if platform == Platform::Linux {
            let proc = rule("/proc", Access::Read, Kind::Kernel, Found::Directory);
            self.rules
                .insert(proc.because("it holds the kernel's settings"));
        }
        for device in system(platform).devices {
            self.rules
                .insert(rule(device, Access::Write, Kind::Device, Found::File));
        }
        for dir in system(platform).private {
            self.add_private(dir, Access::Write, PLATFORM);
        }
    }

    /// Resolves the path of `entry`, and adds its deny glob if it has one.
    pub fn locate(&mut self, entry: &Entry, base: &Path) -> Result<Resolved, Error> {
        let path = self
            .context
            .absolute(&entry.path, base)
            .map_err(|error| error.at(&entry.origin))?;
        let at = self.resolver.resolve(&path);
        if let Some(pattern) = &entry.glob {
            let alternatives = Glob::parse(pattern).map_err(|why| {
                Error::new(format!("`{}` is not a valid glob: {why}", escaped(pattern)))
                    .at(&entry.origin)
            })?;
            let rule = Rule::new(&at, Access::Deny, Kind::Entry, entry.origin.clone());
            let rule = Rule {
                path: at.path.join(pattern),
                ..rule
            };
            self.rules.add_glob(DenyGlob {
                base: at.path.clone(),
                alternatives,
                rule,
            });
        }
        Ok(at)
    }

    fn add_entry(&mut self, entry: &Entry, base: &Path, rank: usize) -> Result<(), Error> {
        let at = self.locate(entry, base)?;
        let access = entry.access;
        let origin = &entry.origin;
        let is_absent = matches!(at.found, Found::Absent | Found::Opaque);
        // Another platform's policy is only ever shown, and this host says nothing of what exists there.
        if entry.anchor == Anchor::Minimal && is_absent && self.context.platform == crate::HOST {
            return Ok(());
        }
        if is_kernel_path(&at.path) {
            let reads_whole_dir =
                access == Access::Read && at.path.parent() == Some(Path::new("/"));
            if !origin.is_written() || reads_whole_dir {
                return Ok(());
            }
            return Err(
                Error::new(format!("file rules do not apply to {}", escaped(&at.path)))
                    .at(origin)
                    .help("the sandbox has its own /proc and /dev; `--device PATH` adds a device"),
            );
        }
        // A grant whose path cannot be followed to its end would apply to one of its ancestors.
        let is_misplaced = at.found == Found::Opaque && access != Access::Deny;
        if entry.glob.is_none() && !is_misplaced && !self.is_outranked(&at.path, access, rank) {
            self.ranks.insert(at.path.clone(), rank);
            // Unlike a flag, an approval never lifts the git guard.
            let kind = if *origin == Origin::Approval && is_dot_git(&at.path) {
                Kind::Repository
            } else {
                Kind::Entry
            };
            self.rules
                .insert(Rule::new(&at, access, kind, origin.clone()));
        }
        if entry.anchor == Anchor::Minimal {
            self.links.extend(at.links);
        } else {
            self.unchecked.push(UncheckedEntry {
                at,
                access,
                origin: origin.clone(),
            });
        }
        Ok(())
    }

    /// Whether an earlier entry for the same `path` stays in force. A denial always wins. Otherwise
    /// the later profile does, and within one profile, `write`.
    fn is_outranked(&self, path: &Path, access: Access, rank: usize) -> bool {
        let Some(&earlier_rank) = self.ranks.get(path) else {
            return false;
        };
        let earlier = self.rules.region(path).access;
        earlier == Access::Deny
            || (access != Access::Deny && earlier_rank == rank && earlier > access)
    }

    fn check_entry(&mut self, at: &Resolved, access: Access, origin: &Origin) -> Result<(), Error> {
        if access == Access::Deny {
            self.pin_links(at, origin, None);
            return Ok(());
        }
        self.refuse_hostile_links(at, origin)?;
        let creatable = || self.rules.around(&at.path).access == Access::Write;
        let problem = match at.found {
            Found::Opaque => "cannot be looked into",
            // A configuration file may be shared between machines, but a flag is meant for this one.
            Found::Absent if matches!(origin, Origin::Flag(_)) && !creatable() => "does not exist",
            _ => {
                self.links.extend_from_slice(&at.links);
                return Ok(());
            }
        };
        Err(Error::new(format!("{} {problem}", escaped(&at.path)))
            .at(origin)
            .help("grant a directory that exists; a relative path starts at the workspace"))
    }

    fn refuse_hostile_links(&self, at: &Resolved, origin: &Origin) -> Result<(), Error> {
        let in_work_tree = self.workspace.work_tree.as_deref();
        refuse_hostile_links(&self.rules, in_work_tree, at).map_err(|error| error.at(origin))
    }

    /// Where `path` leads, if no link that a command could have made is on the way.
    pub fn trusted_path(&mut self, path: &Path, origin: &Origin) -> Result<Resolved, Error> {
        let at = self
            .resolver
            .resolve(&self.context.absolute(path, &self.workspace.root)?);
        self.refuse_hostile_links(&at, origin)?;
        Ok(at)
    }

    /// Makes every readable entry writable for one command with full access, or every writable one
    /// read-only for a reviewer's checks.
    pub fn apply_variant(&mut self, variant: PolicyVariant) {
        match variant {
            PolicyVariant::Usual => {}
            PolicyVariant::FullAccess => {
                for mut rule in self.entries_with(Access::Read) {
                    rule.access = Access::Write;
                    rule.origin = Origin::Approval;
                    self.rules.insert(rule);
                }
                let tmp = Path::new("/tmp");
                let is_private = self
                    .rules
                    .at(tmp)
                    .is_some_and(|rule| rule.kind == Kind::Private);
                if is_private && self.rules.region(Path::new("/")).access == Access::Write {
                    self.rules.remove(tmp);
                }
            }
            PolicyVariant::ReadOnly => {
                for mut rule in self.entries_with(Access::Write) {
                    rule.access = Access::Read;
                    self.rules.insert(rule);
                }
            }
        }
    }

    fn entries_with(&self, access: Access) -> Vec<Rule> {
        self.rules
            .iter()
            .filter(|rule| rule.kind == Kind::Entry && rule.access == access)
            .cloned()
            .collect()
    }
}

fn anchor_paths<'a>(
    anchor: Anchor,
    context: &'a Context,
    workspace_roots: &'a [PathBuf],
) -> Vec<&'a Path> {
    match anchor {
        Anchor::Root => vec![Path::new("/")],
        Anchor::Minimal => system(context.platform)
            .minimal
            .iter()
            .map(Path::new)
            .collect(),
        Anchor::WorkspaceRoots => workspace_roots.iter().map(PathBuf::as_path).collect(),
        Anchor::TmpDir => vec![context.path_in("TMPDIR").unwrap_or(Path::new("/tmp"))],
        Anchor::SlashTmp => vec![Path::new("/tmp")],
    }
}

fn is_kernel_path(path: &Path) -> bool {
    (path.starts_with("/proc") || path.starts_with("/dev")) && !path.starts_with("/dev/shm")
}

/// Fails if the way to `at` has a symlink that the repository ships, or that an earlier command
/// could have left. Such a link could point a grant at any path.
pub(super) fn refuse_hostile_links(
    rules: &Rules,
    work_tree: Option<&Path>,
    at: &Resolved,
) -> Result<(), Error> {
    let is_hostile = |link: &&PathBuf| {
        let around = rules.around(link);
        let writable = around.access == Access::Write
            && around.kind != Kind::Private
            && around.path.parent().is_some();
        writable || work_tree.is_some_and(|tree| link.starts_with(tree))
    };
    match at.links.iter().find(is_hostile) {
        Some(link) => Err(Error::new(format!(
            "{} is a symlink in a place that is not trusted",
            escaped(link)
        ))
        .help(format!("if you mean {}, name that path", quoted(&at.path)))),
        None => Ok(()),
    }
}
