//! The process that the user started. It stays outside the sandbox with all of the user's rights, so
//! it touches nothing that the command can: it relays the terminal and signals, hosts the proxy, and
//! waits for init.

mod deputy;
mod floor;
mod scratch;
mod store;
mod supervise;
mod terminal;
mod traffic;

use std::ffi::OsString;
use std::path::Path;
use std::sync::Arc;

use ringfence_policy::denials::Sink;
use ringfence_policy::{Error, Policy};
use ringfence_proxy::{Approver, Proxy};
use ringfence_sys::signal::{self, Signals};
use rustix::fs::FileType;
use rustix::io::Errno;
use rustix::process::{Pid, Signal, WaitOptions};
use rustix::thread::UnshareFlags;

pub use self::floor::Floor;
pub use self::scratch::{Scratch, random_name, remove_tree};
use self::store::Store;
pub use self::store::clear_store;
use self::supervise::supervise;
use self::traffic::Traffic;
use crate::channel::{Channel, Failure, Message, Step};
use crate::command::Command;
use crate::host::{Host, Part};
use crate::init::{self, Identity, Launch};
use crate::landlock::Layer;
use crate::limits::{Budget, Enforcer, Limit, Limits};
use crate::outcome::Outcome;
use crate::plan::Plan;
use crate::processes;

/// Passed on to the command's process group.
const FORWARDED: [Signal; 9] = [
    Signal::HUP,
    Signal::INT,
    Signal::QUIT,
    Signal::TERM,
    Signal::USR1,
    Signal::USR2,
    Signal::ALARM,
    Signal::TSTP,
    Signal::CONT,
];

#[derive(Clone, Debug, Default)]
pub struct Options {
    pub without: Vec<Part>,
    pub limits: Limits,
}

/// Those outside who take part while the command runs.
#[derive(Clone, Default)]
pub struct Attendants {
    /// Without one, nothing is approved.
    pub approver: Option<Approver>,
    pub floor: Option<Arc<Floor>>,
    /// Gets the denials as they happen, in place of the outcome. Init calls it too.
    pub denials: Option<Sink>,
    /// The command is ended when this becomes readable, unless `cue` says otherwise.
    pub lifeline: Option<Arc<Channel>>,
    /// Reads from the lifeline.
    pub cue: Option<Arc<dyn Fn() -> Cue + Send + Sync>>,
}

pub enum Cue {
    End,
    GoOn,
    /// As if the user had pressed Ctrl-C.
    Interrupt,
    /// As if the user had pressed Escape.
    Escape,
}

/// Runs a command. `announce` sees each plan before it is tried, and what enforces the limits.
/// The process must have no other thread.
pub fn run(
    policy: &Arc<Policy>,
    options: &Options,
    arguments: &[OsString],
    attendants: &Attendants,
    mut announce: impl FnMut(&Plan, &[(Limit, Enforcer)]),
) -> Result<Outcome, Error> {
    // An inherited SIG_IGN would make the kernel discard every exit status.
    signal::use_default_action(Signal::CHILD);
    let mut host = Host::assume(&options.without)?;
    let budget = Budget::new(options.limits);
    let proxy = if arguments.is_empty() { None } else { Proxy::prepare(policy)? };
    let mut policy = policy.clone();
    loop {
        let plan = Plan::new(&policy, &host)?;
        let store = match Store::open(&plan.policy) {
            Ok(store) => store,
            // The host's caches then stay read-only, and a denial says so.
            Err(_) => {
                Arc::make_mut(&mut policy).caches = None;
                continue;
            }
        };
        announce(&plan, &budget.enforcers());
        let spare = store.as_ref().and_then(|store| store.spare.as_ref()).map(Scratch::path);
        match attempt(&plan, &budget, arguments, proxy.as_ref(), spare, attendants) {
            Err(Failure { refused: Some(part), message }) if plan.uses(part) => host.lose(part, message),
            outcome => return Ok(outcome?),
        }
    }
}

/// Builds the sandbox for no command, and returns the plan that a launch would use.
pub fn rehearse(policy: &Arc<Policy>, options: &Options) -> Result<(Plan, Vec<(Limit, Enforcer)>), Error> {
    let mut last = None;
    run(policy, options, &[], &Attendants::default(), |plan, enforcers| {
        last = Some((plan.clone(), enforcers.to_vec()))
    })?;
    last.ok_or_else(|| Error::new("no plan was tried"))
}

fn attempt(
    plan: &Plan,
    budget: &Budget,
    arguments: &[OsString],
    proxy: Option<&Arc<Proxy>>,
    spare: Option<&Path>,
    attendants: &Attendants,
) -> Result<Outcome, Failure> {
    for stream in [rustix::stdio::stdin(), rustix::stdio::stdout(), rustix::stdio::stderr()] {
        if FileType::from_raw_mode(rustix::fs::fstat(stream).step("inspect a standard stream")?.st_mode)
            .is_dir()
        {
            return Err("it would lead out of the sandbox").step("pass a directory as a standard stream");
        }
    }
    let scratch =
        plan.temp_parent.as_deref().filter(|_| plan.view.is_none()).map(Scratch::create).transpose()?;
    let scratch = scratch.as_ref().map(Scratch::path);
    let temp_dir = scratch.or(plan.temp_parent.as_deref());

    let (traffic, published) = (Traffic::new(plan, proxy)?, traffic::publish(plan)?);
    let (mut variables, mut files) = (plan.policy.variables.clone(), Vec::new());
    if let Some(proxy) = proxy {
        let dir = temp_dir.ok_or("there is no private directory").step("set up the proxy")?;
        proxy.set_variables(&mut variables, traffic.port, dir);
        files.extend(proxy.files().into_iter().map(|(name, text)| (dir.join(name), text)));
        if plan.view.is_none() {
            // There is no UDP. glibc's resolver then uses TCP, which the gate leads to the proxy.
            variables.extend(
                [("RES_OPTIONS", "use-vc"), ("LOCALDOMAIN", ".")]
                    .map(|(name, value)| (name.into(), value.into())),
            );
        }
    }

    let watched = [&FORWARDED[..], &[Signal::WINCH]].concat();
    let mask = signal::block(&[&watched[..], &[Signal::TTIN, Signal::TTOU]].concat());
    let result = Command::new(
        &plan.policy,
        variables,
        arguments,
        temp_dir.filter(|_| plan.policy.private_tmpdir),
        mask,
    )
    .and_then(|command| {
        let (channel, init_end) = Channel::pair()?;
        let layer = plan.is_confined().then(|| Layer::for_policy(plan)).transpose()?;
        let identity = Identity::current();
        let Some(init) = fork(plan)? else {
            let (policy_layer, diversion) = (layer.as_ref(), traffic.diversion);
            drop((channel, traffic));
            let (command, files, published) = (&command, &files, &published);
            init::main(
                &Launch {
                    plan,
                    budget,
                    command,
                    identity,
                    scratch,
                    spare,
                    diversion,
                    files,
                    published,
                    policy_layer,
                    denials: attendants.denials.as_ref(),
                },
                &init_end,
            )
        };
        drop((init_end, published));
        let outcome = layer.map_or(Ok(()), |layer| layer.grant_entries(plan)).and_then(|()| {
            channel.tell(&Message::Granted);
            supervise(&channel, &Signals::new(&watched).step("watch signals")?, traffic, attendants, plan)
        });
        if outcome.is_err() {
            abandon(init, plan);
        } else if plan.view.is_none() || !crate::host::orphans_are_reaped() {
            // Otherwise there is no need to wait while the kernel takes the namespaces apart.
            let _ = rustix::process::waitpid(Some(init), WaitOptions::empty());
        }
        outcome
    });
    mask.restore();
    let mut outcome = result?;
    outcome.limits_reached.extend(budget.reached());
    Ok(outcome)
}

/// Returns `None` in init.
fn fork(plan: &Plan) -> Result<Option<Pid>, Failure> {
    if plan.view.is_none() {
        // Should init die, its orphans come here and can still be ended.
        rustix::process::set_child_subreaper(Some(Pid::INIT)).step("become a subreaper")?;
        return ringfence_sys::process::fork(UnshareFlags::empty()).step("start the sandbox");
    }
    let namespaces =
        UnshareFlags::NEWUSER | UnshareFlags::NEWNS | UnshareFlags::NEWPID | UnshareFlags::NEWUTS;
    let forked = ringfence_sys::process::fork(namespaces);
    match forked {
        // A shortage is no refusal, and no reason to fall back to less.
        Err(Errno::AGAIN | Errno::NOMEM | Errno::NOENT | Errno::DEADLK) => forked.step("start the sandbox"),
        _ => forked.needs(Part::Namespaces, "create a user namespace"),
    }
}

/// Leaves nothing running after a failure.
fn abandon(init: Pid, plan: &Plan) {
    let _ = rustix::process::kill_process(init, Signal::KILL);
    let _ = rustix::process::waitpid(Some(init), WaitOptions::empty());
    if plan.view.is_none() {
        // A shell that executed us may have left us children of its own. They are in our session.
        let session = processes::Process::of(rustix::process::getpid()).map(|us| us.session);
        processes::end_children(|child| Some(child.session) == session);
    }
}
