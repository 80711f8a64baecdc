//! Translates a policy's rules into the view: the list of mounts that the command sees.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fs;
use std::path::{Path, PathBuf};

use ringfence_base::paths::{Found, Normalised};
use ringfence_policy::caches::Layer;
use ringfence_policy::{Access, Kind, Policy, Rule};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum MountSource {
    Host {
        writable: bool,
    },
    Device,
    /// An empty file system of the sandbox's own, whose directories get `mode`.
    Tmpfs {
        writable: bool,
        mode: u32,
    },
    /// An unreadable file or directory, in place of the host's.
    Mask,
    /// A read-only file with this text, in place of the host's.
    Text(Vec<u8>),
    /// The host's directory, with changes going elsewhere.
    Overlay(Layer),
    Proc,
    Devpts,
    /// No mount: a symlink with this target, in an `Tmpfs`.
    Link(PathBuf),
    /// No mount: a directory in an `Tmpfs`.
    Directory,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Mount {
    pub path: PathBuf,
    pub source: MountSource,
    /// The `Tmpfs` in which the mount point has to be made. Nothing is ever made in the host's trees.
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
const SEARCH_ONLY: u32 = 0o111;

/// The mounts so far, by path.
#[derive(Default)]
struct Layout(BTreeMap<OsString, MountSource>);

impl Layout {
    /// The nearest mount above `path`.
    fn parent_mount(&self, path: &Path) -> Option<(&Path, &MountSource)> {
        let mut above = path
            .upward()
            .skip(1)
            .filter_map(|dir| self.0.get_key_value(dir.as_os_str()));
        above
            .find(|(_, source)| **source != MountSource::Directory)
            .map(|(dir, source)| (Path::new(dir), source))
    }

    /// Whether the host's files around `path` are writable, if they are visible.
    fn host_around(&self, path: &Path) -> Option<bool> {
        match self.parent_mount(path)? {
            (_, &MountSource::Host { writable }) => Some(writable),
            (_, MountSource::Overlay(_)) => Some(true),
            _ => None,
        }
    }

    /// Adds a link or a directory, if it lies where the host's own is not visible.
    fn add_if_in_tmpfs(&mut self, path: &Path, source: MountSource) {
        if matches!(
            self.parent_mount(path),
            Some((_, MountSource::Tmpfs { .. } | MountSource::Mask))
        ) {
            self.0.entry(path.into()).or_insert(source);
        }
    }

    /// A directory that is a mount point cannot be renamed, which keeps what is beneath it in place.
    fn pin_ancestors(&mut self, path: &Path) {
        for dir in path.ancestors().skip(1) {
            // Beneath a layer, binding the host's directory would make the real one writable.
            if matches!(
                self.parent_mount(dir),
                Some((_, MountSource::Host { writable: true }))
            ) {
                self.0
                    .entry(dir.into())
                    .or_insert(MountSource::Host { writable: true });
            }
        }
    }

    /// Replaces every mount at or beneath `path`. Returns whether there was anything to hide.
    fn add_mask(&mut self, path: &Path) -> bool {
        if self.host_around(path).is_none() && !self.0.contains_key(path.as_os_str()) {
            return false;
        }
        self.0.retain(|other, _| !Path::new(other).is_within(path));
        self.0.insert(path.into(), MountSource::Mask);
        true
    }

    /// A mask cannot hold mount points, so a denied directory with something granted inside becomes a tmpfs.
    fn make_room_in_masks(&mut self) {
        let parents: Vec<OsString> = self
            .0
            .keys()
            .filter_map(|path| Some(self.parent_mount(path.as_ref())?.0.into()))
            .collect();
        for parent in parents {
            if let Some(source @ MountSource::Mask) = self.0.get_mut(&parent) {
                *source = MountSource::Tmpfs {
                    writable: false,
                    mode: SEARCH_ONLY,
                };
            }
        }
    }

    /// `None` if the rule needs no mount. `withheld` says that Landlock enforces it.
    fn source_for(&self, rule: &Rule, withheld: bool) -> Option<MountSource> {
        let writable = rule.access == Access::Write;
        let around = self.host_around(&rule.path);
        Some(match (rule.kind, rule.access) {
            (Kind::Kernel, Access::Read) => MountSource::Proc,
            (Kind::Kernel, _) => MountSource::Tmpfs {
                writable: false,
                mode: 0o755,
            },
            (Kind::Private, _) if rule.path == *"/dev/pts" => MountSource::Devpts,
            (Kind::Private, Access::Deny) => MountSource::Tmpfs {
                writable,
                mode: SEARCH_ONLY,
            },
            (Kind::Private, _) => MountSource::Tmpfs {
                writable,
                mode: 0o1777,
            },
            (Kind::Device, _) => MountSource::Device,
            (_, Access::Deny) if rule.path.parent().is_none() => MountSource::Tmpfs {
                writable,
                mode: SEARCH_ONLY,
            },
            // Landlock hides a file better than a mount, which vanishes when the host replaces the file.
            (_, Access::Deny) if around.is_none() || (withheld && rule.found == Found::File) => {
                return None;
            }
            (_, Access::Deny) => MountSource::Mask,
            _ if around == Some(writable) => return None,
            _ => MountSource::Host { writable },
        })
    }
}

impl View {
    /// `pin_ancestors` is for a plan in which no gate will keep the ancestors of restricted paths from being renamed.
    pub fn of(
        policy: &Policy,
        masks: Vec<Masked>,
        texts: Vec<(PathBuf, Vec<u8>)>,
        withheld: &[&Rule],
        pin_ancestors: bool,
    ) -> Self {
        let mut layout = Layout::default();
        let mut pinned = Vec::new();
        for rule in policy
            .rules
            .iter()
            .filter(|rule| rule.found != Found::Absent)
        {
            let is_withheld = policy.all_sockets.is_none()
                && withheld.iter().any(|other| std::ptr::eq(*other, rule));
            if let Some(source) = layout.source_for(rule, is_withheld) {
                layout.0.insert(rule.path.clone().into(), source);
                pinned.push(rule.path.clone());
            }
        }
        for layer in policy.caches.iter().flat_map(|caches| caches.layers()) {
            layout.0.insert(
                layer.host.clone().into(),
                MountSource::Overlay(layer.clone()),
            );
        }
        layout.0.extend(
            texts
                .into_iter()
                .map(|(path, text)| (path.into(), MountSource::Text(text))),
        );
        for mask in masks {
            if layout.add_mask(&mask.path) && mask.pinned {
                pinned.push(mask.path);
            }
        }
        if pin_ancestors {
            for path in &pinned {
                layout.pin_ancestors(path);
            }
        }
        layout.0.extend(
            STREAM_LINKS.map(|(link, target)| (link.into(), MountSource::Link(target.into()))),
        );
        for link in &policy.links {
            if let Ok(target) = fs::read_link(link) {
                layout.add_if_in_tmpfs(link, MountSource::Link(target));
            }
        }
        layout.add_if_in_tmpfs(&policy.start_dir, MountSource::Directory);

        layout.make_room_in_masks();
        let mounts = layout.0.iter().map(|(path, source)| {
            let holder = layout
                .parent_mount(path.as_ref())
                .filter(|(_, holder)| matches!(holder, MountSource::Tmpfs { .. }));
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
