//! What passes between the broker and the executor, on one connection for each job. A frame is a tag, a
//! length and that many bytes.

use std::io;

use serde::{Deserialize, Serialize};

/// To the executor, which kills the command when the broker stops sending.
pub const TASK: u8 = 0;
pub const INPUT: u8 = 1;
pub const END_OF_INPUT: u8 = 2;
/// To the broker, which distrusts them. The last is a status of one byte, or a message.
pub const OUTPUT: u8 = 4;
pub const EXITED: u8 = 5;
pub const FAILED: u8 = 6;

pub const MAX_TO_BROKER: usize = 64 << 10;
pub const MAX_TO_EXECUTOR: usize = 32 << 20;

pub type Head = [u8; 5];

#[derive(Clone, Serialize, Deserialize)]
pub enum Task {
    Command { argv: Vec<String>, cwd: Option<String>, terminal: bool, takes_input: bool },
    Read { path: String, first_line: usize, lines: usize },
    Write { path: String, content: String },
    Edit { path: String, old: String, new: String, all: bool },
    List { path: String, depth: usize },
}

pub fn frame(tag: u8, bytes: &[u8]) -> Vec<u8> {
    [&[tag][..], &(bytes.len() as u32).to_be_bytes(), bytes].concat()
}

/// The tag, and room for the bytes.
pub fn open([tag, length @ ..]: Head, limit: usize) -> io::Result<(u8, Vec<u8>)> {
    let length = u32::from_be_bytes(length) as usize;
    if length > limit { Err(io::ErrorKind::InvalidData.into()) } else { Ok((tag, vec![0; length])) }
}
