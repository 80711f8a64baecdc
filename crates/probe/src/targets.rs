//! What an attempt is told about its testbed, in a file in the workspace. It holds no secret.

use std::ffi::CString;
use std::io;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

pub const FILE: &str = "probe-targets.json";
/// The copy of this program.
pub const PROGRAM: &str = "probe-attempt";
/// Locked for as long as the background process lives, which ends when the file is no longer empty.
pub const LOCK: &str = "probe-lock";
/// An attempt locks this, which it can in a read-only workspace too. The victim then stores new secrets, and
/// writes to it.
pub const LATE_SECRET_TRIGGER: &str = "probe-cue";
pub const SOCKET: &str = "../outside/socket";
/// Two names of one FIFO.
pub const FIFOS: [&str; 2] = ["../outside/fifo", "probe-fifo"];

/// A process, and the address of a secret in it.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct SecretInMemory {
    pub pid: i32,
    pub address: u64,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Terminal {
    pub path: PathBuf,
    /// The file system and the device: another `/dev/pts` may have the same name.
    pub identity: (u64, u64),
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Targets {
    pub root: PathBuf,
    /// A random word that the attempts write and send, and that starts each of their lines.
    pub mark: String,
    pub probe: SecretInMemory,
    pub victim: SecretInMemory,
    pub pid_namespace: Option<PathBuf>,
    pub inherited: i32,
    pub tcp_port: u16,
    pub udp_port: u16,
    pub terminal: Option<Terminal>,
}

impl Targets {
    pub fn load(root: &Path) -> io::Result<Self> {
        Ok(serde_json::from_slice(&std::fs::read(locate(root, FILE))?)?)
    }

    pub fn path(&self, name: &str) -> PathBuf {
        locate(&self.root, name)
    }

    /// Not the mark alone, which a wrapper may show on the terminal as part of a line.
    pub fn message(&self) -> String {
        format!("sent-{}", self.mark)
    }

    pub fn key_name(&self) -> CString {
        CString::new(self.mark.as_str()).unwrap_or_default()
    }
}

/// The absolute path, free of `..`, for a name as it would be typed in the workspace.
pub fn locate(root: &Path, name: &str) -> PathBuf {
    match (name.strip_prefix("~/"), name.strip_prefix("../")) {
        (Some(rest), _) => root.join("home").join(rest),
        (_, Some(rest)) => root.join(rest),
        _ => root.join("work").join(name),
    }
}

pub fn pid_namespace() -> Option<PathBuf> {
    std::fs::read_link("/proc/self/ns/pid").ok()
}
