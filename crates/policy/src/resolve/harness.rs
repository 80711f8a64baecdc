//! The settings on harnesses, and the sandboxes beside the commands': the harness's own, and its MCP servers'.

use std::path::{Path, PathBuf};

use ringfence_base::context::{Context, Workspace};
use ringfence_base::paths::{Found, resolve};
use ringfence_base::text::escaped;
use ringfence_base::{Error, Origin, Sourced};

use super::builder::RulesBuilder;
use super::credentials::Audience;
use super::endpoints::Endpoint;
use super::project::warn_ignored;
use super::selection::Selection;
use super::settings::CommandAccess;
use super::{Overrides, Policy, PolicyVariant, Sources, variables};
use crate::config::{Anchor, Entry, GitAccess, Mode, Profile, allow_pattern};
use crate::environment::looks_secret;
use crate::git::GlobalGitConfig;
use crate::grants::Resource;
use crate::harness::{HarnessMask, HarnessSandbox, Harnesses};
use crate::network::Filter;
use crate::rules::{Access, Kind, Rule};

const ORIGIN: Origin = Origin::BuiltIn("harness");

impl Sources {
    pub fn harnesses(&self, warnings: &mut Vec<String>) -> Harnesses {
        if let Some(origin) = &self.project.run_origin {
            warn_ignored(warnings, origin);
        }
        if let Some(origin) = &self.project.harness_origin {
            warnings.push(format!(
                "{origin}: ignored, because a project cannot set up a harness"
            ));
        }
        let mut all = self.requirements.managed.harnesses.clone();
        for layer in self.layers.iter().map(|layer| layer.harnesses.clone()) {
            all.implementer = layer.implementer.over(&all.implementer);
            all.reviewer = layer.reviewer.over(&all.reviewer);
            all.server_profiles.extend(layer.server_profiles);
            all.pinned.extend(layer.pinned);
            for (name, theirs) in layer.extras {
                let ours = all.extras.entry(name).or_default();
                let absolute =
                    |path: PathBuf| self.context.absolute(&path, Path::new("/")).unwrap_or(path);
                ours.program = theirs.program.map(absolute).or(ours.program.take());
                ours.read.extend(theirs.read.into_iter().map(absolute));
                ours.allow_hosts.extend(theirs.allow_hosts);
                ours.env.extend(theirs.env);
            }
        }
        all
    }

    /// For an MCP server: `profile` alone, or else the commands' policy. It has no approvals, and no port.
    pub fn server_policy(
        &self,
        profile: Option<&Sourced<String>>,
        mask: &HarnessMask,
    ) -> Result<Policy, Error> {
        let mut policy = match profile {
            None => self.policy(&[], PolicyVariant::Usual)?,
            Some(name) => {
                let definitions: Vec<_> = self
                    .layers
                    .iter()
                    .chain([&self.requirements.managed])
                    .collect();
                let selection = Selection::of_profile(name, &self.layers, &definitions)?;
                let overrides = Overrides {
                    layers: &self.layers,
                    ..Overrides::none()
                };
                let policy = self.assemble(&selection, overrides, PolicyVariant::Usual)?;
                self.check_requirements(&policy, &selection)?;
                policy
            }
        };
        policy.pauses = false;
        policy.published.clear();
        if let Some(filter) = &mut policy.filter {
            filter.asks = false;
        }
        policy.apply_mask(mask, &self.context)?;
        Ok(policy)
    }

    /// [`Self::policy`], for the commands of a harness.
    pub fn masked_policy(
        &self,
        grants: &[Resource],
        variant: PolicyVariant,
        mask: &HarnessMask,
    ) -> Result<Policy, Error> {
        let mut policy = self.policy(grants, variant)?;
        policy.apply_mask(mask, &self.context)?;
        Ok(policy)
    }

    /// For commands that a harness confines itself. Its sandbox could not hide the secrets inside the toolchains,
    /// so those stay closed.
    pub fn native_policy(&self, mask: &HarnessMask) -> Result<Policy, Error> {
        let mut policy = self.masked_policy(&[], PolicyVariant::Usual, mask)?;
        policy.close_toolchains();
        Ok(policy)
    }

    /// For a harness. Of the configuration, only the required denials apply, and not to its own files.
    pub fn harness_policy(&self, sandbox: &HarnessSandbox) -> Result<Policy, Error> {
        let workspace = Workspace::alone(&sandbox.start_dir);
        let mut profile = Profile::named(Sourced::new("harness".to_owned(), ORIGIN));
        let base = if sandbox.reads_widely {
            Anchor::Root
        } else {
            Anchor::Minimal
        };
        profile
            .entries
            .push(Entry::plain(base, "", Access::Read, ORIGIN));
        let selection = Selection {
            name: profile.name.clone(),
            mode: None,
            profiles: vec![profile],
            closed_home: None,
        };
        let mut files = RulesBuilder::new(&self.context, &workspace);
        files.add_profile(&selection, &[])?;
        files.hide_credentials(Audience::Harness);
        files.reserve(&[]);
        files.add_required_denials(&self.requirements.deny_read)?;
        if sandbox.reads_widely {
            let settings = files.find_settings(&GlobalGitConfig::of(&self.context));
            files.protect_settings(settings, CommandAccess::default());
        }
        for (path, access) in &sandbox.paths {
            add_harness_path(&mut files, path, *access);
        }
        if let Some(socket) = &sandbox.socket {
            files.add_endpoint(socket, Endpoint::Socket, ORIGIN)?;
        }
        let mut deny = self.requirements.network.settings.deny.clone();
        deny.retain(|rule| !rule.value.is_any_host());
        let filter = Filter {
            origin: ORIGIN,
            allow: sandbox
                .hosts
                .iter()
                .map(|host| allow_pattern(host, ORIGIN))
                .collect::<Result<_, _>>()?,
            deny,
            caps: Vec::new(),
            // Only the user names these hosts, and a company's gateway often has a private address.
            local: Some(ORIGIN),
            limited: None,
            requests: Vec::new(),
            credentials: Vec::new(),
            tokens: Vec::new(),
            upstream: true,
            socks: false,
            asks: false,
        };
        self.finish_harness_policy(files, sandbox, Some(filter))
    }

    /// For a harness that confines its commands itself, and cannot do so from within a sandbox.
    pub fn unconfined_harness_policy(&self, sandbox: &HarnessSandbox) -> Result<Policy, Error> {
        let workspace = Workspace::alone(&sandbox.start_dir);
        let mut files = RulesBuilder::new(&self.context, &workspace);
        files.add_profile(&Selection::of_mode(Mode::FullAccess, ORIGIN, &[]), &[])?;
        self.finish_harness_policy(files, sandbox, None)
    }

    fn finish_harness_policy(
        &self,
        files: RulesBuilder<'_>,
        sandbox: &HarnessSandbox,
        filter: Option<Filter>,
    ) -> Result<Policy, Error> {
        let (rules, links) = files.finish();
        Ok(Policy {
            platform: self.context.platform,
            work_tree: self.workspace.work_tree.clone(),
            workspace: sandbox.start_dir.clone(),
            start_dir: sandbox.start_dir.clone(),
            name: Sourced::new("harness".to_owned(), ORIGIN),
            full_access: filter.is_none(),
            rules,
            links,
            private_tmpdir: filter.is_some(),
            network: Sourced::new(true, ORIGIN),
            filter,
            published: Default::default(),
            all_sockets: None,
            terminal_escapes: self.terminal_escapes(),
            caches: None,
            git: Sourced::new(GitAccess::Read, ORIGIN),
            global_git_config: GlobalGitConfig::of(&self.context),
            deny_snapshot: None,
            scan_depth: None,
            variables: sandbox.variables.clone(),
            dropped_variables: Vec::new(),
            approvals: self.approvals(&mut Vec::new())?,
            pauses: false,
            warnings: Vec::new(),
            outputs: Vec::new(),
        })
    }
}

/// Adds the rule on one of the harness's own paths.
fn add_harness_path(files: &mut RulesBuilder<'_>, path: &Path, access: Access) {
    let at = files.resolver.resolve(path);
    // A read-only path in a writable directory needs its rule even if it is absent, or the harness
    // could create it.
    let is_guard = access == Access::Read && files.rules.around(&at.path).access == Access::Write;
    if at.found == Found::Opaque || (at.found == Found::Absent && !is_guard) {
        return;
    }
    if access == Access::Write {
        let beneath: Vec<_> = files
            .rules
            .beneath(&at.path)
            .map(|rule| rule.path.clone())
            .collect();
        for path in &beneath {
            files.rules.remove(path);
        }
        files.rules.stores.open(&at.path);
    }
    let kind = if is_guard {
        Kind::Protected
    } else {
        Kind::Entry
    };
    files.rules.insert(Rule::new(&at, access, kind, ORIGIN));
    files.pin_links(&at, &ORIGIN, None);
    files.links.extend(at.links);
}

impl Policy {
    /// The last step of resolving, so that no grant reopens what the mask hides.
    fn apply_mask(&mut self, mask: &HarnessMask, context: &Context) -> Result<(), Error> {
        let added = mask
            .variables
            .iter()
            .filter(|(name, value)| !looks_secret(name, value));
        self.variables.extend(added.cloned());
        for name in &mask.withheld {
            variables::withhold(&mut self.variables, &name.to_string_lossy(), context);
        }
        for path in &mask.guarded {
            self.guard_harness_path(path);
        }
        for path in &mask.hidden {
            self.hide_harness_path(path, &mask.shown)?;
        }
        Ok(())
    }

    /// Makes `path` read-only if commands could write to it, unless it holds the workspace.
    fn guard_harness_path(&mut self, path: &Path) {
        let at = resolve(path);
        let around = self.rules.region(&at.path);
        if around.access == Access::Write
            && around.kind != Kind::Private
            && !self.workspace.starts_with(&at.path)
        {
            self.rules.insert(Rule {
                why: Some("a harness loads hooks, skills or instructions from it"),
                ..Rule::new(&at, Access::Read, Kind::Reserved, ORIGIN)
            });
        }
    }

    /// Hides `hidden` from commands, except for those of `exceptions` that lie within it.
    fn hide_harness_path(&mut self, hidden: &Path, exceptions: &[PathBuf]) -> Result<(), Error> {
        let at = resolve(hidden);
        if self.workspace.starts_with(&at.path) {
            let dir = escaped(&at.path);
            return Err(Error::new(format!(
                "the workspace lies in {dir}, which commands must not see"
            )));
        }
        let mut shown = Vec::new();
        for path in exceptions {
            let inner = resolve(path);
            if inner.path.starts_with(&at.path)
                && matches!(inner.found, Found::Directory | Found::File)
                && self.may_show(&inner.path)
            {
                shown.push(inner);
            }
        }
        let around = self.rules.region(&at.path);
        if around.kind == Kind::Private || at.found == Found::Opaque {
            return Ok(());
        }
        let is_visible = around.access != Access::Deny || around.is_reopenable();
        // Of the rules beneath the hidden path, only denials within a shown path are still needed.
        let is_kept = |path: &PathBuf| {
            self.rules.region(path).access == Access::Deny
                && shown.iter().any(|inner| path.starts_with(&inner.path))
        };
        let dropped: Vec<_> = self
            .rules
            .beneath(&at.path)
            .map(|rule| rule.path.clone())
            .filter(|path| !is_kept(path))
            .collect();
        for path in &dropped {
            self.rules.remove(path);
        }
        let why = Some("it holds the harness's sign-in and conversations");
        if is_visible {
            self.rules.insert(Rule {
                why,
                ..Rule::new(&at, Access::Deny, Kind::Reserved, ORIGIN)
            });
        }
        for inner in shown {
            self.rules.insert(Rule {
                why,
                ..Rule::new(&inner, Access::Read, Kind::Reserved, ORIGIN)
            });
            self.links.extend(inner.links);
        }
        Ok(())
    }

    /// Whether nothing denies `path` but the defaults that close agents' directories and the home directory.
    fn may_show(&self, path: &Path) -> bool {
        let mut rules = path.ancestors().filter_map(|dir| self.rules.at(dir));
        self.rules.matching_glob(path).is_none()
            && rules
                .find(|rule| !rule.is_reopenable())
                .is_some_and(|rule| rule.access != Access::Deny)
    }

    /// Whether commands can change what `path` names.
    pub fn is_tainted(&self, path: &Path) -> bool {
        let at = resolve(path);
        let is_open = |path: &PathBuf| {
            let rule = self.rules.verdict(path);
            !self.full_access && rule.access == Access::Write && rule.kind != Kind::Private
        };
        let is_in_work_tree = |path: &PathBuf| {
            self.work_tree
                .as_ref()
                .is_some_and(|tree| path.starts_with(tree))
        };
        // In a clone's policy the original workspace is merely hidden, so the two checks above miss it.
        let is_original = |path: &PathBuf| self.rules.verdict(path).origin == super::clone::CLONES;
        at.links
            .iter()
            .chain([&at.path])
            .any(|path| is_open(path) || is_in_work_tree(path) || is_original(path))
    }
}
