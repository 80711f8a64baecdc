//! `--report FILE`.

use std::ffi::OsString;
use std::fs::File;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::time::Duration;

use ringfence_base::text::escaped;
use ringfence_base::{Error, failed_on};
use ringfence_policy::Policy;
use ringfence_run::claim_output;
use ringfence_sandbox::{End, Enforcer, Limit, Outcome, Plan};
use serde_json::{Value, json};

use crate::enforcement::enforcement;
use crate::output::JSON_VERSION;

const WRITE: &str = "write the report to";

pub struct Report {
    path: PathBuf,
    file: File,
    fields: Value,
}

pub fn outcome_name(outcome: &Result<Outcome, Error>) -> &'static str {
    match outcome {
        Ok(outcome) => outcome.end.name(),
        Err(_) => "error",
    }
}

pub fn exit_status(outcome: &Result<Outcome, Error>) -> u8 {
    match outcome {
        Ok(outcome) => outcome.end.exit_status(),
        Err(_) => crate::REFUSED,
    }
}

fn create_empty(path: &Path) -> std::io::Result<File> {
    let file = claim_output(path)?;
    if file.metadata()?.is_file() {
        file.set_len(0)?;
    }
    Ok(file)
}

fn is_stream(absolute: &Path) -> bool {
    ["/dev/stdout", "/dev/stderr", "/dev/fd"]
        .iter()
        .any(|stream| absolute.starts_with(stream))
}

impl Report {
    /// The file that the policy must keep the command from writing. A stream has none.
    pub fn file_to_reserve(path: &Path) -> Result<Option<PathBuf>, Error> {
        let absolute = std::path::absolute(path).map_err(failed_on(WRITE, path))?;
        if is_stream(&absolute) {
            Ok(None)
        } else {
            Ok(Some(absolute))
        }
    }

    /// Opens the file before anything runs, so that the command can neither redirect nor forge it.
    /// `policy` is `None` if it was refused, and then nothing will run.
    pub fn create(
        path: &Path,
        policy: Option<&Policy>,
        command: &[OsString],
    ) -> Result<Self, Error> {
        let absolute = std::path::absolute(path).map_err(failed_on(WRITE, path))?;
        let file = if is_stream(&absolute) {
            File::options().append(true).open(&absolute)
        } else if let Some(real_path) = policy.and_then(|policy| policy.outputs.first()) {
            create_empty(&real_path.clone()?)
        } else {
            create_empty(&absolute)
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
            ("outcome", json!(outcome_name(outcome))),
            ("exit_status", json!(exit_status(outcome))),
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
