//! What `ringfence explain` says of the policy as a whole.

use ringfence_base::paths::Found;
use ringfence_base::text::escaped;
use ringfence_policy::{Kind, Rule};
use ringfence_sandbox::seatbelt::Profile;
use ringfence_sandbox::{Enforcer, Limit, Plan, Status};
use serde_json::{Value, json};

use super::{network, rule_json};
use crate::enforcement::enforcement;
use crate::output::{JSON_VERSION, table};

/// Every file rule, or none if there is no sandbox.
fn all_rules(plan: &dyn Plan) -> Vec<&Rule> {
    if plan.layers().is_empty() {
        return Vec::new();
    }
    let rules = &plan.policy().rules;
    let globs = rules.globs().iter().map(|glob| &glob.rule);
    rules.iter().chain(globs).collect()
}

/// The output of `explain --json`.
pub fn json(plan: &dyn Plan, enforcers: &[(Limit, Enforcer)]) -> Value {
    let policy = plan.policy();
    json!({
        "version": JSON_VERSION,
        "workspace": escaped(&policy.workspace),
        "policy": { "name": escaped(&policy.name.value), "origin": policy.name.origin.to_string() },
        "network": network::json(policy),
        "git": { "access": policy.git.value.name(), "origin": policy.git.origin.to_string() },
        "approvals": {
            "policy": policy.approvals.policy.value.name(), "origin": policy.approvals.policy.origin.to_string(),
            "reviewer": policy.approvals.reviewer.value.name(),
        },
        "deny_snapshot": policy.deny_snapshot.is_some() && plan.gated_reads().is_none() && plan.profile().is_none(),
        "dropped_variables": policy.dropped_variables.iter().map(escaped).collect::<Vec<_>>(),
        "rules": all_rules(plan).into_iter().map(rule_json).collect::<Vec<_>>(),
        "enforcement": enforcement(plan, enforcers),
        "seatbelt": plan.profile().map(|profile| {
            json!({ "profile": profile.text, "parameters": profile.parameters.iter().map(escaped).collect::<Vec<_>>() })
        }),
    })
}

/// A table of all that is not a rule on a path or a host.
pub fn settings(plan: &dyn Plan, enforcers: &[(Limit, Enforcer)]) -> String {
    let policy = plan.policy();
    let mut rows = Vec::new();
    let mut add = |name: &str, value: String| rows.push([name.to_owned(), value]);
    add("workspace", escaped(&policy.workspace));
    add(
        "policy",
        format!("{} ({})", escaped(&policy.name.value), policy.name.origin),
    );
    add(
        "network",
        format!("{} ({})", describe_network(plan), policy.network.origin),
    );
    let layers = plan.layers();
    if layers.is_empty() {
        add("enforced by", "nothing: there is no sandbox".to_owned());
    } else {
        add("enforced by", layers.join(", "));
    }
    let approvals = &policy.approvals;
    if approvals.policy.origin.is_written() {
        let when = approvals.policy.value.describe();
        let who = approvals.reviewer.value.name();
        add(
            "approvals",
            format!("{when} ({}), answered by {who}", approvals.policy.origin),
        );
    }
    for port in &policy.published {
        if has_own_loopback(plan) {
            add("published", format!("127.0.0.1:{port}"));
        } else {
            add("published", format!("port {port}"));
        }
    }
    if let Some(origin) = &policy.all_sockets {
        add("sockets", format!("all that are visible ({origin})"));
    }
    if !policy.full_access {
        add(
            "git",
            format!("{} ({})", policy.git.value.name(), policy.git.origin),
        );
    }
    if let Some(reads) = describe_reads(plan) {
        add("reads", reads);
    }
    for (limit, enforcer) in enforcers {
        add(limit.name(), format!("limited by {}", enforcer.name()));
    }
    if !policy.dropped_variables.is_empty() {
        let names: Vec<_> = policy.dropped_variables.iter().map(escaped).collect();
        add("not passed on", names.join(" "));
    }
    for guarantee in plan.guarantees() {
        if let Status::Missing { why, .. } = guarantee.status {
            add(
                "missing",
                format!("{}: {} ({why})", guarantee.name, guarantee.promise),
            );
        }
    }
    table(&rows)
}

/// Under Seatbelt, the command has no loopback of its own.
fn has_own_loopback(plan: &dyn Plan) -> bool {
    plan.profile().is_none()
}

fn describe_network(plan: &dyn Plan) -> &'static str {
    let policy = plan.policy();
    let has_loopback = has_own_loopback(plan);
    match (policy.network.value, &policy.filter) {
        (true, Some(_)) => "only the hosts below, through the proxy",
        (true, None) => "open, unfiltered",
        (false, Some(_)) if has_loopback => {
            "off, but for its own loopback and the hosts that are approved"
        }
        (false, Some(_)) => "off, but for the hosts that are approved",
        (false, None) if has_loopback => "off, but for its own loopback",
        (false, None) => "off",
    }
}

/// What is unusual about how denied files are kept from being read, if anything is.
fn describe_reads(plan: &dyn Plan) -> Option<String> {
    if let Some(cause) = plan.gated_reads() {
        return Some(match cause {
            Some(rule) => format!(
                "gated, which is slower, to keep {} denied",
                escaped(&rule.path)
            ),
            None => "gated, which is slower, for want of namespaces".to_owned(),
        });
    }
    // Seatbelt checks each access by its path, and so takes no snapshot.
    if plan.profile().is_some() {
        return None;
    }
    let policy = plan.policy();
    let origin = policy.deny_snapshot.as_ref()?;
    let mut text = format!(
        "snapshot ({origin}): a denied file that is created or replaced after launch is readable"
    );
    if let Some(depth) = policy.scan_depth {
        text += &format!(", and so is a match deeper than {depth} levels");
    }
    Some(text)
}

/// A table of the file rules. Without `all`, built-in rules on standard devices and absent paths are only counted.
pub fn file_rules(plan: &dyn Plan, all: bool) -> String {
    let mut rows = Vec::new();
    let mut left_out = 0;
    for rule in all_rules(plan) {
        let is_noise = rule.found == Found::Absent || rule.kind == Kind::Device;
        if is_noise && !all && !rule.origin.is_written() {
            left_out += 1;
            continue;
        }
        let access = match rule.kind {
            Kind::Socket => "connect".to_owned(),
            _ => rule.access.to_string(),
        };
        let origin = match rule.why {
            Some(why) => format!("{}: {why}", rule.origin),
            None => rule.origin.to_string(),
        };
        rows.push([access, escaped(&rule.path), origin]);
    }
    let mut text = table(&rows);
    if left_out > 0 {
        text += &format!(
            "\n{left_out} more built-in rules cover standard devices and absent paths; --all lists them.\n"
        );
    }
    text
}

/// What `sandbox-exec` would be given, with placeholders for what is chosen at launch.
pub fn seatbelt_profile(profile: &Profile) -> String {
    let mut text = format!("\n{}\n", profile.text);
    for (index, value) in profile.parameters.iter().enumerate() {
        text += &format!(";; P{index} = {}\n", escaped(value));
    }
    text
}
