//! The calls that only Darwin has.

use std::ffi::{CStr, OsStr};
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::ptr::null_mut;

use libc::{c_char, c_int};
use rustix::fs::{Mode, OFlags};
use rustix::io::Result;
use rustix::process::Pid;

use super::ProcessUsage;
use crate::check;

/// No process id is higher.
const MAX_PROCESSES: usize = 100_000;
const FILTER_GLOBAL_NAME: c_int = 2;

// Not in the SDK's headers, but exported by libSystem and declared by WebKit.
unsafe extern "C" {
    static SANDBOX_CHECK_NO_REPORT: c_int;
    fn sandbox_check(pid: libc::pid_t, operation: *const c_char, filter: c_int, ...) -> c_int;
}

/// Whether the process may look up the first Mach service and not the second. Neither need exist.
pub fn is_marked(pid: Pid, [allowed, denied]: [&CStr; 2]) -> bool {
    // SAFETY: this filter takes one string. Both end in a zero, and the constant is never written.
    let ask = |name: &CStr| unsafe {
        let filter = FILTER_GLOBAL_NAME | SANDBOX_CHECK_NO_REPORT;
        sandbox_check(
            pid.as_raw_pid(),
            c"mach-lookup".as_ptr(),
            filter,
            name.as_ptr(),
        )
    };
    // In the other order, an unrelated process that entered a sandbox between the two questions would pass.
    ask(denied) > 0 && ask(allowed) == 0
}

/// The living processes for which [`is_marked`] holds.
pub fn marked_processes(names: [&CStr; 2]) -> Result<Vec<ProcessUsage>> {
    let mut pids: Vec<libc::pid_t> = vec![0; MAX_PROCESSES];
    // SAFETY: the pointer and the size in bytes describe a buffer that we borrow mutably.
    let count = check(unsafe {
        libc::proc_listallpids(pids.as_mut_ptr().cast(), size_of_val(&pids[..]) as c_int)
    })?;
    let pids = pids
        .into_iter()
        .take(count as usize)
        .filter_map(|pid| Pid::from_raw(pid.max(0)));
    Ok(pids
        .filter(|&pid| is_marked(pid, names))
        .filter_map(measure)
        .collect())
}

/// `None` for a zombie, which has no task.
pub(super) fn measure(pid: Pid) -> Option<ProcessUsage> {
    let size = size_of::<libc::proc_taskinfo>() as c_int;
    // SAFETY: all zeroes is a valid `proc_taskinfo`, and the call writes at most `size` bytes to it.
    let (written, task) = unsafe {
        let mut task: libc::proc_taskinfo = std::mem::zeroed();
        (
            libc::proc_pidinfo(
                pid.as_raw_pid(),
                libc::PROC_PIDTASKINFO,
                0,
                (&raw mut task).cast(),
                size,
            ),
            task,
        )
    };
    if written != size {
        return None;
    }
    Some(ProcessUsage {
        pid,
        threads: task.pti_threadnum as u64,
        resident_bytes: task.pti_resident_size,
    })
}

fn sysctl(name: &mut [c_int], room: usize) -> Result<Vec<u8>> {
    let mut bytes = vec![0; room];
    let mut length = room;
    // SAFETY: each pointer comes with the length of what it points to, and nothing is set.
    check(unsafe {
        libc::sysctl(
            name.as_mut_ptr(),
            name.len() as _,
            bytes.as_mut_ptr().cast(),
            &mut length,
            null_mut(),
            0,
        )
    })?;
    bytes.truncate(length);
    Ok(bytes)
}

/// Such as `24G90`. Every update of the system changes it.
pub fn os_build() -> Result<String> {
    let bytes = sysctl(&mut [libc::CTL_KERN, libc::KERN_OSVERSION], 64)?;
    Ok(String::from_utf8_lossy(&bytes)
        .trim_end_matches('\0')
        .to_owned())
}

pub(super) fn arguments_and_variables(pid: i32) -> std::io::Result<Vec<u8>> {
    let room = sysctl(&mut [libc::CTL_KERN, libc::KERN_ARGMAX], size_of::<c_int>())?;
    let room = room
        .first_chunk()
        .map_or(0, |&bytes| c_int::from_ne_bytes(bytes));
    Ok(sysctl(
        &mut [libc::CTL_KERN, libc::KERN_PROCARGS2, pid],
        room as usize,
    )?)
}

/// The user's temporary and cache directories, which Apple's tools prefer to `TMPDIR`.
pub fn user_directories() -> Vec<PathBuf> {
    let directory = |name| {
        let mut bytes = [0_u8; libc::PATH_MAX as usize];
        // SAFETY: the pointer and length describe a buffer that we borrow mutably.
        unsafe { libc::confstr(name, bytes.as_mut_ptr().cast(), bytes.len()) };
        Path::new(OsStr::from_bytes(
            CStr::from_bytes_until_nul(&bytes).ok()?.to_bytes(),
        ))
        .canonicalize()
        .ok()
    };
    [
        libc::_CS_DARWIN_USER_TEMP_DIR,
        libc::_CS_DARWIN_USER_CACHE_DIR,
    ]
    .into_iter()
    .filter_map(directory)
    .collect()
}

pub(super) fn open_without_links(path: &Path, flags: OFlags, mode: Mode) -> Result<OwnedFd> {
    rustix::fs::open(
        path,
        flags | OFlags::from_bits_retain(libc::O_NOFOLLOW_ANY as _),
        mode,
    )
}

pub(super) fn clone_tree(from: &Path, to: &Path) -> std::io::Result<()> {
    Ok(rustix::fs::fclonefileat(
        std::fs::File::open(from)?,
        rustix::fs::CWD,
        to,
        rustix::fs::CloneFlags::empty(),
    )?)
}
