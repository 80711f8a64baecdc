//! The gate: threads of init that perform, for the command, the system calls that it has no right to make.
//!
//! The command cannot change a guarded tree, because Landlock withholds the right. The gate has that right. The
//! command's seccomp filter suspends each such call, and the gate takes it through these steps:
//!
//! 1. `worker` receives it from the seccomp listener. `pool` decides how many workers there are.
//! 2. `calls` copies its arguments out of the `caller`'s memory, once.
//! 3. `resolve` resolves its paths, once, to descriptors.
//! 4. `decide` applies the policy, and `git` the git guard. A refusal goes to `denials`, or waits in `approvals`.
//! 5. `fs`, `net` or `process` makes the call on what was resolved.
//!
//! The gate lets the kernel continue a call only where the kernel would be right for *any* arguments, since the
//! caller can still change its memory. So a race, or a gate that has died, can only deny.

mod approvals;
mod caller;
mod calls;
mod decide;
mod denials;
mod fs;
mod git;
mod net;
mod pool;
mod process;
mod resolve;
mod worker;

use std::cell::{Cell, RefCell};
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Arc, Mutex, RwLock};

use ringfence_base::lock;
use ringfence_policy::denials::Sink;
use ringfence_policy::{Policy, SourceTree};
use ringfence_sys::seccomp::{Call, Listener};
use rustix::fs::Mode;
use rustix::io::Errno;

use self::approvals::{Approved, Questions};
use self::caller::{Callers, Umasks};
use self::calls::Op;
pub use self::calls::gated_calls;
use self::fs::deny_roots::DenyRoots;
pub use self::fs::fs_op::{FsOp, PathAt, temporary_name};
use self::fs::hard_links::HardLinks;
use self::fs::owned::{Owned, Stream};
pub use self::git::guard_on;
use self::net::internet::HostPorts;
pub use self::net::internet::ProxyEndpoint;
pub use self::net::listeners::listening_ports;
use self::net::sockets::Sockets;
pub use self::pool::Pool;
use self::process::ipc::IpcObjects;
use self::resolve::Anchors;
pub use self::resolve::open_plain;
use crate::channel::Channel;
use crate::linux::pid_range::PidRange;
use crate::linux::plan::{GateConfig, Plan, Right};

/// For the fuzz target that compares the resolver with the kernel.
pub mod resolver {
    pub use super::calls::At;
    pub use super::resolve::{Anchors, CallerView, LastComponent};
}

/// A name for whatever `fd` refers to, which no rename can redirect.
pub fn descriptor_path(fd: &impl AsFd) -> String {
    format!("/proc/self/fd/{}", fd.as_fd().as_raw_fd())
}

/// The gate's connections to the launcher, which is outside the sandbox.
pub struct LauncherLink {
    pub channel: Arc<Channel>,
    pub proxy: Option<ProxyEndpoint>,
    pub denials: Sink,
}

/// What the gate has to know of the moment at which the command started. The gate itself starts only when the
/// first call comes.
pub struct InitialState {
    streams: Vec<Stream>,
    terminal: Option<OwnedFd>,
    scratch: Option<PathBuf>,
    deny_roots: DenyRoots,
    launcher: LauncherLink,
    pids: PidRange,
}

impl InitialState {
    /// Call it while init's standard streams are still the command's.
    pub fn capture(
        plan: &Plan,
        terminal: Option<OwnedFd>,
        scratch: Option<&Path>,
        launcher: LauncherLink,
        pids: PidRange,
    ) -> Self {
        Self {
            streams: Stream::standard(),
            terminal,
            scratch: scratch.map(Into::into),
            deny_roots: DenyRoots::of(plan),
            launcher,
            pids,
        }
    }
}

/// The state that all workers share.
struct Gate {
    /// The policy as it was at launch. [`Request::policy`] adds what has been approved since.
    policy: Arc<Policy>,
    /// The approvals that last for the rest of the run.
    approved: Mutex<Arc<Approved>>,
    config: GateConfig,
    /// Where Landlock lets the command write by itself.
    ungated_trees: Vec<PathBuf>,
    /// The directories in which Landlock lets the command read only the entries that existed at launch.
    split_dirs: Vec<PathBuf>,
    landlock_abi: u32,
    launcher: LauncherLink,
    listener: Listener,
    anchors: Anchors,

    /// Held from resolving a path to acting on it. Calls that change what other paths mean (renames, the making
    /// of a repository) hold it exclusively. Nothing that can wait for the command holds it.
    tree_lock: RwLock<()>,
    /// Held shared while a worker still has its own copy of a descriptor that the caller has received. Taking it
    /// exclusively waits until all of those are closed.
    add_fd_lock: RwLock<()>,
    /// This process's umask, which changes only under the exclusive `tree_lock`.
    umask: AtomicU32,
    caller_umasks: Umasks,
    blocking_calls: worker::BlockingCalls,

    owned: Owned,
    deny_roots: DenyRoots,
    git: git::Guard,
    hard_links: HardLinks,
    source_tree: SourceTree,
    sockets: Sockets,
    host_ports: HostPorts,
    ipc: IpcObjects,
    denials: denials::DenialLog,
}

/// One call that is being served. The gate's modules each add their own methods to it.
struct Request<'a> {
    gate: &'a Gate,
    call: Call,
    callers: &'a Callers,
    has_exclusive_lock: Cell<bool>,
    /// The lasting approvals, and those given for this call alone.
    approved: RefCell<Arc<Approved>>,
    questions: RefCell<Questions>,
}

/// The answer to a call that has not failed.
enum Reply {
    /// The gate has made the call, which returns this.
    Value(i64),
    /// The kernel makes the call. It must give the right answer whatever the arguments have become since.
    Continue,
    /// The call returns a new descriptor for this file.
    Descriptor {
        fd: OwnedFd,
        close_on_exec: bool,
        /// The file is open for writing and may be executed next, so our copy must be closed first.
        executable: bool,
    },
}

const DONE: Reply = Reply::Value(0);

/// Why the serving of a call has stopped early.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Stop {
    /// The call fails with this error.
    Fail(Errno),
    /// Nothing was done; start again under the exclusive lock.
    NeedsExclusiveLock,
    /// Nothing was done; ask for an approval, and start again.
    NeedsApproval,
}

impl From<Errno> for Stop {
    fn from(errno: Errno) -> Self {
        Self::Fail(errno)
    }
}

type Result<T, E = Stop> = std::result::Result<T, E>;

impl Gate {
    fn new(plan: &Plan, listener: OwnedFd, initial: InitialState) -> Result<Self, Errno> {
        // The only way to read the umask by a system call is to set it.
        let umask = rustix::process::umask(Mode::empty());
        rustix::process::umask(umask);
        Ok(Self {
            policy: plan.policy.clone(),
            approved: Mutex::new(Approved::none(plan.policy.clone())),
            config: GateConfig {
                pids: initial.pids,
                ..plan.gate.unwrap_or_default()
            },
            ungated_trees: plan.ungated_trees().to_vec(),
            split_dirs: plan.rights.iter().filter_map(Right::split_dir).collect(),
            landlock_abi: plan.host.landlock_abi,
            listener: Listener::new(listener),
            anchors: Anchors::open()?,
            tree_lock: RwLock::new(()),
            add_fd_lock: RwLock::new(()),
            umask: AtomicU32::new(umask.bits()),
            caller_umasks: Umasks::new(umask.bits()),
            blocking_calls: worker::BlockingCalls::default(),
            owned: Owned::new(initial.streams, initial.terminal, initial.scratch),
            deny_roots: initial.deny_roots,
            git: git::Guard::default(),
            hard_links: HardLinks::default(),
            source_tree: SourceTree::default(),
            sockets: Sockets::default(),
            host_ports: HostPorts::default(),
            ipc: IpcObjects::default(),
            denials: denials::DenialLog::new(plan.policy.clone(), initial.launcher.denials.clone()),
            launcher: initial.launcher,
        })
    }
}

impl<'a> Request<'a> {
    fn new(gate: &'a Gate, call: Call, callers: &'a Callers) -> Self {
        let approved = lock(&gate.approved).clone();
        Self {
            gate,
            call,
            callers,
            has_exclusive_lock: Cell::new(false),
            approved: RefCell::new(approved),
            questions: RefCell::default(),
        }
    }

    fn serve(&self, op: &Op) -> Result<Reply> {
        match op {
            Op::Open { at, flags, mode } => self.open(at, *flags, *mode),
            Op::Make { at, node } => self.with_tree_lock(|| self.make(at, node)),
            Op::Remove { at, flags } => self.with_tree_lock(|| self.remove(at, *flags)),
            Op::Rename { from, to, flags } => self.with_tree_lock(|| self.rename(from, to, *flags)),
            Op::Link { from, to } => self.with_tree_lock(|| self.link(from, to)),
            Op::Change { subject, change } => self.with_tree_lock(|| self.change(subject, change)),
            Op::Close(fd) => self.close_staged(*fd),
            Op::Umask(umask) => {
                self.gate.caller_umasks.note(*umask);
                Ok(Reply::Continue)
            }
            Op::Socket {
                family,
                kind,
                protocol,
            } => self.socket(*family, *kind, *protocol),
            Op::SocketPair { kind, out } => self.socket_pair(*kind, *out),
            Op::Bind(fd, address) => self.bind(*fd, address),
            Op::Connect(fd, address) => self.connect(*fd, address),
            Op::Listen(fd) => self.listen(*fd),
            Op::ActOnProcess(target) => self.act_on_process(*target),
            Op::Query(query, id) => self.query_process(*query, *id),
            Op::QueryPidfd(fd) => self.query_pidfd(*fd),
            Op::UsePid(pid, purpose) => self.refuse_if_outside(*pid, *purpose),
            Op::IpcGet {
                family,
                key,
                size,
                flags,
            } => self.ipc_get(*family, *key, *size, *flags),
            Op::IpcUse(family, id) => self.ipc_use(*family, *id),
            Op::IpcRemove(family, id) => self.ipc_remove(*family, *id),
        }
    }

    /// Whether the call is still suspended. If it is, the caller's thread id has not passed to another process.
    fn is_waiting(&self) -> bool {
        self.gate.listener.is_waiting(self.call.id)
    }

    /// Runs `work`, which resolves paths and acts on them, under [`Gate::tree_lock`]. It runs again from the
    /// start if it needs the lock exclusively, and after each question for an approval.
    fn with_tree_lock<T>(&self, work: impl Fn() -> Result<T>) -> Result<T> {
        loop {
            let mut result = {
                let _shared = self.gate.tree_lock.read();
                work()
            };
            if let Err(Stop::NeedsExclusiveLock) = result {
                let _exclusive = self.gate.tree_lock.write();
                self.has_exclusive_lock.set(true);
                result = work();
                self.has_exclusive_lock.set(false);
                self.gate.git.clear_stale_cache();
            }
            match result {
                Err(Stop::NeedsApproval) => self.wait_for_approval()?,
                result => return result,
            }
        }
    }

    /// Call it before anything has been changed, since the work may have to start again.
    fn require_exclusive_lock(&self) -> Result<()> {
        if self.has_exclusive_lock.get() {
            Ok(())
        } else {
            Err(Stop::NeedsExclusiveLock)
        }
    }

    /// Takes on the caller's umask. The kernel then applies it, or a default ACL, as it would have for the caller.
    fn adopt_umask(&self) -> Result<()> {
        let umask = self.umask()?;
        if self.gate.umask.load(Ordering::Relaxed) != umask {
            self.require_exclusive_lock()?;
            rustix::process::umask(Mode::from_raw_mode(umask));
            self.gate.umask.store(umask, Ordering::Relaxed);
        }
        Ok(())
    }
}
