//! `ringfence probe`.

use std::ffi::OsString;
use std::path::PathBuf;

use clap::{Args, ValueEnum};
use ringfence_policy::Error;
use ringfence_probe::{Fixture, Report, Row};
use ringfence_supervisor::Throwaway;

use crate::output::{print, print_json, warn};
use crate::policy_flags::Without;

#[derive(Args)]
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
    /// Check another sandbox: a command that runs the program named after it
    #[arg(last = true, value_name = "WRAPPER")]
    wrapper: Vec<OsString>,
}

pub fn main(arguments: &Arguments) -> Result<u8, Error> {
    let place = arguments.work.clone().map_or_else(ringfence_probe::default_place, Ok)?;
    let dir = Throwaway::create(&place, "ringfence-probe-")?;
    let report = Report { rows: sandbox_rows(arguments, &Fixture::create(dir.path())?)? };
    if arguments.json { print_json(&report.json()) } else { print(&report.table()) }?;
    Ok(u8::from(!report.failed().is_empty() || arguments.require_complete && !report.skipped().is_empty()))
}

fn sandbox_rows(arguments: &Arguments, fixture: &Fixture) -> Result<Vec<Row>, Error> {
    let ran = match arguments.wrapper.split_first() {
        Some((program, rest)) => fixture.attempt_under(program, rest)?,
        None => {
            let parts = arguments.without.iter().filter_map(ValueEnum::to_possible_value);
            let flags = parts.map(|part| format!("--without={}", part.get_name()).into());
            let run: Vec<OsString> = ["run".into()].into_iter().chain(flags).chain(["--".into()]).collect();
            fixture.attempt_under("/proc/self/exe".as_ref(), &run)?
        }
    };
    fixture.remarks(&ran).iter().for_each(|remark| warn(remark));
    if arguments.wrapper.is_empty() && !fixture.was_attempted(&ran.output) {
        return Err(Error::new("the sandbox did not start"));
    }
    Ok(fixture.judge(&ran.output))
}
