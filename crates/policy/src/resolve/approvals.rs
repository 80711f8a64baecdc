//! Chooses the approval policy and the reviewer.

use std::time::Duration;

use ringfence_base::{Error, Origin, Sourced};

use super::Sources;
use super::project::warn_ignored;
use crate::approvals::{ApprovalPolicy, Approvals, AutoReview, Reviewer};
use crate::config::ApprovalSettings;

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(300);

/// Whether `policy` lets nothing happen that `other` would not.
fn is_within(policy: ApprovalPolicy, other: ApprovalPolicy) -> bool {
    match (policy, other) {
        (_, ApprovalPolicy::Untrusted) => policy == other,
        (ApprovalPolicy::Never, _) | (_, ApprovalPolicy::OnRequest) => true,
        (ApprovalPolicy::Granular(ours), ApprovalPolicy::Granular(theirs)) => ours
            .into_iter()
            .zip(theirs)
            .all(|(ours, theirs)| !ours || theirs),
        _ => false,
    }
}

/// `written`, which must be allowed; or else the default, or the first that is allowed.
fn choose<T: Copy>(
    written: Option<Sourced<T>>,
    default: T,
    allowed: Option<&Sourced<Vec<T>>>,
    matches: fn(T, T) -> bool,
    name: fn(T) -> &'static str,
) -> Result<Sourced<T>, Error> {
    let chosen = written.unwrap_or(Sourced::new(default, Origin::BuiltIn("default")));
    let Some(allowed) = allowed else {
        return Ok(chosen);
    };
    if allowed
        .value
        .iter()
        .any(|&other| matches(chosen.value, other))
    {
        return Ok(chosen);
    }
    match allowed.value.first() {
        Some(&first) if !chosen.origin.is_written() => {
            Ok(Sourced::new(first, allowed.origin.clone()))
        }
        _ => Err(super::requirements::exceeded(
            format!("`{}`", name(chosen.value)),
            &chosen.origin,
            &allowed.origin,
        )),
    }
}

impl Sources {
    pub(super) fn approvals(&self, warnings: &mut Vec<String>) -> Result<Approvals, Error> {
        let project = &self.project.approvals;
        let layers = || self.layers.iter().rev().map(|layer| &layer.approvals);
        let mut policy = self.choose_policy(layers().find_map(|layer| layer.policy.clone()))?;
        let mut reviewer =
            self.choose_reviewer(layers().find_map(|layer| layer.reviewer.clone()))?;
        self.tighten_approvals(project, &mut policy, &mut reviewer, warnings)?;
        for outer in &self.enclosing {
            self.tighten_approvals(
                &outer.layer.approvals,
                &mut policy,
                &mut reviewer,
                &mut Vec::new(),
            )?;
        }
        if let Some(timeout) = &project.timeout {
            warn_ignored(warnings, &timeout.origin);
        }
        if let Some(table) = &project.auto_review {
            warnings.push(format!(
                "{}: ignored, because a project cannot set up its own reviewer",
                table.origin
            ));
        }
        let timeout = match layers().find_map(|layer| layer.timeout.as_ref()) {
            Some(timeout) => timeout.value,
            None => DEFAULT_TIMEOUT,
        };
        Ok(Approvals {
            policy,
            reviewer,
            timeout: self.flags.approval_timeout.unwrap_or(timeout),
            auto_review: self.auto_review(),
            bypassed: self.flags.bypass,
        })
    }

    fn choose_policy(
        &self,
        written: Option<Sourced<ApprovalPolicy>>,
    ) -> Result<Sourced<ApprovalPolicy>, Error> {
        let default = if self.flags.asks_by_default {
            ApprovalPolicy::OnRequest
        } else {
            ApprovalPolicy::Never
        };
        let is_listed = |policy, listed| match (policy, listed) {
            (ApprovalPolicy::Granular(_), ApprovalPolicy::Granular(_)) => is_within(policy, listed),
            _ => policy == listed,
        };
        let allowed = self.requirements.approval_policies.as_ref();
        choose(written, default, allowed, is_listed, ApprovalPolicy::name)
    }

    fn choose_reviewer(
        &self,
        written: Option<Sourced<Reviewer>>,
    ) -> Result<Sourced<Reviewer>, Error> {
        let allowed = self.requirements.reviewers.as_ref();
        choose(
            written,
            Reviewer::User,
            allowed,
            |a, b| a == b,
            Reviewer::name,
        )
    }

    /// A project that is not trusted may choose a stricter policy, and the user as the reviewer.
    fn tighten_approvals(
        &self,
        project: &ApprovalSettings,
        policy: &mut Sourced<ApprovalPolicy>,
        reviewer: &mut Sourced<Reviewer>,
        warnings: &mut Vec<String>,
    ) -> Result<(), Error> {
        if let Some(wanted) = &project.policy
            && !policy.origin.is_direct()
        {
            if is_within(wanted.value, policy.value) {
                *policy = self.choose_policy(Some(wanted.clone()))?;
            } else {
                warn_ignored(warnings, &wanted.origin);
            }
        }
        if let Some(wanted) = &project.reviewer {
            if wanted.value == Reviewer::User {
                *reviewer = self.choose_reviewer(Some(wanted.clone()))?;
            } else if wanted.value != reviewer.value {
                warn_ignored(warnings, &wanted.origin);
            }
        }
        Ok(())
    }

    /// Each key of `[auto_review]` comes from the highest layer that sets it.
    fn auto_review(&self) -> AutoReview {
        let required = &self.requirements;
        let tables = || {
            self.layers
                .iter()
                .rev()
                .filter_map(|layer| Some(&layer.approvals.auto_review.as_ref()?.value))
        };
        let text =
            |get: fn(&AutoReview) -> &Option<String>| tables().find_map(|table| get(table).clone());
        AutoReview {
            harness: tables().find_map(|table| table.harness),
            api: tables().find_map(|table| table.api),
            base_url: text(|table| &table.base_url),
            model: text(|table| &table.model),
            key_variable: text(|table| &table.key_variable),
            timeout: tables().find_map(|table| table.timeout),
            policy: required
                .review_policy
                .clone()
                .or_else(|| text(|table| &table.policy)),
            extra_policy: required.extra_review_policy.clone(),
        }
    }
}
