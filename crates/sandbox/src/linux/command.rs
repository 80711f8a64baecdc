//! The process that becomes the command. It is init's child, gives up what init had to keep, and
//! executes. Until then it runs only our code, in init's memory, while init sleeps.

use std::os::fd::{AsFd, BorrowedFd};

use ringfence_sys::signal::Mask;
use ringfence_sys::{process, seccomp};
use rustix::io::Errno;
use rustix::process::{Resource, Rlimit, Signal};
use rustix::thread::{CapabilitySet, CapabilitySets};

use crate::Part;
use crate::channel::{Channel, Failure, Message, Step};
use crate::command::Command;
use crate::linux::budget::Budget;
use crate::linux::filter;
use crate::linux::host::Needs;
use crate::linux::landlock::Layer;
use crate::linux::plan::{Duties, Plan, abi};

/// Keeps only `kept`, for good.
pub fn keep_capabilities(kept: CapabilitySet) -> Result<(), Failure> {
    let sets = CapabilitySets {
        effective: kept,
        permitted: kept,
        inheritable: CapabilitySet::empty(),
    };
    rustix::thread::set_capabilities(None, sets).step("drop capabilities")
}

pub struct Start {
    pub command: Command,
    /// What the launcher was started with, and changed.
    pub signal_mask: Mask,
    pub open_files: Rlimit,
}

impl Start {
    /// `layers` are the Landlock layers that init has not entered itself.
    pub fn main(
        &self,
        plan: &Plan,
        duties: Option<Duties>,
        budget: &Budget,
        layers: &[Layer],
        terminal: Option<BorrowedFd<'_>>,
        init: &Channel,
    ) -> ! {
        match self
            .prepare(budget, plan, terminal)
            .and_then(|()| seal(plan, duties, layers, init))
        {
            Ok(()) if self.command.is_dry_run() => process::exit(0),
            Ok(()) => init.notify(&Message::NotStarted(self.command.execute(self.signal_mask))),
            Err(failure) => init.notify(&Message::Failed(failure)),
        }
        process::exit(125)
    }

    fn prepare(
        &self,
        budget: &Budget,
        plan: &Plan,
        terminal: Option<BorrowedFd<'_>>,
    ) -> Result<(), Failure> {
        rustix::process::setpgid(None, None).step("start a process group")?;
        if let Some(terminal) = terminal {
            rustix::termios::tcsetpgrp(terminal, rustix::process::getpid())
                .step("take the terminal")?;
        }
        budget.enter(plan.view.is_some())?;
        rustix::process::set_parent_process_death_signal(Some(Signal::KILL))
            .step("tie the command to init")?;
        process::close_others_on_exec().step("close inherited descriptors")?;
        rustix::process::setrlimit(Resource::Nofile, self.open_files)
            .step("restore the limit on open files")
    }
}

fn seal(
    plan: &Plan,
    duties: Option<Duties>,
    layers: &[Layer],
    init: &Channel,
) -> Result<(), Failure> {
    if !plan.is_confined() {
        return Ok(());
    }
    keep_capabilities(CapabilitySet::empty())?;
    layers.iter().try_for_each(Layer::enforce)?;
    let program = filter::program(duties);
    if plan.gate.is_none() {
        return seccomp::install(&program).step("install the seccomp filter");
    }
    // Patience came with the same kernel as this ABI, so capping the ABI tests the path without it.
    let mut patient = plan.host.landlock_abi >= abi::REFER;
    let listener = seccomp::install_with_listener(&program, patient).or_else(|errno| {
        patient = false;
        if errno == Errno::INVAL {
            seccomp::install_with_listener(&program, false)
        } else {
            Err(errno)
        }
    });
    let listener = listener.needs(Part::Gate, "install a seccomp listener")?;
    let sent = init.send(&Message::Listening { patient }, Some(listener.as_fd()));
    // Init sleeps until we execute, which closes this. A `close` here could be a call for the gate.
    std::mem::forget(listener);
    sent.step("hand over the listener")
}
