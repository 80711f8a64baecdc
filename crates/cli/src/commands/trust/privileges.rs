//! Puts into words what one policy gives commands that another does not.

use std::collections::BTreeSet;

use ringfence_base::Context;
use ringfence_base::text::{escaped, quoted};
use ringfence_policy::network::Secret;
use ringfence_policy::{Access, Kind, Policy};

/// A line for each thing that commands have under `after` and lack under `before`.
pub fn gained(before: &Policy, after: &Policy, context: &Context) -> Vec<String> {
    let had = privileges(before, before);
    let mut lines: Vec<_> = privileges(after, before)
        .difference(&had)
        .cloned()
        .collect();
    lines.extend(variables(after, before, context));
    lines
}

/// What `policy` lets commands have. Files and dropped restrictions are listed where they go beyond `baseline`.
fn privileges(policy: &Policy, baseline: &Policy) -> BTreeSet<String> {
    let mut lines = BTreeSet::new();
    lines.extend(files(policy, baseline));
    lines.extend(settings(policy));
    lines.extend(hosts(policy, baseline));
    lines.extend(credentials(policy));
    lines
}

fn files(policy: &Policy, baseline: &Policy) -> Vec<String> {
    let mut lines = Vec::new();
    for rule in policy.rules.iter().chain(baseline.rules.iter()) {
        let new = policy.rules.region(&rule.path);
        let old = baseline.rules.region(&rule.path);
        let old_access = if old.kind == Kind::Private {
            Access::Deny
        } else {
            old.access
        };
        let path = escaped(&rule.path);
        match new.kind {
            Kind::Socket => lines.push(format!("connect to the socket {path}")),
            Kind::Private | Kind::Kernel | Kind::Device | Kind::Repository => {}
            // Full access opens every path, and has a line of its own.
            _ if policy.full_access && new.path != rule.path => {}
            _ if new.access > old_access => lines.push(format!("{} {path}", new.access)),
            _ => {}
        }
    }
    for denial in baseline.rules.globs() {
        let is_kept = policy
            .rules
            .globs()
            .iter()
            .any(|glob| glob.rule.path == denial.rule.path);
        if !is_kept {
            lines.push(format!("read {}", escaped(&denial.rule.path)));
        }
    }
    lines
}

fn settings(policy: &Policy) -> Vec<String> {
    let approvals = &policy.approvals;
    let mut lines = vec![
        format!("approval policy {}", approvals.policy.value.describe()),
        format!("reviewer {}", approvals.reviewer.value.name()),
        format!("{} s to answer a question", approvals.timeout.as_secs()),
        format!("git {}", policy.git.value.name()),
    ];
    let bypasses_upstream = policy
        .filter
        .as_ref()
        .is_some_and(|filter| !filter.upstream);
    let switches = [
        (policy.full_access, "run with NO SANDBOX"),
        (policy.shares_network(), "use the whole network"),
        (
            policy.all_sockets.is_some(),
            "connect to every socket of the host",
        ),
        (bypasses_upstream, "bypass your upstream proxy"),
        (
            policy.terminal_escapes.is_some(),
            "set the clipboard, and send any other escape sequence to the terminal",
        ),
        (
            policy.deny_snapshot.is_some(),
            "read denied files that appear after launch",
        ),
    ];
    for (is_on, line) in switches {
        if is_on {
            lines.push(line.to_owned());
        }
    }
    lines
}

/// A network rule as `ringfence explain` shows it.
#[derive(PartialEq)]
struct HostRule {
    kind: String,
    subject: String,
}

impl HostRule {
    fn all(policy: &Policy) -> Vec<Self> {
        let rows = policy
            .filter
            .iter()
            .flat_map(crate::commands::explain::network::rules);
        rows.map(|[kind, subject, _]| Self { kind, subject })
            .collect()
    }

    fn is_grant(&self) -> bool {
        ["allow", "local", "credential"].contains(&self.kind.as_str())
    }
}

fn hosts(policy: &Policy, baseline: &Policy) -> Vec<String> {
    let mut lines = Vec::new();
    let rules = HostRule::all(policy);
    for rule in rules.iter().filter(|rule| rule.is_grant()) {
        lines.push(format!("network: {} {}", rule.kind, rule.subject));
    }
    if policy.network.value {
        for rule in HostRule::all(baseline) {
            if !rule.is_grant() && !rules.contains(&rule) {
                lines.push(format!("network: no longer {} {}", rule.kind, rule.subject));
            }
        }
    }
    lines
}

fn credentials(policy: &Policy) -> Vec<String> {
    let mut lines = Vec::new();
    for credential in policy.filter.iter().flat_map(|filter| &filter.credentials) {
        lines.push(match &credential.source {
            Secret::Variable(name) => {
                format!("send your variable {} to {}", escaped(name), credential.to)
            }
            Secret::File(path) => format!("send your file {} to {}", escaped(path), credential.to),
            Secret::Command(words) => {
                let words: Vec<_> = words.iter().map(quoted).collect();
                format!("RUN, outside the sandbox: {}", words.join(" "))
            }
        });
    }
    lines
}

fn variables(policy: &Policy, baseline: &Policy, context: &Context) -> Vec<String> {
    let mut lines = Vec::new();
    for (name, value) in &policy.variables {
        if baseline.variables.get(name) == Some(value) {
            continue;
        }
        if context.variable(name) == Some(value) {
            lines.push(format!("see your variable {}", escaped(name)));
        } else {
            lines.push(format!("get {}={}", escaped(name), quoted(value)));
        }
    }
    lines
}
