//! The files that keep a task's result, and those that keep the results before it.

use std::ffi::OsString;
use std::fs::{DirBuilder, File};
use std::io::{self, Write};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use ringfence_base::Error;
use ringfence_base::paths::create_plain;
use ringfence_base::state::timestamp;
use ringfence_run::{RunContext, claim_output};
use ringfence_sys::fs::{HANDLE, open_plain};
use rustix::fs::{Mode, OFlags};
use rustix::io::Errno;
use serde::Deserialize;

use crate::clone::failure;

const PREVIOUS: &str = ".previous";

fn with_suffix(path: &Path, suffix: &str) -> PathBuf {
    let mut name = OsString::from(path);
    name.push(suffix);
    name.into()
}

fn has_content(path: &Path) -> bool {
    path.symlink_metadata()
        .is_ok_and(|found| found.is_file() && found.len() > 0)
}

/// Changes the suffix of `path`, through no symlink. An absent file is no error.
fn rename(path: &Path, from: &str, to: &str) -> io::Result<()> {
    let (dir, name) = path.parent().zip(path.file_name()).ok_or(Errno::INVAL)?;
    let dir = open_plain(dir, HANDLE, Mode::empty())?;
    let [from, to] = [from, to].map(|suffix| with_suffix(name.as_ref(), suffix));
    match rustix::fs::renameat(&dir, from, &dir, to) {
        Ok(()) | Err(Errno::NOENT) => Ok(()),
        Err(errno) => Err(errno.into()),
    }
}

/// The first numbered suffix that is free for both files.
fn free_suffix(paths: [&Path; 2]) -> String {
    let mut number = 1;
    loop {
        let suffix = format!("{PREVIOUS}.{number}");
        if paths
            .iter()
            .all(|path| with_suffix(path, &suffix).symlink_metadata().is_err())
        {
            return suffix;
        }
        number += 1;
    }
}

/// Whether this is the report of a task that ended before its agent started.
fn tells_of_no_work(report: &File) -> bool {
    #[derive(Deserialize)]
    struct Fields {
        outcome: String,
        base: Option<String>,
    }
    let fields = serde_json::from_reader::<_, Fields>(io::BufReader::new(report));
    fields.is_ok_and(|fields| fields.outcome == "error" && fields.base.is_none())
}

/// An earlier result must neither be lost nor pass for this one. The caller has claimed `report` as `claimed`.
fn set_aside(patch: &Path, report: &Path, claimed: &File) -> io::Result<()> {
    let both = [patch, report];
    if has_content(patch) {
        let numbered = free_suffix(both);
        both.iter()
            .try_for_each(|path| rename(path, PREVIOUS, &numbered))?;
        rename(patch, "", PREVIOUS)?;
        return if has_content(report) {
            rename(report, "", PREVIOUS)
        } else {
            Ok(())
        };
    }
    // To close this would end the claim, so it stays open until the report has been dealt with.
    let earlier = File::from(open_plain(
        report,
        OFlags::RDONLY | OFlags::NONBLOCK,
        Mode::empty(),
    )?);
    if tells_of_no_work(&earlier) {
        claimed.set_len(0)
    } else {
        // Without a patch, it does not take the place of the last result that has one.
        rename(report, "", &free_suffix(both))
    }
}

/// Opened before the work starts, so that a place that cannot be written costs none.
pub struct Output {
    pub path: PathBuf,
    file: File,
}

impl Output {
    /// The patch's, and the report's. No other task can take the directory while the report's is open.
    pub fn pair(setup: &mut RunContext, dir: Option<&Path>) -> Result<[Self; 2], Error> {
        let context = &setup.sources.context;
        let name = format!(
            "results/{:.10}-{}",
            timestamp(SystemTime::now()),
            setup.audit.run
        );
        let (dir, mode) = match dir {
            Some(dir) => (context.absolute(dir, &context.current_dir)?, 0o777),
            None => (
                context
                    .state_dir()
                    .ok_or_else(|| Error::new("HOME is not set"))?
                    .join(name),
                0o700,
            ),
        };
        let [patch, report] =
            ["change.patch", "report.json"].map(|name| setup.reserve_output(&dir.join(name)));
        let (patch, report) = (patch?, report?);
        for path in [&patch, &report] {
            let made = DirBuilder::new()
                .recursive(true)
                .mode(mode)
                .create(path.parent().unwrap_or(&dir));
            made.map_err(failure("write", path))?;
        }
        let claimed = loop {
            let claimed = claim_output(&report).map_err(|error| match error.kind() {
                io::ErrorKind::ResourceBusy => failure("write to", &dir)(error).help(
                    "nothing was started; give each task an `--output` of its own, or leave it out",
                ),
                _ => failure("write", &report)(error),
            })?;
            if !has_content(&patch) && !has_content(&report) {
                break claimed;
            }
            set_aside(&patch, &report, &claimed)
                .map_err(failure("set aside the result in", &dir))?;
        };
        let file = create_plain(&patch).map_err(failure("write", &patch))?;
        Ok([
            Self { path: patch, file },
            Self {
                path: report,
                file: claimed,
            },
        ])
    }

    pub fn write(&self, bytes: &[u8]) -> Result<(), Error> {
        // Half a patch may still apply.
        let written = (&self.file)
            .write_all(bytes)
            .inspect_err(|_| drop(self.file.set_len(0)));
        written.map_err(failure("write", &self.path))
    }
}
