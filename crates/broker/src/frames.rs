//! What passes between the broker and the executor, on one connection for each job. A frame is a tag, a
//! length and that many bytes.

use std::collections::BTreeMap;
use std::io::{self, Read};

use serde::{Deserialize, Serialize};
use serde_json::Value;
use tokio::io::{AsyncRead, AsyncReadExt};

/// To the executor, which kills the command when the broker stops sending.
pub const TASK: u8 = 0;
pub const INPUT: u8 = 1;
pub const END_OF_INPUT: u8 = 2;
pub const INTERRUPT: u8 = 3;
/// To the broker, which distrusts them. The last is a status of one byte, or a message.
pub const OUTPUT: u8 = 4;
/// Standard error, where that is kept apart.
pub const ERRORS: u8 = 7;
pub const EXITED: u8 = 5;
pub const FAILED: u8 = 6;

pub const MAX_TO_BROKER: usize = 64 << 10;
pub const MAX_TO_EXECUTOR: usize = 32 << 20;

type Head = [u8; 5];
pub type Frame = (u8, Vec<u8>);

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Command {
    pub argv: Vec<String>,
    pub cwd: Option<String>,
    pub variables: BTreeMap<String, String>,
    pub terminal: bool,
    pub takes_input: bool,
    pub splits_errors: bool,
}

#[derive(Clone, Serialize, Deserialize)]
pub enum Task {
    Command(Command),
    /// One of Codex's `fs/` requests. The output is its response.
    Fs {
        method: String,
        params: Value,
    },
    /// The output lists the ports on which something listens.
    Ports,
    /// From then on, the connection carries plain bytes to and from that port.
    Connect(u16),
    Read {
        path: String,
        first_line: usize,
        lines: usize,
    },
    Write {
        path: String,
        content: String,
    },
    Edit {
        path: String,
        old: String,
        new: String,
        all: bool,
    },
    List {
        path: String,
        depth: usize,
    },
}

pub fn frame(tag: u8, bytes: &[u8]) -> Vec<u8> {
    [&[tag][..], &(bytes.len() as u32).to_be_bytes(), bytes].concat()
}

/// The tag, and room for the bytes.
fn open([tag, length @ ..]: Head, limit: usize) -> io::Result<Frame> {
    let length = u32::from_be_bytes(length) as usize;
    if length > limit {
        Err(io::ErrorKind::InvalidData.into())
    } else {
        Ok((tag, vec![0; length]))
    }
}

pub fn read(mut from: impl Read, limit: usize) -> io::Result<Frame> {
    let mut head = Head::default();
    from.read_exact(&mut head)?;
    let (tag, mut bytes) = open(head, limit)?;
    from.read_exact(&mut bytes).map(|()| (tag, bytes))
}

pub async fn receive(from: &mut (impl AsyncRead + Unpin), limit: usize) -> io::Result<Frame> {
    let mut head = Head::default();
    from.read_exact(&mut head).await?;
    let (tag, mut bytes) = open(head, limit)?;
    from.read_exact(&mut bytes).await.map(|_| (tag, bytes))
}
