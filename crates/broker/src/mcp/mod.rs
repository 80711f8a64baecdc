//! Serves the tools over MCP: on standard input and output for `ringfence mcp`, or to a harness.
//!
//! `call` answers one tool call, and `wait` decides when it returns.

mod call;
mod wait;

use std::sync::{Arc, Mutex};
use std::time::Duration;

use ringfence_approval::AskHarness;
use ringfence_base::text::escaped;
use ringfence_base::{Error, failed};
use ringfence_run::RunContext;
use ringfence_sandbox::Options;
use rmcp::model::{
    CallToolRequestParams, CallToolResponse, Implementation, ListToolsResult,
    PaginatedRequestParams, ServerCapabilities, ServerConfig,
};
use rmcp::service::{RequestContext, ServerInitializeError};
use rmcp::{ErrorData, RoleServer, ServerHandler, ServiceExt};
use serde_json::Value;

use crate::session::Session;
use crate::{BrokerOptions, tools};

/// This is below the time after which a harness gives up on a call.
const HARNESS_MAX_WAIT: Duration = Duration::from_secs(600);

type Context = RequestContext<RoleServer>;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Client {
    /// Ringfence launched it, and puts questions to the user itself.
    Harness,
    /// It launched Ringfence, so questions go through it or through `ringfence approve`.
    External,
}

/// The MCP server for one client.
pub struct Server {
    session: Arc<Session>,
    client: Client,
    /// Every call returns within this time.
    max_wait: Duration,
    /// Whether it offers only [`tools::FILE_TOOLS`].
    files_only: bool,
    /// The id of the last question that was sent to the client.
    last_elicited: Mutex<String>,
}

/// Serves until the client hangs up. `max_wait` must be shorter than the client's time-out for a call.
/// The process must have no other thread.
pub fn serve(
    run_context: &Arc<RunContext>,
    options: &Options,
    max_wait: Duration,
    consult: Option<AskHarness>,
    warn: fn(&str),
) -> Result<(), Error> {
    let broker_options = BrokerOptions {
        consult,
        ..BrokerOptions::default()
    };
    let session = Session::start(run_context, options, broker_options, warn)?;
    session.open()?;
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()
        .map_err(failed("start the server"))?;
    let server = Server {
        session: session.clone(),
        client: Client::External,
        max_wait,
        files_only: false,
        last_elicited: Mutex::default(),
    };
    let served = runtime.block_on(async {
        let served = server.serve_stdio().await;
        session.end().await;
        served
    });
    runtime.shutdown_background();
    served.map_err(|why| Error::new(format!("the MCP session failed: {}", escaped(why))))
}

impl Server {
    pub fn for_harness(session: &Arc<Session>, files_only: bool) -> Self {
        Self {
            session: session.clone(),
            client: Client::Harness,
            max_wait: HARNESS_MAX_WAIT,
            files_only,
            last_elicited: Mutex::default(),
        }
    }

    async fn serve_stdio(self) -> Result<(), String> {
        let service = match self.serve(rmcp::transport::io::stdio_pipes()).await {
            Ok(service) => service,
            Err(ServerInitializeError::ConnectionClosed(_)) => return Ok(()),
            Err(error) => return Err(error.to_string()),
        };
        service.waiting().await.map_err(|error| error.to_string())?;
        Ok(())
    }

    fn offers(&self, tool: &str) -> bool {
        !self.files_only || tools::FILE_TOOLS.contains(&tool)
    }
}

impl ServerHandler for Server {
    fn get_info(&self) -> ServerConfig {
        let instructions = crate::briefing(&self.session.run_context.policy);
        ServerConfig::new(ServerCapabilities::builder().enable_tools().build())
            .with_server_info(Implementation::new("ringfence", env!("CARGO_PKG_VERSION")))
            .with_instructions(instructions)
    }

    async fn list_tools(
        &self,
        _: Option<PaginatedRequestParams>,
        _: Context,
    ) -> Result<ListToolsResult, ErrorData> {
        let is_offered = |tool: &Value| tool["name"].as_str().is_some_and(|name| self.offers(name));
        let offered = tools::definitions()
            .into_iter()
            .filter(is_offered)
            .collect();
        serde_json::from_value(offered)
            .map(ListToolsResult::with_all_items)
            .map_err(|error| ErrorData::internal_error(error.to_string(), None))
    }

    async fn call_tool(
        &self,
        request: CallToolRequestParams,
        context: Context,
    ) -> Result<CallToolResponse, ErrorData> {
        Ok(self.answer(request, Some(&context)).await)
    }
}
