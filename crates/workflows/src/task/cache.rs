//! Keeps what a set-up changed, in the state directory, which no command reaches. A task only ever gets a copy.

use std::collections::HashSet;
use std::fs::{self, File, Permissions};
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use ringfence_base::Error;
use ringfence_base::digest::sha256_of_parts;
use ringfence_base::paths::{Found, read_regular, resolve};
use ringfence_base::state::make_private;
use ringfence_base::text::{escaped, unescaped};
use ringfence_policy::caches;
use ringfence_sandbox::remove_tree;
use serde::{Deserialize, Serialize};

use super::snapshot::SetupChanges;
use crate::clone::directory::TREE;
use crate::clone::files::{CopiedSize, copy};
use crate::clone::{Checkout, disk_error};

const VERSION: u32 = 1;
const MANIFEST: &str = "manifest.json";
const MAX_MANIFEST_BYTES: u64 = 256 << 20;
const MAX_ENTRIES: usize = 8;

/// Describes an entry. It is written last, so an entry without one was interrupted.
#[derive(Serialize, Deserialize)]
pub struct Manifest {
    version: u32,
    /// The commit on which set-up ran.
    #[serde(rename = "maker")]
    commit: String,
    removed: Vec<String>,
    /// Each of these trees is stored in the entry, named by its index here.
    added: Vec<String>,
    /// Checked after each copy, since a power cut can leave files short.
    size: CopiedSize,
}

/// The directory in which one set-up is cached, or would be.
pub struct CacheEntry<'a> {
    dir: PathBuf,
    checkout: &'a Checkout<'a>,
}

impl<'a> CacheEntry<'a> {
    /// The clone's path goes into the entry's name, so the clone's lock guards the entry too.
    pub fn of(checkout: &'a Checkout<'a>, key: &str) -> Option<Self> {
        let run_context = checkout.spec.run_context;
        let store = caches::store(&run_context.sources.context, &run_context.policy.workspace)?;
        let name = sha256_of_parts([
            key.as_bytes(),
            checkout.dir.path.as_os_str().as_encoded_bytes(),
        ]);
        Some(Self {
            dir: store.join(format!("tasks-v{VERSION}")).join(&name[..32]),
            checkout,
        })
    }

    /// The manifest, if the entry may be used for `commit`.
    ///
    /// Set-up can run any file of its commit, whatever the task's `inputs` say, so a hostile branch could poison an
    /// entry. It therefore serves only that commit and its descendants. If set-up changed or removed a committed
    /// file, it serves only that commit.
    pub fn manifest_for(&self, commit: &str) -> Option<Manifest> {
        let bytes = read_regular(&self.dir.join(MANIFEST), MAX_MANIFEST_BYTES).ok()?;
        let manifest: Manifest = serde_json::from_slice(&bytes).ok()?;
        if manifest.version != VERSION {
            return None;
        }
        let fits = manifest.commit == commit
            || (manifest.removed.is_empty() && self.checkout.descends_from(&manifest.commit));
        if fits { Some(manifest) } else { None }
    }

    fn scratch(&self) -> &Path {
        self.checkout.dir.scratch.path()
    }

    /// Copies the entry to the clone's scratch directory. The clone need not have its files yet.
    pub fn copy_to_scratch(&self, manifest: &Manifest) -> Result<SetupChanges, Error> {
        let paths = |texts: &[String]| {
            texts
                .iter()
                .filter_map(|text| unescaped(text))
                .map(PathBuf::from)
                .collect()
        };
        let changes = SetupChanges {
            removed: paths(&manifest.removed),
            added: paths(&manifest.added),
        };
        let trees = numbered(&self.dir)
            .zip(numbered(self.scratch()))
            .take(changes.added.len());
        if copy(trees)? != manifest.size {
            return Err(Error::new("it is damaged"));
        }
        // The entries that were used longest ago are evicted first.
        let _ = File::open(&self.dir).and_then(|dir| dir.set_modified(SystemTime::now()));
        Ok(changes)
    }

    /// Removes a copy that is not going to be used.
    pub fn clear_scratch(&self) {
        if let Ok(copies) = self.scratch().read_dir() {
            for copy in copies.flatten() {
                remove_tree(&copy.path());
            }
        }
    }

    /// Fails unless `changes` can be made to this commit's files, and leave those in `patched` as they are.
    pub fn check_fit(&self, changes: &SetupChanges, patched: &[&Path]) -> Result<(), Error> {
        let clone_dir = &self.checkout.dir.path;
        let removed: HashSet<&Path> = changes.removed.iter().map(PathBuf::as_path).collect();
        for path in patched {
            if Path::new(TREE)
                .join(path)
                .ancestors()
                .any(|root| removed.contains(root))
            {
                return Err(Error::new(format!(
                    "it would undo the patch's change to {}",
                    escaped(path)
                )));
            }
        }
        for path in changes.removed.iter().chain(&changes.added) {
            let target = clone_dir.join(path);
            // This commit may have a symlink where set-up found a directory, which would lead the move elsewhere.
            let parent = resolve(target.parent().unwrap_or(clone_dir));
            let is_taken = !removed.contains(path.as_path()) && target.symlink_metadata().is_ok();
            if !parent.links.is_empty() || parent.found != Found::Directory || is_taken {
                return Err(Error::new(format!(
                    "this commit has no place for {}",
                    escaped(path)
                )));
            }
        }
        Ok(())
    }

    /// Makes the `changes`, once they have been copied to the scratch directory and checked.
    pub fn move_into_clone(&self, changes: &SetupChanges) -> Result<(), Error> {
        for path in &changes.removed {
            remove_tree(&self.checkout.dir.path.join(path));
        }
        for (from, to) in numbered(self.scratch()).zip(self.added_in_clone(changes)) {
            move_tree(&from, &to).map_err(disk_error("write", &to))?;
        }
        Ok(())
    }

    fn added_in_clone(&self, changes: &SetupChanges) -> impl Iterator<Item = PathBuf> {
        changes
            .added
            .iter()
            .map(|path| self.checkout.dir.path.join(path))
    }

    /// Replaces the entry. After an error there is none.
    pub fn save(&self, changes: &SetupChanges) -> Result<(), Error> {
        discard(&self.dir);
        self.write(changes).inspect_err(|_| discard(&self.dir))
    }

    fn write(&self, changes: &SetupChanges) -> Result<(), Error> {
        make_private(&self.dir).map_err(disk_error("make", &self.dir))?;
        self.evict_oldest();
        let manifest = Manifest {
            version: VERSION,
            commit: self.checkout.head.clone(),
            removed: changes.removed.iter().map(escaped).collect(),
            added: changes.added.iter().map(escaped).collect(),
            size: copy(self.added_in_clone(changes).zip(numbered(&self.dir)))?,
        };
        let file = self.dir.join(MANIFEST);
        fs::write(&file, serde_json::to_vec(&manifest).unwrap_or_default())
            .map_err(disk_error("write", &file))
    }

    /// This takes no lock. A task that is copying an evicted entry finds it damaged, and runs its set-up.
    fn evict_oldest(&self) {
        let Some(Ok(entries)) = self.dir.parent().map(Path::read_dir) else {
            return;
        };
        let mut by_last_use = Vec::new();
        for entry in entries.flatten() {
            if let Ok(time) = entry.metadata().and_then(|metadata| metadata.modified()) {
                by_last_use.push((time, entry.path()));
            }
        }
        by_last_use.sort();
        for (_, dir) in by_last_use.iter().rev().skip(MAX_ENTRIES) {
            discard(dir);
        }
    }
}

/// `dir/0`, `dir/1` and so on.
fn numbered(dir: &Path) -> impl Iterator<Item = PathBuf> {
    (0..).map(|number: usize| dir.join(number.to_string()))
}

fn move_tree(from: &Path, to: &Path) -> io::Result<()> {
    let metadata = from.symlink_metadata()?;
    if !metadata.is_dir() {
        return fs::rename(from, to);
    }
    // Moving a directory to another parent rewrites its `..`, so it must be writable for the moment.
    fs::set_permissions(from, Permissions::from_mode(0o700))?;
    fs::rename(from, to)?;
    fs::set_permissions(to, metadata.permissions())
}

/// The manifest goes first, so that an entry that is half removed is not used.
fn discard(dir: &Path) {
    let _ = fs::remove_file(dir.join(MANIFEST));
    remove_tree(dir);
}
