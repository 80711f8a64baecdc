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
use super::resolve::Stat;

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
        // `take` keeps `read_to_end` from asking for the file's size and offset, which would be two more system calls.
        file.and_then(|file| file.take(u64::MAX).read_to_end(&mut text))
            .map_err(|_| Errno::SRCH)?;
        let field = |name: &str, radix| {
            let mut lines = text.split(|&byte| byte == b'\n');
            let value = lines
                .find_map(|line| line.strip_prefix(name.as_bytes()))
                .ok_or(Errno::SRCH)?;
            let value = str::from_utf8(value).map_err(|_| Errno::SRCH)?;
            u64::from_str_radix(value.trim(), radix).map_err(|_| Errno::SRCH)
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

/// A thread that has made a call.
struct Caller {
    /// Its directory in `/proc`, which becomes unusable when it exits, even if its id is used again.
    dir: OwnedFd,
    pidfd: OnceCell<Option<OwnedFd>>,
    umask: Cell<Option<CachedUmask>>,
    /// The id of the last call for which it was found alive.
    checked: Cell<u64>,
}

#[derive(Clone, Copy)]
struct CachedUmask {
    umask: u32,
    /// It is valid while [`Umasks::changes`] has this value.
    changes: u64,
}

impl Caller {
    /// Asks the kernel only once for each call.
    fn is_alive(&self, call_id: u64) -> bool {
        if self.checked.replace(call_id) == call_id {
            return true;
        }
        rustix::fs::accessat(
            &self.dir,
            c"stat",
            rustix::fs::Access::EXISTS,
            AtFlags::empty(),
        )
        .is_ok()
    }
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
        if let Some(caller) = known.get(&self.call.thread)
            && caller.is_alive(self.call.id)
        {
            return Ok(caller.clone());
        }
        if known.len() >= REMEMBERED_CALLERS {
            known.clear();
        }
        let dir = open_path(
            &self.gate.anchors.root,
            format!("proc/{}", self.call.thread.as_raw_pid()),
        )?;
        // Otherwise the id may have passed to another process, whose directory we have just opened.
        if !self.is_waiting() {
            return Err(Errno::SRCH);
        }
        let caller = Rc::new(Caller {
            dir,
            pidfd: OnceCell::new(),
            umask: Cell::new(None),
            checked: Cell::new(self.call.id),
        });
        known.insert(self.call.thread, caller.clone());
        Ok(caller)
    }

    /// Copies from the caller's memory.
    pub fn bytes(&self, address: u64, length: usize) -> Result<Vec<u8>> {
        let mut bytes = vec![0; length];
        if length == 0 || read_memory(self.call.thread, address, &mut bytes)? == length {
            Ok(bytes)
        } else {
            Err(Errno::FAULT)
        }
    }

    /// Copies a C string from the caller's memory, without its NUL.
    pub fn string(&self, address: u64) -> Result<Vec<u8>> {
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

    pub fn umask(&self) -> Result<u32> {
        let changes = self.gate.caller_umasks.changes.load(Ordering::SeqCst);
        if changes == 0 {
            return Ok(self.gate.caller_umasks.initial);
        }
        let caller = self.caller()?;
        if let Some(cached) = caller.umask.get()
            && cached.changes == changes
        {
            return Ok(cached.umask);
        }
        let status = Status::of(self.call.thread)?;
        if status.threads == 1 {
            caller.umask.set(Some(CachedUmask {
                umask: status.umask,
                changes,
            }));
        } else {
            // Another thread's change may have been counted but not yet made.
            caller.umask.set(None);
        }
        Ok(status.umask)
    }

    /// A duplicate of the caller's `fd`, sharing its flags and offset. `None` where `pidfd_getfd` cannot be used.
    pub fn borrow_fd(&self, fd: i32) -> Result<Option<OwnedFd>> {
        if self.gate.config.creates_sockets {
            return Ok(None);
        }
        let caller = self.caller()?;
        let Some(pidfd) = caller.pidfd.get_or_init(|| self.open_pidfd()) else {
            return Ok(None);
        };
        match rustix::process::pidfd_getfd(pidfd, fd, PidfdGetfdFlags::empty()) {
            Ok(borrowed) => Ok(Some(borrowed)),
            // The pidfd may be that of the first thread, which has exited.
            Err(Errno::SRCH) => Ok(None),
            Err(errno) => Err(errno),
        }
    }

    fn open_pidfd(&self) -> Option<OwnedFd> {
        let pidfd = match rustix::process::pidfd_open(self.call.thread, PIDFD_THREAD) {
            Ok(pidfd) => pidfd,
            // Before Linux 6.9, only the first thread of a process can have a pidfd.
            Err(_) => {
                let process = Status::of(self.call.thread).ok()?.process;
                rustix::process::pidfd_open(process, PidfdFlags::empty()).ok()?
            }
        };
        if self.is_waiting() { Some(pidfd) } else { None }
    }

    /// The file that the caller's `fd` refers to, perhaps only as an `O_PATH` descriptor. `fd` may be `AT_FDCWD`.
    pub fn descriptor(&self, fd: i32) -> Result<OwnedFd> {
        if fd == libc::AT_FDCWD {
            return open_path(&self.caller()?.dir, c"cwd");
        }
        match self.borrow_fd(fd)? {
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
    pub fn is_o_path(&self, fd: i32) -> Result<bool> {
        Ok(Stat::at(&self.caller()?.dir, format!("fd/{fd}"))?.is_some_and(|link| link.mode == 0))
    }

    /// The caller's first few arguments, to judge how much a denial matters and for nothing else.
    pub fn command_line(&self) -> Vec<u8> {
        let mut line = Vec::new();
        let file = File::open(format!("/proc/{}/cmdline", self.call.thread.as_raw_pid()));
        let _ = file.and_then(|file| file.take(1024).read_to_end(&mut line));
        line
    }
}
