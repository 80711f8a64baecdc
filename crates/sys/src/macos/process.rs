//! Making and watching processes.

use std::io;
use std::os::fd::{FromRawFd, OwnedFd, RawFd};
use std::path::PathBuf;
use std::time::{Duration, Instant};

use rustix::io::{Errno, Result, retry_on_intr};
use rustix::process::{Pid, Resource, Rlimit, WaitId, WaitIdOptions};

use crate::check;

/// The kernel refuses a higher soft limit, whatever the hard one says.
const OPEN_MAX: u64 = 10_240;

pub fn this_program() -> PathBuf {
    std::env::current_exe()
        .ok()
        .and_then(|path| super::fs::canonical_spelling(&path))
        .unwrap_or_default()
}

/// Every profile lets the sandbox execute this program.
pub fn copy_program() -> io::Result<(PathBuf, Option<OwnedFd>)> {
    Ok((this_program(), None))
}

/// Becomes readable when `child` has exited. It is not reaped.
pub fn exit_fd(child: Pid) -> io::Result<OwnedFd> {
    let (notice, held) = io::pipe()?;
    std::thread::Builder::new().spawn(move || {
        let _ = retry_on_intr(|| {
            rustix::process::waitid(
                WaitId::Pid(child),
                WaitIdOptions::EXITED | WaitIdOptions::NOWAIT,
            )
        });
        drop(held);
    })?;
    Ok(notice.into())
}

/// Returns `None` in the child. Fails with `EDEADLK` in a process with several threads.
pub fn fork() -> Result<Option<Pid>> {
    let start = Instant::now();
    // A thread that was just joined stays listed for a moment.
    while super::darwin::measure(rustix::process::getpid()).is_none_or(|us| us.threads != 1) {
        if start.elapsed() > Duration::from_secs(5) {
            return Err(Errno::DEADLK);
        }
        std::thread::sleep(Duration::from_millis(1));
    }
    // SAFETY: this is the only thread, so the child runs on a consistent private copy.
    Ok(Pid::from_raw(check(unsafe { libc::fork() })? as i32))
}

/// Marks every descriptor above standard error to be closed by `exec`.
pub fn close_others_on_exec() -> io::Result<()> {
    for entry in std::fs::read_dir("/dev/fd")? {
        if let Some(number @ 3..) = entry?
            .file_name()
            .to_str()
            .and_then(|name| name.parse::<RawFd>().ok())
        {
            // SAFETY: nothing is closed now, so no owner loses its descriptor.
            unsafe { libc::fcntl(number, libc::F_SETFD, libc::FD_CLOEXEC) };
        }
    }
    Ok(())
}

/// A copy of a descriptor that the parent passed on.
pub fn inherited(number: RawFd) -> Result<OwnedFd> {
    // SAFETY: the original is left as it is, and nothing else has seen the copy.
    unsafe {
        Ok(OwnedFd::from_raw_fd(
            check(libc::fcntl(number, libc::F_DUPFD_CLOEXEC, 3))? as RawFd,
        ))
    }
}

/// The keychains are behind services that no profile allows.
pub fn leave_keyring() {}

pub fn raise_open_files_limit() -> Result<()> {
    let Rlimit { current, maximum } = rustix::process::getrlimit(Resource::Nofile);
    let most = maximum.unwrap_or(OPEN_MAX).min(OPEN_MAX);
    rustix::process::setrlimit(
        Resource::Nofile,
        Rlimit {
            current: current.map(|now| now.max(most)),
            maximum,
        },
    )
}
