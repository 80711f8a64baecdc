//! The top level of a configuration file, which Ringfence may share with Codex.

use ringfence_base::text::nearest;
use ringfence_base::{Error, Sourced};
#[cfg(test)]
use serde_json::json;

use super::document::Item;
use super::keys::{self, Key};
use super::profile::{Profile, host_path};
#[cfg(test)]
use super::schema::{self, NO_DESCRIPTION, Schema};
use super::{Layer, WorkspaceWrite, approvals, environment};
#[cfg(test)]
use super::{profile, run};

const FORMAT_VERSION: usize = 1;
pub(super) const NETWORK_PROXY: &str = "network_proxy";
/// Keys of `features.network_proxy` that only Codex's own proxy uses.
pub(super) const CODEX_PROXY_KEYS: [&str; 2] = ["credential_broker", "transparent_tcp"];

pub(super) static KEYS: &[Key<Layer>] = &[
    Key {
        name: "allow_terminal_escapes",
        #[cfg(test)]
        schema: || {
            schema::boolean(
                "Lets every escape sequence reach the terminal, even one that sets the clipboard. Default: false.",
            )
        },
        read: |layer, item| {
            layer.terminal_escapes = Some(item.boolean()?);
            Ok(())
        },
    },
    Key {
        name: "approval_policy",
        #[cfg(test)]
        schema: || {
            approvals::policy_schema(
                "When to ask for approval. Default: on-request for mcp, never for run.",
            )
        },
        read: |layer, item| {
            layer.approvals.policy = Some(approvals::policy(item)?);
            Ok(())
        },
    },
    Key {
        name: "approval_timeout",
        #[cfg(test)]
        schema: || schema::positive("How many seconds a person has to answer. Default: 300."),
        read: |layer, item| {
            layer.approvals.timeout = Some(approvals::seconds(item)?);
            Ok(())
        },
    },
    Key {
        name: "approvals_reviewer",
        #[cfg(test)]
        schema: || {
            schema::choice::<crate::approvals::Reviewer>(
                "Who answers requests for approval. Default: user.",
            )
        },
        read: |layer, item| {
            layer.approvals.reviewer = Some(item.choice()?);
            Ok(())
        },
    },
    Key {
        name: "auto_review",
        #[cfg(test)]
        schema: || {
            schema::table(
                "The model that answers under approvals_reviewer = auto_review. A project's file cannot set it.",
                approvals::AUTO_REVIEW_KEYS,
            )
        },
        read: |layer, item| {
            layer.approvals.auto_review = Some(approvals::auto_review(item)?);
            Ok(())
        },
    },
    Key {
        name: "default_permissions",
        #[cfg(test)]
        schema: || {
            schema::string("The profile in force: a name under [permissions], or a built-in one.")
                .with(
                    "examples",
                    [
                        ":read-only",
                        ":workspace",
                        ":closed-home",
                        ":danger-full-access",
                    ],
                )
        },
        read: |layer, item| {
            layer.profile = Some(item.text()?);
            Ok(())
        },
    },
    Key {
        name: "deny_snapshot",
        #[cfg(test)]
        schema: || {
            schema::boolean(
                "Accepts deny rules that cover only what exists at launch. Default: false.",
            )
        },
        read: |layer, item| {
            layer.deny_snapshot = Some(item.boolean()?);
            Ok(())
        },
    },
    Key {
        name: "features",
        #[cfg(test)]
        schema: || {
            schema::table(
                "Codex's feature switches. Only network_proxy is read.",
                FEATURE_KEYS,
            )
            .open()
        },
        read: |layer, item| layer.read_features(item),
    },
    Key {
        name: "git_access",
        #[cfg(test)]
        schema: || {
            schema::choice::<super::GitAccess>(
                "commit makes the git directory writable, while its hooks, pointers and config stay guarded. Default: read.",
            )
        },
        read: |layer, item| {
            layer.git = Some(item.choice()?);
            Ok(())
        },
    },
    Key {
        name: "harness",
        #[cfg(test)]
        schema: || {
            run::harness_schema("The harnesses' own sandboxes. A project's file cannot set this.")
        },
        read: |layer, item| {
            layer.harness_origin = Some(item.key_origin());
            layer.harnesses.read_harness(item)?;
            Ok(())
        },
    },
    Key {
        name: "package_caches",
        #[cfg(test)]
        schema: || {
            schema::boolean(
                "Whether a writable workspace gets package caches of its own. Default: true.",
            )
        },
        read: |layer, item| {
            layer.package_caches = Some(item.boolean()?);
            Ok(())
        },
    },
    Key {
        name: "permissions",
        #[cfg(test)]
        schema: || {
            let profile = schema::table(
                "A permission profile. Without extends, it grants only what it lists.",
                profile::KEYS,
            );
            schema::map(
                "Permission profiles by name. Names that start with a colon are reserved.",
                profile,
            )
            .with("propertyNames", json!({ "pattern": "^([^:]|$)" }))
        },
        read: |layer, item| {
            for table in item.table()? {
                layer.profiles.push(Profile::read(table)?);
            }
            Ok(())
        },
    },
    Key {
        name: "pinned",
        #[cfg(test)]
        schema: || run::pinned_schema("The only version of each harness that may be launched."),
        read: |layer, item| layer.harnesses.read_pinned(item),
    },
    Key {
        name: "ringfence_version",
        #[cfg(test)]
        schema: || version_schema(),
        read: |_, item| check_version(item),
    },
    Key {
        name: "run",
        #[cfg(test)]
        schema: || {
            schema::table(
                "Who implements a task, and who reviews.",
                run::ASSIGNMENT_KEYS,
            )
        },
        read: |layer, item| {
            layer.run_origin = Some(item.key_origin());
            layer.harnesses.read_run(item)?;
            Ok(())
        },
    },
    Key {
        name: "sandbox_mode",
        #[cfg(test)]
        schema: || {
            schema::choice::<super::Mode>(
                "The built-in mode. Default: workspace-write in a work tree, read-only elsewhere. Not to be combined with default_permissions.",
            )
        },
        read: |layer, item| {
            layer.mode = Some(item.choice()?);
            Ok(())
        },
    },
    Key {
        name: "sandbox_workspace_write",
        #[cfg(test)]
        schema: || {
            schema::table(
                "Settings of the workspace-write mode. They do not apply to profiles under [permissions].",
                WORKSPACE_WRITE_KEYS,
            )
        },
        read: |layer, item| {
            layer.workspace_write.origin = Some(item.key_origin());
            keys::read_table(WORKSPACE_WRITE_KEYS, &mut layer.workspace_write, item)?;
            Ok(())
        },
    },
    Key {
        name: "shell_environment_policy",
        #[cfg(test)]
        schema: || {
            environment::table_schema(
                "Which variables the command receives. Patterns ignore case and may hold * and ?.",
            )
        },
        read: |layer, item| {
            layer.environment = environment::read(item)?;
            Ok(())
        },
    },
];

static FEATURE_KEYS: &[Key<Layer>] = &[Key {
    name: NETWORK_PROXY,
    #[cfg(test)]
    schema: || {
        network_proxy_schema("Filters the network, if that is on. It grants nothing by itself.")
    },
    read: |layer, item| layer.read_network_proxy(item),
}];

pub(super) static WORKSPACE_WRITE_KEYS: &[Key<WorkspaceWrite>] = &[
    Key {
        name: "exclude_slash_tmp",
        #[cfg(test)]
        schema: || schema::boolean("Makes the private /tmp read-only. Default: false."),
        read: |settings, item| {
            settings.exclude_slash_tmp = Some(item.boolean()?);
            Ok(())
        },
    },
    Key {
        name: "exclude_tmpdir_env_var",
        #[cfg(test)]
        schema: || {
            schema::boolean(
                "Withholds the private directory that TMPDIR would name. Default: false.",
            )
        },
        read: |settings, item| {
            settings.exclude_tmpdir = Some(item.boolean()?);
            Ok(())
        },
    },
    Key {
        name: "network_access",
        #[cfg(test)]
        schema: || {
            schema::boolean(
                "Turns the network on. It is unfiltered unless there are proxy settings. Default: false.",
            )
        },
        read: |settings, item| {
            settings.network_access = Some(item.boolean()?);
            Ok(())
        },
    },
    Key {
        name: "writable_roots",
        #[cfg(test)]
        schema: || {
            schema::list(
                "Further writable directories: absolute, or starting with ~/.",
                schema::string(NO_DESCRIPTION).with("pattern", profile::HOST_PATH_PATTERN),
            )
        },
        read: |settings, item| {
            settings.writable_roots = Some(item.list(|root| host_path(root.text()?))?);
            Ok(())
        },
    },
];

/// Keys that are no misspelling of ours but are clearly meant for the sandbox, each with its help.
const MISTAKEN_KEYS: &[(&str, &str)] = &[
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
            match keys::find(KEYS, item.key) {
                Some(key) => (key.read)(&mut layer, item)?,
                None => check_unrelated(item)?,
            }
        }
        Ok(layer)
    }

    fn read_features(&mut self, features: Item<'_>) -> Result<(), Error> {
        for item in features.table()? {
            match keys::find(FEATURE_KEYS, item.key) {
                Some(key) => (key.read)(self, item)?,
                None => {
                    refuse_misspelling(item, FEATURE_KEYS)?;
                    check_misplaced(item)?;
                }
            }
        }
        Ok(())
    }

    fn read_network_proxy(&mut self, item: Item<'_>) -> Result<(), Error> {
        if !item.is_table() {
            self.proxy = Some(item.boolean()?);
            return Ok(());
        }
        for setting in item.table()? {
            if !CODEX_PROXY_KEYS.contains(&setting.key) {
                self.proxy_settings.read(setting)?;
            }
        }
        if let Some(enabled) = &self.proxy_settings.enabled {
            self.proxy = Some(Sourced::new(enabled.value, item.key_origin()));
        } else if self.proxy_settings.filter.is_some() {
            self.proxy = Some(Sourced::new(true, item.key_origin()));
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

/// Ignores a key that belongs to Codex alone, unless it looks like a mistaken form of one of ours.
fn check_unrelated(item: Item<'_>) -> Result<(), Error> {
    if let Some((_, help)) = MISTAKEN_KEYS.iter().find(|(key, _)| *key == item.key) {
        return Err(item
            .bad_key(format!("`{}` has no meaning here", item.key))
            .help(*help));
    }
    let name = item.key.trim().to_lowercase();
    let our_prefixes = ["sandbox", "permission", "shell_env", "ringfence"];
    if our_prefixes.iter().any(|prefix| name.starts_with(prefix)) {
        return Err(item.unknown(&keys::names(KEYS)));
    }
    refuse_misspelling(item, KEYS)?;
    // Codex's retired `[profiles.NAME]` tables hold top-level keys, and apply only through `profile`.
    if item.key == "profiles" {
        return Ok(());
    }
    check_misplaced(item)
}

fn refuse_misspelling(item: Item<'_>, known: &[Key<Layer>]) -> Result<(), Error> {
    match nearest(item.key, known.iter().map(|key| key.name)) {
        Some(_) => Err(item.unknown(&keys::names(known))),
        None => Ok(()),
    }
}

/// Refuses a top-level security setting anywhere inside `item`. A line that is added at the end of
/// a file belongs to whichever table came last, where it would silently have no effect.
fn check_misplaced(item: Item<'_>) -> Result<(), Error> {
    if ["sandbox_mode", "default_permissions", "approval_policy"].contains(&item.key) {
        let error = item.bad_key(format!("`{}` has no effect inside a table", item.key));
        return Err(error.help("move it above the first `[table]` of the file"));
    }
    let children = if item.is_table() {
        item.table()?
    } else if item.is_list() {
        item.list(Ok)?
    } else {
        Vec::new()
    };
    for child in children {
        check_misplaced(child)?;
    }
    Ok(())
}

#[cfg(test)]
pub(super) fn file_schema() -> Schema {
    let description = "Ringfence's config.toml. Other top-level keys are passed over, so the file can be shared with Codex.";
    schema::table(description, KEYS).open()
}

#[cfg(test)]
pub(super) fn version_schema() -> Schema {
    schema::anything("The version of this file's format.")
        .with("type", "integer")
        .with("enum", [FORMAT_VERSION])
}

#[cfg(test)]
fn network_proxy_schema(description: &str) -> Schema {
    let enabled = schema::boolean(
        "Whether this table applies. Default: true if it has domains, requests, credentials or the limited mode.",
    );
    let mut table =
        schema::table(NO_DESCRIPTION, super::network::KEYS).with_key("enabled", enabled);
    for name in CODEX_PROXY_KEYS {
        table = table.with_key(
            name,
            schema::anything("A setting of Codex's proxy. Passed over."),
        );
    }
    schema::either(description, schema::boolean(NO_DESCRIPTION), table)
}
