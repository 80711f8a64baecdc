//! Makes a run's approval manager, and connects it to a sandbox.

use std::sync::Arc;

use ringfence_approval::{
    ApprovalManager, ApprovalOptions, AskHarness, AutoReviewer, Call, Prompter, Reviewer,
    RunningCommand, Speaker, command_line,
};
use ringfence_base::Error;
use ringfence_policy::harness::HarnessMask;
use ringfence_sandbox::{Approver, Options};

use crate::{RunContext, checks};

/// What differs between the approval managers of `run`, the broker and tasks.
#[derive(Default)]
pub struct ApprovalSetup<'a> {
    pub prompter: Option<Prompter>,
    /// Required if [`RunContext::uses_harness_reviewer`].
    pub consult: Option<AskHarness>,
    /// What the reviewer's checks must not see of a running harness.
    pub mask: Option<&'a HarnessMask>,
    /// See [`ApprovalOptions::runs_many_commands`].
    pub runs_many_commands: bool,
}

impl ApprovalSetup<'_> {
    /// Under auto-review this forks a server for the reviewer's checks, so the process must have no other thread.
    pub fn start(
        self,
        run: &Arc<RunContext>,
        options: &Options,
    ) -> Result<Arc<ApprovalManager>, Error> {
        let mut auto_reviewer = None;
        if run.uses_auto_review() {
            let checker =
                checks::start(run, options, self.mask.unwrap_or(&HarnessMask::default()))?;
            auto_reviewer = Some(AutoReviewer::new(reviewer(run, self.consult)?, checker));
        }
        let options = ApprovalOptions {
            prompter: self.prompter,
            auto_reviewer,
            runs_many_commands: self.runs_many_commands,
        };
        Ok(ApprovalManager::new(run.clone(), options))
    }
}

/// The configured reviewing model, with the resolver and the certificates that the proxy uses.
pub fn reviewer(run: &RunContext, consult: Option<AskHarness>) -> Result<Reviewer, Error> {
    ringfence_sandbox::resolve_by_files_and_dns();
    ringfence_approval::reviewer(run, ringfence_sandbox::trusted_certificates(), consult)
}

/// Applies the command rules to the one command of a sandbox, and asks for an approval if they demand one.
/// The result must be kept for as long as the command runs.
pub fn admit_command(
    run: &RunContext,
    approvals: &Arc<ApprovalManager>,
    argv: &[String],
    is_waiting: &dyn Fn() -> bool,
) -> Result<RunningCommand, Error> {
    approvals.note(Speaker::ToolCall, || argv.join(" "));
    let cwd = run.policy.start_dir.to_string_lossy();
    let question = approvals
        .screen(Call::Command(argv), &cwd, None)
        .map_err(|refusal| refusal.to_command_error())?;
    if let Some(question) = question {
        approvals
            .decide(&question, is_waiting)
            .map_err(|refusal| refusal.to_command_error())?;
    }
    Ok(approvals.begin_command(command_line(argv)))
}

/// Passes the requests of a sandbox's gate and proxy to an approval manager in the same process.
pub fn approver(approvals: &Arc<ApprovalManager>) -> Approver {
    let approvals = approvals.clone();
    Arc::new(move |request, is_waiting| approvals.request_access(request, is_waiting))
}
