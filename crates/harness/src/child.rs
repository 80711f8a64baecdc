//! The processes that the supervisor forks, and what they tell it.
//!
//! A sandbox can only be started from a process without threads, and the broker needs threads. So the harness's
//! launcher and the broker are two processes, and each ends when its channel closes.

use std::ffi::OsString;
use std::io::{self, PipeReader};
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Arc;
use std::time::Duration;

use ringfence_approval::prompt::Terminal;
use ringfence_approval::{Answer, Prompter, Question};
use ringfence_base::{Error, failed};
use ringfence_policy::Policy;
use ringfence_sandbox::{Channel, End, Options, Outcome, RunHooks};
use ringfence_sys::process::{exit, fork};
use rustix::net::Shutdown;
use rustix::process::{Pid, WaitOptions};
use serde::{Deserialize, Serialize};

#[derive(Serialize, Deserialize)]
pub enum Word {
    Ready,
    /// With a socket for the answer.
    Ask(Question),
    /// The circuit breaker has tripped.
    Interrupt,
    /// A turn is over, and its account lies in the run's directory.
    Finished,
    /// How a harness ended, or why a broker did not start.
    Ended(String),
}

/// Dropping it ends the process, and waits for that.
pub struct Child {
    pid: Pid,
    pub channel: Arc<Channel>,
}

impl Child {
    /// `work` keeps standard error, but is out of the terminal's reach.
    pub fn start(work: impl FnOnce(Arc<Channel>)) -> Result<Self, Error> {
        let (ours, theirs) = Channel::pair()?;
        if let Some(pid) = fork().map_err(failed("start a process"))? {
            return Ok(Self {
                pid,
                channel: ours.into(),
            });
        }
        drop(ours);
        let errors = io::stderr().as_fd().try_clone_to_owned();
        if ringfence_sandbox::detach()
            .and(errors)
            .is_ok_and(|errors| rustix::stdio::dup2_stderr(errors).is_ok())
        {
            let _lifted = crate::signals::lift();
            work(theirs.into());
        }
        exit(0)
    }

    /// Runs `argv` in a sandbox, with these streams, until it ends. `spare` is closed in the child.
    pub fn confine<T>(
        policy: &Arc<Policy>,
        options: &Options,
        argv: &[OsString],
        streams: [BorrowedFd<'_>; 3],
        spare: &mut Option<T>,
    ) -> Result<Self, Error> {
        Self::start(|owner| {
            drop(spare.take());
            // For a harness whose own sandbox would pass it on.
            ringfence_sys::process::leave_keyring();
            let hooks = RunHooks {
                lifeline: Some(owner.clone()),
                ..RunHooks::default()
            };
            let outcome = ringfence_sandbox::use_as_streams(streams)
                .map_err(failed("set up the streams"))
                .and_then(|()| ringfence_sandbox::run(policy, options, argv, &hooks, |_, _| {}));
            owner.notify(&Word::Ended(outcome.map_or_else(
                |error| error.message().to_owned(),
                |outcome| ending(&outcome),
            )));
        })
    }

    /// What `argv` prints in a sandbox, within limits.
    pub fn capture(
        policy: &Arc<Policy>,
        options: &Options,
        argv: &[OsString],
    ) -> Result<Vec<u8>, Error> {
        const MAX_OUTPUT: u64 = 16 << 20;
        let mut options = unlimited(options);
        options.limits.timeout = Some(Duration::from_secs(30));
        let (output, theirs): (PipeReader, _) = io::pipe().map_err(failed("make a pipe"))?;
        let null = std::fs::File::options()
            .read(true)
            .write(true)
            .open("/dev/null")
            .map_err(failed("open /dev/null"))?;
        let _child = Self::confine(
            policy,
            &options,
            argv,
            [null.as_fd(), theirs.as_fd(), null.as_fd()],
            &mut None::<()>,
        )?;
        drop(theirs);
        ringfence_base::paths::read_limited(output, MAX_OUTPUT)
            .map_err(failed("read the harness's output"))
    }

    /// The next word, with its socket. `None` if there is none within `patience`, or the process has gone.
    pub fn hear(&self, patience: Duration) -> Option<(Word, Option<Channel>)> {
        let (word, reply) = self
            .channel
            .is_ready(patience)
            .then(|| self.channel.receive().ok())???;
        Some((word, reply.map(Channel::from)))
    }
}

impl Drop for Child {
    fn drop(&mut self) {
        let _ = rustix::net::shutdown(&*self.channel, Shutdown::Write);
        let _ = rustix::io::retry_on_intr(|| {
            rustix::process::waitpid(Some(self.pid), WaitOptions::empty())
        });
    }
}

/// The limits are for commands.
pub fn unlimited(options: &Options) -> Options {
    Options {
        without: options.without.clone(),
        ..Options::default()
    }
}

fn refused_hosts(outcome: &Outcome) -> impl Iterator<Item = &str> {
    let is_host = |flag: &String| flag.starts_with("--allow-host");
    let hosts = outcome
        .denials
        .iter()
        .filter(move |denial| denial.allow_with.as_ref().is_some_and(is_host));
    hosts.map(|denial| denial.path.as_str())
}

/// Whether [`ending`] says more than the exit status does.
pub fn has_explanation(outcome: &Outcome) -> bool {
    matches!(outcome.end, End::NotExecutable(_)) || refused_hosts(outcome).next().is_some()
}

/// How a harness ended, and which hosts it was refused.
pub fn ending(outcome: &Outcome) -> String {
    let end = match &outcome.end {
        End::NotExecutable(why) => format!("it cannot be executed: {why}"),
        end => format!("exit status {}", end.exit_status()),
    };
    match refused_hosts(outcome)
        .take(5)
        .collect::<Vec<_>>()
        .join(", ")
    {
        hosts if hosts.is_empty() => end,
        hosts => format!(
            "{end}; it was not allowed to reach {hosts}, which `allow_hosts` in its `[harness]` table would change"
        ),
    }
}

/// For a broker: passes each question to its owner, who has the terminal.
pub fn person_behind(owner: &Arc<Channel>) -> Prompter {
    let owner = owner.clone();
    Box::new(move |question, is_settled| {
        Some(
            owner
                .ask(&Word::Ask(question.clone()), &|| !is_settled())?
                .0,
        )
    })
}

/// Without a terminal, it says how to answer.
pub fn ask_on_terminal(
    question: &Question,
    is_settled: &dyn Fn() -> bool,
    warn: fn(&str),
) -> Option<Answer> {
    let Some(terminal) = Terminal::take(ringfence_sys::process::own_group()) else {
        warn(&format!(
            "waiting for `ringfence approve {}`, to {}",
            question.id,
            question.headline()
        ));
        return None;
    };
    terminal.ask(question, is_settled)
}

pub fn answer(question: &Question, reply: &Channel, warn: fn(&str)) {
    ask_on_terminal(question, &|| reply.is_ready(Duration::ZERO), warn)
        .iter()
        .for_each(|answer| reply.notify(answer));
}
