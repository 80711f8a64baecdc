//! `--report FILE`.

use std::ffi::OsString;
use std::fs::File;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::time::Duration;

use ringfence_approval::{RunContext, claim_output};
use ringfence_base::text::escaped;
use ringfence_base::{Error, failed_on};
use ringfence_sandbox::{End, Enforcer, Limit, Outcome, Part, Plan};
use serde_json::{Value, json};

use crate::output::JSON_VERSION;

const WRITE: &str = "write the report to";

pub struct Report {
    path: PathBuf,
    file: File,
    fields: Value,
}

/// The part of a plan that every JSON format shares.
pub fn enforcement(plan: &dyn Plan, enforcers: &[(Limit, Enforcer)]) -> Value {
    let limits = enforcers
        .iter()
        .map(|(limit, enforcer)| (limit.name().to_owned(), json!(enforcer.name())));
    json!({
        "namespaces": plan.uses(Part::Namespaces),
        "gate": plan.uses(Part::Gate),
        "gated_reads": plan.gated_reads().is_some(),
        "landlock_abi": plan.landlock_abi(),
        "limits": Value::Object(limits.collect()),
        "guarantees": plan.guarantees(),
    })
}

pub fn kind(outcome: &Result<Outcome, Error>) -> &'static str {
    outcome.as_ref().map_or("error", |outcome| {
        ringfence_workflows::task::outcome_name(&outcome.end)
    })
}

fn create_empty(path: &Path) -> std::io::Result<File> {
    let file = claim_output(path)?;
    if file.metadata()?.is_file() {
        file.set_len(0)?;
    }
    Ok(file)
}

impl Report {
    /// Opens the file before anything runs, so that the command can neither redirect nor forge it.
    pub fn create(
        path: &Path,
        setup: Option<&mut RunContext>,
        command: &[OsString],
    ) -> Result<Self, Error> {
        let absolute = std::path::absolute(path).map_err(failed_on(WRITE, path))?;
        let file = if ["/dev/stdout", "/dev/stderr", "/dev/fd"]
            .iter()
            .any(|stream| absolute.starts_with(stream))
        {
            File::options().append(true).open(&absolute)
        } else {
            create_empty(&match setup {
                Some(setup) => setup.reserve_output(&absolute)?,
                None => absolute,
            })
        };
        let fields = json!({
            "version": JSON_VERSION,
            "command": command.iter().map(escaped).collect::<Vec<_>>(),
            "workspace": null,
            "policy": null,
            "enforcement": null,
        });
        Ok(Self {
            file: file.map_err(failed_on(WRITE, path))?,
            path: path.into(),
            fields,
        })
    }

    pub fn note_plan(&mut self, plan: &dyn Plan, enforcers: &[(Limit, Enforcer)]) {
        self.fields["workspace"] = escaped(&plan.policy().workspace).into();
        self.fields["policy"] = escaped(&plan.policy().name.value).into();
        self.fields["enforcement"] = enforcement(plan, enforcers);
    }

    pub fn write(
        mut self,
        outcome: &Result<Outcome, Error>,
        elapsed: Duration,
    ) -> Result<(), Error> {
        let ran = outcome.as_ref().ok();
        let signal = ran.and_then(|outcome| {
            if let End::Signalled(signal) = outcome.end {
                Some(signal)
            } else {
                None
            }
        });
        for (name, value) in [
            ("outcome", json!(kind(outcome))),
            (
                "exit_status",
                json!(ran.map_or(crate::REFUSED, |outcome| outcome.end.exit_status())),
            ),
            ("signal", json!(signal)),
            ("error", json!(outcome.as_ref().err().map(Error::message))),
            ("duration_ms", json!(elapsed.as_millis() as u64)),
            (
                "limits_reached",
                json!(ran.map_or(&[][..], |outcome| &outcome.limits_reached)),
            ),
            (
                "denials",
                json!(ran.map_or(&[][..], |outcome| &outcome.denials)),
            ),
            (
                "denials_omitted",
                json!(ran.map_or(0, |outcome| outcome.denials_omitted)),
            ),
        ] {
            self.fields[name] = value;
        }
        self.file
            .write_all(format!("{:#}\n", self.fields).as_bytes())
            .map_err(failed_on(WRITE, &self.path))
    }
}
