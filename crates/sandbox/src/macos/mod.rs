//! The macOS back end. The launcher stays outside and forks `init`, which stays outside too. Init starts this
//! program again under `sandbox-exec`, checks that the profile took hold, and only then has it `enter` the command.

mod enter;
mod init;
mod members;

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::io::ErrorKind;
use std::net::TcpListener;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use ringfence_base::Error;
use ringfence_policy::{Kind, Policy};
use ringfence_proxy::{Proxy, ProxyListener};
use ringfence_sys::{darwin, process};
use rustix::process::{Signal, WaitOptions};

pub use self::enter::enter;
use self::members::Members;
use crate::channel::{Channel, Failure, Step};
use crate::command::Command;
use crate::launcher::{Scratch, Store, Traffic, supervise, with_signals_blocked};
use crate::seatbelt::{Plan, Site};
use crate::{Enforcer, Limit, Options, Outcome, RunHooks, remove_tree};

/// The build of the system, for which the probe must have passed.
pub fn unproved_build() -> Result<Option<String>, Error> {
    Ok(Some(darwin::os_build().step("tell the build of macOS")?))
}

/// The command's servers are on the host's loopback already, so there is none to offer.
pub fn listening_ports() -> BTreeSet<u16> {
    BTreeSet::new()
}

/// Runs a command. `announce` sees the plan, and what enforces the limits. The process must have no other thread.
pub fn run(
    policy: &Arc<Policy>,
    options: &Options,
    arguments: &[OsString],
    hooks: &RunHooks,
    mut announce: impl FnMut(Arc<dyn crate::Plan>, &[(Limit, Enforcer)]),
) -> Result<Outcome, Error> {
    if !(options.is_proved || arguments.is_empty() || policy.is_unconfined()) {
        return Err(
            Error::new("the probe has not passed on this build of macOS")
                .help("run `ringfence probe`"),
        );
    }
    let mut plan = Plan::new(policy, options)?;
    let store = Store::open(&plan.policy);
    if store.is_err() {
        plan = Plan::new(
            &Policy {
                caches: None,
                ..Policy::clone(policy)
            },
            options,
        )?;
    }
    let plan = Arc::new(plan);
    announce(plan.clone(), &options.limits.sampled());
    let proxy = if arguments.is_empty() {
        None
    } else {
        Proxy::prepare(policy)?
    };
    Ok(launch(
        &plan.policy,
        options,
        arguments,
        proxy.as_ref(),
        hooks,
    )?)
}

/// The directories that stand in for `/tmp`, and for those that Apple's tools use in place of `TMPDIR`.
struct Temporary {
    scratch: Scratch,
    others: Vec<PathBuf>,
}

impl Temporary {
    fn create(policy: &Policy) -> Result<Self, Failure> {
        let private = policy.rules.iter().find(|rule| rule.kind == Kind::Private);
        let scratch =
            Scratch::create(private.map_or(Path::new("/private/tmp"), |rule| &rule.path))?;
        let name = scratch.path().file_name().unwrap_or_default();
        let others = darwin::user_directories()
            .into_iter()
            .map(|dir| dir.join(name));
        let others = others
            .filter(|dir| rustix::fs::mkdir(dir, rustix::fs::Mode::RWXU).is_ok())
            .collect();
        Ok(Self { scratch, others })
    }
}

impl Drop for Temporary {
    fn drop(&mut self) {
        self.others.iter().for_each(|dir| remove_tree(dir));
    }
}

/// The command may connect to a published port, so no server of the host's may have it.
fn require_free(port: u16) -> Result<(), Failure> {
    let is_taken = |address| {
        TcpListener::bind((address, port)).is_err_and(|error| error.kind() == ErrorKind::AddrInUse)
    };
    match ["127.0.0.1", "0.0.0.0", "::1", "::"]
        .into_iter()
        .any(is_taken)
    {
        true => Err("it is in use").step(&format!("publish port {port}")),
        false => Ok(()),
    }
}

fn launch(
    policy: &Policy,
    options: &Options,
    arguments: &[OsString],
    proxy: Option<&Arc<Proxy>>,
    hooks: &RunHooks,
) -> Result<Outcome, Failure> {
    crate::streams::refuse_directories()?;
    policy
        .published
        .iter()
        .try_for_each(|&port| require_free(port))?;
    let temporary = (!policy.is_unconfined())
        .then(|| Temporary::create(policy))
        .transpose()?;
    let dir = temporary.as_ref().map(|temporary| temporary.scratch.path());
    let (mut traffic, mut variables, mut files) =
        (Traffic::new(proxy, 0), policy.variables.clone(), Vec::new());
    let port = traffic.listen_on_host(ProxyListener::Keyed)?;
    if let Some(dir) = dir {
        variables.insert("TMPPREFIX".into(), dir.join("zsh").into());
        variables.insert(
            "DIRHELPER_USER_DIR_SUFFIX".into(),
            dir.file_name().unwrap_or_default().into(),
        );
    }
    if let Some((proxy, dir)) = proxy.zip(dir) {
        proxy.set_variables(&mut variables, port, true, dir);
        for (name, text) in proxy.files() {
            std::fs::write(dir.join(name), text).step("write the proxy's certificates")?;
            files.push(dir.join(name));
        }
    }
    let command = Command::new(policy, variables, arguments, dir)?;
    let members = Members::new()?;
    let others = temporary
        .iter()
        .flat_map(|temporary| temporary.others.clone());
    let site = Site {
        program: process::this_program(),
        scratch: dir.map(Path::to_owned).into_iter().chain(others).collect(),
        files,
        terminal: None,
        proxy_port: proxy.map(|_| port),
        mark: members.mark(),
    };
    with_signals_blocked(|_| {
        let (channel, init_end) = Channel::pair()?;
        let Some(init) = process::fork().step("start the sandbox")? else {
            drop((channel, traffic));
            init::main(policy, site, &command, options.limits, &members, &init_end)
        };
        drop(init_end);
        let outcome = supervise(policy, &channel, traffic, hooks, &|_, _, _| {});
        drop(channel);
        if outcome.is_err() {
            let _ = rustix::process::kill_process(init, Signal::KILL);
            members.end()?;
        }
        let _ = rustix::process::waitpid(Some(init), WaitOptions::empty());
        outcome
    })
}
