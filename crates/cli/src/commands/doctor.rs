//! `ringfence doctor`: reports what this host can enforce, and which probes have passed.

use ringfence_base::state::State;
use ringfence_base::text::escaped;
use ringfence_base::{Context, Error};
use ringfence_harness::eligibility::{self, Record};
use ringfence_policy::{Flags, HOST, Mode, Platform, Policy, PolicyVariant, Sources};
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

/// Whether the probe has passed, on a platform that runs no command until it has.
struct Proof {
    /// The build of the operating system.
    build: String,
    /// When the probe passed on that build, if it has.
    time: Option<String>,
}

impl Proof {
    /// `None` if this platform needs no proof.
    fn load(state: &State) -> Result<Option<Self>, Error> {
        let Some(stamp) = Stamp::needed()? else {
            return Ok(None);
        };
        let time = stamp.proved_at(state)?;
        Ok(Some(Self {
            build: stamp.build,
            time,
        }))
    }

    fn text(&self) -> String {
        let build = escaped(&self.build);
        match &self.time {
            Some(time) => format!("The probe passed on build {build} at {}.\n", escaped(time)),
            None => format!(
                "NOT PROVED on build {build}: nothing runs until `ringfence probe` passes.\n"
            ),
        }
    }
}

/// The `read-only` policy, resolved without any configuration file or variable.
fn built_in_policy() -> Result<Policy, Error> {
    let context = Context {
        current_dir: "/".into(),
        variables: Vec::new(),
        account_home: None,
        // No file can exist beneath `/dev/null`.
        system_dir: "/dev/null/none".into(),
        platform: HOST,
    };
    let flags = Flags {
        mode: Some(Mode::ReadOnly),
        ..Flags::default()
    };
    Sources::load(&flags, &context)?.policy(&[], PolicyVariant::Usual)
}

/// Builds a real sandbox, with limits, to see what the host allows.
pub fn main(arguments: &Arguments) -> Result<u8, Error> {
    let policy = built_in_policy()?;
    let options = Options {
        without: parts(&arguments.without),
        limits: Limits {
            timeout: None,
            memory: Some(1 << 30),
            pids: Some(1024),
        },
        is_proved: false,
    };
    let dry_run = ringfence_sandbox::dry_run(&policy.into(), &options);
    let state = State::of(&Context::of_this_process()?);
    let proof = Proof::load(&state)?;
    let records = match eligibility::list(&state) {
        Ok(records) => records,
        Err(error) => {
            warn(error.message());
            Vec::new()
        }
    };
    if arguments.json {
        let harnesses: Vec<_> = records.iter().map(harness_fields).collect();
        let plan = dry_run.as_ref().ok();
        print_json(&json!({
            "version": JSON_VERSION,
            "platform": plan.map(|(plan, _)| plan.facts().platform),
            "proof": proof.map(|proof| json!({ "build": proof.build, "time": proof.time })),
            "harnesses": harnesses,
            "error": dry_run.as_ref().err().map(Error::message),
            "enforcement": plan.map(|(plan, enforcers)| enforcement(&**plan, enforcers)),
            "apparmor_profile": plan.and_then(|(plan, _)| plan.facts().apparmor_profile),
        }))?;
        return dry_run.map(|_| 0);
    }
    let (plan, enforcers) = dry_run?;
    let probe_results = match proof {
        Some(proof) => proof.text(),
        None => harnesses_table(&records),
    };
    print(&format!(
        "{}\n{}\n{probe_results}",
        parts_table(&*plan, &enforcers),
        guarantees(&*plan)
    ))?;
    Ok(0)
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

/// The table of guarantees, followed by how to get those that are missing.
fn guarantees(plan: &dyn Plan) -> String {
    let mut remedy = None;
    let mut rows = Vec::new();
    for guarantee in plan.guarantees() {
        let (status, by) = match guarantee.status {
            Status::Enforced { by } => ("enforced", format!(" ({by})")),
            Status::Waived { by } => ("waived", format!(" ({by})")),
            Status::Missing { remedy: how, .. } => {
                remedy = Some(how);
                ("MISSING", String::new())
            }
        };
        rows.push([
            status.to_owned(),
            guarantee.name.to_owned(),
            format!("{}{by}", guarantee.promise),
        ]);
    }
    let mut text = table(&rows);
    if let Some(remedy) = remedy {
        text.push_str(&format!("\nTo get what is missing, {remedy}.\n"));
    }
    if let Some(profile) = plan.facts().apparmor_profile {
        text.push_str("Save it as /etc/apparmor.d/ringfence, and run `sudo apparmor_parser -r` on that file:\n\n");
        text.push_str(&profile);
    }
    text
}

fn harness_status(record: &Record) -> &'static str {
    if !record.stamp.is_current() {
        "outdated"
    } else if record.failed.is_empty() {
        "eligible"
    } else {
        "failed"
    }
}

fn harness_fields(record: &Record) -> Value {
    let stamp = &record.stamp;
    json!({
        "harness": stamp.harness, "harness_version": record.harness_version, "program": stamp.program,
        "mechanism": stamp.mechanism, "model": stamp.model, "without": stamp.without, "time": record.time,
        "status": harness_status(record), "failed": record.failed, "live": record.live,
    })
}

fn harness_row(record: &Record) -> [String; 5] {
    let stamp = &record.stamp;
    let without: String = stamp
        .without
        .iter()
        .map(|part| format!(", without {part:?}").to_lowercase())
        .collect();
    let model = match &stamp.model {
        Some(model) => escaped(model),
        None => "its default model".to_owned(),
    };
    let failed = record.failed.join(", ");
    let evidence = if !failed.is_empty() {
        escaped(failed)
    } else if record.live {
        "tried by a real model too".to_owned()
    } else {
        "tried by the scripted model only".to_owned()
    };
    [
        harness_status(record).to_owned(),
        format!(
            "{} {}",
            stamp.harness.title(),
            escaped(&record.harness_version)
        ),
        format!("{}{without}", stamp.mechanism.name()),
        model,
        evidence,
    ]
}

fn harnesses_table(records: &[Record]) -> String {
    if records.is_empty() {
        return "No harness has been probed yet. `agent`, `review` and `probe --harness` do that.\n".to_owned();
    }
    let rows: Vec<_> = records.iter().map(harness_row).collect();
    table(&rows)
}
