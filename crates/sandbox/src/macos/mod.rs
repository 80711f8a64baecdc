//! The macOS back end. The launcher stays outside and forks `init`, which stays outside too. Init starts this
//! program again under `sandbox-exec`, checks that the profile is in force, and only then has it `enter` the command.

mod enter;
mod init;
mod processes;

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::io::ErrorKind;
use std::net::TcpListener;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use ringfence_base::Error;
use ringfence_policy::caches::CacheMode;
use ringfence_policy::{Kind, Policy};
use ringfence_proxy::{Proxy, ProxyListener};
use ringfence_sys::{darwin, process};
use rustix::process::{Signal, WaitOptions};

pub use self::enter::enter;
use self::processes::SandboxProcesses;
use crate::channel::{Channel, Failure, Step};
use crate::command::Command;
use crate::launcher::{CacheLock, LazyProxy, Scratch, supervise, with_signals_blocked};
use crate::seatbelt::{LaunchContext, Plan};
use crate::{Enforcer, Limit, Options, Outcome, RunHooks, remove_tree};

/// The build of the system, for which the probe must have passed.
pub fn build_to_probe() -> Result<Option<String>, Error> {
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
    let cache_lock = CacheLock::open(&plan.policy);
    if cache_lock.is_err() {
        plan = Plan::with_cache_mode(policy, options, CacheMode::Unavailable)?;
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
struct TempDirs {
    scratch: Scratch,
    others: Vec<PathBuf>,
}

impl TempDirs {
    fn create(policy: &Policy) -> Result<Self, Failure> {
        let private = policy.rules.iter().find(|rule| rule.kind == Kind::Private);
        let scratch =
            Scratch::create(private.map_or(Path::new("/private/tmp"), |rule| &rule.path))?;
        let name = scratch.path().file_name().unwrap_or_default();
        let mut others = Vec::new();
        for parent in darwin::user_directories() {
            let dir = parent.join(name);
            if rustix::fs::mkdir(&dir, rustix::fs::Mode::RWXU).is_ok() {
                others.push(dir);
            }
        }
        Ok(Self { scratch, others })
    }
}

impl Drop for TempDirs {
    fn drop(&mut self) {
        for dir in &self.others {
            remove_tree(dir);
        }
    }
}

/// The command may connect to a published port, so no server of the host's may have it.
fn require_free(port: u16) -> Result<(), Failure> {
    let is_taken = |address| {
        TcpListener::bind((address, port)).is_err_and(|error| error.kind() == ErrorKind::AddrInUse)
    };
    if ["127.0.0.1", "0.0.0.0", "::1", "::"]
        .into_iter()
        .any(is_taken)
    {
        return Err("it is in use").step(&format!("publish port {port}"));
    }
    Ok(())
}

fn launch(
    policy: &Policy,
    options: &Options,
    arguments: &[OsString],
    proxy: Option<&Arc<Proxy>>,
    hooks: &RunHooks,
) -> Result<Outcome, Failure> {
    crate::streams::refuse_directories()?;
    for &port in &policy.published {
        require_free(port)?;
    }
    let temp_dirs = if policy.is_unconfined() {
        None
    } else {
        Some(TempDirs::create(policy)?)
    };
    let dir = temp_dirs.as_ref().map(|temp_dirs| temp_dirs.scratch.path());
    let mut lazy_proxy = LazyProxy::new(proxy, 0);
    let mut variables = policy.variables.clone();
    let mut files = Vec::new();
    let port = lazy_proxy.listen_on_host(ProxyListener::WithPassword)?;
    if let Some(dir) = dir {
        // zsh and Apple's `confstr` directories ignore `TMPDIR`, and go by these.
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
    let processes = SandboxProcesses::new()?;
    let mut scratch = Vec::new();
    if let Some(temp_dirs) = &temp_dirs {
        scratch.push(temp_dirs.scratch.path().to_owned());
        scratch.extend_from_slice(&temp_dirs.others);
    }
    let context = LaunchContext {
        program: process::this_program(),
        scratch,
        files,
        terminal: None,
        proxy_port: proxy.map(|_| port),
        mark: processes.mark(),
    };
    with_signals_blocked(|_| {
        let (channel, init_end) = Channel::pair()?;
        let Some(init) = process::fork().step("start the sandbox")? else {
            drop(channel);
            drop(lazy_proxy);
            init::main(
                policy,
                context,
                &command,
                options.limits,
                &processes,
                &init_end,
            )
        };
        drop(init_end);
        let outcome = supervise(policy, &channel, lazy_proxy, hooks, &|_, _, _| {});
        drop(channel);
        if outcome.is_err() {
            let _ = rustix::process::kill_process(init, Signal::KILL);
            processes.end()?;
        }
        let _ = rustix::process::waitpid(Some(init), WaitOptions::empty());
        outcome
    })
}
