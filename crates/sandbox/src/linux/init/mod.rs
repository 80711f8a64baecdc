//! The sandbox's first process. It builds the sandbox, drops to the rights of the policy, starts the
//! command, hosts the gate, and ends every process before it reports. It distrusts the command,
//! which can neither signal nor inspect it.

mod entrances;
mod namespaces;
mod publish;
mod streams;
mod view;
mod watch;

use std::net::TcpListener;
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use ringfence_base::text::escaped;
use ringfence_policy::denials::Sink;
use ringfence_sys::process::{exit, spawn};
use rustix::process::{DumpableBehavior, Pid, Signal};
use rustix::thread::CapabilitySet;

pub use self::entrances::{PROXY_PORT, VOUCHED_PORT};
pub use self::namespaces::Identity;
use self::streams::Streams;
use self::watch::Watch;
use crate::channel::{Channel, Failure, Message, Step};
use crate::denials::send_denials;
use crate::linux::budget::Budget;
use crate::linux::command::{Start, keep_capabilities};
use crate::linux::gate::{Diversion, Inheritance, Outside};
use crate::linux::landlock::Layer;
use crate::linux::pid_range::PidRange;
use crate::linux::plan::{Duties, Plan};

pub struct Launch<'a> {
    pub plan: &'a Plan,
    pub budget: &'a Budget,
    pub start: &'a Start,
    pub identity: Identity,
    pub scratch: Option<&'a Path>,
    /// An empty directory beside the package caches.
    pub spare: Option<&'a Path>,
    /// Set if there is a proxy.
    pub diversion: Option<Diversion>,
    /// To be written for the command.
    pub files: &'a [(PathBuf, Vec<u8>)],
    /// The host's side of each published port.
    pub published: &'a [TcpListener],
    /// `None` if nothing is to be confined.
    pub policy_layer: Option<&'a Layer>,
    pub denials: Option<&'a Sink>,
}

pub fn main(launch: &Launch<'_>, launcher: &Channel) -> ! {
    let result = run(launch, launcher);
    launch
        .scratch
        .into_iter()
        .for_each(crate::launcher::remove_tree);
    launcher.notify(&result.unwrap_or_else(Message::Failed));
    exit(0)
}

fn run(launch: &Launch<'_>, launcher: &Channel) -> Result<Message, Failure> {
    let &Launch {
        plan,
        budget,
        start,
        ..
    } = launch;
    // First, since it takes longest.
    let others = plan
        .view
        .as_ref()
        .map(namespaces::Others::start)
        .transpose()?;
    // The user's terminal stops being the controlling one here, for everything inside.
    rustix::process::setsid().step("start a session")?;
    ringfence_sys::process::allow_most_open_files().step("raise the limit on open files")?;

    let (pids, _reservation) = if plan.view.is_some() {
        PidRange::choose()
    } else {
        Default::default()
    };
    let duties = plan.gate.map(|duties| Duties { pids, ..duties });

    let mut streams = Streams::default();
    if let Some(view) = &plan.view {
        namespaces::setup_mounts(view, launch, &mut streams)?;
    } else {
        rustix::process::set_child_subreaper(Some(Pid::INIT)).step("become a subreaper")?;
    }
    for (path, text) in launch.files {
        std::fs::write(path, text).step_with(|| format!("write {}", escaped(path)))?;
    }
    let mut layers = launch
        .policy_layer
        .map(|layer| layer.complete(plan))
        .transpose()?;
    others.map(namespaces::Others::enter).transpose()?;
    if let Some(filter) = plan.policy.filter.as_ref().filter(|_| plan.view.is_some()) {
        entrances::open(filter, plan.gate.is_some(), launcher)?;
    }
    let terminal = if start.command.is_dry_run() {
        None
    } else {
        crate::streams::own_terminal(launcher)?
    };
    layers
        .iter_mut()
        .try_for_each(|(policy, _)| policy.allow_streams())?;
    let Ok(Some((Message::Granted, _))) = launcher.receive() else {
        return Err("the launcher has gone").step("go on");
    };
    let layers = layers
        .map(|layers| confine(plan, layers))
        .transpose()?
        .unwrap_or_default();
    let start_dir = &plan.policy.start_dir;
    rustix::process::chdir(start_dir).step_with(|| format!("enter {}", escaped(start_dir)))?;

    ringfence_sys::signal::block(&[Signal::CHILD]);
    let (child, command_end) = Channel::pair()?;
    let start = || {
        start.main(
            plan,
            duties,
            budget,
            &layers,
            terminal.as_ref().map(AsFd::as_fd),
            &command_end,
        )
    };
    let pid = spawn(&start).step("start the command")?;
    drop((command_end, layers));
    let to_launcher = Arc::new(Channel::from(
        launcher
            .as_fd()
            .try_clone_to_owned()
            .step("copy a socket")?,
    ));
    let denials = launch
        .denials
        .cloned()
        .unwrap_or_else(|| send_denials(to_launcher.clone(), Message::Denied));
    let outside = Outside {
        launcher: to_launcher,
        diversion: launch.diversion,
        denials,
    };
    let inherited = Inheritance::note(plan, terminal, launch.scratch, outside, pids);
    launch
        .published
        .iter()
        .try_for_each(publish::start)
        .step("publish a port")?;
    streams.release();
    let finished = Watch::new(launch, launcher, pid, child, inherited).run();
    streams.finish();
    finished
}

/// Drops to the policy's rights. Returns the Landlock layers that are left for the command to enter.
fn confine(plan: &Plan, (policy, command): (Layer, Option<Layer>)) -> Result<Vec<Layer>, Failure> {
    let mut left = Vec::from_iter(command);
    if plan.gate.is_some() && !Layer::suits_gate(plan) {
        left.push(policy);
    } else {
        policy.enforce()?;
    }
    rustix::thread::set_no_new_privs(true).step("give up new privileges")?;
    // Without `CAP_SETPCAP` the bounding set stays, but no-new-privileges makes it unreachable.
    let capabilities = (0..64).map(|bit| CapabilitySet::from_bits_retain(1 << bit));
    let _ = { capabilities }.try_for_each(rustix::thread::remove_capability_from_bounding_set);
    // The gate needs this one, within the sandbox's own user namespace, to read non-dumpable processes.
    keep_capabilities(if plan.view.is_some() && plan.gate.is_some() {
        CapabilitySet::SYS_PTRACE
    } else {
        CapabilitySet::empty()
    })?;
    // Init's memory is a copy of the launcher's, with every variable that the policy drops.
    rustix::process::set_dumpable_behavior(DumpableBehavior::NotDumpable)
        .step("hide init's memory")?;
    Ok(left)
}
