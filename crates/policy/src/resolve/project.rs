//! A project's own file. It is part of a hostile workspace, so it can only take away.

use std::path::Path;

use ringfence_base::context::Workspace;
use ringfence_base::paths::resolve;
use ringfence_base::text::escaped;
use ringfence_base::{Error, Origin, Sourced};

use super::assemble::Assembly;
use super::builder::RulesBuilder;
use super::selection::{Selection, workspace_write_settings};
use super::{PolicyVariant, Sources, is_off, turned_on};
use crate::config::{self, Entry, EnvironmentPolicy, GitAccess, Layer, Mode, Presence, Profile};
use crate::environment::Variables;
use crate::rules::{Access, Kind, Rule, Rules};

/// The most ignored settings that are reported, so that a file cannot flood the terminal.
const MAX_WARNINGS: usize = 5;

/// A project that tightens the policy.
pub(super) struct Project<'a> {
    pub layer: &'a Layer,
    /// The profile that it chose, which the rules must stay within.
    pub cap: Option<Selection>,
    /// Where it lies, unless it is the workspace's own.
    pub outer_root: Option<&'a Path>,
}

impl Sources {
    /// Lowers `selection` to each project's mode. The workspace's own project comes first. Only its settings
    /// get a warning when they are ignored, since trusting the workspace does nothing for the others.
    pub(super) fn projects(
        &self,
        selection: &mut Selection,
        warnings: &mut Vec<String>,
    ) -> Result<Vec<Project<'_>>, Error> {
        let own = lower_selection(&self.project, &self.layers, selection, warnings)?;
        let mut projects = vec![Project {
            layer: &self.project,
            cap: own,
            outer_root: None,
        }];
        for outer in &self.enclosing {
            // Only the system's and the user's layers: the workspace's file must not add to an outer
            // project's profile.
            let cap = lower_selection(&outer.layer, &self.layers[..2], selection, &mut Vec::new())?;
            projects.push(Project {
                layer: &outer.layer,
                cap,
                outer_root: Some(&outer.root),
            });
        }
        Ok(projects)
    }
}

/// Reports that a project's setting at `origin` has no effect.
pub(super) fn warn_ignored(warnings: &mut Vec<String>, origin: &Origin) {
    if !matches!(origin, Origin::File(..)) || warnings.len() >= MAX_WARNINGS {
        return;
    }
    let warning = format!(
        "{origin}: ignored, because a project's file can only tighten the policy until `ringfence trust`"
    );
    if !warnings.contains(&warning) {
        warnings.push(warning);
    }
}

/// Reads a project's `file`. It counts as empty if it is the user's own file.
pub(super) fn load(file: &Path, user_file: Option<&Path>) -> Result<Layer, Error> {
    if file
        .symlink_metadata()
        .is_err_and(|error| ringfence_base::paths::is_absent(&error))
    {
        return Ok(Layer::default());
    }
    let at = resolve(file);
    if user_file.is_some_and(|user_file| resolve(user_file).path == at.path) {
        return Ok(Layer::default());
    }
    // A syntax error quotes its line, which would show any file that a link led to.
    if let Some(link) = at.links.first() {
        let error = Error::new(format!(
            "{} is a symlink, so the project's policy is not read",
            escaped(link)
        ));
        return Err(error.help("replace the link with the file itself"));
    }
    config::load(file, Presence::Optional, Layer::read)
}

/// Warns of the settings that would widen the policy.
fn warn_of_grants(project: &Layer, warnings: &mut Vec<String>) {
    let settings = &project.workspace_write;
    // Finding a setting's line takes a pass over the file, which may hold a great many of them.
    for root in settings.writable_roots.iter().flatten().take(MAX_WARNINGS) {
        warn_ignored(warnings, &root.origin);
    }
    for value in project.environment.set.values().take(MAX_WARNINGS) {
        warn_ignored(warnings, &value.origin);
    }
    for switch in [
        &settings.network_access,
        &project.deny_snapshot,
        &project.package_caches,
        &project.terminal_escapes,
    ] {
        if let Some(origin) = turned_on(switch.as_ref()) {
            warn_ignored(warnings, origin);
        }
    }
}

/// What the project's `[sandbox_workspace_write]` takes away, as a profile.
fn workspace_write_restrictions(project: &Layer, selection: &Selection) -> Profile {
    let name = Sourced::new(
        Mode::WorkspaceWrite.name().to_owned(),
        selection.name.origin.clone(),
    );
    let mut profile = workspace_write_settings(name, std::slice::from_ref(project));
    profile
        .entries
        .retain(|entry| entry.access != Access::Write);
    profile.network.take_if(|network| network.value);
    profile
}

/// Lowers `selection` to the project's mode. Returns the profile that the rules must stay within,
/// if the project chooses one.
fn lower_selection(
    project: &Layer,
    layers: &[Layer],
    selection: &mut Selection,
    warnings: &mut Vec<String>,
) -> Result<Option<Selection>, Error> {
    warn_of_grants(project, warnings);
    if selection.mode == Some(Mode::WorkspaceWrite) {
        let restrictions = workspace_write_restrictions(project, selection);
        selection.profiles.push(restrictions);
    }

    let definitions: Vec<_> = layers.iter().chain([project]).collect();
    let Some(cap) = Selection::written(std::slice::from_ref(project), &definitions)? else {
        return Ok(None);
    };
    let chosen_by_flag = matches!(selection.name.origin, Origin::Flag(_));
    let current = selection.mode.unwrap_or(Mode::WorkspaceWrite);
    match cap.mode {
        Some(mode) if mode > current => warn_ignored(warnings, &cap.name.origin),
        // Flags are a higher layer, so they replace a project's mode. They never replace its rules.
        Some(mode) if mode == current || chosen_by_flag => {}
        Some(mode) if selection.mode.is_some() => {
            *selection = Selection::of_mode(mode, cap.name.origin, &[])
        }
        _ => {
            if current == Mode::FullAccess && chosen_by_flag {
                return Err(Error::new(
                    "full access would replace the project's profile and its rules",
                )
                .labelled(&selection.name.origin, "the mode is set here")
                .labelled(&cap.name.origin, "the profile is chosen here"));
            } else if current == Mode::FullAccess {
                *selection = Selection::of_mode(Mode::WorkspaceWrite, cap.name.origin.clone(), &[]);
            }
            if cap.network().value && !selection.network().value {
                warn_ignored(warnings, &cap.network().origin);
            }
            return Ok(Some(cap));
        }
    }
    Ok(None)
}

impl Project<'_> {
    /// Lowers every path to the lesser of what `files` and the project's profile allow.
    pub fn tighten(
        &self,
        files: &mut RulesBuilder<'_>,
        assembly: &Assembly<'_>,
        flags: &[Entry],
        warnings: &mut Vec<String>,
    ) -> Result<(), Error> {
        let Some(cap) = &self.cap else { return Ok(()) };
        let outer = self.outer_root.map(Workspace::alone);
        let mut project =
            RulesBuilder::new(files.context, outer.as_ref().unwrap_or(files.workspace));
        project.add_unchecked(cap, flags)?;
        if outer.is_some()
            && let Some(layout) = &assembly.sources.clone_layout
        {
            project.repeat_in_clone(layout);
        }
        if assembly.variant == PolicyVariant::FullAccess {
            project.apply_variant(PolicyVariant::FullAccess);
        }
        files.links.append(&mut project.links);

        let grants = &files.rules;
        let limits = &project.rules;
        let mut lowered = Vec::new();
        for at in grants.iter().chain(limits.iter()) {
            let granted = grants.folded_region(&at.path);
            let limit = limits.region(&at.path);
            if outer.is_none() && limit.path == at.path && limit.access > granted.access {
                warn_ignored(warnings, &limit.origin);
            }
            if let Some(rule) = lesser_rule(&at.path, granted, limits, &files.workspace.root) {
                lowered.push(Rule {
                    path: at.path.clone(),
                    found: at.found,
                    ..rule
                });
            }
        }
        for rule in lowered {
            files.rules.insert(rule);
        }
        for glob in limits.globs() {
            // Those of the flags are in `files` already.
            if !matches!(glob.rule.origin, Origin::Flag(_)) {
                files.rules.add_glob(glob.clone());
            }
        }
        Ok(())
    }
}

/// The rule for `path` that allows no more than `granted` and than `limits`. `None` if the path is
/// to be left as it is.
fn lesser_rule(path: &Path, granted: &Rule, limits: &Rules, workspace: &Path) -> Option<Rule> {
    let limit = limits.region(path);
    let is_own_path = granted.path == path;
    let at_most = |access: Access| Rule {
        access: granted.access.min(access),
        ..granted.clone()
    };
    let remainder_of = |rule: &Rule| Rule {
        kind: Kind::Remainder,
        ..rule.clone()
    };
    Some(match granted.kind {
        // A rule in a private directory would uncover the host's file of that name.
        Kind::Private | Kind::Kernel if !is_own_path => return None,
        Kind::Device | Kind::Socket => return None,
        // Outside the workspace, the project's profile cannot know where the repository is.
        Kind::Repository | Kind::Protected if is_own_path && !path.starts_with(workspace) => {
            at_most(limits.region(workspace).access)
        }
        Kind::Private => at_most(limit.access),
        _ if limit.kind == Kind::Private => Rule {
            access: Access::Deny,
            ..remainder_of(limit)
        },
        _ if limit.access < granted.access => remainder_of(limit),
        _ if limit.access == Access::Deny && granted.is_reopenable() => remainder_of(limit),
        Kind::Entry | Kind::Repository if !is_own_path => remainder_of(granted),
        _ => granted.clone(),
    })
}

/// The configured access to git, lowered by the projects unless a flag set it.
pub(super) fn git_access(
    projects: &[Project<'_>],
    layers: &[Layer],
    warnings: &mut Vec<String>,
) -> Sourced<GitAccess> {
    let set = layers.iter().rev().find_map(|layer| layer.git.clone());
    let mut git = set.unwrap_or(Sourced::new(GitAccess::Read, Origin::BuiltIn("default")));
    for project in projects {
        let Some(wanted) = &project.layer.git else {
            continue;
        };
        if wanted.value <= git.value && !matches!(git.origin, Origin::Flag(_)) {
            git = wanted.clone();
        } else if wanted.value > git.value && project.outer_root.is_none() {
            warn_ignored(warnings, &wanted.origin);
        }
    }
    git
}

impl Sources {
    /// Where unfiltered escape sequences are allowed, if they are. A flag overrides the project's `false`.
    pub(super) fn terminal_escapes(&self) -> Option<Origin> {
        let set = self
            .layers
            .iter()
            .rev()
            .find_map(|layer| layer.terminal_escapes.as_ref())?;
        let mut projects = self
            .enclosing
            .iter()
            .map(|outer| &outer.layer)
            .chain([&self.project]);
        let is_refused = projects.any(|project| is_off(project.terminal_escapes.as_ref()));
        if is_refused && !matches!(set.origin, Origin::Flag(_)) {
            return None;
        }
        turned_on(Some(set)).cloned()
    }
}

/// Applies the project's filters. Its `set` table is ignored.
pub(super) fn filter_variables(project: &Layer, variables: Variables) -> Variables {
    let EnvironmentPolicy {
        inherit,
        ignore_default_excludes,
        exclude,
        include_only,
        set: _,
    } = &project.environment;
    let filter = EnvironmentPolicy {
        inherit: *inherit,
        ignore_default_excludes: *ignore_default_excludes,
        exclude: exclude.clone(),
        include_only: include_only.clone(),
        ..EnvironmentPolicy::default()
    };
    filter.apply(variables, false)
}
