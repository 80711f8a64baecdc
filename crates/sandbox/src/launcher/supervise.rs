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

use super::terminal::Relay;
use super::traffic::Traffic;
use super::{ControlEvent, RunHooks, WATCHED};
use crate::channel::{Channel, Failure, Message, Step};
use crate::escapes::EscapeFilter;
use crate::listen::Door;
use crate::outcome::Outcome;

/// Answers a request of the gate's, on the socket that came with it.
type Serve<'a> = &'a dyn Fn(Message, OwnedFd, Option<&Approver>);

struct Supervisor<'a> {
    policy: &'a Policy,
    init: &'a Channel,
    serve: Serve<'a>,
    hooks: &'a RunHooks,
    approver: Option<Approver>,
    traffic: Traffic<'a>,
    has_all_entrances: bool,
    relay: Option<Relay>,
    /// False while a question has the terminal.
    may_relay: bool,
    asked_to_stop: bool,
    denials: Record,
}

pub fn supervise<'a>(
    policy: &'a Policy,
    init: &'a Channel,
    traffic: Traffic<'a>,
    hooks: &'a RunHooks,
    serve: Serve<'a>,
) -> Result<Outcome, Failure> {
    let signals = &Signals::new(&WATCHED).step("watch signals")?;
    let over = Arc::new(AtomicBool::new(false));
    let mut supervisor = Supervisor {
        policy,
        init,
        serve,
        hooks,
        approver: hooks
            .approver
            .as_ref()
            .map(|approver| until(&over, approver)),
        has_all_entrances: !traffic.entrances.is_empty(),
        traffic,
        relay: None,
        may_relay: true,
        asked_to_stop: false,
        denials: Record::keeping(hooks.on_denial.clone()),
    };
    hooks.floor.iter().for_each(|floor| floor.attend());
    let outcome = supervisor.run(signals);
    over.store(true, Ordering::SeqCst);
    hooks.floor.iter().for_each(|floor| floor.leave());
    let mut outcome = outcome?;
    supervisor.relay.iter_mut().for_each(Relay::drain);
    let (refused, omitted) = supervisor.traffic.finish();
    outcome.denials.extend(refused);
    outcome.denials_omitted += omitted;
    Ok(outcome)
}

/// Makes every open question see that nothing waits for it, once `over` is set.
fn until(over: &Arc<AtomicBool>, approver: &Approver) -> Approver {
    let (over, approver) = (over.clone(), approver.clone());
    Arc::new(move |need, is_waiting| {
        approver(need, &|| !over.load(Ordering::SeqCst) && is_waiting())
    })
}

impl Supervisor<'_> {
    fn run(&mut self, signals: &Signals) -> Result<Outcome, Failure> {
        let RunHooks {
            floor,
            lifeline,
            cue,
            denials,
            on_denial,
            ..
        } = self.hooks;
        loop {
            let entrances = self
                .traffic
                .entrances
                .iter()
                .filter(|_| self.has_all_entrances)
                .map(AsFd::as_fd);
            let mut sources = vec![self.init.as_fd(), signals.as_fd()];
            sources.extend(floor.iter().map(|floor| floor.bell()));
            let first_of_lifeline = sources.len();
            sources.extend(lifeline.iter().map(AsFd::as_fd));
            let first_of_entrances = sources.len();
            sources.extend(entrances);
            let first_of_relay = sources.len();
            let relay = self.relay.as_ref().filter(|_| self.may_relay);
            let fds = sources
                .into_iter()
                .map(|fd| PollFd::from_borrowed_fd(fd, PollFlags::IN));
            let mut fds: Vec<_> = fds
                .chain(relay.into_iter().flat_map(Relay::interests))
                .collect();
            let timeout = relay
                .and_then(Relay::patience)
                .and_then(|wait| Timespec::try_from(wait).ok());
            rustix::io::retry_on_intr(|| ringfence_sys::poll(&mut fds, timeout.as_ref()))
                .step("wait for the command")?;
            let ready: Vec<PollFlags> = fds.iter().map(PollFd::revents).collect();
            let any = |range: std::ops::Range<usize>| {
                ready[range].iter().any(|events| !events.is_empty())
            };

            if let Some(relay) = self.relay.as_mut().filter(|_| self.may_relay) {
                relay.carry(&ready[first_of_relay..]);
            }
            if let Some(floor) = floor.as_ref().filter(|_| any(2..first_of_lifeline)) {
                self.may_relay = floor.tend(self.relay.as_mut());
            }
            if any(first_of_lifeline..first_of_entrances) {
                match cue.as_ref().map_or(ControlEvent::End, |cue| cue()) {
                    ControlEvent::End => return Err("its owner has gone").step("keep the sandbox"),
                    ControlEvent::GoOn => {}
                    ControlEvent::Interrupt => self.pass_on(Signal::INT),
                    ControlEvent::Escape => self.relay.iter_mut().for_each(Relay::press_escape),
                }
            }
            if any(first_of_entrances..first_of_relay) {
                let record = match denials {
                    Some(sink) => Record::forwarding(sink.clone()),
                    None => Record::keeping(on_denial.clone()),
                };
                self.traffic.start(self.approver.clone(), record)?;
            }
            std::iter::from_fn(|| signals.pending()).for_each(|signal| self.pass_on(signal));
            if any(0..1)
                && let Some(outcome) =
                    self.hear(self.init.receive().step("read from the sandbox")?)?
            {
                return Ok(outcome);
            }
        }
    }

    fn pass_on(&mut self, signal: Signal) {
        self.asked_to_stop |= signal == Signal::TSTP;
        match signal {
            Signal::WINCH => self.relay.iter().for_each(Relay::resize),
            _ => self.init.notify(&Message::Signal(signal.as_raw())),
        }
    }

    fn hear(
        &mut self,
        message: Option<(Message, Option<OwnedFd>)>,
    ) -> Result<Option<Outcome>, Failure> {
        match message {
            Some((Message::Terminal, Some(master))) => {
                let escapes = EscapeFilter::new(self.policy);
                self.relay = Some(Relay::new(master.as_fd(), escapes).step("relay the terminal")?)
            }
            Some((Message::ProxyListener(door), Some(socket))) => {
                self.has_all_entrances = matches!(door, Door::Names);
                self.traffic.entrances.push(door.with(socket));
            }
            Some((Message::Stopped, _)) if !self.may_relay => {
                self.init.notify(&Message::Signal(Signal::CONT.as_raw()))
            }
            Some((Message::Stopped, _)) if self.relay.is_some() || self.asked_to_stop => {
                self.stop()
            }
            Some((Message::Stopped, _)) => {}
            Some((
                request @ (Message::Ask(_) | Message::HostPorts | Message::Process(..)),
                gate,
            )) => gate
                .into_iter()
                .zip([request])
                .for_each(|(gate, request)| (self.serve)(request, gate, self.approver.as_ref())),
            Some((Message::Denied(denial), _closed_afterwards)) => self.denials.merge(denial),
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
        if self.relay.as_mut().is_some_and(Relay::suspend) {
            // The user pressed Ctrl-Z, which is meant for the whole job that we are part of.
            let _ = rustix::process::kill_current_process_group(Signal::TSTP);
        }
        signal::raise_default(Signal::TSTP);
        self.relay.iter_mut().for_each(Relay::resume);
        self.init.notify(&Message::Signal(Signal::CONT.as_raw()));
    }
}
