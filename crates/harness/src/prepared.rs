//! Everything that is in place before a harness starts, and is cleared away after it.

use std::os::unix::net::UnixListener;
use std::sync::Arc;

use ringfence_approval::{Prompter, Question};
use ringfence_base::state::State;
use ringfence_base::text::escaped;
use ringfence_base::{Error, failed_on};
use ringfence_broker::{Broker, BrokerOptions};
use ringfence_policy::Policy;
use ringfence_policy::harness::Mechanism;
use ringfence_run::RunContext;
use ringfence_sandbox::{Channel, ProcessMessage, TempDirGuard};
use serde_json::json;

use crate::isolation::{self, Launch, LaunchContext, Purpose};
use crate::sign_in::SignIn;

/// The messages between the broker's process and its parent, on which a question is one for the user.
pub type BrokerMessage = ProcessMessage<Question>;

/// Two symlinks in the run's directory, from which the clean-up process learns where the harness's private
/// sign-in is, and where the user's own is.
const SIGN_IN_LINKS: [&str; 2] = ["sign-in-link", "sign-in"];

pub struct PreparedLaunch {
    pub launch: Launch,
    /// Of the harness's own sandbox.
    pub policy: Arc<Policy>,
    broker_socket: Option<UnixListener>,
}

/// The run's own directory. However the run ends, a refreshed sign-in is carried back before that goes.
pub fn run_directory(run_context: &RunContext) -> Result<TempDirGuard, Error> {
    TempDirGuard::with_cleanup(
        &State::of(&run_context.sources.context).path("live")?,
        "",
        |dir| {
            if let [Ok(link), Ok(real)] =
                SIGN_IN_LINKS.map(|name| std::fs::read_link(dir.join(name)))
            {
                let _ = SignIn { real, link }.sync_credentials();
            }
        },
    )
}

impl PreparedLaunch {
    /// Writes the harness's files, resolves its sandbox's policy and logs the launch.
    pub fn new(launch_context: &LaunchContext<'_>, warn: fn(&str)) -> Result<Self, Error> {
        let socket = ringfence_broker::relay::through(launch_context.dir, UnixListener::bind)
            .map_err(failed_on("listen in", launch_context.dir))?;
        let resolved = launch_context.resolved;
        let sources = &launch_context.run_context.sources;
        let mut launch = isolation::of(resolved.harness).prepare(launch_context)?;
        launch.notices.iter().for_each(|notice| warn(notice));
        if launch_context.run_context.policy.approvals.bypassed {
            launch.veil = Default::default();
        } else if launch_context.run_context.policy.full_access {
            warn("with full access, a command that means to can reach the harness's sign-in");
        }
        if let Some(SignIn { real, link }) = &launch.sign_in {
            for (name, target) in SIGN_IN_LINKS.into_iter().zip([link, real]) {
                std::os::unix::fs::symlink(target, launch_context.dir.join(name))
                    .map_err(failed_on("write to", launch_context.dir))?;
            }
        }
        let policy = if launch.is_native {
            sources.leave_open(&launch.enclosure)
        } else {
            sources.enclose(&launch.enclosure)
        }?;
        let fields = json!({
            "harness": resolved.harness, "mechanism": resolved.mechanism, "model": resolved.model.as_ref().map(escaped),
            "policy": escaped(&launch_context.run_context.policy.name.value), "full_access": launch_context.run_context.policy.full_access,
            "approval_policy": launch_context.run_context.policy.approvals.policy.value.name(),
            "unattended": matches!(launch_context.purpose, Purpose::Turn { .. }),
        });
        launch_context
            .run_context
            .audit
            .record_or_warn("harness", fields, warn);
        let needs_broker = launch_context.has_tools && !launch.is_native;
        Ok(Self {
            launch,
            policy: policy.into(),
            broker_socket: if needs_broker { Some(socket) } else { None },
        })
    }

    /// Runs in the broker's process, which is forked and has no thread yet. Questions, and the breaker's
    /// interruption if `sends_interrupt`, go to `parent`. `None` if the harness needs no broker.
    pub fn start_broker(
        &mut self,
        launch_context: &LaunchContext<'_>,
        parent: &Arc<Channel>,
        sends_interrupt: bool,
        warn: fn(&str),
    ) -> Result<Option<Broker>, Error> {
        let mut broker = None;
        if let Some(socket) = self.broker_socket.take() {
            let LaunchContext {
                run_context,
                options,
                resolved,
                ..
            } = launch_context;
            let mut broker_options = BrokerOptions {
                mask: std::mem::take(&mut self.launch.veil),
                servers: std::mem::take(&mut self.launch.servers),
                prompter: Some(ask_through(parent.clone())),
                consult: crate::start_consult_if_used(run_context)?,
                lacks_our_tools: resolved.mechanism == Mechanism::Executor,
                interrupt: None,
            };
            if sends_interrupt {
                let parent = parent.clone();
                broker_options.interrupt =
                    Some(Box::new(move || parent.notify(&BrokerMessage::Interrupt)));
            }
            let started = Broker::start(run_context, options, broker_options, warn)?;
            started.attend(socket);
            broker = Some(started);
        }
        if let Some(sign_in) = self.launch.sign_in.take() {
            sign_in.watch();
        }
        Ok(broker)
    }

    /// For the parent of the broker's process. Only that one keeps the socket, so that a relay fails once it has gone.
    pub fn close_broker_socket(&mut self) {
        self.broker_socket = None;
    }
}

/// Passes each question to the parent process, which has the terminal.
fn ask_through(parent: Arc<Channel>) -> Prompter {
    Box::new(move |question, is_settled| {
        let (answer, _) = parent.ask(&BrokerMessage::Ask(question.clone()), &|| !is_settled())?;
        Some(answer)
    })
}
