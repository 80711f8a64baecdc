//! Decides which variables a command receives.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};

use ringfence_base::secret_names::in_variable_names::{STEMS, WHOLE_WORDS};
use ringfence_base::{Context, url};

use crate::assignments::{Syntax, holds_secret};
use crate::config::{EnvironmentPolicy, Inherit};
use crate::glob::wildcard_matches;
use crate::settings::{has_token_for_user, without_credentials};
use crate::stores::is_among;

const CORE: [&str; 11] = [
    "PATH", "SHELL", "TMPDIR", "TEMP", "TMP", "HOME", "LANG", "LC_ALL", "LC_CTYPE", "LOGNAME",
    "USER",
];

/// Names that only look secret. ssh-agent's socket is useless without `--allow-socket`, and git fails
/// outright if it finds `GIT_CONFIG_COUNT` without the keys.
const HARMLESS: [&str; 4] = [
    "PWD",
    "SSH_AUTH_SOCK",
    "GIT_CONFIG_KEY_*",
    "TOKENIZERS_PARALLELISM",
];

/// Direnv and mise keep an encoded copy of every variable that they set or replaced.
const SAVED_ENVIRONMENTS: [&str; 2] = ["DIRENV_DIFF", "__MISE_DIFF"];

/// Without one of these, a tool would turn to the public registry, and send it the names of private packages.
pub(crate) const REGISTRIES: &[&str] = &[
    "*_REGISTRY",
    "YARN_NPM_REGISTRY_SERVER",
    "PIP_*INDEX_URL",
    "PIP_FIND_LINKS",
    "UV_*INDEX",
    "UV_*INDEX_URL",
    "POETRY_REPOSITORIES_*_URL",
    "CONDA_CHANNEL*",
    "GOPROXY",
    "CARGO_REGISTRIES_*_INDEX",
    "BUNDLE_MIRROR__*",
];

/// Their values are shell code.
const SCRIPTS: [&str; 4] = ["BASH_FUNC_*", "PROMPT_COMMAND", "PS1", "PS4"];

/// The values of the variables that look secret.
pub fn secret_values(context: &Context) -> impl Iterator<Item = String> {
    let secrets = context
        .variables
        .iter()
        .filter(|(name, value)| looks_secret(name, value));
    secrets.map(|(_, value)| value.to_string_lossy().into_owned())
}

pub(crate) type Variables = BTreeMap<OsString, OsString>;

impl EnvironmentPolicy {
    /// Filters `variables` and adds to them, in the same order as Codex: `inherit`, the secrets,
    /// `exclude`, `set`, and `include_only`.
    pub(crate) fn apply(
        &self,
        mut variables: Variables,
        drop_secrets_by_default: bool,
    ) -> Variables {
        let drop_secrets = match self.ignore_default_excludes {
            Some(ignore) => !ignore,
            None => drop_secrets_by_default,
        };
        variables.retain(|name, value| {
            if drop_secrets
                && let Some(text) = value.to_str()
                && url::occurs_in(text)
                && listed(REGISTRIES, name)
            {
                *value = without_credentials(text).into();
            }
            let inherited = match self.inherit.unwrap_or(Inherit::All) {
                Inherit::All => true,
                Inherit::Core => CORE.iter().any(|core| name == core),
                Inherit::None => false,
            };
            inherited
                && !(drop_secrets && looks_secret(name, value))
                && !listed(&self.exclude, name)
        });
        variables.extend(
            self.set
                .iter()
                .map(|(name, value)| (name.into(), value.value.clone().into())),
        );
        variables
            .retain(|name, _| self.include_only.is_empty() || listed(&self.include_only, name));
        variables
    }
}

fn listed(patterns: &[impl AsRef<str>], name: &OsStr) -> bool {
    patterns
        .iter()
        .any(|pattern| wildcard_matches(pattern.as_ref(), &name.to_string_lossy()))
}

pub(crate) fn looks_secret(name: &OsStr, value: &OsStr) -> bool {
    let lower = name.as_encoded_bytes().to_ascii_lowercase();
    let has = |part: &str| {
        let part = part.as_bytes();
        (0..lower.len()).any(|at| lower[at] == part[0] && lower[at..].starts_with(part))
    };
    let by_name = STEMS.any(has)
        || lower
            .split(|&byte| byte == b'_')
            .any(|word| WHOLE_WORDS.contains(word));
    let syntax = if is_among(&SCRIPTS, name) {
        Syntax::Script
    } else {
        Syntax::Value
    };
    let value = value.to_string_lossy();
    (by_name && !listed(&HARMLESS, name))
        || (value.starts_with("https://") && has("webhook"))
        || has_token_for_user(&value)
        || is_among(&SAVED_ENVIRONMENTS, name)
        || holds_secret(&value, syntax)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn tells_secrets_from_ordinary_variables() {
        let secret = |name: &str, value: &str| looks_secret(name.as_ref(), value.as_ref());
        for name in [
            "OPENAI_API_KEY",
            "github_token",
            "PGPASSWORD",
            "MYSQL_PWD",
            "GH_PAT",
            "npm_config__auth",
        ] {
            assert!(secret(name, "x"), "{name}");
        }
        for name in [
            "PATH",
            "PWD",
            "OLDPWD",
            "GIT_AUTHOR_NAME",
            "GIT_CONFIG_KEY_0",
            "SSH_AUTH_SOCK",
        ] {
            assert!(!secret(name, "x"), "{name}");
        }
        assert!(secret(
            "DATABASE_URL",
            "postgres://me:hunter2@example.com/db"
        ));
        assert!(!secret(
            "DATABASE_URL",
            "postgres://me@example.com:5432/a:b@c"
        ));
        assert!(secret(
            "SENTRY_DSN",
            "https://0a1b2c3d4e5f60718293a4b5c6d7e8f9@example.com/1"
        ));
        assert!(secret(
            "SLACK_WEBHOOK_URL",
            "https://example.com/services/a"
        ));
        assert!(!secret("REMOTE", "https://me@example.com/a.git") && !secret("WEBHOOK_PORT", "80"));
    }
}
