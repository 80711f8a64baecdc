//! The launcher's part in starting a sandbox on Linux.

use std::ffi::OsString;
use std::net::{Ipv4Addr, SocketAddrV4, TcpListener};
use std::os::fd::OwnedFd;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use ringfence_base::Error;
use ringfence_policy::Policy;
use ringfence_proxy::{Approver, DNS_PORT, Proxy, ProxyListener};
use rustix::io::Errno;
use rustix::process::{Pid, Resource, Signal, WaitOptions};
use rustix::thread::UnshareFlags;

use super::budget::Budget;
use super::command::Start;
use super::gate::Diversion;
use super::host::Host;
use super::init::{self, Identity, Launch, PROXY_PORT, VOUCHED_PORT};
use super::landlock::Layer;
use super::plan::Plan;
use super::{deputy, liveness, processes};
use crate::channel::{Channel, Failure, Message, Step};
use crate::command::Command;
use crate::launcher::{Scratch, Store, Traffic, supervise, with_signals_blocked};
use crate::linux::host::Needs;
use crate::listen::listen;
use crate::{Enforcer, Limit, Options, Outcome, Part, RunHooks};

/// Runs a command. `announce` sees each plan before it is tried, and what enforces the limits.
/// The process must have no other thread.
pub fn run(
    policy: &Arc<Policy>,
    options: &Options,
    arguments: &[OsString],
    hooks: &RunHooks,
    mut announce: impl FnMut(Arc<dyn crate::Plan>, &[(Limit, Enforcer)]),
) -> Result<Outcome, Error> {
    let mut host = Host::assume(&options.without)?;
    let budget = Budget::new(options.limits);
    let proxy = if arguments.is_empty() {
        None
    } else {
        Proxy::prepare(policy)?
    };
    let mut policy = policy.clone();
    loop {
        let plan = Arc::new(Plan::new(&policy, &host)?);
        let (_store, spare) = match open_caches(&plan) {
            Ok(opened) => opened,
            // The host's caches then stay read-only, and a denial says so.
            Err(_) => {
                Arc::make_mut(&mut policy).caches = None;
                continue;
            }
        };
        announce(plan.clone(), &budget.enforcers());
        let spare = spare.as_ref().map(Scratch::path);
        match attempt(&plan, &budget, arguments, proxy.as_ref(), spare, hooks) {
            Err(Failure {
                refused: Some(part),
                message,
            }) if plan.uses(part) => host.lose(part, message),
            outcome => return Ok(outcome?),
        }
    }
}

/// With a directory for the work of overlays, which no two mounts can share.
fn open_caches(plan: &Plan) -> Result<(Option<Store>, Option<Scratch>), Failure> {
    let store = Store::open(&plan.policy).step("open the caches")?;
    let overlaid = plan
        .policy
        .caches
        .as_ref()
        .filter(|_| plan.uses(Part::Overlays));
    Ok((
        store,
        overlaid
            .map(|caches| Scratch::create(&caches.store))
            .transpose()?,
    ))
}

fn attempt(
    plan: &Plan,
    budget: &Budget,
    arguments: &[OsString],
    proxy: Option<&Arc<Proxy>>,
    spare: Option<&Path>,
    hooks: &RunHooks,
) -> Result<Outcome, Failure> {
    crate::streams::refuse_directories()?;
    let scratch = plan
        .temp_parent
        .as_deref()
        .filter(|_| plan.view.is_none())
        .map(Scratch::create)
        .transpose()?;
    let scratch = scratch.as_ref().map(Scratch::path);
    let temp_dir = scratch.or(plan.temp_parent.as_deref());

    let (mut traffic, published) = (Traffic::new(proxy, PROXY_PORT), publish(plan)?);
    let port = match plan.view {
        // Init makes the entrances.
        Some(_) => VOUCHED_PORT,
        None => traffic.listen_on_host(ProxyListener::Vouched)?,
    };
    let diversion = proxy.map(|proxy| Diversion {
        port,
        voucher: proxy.voucher(),
    });
    let (mut variables, mut files) = (plan.policy.variables.clone(), Vec::new());
    if let Some(proxy) = proxy {
        let dir = temp_dir
            .ok_or("there is no private directory")
            .step("set up the proxy")?;
        proxy.set_variables(&mut variables, traffic.port, false, dir);
        files.extend(
            proxy
                .files()
                .into_iter()
                .map(|(name, text)| (dir.join(name), text)),
        );
        if plan.view.is_none() {
            // There is no UDP. glibc's resolver then uses TCP, which the gate leads to the proxy.
            variables.extend(
                [("RES_OPTIONS", "use-vc"), ("LOCALDOMAIN", ".")]
                    .map(|(name, value)| (name.into(), value.into())),
            );
        }
    }

    let command = Command::new(&plan.policy, variables, arguments, temp_dir)?;
    let mut outcome = with_signals_blocked(|signal_mask| {
        let start = Start {
            command,
            signal_mask,
            open_files: rustix::process::getrlimit(Resource::Nofile),
        };
        let (channel, init_end) = Channel::pair()?;
        let layer = plan
            .is_confined()
            .then(|| Layer::for_policy(plan))
            .transpose()?;
        let identity = Identity::current();
        let Some(init) = fork(plan)? else {
            let policy_layer = layer.as_ref();
            drop((channel, traffic));
            let (start, files, published) = (&start, &files, &published);
            init::main(
                &Launch {
                    plan,
                    budget,
                    start,
                    identity,
                    scratch,
                    spare,
                    diversion,
                    files,
                    published,
                    policy_layer,
                    denials: hooks.denials.as_ref(),
                },
                &init_end,
            )
        };
        drop((init_end, published));
        let outcome = layer
            .map_or(Ok(()), |layer| layer.grant_entries(plan))
            .and_then(|()| {
                channel.notify(&Message::Granted);
                supervise(
                    &plan.policy,
                    &channel,
                    traffic,
                    hooks,
                    &|request, gate, approver| serve_gate(plan, request, gate, approver),
                )
            });
        if outcome.is_err() {
            abandon(init, &channel, plan);
        } else if plan.view.is_none() || !super::host::orphans_are_reaped() {
            // Otherwise there is no need to wait while the kernel takes the namespaces apart.
            let _ = rustix::process::waitpid(Some(init), WaitOptions::empty());
        }
        outcome
    })?;
    outcome.limits_reached.extend(budget.reached());
    Ok(outcome)
}

/// Listens on the host for each published port. Without a network of its own, the command does that itself.
fn publish(plan: &Plan) -> Result<Vec<TcpListener>, Failure> {
    let ports = plan
        .policy
        .published
        .iter()
        .filter(|_| plan.view.as_ref().is_some_and(|view| view.own_network));
    let publish = |&port| match plan.policy.filter.is_some()
        && [PROXY_PORT, VOUCHED_PORT, DNS_PORT].contains(&port)
    {
        true => Err("the proxy uses it").step(&format!("publish port {port}")),
        false => listen(SocketAddrV4::new(Ipv4Addr::LOCALHOST, port)),
    };
    ports.map(publish).collect()
}

fn serve_gate(plan: &Plan, request: Message, gate: OwnedFd, approver: Option<&Approver>) {
    match (request, approver) {
        (Message::Ask(need), Some(approver)) => {
            deputy::start(approver, need, gate.into(), plan.host.landlock_abi)
        }
        (Message::HostPorts, _) => Channel::from(gate).notify(&super::gate::listening_ports()),
        (Message::Process(query, id), _) => {
            Channel::from(gate).notify(&liveness::answer(query, id))
        }
        _ => {}
    }
}

/// Returns `None` in init.
fn fork(plan: &Plan) -> Result<Option<Pid>, Failure> {
    if plan.view.is_none() {
        // Should init die, its orphans come here and can still be ended.
        rustix::process::set_child_subreaper(Some(Pid::INIT)).step("become a subreaper")?;
        return ringfence_sys::process::fork().step("start the sandbox");
    }
    let namespaces =
        UnshareFlags::NEWUSER | UnshareFlags::NEWNS | UnshareFlags::NEWPID | UnshareFlags::NEWUTS;
    let forked = ringfence_sys::process::fork_into(namespaces);
    match forked {
        // These come from counting our own threads, and are no refusal.
        Err(Errno::NOENT | Errno::DEADLK) => forked.step("start the sandbox"),
        _ => forked.needs(Part::Namespaces, "create a user namespace"),
    }
}

/// Leaves nothing running after a failure.
fn abandon(init: Pid, channel: &Channel, plan: &Plan) {
    const CLEAN_UP_TIME: Duration = Duration::from_secs(3);
    if plan.view.is_none() {
        // Only init knows what the command made in the host's `/tmp`. It removes that when it loses us.
        let _ = rustix::net::shutdown(channel, rustix::net::Shutdown::Write);
        let start = Instant::now();
        while CLEAN_UP_TIME
            .checked_sub(start.elapsed())
            .is_some_and(|left| channel.is_ready(left))
            && matches!(channel.receive::<Message>(), Ok(Some(_)))
        {}
    }
    let _ = rustix::process::kill_process(init, Signal::KILL);
    let _ = rustix::process::waitpid(Some(init), WaitOptions::empty());
    if plan.view.is_none() {
        // A shell that executed us may have left us children of its own. They are in our session.
        let session = processes::Process::of(rustix::process::getpid()).map(|us| us.session);
        processes::end_children(|child| Some(child.session) == session);
    }
}
