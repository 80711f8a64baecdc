//! Stands in for `darwin` on Linux, for `scripts/macos imitate` alone. Its `sandbox-exec` confines nothing, and
//! marks a process by setting its limit on file locks, which Linux ignores, to `MARK`.

use std::ffi::CStr;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};

use rustix::fs::{CWD, Mode, OFlags, ResolveFlags};
use rustix::io::Result;
use rustix::process::Pid;

use super::ProcessUsage;

const MARK: &str = " 4242 ";

fn read(pid: Pid, file: &str) -> String {
    std::fs::read_to_string(format!("/proc/{}/{file}", pid.as_raw_pid())).unwrap_or_default()
}

pub fn is_marked(pid: Pid, _: [&CStr; 2]) -> bool {
    read(pid, "limits")
        .lines()
        .any(|line| line.starts_with("Max file locks") && line.contains(MARK))
}

pub fn marked_processes(names: [&CStr; 2]) -> Result<Vec<ProcessUsage>> {
    let entries = std::fs::read_dir("/proc").into_iter().flatten().flatten();
    let pids = entries.filter_map(|entry| Pid::from_raw(entry.file_name().to_str()?.parse().ok()?));
    Ok(pids
        .filter(|&pid| is_marked(pid, names))
        .filter_map(measure)
        .collect())
}

pub(super) fn measure(pid: Pid) -> Option<ProcessUsage> {
    let status = read(pid, "status");
    let field = |name| {
        status.lines().find_map(|line| {
            line.strip_prefix(name)?
                .split_whitespace()
                .next()?
                .parse::<u64>()
                .ok()
        })
    };
    Some(ProcessUsage {
        pid,
        threads: field("Threads:")?,
        resident_bytes: field("VmRSS:")? << 10,
    })
}

pub fn os_build() -> Result<String> {
    Ok(rustix::system::uname()
        .nodename()
        .to_string_lossy()
        .into_owned())
}

pub(super) fn arguments_and_variables(pid: i32) -> std::io::Result<Vec<u8>> {
    std::fs::read(format!("/proc/{pid}/environ"))
}

pub fn user_directories() -> Vec<PathBuf> {
    vec!["/var/tmp".into()]
}

pub(super) fn open_without_links(path: &Path, flags: OFlags, mode: Mode) -> Result<OwnedFd> {
    rustix::fs::openat2(CWD, path, flags, mode, ResolveFlags::NO_SYMLINKS)
}

pub(super) fn clone_tree(_: &Path, _: &Path) -> std::io::Result<()> {
    Err(std::io::ErrorKind::Unsupported.into())
}
