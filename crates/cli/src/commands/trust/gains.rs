//! What commands would gain if the project's files were trusted.

use std::collections::{BTreeMap, BTreeSet};

use ringfence_base::text::{escaped, quoted};
use ringfence_base::{Context, Error, Sourced};
use ringfence_policy::network::Secret;
use ringfence_policy::task::Task;
use ringfence_policy::{Access, Flags, Kind, Mode, Policy, Sources};
use ringfence_run::RunContext;

const MAX_PROFILES: usize = 16;

/// Each thing that `policy` lets commands have, as a line.
fn powers(policy: &Policy, other: &Policy) -> BTreeSet<String> {
    let mut lines = BTreeSet::new();
    for at in policy.rules.iter().chain(other.rules.iter()) {
        let (ours, theirs) = (policy.rules.region(&at.path), other.rules.region(&at.path));
        let theirs = if theirs.kind == Kind::Private {
            Access::Deny
        } else {
            theirs.access
        };
        let name = match ours.kind {
            Kind::Socket => Some("connect to the socket".to_owned()),
            Kind::Private | Kind::Kernel | Kind::Device | Kind::Repository => None,
            _ => (ours.access > theirs && (ours.path == at.path || !policy.full_access))
                .then(|| ours.access.to_string()),
        };
        lines.extend(name.map(|name| format!("{name} {}", escaped(&at.path))));
    }
    let is_kept = |glob: &ringfence_policy::DenyGlob| {
        policy
            .rules
            .globs()
            .iter()
            .any(|ours| ours.rule.path == glob.rule.path)
    };
    lines.extend(
        other
            .rules
            .globs()
            .iter()
            .filter(|glob| !is_kept(glob))
            .map(|glob| format!("read {}", escaped(&glob.rule.path))),
    );
    let approvals = &policy.approvals;
    lines.extend([
        format!("approval policy {}", approvals.policy.value.describe()),
        format!("reviewer {}", approvals.reviewer.value.name()),
        format!("{} s to answer a question", approvals.timeout.as_secs()),
        format!("git {}", policy.git.value.name()),
    ]);
    let switches = [
        (policy.full_access, "run with NO SANDBOX"),
        (policy.shares_network(), "use the whole network"),
        (
            policy.all_sockets.is_some(),
            "connect to every socket of the host",
        ),
        (
            policy
                .filter
                .as_ref()
                .is_some_and(|filter| !filter.upstream),
            "bypass your upstream proxy",
        ),
        (
            policy.terminal_escapes.is_some(),
            "set the clipboard, and send any other escape sequence to the terminal",
        ),
        (
            policy.deny_snapshot.is_some(),
            "read denied files that appear after launch",
        ),
    ];
    lines.extend(
        switches
            .into_iter()
            .filter(|(is_on, _)| *is_on)
            .map(|(_, line)| line.to_owned()),
    );
    let hosts = |policy: &Policy| -> Vec<_> {
        policy
            .filter
            .iter()
            .flat_map(crate::commands::explain::network::rules)
            .map(|[kind, subject, _]| (kind, subject))
            .collect()
    };
    let is_grant = |kind: &str| ["allow", "local", "credential"].contains(&kind);
    let (ours, theirs) = (hosts(policy), hosts(other));
    lines.extend(
        ours.iter()
            .filter(|(kind, _)| is_grant(kind))
            .map(|(kind, subject)| format!("network: {kind} {subject}")),
    );
    let dropped = theirs
        .iter()
        .filter(|rule| !is_grant(&rule.0) && !ours.contains(rule) && policy.network.value);
    lines.extend(dropped.map(|(kind, subject)| format!("network: no longer {kind} {subject}")));
    for credential in policy.filter.iter().flat_map(|filter| &filter.credentials) {
        lines.insert(match &credential.source {
            Secret::Variable(name) => {
                format!("send your variable {} to {}", escaped(name), credential.to)
            }
            Secret::File(path) => format!("send your file {} to {}", escaped(path), credential.to),
            Secret::Command(words) => format!(
                "RUN, outside the sandbox: {}",
                words.iter().map(quoted).collect::<Vec<_>>().join(" ")
            ),
        });
    }
    lines
}

fn variables(before: &Policy, after: &Policy, context: &Context) -> Vec<String> {
    let changed = after
        .variables
        .iter()
        .filter(|(name, value)| before.variables.get(*name) != Some(value));
    let line = |(name, value): (&std::ffi::OsString, &std::ffi::OsString)| match context
        .variable(name)
        == Some(value)
    {
        true => format!("see your variable {}", escaped(name)),
        false => format!("get {}={}", escaped(name), quoted(value)),
    };
    changed.map(line).collect()
}

/// Settings can lie dormant until a flag or a subcommand wakes them, so these are tried too, plainest first.
fn occasions(flags: &Flags, profiles: &[String]) -> Vec<(String, Flags)> {
    let mut choices = vec![(String::new(), flags.clone())];
    choices.push((
        " -s workspace-write".to_owned(),
        Flags {
            mode: Some(Mode::WorkspaceWrite),
            ..flags.clone()
        },
    ));
    let named = |name: &String| {
        (
            format!(" -P {}", quoted(name)),
            Flags {
                profile: Some(name.clone()),
                ..flags.clone()
            },
        )
    };
    choices.extend(profiles.iter().take(MAX_PROFILES).map(named));
    let switches = [
        ("", false, false),
        (" mcp", true, false),
        (" --net", false, true),
    ];
    let with_switches = |(words, flags): (String, Flags)| {
        switches.map(|(more, asks_by_default, network)| {
            (
                format!("{words}{more}"),
                Flags {
                    asks_by_default,
                    network,
                    ..flags.clone()
                },
            )
        })
    };
    choices.into_iter().flat_map(with_switches).collect()
}

/// A line each. `project` is what was shown to the user.
pub fn lines(project: &Sources, flags: &Flags) -> Result<Vec<String>, Error> {
    let (context, profiles, mut gains) = (
        &project.context,
        project.project_profiles(),
        BTreeMap::new(),
    );
    let policy = |flags: &Flags, trusted: bool| {
        let mut sources = Sources::load(flags, context)?;
        if sources.project_digest() != project.project_digest() {
            return Err(Error::new("the project's files are changing; try again"));
        }
        trusted.then(|| sources.trust_project());
        RunContext::of(sources, Vec::new()).map(|setup| setup.policy)
    };
    let plain = policy(flags, false)?;
    for (words, flags) in occasions(flags, &profiles) {
        let lines: Vec<_> = match (policy(&flags, false), policy(&flags, true)) {
            (_, Err(error)) if words.is_empty() => return Err(error),
            (Err(before), Err(after)) if before.message() == after.message() => continue,
            (_, Err(error)) => vec![format!(
                "UNKNOWN, so read the files above: {}",
                error.message()
            )],
            (before, Ok(after)) => {
                let before = before.unwrap_or_else(|_| plain.clone());
                (&powers(&after, &before) - &powers(&before, &before))
                    .into_iter()
                    .chain(variables(&before, &after, context))
                    .collect()
            }
        };
        lines
            .into_iter()
            .for_each(|line| _ = gains.entry(line).or_insert_with(|| words.clone()));
    }
    let rules = project.project_files().filter(|file| {
        file.path
            .extension()
            .is_some_and(|extension| extension == "rules")
    });
    gains.extend(rules.map(|file| {
        (
            format!("skip the questions that {} allows", escaped(&file.path)),
            String::new(),
        )
    }));
    for file in project.project_tasks() {
        let place = |power: &Sourced<String>| {
            (
                format!("{}  ({})", power.value, power.origin),
                " task".to_owned(),
            )
        };
        gains.extend(Task::parse(file)?.powers.iter().map(place));
    }
    gains.extend(profiles.get(MAX_PROFILES).map(|_| {
        (
            "UNKNOWN, so read the files above: there are too many profiles".to_owned(),
            String::new(),
        )
    }));
    let mut gains: Vec<_> = gains
        .into_iter()
        .map(|(line, words)| (words, line))
        .collect();
    gains.sort();
    Ok(gains
        .into_iter()
        .map(|(words, line)| {
            if words.is_empty() {
                line
            } else {
                format!("{line}  (with{words})")
            }
        })
        .collect())
}
