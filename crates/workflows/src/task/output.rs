//! The two files that hold a task's result, and the renaming of an earlier result in the same directory.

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

use crate::clone::disk_error;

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
fn change_suffix(path: &Path, from: &str, to: &str) -> io::Result<()> {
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
fn ended_before_agent(report: &File) -> bool {
    #[derive(Deserialize)]
    struct Fields {
        outcome: String,
        base: Option<String>,
    }
    let fields = serde_json::from_reader::<_, Fields>(io::BufReader::new(report));
    fields.is_ok_and(|fields| fields.outcome == "error" && fields.base.is_none())
}

/// Renames an earlier result, which must neither be lost nor pass for this one. `claimed` is the open `report`.
fn set_aside(patch: &Path, report: &Path, claimed: &File) -> io::Result<()> {
    let both = [patch, report];
    if has_content(patch) {
        let numbered = free_suffix(both);
        for path in both {
            change_suffix(path, PREVIOUS, &numbered)?;
        }
        change_suffix(patch, "", PREVIOUS)?;
        if has_content(report) {
            change_suffix(report, "", PREVIOUS)?;
        }
        return Ok(());
    }
    // The claim is a POSIX record lock, which ends when any descriptor of the file is closed. So this one stays
    // open until the report has been emptied or renamed.
    let earlier = File::from(open_plain(
        report,
        OFlags::RDONLY | OFlags::NONBLOCK,
        Mode::empty(),
    )?);
    if ended_before_agent(&earlier) {
        claimed.set_len(0)
    } else {
        // Without a patch, it does not take the place of the last result that has one.
        change_suffix(report, "", &free_suffix(both))
    }
}

/// Opens `report` for this task alone, after setting aside any earlier result.
fn claim(dir: &Path, patch: &Path, report: &Path) -> Result<File, Error> {
    loop {
        let claimed = match claim_output(report) {
            Ok(claimed) => claimed,
            Err(error) if error.kind() == io::ErrorKind::ResourceBusy => {
                let help =
                    "nothing was started; give each task an `--output` of its own, or leave it out";
                return Err(disk_error("write to", dir)(error).help(help));
            }
            Err(error) => return Err(disk_error("write", report)(error)),
        };
        if !has_content(patch) && !has_content(report) {
            return Ok(claimed);
        }
        // This may rename the file that was claimed, so the claim is made again.
        set_aside(patch, report, &claimed).map_err(disk_error("set aside the result in", dir))?;
    }
}

/// They are opened before the work starts, so that no work is lost to a place that cannot be written.
pub struct Outputs {
    pub patch: OutputFile,
    /// While this is open, no other task can take the directory.
    pub report: OutputFile,
}

impl Outputs {
    /// Opens the files in `named_dir`, or else in a new private directory under the state directory.
    pub fn open(run_context: &mut RunContext, named_dir: Option<&Path>) -> Result<Self, Error> {
        let context = &run_context.sources.context;
        let dir = match named_dir {
            Some(dir) => context.absolute(dir, &context.current_dir)?,
            None => {
                let state_dir = context
                    .state_dir()
                    .ok_or_else(|| Error::new("HOME is not set"))?;
                let date = format!("{:.10}", timestamp(SystemTime::now()));
                state_dir.join(format!("results/{date}-{}", run_context.audit.run))
            }
        };
        let mode = if named_dir.is_some() { 0o777 } else { 0o700 };
        let names = ["change.patch", "report.json"];
        *run_context = run_context.with_outputs(names.map(|name| dir.join(name)).into())?;
        let patch = run_context.policy.outputs[0].clone()?;
        let report = run_context.policy.outputs[1].clone()?;
        for path in [&patch, &report] {
            let parent = path.parent().unwrap_or(&dir);
            DirBuilder::new()
                .recursive(true)
                .mode(mode)
                .create(parent)
                .map_err(disk_error("write", path))?;
        }
        let report_file = claim(&dir, &patch, &report)?;
        let patch_file = create_plain(&patch).map_err(disk_error("write", &patch))?;
        Ok(Self {
            patch: OutputFile {
                path: patch,
                file: patch_file,
            },
            report: OutputFile {
                path: report,
                file: report_file,
            },
        })
    }
}

pub struct OutputFile {
    pub path: PathBuf,
    file: File,
}

impl OutputFile {
    /// After an error the file is emptied, since half a patch may still apply.
    pub fn write(&self, bytes: &[u8]) -> Result<(), Error> {
        if let Err(error) = (&self.file).write_all(bytes) {
            let _ = self.file.set_len(0);
            return Err(disk_error("write", &self.path)(error));
        }
        Ok(())
    }
}
