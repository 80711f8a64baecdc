//! Works out what set-up changed, from the clone's files before and after.

use std::collections::{BTreeMap, HashMap};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use ringfence_base::Error;
use ringfence_base::text::escaped;

use super::scan::Scanner;
use crate::clone::failure;
use crate::clone::files::{Stamp, list};

/// All that set-up can write and a later phase read, from the clone's own directory.
pub const PLACES: [&str; 3] = ["work", "env", "caches"];

/// Each directory comes before what is in it.
pub struct Survey(BTreeMap<PathBuf, Stamp>);

/// The tops of the trees that came and went, from the clone's own directory. A changed file is in both.
#[derive(Default)]
pub struct Changes {
    pub removed: Vec<PathBuf>,
    pub added: Vec<PathBuf>,
}

/// File times advance in ticks, so a change is sure to show only once the tick of the last one has passed.
fn settle<'a>(stamps: impl Iterator<Item = &'a Stamp>) {
    let Some(newest) = stamps.map(|stamp| stamp.changed).max() else {
        return;
    };
    let tick = Duration::from_millis(if newest.subsec_nanos() == 0 { 2000 } else { 11 });
    let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
    std::thread::sleep(newest.saturating_add(tick).saturating_sub(now).min(tick));
}

impl Survey {
    pub fn of(slot: &Path) -> Result<Self, Error> {
        let survey = Self(
            list(PLACES.map(|place| slot.join(place)))?
                .into_iter()
                .collect(),
        );
        settle(survey.0.values());
        Ok(survey)
    }

    /// The tops of what `other` lacks.
    fn beyond(&self, other: &Self, slot: &Path) -> Vec<PathBuf> {
        let mut tops: Vec<&PathBuf> = Vec::new();
        for (path, ours) in &self.0 {
            let is_alike =
                |theirs: &Stamp| theirs == ours || (ours.kind().is_dir() && theirs.kind().is_dir());
            if !other.0.get(path).is_some_and(is_alike)
                && !tops.last().is_some_and(|top| path.starts_with(top))
            {
                tops.push(path);
            }
        }
        tops.into_iter()
            .filter_map(|top| Some(top.strip_prefix(slot).ok()?.to_owned()))
            .collect()
    }

    pub fn since(&self, before: &Self, slot: &Path) -> Changes {
        Changes {
            removed: before.beyond(self, slot),
            added: self.beyond(before, slot),
        }
    }

    /// Fails at the first secret in what differs from `before`.
    pub fn scan(
        &self,
        before: &Self,
        slot: &Path,
        scanner: &Scanner,
        tick: fn(),
    ) -> Result<(), Error> {
        let written = self
            .0
            .iter()
            .filter(|(path, stamp)| before.0.get(*path) != Some(stamp));
        for (path, stamp) in written.take_while(|_| !scanner.is_empty()) {
            let within = path.strip_prefix(slot).unwrap_or(path);
            let within = within.strip_prefix(PLACES[0]).unwrap_or(within);
            let shown = |path: &Path| {
                if path == "" {
                    ".".to_owned()
                } else {
                    escaped(path)
                }
            };
            let found = match scanner.find(within.as_os_str().as_bytes()) {
                // Its directory came first, so that name is clean.
                Some(name) => Some((
                    name,
                    format!(
                        "a file's name in {}",
                        shown(within.parent().unwrap_or(slot))
                    ),
                )),
                None => scanner
                    .find_at(path, stamp.kind())
                    .map_err(failure("scan", path))?
                    .map(|name| (name, shown(within))),
            };
            if let Some((name, place)) = found {
                return Err(Error::new(format!("set-up left the secret {name} in {place}"))
                    .help("have set-up remove it, or write it under $TMPDIR, which ends with the command"));
            }
            tick();
        }
        Ok(())
    }
}

/// What set-up did to the work tree, which is to be kept out of the patch.
#[derive(Default)]
pub struct Traces {
    written: HashMap<PathBuf, Stamp>,
    removed: std::collections::HashSet<PathBuf>,
}

impl Traces {
    pub fn of(changes: &Changes, slot: &Path) -> Result<Self, Error> {
        let in_tree = |tops: &[PathBuf]| -> Vec<_> {
            tops.iter()
                .filter(|top| top.starts_with(PLACES[0]))
                .map(|top| slot.join(top))
                .collect()
        };
        let written: HashMap<_, _> = list(in_tree(&changes.added))?.into_iter().collect();
        settle(written.values());
        Ok(Self {
            written,
            removed: in_tree(&changes.removed).into_iter().collect(),
        })
    }

    pub fn wrote(&self, path: &Path) -> bool {
        self.written.contains_key(path)
    }

    pub fn is_as_written(&self, path: &Path) -> bool {
        self.written
            .get(path)
            .is_some_and(|stamp| Stamp::at(path).as_ref() == Some(stamp))
    }

    /// Whether the committed file at `path` was gone before the agent came.
    pub fn removed(&self, path: &Path) -> bool {
        let is_replaced = self
            .written
            .get(path)
            .is_some_and(|stamp| !stamp.kind().is_dir());
        !is_replaced && path.ancestors().any(|top| self.removed.contains(top))
    }
}
