//! Reads the listening sockets of the calling process's network namespace from the tables in `/proc/net`.

use std::fs::File;
use std::io::{BufRead, BufReader};

/// Stands for a listener that could not be identified. No socket has this inode.
const UNKNOWN: u64 = 0;

/// `TCP_LISTEN` in the state column of `tcp` and `tcp6`.
const TCP_LISTEN: &str = "0A";
/// `__SO_ACCEPTCON` in the flags column of `unix`.
const ACCEPTS_CONNECTIONS: &str = "00010000";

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
    // Only a Unix socket's name, which comes last, can be other than UTF-8.
    match row.utf8_chunks().next() {
        Some(chunk) => chunk.valid().split_ascii_whitespace().collect(),
        None => Vec::new(),
    }
}

/// Each TCP listener's port and inode. Both tables list their listeners first.
fn tcp() -> impl Iterator<Item = (u16, u64)> {
    let listener = |row: Vec<u8>| match fields(&row)[..] {
        [_, local, _, TCP_LISTEN, _, _, _, _, _, inode, ..] => Some((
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
        let [_, _, _, ACCEPTS_CONNECTIONS, _, _, inode, ..] = fields(&row)[..] else {
            return None;
        };
        let inode = inode.parse().unwrap_or(UNKNOWN);
        Some((row, inode))
    })
}

/// The TCP ports that have a listener, up to as many as fit in one message.
pub fn listening_ports() -> Vec<u16> {
    tcp().map(|(port, _)| port).take(8192).collect()
}

/// The inodes of the listeners on `port`.
pub fn tcp_listeners(port: u16) -> Vec<u64> {
    tcp()
        .filter(|&(other, _)| other == port)
        .map(|(_, inode)| inode)
        .collect()
}

/// The inodes of the listeners with this abstract name. A name with a newline in it can forge rows of the table,
/// but cannot hide one, and callers require *every* listener to be the command's.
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
