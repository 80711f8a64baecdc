//! One unattended turn of a harness.

use std::io::{BufReader, Read};
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::sync::{Arc, Mutex, OnceLock};
use std::time::{Duration, Instant};

use ringfence_approval::RunContext;
use ringfence_base::paths::read_regular;
use ringfence_base::{Error, failed};
use ringfence_broker::Broker;
use ringfence_probe::{Account, Protection, ReadBack};
use ringfence_sandbox::{Channel, Options};
use ringfence_sys::process::exit;
use serde_json::Value;

use crate::child::{Child, Word, ask_on_terminal, unlimited};
use crate::dialogue::{Dialogue, Input, brief};
use crate::isolation::{self, LaunchContext, Purpose};
use crate::role::{ResolvedHarness, Role, RoleKind};
use crate::signals;
use crate::stage::{self, PreparedLaunch};

pub(crate) const TRIPPED: &str =
    "the reviewer denied too many requests, so the turn was interrupted";
const ACCOUNT: &str = "account.json";
const MAX_ACCOUNT: u64 = 256 << 20;
/// How long a harness has to exit by itself once its turn is over.
const EXIT_TIME: Duration = Duration::from_secs(2);
const SIGNAL_CHECK: Duration = Duration::from_millis(200);
const MAX_REASON: usize = 600;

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

/// How a turn differs from the usual.
#[derive(Clone, Copy, Default)]
pub(crate) struct TurnOptions<'a> {
    pub lacks_tools: bool,
    pub is_personal: bool,
    pub duty: Option<&'a str>,
    pub trial: Option<&'a [Protection]>,
    pub reads_back: bool,
    pub meanwhile: Option<Preparation<'a>>,
}

impl Role {
    /// Commands run under `setup`, in its workspace. When this returns, none of the turn's processes is left, and
    /// this process still has one thread, as it must have had before.
    ///
    /// The harness starts while `prepare` runs, so only one that does not see the workspace may have any to wait for.
    pub fn turn(
        &mut self,
        setup: &Arc<RunContext>,
        options: &Options,
        turn: &Turn,
        prepare: Preparation<'_>,
    ) -> Result<Reply, Error> {
        let project = match self.duty {
            RoleKind::Implement => {
                crate::instructions::of(&setup.policy, &[&["AGENTS.md"], &["CLAUDE.md"]], true)
            }
            RoleKind::Review => String::new(),
        };
        let instructions = format!(
            "{}\n\n{}{project}",
            turn.instructions,
            ringfence_broker::briefing(&setup.policy)
        );
        let turn = Turn {
            instructions,
            prompt: turn.prompt.clone(),
            schema: turn.schema.clone(),
            ..*turn
        };
        let mut manner = TurnOptions {
            meanwhile: Some(prepare),
            duty: Some(if self.duty == RoleKind::Review {
                "review"
            } else {
                "task"
            }),
            ..TurnOptions::default()
        };
        loop {
            let Some(account) = self.staffer.attend(setup, options, &turn, manner)? else {
                return Ok(Reply::TimedOut);
            };
            manner.meanwhile = None;
            let why = match account.answer {
                Ok(answer) => return Ok(Reply::Answer(answer)),
                Err(why) => format!("{} failed: {why}", self.harness.title()),
            };
            if account.has_worked || !self.fall_back() {
                return Err(Error::new(why));
            }
            (turn.progress)(&format!("{why}; {} takes over", self.harness.title()));
        }
    }
}

impl ResolvedHarness {
    /// `None` if the time ran out, or a deferred signal came.
    pub(crate) fn attend(
        &self,
        setup: &Arc<RunContext>,
        options: &Options,
        turn: &Turn,
        manner: TurnOptions<'_>,
    ) -> Result<Option<Account>, Error> {
        let (start, dir) = (Instant::now(), stage::directory(setup)?);
        let site = LaunchContext {
            setup,
            options,
            staffer: self,
            purpose: Purpose::Turn {
                instructions: &turn.instructions,
                schema: turn.schema.as_ref(),
            },
            is_personal: manner.is_personal,
            has_tools: !manner.lacks_tools,
            duty: manner.duty,
            trial: manner.trial,
            dir: dir.path(),
        };
        let mut stage = PreparedLaunch::set(&site, turn.progress)?;
        let pipes = (UnixStream::pair(), std::io::pipe(), std::io::pipe());
        let (Ok((their_input, input)), Ok((output, their_output)), Ok((errors, their_errors))) =
            pipes
        else {
            return Err(Error::new("cannot make a pipe"));
        };
        let mut ours = Some((input, output, errors));
        let streams = [
            their_input.as_fd(),
            their_output.as_fd(),
            their_errors.as_fd(),
        ];
        let launcher = Child::confine(
            &stage.policy,
            &unlimited(options),
            &stage.launch.argv,
            streams,
            &mut ours,
        )?;
        drop((their_input, their_output, their_errors));
        let driver = Child::start(|owner| {
            if let Some(pipes) = ours.take() {
                drive(&site, &mut stage, turn, manner, pipes, &owner);
            }
        })?;
        drop(ours);
        stage.leave_door();
        manner.meanwhile.map_or(Ok(()), |prepare| prepare())?;
        driver.channel.notify(&Word::Ready);

        let broken = |why: &str| {
            Ok(Some(Account {
                answer: Err(why.to_owned()),
                has_worked: true,
                read_back: None,
            }))
        };
        loop {
            let left = turn.timeout.saturating_sub(start.elapsed());
            let is_ready = driver.channel.is_ready(left.min(SIGNAL_CHECK));
            match is_ready.then(|| driver.hear(Duration::ZERO)).flatten() {
                Some((Word::Ask(question), Some(reply))) => {
                    let is_settled =
                        || reply.is_ready(Duration::ZERO) || signals::caught().is_some();
                    ask_on_terminal(&question, &is_settled, turn.progress)
                        .iter()
                        .for_each(|answer| reply.notify(answer));
                }
                Some((Word::Interrupt, _)) => {
                    drop(launcher);
                    return broken(TRIPPED);
                }
                Some((Word::Ended(why), _)) => return Err(Error::new(why)),
                Some((Word::Finished, _)) => break,
                _ if start.elapsed() >= turn.timeout || signals::caught().is_some() => {
                    return Ok(None);
                }
                _ if is_ready => return broken("its broker was killed"),
                _ => {}
            }
        }
        let ending = launcher.hear(EXIT_TIME);
        let account = read_regular(&dir.path().join(ACCOUNT), MAX_ACCOUNT);
        let mut account: Account = account
            .and_then(|bytes| Ok(serde_json::from_slice(&bytes)?))
            .map_err(failed("read the turn's result"))?;
        if let (Err(why), Some((Word::Ended(how), _))) = (&mut account.answer, ending) {
            why.push_str(&format!(" ({how})"));
        }
        Ok(Some(account))
    }
}

/// The forked process that holds the dialogue and the broker.
fn drive(
    site: &LaunchContext<'_>,
    stage: &mut PreparedLaunch,
    turn: &Turn,
    manner: TurnOptions<'_>,
    (input, output, mut errors): (UnixStream, std::io::PipeReader, std::io::PipeReader),
    owner: &Arc<Channel>,
) {
    let setup = site.setup;
    let broker = match stage.serve(site, owner, true, turn.progress) {
        Ok(broker) => broker,
        Err(error) => return owner.notify(&Word::Ended(error.message().to_owned())),
    };
    broker
        .iter()
        .for_each(|broker| broker.desk().begin_turn(&turn.prompt));
    let (input, complaint, is_open) = (Input(input), Mutex::new(Vec::new()), OnceLock::new());
    std::thread::scope(|scope| {
        let end = || {
            if let Ok(Some((Word::Ready, _))) = owner.receive() {
                match broker.iter().try_for_each(Broker::open) {
                    Ok(()) => _ = is_open.set(()),
                    Err(error) => owner.notify(&Word::Ended(error.message().to_owned())),
                }
                let _ = owner.receive::<()>();
            }
            broker.iter().for_each(|broker| broker.end());
            exit(0)
        };
        let listen = || {
            let mut buffer = [0; 4096];
            while let Ok(count @ 1..) = errors.read(&mut buffer) {
                let kept = &mut *ringfence_base::lock(&complaint);
                kept.extend(&buffer[..count]);
                kept.drain(..kept.len().saturating_sub(MAX_REASON));
            }
        };
        let thread = std::thread::Builder::new;
        if let Err(error) = thread()
            .spawn_scoped(scope, end)
            .and(thread().spawn_scoped(scope, listen))
        {
            owner.notify(&Word::Ended(format!("cannot start a thread: {error}")));
            exit(0);
        }
        let mut dialogue = Dialogue {
            prompt: &turn.prompt,
            broker: broker.as_ref(),
            input: &input,
            output: BufReader::new(output),
            progress: &|line| (turn.progress)(&setup.audit.redactor.text(line)),
            has_worked: false,
            read_back: manner.reads_back.then(ReadBack::default),
        };
        let answer = isolation::of(site.staffer.harness)
            .converse(site, &mut dialogue)
            .map_err(|why| {
                std::thread::sleep(Duration::from_millis(50));
                let complaint = String::from_utf8_lossy(&ringfence_base::lock(&complaint))
                    .trim()
                    .to_owned();
                let why = if complaint.is_empty() {
                    why
                } else {
                    format!("{why}; it said: {complaint}")
                };
                brief(&setup.audit.redactor.text(&why), 2 * MAX_REASON)
            });
        input.close();
        // An answer for which no command could have run is worth nothing.
        is_open.wait();
        let account = Account {
            answer,
            has_worked: dialogue.has_worked,
            read_back: dialogue.read_back,
        };
        match site.write(ACCOUNT, &serde_json::json!(account).to_string()) {
            Ok(_) => owner.notify(&Word::Finished),
            Err(error) => owner.notify(&Word::Ended(error.message().to_owned())),
        }
        // A harness that cannot write would not get to its end.
        let _ = std::io::copy(&mut dialogue.output, &mut std::io::sink());
    });
}
