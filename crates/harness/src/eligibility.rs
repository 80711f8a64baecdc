//! Which harnesses this host has proved, kept until anything that the proof rests on changes.

use std::path::Path;
use std::time::SystemTime;

use ringfence_approval::sha256;
use ringfence_base::Error;
use ringfence_base::state::{State, timestamp};
use ringfence_base::text::{escaped, unescaped};
use ringfence_policy::Policy;
use ringfence_policy::harness::{Harness, HarnessSandbox, Harnesses, Mechanism};
use ringfence_run::{RunContext, file_identity};
use ringfence_sandbox::{Options, Part};
use serde::{Deserialize, Serialize};

use crate::proof::{ProbeOptions, Proof, examine};
use crate::role::ResolvedHarness;

const FILE: &str = "eligibility.json";
const MAX_RECORDS: usize = 64;
/// Besides the harness and the kernel, a proof rests on these.
const GROUNDS: [&str; 10] = [
    "/proc/self/exe",
    "/etc/ringfence/config.toml",
    "/etc/ringfence/requirements.toml",
    "/etc/codex/config.toml",
    "/etc/codex/managed_config.toml",
    "/etc/codex/requirements.toml",
    "/etc/claude-code/managed-settings.json",
    "/etc/claude-code/managed-settings.d",
    "/etc/claude-code/managed-mcp.json",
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
    let entries = path.read_dir().into_iter().flatten().flatten();
    let mut all: Vec<_> = entries
        .map(|entry| entry.path())
        .chain([path.into()])
        .map(|path| file_identity(&path))
        .collect();
    all.sort();
    all
}

fn digest(program: &Path) -> String {
    let own = [program, &program.with_file_name("codex-code-mode-host")].map(file_identity);
    let (kernel, files) = (
        rustix::system::uname(),
        GROUNDS.map(|path| identities(path.as_ref())),
    );
    let cap = std::env::var_os("RINGFENCE_MAX_LANDLOCK_ABI");
    sha256(&format!(
        "{own:?} {files:?} {:?} {:?} {cap:?}",
        kernel.release(),
        kernel.version()
    ))
}

impl Stamp {
    /// It builds a sandbox to see which parts there are: the same host may refuse one to this very process.
    pub(crate) fn of(
        run_context: &RunContext,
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
        let least = run_context.sources.enclose(&HarnessSandbox {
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
            digest: digest(&program),
        })
    }

    /// The command that proves it.
    fn probe(&self) -> String {
        let model = self
            .model
            .iter()
            .map(|model| format!(" --model {}", escaped(model)));
        let without = self
            .without
            .iter()
            .map(|part| format!(" --without {part:?}").to_lowercase());
        let (harness, mechanism) = (self.harness.name(), self.mechanism.name());
        format!(
            "ringfence probe --harness {harness} --mechanism {mechanism}{}",
            model.chain(without).collect::<String>()
        )
    }

    pub fn is_current(&self) -> bool {
        unescaped(&self.program).is_some_and(|program| digest(program.as_ref()) == self.digest)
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
    run_context: &RunContext,
    stamp: Stamp,
    proof: &Proof,
    is_live: bool,
    warn: fn(&str),
) -> Result<(), Error> {
    let mut failed = failures(proof);
    // A model that declines, or a provider that is down, says nothing against the boundary.
    let is_unfinished = proof.report.failed() == ["live-turn"];
    failed.retain(|_| !is_unfinished);
    let fields = serde_json::json!({
        "harness": stamp.harness, "mechanism": stamp.mechanism, "allowed": failed.is_empty(), "why": failed.join(", "),
    });
    run_context.audit.record_or_warn("probe", fields, warn);
    State::of(&run_context.sources.context).update(FILE, |records: &mut Vec<Record>| {
        let earlier = records
            .iter()
            .find(|record| record.stamp == stamp && (!is_live || is_unfinished));
        let live = earlier.is_some_and(|record| record.live) || (is_live && !is_unfinished);
        // Only another live probe overrules what a live one found.
        failed.extend(
            earlier
                .iter()
                .flat_map(|record| &record.failed)
                .filter(|row| row.starts_with("live-"))
                .cloned(),
        );
        records.retain(|record| {
            Stamp {
                digest: stamp.digest.clone(),
                ..record.stamp.clone()
            } != stamp
        });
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

/// Succeeds only if this host has a passing probe for exactly this, which it runs if need be.
pub(crate) fn check(
    run_context: &RunContext,
    options: &Options,
    settings: &Harnesses,
    resolved: &ResolvedHarness,
    progress: fn(&str),
) -> Result<(), Error> {
    let (stamp, state) = (
        Stamp::of(run_context, options, resolved)?,
        State::of(&run_context.sources.context),
    );
    let find = || {
        Ok::<_, Error>(
            list(&state)?
                .into_iter()
                .find(|record| record.stamp == stamp),
        )
    };
    let (title, mechanism, probe) = (
        resolved.harness.title(),
        resolved.mechanism.name(),
        stamp.probe(),
    );
    let mut cause = String::new();
    if find()?.is_none_or(|record| !record.failed.is_empty()) {
        let proof = examine(
            run_context,
            options,
            resolved,
            &ProbeOptions::default(),
            progress,
        )?;
        let broken = proof
            .report
            .rows
            .iter()
            .find(|row| row.name.ends_with("-turn") && failures(&proof).contains(&row.name));
        cause.extend(broken.map(|row| format!("the row {} ({})", row.name, row.evidence)));
    }
    let record =
        find()?.ok_or_else(|| Error::new(format!("{title} changed while it was being probed")))?;
    if !record.failed.is_empty() {
        let rows = if cause.is_empty() {
            record.failed.join(", ")
        } else {
            cause
        };
        let error = Error::new(format!(
            "{title} is not eligible with `{mechanism}` on this host: it did not pass {rows}"
        ));
        return Err(error.help(format!("`{probe}` shows the evidence")));
    }
    let is_unmet = |(harness, pin): &&(Harness, ringfence_base::Sourced<String>)| {
        *harness == resolved.harness && pin.value != record.harness_version
    };
    if let Some((_, pin)) = settings.pinned.iter().find(is_unmet) {
        let message = format!(
            "{title} has version {}, but is pinned to {}",
            record.harness_version, pin.value
        );
        return Err(Error::new(message).at(&pin.origin));
    }
    match &settings.demands_live {
        Some(origin) if !record.live => Err(Error::new(format!(
            "the requirements demand a live probe of {title}"
        ))
        .at(origin)
        .help(format!("run `{probe} --live`"))),
        _ => Ok(()),
    }
}
