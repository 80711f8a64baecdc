//! Requests to write to a path, to commit or to reach a host.

use ringfence_base::lock;
use ringfence_base::text::escaped;
use ringfence_policy::SourceTree;
use ringfence_policy::approvals::Category;
use ringfence_policy::grants::{AccessGrant, AccessRequest, Resource};

use super::ApprovalManager;
use crate::decisions::Lifetime;
use crate::{Question, QuestionKind, Refusal, Scope, grants};

const MAX_NOTICES: usize = 16;

impl ApprovalManager {
    /// For a command that the gate or the proxy has paused. `is_waiting` says whether it still is.
    pub fn request_access(
        &self,
        request: &AccessRequest,
        is_waiting: &dyn Fn() -> bool,
    ) -> Option<AccessGrant> {
        let resource = &request.resource;
        if let Some(grant) = self.earlier_grant(resource) {
            return Some(grant);
        }
        if request.quiet || self.check_may_ask(Category::Sandbox, None).is_err() {
            return None;
        }
        let mut question = self.question_about(resource);
        question.rule = Some(request.rule.clone());
        question.detail = Some(match &request.caveat {
            Some(caveat) => format!("{}\n{caveat}", request.detail),
            None => request.detail.clone(),
        });
        let command = lock(&self.decisions).current_command();
        if self.was_refused(resource, &question) {
            self.add_notice(
                resource,
                format!("not allowed to {resource}: that was refused before"),
            );
            return None;
        }

        let _asking = lock(&self.asking);
        // The question that held the lock may have been about the same resource.
        if let Some(grant) = self.earlier_grant(resource) {
            return Some(grant);
        }
        let is_waiting = || is_waiting() && !lock(&self.decisions).has_ended(command);
        if self.was_refused(resource, &question) || !is_waiting() {
            return None;
        }
        match self.ask_for_grant(resource, &question, command, &is_waiting) {
            Ok(grant) => {
                if let Some(caveat) = &request.caveat {
                    self.add_notice(resource, format!("allowed, but only in part: {caveat}"));
                }
                Some(grant)
            }
            Err(refusal) => {
                self.add_notice(resource, format!("not allowed to {resource}: {refusal}"));
                None
            }
        }
    }

    /// For an agent that asks beforehand. "Once" then means its next command, and is offered only if
    /// `offers_once`.
    pub fn request_permission(
        &self,
        resource: &Resource,
        justification: &str,
        offers_once: bool,
        is_waiting: &dyn Fn() -> bool,
    ) -> Result<(), Refusal> {
        if self.earlier_grant(resource).is_some() {
            return Ok(());
        }
        self.check_may_ask(Category::Permission, None)?;
        let mut question = self.question_about(resource);
        if !offers_once {
            question.scopes.retain(|&scope| scope != Scope::Once);
        }
        question.justification = Some(escaped(justification));
        question.commands.clear();
        if let Resource::Write(path) = resource {
            let policy = self.run.policy();
            question.rule =
                Some(policy.describe(&SourceTree::default().verdict(&policy.rules, path)));
        }
        let _asking = lock(&self.asking);
        let next_command = lock(&self.decisions).next_command;
        self.ask_for_grant(resource, &question, next_command, is_waiting)?;
        Ok(())
    }

    fn question_about(&self, resource: &Resource) -> Question {
        const ALL: &[Scope] = &[Scope::Once, Scope::Run, Scope::Project];
        match resource {
            Resource::Write(path) => self.question(QuestionKind::Write, escaped(path), ALL),
            Resource::Host(host) => self.question(QuestionKind::Host, escaped(host), ALL),
            Resource::GitCommit => {
                // Under `run`, "once" is a single system call, which is never enough for a commit.
                let scopes = if self.runs_many_commands {
                    ALL
                } else {
                    &[Scope::Run, Scope::Project]
                };
                self.question(QuestionKind::GitCommit, ".git".into(), scopes)
            }
        }
    }

    fn earlier_grant(&self, resource: &Resource) -> Option<AccessGrant> {
        lock(&self.decisions).find_grant(self.run.sources(), resource)
    }

    /// A refusal no longer stands once the user has permitted a retry with `ringfence approve`.
    fn was_refused(&self, resource: &Resource, question: &Question) -> bool {
        if !lock(&self.decisions).is_refused(resource) {
            return false;
        }
        self.auto_reviewer.is_none() || !self.inbox.has_retry(&question.action_digest())
    }

    /// Keeps only the first about each resource.
    fn add_notice(&self, resource: &Resource, text: String) {
        let notices = &mut *lock(&self.notices);
        if notices.len() < MAX_NOTICES && notices.iter().all(|(other, _)| other != resource) {
            notices.push((resource.clone(), text));
        }
    }

    /// Asks on behalf of the command with the number `command`, and records the decision.
    fn ask_for_grant(
        &self,
        resource: &Resource,
        question: &Question,
        command: u64,
        is_waiting: &dyn Fn() -> bool,
    ) -> Result<AccessGrant, Refusal> {
        let record_refusal = |refusal: Refusal| {
            // If the command has gone, nobody has really decided.
            if is_waiting() {
                let is_brief = self.runs_many_commands && !refusal.is_final();
                let lifetime = if is_brief {
                    Lifetime::Command(command)
                } else {
                    Lifetime::Run
                };
                lock(&self.decisions).refuse(resource, lifetime);
            }
            refusal
        };
        // The policy is resolved with the grant first, so that nobody is asked for what cannot be granted.
        let approved = lock(&self.decisions).approved_now();
        let grant = self.run.sources().access_grant(&approved, resource);
        let grant = grant
            .map_err(Refusal::NotGrantable)
            .map_err(record_refusal)?;
        let scope = self.ask(question, is_waiting).map_err(record_refusal)?;

        if scope == Scope::Project
            && let Err(error) =
                grants::add(self.run.state(), &self.run.policy().workspace, resource)
        {
            self.add_notice(
                resource,
                format!("the approval holds only for this run: {}", error.message()),
            );
        }
        let decisions = &mut *lock(&self.decisions);
        match scope {
            Scope::Once if !self.runs_many_commands || decisions.has_ended(command) => {
                return Ok(grant);
            }
            Scope::Once => decisions.approve(resource, Lifetime::Command(command)),
            Scope::Run | Scope::Project => decisions.approve(resource, Lifetime::Run),
        }
        decisions
            .find_grant(self.run.sources(), resource)
            .ok_or(Refusal::DependsOnBriefApproval)
    }
}
