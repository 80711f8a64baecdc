//! The launcher's loop while the command runs.

use std::os::fd::AsFd;

use ringfence_sys::signal::{self, Signals};
use rustix::event::{PollFd, PollFlags, Timespec};
use rustix::process::Signal;

use super::terminal::Relay;
use super::traffic::Traffic;
use crate::channel::{Channel, Failure, Message, Step};
use crate::listen::Door;
use crate::outcome::Outcome;

pub fn supervise(channel: &Channel, signals: &Signals, mut traffic: Traffic<'_>) -> Result<Outcome, Failure> {
    let mut relay: Option<Relay> = None;
    let mut denials = Vec::new();
    let mut asked_to_stop = false;
    let mut has_all_entrances = !traffic.entrances.is_empty();
    loop {
        let mut fds = vec![PollFd::new(channel, PollFlags::IN), PollFd::new(signals, PollFlags::IN)];
        fds.extend(
            traffic
                .entrances
                .iter()
                .filter(|_| has_all_entrances)
                .map(|entrance| PollFd::new(entrance, PollFlags::IN)),
        );
        let first_of_relay = fds.len();
        fds.extend(relay.iter().flat_map(Relay::interests));
        let timeout = relay.as_ref().and_then(Relay::patience).and_then(|wait| Timespec::try_from(wait).ok());
        rustix::io::retry_on_intr(|| rustix::event::poll(&mut fds, timeout.as_ref()))
            .step("wait for the command")?;
        let ready: Vec<PollFlags> = fds.iter().map(PollFd::revents).collect();
        if let Some(relay) = &mut relay {
            relay.carry(&ready[first_of_relay..]);
        }
        if ready[2..first_of_relay].iter().any(|events| !events.is_empty()) {
            traffic.start()?;
        }
        while let Some(signal) = signals.pending() {
            asked_to_stop |= signal == Signal::TSTP;
            match &relay {
                Some(relay) if signal == Signal::WINCH => relay.resize(),
                _ if signal == Signal::WINCH => {}
                _ => channel.tell(&Message::Signal(signal.as_raw())),
            }
        }
        if ready[0].is_empty() {
            continue;
        }
        match channel.receive().step("read from the sandbox")? {
            Some((Message::Terminal, Some(master))) => {
                relay = Some(Relay::new(master.as_fd()).step("relay the terminal")?)
            }
            Some((Message::Entrance(door), Some(socket))) => {
                has_all_entrances = matches!(door, Door::Names);
                traffic.entrances.push(door.with(socket));
            }
            Some((Message::Stopped, _)) if relay.is_some() || asked_to_stop => {
                asked_to_stop = false;
                if relay.as_mut().is_some_and(Relay::suspend) {
                    // The user pressed Ctrl-Z, which is meant for the whole job that we are part of.
                    let _ = rustix::process::kill_current_process_group(Signal::TSTP);
                }
                signal::suffer(Signal::TSTP);
                relay.iter_mut().for_each(Relay::resume);
                channel.tell(&Message::Signal(Signal::CONT.as_raw()));
            }
            Some((Message::Stopped, _)) => {}
            Some((Message::Denied(denial), _)) => denials.push(denial),
            Some((Message::Finished { end, limits_reached, denials_omitted }, _)) => {
                relay.iter_mut().for_each(Relay::drain);
                let (refused, more_omitted) = traffic.finish();
                denials.extend(refused);
                return Ok(Outcome {
                    end,
                    limits_reached,
                    denials,
                    denials_omitted: denials_omitted + more_omitted,
                });
            }
            Some((Message::Failed(failure), _)) => return Err(failure),
            _ => return Err("the sandbox's init was killed, so the command was ended").step("go on"),
        }
    }
}
