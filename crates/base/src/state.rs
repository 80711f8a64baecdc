//! The state directory, and the versioned JSON files in it.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::paths::{is_absent, read_regular};
use crate::{Context, Error, failed_on};

pub const VERSION: u32 = 1;
const MAX_BYTES: u64 = 16 << 20;

/// The state directory, if there is a home directory to hold one.
#[derive(Clone, Debug)]
pub struct State(Option<PathBuf>);

#[derive(Serialize, Deserialize)]
struct Document<T> {
    version: u32,
    entries: T,
}

/// RFC 3339 in UTC, so that text order is time order.
pub fn timestamp(at: SystemTime) -> String {
    let nanoseconds = at
        .duration_since(SystemTime::UNIX_EPOCH)
        .unwrap_or_default()
        .as_nanos();
    let at = time::UtcDateTime::from_unix_timestamp_nanos(nanoseconds as i128)
        .unwrap_or(time::UtcDateTime::MAX);
    let (year, month, day) = at.to_calendar_date();
    let (hour, minute, second, milli) = at.as_hms_milli();
    format!(
        "{year:04}-{:02}-{day:02}T{hour:02}:{minute:02}:{second:02}.{milli:03}Z",
        u8::from(month)
    )
}

/// Makes a directory and those above it, for this user alone.
pub fn make_private(dir: &Path) -> io::Result<()> {
    fs::DirBuilder::new()
        .recursive(true)
        .mode(0o700)
        .create(dir)
}

/// Opens a file for appending, and makes it and its directories if need be.
pub fn open_private(path: &Path) -> io::Result<File> {
    let open = || {
        File::options()
            .read(true)
            .append(true)
            .create(true)
            .mode(0o600)
            .open(path)
    };
    open().or_else(|_| {
        make_private(path.parent().unwrap_or(path))?;
        open()
    })
}

/// Replaces a file whole or not at all. The caller holds a lock that excludes other writers.
pub fn replace(path: &Path, bytes: &[u8]) -> io::Result<()> {
    let fresh = path.with_extension("new");
    let mut file = open_private(&fresh)?;
    let written = file
        .set_len(0)
        .and_then(|()| file.write_all(bytes))
        .and_then(|()| file.sync_data());
    // On a full disk, half a file would keep the last free space.
    written
        .and_then(|()| fs::rename(&fresh, path))
        .inspect_err(|_| _ = fs::remove_file(&fresh))
}

impl State {
    pub fn of(context: &Context) -> Self {
        Self(context.state_dir())
    }

    /// Makes the directory before a launch, since a mount can hide only what exists. A failure is
    /// reported later, when something is to be stored.
    pub fn make_directory(&self) {
        if let Some(dir) = &self.0 {
            let _ = make_private(dir);
        }
    }

    pub fn path(&self, name: &str) -> Result<PathBuf, Error> {
        let dir = self
            .0
            .as_ref()
            .ok_or_else(|| Error::new("there is no state directory, since HOME is not set"))?;
        Ok(dir.join(name))
    }

    /// The entries of the file `name`. A missing file has none.
    pub fn read<T: DeserializeOwned>(&self, name: &str) -> Result<Vec<T>, Error> {
        let Ok(path) = self.path(name) else {
            return Ok(Vec::new());
        };
        let bytes = match read_regular(&path, MAX_BYTES) {
            // Inside another sandbox the state is out of reach, and grants nothing.
            Err(error) if is_absent(&error) || error.kind() == io::ErrorKind::PermissionDenied => {
                return Ok(Vec::new());
            }
            bytes => bytes.map_err(failed_on("read", &path))?,
        };
        let damaged = |error| {
            failed_on("read", &path)(error).help("repair the file, or remove it to start afresh")
        };
        match serde_json::from_slice::<Document<serde_json::Value>>(&bytes).map_err(damaged)? {
            Document {
                version: VERSION,
                entries,
            } => serde_json::from_value(entries).map_err(damaged),
            Document { version, .. } => Err(failed_on("read", &path)(format!(
                "it has format version {version}"
            ))
            .help("upgrade Ringfence")),
        }
    }

    /// Changes a file whole or not at all, one process at a time.
    pub fn update<T: Serialize + DeserializeOwned, R>(
        &self,
        name: &str,
        change: impl FnOnce(&mut Vec<T>) -> Result<R, Error>,
    ) -> Result<R, Error> {
        let path = self.path(name)?;
        let unwritable = &failed_on::<io::Error>("write", &path);
        let guard = open_private(&path.with_extension("lock")).map_err(unwritable)?;
        guard.lock().map_err(unwritable)?;
        if path.exists() {
            // What could not be read must not be replaced.
            File::open(&path).map_err(unwritable)?;
        }
        let mut entries = self.read(name)?;
        let result = change(&mut entries)?;
        let write = || {
            let bytes = serde_json::to_vec_pretty(&Document {
                version: VERSION,
                entries,
            })?;
            if bytes.len() as u64 > MAX_BYTES {
                return Err(io::Error::other(format!(
                    "it would exceed {MAX_BYTES} bytes"
                )));
            }
            replace(&path, &bytes)
        };
        write().map_err(unwritable)?;
        Ok(result)
    }
}
