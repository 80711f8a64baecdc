//! Which mounts a policy comes to.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fs;
use std::path::{Path, PathBuf};

use ringfence_base::paths::{Found, Normalised};
use ringfence_policy::caches::Layer;
use ringfence_policy::{Access, Kind, Policy, Rule};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Source {
    Host {
        writable: bool,
    },
    Device,
    /// An empty file system of the sandbox's own, whose directories get `mode`.
    Empty {
        writable: bool,
        mode: u32,
    },
    /// An unreadable file or directory, in place of the host's.
    Mask,
    /// A read-only file with this text, in place of the host's.
    Text(Vec<u8>),
    /// The host's directory, with changes going elsewhere.
    Layered(Layer),
    Proc,
    Terminals,
    /// No mount: a symlink with this target, in an `Empty`.
    Link(PathBuf),
    /// No mount: a directory in an `Empty`.
    Directory,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Mount {
    pub path: PathBuf,
    pub source: Source,
    /// The `Empty` in which the mount point has to be made. Nothing is ever made in the host's trees.
    pub made_in: Option<PathBuf>,
}

#[derive(Clone, Debug)]
pub struct View {
    /// The first is `/`; each comes after those above it.
    pub mounts: Vec<Mount>,
    pub own_network: bool,
}

/// Something to hide that no path rule names.
pub struct Masked {
    pub path: PathBuf,
    /// Whether moving one of its directories would take it out of the rule's reach.
    pub pinned: bool,
}

const STREAM_LINKS: [(&str, &str); 5] = [
    ("/dev/ptmx", "pts/ptmx"),
    ("/dev/fd", "/proc/self/fd"),
    ("/dev/stdin", "/proc/self/fd/0"),
    ("/dev/stdout", "/proc/self/fd/1"),
    ("/dev/stderr", "/proc/self/fd/2"),
];

/// The mode of directories that only lead to something granted.
const PASSAGE: u32 = 0o111;

#[derive(Default)]
struct Layout(BTreeMap<OsString, Source>);

impl Layout {
    fn holder(&self, path: &Path) -> Option<(&Path, &Source)> {
        let mut above = path
            .upward()
            .skip(1)
            .filter_map(|dir| self.0.get_key_value(dir.as_os_str()));
        above
            .find(|(_, source)| **source != Source::Directory)
            .map(|(dir, source)| (Path::new(dir), source))
    }

    /// Whether the host's files around `path` are writable, if they are visible.
    fn host_around(&self, path: &Path) -> Option<bool> {
        match self.holder(path)? {
            (_, &Source::Host { writable }) => Some(writable),
            (_, Source::Layered(_)) => Some(true),
            _ => None,
        }
    }

    /// Adds something that needs a place of the sandbox's own, if it lies in one.
    fn furnish(&mut self, path: &Path, source: Source) {
        if matches!(
            self.holder(path),
            Some((_, Source::Empty { .. } | Source::Mask))
        ) {
            self.0.entry(path.into()).or_insert(source);
        }
    }

    /// A directory that is a mount point cannot be renamed, which keeps what is beneath it in place.
    fn pin_ancestors(&mut self, path: &Path) {
        for dir in path.ancestors().skip(1) {
            // Beneath a layer, binding the host's directory would make the real one writable.
            if matches!(self.holder(dir), Some((_, Source::Host { writable: true }))) {
                self.0
                    .entry(dir.into())
                    .or_insert(Source::Host { writable: true });
            }
        }
    }

    fn source_for(&self, rule: &Rule, withheld: bool) -> Option<Source> {
        let writable = rule.access == Access::Write;
        let around = self.host_around(&rule.path);
        Some(match (rule.kind, rule.access) {
            (Kind::Kernel, Access::Read) => Source::Proc,
            (Kind::Kernel, _) => Source::Empty {
                writable: false,
                mode: 0o755,
            },
            (Kind::Private, _) if rule.path == *"/dev/pts" => Source::Terminals,
            (Kind::Private, Access::Deny) => Source::Empty {
                writable,
                mode: PASSAGE,
            },
            (Kind::Private, _) => Source::Empty {
                writable,
                mode: 0o1777,
            },
            (Kind::Device, _) => Source::Device,
            (_, Access::Deny) if rule.path.parent().is_none() => Source::Empty {
                writable,
                mode: PASSAGE,
            },
            // Landlock hides a file better than a mount, which vanishes when the host replaces the file.
            (_, Access::Deny) if around.is_none() || (withheld && rule.found == Found::File) => {
                return None;
            }
            (_, Access::Deny) => Source::Mask,
            _ if around == Some(writable) => return None,
            _ => Source::Host { writable },
        })
    }
}

impl View {
    /// With `pin`, no gate will keep the ancestors of restricted paths from being renamed.
    pub fn of(
        policy: &Policy,
        masks: Vec<Masked>,
        texts: Vec<(PathBuf, Vec<u8>)>,
        withheld: &[&Rule],
        pin: bool,
    ) -> Self {
        let mut layout = Layout::default();
        let mut pinned = Vec::new();
        for rule in policy
            .rules
            .iter()
            .filter(|rule| rule.found != Found::Absent)
        {
            if let Some(source) = layout.source_for(
                rule,
                policy.all_sockets.is_none()
                    && withheld.iter().any(|other| std::ptr::eq(*other, rule)),
            ) {
                layout.0.insert(rule.path.clone().into(), source);
                pinned.push(rule.path.clone());
            }
        }
        for layer in policy.caches.iter().flat_map(|caches| caches.layers()) {
            layout
                .0
                .insert(layer.host.clone().into(), Source::Layered(layer.clone()));
        }
        layout.0.extend(
            texts
                .into_iter()
                .map(|(path, text)| (path.into(), Source::Text(text))),
        );
        for mask in masks {
            if layout.host_around(&mask.path).is_some()
                || layout.0.contains_key(mask.path.as_os_str())
            {
                layout
                    .0
                    .retain(|path, _| !Path::new(path).is_within(&mask.path));
                pinned.extend(mask.pinned.then(|| mask.path.clone()));
                layout.0.insert(mask.path.into(), Source::Mask);
            }
        }
        if pin {
            pinned.iter().for_each(|path| layout.pin_ancestors(path));
        }
        layout
            .0
            .extend(STREAM_LINKS.map(|(link, target)| (link.into(), Source::Link(target.into()))));
        for link in &policy.links {
            if let Ok(target) = fs::read_link(link) {
                layout.furnish(link, Source::Link(target));
            }
        }
        layout.furnish(&policy.start_dir, Source::Directory);

        // A denied directory with something granted inside needs room for the mount point.
        let holders: Vec<OsString> = layout
            .0
            .keys()
            .filter_map(|path| Some(layout.holder(path.as_ref())?.0.into()))
            .collect();
        for holder in holders {
            if let Some(source @ Source::Mask) = layout.0.get_mut(&holder) {
                *source = Source::Empty {
                    writable: false,
                    mode: PASSAGE,
                };
            }
        }
        let mounts = layout.0.iter().map(|(path, source)| {
            let holder = layout
                .holder(path.as_ref())
                .filter(|(_, holder)| matches!(holder, Source::Empty { .. }));
            Mount {
                path: path.into(),
                source: source.clone(),
                made_in: holder.map(|(dir, _)| dir.into()),
            }
        });
        Self {
            mounts: mounts.collect(),
            own_network: !policy.shares_network(),
        }
    }
}
