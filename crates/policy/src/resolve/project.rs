//! A project's own file. It is part of a hostile workspace, so it can only take away.

use std::path::Path;

use ringfence_base::context::Workspace;
use ringfence_base::paths::resolve;
use ringfence_base::text::escaped;
use ringfence_base::{Error, Origin, Sourced};

use super::grants::Builder;
use super::selection::Selection;
use super::{CloneLayout, Shape, Sources};
use crate::config::{self, Entry, EnvironmentPolicy, GitAccess, Layer, Mode};
use crate::environment::Variables;
use crate::rules::{Access, Kind, Rule};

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
        let own = cap(&self.project, &self.layers, selection, warnings)?;
        let mut projects = vec![Project {
            layer: &self.project,
            cap: own,
            outer_root: None,
        }];
        for outer in &self.enclosing {
            // The system's and the user's: the workspace's file must not add to an outer project's profile.
            let cap = cap(&outer.layer, &self.layers[..2], selection, &mut Vec::new())?;
            projects.push(Project {
                layer: &outer.layer,
                cap,
                outer_root: Some(&outer.root),
            });
        }
        Ok(projects)
    }
}

pub(super) fn ignore(warnings: &mut Vec<String>, origin: &Origin) {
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
    config::load(file, false, Layer::read)
}

/// The profile that the rules must stay within, if the project sets one.
fn cap(
    project: &Layer,
    layers: &[Layer],
    selection: &mut Selection,
    warnings: &mut Vec<String>,
) -> Result<Option<Selection>, Error> {
    let settings = &project.workspace_write;
    // Finding a setting's line takes a pass over the file, which may hold a great many of them.
    let roots = settings
        .writable_roots
        .iter()
        .flatten()
        .take(MAX_WARNINGS)
        .map(|root| &root.origin);
    let switches = [
        &settings.network_access,
        &project.deny_snapshot,
        &project.package_caches,
        &project.terminal_escapes,
    ]
    .into_iter()
    .flatten();
    let variables = project
        .environment
        .set
        .values()
        .take(MAX_WARNINGS)
        .map(|value| &value.origin);
    let widening = roots.chain(variables).chain(
        switches
            .filter(|switch| switch.value)
            .map(|switch| &switch.origin),
    );
    widening.for_each(|origin| ignore(warnings, origin));
    if selection.mode == Some(Mode::WorkspaceWrite) {
        let mut stricter = Selection::of_mode(
            Mode::WorkspaceWrite,
            selection.name.origin.clone(),
            std::slice::from_ref(project),
        );
        if let Some(mut profile) = stricter.profiles.pop() {
            profile
                .entries
                .retain(|entry| entry.access != Access::Write);
            profile.network = profile.network.filter(|network| !network.value);
            selection.profiles.push(profile);
        }
    }

    let definitions: Vec<_> = layers.iter().chain([project]).collect();
    let Some(cap) = Selection::written(std::slice::from_ref(project), &definitions)? else {
        return Ok(None);
    };
    let chosen_by_flag = matches!(selection.name.origin, Origin::Flag(_));
    let current = selection.mode.unwrap_or(Mode::WorkspaceWrite);
    match cap.mode {
        Some(mode) if mode > current => ignore(warnings, &cap.name.origin),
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
                ignore(warnings, &cap.network().origin);
            }
            return Ok(Some(cap));
        }
    }
    Ok(None)
}

/// Lowers every path to the lesser of what `files` and the project's profile allow.
pub(super) fn tighten(
    files: &mut Builder<'_>,
    Project {
        cap, outer_root, ..
    }: &Project<'_>,
    flags: &[Entry],
    (shape, stage): (Shape, Option<&CloneLayout>),
    warnings: &mut Vec<String>,
) -> Result<(), Error> {
    let Some(cap) = cap else { return Ok(()) };
    let outer = outer_root.map(Workspace::alone);
    let mut project = Builder::new(files.context, outer.as_ref().unwrap_or(files.workspace));
    project.add_unchecked(cap, flags)?;
    if let Some(stage) = stage.filter(|_| outer.is_some()) {
        project.repeat_in_clone(stage);
    }
    if shape == Shape::FullAccess {
        project.open_up();
    }
    files.links.append(&mut project.links);
    let (ours, theirs) = (files.rules.clone(), project.rules);
    for at in ours.iter().chain(theirs.iter()) {
        let (granted, limit) = (ours.folded_region(&at.path), theirs.region(&at.path));
        if outer.is_none() && limit.path == at.path && limit.access > granted.access {
            ignore(warnings, &limit.origin);
        }
        let is_own_path = granted.path == at.path;
        let rule = match granted.kind {
            // A rule in a private directory would uncover the host's file of that name.
            Kind::Private | Kind::Kernel if !is_own_path => continue,
            Kind::Device | Kind::Socket => continue,
            // Outside the workspace, the project's profile cannot know where the repository is.
            Kind::Repository | Kind::Protected
                if is_own_path && !at.path.starts_with(&files.workspace.root) =>
            {
                Rule {
                    access: granted
                        .access
                        .min(theirs.region(&files.workspace.root).access),
                    ..granted.clone()
                }
            }
            Kind::Private => Rule {
                access: granted.access.min(limit.access),
                ..granted.clone()
            },
            _ if limit.kind == Kind::Private => Rule {
                access: Access::Deny,
                kind: Kind::Remainder,
                ..limit.clone()
            },
            _ if limit.access < granted.access
                || (limit.access == Access::Deny && granted.is_reopenable()) =>
            {
                Rule {
                    kind: Kind::Remainder,
                    ..limit.clone()
                }
            }
            Kind::Entry | Kind::Repository if !is_own_path => Rule {
                kind: Kind::Remainder,
                ..granted.clone()
            },
            _ => granted.clone(),
        };
        files.rules.insert(Rule {
            path: at.path.clone(),
            found: at.found,
            ..rule
        });
    }
    let own = theirs
        .globs()
        .iter()
        .filter(|glob| !matches!(glob.rule.origin, Origin::Flag(_)));
    own.for_each(|glob| files.rules.add_glob(glob.clone()));
    Ok(())
}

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
            ignore(warnings, &wanted.origin);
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
        let is_refused = projects.any(|project| {
            project
                .terminal_escapes
                .as_ref()
                .is_some_and(|switch| !switch.value)
        });
        let is_flag = matches!(set.origin, Origin::Flag(_));
        (set.value && (is_flag || !is_refused)).then(|| set.origin.clone())
    }
}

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
