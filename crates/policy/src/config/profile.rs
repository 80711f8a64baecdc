//! One `[permissions.NAME]` table.

use std::path::{Component, Path, PathBuf};

use ringfence_base::text::{escaped, nearest};
use ringfence_base::{Error, Origin, Sourced};
#[cfg(test)]
use serde_json::json;

use super::document::Item;
use super::keys::{self, Key};
#[cfg(test)]
use super::schema::{self, NO_DESCRIPTION, Schema};
use super::{Choice, ProxySettings, network};
use crate::glob::WILDCARDS;
use crate::rules::Access;

pub(super) const DEPTH_KEY: &str = "glob_scan_max_depth";
/// For the schema: how a path that [`host_path`] accepts starts.
#[cfg(test)]
pub(super) const HOST_PATH_PATTERN: &str = "^(/|~/|~$)";

pub(super) static KEYS: &[Key<Profile>] = &[
    Key {
        name: "description",
        #[cfg(test)]
        schema: || schema::string("A note for the reader."),
        read: |_, item| {
            item.text()?;
            Ok(())
        },
    },
    Key {
        name: "extends",
        #[cfg(test)]
        schema: || {
            schema::string(
                "The profile to start from, at most 16 deep. It cannot be :danger-full-access.",
            )
            .with("not", json!({ "const": ":danger-full-access" }))
            .with("examples", [":read-only", ":workspace", ":closed-home"])
        },
        read: |profile, item| {
            profile.extends = Some(item.text()?);
            Ok(())
        },
    },
    Key {
        name: "filesystem",
        #[cfg(test)]
        schema: || {
            filesystem_schema(
                "Access by path: absolute, starting with ~/, or special. The most specific path wins. Globs can only deny.",
            )
        },
        read: |profile, item| {
            for entry in item.table()? {
                profile.read_entry(entry)?;
            }
            Ok(())
        },
    },
    Key {
        name: "network",
        #[cfg(test)]
        schema: || schema::table("The profile's network access.", network::KEYS),
        read: |profile, item| {
            keys::read_table(network::KEYS, &mut profile.proxy, item)?;
            profile.network = profile.proxy.enabled.take();
            Ok(())
        },
    },
    Key {
        name: "workspace_roots",
        #[cfg(test)]
        schema: || {
            schema::map_by_pattern(
                "Further directories that :workspace_roots stands for; false removes an inherited one.",
                HOST_PATH_PATTERN,
                schema::boolean(NO_DESCRIPTION),
            )
        },
        read: |profile, item| {
            for root in item.table()? {
                profile.workspace_roots.push(WorkspaceRoot {
                    path: host_path(key_text(root)?)?,
                    is_enabled: root.boolean()?.value,
                });
            }
            Ok(())
        },
    },
];

/// What an entry's path starts from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Anchor {
    /// The path is absolute or starts with `~`.
    Root,
    Minimal,
    WorkspaceRoots,
    TmpDir,
    SlashTmp,
}

impl Choice for Anchor {
    const ALL: &[(&str, Self)] = &[
        (":root", Self::Root),
        (":minimal", Self::Minimal),
        (":workspace_roots", Self::WorkspaceRoots),
        (":tmpdir", Self::TmpDir),
        (":slash_tmp", Self::SlashTmp),
    ];
}

impl Choice for Access {
    const ALL: &[(&str, Self)] = &[
        ("read", Self::Read),
        ("write", Self::Write),
        ("deny", Self::Deny),
        ("none", Self::Deny),
    ];
}

/// One file rule as it was written, before its path is resolved.
#[derive(Clone, Debug)]
pub(crate) struct Entry {
    pub anchor: Anchor,
    /// Empty for the anchor itself.
    pub path: PathBuf,
    /// A deny glob that continues `path`.
    pub glob: Option<String>,
    pub access: Access,
    pub origin: Origin,
}

/// One entry of `workspace_roots`.
#[derive(Clone, Debug)]
pub(crate) struct WorkspaceRoot {
    pub path: Sourced<PathBuf>,
    /// `false` removes a root that the profile inherits.
    pub is_enabled: bool,
}

#[derive(Clone, Debug)]
pub(crate) struct Profile {
    pub name: Sourced<String>,
    pub extends: Option<Sourced<String>>,
    pub workspace_roots: Vec<WorkspaceRoot>,
    pub entries: Vec<Entry>,
    pub scan_depth: Option<usize>,
    pub network: Option<Sourced<bool>>,
    pub proxy: ProxySettings,
}

impl Entry {
    pub fn plain(anchor: Anchor, path: impl Into<PathBuf>, access: Access, origin: Origin) -> Self {
        Self {
            anchor,
            path: path.into(),
            glob: None,
            access,
            origin,
        }
    }

    /// Splits `text` before its first component with a wildcard.
    pub fn parse(
        anchor: Anchor,
        text: &str,
        access: Access,
        origin: Origin,
    ) -> Result<Self, Error> {
        // Every rule covers its subtree already.
        let text = match text.strip_suffix("**") {
            Some(dir) if dir.is_empty() || dir.ends_with('/') => dir,
            _ => text,
        };
        let Some(wildcard) = text.find(WILDCARDS) else {
            return Ok(Self::plain(anchor, text, access, origin));
        };
        if access != Access::Deny {
            let error = Error::new(format!(
                "`{}` is a glob, and globs can only deny",
                escaped(text)
            ));
            return Err(error.at(&origin).help("name the directory instead"));
        }
        let (path, glob) = text.split_at(text[..wildcard].rfind('/').map_or(0, |slash| slash + 1));
        Ok(Self {
            anchor,
            path: path.into(),
            glob: Some(glob.to_owned()),
            access,
            origin,
        })
    }
}

impl Profile {
    pub fn named(name: Sourced<String>) -> Self {
        Self {
            name,
            extends: None,
            workspace_roots: Vec::new(),
            entries: Vec::new(),
            scan_depth: None,
            network: None,
            proxy: ProxySettings::default(),
        }
    }

    pub(super) fn read(table: Item<'_>) -> Result<Self, Error> {
        if table.key.starts_with(':') {
            return Err(
                table.bad_key("names that start with `:` are reserved for the built-in profiles")
            );
        }
        let mut profile = Self::named(Sourced::new(table.key.to_owned(), table.key_origin()));
        keys::read_table(KEYS, &mut profile, table)?;
        Ok(profile)
    }

    fn read_entry(&mut self, item: Item<'_>) -> Result<(), Error> {
        if item.key == DEPTH_KEY {
            self.scan_depth = Some(item.positive()?);
            return Ok(());
        }
        if nearest(item.key, [DEPTH_KEY]).is_some() {
            return Err(item.unknown(&[DEPTH_KEY]));
        }
        let (anchor, base) = match item.key {
            ":root" => (Anchor::Root, "/"),
            special if special.starts_with(':') => {
                let unknown = |help| {
                    item.bad_key(format!("unknown special path `{}`", escaped(special)))
                        .help(help)
                };
                (Anchor::choose(special).map_err(unknown)?, "")
            }
            path => {
                host_path(key_text(item)?)?;
                (Anchor::Root, path)
            }
        };
        if !item.is_table() {
            self.entries.push(Entry::parse(
                anchor,
                base,
                item.choice()?.value,
                item.key_origin(),
            )?);
            return Ok(());
        }
        self.read_subpaths(item, anchor, base)
    }

    /// Reads a table of paths that are relative to `base`.
    fn read_subpaths(&mut self, item: Item<'_>, anchor: Anchor, base: &str) -> Result<(), Error> {
        for below in item.table()? {
            let subpath = key_text(below)?.value;
            if below.is_table() {
                let error = below.expected("`read`, `write` or `deny`");
                return Err(error.help("put a path that contains a dot in quotes"));
            }
            if subpath.is_empty()
                || subpath.starts_with(['/', '~', ':'])
                || has_parent_component(&subpath)
            {
                return Err(below
                    .bad_key(format!(
                        "`{}` does not stay beneath `{}`",
                        escaped(&subpath),
                        escaped(item.key)
                    ))
                    .help("use a relative path without `..`, or \".\" for the directory itself"));
            }
            let path = match (base, subpath.as_str()) {
                (_, "." | "./") => base.to_owned(),
                ("", _) if anchor == Anchor::Minimal => {
                    return Err(below.bad_key("`:minimal` has no subpaths"));
                }
                ("", _) => subpath,
                _ => format!("{base}/{subpath}"),
            };
            self.entries.push(Entry::parse(
                anchor,
                &path,
                below.choice()?.value,
                below.key_origin(),
            )?);
        }
        Ok(())
    }
}

#[cfg(test)]
fn filesystem_schema(description: &str) -> Schema {
    let access =
        || schema::choice::<Access>("Covers the path and everything beneath it. none means deny.");
    let entry = |description| {
        let subpaths = schema::map(
            "Access by relative subpath or deny glob; \".\" is the directory itself.",
            access(),
        )
        .with("propertyNames", json!({ "pattern": "^[^/~:]" }));
        schema::either(description, access(), subpaths)
    };
    let depth =
        schema::positive("How many levels are searched when deny globs are matched at launch.");
    let mut table = schema::map_by_pattern(description, HOST_PATH_PATTERN, entry(NO_DESCRIPTION))
        .with_key(DEPTH_KEY, depth);
    for (name, anchor) in Anchor::ALL {
        let value = match anchor {
            Anchor::Root => entry("The whole file system."),
            Anchor::Minimal => schema::either(
                "The system directories that ordinary programs need in order to start.",
                access(),
                schema::empty_table(NO_DESCRIPTION)
                    .with_key(".", schema::choice::<Access>("The directories themselves.")),
            ),
            Anchor::WorkspaceRoots => entry("The workspace, and each of workspace_roots."),
            Anchor::TmpDir => entry("The directory that TMPDIR names."),
            Anchor::SlashTmp => entry("The sandbox's private /tmp."),
        };
        table = table.with_key(name, value);
    }
    table
}

/// The key of `item`, which is a path.
pub(super) fn key_text(item: Item<'_>) -> Result<Sourced<String>, Error> {
    if item.key.contains('\0') {
        return Err(item.bad_key("a path may not contain a NUL character"));
    }
    Ok(Sourced::new(item.key.to_owned(), item.key_origin()))
}

fn has_parent_component(path: &str) -> bool {
    Path::new(path)
        .components()
        .any(|component| component == Component::ParentDir)
}

/// Checks that a path means the same wherever Ringfence is started.
pub(super) fn host_path(text: Sourced<String>) -> Result<Sourced<PathBuf>, Error> {
    let path = Path::new(&text.value);
    let refuse = |problem: &str, help: &str| {
        Err(Error::new(format!("`{}` {problem}", escaped(path)))
            .at(&text.origin)
            .help(help))
    };
    if !path.is_absolute() && !path.starts_with("~") {
        let help = "start it with `/` or `~/`; in a profile, put workspace paths under \":workspace_roots\"";
        return refuse("is not an absolute path", help);
    }
    if has_parent_component(&text.value) {
        return refuse("contains `..`", "write the path that it leads to");
    }
    if text.value.trim_end() != text.value {
        return refuse(
            "ends in white space",
            "remove it; if the name really ends so, add a trailing `/`",
        );
    }
    Ok(Sourced::new(path.into(), text.origin))
}
