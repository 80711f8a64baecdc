//! Peak resident memory of the launcher and of its child, the sandbox's init.

use std::fs;
use std::io::{BufRead, BufReader};
use std::path::Path;
use std::process::Stdio;

use crate::Result;
use crate::fixture::{Fixture, count_files, succeeded, words};
use crate::measure::{expect_count, rounds};
use crate::report::{median, verdict};

const FILES: usize = 1000;
const TARGET_MB: f64 = 10.0;

/// In megabytes.
pub struct Peaks {
    launcher: f64,
    init: f64,
    /// The memory of both that no file backs.
    anonymous: f64,
}

impl Peaks {
    pub fn total(&self) -> f64 {
        self.launcher + self.init
    }
}

pub fn run(fixture: &Fixture) -> Result {
    let rounds = rounds(fixture, 5);
    let samples = (0..rounds)
        .map(|round| sample(fixture, round))
        .collect::<Result<Vec<_>>>()?;
    let column = |pick: fn(&Peaks) -> f64| median(&samples.iter().map(pick).collect::<Vec<_>>());
    let launcher = column(|peaks| peaks.launcher);
    let init = column(|peaks| peaks.init);
    let sum = column(Peaks::total);
    let anonymous = column(|peaks| peaks.anonymous);
    let verdict = verdict(sum < TARGET_MB);
    println!(
        "| Runs | Launcher | Init | Together | Of that, not the program's file | Target |\n|--:|--:|--:|--:|--:|---|"
    );
    println!(
        "| {rounds} | {launcher:.1} MB | {init:.1} MB | {sum:.1} MB | {anonymous:.1} MB | under {TARGET_MB} MB: {verdict} |"
    );
    Ok(())
}

fn sample(fixture: &Fixture, round: usize) -> Result<Peaks> {
    let dir = fixture.repository(&format!("round{round}"))?;
    let script =
        format!("mkdir out; for n in $(seq {FILES}); do echo $n > out/$n; done; echo ready; cat");
    let (_, peaks) = while_waiting(fixture, &dir, &[], &script)?;
    expect_count("files", count_files(&dir.join("out"))?, FILES)?;
    Ok(peaks)
}

/// `script` prints one line and then reads its input. Returns that line, and the peaks at that moment.
pub fn while_waiting(
    fixture: &Fixture,
    dir: &Path,
    flags: &[&str],
    script: &str,
) -> Result<(String, Peaks)> {
    let argv = [fixture.ringfence(flags), words(&["bash", "-ec", script])].concat();
    let mut command = fixture.command(dir, &argv)?;
    let mut launcher = command
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()?;
    let mut line = String::new();
    BufReader::new(launcher.stdout.as_mut().expect("it is piped")).read_line(&mut line)?;
    let peaks = peaks(&launcher.id().to_string());
    // This closes stdin, which ends the script. If the run failed, its stderr says more than `peaks` can.
    succeeded(launcher.wait_with_output()?)?;
    Ok((line, peaks?))
}

fn peaks(launcher: &str) -> Result<Peaks> {
    let children: Vec<String> = fs::read_dir("/proc")?
        .filter_map(|entry| fs::read_to_string(entry.ok()?.path().join("status")).ok())
        .filter(|status| field(status, "PPid:") == Some(launcher))
        .collect();
    expect_count("child of the launcher", children.len(), 1)?;
    let both = [
        &fs::read_to_string(format!("/proc/{launcher}/status"))?,
        &children[0],
    ];
    let anonymous = both
        .iter()
        .map(|status| megabytes(status, "RssAnon:"))
        .sum::<Result<f64>>()?;
    Ok(Peaks {
        launcher: megabytes(both[0], "VmHWM:")?,
        init: megabytes(both[1], "VmHWM:")?,
        anonymous,
    })
}

fn megabytes(status: &str, name: &str) -> Result<f64> {
    let kib: f64 = field(status, name)
        .ok_or("the process has ended")?
        .parse()?;
    Ok(kib * 1024.0 / 1e6)
}

fn field<'a>(status: &'a str, name: &str) -> Option<&'a str> {
    status
        .lines()
        .find_map(|line| line.strip_prefix(name))?
        .split_whitespace()
        .next()
}
