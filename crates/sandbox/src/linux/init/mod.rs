//! Init: the sandbox's first process, which the launcher forks. It builds the sandbox, drops to the rights of the
//! policy, starts the command, hosts the gate, and kills every process before it reports. It distrusts the
//! command, which can neither signal nor inspect it.

mod monitor;
mod mounts;
mod namespaces;
mod proxy_listeners;
mod publish;
mod streams;

use std::net::TcpListener;
use std::os::fd::{AsFd, OwnedFd};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use ringfence_base::text::escaped;
use ringfence_policy::denials::Sink;
use ringfence_sys::process::{exit, spawn};
use rustix::process::{DumpableBehavior, Pid, Signal};
use rustix::thread::CapabilitySet;

use self::monitor::Monitor;
pub use self::namespaces::Identity;
use self::namespaces::PendingNamespaces;
pub use self::proxy_listeners::{PROXY_PORT, TOKEN_PORT};
use self::streams::Streams;
use crate::channel::{Channel, Failure, Message, Step};
use crate::denials::send_denials;
use crate::linux::command::{CommandStart, keep_capabilities};
use crate::linux::gate::{InitialState, LauncherLink, ProxyEndpoint};
use crate::linux::landlock::{Layer, Layers};
use crate::linux::limiter::Limiter;
use crate::linux::pid_range::PidRange;
use crate::linux::plan::{GateConfig, Isolation, Plan, View};

/// What the launcher has prepared. Init reads it in its copy of the launcher's memory.
pub struct Launch<'a> {
    pub plan: &'a Plan,
    pub limiter: &'a Limiter,
    pub start: &'a CommandStart,
    pub identity: Identity,
    /// Without namespaces, the command's private directory in the host's `/tmp`.
    pub scratch: Option<&'a Path>,
    /// An empty directory beside the package caches, if they are overlaid.
    pub overlay_work_dir: Option<&'a Path>,
    pub proxy: Option<ProxyEndpoint>,
    /// The proxy's certificates, to be written where the command can read them.
    pub proxy_files: &'a [(PathBuf, Vec<u8>)],
    /// The host's side of each published port.
    pub published: &'a [TcpListener],
    /// The Landlock ruleset that init and the launcher both add to. `None` if nothing is to be confined.
    pub policy_layer: Option<&'a Layer>,
    /// Where denials go, if not to the launcher.
    pub denials: Option<&'a Sink>,
}

/// A sandbox that is built, but in which nothing is enforced yet.
#[derive(Default)]
struct Sandbox {
    /// `None` if nothing is to be confined.
    layers: Option<Layers>,
    streams: Streams,
    pids: PidRange,
    /// Keeps other sandboxes out of `pids` for as long as it is open.
    _pid_reservation: Option<OwnedFd>,
}

pub fn main(launch: &Launch<'_>, launcher: &Channel) -> ! {
    let last_message = run(launch, launcher).unwrap_or_else(Message::Failed);
    if let Some(scratch) = launch.scratch {
        crate::launcher::remove_tree(scratch);
    }
    launcher.notify(&last_message);
    exit(0)
}

fn run(launch: &Launch<'_>, launcher: &Channel) -> Result<Message, Failure> {
    let plan = launch.plan;
    let mut sandbox = match &plan.isolation {
        Isolation::Namespaces(namespaces) => {
            build_in_namespaces(launch, &namespaces.view, launcher)?
        }
        Isolation::NoNamespaces { .. } => build_without_namespaces(launch)?,
    };

    let terminal = if launch.start.command.is_dry_run() {
        None
    } else {
        crate::streams::own_terminal(launcher)?
    };
    if let Some(layers) = &mut sandbox.layers {
        layers.policy.allow_streams()?;
    }
    // The launcher adds its share of the Landlock rules meanwhile. A rule that came after `confine` would be lost.
    let Ok(Some((Message::LandlockRulesAdded, _))) = launcher.receive() else {
        return Err("the launcher has gone").step("go on");
    };
    let command_layers = match sandbox.layers.take() {
        Some(layers) => confine(plan, layers)?,
        None => Vec::new(),
    };
    let start_dir = &plan.policy.start_dir;
    rustix::process::chdir(start_dir).step_with(|| format!("enter {}", escaped(start_dir)))?;

    // The monitor reads `SIGCHLD` from a signalfd, so it must be blocked before the command can exit.
    ringfence_sys::signal::block(&[Signal::CHILD]);
    let (command_channel, command_end) = Channel::pair()?;
    let gate = plan.gate.map(|config| GateConfig {
        pids: sandbox.pids,
        ..config
    });
    let command = spawn(&|| {
        let terminal = terminal.as_ref().map(AsFd::as_fd);
        launch.start.main(
            plan,
            gate,
            launch.limiter,
            &command_layers,
            terminal,
            &command_end,
        )
    })
    .step("start the command")?;
    drop(command_end);
    drop(command_layers);

    let link = link_to_launcher(launch, launcher)?;
    let initial = InitialState::capture(plan, terminal, launch.scratch, link, sandbox.pids);
    for listener in launch.published {
        publish::start(listener).step("publish a port")?;
    }
    sandbox.streams.release();
    let finished = Monitor::new(launch, launcher, command, command_channel, initial).run();
    sandbox.streams.restore_offsets();
    finished
}

/// Init is already in new user, mount, PID and UTS namespaces.
fn build_in_namespaces(
    launch: &Launch<'_>,
    view: &View,
    launcher: &Channel,
) -> Result<Sandbox, Failure> {
    // This comes first because it takes longest.
    let network_and_ipc = PendingNamespaces::start(view)?;
    start_session()?;
    let (pids, reservation) = PidRange::choose();
    launch.identity.map_into_user_namespace()?;

    let mut streams = Streams::default();
    streams.make_read_only();
    mounts::build(view, launch.overlay_work_dir)?;
    streams.use_own_null()?;

    write_proxy_files(launch)?;
    let layers = add_landlock_rules(launch)?;
    network_and_ipc.enter()?;
    if let Some(filter) = &launch.plan.policy.filter {
        proxy_listeners::open(launch.plan, filter, launcher)?;
    }
    Ok(Sandbox {
        layers,
        streams,
        pids,
        _pid_reservation: reservation,
    })
}

fn build_without_namespaces(launch: &Launch<'_>) -> Result<Sandbox, Failure> {
    start_session()?;
    // Orphans then stay init's descendants, which is how it recognises the command's processes.
    rustix::process::set_child_subreaper(Some(Pid::INIT)).step("become a subreaper")?;
    write_proxy_files(launch)?;
    let layers = add_landlock_rules(launch)?;
    Ok(Sandbox {
        layers,
        ..Sandbox::default()
    })
}

fn start_session() -> Result<(), Failure> {
    // The user's terminal stops being the controlling one here, for everything inside.
    rustix::process::setsid().step("start a session")?;
    // The gate holds descriptors on behalf of all of the command's processes.
    ringfence_sys::process::raise_open_files_limit().step("raise the limit on open files")
}

fn write_proxy_files(launch: &Launch<'_>) -> Result<(), Failure> {
    for (path, text) in launch.proxy_files {
        std::fs::write(path, text).step_with(|| format!("write {}", escaped(path)))?;
    }
    Ok(())
}

fn add_landlock_rules(launch: &Launch<'_>) -> Result<Option<Layers>, Failure> {
    match launch.policy_layer {
        Some(layer) => Ok(Some(layer.add_init_rules(launch.plan)?)),
        None => Ok(None),
    }
}

/// Drops to the policy's rights. Returns the Landlock layers that are left for the command to enter.
fn confine(plan: &Plan, layers: Layers) -> Result<Vec<Layer>, Failure> {
    let mut command_layers = Vec::from_iter(layers.command);
    if plan.gate.is_some() && !Layer::allows_moves_between_directories(plan) {
        command_layers.push(layers.policy);
    } else {
        layers.policy.enforce()?;
    }
    rustix::thread::set_no_new_privs(true).step("give up new privileges")?;
    for bit in 0..64 {
        let capability = CapabilitySet::from_bits_retain(1 << bit);
        // This fails after the kernel's last capability, and at once without `CAP_SETPCAP`. The bounding set then
        // stays, but `no_new_privs` keeps `execve` from granting any of it.
        if rustix::thread::remove_capability_from_bounding_set(capability).is_err() {
            break;
        }
    }
    let capabilities = match plan.isolation {
        // The gate needs this to read non-dumpable processes. It holds only in the sandbox's user namespace.
        Isolation::Namespaces(_) if plan.gate.is_some() => CapabilitySet::SYS_PTRACE,
        _ => CapabilitySet::empty(),
    };
    keep_capabilities(capabilities)?;
    // Init's memory is a copy of the launcher's, with every variable that the policy drops.
    rustix::process::set_dumpable_behavior(DumpableBehavior::NotDumpable)
        .step("hide init's memory")?;
    Ok(command_layers)
}

fn link_to_launcher(launch: &Launch<'_>, launcher: &Channel) -> Result<LauncherLink, Failure> {
    let socket = launcher
        .as_fd()
        .try_clone_to_owned()
        .step("copy a socket")?;
    let channel = Arc::new(Channel::from(socket));
    let denials = match launch.denials {
        Some(sink) => sink.clone(),
        None => send_denials(channel.clone()),
    };
    Ok(LauncherLink {
        channel,
        proxy: launch.proxy,
        denials,
    })
}
