//! Layers the settings on the command's variables.

use std::ffi::{OsStr, OsString};

use ringfence_base::context::{CARRIER, carrier};
use ringfence_base::text::escaped;
use ringfence_base::{Context, Error};

use super::Flags;
use super::project::{self, Project};
use crate::config::{EnvironmentPolicy, Layer};
use crate::environment::Variables;

/// More than fit into a process's environment.
const MAX_GIT_CONFIG_PAIRS: usize = 100_000;

/// Drops a variable that holds a secret, and its copies.
pub(super) fn withhold(variables: &mut Variables, name: &str, context: &Context) {
    let secret = context
        .variable(name.as_ref())
        .map(|value| value.to_string_lossy())
        .filter(|value| value.len() >= 8);
    variables.retain(|other, value| {
        other != name
            && secret
                .as_ref()
                .is_none_or(|secret| !value.to_string_lossy().contains(&**secret))
    });
}

pub(super) fn of(
    flags: &Flags,
    layers: &[Layer],
    projects: &[Project<'_>],
    context: &Context,
    confined: bool,
) -> Result<Variables, Error> {
    let mut merged = EnvironmentPolicy::default();
    for policy in layers.iter().map(|layer| &layer.environment) {
        merged.inherit = policy.inherit.or(merged.inherit);
        merged.ignore_default_excludes = policy
            .ignore_default_excludes
            .or(merged.ignore_default_excludes);
        merged.exclude.extend_from_slice(&policy.exclude);
        merged.set.extend(policy.set.clone());
        if !policy.include_only.is_empty() {
            merged.include_only.clone_from(&policy.include_only);
        }
    }
    let mut variables = merged.apply(context.variables.iter().cloned().collect(), confined);
    for project in projects {
        variables = project::filter_variables(project.layer, variables);
    }
    variables.retain(|name, _| !name.as_encoded_bytes().starts_with(CARRIER.as_bytes()));
    let passed = |name: &OsStr| {
        context
            .variable(&carrier(name))
            .or_else(|| context.variable(name))
    };
    for (name, value) in &flags.variables {
        let value = value.as_deref().or_else(|| passed(name)).ok_or_else(|| {
            Error::new(format!(
                "`--env {}` names a variable that is not set",
                escaped(name)
            ))
            .help("set it first, or give it a value with `--env NAME=VALUE`")
        })?;
        variables.insert(name.clone(), value.into());
    }
    renumber_git_config(&mut variables);
    Ok(variables)
}

/// Git refuses to start if one of the pairs that `GIT_CONFIG_COUNT` counts has lost a half.
fn renumber_git_config(variables: &mut Variables) {
    let count = variables
        .get(OsStr::new("GIT_CONFIG_COUNT"))
        .and_then(|count| count.to_str()?.parse().ok());
    let Some(count) = count.map(|count: usize| count.min(MAX_GIT_CONFIG_PAIRS)) else {
        return;
    };
    let names = |index: usize| {
        ["KEY", "VALUE"].map(|half| OsString::from(format!("GIT_CONFIG_{half}_{index}")))
    };
    let mut kept = 0;
    for index in 0..count {
        if let [Some(key), Some(value)] = names(index).map(|name| variables.remove(&name)) {
            variables.extend(names(kept).into_iter().zip([key, value]));
            kept += 1;
        }
    }
    variables.insert("GIT_CONFIG_COUNT".into(), kept.to_string().into());
}
