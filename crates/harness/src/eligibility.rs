//! Which harnesses this host has proved, kept until anything that the proof rests on changes.

use std::path::Path;
use std::time::SystemTime;

use ringfence_base::Error;
use ringfence_base::digest::sha256;
use ringfence_base::state::{State, timestamp};
use ringfence_base::text::{escaped, unescaped};
use ringfence_policy::Policy;
use ringfence_policy::harness::{Harness, HarnessSandbox, Harnesses, Mechanism};
use ringfence_probe::harness::LIVE_ROWS;
use ringfence_run::{RunContext, file_identity};
use ringfence_sandbox::{Options, Part};
use serde::{Deserialize, Serialize};

use crate::agents::adapter;
use crate::launch::entries;
use crate::proof::{LiveProbe, ProbeOptions, Proof, run_probe};
use crate::role::ResolvedHarness;

const FILE: &str = "eligibility.json";
const MAX_RECORDS: usize = 64;
/// Besides the harness, the kernel and the agents' managed settings, a proof depends on these.
const RINGFENCE_FILES: &[&str] = &[
    "/proc/self/exe",
    "/etc/ringfence/config.toml",
    "/etc/ringfence/requirements.toml",
    "/etc/apparmor.d/ringfence",
];

/// What was proved.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Stamp {
    pub harness: Harness,
    pub mechanism: Mechanism,
    pub model: Option<String>,
    /// Escaped.
    pub program: String,
    pub without: Vec<Part>,
    /// Of the harness's executable, Ringfence's, the kernel and the administrators' files.
    pub digest: String,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Record {
    #[serde(flatten)]
    pub stamp: Stamp,
    pub harness_version: String,
    pub time: String,
    /// The rows that failed or were skipped.
    pub failed: Vec<String>,
    /// Whether a real model with a real sign-in has tried too.
    pub live: bool,
}

/// Of a file, or of each file in a directory.
fn identities(path: &Path) -> Vec<String> {
    let mut all: Vec<_> = entries(path)
        .map(|entry| file_identity(&entry.path()))
        .collect();
    all.push(file_identity(path));
    all.sort();
    all
}

fn digest(harness: Harness, program: &Path) -> String {
    let mut own = vec![file_identity(program)];
    for helper in adapter(harness).helper_programs() {
        own.push(file_identity(&program.with_file_name(helper)));
    }
    let managed = Harness::all().flat_map(|harness| harness.facts().managed_files);
    let files: Vec<_> = RINGFENCE_FILES
        .iter()
        .chain(managed)
        .map(|path| identities(path.as_ref()))
        .collect();
    let kernel = rustix::system::uname();
    let cap = std::env::var_os("RINGFENCE_MAX_LANDLOCK_ABI");
    sha256(format!(
        "{own:?} {files:?} {:?} {:?} {cap:?}",
        kernel.release(),
        kernel.version()
    ))
}

impl Stamp {
    /// It builds a sandbox to see which parts there are: the same host may refuse one to this very process.
    pub(crate) fn of(
        run: &RunContext,
        options: &Options,
        resolved: &ResolvedHarness,
    ) -> Result<Self, Error> {
        let ResolvedHarness {
            harness,
            mechanism,
            model,
            program,
            ..
        } = resolved.clone();
        let least = run.sources.harness_policy(&HarnessSandbox {
            start_dir: "/etc".into(),
            ..HarnessSandbox::default()
        })?;
        // A network of its own would double the cost.
        let least = Policy {
            filter: None,
            ..least
        };
        let (plan, _) =
            ringfence_sandbox::dry_run(&least.into(), &crate::launcher::unlimited(options))?;
        let without = [Part::Namespaces, Part::Gate]
            .into_iter()
            .filter(|&part| !plan.uses(part))
            .collect();
        Ok(Self {
            harness,
            mechanism,
            model,
            program: escaped(&program),
            without,
            digest: digest(harness, &program),
        })
    }

    /// The command that proves it.
    fn probe_command(&self) -> String {
        let mut command = format!(
            "ringfence probe --harness {} --mechanism {}",
            self.harness.name(),
            self.mechanism.name()
        );
        if let Some(model) = &self.model {
            command.push_str(&format!(" --model {}", escaped(model)));
        }
        for part in &self.without {
            command.push_str(&format!(" --without {part:?}").to_lowercase());
        }
        command
    }

    /// Whether both are about the same way to run the same program, whatever has changed since.
    fn has_same_subject(&self, other: &Self) -> bool {
        Self {
            digest: other.digest.clone(),
            ..self.clone()
        } == *other
    }

    pub fn is_current(&self) -> bool {
        unescaped(&self.program)
            .is_some_and(|program| digest(self.harness, program.as_ref()) == self.digest)
    }
}

/// Oldest first.
pub fn list(state: &State) -> Result<Vec<Record>, Error> {
    state.read(FILE)
}

fn failures(proof: &Proof) -> Vec<String> {
    [proof.report.failed(), proof.report.skipped()]
        .concat()
        .into_iter()
        .map(Into::into)
        .collect()
}

pub(crate) fn record(
    run: &RunContext,
    stamp: Stamp,
    proof: &Proof,
    warn: fn(&str),
) -> Result<(), Error> {
    let mut failed = match proof.live {
        LiveProbe::Unfinished => Vec::new(),
        LiveProbe::NotRun | LiveProbe::Finished => failures(proof),
    };
    let fields = serde_json::json!({
        "harness": stamp.harness, "mechanism": stamp.mechanism, "allowed": failed.is_empty(), "why": failed.join(", "),
    });
    run.audit.record_or_warn("probe", fields, warn);
    State::of(&run.sources.context).update(FILE, |records: &mut Vec<Record>| {
        let mut live = proof.live == LiveProbe::Finished;
        // Only another live probe overrules what a live one found.
        if !live && let Some(earlier) = records.iter().find(|record| record.stamp == stamp) {
            live = earlier.live;
            failed.extend(
                earlier
                    .failed
                    .iter()
                    .filter(|row| LIVE_ROWS.contains(&row.as_str()))
                    .cloned(),
            );
        }
        records.retain(|record| !record.stamp.has_same_subject(&stamp));
        records.drain(..records.len().saturating_sub(MAX_RECORDS - 1));
        records.push(Record {
            stamp,
            harness_version: proof.version.clone(),
            time: timestamp(SystemTime::now()),
            failed,
            live,
        });
        Ok(())
    })
}

fn find(state: &State, stamp: &Stamp) -> Result<Option<Record>, Error> {
    Ok(list(state)?
        .into_iter()
        .find(|record| record.stamp == *stamp))
}

/// Succeeds only if this host has a passing probe for exactly this, which it runs if need be.
pub(crate) fn check(
    run: &RunContext,
    options: &Options,
    settings: &Harnesses,
    resolved: &ResolvedHarness,
    progress: fn(&str),
) -> Result<(), Error> {
    let stamp = Stamp::of(run, options, resolved)?;
    let state = State::of(&run.sources.context);
    let title = resolved.harness.title();
    let mechanism = resolved.mechanism.name();
    let probe = stamp.probe_command();

    let mut broken_turn = None;
    if find(&state, &stamp)?.is_none_or(|record| !record.failed.is_empty()) {
        broken_turn =
            run_probe(run, options, resolved, &ProbeOptions::default(), progress)?.broken_turn;
    }
    let Some(record) = find(&state, &stamp)? else {
        return Err(Error::new(format!(
            "{title} changed while it was being probed"
        )));
    };
    if !record.failed.is_empty() {
        // A turn that broke off makes most other rows fail too, so only its own row is worth naming.
        let rows = match broken_turn {
            Some(row) => format!("the row {} ({})", row.name, row.evidence),
            None => record.failed.join(", "),
        };
        let error = Error::new(format!(
            "{title} is not eligible with `{mechanism}` on this host: it did not pass {rows}"
        ));
        return Err(error.help(format!("`{probe}` shows the evidence")));
    }
    for (harness, pin) in &settings.pinned {
        if *harness == resolved.harness && pin.value != record.harness_version {
            let message = format!(
                "{title} has version {}, but is pinned to {}",
                record.harness_version, pin.value
            );
            return Err(Error::new(message).at(&pin.origin));
        }
    }
    if let Some(origin) = &settings.demands_live
        && !record.live
    {
        let error = Error::new(format!("the requirements demand a live probe of {title}"));
        return Err(error.at(origin).help(format!("run `{probe} --live`")));
    }
    Ok(())
}
