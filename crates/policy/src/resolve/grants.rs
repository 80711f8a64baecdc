//! Resolves the entries that people wrote against the file system.

use std::collections::HashMap;
use std::fs;
use std::os::unix::fs::FileTypeExt;
use std::path::{Path, PathBuf};

use ringfence_base::context::{Context, Workspace};
use ringfence_base::paths::{Found, Resolved, Resolver};
use ringfence_base::text::{escaped, quoted};
use ringfence_base::{Error, Origin, Sourced};

use super::selection::Selection;
use crate::builtin::system;
use crate::config::{Anchor, Entry, Mode};
use crate::glob::Glob;
use crate::grants::is_dot_git;
use crate::rules::{Access, DenyGlob, Kind, Rule, Rules};

const MAX_RULES: usize = 4096;

pub(super) struct Builder<'a> {
    pub context: &'a Context,
    pub workspace: &'a Workspace,
    pub resolver: Resolver,
    pub homes: Vec<Resolved>,
    pub rules: Rules,
    pub links: Vec<PathBuf>,
    /// Which profile of the chain set each path, counting from its most distant ancestor.
    ranks: HashMap<PathBuf, usize>,
    /// Grants and denials, kept until all writable places are known.
    pending: Vec<(Resolved, Access, Origin)>,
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
}

impl<'a> Builder<'a> {
    pub fn new(context: &'a Context, workspace: &'a Workspace) -> Self {
        let (mut resolver, ranks) = (Resolver::default(), HashMap::new());
        Self {
            context,
            workspace,
            homes: context.homes().map(|home| resolver.resolve(home)).collect(),
            resolver,
            rules: Rules::new(),
            links: Vec::new(),
            ranks,
            pending: Vec::new(),
        }
    }

    pub fn finish(mut self) -> (Rules, Vec<PathBuf>) {
        // The shell's idea of the current directory should keep working.
        let spelled = self
            .context
            .path_in("PWD")
            .map(|dir| self.resolver.resolve(dir));
        self.links.extend(
            spelled
                .filter(|dir| dir.path == self.workspace.start_dir)
                .into_iter()
                .flat_map(|dir| dir.links),
        );
        self.links.sort();
        self.links.dedup();
        (self.rules, self.links)
    }

    /// Adds the selected profile and the flags. Returns whether `TMPDIR` is to be private.
    pub fn add_profile(&mut self, selection: &Selection, flags: &[Entry]) -> Result<bool, Error> {
        let private_tmpdir = self.add_unchecked(selection, flags)?;
        for (at, access, origin) in std::mem::take(&mut self.pending) {
            self.check(&at, access, &origin)?;
        }
        Ok(private_tmpdir)
    }

    pub fn add_unchecked(&mut self, selection: &Selection, flags: &[Entry]) -> Result<bool, Error> {
        let mut roots = vec![self.workspace.root.clone()];
        let listed = selection
            .profiles
            .iter()
            .flat_map(|profile| &profile.workspace_roots);
        if let Some((extra, _)) = listed.clone().nth(MAX_RULES) {
            return Err(
                Error::new(format!("there are more than {MAX_RULES} workspace roots"))
                    .at(&extra.origin),
            );
        }
        for (root, enabled) in listed {
            let root = self.context.absolute(&root.value, Path::new("/"))?;
            roots.retain(|other| *other != root || *other == self.workspace.root);
            roots.extend(enabled.then_some(root));
        }
        let full_access = selection.mode == Some(Mode::FullAccess);
        self.add_platform(full_access);

        let ranks = selection
            .profiles
            .iter()
            .map(|profile| profile.entries.as_slice())
            .chain([flags]);
        let mut private_tmpdir = !full_access;
        let mut count = 0;
        for (rank, entry) in ranks
            .enumerate()
            .flat_map(|(rank, entries)| entries.iter().map(move |entry| (rank, entry)))
        {
            let whole = entry.path.as_os_str().is_empty() && entry.glob.is_none();
            let bases = match entry.anchor {
                Anchor::TmpDir if whole => {
                    private_tmpdir = entry.access == Access::Write;
                    continue;
                }
                Anchor::SlashTmp if whole => {
                    self.add_private("/tmp", entry.access, entry.origin.clone());
                    continue;
                }
                Anchor::Root => vec![PathBuf::from("/")],
                Anchor::Minimal => system(self.context.platform)
                    .minimal
                    .iter()
                    .map(PathBuf::from)
                    .collect(),
                Anchor::WorkspaceRoots => roots.clone(),
                Anchor::TmpDir => vec![
                    self.context
                        .path_in("TMPDIR")
                        .unwrap_or(Path::new("/tmp"))
                        .into(),
                ],
                Anchor::SlashTmp => vec![PathBuf::from("/tmp")],
            };
            count += bases.len();
            if count > MAX_RULES {
                return Err(
                    Error::new(format!("there are more than {MAX_RULES} file rules"))
                        .at(&entry.origin),
                );
            }
            for base in bases {
                self.add_entry(entry, &base, rank)?;
            }
        }
        // A workspace under `/tmp` is the host's, and gets what `/tmp` would have had.
        let holder = self.rules.region(&self.workspace.root);
        if holder.kind == Kind::Private {
            let around = self.rules.around(&holder.path);
            let rule = Rule {
                path: self.workspace.root.clone(),
                found: Found::Directory,
                ..around.clone()
            };
            if rule.access != Access::Deny {
                self.rules.insert(rule);
            }
        }
        Ok(private_tmpdir)
    }

    fn add_private(&mut self, path: &str, access: Access, origin: Origin) {
        let at = self.resolver.resolve(Path::new(path));
        let (access, why) = match self.context.platform {
            crate::Platform::Linux => (access, Some("the command sees only what it made here")),
            crate::Platform::MacOs => (
                Access::Deny,
                Some("the command has only the directory that TMPDIR names"),
            ),
        };
        if at.found == Found::Directory && !self.ranks.contains_key(&at.path) {
            self.rules.insert(Rule {
                why,
                ..Rule::new(&at, access, Kind::Private, origin)
            });
            self.links.extend(at.links);
        }
    }

    fn add_platform(&mut self, full_access: bool) {
        let (origin, platform) = (Origin::BuiltIn("platform"), self.context.platform);
        let mut add = |path: &str, access, kind, found, why| {
            let rule = Rule {
                path: path.into(),
                access,
                kind,
                origin: origin.clone(),
                why,
                found,
            };
            self.rules.insert(rule);
        };
        add(
            "/dev",
            Access::Deny,
            Kind::Kernel,
            Found::Directory,
            Some("devices reach the host"),
        );
        if platform == crate::Platform::Linux {
            add(
                "/proc",
                Access::Read,
                Kind::Kernel,
                Found::Directory,
                Some("it holds the kernel's settings"),
            );
        }
        system(platform)
            .devices
            .iter()
            .for_each(|device| add(device, Access::Write, Kind::Device, Found::File, None));
        for private in system(platform)
            .private
            .iter()
            .copied()
            .chain((!full_access).then_some("/tmp"))
        {
            self.add_private(private, Access::Write, origin.clone());
        }
    }

    fn locate(&mut self, entry: &Entry, base: &Path) -> Result<Resolved, Error> {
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
        let (access, origin) = (entry.access, entry.origin.clone());
        let absent = matches!(at.found, Found::Absent | Found::Opaque);
        // Another platform's policy is only ever shown, and this host says nothing of what exists there.
        if entry.anchor == Anchor::Minimal && absent && self.context.platform == crate::HOST {
            return Ok(());
        }
        if ["/proc", "/dev"]
            .iter()
            .any(|kernel| at.path.starts_with(kernel))
            && !at.path.starts_with("/dev/shm")
        {
            if !origin.is_written()
                || (access == Access::Read && at.path.parent() == Some(Path::new("/")))
            {
                return Ok(());
            }
            return Err(
                Error::new(format!("file rules do not apply to {}", escaped(&at.path)))
                    .at(&origin)
                    .help("the sandbox has its own /proc and /dev; `--device PATH` adds a device"),
            );
        }
        if entry.anchor == Anchor::Minimal {
            self.links.extend_from_slice(&at.links);
        } else {
            self.pending.push((at.clone(), access, origin.clone()));
        }
        // On one path a denial always wins; otherwise the later profile does, and within one, `write`.
        let keeps_its_rule = self.ranks.get(&at.path).is_some_and(|&other| {
            let old = self.rules.region(&at.path).access;
            old == Access::Deny || (access != Access::Deny && other == rank && old > access)
        });
        // A grant whose path cannot be followed to its end would land on one of its ancestors.
        let misplaced = at.found == Found::Opaque && access != Access::Deny;
        if entry.glob.is_none() && !keeps_its_rule && !misplaced {
            self.ranks.insert(at.path.clone(), rank);
            // Unlike a flag, an approval never lifts the git guard.
            let is_repository = origin == Origin::Approval && is_dot_git(&at.path);
            self.rules.insert(Rule::new(
                &at,
                access,
                if is_repository {
                    Kind::Repository
                } else {
                    Kind::Entry
                },
                origin,
            ));
        }
        Ok(())
    }

    fn check(&mut self, at: &Resolved, access: Access, origin: &Origin) -> Result<(), Error> {
        if access == Access::Deny {
            self.pin_links(at, origin, None);
            return Ok(());
        }
        self.refuse_hostile_links(at, origin)?;
        let creatable = || self.rules.around(&at.path).access == Access::Write;
        let problem = match at.found {
            Found::Opaque => "cannot be looked into",
            // A file may describe several machines; a flag describes this one.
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
        self.refuse_hostile_links(&at, origin).map(|()| at)
    }

    /// A file may describe several machines, and a denial of the same socket wins.
    pub fn add_socket_if_present(&mut self, path: &Sourced<PathBuf>) -> Result<(), Error> {
        let at = self.trusted_path(&path.value, &path.origin)?;
        let is_denied = self
            .rules
            .at(&at.path)
            .is_some_and(|rule| rule.access == Access::Deny && rule.origin.is_written());
        if at.found == Found::Absent || is_denied {
            Ok(())
        } else {
            self.add_endpoint(&path.value, Kind::Socket, path.origin.clone())
        }
    }

    /// Grants one socket or device.
    pub fn add_endpoint(&mut self, path: &Path, kind: Kind, origin: Origin) -> Result<(), Error> {
        let at = self.trusted_path(path, &origin)?;
        let what = if kind == Kind::Socket {
            "a socket"
        } else {
            "a device"
        };
        let refuse =
            |problem: String| Error::new(format!("{} {problem}", escaped(&at.path))).at(&origin);
        let found = fs::metadata(&at.path)
            .map_err(|error| refuse(format!("cannot be used: {error}")))?
            .file_type();
        if !(if kind == Kind::Socket {
            found.is_socket()
        } else {
            found.is_char_device() || found.is_block_device()
        }) {
            return Err(refuse(format!("is not {what}")));
        }
        if kind == Kind::Device && at.path.starts_with("/dev/pts") {
            return Err(refuse(
                "is a terminal of the host, which cannot be shared".to_owned(),
            ));
        }
        let rule = self.rules.verdict(&at.path);
        if rule.kind == Kind::Reserved
            || (rule.access == Access::Deny
                && rule.origin.is_written()
                && rule.path.parent().is_some())
        {
            return Err(refuse("is denied".to_owned()).labelled(&rule.origin, "by this rule"));
        }
        if !system(self.context.platform)
            .devices
            .iter()
            .any(|standard| at.path == Path::new(standard))
        {
            let access = if kind == Kind::Socket {
                Access::Read
            } else {
                Access::Write
            };
            self.rules.insert(Rule::new(&at, access, kind, origin));
            self.links.extend(at.links);
        }
        Ok(())
    }

    /// Applies the administrator's denials, which nothing beneath them reopens.
    pub fn require(&mut self, denials: &[Entry]) -> Result<(), Error> {
        // `HOME` may name another directory than the account's.
        let of_account = |entry: &Entry| {
            Some(Entry {
                path: self.context.account_path(&entry.path).ok()?,
                ..entry.clone()
            })
        };
        let moved: Vec<_> = denials
            .iter()
            .filter(|entry| entry.path.starts_with("~") && self.context.homes().count() > 1)
            .filter_map(of_account)
            .collect();
        for entry in denials.iter().chain(&moved) {
            let at = self.locate(entry, Path::new("/"))?;
            self.pin_links(&at, &entry.origin, None);
            if entry.glob.is_some() {
                continue;
            }
            let inside = self
                .rules
                .at(&at.path)
                .into_iter()
                .chain(self.rules.beneath(&at.path));
            if let Some(grant) =
                { inside }.find(|rule| rule.access != Access::Deny && rule.origin.is_written())
            {
                return Err(
                    Error::new(format!("the requirements deny {}", escaped(&grant.path)))
                        .labelled(&grant.origin, "granted here")
                        .labelled(&entry.origin, "required here"),
                );
            }
            let denial = Rule::new(&at, Access::Deny, Kind::Entry, entry.origin.clone());
            if self.rules.region(&at.path).is_reopenable() {
                self.rules.insert(denial.clone());
            }
            self.cap(denial);
        }
        Ok(())
    }

    /// For one command with full access: every file that could be read becomes writable.
    pub fn open_up(&mut self) {
        let opened = self
            .rules
            .iter()
            .filter(|rule| (rule.kind, rule.access) == (Kind::Entry, Access::Read));
        let opened: Vec<_> = opened
            .map(|rule| Rule {
                access: Access::Write,
                origin: Origin::Approval,
                ..rule.clone()
            })
            .collect();
        opened.into_iter().for_each(|rule| self.rules.insert(rule));
        if self
            .rules
            .at(Path::new("/tmp"))
            .is_some_and(|rule| rule.kind == Kind::Private)
            && self.rules.region(Path::new("/")).access == Access::Write
        {
            self.rules.remove(Path::new("/tmp"));
        }
    }

    /// For a reviewer's checks.
    pub fn close_up(&mut self) {
        let closed = self
            .rules
            .iter()
            .filter(|rule| (rule.kind, rule.access) == (Kind::Entry, Access::Write));
        let closed: Vec<_> = closed
            .map(|rule| Rule {
                access: Access::Read,
                ..rule.clone()
            })
            .collect();
        closed.into_iter().for_each(|rule| self.rules.insert(rule));
    }
}

/// A link that the repository ships, or that an earlier command left, must not steer a grant.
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
