//! One run's policy and rules, with what the user has trusted and granted before.

use std::path::PathBuf;
use std::sync::Arc;

use ringfence_approval::audit::Audit;
use ringfence_approval::{ApprovalInputs, grants, trust};
use ringfence_base::redact::Redactor;
use ringfence_base::state::State;
use ringfence_base::{Context, Error};
use ringfence_policy::approvals::Reviewer;
use ringfence_policy::grants::Resource;
use ringfence_policy::harness::HarnessMask;
use ringfence_policy::{CloneLayout, Flags, Policy, PolicyVariant, RequiredDecision, Sources};
use ringfence_rules::{Decision, Rules};

/// All that is read at launch. Nothing in it is read again, so a command cannot change it.
pub struct RunContext {
    pub sources: Sources,
    pub policy: Arc<Policy>,
    pub audit: Audit,
    rules: Rules,
    state: State,
    remembered: Vec<Resource>,
}

impl ApprovalInputs for RunContext {
    fn sources(&self) -> &Sources {
        &self.sources
    }

    fn policy(&self) -> &Policy {
        &self.policy
    }

    fn rules(&self) -> &Rules {
        &self.rules
    }

    fn audit(&self) -> &Audit {
        &self.audit
    }

    fn state(&self) -> &State {
        &self.state
    }

    fn remembered(&self) -> &[Resource] {
        &self.remembered
    }
}

/// The rules files' rules, and then the requirements'.
fn load_rules(sources: &Sources) -> Result<Rules, Error> {
    let mut rules = Rules::default();
    for (file, file_trust) in sources.rule_files() {
        rules.load(file, file_trust)?;
    }
    for rule in sources.required_rules() {
        let decision = match rule.decision {
            RequiredDecision::Prompt => Decision::Prompt,
            RequiredDecision::PromptUser => Decision::PromptUser,
            RequiredDecision::Forbidden => Decision::Forbidden,
        };
        rules.require(
            rule.pattern.clone(),
            decision,
            rule.justification.clone(),
            rule.origin.clone(),
        );
    }
    Ok(rules)
}

/// Denies the hosts that a rule forbids, and returns those that every rule about them allows.
fn apply_network_rules(rules: &Rules, sources: &mut Sources) -> Result<Vec<Resource>, Error> {
    let mut allowed = Vec::new();
    for rule in rules.network() {
        let host = if rule.host.contains(':') {
            format!("[{}]", rule.host)
        } else {
            rule.host.clone()
        };
        let is_restricted = rules
            .network()
            .iter()
            .any(|other| other.host == rule.host && other.decision != Decision::Allow);
        match (rule.decision, rule.protocol.as_str()) {
            (Decision::Forbidden, _) => sources.deny_host(&host, &rule.origin)?,
            _ if is_restricted => {}
            (_, "https") => allowed.push(Resource::Host(format!("{host}:443"))),
            (_, "http") => allowed.push(Resource::Host(format!("{host}:80"))),
            (_, "socks5_tcp") => allowed.push(Resource::Host(host)),
            _ => {}
        }
    }
    Ok(allowed)
}

impl RunContext {
    /// Reads the configuration, and decides whether the project's own files are trusted.
    pub fn load(flags: &Flags, context: &Context) -> Result<Self, Error> {
        let mut sources = Sources::load(flags, context)?;
        let mut warnings = Vec::new();
        if let Some(digest) = sources.project_digest() {
            match trust::digest(&State::of(context), sources.workspace())? {
                Some(trusted) if trusted == digest => sources.trust_project(),
                Some(_) => warnings.push(
                    "the project's files have changed, so they are no longer trusted; see `ringfence trust`"
                        .to_owned(),
                ),
                None => {}
            }
        }
        if flags.ignores_untrusted_project
            && !sources.is_trusted()
            && sources.workspace().join(".ringfence").exists()
        {
            sources.ignore_untrusted_project();
            warnings.push(
                "the project's own files are left out, since they are not trusted".to_owned(),
            );
        }
        Self::of(sources, warnings)
    }

    /// The same launch, in a throwaway clone of the workspace.
    pub fn for_clone(&self, layout: CloneLayout) -> Result<Self, Error> {
        let mut in_clone = Self::of(self.sources.for_clone(layout), Vec::new())?;
        in_clone.audit.continue_run(&self.audit);
        Ok(in_clone)
    }

    /// The same launch, resolved again for files that Ringfence will write and could not name before.
    pub fn with_outputs(&self, outputs: Vec<PathBuf>) -> Result<Self, Error> {
        let mut resolved = Self::of(self.sources.with_outputs(outputs), Vec::new())?;
        resolved.audit.continue_run(&self.audit);
        Ok(resolved)
    }

    /// Resolves the policy from `sources`. `warnings` come before the policy's own.
    pub fn of(mut sources: Sources, mut warnings: Vec<String>) -> Result<Self, Error> {
        let state = State::of(&sources.context);
        state.make_directory();
        sources.trust_enclosing_rules(Rules::needs_trust, |root| trust::digest(&state, root))?;
        let rules = load_rules(&sources)?;
        let mut remembered = apply_network_rules(&rules, &mut sources)?;
        let mut policy = sources.policy(&[], PolicyVariant::Usual)?;
        if policy.pauses {
            let stored = grants::list(&state)?
                .into_iter()
                .filter(|grant| grant.workspace == policy.workspace);
            remembered.extend(stored.map(|grant| grant.resource));
            remembered = still_valid(&sources, remembered, &mut warnings);
        }
        if policy.pauses && !remembered.is_empty() {
            policy = sources.policy(&at_launch(&remembered), PolicyVariant::Usual)?;
        }
        policy.warnings.splice(..0, warnings);
        // Every later policy of this run guards the real paths, whatever becomes of the links to them.
        for path in policy.outputs.iter().flatten() {
            sources.reserve(path.clone());
        }
        let audit = Audit::new(
            &sources.context,
            &policy.workspace,
            redactor(&sources, &policy),
        );
        Ok(Self {
            policy: policy.into(),
            audit,
            rules,
            state,
            remembered,
            sources,
        })
    }

    /// Whether a model answers this run's questions.
    pub fn uses_auto_review(&self) -> bool {
        let approvals = &self.policy.approvals;
        approvals.reviewer.value == Reviewer::Auto && approvals.policy.value.asks_anything()
    }

    /// Whether that model is reached through a harness, and not through an API.
    pub fn uses_harness_reviewer(&self) -> bool {
        self.uses_auto_review() && self.policy.approvals.auto_review.harness.is_some()
    }

    /// The policy of a new sandbox, after `granted`.
    pub fn policy_with(
        &self,
        granted: &[Resource],
        variant: PolicyVariant,
        mask: &HarnessMask,
    ) -> Result<Policy, Error> {
        self.sources
            .masked_policy(&at_launch(granted), variant, mask)
    }
}

/// Knows every secret that the run was given, the reviewer's key included.
fn redactor(sources: &Sources, policy: &Policy) -> Redactor {
    let key_variable = policy.approvals.auto_review.key_variable();
    let key = key_variable.and_then(|name| sources.context.variable(name.as_ref()));
    let secrets = ringfence_policy::secret_values(&sources.context)
        .chain(key.map(|key| key.to_string_lossy().into_owned()))
        .chain(sources.given_secrets());
    Redactor::with_encodings(secrets)
}

/// The grants that a sandbox can start with. A path that does not exist cannot be mounted, so the approval
/// manager grants it when the command asks.
fn at_launch(granted: &[Resource]) -> Vec<Resource> {
    let exists =
        |resource: &&Resource| !matches!(resource, Resource::Write(path) if !path.exists());
    granted.iter().filter(exists).cloned().collect()
}

/// The policy, the requirements or a link on the way may have changed since a grant was made.
fn still_valid(
    sources: &Sources,
    mut granted: Vec<Resource>,
    warnings: &mut Vec<String>,
) -> Vec<Resource> {
    // A commit needs a writable workspace, which may be a grant itself.
    granted.sort_by_key(|resource| *resource == Resource::GitCommit);
    let mut valid = Vec::new();
    for resource in granted {
        let prerequisites: &[Resource] = if resource == Resource::GitCommit {
            &valid
        } else {
            &[]
        };
        match sources.access_grant(prerequisites, &resource) {
            Ok(_) => valid.push(resource),
            Err(error) => warnings.push(format!(
                "the grant `{}` is not used: {}",
                resource.flag(),
                error.message()
            )),
        }
    }
    valid
}
