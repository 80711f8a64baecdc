//! The launcher: the process that stays outside the sandbox, with all of the user's rights.
//!
//! It makes a plan and tries it. If the kernel refuses a part, such as user namespaces, it notes that in
//! [`Host`] and plans again. Nothing of the command has run by then.

use std::ffi::OsString;
use std::net::{Ipv4Addr, SocketAddrV4, TcpListener};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use ringfence_base::Error;
use ringfence_policy::Policy;
use ringfence_proxy::{Approver, DNS_PORT, Proxy, ProxyListener};
use rustix::io::Errno;
use rustix::process::{Pid, Resource, Signal, WaitOptions};
use rustix::thread::UnshareFlags;

use super::command::CommandStart;
use super::gate::{ProxyEndpoint, listening_ports};
use super::host::{Host, StepRequiring, orphans_are_reaped};
use super::init::{self, Identity, Launch, PROXY_PORT, TOKEN_PORT};
use super::landlock::Layer;
use super::limiter::Limiter;
use super::plan::{Isolation, Plan};
use super::{grant_worker, liveness, processes};
use crate::channel::{Channel, Failure, Message, Step};
use crate::command::Command;
use crate::launcher::{CacheLock, LazyProxy, Scratch, supervise, with_signals_blocked};
use crate::listen::listen;
use crate::{Enforcer, Limit, Options, Outcome, Part, RunHooks};

/// How long init gets to remove the command's temporary files after a failure.
const CLEAN_UP_TIME: Duration = Duration::from_secs(3);

/// Runs a command. `announce` sees each plan before it is tried, and what enforces the limits.
/// The process must have no other thread.
pub fn run(
    policy: &Arc<Policy>,
    options: &Options,
    arguments: &[OsString],
    hooks: &RunHooks,
    mut announce: impl FnMut(Arc<dyn crate::Plan>, &[(Limit, Enforcer)]),
) -> Result<Outcome, Error> {
    let mut host = Host::detect(&options.without)?;
    let limiter = Limiter::new(options.limits);
    let proxy = if arguments.is_empty() {
        None
    } else {
        Proxy::prepare(policy)?
    };
    loop {
        let plan = Arc::new(Plan::new(policy, &host)?);
        let Ok(caches) = OpenCaches::open(&plan) else {
            host.has_cache_store = false;
            continue;
        };
        announce(plan.clone(), &limiter.enforcers());
        let overlay_work_dir = caches.overlay_work_dir.as_ref().map(Scratch::path);
        match try_plan(
            &plan,
            &limiter,
            arguments,
            proxy.as_ref(),
            overlay_work_dir,
            hooks,
        ) {
            Err(Failure {
                refused: Some(part),
                message,
            }) if plan.uses(part) => host.disable(part, message),
            outcome => return Ok(outcome?),
        }
    }
}

/// What one launch holds of the workspace's package caches.
struct OpenCaches {
    /// Holds the `workdir` of each overlay, which no two mounts can share. It is declared first, so that it is
    /// removed while the store is still locked.
    overlay_work_dir: Option<Scratch>,
    _cache_lock: Option<CacheLock>,
}

impl OpenCaches {
    fn open(plan: &Plan) -> Result<Self, Failure> {
        let cache_lock = CacheLock::open(&plan.policy).step("open the caches")?;
        let overlay_work_dir = match &plan.policy.caches {
            Some(caches) if plan.uses(Part::Overlays) => Some(Scratch::create(&caches.store)?),
            _ => None,
        };
        Ok(Self {
            overlay_work_dir,
            _cache_lock: cache_lock,
        })
    }
}

fn try_plan(
    plan: &Plan,
    limiter: &Limiter,
    arguments: &[OsString],
    proxy: Option<&Arc<Proxy>>,
    overlay_work_dir: Option<&Path>,
    hooks: &RunHooks,
) -> Result<Outcome, Failure> {
    crate::streams::refuse_directories()?;
    let mut scratch = None;
    let mut published = Vec::new();
    let mut lazy_proxy = LazyProxy::new(proxy, PROXY_PORT);
    let temp_dir;
    let token_port;
    match &plan.isolation {
        Isolation::Namespaces(namespaces) => {
            temp_dir = namespaces.temp_dir.as_deref();
            // Init opens the proxy's ports itself, inside the network namespace.
            token_port = TOKEN_PORT;
            // A command that shares the host's network listens on the host itself.
            if namespaces.view.own_network {
                published = listen_on_published_ports(&plan.policy)?;
            }
        }
        Isolation::NoNamespaces { scratch_parent } => {
            if let Some(parent) = scratch_parent {
                scratch = Some(Scratch::create(parent)?);
            }
            temp_dir = scratch.as_ref().map(Scratch::path);
            token_port = lazy_proxy.listen_on_host(ProxyListener::WithPreamble)?;
        }
    }

    let mut variables = plan.policy.variables.clone();
    let mut proxy_files: Vec<(PathBuf, Vec<u8>)> = Vec::new();
    let mut proxy_endpoint = None;
    if let Some(proxy) = proxy {
        proxy_endpoint = Some(ProxyEndpoint {
            port: token_port,
            token: proxy.token(),
        });
        let dir = temp_dir
            .ok_or("there is no private directory")
            .step("set up the proxy")?;
        proxy.set_variables(&mut variables, lazy_proxy.port, false, dir);
        for (name, text) in proxy.files() {
            proxy_files.push((dir.join(name), text));
        }
        if let Isolation::NoNamespaces { .. } = plan.isolation {
            // The gate refuses UDP here. These make glibc's resolver use TCP, which the gate sends to the proxy.
            variables.insert("RES_OPTIONS".into(), "use-vc".into());
            variables.insert("LOCALDOMAIN".into(), ".".into());
        }
    }
    let command = Command::new(&plan.policy, variables, arguments, temp_dir)?;

    let mut outcome = with_signals_blocked(|signal_mask| {
        let start = CommandStart {
            command,
            signal_mask,
            open_files: rustix::process::getrlimit(Resource::Nofile),
        };
        let (channel, init_end) = Channel::pair()?;
        let policy_layer = if plan.is_confined() {
            Some(Layer::for_policy(plan)?)
        } else {
            None
        };
        let identity = Identity::current();
        let Some(init) = fork_init(&plan.isolation)? else {
            drop(channel);
            drop(lazy_proxy);
            let launch = Launch {
                plan,
                limiter,
                start: &start,
                identity,
                scratch: scratch.as_ref().map(Scratch::path),
                overlay_work_dir,
                proxy: proxy_endpoint,
                proxy_files: &proxy_files,
                published: &published,
                policy_layer: policy_layer.as_ref(),
                denials: hooks.denials.as_ref(),
            };
            init::main(&launch, &init_end)
        };
        drop(init_end);
        drop(published);
        let outcome = supervise_init(plan, policy_layer, &channel, lazy_proxy, hooks);
        match outcome {
            Ok(_) => reap_init(init, &plan.isolation),
            Err(_) => kill_sandbox(init, &channel, &plan.isolation),
        }
        outcome
    })?;
    outcome.limits_reached.extend(limiter.reached());
    Ok(outcome)
}

fn listen_on_published_ports(policy: &Policy) -> Result<Vec<TcpListener>, Failure> {
    let mut listeners = Vec::new();
    for &port in &policy.published {
        if policy.filter.is_some() && [PROXY_PORT, TOKEN_PORT, DNS_PORT].contains(&port) {
            return Err("the proxy uses it").step(&format!("publish port {port}"));
        }
        listeners.push(listen(SocketAddrV4::new(Ipv4Addr::LOCALHOST, port))?);
    }
    Ok(listeners)
}

/// Returns `None` in init.
fn fork_init(isolation: &Isolation) -> Result<Option<Pid>, Failure> {
    match isolation {
        Isolation::Namespaces(_) => {
            let flags = UnshareFlags::NEWUSER
                | UnshareFlags::NEWNS
                | UnshareFlags::NEWPID
                | UnshareFlags::NEWUTS;
            let forked = ringfence_sys::process::fork_into(flags);
            match forked {
                // These come from counting our own threads, and do not mean that the kernel refuses namespaces.
                Err(Errno::NOENT | Errno::DEADLK) => forked.step("start the sandbox"),
                _ => forked.step_requiring(Part::Namespaces, "create a user namespace"),
            }
        }
        Isolation::NoNamespaces { .. } => {
            // If init dies, its orphans become our children, so that we can still kill them.
            rustix::process::set_child_subreaper(Some(Pid::INIT)).step("become a subreaper")?;
            ringfence_sys::process::fork().step("start the sandbox")
        }
    }
}

/// Adds the launcher's share of the Landlock rules, tells init to go on, and serves it until the command has ended.
fn supervise_init(
    plan: &Plan,
    policy_layer: Option<Layer>,
    init: &Channel,
    lazy_proxy: LazyProxy<'_>,
    hooks: &RunHooks,
) -> Result<Outcome, Failure> {
    if let Some(layer) = policy_layer {
        layer.add_launcher_rules(plan)?;
    }
    init.notify(&Message::LandlockRulesAdded);
    supervise(
        &plan.policy,
        init,
        lazy_proxy,
        hooks,
        &|request, reply_to, approver| answer_gate(plan, request, reply_to.into(), approver),
    )
}

fn answer_gate(plan: &Plan, request: Message, reply_to: Channel, approver: Option<&Approver>) {
    match (request, approver) {
        (Message::Ask(request), Some(approver)) => {
            grant_worker::start(approver, request, reply_to, plan.host.landlock_abi)
        }
        (Message::HostPorts, _) => reply_to.notify(&listening_ports()),
        (Message::Process(query, id), _) => reply_to.notify(&liveness::answer(query, id)),
        _ => {}
    }
}

/// After init has reported that no process of the command is left.
fn reap_init(init: Pid, isolation: &Isolation) {
    match isolation {
        // The kernel is slow to tear namespaces down, so init is left for the host's PID 1 to reap.
        Isolation::Namespaces(_) if orphans_are_reaped() => {}
        _ => {
            let _ = rustix::process::waitpid(Some(init), WaitOptions::empty());
        }
    }
}

/// Leaves nothing running after a failure.
fn kill_sandbox(init: Pid, channel: &Channel, isolation: &Isolation) {
    match isolation {
        // The kernel kills every process of a PID namespace when its first one dies.
        Isolation::Namespaces(_) => kill_and_reap(init),
        Isolation::NoNamespaces { .. } => {
            let_init_clean_up(channel);
            kill_and_reap(init);
            // A shell that executed us may have left us children of its own. They are in our session, and stay.
            let session = processes::Process::of(rustix::process::getpid()).map(|us| us.session);
            processes::end_children(|child| Some(child.session) == session);
        }
    }
}

/// Only init knows what the command made in the host's `/tmp`. It removes that when it reads end of file from us,
/// and then closes the channel.
fn let_init_clean_up(channel: &Channel) {
    let _ = rustix::net::shutdown(channel, rustix::net::Shutdown::Write);
    let start = Instant::now();
    while let Some(time_left) = CLEAN_UP_TIME.checked_sub(start.elapsed()) {
        if !channel.is_ready(time_left) {
            return;
        }
        let Ok(Some(_)) = channel.receive::<Message>() else {
            return;
        };
    }
}

fn kill_and_reap(init: Pid) {
    let _ = rustix::process::kill_process(init, Signal::KILL);
    let _ = rustix::process::waitpid(Some(init), WaitOptions::empty());
}
