//! Chooses the mode or profile, and follows `extends`.

use ringfence_base::text::{escaped, suggestion};
use ringfence_base::{Error, Origin, Sourced};

use super::requirements::exceeded;
use super::{Sources, turned_on};
use crate::config::{Anchor, Entry, Layer, Mode, Profile, Requirements, WorkspaceWrite};
use crate::rules::Access;

const MAX_EXTENDS: usize = 16;
const BUILT_IN: [(&str, Mode); 3] = [
    (":read-only", Mode::ReadOnly),
    (":workspace", Mode::WorkspaceWrite),
    (":danger-full-access", Mode::FullAccess),
];
/// `:workspace`, with the home directory closed. It stands for no mode.
const CLOSED_HOME: &str = ":closed-home";

/// The mode or profile in force, with the profiles that it extends.
pub(super) struct Selection {
    pub name: Sourced<String>,
    /// `None` for a profile that stands for no mode.
    pub mode: Option<Mode>,
    /// From the most distant ancestor to the chosen profile.
    pub profiles: Vec<Profile>,
    /// Set if only toolchains and what a rule names can be read in the home directory.
    pub closed_home: Option<Origin>,
}

impl Sources {
    /// The mode or profile that the trusted layers choose, or else the default.
    pub(super) fn select(&self, warnings: &mut Vec<String>) -> Result<Selection, Error> {
        let layers = &self.layers;
        let managed = &self.requirements.managed;
        refuse_changes_to_managed_profiles(layers, managed)?;
        let definitions: Vec<_> = layers.iter().chain([managed]).collect();
        let selection = if let Some(written) = Selection::written(layers, &definitions)? {
            written
        } else if let Some(name) = &managed.profile {
            Selection::of_profile(name, layers, &definitions)?
        } else {
            self.default_selection()
        };
        if let Some(modes) = &self.requirements.modes
            && let Some(mode) = selection.mode
            && !modes.value.contains(&mode)
        {
            return Err(exceeded(
                format_args!("`{}`", mode.name()),
                &selection.name.origin,
                &modes.origin,
            ));
        }
        if selection.mode.is_none()
            && selection.name.value != CLOSED_HOME
            && let Some(origin) = layers
                .iter()
                .find_map(|layer| layer.workspace_write.origin.as_ref())
        {
            let profile = escaped(&selection.name.value);
            warnings.push(format!(
                "{origin}: `sandbox_workspace_write` does not apply to the profile `{profile}`"
            ));
        }
        Ok(selection)
    }

    fn default_selection(&self) -> Selection {
        let (mode, reason) = if self.workspace.work_tree.is_none() {
            (Mode::ReadOnly, "default outside a work tree")
        } else if allows(&self.requirements, Mode::WorkspaceWrite) {
            (Mode::WorkspaceWrite, "default in a work tree")
        } else {
            (Mode::ReadOnly, "default under the requirements")
        };
        Selection::of_mode(mode, Origin::BuiltIn(reason), &self.layers)
    }
}

/// Whether the requirements allow both `mode` and the built-in profile that stands for it.
fn allows(requirements: &Requirements, mode: Mode) -> bool {
    if let Some(modes) = &requirements.modes
        && !modes.value.contains(&mode)
    {
        return false;
    }
    match &requirements.profiles {
        Some(names) => names
            .value
            .iter()
            .any(|name| name == Selection::name_of(mode)),
        None => true,
    }
}

fn refuse_changes_to_managed_profiles(layers: &[Layer], managed: &Layer) -> Result<(), Error> {
    for profile in layers.iter().flat_map(|layer| &layer.profiles) {
        let name = &profile.name;
        if let Some(fixed) = managed
            .profiles
            .iter()
            .find(|fixed| fixed.name.value == name.value)
        {
            return Err(exceeded(
                format_args!("changes to the profile `{}`", escaped(&name.value)),
                &name.origin,
                &fixed.name.origin,
            ));
        }
    }
    Ok(())
}

impl Selection {
    pub fn is_full_access(&self) -> bool {
        self.mode == Some(Mode::FullAccess)
    }

    pub fn scan_depth(&self) -> Option<usize> {
        self.profiles
            .iter()
            .rev()
            .find_map(|profile| profile.scan_depth)
    }

    /// What `layers` select, if anything. Profiles are looked up in `definitions`.
    pub fn written(layers: &[Layer], definitions: &[&Layer]) -> Result<Option<Self>, Error> {
        let ranked = || layers.iter().enumerate().rev();
        let mode = ranked().find_map(|(rank, layer)| Some((rank, layer.mode.as_ref()?)));
        let profile = ranked().find_map(|(rank, layer)| Some((rank, layer.profile.as_ref()?)));
        match (mode, profile) {
            (Some((mode_rank, mode)), Some((profile_rank, profile)))
                if mode_rank >= profile_rank =>
            {
                let mode_name = mode.value.name();
                let name = escaped(&profile.value);
                let built_in = Self::name_of(mode.value);
                Err(Error::new(format!(
                    "the mode `{mode_name}` would replace the profile `{name}` and its rules"
                ))
                .labelled(&mode.origin, "the mode is set here")
                .labelled(&profile.origin, "the profile is chosen here")
                .help(format!(
                    "remove one of them, or replace the profile on purpose with `-P {built_in}`"
                )))
            }
            (_, Some((_, name))) => Self::of_profile(name, layers, definitions).map(Some),
            (Some((_, mode)), None) => {
                Ok(Some(Self::of_mode(mode.value, mode.origin.clone(), layers)))
            }
            (None, None) => match layers.iter().find_map(|layer| layer.profiles.first()) {
                Some(unused) => Err(Error::new("a profile is defined, but none is chosen")
                    .at(&unused.name.origin)
                    .help(format!(
                        "add `default_permissions = \"{}\"` at the top of the file",
                        escaped(&unused.name.value)
                    ))),
                None => Ok(None),
            },
        }
    }

    pub fn of_mode(mode: Mode, origin: Origin, layers: &[Layer]) -> Self {
        let name = Sourced::new(mode.name().to_owned(), origin);
        let mut profiles = vec![built_in(mode)];
        if mode == Mode::WorkspaceWrite {
            profiles.push(workspace_write_settings(name.clone(), layers));
        }
        Self {
            name,
            mode: Some(mode),
            profiles,
            closed_home: None,
        }
    }

    /// The built-in profile that stands for `mode`.
    pub fn name_of(mode: Mode) -> &'static str {
        BUILT_IN
            .iter()
            .find(|(_, other)| *other == mode)
            .map_or("", |(name, _)| name)
    }

    pub fn profile_name(&self) -> &str {
        match self.mode {
            Some(mode) => Self::name_of(mode),
            None => &self.name.value,
        }
    }

    /// Follows `extends` from the profile `chosen`, which is built in or among `definitions`.
    pub fn of_profile(
        chosen: &Sourced<String>,
        layers: &[Layer],
        definitions: &[&Layer],
    ) -> Result<Self, Error> {
        let defined = || definitions.iter().flat_map(|layer| &layer.profiles);
        let mut profiles: Vec<Profile> = Vec::new();
        let mut next = Some(chosen);
        let mut depth = 0;
        let mut closed_home = None;
        while let Some(name) = next {
            if name.value == CLOSED_HOME {
                if depth == 0 {
                    profiles.push(workspace_write_settings(chosen.clone(), layers));
                }
                profiles.push(built_in(Mode::WorkspaceWrite));
                closed_home = Some(name.origin.clone());
                break;
            }
            let refuse = |message: String| Err(Error::new(message).at(&name.origin));
            match BUILT_IN
                .iter()
                .find(|(built_in, _)| *built_in == name.value)
            {
                Some(&(_, mode)) if depth == 0 => {
                    return Ok(Self {
                        name: chosen.clone(),
                        ..Self::of_mode(mode, chosen.origin.clone(), layers)
                    });
                }
                Some((_, Mode::FullAccess)) => {
                    return refuse("a profile cannot extend `:danger-full-access`".into());
                }
                Some(&(_, mode)) => {
                    profiles.push(built_in(mode));
                    break;
                }
                None if profiles.iter().any(|seen| seen.name.value == name.value) => {
                    return refuse(format!(
                        "`extends` leads back to the profile `{}`",
                        escaped(&name.value)
                    ));
                }
                None if depth > MAX_EXTENDS => {
                    return refuse(format!(
                        "`extends` is nested deeper than the limit of {MAX_EXTENDS}"
                    ));
                }
                None => {}
            }
            // A profile that several files define is the sum of their tables.
            let parts: Vec<_> = defined()
                .filter(|profile| profile.name.value == name.value)
                .collect();
            if parts.is_empty() {
                let own = defined().map(|profile| profile.name.value.as_str());
                let known: Vec<_> = BUILT_IN
                    .iter()
                    .map(|(name, _)| *name)
                    .chain([CLOSED_HOME])
                    .chain(own)
                    .collect();
                let error = Error::new(format!("unknown profile `{}`", escaped(&name.value)));
                return Err(error.at(&name.origin).help(suggestion(&name.value, &known)));
            }
            next = parts.iter().rev().find_map(|part| part.extends.as_ref());
            profiles.extend(parts.into_iter().rev().cloned());
            depth += 1;
        }
        profiles.reverse();
        Ok(Self {
            name: chosen.clone(),
            mode: None,
            profiles,
            closed_home,
        })
    }

    pub fn network(&self) -> Sourced<bool> {
        let set = self
            .profiles
            .iter()
            .rev()
            .find_map(|profile| profile.network.clone());
        set.unwrap_or(Sourced::new(false, Origin::BuiltIn("default")))
    }
}

fn built_in(mode: Mode) -> Profile {
    let origin = Origin::BuiltIn(mode.name());
    let (root, workspace) = match mode {
        Mode::ReadOnly => (Access::Read, Access::Read),
        Mode::WorkspaceWrite => (Access::Read, Access::Write),
        Mode::FullAccess => (Access::Write, Access::Write),
    };
    let mut profile = Profile::named(Sourced::new(mode.name().to_owned(), origin.clone()));
    profile.entries = vec![
        Entry::plain(Anchor::Root, "/", root, origin.clone()),
        Entry::plain(Anchor::WorkspaceRoots, "", workspace, origin.clone()),
    ];
    profile.network = Some(Sourced::new(mode == Mode::FullAccess, origin));
    profile
}

/// `[sandbox_workspace_write]`, as the profile that it stands for.
pub(super) fn workspace_write_settings(name: Sourced<String>, layers: &[Layer]) -> Profile {
    let tables = || layers.iter().rev().map(|layer| &layer.workspace_write);
    let switch = |get: fn(&WorkspaceWrite) -> &Option<Sourced<bool>>| {
        tables().find_map(|table| get(table).clone())
    };
    let mut profile = Profile::named(name);
    profile.network = switch(|table| &table.network_access);
    for root in tables()
        .find_map(|table| table.writable_roots.as_ref())
        .into_iter()
        .flatten()
    {
        profile.entries.push(Entry::plain(
            Anchor::Root,
            &root.value,
            Access::Write,
            root.origin.clone(),
        ));
    }
    for (anchor, excluded) in [
        (Anchor::TmpDir, switch(|table| &table.exclude_tmpdir)),
        (Anchor::SlashTmp, switch(|table| &table.exclude_slash_tmp)),
    ] {
        if let Some(origin) = turned_on(excluded.as_ref()) {
            profile
                .entries
                .push(Entry::plain(anchor, "", Access::Read, origin.clone()));
        }
    }
    profile
}
