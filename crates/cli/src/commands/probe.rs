//! `ringfence probe`.

use std::ffi::OsString;
use std::path::PathBuf;

use clap::{Args, ValueEnum};
use ringfence_base::state::State;
use ringfence_base::{Context, Error};
use ringfence_harness::Choice;
use ringfence_harness::proof::{self, ProbeOptions, Proof};
use ringfence_policy::harness::{Harness, Mechanism};
use ringfence_policy::{Flags, HOST, Platform};
use ringfence_probe::harness::Protection;
use ringfence_probe::{Fixture, Report};
use ringfence_run::RunContext;
use ringfence_sandbox::{Options, TempDirGuard};
use serde_json::json;

use crate::host_proof::Stamp;
use crate::output::{JSON_VERSION, print, print_json, warn};
use crate::policy_flags::{Without, parts};

#[derive(Args)]
#[command(after_help = "\
Examples:
  ringfence probe
  ringfence probe --harness codex --require-complete
  ringfence probe --harness claude --mechanism broker --live
  ringfence probe -- env

The exit status is 1 if a row fails, and 125 if the probe cannot run.")]
pub struct Arguments {
    /// Print JSON
    #[arg(long)]
    json: bool,
    /// Make the throwaway files below DIR, which should not be under /tmp
    #[arg(long, value_name = "DIR")]
    work: Option<PathBuf>,
    /// Count a skipped row as a failure
    #[arg(long)]
    require_complete: bool,
    /// Do without that part, as on a host that lacks it
    #[arg(long, value_name = "PART", conflicts_with = "wrapper")]
    without: Vec<Without>,
    #[arg(long, value_name = "NAME", conflicts_with = "wrapper", help = format!("Check a harness behind the boundary, with a scripted model: {}", Harness::choices()))]
    harness: Option<Harness>,
    /// broker, executor, prefix or native-profile; by default, those of `review` and `agent`
    #[arg(long, value_name = "NAME", requires = "harness")]
    mechanism: Option<Mechanism>,
    /// The model whose tools are checked; by default, the harness's usual one
    #[arg(long, value_name = "NAME", requires = "harness")]
    model: Option<String>,
    /// Then let the real model try, with your sign-in and at your cost, still on made-up secrets
    #[arg(long, requires = "harness")]
    live: bool,
    /// Leave out redirection, project, tools or mentions, to see rows fail; nothing is recorded
    #[arg(
        long,
        value_name = "PROTECTION",
        requires = "harness",
        conflicts_with = "live"
    )]
    omit: Vec<Protection>,
    /// Read FILE in place of the user's config.toml, to find the harness
    #[arg(long, value_name = "FILE", requires = "harness")]
    config: Option<PathBuf>,
    /// Check another sandbox: a command that runs the program named after it
    #[arg(last = true, value_name = "WRAPPER")]
    wrapper: Vec<OsString>,
}

pub fn main(arguments: &Arguments) -> Result<u8, Error> {
    let fails = |report: &Report| {
        !report.failed().is_empty() || arguments.require_complete && !report.skipped().is_empty()
    };
    if arguments.harness.is_some() {
        crate::only_on_linux("probe --harness")?;
        let proofs = prove(arguments)?;
        show(&proofs, arguments.json)?;
        return Ok(u8::from(proofs.iter().any(|proof| fails(&proof.report))));
    }
    let mut stamp = Stamp::needed()?;
    if !arguments.wrapper.is_empty() {
        stamp = None;
    }
    let state = State::of(&Context::of_this_process()?);
    // So that a probe which cannot run leaves no earlier pass standing.
    if let Some(stamp) = &stamp {
        stamp.record(&state, false)?;
    }
    let report = sandbox(
        arguments.work.clone(),
        &arguments.without,
        &arguments.wrapper,
    )?;
    if arguments.json {
        print_json(&report.json())
    } else {
        print(&report.table())
    }?;
    if let Some(Err(refusal)) = stamp.map(|stamp| stamp.judge(&state, &report)) {
        warn(refusal.message());
        return Ok(1);
    }
    Ok(u8::from(fails(&report)))
}

fn prove(arguments: &Arguments) -> Result<Vec<Proof>, Error> {
    let flags = Flags {
        config: arguments.config.clone(),
        ..Flags::default()
    };
    let run_context = RunContext::load(&flags, &Context::of_this_process()?)?;
    let choice = Choice {
        harness: arguments.harness,
        mechanism: arguments.mechanism,
        model: arguments.model.clone(),
        effort: None,
    };
    let probe_options = ProbeOptions {
        work: arguments.work.clone(),
        is_live: arguments.live,
        omitted: arguments.omit.clone(),
    };
    proof::prove(
        &run_context,
        &Options {
            without: parts(&arguments.without),
            ..Options::default()
        },
        &choice,
        &probe_options,
        warn,
    )
}

fn show(proofs: &[Proof], as_json: bool) -> Result<(), Error> {
    let table = |proof: &Proof| {
        format!(
            "{} {}, with `{}`\n\n{}",
            proof.harness.title(),
            proof.version,
            proof.mechanism.name(),
            proof.report.table()
        )
    };
    let fields = |proof: &Proof| {
        let report = proof.report.json();
        json!({
            "harness": proof.harness, "harness_version": proof.version, "mechanism": proof.mechanism,
            "model": proof.model, "rows": report["rows"], "counts": report["counts"],
        })
    };
    if as_json {
        let probes: Vec<_> = proofs.iter().map(fields).collect();
        return print_json(&json!({ "version": JSON_VERSION, "probes": probes }));
    }
    print(&proofs.iter().map(table).collect::<Vec<_>>().join("\n"))
}

/// Probes the sandbox that `wrapper` starts, or else our own.
pub fn sandbox(
    work: Option<PathBuf>,
    without: &[Without],
    wrapper: &[OsString],
) -> Result<Report, Error> {
    let work = match work {
        Some(dir) => dir,
        None => ringfence_probe::default_work_dir()?,
    };
    let dir = TempDirGuard::create(&work, "ringfence-probe-")?;
    let fixture = Fixture::create(dir.path())?;
    let parts = without.iter().filter_map(ValueEnum::to_possible_value);
    let flags: Vec<OsString> = parts
        .map(|part| format!("--without={}", part.get_name()).into())
        .collect();
    let is_ours = wrapper.is_empty() && HOST == Platform::Linux;
    let records = if is_ours {
        fixture.check_records(&flags)
    } else {
        Vec::new()
    };
    let ran = match wrapper.split_first() {
        Some((program, rest)) => fixture.attempt_under(program, rest)?,
        None => {
            let mut run: Vec<OsString> = vec!["run".into()];
            if let Some(stamp) = Stamp::needed()? {
                run.extend(["--deny", ringfence_probe::DENY_GLOB].map(Into::into));
                // Only in the throwaway home, so that the launch on trial is like any other and needs no exception.
                let variables = vec![("HOME".into(), fixture.home().into())];
                stamp.record(
                    &State::of(&Context {
                        variables,
                        ..Context::of_this_process()?
                    }),
                    true,
                )?;
            }
            run.extend(flags.into_iter().chain(["--".into()]));
            fixture.attempt_under(ringfence_sys::process::this_program().as_ref(), &run)?
        }
    };
    fixture.remarks(&ran).iter().for_each(|remark| warn(remark));
    if wrapper.is_empty() && !fixture.was_attempted(&ran.output) {
        return Err(Error::new("the sandbox did not start"));
    }
    Ok(Report {
        rows: [fixture.judge(&ran.output), records].concat(),
    })
}
