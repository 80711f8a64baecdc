//! Looks into the process that made a call: its memory, descriptors, umask and pending signals.

use std::cell::{Cell, OnceCell, RefCell};
use std::collections::HashMap;
use std::fs::File;
use std::io::Read;
use std::os::fd::OwnedFd;
use std::rc::Rc;
use std::sync::atomic::{AtomicU64, Ordering};

use ringfence_sys::libc;
use ringfence_sys::process::read_memory;
use rustix::fs::{AtFlags, Mode, OFlags};
use rustix::io::{Errno, Result};
use rustix::process::{Pid, PidfdFlags, PidfdGetfdFlags};

use super::Request;
use super::resolve::Found;

/// The kernel's limit on a path, with its NUL.
const MAX_STRING: usize = 4096;
/// Most paths are short, and each further page costs the kernel a look-up.
const FIRST_READ: usize = 256;
const REMEMBERED_CALLERS: usize = 32;
const PIDFD_THREAD: PidfdFlags = PidfdFlags::from_bits_retain(libc::O_EXCL as u32);

/// The fields of `/proc/PID/status` that the gate needs.
pub struct Status {
    pub process: Pid,
    umask: u32,
    threads: u64,
    /// Whether a signal waits that this very thread is going to handle.
    pub interrupted: bool,
}

impl Status {
    pub fn of(thread: Pid) -> Result<Self> {
        let mut text = Vec::with_capacity(4096);
        let file = File::open(format!("/proc/{}/status", thread.as_raw_pid()));
        file.and_then(|file| file.take(u64::MAX).read_to_end(&mut text))
            .map_err(|_| Errno::SRCH)?;
        let field = |name: &str, radix| {
            let value = text
                .split(|&byte| byte == b'\n')
                .find_map(|line| line.strip_prefix(name.as_bytes()));
            value
                .and_then(|value| {
                    u64::from_str_radix(str::from_utf8(value).ok()?.trim(), radix).ok()
                })
                .ok_or(Errno::SRCH)
        };
        let process = Pid::from_raw(field("Tgid:", 10)? as i32).ok_or(Errno::SRCH)?;
        // A signal for the whole process goes to its first thread, unless that blocks it.
        let shared = if process == thread {
            field("ShdPnd:", 16)?
        } else {
            0
        };
        Ok(Self {
            process,
            umask: field("Umask:", 8)? as u32,
            threads: field("Threads:", 10)?,
            interrupted: (field("SigPnd:", 16)? | shared) & !field("SigBlk:", 16)? != 0,
        })
    }
}

/// Reading a umask costs as much as the rest of a call, so the gate watches for changes instead.
pub struct Umasks {
    initial: u32,
    /// Zero until some process asks for another umask; from then on, it counts every request.
    changes: AtomicU64,
}

impl Umasks {
    pub fn new(initial: u32) -> Self {
        Self {
            initial,
            changes: AtomicU64::new(0),
        }
    }

    pub fn note(&self, umask: u32) {
        if umask != self.initial || self.changes.load(Ordering::SeqCst) != 0 {
            self.changes.fetch_add(1, Ordering::SeqCst);
        }
    }
}

struct Caller {
    /// Its directory in `/proc`, which dies with it even if its id is used again.
    dir: OwnedFd,
    handle: OnceCell<Option<OwnedFd>>,
    /// With the count of changes at which it was read.
    umask: Cell<Option<(u64, u32)>>,
    /// The last call for which it was found alive.
    checked: Cell<u64>,
}

/// The callers that one worker has served lately.
#[derive(Default)]
pub struct Callers(RefCell<HashMap<Pid, Rc<Caller>>>);

fn open_path(dir: &OwnedFd, name: impl rustix::path::Arg) -> Result<OwnedFd> {
    rustix::fs::openat(dir, name, OFlags::PATH | OFlags::CLOEXEC, Mode::empty())
}

impl Request<'_> {
    fn caller(&self) -> Result<Rc<Caller>> {
        let mut known = self.callers.0.borrow_mut();
        let is_alive = |caller: &&Rc<Caller>| {
            caller.checked.replace(self.call.id) == self.call.id
                || rustix::fs::accessat(
                    &caller.dir,
                    c"stat",
                    rustix::fs::Access::EXISTS,
                    AtFlags::empty(),
                )
                .is_ok()
        };
        if let Some(caller) = known.get(&self.call.thread).filter(is_alive) {
            return Ok(caller.clone());
        }
        if known.len() >= REMEMBERED_CALLERS {
            known.clear();
        }
        let dir = open_path(
            &self.gate.anchors.root,
            format!("proc/{}", self.call.thread.as_raw_pid()),
        )?;
        if !self.gate.listener.is_waiting(self.call.id) {
            return Err(Errno::SRCH);
        }
        let caller = Rc::new(Caller {
            dir,
            handle: OnceCell::new(),
            umask: Cell::new(None),
            checked: Cell::new(self.call.id),
        });
        known.insert(self.call.thread, caller.clone());
        Ok(caller)
    }

    pub(super) fn bytes(&self, address: u64, length: usize) -> Result<Vec<u8>> {
        let mut bytes = vec![0; length];
        if length == 0 || read_memory(self.call.thread, address, &mut bytes)? == length {
            Ok(bytes)
        } else {
            Err(Errno::FAULT)
        }
    }

    pub(super) fn string(&self, address: u64) -> Result<Vec<u8>> {
        for length in [FIRST_READ, MAX_STRING] {
            let mut bytes = vec![0; length];
            let read = read_memory(self.call.thread, address, &mut bytes)?;
            match bytes[..read].iter().position(|&byte| byte == 0) {
                Some(end) => {
                    bytes.truncate(end);
                    return Ok(bytes);
                }
                None if read < length => return Err(Errno::FAULT),
                None => {}
            }
        }
        Err(Errno::NAMETOOLONG)
    }

    pub(super) fn umask(&self) -> Result<u32> {
        let changes = self.gate.umasks.changes.load(Ordering::SeqCst);
        if changes == 0 {
            return Ok(self.gate.umasks.initial);
        }
        let caller = self.caller()?;
        if let Some((_, umask)) = caller
            .umask
            .get()
            .filter(|&(read_at, _)| read_at == changes)
        {
            return Ok(umask);
        }
        let status = Status::of(self.call.thread)?;
        // Another thread's change may have been counted but not yet made.
        caller
            .umask
            .set((status.threads == 1).then_some((changes, status.umask)));
        Ok(status.umask)
    }

    /// The very file that the caller has open as `fd`, if the host lets us borrow it.
    pub(super) fn borrow(&self, fd: i32) -> Result<Option<OwnedFd>> {
        if self.gate.duties.socket_creation {
            return Ok(None);
        }
        let caller = self.caller()?;
        let handle = caller.handle.get_or_init(|| {
            let of_process = |_| {
                rustix::process::pidfd_open(
                    Status::of(self.call.thread)?.process,
                    PidfdFlags::empty(),
                )
            };
            let handle =
                rustix::process::pidfd_open(self.call.thread, PIDFD_THREAD).or_else(of_process);
            handle
                .ok()
                .filter(|_| self.gate.listener.is_waiting(self.call.id))
        });
        match handle
            .as_ref()
            .map(|handle| rustix::process::pidfd_getfd(handle, fd, PidfdGetfdFlags::empty()))
        {
            // Before Linux 6.9 the handle is the first thread's, which may have exited.
            None | Some(Err(Errno::SRCH)) => Ok(None),
            Some(borrowed) => borrowed.map(Some),
        }
    }

    /// What `fd` refers to, good at least for naming it.
    pub(super) fn descriptor(&self, fd: i32) -> Result<OwnedFd> {
        if fd == libc::AT_FDCWD {
            return open_path(&self.caller()?.dir, c"cwd");
        }
        match self.borrow(fd)? {
            Some(borrowed) => Ok(borrowed),
            None => {
                open_path(&self.caller()?.dir, format!("fd/{fd}")).map_err(|errno| match errno {
                    Errno::NOENT => Errno::BADF,
                    other => other,
                })
            }
        }
    }

    /// Whether `fd` was made with `O_PATH`, which shows as a link in `/proc` that has no mode.
    pub(super) fn is_handle(&self, fd: i32) -> Result<bool> {
        Ok(Found::at(&self.caller()?.dir, format!("fd/{fd}"))?.is_some_and(|link| link.mode == 0))
    }

    /// The caller's first few arguments, to judge how much a denial matters and for nothing else.
    pub(super) fn command_line(&self) -> Vec<u8> {
        let mut line = Vec::new();
        let file = File::open(format!("/proc/{}/cmdline", self.call.thread.as_raw_pid()));
        let _ = file.and_then(|file| file.take(1024).read_to_end(&mut line));
        line
    }
}
