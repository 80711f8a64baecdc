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

/// A package tool that has a cache.
struct Tool {
    name: &'static str,
    /// The variable that moves its cache.
    variable: &'static str,
    /// Where the cache is otherwise, relative to the home directory.
    default: &'static str,
}

const fn tool(name: &'static str, variable: &'static str, default: &'static str) -> Tool {
    Tool {
        name,
        variable,
        default,
    }
}

const TOOLS: &[Tool] = &[
    tool("cargo", "CARGO_HOME", ".cargo"),
    tool("go-build", "GOCACHE", ".cache/go-build"),
    tool("go-modules", "GOMODCACHE", "go/pkg/mod"),
    tool("npm", "npm_config_cache", ".npm"),
    tool("pip", "PIP_CACHE_DIR", ".cache/pip"),
    tool("uv", "UV_CACHE_DIR", ".cache/uv"),
    tool("yarn", "YARN_CACHE_FOLDER", ".cache/yarn"),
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
    /// Set if the host's cache can be the lower layer of an overlay.
    pub layer: Option<Layer>,
    /// Whether to use a separate cache if there is no overlay. Offline, an empty one would be worse
    /// than the host's, which is read-only.
    may_start_cold: bool,
}

/// An overlay mount on one of the host's caches.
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

/// Whether `dir` holds anything besides symlinks, such as those to cargo's settings.
fn has_content(dir: &Path) -> bool {
    let Ok(entries) = dir.read_dir() else {
        return false;
    };
    entries
        .flatten()
        .any(|entry| entry.file_type().is_ok_and(|kind| !kind.is_symlink()))
}

fn absolute_path_in<'a>(variables: &'a Variables, name: &str) -> Option<&'a Path> {
    let path = Path::new(variables.get(OsStr::new(name))?);
    if path.is_absolute() { Some(path) } else { None }
}

impl Tool {
    /// Where the tool keeps its cache, given the command's `variables`.
    fn host_cache(&self, context: &Context, variables: &Variables) -> Option<PathBuf> {
        if let Some(path) = absolute_path_in(variables, self.variable) {
            return Some(path.to_owned());
        }
        if let Some(rest) = self.default.strip_prefix(".cache/")
            && let Some(dir) = absolute_path_in(variables, "XDG_CACHE_HOME")
        {
            return Some(dir.join(rest));
        }
        if let Some(rest) = self.default.strip_prefix("go/")
            && let Some(list) = absolute_path_in(variables, "GOPATH")
            && let Some(dir) = std::env::split_paths(list).next()
        {
            return Some(dir.join(rest));
        }
        Some(context.home()?.join(self.default))
    }
}

impl Layer {
    fn over(host: PathBuf, own: PathBuf, rules: &Rules) -> Self {
        // A settings file's copy is mounted on top of the overlay, and needs the name to be there.
        let hidden = rules
            .beneath(&host)
            .filter(|rule| rules.copy_at(&rule.path).is_none())
            .filter_map(|rule| Some(rule.path.file_name()?.to_owned()))
            .collect();
        Self { host, own, hidden }
    }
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
        let store = match own_store {
            Some(dir) => dir.to_owned(),
            None => store(context, workspace)?,
        };
        if !online && !store.exists() {
            return None;
        }
        let mut caches = Self {
            store,
            tools: Vec::new(),
        };
        for tool in TOOLS {
            let usual = tool.host_cache(context, variables)?;
            let at = resolve(&usual);
            let rule = rules.verdict(&at.path);
            let is_relative = variables.contains_key(OsStr::new(tool.variable))
                && absolute_path_in(variables, tool.variable).is_none();
            let is_named_read_only =
                rule.origin.is_written() && rule.path == at.path && rule.access == Access::Read;
            let is_writable = rule.access == Access::Write && rule.kind != Kind::Private;
            if is_relative || is_named_read_only || is_writable {
                continue;
            }
            let own = caches.store.join(tool.name);
            let has_layer = has_content(&own);
            let has_plain = has_content(&caches.plain().join(tool.name));
            let is_credential = |inner: &Rule| {
                inner.kind == Kind::Credential && inner.path.parent() == Some(&at.path)
            };
            let can_be_overlaid = at.found == Found::Directory
                && rule.access == Access::Read
                && rule.kind == Kind::Entry
                && !at.path.starts_with(workspace)
                && rules.beneath(&at.path).all(is_credential);
            let mut layer = None;
            if can_be_overlaid && (has_layer || (online && !has_plain)) {
                layer = Some(Layer::over(at.path, own, rules));
            }
            let may_start_cold = online || has_plain;
            if layer.is_some() || may_start_cold {
                caches.tools.push(Cache {
                    name: tool.name,
                    variable: tool.variable,
                    usual,
                    layer,
                    may_start_cold,
                });
            }
        }
        if caches.tools.is_empty() {
            return None;
        }
        Some(caches)
    }

    /// The directory of the caches that are separate from the host's, and not overlays on them.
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
        // Cargo reads the `.cargo` of each directory above the workspace anyway. With a link it would
        // read the file twice, and so repeat the items of each list in it.
        let is_above = cargo.usual.ends_with(".cargo")
            && cargo
                .usual
                .parent()
                .is_some_and(|dir| workspace.starts_with(dir));
        let mut links = Vec::new();
        for name in CARGO_SETTINGS {
            if is_above && name.starts_with("config") {
                continue;
            }
            let path = cargo.usual.join(name);
            let at = resolve(&path);
            let is_readable = at.found == Found::File
                && (rules.verdict(&at.path).access != Access::Deny
                    || rules.copy_at(&at.path).is_some());
            if is_readable {
                links.push((name, path));
            }
        }
        links
    }
}

/// How a host can provide the package caches. Each back end gives this to its plan as an input.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CacheMode {
    /// Overlay mounts show the host's caches, and changes go to the workspace's store.
    Overlaid,
    /// Each tool is pointed at a separate directory in the workspace's store.
    Separate,
    /// The store cannot be opened. The host's caches stay read-only, and a denial says so.
    Unavailable,
}

impl Policy {
    /// The policy that a plan enforces: a copy of this one, with the rules and variables of the caches.
    #[must_use]
    pub fn with_caches(&self, mode: CacheMode) -> Self {
        let mut policy = self.clone();
        if mode == CacheMode::Unavailable {
            policy.caches = None;
        }
        let Some(caches) = &mut policy.caches else {
            return policy;
        };
        if mode == CacheMode::Separate {
            for cache in &mut caches.tools {
                cache.layer = None;
            }
        }
        caches
            .tools
            .retain(|cache| cache.layer.is_some() || cache.may_start_cold);
        for cache in &caches.tools {
            let (path, named, why) = match &cache.layer {
                Some(layer) => {
                    for name in &layer.hidden {
                        policy.rules.remove(&layer.host.join(name));
                    }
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
