//! The top level of a configuration file, which Ringfence may share with Codex.

use ringfence_base::text::{escaped, nearest};
use ringfence_base::{Error, Sourced};

use super::document::Item;
use super::profile::{Profile, host_path};
use super::{EnvironmentPolicy, Layer, WorkspaceWrite, approvals};

const FORMAT_VERSION: usize = 1;

pub(super) const KEYS: &[&str] = &[
    "allow_terminal_escapes",
    "approval_policy",
    "approval_timeout",
    "approvals_reviewer",
    "auto_review",
    "default_permissions",
    "deny_snapshot",
    "features",
    "git_access",
    "harness",
    "package_caches",
    "permissions",
    "pinned",
    "ringfence_version",
    "run",
    "sandbox_mode",
    "sandbox_workspace_write",
    "shell_environment_policy",
];
pub(super) const WORKSPACE_WRITE_KEYS: &[&str] = &[
    "exclude_slash_tmp",
    "exclude_tmpdir_env_var",
    "network_access",
    "writable_roots",
];
pub(super) const ENVIRONMENT_KEYS: &[&str] = &[
    "exclude",
    "experimental_use_profile",
    "filters",
    "ignore_default_excludes",
    "include_only",
    "inherit",
    "set",
];

/// Keys that are too far from ours to be a slip of the finger, but clearly meant for the sandbox.
const STRAYS: &[(&str, &str)] = &[
    ("sandbox", "use `sandbox_mode`"),
    ("mode", "use `sandbox_mode`"),
    ("git", "use `git_access`"),
    (
        "profile",
        "Codex no longer accepts it; select a permission profile with `default_permissions`",
    ),
    ("permission_profile", "use `default_permissions`"),
    ("sandbox_permissions", "use `default_permissions`"),
    ("writable_roots", "move it into `[sandbox_workspace_write]`"),
    ("network_access", "move it into `[sandbox_workspace_write]`"),
    ("filesystem", "use `[permissions.NAME.filesystem]`"),
    ("deny", "use `[permissions.NAME.filesystem]`"),
    ("deny_read", "use `[permissions.NAME.filesystem]`"),
    ("network", "use `[permissions.NAME.network]`"),
    ("domains", "use `[permissions.NAME.network.domains]`"),
    (
        "credentials",
        "use `[permissions.NAME.network.credentials.VARIABLE]`",
    ),
    ("network_proxy", "move it into `[features]`"),
];

impl Layer {
    pub fn read(document: Item<'_>) -> Result<Self, Error> {
        let mut layer = Self {
            source: Some(document.source().clone()),
            ..Self::default()
        };
        for item in document.table()? {
            match item.key {
                "ringfence_version" => check_version(item)?,
                "sandbox_mode" => layer.mode = Some(item.choice()?),
                "default_permissions" => layer.profile = Some(item.text()?),
                "permissions" => {
                    layer.profiles = item
                        .table()?
                        .into_iter()
                        .map(Profile::read)
                        .collect::<Result<_, _>>()?;
                }
                "sandbox_workspace_write" => layer.workspace_write = read_workspace_write(item)?,
                "shell_environment_policy" => layer.environment = read_environment(item)?,
                "git_access" => layer.git = Some(item.choice()?),
                "deny_snapshot" => layer.deny_snapshot = Some(item.boolean()?),
                "allow_terminal_escapes" => layer.terminal_escapes = Some(item.boolean()?),
                "package_caches" => layer.package_caches = Some(item.boolean()?),
                "features" => layer.read_features(item)?,
                "approval_policy" => layer.approvals.policy = Some(approvals::policy(item)?),
                "approval_timeout" => layer.approvals.timeout = Some(approvals::seconds(item)?),
                "approvals_reviewer" => layer.approvals.reviewer = Some(item.choice()?),
                "auto_review" => layer.approvals.auto_review = Some(approvals::auto_review(item)?),
                "run" => {
                    layer.run_origin = Some(item.key_origin());
                    layer.harnesses.read_run(item)?;
                }
                "harness" => {
                    layer.harness_origin = Some(item.key_origin());
                    layer.harnesses.read_harness(item)?;
                }
                "pinned" => layer.harnesses.read_pinned(item)?,
                _ => check_unrelated(item)?,
            }
        }
        Ok(layer)
    }

    fn read_features(&mut self, features: Item<'_>) -> Result<(), Error> {
        for item in features.table()? {
            match item.key {
                "network_proxy" if item.is_table() => {
                    let mut enabled = None;
                    for setting in item.table()? {
                        match setting.key {
                            "enabled" => enabled = Some(setting.boolean()?.value),
                            "transparent_tcp" | "credential_broker" => {}
                            _ => self.proxy_settings.read(setting)?,
                        }
                    }
                    let enabled = enabled.or(self.proxy_settings.filter.as_ref().map(|_| true));
                    self.proxy = enabled.map(|enabled| Sourced::new(enabled, item.key_origin()));
                }
                "network_proxy" => self.proxy = Some(item.boolean()?),
                key if nearest(key, ["network_proxy"]).is_some() => {
                    return Err(item.unknown(&["network_proxy"]));
                }
                _ => check_misplaced(item)?,
            }
        }
        Ok(())
    }
}

pub(super) fn check_version(item: Item<'_>) -> Result<(), Error> {
    match item.positive()? {
        FORMAT_VERSION => Ok(()),
        version => Err(item
            .bad_value(format!(
                "this file has format version {version}; this Ringfence reads {FORMAT_VERSION}"
            ))
            .help("upgrade Ringfence")),
    }
}

/// Passes over a key that belongs to Codex alone, unless it looks like one of ours gone wrong.
fn check_unrelated(item: Item<'_>) -> Result<(), Error> {
    if let Some((_, help)) = STRAYS.iter().find(|(key, _)| *key == item.key) {
        return Err(item
            .bad_key(format!("`{}` has no meaning here", item.key))
            .help(*help));
    }
    let stem = item.key.trim().to_lowercase();
    let ours = ["sandbox", "permission", "shell_env", "ringfence"]
        .iter()
        .any(|start| stem.starts_with(start));
    if ours || nearest(item.key, KEYS.iter().copied()).is_some() {
        return Err(item.unknown(KEYS));
    }
    // Codex's retired `[profiles.NAME]` tables hold these keys, and apply only through `profile`.
    if item.key == "profiles" {
        Ok(())
    } else {
        check_misplaced(item)
    }
}

/// A line added at the end of a file lands in whichever table came last.
fn check_misplaced(item: Item<'_>) -> Result<(), Error> {
    if ["sandbox_mode", "default_permissions", "approval_policy"].contains(&item.key) {
        let error = item.bad_key(format!("`{}` has no effect inside a table", item.key));
        return Err(error.help("move it above the first `[table]` of the file"));
    }
    item.table()
        .or_else(|_| item.list(Ok))
        .unwrap_or_default()
        .into_iter()
        .try_for_each(check_misplaced)
}

fn read_workspace_write(table: Item<'_>) -> Result<WorkspaceWrite, Error> {
    let mut settings = WorkspaceWrite {
        origin: Some(table.key_origin()),
        ..Default::default()
    };
    for item in table.table()? {
        match item.key {
            "writable_roots" => {
                settings.writable_roots = Some(item.list(|root| host_path(root.text()?))?)
            }
            "network_access" => settings.network_access = Some(item.boolean()?),
            "exclude_tmpdir_env_var" => settings.exclude_tmpdir = Some(item.boolean()?),
            "exclude_slash_tmp" => settings.exclude_slash_tmp = Some(item.boolean()?),
            _ => return Err(item.unknown(WORKSPACE_WRITE_KEYS)),
        }
    }
    Ok(settings)
}

fn read_environment(table: Item<'_>) -> Result<EnvironmentPolicy, Error> {
    let mut policy = EnvironmentPolicy::default();
    let items = table.table()?;
    let has_lists = items
        .iter()
        .any(|item| matches!(item.key, "exclude" | "include_only"));
    for item in items {
        match item.key {
            "inherit" => policy.inherit = Some(item.choice()?.value),
            "ignore_default_excludes" => {
                policy.ignore_default_excludes = Some(item.boolean()?.value)
            }
            "exclude" => policy.exclude = item.list(|pattern| Ok(pattern.text()?.value))?,
            "include_only" => {
                policy.include_only = item.list(|pattern| Ok(pattern.text()?.value))?
            }
            "filters" if has_lists => {
                let error =
                    item.bad_key("`filters` cannot be mixed with `exclude` or `include_only`");
                return Err(error.help("move those patterns into `filters`"));
            }
            "filters" => {
                for filter in item.table()? {
                    let list = match filter.word(&["include", "exclude"])?.as_str() {
                        "include" => &mut policy.include_only,
                        _ => &mut policy.exclude,
                    };
                    list.push(filter.key.to_owned());
                }
            }
            "set" => {
                for variable in item.table()? {
                    if variable.key.is_empty() || variable.key.contains(['=', '\0']) {
                        return Err(variable.bad_key(format!(
                            "`{}` cannot name a variable",
                            escaped(variable.key)
                        )));
                    }
                    policy.set.insert(variable.key.to_owned(), variable.text()?);
                }
            }
            // It tells Codex to start a login shell; Ringfence runs the command that it is given.
            "experimental_use_profile" => drop(item.boolean()?),
            _ => return Err(item.unknown(ENVIRONMENT_KEYS)),
        }
    }
    Ok(policy)
}
