//! Reads the arguments of a gated call. What the kernel would refuse as invalid is refused with the same error.

use ringfence_sys::ipc::Family;
use ringfence_sys::libc;
use rustix::fs::{AtFlags, OFlags, RenameFlags};
use rustix::io::Errno;

use super::op::{At, Op, PidPurpose, ProcessTarget, Subject};
use crate::channel::ProcessQuery;
use crate::linux::gate::Request;
use crate::linux::gate::fs::fs_op::Change;

pub const CWD: u64 = libc::AT_FDCWD as u64;
pub const NOFOLLOW: u64 = libc::AT_SYMLINK_NOFOLLOW as u64;
const EMPTY_PATH: u64 = libc::AT_EMPTY_PATH as u64;
/// The kernel's limits on an attribute's value and on a socket address.
const MAX_XATTR: u64 = 65536;
const MAX_ADDRESS: u64 = 128;

pub type Decoded<T = Op> = Result<T, Errno>;

/// The structure in which a call passes each of its two times.
#[derive(Clone, Copy)]
pub enum TimeFormat {
    Timespec,
    #[cfg(target_arch = "x86_64")]
    Timeval,
    #[cfg(target_arch = "x86_64")]
    Seconds,
}

impl Request<'_> {
    pub(super) fn at(&self, dir: u64, path: u64) -> Decoded<At> {
        Ok(At {
            dir: dir as i32,
            path: self.string(path)?,
        })
    }

    /// `flags` are `AT_SYMLINK_NOFOLLOW` and `AT_EMPTY_PATH`.
    pub(super) fn subject(&self, dir: u64, path: u64, flags: u64) -> Decoded<Subject> {
        if flags as u32 & !(NOFOLLOW | EMPTY_PATH) as u32 != 0 {
            return Err(Errno::INVAL);
        }
        let at = self.at(dir, path)?;
        if at.path.is_empty() && flags & EMPTY_PATH != 0 {
            return Ok(Subject::Descriptor {
                fd: at.dir,
                opened: false,
            });
        }
        Ok(Subject::Path {
            at,
            follow: flags & NOFOLLOW == 0,
        })
    }
}

pub fn open(at: At, flags: u64, mode: u64) -> Decoded {
    Ok(Op::Open {
        at,
        flags: OFlags::from_bits_retain(flags as u32),
        mode: mode as u32 & 0o7777,
    })
}

pub fn remove(at: At, flags: u64) -> Decoded {
    let flags = AtFlags::from_bits_retain(flags as u32);
    if AtFlags::REMOVEDIR.contains(flags) {
        Ok(Op::Remove { at, flags })
    } else {
        Err(Errno::INVAL)
    }
}

pub fn rename(from: At, to: At, flags: u64) -> Decoded {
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

pub fn link(request: &Request<'_>, [from_dir, from, to_dir, to]: [u64; 4], flags: u64) -> Decoded {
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

pub fn change(subject: Subject, change: Change) -> Decoded {
    Ok(Op::Change { subject, change })
}

/// A descriptor that must not have been made with `O_PATH`.
pub fn opened(fd: u64) -> Subject {
    Subject::Descriptor {
        fd: fd as i32,
        opened: true,
    }
}

/// For the calls that set times, no path at all means the descriptor.
pub fn timed(request: &Request<'_>, dir: u64, path: u64, flags: u64) -> Decoded<Subject> {
    if path == 0 && dir as i32 != CWD as i32 {
        Ok(opened(dir))
    } else {
        request.subject(dir, path, flags)
    }
}

/// The times of last access and modification. A null pointer means the present.
pub fn times(request: &Request<'_>, address: u64, format: TimeFormat) -> Decoded<Change> {
    if address == 0 {
        return Ok(Change::Times([(0, rustix::fs::UTIME_NOW); 2]));
    }
    let read_words = |count: usize| -> Decoded<Vec<i64>> {
        let bytes = request.bytes(address, 8 * count)?;
        Ok(bytes
            .as_chunks()
            .0
            .iter()
            .map(|&word| i64::from_ne_bytes(word))
            .collect())
    };
    let times = match format {
        TimeFormat::Timespec => {
            let words = read_words(4)?;
            [(words[0], words[1]), (words[2], words[3])]
        }
        #[cfg(target_arch = "x86_64")]
        TimeFormat::Timeval => {
            let words = read_words(4)?;
            [
                (words[0], words[1].saturating_mul(1000)),
                (words[2], words[3].saturating_mul(1000)),
            ]
        }
        #[cfg(target_arch = "x86_64")]
        TimeFormat::Seconds => {
            let words = read_words(2)?;
            [(words[0], 0), (words[1], 0)]
        }
    };
    Ok(Change::Times(times))
}

pub fn set_xattr(
    request: &Request<'_>,
    [_, name, value, size, flags, _]: [u64; 6],
) -> Decoded<Change> {
    if size > MAX_XATTR {
        return Err(Errno::TOOBIG);
    }
    Ok(Change::SetXattr {
        name: request.string(name)?,
        value: request.bytes(value, size as usize)?,
        flags: flags as u32,
    })
}

pub fn address(request: &Request<'_>, [_, address, length, ..]: [u64; 6]) -> Decoded<Vec<u8>> {
    let length = u64::from(length as u32);
    if length > MAX_ADDRESS {
        Err(Errno::INVAL)
    } else {
        request.bytes(address, length as usize)
    }
}

pub fn process(pid: u64) -> Decoded {
    Ok(Op::ActOnProcess(ProcessTarget::Process(pid as i32)))
}

pub fn signal(pid: u64, signal: u64) -> Decoded {
    if signal as i32 == 0 {
        Ok(Op::Query(ProcessQuery::Exists, pid as i32))
    } else {
        process(pid)
    }
}

pub fn kill(request: &Request<'_>, id: u64, signal: u64) -> Decoded {
    let pid = id as i32;
    Ok(match (pid, signal as i32) {
        (..-1, 0) => Op::Query(ProcessQuery::GroupExists, pid.wrapping_neg()),
        (_, 0) => Op::Query(ProcessQuery::Exists, pid),
        _ if !request.gate.config.emulates_namespaces => Op::UsePid(pid, PidPurpose::Signal),
        (-1, _) => Op::ActOnProcess(ProcessTarget::Everyone),
        _ => Op::ActOnProcess(signed(id)),
    })
}

/// As `kill` and `F_SETOWN` read an id: a negative one names a group.
fn signed(id: u64) -> ProcessTarget {
    if id as i32 > 0 {
        ProcessTarget::Process(id as i32)
    } else {
        ProcessTarget::Group((id as i32).wrapping_neg())
    }
}

/// `which` is `PRIO_PROCESS`, `PRIO_PGRP` or `PRIO_USER`.
pub fn selected(which: i32, id: u64) -> Decoded {
    Ok(Op::ActOnProcess(match which {
        0 => ProcessTarget::Process(id as i32),
        1 => ProcessTarget::Group(id as i32),
        _ => ProcessTarget::Everyone,
    }))
}

pub fn ipc_get(family: Family, key: u64, size: u64, flags: u64) -> Decoded {
    Ok(Op::IpcGet {
        family,
        key: key as i32,
        size,
        flags: flags as i32,
    })
}

pub fn ipc_use(family: Family, id: u64) -> Decoded {
    Ok(Op::IpcUse(family, id as i32))
}

pub fn ipc_control(family: Family, id: u64, command: u64) -> Decoded {
    // The bits above the lowest byte select a version of the structures.
    if command as i32 & 0xff == libc::IPC_RMID {
        Ok(Op::IpcRemove(family, id as i32))
    } else {
        ipc_use(family, id)
    }
}

/// `getpriority` is answered for a single process only. Id 0 makes the gate leave the call to the kernel.
pub fn get_priority(which: u64, id: u64) -> Decoded {
    let pid = if which as i32 == 0 { id as i32 } else { 0 };
    Ok(Op::Query(ProcessQuery::Priority, pid))
}

/// `F_SETOWN` has the kernel signal the owner later. Owner 0 means none.
pub fn set_owner(id: u64) -> Decoded {
    if id as i32 == 0 {
        process(0)
    } else {
        Ok(Op::ActOnProcess(signed(id)))
    }
}
