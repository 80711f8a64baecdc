//! The one table of gated calls. Each row has the call, when the seccomp filter sends it to the gate, and how its
//! arguments are read. In a row, `r` is the request and `a` its six arguments.

mod decode;
mod op;

use ringfence_sys::ipc::Family::{Memory, Messages, Semaphores};
use ringfence_sys::libc;
use rustix::fs::OFlags;
use rustix::io::Errno;
use syscalls::Sysno;

use self::When::*;
use self::decode::*;
pub use self::op::{At, Op, PidPurpose, ProcessTarget, Subject};
use super::Request;
use super::fs::fs_op::{Change, Node};
use super::git::STAGING_DESCRIPTORS;
use crate::channel::ProcessQuery;
use crate::linux::filter::Verdict::{self, Allow, Fail, Gate};
use crate::linux::pid_range::{Block, HIGH_START};
use crate::linux::plan::GateConfig;

/// When a call goes to the gate. A number is the index of an argument.
#[derive(Clone, Copy)]
enum When {
    Always,
    /// If the flags in this argument ask for more than Landlock lets the command do.
    Opens(u32),
    /// If there are no namespaces.
    NoNamespaces,
    /// If there are no namespaces, and the process id in this argument is not 0, which means the caller.
    NoNamespacesAndPid(u32),
    /// Landlock does not cover owners and times. So, if there is no read-only mount to refuse the change, or an
    /// approval may have to get past one.
    SetsMetadata,
    /// Like `SetsMetadata`, and always if this argument holds a path, which may be one of a file's hard links.
    SetsTimes(u32),
    /// If the signal in this argument is 0, which only asks whether the target exists, or if Landlock cannot
    /// scope signals.
    Signals(u32),
    /// As for `Signals`, and for any signal to an id below those of the PID namespace.
    Kills,
    /// If the signal is 0, and a pidfd can be that of a process outside.
    SignalsPidfd,
    /// If a PID namespace hides the host's processes, and the id in this argument may be one of theirs.
    NamesPid(u32),
    /// For `F_SETOWN`, if Landlock cannot scope signals.
    SetsOwner,
    /// If the descriptor has one of the numbers that the git guard gives to staged files.
    ClosesStaged,
    /// If the gate has to know which listeners are the command's, or has a copy of the socket to drop.
    Listens,
    /// The filter's own rules on socket types decide.
    BySocketType,
}

type Row = (Sysno, When, fn(&Request<'_>, [u64; 6]) -> Decoded);

#[rustfmt::skip]
const CALLS: &[Row] = &[
    (Sysno::openat, Opens(2), |r, a| open(r.at(a[0], a[1])?, a[2], a[3])),
    (Sysno::mkdirat, Always, |r, a| Ok(Op::Make { at: r.at(a[0], a[1])?, node: Node::Directory(a[2] as u32) })),
    (Sysno::mknodat, Always, |r, a| Ok(Op::Make { at: r.at(a[0], a[1])?, node: Node::Special(a[2] as u32) })),
    (Sysno::symlinkat, Always, |r, a| Ok(Op::Make { node: Node::Symlink(r.string(a[0])?), at: r.at(a[1], a[2])? })),
    (Sysno::unlinkat, Always, |r, a| remove(r.at(a[0], a[1])?, a[2])),
    (Sysno::renameat, Always, |r, a| rename(r.at(a[0], a[1])?, r.at(a[2], a[3])?, 0)),
    (Sysno::renameat2, Always, |r, a| rename(r.at(a[0], a[1])?, r.at(a[2], a[3])?, a[4])),
    (Sysno::linkat, Always, |r, a| link(r, [a[0], a[1], a[2], a[3]], a[4])),
    (Sysno::truncate, Always, |r, a| change(r.subject(CWD, a[0], 0)?, Change::Size(a[1] as i64))),
    (Sysno::fchmod, Always, |_, a| change(opened(a[0]), Change::Mode(a[1] as u32))),
    (Sysno::fchmodat, Always, |r, a| change(r.subject(a[0], a[1], 0)?, Change::Mode(a[2] as u32))),
    (Sysno::fchmodat2, Always, |r, a| change(r.subject(a[0], a[1], a[3])?, Change::Mode(a[2] as u32))),
    // An access control list is another way to set a mode.
    (Sysno::setxattr, Always, |r, a| change(r.subject(CWD, a[0], 0)?, set_xattr(r, a)?)),
    (Sysno::lsetxattr, Always, |r, a| change(r.subject(CWD, a[0], NOFOLLOW)?, set_xattr(r, a)?)),
    (Sysno::fsetxattr, Always, |r, a| change(opened(a[0]), set_xattr(r, a)?)),
    (Sysno::removexattr, Always, |r, a| change(r.subject(CWD, a[0], 0)?, Change::RemoveXattr(r.string(a[1])?))),
    (Sysno::lremovexattr, Always, |r, a| change(r.subject(CWD, a[0], NOFOLLOW)?, Change::RemoveXattr(r.string(a[1])?))),
    (Sysno::fremovexattr, Always, |r, a| change(opened(a[0]), Change::RemoveXattr(r.string(a[1])?))),
    (Sysno::fchown, SetsMetadata, |_, a| change(opened(a[0]), Change::Owner(a[1] as u32, a[2] as u32))),
    (Sysno::fchownat, SetsMetadata, |r, a| change(r.subject(a[0], a[1], a[4])?, Change::Owner(a[2] as u32, a[3] as u32))),
    (Sysno::utimensat, SetsTimes(1), |r, a| change(timed(r, a[0], a[1], a[3])?, times(r, a[2], TimeFormat::Timespec)?)),
    (Sysno::umask, Always, |_, a| Ok(Op::Umask(a[0] as u32 & 0o777))),
    (Sysno::close, ClosesStaged, |_, a| Ok(Op::Close(a[0] as i32))),

    (Sysno::socket, BySocketType, |_, a| Ok(Op::Socket { family: a[0] as i32, kind: a[1] as i32, protocol: a[2] as u32 })),
    (Sysno::socketpair, BySocketType, |_, a| Ok(Op::SocketPair { kind: a[1] as i32, out: a[3] })),
    (Sysno::bind, Always, |r, a| Ok(Op::Bind(a[0] as i32, address(r, a)?))),
    (Sysno::connect, Always, |r, a| Ok(Op::Connect(a[0] as i32, address(r, a)?))),
    (Sysno::listen, Listens, |_, a| Ok(Op::Listen(a[0] as i32))),

    (Sysno::kill, Kills, |r, a| kill(r, a[0], a[1])),
    (Sysno::tkill, Signals(1), |_, a| signal(a[0], a[1])),
    (Sysno::tgkill, Signals(2), |_, a| signal(a[0], a[2])),
    (Sysno::rt_sigqueueinfo, Signals(1), |_, a| signal(a[0], a[1])),
    (Sysno::rt_tgsigqueueinfo, Signals(2), |_, a| signal(a[0], a[2])),
    (Sysno::pidfd_send_signal, SignalsPidfd, |_, a| Ok(Op::QueryPidfd(a[0] as i32))),
    (Sysno::pidfd_open, NamesPid(0), |_, a| Ok(Op::UsePid(a[0] as i32, PidPurpose::OpenPidfd))),
    (Sysno::getpgid, NamesPid(0), |_, a| Ok(Op::Query(ProcessQuery::Group, a[0] as i32))),
    (Sysno::getsid, NamesPid(0), |_, a| Ok(Op::Query(ProcessQuery::Session, a[0] as i32))),
    (Sysno::getpriority, NamesPid(1), |_, a| get_priority(a[0], a[1])),
    (Sysno::fcntl, SetsOwner, |_, a| set_owner(a[2])),
    (Sysno::prlimit64, NoNamespacesAndPid(0), |_, a| process(a[0])),
    (Sysno::sched_setaffinity, NoNamespacesAndPid(0), |_, a| process(a[0])),
    (Sysno::sched_setattr, NoNamespacesAndPid(0), |_, a| process(a[0])),
    (Sysno::sched_setparam, NoNamespacesAndPid(0), |_, a| process(a[0])),
    (Sysno::sched_setscheduler, NoNamespacesAndPid(0), |_, a| process(a[0])),
    (Sysno::setpriority, NoNamespaces, |_, a| selected(a[0] as i32, a[1])),
    (Sysno::ioprio_set, NoNamespaces, |_, a| selected((a[0] as i32).wrapping_sub(1), a[1])),

    (Sysno::shmget, NoNamespaces, |_, a| ipc_get(Memory, a[0], a[1], a[2])),
    (Sysno::semget, NoNamespaces, |_, a| ipc_get(Semaphores, a[0], a[1], a[2])),
    (Sysno::msgget, NoNamespaces, |_, a| ipc_get(Messages, a[0], 0, a[1])),
    (Sysno::shmctl, NoNamespaces, |_, a| ipc_control(Memory, a[0], a[1])),
    (Sysno::semctl, NoNamespaces, |_, a| ipc_control(Semaphores, a[0], a[2])),
    (Sysno::msgctl, NoNamespaces, |_, a| ipc_control(Messages, a[0], a[1])),
    (Sysno::shmat, NoNamespaces, |_, a| ipc_use(Memory, a[0])),
    (Sysno::semop, NoNamespaces, |_, a| ipc_use(Semaphores, a[0])),
    (Sysno::semtimedop, NoNamespaces, |_, a| ipc_use(Semaphores, a[0])),
    (Sysno::msgsnd, NoNamespaces, |_, a| ipc_use(Messages, a[0])),
    (Sysno::msgrcv, NoNamespaces, |_, a| ipc_use(Messages, a[0])),
];

/// Older forms of the calls above.
#[cfg(target_arch = "x86_64")]
#[rustfmt::skip]
const OLDER_CALLS: &[Row] = &[
    (Sysno::open, Opens(1), |r, a| open(r.at(CWD, a[0])?, a[1], a[2])),
    (Sysno::creat, Always, |r, a| open(r.at(CWD, a[0])?, (libc::O_CREAT | libc::O_WRONLY | libc::O_TRUNC) as u64, a[1])),
    (Sysno::mkdir, Always, |r, a| Ok(Op::Make { at: r.at(CWD, a[0])?, node: Node::Directory(a[1] as u32) })),
    (Sysno::mknod, Always, |r, a| Ok(Op::Make { at: r.at(CWD, a[0])?, node: Node::Special(a[1] as u32) })),
    (Sysno::symlink, Always, |r, a| Ok(Op::Make { node: Node::Symlink(r.string(a[0])?), at: r.at(CWD, a[1])? })),
    (Sysno::unlink, Always, |r, a| remove(r.at(CWD, a[0])?, 0)),
    (Sysno::rmdir, Always, |r, a| remove(r.at(CWD, a[0])?, libc::AT_REMOVEDIR as u64)),
    (Sysno::rename, Always, |r, a| rename(r.at(CWD, a[0])?, r.at(CWD, a[1])?, 0)),
    (Sysno::link, Always, |r, a| link(r, [CWD, a[0], CWD, a[1]], 0)),
    (Sysno::chmod, Always, |r, a| change(r.subject(CWD, a[0], 0)?, Change::Mode(a[1] as u32))),
    (Sysno::chown, SetsMetadata, |r, a| change(r.subject(CWD, a[0], 0)?, Change::Owner(a[1] as u32, a[2] as u32))),
    (Sysno::lchown, SetsMetadata, |r, a| change(r.subject(CWD, a[0], NOFOLLOW)?, Change::Owner(a[1] as u32, a[2] as u32))),
    (Sysno::utime, Always, |r, a| change(r.subject(CWD, a[0], 0)?, times(r, a[1], TimeFormat::Seconds)?)),
    (Sysno::utimes, Always, |r, a| change(r.subject(CWD, a[0], 0)?, times(r, a[1], TimeFormat::Timeval)?)),
    (Sysno::futimesat, SetsTimes(1), |r, a| change(timed(r, a[0], a[1], 0)?, times(r, a[2], TimeFormat::Timeval)?)),
];

#[cfg(not(target_arch = "x86_64"))]
const OLDER_CALLS: &[Row] = &[];

/// The filter's rows for the gate.
pub fn gated_calls(config: GateConfig) -> impl Iterator<Item = (Sysno, Verdict)> {
    let rows = CALLS.iter().chain(OLDER_CALLS);
    rows.filter_map(move |&(call, when, _)| Some((call, when.verdict(config)?)))
}

impl When {
    /// `None` if the call never goes to this gate, so that the filter's other rows decide.
    fn verdict(self, config: GateConfig) -> Option<Verdict> {
        const F_SETOWN_EX: u32 = 15;
        let verdict = match self {
            Always => Gate,
            Opens(flags) => open_verdict(flags, config),
            NoNamespaces if config.emulates_namespaces => Gate,
            NoNamespacesAndPid(pid) if config.emulates_namespaces => {
                Verdict::switch(pid, [(0, Allow)], Gate)
            }
            SetsMetadata | SetsTimes(_) if config.emulates_namespaces || config.asks_approval => {
                Gate
            }
            SetsTimes(path) => Verdict::switch(path, [(0, Allow)], Gate),
            Signals(_) | Kills if config.scopes_signals => Gate,
            Signals(signal) => Verdict::switch(signal, [(0, unless_own(0, config))], Allow),
            Kills => kill_verdict(config),
            SignalsPidfd if config.emulates_namespaces => Verdict::switch(1, [(0, Gate)], Allow),
            NamesPid(id) if !config.emulates_namespaces => unless_own(id, config),
            SetsOwner if config.scopes_signals => {
                // `F_SETOWN_EX` passes its target in memory, where it could change after any check.
                let commands = [
                    (libc::F_SETOWN as u32, Gate),
                    (F_SETOWN_EX, Fail(Errno::PERM)),
                ];
                Verdict::switch(1, commands, Allow)
            }
            ClosesStaged => {
                let first = STAGING_DESCRIPTORS.start as u32;
                let count = STAGING_DESCRIPTORS.len() as u32;
                Verdict::masked(0, !(count - 1), [(first, Gate)], Allow)
            }
            Listens if config.shares_host_network || config.creates_sockets => Gate,
            NoNamespaces
            | NoNamespacesAndPid(_)
            | SetsMetadata
            | SignalsPidfd
            | NamesPid(_)
            | SetsOwner
            | Listens
            | BySocketType => return None,
        };
        Some(verdict)
    }
}

fn open_verdict(flags_argument: u32, config: GateConfig) -> Verdict {
    let changes = (OFlags::ACCMODE | OFlags::CREATE | OFlags::TRUNC).bits();
    let real_open = if config.gates_reads {
        Gate
    } else {
        Verdict::if_any_bit(flags_argument, changes, Gate, Allow)
    };
    // `O_PATH` opens nothing, and whatever is then done through it comes to the gate.
    Verdict::if_any_bit(flags_argument, OFlags::PATH.bits(), Allow, real_open)
}

fn kill_verdict(config: GateConfig) -> Verdict {
    let real_signal = if config.pids.start >= HIGH_START {
        // Unlike signal 0, a real signal to a high id never goes to the gate, even once the command's ids have
        // outgrown their block.
        Verdict::if_any_bit(0, !(HIGH_START - 1), Allow, unless_own(0, config))
    } else {
        Allow
    };
    Verdict::switch(1, [(0, unless_own(0, config))], real_signal)
}

/// Gates a call unless the id in `argument` is sure to be the command's own. A signal handler can make a gated
/// call fail with `EINTR`, and dash would then take a running child for gone.
fn unless_own(argument: u32, config: GateConfig) -> Verdict {
    let others = match config.pids.block {
        Some(Block { first, size }) => {
            Verdict::masked(argument, !(size - 1), [(first, Allow)], Gate)
        }
        None => Gate,
    };
    Verdict::switch(argument, [(0, Allow)], others)
}

impl Request<'_> {
    pub fn decode(&self) -> Decoded {
        let mut rows = CALLS.iter().chain(OLDER_CALLS);
        let Some((_, _, read_arguments)) = rows.find(|(call, ..)| call.id() == self.call.number)
        else {
            return Err(Errno::NOSYS);
        };
        let op = read_arguments(self, self.call.arguments)?;
        // Otherwise the caller's id may have passed to another process, whose memory we have just read.
        if self.is_waiting() {
            Ok(op)
        } else {
            Err(Errno::SRCH)
        }
    }
}
