//! Works out what set-up changed, from snapshots of the clone's files before and after it.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use ringfence_base::Error;
use ringfence_base::text::escaped;

use super::scan::Scanner;
use crate::clone::directory::{CACHES, ENV, TREE};
use crate::clone::disk_error;
use crate::clone::files::{FileStamp, list};

/// The metadata of all that set-up can write and a later step can read.
pub struct Snapshot<'a> {
    clone_dir: &'a Path,
    /// In this order, a directory comes just before its contents.
    files: BTreeMap<PathBuf, FileStamp>,
}

/// The roots of the trees that set-up removed and added, relative to the clone's directory. A changed file is in both.
#[derive(Default)]
pub struct SetupChanges {
    pub removed: Vec<PathBuf>,
    pub added: Vec<PathBuf>,
}

/// The clock for file times advances in ticks, so a second change within one tick can leave a stamp as it was. This
/// waits until the tick of the newest stamp is over.
fn wait_for_next_tick<'a>(stamps: impl Iterator<Item = &'a FileStamp>) {
    let Some(newest) = stamps.map(|stamp| stamp.changed).max() else {
        return;
    };
    // A kernel's tick is at most 10 ms. A time with no fraction points to a file system that counts in seconds.
    let tick = Duration::from_millis(if newest.subsec_nanos() == 0 { 2000 } else { 11 });
    let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
    std::thread::sleep(newest.saturating_add(tick).saturating_sub(now).min(tick));
}

impl<'a> Snapshot<'a> {
    pub fn of(clone_dir: &'a Path) -> Result<Self, Error> {
        let files =
            BTreeMap::from_iter(list([TREE, ENV, CACHES].map(|name| clone_dir.join(name)))?);
        wait_for_next_tick(files.values());
        Ok(Self { clone_dir, files })
    }

    pub fn changes_since(&self, before: &Self) -> SetupChanges {
        SetupChanges {
            removed: before.roots_not_in(self),
            added: self.roots_not_in(before),
        }
    }

    /// The roots of the trees that `other` lacks, or has in another state.
    fn roots_not_in(&self, other: &Self) -> Vec<PathBuf> {
        let mut roots: Vec<&PathBuf> = Vec::new();
        for (path, stamp) in &self.files {
            // A directory's stamp changes with its entries, which are compared one by one.
            let is_in_other = other.files.get(path).is_some_and(|other| {
                other == stamp || (other.kind().is_dir() && stamp.kind().is_dir())
            });
            let is_under_root = roots.last().is_some_and(|root| path.starts_with(root));
            if !is_in_other && !is_under_root {
                roots.push(path);
            }
        }
        let relative = roots
            .into_iter()
            .filter_map(|root| root.strip_prefix(self.clone_dir).ok());
        relative.map(Path::to_owned).collect()
    }

    /// Fails at the first secret in a file that differs from `before`.
    pub fn scan_changes(&self, before: &Self, scanner: &Scanner, tick: fn()) -> Result<(), Error> {
        if scanner.is_empty() {
            return Ok(());
        }
        for (path, stamp) in &self.files {
            if before.files.get(path) == Some(stamp) {
                continue;
            }
            let relative = path.strip_prefix(self.clone_dir).unwrap_or(path);
            let relative = relative.strip_prefix(TREE).unwrap_or(relative);
            if let Some(secret) = scanner.find(relative.as_os_str().as_bytes()) {
                // The directory was scanned before its contents, so its own name is safe to show.
                let dir = shown(relative.parent().unwrap_or(self.clone_dir));
                return Err(secret_left(secret, &format!("a file's name in {dir}")));
            }
            if let Some(secret) = scanner
                .find_at(path, stamp.kind())
                .map_err(disk_error("scan", path))?
            {
                return Err(secret_left(secret, &shown(relative)));
            }
            tick();
        }
        Ok(())
    }
}

fn shown(relative: &Path) -> String {
    if relative == "" {
        ".".to_owned()
    } else {
        escaped(relative)
    }
}

fn secret_left(name: &str, place: &str) -> Error {
    Error::new(format!("set-up left the secret {name} in {place}"))
        .help("have set-up remove it, or write it under $TMPDIR, which ends with the command")
}

/// What set-up did to the work tree, which is to be kept out of the patch. The paths are absolute.
pub struct SetupFiles {
    written: HashMap<PathBuf, FileStamp>,
    removed_roots: HashSet<PathBuf>,
}

impl SetupFiles {
    pub fn of(changes: &SetupChanges, clone_dir: &Path) -> Result<Self, Error> {
        let in_tree = |roots: &[PathBuf]| -> Vec<_> {
            roots
                .iter()
                .filter(|root| root.starts_with(TREE))
                .map(|root| clone_dir.join(root))
                .collect()
        };
        let written = HashMap::from_iter(list(in_tree(&changes.added))?);
        wait_for_next_tick(written.values());
        Ok(Self {
            written,
            removed_roots: HashSet::from_iter(in_tree(&changes.removed)),
        })
    }

    pub fn wrote(&self, path: &Path) -> bool {
        self.written.contains_key(path)
    }

    /// Whether set-up wrote `path`, and the agent has left it alone.
    pub fn is_as_written(&self, path: &Path) -> bool {
        self.written
            .get(path)
            .is_some_and(|stamp| FileStamp::at(path) == Some(*stamp))
    }

    /// Whether the committed file at `path` was gone before the agent started.
    pub fn removed(&self, path: &Path) -> bool {
        let is_replaced = self
            .written
            .get(path)
            .is_some_and(|stamp| !stamp.kind().is_dir());
        !is_replaced
            && path
                .ancestors()
                .any(|root| self.removed_roots.contains(root))
    }
}
