//! Gives each workspace package caches of its own, so that installs need not write to the host's.
//!
//! They lie in Ringfence's state directory, which no grant opens: Ringfence mounts them, so no command
//! may be able to put a link in their place.

use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};

use ringfence_base::digest::sha256;
use ringfence_base::paths::{Found, resolve};
use ringfence_base::{Context, Error, Origin};

use crate::environment::Variables;
use crate::resolve::Policy;
use crate::rules::{Access, Kind, Rule, Rules};

/// Each tool's name, the variable that moves its cache, and where that is otherwise, from the home directory.
const TOOLS: [(&str, &str, &str); 7] = [
    ("cargo", "CARGO_HOME", ".cargo"),
    ("go-build", "GOCACHE", ".cache/go-build"),
    ("go-modules", "GOMODCACHE", "go/pkg/mod"),
    ("npm", "npm_config_cache", ".npm"),
    ("pip", "PIP_CACHE_DIR", ".cache/pip"),
    ("uv", "UV_CACHE_DIR", ".cache/uv"),
    ("yarn", "YARN_CACHE_FOLDER", ".cache/yarn"),
];
/// Cargo keeps these beside its cache. The rules on the files that the links lead to still apply.
const CARGO_SETTINGS: [&str; 3] = ["config", "config.toml", "credentials.toml"];

#[derive(Clone, Debug)]
pub struct Caches {
    /// This workspace's directory.
    pub store: PathBuf,
    pub tools: Vec<Cache>,
}

#[derive(Clone, Debug)]
pub struct Cache {
    pub name: &'static str,
    variable: &'static str,
    /// The host's cache, as the tool would name it.
    usual: PathBuf,
    /// Set if the host's cache can show through.
    pub layer: Option<Layer>,
    /// Whether an empty start is better than the host's cache, read-only.
    may_start_cold: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Layer {
    pub host: PathBuf,
    /// Where changes go.
    pub own: PathBuf,
    /// The entries of `host` that hold credentials.
    pub hidden: Vec<OsString>,
}

/// The directory that holds every workspace's store.
pub fn all_stores(context: &Context) -> Option<PathBuf> {
    Some(resolve(&context.state_dir()?).path.join("caches-v1"))
}

/// The store of the workspace that `-C` or the current directory selects.
pub fn store_of(context: &Context, chosen: Option<&Path>) -> Result<Option<PathBuf>, Error> {
    Ok(store(context, &context.workspace(chosen)?.root))
}

pub fn store(context: &Context, workspace: &Path) -> Option<PathBuf> {
    let digest = sha256(workspace.as_os_str().as_encoded_bytes());
    Some(all_stores(context)?.join(&digest[..32]))
}

fn has_content(dir: &Path) -> bool {
    dir.read_dir()
        .into_iter()
        .flatten()
        .flatten()
        .any(|entry| entry.file_type().is_ok_and(|kind| !kind.is_symlink()))
}

impl Caches {
    /// With the network off, only the caches that earlier runs have filled are used.
    pub(crate) fn of(
        context: &Context,
        workspace: &Path,
        own_store: Option<&Path>,
        rules: &Rules,
        variables: &Variables,
        online: bool,
    ) -> Option<Self> {
        let store = own_store
            .map(Into::into)
            .or_else(|| store(context, workspace));
        let mut caches = Self {
            store: store.filter(|store| online || store.exists())?,
            tools: Vec::new(),
        };
        let path_in = |name: &str| {
            variables
                .get(OsStr::new(name))
                .map(PathBuf::from)
                .filter(|path| path.is_absolute())
        };
        for (name, variable, default) in TOOLS {
            let moved = match default.split_once('/') {
                Some((".cache", rest)) => path_in("XDG_CACHE_HOME").map(|dir| dir.join(rest)),
                Some(("go", rest)) => path_in("GOPATH")
                    .and_then(|list| Some(std::env::split_paths(&list).next()?.join(rest))),
                _ => None,
            };
            let usual = path_in(variable)
                .or(moved)
                .or_else(|| Some(context.home()?.join(default)))?;
            let at = resolve(&usual);
            let rule = rules.verdict(&at.path);
            let is_relative =
                variables.contains_key(OsStr::new(variable)) && path_in(variable).is_none();
            let is_named = rule.origin.is_written() && rule.path == at.path;
            if is_relative
                || (is_named && rule.access == Access::Read)
                || (rule.access == Access::Write && rule.kind != Kind::Private)
            {
                continue;
            }
            let own = caches.store.join(name);
            let (has_layer, has_plain) =
                (has_content(&own), has_content(&caches.plain().join(name)));
            let is_credential = |inner: &Rule| {
                inner.kind == Kind::Credential && inner.path.parent() == Some(&at.path)
            };
            let shows = at.found == Found::Directory
                && (rule.access, rule.kind) == (Access::Read, Kind::Entry)
                && !at.path.starts_with(workspace)
                && rules.beneath(&at.path).all(is_credential);
            let layer = (shows && (has_layer || (online && !has_plain))).then(|| {
                // A copy is mounted on top of the overlay, and needs the name to be there.
                let hidden = rules
                    .beneath(&at.path)
                    .filter(|inner| rules.copy_at(&inner.path).is_none());
                let hidden = hidden.filter_map(|inner| Some(inner.path.file_name()?.to_owned()));
                Layer {
                    hidden: hidden.collect(),
                    host: at.path.clone(),
                    own,
                }
            });
            let may_start_cold = online || has_plain;
            if layer.is_some() || may_start_cold {
                caches.tools.push(Cache {
                    name,
                    variable,
                    usual,
                    layer,
                    may_start_cold,
                });
            }
        }
        Some(caches).filter(|caches| !caches.tools.is_empty())
    }

    /// Holds the caches that lie over nothing.
    pub fn plain(&self) -> PathBuf {
        self.store.join("plain")
    }

    pub fn layers(&self) -> impl Iterator<Item = &Layer> {
        self.tools.iter().filter_map(|cache| cache.layer.as_ref())
    }

    /// The links that cargo's plain cache needs: each name, and where it leads.
    pub fn cargo_settings(&self, workspace: &Path, rules: &Rules) -> Vec<(&'static str, PathBuf)> {
        let Some(cargo) = self
            .tools
            .iter()
            .find(|cache| cache.name == "cargo" && cache.layer.is_none())
        else {
            return Vec::new();
        };
        // Cargo reads the `.cargo` of each directory above the workspace anyway, and would add lists up twice.
        let is_above = cargo.usual.ends_with(".cargo")
            && cargo
                .usual
                .parent()
                .is_some_and(|dir| workspace.starts_with(dir));
        let names = CARGO_SETTINGS
            .into_iter()
            .filter(|name| !(is_above && name.starts_with("config")));
        let readable = |(_, path): &(_, PathBuf)| {
            let at = resolve(path);
            at.found == Found::File
                && (rules.verdict(&at.path).access != Access::Deny
                    || rules.copy_at(&at.path).is_some())
        };
        names
            .map(|name| (name, cargo.usual.join(name)))
            .filter(readable)
            .collect()
    }
}

impl Policy {
    /// Adds the rules and variables of the caches. Only with `overlays` can the host's show through.
    #[must_use]
    pub fn with_caches(&self, overlays: bool) -> Self {
        let mut policy = self.clone();
        let Some(caches) = &mut policy.caches else {
            return policy;
        };
        caches
            .tools
            .iter_mut()
            .filter(|_| !overlays)
            .for_each(|cache| cache.layer = None);
        caches
            .tools
            .retain(|cache| cache.layer.is_some() || cache.may_start_cold);
        for cache in &caches.tools {
            let (path, named, why) = match &cache.layer {
                Some(layer) => {
                    layer
                        .hidden
                        .iter()
                        .for_each(|name| policy.rules.remove(&layer.host.join(name)));
                    (
                        layer.host.clone(),
                        cache.usual.clone(),
                        "changes go to this workspace's own copy",
                    )
                }
                None => (
                    caches.plain(),
                    caches.plain().join(cache.name),
                    "this workspace's own package caches",
                ),
            };
            let origin = Origin::BuiltIn("package caches");
            policy.rules.insert(Rule {
                path,
                access: Access::Write,
                kind: Kind::Cache,
                origin,
                why: Some(why),
                found: Found::Directory,
            });
            policy.variables.insert(cache.variable.into(), named.into());
        }
        policy
    }
}
