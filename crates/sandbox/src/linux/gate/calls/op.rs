//! What a gated call asks for, once its arguments have been read.

use ringfence_sys::ipc::Family;
use rustix::fs::{AtFlags, OFlags, RenameFlags};

use crate::channel::ProcessQuery;
use crate::linux::gate::fs::fs_op::{Change, Node};

/// A path, and the directory that it starts from unless it is absolute.
#[derive(Debug, PartialEq, Eq)]
pub struct At {
    pub dir: i32,
    pub path: Vec<u8>,
}

/// The existing file that a call is about.
#[derive(Debug, PartialEq, Eq)]
pub enum Subject {
    Path {
        at: At,
        follow: bool,
    },
    /// `opened` if the call refuses a descriptor made with `O_PATH`.
    Descriptor {
        fd: i32,
        opened: bool,
    },
}

/// The processes that a call would affect.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ProcessTarget {
    Process(i32),
    /// Zero for the caller's own.
    Group(i32),
    Everyone,
}

/// A request with everything copied out of the caller's memory, which is never read again.
#[derive(Debug, PartialEq, Eq)]
pub enum Op {
    Open {
        at: At,
        flags: OFlags,
        mode: u32,
    },
    Make {
        at: At,
        node: Node,
    },
    Remove {
        at: At,
        flags: AtFlags,
    },
    Rename {
        from: At,
        to: At,
        flags: RenameFlags,
    },
    Link {
        from: Subject,
        to: At,
    },
    Change {
        subject: Subject,
        change: Change,
    },
    /// Close a descriptor that may be a file which the git guard has staged.
    Close(i32),
    Umask(u32),
    Socket {
        family: i32,
        kind: i32,
        protocol: u32,
    },
    SocketPair {
        kind: i32,
        /// Where the two descriptors go in the caller's memory.
        out: u64,
    },
    Bind(i32, Vec<u8>),
    Connect(i32, Vec<u8>),
    Listen(i32),
    /// Without a PID namespace: signal processes, or change their limits or scheduling.
    ActOnProcess(ProcessTarget),
    Query(ProcessQuery, i32),
    /// Send signal 0 through a pidfd.
    QueryPidfd(i32),
    /// In a PID namespace: use an id that may be that of a process outside.
    UsePid(i32, PidPurpose),
    IpcGet {
        family: Family,
        key: i32,
        size: u64,
        flags: i32,
    },
    IpcUse(Family, i32),
    IpcRemove(Family, i32),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PidPurpose {
    Signal,
    OpenPidfd,
}

impl At {
    pub fn from_cwd(path: &[u8]) -> Self {
        Self {
            dir: ringfence_sys::libc::AT_FDCWD,
            path: path.into(),
        }
    }
}
