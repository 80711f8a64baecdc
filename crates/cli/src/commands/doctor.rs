//! `ringfence doctor`.

use ringfence_base::state::State;
use ringfence_base::text::escaped;
use ringfence_base::{Context, Error};
use ringfence_harness::eligibility::{self, Record};
use ringfence_policy::{Flags, HOST, Mode, Platform, PolicyVariant, Sources};
use ringfence_sandbox::{Enforcer, HostFacts, Limit, Limits, Options, Plan, Status};
use serde_json::{Value, json};

use crate::enforcement::enforcement;
use crate::host_proof::Stamp;
use crate::output::{JSON_VERSION, print, print_json, table, warn};
use crate::policy_flags::{Without, parts};

#[derive(clap::Args)]
pub struct Arguments {
    /// Print JSON
    #[arg(long)]
    json: bool,
    /// Do without that part, as on a host that lacks it
    #[arg(long, value_name = "PART")]
    without: Vec<Without>,
}

/// Builds a real sandbox, with limits, to see what the host allows. No file of the user's has a say.
pub fn main(arguments: &Arguments) -> Result<u8, Error> {
    let nowhere = || std::path::PathBuf::from("/dev/null/none");
    let context = Context {
        current_dir: "/".into(),
        variables: Vec::new(),
        account_home: None,
        system_dir: nowhere(),
        platform: HOST,
    };
    let policy = Sources::load(
        &Flags {
            mode: Some(Mode::ReadOnly),
            ..Flags::default()
        },
        &context,
    )?
    .policy(&[], PolicyVariant::Usual)?;
    let limits = Limits {
        timeout: None,
        memory: Some(1 << 30),
        pids: Some(1024),
    };
    let dry_run = ringfence_sandbox::dry_run(
        &policy.into(),
        &Options {
            without: parts(&arguments.without),
            limits,
            is_proved: false,
        },
    );
    let state = State::of(&Context::of_this_process()?);
    let proof = Stamp::needed()?
        .map(|stamp| stamp.proved_at(&state).map(|time| (stamp.build, time)))
        .transpose()?;
    let records = eligibility::list(&state);
    let records = records
        .inspect_err(|error| warn(error.message()))
        .unwrap_or_default();
    if arguments.json {
        let harnesses: Vec<_> = records.iter().map(harness_fields).collect();
        let plan = dry_run.as_ref().ok();
        print_json(&json!({
            "version": JSON_VERSION,
            "platform": plan.map(|(plan, _)| plan.facts().platform),
            "proof": proof.map(|(build, time)| json!({ "build": build, "time": time })),
            "harnesses": harnesses,
            "error": dry_run.as_ref().err().map(Error::message),
            "enforcement": plan.map(|(plan, enforcers)| enforcement(&**plan, enforcers)),
            "apparmor_profile": plan.and_then(|(plan, _)| plan.facts().apparmor_profile),
        }))?;
        return dry_run.map(|_| 0);
    }
    let (plan, enforcers) = dry_run?;
    let last = match proof {
        Some((build, Some(time))) => {
            format!(
                "The probe passed on build {} at {}.\n",
                escaped(build),
                escaped(time)
            )
        }
        Some((build, None)) => {
            format!(
                "NOT PROVED on build {}: nothing runs until `ringfence probe` passes.\n",
                escaped(build)
            )
        }
        None => harnesses(&records),
    };
    print(&format!(
        "{}\n{}\n{last}",
        parts_table(&*plan, &enforcers),
        guarantees(&*plan)
    ))
    .map(|()| 0)
}

fn parts_table(plan: &dyn Plan, enforcers: &[(Limit, Enforcer)]) -> String {
    let HostFacts {
        platform, mut rows, ..
    } = plan.facts();
    rows.insert(0, ["platform".to_owned(), platform.to_owned()]);
    rows.extend(enforcers.iter().map(|&(limit, enforcer)| {
        let hint = if enforcer == Enforcer::Sampling && HOST == Platform::Linux {
            "; for a hard limit, start under `systemd-run --user --scope`"
        } else {
            ""
        };
        [
            format!("--{}", limit.name()),
            format!("by {}{hint}", enforcer.name()),
        ]
    }));
    table(&rows)
}

fn guarantees(plan: &dyn Plan) -> String {
    let mut remedy = None;
    let rows: Vec<_> = plan
        .guarantees()
        .into_iter()
        .map(|guarantee| {
            let (status, by) = match guarantee.status {
                Status::Enforced { by } => ("enforced", format!(" ({by})")),
                Status::Waived { by } => ("waived", format!(" ({by})")),
                Status::Missing { remedy: how, .. } => {
                    remedy = Some(how);
                    ("MISSING", String::new())
                }
            };
            [
                status.to_owned(),
                guarantee.name.to_owned(),
                format!("{}{by}", guarantee.promise),
            ]
        })
        .collect();
    let remedy = remedy.map(|remedy| format!("\nTo get what is missing, {remedy}.\n"));
    let profile = plan.facts().apparmor_profile.map(|profile| {
        format!("Save it as /etc/apparmor.d/ringfence, and run `sudo apparmor_parser -r` on that file:\n\n{profile}")
    });
    [Some(table(&rows)), remedy, profile]
        .into_iter()
        .flatten()
        .collect()
}

fn standing(record: &Record) -> &'static str {
    match (record.stamp.is_current(), record.failed.is_empty()) {
        (false, _) => "outdated",
        (true, true) => "eligible",
        (true, false) => "failed",
    }
}

fn harness_fields(record: &Record) -> Value {
    let stamp = &record.stamp;
    json!({
        "harness": stamp.harness, "harness_version": record.harness_version, "program": stamp.program,
        "mechanism": stamp.mechanism, "model": stamp.model, "without": stamp.without, "time": record.time,
        "status": standing(record), "failed": record.failed, "live": record.live,
    })
}

fn harnesses(records: &[Record]) -> String {
    let row = |record: &Record| {
        let stamp = &record.stamp;
        let without: String = stamp
            .without
            .iter()
            .map(|part| format!(", without {part:?}").to_lowercase())
            .collect();
        let evidence = match (record.failed.join(", "), record.live) {
            (failed, _) if !failed.is_empty() => escaped(failed),
            (_, true) => "tried by a real model too".to_owned(),
            (_, false) => "tried by the scripted model only".to_owned(),
        };
        [
            standing(record).to_owned(),
            format!(
                "{} {}",
                stamp.harness.title(),
                escaped(&record.harness_version)
            ),
            format!("{}{without}", stamp.mechanism.name()),
            stamp
                .model
                .as_ref()
                .map_or("its default model".to_owned(), escaped),
            evidence,
        ]
    };
    match records {
        [] => "No harness has been probed yet. `agent`, `review` and `probe --harness` do that.\n"
            .to_owned(),
        _ => table(&records.iter().map(row).collect::<Vec<_>>()),
    }
}
