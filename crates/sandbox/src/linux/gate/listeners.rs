//! Asks the kernel's tables who listens where, in a network namespace that is shared with the host.

use std::fs::File;
use std::io::{BufRead, BufReader};

/// Stands for a listener that could not be identified. No socket has this inode.
const UNKNOWN: u64 = 0;

/// The rows of a table, without its heading. Small reads let the kernel stop where we do.
fn rows(table: &str) -> impl Iterator<Item = Vec<u8>> + use<> {
    let file = File::open(format!("/proc/net/{table}")).into_iter();
    file.flat_map(|file| {
        BufReader::with_capacity(256, file)
            .split(b'\n')
            .skip(1)
            .map_while(Result::ok)
    })
}

fn fields(row: &[u8]) -> Vec<&str> {
    row.utf8_chunks().next().map_or(Vec::new(), |chunk| {
        chunk.valid().split_ascii_whitespace().collect()
    })
}

/// Each TCP listener's port and inode. Both tables list their listeners first.
fn tcp() -> impl Iterator<Item = (u16, u64)> {
    let listener = |row: Vec<u8>| match fields(&row)[..] {
        [_, local, _, "0A", _, _, _, _, _, inode, ..] => Some((
            u16::from_str_radix(local.rsplit(':').next()?, 16).ok()?,
            inode.parse().unwrap_or(UNKNOWN),
        )),
        _ => None,
    };
    rows("tcp")
        .map_while(listener)
        .chain(rows("tcp6").map_while(listener))
}

/// Each Unix listener's row and inode.
fn unix() -> impl Iterator<Item = (Vec<u8>, u64)> {
    rows("unix").filter_map(|row| {
        match fields(&row)[..] {
            [_, _, _, "00010000", _, _, inode, ..] => Some(inode.parse().unwrap_or(UNKNOWN)),
            _ => None,
        }
        .map(|inode| (row, inode))
    })
}

/// Few enough to fit in a message.
pub fn listening_ports() -> Vec<u16> {
    tcp().map(|(port, _)| port).take(8192).collect()
}

pub fn tcp_listeners(port: u16) -> Vec<u64> {
    tcp()
        .filter(|&(other, _)| other == port)
        .map(|(_, inode)| inode)
        .collect()
}

/// A name can forge rows, but cannot hide one; callers require *every* listener to be their own.
pub fn abstract_listeners(name: &[u8]) -> Vec<u64> {
    if name.contains(&b'\n') {
        return vec![UNKNOWN];
    }
    let shown: Vec<u8> = [b' ']
        .into_iter()
        .chain(name.iter().map(|&byte| if byte == 0 { b'@' } else { byte }))
        .collect();
    unix()
        .filter(|(row, _)| row.ends_with(&shown))
        .map(|(_, inode)| inode)
        .collect()
}

pub fn all_listeners() -> impl Iterator<Item = u64> {
    tcp()
        .map(|(_, inode)| inode)
        .chain(unix().map(|(_, inode)| inode))
}
