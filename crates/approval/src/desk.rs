//! Takes one run's requests: finds the earlier answer, or asks whoever is to answer, one question at a time.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use ringfence_base::random::short_id;
use ringfence_base::text::escaped;
use ringfence_base::{Error, lock};
use ringfence_policy::approvals::{Approvals, Category, Reviewer};
use ringfence_policy::grants::{AccessGrant, AccessRequest, Resource};
use ringfence_reviewer::Speaker;
use serde_json::json;

use crate::auto::{Auto, Checker, reviewer};
use crate::inbox::{Inbox, Matter};
use crate::ledger::Ledger;
use crate::question::{Answer, Kind, Question, Scope, sha256};
use crate::{RunContext, grants};

const RECHECK: Duration = Duration::from_millis(50);
const MAX_NOTICES: usize = 16;

/// Shows a question on a terminal. Returns `None` if it cannot, or as soon as its second argument says that
/// the question is settled.
pub type Prompter = Box<dyn Fn(&Question, &dyn Fn() -> bool) -> Option<Answer> + Send + Sync>;

#[derive(Default)]
pub struct ApprovalOptions {
    pub person: Option<Prompter>,
    /// With the certificates to trust. Required under auto-review.
    pub checker: Option<(Checker, Vec<Vec<u8>>)>,
    /// Whether commands come one after another, so that "once" can mean "while this one runs".
    pub serves_calls: bool,
}

pub struct ApprovalManager {
    pub setup: Arc<RunContext>,
    person: Option<Prompter>,
    auto: Option<Auto>,
    serves_calls: bool,
    inbox: Inbox,
    ledger: Mutex<Ledger>,
    turn: Mutex<()>,
    /// The question whose turn it is, and the answer that has come for it through [`Self::answer`].
    open: Mutex<Option<(Question, Option<Answer>)>>,
    silenced: AtomicBool,
    notices: Mutex<Vec<(Resource, String)>>,
}

/// Stands for a running command.
pub struct Ticket(Arc<ApprovalManager>, u64);

impl Drop for Ticket {
    fn drop(&mut self) {
        lock(&self.0.ledger).end(self.1);
    }
}

struct Refusal {
    why: String,
    /// A person said no, and should not be asked again.
    is_final: bool,
}

impl From<String> for Refusal {
    fn from(why: String) -> Self {
        Self {
            why,
            is_final: false,
        }
    }
}

/// Stands for exactly this action, of exactly this command.
fn digest(question: &Question) -> String {
    let command = question
        .commands
        .last()
        .filter(|_| !matches!(question.kind, Kind::Command | Kind::FullAccess));
    let change = question
        .detail
        .as_ref()
        .filter(|_| question.kind == Kind::FileChange);
    let action = json!([
        question.workspace,
        question.cwd,
        question.kind,
        question.subject,
        command,
        change
    ]);
    sha256(&action.to_string())
}

impl ApprovalManager {
    pub fn new(setup: Arc<RunContext>, staff: ApprovalOptions) -> Result<Arc<Self>, Error> {
        let auto = staff
            .checker
            .map(|(checker, roots)| Ok::<_, Error>(Auto::new(reviewer(&setup, roots)?, checker)));
        Ok(Arc::new(Self {
            auto: auto.transpose()?,
            person: staff.person,
            serves_calls: staff.serves_calls,
            inbox: Inbox::new(setup.state.clone(), setup.audit.run.clone()),
            ledger: Ledger::new(&setup.remembered).into(),
            turn: Mutex::default(),
            open: Mutex::default(),
            silenced: AtomicBool::new(false),
            notices: Mutex::default(),
            setup,
        }))
    }

    pub(crate) fn approvals(&self) -> &Approvals {
        &self.setup.policy.approvals
    }

    /// `command` is escaped.
    pub fn begin(self: &Arc<Self>, command: String) -> Ticket {
        Ticket(self.clone(), lock(&self.ledger).begin(command))
    }

    /// Adds to what the reviewer will see.
    pub fn note(&self, speaker: Speaker, text: impl FnOnce() -> String) {
        if let Some(auto) = &self.auto {
            auto.note(speaker, &text());
        }
    }

    /// The user has spoken, so the reviewer's denials are counted afresh.
    pub fn begin_turn(&self, prompt: &str) {
        self.note(Speaker::User, || prompt.to_owned());
        self.auto
            .iter()
            .for_each(|auto| auto.reset_breaker(&self.inbox));
    }

    /// Whether the reviewer has denied so much that the turn should end.
    pub fn is_tripped(&self) -> bool {
        self.auto
            .as_ref()
            .is_some_and(|auto| auto.is_tripped() && auto.check_breaker(&self.inbox).is_err())
    }

    /// Asks a person whether a port of the sandbox should be reachable from the host.
    pub fn offer(&self, port: u16) -> bool {
        let question = Question {
            for_person: true,
            ..self.question(Kind::Publish, port.to_string(), &[Scope::Run])
        };
        let _turn = lock(&self.turn);
        self.check_asking(Category::Sandbox).is_ok() && self.ask(&question, &|| true).is_ok()
    }

    /// What holds for the rest of the run.
    pub fn granted(&self) -> Vec<Resource> {
        lock(&self.ledger).resources(true)
    }

    pub fn pending(&self) -> Option<Question> {
        lock(&self.open)
            .as_ref()
            .map(|(question, _)| question.clone())
    }

    /// Passes on a person's answer to the pending question.
    pub fn answer(&self, id: &str, given: Answer) {
        if let Some((_, answer)) = lock(&self.open)
            .as_mut()
            .filter(|(question, _)| question.id == id)
        {
            answer.get_or_insert(given);
        }
    }

    /// Gives a question that nothing waits for any more the time to be logged and withdrawn.
    pub fn settle(&self) {
        (0..20)
            .take_while(|_| self.turn.try_lock().is_err())
            .for_each(|_| std::thread::sleep(RECHECK));
    }

    /// What the agent should know of the requests at the boundary since the last call.
    pub fn take_notices(&self) -> Vec<String> {
        lock(&self.notices)
            .drain(..)
            .map(|(_, text)| text)
            .collect()
    }

    pub(crate) fn check_asking(&self, category: Category) -> Result<(), String> {
        let policy = &self.approvals().policy;
        match policy.value.may_ask(category) {
            true => Ok(()),
            false => Err(format!(
                "the approval policy `{}` ({}) does not ask about this",
                policy.value.name(),
                policy.origin
            )),
        }
    }

    pub(crate) fn question(&self, kind: Kind, subject: String, scopes: &[Scope]) -> Question {
        let policy = &self.setup.policy;
        let running = lock(&self.ledger).running.values().cloned().collect();
        Question {
            id: short_id(),
            kind,
            subject,
            detail: None,
            rule: None,
            justification: None,
            commands: running,
            workspace: escaped(&policy.workspace),
            cwd: escaped(&policy.start_dir),
            scopes: scopes.into(),
            for_person: self.approvals().reviewer.value == Reviewer::User,
        }
    }

    fn question_about(&self, resource: &Resource) -> Question {
        let all = [Scope::Once, Scope::Run, Scope::Project];
        match resource {
            Resource::Write(path) => self.question(Kind::Write, escaped(path), &all),
            Resource::Host(host) => self.question(Kind::Host, escaped(host), &all),
            // One call is never enough for a commit.
            Resource::GitCommit => self.question(
                Kind::GitCommit,
                ".git".into(),
                &all[usize::from(!self.serves_calls)..],
            ),
        }
    }

    fn earlier_passage(&self, resource: &Resource) -> Option<AccessGrant> {
        lock(&self.ledger).passage(&self.setup.sources, resource)
    }

    /// For a command that is paused at the boundary.
    pub fn request_access(
        &self,
        need: &AccessRequest,
        is_waiting: &dyn Fn() -> bool,
    ) -> Option<AccessGrant> {
        let resource = &need.resource;
        if let passage @ Some(_) = self.earlier_passage(resource) {
            return passage;
        }
        self.check_asking(Category::Sandbox)
            .ok()
            .filter(|()| !need.quiet)?;
        let question = self.question_about(resource);
        let question = Question {
            detail: Some(
                [need.detail.as_str()]
                    .into_iter()
                    .chain(need.caveat.as_deref())
                    .collect::<Vec<_>>()
                    .join("\n"),
            ),
            rule: Some(need.rule.clone()),
            ..question
        };
        let is_refused = || {
            let has_retry = || self.auto.is_some() && self.inbox.has_retry(&digest(&question));
            let is_listed = lock(&self.ledger).is_refused(resource);
            is_listed && !has_retry()
        };
        let command = lock(&self.ledger).current();
        if is_refused() {
            self.notice(
                resource,
                format!("not allowed to {resource}: that was refused before"),
            );
            return None;
        }
        let _turn = lock(&self.turn);
        if let passage @ Some(_) = self.earlier_passage(resource) {
            return passage;
        }
        let is_waiting = || is_waiting() && !lock(&self.ledger).is_over(command);
        if is_refused() || !is_waiting() {
            return None;
        }
        match self.obtain(resource, &question, command, &is_waiting) {
            Ok(passage) => {
                need.caveat.iter().for_each(|caveat| {
                    self.notice(resource, format!("allowed, but only in part: {caveat}"))
                });
                Some(passage)
            }
            Err(why) => {
                self.notice(resource, format!("not allowed to {resource}: {why}"));
                None
            }
        }
    }

    /// Keeps the first about each resource.
    fn notice(&self, resource: &Resource, text: String) {
        let notices = &mut *lock(&self.notices);
        if notices.len() < MAX_NOTICES && notices.iter().all(|(other, _)| other != resource) {
            notices.push((resource.clone(), text));
        }
    }

    /// For an agent that asks beforehand. "Once" then means its next command, and is offered if `may_be_brief`.
    pub fn request(
        &self,
        resource: &Resource,
        justification: &str,
        may_be_brief: bool,
        is_waiting: &dyn Fn() -> bool,
    ) -> Result<(), String> {
        if self.earlier_passage(resource).is_some() {
            return Ok(());
        }
        self.check_asking(Category::Permission)?;
        let mut question = self.question_about(resource);
        question
            .scopes
            .retain(|&scope| scope != Scope::Once || may_be_brief);
        (question.justification, question.commands) = (Some(escaped(justification)), Vec::new());
        if let Resource::Write(path) = resource {
            let policy = &self.setup.policy;
            question.rule =
                Some(policy.describe(
                    &ringfence_policy::SourceTree::default().verdict(&policy.rules, path),
                ));
        }
        let _turn = lock(&self.turn);
        let next = lock(&self.ledger).next_command;
        self.obtain(resource, &question, next, is_waiting).map(drop)
    }

    fn obtain(
        &self,
        resource: &Resource,
        question: &Question,
        command: u64,
        is_waiting: &dyn Fn() -> bool,
    ) -> Result<AccessGrant, String> {
        let while_it_runs = self.serves_calls.then_some(command);
        let granted = lock(&self.ledger).resources(false);
        let passage = self.setup.sources.passage(&granted, resource);
        let answer = passage.map_err(|error| Refusal {
            why: error.message().to_owned(),
            is_final: true,
        });
        let (passage, scope) = answer
            .and_then(|passage| Ok((passage, self.ask(question, is_waiting)?)))
            .map_err(|refusal| {
                if is_waiting() {
                    lock(&self.ledger)
                        .refuse(resource, while_it_runs.filter(|_| !refusal.is_final));
                }
                refusal.why
            })?;
        if scope == Scope::Project
            && let Err(error) =
                grants::add(&self.setup.state, &self.setup.policy.workspace, resource)
        {
            self.notice(
                resource,
                format!("the approval holds only for this run: {}", error.message()),
            );
        }
        let ledger = &mut *lock(&self.ledger);
        match scope {
            Scope::Once if !self.serves_calls || ledger.is_over(command) => return Ok(passage),
            Scope::Once => ledger.grant(resource, while_it_runs),
            Scope::Run | Scope::Project => ledger.grant(resource, None),
        }
        ledger
            .passage(&self.setup.sources, resource)
            .ok_or_else(|| "it depends on an approval that does not last".to_owned())
    }

    /// For a question from [`Self::screen`].
    pub fn decide(&self, question: &Question, is_waiting: &dyn Fn() -> bool) -> Result<(), String> {
        let call = digest(&Question {
            detail: None,
            commands: Vec::new(),
            ..question.clone()
        });
        let _turn = lock(&self.turn);
        if !lock(&self.ledger).approved_calls.contains(&call)
            && self
                .ask(question, is_waiting)
                .map_err(|refusal| refusal.why)?
                == Scope::Run
        {
            lock(&self.ledger).approved_calls.push(call);
        }
        Ok(())
    }

    /// The caller has the turn. What cannot be logged is not approved.
    fn ask(&self, question: &Question, is_waiting: &dyn Fn() -> bool) -> Result<Scope, Refusal> {
        let record = |event, fields| {
            self.setup
                .audit
                .record(event, fields)
                .map_err(|error| error.message().to_owned())
        };
        if lock(&self.ledger).is_full() {
            return Err("this run has asked about too many things".to_owned().into());
        }
        let Question {
            id,
            kind,
            subject,
            detail,
            rule,
            justification,
            ..
        } = &question.for_keeping(&self.setup.audit.redactor);
        record(
            "question",
            json!({ "id": id, "kind": kind, "subject": subject, "detail": detail, "rule": rule, "justification": justification }),
        )?;
        let for_person = question.for_person || self.approvals().reviewer.value == Reviewer::User;
        *lock(&self.open) = Some((
            Question {
                for_person,
                ..question.clone()
            },
            None,
        ));
        let mut rationale = None;
        let (by, answer) = match (
            self.auto
                .iter()
                .try_for_each(|auto| auto.check_breaker(&self.inbox)),
            &self.auto,
        ) {
            (Err(why), _) => ("breaker", Err(why.into())),
            _ if for_person => self.ask_person(question, is_waiting),
            (_, Some(auto)) => {
                let verdict = auto.review(&self.setup, &self.inbox, question, &digest(question));
                // Under `run` there is only the one command.
                let is_brief = question.scopes.contains(&Scope::Once)
                    && (self.serves_calls || !question.scopes.contains(&Scope::Project));
                let scope = if is_brief { Scope::Once } else { Scope::Run };
                (
                    "auto-review",
                    verdict
                        .map(|verdict| rationale = Some(verdict.rationale))
                        .map(|()| scope)
                        .map_err(Into::into),
                )
            }
            (_, None) => ("nobody", Err("there is no reviewer".to_owned().into())),
        };
        *lock(&self.open) = None;
        let (scope, why) = (
            answer.as_ref().ok(),
            answer
                .as_ref()
                .err()
                .map(|refusal| &refusal.why)
                .or(rationale.as_ref()),
        );
        record(
            "answer",
            json!({ "id": id, "kind": kind, "subject": subject, "allowed": scope.is_some(), "scope": scope, "by": by, "why": why }),
        )?;
        answer
    }

    fn ask_person(
        &self,
        question: &Question,
        is_waiting: &dyn Fn() -> bool,
    ) -> (&'static str, Result<Scope, Refusal>) {
        let declined = |why: &str| {
            Err(Refusal {
                why: why.to_owned(),
                is_final: true,
            })
        };
        if self.silenced.load(Ordering::SeqCst) {
            return (
                "nobody",
                declined("the user wants no more questions in this run"),
            );
        }
        let posted = question.cleaned(|text| self.setup.audit.redactor.known(text));
        let posted = self.inbox.post(
            &question.id,
            Matter::Question {
                question: posted,
                answer: None,
            },
        );
        let (timeout, start) = (self.approvals().timeout, Instant::now());
        let elsewhere = || {
            let by_client = lock(&self.open)
                .as_ref()
                .and_then(|(_, answer)| Some(("client", (*answer)?)));
            by_client.or_else(|| match self.inbox.look_at(&question.id)? {
                Matter::Question { answer, .. } => Some(("approve", answer?)),
                _ => None,
            })
        };
        let is_settled = || elsewhere().is_some() || start.elapsed() >= timeout || !is_waiting();
        let typed = self
            .person
            .as_ref()
            .and_then(|person| Some(("terminal", person(question, &is_settled)?)));
        // Otherwise the command could wait out its time for a `ringfence approve` that cannot see the question.
        if let (None, Err(error)) = (&typed, posted) {
            return (
                "nobody",
                Err(format!("the question cannot be put: {}", error.message()).into()),
            );
        }
        while typed.is_none() && !is_settled() {
            std::thread::sleep(RECHECK);
        }
        let mut answer = typed.or_else(elsewhere);
        if let Some(Matter::Question {
            answer: Some(last), ..
        }) = self.inbox.withdraw(&question.id)
        {
            // `ringfence approve` has told its user that this was taken.
            answer.get_or_insert(("approve", last));
        }
        match answer {
            Some((by, Answer::Allow(scope))) if question.scopes.contains(&scope) => (by, Ok(scope)),
            Some((by, answer)) => {
                self.silenced
                    .store(answer == Answer::DenyAll, Ordering::SeqCst);
                (
                    by,
                    declined("the user said no. Do not try to reach the same end another way"),
                )
            }
            None if is_waiting() => (
                "nobody",
                Err(format!("nobody answered within {} s", timeout.as_secs()).into()),
            ),
            None => (
                "nobody",
                Err("the command ended before anyone answered".to_owned().into()),
            ),
        }
    }
}
