//! Decides, on init's main thread, how many workers the gate has.
//!
//! One worker is fastest: the kernel wakes every thread that waits for a call, and hands the processor
//! straight to a lone one. So workers are added only when calls are kept waiting, and a worker that finds
//! another one receiving parks itself.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, Instant};

use ringfence_sys::signal;
use rustix::event::PollFlags;

use super::worker::{Workers, listener_state};
use super::{Gate, InitialState, lock};
use crate::linux::plan::Plan;
use crate::linux::shared_memory::Created;

/// How long a call can wait behind a slow one.
const BUSY_TICK: Duration = Duration::from_millis(2);
/// How long a signal for the caller can wait behind a call that blocks.
const BLOCKED_TICK: Duration = Duration::from_millis(20);
/// Each call that blocks, such as opening a FIFO, takes one.
const MAX_WORKERS: usize = 4096;
const STACK_BYTES: usize = 256 << 10;

/// What the gate is made from when the first call comes. Most short commands make none.
struct Unstarted<'a> {
    plan: &'a Plan,
    listener: OwnedFd,
    /// Whether the filter has `SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV`.
    wait_killable: bool,
    initial: InitialState,
    /// No process is left that could make a call. `poll` would then report the listener at once, every time.
    has_hung_up: bool,
}

pub struct Pool<'a> {
    unstarted: Option<Unstarted<'a>>,
    /// `None` until the first call.
    workers: Option<Arc<Workers>>,
    thread_count: usize,
    /// How many calls had been received at the last tick.
    last_received: u64,
    last_tick: Instant,
    timeout: Option<Duration>,
}

impl<'a> Pool<'a> {
    pub fn new(
        plan: &'a Plan,
        listener: OwnedFd,
        wait_killable: bool,
        initial: InitialState,
    ) -> Self {
        Self {
            unstarted: Some(Unstarted {
                plan,
                listener,
                wait_killable,
                initial,
                has_hung_up: false,
            }),
            workers: None,
            thread_count: 0,
            last_received: 0,
            last_tick: Instant::now(),
            timeout: None,
        }
    }

    /// Call [`Self::tick`] when this is readable.
    pub fn poll_fd(&self) -> Option<BorrowedFd<'_>> {
        match (&self.unstarted, &self.workers) {
            (Some(unstarted), _) if !unstarted.has_hung_up => Some(unstarted.listener.as_fd()),
            (_, Some(workers)) => Some(workers.wakeup.as_fd()),
            _ => None,
        }
    }

    /// Call [`Self::tick`] after this long at the latest.
    pub fn timeout(&self) -> Option<Duration> {
        self.timeout
    }

    /// Starts the gate, interrupts calls that nobody waits for any more, and adds a worker if calls are waiting.
    pub fn tick(&mut self) -> io::Result<()> {
        self.start_on_first_call()?;
        let Some(workers) = self.workers.clone() else {
            return Ok(());
        };
        let _ = rustix::io::read(&workers.wakeup, &mut [0; 8]);
        self.timeout = Some(BUSY_TICK);
        if self.last_tick.elapsed() < BUSY_TICK {
            return Ok(());
        }
        self.last_tick = Instant::now();
        let blocked = workers.gate.interrupt_abandoned_calls();

        let received = workers.received.load(SeqCst);
        let is_stalled = received == self.last_received;
        self.last_received = received;
        if workers.receiving.load(SeqCst) == 0 {
            // Every worker is busy.
            let running = self
                .thread_count
                .saturating_sub(lock(&workers.parked).len() + blocked);
            let is_call_waiting = || listener_state(&workers.gate.listener).contains(PollFlags::IN);
            if is_stalled || (is_call_waiting() && has_more_processors_than(running)) {
                // If the host refuses another thread, calls wait their turn.
                let _ = self.add_worker(&workers);
            }
        } else if is_stalled {
            // The gate is idle, so stop ticking. A call that came before the flag was set would not wake us.
            workers.wants_wakeup.store(true, SeqCst);
            if workers.received.load(SeqCst) == received {
                let is_any_busy = lock(&workers.parked).len() + 1 < self.thread_count;
                self.timeout = if is_any_busy {
                    Some(BLOCKED_TICK)
                } else {
                    None
                };
            }
        }
        Ok(())
    }

    fn start_on_first_call(&mut self) -> io::Result<()> {
        let Some(mut unstarted) = self.unstarted.take() else {
            return Ok(());
        };
        let state = listener_state(&unstarted.listener);
        if !state.contains(PollFlags::IN) {
            unstarted.has_hung_up |= state.contains(PollFlags::HUP);
            self.unstarted = Some(unstarted);
            return Ok(());
        }
        signal::allow_interrupts()?;
        let gate = Gate::new(unstarted.plan, unstarted.listener, unstarted.initial)?;
        let workers = Arc::new(Workers::new(gate, unstarted.wait_killable)?);
        self.timeout = Some(BUSY_TICK);
        self.last_tick = Instant::now();
        self.add_worker(&workers)?;
        self.workers = Some(workers);
        Ok(())
    }

    fn add_worker(&mut self, workers: &Arc<Workers>) -> io::Result<()> {
        if let Some(thread) = lock(&workers.parked).pop() {
            thread.unpark();
        } else if self.thread_count < MAX_WORKERS {
            let workers = workers.clone();
            std::thread::Builder::new()
                .stack_size(STACK_BYTES)
                .spawn(move || workers.work())?;
            self.thread_count += 1;
        }
        Ok(())
    }

    pub fn created(&self) -> Created {
        match &self.workers {
            Some(workers) => Created {
                paths: workers.gate.owned.names(),
                segments: workers.gate.ipc.segments(),
            },
            None => Created::default(),
        }
    }

    /// Removes what the command has left on the host. Call it once no process of the command is left.
    pub fn finish(self) {
        let Some(workers) = self.workers else { return };
        // This waits for a worker that is in the middle of a call, and keeps all from starting another.
        std::mem::forget(workers.gate.tree_lock.write());
        workers.gate.owned.clean_up();
        workers.gate.ipc.clean_up();
        workers.gate.report_unclosed_files();
    }
}

fn has_more_processors_than(count: usize) -> bool {
    rustix::thread::sched_getaffinity(None)
        .is_ok_and(|processors| count < processors.count() as usize)
}
