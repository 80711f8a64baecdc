//! Turns what the agent left in the clone into a patch against the commit.
//!
//! Git uses the private git directory for this, so nothing that the agent did to `.git` has any effect.

use std::collections::HashSet;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path, PathBuf};

use ringfence_base::Error;
use ringfence_base::paths::resolve;
use ringfence_base::text::escaped;
use ringfence_sandbox::remove_tree;

use super::runs_on_host::{self, Symlinks};
use super::snapshot::SetupFiles;
use crate::clone::binary::{self, BinaryContent};
use crate::clone::git::GitScript;
use crate::clone::{Checkout, disk_error, files};

const PURPOSE: &str = "make the patch";
const MAX_NESTING: usize = 8;
/// Prints the files that are gone, an empty name, and the files that may be changed or new.
const LIST_CHANGES: &str = r"
git diff-files -z --name-only --ignore-submodules --diff-filter=D
printf '\0'
git diff-files -z --name-only --ignore-submodules --diff-filter=d
git ls-files -z --others --exclude-standard";
/// Stages the removals in `$GIT_DIR/gone` and the files on its input. Prints four lists, each ended by an empty
/// name: the files that the commit's own `.gitignore` files match, the commit's symlinks, the counts of changed
/// lines, and the changes. Then it prints the patch.
const DIFF: &str = r#"
mkdir "$GIT_DIR/base"
git ls-files -z ':(glob)**/.gitignore' >"$GIT_DIR/ignores"
git -C "$GIT_DIR/base" checkout-index -z --stdin <"$GIT_DIR/ignores"
git update-index -z --force-remove --stdin <"$GIT_DIR/gone"
git update-index -z --add --replace --stdin
git -C "$GIT_DIR/base" ls-files -z --cached --ignored --exclude-standard
printf '\0'
git ls-tree -r -z HEAD | grep -az ^120000 || [ $? = 1 ]
printf '\0'
git diff-index --cached -z --numstat --no-renames HEAD --
printf '\0'
git diff-index --cached -M -z --raw HEAD --
printf '\0'
git diff-index --cached -M --patch --binary --full-index --no-ext-diff --no-textconv HEAD --"#;

pub struct ChangedFile {
    pub path: PathBuf,
    /// Where a renamed file was.
    pub from: Option<PathBuf>,
    /// `added`, `deleted`, `renamed` or `modified`.
    pub status: &'static str,
    pub mode: String,
    /// Why the host may run it.
    pub runs_on_host: Option<&'static str>,
    pub is_binary: bool,
    /// Set-up wrote it too, so the patch holds the work of both.
    pub includes_setup: bool,
}

pub struct Patch {
    pub bytes: Vec<u8>,
    /// Those that the host may run come first.
    pub files: Vec<ChangedFile>,
}

/// Takes a field that ends in NUL from the front of `rest`. `None` for an empty one, which ends its list.
fn take_field<'a>(rest: &mut &'a [u8]) -> Option<&'a [u8]> {
    let (field, after) = rest.split_at(memchr::memchr(0, rest)?);
    *rest = &after[1..];
    if field.is_empty() { None } else { Some(field) }
}

fn take_list<'a>(rest: &mut &'a [u8]) -> Vec<&'a [u8]> {
    std::iter::from_fn(|| take_field(rest)).collect()
}

/// Git's output is not trusted, so a path that could lead out of the tree is an error.
fn relative_path(name: &[u8]) -> Result<&Path, Error> {
    let path = Path::new(OsStr::from_bytes(name));
    if !path
        .components()
        .all(|part| matches!(part, Component::Normal(_)))
    {
        return Err(Error::new(format!(
            "cannot {PURPOSE}: git named {}",
            escaped(path)
        )));
    }
    Ok(path)
}

/// One record of git's `-z --raw` format.
#[derive(Debug, PartialEq, Eq)]
pub struct Entry<'a> {
    pub path: PathBuf,
    pub from: Option<PathBuf>,
    pub status: &'static str,
    /// Before and after.
    pub modes: [&'a str; 2],
}

impl<'a> Entry<'a> {
    /// `None` at the end of the list.
    pub fn take(rest: &mut &'a [u8]) -> Result<Option<Self>, Error> {
        let garbled = || {
            Error::new(format!(
                "cannot {PURPOSE}: git's list of changes is garbled"
            ))
        };
        let Some(header) = take_field(rest) else {
            return Ok(None);
        };
        let header = str::from_utf8(header).map_err(|_| garbled())?;
        let words: Vec<_> = header.trim_start_matches(':').split(' ').collect();
        let [old_mode, mode, _old_id, _id, letter] = words[..] else {
            return Err(garbled());
        };
        let mut from = None;
        if letter.starts_with('R') {
            from = Some(relative_path(take_field(rest).ok_or_else(garbled)?)?.to_owned());
        }
        let path = relative_path(take_field(rest).ok_or_else(garbled)?)?.to_owned();
        let status = match letter {
            "A" => "added",
            "D" => "deleted",
            _ if from.is_some() => "renamed",
            _ => "modified",
        };
        Ok(Some(Self {
            path,
            from,
            status,
            modes: [old_mode, mode],
        }))
    }
}

/// Tells whether the change at a path is set-up's alone.
type IsFromSetup = fn(&SetupFiles, &Path) -> bool;

/// The files to stage, as lists for git in which each name ends in NUL. What only set-up changed is left out.
#[derive(Default)]
struct AgentChanges {
    removed: Vec<u8>,
    written: Vec<u8>,
}

impl AgentChanges {
    fn of(checkout: &Checkout<'_>, setup_files: &SetupFiles) -> Result<Self, Error> {
        for _ in 0..MAX_NESTING {
            let output = checkout.git(&GitScript {
                purpose: PURPOSE,
                text: LIST_CHANGES,
                ..GitScript::default()
            })?;
            let mut rest = &output[..];
            let mut changes = Self::default();
            let mut has_nested_repository = false;
            let lists: [(_, IsFromSetup); 2] = [
                (&mut changes.removed, SetupFiles::removed),
                (&mut changes.written, SetupFiles::is_as_written),
            ];
            for (list, is_from_setup) in lists {
                for name in take_list(&mut rest) {
                    let path = checkout.tree.join(relative_path(name)?);
                    if name.ends_with(b"/") && resolve(&path).links.is_empty() {
                        // Git lists a nested repository as a directory, and would leave its files out of the
                        // patch. Without its `.git`, they show in the next round.
                        remove_tree(&path.join(".git"));
                        has_nested_repository = true;
                    } else if !is_from_setup(setup_files, &path) {
                        list.extend_from_slice(name);
                        list.push(0);
                    }
                }
            }
            if !has_nested_repository {
                return Ok(changes);
            }
        }
        Err(Error::new(format!(
            "cannot {PURPOSE}: repositories are nested more than {MAX_NESTING} deep"
        )))
    }
}

/// The paths in the records of `git ls-tree -z`, where each follows the first tab.
fn paths_in_tree_records(records: Vec<&[u8]>) -> Result<Vec<&Path>, Error> {
    let names = records
        .into_iter()
        .filter_map(|record| record.splitn(2, |&byte| byte == b'\t').nth(1));
    names.map(relative_path).collect()
}

impl Patch {
    pub fn of(checkout: &Checkout<'_>, setup_files: &SetupFiles) -> Result<Self, Error> {
        files::make_readable(&checkout.tree)?;
        let changes = AgentChanges::of(checkout, setup_files)?;
        let removed_list = checkout.git_dir.join("gone");
        std::fs::write(&removed_list, &changes.removed)
            .map_err(disk_error("write", &removed_list))?;
        let output = checkout.git(&GitScript {
            purpose: PURPOSE,
            text: DIFF,
            input: &changes.written,
            ..GitScript::default()
        })?;

        let policy = &checkout.spec.run_context.policy;
        let mut rest = &output[..];
        let ignored: HashSet<_> = take_list(&mut rest).into_iter().collect();
        let symlinks = Symlinks::of(
            policy,
            &checkout.tree,
            paths_in_tree_records(take_list(&mut rest))?,
        );
        let binaries = binary::classify(&checkout.tree, take_list(&mut rest));
        let mut files = Vec::new();
        while let Some(entry) = Entry::take(&mut rest)? {
            let binary_content = binaries.get(&entry.path);
            let is_new = matches!(entry.status, "added" | "renamed");
            let runs_on_host = if binary_content == Some(&BinaryContent::MostlyText) {
                Some(runs_on_host::TEXT_AS_BINARY)
            } else if is_new && ignored.contains(entry.path.as_os_str().as_bytes()) {
                Some(runs_on_host::IGNORED)
            } else {
                runs_on_host::reason(policy, &symlinks, &entry)
            };
            let [_, mode] = entry.modes;
            files.push(ChangedFile {
                includes_setup: setup_files.wrote(&checkout.tree.join(&entry.path)),
                path: entry.path,
                from: entry.from,
                status: entry.status,
                mode: escaped(mode),
                runs_on_host,
                is_binary: binary_content.is_some(),
            });
        }
        files.sort_by_key(|file| file.runs_on_host.is_none());
        Ok(Self {
            bytes: rest.to_vec(),
            files,
        })
    }

    /// Every path that the patch touches, with both names of a renamed file.
    pub fn paths(&self) -> impl Iterator<Item = &Path> {
        let paths = self
            .files
            .iter()
            .flat_map(|file| file.from.iter().chain([&file.path]));
        paths.map(PathBuf::as_path)
    }
}
