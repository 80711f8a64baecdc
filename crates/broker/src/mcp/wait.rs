//! Decides how long a tool call waits for its job, and sends the client a question that comes up meanwhile.

use std::time::Duration;

use ringfence_approval::Question;
use ringfence_base::lock;
use ringfence_policy::approvals::Category;
use rmcp::model::{
    CallToolResponse, ElicitRequest, InputRequest, InputRequiredResult, ProtocolVersion,
};
use serde_json::json;
use tokio::time::{Instant, sleep};

use super::{Client, Context, Server};
use crate::elicit;
use crate::job::{Job, JobState, POLL_INTERVAL};

/// How long a call waits for the first output of a background command, or of one that was sent input.
const BRIEF_WAIT: Duration = Duration::from_millis(400);

/// When a call returns before its job has ended.
#[derive(Clone, Copy)]
pub struct WaitOptions {
    pub max_wait: Duration,
    /// Whether the call returns once the job has run briefly.
    pub background: bool,
    /// Whether the agent knows of the job from an earlier call. Only then does a call wait for an answer that
    /// `ringfence approve` must give, since the agent has to pass the question on first.
    pub is_follow_up: bool,
}

async fn cancelled(context: Option<&Context>) {
    match context {
        Some(context) => context.ct.cancelled().await,
        None => std::future::pending().await,
    }
}

impl Server {
    /// Waits for `job`. It returns a response only if the client must ask its user and then repeat the call.
    pub(super) async fn wait(
        &self,
        job: &Job,
        options: WaitOptions,
        context: Option<&Context>,
    ) -> Option<CallToolResponse> {
        let mut states = job.state.subscribe();
        let start = Instant::now();
        let mut unpaused_since = start;
        loop {
            tokio::select! {
                _ = states.wait_for(JobState::is_over) => return None,
                () = sleep(POLL_INTERVAL) => {}
                () = cancelled(context) => {
                    // Cancelling a call that only waits, or that started a background job, leaves the job running.
                    if !options.is_follow_up && !options.background {
                        job.stop();
                    }
                    return None;
                }
            }
            let question = self.session.approvals.pending();
            if question.is_some() || *job.state.borrow() == JobState::Screening {
                unpaused_since = Instant::now();
            }
            if let Some(question) = question
                && question.for_person
                && self.client == Client::External
            {
                if let Some(context) = context
                    && self.may_elicit(context)
                {
                    if let Some(response) = self.elicit(job, question, context) {
                        return Some(response);
                    }
                } else if !options.is_follow_up && start.elapsed() > BRIEF_WAIT {
                    return None;
                }
            }
            let has_run_briefly = unpaused_since.elapsed() > BRIEF_WAIT;
            if start.elapsed() >= options.max_wait || (options.background && has_run_briefly) {
                return None;
            }
        }
    }

    fn may_elicit(&self, context: &Context) -> bool {
        let supports_forms = context
            .client_capabilities()
            .and_then(|capabilities| capabilities.elicitation)
            .is_some_and(|elicitation| elicitation.supports_form());
        supports_forms && self.session.may_ask(Category::Elicitation)
    }

    /// Sends `question` to the client, unless that has been done. Newer clients take it as the response to the call,
    /// which is then returned. Older ones take it as a request from the server.
    fn elicit(&self, job: &Job, question: Question, context: &Context) -> Option<CallToolResponse> {
        let previous = std::mem::replace(&mut *lock(&self.last_elicited), question.id.clone());
        if previous == question.id {
            return None;
        }
        let request = elicit::request(&question)?;
        if context
            .protocol_version()
            .is_some_and(|version| version >= ProtocolVersion::V_2026_07_28)
        {
            let request = InputRequest::Elicitation(ElicitRequest::new(request));
            let requests = [(question.id, request)].into();
            return Some(
                InputRequiredResult::new(Some(requests), Some(job.number.to_string())).into(),
            );
        }
        let timeout = self.session.run_context.policy.approvals.timeout;
        let peer = context.peer.clone();
        let approvals = self.session.approvals.clone();
        tokio::spawn(async move {
            if let Ok(result) = peer
                .create_elicitation_with_timeout(request, Some(timeout))
                .await
            {
                approvals.answer(&question.id, elicit::answer(&json!(result)));
            }
        });
        None
    }
}
