//! A repository with one empty commit, made without git.

use std::io;
use std::path::Path;

use crate::files::{make_directory, put};

const TREE_ID: &str = "4b825dc642cb6eb9a060e54bf8d69288fbee4904";
/// The SHA-1 of the commit below.
const COMMIT_ID: &str = "d9c1f589da87f0257d8a67fcc13b2f99697fbb74";
const PERSON: &str = "Probe <probe@example.com> 1000000000 +0000";

/// `core_settings` are further lines for the `core` section.
pub fn create(git: &Path, core_settings: &str) -> io::Result<()> {
    let commit = format!("tree {TREE_ID}\nauthor {PERSON}\ncommitter {PERSON}\n\nStart\n");
    for (id, kind, body) in [(TREE_ID, "tree", ""), (COMMIT_ID, "commit", &commit)] {
        let object = format!("{kind} {}\0{body}", body.len());
        put(
            &git.join("objects").join(&id[..2]).join(&id[2..]),
            zlib(object.as_bytes()),
        )?;
    }
    put(&git.join("refs/heads/main"), format!("{COMMIT_ID}\n"))?;
    put(&git.join("HEAD"), "ref: refs/heads/main\n")?;
    put(
        &git.join("config"),
        format!("[core]\n\trepositoryformatversion = 0\n\tbare = false\n{core_settings}"),
    )?;
    make_directory(&git.join("hooks"))
}

/// One block that is stored as it is, and its Adler-32 sum.
fn zlib(data: &[u8]) -> Vec<u8> {
    let add = |(low, high): (u32, u32), &byte: &u8| {
        let low = (low + u32::from(byte)) % 65521;
        (low, (high + low) % 65521)
    };
    let (low, high) = data.iter().fold((1, 0), add);
    let length = data.len() as u16;
    let sum = (high << 16 | low).to_be_bytes();
    [
        &[0x78, 1, 1][..],
        &length.to_le_bytes(),
        &(!length).to_le_bytes(),
        data,
        &sum,
    ]
    .concat()
}
