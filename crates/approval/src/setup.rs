//! One launch's policy and rules, with what the user has trusted and granted before.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use ringfence_base::redact::Redactor;
use ringfence_base::state::State;
use ringfence_base::text::escaped;
use ringfence_base::{Context, Error};
use ringfence_policy::grants::Resource;
use ringfence_policy::{CloneLayout, Flags, Policy, Shape, Sources};
use ringfence_rules::{Decision, Rules};

use crate::audit::Audit;
use crate::{grants, trust};

pub struct RunContext {
    pub sources: Sources,
    pub policy: Arc<Policy>,
    pub audit: Audit,
    pub(crate) rules: Rules,
    pub(crate) state: State,
    /// Answers that were given beforehand: the project's grants, and the hosts that rules allow.
    pub(crate) remembered: Vec<Resource>,
}

fn load_rules(sources: &mut Sources) -> Result<(Rules, Vec<Resource>), Error> {
    let mut rules = Rules::default();
    sources
        .rule_files()
        .try_for_each(|(file, may_allow)| rules.load(file, may_allow))?;
    for rule in sources.required_rules() {
        let decision = match rule.decision.as_str() {
            "prompt" => Decision::Prompt,
            "prompt-user" => Decision::PromptUser,
            _ => Decision::Forbidden,
        };
        rules.require(
            rule.pattern.clone(),
            decision,
            rule.justification.clone(),
            rule.origin.clone(),
        );
    }
    let mut allowed = Vec::new();
    for rule in rules.network() {
        let host = if rule.host.contains(':') {
            format!("[{}]", rule.host)
        } else {
            rule.host.clone()
        };
        let is_doubted = rules
            .network()
            .iter()
            .any(|other| other.host == rule.host && other.decision != Decision::Allow);
        match (rule.decision, rule.protocol.as_str()) {
            (Decision::Forbidden, _) => sources.rule_out(&host, &rule.origin)?,
            _ if is_doubted => {}
            (_, "https") => allowed.push(Resource::Host(format!("{host}:443"))),
            (_, "http") => allowed.push(Resource::Host(format!("{host}:80"))),
            (_, "socks5_tcp") => allowed.push(Resource::Host(host)),
            _ => {}
        }
    }
    Ok((rules, allowed))
}

impl RunContext {
    pub fn load(flags: &Flags, context: &Context) -> Result<Self, Error> {
        let (mut sources, mut warnings) = (Sources::load(flags, context)?, Vec::new());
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
        if flags.doubts_project
            && !sources.is_trusted()
            && sources.workspace().join(".ringfence").exists()
        {
            sources.doubt_project();
            warnings.push(
                "the project's own files are left out, since they are not trusted".to_owned(),
            );
        }
        Self::of(sources, warnings)
    }

    /// The same launch, in a throwaway clone of the workspace.
    pub fn staged(&self, stage: CloneLayout) -> Result<Self, Error> {
        let mut staged = Self::of(self.sources.staged(stage), Vec::new())?;
        staged.audit.continue_run(&self.audit);
        Ok(staged)
    }

    pub fn of(mut sources: Sources, mut warnings: Vec<String>) -> Result<Self, Error> {
        let state = State::of(&sources.context);
        state.make_directory();
        let (rules, mut remembered) = load_rules(&mut sources)?;
        let mut policy = sources.policy(&[], Shape::Usual)?;
        if policy.pauses {
            let stored = grants::list(&state)?
                .into_iter()
                .filter(|grant| grant.workspace == policy.workspace);
            remembered.extend(stored.map(|grant| grant.resource));
            remembered = still_valid(&sources, remembered, &mut warnings);
        }
        if policy.pauses && !remembered.is_empty() {
            policy = sources.policy(&at_launch(&remembered), Shape::Usual)?;
        }
        policy.warnings.splice(..0, warnings);
        let key = policy
            .approvals
            .auto_review
            .key_variable()
            .and_then(|name| sources.context.variable(name.as_ref()));
        let secrets = ringfence_policy::secret_values(&sources.context)
            .chain(key.map(|key| key.to_string_lossy().into_owned()));
        let audit = Audit::new(
            &sources.context,
            &policy.workspace,
            Redactor::new(secrets.chain(sources.given_secrets()).flat_map(spellings)),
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

    /// Makes a file that Ringfence itself will write read-only to the command, and returns its real path.
    pub fn reserve_output(&mut self, path: &Path) -> Result<PathBuf, Error> {
        let path = Arc::make_mut(&mut self.policy).reserve_output(path)?;
        self.sources.reserve(path.clone());
        Ok(path)
    }

    /// The policy of a new sandbox, after `granted`.
    pub fn policy_with(&self, granted: &[Resource], shape: Shape) -> Result<Policy, Error> {
        self.sources.policy(&at_launch(granted), shape)
    }
}

/// A secret as it is, and as it appears once escaped or quoted.
fn spellings(secret: String) -> [String; 3] {
    [
        escaped(&secret).replace('\'', "\\'"),
        escaped(&secret),
        secret,
    ]
}

/// What does not exist cannot be mounted, and stays with the desk.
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
        match sources.passage(
            if resource == Resource::GitCommit {
                &valid
            } else {
                &[]
            },
            &resource,
        ) {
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
