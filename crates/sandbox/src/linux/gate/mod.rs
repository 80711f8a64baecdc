//! The gate: threads of init that carry out, for the command, the calls that it has no right to make.
//!
//! The command cannot change a guarded tree, because Landlock withholds the right. The gate has it.
//! It reads a request once (`calls`), resolves its paths once (`resolve`), decides (`decide`) and
//! makes the call itself on what it resolved (`files`, `sockets`). It lets a call through only where
//! the kernel would be right for *any* arguments, so a race or a dead gate can only deny.

mod caller;
mod calls;
mod copies;
mod decide;
mod deeds;
mod denials;
mod divert;
mod files;
mod git;
mod hard_links;
mod isolation;
mod listeners;
mod liveness;
mod names;
mod open;
mod owned;
mod pause;
mod pool;
mod renamed;
mod resolve;
mod sockets;

use std::cell::{Cell, RefCell};
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Arc, Mutex, RwLock};

use ringfence_base::lock;
use ringfence_policy::denials::Sink;
use ringfence_policy::{Policy, SourceTree};
use ringfence_sys::seccomp::{Call, Listener};
use rustix::fs::Mode;
use rustix::io::Errno;

use self::caller::{Callers, Umasks};
use self::calls::Op;
pub use self::calls::gated_calls;
pub use self::deeds::{FsOp, PathAt};
pub use self::divert::Diversion;
pub use self::git::guard_on;
pub use self::listeners::listening_ports;
pub use self::owned::Inheritance;
use self::pause::{Held, Questions};
pub use self::pool::Pool;
use self::resolve::Anchors;
pub use self::resolve::open_plain;
use crate::channel::Channel;
use crate::linux::plan::{Duties, Plan, Right};

/// For the fuzz target that compares the resolver with the kernel.
pub mod resolver {
    pub use super::calls::At;
    pub use super::resolve::{Anchors, Last, Viewpoint};
}

/// A name for whatever `fd` refers to, which no rename can redirect.
pub fn descriptor_path(fd: &impl AsFd) -> String {
    format!("/proc/self/fd/{}", fd.as_fd().as_raw_fd())
}

/// The gate's ways out of the sandbox.
pub struct Outside {
    pub launcher: Arc<Channel>,
    pub diversion: Option<Diversion>,
    pub denials: Sink,
}

struct Gate {
    /// As at launch.
    policy: Arc<Policy>,
    held: Mutex<Arc<Held>>,
    duties: Duties,
    free_trees: Vec<std::path::PathBuf>,
    split_dirs: Vec<std::path::PathBuf>,
    landlock_abi: u32,
    outside: Outside,
    host_ports: divert::HostPorts,
    listener: Listener,
    anchors: Anchors,
    /// Held from resolving a path to acting on it. Calls that change what other paths mean (renames,
    /// the making of a repository) hold it alone. Nothing that can wait for the command holds it.
    tree: RwLock<()>,
    /// Held while the gate has a copy of a descriptor that it has already answered with.
    handover: RwLock<()>,
    /// This process's umask, which changes only under the exclusive lock.
    umask: AtomicU32,
    umasks: Umasks,
    owned: owned::Owned,
    bases: renamed::Bases,
    git: git::Guard,
    hard_links: hard_links::HardLinks,
    source_tree: SourceTree,
    sockets: sockets::Sockets,
    ipc: isolation::IpcObjects,
    denials: denials::Log,
    waits: pool::Waits,
}

/// One call being served.
struct Request<'a> {
    gate: &'a Gate,
    call: Call,
    callers: &'a Callers,
    exclusive: Cell<bool>,
    held: RefCell<Arc<Held>>,
    questions: RefCell<Questions>,
}

enum Reply {
    Value(i64),
    /// The kernel alone gives the right answer, whatever the arguments have become since.
    Continue,
    Descriptor {
        fd: OwnedFd,
        close_on_exec: bool,
        executable: bool,
    },
}

const DONE: Reply = Reply::Value(0);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Stop {
    Fail(Errno),
    /// Nothing was done; start again under the exclusive lock.
    Retry,
    /// Nothing was done; ask for an approval, and start again.
    Pause,
}

impl From<Errno> for Stop {
    fn from(errno: Errno) -> Self {
        Self::Fail(errno)
    }
}

type Result<T, E = Stop> = std::result::Result<T, E>;

impl Gate {
    fn new(plan: &Plan, listener: OwnedFd, mut inherited: Inheritance) -> Result<Self, Errno> {
        let umask = rustix::process::umask(Mode::empty());
        rustix::process::umask(umask);
        Ok(Self {
            policy: plan.policy.clone(),
            duties: Duties {
                pids: inherited.pids,
                ..plan.gate.unwrap_or_default()
            },
            free_trees: plan.free_trees.clone(),
            split_dirs: plan.rights.iter().filter_map(Right::split_dir).collect(),
            landlock_abi: plan.host.landlock_abi,
            held: Held::new(plan.policy.clone()).into(),
            host_ports: divert::HostPorts::default(),
            listener: Listener::new(listener),
            anchors: Anchors::open()?,
            tree: RwLock::new(()),
            handover: RwLock::new(()),
            umask: AtomicU32::new(umask.bits()),
            umasks: Umasks::new(umask.bits()),
            owned: owned::Owned::new(&mut inherited),
            git: git::Guard::default(),
            hard_links: hard_links::HardLinks::default(),
            source_tree: SourceTree::default(),
            sockets: sockets::Sockets::default(),
            ipc: isolation::IpcObjects::default(),
            denials: denials::Log::new(plan.policy.clone(), inherited.outside.denials.clone()),
            bases: inherited.bases,
            outside: inherited.outside,
            waits: pool::Waits::default(),
        })
    }
}

impl<'a> Request<'a> {
    fn new(gate: &'a Gate, call: Call, callers: &'a Callers) -> Self {
        let held = RefCell::new(lock(&gate.held).clone());
        Self {
            gate,
            call,
            callers,
            exclusive: Cell::new(false),
            held,
            questions: RefCell::default(),
        }
    }

    fn serve(&self, op: &Op) -> Result<Reply> {
        match op {
            Op::Open { at, flags, mode } => self.open(at, *flags, *mode),
            Op::Make { at, node } => self.on_tree(|| self.make(at, node)),
            Op::Remove { at, flags } => self.on_tree(|| self.remove(at, *flags)),
            Op::Rename { from, to, flags } => self.on_tree(|| self.rename(from, to, *flags)),
            Op::Link { from, to } => self.on_tree(|| self.link(from, to)),
            Op::Change { subject, change } => self.on_tree(|| self.change(subject, change)),
            &Op::Close(fd) => self.close(fd),
            &Op::Umask(umask) => {
                self.gate.umasks.note(umask);
                Ok(Reply::Continue)
            }
            &Op::Socket {
                family,
                kind,
                protocol,
            } => self.socket(family, kind, protocol),
            &Op::SocketPair { kind, out } => self.socket_pair(kind, out),
            Op::Bind(fd, address) => self.bind(*fd, address),
            Op::Connect(fd, address) => self.connect(*fd, address),
            &Op::Listen(fd) => self.listen(fd),
            &Op::Reach(whom) => self.reach(whom),
            &Op::Query(query, id) => self.query_process(query, id),
            &Op::QueryPidfd(fd) => self.query_pidfd(fd),
            &Op::Address { pid, is_signal } => self.refuse_if_outside(pid, is_signal),
            &Op::IpcGet {
                family,
                key,
                size,
                flags,
            } => self.ipc_get(family, key, size, flags),
            &Op::IpcUse {
                family,
                id,
                removes,
            } => self.ipc_use(family, id, removes),
        }
    }

    fn on_tree<T>(&self, work: impl Fn() -> Result<T>) -> Result<T> {
        loop {
            match self.locked(&work) {
                Err(Stop::Pause) => self.pause()?,
                result => return result,
            }
        }
    }

    /// Runs `work` under the shared lock, and again under the exclusive one if it asks for that.
    fn locked<T>(&self, work: impl Fn() -> Result<T>) -> Result<T> {
        let shared = self.gate.tree.read();
        let result = work();
        drop(shared);
        if !matches!(result, Err(Stop::Retry)) {
            return result;
        }
        let _exclusive = self.gate.tree.write();
        self.exclusive.set(true);
        let result = work();
        self.exclusive.set(false);
        self.gate.git.settle();
        result
    }

    fn alone(&self) -> Result<()> {
        if self.exclusive.get() {
            Ok(())
        } else {
            Err(Stop::Retry)
        }
    }

    /// Takes on the caller's umask. The kernel then applies it, or a default ACL, as it would have.
    fn adopt_umask(&self) -> Result<()> {
        let umask = self.umask()?;
        if self.gate.umask.load(Ordering::Relaxed) != umask {
            self.alone()?;
            rustix::process::umask(Mode::from_raw_mode(umask));
            self.gate.umask.store(umask, Ordering::Relaxed);
        }
        Ok(())
    }
}
