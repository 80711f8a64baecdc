//! The sandbox's first process. It builds the sandbox, drops to the rights of the policy, starts the
//! command, hosts the gate, and ends every process before it reports. It distrusts the command,
//! which can neither signal nor inspect it.

mod streams;
mod view;
mod watch;

use std::fs;
use std::os::fd::{AsFd, OwnedFd};
use std::path::Path;

use ringfence_policy::text::escaped;
use ringfence_sys::process::{exit, fork, unshare};
use rustix::fs::{Mode, OFlags};
use rustix::net::{AddressFamily, SocketFlags, SocketType};
use rustix::process::{DumpableBehavior, Pid, Resource, Rlimit, Signal};
use rustix::thread::{CapabilitySet, UnshareFlags};

use self::streams::Streams;
use self::watch::Watch;
use crate::channel::{Channel, Failure, Message, Step};
use crate::command::{Command, keep_capabilities};
use crate::host::Part;
use crate::landlock::Layer;
use crate::limits::Budget;
use crate::plan::{Plan, View};

/// Who the launcher runs as. Inside a new user namespace that is not known until it is mapped.
#[derive(Clone, Copy)]
pub struct Identity {
    user: u32,
    group: u32,
}

impl Identity {
    pub fn current() -> Self {
        Self { user: rustix::process::geteuid().as_raw(), group: rustix::process::getegid().as_raw() }
    }
}

pub struct Launch<'a> {
    pub plan: &'a Plan,
    pub budget: &'a Budget,
    pub command: &'a Command,
    pub scratch: Option<&'a Path>,
    pub identity: Identity,
}

pub fn main(launch: &Launch<'_>, launcher: &Channel) -> ! {
    let result = run(launch, launcher);
    launch.scratch.into_iter().for_each(crate::launcher::remove_tree);
    launcher.tell(&result.unwrap_or_else(Message::Failed));
    exit(0)
}

fn run(launch: &Launch<'_>, launcher: &Channel) -> Result<Message, Failure> {
    let &Launch { plan, budget, command, .. } = launch;
    // The user's terminal stops being the controlling one here, for everything inside.
    rustix::process::setsid().step("start a session")?;
    let maximum = rustix::process::getrlimit(Resource::Nofile).maximum;
    rustix::process::setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum })
        .step("raise the limit on open files")?;

    let mut streams = Streams::default();
    match &plan.view {
        Some(view) => enter_namespaces(view, launch.identity, &mut streams)?,
        None => rustix::process::set_child_subreaper(Some(Pid::INIT)).step("become a subreaper")?,
    }
    let terminal = if command.is_rehearsal() { None } else { streams::own_terminal(launcher)? };
    let layers = if plan.is_confined() { confine(plan)? } else { Vec::new() };
    let start_dir = &plan.policy.start_dir;
    rustix::process::chdir(start_dir).step_with(|| format!("enter {}", escaped(start_dir)))?;

    ringfence_sys::signal::block(&[Signal::CHILD]);
    let (child, command_end) = Channel::pair()?;
    let Some(pid) = fork(UnshareFlags::empty()).step("start the command")? else {
        command.main(plan, budget, layers, terminal.as_ref().map(AsFd::as_fd), &command_end)
    };
    drop((command_end, layers));
    let inherited = crate::gate::Inheritance::note(terminal, launch.scratch);
    streams.release();
    let finished = Watch::new(launch, launcher, pid, child, inherited).run();
    streams.finish();
    finished
}

fn enter_namespaces(view: &View, identity: Identity, streams: &mut Streams) -> Result<(), Failure> {
    std::thread::scope(|scope| {
        // A network namespace takes as long to make as all the mounts, so make it meanwhile.
        let maker = std::thread::Builder::new().stack_size(64 << 10);
        let maker =
            maker.spawn_scoped(scope, || other_namespaces(view.own_network)).step("start a thread")?;
        let Identity { user, group } = identity;
        let maps = [
            ("setgroups", "deny".to_owned()),
            ("uid_map", format!("{user} {user} 1")),
            ("gid_map", format!("{group} {group} 1")),
        ];
        for (file, text) in maps {
            fs::write(format!("/proc/self/{file}"), text)
                .needs(Part::Namespaces, "map the user into a namespace")?;
        }
        streams.make_read_only(user);
        view::build(view)?;
        streams.use_own_null()?;
        for namespace in maker.join().map_err(|_| "it panicked").step("join a thread")?? {
            rustix::thread::move_into_link_name_space(namespace.as_fd(), None).step("enter a namespace")?;
        }
        Ok(())
    })
}

fn other_namespaces(network: bool) -> Result<Vec<OwnedFd>, Failure> {
    // Opened first: the other thread is about to replace `/proc`, and for a while there may be none.
    let directory = OFlags::PATH | OFlags::DIRECTORY | OFlags::CLOEXEC;
    let own =
        rustix::fs::open("/proc/thread-self/ns", directory, Mode::empty()).step("find the namespaces")?;
    let flags = if network { UnshareFlags::NEWIPC | UnshareFlags::NEWNET } else { UnshareFlags::NEWIPC };
    unshare(flags).needs(Part::Namespaces, "create network and IPC namespaces")?;
    if network {
        rustix::net::socket_with(AddressFamily::INET, SocketType::DGRAM, SocketFlags::CLOEXEC, None)
            .and_then(ringfence_sys::net::raise_loopback)
            .needs(Part::Namespaces, "bring up the loopback device")?;
    }
    let open = |name| rustix::fs::openat(&own, name, OFlags::RDONLY | OFlags::CLOEXEC, Mode::empty());
    ["ipc"]
        .into_iter()
        .chain(network.then_some("net"))
        .map(open)
        .collect::<Result<_, _>>()
        .step("open a namespace")
}

/// Drops to the policy's rights. Returns the Landlock layers that are left for the command to enter.
fn confine(plan: &Plan) -> Result<Vec<Layer>, Failure> {
    let policy = Layer::of_policy(plan)?;
    let mut left: Vec<Layer> = plan.gate.map(|_| Layer::of_command(plan)).transpose()?.into_iter().collect();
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
    rustix::process::set_dumpable_behavior(DumpableBehavior::NotDumpable).step("hide init's memory")?;
    Ok(left)
}
