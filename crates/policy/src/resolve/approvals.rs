//! Chooses the approval policy and the reviewer.

use std::time::Duration;

use ringfence_base::{Error, Origin, Sourced};

use super::Sources;
use super::project::ignore;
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
    let Some(allowed) = allowed.filter(|allowed| {
        !allowed
            .value
            .iter()
            .any(|&other| matches(chosen.value, other))
    }) else {
        return Ok(chosen);
    };
    match allowed.value.first() {
        Some(&first) if !chosen.origin.is_written() => {
            Ok(Sourced::new(first, allowed.origin.clone()))
        }
        _ => Err(super::required::exceeded(
            format!("`{}`", name(chosen.value)),
            &chosen.origin,
            &allowed.origin,
        )),
    }
}

impl Sources {
    pub(super) fn approvals(&self, warnings: &mut Vec<String>) -> Result<Approvals, Error> {
        let (required, project) = (&self.requirements, &self.project.approvals);
        let layers = || self.layers.iter().rev().map(|layer| &layer.approvals);
        let is_listed = |policy, listed| match listed {
            ApprovalPolicy::Granular(_) => {
                matches!(policy, ApprovalPolicy::Granular(_)) && is_within(policy, listed)
            }
            _ => policy == listed,
        };
        let default = if self.flags.asks_by_default {
            ApprovalPolicy::OnRequest
        } else {
            ApprovalPolicy::Never
        };
        let choose_policy = |written| {
            choose(
                written,
                default,
                required.approval_policies.as_ref(),
                is_listed,
                ApprovalPolicy::name,
            )
        };
        let choose_reviewer = |written| {
            choose(
                written,
                Reviewer::User,
                required.reviewers.as_ref(),
                |a, b| a == b,
                Reviewer::name,
            )
        };
        let mut policy = choose_policy(layers().find_map(|layer| layer.policy.clone()))?;
        let mut reviewer = choose_reviewer(layers().find_map(|layer| layer.reviewer.clone()))?;
        let mut tighten = |project: &ApprovalSettings,
                           warnings: &mut Vec<String>|
         -> Result<(), Error> {
            match &project.policy {
                Some(_) if policy.origin.is_direct() => {}
                Some(wanted) if is_within(wanted.value, policy.value) => {
                    policy = choose_policy(Some(wanted.clone()))?
                }
                Some(wanted) => ignore(warnings, &wanted.origin),
                None => {}
            }
            match &project.reviewer {
                Some(wanted) if wanted.value == Reviewer::User => {
                    reviewer = choose_reviewer(Some(wanted.clone()))?
                }
                Some(wanted) if wanted.value != reviewer.value => ignore(warnings, &wanted.origin),
                _ => {}
            }
            Ok(())
        };
        tighten(project, warnings)?;
        for outer in &self.enclosing {
            tighten(&outer.layer.approvals, &mut Vec::new())?;
        }
        project
            .timeout
            .iter()
            .for_each(|timeout| ignore(warnings, &timeout.origin));
        if let Some(table) = &project.auto_review {
            warnings.push(format!(
                "{}: ignored, because a project cannot set up its own reviewer",
                table.origin
            ));
        }
        let tables = || layers().filter_map(|layer| Some(&layer.auto_review.as_ref()?.value));
        let text =
            |get: fn(&AutoReview) -> &Option<String>| tables().find_map(|table| get(table).clone());
        Ok(Approvals {
            policy,
            reviewer,
            timeout: layers()
                .find_map(|layer| layer.timeout.as_ref())
                .map_or(DEFAULT_TIMEOUT, |timeout| timeout.value),
            auto_review: AutoReview {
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
            },
            bypassed: self.flags.bypass,
        })
    }
}
