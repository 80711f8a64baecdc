//! Finds where environment variables move the files that the built-in tables name.

use std::path::{Path, PathBuf};

use ringfence_base::Context;

use crate::builtin::credentials::RELOCATIONS;
use crate::stores::matches;

/// The absolute paths in the variables that `patterns` match, each continued by what follows a `/` in its pattern.
pub(super) fn paths_in(context: &Context, patterns: &[&str]) -> Vec<PathBuf> {
    let mut paths = Vec::new();
    for pattern in patterns {
        let (variable, rest) = pattern.split_once('/').unwrap_or((pattern, ""));
        let is_pattern = variable.contains('*');
        for (name, value) in &context.variables {
            // npm reads its variables in any case.
            if !(name.eq_ignore_ascii_case(variable) || (is_pattern && matches(variable, name))) {
                continue;
            }
            // A colon separates the entries of a list, or is a part of one name.
            let whole = PathBuf::from(value);
            let is_one = value.as_encoded_bytes().contains(&b':') && whole.exists();
            let listed = if is_one {
                vec![whole]
            } else {
                std::env::split_paths(value).collect()
            };
            for path in listed {
                if let Ok(path) = context.absolute(&path, Path::new(""))
                    && path.is_absolute()
                {
                    paths.push(path.join(rest));
                }
            }
        }
    }
    paths
}

/// Each name of the tables that a variable moves, with its other place.
pub(super) fn relocations(context: &Context) -> Vec<(&'static str, PathBuf)> {
    let mut moved = Vec::new();
    for &(variable, from) in RELOCATIONS {
        moved.extend(
            paths_in(context, &[variable])
                .into_iter()
                .map(|to| (from, to)),
        );
    }
    moved
}

/// What is left of `name` beneath `dir`. Both are names of the tables.
pub(super) fn beneath<'a>(name: &'a str, dir: &str) -> Option<&'a str> {
    let rest = name.strip_prefix(dir)?;
    if rest.is_empty() {
        Some(rest)
    } else {
        rest.strip_prefix('/')
    }
}
