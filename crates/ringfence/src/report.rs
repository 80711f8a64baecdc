//! Receives and reads `--report`.

use std::fs::File;
use std::os::fd::AsRawFd;
use std::os::unix::fs::FileExt;
use std::process::{self, ExitStatus};

use serde_json::Value;

use crate::{Error, ErrorKind};

/// The exit status when Ringfence itself fails or refuses.
const REFUSED: i32 = 125;

/// What became of a command that Ringfence accepted.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Report {
    /// How it ended.
    pub outcome: Outcome,
    /// What was refused, up to a limit. An empty list does not prove that nothing was.
    pub denials: Vec<Denial>,
    /// The guarantees that this host could not give, by the names that `ringfence doctor` shows.
    pub missing_guarantees: Vec<String>,
}

/// How a command ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Outcome {
    /// It exited with this status of its own, even if that is 124 or 125.
    Exited(i32),
    /// This signal ended it.
    Signalled(i32),
    /// It reached its [time-out](crate::Command::timeout).
    TimedOut,
    /// The sandbox has no such program.
    NotFound,
    /// The program could not be executed.
    NotExecutable,
}

/// One thing that the sandbox refused. The texts are safe to print: control characters and bytes that are
/// not UTF-8 appear as `\xNN`, and a backslash is doubled.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Denial {
    /// Such as `read`, `create` or `connect`.
    pub operation: String,
    /// A path, or a host, process or other object.
    pub path: String,
    /// The rule that refused it, for people.
    pub rule: String,
    /// The narrowest flag of `ringfence run` that would allow it, quoted for bash.
    pub allow_with: Option<String>,
    /// Whether programs expect this to fail and carry on.
    pub routine: bool,
}

/// The report of one launch, in a memory file that the command cannot reach.
#[derive(Debug)]
pub struct PendingReport(File);

impl Report {
    /// Whether the command exited with 0.
    pub fn success(&self) -> bool {
        self.outcome == Outcome::Exited(0)
    }

    fn parse(fields: &Value) -> Option<Self> {
        let number = |name: &str| i32::try_from(fields[name].as_i64()?).ok();
        let text = |value: &Value| value.as_str().map(str::to_owned);
        let denial = |fields: &Value| {
            Some(Denial {
                operation: text(&fields["operation"])?,
                path: text(&fields["path"])?,
                rule: text(&fields["rule"])?,
                allow_with: text(&fields["allow_with"]),
                routine: fields["routine"].as_bool()?,
            })
        };
        let guarantees = fields["enforcement"]["guarantees"].as_array()?.iter();
        let missing = guarantees.filter(|guarantee| guarantee["status"] == "missing");
        Some(Self {
            outcome: match fields["outcome"].as_str()? {
                "exited" => Outcome::Exited(number("exit_status")?),
                "signalled" => Outcome::Signalled(number("signal")?),
                "timed-out" => Outcome::TimedOut,
                "not-found" => Outcome::NotFound,
                "not-executable" => Outcome::NotExecutable,
                _ => return None,
            },
            denials: fields["denials"]
                .as_array()?
                .iter()
                .map(denial)
                .collect::<Option<_>>()?,
            missing_guarantees: missing
                .map(|guarantee| text(&guarantee["name"]))
                .collect::<Option<_>>()?,
        })
    }
}

impl PendingReport {
    pub(crate) fn attach(launcher: &mut process::Command) -> Result<Self, Error> {
        let failed = |error| Error::io("make a file for the report", error);
        let ours = ringfence_sys::fs::memory_file().map_err(failed)?;
        // Above the standard streams, which the child replaces.
        let theirs =
            rustix::io::fcntl_dupfd_cloexec(&ours, 3).map_err(|errno| failed(errno.into()))?;
        launcher.arg(format!("--report=/dev/fd/{}", theirs.as_raw_fd()));
        ringfence_sys::process::inherit_fd(launcher, theirs);
        Ok(Self(ours))
    }

    /// Reads the report of the process that has ended with `status`. It does not block.
    pub fn finish(self, status: ExitStatus) -> Result<Report, Error> {
        self.finish_with(status, b"")
    }

    pub(crate) fn finish_with(self, status: ExitStatus, stderr: &[u8]) -> Result<Report, Error> {
        let failed = |error| Error::io("read the report", error);
        let mut bytes = vec![0; self.0.metadata().map_err(failed)?.len() as usize];
        self.0.read_exact_at(&mut bytes, 0).map_err(failed)?;
        // The report is opened only after the command line has been parsed, so a bad flag leaves it empty.
        if bytes.is_empty() && status.code() == Some(REFUSED) {
            let said = String::from_utf8_lossy(stderr);
            let line = said.lines().next().unwrap_or("see its standard error");
            let why = line.strip_prefix("error: ").unwrap_or(line);
            return Err(Error::new(
                ErrorKind::Refused,
                format!("ringfence refused its options: {why}"),
            ));
        }
        if let Ok(fields) = serde_json::from_slice::<Value>(&bytes)
            && fields["version"] == 1
        {
            if let Some(why) = fields["error"].as_str() {
                return Err(Error::new(ErrorKind::Refused, why));
            }
            if let Some(report) = Report::parse(&fields) {
                return Ok(report);
            }
        }
        Err(Error::new(
            ErrorKind::NoReport,
            format!("ringfence ended with no valid report ({status})"),
        ))
    }
}
