//! Turns what the agent left in the clone into a patch against the commit, with a git directory that it never had.

use std::collections::HashSet;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path, PathBuf};

use ringfence_base::Error;
use ringfence_base::paths::resolve;
use ringfence_base::text::escaped;
use ringfence_sandbox::remove_tree;

use super::callouts::{self, Links};
use super::survey::Traces;
use crate::clone::git::Script;
use crate::clone::{Checkout, binary, failure, files};

const PURPOSE: &str = "make the patch";
const MAX_NESTING: usize = 8;
/// The files that are gone, an empty name, and those that may be changed or new.
const LIST: &str = r"
git diff-files -z --name-only --ignore-submodules --diff-filter=D
printf '\0'
git diff-files -z --name-only --ignore-submodules --diff-filter=d
git ls-files -z --others --exclude-standard";
/// Four lists, each ended by an empty name: what the commit ignores, its links, the counts of lines, and the
/// changes. Then the patch.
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

pub struct Changed {
    pub path: PathBuf,
    /// Where a renamed file was.
    pub from: Option<PathBuf>,
    pub status: &'static str,
    pub mode: String,
    /// Why the host may run it.
    pub runs: Option<&'static str>,
    pub is_binary: bool,
    /// Set-up wrote it too, so the patch holds the work of both.
    pub is_shared: bool,
}

pub struct Patch {
    pub bytes: Vec<u8>,
    /// Those that the host may run come first.
    pub files: Vec<Changed>,
}

/// Takes a field that ends in NUL. An empty one ends its list.
fn field<'a>(rest: &mut &'a [u8]) -> Option<&'a [u8]> {
    let (field, after) = rest.split_at(memchr::memchr(0, rest)?);
    *rest = &after[1..];
    Some(field).filter(|field| !field.is_empty())
}

fn relative(name: &[u8]) -> Result<&Path, Error> {
    let path = Path::new(OsStr::from_bytes(name));
    match path
        .components()
        .all(|part| matches!(part, Component::Normal(_)))
    {
        true => Ok(path),
        false => Err(Error::new(format!(
            "cannot {PURPOSE}: git named {}",
            escaped(path)
        ))),
    }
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
        let Some(head) = field(rest) else {
            return Ok(None);
        };
        let head = str::from_utf8(head).map_err(|_| garbled())?;
        let [old_mode, mode, _, _, letter] =
            head.trim_start_matches(':').split(' ').collect::<Vec<_>>()[..]
        else {
            return Err(garbled());
        };
        let mut name = || {
            field(rest)
                .ok_or_else(garbled)
                .and_then(relative)
                .map(Path::to_owned)
        };
        let (from, path) = (
            letter.starts_with('R').then(&mut name).transpose()?,
            name()?,
        );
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

/// The agent's removals and its other changes, as lists for git.
fn candidates(checkout: &Checkout<'_>, traces: &Traces) -> Result<[Vec<u8>; 2], Error> {
    for _ in 0..MAX_NESTING {
        let output = checkout.git(&Script {
            purpose: PURPOSE,
            text: LIST,
            ..Script::default()
        })?;
        let (mut rest, mut lists, mut is_whole) = (&output[..], [Vec::new(), Vec::new()], true);
        for (list, is_set_ups) in lists
            .iter_mut()
            .zip([Traces::removed, Traces::is_as_written])
        {
            while let Some(name) = field(&mut rest) {
                let path = checkout.tree.join(relative(name)?);
                if name.ends_with(b"/") && resolve(&path).links.is_empty() {
                    // Git passes over a repository that the agent made, and its files would be lost.
                    remove_tree(&path.join(".git"));
                    is_whole = false;
                } else if !is_set_ups(traces, &path) {
                    list.extend(name.iter().chain(&[0]));
                }
            }
        }
        if is_whole {
            return Ok(lists);
        }
    }
    Err(Error::new(format!(
        "cannot {PURPOSE}: repositories are nested more than {MAX_NESTING} deep"
    )))
}

impl Patch {
    pub fn of(checkout: &Checkout<'_>, traces: &Traces) -> Result<Self, Error> {
        files::open_up(&checkout.tree)?;
        let ([gone, input], list) = (candidates(checkout, traces)?, checkout.git_dir.join("gone"));
        std::fs::write(&list, gone).map_err(failure("write", &list))?;
        let output = checkout.git(&Script {
            purpose: PURPOSE,
            text: DIFF,
            input: &input,
            ..Script::default()
        })?;
        let (mut rest, mut files) = (&output[..], Vec::new());
        let ignored: HashSet<_> = std::iter::from_fn(|| field(&mut rest)).collect();
        let links = std::iter::from_fn(|| field(&mut rest))
            .filter_map(|entry| entry.splitn(2, |&byte| byte == b'\t').nth(1));
        let policy = &checkout.site.setup.policy;
        let links = Links::of(
            policy,
            &checkout.tree,
            links.map(relative).collect::<Result<_, _>>()?,
        );
        let binaries = binary::among(&checkout.tree, std::iter::from_fn(|| field(&mut rest)));
        while let Some(Entry {
            path,
            from,
            status,
            modes: [old_mode, mode],
        }) = Entry::take(&mut rest)?
        {
            let is_new = matches!(status, "added" | "renamed");
            let runs = (binaries.get(&path) == Some(&true)).then_some(callouts::DISGUISED);
            let runs = runs.or((is_new && ignored.contains(path.as_os_str().as_bytes()))
                .then_some(callouts::IGNORED));
            let names = || [&path].into_iter().chain(&from);
            let runs = runs.or_else(|| names().find_map(|path| callouts::by_name(policy, path)));
            let runs = runs.or_else(|| names().find_map(|path| links.lead_to(policy, path)));
            let runs = runs
                .or_else(|| callouts::by_mode(mode))
                .or_else(|| callouts::by_mode(old_mode));
            let is_shared = traces.wrote(&checkout.tree.join(&path));
            let is_binary = binaries.contains_key(&path);
            files.push(Changed {
                path,
                from,
                status,
                mode: escaped(mode),
                runs,
                is_binary,
                is_shared,
            });
        }
        files.sort_by_key(|file| file.runs.is_none());
        Ok(Self {
            bytes: rest.to_vec(),
            files,
        })
    }
}
