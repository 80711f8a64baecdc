//! The one table of gated calls: when each is sent to the gate, and how its arguments are read.

use ringfence_sys::ipc::Family::{self, Memory, Messages, Semaphores};
use ringfence_sys::libc;
use rustix::fs::{AtFlags, OFlags, RenameFlags};
use rustix::io::Errno;
use syscalls::Sysno;

use super::Request;
use super::deeds::{Change, Node};
use super::git::STAGING_DESCRIPTORS;
use crate::channel::ProcessQuery;
use crate::linux::filter::Verdict::{self, Allow, Fail, Gate};
use crate::linux::pid_range::{Block, HIGH_START};
use crate::linux::plan::Duties;

const CWD: u64 = libc::AT_FDCWD as u64;
const NOFOLLOW: u64 = libc::AT_SYMLINK_NOFOLLOW as u64;
const EMPTY_PATH: u64 = libc::AT_EMPTY_PATH as u64;
/// The kernel's limits on an attribute's value and on a socket address.
const MAX_XATTR: u64 = 65536;
const MAX_ADDRESS: u64 = 128;

/// A path, and the directory that it starts from unless it is absolute.
#[derive(Debug, PartialEq, Eq)]
pub struct At {
    pub dir: i32,
    pub path: Vec<u8>,
}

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

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Whom {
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
    Close(i32),
    Umask(u32),
    Socket {
        family: i32,
        kind: i32,
        protocol: u32,
    },
    SocketPair {
        kind: i32,
        out: u64,
    },
    Bind(i32, Vec<u8>),
    Connect(i32, Vec<u8>),
    Listen(i32),
    Reach(Whom),
    Query(ProcessQuery, i32),
    QueryPidfd(i32),
    /// In a PID namespace: send a signal to a process, or open a pidfd for it.
    Address {
        pid: i32,
        is_signal: bool,
    },
    IpcGet {
        family: Family,
        key: i32,
        size: u64,
        flags: i32,
    },
    IpcUse {
        family: Family,
        id: i32,
        removes: bool,
    },
}

/// When a call goes to the gate.
#[derive(Clone, Copy)]
enum When {
    Always,
    /// If the flags in this argument ask for more than Landlock lets the command do.
    Opens(u32),
    /// If no read-only mount or namespace stands in the way; with `Some`, only if that argument is not 0.
    Isolating(Option<u32>),
    /// If no read-only mount stands in the way, or an approval may have to get past one.
    Touching,
    /// Like `Touching`, and always if this argument holds a path, which may be one of several names of a file.
    Timing(u32),
    /// If the signal in this argument is 0, which only asks whether the target exists, or if Landlock cannot
    /// scope signals.
    Signalling(u32),
    /// As for `Signalling`, and for any signal to an id below those of the PID namespace.
    Killing,
    /// If the signal is 0, and a pidfd can be that of a process outside.
    SignallingPidfd,
    /// If a PID namespace hides the host's processes, and the id in this argument is not 0.
    Naming(u32),
    SettingOwner,
    Staged,
    Listening,
    /// The filter's own rules on socket types decide.
    ByType,
}

type Decoded<T = Op> = Result<T, Errno>;
type Row = (Sysno, When, fn(&Request<'_>, [u64; 6]) -> Decoded);

use When::{
    Always, ByType, Isolating, Killing, Listening, Naming, Opens, SettingOwner, Signalling,
    SignallingPidfd, Staged, Timing, Touching,
};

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
    (Sysno::fchown, Touching, |_, a| change(opened(a[0]), Change::Owner(a[1] as u32, a[2] as u32))),
    (Sysno::fchownat, Touching, |r, a| change(r.subject(a[0], a[1], a[4])?, Change::Owner(a[2] as u32, a[3] as u32))),
    (Sysno::utimensat, Timing(1), |r, a| change(timed(r, a[0], a[1], a[3])?, times(r, a[2], Some(1))?)),
    (Sysno::umask, Always, |_, a| Ok(Op::Umask(a[0] as u32 & 0o777))),
    (Sysno::close, Staged, |_, a| Ok(Op::Close(a[0] as i32))),

    (Sysno::socket, ByType, |_, a| Ok(Op::Socket { family: a[0] as i32, kind: a[1] as i32, protocol: a[2] as u32 })),
    (Sysno::socketpair, ByType, |_, a| Ok(Op::SocketPair { kind: a[1] as i32, out: a[3] })),
    (Sysno::bind, Always, |r, a| Ok(Op::Bind(a[0] as i32, address(r, a)?))),
    (Sysno::connect, Always, |r, a| Ok(Op::Connect(a[0] as i32, address(r, a)?))),
    (Sysno::listen, Listening, |_, a| Ok(Op::Listen(a[0] as i32))),

    (Sysno::kill, Killing, |r, a| kill(r, a[0], a[1])),
    (Sysno::tkill, Signalling(1), |_, a| signal(a[0], a[1])),
    (Sysno::tgkill, Signalling(2), |_, a| signal(a[0], a[2])),
    (Sysno::rt_sigqueueinfo, Signalling(1), |_, a| signal(a[0], a[1])),
    (Sysno::rt_tgsigqueueinfo, Signalling(2), |_, a| signal(a[0], a[2])),
    (Sysno::pidfd_send_signal, SignallingPidfd, |_, a| Ok(Op::QueryPidfd(a[0] as i32))),
    (Sysno::pidfd_open, Naming(0), |_, a| Ok(Op::Address { pid: a[0] as i32, is_signal: false })),
    (Sysno::getpgid, Naming(0), |_, a| Ok(Op::Query(ProcessQuery::Group, a[0] as i32))),
    (Sysno::getsid, Naming(0), |_, a| Ok(Op::Query(ProcessQuery::Session, a[0] as i32))),
    (Sysno::getpriority, Naming(1), |_, a| Ok(Op::Query(ProcessQuery::Priority, if a[0] as i32 == 0 { a[1] as i32 } else { 0 }))),
    (Sysno::fcntl, SettingOwner, |_, a| if a[2] as i32 == 0 { process(0) } else { Ok(Op::Reach(signed(a[2]))) }),
    (Sysno::prlimit64, Isolating(Some(0)), |_, a| process(a[0])),
    (Sysno::sched_setaffinity, Isolating(Some(0)), |_, a| process(a[0])),
    (Sysno::sched_setattr, Isolating(Some(0)), |_, a| process(a[0])),
    (Sysno::sched_setparam, Isolating(Some(0)), |_, a| process(a[0])),
    (Sysno::sched_setscheduler, Isolating(Some(0)), |_, a| process(a[0])),
    (Sysno::setpriority, Isolating(None), |_, a| selected(a[0] as i32, a[1])),
    (Sysno::ioprio_set, Isolating(None), |_, a| selected((a[0] as i32).wrapping_sub(1), a[1])),

    (Sysno::shmget, Isolating(None), |_, a| ipc_get(Memory, a[0], a[1], a[2])),
    (Sysno::semget, Isolating(None), |_, a| ipc_get(Semaphores, a[0], a[1], a[2])),
    (Sysno::msgget, Isolating(None), |_, a| ipc_get(Messages, a[0], 0, a[1])),
    (Sysno::shmctl, Isolating(None), |_, a| ipc_use(Memory, a[0], Some(a[1]))),
    (Sysno::semctl, Isolating(None), |_, a| ipc_use(Semaphores, a[0], Some(a[2]))),
    (Sysno::msgctl, Isolating(None), |_, a| ipc_use(Messages, a[0], Some(a[1]))),
    (Sysno::shmat, Isolating(None), |_, a| ipc_use(Memory, a[0], None)),
    (Sysno::semop, Isolating(None), |_, a| ipc_use(Semaphores, a[0], None)),
    (Sysno::semtimedop, Isolating(None), |_, a| ipc_use(Semaphores, a[0], None)),
    (Sysno::msgsnd, Isolating(None), |_, a| ipc_use(Messages, a[0], None)),
    (Sysno::msgrcv, Isolating(None), |_, a| ipc_use(Messages, a[0], None)),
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
    (Sysno::chown, Touching, |r, a| change(r.subject(CWD, a[0], 0)?, Change::Owner(a[1] as u32, a[2] as u32))),
    (Sysno::lchown, Touching, |r, a| change(r.subject(CWD, a[0], NOFOLLOW)?, Change::Owner(a[1] as u32, a[2] as u32))),
    (Sysno::utime, Always, |r, a| change(r.subject(CWD, a[0], 0)?, times(r, a[1], None)?)),
    (Sysno::utimes, Always, |r, a| change(r.subject(CWD, a[0], 0)?, times(r, a[1], Some(1000))?)),
    (Sysno::futimesat, Timing(1), |r, a| change(timed(r, a[0], a[1], 0)?, times(r, a[2], Some(1000))?)),
];

#[cfg(not(target_arch = "x86_64"))]
const OLDER_CALLS: &[Row] = &[];

/// The filter's rows for the gate.
pub fn gated_calls(duties: Duties) -> impl Iterator<Item = (Sysno, Verdict)> {
    CALLS
        .iter()
        .chain(OLDER_CALLS)
        .filter_map(move |&(call, when, _)| {
            let verdict = match when {
                Always => Gate,
                Opens(flags) => {
                    let changes = (OFlags::ACCMODE | OFlags::CREATE | OFlags::TRUNC).bits();
                    let real = if duties.reads {
                        Gate
                    } else {
                        Verdict::if_any_bit(flags, changes, Gate, Allow)
                    };
                    // `O_PATH` opens nothing, and whatever is then done through it comes here.
                    Verdict::if_any_bit(flags, OFlags::PATH.bits(), Allow, real)
                }
                Isolating(None) if duties.isolation => Gate,
                Isolating(Some(pid)) if duties.isolation => {
                    Verdict::switch(pid, [(0, Allow)], Gate)
                }
                Touching | Timing(_) if duties.isolation || duties.asks => Gate,
                Timing(path) => Verdict::switch(path, [(0, Allow)], Gate),
                Signalling(_) | Killing if duties.signals => Gate,
                Signalling(signal) => Verdict::switch(signal, [(0, unless_own(0, duties))], Allow),
                Killing if duties.pids.start >= HIGH_START => {
                    // Unlike a check, a real signal must not come here even once the ids have left their block.
                    let below =
                        Verdict::if_any_bit(0, !(HIGH_START - 1), Allow, unless_own(0, duties));
                    Verdict::switch(1, [(0, unless_own(0, duties))], below)
                }
                Killing => Verdict::switch(1, [(0, unless_own(0, duties))], Allow),
                SignallingPidfd if duties.isolation => Verdict::switch(1, [(0, Gate)], Allow),
                Naming(id) if !duties.isolation => unless_own(id, duties),
                SettingOwner if duties.signals => {
                    const F_SETOWN_EX: u32 = 15;
                    Verdict::switch(
                        1,
                        [
                            (libc::F_SETOWN as u32, Gate),
                            (F_SETOWN_EX, Fail(Errno::PERM)),
                        ],
                        Allow,
                    )
                }
                Staged => {
                    let (first, count) = (
                        STAGING_DESCRIPTORS.start as u32,
                        STAGING_DESCRIPTORS.len() as u32,
                    );
                    Verdict::masked(0, !(count - 1), [(first, Gate)], Allow)
                }
                Listening if duties.shared_network || duties.socket_creation => Gate,
                Isolating(_) | Touching | SignallingPidfd | Naming(_) | SettingOwner
                | Listening | ByType => {
                    return None;
                }
            };
            Some((call, verdict))
        })
}

/// Gates a call unless the id in `argument` is sure to be the command's own. A signal handler can make a gated
/// call fail with `EINTR`, and dash would then take a running child for gone.
fn unless_own(argument: u32, duties: Duties) -> Verdict {
    let others = match duties.pids.block {
        Some(Block { first, size }) => {
            Verdict::masked(argument, !(size - 1), [(first, Allow)], Gate)
        }
        None => Gate,
    };
    Verdict::switch(argument, [(0, Allow)], others)
}

impl Request<'_> {
    pub(super) fn decode(&self) -> Decoded {
        let row = CALLS
            .iter()
            .chain(OLDER_CALLS)
            .find(|(call, ..)| call.id() == self.call.number);
        let op = row.ok_or(Errno::NOSYS)?.2(self, self.call.arguments)?;
        // Otherwise its id may have passed to another process, whose memory we have just read.
        if self.gate.listener.is_waiting(self.call.id) {
            Ok(op)
        } else {
            Err(Errno::SRCH)
        }
    }

    fn at(&self, dir: u64, path: u64) -> Decoded<At> {
        Ok(At {
            dir: dir as i32,
            path: self.string(path)?,
        })
    }

    fn subject(&self, dir: u64, path: u64, flags: u64) -> Decoded<Subject> {
        if flags as u32 & !(NOFOLLOW | EMPTY_PATH) as u32 != 0 {
            return Err(Errno::INVAL);
        }
        let at = self.at(dir, path)?;
        Ok(match at.path.is_empty() && flags & EMPTY_PATH != 0 {
            true => Subject::Descriptor {
                fd: at.dir,
                opened: false,
            },
            false => Subject::Path {
                at,
                follow: flags & NOFOLLOW == 0,
            },
        })
    }
}

fn open(at: At, flags: u64, mode: u64) -> Decoded {
    Ok(Op::Open {
        at,
        flags: OFlags::from_bits_retain(flags as u32),
        mode: mode as u32 & 0o7777,
    })
}

fn remove(at: At, flags: u64) -> Decoded {
    let flags = AtFlags::from_bits_retain(flags as u32);
    if AtFlags::REMOVEDIR.contains(flags) {
        Ok(Op::Remove { at, flags })
    } else {
        Err(Errno::INVAL)
    }
}

fn rename(from: At, to: At, flags: u64) -> Decoded {
    let flags = RenameFlags::from_bits_retain(flags as u32);
    let known = [
        RenameFlags::empty(),
        RenameFlags::NOREPLACE,
        RenameFlags::EXCHANGE,
    ]
    .contains(&flags);
    if known {
        Ok(Op::Rename { from, to, flags })
    } else {
        Err(Errno::INVAL)
    }
}

fn link(request: &Request<'_>, [from_dir, from, to_dir, to]: [u64; 4], flags: u64) -> Decoded {
    const FOLLOW: u64 = libc::AT_SYMLINK_FOLLOW as u64;
    if flags & NOFOLLOW != 0 {
        return Err(Errno::INVAL);
    }
    let flags = if flags & FOLLOW == 0 {
        flags | NOFOLLOW
    } else {
        flags & !FOLLOW
    };
    Ok(Op::Link {
        from: request.subject(from_dir, from, flags)?,
        to: request.at(to_dir, to)?,
    })
}

fn change(subject: Subject, change: Change) -> Decoded {
    Ok(Op::Change { subject, change })
}

fn opened(fd: u64) -> Subject {
    Subject::Descriptor {
        fd: fd as i32,
        opened: true,
    }
}

/// For the calls that set times, no path at all means the descriptor.
fn timed(request: &Request<'_>, dir: u64, path: u64, flags: u64) -> Decoded<Subject> {
    if path == 0 && dir as i32 != CWD as i32 {
        Ok(opened(dir))
    } else {
        request.subject(dir, path, flags)
    }
}

/// Two times, each of seconds and, if there is a `unit`, a fraction in that many nanoseconds.
fn times(request: &Request<'_>, address: u64, unit: Option<i64>) -> Decoded<Change> {
    if address == 0 {
        return Ok(Change::Times([(0, rustix::fs::UTIME_NOW); 2]));
    }
    let bytes = request.bytes(address, if unit.is_some() { 32 } else { 16 })?;
    let words: Vec<i64> = bytes
        .as_chunks()
        .0
        .iter()
        .map(|&word| i64::from_ne_bytes(word))
        .collect();
    Ok(Change::Times([0, 1].map(|index| match unit {
        Some(unit) => (words[2 * index], words[2 * index + 1].saturating_mul(unit)),
        None => (words[index], 0),
    })))
}

fn set_xattr(request: &Request<'_>, [_, name, value, size, flags, _]: [u64; 6]) -> Decoded<Change> {
    if size > MAX_XATTR {
        return Err(Errno::TOOBIG);
    }
    Ok(Change::SetXattr {
        name: request.string(name)?,
        value: request.bytes(value, size as usize)?,
        flags: flags as u32,
    })
}

fn address(request: &Request<'_>, [_, address, length, ..]: [u64; 6]) -> Decoded<Vec<u8>> {
    let length = u64::from(length as u32);
    if length > MAX_ADDRESS {
        Err(Errno::INVAL)
    } else {
        request.bytes(address, length as usize)
    }
}

fn process(pid: u64) -> Decoded {
    Ok(Op::Reach(Whom::Process(pid as i32)))
}

fn signal(pid: u64, signal: u64) -> Decoded {
    if signal as i32 == 0 {
        Ok(Op::Query(ProcessQuery::Exists, pid as i32))
    } else {
        process(pid)
    }
}

fn kill(request: &Request<'_>, id: u64, signal: u64) -> Decoded {
    let pid = id as i32;
    Ok(match (pid, signal as i32) {
        (..-1, 0) => Op::Query(ProcessQuery::GroupExists, pid.wrapping_neg()),
        (_, 0) => Op::Query(ProcessQuery::Exists, pid),
        _ if !request.gate.duties.isolation => Op::Address {
            pid,
            is_signal: true,
        },
        (-1, _) => Op::Reach(Whom::Everyone),
        _ => Op::Reach(signed(id)),
    })
}

fn signed(id: u64) -> Whom {
    if id as i32 > 0 {
        Whom::Process(id as i32)
    } else {
        Whom::Group((id as i32).wrapping_neg())
    }
}

fn selected(which: i32, id: u64) -> Decoded {
    Ok(Op::Reach(match which {
        0 => Whom::Process(id as i32),
        1 => Whom::Group(id as i32),
        _ => Whom::Everyone,
    }))
}

fn ipc_get(family: Family, key: u64, size: u64, flags: u64) -> Decoded {
    Ok(Op::IpcGet {
        family,
        key: key as i32,
        size,
        flags: flags as i32,
    })
}

fn ipc_use(family: Family, id: u64, command: Option<u64>) -> Decoded {
    Ok(Op::IpcUse {
        family,
        id: id as i32,
        removes: command.is_some_and(|command| command as i32 & 0xff == libc::IPC_RMID),
    })
}
