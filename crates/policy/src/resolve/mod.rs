//! Turns flags and configuration files into one [`Policy`].
//!
//! [`Sources::load`] reads the files. [`Sources::policy`] selects a mode or profile, assembles the
//! policy (`assemble.rs` has the steps in order), and checks it against the requirements.

mod approvals;
mod assemble;
mod builder;
mod clone;
mod credentials;
mod enclosing;
mod endpoints;
mod files;
mod flags;
mod harness;
mod home;
mod locations;
mod network;
mod own_files;
mod policy;
mod project;
mod protected;
mod requirements;
mod restrict;
mod selection;
mod settings;
mod sources;
#[cfg(test)]
mod tests;
mod variables;

use std::sync::LazyLock;

use ringfence_base::{Error, Origin, Sourced};
use serde::{Deserialize, Serialize};

pub use self::clone::CloneLayout;
pub use self::files::FileTrust;
pub use self::flags::Flags;
pub use self::policy::Policy;
use self::project::Project;
use self::selection::Selection;
pub use self::sources::Sources;
use crate::config::{Layer, Mode};
use crate::grants::Resource;

/// Which variant of the configured policy is wanted.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum PolicyVariant {
    /// The policy as configured.
    Usual,
    /// For one approved command: all is open but for the deny rules and Ringfence's own files.
    FullAccess,
    /// For a reviewer's checks: nothing is writable or reachable.
    ReadOnly,
}

/// What a selected profile is combined with.
#[derive(Clone, Copy)]
struct Overrides<'a> {
    flags: &'a Flags,
    layers: &'a [Layer],
    projects: &'a [Project<'a>],
    /// What approvals have granted.
    grants: &'a [Resource],
}

impl Overrides<'_> {
    fn none() -> Self {
        static NO_FLAGS: LazyLock<Flags> = LazyLock::new(Default::default);
        Self {
            flags: &NO_FLAGS,
            layers: &[],
            projects: &[],
            grants: &[],
        }
    }
}

impl Sources {
    /// Resolves the policy, with what approvals have granted so far.
    pub fn policy(&self, grants: &[Resource], variant: PolicyVariant) -> Result<Policy, Error> {
        let mut warnings = Vec::new();
        let mut selection = self.select(&mut warnings)?;
        let projects = self.projects(&mut selection, &mut warnings)?;
        if variant == PolicyVariant::ReadOnly && selection.is_full_access() {
            selection = Selection::of_mode(Mode::ReadOnly, selection.name.origin, &[]);
        }
        if let Some(layout) = &self.clone_layout
            && !layout.opens_home
        {
            selection.closed_home.get_or_insert(clone::CLONES);
        }
        let overrides = Overrides {
            flags: &self.flags,
            layers: &self.layers,
            projects: &projects,
            grants,
        };
        let mut policy = self.assemble(&selection, overrides, variant)?;
        if variant != PolicyVariant::ReadOnly {
            self.check_requirements(&policy, &selection)?;
        }
        policy.warnings.splice(..0, warnings);
        Ok(policy)
    }
}

/// Where `switch` was turned on, if it is set and on.
fn turned_on(switch: Option<&Sourced<bool>>) -> Option<&Origin> {
    match switch {
        Some(Sourced {
            value: true,
            origin,
        }) => Some(origin),
        _ => None,
    }
}

/// Where `switch` was turned off, if it is set and off.
fn turned_off(switch: Option<&Sourced<bool>>) -> Option<&Origin> {
    match switch {
        Some(Sourced {
            value: false,
            origin,
        }) => Some(origin),
        _ => None,
    }
}

fn is_off(switch: Option<&Sourced<bool>>) -> bool {
    turned_off(switch).is_some()
}
