//! A process that is forked before any thread exists, and forks a launcher for each sandbox. It holds the
//! configuration as it was read at launch, so nothing that a command changes can widen a later sandbox.

use std::ffi::OsString;
use std::io::{self, Read};
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Arc;
use std::time::Duration;

use ringfence_approval::RunContext;
use ringfence_base::{Error, failed};
use ringfence_policy::Shape;
use ringfence_policy::denials::Denial;
use ringfence_policy::grants::{AccessRequest, Resource};
use ringfence_sandbox::{Channel, Limits, Options, Part, RunHooks, send_denials, use_as_streams};
use ringfence_sys::process::{exit, fork, lend_program};
use rustix::process::WaitOptions;
use serde::{Deserialize, Serialize};

use crate::BrokerOptions;

const CHECK_TIME: Duration = Duration::from_secs(10);
const MAX_CHECK_OUTPUT: u64 = 64 << 10;

#[derive(Serialize, Deserialize)]
pub struct SpawnRequest {
    pub granted: Vec<Resource>,
    pub shape: Shape,
    pub program: Program,
}

#[derive(Serialize, Deserialize)]
pub enum Program {
    /// It reads from the stream.
    Executor,
    /// A script, whose output goes to the stream.
    Check(String),
    /// One of the company's servers, which talks over the stream.
    Server(usize),
}

/// What a launcher, or the gate in its sandbox, tells the broker.
#[derive(Serialize, Deserialize)]
pub enum Report {
    Plan {
        has_gate: bool,
        has_namespaces: bool,
        notices: Vec<String>,
    },
    /// Perhaps with a socket that is to be closed once the denial is logged.
    Denied(Denial),
    /// With a socket for the passage.
    Ask(AccessRequest),
    Ended(String),
}

pub struct Spawner(Channel);

impl Spawner {
    pub fn start(
        setup: &RunContext,
        options: &Options,
        company: &BrokerOptions,
    ) -> Result<Arc<Self>, Error> {
        let (ours, theirs) = Channel::pair()?;
        if fork().map_err(failed("start a process"))?.is_some() {
            return Ok(Arc::new(Self(ours)));
        }
        drop(ours);
        if ringfence_sandbox::detach().is_err() {
            exit(1);
        }
        while let Ok(Some((order, Some(broker)))) = theirs.receive::<SpawnRequest>() {
            while let Ok(Some(_)) = rustix::process::wait(WaitOptions::NOHANG) {}
            if fork() == Ok(None) {
                drop(theirs);
                let broker = Arc::new(Channel::from(broker));
                let why = launch(setup, options, company, &order, &broker)
                    .unwrap_or_else(|error| error.message().to_owned());
                broker.notify(&Report::Ended(why));
                exit(0);
            }
        }
        exit(0)
    }

    /// The sandbox lives until the returned channel is closed.
    pub fn order(&self, order: &SpawnRequest, stream: BorrowedFd<'_>) -> Result<Channel, Error> {
        let (ours, theirs) = Channel::pair()?;
        let sent = ours
            .send(&(), Some(stream))
            .and_then(|()| self.0.send(order, Some(theirs.as_fd())));
        sent.map(|()| ours).map_err(failed("start a sandbox"))
    }

    /// Runs a reviewer's check, and returns its output.
    pub fn check(&self, script: &str) -> String {
        let run = || {
            let (output, input) = io::pipe().map_err(failed("make a pipe"))?;
            let order = SpawnRequest {
                granted: Vec::new(),
                shape: Shape::ReadOnly,
                program: Program::Check(script.to_owned()),
            };
            let launcher = self.order(&order, input.as_fd())?;
            drop(input);
            let mut bytes = Vec::new();
            output
                .take(MAX_CHECK_OUTPUT)
                .read_to_end(&mut bytes)
                .map_err(failed("read the output"))?;
            let mut reports = std::iter::from_fn(|| launcher.receive().ok().flatten());
            let end = reports.find_map(|(report, _)| {
                if let Report::Ended(why) = report {
                    Some(why)
                } else {
                    None
                }
            });
            Ok(format!(
                "{}\n[{}]",
                String::from_utf8_lossy(&bytes),
                end.unwrap_or_default()
            ))
        };
        run().unwrap_or_else(|error: Error| format!("[{}]", error.message()))
    }
}

/// Returns how the sandbox ended.
fn launch(
    setup: &RunContext,
    options: &Options,
    company: &BrokerOptions,
    order: &SpawnRequest,
    broker: &Arc<Channel>,
) -> Result<String, Error> {
    let Ok(Some(((), Some(stream)))) = broker.receive() else {
        return Err(Error::new("the broker has gone"));
    };
    let server = match order.program {
        Program::Server(index) => Some(
            company
                .servers
                .get(index)
                .ok_or_else(|| Error::new("there is no such server"))?,
        ),
        _ => None,
    };
    let policy = match server {
        Some(server) => server.policy.clone(),
        None => {
            let mut policy = setup.policy_with(&order.granted, order.shape)?;
            policy
                .draw(&company.veil, &setup.sources.context)
                .map(|()| policy)?
        }
    };
    let timeout = matches!(order.program, Program::Check(_)).then_some(CHECK_TIME);
    let (null, limits) = (
        rustix::stdio::stdout(),
        Limits {
            timeout,
            ..options.limits
        },
    );
    let mut hooks = RunHooks {
        lifeline: Some(broker.clone()),
        ..RunHooks::default()
    };
    let mut program = None;
    if timeout.is_none() {
        hooks.denials = Some(send_denials(broker.clone(), Report::Denied));
    }
    let (streams, arguments) = match &order.program {
        Program::Server(_) => (
            [stream.as_fd(), stream.as_fd(), null],
            server.map(|server| server.argv.clone()).unwrap_or_default(),
        ),
        Program::Check(script) => (
            [rustix::stdio::stdin(), stream.as_fd(), stream.as_fd()],
            vec!["bash".into(), "-c".into(), script.clone()],
        ),
        Program::Executor => {
            let asker = broker.clone();
            hooks.approver = Some(Arc::new(move |need, is_waiting| {
                Some(asker.ask(&Report::Ask(need.clone()), is_waiting)?.0)
            }));
            let (path, _) = program
                .insert(lend_program().map_err(failed("copy this program into the sandbox"))?);
            (
                [stream.as_fd(), null, null],
                vec![
                    path.to_string_lossy().into_owned(),
                    crate::executor::SUBCOMMAND.into(),
                ],
            )
        }
    };
    use_as_streams(streams).map_err(failed("set up the streams"))?;
    drop(stream);
    let arguments: Vec<OsString> = arguments.into_iter().map(Into::into).collect();
    let outcome = ringfence_sandbox::run(
        &policy.into(),
        &Options {
            limits,
            ..options.clone()
        },
        &arguments,
        &hooks,
        |plan, enforcers| {
            broker.notify(&Report::Plan {
                has_gate: plan.uses(Part::Gate),
                has_namespaces: plan.uses(Part::Namespaces),
                notices: plan.notices(enforcers),
            })
        },
    );
    // Whoever reads the output waits for its end.
    let _ = use_as_streams([rustix::stdio::stdin(); 3]);
    let outcome = outcome?;
    let limits = outcome
        .limits_reached
        .iter()
        .map(|limit| format!(", at its --{} limit", limit.name()));
    Ok(format!(
        "exit status {}{}",
        outcome.end.exit_status(),
        limits.collect::<String>()
    ))
}
