//! Serves the tools over MCP, on standard input and output.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use ringfence_approval::{Consult, Question, Speaker};
use ringfence_base::text::escaped;
use ringfence_base::{Error, failed, lock};
use ringfence_policy::approvals::Category;
use ringfence_run::RunContext;
use ringfence_sandbox::Options;
use rmcp::model::{
    CallToolRequestParams, CallToolResponse, CallToolResult, ContentBlock, ElicitRequest,
    Implementation, InputRequest, InputRequiredResult, ListToolsResult, PaginatedRequestParams,
    ProtocolVersion, ServerCapabilities, ServerConfig,
};
use rmcp::service::RequestContext;
use rmcp::{ErrorData, RoleServer, ServerHandler, ServiceExt};
use serde_json::{Value, json};
use tokio::time::{Instant, sleep};

use crate::job::{End, Job, JobState, TICK, Work};
use crate::outcome::Outcome;
use crate::session::Session;
use crate::tools::{self, Call};
use crate::{BrokerOptions, elicit};

/// How long a background command, or one that was typed into, has to show what comes of it.
const GLIMPSE: Duration = Duration::from_millis(400);

/// Below the time after which a harness gives up on a call.
const HARNESS_PATIENCE: Duration = Duration::from_secs(600);

type Context = RequestContext<RoleServer>;

pub struct Server {
    session: Arc<Session>,
    /// Every call returns within this.
    patience: Duration,
    /// Whether Ringfence launched the client, and so puts questions to the user itself.
    is_ours: bool,
    files_only: bool,
    /// The last question that was sent to the client.
    elicited: Mutex<String>,
}

/// When a call returns before its job has ended.
#[derive(Clone, Copy)]
struct Manner {
    patience: Duration,
    background: bool,
    /// Whether it waits for an answer that only `ringfence approve` can give. The agent has to hear of it first.
    waits_for_approve: bool,
}

/// Serves until the client hangs up. `patience` must be shorter than the client's time-out for a call.
/// The process must have no other thread.
pub fn serve(
    run_context: &Arc<RunContext>,
    options: &Options,
    patience: Duration,
    consult: Option<Consult>,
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
        patience,
        is_ours: false,
        ..Server::for_harness(&session, false)
    };
    let served = runtime.block_on(async {
        let served = match server.serve(rmcp::transport::io::stdio_pipes()).await {
            Ok(service) => service
                .waiting()
                .await
                .map(drop)
                .map_err(|error| error.to_string()),
            Err(rmcp::service::ServerInitializeError::ConnectionClosed(_)) => Ok(()),
            Err(error) => Err(error.to_string()),
        };
        session.end().await;
        served
    });
    runtime.shutdown_background();
    served.map_err(|why| Error::new(format!("the MCP session failed: {}", escaped(why))))
}

async fn cancelled(context: Option<&Context>) {
    match context {
        Some(context) => context.ct.cancelled().await,
        None => std::future::pending().await,
    }
}

/// One line for each argument, with texts as they are, so that secrets in them can be recognised.
fn transcribe(name: &str, arguments: &Value) -> String {
    let fields = arguments.as_object().into_iter().flatten();
    let lines = fields.map(|(key, value)| {
        format!(
            "\n{key}: {}",
            value.as_str().map_or_else(|| value.to_string(), Into::into)
        )
    });
    format!("{name}{}", lines.collect::<String>())
}

impl Server {
    pub fn for_harness(session: &Arc<Session>, files_only: bool) -> Self {
        let (session, elicited) = (session.clone(), Mutex::default());
        Self {
            session,
            patience: HARNESS_PATIENCE,
            is_ours: true,
            files_only,
            elicited,
        }
    }

    fn offers(&self, tool: &str) -> bool {
        !self.files_only || tools::FILE_TOOLS.contains(&tool)
    }

    pub async fn answer(
        &self,
        request: CallToolRequestParams,
        context: Option<&Context>,
    ) -> CallToolResponse {
        let response = self
            .call(request, context)
            .await
            .unwrap_or_else(|why| self.respond(&Outcome::invalid(why)));
        self.session.heed_breaker().await;
        response
    }

    async fn call(
        &self,
        request: CallToolRequestParams,
        context: Option<&Context>,
    ) -> Result<CallToolResponse, String> {
        if !self.offers(&request.name) {
            return Err("there is no such tool".to_owned());
        }
        let (session, arguments) = (
            &self.session,
            Value::from(request.arguments.unwrap_or_default()),
        );
        let usual = Manner {
            patience: self.patience,
            background: false,
            waits_for_approve: false,
        };
        if let Some(state) = request.request_state {
            // The same call again, with the user's answer.
            let asked = lock(&self.elicited).clone();
            if let Some(result) = request
                .input_responses
                .as_ref()
                .and_then(|results| results.get(&asked))
            {
                session.approvals.answer(&asked, elicit::answer(result));
            }
            let job = session.job(
                state
                    .parse()
                    .map_err(|_| "the request's state is not one of ours")?,
            )?;
            let manner = Manner {
                background: arguments["background"] == true,
                waits_for_approve: true,
                ..usual
            };
            return Ok(self.attend(&job, manner, context).await);
        }
        session
            .approvals
            .note(Speaker::ToolCall, || transcribe(&request.name, &arguments));
        let (job, manner) = match tools::parse(
            &session.run_context,
            session.longest,
            &request.name,
            arguments,
        )? {
            Call::Start { work, background } => (
                session.start_job(work, None)?,
                Manner {
                    background,
                    ..usual
                },
            ),
            Call::Wait { job, patience } => {
                let patience = patience.map_or(self.patience, |wanted| wanted.min(self.patience));
                (
                    session.job(job)?,
                    Manner {
                        patience,
                        waits_for_approve: true,
                        ..usual
                    },
                )
            }
            Call::Stop { job } => (
                session.job(job).inspect(|job| job.stop())?,
                Manner {
                    waits_for_approve: true,
                    ..usual
                },
            ),
            Call::Input { job, text, close } => {
                let to = Some(session.job(job)?).filter(|job| job.takes_input);
                let to = to.ok_or("that job takes no input; start it with `background`")?;
                let typing = session.start_job(
                    Work::Input {
                        to: to.clone(),
                        text,
                        close,
                    },
                    None,
                )?;
                let interruption = self.wait(&typing, usual, context).await;
                if *typing.stage.borrow() != JobState::Over(End::Done) {
                    return Ok(interruption.unwrap_or_else(|| self.report(&typing)));
                }
                session.forget(&typing);
                (
                    to,
                    Manner {
                        background: true,
                        ..usual
                    },
                )
            }
        };
        Ok(self.attend(&job, manner, context).await)
    }

    async fn attend(
        &self,
        job: &Job,
        manner: Manner,
        context: Option<&Context>,
    ) -> CallToolResponse {
        self.wait(job, manner, context)
            .await
            .unwrap_or_else(|| self.report(job))
    }

    /// Returns something only if the client must ask its user first.
    async fn wait(
        &self,
        job: &Job,
        manner: Manner,
        context: Option<&Context>,
    ) -> Option<CallToolResponse> {
        let (approvals, mut stage, start) = (
            &self.session.approvals,
            job.stage.subscribe(),
            Instant::now(),
        );
        let mut quiet_since = start;
        loop {
            tokio::select! {
                _ = stage.wait_for(|stage| matches!(stage, JobState::Over(_))) => return None,
                () = sleep(TICK) => {}
                () = cancelled(context) => {
                    // Whoever merely stops waiting leaves the job alone.
                    (!manner.waits_for_approve && !manner.background).then(|| job.stop());
                    return None;
                }
            }
            let question = approvals.pending();
            if question.is_some() || *job.stage.borrow() == JobState::Screening {
                quiet_since = Instant::now();
            }
            match (
                question.filter(|question| question.for_person && !self.is_ours),
                context,
            ) {
                (Some(question), Some(context)) if self.may_elicit(context) => {
                    if let response @ Some(_) = self.elicit(job, question, context) {
                        return response;
                    }
                }
                (Some(_), _) if !manner.waits_for_approve && start.elapsed() > GLIMPSE => {
                    return None;
                }
                _ => {}
            }
            if start.elapsed() >= manner.patience
                || (manner.background && quiet_since.elapsed() > GLIMPSE)
            {
                return None;
            }
        }
    }

    fn may_elicit(&self, context: &Context) -> bool {
        let capability = context
            .client_capabilities()
            .and_then(|capabilities| capabilities.elicitation);
        capability.is_some_and(|capability| capability.supports_form())
            && self
                .session
                .run_context
                .policy
                .approvals
                .policy
                .value
                .may_ask(Category::Elicitation)
    }

    fn elicit(&self, job: &Job, question: Question, context: &Context) -> Option<CallToolResponse> {
        if std::mem::replace(&mut *lock(&self.elicited), question.id.clone()) == question.id {
            return None;
        }
        let request = elicit::request(&question)?;
        if context
            .protocol_version()
            .is_some_and(|version| version >= ProtocolVersion::V_2026_07_28)
        {
            let requests = [(
                question.id,
                InputRequest::Elicitation(ElicitRequest::new(request)),
            )];
            return Some(
                InputRequiredResult::new(Some(requests.into()), Some(job.number.to_string()))
                    .into(),
            );
        }
        let patience = self.session.run_context.policy.approvals.timeout;
        let (peer, approvals) = (context.peer.clone(), self.session.approvals.clone());
        tokio::spawn(async move {
            if let Ok(result) = peer
                .create_elicitation_with_timeout(request, Some(patience))
                .await
            {
                approvals.answer(&question.id, elicit::answer(&json!(result)));
            }
        });
        None
    }

    fn report(&self, job: &Job) -> CallToolResponse {
        let outcome = Outcome::of(&self.session, job);
        if outcome.is_over() {
            self.session.forget(job);
        }
        self.respond(&outcome)
    }

    fn respond(&self, outcome: &Outcome) -> CallToolResponse {
        let text = outcome.text();
        self.session
            .approvals
            .note(Speaker::ToolResult, || text.clone());
        let mut result = CallToolResult::success(vec![ContentBlock::text(text)]);
        // Claude Code would show the model this in place of the text.
        result.structured_content = (!self.is_ours).then(|| json!(outcome));
        result.is_error = Some(outcome.is_error());
        result.into()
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
        serde_json::from_value(
            tools::definitions()
                .into_iter()
                .filter(is_offered)
                .collect(),
        )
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
