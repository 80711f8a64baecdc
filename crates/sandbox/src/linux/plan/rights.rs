//! Translates a policy's rules into Landlock rights.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};

use ringfence_base::paths::{Found, Normalised};
use ringfence_policy::{Access, Kind, Rule, Rules};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Right {
    Read(PathBuf),
    Write(PathBuf),
    /// List the tree, but read no file in it.
    List(PathBuf),
    /// Read each entry that the directory has at launch, except those with these names.
    ReadEntries {
        dir: PathBuf,
        except: BTreeSet<OsString>,
    },
    /// Read the file, if it is the copy that was mounted there and not the host's.
    ReadCopy(PathBuf),
    Connect(PathBuf),
}

impl Right {
    /// The directory, if this right covers only the entries that it has at launch.
    pub fn split_dir(&self) -> Option<PathBuf> {
        if let Self::ReadEntries { dir, .. } = self {
            Some(dir.clone())
        } else {
            None
        }
    }
}

/// The denials in `withheld` are enforced by granting around them. In each of `frozen`, only the entries that it
/// has at launch are granted.
pub fn of(rules: &Rules, withheld: &[&Rule], frozen: &[&Path]) -> Vec<Right> {
    // Each directory above a withheld path, with the names in it that lead there.
    let mut split: BTreeMap<&OsStr, BTreeSet<OsString>> = BTreeMap::new();
    for start in withheld
        .iter()
        .map(|rule| rule.path.as_path())
        .chain(frozen.iter().copied())
    {
        for (path, dir) in start.upward().zip(start.upward().skip(1)) {
            let name = path.file_name().unwrap_or_default();
            let is_new = split
                .entry(dir.as_os_str())
                .or_default()
                .insert(name.into());
            if !is_new {
                // An earlier path has already added everything above.
                break;
            }
        }
    }
    for dir in frozen {
        split.entry(dir.as_os_str()).or_default();
    }
    let is_split = |path: &Path| split.contains_key(path.as_os_str());
    let mut rights = Vec::new();
    for rule in rules.iter().filter(|rule| rule.found != Found::Absent) {
        let path = rule.path.clone();
        rights.push(match (rule.kind, rule.access) {
            (Kind::Kernel, Access::Deny) => Right::List(path),
            (_, Access::Deny) => continue,
            (Kind::Socket, _) => Right::Connect(path),
            (_, Access::Write) => Right::Write(path),
            (_, Access::Read) if is_split(&path) => Right::List(path),
            (_, Access::Read) => Right::Read(path),
        });
    }
    let readable = split
        .into_iter()
        .filter(|(dir, _)| rules.region(dir.as_ref()).access != Access::Deny);
    rights.extend(readable.map(|(dir, except)| Right::ReadEntries {
        dir: dir.into(),
        except,
    }));
    rights
}
