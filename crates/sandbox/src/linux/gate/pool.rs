//! The gate's threads.
//!
//! One worker is fastest: the kernel wakes every thread that waits for a call, and hands the processor
//! straight to a lone one. So init's main thread adds workers only when calls are kept waiting, and
//! a worker that finds another one waiting goes back to sleep.

use std::collections::{HashMap, HashSet};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::PathBuf;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};
use std::sync::{Arc, Mutex};
use std::thread::Thread;
use std::time::{Duration, Instant};

use ringfence_sys::seccomp::{Call, Giving};
use ringfence_sys::signal;
use rustix::event::{EventfdFlags, PollFd, PollFlags, Timespec};
use rustix::io::Errno;
use rustix::process::Pid;

use super::caller::{Callers, Status};
use super::calls::Op;
use super::{Gate, Inheritance, Reply, Request, Result, Stop, lock};
use crate::linux::plan::Plan;

/// How long a call can wait behind a slow one.
const BUSY_TICK: Duration = Duration::from_millis(2);
/// How long a signal can wait behind a call that blocks.
const BLOCKED_TICK: Duration = Duration::from_millis(20);
/// Each call that blocks, such as opening a FIFO, takes one.
const MAX_WORKERS: usize = 4096;
const STACK_BYTES: usize = 256 << 10;
/// `ERESTARTSYS`: once the signal is handled, the kernel restarts the call or reports `EINTR`.
const RESTART: Errno = Errno::from_raw_os_error(512);

/// The workers that are in a call that can block.
#[derive(Default)]
pub struct Waits(Mutex<HashMap<Pid, Call>>);

impl Gate {
    fn has_lost_interest(&self, call: Call) -> bool {
        !self.listener.is_waiting(call.id)
            || Status::of(call.thread).is_ok_and(|status| status.interrupted)
    }
}

impl Request<'_> {
    /// Makes a call that can block, and gives it up when the caller would have been interrupted.
    pub(super) fn patiently<T>(&self, call: impl Fn() -> Result<T, Errno>) -> Result<T, Errno> {
        let worker = rustix::thread::gettid();
        lock(&self.gate.waits.0).insert(worker, self.call);
        let result = loop {
            match call() {
                Err(Errno::INTR) if self.gate.has_lost_interest(self.call) => break Err(RESTART),
                Err(Errno::INTR) => {}
                result => break result,
            }
        };
        lock(&self.gate.waits.0).remove(&worker);
        result
    }
}

/// The answer to a call that was done, but whose caller had been interrupted and will ask again.
type Undelivered = Option<(Op, Reply)>;

struct Crew {
    gate: Gate,
    /// `None` if the kernel keeps a caller waiting until it has its answer.
    undelivered: Option<Mutex<HashMap<Pid, Arc<Mutex<Undelivered>>>>>,
    receiving: AtomicUsize,
    received: AtomicU64,
    sleepers: Mutex<Vec<Thread>>,
    /// Set while the main thread does not tick; the next call then rings `bell`.
    unattended: AtomicBool,
    bell: OwnedFd,
}

pub struct Pool<'a> {
    /// Until the first call: most short commands make none.
    unstarted: Option<(&'a Plan, OwnedFd, bool, Inheritance)>,
    /// The listener then stays readable for as long as the command takes to exit.
    is_deserted: bool,
    crew: Option<Arc<Crew>>,
    workers: usize,
    last_received: u64,
    last_tick: Instant,
    patience: Option<Duration>,
}

/// `IN` if a call waits, and `HUP` if no process is left that could make one.
fn state_of(listener: impl AsFd) -> PollFlags {
    let mut fds = [PollFd::new(&listener, PollFlags::IN)];
    rustix::event::poll(&mut fds, Some(&Timespec::default()))
        .map_or(PollFlags::empty(), |_| fds[0].revents())
}

impl<'a> Pool<'a> {
    pub fn new(plan: &'a Plan, listener: OwnedFd, patient: bool, inherited: Inheritance) -> Self {
        let unstarted = Some((plan, listener, patient, inherited));
        Self {
            unstarted,
            is_deserted: false,
            crew: None,
            workers: 0,
            last_received: 0,
            last_tick: Instant::now(),
            patience: None,
        }
    }

    /// Call [`Self::tend`] when this is readable, or [`Self::patience`] has run out.
    pub fn alarm(&self) -> Option<BorrowedFd<'_>> {
        let listener = self
            .unstarted
            .as_ref()
            .filter(|_| !self.is_deserted)
            .map(|(_, listener, ..)| listener.as_fd());
        listener.or(self.crew.as_ref().map(|crew| crew.bell.as_fd()))
    }

    pub fn patience(&self) -> Option<Duration> {
        self.patience
    }

    pub fn tend(&mut self) -> std::io::Result<()> {
        let state = self
            .unstarted
            .as_ref()
            .map_or(PollFlags::empty(), |(_, listener, ..)| state_of(listener));
        self.is_deserted |= state.contains(PollFlags::HUP);
        if let Some((plan, listener, patient, inherited)) =
            self.unstarted.take_if(|_| state.contains(PollFlags::IN))
        {
            signal::allow_interrupts()?;
            let crew = Arc::new(Crew {
                gate: Gate::new(plan, listener, inherited)?,
                undelivered: (!patient).then(Mutex::default),
                receiving: AtomicUsize::new(0),
                received: AtomicU64::new(0),
                sleepers: Mutex::default(),
                unattended: AtomicBool::new(false),
                bell: rustix::event::eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?,
            });
            (self.patience, self.last_tick) = (Some(BUSY_TICK), Instant::now());
            self.add_worker(&crew)?;
            self.crew = Some(crew);
        }
        let Some(crew) = self.crew.clone() else {
            return Ok(());
        };
        let _ = rustix::io::read(&crew.bell, &mut [0; 8]);
        self.patience = Some(BUSY_TICK);
        if self.last_tick.elapsed() < BUSY_TICK {
            return Ok(());
        }
        self.last_tick = Instant::now();
        let waits = lock(&crew.gate.waits.0);
        for (&worker, _) in waits
            .iter()
            .filter(|&(_, &call)| crew.gate.has_lost_interest(call))
        {
            let _ = signal::interrupt(worker);
        }
        let blocked = waits.len();
        drop(waits);

        let received = crew.received.load(SeqCst);
        let stalled = std::mem::replace(&mut self.last_received, received) == received;
        if crew.receiving.load(SeqCst) == 0 {
            let working = self
                .workers
                .saturating_sub(lock(&crew.sleepers).len() + blocked);
            let has_room = || {
                rustix::thread::sched_getaffinity(None)
                    .is_ok_and(|processors| working < processors.count() as usize)
            };
            if stalled || (state_of(&crew.gate.listener).contains(PollFlags::IN) && has_room()) {
                // If the host has no thread to spare, calls just wait their turn.
                let _ = self.add_worker(&crew);
            }
        } else if stalled {
            crew.unattended.store(true, SeqCst);
            if crew.received.load(SeqCst) == received {
                self.patience =
                    (lock(&crew.sleepers).len() + 1 < self.workers).then_some(BLOCKED_TICK);
            }
        }
        Ok(())
    }

    fn add_worker(&mut self, crew: &Arc<Crew>) -> std::io::Result<()> {
        if let Some(sleeper) = lock(&crew.sleepers).pop() {
            sleeper.unpark();
        } else if self.workers < MAX_WORKERS {
            let crew = crew.clone();
            std::thread::Builder::new()
                .stack_size(STACK_BYTES)
                .spawn(move || crew.work())?;
            self.workers += 1;
        }
        Ok(())
    }

    /// Without namespaces: the command's entries in the temporary directories, and its shared memory segments.
    pub fn made(&self) -> (Vec<PathBuf>, HashSet<i32>) {
        self.crew
            .as_ref()
            .map(|crew| (crew.gate.owned.names(), crew.gate.ipc.segments()))
            .unwrap_or_default()
    }

    /// Call it once no process of the command is left.
    pub fn finish(self) {
        let Some(crew) = self.crew else { return };
        // A worker may be in the middle of a call; none may start another.
        std::mem::forget(crew.gate.tree.write());
        crew.gate.owned.clean_up();
        crew.gate.ipc.clean_up();
        crew.gate.report_unfinished();
    }
}

impl Crew {
    /// Workers never exit, so the id of one can never come to mean a process of the command.
    fn work(&self) -> ! {
        let callers = Callers::default();
        loop {
            if self.receiving.fetch_add(1, SeqCst) > 0 {
                self.receiving.fetch_sub(1, SeqCst);
                self.sleep();
                continue;
            }
            let call = self.gate.listener.receive();
            self.receiving.fetch_sub(1, SeqCst);
            self.received.fetch_add(1, SeqCst);
            if self.unattended.swap(false, SeqCst) {
                let _ = rustix::io::write(&self.bell, &1_u64.to_ne_bytes());
            }
            match call {
                Ok(call) => self.serve(&Request::new(&self.gate, call, &callers)),
                // With no caller left, the kernel fails at once rather than wait.
                Err(_) if state_of(&self.gate.listener).contains(PollFlags::HUP) => self.sleep(),
                Err(_) => {}
            }
        }
    }

    fn sleep(&self) {
        let us = std::thread::current();
        lock(&self.sleepers).push(us.clone());
        while lock(&self.sleepers)
            .iter()
            .any(|sleeper| sleeper.id() == us.id())
        {
            std::thread::park();
        }
    }

    fn serve(&self, request: &Request<'_>) {
        let (call, listener) = (request.call, &self.gate.listener);
        let fail = |stop| {
            _ = listener.answer(
                call.id,
                Err(if let Stop::Fail(errno) = stop {
                    errno
                } else {
                    Errno::AGAIN
                }),
            )
        };
        let op = match request.decode() {
            Ok(op) => op,
            Err(errno) => return fail(errno.into()),
        };
        let Some(undelivered) = &self.undelivered else {
            return request
                .serve(&op)
                .map_or_else(fail, |reply| drop(self.deliver(call, reply)));
        };
        // The repeat of an interrupted call must wait for the first attempt, and then take its answer.
        let slot = lock(undelivered).entry(call.thread).or_default().clone();
        let mut earlier = lock(&slot);
        if !listener.is_waiting(call.id) {
            // Its repeat has overtaken it.
            return;
        }
        match earlier
            .take()
            .filter(|(earlier, _)| *earlier == op)
            .map_or_else(|| request.serve(&op), |(_, reply)| Ok(reply))
        {
            Ok(reply) => *earlier = self.deliver(call, reply).map(|reply| (op, reply)),
            Err(stop) => fail(stop),
        }
        let mut slots = lock(undelivered);
        if earlier.is_none() && Arc::strong_count(&slot) == 2 {
            slots.remove(&call.thread);
        }
    }

    /// Returns the reply if it had an effect that the caller did not get to hear of.
    fn deliver(&self, call: Call, reply: Reply) -> Option<Reply> {
        let listener = &self.gate.listener;
        let (fd, close_on_exec, executable) = match reply {
            Reply::Continue => {
                let _ = listener.let_through(call.id);
                return None;
            }
            Reply::Value(value) => return listener.answer(call.id, Ok(value)).err().map(|_| reply),
            Reply::Descriptor {
                fd,
                close_on_exec,
                executable,
            } => (fd, close_on_exec, executable),
        };
        // One step is faster, but leaves our copy open for a moment after the caller has resumed. If it
        // executed the file by then it would get `ETXTBSY`.

        let handover = self.gate.handover.read();
        let give = |as_answer| {
            listener.give(
                call.id,
                fd.as_fd(),
                Giving {
                    close_on_exec,
                    number: None,
                    as_answer,
                },
            )
        };
        let (given, as_answer) = match give(!executable) {
            // Linux 5.13 knows only the two steps.
            Err(Errno::INVAL) => (give(false), false),
            given => (given, !executable),
        };
        match given {
            Ok(number) => {
                drop((fd, handover));
                let number = i64::from(number);
                (!as_answer && listener.answer(call.id, Ok(number)).is_err())
                    .then_some(Reply::Value(number))
            }
            Err(Errno::NOENT | Errno::SRCH) => Some(Reply::Descriptor {
                fd,
                close_on_exec,
                executable,
            }),
            Err(errno) => {
                let _ = listener.answer(call.id, Err(errno));
                None
            }
        }
    }
}
