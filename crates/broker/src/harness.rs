//! The broker for a harness that Ringfence launched.

use std::os::unix::net::UnixListener;
use std::sync::Arc;

use ringfence_approval::{ApprovalManager, AskHarness, Prompter};
use ringfence_base::{Error, failed};
use ringfence_policy::Policy;
use ringfence_policy::harness::HarnessMask;
use ringfence_run::RunContext;
use ringfence_sandbox::Options;
use rmcp::model::{CallToolRequestParams, CallToolResponse};
use serde_json::{Value, json};
use tokio::runtime::Handle;

use crate::protocol::ExecutorProtocol;
use crate::session::Session;

/// One of the user's MCP servers.
pub struct Server {
    pub name: String,
    pub argv: Vec<String>,
    pub policy: Policy,
}

/// The broker's settings that depend on the harness.
#[derive(Default)]
pub struct BrokerOptions {
    /// What commands must not see of the harness.
    pub mask: HarnessMask,
    pub servers: Vec<Server>,
    pub prompter: Option<Prompter>,
    /// Required if a harness is the auto-reviewer.
    pub consult: Option<AskHarness>,
    /// Whether the model has only the harness's own tools, and so cannot request access.
    pub lacks_our_tools: bool,
    /// Ends the turn, when the circuit breaker has tripped.
    pub interrupt: Option<Box<dyn Fn() + Send + Sync>>,
}

pub struct Broker {
    session: Arc<Session>,
    runtime: Handle,
}

impl Broker {
    /// The process must have no other thread.
    pub fn start(
        run_context: &Arc<RunContext>,
        options: &Options,
        broker_options: BrokerOptions,
        warn: fn(&str),
    ) -> Result<Self, Error> {
        let session = Session::start(run_context, options, broker_options, warn)?;
        let runtime = tokio::runtime::Builder::new_current_thread()
            .enable_all()
            .build();
        let runtime = runtime.map_err(failed("start the broker"))?;
        let broker = Self {
            session,
            runtime: runtime.handle().clone(),
        };
        // A current-thread runtime runs its tasks and I/O only while a thread is in `Runtime::block_on`.
        let drive = move || runtime.block_on(std::future::pending::<()>());
        std::thread::Builder::new()
            .spawn(drive)
            .map_err(failed("start a thread"))?;
        Ok(broker)
    }

    pub fn approvals(&self) -> &ApprovalManager {
        &self.session.approvals
    }

    /// Serves the relays that connect to `listener`. One that asks for the executor is served with `protocol`.
    pub fn serve_relays(&self, listener: UnixListener, protocol: Option<ExecutorProtocol>) {
        let session = self.session.clone();
        self.runtime
            .spawn(crate::relay_listener::serve(session, listener, protocol));
    }

    /// Starts the commands' sandbox, for which every call waits.
    pub fn open(&self) -> Result<(), Error> {
        self.session.open()
    }

    /// From now on, offers to publish each port on which a command starts to listen.
    pub fn offer_ports(&self) {
        self.runtime
            .spawn(crate::publish::watch(self.session.clone()));
    }

    /// Calls one of the tools, and waits. Returns the text for the model, and whether the call succeeded.
    pub fn call(&self, tool: &str, arguments: &Value) -> (String, bool) {
        let request = serde_json::from_value::<CallToolRequestParams>(
            json!({ "name": tool, "arguments": arguments }),
        );
        let Ok(request) = request else {
            return ("the arguments must be an object".to_owned(), false);
        };
        let server = crate::mcp::Server::for_harness(&self.session, false);
        let result = match self.runtime.block_on(server.answer(request, None)) {
            CallToolResponse::Complete(result) => json!(result),
            _ => Value::Null,
        };
        let text = result["content"][0]["text"].as_str().unwrap_or_default();
        let succeeded = result["isError"] == false;
        (text.to_owned(), succeeded)
    }

    pub fn end(&self) {
        self.runtime.block_on(self.session.end());
    }
}
