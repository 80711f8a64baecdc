//! `ringfence trust`.

use std::collections::BTreeSet;
use std::io::IsTerminal;
use std::path::PathBuf;

use ringfence_approval::prompt::Terminal;
use ringfence_approval::{Setup, State, trust};
use ringfence_policy::network::Secret;
use ringfence_policy::text::{escaped, quoted};
use ringfence_policy::{Access, Context, Error, Flags, Kind, Policy, Shape, Sources};
use serde_json::json;

use crate::output::{print, warn};

#[derive(clap::Args)]
pub struct Arguments {
    /// Trust without being asked
    #[arg(long)]
    yes: bool,
    /// Withdraw the trust
    #[arg(long, conflicts_with = "yes")]
    revoke: bool,
    /// The workspace
    #[arg(short = 'C', value_name = "DIR")]
    workspace: Option<PathBuf>,
}

/// Each thing that `policy` lets commands have, as a line.
fn powers(policy: &Policy, other: &Policy) -> BTreeSet<String> {
    let mut lines = BTreeSet::new();
    for at in policy.rules.iter().chain(other.rules.iter()) {
        let (ours, theirs) = (policy.rules.region(&at.path), other.rules.region(&at.path));
        let theirs = if theirs.kind == Kind::Private { Access::Deny } else { theirs.access };
        let name = match ours.kind {
            Kind::Socket => Some("connect to the socket".to_owned()),
            Kind::Private | Kind::Kernel | Kind::Device => None,
            _ => (ours.access > theirs && (ours.path == at.path || !policy.full_access))
                .then(|| ours.access.to_string()),
        };
        lines.extend(name.map(|name| format!("{name} {}", escaped(&at.path))));
    }
    let is_kept = |glob: &ringfence_policy::DenyGlob| {
        policy.rules.globs().iter().any(|ours| ours.rule.path == glob.rule.path)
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
        format!("git {}", policy.git.value.name()),
    ]);
    let switches = [
        (policy.full_access, "run with NO SANDBOX"),
        (policy.shares_network(), "use the whole network"),
        (policy.all_sockets.is_some(), "connect to every socket of the host"),
        (policy.deny_snapshot.is_some(), "read denied files that appear after launch"),
    ];
    lines.extend(switches.into_iter().filter(|(is_on, _)| *is_on).map(|(_, line)| line.to_owned()));
    let hosts = |policy: &Policy| -> Vec<_> {
        policy
            .filter
            .iter()
            .flat_map(crate::explain_network::rules)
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
    let dropped =
        theirs.iter().filter(|rule| !is_grant(&rule.0) && !ours.contains(rule) && policy.network.value);
    lines.extend(dropped.map(|(kind, subject)| format!("network: no longer {kind} {subject}")));
    for credential in policy.filter.iter().flat_map(|filter| &filter.credentials) {
        lines.insert(match &credential.source {
            Secret::Variable(name) => format!("send your variable {} to {}", escaped(name), credential.to),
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
    let changed = after.variables.iter().filter(|(name, value)| before.variables.get(*name) != Some(value));
    let line = |(name, value): (&std::ffi::OsString, &std::ffi::OsString)| match context.variable(name)
        == Some(value)
    {
        true => format!("see your variable {}", escaped(name)),
        false => format!("get {}={}", escaped(name), quoted(value)),
    };
    changed.map(line).collect()
}

pub fn main(arguments: &Arguments) -> Result<u8, Error> {
    let context = Context::of_this_process()?;
    let (state, workspace) = (State::of(&context), context.workspace_root(arguments.workspace.as_deref())?);
    let record = |digest: Option<String>| {
        let audit = ringfence_approval::audit::Audit::new(&context, &workspace, Default::default());
        audit
            .record("trust", json!({ "sha256": digest }))
            .and_then(|()| trust::set(&state, &workspace, digest))
    };
    if arguments.revoke {
        record(None)?;
        warn(&format!("{} is not trusted", escaped(&workspace)));
        return Ok(0);
    }
    let load = |flags: &Flags| Sources::load(flags, &context);
    let flags = Flags { workspace: arguments.workspace.clone(), asks_by_default: true, ..Flags::default() };
    let digest = load(&flags)?.project_digest().ok_or_else(|| {
        Error::new(format!("{} has no `.ringfence/config.toml` or rules to trust", escaped(&workspace)))
    })?;
    let mut lines = BTreeSet::new();
    // Settings can lie dormant until a flag turns the network on or chooses a profile.
    let profiles = load(&flags)?.project_profiles().into_iter().map(Some).chain([None]).collect::<Vec<_>>();
    for (profile, network) in profiles.iter().rev().flat_map(|profile| [(profile, false), (profile, true)]) {
        let mut trusted = load(&Flags { network, profile: profile.clone(), ..flags.clone() })?;
        if trusted.project_digest().as_ref() != Some(&digest) {
            return Err(Error::new("the project's files are changing; try again"));
        }
        trusted.trust_project();
        let (before, after) = match (
            load(&Flags { network, ..flags.clone() })?.policy(&[], Shape::Usual),
            trusted.policy(&[], Shape::Usual),
        ) {
            (Ok(before), Ok(after)) => (before, after),
            (Err(error), _) | (_, Err(error)) if !network && profile.is_none() => return Err(error),
            _ => continue,
        };
        let gained = &powers(&after, &before) - &powers(&before, &before);
        let flags = profile
            .iter()
            .map(|name| format!(" -P {}", quoted(name)))
            .chain(network.then(|| " --net".to_owned()))
            .collect::<String>();
        for line in gained.into_iter().chain(variables(&before, &after, &context)) {
            if !lines.iter().any(|(_, other)| *other == line) {
                lines.insert((flags.clone(), line));
            }
        }
        if flags.is_empty() {
            let texts = trusted.rule_files().filter(|(file, _)| file.path.starts_with(&workspace));
            lines.extend(texts.map(|(file, _)| {
                (String::new(), format!("skip the questions that {} allows", escaped(&file.path)))
            }));
            Setup::of(trusted, Vec::new())?;
        }
    }
    let shown = lines.iter().map(|(flags, line)| {
        format!("  {line}{}\n", if flags.is_empty() { String::new() } else { format!("  (with{flags})") })
    });
    print(&match lines.is_empty() {
        true => format!("Trusting the files in {}/.ringfence widens nothing today.\n", escaped(&workspace)),
        false => format!(
            "If you trust the files in {}/.ringfence, commands there gain:\n{}",
            escaped(&workspace),
            shown.collect::<String>()
        ),
    })?;
    let terminal = (!arguments.yes && std::io::stdin().is_terminal())
        .then(|| Terminal::take(ringfence_sys::process::own_group()));
    let typed =
        terminal.flatten().and_then(|terminal| terminal.line("Trust them? Type yes or no: ", &|| false));
    if !arguments.yes && !matches!(typed.as_deref(), Some("y" | "yes")) {
        return Err(
            Error::new("the project has not been trusted").help("answer `yes` on a terminal, or add `--yes`")
        );
    }
    record(Some(digest))?;
    warn("trusted, until any of those files changes");
    Ok(0)
}
