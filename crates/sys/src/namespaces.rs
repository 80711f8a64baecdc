//! Makes namespaces in the background, and then forks into them.
//!
//! A network namespace takes about as long to make as a policy takes to resolve. A thread cannot make
//! a user namespace, and a forked process would not have the finished policy. So a helper process
//! shares our memory, makes the namespaces, waits, and forks once we are ready.

use std::ffi::{CStr, c_int, c_void};
use std::os::fd::OwnedFd;
use std::ptr::{NonNull, null_mut};
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicI32, AtomicPtr, AtomicUsize};

use rustix::event::EventfdFlags;
use rustix::fs::{Mode, OFlags};
use rustix::io::{Errno, Result, retry_on_intr};
use rustix::mm::{MapFlags, MprotectFlags, ProtFlags};
use rustix::process::{Pid, Signal, WaitOptions};
use rustix::thread::UnshareFlags;

use crate::check;
use crate::process::{exit, require_single_thread};

/// The helper's stack, which becomes that of the forked process's main thread.
const STACK_BYTES: usize = 1 << 20;
const GUARD_BYTES: usize = 64 << 10;

/// The steps, in order, worded to follow "cannot".
const STEPS: [&str; 5] = [
    "create a user namespace",
    "map the user into a namespace",
    "create network and IPC namespaces",
    "bring up the loopback device",
    "create mount and PID namespaces",
];

/// The step that failed, and how.
pub type Refusal = (&'static str, Errno);

struct Shared {
    parent: Pid,
    network: bool,
    maps: [(&'static CStr, String); 3],
    go: OwnedFd,
    /// Points to a `&dyn Fn()` by the time `go` is signalled.
    child: AtomicPtr<c_void>,
    step: AtomicUsize,
    /// The forked process, or a negated `errno`.
    result: AtomicI32,
}

pub struct Namespaces {
    /// `None` once it has been reaped.
    helper: Option<Pid>,
    /// Not a `Box`, which would claim sole access.
    shared: NonNull<Shared>,
    stack: *mut c_void,
}

impl Namespaces {
    /// Starts on user, IPC, UTS and perhaps network namespaces, in which the caller keeps its own ids.
    pub fn start(network: bool) -> Result<Self> {
        let (user, group) = (rustix::process::geteuid().as_raw(), rustix::process::getegid().as_raw());
        let shared = Shared {
            parent: rustix::process::getpid(),
            network,
            maps: [
                (c"/proc/self/setgroups", "deny".to_owned()),
                (c"/proc/self/uid_map", format!("{user} {user} 1")),
                (c"/proc/self/gid_map", format!("{group} {group} 1")),
            ],
            go: rustix::event::eventfd(0, EventfdFlags::CLOEXEC)?,
            child: AtomicPtr::default(),
            step: AtomicUsize::new(0),
            result: AtomicI32::new(-libc::EAGAIN),
        };
        let (access, private) = (ProtFlags::READ | ProtFlags::WRITE, MapFlags::PRIVATE | MapFlags::STACK);
        // SAFETY: a new mapping at an address of the kernel's choice replaces nothing.
        let stack = unsafe { rustix::mm::mmap_anonymous(null_mut(), STACK_BYTES, access, private) }?;
        let mut namespaces = Self { helper: None, shared: NonNull::from(Box::leak(Box::new(shared))), stack };
        // SAFETY: this is the low end of the mapping above, which nothing uses yet.
        unsafe { rustix::mm::mprotect(stack, GUARD_BYTES, MprotectFlags::empty()) }?;

        let (top, flags) =
            (stack.wrapping_byte_add(STACK_BYTES), libc::CLONE_VM | libc::CLONE_FILES | libc::SIGCHLD);
        let mask = crate::signal::block_all();
        // SAFETY: the stack and `shared` outlive the helper, which `drop` reaps first. It runs beside
        // us with our thread-local storage, so `prepare` only reads `shared` and makes direct system
        // calls: it never allocates or sets `errno`, and no signal handler can run.
        let helper = check(unsafe { libc::clone(help, top, flags, namespaces.shared.as_ptr().cast()) });
        mask.restore();
        namespaces.helper = Pid::from_raw(helper? as i32);
        Ok(namespaces)
    }

    fn shared(&self) -> &Shared {
        // SAFETY: it is freed only in `drop`, and nothing has a mutable reference to it.
        unsafe { self.shared.as_ref() }
    }

    pub fn has_network(&self) -> bool {
        self.shared().network
    }

    /// Forks a child of ours that runs `child`, with every signal blocked, as the first process of
    /// these namespaces and of new mount and PID ones. The caller must have no other thread.
    pub fn fork(mut self, child: &dyn Fn()) -> std::result::Result<Pid, Refusal> {
        self.shared().child.store((&raw const child).cast_mut().cast(), SeqCst);
        let go =
            require_single_thread().and_then(|()| rustix::io::write(&self.shared().go, &1_u64.to_ne_bytes()));
        go.map_err(|errno| ("start the sandbox", errno))?;
        self.reap();
        let (result, step) = (self.shared().result.load(SeqCst), STEPS[self.shared().step.load(SeqCst)]);
        Pid::from_raw(result.max(0)).ok_or_else(|| (step, Errno::from_raw_os_error(-result)))
    }

    fn reap(&mut self) {
        // The only other error says that the kernel has reaped it, which also happens only once it is gone.
        let _ = self
            .helper
            .take()
            .map(|helper| retry_on_intr(|| rustix::process::waitpid(Some(helper), WaitOptions::empty())));
    }
}

impl Drop for Namespaces {
    fn drop(&mut self) {
        let _ = self.helper.map(|helper| rustix::process::kill_process(helper, Signal::KILL));
        self.reap();
        // SAFETY: the helper is gone, and a process that it forked has copies of its own.
        unsafe {
            drop(Box::from_raw(self.shared.as_ptr()));
            let _ = rustix::mm::munmap(self.stack, STACK_BYTES);
        }
    }
}

extern "C" fn help(shared: *mut c_void) -> c_int {
    // SAFETY: `start` passed this pointer, and keeps it valid until we are gone.
    let shared = unsafe { &*shared.cast::<Shared>() };
    let forked = prepare(shared).and_then(|()| {
        let flags =
            (libc::CLONE_PARENT | libc::CLONE_NEWNS | libc::CLONE_NEWPID | libc::SIGCHLD) as libc::c_ulong;
        // SAFETY: the parent's only thread is now waiting for us, so the child gets a consistent copy
        // of its memory and `errno` is ours. A null stack means "the same address", as for `fork`.
        check(unsafe { libc::syscall(libc::SYS_clone, flags, 0_usize, 0_usize, 0_usize, 0_usize) })
    });
    if forked == Ok(0) {
        // SAFETY: `fork` stored this pointer to its argument, and its frame is in our copy of memory.
        unsafe { (*shared.child.load(SeqCst).cast::<&dyn Fn()>())() };
        exit(1);
    }
    shared.result.store(forked.map_or_else(|errno| -errno.raw_os_error(), |pid| pid as i32), SeqCst);
    0
}

fn prepare(shared: &Shared) -> Result<()> {
    let next_step = || shared.step.fetch_add(1, SeqCst);
    // SAFETY: the call is unsafe only with `FILES`, which splits the descriptor table.
    let unshare = |flags| unsafe { rustix::thread::unshare_unsafe(flags) };
    unshare(UnshareFlags::NEWUSER)?;
    rustix::process::set_parent_process_death_signal(Some(Signal::KILL))?;
    if rustix::process::getppid() != Some(shared.parent) {
        return Err(Errno::SRCH);
    }
    next_step();
    for (file, text) in &shared.maps {
        rustix::io::write(
            rustix::fs::open(*file, OFlags::WRONLY | OFlags::CLOEXEC, Mode::empty())?,
            text.as_bytes(),
        )?;
    }
    next_step();
    let network = if shared.network { UnshareFlags::NEWNET } else { UnshareFlags::empty() };
    unshare(UnshareFlags::NEWIPC | UnshareFlags::NEWUTS | network)?;
    next_step();
    if shared.network {
        crate::net::raise_loopback()?;
    }
    next_step();
    retry_on_intr(|| rustix::io::read(&shared.go, &mut [0; 8])).map(drop)
}
