//! The process that becomes the command. It is init's child, gives up the rights that init had to keep, and
//! executes. It is started with `CLONE_VM | CLONE_VFORK`, so until then it runs in init's memory while init sleeps.

use std::os::fd::{AsFd, BorrowedFd};

use ringfence_sys::signal::Mask;
use ringfence_sys::{process, seccomp};
use rustix::io::Errno;
use rustix::process::{Resource, Rlimit, Signal};
use rustix::thread::{CapabilitySet, CapabilitySets};

use crate::Part;
use crate::channel::{Channel, Failure, Message, Step};
use crate::command::Command;
use crate::linux::filter;
use crate::linux::host::StepRequiring;
use crate::linux::landlock::Layer;
use crate::linux::limiter::Limiter;
use crate::linux::plan::{GateConfig, Plan, abi};

/// Drops every capability of the calling thread except `kept`. They cannot be regained.
pub fn keep_capabilities(kept: CapabilitySet) -> Result<(), Failure> {
    let sets = CapabilitySets {
        effective: kept,
        permitted: kept,
        inheritable: CapabilitySet::empty(),
    };
    rustix::thread::set_capabilities(None, sets).step("drop capabilities")
}

pub struct CommandStart {
    pub command: Command,
    /// The signal mask that the launcher was started with, which the command gets back.
    pub signal_mask: Mask,
    /// The limit on open files before init raised it.
    pub open_files: Rlimit,
}

impl CommandStart {
    /// `layers` are the Landlock layers that init has not entered itself.
    pub fn main(
        &self,
        plan: &Plan,
        gate: Option<GateConfig>,
        limiter: &Limiter,
        layers: &[Layer],
        terminal: Option<BorrowedFd<'_>>,
        init: &Channel,
    ) -> ! {
        let ready = self
            .prepare(limiter, plan, terminal)
            .and_then(|()| confine(plan, gate, layers, init));
        match ready {
            Ok(()) if self.command.is_dry_run() => process::exit(0),
            Ok(()) => init.notify(&Message::NotStarted(self.command.execute(self.signal_mask))),
            Err(failure) => init.notify(&Message::Failed(failure)),
        }
        process::exit(125)
    }

    fn prepare(
        &self,
        limiter: &Limiter,
        plan: &Plan,
        terminal: Option<BorrowedFd<'_>>,
    ) -> Result<(), Failure> {
        rustix::process::setpgid(None, None).step("start a process group")?;
        if let Some(terminal) = terminal {
            rustix::termios::tcsetpgrp(terminal, rustix::process::getpid())
                .step("take the terminal")?;
        }
        limiter.enter(&plan.isolation)?;
        rustix::process::set_parent_process_death_signal(Some(Signal::KILL))
            .step("tie the command to init")?;
        process::close_others_on_exec().step("close inherited descriptors")?;
        rustix::process::setrlimit(Resource::Nofile, self.open_files)
            .step("restore the limit on open files")
    }
}

/// Drops the last capability, enters the remaining Landlock layers, and installs the seccomp filter.
fn confine(
    plan: &Plan,
    gate: Option<GateConfig>,
    layers: &[Layer],
    init: &Channel,
) -> Result<(), Failure> {
    if !plan.is_confined() {
        return Ok(());
    }
    keep_capabilities(CapabilitySet::empty())?;
    for layer in layers {
        layer.enforce()?;
    }
    let program = filter::program(gate);
    if gate.is_none() {
        return seccomp::install(&program).step("install the seccomp filter");
    }

    // `SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV` needs Linux 5.19, as Landlock's ABI 2 does. Going by the ABI lets
    // the tests that cap it cover the older kernels' path.
    let mut wait_killable = plan.host.landlock_abi >= abi::REFER;
    let mut installed = seccomp::install_with_listener(&program, wait_killable);
    if let Err(Errno::INVAL) = installed {
        wait_killable = false;
        installed = seccomp::install_with_listener(&program, wait_killable);
    }
    let listener = installed.step_requiring(Part::Gate, "install a seccomp listener")?;
    let sent = init.send(
        &Message::Listening { wait_killable },
        Some(listener.as_fd()),
    );
    // The filter may send a `close` to the gate, which cannot answer while init sleeps. `exec` closes it instead.
    std::mem::forget(listener);
    sent.step("hand over the listener")
}
