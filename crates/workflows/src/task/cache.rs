//! Keeps what a set-up changed, in the state directory, which no command reaches. A task only ever gets a copy.

use std::collections::HashSet;
use std::fs::{self, File, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use ringfence_base::Error;
use ringfence_base::paths::{Found, read_regular, resolve};
use ringfence_base::state::make_private;
use ringfence_base::text::{escaped, unescaped};
use ringfence_policy::caches;
use ringfence_sandbox::remove_tree;
use serde::{Deserialize, Serialize};

use super::survey::{Changes, PLACES};
use crate::clone::files::copy;
use crate::clone::{Checkout, digest, failure};

const VERSION: u32 = 1;
const MANIFEST: &str = "manifest.json";
const MAX_MANIFEST_BYTES: u64 = 256 << 20;
const MAX_ENTRIES: usize = 8;

/// Written last, so an entry without one was interrupted.
#[derive(Serialize, Deserialize)]
pub struct Manifest {
    version: u32,
    /// The commit whose code set-up ran.
    maker: String,
    removed: Vec<String>,
    /// The tree of each is in the entry, under its position here.
    added: Vec<String>,
    /// Files and bytes. A power cut can leave files short.
    size: (usize, u64),
}

pub struct Entry<'a> {
    dir: PathBuf,
    checkout: &'a Checkout<'a>,
}

impl<'a> Entry<'a> {
    /// The clone's path is part of the key, so its lock guards the entry too.
    pub fn of(checkout: &'a Checkout<'a>, key: &str) -> Option<Self> {
        let setup = checkout.site.setup;
        let store = caches::store(&setup.sources.context, &setup.policy.workspace)?;
        let name = digest([
            key.as_bytes(),
            checkout.slot.path.as_os_str().as_encoded_bytes(),
        ]);
        Some(Self {
            dir: store.join(format!("tasks-v{VERSION}")).join(&name[..32]),
            checkout,
        })
    }

    /// Set-up can run any file of its commit, whatever the inputs say. So it serves only what was built on that
    /// commit, and if it changed a committed file, only that commit.
    pub fn find(&self, commit: &str) -> Option<Manifest> {
        let bytes = read_regular(&self.dir.join(MANIFEST), MAX_MANIFEST_BYTES).ok()?;
        serde_json::from_slice(&bytes).ok().filter(
            |Manifest {
                 version,
                 maker,
                 removed,
                 ..
             }| {
                *version == VERSION
                    && (maker == commit
                        || (removed.is_empty() && self.checkout.descends_from(maker)))
            },
        )
    }

    /// Copies it next to the clone, which need not have its files yet.
    pub fn fetch(&self, manifest: &Manifest) -> Result<Changes, Error> {
        let paths = |texts: &[String]| {
            texts
                .iter()
                .filter_map(|text| unescaped(text))
                .map(PathBuf::from)
                .collect()
        };
        let changes = Changes {
            removed: paths(&manifest.removed),
            added: paths(&manifest.added),
        };
        let fetched = numbered(self.checkout.slot.scratch.path());
        if copy(numbered(&self.dir).zip(fetched).take(changes.added.len()))? != manifest.size {
            return Err(Error::new("it is damaged"));
        }
        let _ = File::open(&self.dir).and_then(|dir| dir.set_modified(SystemTime::now()));
        Ok(changes)
    }

    /// Whether what was fetched can go into this commit's files, and leave those in `patched` as they are.
    pub fn check(&self, changes: &Changes, patched: &[PathBuf]) -> Result<(), Error> {
        let (slot, removed) = (
            &self.checkout.slot.path,
            changes.removed.iter().collect::<HashSet<_>>(),
        );
        if let Some(path) = patched.iter().find(|path| {
            Path::new(PLACES[0])
                .join(path)
                .ancestors()
                .any(|top| removed.contains(&top.to_owned()))
        }) {
            return Err(Error::new(format!(
                "it would undo the patch's change to {}",
                escaped(path)
            )));
        }
        for path in changes.removed.iter().chain(&changes.added) {
            // It may have a link where set-up found a directory.
            let dir = resolve(slot.join(path).parent().unwrap_or(slot));
            let is_taken = !removed.contains(path) && slot.join(path).symlink_metadata().is_ok();
            if !dir.links.is_empty() || dir.found != Found::Directory || is_taken {
                return Err(Error::new(format!(
                    "this commit has no place for {}",
                    escaped(path)
                )));
            }
        }
        Ok(())
    }

    /// Moves in what was fetched and checked.
    pub fn install(&self, changes: &Changes) -> Result<(), Error> {
        let slot = &self.checkout.slot;
        changes
            .removed
            .iter()
            .for_each(|path| remove_tree(&slot.path.join(path)));
        for (from, to) in numbered(slot.scratch.path()).zip(self.places(changes)) {
            let carry = || match from.symlink_metadata()? {
                // Only a writable directory can change its parent.
                found if found.is_dir() => {
                    fs::set_permissions(&from, Permissions::from_mode(0o700))
                        .and_then(|()| fs::rename(&from, &to))
                        .and_then(|()| fs::set_permissions(&to, found.permissions()))
                }
                _ => fs::rename(&from, &to),
            };
            carry().map_err(failure("write", &to))?;
        }
        Ok(())
    }

    fn places(&self, changes: &Changes) -> impl Iterator<Item = PathBuf> {
        changes
            .added
            .iter()
            .map(|path| self.checkout.slot.path.join(path))
    }

    pub fn save(&self, changes: &Changes) -> Result<(), Error> {
        discard(&self.dir);
        let save = || {
            make_private(&self.dir).map_err(failure("make", &self.dir))?;
            self.evict();
            let texts = |paths: &[PathBuf]| paths.iter().map(escaped).collect();
            let manifest = Manifest {
                version: VERSION,
                maker: self.checkout.head.clone(),
                removed: texts(&changes.removed),
                added: texts(&changes.added),
                size: copy(self.places(changes).zip(numbered(&self.dir)))?,
            };
            let file = self.dir.join(MANIFEST);
            fs::write(&file, serde_json::to_vec(&manifest).unwrap_or_default())
                .map_err(failure("write", &file))
        };
        save().inspect_err(|_| discard(&self.dir))
    }

    /// A task that is copying one of them finds it damaged, and runs its set-up.
    fn evict(&self) {
        let entries = self
            .dir
            .parent()
            .and_then(|all| all.read_dir().ok())
            .into_iter()
            .flatten()
            .flatten();
        let mut entries: Vec<_> = entries
            .filter_map(|entry| Some((entry.metadata().ok()?.modified().ok()?, entry.path())))
            .collect();
        entries.sort();
        entries
            .iter()
            .rev()
            .skip(MAX_ENTRIES)
            .for_each(|(_, dir)| discard(dir));
    }
}

fn numbered(dir: &Path) -> impl Iterator<Item = PathBuf> {
    (0..).map(|number: usize| dir.join(number.to_string()))
}

fn discard(dir: &Path) {
    let _ = fs::remove_file(dir.join(MANIFEST));
    remove_tree(dir);
}
