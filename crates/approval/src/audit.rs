//! The audit log: one JSON object on each line, in a few files of bounded size.

use std::collections::HashSet;
use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, Read, Write};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::sync::Once;
use std::time::SystemTime;

use ringfence_base::paths::is_absent;
use ringfence_base::random::short_id;
use ringfence_base::redact::Redactor;
use ringfence_base::state::{State, VERSION, open_private, replace, timestamp};
use ringfence_base::text::escaped;
use ringfence_base::{Context, Error, failed_on};
use serde::Deserialize;
use serde_json::{Value, json};

const FILE: &str = "audit.jsonl";
const MAX_FILE_BYTES: u64 = 8 << 20;
const OLDER_FILES: u32 = 7;
/// The age of the file that holds the important denials of the files that were dropped.
const ARCHIVE: u32 = OLDER_FILES + 1;
/// So that one command cannot push the rest out of the log.
const MAX_TEXT: usize = 4096;

pub struct Audit {
    state: State,
    pub redactor: Redactor,
    pub run: String,
    workspace: String,
    warned: Once,
}

fn older(path: &Path, age: u32) -> PathBuf {
    if age == 0 {
        path.into()
    } else {
        path.with_extension(format!("{age}.jsonl"))
    }
}

/// Returns the file that has the name once the lock is held, and its length.
fn locked(path: &Path, writes: bool) -> io::Result<(File, u64)> {
    loop {
        let file = if writes {
            open_private(path)
        } else {
            File::open(path)
        }?;
        if writes {
            file.lock()
        } else {
            file.lock_shared()
        }?;
        let found = file.metadata()?;
        if fs::metadata(path).is_ok_and(|named| named.ino() == found.ino()) {
            return Ok((file, found.len()));
        }
    }
}

/// Saves each run's first denial on each topic from the oldest file, which is about to be dropped.
fn archive(path: &Path) -> io::Result<()> {
    #[derive(PartialEq, Eq, Hash, Deserialize)]
    struct Important {
        run: String,
        topic: String,
    }
    let (archive, mut seen, mut lines) = (older(path, ARCHIVE), HashSet::new(), Vec::new());
    for source in [&archive, &older(path, OLDER_FILES)]
        .into_iter()
        .filter(|source| source.is_file())
    {
        for line in BufReader::new(File::open(source)?).split(b'\n') {
            let line = line?;
            if serde_json::from_slice::<Important>(&line).is_ok_and(|denial| seen.insert(denial)) {
                lines.extend(line);
                lines.push(b'\n');
            }
        }
    }
    let mut newest = &lines[..];
    while newest.len() as u64 > MAX_FILE_BYTES {
        newest.skip_until(b'\n')?;
    }
    if newest.is_empty() {
        Ok(())
    } else {
        replace(&archive, newest)
    }
}

/// The lock covers the whole write, so neither a rotation nor another run can split a line.
fn append(path: &Path, line: &str) -> io::Result<()> {
    loop {
        let (mut file, length) = locked(path, true)?;
        if length >= MAX_FILE_BYTES {
            archive(path)?;
            for age in (0..OLDER_FILES)
                .rev()
                .filter(|&age| older(path, age).exists())
            {
                fs::rename(older(path, age), older(path, age + 1))?;
            }
            continue;
        }
        // A crash or a full disk may have left half a line.
        let mut last = [b'\n'];
        length
            .checked_sub(1)
            .map(|end| file.read_exact_at(&mut last, end))
            .transpose()?;
        return file
            .write_all(format!("{}{line}", if last == [b'\n'] { "" } else { "\n" }).as_bytes());
    }
}

impl Audit {
    pub fn new(context: &Context, workspace: &Path, redactor: Redactor) -> Self {
        Self {
            state: State::of(context),
            redactor,
            run: short_id(),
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

    /// `fields` is a flat object, whose texts are escaped already.
    pub fn record(&self, event: &str, fields: Value) -> Result<(), Error> {
        let path = self.state.path(FILE)?;
        append(&path, &self.line(event, fields)).map_err(failed_on("write the audit log", &path))
    }

    /// For entries that the run can go on without. The first that is `written` in vain is not lost in silence.
    pub fn warn_once(&self, written: Result<(), Error>, warn: fn(&str)) {
        if let Err(error) = written {
            self.warned.call_once(|| warn(error.message()));
        }
    }
}

/// Opens the files as they are at one moment, oldest first. A rotation would otherwise rename some past a reader.
fn snapshot(newest: &Path) -> Result<Vec<(PathBuf, io::Take<File>)>, Error> {
    let _lock = match locked(newest, false) {
        Err(error) if is_absent(&error) => None,
        lock => Some(lock.map_err(failed_on("read", newest))?),
    };
    let mut files = Vec::new();
    for path in (0..=ARCHIVE).rev().map(|age| older(newest, age)) {
        match File::open(&path).and_then(|file| Ok((file.metadata()?.len(), file))) {
            Ok((length, file)) => files.push((path, file.take(length))),
            Err(error) if is_absent(&error) => {}
            Err(error) => return Err(failed_on("read", &path)(error)),
        }
    }
    Ok(files)
}

/// Hands over each entry, oldest first. Returns how many lines were damaged.
pub fn read(state: &State, mut each: impl FnMut(Value)) -> Result<usize, Error> {
    let mut damaged = 0;
    for (path, file) in snapshot(&state.path(FILE)?)? {
        for line in BufReader::new(file).split(b'\n') {
            match serde_json::from_slice(&line.map_err(failed_on("read", &path))?) {
                Ok(entry @ Value::Object(_)) => each(entry),
                _ => damaged += 1,
            }
        }
    }
    Ok(damaged)
}
