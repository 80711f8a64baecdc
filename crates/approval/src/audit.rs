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

/// Writes the entries of one run.
pub struct Audit {
    state: State,
    pub redactor: Redactor,
    /// The id that all entries of this run share.
    pub run: String,
    workspace: String,
    warned: Once,
}

/// The file that has been rotated `age` times.
fn older(path: &Path, age: u32) -> PathBuf {
    if age == 0 {
        path.into()
    } else {
        path.with_extension(format!("{age}.jsonl"))
    }
}

fn open_for_writing(path: &Path) -> io::Result<File> {
    let file = open_private(path)?;
    file.lock()?;
    Ok(file)
}

fn open_for_reading(path: &Path) -> io::Result<File> {
    let file = File::open(path)?;
    file.lock_shared()?;
    Ok(file)
}

/// Returns the file that has the name once the lock is held, and its length. A rotation may rename the file
/// while `open_and_lock` waits.
fn locked(path: &Path, open_and_lock: fn(&Path) -> io::Result<File>) -> io::Result<(File, u64)> {
    loop {
        let file = open_and_lock(path)?;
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
    let archive = older(path, ARCHIVE);
    let mut seen = HashSet::new();
    let mut lines = Vec::new();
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

fn rotate(path: &Path) -> io::Result<()> {
    archive(path)?;
    for age in (0..OLDER_FILES).rev() {
        if older(path, age).exists() {
            fs::rename(older(path, age), older(path, age + 1))?;
        }
    }
    Ok(())
}

/// The lock covers the whole write, so neither a rotation nor another run can split a line.
fn append(path: &Path, line: &str) -> io::Result<()> {
    loop {
        let (mut file, length) = locked(path, open_for_writing)?;
        if length >= MAX_FILE_BYTES {
            rotate(path)?;
            continue;
        }
        // A crash or a full disk may have left half a line.
        let mut last = [b'\n'];
        if length > 0 {
            file.read_exact_at(&mut last, length - 1)?;
        }
        let separator = if last == [b'\n'] { "" } else { "\n" };
        return file.write_all(format!("{separator}{line}").as_bytes());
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
    pub fn continue_run(&mut self, other: &Self) {
        self.run = other.run.clone();
        self.workspace = other.workspace.clone();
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

    /// For an entry that the run can go on without. Only the first failure is passed to `warn`.
    pub fn record_or_warn(&self, event: &str, fields: Value, warn: fn(&str)) {
        if let Err(error) = self.record(event, fields) {
            self.warned.call_once(|| warn(error.message()));
        }
    }
}

/// Opens the files as they are at one moment, oldest first. A rotation would otherwise rename some past a reader.
fn snapshot(newest: &Path) -> Result<Vec<(PathBuf, io::Take<File>)>, Error> {
    let _lock = match locked(newest, open_for_reading) {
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
