//! Finds the changes that git shows as binary. One NUL byte is enough for that, and many interpreters read past it.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::fs::File;
use std::io::{Read, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path, PathBuf};

use ringfence_base::Error;
use ringfence_base::paths::create_plain;
use rustix::fs::{Mode, OFlags};

use super::git::GitScript;
use super::{Checkout, disk_error};

const SAMPLE_BYTES: u64 = 1 << 20;

/// What a file that git calls binary really holds.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum BinaryContent {
    MostlyText,
    Other,
}

fn is_mostly_text(bytes: &[u8]) -> bool {
    let characters = bytes.utf8_chunks().flat_map(|chunk| chunk.valid().chars());
    let text_bytes: usize = characters
        .filter(|c| !c.is_control() || c.is_whitespace())
        .map(char::len_utf8)
        .sum();
    // The threshold is two thirds. Of random bytes, fewer than half count as text.
    3 * text_bytes > 2 * bytes.len()
}

/// The start of the file at `path` in `tree`. Git's output is not trusted, so no link or `..` is followed.
fn read_sample(tree: &Path, path: &Path) -> Option<Vec<u8>> {
    if !path
        .components()
        .all(|part| matches!(part, Component::Normal(_)))
    {
        return None;
    }
    let file =
        ringfence_sys::fs::open_plain(&tree.join(path), OFlags::NONBLOCK, Mode::empty()).ok()?;
    let mut bytes = Vec::new();
    File::from(file)
        .take(SAMPLE_BYTES)
        .read_to_end(&mut bytes)
        .ok()?;
    Some(bytes)
}

/// The binary files among the records of `--numstat -z --no-renames`.
pub fn classify<'a>(
    tree: &Path,
    records: impl IntoIterator<Item = &'a [u8]>,
) -> BTreeMap<PathBuf, BinaryContent> {
    let mut binaries = BTreeMap::new();
    for record in records {
        // For a binary file, git writes dashes in place of the two counts of lines.
        let Some(name) = record.strip_prefix(b"-\t-\t") else {
            continue;
        };
        let path = Path::new(OsStr::from_bytes(name));
        let content = match read_sample(tree, path) {
            Some(sample) if is_mostly_text(&sample) => BinaryContent::MostlyText,
            _ => BinaryContent::Other,
        };
        binaries.insert(path.to_owned(), content);
    }
    binaries
}

/// Makes a reviewer's `git diff` show the changed binary files that are mostly text.
pub fn show_text_in_diffs(checkout: &Checkout<'_>) -> Result<(), Error> {
    let output = checkout.git(&GitScript {
        purpose: "look for binary changes",
        text: r#"git diff-tree -r -z --numstat --no-renames "$1" "$2""#,
        arguments: vec![(&checkout.base).into(), (&checkout.head).into()],
        ..GitScript::default()
    })?;
    let binaries = classify(&checkout.tree, output.split(|&byte| byte == 0));
    let target = checkout.tree.join(".git/info/attributes");
    let mut attributes = std::fs::read(checkout.git_dir.join("info/attributes"))
        .map_err(disk_error("write", &target))?;
    for (path, content) in binaries {
        if content == BinaryContent::MostlyText {
            attributes.extend(pattern_for(&path));
            attributes.extend(b" diff\n");
        }
    }
    let mut file = create_plain(&target).map_err(disk_error("write", &target))?;
    file.write_all(&attributes)
        .map_err(disk_error("write", &target))
}

/// A `.gitattributes` pattern that matches `path`. Each byte that could be syntax becomes the wildcard `?`.
fn pattern_for(path: &Path) -> Vec<u8> {
    let mut pattern = vec![b'/'];
    for &byte in path.as_os_str().as_bytes() {
        let is_plain = byte.is_ascii_alphanumeric() || b"/._-".contains(&byte);
        pattern.push(if is_plain { byte } else { b'?' });
    }
    pattern
}
