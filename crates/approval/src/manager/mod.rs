//! Takes one run's requests: finds the earlier answer, or asks whoever is to answer, one question at a time.
//!
//! `screen` judges a command before it starts, and `access` a request for a path or a host. Both put their
//! question through `ask`.

mod access;
mod ask;
mod screen;

use std::sync::atomic::AtomicBool;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use ringfence_base::lock;
use ringfence_base::random::short_id;
use ringfence_base::state::State;
use ringfence_base::text::escaped;
use ringfence_policy::approvals::{Approvals, Category, Reviewer};
use ringfence_policy::grants::Resource;
use ringfence_policy::{Policy, Sources};
use ringfence_reviewer::Speaker;
use ringfence_rules::Rules;

pub use self::screen::Call;
use crate::audit::Audit;
use crate::decisions::Decisions;
use crate::inbox::Inbox;
use crate::{Answer, AutoReviewer, Question, QuestionKind, Refusal, Scope};

const RECHECK: Duration = Duration::from_millis(50);

/// What this crate needs to know of a run.
pub trait ApprovalInputs: Send + Sync {
    /// The configuration as it was read at launch, from which the policy is resolved again with each grant.
    fn sources(&self) -> &Sources;
    fn policy(&self) -> &Policy;
    fn rules(&self) -> &Rules;
    fn audit(&self) -> &Audit;
    fn state(&self) -> &State;
    /// What was approved before the run: the project's grants, and the hosts that rules allow.
    fn remembered(&self) -> &[Resource];
}

/// Shows a question on a terminal. Returns `None` if it cannot, or as soon as its second argument says that
/// the question is settled.
pub type Prompter = Box<dyn Fn(&Question, &dyn Fn() -> bool) -> Option<Answer> + Send + Sync>;

#[derive(Default)]
pub struct ApprovalOptions {
    pub prompter: Option<Prompter>,
    /// Without one, a question for the reviewing model is refused.
    pub auto_reviewer: Option<AutoReviewer>,
    /// Whether commands come one after another, so that "once" can mean "while this one runs".
    pub runs_many_commands: bool,
}

pub struct ApprovalManager {
    run: Arc<dyn ApprovalInputs>,
    prompter: Option<Prompter>,
    auto_reviewer: Option<AutoReviewer>,
    runs_many_commands: bool,
    inbox: Inbox,
    decisions: Mutex<Decisions>,
    /// Held while a question is asked, so that there is only one at a time.
    asking: Mutex<()>,
    pending: Mutex<Option<PendingQuestion>>,
    /// Set once the user has answered "no to all".
    silenced: AtomicBool,
    notices: Mutex<Vec<(Resource, String)>>,
}

struct PendingQuestion {
    question: Question,
    /// What has come through [`ApprovalManager::answer`].
    client_answer: Option<Answer>,
}

/// What was decided for just this command lapses when this is dropped.
pub struct RunningCommand {
    manager: Arc<ApprovalManager>,
    number: u64,
}

impl Drop for RunningCommand {
    fn drop(&mut self) {
        lock(&self.manager.decisions).end_command(self.number);
    }
}

impl ApprovalManager {
    pub fn new(run: Arc<dyn ApprovalInputs>, options: ApprovalOptions) -> Arc<Self> {
        Arc::new(Self {
            prompter: options.prompter,
            auto_reviewer: options.auto_reviewer,
            runs_many_commands: options.runs_many_commands,
            inbox: Inbox::new(run.state().clone(), run.audit().run.clone()),
            decisions: Decisions::new(run.remembered()).into(),
            asking: Mutex::default(),
            pending: Mutex::default(),
            silenced: AtomicBool::new(false),
            notices: Mutex::default(),
            run,
        })
    }

    /// `command_line` is escaped.
    pub fn begin_command(self: &Arc<Self>, command_line: String) -> RunningCommand {
        RunningCommand {
            manager: self.clone(),
            number: lock(&self.decisions).begin_command(command_line),
        }
    }

    /// Adds to the transcript that the reviewing model sees. `text` is called only if there is such a model.
    pub fn note(&self, speaker: Speaker, text: impl FnOnce() -> String) {
        if let Some(reviewer) = &self.auto_reviewer {
            reviewer.add_to_transcript(speaker, &text());
        }
    }

    /// The user has sent a prompt, so the reviewer's denials are counted afresh.
    pub fn begin_turn(&self, prompt: &str) {
        if let Some(reviewer) = &self.auto_reviewer {
            reviewer.add_to_transcript(Speaker::User, prompt);
            reviewer.reset_breaker(&self.inbox);
        }
    }

    /// Whether the reviewer has denied so much that the turn should end.
    pub fn is_tripped(&self) -> bool {
        self.check_breaker().is_err()
    }

    /// Asks the user whether a port of the sandbox should be reachable from the host.
    pub fn offer_port(&self, port: u16) -> bool {
        let question = Question {
            for_person: true,
            ..self.question(QuestionKind::Publish, port.to_string(), &[Scope::Run])
        };
        let _asking = lock(&self.asking);
        self.check_may_ask(Category::Sandbox, None).is_ok() && self.ask(&question, &|| true).is_ok()
    }

    /// What has been approved for the rest of the run.
    pub fn granted(&self) -> Vec<Resource> {
        lock(&self.decisions).approved_for_run()
    }

    /// The question that is being asked.
    pub fn pending(&self) -> Option<Question> {
        lock(&self.pending)
            .as_ref()
            .map(|pending| pending.question.clone())
    }

    /// Takes the user's answer to the pending question from an MCP client. Only the first counts.
    pub fn answer(&self, id: &str, answer: Answer) {
        if let Some(pending) = &mut *lock(&self.pending)
            && pending.question.id == id
        {
            pending.client_answer.get_or_insert(answer);
        }
    }

    /// For when the commands have ended. It gives an open question up to a second to be logged and withdrawn.
    pub fn settle(&self) {
        for _ in 0..20 {
            if self.asking.try_lock().is_ok() {
                return;
            }
            std::thread::sleep(RECHECK);
        }
    }

    /// What the agent should know of the requests for access since the last call.
    pub fn take_notices(&self) -> Vec<String> {
        lock(&self.notices)
            .drain(..)
            .map(|(_, text)| text)
            .collect()
    }

    fn settings(&self) -> &Approvals {
        &self.run.policy().approvals
    }

    fn check_breaker(&self) -> Result<(), Refusal> {
        match &self.auto_reviewer {
            Some(reviewer) => reviewer.check_breaker(&self.inbox),
            None => Ok(()),
        }
    }

    /// `rule` is the command rule that demands the question, if one does.
    fn check_may_ask(&self, category: Category, rule: Option<&str>) -> Result<(), Refusal> {
        let policy = &self.settings().policy;
        if policy.value.may_ask(category) {
            return Ok(());
        }
        Err(Refusal::QuestionsDisabled {
            policy: policy.value.name().to_string(),
            origin: policy.origin.clone(),
            rule: rule.map(str::to_owned),
        })
    }

    fn question(&self, kind: QuestionKind, subject: String, scopes: &[Scope]) -> Question {
        let policy = self.run.policy();
        Question {
            id: short_id(),
            kind,
            subject,
            detail: None,
            rule: None,
            justification: None,
            commands: lock(&self.decisions).running.values().cloned().collect(),
            workspace: escaped(&policy.workspace),
            cwd: escaped(&policy.start_dir),
            scopes: scopes.into(),
            for_person: self.settings().reviewer.value == Reviewer::User,
        }
    }
}
