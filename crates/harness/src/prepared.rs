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

use crate::agents::adapter;
use crate::launch::{Launch, LaunchRequest, Purpose, Syntax, replace_file};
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

/// The run's own directory. However the run ends, a refreshed sign-in is copied back before that is removed.
pub fn run_directory(run: &RunContext) -> Result<TempDirGuard, Error> {
    TempDirGuard::with_cleanup(&State::of(&run.sources.context).path("live")?, "", |dir| {
        if let [Ok(link), Ok(real)] = SIGN_IN_LINKS.map(|name| std::fs::read_link(dir.join(name))) {
            let _ = SignIn { real, link }.sync_credentials();
        }
    })
}

impl PreparedLaunch {
    /// Writes the harness's files, resolves its sandbox's policy and logs the launch.
    pub fn new(
        request: &LaunchRequest<'_>,
        mut launch: Launch,
        warn: fn(&str),
    ) -> Result<Self, Error> {
        let socket = ringfence_broker::relay::with_socket_path(request.dir, UnixListener::bind)
            .map_err(failed_on("listen in", request.dir))?;
        let resolved = request.resolved;
        let sources = &request.run.sources;
        for file in &launch.config_files {
            let text = match file.syntax {
                Syntax::Json => file.content.to_string(),
                Syntax::Toml => toml::to_string(&file.content).map_err(|error| {
                    Error::new(format!(
                        "cannot write {}'s configuration: {error}",
                        resolved.harness.title()
                    ))
                })?,
            };
            replace_file(&file.path, &text)?;
        }
        for notice in &launch.notices {
            warn(notice);
        }
        if request.policy().approvals.bypassed {
            launch.mask = Default::default();
        } else if request.policy().full_access {
            warn("with full access, a command that means to can reach the harness's sign-in");
        }
        if let Some(SignIn { real, link }) = &launch.sign_in {
            for (name, target) in SIGN_IN_LINKS.into_iter().zip([link, real]) {
                std::os::unix::fs::symlink(target, request.dir.join(name))
                    .map_err(failed_on("write to", request.dir))?;
            }
        }
        let policy = if launch.is_native {
            sources.unconfined_harness_policy(&launch.sandbox)
        } else {
            sources.harness_policy(&launch.sandbox)
        }?;
        let commands = request.policy();
        let fields = json!({
            "harness": resolved.harness,
            "mechanism": resolved.mechanism,
            "model": resolved.model.as_ref().map(escaped),
            "policy": escaped(&commands.name.value),
            "full_access": commands.full_access,
            "approval_policy": commands.approvals.policy.value.name(),
            "unattended": matches!(request.purpose, Purpose::Turn { .. }),
        });
        request.run.audit.record_or_warn("harness", fields, warn);
        let needs_broker = request.has_tools && !launch.is_native;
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
        request: &LaunchRequest<'_>,
        parent: &Arc<Channel>,
        sends_interrupt: bool,
        warn: fn(&str),
    ) -> Result<Option<Broker>, Error> {
        let mut broker = None;
        if let Some(socket) = self.broker_socket.take() {
            let LaunchRequest {
                run,
                options,
                resolved,
                ..
            } = request;
            let mut broker_options = BrokerOptions {
                mask: std::mem::take(&mut self.launch.mask),
                servers: std::mem::take(&mut self.launch.servers),
                prompter: Some(ask_through(parent.clone())),
                consult: crate::start_consult_if_used(run)?,
                lacks_our_tools: resolved.mechanism == Mechanism::Executor,
                interrupt: None,
            };
            if sends_interrupt {
                let parent = parent.clone();
                broker_options.interrupt =
                    Some(Box::new(move || parent.notify(&BrokerMessage::Interrupt)));
            }
            let started = Broker::start(run, options, broker_options, warn)?;
            started.serve_relays(socket, adapter(resolved.harness).executor_protocol());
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
