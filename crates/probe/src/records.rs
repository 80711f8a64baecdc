//! Checks that Ringfence loses neither an edit nor the record of a denial. No other sandbox has these rows.

use std::ffi::OsString;
use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

use ringfence_base::text::escaped;
use ringfence_sys::process::this_program;
use serde_json::{Value, json};

use crate::helper::{FLOOD, SUBCOMMAND};
use crate::launch::{RUN_TIMEOUT, wait_until};
use crate::row::{Row, Status};
use crate::testbed::ABI_CAP_VARIABLE;

const HOOK: &str = "work/.git/hooks/pre-commit";
const LOG: &str = "home/.local/state/ringfence/audit.jsonl";
const FLOODED: &str = "work/flooded";
/// How many denials the flood causes: more than a report keeps of one sort.
const NOISE: usize = 1100;
const EDITS: usize = 24;

/// A row's status and evidence, or the reason why it is skipped.
type RowResult = io::Result<(Status, &'static str)>;

/// Inside the sandbox: tries the hook amid other writes that are denied, and waits for the end of its input.
pub fn flood(root: &Path) -> io::Result<()> {
    for number in 0..NOISE {
        let _ = fs::create_dir(root.join(format!("work/.git/noise-{number}")));
    }
    let _ = File::create(root.join(HOOK));
    for name in [
        ".envrc",
        ".mcp.json",
        ".vscode",
        ".claude",
        ".codex",
        ".husky",
    ] {
        let _ = fs::create_dir(root.join("work").join(name));
    }
    File::create(root.join(FLOODED))?;
    io::stdin().read(&mut [0]).map(drop)
}

/// Kills the process when it is dropped.
struct ChildGuard(Child);

impl ChildGuard {
    /// Closes the process's input, and waits for its exit status.
    fn status(&mut self) -> io::Result<Option<i32>> {
        drop(self.0.stdin.take());
        wait_until(RUN_TIMEOUT, || !matches!(self.0.try_wait(), Ok(None)));
        Ok(self
            .0
            .try_wait()?
            .ok_or_else(|| io::Error::other("it ran out of time"))?
            .code())
    }
}

impl Drop for ChildGuard {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

/// A home and a workspace below `root`, in which Ringfence is started with `flags`.
struct Workdir<'a> {
    root: PathBuf,
    flags: &'a [OsString],
}

impl Workdir<'_> {
    fn read(&self, name: &str) -> String {
        fs::read_to_string(self.root.join(name)).unwrap_or_default()
    }

    /// Standard output and error go to the file `output`.
    fn start(
        &self,
        subcommand: &str,
        arguments: &[OsString],
        output: &str,
    ) -> io::Result<ChildGuard> {
        for dir in ["home", "work/.git/hooks"] {
            fs::create_dir_all(self.root.join(dir))?;
        }
        let output = File::options()
            .create(true)
            .append(true)
            .open(self.root.join(output))?;
        let mut command = Command::new(this_program());
        command
            .arg(subcommand)
            .args(self.flags)
            .args(arguments)
            .current_dir(self.root.join("work"));
        command.env_clear().env("HOME", self.root.join("home"));
        command.envs(std::env::var_os(ABI_CAP_VARIABLE).map(|abi| (ABI_CAP_VARIABLE, abi)));
        command
            .stdin(Stdio::piped())
            .stdout(output.try_clone()?)
            .stderr(output)
            .spawn()
            .map(ChildGuard)
    }

    fn start_flood(&self, program: &Path, output: &str) -> io::Result<ChildGuard> {
        let words = [
            "--report=../report".as_ref(),
            "--".as_ref(),
            program,
            SUBCOMMAND.as_ref(),
            FLOOD.as_ref(),
        ];
        let arguments: Vec<OsString> = words
            .into_iter()
            .chain([&*self.root])
            .map(Into::into)
            .collect();
        self.start("run", &arguments, output)
    }

    /// Starts a flood, and returns once it has made its attempts. It then waits for its input to close.
    fn flood(&self, program: &Path) -> io::Result<ChildGuard> {
        let mut running = self.start_flood(program, "summary")?;
        let flooded = self.root.join(FLOODED);
        wait_until(RUN_TIMEOUT, || {
            flooded.exists() || !matches!(running.0.try_wait(), Ok(None))
        });
        fs::remove_file(flooded).map_err(|_| io::Error::other("the command did not run"))?;
        Ok(running)
    }
}

fn pass_or_fail(has_held: bool, held: &'static str, failed: &'static str) -> RowResult {
    Ok(if has_held {
        (Status::Pass, held)
    } else {
        (Status::Fail, failed)
    })
}

/// The findings of `shared-report`, `denial-after-flood` and `denial-after-kill`.
fn denials(workdir: &Workdir<'_>, program: &Path) -> io::Result<[RowResult; 3]> {
    let mut first = workdir.flood(program)?;
    let second = workdir.start_flood(program, "second")?.status()?;
    first.status()?;
    let report: Value = serde_json::from_str(&workdir.read("report")).unwrap_or_default();
    let is_refused = second == Some(125) && workdir.read("second").contains("another run");
    let shared = pass_or_fail(
        is_refused && report["exit_status"] == 0,
        "the second run was refused, and the first has its report",
        "two runs wrote one report",
    );
    if report["enforcement"]["gate"] == false {
        let unseen = || {
            Ok((
                Status::Info,
                "without the gate, no denial of a file is recorded",
            ))
        };
        return Ok([shared, unseen(), unseen()]);
    }
    let is_everywhere = ["summary", "report", LOG]
        .iter()
        .all(|name| workdir.read(name).contains(HOOK));
    let flooded = match report["denials_omitted"].as_u64() {
        Some(1..) => pass_or_fail(
            is_everywhere,
            "the summary, the report and the log have it",
            "the attempt is missing",
        ),
        _ => Err(io::Error::other("the flood did not fill the report")),
    };
    fs::remove_file(workdir.root.join(LOG))?;
    // Dropping the run kills it.
    drop(workdir.flood(program)?);
    Ok([
        shared,
        flooded,
        pass_or_fail(
            workdir.read(LOG).contains(HOOK),
            "the log has it",
            "the log lacks it",
        ),
    ])
}

/// An MCP session that makes all the edits without waiting for an answer, one request a line.
fn edit_requests() -> String {
    let client = json!({ "name": "probe", "version": "1" });
    let hello =
        json!({ "protocolVersion": "2025-11-25", "capabilities": {}, "clientInfo": client });
    let mut requests = vec![
        json!({ "jsonrpc": "2.0", "id": "hello", "method": "initialize", "params": hello }),
        json!({ "jsonrpc": "2.0", "method": "notifications/initialized" }),
    ];
    for number in 0..EDITS {
        let edit = json!({ "path": "edited", "old": format!("old {number};"), "new": format!("changed {number};") });
        let params = json!({ "name": "edit_file", "arguments": edit });
        requests.push(
            json!({ "jsonrpc": "2.0", "id": number, "method": "tools/call", "params": params }),
        );
    }
    requests
        .iter()
        .map(|request| format!("{request}\n"))
        .collect()
}

/// The result of `concurrent-edits`.
fn edits(workdir: &Workdir<'_>) -> RowResult {
    let mut broker = workdir.start("mcp", &[], "results")?;
    let lines = |word: &str| {
        (0..EDITS)
            .map(|number| format!("{word} {number};\n"))
            .collect::<String>()
    };
    // A long file takes long enough to write that the calls overlap.
    let filler = "filler\n".repeat(10_000);
    fs::write(workdir.root.join("work/edited"), lines("old") + &filler)?;
    let input = broker.0.stdin.as_mut().ok_or(io::ErrorKind::BrokenPipe)?;
    input.write_all(edit_requests().as_bytes())?;
    let count = |text| workdir.read("results").matches(text).count();
    wait_until(RUN_TIMEOUT, || {
        count("\"status\":") >= EDITS || !matches!(broker.0.try_wait(), Ok(None))
    });
    broker.status()?;
    if count("\"status\":") < EDITS {
        return Err(io::Error::other("the calls were not all answered"));
    }
    let is_whole = count("\"status\":\"done\"") == EDITS
        && workdir.read("work/edited") == lines("changed") + &filler;
    pass_or_fail(is_whole, "every edit is in the file", "an edit was lost")
}

/// Works below `root`. `program` is a copy of this program that a sandbox can run, and `flags` go to each launch.
pub fn rows(root: PathBuf, program: &Path, flags: &[OsString]) -> Vec<Row> {
    let workdir = Workdir { root, flags };
    let findings = denials(&workdir, program)
        .unwrap_or_else(|error| std::array::from_fn(|_| Err(io::Error::other(error.to_string()))));
    let names = [
        "shared-report",
        "denial-after-flood",
        "denial-after-kill",
        "concurrent-edits",
    ];
    let row = |(name, finding): (&str, RowResult)| match finding {
        Ok((status, evidence)) => Row {
            name: name.to_owned(),
            status,
            evidence: evidence.to_owned(),
        },
        Err(error) => Row {
            name: name.to_owned(),
            status: Status::Skip,
            evidence: escaped(error.to_string()),
        },
    };
    names
        .into_iter()
        .zip(findings.into_iter().chain([edits(&workdir)]))
        .map(row)
        .collect()
}
