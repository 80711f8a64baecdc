//! `ringfence explain`.

pub mod network;

use std::path::{Path, PathBuf};

use ringfence_base::paths::Found;
use ringfence_base::text::escaped;
use ringfence_base::{Context, Error};
use ringfence_policy::{Access, Flags, HOST, Kind, Platform, Rule};
use ringfence_sandbox::seatbelt::Profile;
use ringfence_sandbox::{Enforcer, Limit, Plan, Status};
use serde_json::{Value, json};

use self::network::Target;
use crate::enforcement::enforcement;
use crate::output::{JSON_VERSION, print, print_json, table};
use crate::policy_flags::PolicyFlags;

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum PlatformName {
    Linux,
    Macos,
}

#[derive(clap::Args)]
pub struct Arguments {
    /// Print JSON
    #[arg(long)]
    json: bool,
    /// List the built-in rules for paths that do not exist, too
    #[arg(long)]
    all: bool,
    /// Plan for that platform; for macos, this prints the Seatbelt profile too
    #[arg(long, value_name = "NAME")]
    platform: Option<PlatformName>,
    /// A file or directory, which need not exist; or a host, HOST:PORT or URL
    #[arg(value_name = "PATH|HOST")]
    path: Option<PathBuf>,
    #[command(flatten)]
    policy: PolicyFlags,
}

pub fn main(arguments: &Arguments) -> Result<u8, Error> {
    let platform = match arguments.platform {
        None => HOST,
        Some(PlatformName::Linux) => Platform::Linux,
        Some(PlatformName::Macos) => Platform::MacOs,
    };
    let context = Context {
        platform,
        ..Context::of_this_process()?
    };
    let setup = arguments.policy.resolve_in(&context, Flags::default())?;
    let (plan, enforcers) = ringfence_sandbox::dry_run(&setup.policy, &arguments.policy.options())?;
    if let Some(target) = arguments
        .path
        .as_ref()
        .map(|word| Target::of(word, plan.policy()))
        .transpose()?
        .flatten()
    {
        return target.explain(plan.policy(), arguments.json).map(|()| 0);
    }
    let hosts = plan
        .policy()
        .filter
        .as_ref()
        .map(|filter| format!("{}\n", table(&network::rules(filter))));
    match (&arguments.path, arguments.json) {
        (Some(path), as_json) => verdict(
            &*plan,
            &context.absolute(path, &plan.policy().start_dir)?,
            as_json,
        ),
        (None, true) => print_json(&policy_json(&*plan, &enforcers)),
        (None, false) => print(&format!(
            "{}\n{}{}{}",
            settings(&*plan, &enforcers),
            hosts.unwrap_or_default(),
            rules(&*plan, arguments.all),
            arguments
                .platform
                .and(plan.profile())
                .map(profile)
                .unwrap_or_default()
        )),
    }?;
    Ok(0)
}

/// What `sandbox-exec` would be given, with stand-ins for what is chosen at launch.
fn profile(profile: &Profile) -> String {
    let parameters = profile.parameters.iter().enumerate();
    let parameters: String = parameters
        .map(|(index, value)| format!(";; P{index} = {}\n", escaped(value)))
        .collect();
    format!("\n{}\n{parameters}", profile.text)
}

fn all_rules(plan: &dyn Plan) -> impl Iterator<Item = &Rule> {
    let (rules, is_confined) = (&plan.policy().rules, !plan.layers().is_empty());
    rules
        .iter()
        .chain(rules.globs().iter().map(|glob| &glob.rule))
        .filter(move |_| is_confined)
}

fn rule_json(rule: &Rule) -> Value {
    json!({ "path": escaped(&rule.path), "access": rule.access, "kind": rule.kind, "origin": rule.origin.to_string(), "why": rule.why })
}

fn verdict(plan: &dyn Plan, path: &Path, as_json: bool) -> Result<(), Error> {
    let verdict = plan.verdict(path);
    let (read, write, rule) = (
        verdict.access >= Access::Read,
        verdict.access == Access::Write,
        &verdict.rule,
    );
    if as_json {
        let path = escaped(&verdict.path);
        return print_json(
            &json!({ "version": JSON_VERSION, "path": path, "read": read, "write": write, "rule": rule_json(rule), "note": verdict.note }),
        );
    }
    let word = |allowed| if allowed { "allowed" } else { "denied" }.to_owned();
    let rows = [
        ("read", Some(word(read))),
        ("write", Some(word(write))),
        (
            "rule",
            Some(format!("{} = {}", escaped(&rule.path), rule.access)),
        ),
        ("origin", Some(plan.policy().describe_origin(rule))),
        ("why", rule.why.map(Into::into)),
        ("note", verdict.note.map(Into::into)),
    ];
    let rows: Vec<_> = rows
        .into_iter()
        .filter_map(|(name, value)| Some([format!("  {name}"), value?]))
        .collect();
    print(&format!("{}\n{}", escaped(&verdict.path), table(&rows)))
}

fn policy_json(plan: &dyn Plan, enforcers: &[(Limit, Enforcer)]) -> Value {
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
        "rules": all_rules(plan).map(rule_json).collect::<Vec<_>>(),
        "enforcement": enforcement(plan, enforcers),
        "seatbelt": plan.profile().map(|profile| {
            json!({ "profile": profile.text, "parameters": profile.parameters.iter().map(escaped).collect::<Vec<_>>() })
        }),
    })
}

fn settings(plan: &dyn Plan, enforcers: &[(Limit, Enforcer)]) -> String {
    let policy = plan.policy();
    let (layers, has_loopback) = (plan.layers(), plan.profile().is_none());
    let network = match (policy.network.value, &policy.filter) {
        (false, Some(_)) if !has_loopback => "off, but for the hosts that are approved",
        (false, None) if !has_loopback => "off",
        (false, Some(_)) => "off, but for its own loopback and the hosts that are approved",
        (true, Some(_)) => "only the hosts below, through the proxy",
        (true, None) => "open, unfiltered",
        (false, None) => "off, but for its own loopback",
    };
    let mut rows = vec![
        ("workspace", escaped(&policy.workspace)),
        (
            "policy",
            format!("{} ({})", escaped(&policy.name.value), policy.name.origin),
        ),
        ("network", format!("{network} ({})", policy.network.origin)),
        (
            "enforced by",
            if layers.is_empty() {
                "nothing: there is no sandbox".to_owned()
            } else {
                layers.join(", ")
            },
        ),
    ];
    let approvals = &policy.approvals;
    if approvals.policy.origin.is_written() {
        let (when, who) = (
            approvals.policy.value.describe(),
            approvals.reviewer.value.name(),
        );
        rows.push((
            "approvals",
            format!("{when} ({}), answered by {who}", approvals.policy.origin),
        ));
    }
    rows.extend(policy.published.iter().map(|port| {
        (
            "published",
            if has_loopback {
                format!("127.0.0.1:{port}")
            } else {
                format!("port {port}")
            },
        )
    }));
    rows.extend(
        policy
            .all_sockets
            .iter()
            .map(|origin| ("sockets", format!("all that are visible ({origin})"))),
    );
    if !policy.full_access {
        rows.push((
            "git",
            format!("{} ({})", policy.git.value.name(), policy.git.origin),
        ));
    }
    match (plan.gated_reads(), &policy.deny_snapshot) {
        (Some(Some(rule)), _) => rows.push((
            "reads",
            format!(
                "gated, which is slower, to keep {} denied",
                escaped(&rule.path)
            ),
        )),
        (Some(None), _) => rows.push((
            "reads",
            "gated, which is slower, for want of namespaces".to_owned(),
        )),
        (_, Some(origin)) if plan.profile().is_none() => {
            let depth = policy
                .scan_depth
                .map(|depth| format!(", and so is a match deeper than {depth} levels"));
            let loss = format!(
                "a denied file that is created or replaced after launch is readable{}",
                depth.unwrap_or_default()
            );
            rows.push(("reads", format!("snapshot ({origin}): {loss}")));
        }
        _ => {}
    }
    rows.extend(
        enforcers
            .iter()
            .map(|(limit, enforcer)| (limit.name(), format!("limited by {}", enforcer.name()))),
    );
    if !policy.dropped_variables.is_empty() {
        rows.push((
            "not passed on",
            policy
                .dropped_variables
                .iter()
                .map(escaped)
                .collect::<Vec<_>>()
                .join(" "),
        ));
    }
    for guarantee in plan.guarantees() {
        if let Status::Missing { why, .. } = guarantee.status {
            rows.push((
                "missing",
                format!("{}: {} ({why})", guarantee.name, guarantee.promise),
            ));
        }
    }
    table(
        &rows
            .into_iter()
            .map(|(name, value)| [name.to_owned(), value])
            .collect::<Vec<_>>(),
    )
}

fn rules(plan: &dyn Plan, all: bool) -> String {
    let is_telling = |rule: &&Rule| {
        all || rule.origin.is_written()
            || (rule.found != Found::Absent && rule.kind != Kind::Device)
    };
    let row = |rule: &Rule| {
        let access = if rule.kind == Kind::Socket {
            "connect".to_owned()
        } else {
            rule.access.to_string()
        };
        let why = rule.why.map(|why| format!(": {why}")).unwrap_or_default();
        [access, escaped(&rule.path), format!("{}{why}", rule.origin)]
    };
    let rows: Vec<_> = all_rules(plan).filter(is_telling).map(row).collect();
    match all_rules(plan).count() - rows.len() {
        0 => table(&rows),
        rest => format!(
            "{}\n{rest} more built-in rules cover standard devices and absent paths; --all lists them.\n",
            table(&rows)
        ),
    }
}
