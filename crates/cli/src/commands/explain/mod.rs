//! `ringfence explain`: describes the whole policy, or its verdict on one path or host.

pub mod network;
mod policy;

use std::path::{Path, PathBuf};

use ringfence_base::text::escaped;
use ringfence_base::{Context, Error};
use ringfence_policy::{Access, Flags, HOST, Platform, Rule};
use ringfence_sandbox::{Enforcer, Limit, Plan};
use serde_json::{Value, json};

use self::network::Target;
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
    let run = arguments.policy.resolve_in(&context, Flags::default())?;
    let (plan, enforcers) = ringfence_sandbox::dry_run(&run.policy, &arguments.policy.options())?;
    let policy = plan.policy();
    match &arguments.path {
        None => explain_policy(&*plan, &enforcers, arguments)?,
        Some(word) => match Target::of(word, policy)? {
            Some(target) => target.explain(policy, arguments.json)?,
            None => {
                let path = context.absolute(word, &policy.start_dir)?;
                explain_path(&*plan, &path, arguments.json)?;
            }
        },
    }
    Ok(0)
}

fn explain_policy(
    plan: &dyn Plan,
    enforcers: &[(Limit, Enforcer)],
    arguments: &Arguments,
) -> Result<(), Error> {
    if arguments.json {
        return print_json(&policy::json(plan, enforcers));
    }
    let mut text = policy::settings(plan, enforcers) + "\n";
    if let Some(filter) = &plan.policy().filter {
        text += &table(&network::rules(filter));
        text += "\n";
    }
    text += &policy::file_rules(plan, arguments.all);
    if arguments.platform.is_some()
        && let Some(profile) = plan.profile()
    {
        text += &policy::seatbelt_profile(profile);
    }
    print(&text)
}

fn explain_path(plan: &dyn Plan, path: &Path, as_json: bool) -> Result<(), Error> {
    let verdict = plan.verdict(path);
    let may_read = verdict.access >= Access::Read;
    let may_write = verdict.access == Access::Write;
    let rule = &verdict.rule;
    if as_json {
        return print_json(&json!({
            "version": JSON_VERSION,
            "path": escaped(&verdict.path),
            "read": may_read,
            "write": may_write,
            "rule": rule_json(rule),
            "note": verdict.note,
        }));
    }
    let mut rows = vec![
        ("read", allowed_or_denied(may_read)),
        ("write", allowed_or_denied(may_write)),
        ("rule", format!("{} = {}", escaped(&rule.path), rule.access)),
        ("origin", plan.policy().describe_origin(rule)),
    ];
    if let Some(why) = rule.why {
        rows.push(("why", why.into()));
    }
    if let Some(note) = verdict.note {
        rows.push(("note", note.into()));
    }
    print_verdict(&escaped(&verdict.path), rows)
}

fn rule_json(rule: &Rule) -> Value {
    json!({
        "path": escaped(&rule.path),
        "access": rule.access,
        "kind": rule.kind,
        "origin": rule.origin.to_string(),
        "why": rule.why,
    })
}

fn allowed_or_denied(is_allowed: bool) -> String {
    if is_allowed { "allowed" } else { "denied" }.to_owned()
}

/// Prints `subject`, and beneath it an indented table of names and values.
fn print_verdict(subject: &str, rows: Vec<(&str, String)>) -> Result<(), Error> {
    let rows: Vec<_> = rows
        .into_iter()
        .map(|(name, value)| [format!("  {name}"), value])
        .collect();
    print(&format!("{subject}\n{}", table(&rows)))
}
