//! One unattended turn of a harness.

use std::io;
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::time::{Duration, Instant};

use ringfence_approval::prompt::ask_on_terminal;
use ringfence_base::{Error, ErrorKind};
use ringfence_policy::Policy;
use ringfence_policy::harness::Harness;
use ringfence_probe::harness::Account;
use ringfence_run::RunContext;
use ringfence_sandbox::{Channel, Child, Options, Outcome, Spawner, Streams, deferred_signals};
use serde_json::Value;

use crate::agents::adapter;
use crate::driver::{Driver, HarnessPipes};
use crate::instructions::{self, Imports};
use crate::launch::{Launch, LaunchRequest, Purpose};
use crate::launcher::{self, describe_end, unlimited};
use crate::prepared::{BrokerMessage, PreparedLaunch, run_directory};
use crate::role::{ResolvedHarness, Role, RoleKind};

pub(crate) const TRIPPED: &str =
    "the reviewer denied too many requests, so the turn was interrupted";
/// How long a harness has to exit by itself once its turn is over.
const EXIT_TIME: Duration = Duration::from_secs(2);
const CANCEL_CHECK: Duration = Duration::from_millis(200);

pub struct Turn {
    /// Ours, never the workspace's.
    pub instructions: String,
    pub prompt: String,
    /// Of the answer. No harness can be relied on to enforce it.
    pub schema: Option<Value>,
    pub timeout: Duration,
    /// Gets one escaped line for each thing that the model does.
    pub progress: fn(&str),
}

#[derive(Debug)]
pub enum Reply {
    /// The model's last message, or with a schema its answer as JSON text. Untrusted, and perhaps empty.
    Answer(String),
    TimedOut,
}

/// Makes the workspace ready for commands.
pub type Preparation<'a> = &'a dyn Fn() -> Result<(), Error>;

type Alteration<'a> = &'a dyn Fn(&LaunchRequest<'_>, &mut Launch) -> Result<(), Error>;

/// How a turn differs from the usual.
#[derive(Clone, Copy, Default)]
pub(crate) struct TurnOptions<'a> {
    pub lacks_tools: bool,
    pub is_personal: bool,
    pub cache_name: Option<&'a str>,
    /// Gets the finished launch before it is put in place.
    pub alter_launch: Option<Alteration<'a>>,
    /// Whether to keep all that the harness sends, and to ask it for its configuration.
    pub reads_back: bool,
    /// Is called while the harness starts, before any command may run.
    pub prepare_workspace: Option<Preparation<'a>>,
    /// The turn is cancelled when this channel closes.
    pub ends_with: Option<&'a Channel>,
}

/// An implementer gets the files that were written for any of the agents.
fn project_instructions(policy: &Policy) -> String {
    let groups: Vec<_> = Harness::all()
        .map(|harness| std::slice::from_ref(&harness.facts().instruction_file))
        .collect();
    instructions::read(policy, &groups, Imports::Follow)
}

impl Role {
    /// Commands run under `run`, in its workspace. When this returns, none of the turn's processes is left, and
    /// this process still has one thread, as it must have had before.
    ///
    /// The harness starts while `prepare` runs, so only one that does not see the workspace may have any to wait for.
    pub fn turn(
        &mut self,
        run: &Arc<RunContext>,
        options: &Options,
        turn: &Turn,
        prepare: Preparation<'_>,
    ) -> Result<Reply, Error> {
        let project = match self.kind {
            RoleKind::Implement => project_instructions(&run.policy),
            RoleKind::Review => String::new(),
        };
        let instructions = format!(
            "{}\n\n{}{project}",
            turn.instructions,
            ringfence_broker::briefing(&run.policy)
        );
        let turn = Turn {
            instructions,
            prompt: turn.prompt.clone(),
            schema: turn.schema.clone(),
            ..*turn
        };
        let mut turn_options = TurnOptions {
            prepare_workspace: Some(prepare),
            cache_name: Some(match self.kind {
                RoleKind::Implement => "task",
                RoleKind::Review => "review",
            }),
            ..TurnOptions::default()
        };
        loop {
            let Some(account) = self.resolved.run_turn(run, options, &turn, turn_options)? else {
                return Ok(Reply::TimedOut);
            };
            turn_options.prepare_workspace = None;
            let why = match account.answer {
                Ok(answer) => return Ok(Reply::Answer(answer)),
                Err(why) => format!("{} failed: {why}", self.harness.title()),
            };
            if account.has_used_tools || !self.fall_back() {
                return Err(Error::new(why));
            }
            (turn.progress)(&format!("{why}; {} takes over", self.harness.title()));
        }
    }
}

impl ResolvedHarness {
    /// Forks the harness's launcher and the driver, and shows the driver's questions until the turn is over.
    /// `None` if the time ran out, or the turn was cancelled.
    pub(crate) fn run_turn(
        &self,
        run: &Arc<RunContext>,
        options: &Options,
        turn: &Turn,
        turn_options: TurnOptions<'_>,
    ) -> Result<Option<Account>, Error> {
        let start = Instant::now();
        let dir = run_directory(run)?;
        let request = LaunchRequest {
            run,
            options,
            resolved: self,
            purpose: Purpose::Turn {
                instructions: &turn.instructions,
                schema: turn.schema.as_ref(),
            },
            is_personal: turn_options.is_personal,
            has_tools: !turn_options.lacks_tools,
            cache_name: turn_options.cache_name,
            dir: dir.path(),
        };
        let mut launch = adapter(self.harness).prepare(&request)?;
        if let Some(alter_launch) = turn_options.alter_launch {
            alter_launch(&request, &mut launch)?;
        }
        let mut prepared = PreparedLaunch::new(&request, launch, turn.progress)?;
        let (launcher, pipes) = start_harness(&prepared, options)?;
        let driver = Spawner::spawn_directly(Streams::only_stderr(), |parent| {
            let driver = Driver {
                request: &request,
                turn,
                reads_back: turn_options.reads_back,
                broker: prepared.start_broker(&request, parent, true, turn.progress)?,
                session_settings: &prepared.launch.session_settings,
                parent,
            };
            driver.run(pipes)
        })?;
        prepared.close_broker_socket();
        if let Some(prepare_workspace) = turn_options.prepare_workspace {
            prepare_workspace()?;
        }
        driver.channel.notify(&BrokerMessage::Ready);

        let failure = |why: &str| Account {
            answer: Err(why.to_owned()),
            has_used_tools: true,
            read_back: None,
        };
        match await_driver(&driver, turn, start, turn_options) {
            TurnEnd::Returned => {}
            TurnEnd::Cancelled => return Ok(None),
            TurnEnd::DriverKilled => return Ok(Some(failure("its broker was killed"))),
            TurnEnd::BreakerTripped => {
                // The harness goes before the broker, so that the model gets no further result.
                drop(launcher);
                return Ok(Some(failure(TRIPPED)));
            }
        }
        let mut account = driver.result()?;
        let harness_end = await_exit(&launcher);
        if let (Err(why), Some(how)) = (&mut account.answer, harness_end) {
            why.push_str(&format!(" ({how})"));
        }
        Ok(Some(account))
    }
}

fn start_harness(
    prepared: &PreparedLaunch,
    options: &Options,
) -> Result<(Child<Outcome>, HarnessPipes), Error> {
    let no_pipe = |_| Error::new("cannot make a pipe");
    let (their_input, input) = UnixStream::pair().map_err(no_pipe)?;
    let (output, their_output) = io::pipe().map_err(no_pipe)?;
    let (errors, their_errors) = io::pipe().map_err(no_pipe)?;
    let streams = Streams {
        input: Some(their_input.as_fd()),
        output: Some(their_output.as_fd()),
        errors: Some(their_errors.as_fd()),
    };
    let mut ours = Some(HarnessPipes {
        input,
        output,
        errors,
    });
    let launcher = launcher::spawn(
        &prepared.policy,
        &unlimited(options),
        &prepared.launch.argv,
        streams,
        || ours = None,
    )?;
    Ok((
        launcher,
        ours.expect("only the forked child closes the pipes"),
    ))
}

enum TurnEnd {
    Returned,
    /// The time ran out, a deferred signal came, or whoever asked for the turn has gone.
    Cancelled,
    BreakerTripped,
    DriverKilled,
}

fn await_driver(
    driver: &Child<Account>,
    turn: &Turn,
    start: Instant,
    turn_options: TurnOptions<'_>,
) -> TurnEnd {
    let is_cancelled = || {
        start.elapsed() >= turn.timeout
            || deferred_signals::caught().is_some()
            || turn_options
                .ends_with
                .is_some_and(|parent| parent.is_ready(Duration::ZERO))
    };
    loop {
        let time_left = turn.timeout.saturating_sub(start.elapsed());
        if !driver.channel.is_ready(time_left.min(CANCEL_CHECK)) {
            if is_cancelled() {
                return TurnEnd::Cancelled;
            }
            continue;
        }
        match driver.channel.receive() {
            Ok(Some((BrokerMessage::Ask(question), Some(reply)))) => {
                Channel::answer(reply, |is_waiting| {
                    let is_settled = || !is_waiting() || deferred_signals::caught().is_some();
                    ask_on_terminal(&question, &is_settled, turn.progress)
                })
            }
            Ok(Some((BrokerMessage::Interrupt, _))) => return TurnEnd::BreakerTripped,
            Ok(Some((BrokerMessage::Returned, _))) => return TurnEnd::Returned,
            _ if is_cancelled() => return TurnEnd::Cancelled,
            _ => return TurnEnd::DriverKilled,
        }
    }
}

/// How the harness ended, if it does so in time and its launcher lives to say.
fn await_exit(launcher: &Child<Outcome>) -> Option<String> {
    if !launcher.channel.is_ready(EXIT_TIME) {
        return None;
    }
    match launcher.wait() {
        Ok(outcome) => Some(describe_end(&outcome)),
        Err(error) if error.kind() == ErrorKind::ChildKilled => None,
        Err(error) => Some(error.message().to_owned()),
    }
}
