//! Turns one tool call into a job, or finds the job that it names, and makes the response.

use ringfence_approval::Speaker;
use ringfence_base::lock;
use rmcp::model::{CallToolRequestParams, CallToolResponse, CallToolResult, ContentBlock};
use serde_json::{Value, json};

use super::wait::WaitOptions;
use super::{Client, Context, Server};
use crate::elicit;
use crate::job::{End, Job, JobState, Work};
use crate::outcome::Outcome;
use crate::tools::{self, Call};

/// One line for each argument, with texts as they are, so that secrets in them can be recognised.
fn transcribe(name: &str, arguments: &Value) -> String {
    let mut text = name.to_owned();
    for (key, value) in arguments.as_object().into_iter().flatten() {
        match value.as_str() {
            Some(string) => text += &format!("\n{key}: {string}"),
            None => text += &format!("\n{key}: {value}"),
        }
    }
    text
}

impl Server {
    /// Serves one call. `context` is `None` if the call did not come over MCP.
    pub async fn answer(
        &self,
        request: CallToolRequestParams,
        context: Option<&Context>,
    ) -> CallToolResponse {
        let response = match self.call(request, context).await {
            Ok(response) => response,
            Err(why) => self.respond(&Outcome::invalid(why)),
        };
        self.session.interrupt_if_tripped().await;
        response
    }

    /// An error says why the call is invalid.
    async fn call(
        &self,
        request: CallToolRequestParams,
        context: Option<&Context>,
    ) -> Result<CallToolResponse, String> {
        if !self.offers(&request.name) {
            return Err("there is no such tool".to_owned());
        }
        let session = &self.session;
        let arguments = Value::from(request.arguments.unwrap_or_default());
        let mut options = self.usual_wait();

        if let Some(state) = request.request_state {
            // The client repeats a call with its user's answer. The state is the number of the call's job.
            let question = lock(&self.last_elicited).clone();
            if let Some(responses) = &request.input_responses
                && let Some(response) = responses.get(&question)
            {
                session
                    .approvals
                    .answer(&question, elicit::answer(response));
            }
            let number = state
                .parse()
                .map_err(|_| "the request's state is not one of ours")?;
            let job = session.job(number)?;
            options.background = arguments["background"] == true;
            options.is_follow_up = true;
            return Ok(self.wait_and_report(&job, options, context).await);
        }

        session
            .approvals
            .note(Speaker::ToolCall, || transcribe(&request.name, &arguments));
        let job = match tools::parse(
            &session.run_context,
            session.max_timeout,
            &request.name,
            arguments,
        )? {
            Call::Start { work, background } => {
                options.background = background;
                session.start_job(work, None)?
            }
            Call::Wait { job, max_wait } => {
                if let Some(wanted) = max_wait {
                    options.max_wait = wanted.min(self.max_wait);
                }
                options.is_follow_up = true;
                session.job(job)?
            }
            Call::Stop { job } => {
                let job = session.job(job)?;
                job.stop();
                options.is_follow_up = true;
                job
            }
            Call::Input { job, text, close } => {
                let job = session.job(job)?;
                if !job.takes_input {
                    return Err("that job takes no input; start it with `background`".to_owned());
                }
                // The input is a job of its own, because it is screened and may wait for an approval.
                let to = job.clone();
                let sending = session.start_job(Work::Input { to, text, close }, None)?;
                let elicitation = self.wait(&sending, options, context).await;
                if *sending.state.borrow() != JobState::Over(End::Done) {
                    return Ok(elicitation.unwrap_or_else(|| self.report(&sending)));
                }
                session.forget(&sending);
                options.background = true;
                job
            }
        };
        Ok(self.wait_and_report(&job, options, context).await)
    }

    fn usual_wait(&self) -> WaitOptions {
        WaitOptions {
            max_wait: self.max_wait,
            background: false,
            is_follow_up: false,
        }
    }

    async fn wait_and_report(
        &self,
        job: &Job,
        options: WaitOptions,
        context: Option<&Context>,
    ) -> CallToolResponse {
        match self.wait(job, options, context).await {
            Some(elicitation) => elicitation,
            None => self.report(job),
        }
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
        // A harness gets no structured content: Claude Code would show it to the model in place of the text.
        result.structured_content = match self.client {
            Client::External => Some(json!(outcome)),
            Client::Harness => None,
        };
        result.is_error = Some(outcome.is_error());
        result.into()
    }
}
