//! The audit log: one JSON object on each line, in a few files of bounded size.

use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, Write};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::sync::Once;
use std::time::SystemTime;

use ringfence_policy::denials::Denial;
use ringfence_policy::paths::is_absent;
use ringfence_policy::redact::Redactor;
use ringfence_policy::text::escaped;
use ringfence_policy::{Context, Error, failed_on};
use serde_json::{Value, json};

use crate::state::{State, VERSION, open_private, random_id, timestamp};

const FILE: &str = "audit.jsonl";
const MAX_FILE_BYTES: u64 = 8 << 20;
const OLDER_FILES: u32 = 7;
/// So that one command cannot push the rest out of the log.
const MAX_TEXT: usize = 4096;
const MAX_DENIALS: usize = 50;

pub struct Audit {
    state: State,
    pub redactor: Redactor,
    pub run: String,
    workspace: String,
    warned: Once,
}

fn older(path: &Path, age: u32) -> PathBuf {
    if age == 0 { path.into() } else { path.with_extension(format!("{age}.jsonl")) }
}

/// The lock covers the whole write, so neither a rotation nor another run can split a line.
fn append(path: &Path, lines: &str) -> io::Result<()> {
    loop {
        let mut file = open_private(path)?;
        file.lock()?;
        let found = file.metadata()?;
        if !fs::metadata(path).is_ok_and(|named| named.ino() == found.ino()) {
            continue;
        }
        if found.len() >= MAX_FILE_BYTES {
            for age in (0..OLDER_FILES).rev().filter(|&age| older(path, age).exists()) {
                fs::rename(older(path, age), older(path, age + 1))?;
            }
            continue;
        }
        // A crash or a full disk may have left half a line.
        let mut last = [b'\n'];
        found.len().checked_sub(1).map(|end| file.read_exact_at(&mut last, end)).transpose()?;
        return file.write_all(format!("{}{lines}", if last == [b'\n'] { "" } else { "\n" }).as_bytes());
    }
}

impl Audit {
    pub fn new(context: &Context, workspace: &Path, redactor: Redactor) -> Self {
        Self {
            state: State::of(context),
            redactor,
            run: random_id(),
            workspace: escaped(workspace),
            warned: Once::new(),
        }
    }

    /// Logs under the run and the workspace of `other`.
    pub(crate) fn continue_run(&mut self, other: &Self) {
        (self.run, self.workspace) = (other.run.clone(), other.workspace.clone());
    }

    fn line(&self, event: &str, fields: Value) -> String {
        let time = timestamp(SystemTime::now());
        let mut entry = json!({ "version": VERSION, "time": time, "run": self.run, "workspace": self.workspace, "event": event });
        for (name, mut value) in fields.as_object().cloned().unwrap_or_default() {
            if let Value::String(text) = &mut value {
                *text = self.redactor.text(text);
                if text.len() > MAX_TEXT {
                    *text = format!("{}[cut]", &text[..text.floor_char_boundary(MAX_TEXT)]);
                }
            }
            entry[name] = value;
        }
        format!("{entry}\n")
    }

    fn write(&self, lines: &str) -> Result<(), Error> {
        let path = self.state.path(FILE)?;
        append(&path, lines).map_err(failed_on("write the audit log", &path))
    }

    /// `fields` is a flat object, whose texts are escaped already.
    pub fn record(&self, event: &str, fields: Value) -> Result<(), Error> {
        self.write(&self.line(event, fields))
    }

    /// For entries that the run can go on without. The first that is `written` in vain is not lost in silence.
    pub fn warn_once(&self, written: Result<(), Error>, warn: fn(&str)) {
        if let Err(error) = written {
            self.warned.call_once(|| warn(error.message()));
        }
    }

    /// Routine ones come last, and so are the first to be left out.
    pub fn record_denials(&self, denials: &[Denial], omitted: u64) -> Result<(), Error> {
        let mut denials: Vec<_> = denials.iter().collect();
        denials.sort_by_key(|denial| denial.routine);
        let mut lines: String =
            denials.iter().take(MAX_DENIALS).map(|denial| self.line("denial", json!(denial))).collect();
        let omitted = omitted + denials.len().saturating_sub(MAX_DENIALS) as u64;
        lines.extend((omitted > 0).then(|| self.line("denials-omitted", json!({ "count": omitted }))));
        if lines.is_empty() { Ok(()) } else { self.write(&lines) }
    }
}

/// Hands over each entry, oldest first. Returns how many lines were damaged.
pub fn read(state: &State, mut each: impl FnMut(Value)) -> Result<usize, Error> {
    let (newest, mut damaged) = (state.path(FILE)?, 0);
    for path in (0..=OLDER_FILES).rev().map(|age| older(&newest, age)) {
        let file = match File::open(&path) {
            Err(error) if is_absent(&error) => continue,
            file => file.map_err(failed_on("read", &path))?,
        };
        for line in BufReader::new(file).split(b'\n') {
            match serde_json::from_slice(&line.map_err(failed_on("read", &path))?) {
                Ok(entry @ Value::Object(_)) => each(entry),
                _ => damaged += 1,
            }
        }
    }
    Ok(damaged)
}
