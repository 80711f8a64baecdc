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

use super::git::Script;
use super::{Checkout, failure};

const SAMPLE: u64 = 1 << 20;

fn is_mostly_text(bytes: &[u8]) -> bool {
    let characters = bytes.utf8_chunks().flat_map(|chunk| chunk.valid().chars());
    let text: usize = characters
        .filter(|c| !c.is_control() || c.is_whitespace())
        .map(char::len_utf8)
        .sum();
    // Random bytes come to less than a half.
    3 * text > 2 * bytes.len()
}

fn sample(tree: &Path, path: &Path) -> Option<Vec<u8>> {
    path.components()
        .all(|part| matches!(part, Component::Normal(_)))
        .then_some(())?;
    let file =
        ringfence_sys::fs::open_plain(&tree.join(path), OFlags::NONBLOCK, Mode::empty()).ok()?;
    let mut bytes = Vec::new();
    File::from(file)
        .take(SAMPLE)
        .read_to_end(&mut bytes)
        .ok()
        .map(|_| bytes)
}

/// The binary files among the records of `--numstat -z --no-renames`, and whether each is mostly text.
pub fn among<'a>(tree: &Path, records: impl Iterator<Item = &'a [u8]>) -> BTreeMap<PathBuf, bool> {
    let paths = records.filter_map(|record| {
        Some(Path::new(OsStr::from_bytes(
            record.strip_prefix(b"-\t-\t")?,
        )))
    });
    paths
        .map(|path| {
            (
                path.into(),
                sample(tree, path).is_some_and(|bytes| is_mostly_text(&bytes)),
            )
        })
        .collect()
}

/// Has the commands' git show those that are mostly text.
pub fn reveal(checkout: &Checkout<'_>) -> Result<(), Error> {
    let output = checkout.git(&Script {
        purpose: "look for binary changes",
        text: r#"git diff-tree -r -z --numstat --no-renames "$1" "$2""#,
        arguments: vec![(&checkout.base).into(), (&checkout.head).into()],
        ..Script::default()
    })?;
    let found = among(&checkout.tree, output.split(|&byte| byte == 0));
    let spell = |&byte: &u8| {
        if byte.is_ascii_alphanumeric() || b"/._-".contains(&byte) {
            byte
        } else {
            b'?'
        }
    };
    let theirs = checkout.tree.join(".git/info/attributes");
    let write = || {
        let mut text = std::fs::read(checkout.git_dir.join("info/attributes"))?;
        for (path, _) in found.iter().filter(|(_, is_text)| **is_text) {
            text.push(b'/');
            text.extend(
                path.as_os_str()
                    .as_bytes()
                    .iter()
                    .map(spell)
                    .chain(*b" diff\n"),
            );
        }
        create_plain(&theirs)?.write_all(&text)
    };
    write().map_err(failure("write", &theirs))
}
