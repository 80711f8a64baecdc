//! A repository with one empty commit, made without git.

use std::io;
use std::path::Path;

use crate::files::{make_directory, put};

const TREE_ID: &str = "4b825dc642cb6eb9a060e54bf8d69288fbee4904";
/// The SHA-1 of the commit below.
const COMMIT_ID: &str = "d9c1f589da87f0257d8a67fcc13b2f99697fbb74";
const AUTHOR: &str = "Probe <probe@example.com> 1000000000 +0000";

/// `core_settings` are further lines for the `core` section.
pub fn create(git: &Path, core_settings: &str) -> io::Result<()> {
    let commit = format!("tree {TREE_ID}\nauthor {AUTHOR}\ncommitter {AUTHOR}\n\nStart\n");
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

/// A zlib stream of one uncompressed block, and its Adler-32 checksum (RFC 1950).
fn zlib(data: &[u8]) -> Vec<u8> {
    const HEADER: [u8; 2] = [0x78, 1];
    const FINAL_STORED_BLOCK: u8 = 1;
    const ADLER_MODULUS: u32 = 65521;
    let mut low = 1;
    let mut high = 0;
    for &byte in data {
        low = (low + u32::from(byte)) % ADLER_MODULUS;
        high = (high + low) % ADLER_MODULUS;
    }
    let length = data.len() as u16;
    let checksum = (high << 16 | low).to_be_bytes();
    [
        &HEADER[..],
        &[FINAL_STORED_BLOCK],
        &length.to_le_bytes(),
        &(!length).to_le_bytes(),
        data,
        &checksum,
    ]
    .concat()
}
