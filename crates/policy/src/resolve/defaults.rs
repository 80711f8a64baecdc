//! The rules that nobody has to write: protected names and Ringfence's own files.

use std::path::{Path, PathBuf};

use ringfence_base::paths::{Found, Resolved, resolve};
use ringfence_base::text::escaped;
use ringfence_base::{Error, Origin, Sourced};

use super::grants::{Builder, refuse_hostile_links};
use crate::builtin::protected::{GIT_DIRECTORY, HOME_NAMES, PROJECT_NAMES, TOP_NAMES};
use crate::builtin::system;
use crate::config::GitAccess;
use crate::git::{Repository, Surroundings};
use crate::grants::GIT_GUARD;
use crate::names::{self, PROTECTED_NAMES};
use crate::rules::{Access, Kind, Rule, Rules};

const OWN_FILES: Origin = Origin::BuiltIn("own files");

/// Whether `rule` shows the host's files, rather than the sandbox's own.
pub(super) fn shows_host(rule: &Rule) -> bool {
    !matches!(rule.kind, Kind::Private | Kind::Kernel)
}

impl Builder<'_> {
    /// Adds `rule` if it takes something away and no grant names its path.
    pub fn restrict(&mut self, rule: Rule) {
        let current = self.rules.region(&rule.path);
        let named = current.path.as_os_str() == rule.path.as_os_str()
            && (current.origin.is_written()
                || current.kind == Kind::Repository
                || rule.path == self.workspace.root);
        if current.access > rule.access && shows_host(current) && !named {
            self.rules.insert(rule);
        } else if rule.kind == Kind::Protected
            && current.access != Access::Write
            && shows_host(current)
        {
            self.rules.fold(rule);
        }
    }

    /// Lowers `rule.path` and everything beneath it to at most `rule.access`, whatever names them.
    pub fn cap(&mut self, rule: Rule) {
        cap(&mut self.rules, rule);
    }

    /// Keeps the links that lead to a restricted path from being pointed elsewhere.
    pub fn pin_links(&mut self, at: &Resolved, origin: &Origin, why: Option<&'static str>) {
        for link in &at.links {
            let (path, origin) = (link.clone(), origin.clone());
            self.restrict(Rule {
                path,
                access: Access::Read,
                kind: Kind::Protected,
                origin,
                why,
                found: Found::File,
            });
        }
    }

    pub fn guard(
        &mut self,
        path: &Path,
        access: Access,
        kind: Kind,
        origin: &Origin,
        why: &'static str,
    ) {
        let at = self.resolver.resolve(path);
        self.guard_resolved(at, access, kind, origin, why);
    }

    pub fn guard_resolved(
        &mut self,
        at: Resolved,
        access: Access,
        kind: Kind,
        origin: &Origin,
        why: &'static str,
    ) {
        self.pin_links(&at, origin, Some(why));
        if at.found == Found::Opaque
            && self.rules.region(&at.path).access != Access::Write
            && access == Access::Deny
        {
            // The command has no more right to look in there than we have, and cannot change that.
            return;
        }
        self.restrict(Rule {
            path: at.path,
            access,
            kind,
            origin: origin.clone(),
            why: Some(why),
            found: at.found,
        });
    }

    /// Makes the workspace's git directories visible, and writable if `git` says so.
    pub fn open_repository(&mut self, git: &Sourced<GitAccess>) -> Result<(), Error> {
        let work_tree = self
            .workspace
            .work_tree
            .as_ref()
            .unwrap_or(&self.workspace.root);
        let workspace = self.rules.region(&self.workspace.root).clone();
        let commit = git.value == GitAccess::Commit && workspace.access == Access::Write;
        if git.value == GitAccess::Commit && !commit && matches!(git.origin, Origin::Flag(_)) {
            return Err(Error::new("`--git commit` needs a writable workspace")
                .labelled(&workspace.origin, "it is not writable under")
                .help("add `--sandbox workspace-write`"));
        }
        let dirs = match Repository::at(work_tree) {
            Some(repository) if repository.links_back() => vec![repository.common_dir],
            Some(repository) if commit && !repository.common_dir.starts_with(work_tree) => {
                let dir = escaped(&repository.common_dir);
                return Err(Error::new(format!(
                    "`.git` leads to {dir}, which does not name this work tree in turn"
                ))
                .at(&git.origin)
                .help("the pointer may be forged; if the worktree was moved, run `git worktree repair`"));
            }
            Some(repository) if commit => vec![repository.common_dir],
            None if commit && work_tree.join(".git").symlink_metadata().is_err() => {
                vec![work_tree.join(".git")]
            }
            _ => Vec::new(),
        };
        for dir in dirs {
            let at = self.resolver.resolve(&dir);
            let current = self.rules.region(&at.path);
            // A path that a rule names, or denies, stays as that rule has it.
            if current.path == at.path
                || (current.access == Access::Deny
                    && current.path.parent().is_some()
                    && shows_host(current))
            {
                continue;
            }
            if commit {
                let why = Some("git's hooks, pointers and config stay guarded");
                self.rules.insert(Rule {
                    why,
                    ..Rule::new(&at, Access::Write, Kind::Repository, git.origin.clone())
                });
            } else if workspace.access != Access::Deny
                && (current.access == Access::Deny || !shows_host(current))
            {
                let rule = Rule::new(&at, Access::Read, Kind::Protected, PROTECTED_NAMES);
                self.rules.insert(Rule {
                    why: Some(GIT_DIRECTORY),
                    ..rule
                });
            }
        }
        Ok(())
    }

    pub fn protect_names(&mut self, git: &Surroundings) {
        let is_root = |rule: &&Rule| {
            rule.access == Access::Write && rule.kind == Kind::Entry && rule.found != Found::File
        };
        let mut tops: Vec<PathBuf> = self
            .rules
            .iter()
            .filter(is_root)
            .map(|rule| rule.path.clone())
            .collect();
        // A grant of `~/.config`, or of a parent of the workspace, reaches these tops from the side.
        for top in self.context.homes().chain([self.workspace.root.as_path()]) {
            let top = self.resolver.resolve(top).path;
            let reaches = |root: &PathBuf| top.starts_with(root) || root.parent() == Some(&top);
            if !tops.contains(&top) && tops.iter().any(reaches) {
                tops.push(top);
            }
        }
        self.rules.protect_names();
        let context = self.context;
        for top in &tops {
            if *top != self.workspace.root && names::ends_in_one(top) {
                continue;
            }
            let is_home = context
                .homes()
                .any(|home| self.resolver.resolve(home).path == *top);
            let top = self.resolver.resolve(top);
            let listed = self.names_in(&top);
            let literal = names::each(PROJECT_NAMES).filter(|(name, _)| !names::is_glob(name));
            let literal = literal
                .chain(names::each(TOP_NAMES))
                .chain(names::each(HOME_NAMES).filter(|_| is_home));
            let listed = listed.iter().map(|(name, why)| (name.as_path(), *why));
            for (name, why) in literal
                .map(|(name, why)| (Path::new(name), why))
                .chain(listed)
            {
                let at = self.resolver.resolve_in(&top, name);
                self.guard_resolved(at, Access::Read, Kind::Protected, &PROTECTED_NAMES, why);
            }
        }
        for row in system(context.platform).protected {
            for path in context
                .homes()
                .flat_map(|home| row.names.iter().map(|name| home.join(name)))
            {
                self.guard(
                    &path,
                    Access::Read,
                    Kind::Protected,
                    &PROTECTED_NAMES,
                    row.why,
                );
            }
        }
        tops.extend(
            self.workspace
                .work_tree
                .clone()
                .filter(|tree| !tops.is_empty() && !tops.contains(tree)),
        );
        for repository in tops.iter().filter_map(|top| Repository::at(top)) {
            for dir in [&repository.common_dir, &repository.git_dir] {
                if self.rules.region(dir).kind != Kind::Repository
                    && !self.is_lifted(dir, &repository)
                {
                    self.guard(
                        dir,
                        Access::Read,
                        Kind::Protected,
                        &PROTECTED_NAMES,
                        GIT_DIRECTORY,
                    );
                }
            }
            for file in repository.trusted_files(git) {
                // Inside a git directory, the rule on that directory or the gate's own guard applies.
                let at = self.resolver.resolve(&file);
                if !at.path.starts_with(&repository.common_dir) {
                    let why = "git runs it as a hook or reads it as configuration";
                    self.guard(&file, Access::Read, Kind::Protected, &GIT_GUARD, why);
                }
            }
        }
    }

    /// The project names that exist in `top`. A glob has a rule, and so a mount, only for each of these.
    fn names_in(&mut self, top: &Resolved) -> Vec<(PathBuf, &'static str)> {
        let mut candidates = Vec::new();
        for (entry, _) in self
            .resolver
            .list(&top.path)
            .iter()
            .flat_map(|listing| listing.iter())
        {
            candidates.push(Path::new("/").join(entry));
            if names::is_first_component(entry) {
                let dir = self.resolver.resolve_in(top, entry.as_ref());
                for (inner, _) in self
                    .resolver
                    .list(&dir.path)
                    .iter()
                    .flat_map(|listing| listing.iter())
                {
                    candidates.push(Path::new("/").join(entry).join(inner));
                }
            }
        }
        let found = candidates
            .iter()
            .filter_map(|path| names::find(path, Path::new("/")).next());
        found
            .filter(|name| name.dir == "/")
            .map(|name| (name.path.iter().skip(1).collect(), name.why))
            .collect()
    }

    /// Whether a grant names the whole git directory that holds `dir`.
    fn is_lifted(&self, dir: &Path, repository: &Repository) -> bool {
        let rule = self.rules.region(dir);
        rule.origin.is_written() && rule.path.starts_with(&repository.common_dir)
    }

    pub fn reserve(&mut self, own_files: &[PathBuf]) {
        let context = self.context;
        let config_dirs = [
            Some(context.system_dir.clone()),
            context.config_home().map(|dir| dir.join("ringfence")),
        ];
        let config = config_dirs
            .into_iter()
            .flatten()
            .chain(own_files.iter().cloned())
            .map(|path| (path, Access::Read));
        let state = context.state_dir().map(|dir| (dir, Access::Deny));
        for (path, access) in config.chain(state) {
            let why = Some("it is Ringfence's own configuration or state");
            let at = self.resolver.resolve(&path);
            self.pin_links(&at, &OWN_FILES, why);
            let around = self.rules.region(&at.path);
            if around.kind != Kind::Device
                && (at.found != Found::Opaque || around.access == Access::Write)
            {
                self.cap(Rule {
                    why,
                    ..Rule::new(&at, access, Kind::Reserved, OWN_FILES)
                });
            }
        }
        if self.rules.region(Path::new("/sys")).access == Access::Write
            || self.rules.beneath(Path::new("/sys")).next().is_some()
        {
            let at = self.resolver.resolve(Path::new("/sys"));
            let why = Some("it holds the kernel's settings and the command's own limits");
            self.cap(Rule {
                why,
                ..Rule::new(
                    &at,
                    Access::Read,
                    Kind::Reserved,
                    Origin::BuiltIn("platform"),
                )
            });
        }
    }
}

fn cap(rules: &mut Rules, rule: Rule) {
    let wider = rules
        .beneath(&rule.path)
        .filter(|inner| inner.access > rule.access && shows_host(inner));
    let lowered: Vec<_> = wider
        .map(|inner| Rule {
            path: inner.path.clone(),
            found: inner.found,
            ..rule.clone()
        })
        .collect();
    lowered.into_iter().for_each(|inner| rules.insert(inner));
    let current = rules.region(&rule.path);
    if current.access > rule.access && shows_host(current) {
        rules.insert(rule);
    }
}

pub(super) fn reserve_output(
    rules: &mut Rules,
    workspace: &Path,
    path: &Path,
) -> Result<PathBuf, Error> {
    let at = resolve(path);
    refuse_hostile_links(rules, Some(workspace), &at)?;
    if at.found == Found::Opaque {
        return Err(Error::new(format!(
            "{} cannot be looked into",
            escaped(&at.path)
        )));
    }
    if matches!(at.found, Found::Absent | Found::File)
        && rules.region(&at.path).kind != Kind::Device
    {
        let rule = Rule::new(&at, Access::Read, Kind::Reserved, OWN_FILES);
        cap(
            rules,
            Rule {
                why: Some("Ringfence writes its report there"),
                found: Found::File,
                ..rule
            },
        );
    }
    Ok(at.path)
}
