//! The gate's threads. Each receives a call from the seccomp listener, serves it, and sends the answer.

use std::collections::HashMap;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};
use std::sync::{Arc, Mutex};
use std::thread::Thread;

use ringfence_sys::seccomp::{AddFd, Call};
use ringfence_sys::signal;
use rustix::event::{EventfdFlags, PollFd, PollFlags, Timespec};
use rustix::io::Errno;
use rustix::process::Pid;

use super::caller::{Callers, Status};
use super::calls::Op;
use super::{Gate, Reply, Request, Result, Stop, lock};

/// `ERESTARTSYS`: once the signal is handled, the kernel restarts the call or reports `EINTR`.
const RESTART: Errno = Errno::from_raw_os_error(512);

/// By the worker's thread id, the calls for which a worker is in a system call that can block.
#[derive(Default)]
pub struct BlockingCalls(Mutex<HashMap<Pid, Call>>);

/// By the caller's thread id, a call that was performed but whose answer could not be delivered, because a signal
/// interrupted the caller. The kernel restarts such a call, and it must not be performed twice.
type Undelivered = Mutex<HashMap<Pid, Arc<Mutex<Option<(Op, Reply)>>>>>;

/// What the workers share with one another and with the [`Pool`](super::Pool).
pub(super) struct Workers {
    pub gate: Gate,
    /// `None` if the kernel keeps a caller waiting through signals, as it can from Linux 5.19.
    undelivered: Option<Undelivered>,
    /// How many workers are waiting for a call.
    pub receiving: AtomicUsize,
    /// How many calls have come in all.
    pub received: AtomicU64,
    pub parked: Mutex<Vec<Thread>>,
    /// Set while the pool does not tick. The next call then writes to `wakeup`, which is an eventfd.
    pub wants_wakeup: AtomicBool,
    pub wakeup: OwnedFd,
}

/// `IN` if a call waits, and `HUP` if no process is left that could make one.
pub fn listener_state(listener: impl AsFd) -> PollFlags {
    let mut fds = [PollFd::new(&listener, PollFlags::IN)];
    match rustix::event::poll(&mut fds, Some(&Timespec::default())) {
        Ok(_) => fds[0].revents(),
        Err(_) => PollFlags::empty(),
    }
}

impl Workers {
    pub fn new(gate: Gate, wait_killable: bool) -> Result<Self, Errno> {
        Ok(Self {
            gate,
            undelivered: if wait_killable {
                None
            } else {
                Some(Mutex::default())
            },
            receiving: AtomicUsize::new(0),
            received: AtomicU64::new(0),
            parked: Mutex::default(),
            wants_wakeup: AtomicBool::new(false),
            wakeup: rustix::event::eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?,
        })
    }

    /// Workers never exit, so the thread id of one can never come to mean a process of the command.
    pub fn work(&self) -> ! {
        let callers = Callers::default();
        loop {
            if self.receiving.fetch_add(1, SeqCst) > 0 {
                self.receiving.fetch_sub(1, SeqCst);
                self.park();
                continue;
            }
            let call = self.gate.listener.receive();
            self.receiving.fetch_sub(1, SeqCst);
            self.received.fetch_add(1, SeqCst);
            if self.wants_wakeup.swap(false, SeqCst) {
                let _ = rustix::io::write(&self.wakeup, &1_u64.to_ne_bytes());
            }
            match call {
                Ok(call) => self.serve(&Request::new(&self.gate, call, &callers)),
                // With no caller left, the kernel fails at once rather than wait.
                Err(_) if listener_state(&self.gate.listener).contains(PollFlags::HUP) => {
                    self.park()
                }
                Err(_) => {}
            }
        }
    }

    /// Sleeps until the pool takes this thread off the list.
    fn park(&self) {
        let current = std::thread::current();
        lock(&self.parked).push(current.clone());
        while lock(&self.parked)
            .iter()
            .any(|thread| thread.id() == current.id())
        {
            std::thread::park();
        }
    }

    fn serve(&self, request: &Request<'_>) {
        let op = match request.decode() {
            Ok(op) => op,
            Err(errno) => return self.fail(request.call, errno.into()),
        };
        if let Some(undelivered) = &self.undelivered {
            return self.serve_at_most_once(request, op, undelivered);
        }
        match request.serve(&op) {
            Ok(reply) => drop(self.deliver(request.call, reply)),
            Err(stop) => self.fail(request.call, stop),
        }
    }

    /// The restart of an interrupted call waits for the first attempt, and then takes its answer.
    fn serve_at_most_once(&self, request: &Request<'_>, op: Op, undelivered: &Undelivered) {
        let call = request.call;
        let slot = lock(undelivered).entry(call.thread).or_default().clone();
        let mut earlier = lock(&slot);
        if !request.is_waiting() {
            // It was interrupted while we waited for the slot, and its restart is served by another worker.
            return;
        }
        let result = match earlier.take().filter(|(earlier_op, _)| *earlier_op == op) {
            Some((_, reply)) => Ok(reply),
            None => request.serve(&op),
        };
        match result {
            Ok(reply) => *earlier = self.deliver(call, reply).map(|reply| (op, reply)),
            Err(stop) => self.fail(call, stop),
        }
        // One reference is the map's and one is ours, so no other worker waits for the slot.
        let mut slots = lock(undelivered);
        if earlier.is_none() && Arc::strong_count(&slot) == 2 {
            slots.remove(&call.thread);
        }
    }

    fn fail(&self, call: Call, stop: Stop) {
        let errno = match stop {
            Stop::Fail(errno) => errno,
            Stop::NeedsExclusiveLock | Stop::NeedsApproval => Errno::AGAIN,
        };
        let _ = self.gate.listener.answer(call.id, Err(errno));
    }

    /// Returns the reply if the call has had an effect, but the caller was interrupted before it got the answer.
    fn deliver(&self, call: Call, reply: Reply) -> Option<Reply> {
        match reply {
            Reply::Continue => {
                let _ = self.gate.listener.let_through(call.id);
                None
            }
            Reply::Value(value) => self.deliver_value(call, value),
            Reply::Descriptor {
                fd,
                close_on_exec,
                executable,
            } => self.deliver_descriptor(call, fd, close_on_exec, executable),
        }
    }

    fn deliver_value(&self, call: Call, value: i64) -> Option<Reply> {
        match self.gate.listener.answer(call.id, Ok(value)) {
            Ok(()) => None,
            Err(_) => Some(Reply::Value(value)),
        }
    }

    fn deliver_descriptor(
        &self,
        call: Call,
        fd: OwnedFd,
        close_on_exec: bool,
        executable: bool,
    ) -> Option<Reply> {
        let listener = &self.gate.listener;
        // Adding the descriptor and answering in one step is faster, but leaves our copy open for a moment after
        // the caller has resumed. If it executed the file by then, it would get `ETXTBSY`.
        let mut options = AddFd {
            close_on_exec,
            number: None,
            as_answer: !executable,
        };
        let copy_is_open = self.gate.add_fd_lock.read();
        let mut added = listener.add_fd(call.id, fd.as_fd(), options);
        if added == Err(Errno::INVAL) {
            // Linux 5.13 lacks `SECCOMP_ADDFD_FLAG_SEND`.
            options.as_answer = false;
            added = listener.add_fd(call.id, fd.as_fd(), options);
        }
        match added {
            Ok(number) => {
                drop(fd);
                drop(copy_is_open);
                if options.as_answer {
                    None
                } else {
                    self.deliver_value(call, number.into())
                }
            }
            Err(Errno::NOENT | Errno::SRCH) => Some(Reply::Descriptor {
                fd,
                close_on_exec,
                executable,
            }),
            Err(errno) => {
                self.fail(call, errno.into());
                None
            }
        }
    }
}

impl Gate {
    /// Whether the caller has died, or has a signal to handle that would have interrupted its own call.
    fn is_abandoned(&self, call: Call) -> bool {
        !self.listener.is_waiting(call.id)
            || Status::of(call.thread).is_ok_and(|status| status.interrupted)
    }

    /// Returns how many workers are in a call that can block.
    pub fn interrupt_abandoned_calls(&self) -> usize {
        let blocking = lock(&self.blocking_calls.0);
        for (&worker, &call) in blocking.iter() {
            if self.is_abandoned(call) {
                let _ = signal::interrupt(worker);
            }
        }
        blocking.len()
    }
}

impl Request<'_> {
    /// Makes a system call that can block, and gives it up when the caller would have been interrupted.
    pub fn interruptibly<T>(&self, call: impl Fn() -> Result<T, Errno>) -> Result<T, Errno> {
        let worker = rustix::thread::gettid();
        lock(&self.gate.blocking_calls.0).insert(worker, self.call);
        let result = loop {
            match call() {
                Err(Errno::INTR) if self.gate.is_abandoned(self.call) => break Err(RESTART),
                Err(Errno::INTR) => {}
                result => break result,
            }
        };
        lock(&self.gate.blocking_calls.0).remove(&worker);
        result
    }
}
