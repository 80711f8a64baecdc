//! Layers the settings on the command's variables.

use std::ffi::{OsStr, OsString};

use ringfence_base::context::{PASSTHROUGH_PREFIX, passthrough_variable};
use ringfence_base::text::escaped;
use ringfence_base::{Context, Error};

use super::assemble::Assembly;
use super::{Overrides, project};
use crate::config::{EnvironmentPolicy, Layer};
use crate::environment::Variables;

/// More than fit into a process's environment.
const MAX_GIT_CONFIG_PAIRS: usize = 100_000;

/// A shorter value would be found in variables that have nothing to do with it.
const MIN_SECRET_BYTES: usize = 8;

/// Drops the variable `name`, which holds a secret, and every variable that contains its value.
pub(super) fn withhold(variables: &mut Variables, name: &str, context: &Context) {
    variables.remove(OsStr::new(name));
    let Some(secret) = context.variable(name.as_ref()) else {
        return;
    };
    let secret = secret.to_string_lossy();
    if secret.len() >= MIN_SECRET_BYTES {
        variables.retain(|_, value| !value.to_string_lossy().contains(&*secret));
    }
}

fn merge_layers(layers: &[Layer]) -> EnvironmentPolicy {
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
    merged
}

/// The caller's variables, filtered by the layers and the projects, and then those of `--env`.
pub(super) fn resolve(assembly: &Assembly<'_>) -> Result<Variables, Error> {
    let Overrides {
        flags,
        layers,
        projects,
        ..
    } = assembly.overrides;
    let context = &assembly.sources.context;
    let inherited = context.variables.iter().cloned().collect();
    let drop_secrets_by_default = !assembly.selection.is_full_access();
    let mut variables = merge_layers(layers).apply(inherited, drop_secrets_by_default);
    for project in projects {
        variables = project::filter_variables(project.layer, variables);
    }
    variables.retain(|name, _| {
        !name
            .as_encoded_bytes()
            .starts_with(PASSTHROUGH_PREFIX.as_bytes())
    });
    let passed = |name: &OsStr| {
        context
            .variable(&passthrough_variable(name))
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
