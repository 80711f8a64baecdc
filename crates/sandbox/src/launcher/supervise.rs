//! The launcher's loop while the command runs.

use std::os::fd::{AsFd, OwnedFd};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use ringfence_policy::Policy;
use ringfence_policy::denials::Record;
use ringfence_proxy::Approver;
use ringfence_sys::signal::{self, Signals};
use rustix::event::{PollFd, PollFlags, Timespec};
use rustix::process::Signal;

use super::lazy_proxy::LazyProxy;
use super::terminal::TerminalRelay;
use super::{ControlEvent, RunHooks, WATCHED};
use crate::channel::{Channel, Failure, Message, Step};
use crate::escapes::EscapeFilter;
use crate::listen::ListenerKind;
use crate::outcome::Outcome;

/// Answers a request of the gate's, on the socket that came with it.
type Serve<'a> = &'a dyn Fn(Message, OwnedFd, Option<&Approver>);

struct Supervisor<'a> {
    policy: &'a Policy,
    init: &'a Channel,
    serve: Serve<'a>,
    hooks: &'a RunHooks,
    approver: Option<Approver>,
    lazy_proxy: LazyProxy<'a>,
    /// The proxy takes its listeners all at once, so it cannot start before init has sent the last.
    has_all_listeners: bool,
    relay: Option<TerminalRelay>,
    /// False while a question has the terminal.
    may_relay: bool,
    asked_to_stop: bool,
    denials: Record,
}

/// What one `poll` found to be readable.
struct Events {
    init: bool,
    tty_lock: bool,
    control: bool,
    proxy_client: bool,
    /// For [`TerminalRelay::handle_events`].
    relay: Vec<PollFlags>,
}

/// Relays the terminal and signals, and serves init and the gate, until the command has ended.
pub fn supervise<'a>(
    policy: &'a Policy,
    init: &'a Channel,
    lazy_proxy: LazyProxy<'a>,
    hooks: &'a RunHooks,
    serve: Serve<'a>,
) -> Result<Outcome, Failure> {
    let signals = &Signals::new(&WATCHED).step("watch signals")?;
    let is_over = Arc::new(AtomicBool::new(false));
    let mut supervisor = Supervisor {
        policy,
        init,
        serve,
        hooks,
        approver: hooks
            .approver
            .as_ref()
            .map(|approver| until(&is_over, approver)),
        has_all_listeners: !lazy_proxy.listeners.is_empty(),
        lazy_proxy,
        relay: None,
        may_relay: true,
        asked_to_stop: false,
        denials: Record::keeping(hooks.on_denial.clone()),
    };
    if let Some(tty_lock) = &hooks.tty_lock {
        tty_lock.register_launcher();
    }
    let outcome = supervisor.run(signals);
    is_over.store(true, Ordering::SeqCst);
    if let Some(tty_lock) = &hooks.tty_lock {
        tty_lock.unregister_launcher();
    }
    let mut outcome = outcome?;
    if let Some(relay) = &mut supervisor.relay {
        relay.drain();
    }
    let (refused, omitted) = supervisor.lazy_proxy.finish();
    outcome.denials.extend(refused);
    outcome.denials_omitted += omitted;
    Ok(outcome)
}

/// Makes every open question see that nothing waits for it, once `is_over` is set.
fn until(is_over: &Arc<AtomicBool>, approver: &Approver) -> Approver {
    let is_over = is_over.clone();
    let approver = approver.clone();
    Arc::new(move |request, is_waiting| {
        approver(request, &|| !is_over.load(Ordering::SeqCst) && is_waiting())
    })
}

impl Supervisor<'_> {
    fn run(&mut self, signals: &Signals) -> Result<Outcome, Failure> {
        loop {
            let events = self.wait(signals)?;
            if let Some(relay) = &mut self.relay
                && self.may_relay
            {
                relay.handle_events(&events.relay);
            }
            if let Some(tty_lock) = &self.hooks.tty_lock
                && events.tty_lock
            {
                self.may_relay = tty_lock.hand_over(self.relay.as_mut());
            }
            if events.control {
                self.handle_control()?;
            }
            if events.proxy_client {
                self.start_proxy()?;
            }
            while let Some(signal) = signals.pending() {
                self.forward_signal(signal);
            }
            if events.init
                && let Some(outcome) = self.receive_from_init()?
            {
                return Ok(outcome);
            }
        }
    }

    fn wait(&self, signals: &Signals) -> Result<Events, Failure> {
        let mut fds = vec![
            PollFd::new(self.init, PollFlags::IN),
            PollFd::new(signals, PollFlags::IN),
        ];
        let tty_lock_start = fds.len();
        if let Some(tty_lock) = &self.hooks.tty_lock {
            fds.push(PollFd::from_borrowed_fd(tty_lock.wake_fd(), PollFlags::IN));
        }
        let control_start = fds.len();
        if let Some(control) = &self.hooks.control {
            fds.push(PollFd::new(control, PollFlags::IN));
        }
        let listeners_start = fds.len();
        if self.has_all_listeners {
            for listener in &self.lazy_proxy.listeners {
                fds.push(PollFd::new(listener, PollFlags::IN));
            }
        }
        let relay_start = fds.len();
        let mut timeout = None;
        if let Some(relay) = &self.relay
            && self.may_relay
        {
            fds.extend(relay.poll_fds());
            timeout = relay
                .poll_timeout()
                .and_then(|wait| Timespec::try_from(wait).ok());
        }
        rustix::io::retry_on_intr(|| ringfence_sys::poll(&mut fds, timeout.as_ref()))
            .step("wait for the command")?;
        let any_ready = |fds: &[PollFd<'_>]| fds.iter().any(|fd| !fd.revents().is_empty());
        Ok(Events {
            init: any_ready(&fds[..1]),
            tty_lock: any_ready(&fds[tty_lock_start..control_start]),
            control: any_ready(&fds[control_start..listeners_start]),
            proxy_client: any_ready(&fds[listeners_start..relay_start]),
            relay: fds[relay_start..].iter().map(PollFd::revents).collect(),
        })
    }

    fn handle_control(&mut self) -> Result<(), Failure> {
        let event = match &self.hooks.on_control {
            Some(on_control) => on_control(),
            None => ControlEvent::End,
        };
        match event {
            ControlEvent::End => return Err("its owner has gone").step("keep the sandbox"),
            ControlEvent::Continue => {}
            ControlEvent::Interrupt => self.forward_signal(Signal::INT),
            ControlEvent::Escape => {
                if let Some(relay) = &mut self.relay {
                    relay.press_escape();
                }
            }
        }
        Ok(())
    }

    fn start_proxy(&mut self) -> Result<(), Failure> {
        let denials = match &self.hooks.denials {
            Some(sink) => Record::forwarding(sink.clone()),
            None => Record::keeping(self.hooks.on_denial.clone()),
        };
        self.lazy_proxy.start(self.approver.clone(), denials)
    }

    fn forward_signal(&mut self, signal: Signal) {
        self.asked_to_stop |= signal == Signal::TSTP;
        if signal != Signal::WINCH {
            self.init.notify(&Message::Signal(signal.as_raw()));
        } else if let Some(relay) = &self.relay {
            relay.resize();
        }
    }

    /// Handles one message. Returns the outcome if it was the last.
    fn receive_from_init(&mut self) -> Result<Option<Outcome>, Failure> {
        match self.init.receive().step("read from the sandbox")? {
            Some((Message::Terminal, Some(master))) => {
                let escapes = EscapeFilter::new(self.policy);
                self.relay =
                    Some(TerminalRelay::new(master.as_fd(), escapes).step("relay the terminal")?)
            }
            Some((Message::ProxyListener(kind), Some(socket))) => {
                self.has_all_listeners = matches!(kind, ListenerKind::Dns);
                self.lazy_proxy.listeners.push(kind.with(socket));
            }
            Some((Message::Stopped, _)) => {
                if !self.may_relay {
                    // To stop now would leave the terminal in the question's mode.
                    self.init.notify(&Message::Signal(Signal::CONT.as_raw()));
                } else if self.relay.is_some() || self.asked_to_stop {
                    self.stop();
                }
            }
            Some((
                request @ (Message::Ask(_) | Message::HostPorts | Message::Process(..)),
                reply,
            )) => {
                if let Some(reply) = reply {
                    (self.serve)(request, reply, self.approver.as_ref());
                }
            }
            Some((Message::Denied(denial), _closed_once_logged)) => self.denials.add(denial),
            Some((
                Message::Finished {
                    end,
                    limits_reached,
                },
                _,
            )) => {
                let (denials, denials_omitted) = self.denials.take();
                return Ok(Some(Outcome {
                    end,
                    limits_reached,
                    denials,
                    denials_omitted,
                }));
            }
            Some((Message::Failed(failure), _)) => return Err(failure),
            _ => {
                return Err("the sandbox's init was killed, so the command was ended")
                    .step("go on");
            }
        }
        Ok(None)
    }

    /// The command has stopped, so the shell must see us stop too.
    fn stop(&mut self) {
        self.asked_to_stop = false;
        if self.relay.as_mut().is_some_and(TerminalRelay::suspend) {
            // The user pressed Ctrl-Z, which is meant for the whole job that we are part of.
            let _ = rustix::process::kill_current_process_group(Signal::TSTP);
        }
        signal::raise_default(Signal::TSTP);
        if let Some(relay) = &mut self.relay {
            relay.resume();
        }
        self.init.notify(&Message::Signal(Signal::CONT.as_raw()));
    }
}
