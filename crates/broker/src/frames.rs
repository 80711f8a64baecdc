//! What passes between the broker and the executor, on one connection for each job. A frame is a tag, a
//! length and that many bytes.

use std::collections::BTreeMap;
use std::io::{self, Read};

use serde::{Deserialize, Serialize};
use serde_json::Value;
use tokio::io::{AsyncRead, AsyncReadExt};

// Tags of frames to the executor. It kills the command when the broker shuts its side down.
/// A [`Task`] as JSON. It is the first frame on a connection.
pub const TASK: u8 = 0;
pub const INPUT: u8 = 1;
pub const END_OF_INPUT: u8 = 2;
/// Asks for `SIGINT` to be sent to the command's process group.
pub const INTERRUPT: u8 = 3;

// Tags of frames to the broker, which distrusts them. The last is `EXITED` or `FAILED`.
pub const OUTPUT: u8 = 4;
/// It carries the exit status, as one byte.
pub const EXITED: u8 = 5;
/// It carries a message.
pub const FAILED: u8 = 6;
/// Standard error, if [`Command::splits_errors`] is set.
pub const ERRORS: u8 = 7;

// The most bytes that one frame may carry.
pub const MAX_TO_BROKER: usize = 64 << 10;
pub const MAX_TO_EXECUTOR: usize = 32 << 20;

/// The tag, and the length in big-endian order.
type Header = [u8; 5];
/// A tag and its bytes.
pub type Frame = (u8, Vec<u8>);

/// A command for the executor to run.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Command {
    pub argv: Vec<String>,
    pub cwd: Option<String>,
    /// These are added to the sandbox's environment.
    pub variables: BTreeMap<String, String>,
    /// Whether it gets a pseudo-terminal.
    pub terminal: bool,
    pub takes_input: bool,
    /// Whether standard error is kept apart from standard output.
    pub splits_errors: bool,
}

/// What the executor is asked to do on a connection.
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

/// Encodes a frame.
pub fn frame(tag: u8, bytes: &[u8]) -> Vec<u8> {
    [&[tag][..], &(bytes.len() as u32).to_be_bytes(), bytes].concat()
}

/// The tag, and a buffer of the length that the header gives, if that is within `limit`.
fn allocate([tag, length @ ..]: Header, limit: usize) -> io::Result<Frame> {
    let length = u32::from_be_bytes(length) as usize;
    if length > limit {
        return Err(io::ErrorKind::InvalidData.into());
    }
    Ok((tag, vec![0; length]))
}

/// Reads a frame of at most `limit` bytes.
pub fn read(mut from: impl Read, limit: usize) -> io::Result<Frame> {
    let mut header = Header::default();
    from.read_exact(&mut header)?;
    let (tag, mut bytes) = allocate(header, limit)?;
    from.read_exact(&mut bytes)?;
    Ok((tag, bytes))
}

/// Like [`read`], but asynchronous.
pub async fn receive(from: &mut (impl AsyncRead + Unpin), limit: usize) -> io::Result<Frame> {
    let mut header = Header::default();
    from.read_exact(&mut header).await?;
    let (tag, mut bytes) = allocate(header, limit)?;
    from.read_exact(&mut bytes).await?;
    Ok((tag, bytes))
}
