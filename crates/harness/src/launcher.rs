//! Runs a harness in its sandbox from a forked launcher, and describes how it ended.

use std::ffi::OsString;
use std::io;
use std::os::fd::AsFd;
use std::sync::Arc;
use std::time::Duration;

use ringfence_base::paths::read_limited;
use ringfence_base::{Error, failed};
use ringfence_policy::Policy;
use ringfence_policy::denials::Remedy;
use ringfence_sandbox::{Child, End, Options, Outcome, RunHooks, Spawner, Streams};

/// Starts `argv` in a sandbox. The launcher first calls `close_parents_ends`, since a pipe of which it kept both
/// ends would never break. The process must have no other thread.
pub fn spawn(
    policy: &Arc<Policy>,
    options: &Options,
    argv: &[OsString],
    streams: Streams<'_>,
    close_parents_ends: impl FnOnce(),
) -> Result<Child<Outcome>, Error> {
    Spawner::spawn_directly(streams, |parent| {
        close_parents_ends();
        // A harness that confines its commands itself would pass the session's keyring on to them.
        ringfence_sys::process::leave_keyring();
        ringfence_sandbox::run(
            policy,
            options,
            argv,
            &RunHooks::ending_with(parent),
            |_, _| {},
        )
    })
}

/// What `argv` prints in a sandbox, in at most 30 seconds and 16 MiB.
pub fn capture(
    policy: &Arc<Policy>,
    options: &Options,
    argv: &[OsString],
) -> Result<Vec<u8>, Error> {
    const MAX_OUTPUT: u64 = 16 << 20;
    let mut options = unlimited(options);
    options.limits.timeout = Some(Duration::from_secs(30));
    let (reader, writer) = io::pipe().map_err(failed("make a pipe"))?;
    let streams = Streams {
        output: Some(writer.as_fd()),
        ..Streams::default()
    };
    let _launcher = spawn(policy, &options, argv, streams, || {})?;
    drop(writer);
    read_limited(reader, MAX_OUTPUT).map_err(failed("read the harness's output"))
}

/// The options for the harness's own sandbox. The user's limits are for commands.
pub fn unlimited(options: &Options) -> Options {
    Options {
        without: options.without.clone(),
        ..Options::default()
    }
}

/// The destinations that were refused only because they are not among the allowed hosts.
fn refused_hosts(outcome: &Outcome) -> impl Iterator<Item = &str> {
    outcome
        .denials
        .iter()
        .filter(|denial| matches!(denial.reason.remedy, Some(Remedy::AllowHost(_))))
        .map(|denial| denial.path.as_str())
}

/// Whether [`describe_end`] says more than the exit status does.
pub fn has_explanation(outcome: &Outcome) -> bool {
    matches!(outcome.end, End::NotExecutable(_)) || refused_hosts(outcome).next().is_some()
}

/// How a harness ended, and which hosts it was refused.
pub fn describe_end(outcome: &Outcome) -> String {
    let end = match &outcome.end {
        End::NotExecutable(why) => format!("it cannot be executed: {why}"),
        end => format!("exit status {}", end.exit_status()),
    };
    let hosts: Vec<_> = refused_hosts(outcome).take(5).collect();
    if hosts.is_empty() {
        return end;
    }
    format!(
        "{end}; it was not allowed to reach {}, which `allow_hosts` in its `[harness]` table would change",
        hosts.join(", ")
    )
}
