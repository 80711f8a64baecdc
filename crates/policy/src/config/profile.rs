//! One `[permissions.NAME]` table.

use std::path::{Component, Path, PathBuf};

use ringfence_base::text::{escaped, nearest};
use ringfence_base::{Error, Origin, Sourced};

use super::document::Item;
use super::{Choice, ProxySettings};
use crate::glob::WILDCARDS;
use crate::rules::Access;

pub(super) const KEYS: &[&str] = &[
    "description",
    "extends",
    "filesystem",
    "network",
    "workspace_roots",
];
const DEPTH_KEY: &str = "glob_scan_max_depth";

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

#[derive(Clone, Debug)]
pub(crate) struct Profile {
    pub name: Sourced<String>,
    pub extends: Option<Sourced<String>>,
    pub workspace_roots: Vec<(Sourced<PathBuf>, bool)>,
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
        let text = text
            .strip_suffix("**")
            .filter(|rest| rest.is_empty() || rest.ends_with('/'))
            .unwrap_or(text);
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
        let (workspace_roots, entries) = (Vec::new(), Vec::new());
        Self {
            name,
            extends: None,
            workspace_roots,
            entries,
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
        for item in table.table()? {
            match item.key {
                "description" => drop(item.text()?),
                "extends" => profile.extends = Some(item.text()?),
                "workspace_roots" => {
                    for root in item.table()? {
                        profile
                            .workspace_roots
                            .push((host_path(key_text(root)?)?, root.boolean()?.value));
                    }
                }
                "filesystem" => item
                    .table()?
                    .into_iter()
                    .try_for_each(|entry| profile.read_entry(entry))?,
                "network" => {
                    for setting in item.table()? {
                        if setting.key == "enabled" {
                            profile.network = Some(setting.boolean()?);
                        } else {
                            profile.proxy.read(setting)?;
                        }
                    }
                }
                _ => return Err(item.unknown(KEYS)),
            }
        }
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
            path => host_path(key_text(item)?).map(|_| (Anchor::Root, path))?,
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
        for below in item.table()? {
            let subpath = key_text(below)?.value;
            if below.is_table() {
                let error = below.expected("`read`, `write` or `deny`");
                return Err(error.help("put a path that contains a dot in quotes"));
            }
            if subpath.is_empty() || subpath.starts_with(['/', '~', ':']) || climbs(&subpath) {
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

pub(super) fn key_text(item: Item<'_>) -> Result<Sourced<String>, Error> {
    if item.key.contains('\0') {
        return Err(item.bad_key("a path may not contain a NUL character"));
    }
    Ok(Sourced::new(item.key.to_owned(), item.key_origin()))
}

fn climbs(path: &str) -> bool {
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
    if climbs(&text.value) {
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
