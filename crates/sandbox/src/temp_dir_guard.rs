//! A directory that does not outlast its run, even if the run is killed.
//!
//! A forked clean-up process, in a session of its own, reads from a pipe. Every process that we fork inherits
//! the writing end, and so does each sandbox's init. The read returns when the guard is dropped and writes a
//! byte, or when the last of those processes has gone.

use std::io::{self, PipeReader, PipeWriter, Read, Write};
use std::path::Path;
use std::time::Duration;

use ringfence_base::state::make_private;
use ringfence_base::{Error, failed_on};
use ringfence_sys::process::{exit, fork};
use rustix::process::{Pid, WaitOptions};

use crate::{Scratch, Streams, remove_tree};

const LATE_REMOVALS: u32 = 20;
const LATE_REMOVAL_INTERVAL: Duration = Duration::from_millis(100);

pub struct TempDirGuard {
    dir: Scratch,
    cleaner: Pid,
    to_cleaner: PipeWriter,
}

impl TempDirGuard {
    /// Makes `parent` too, if need be. The process must have no other thread.
    pub fn create(parent: &Path, prefix: &str) -> Result<Self, Error> {
        Self::with_cleanup(parent, prefix, |_| {})
    }

    /// The clean-up process calls `before_removal` with the directory, and then removes it.
    pub fn with_cleanup(
        parent: &Path,
        prefix: &str,
        before_removal: impl FnOnce(&Path),
    ) -> Result<Self, Error> {
        Self::start(parent, prefix, before_removal)
            .map_err(failed_on("make a directory in", parent))
    }

    fn start(parent: &Path, prefix: &str, before_removal: impl FnOnce(&Path)) -> io::Result<Self> {
        make_private(parent)?;
        let dir = Scratch::named(&parent.canonicalize()?, prefix)?;
        let (from_guard, to_cleaner) = io::pipe()?;
        let Some(cleaner) = fork()? else {
            drop(to_cleaner);
            clean_up(from_guard, dir.path(), before_removal)
        };
        Ok(Self {
            dir,
            cleaner,
            to_cleaner,
        })
    }

    pub fn path(&self) -> &Path {
        self.dir.path()
    }
}

/// The whole life of the clean-up process.
fn clean_up(mut from_guard: PipeReader, dir: &Path, before_removal: impl FnOnce(&Path)) -> ! {
    let _ = Streams::default().detach();
    let was_killed = from_guard.read_exact(&mut [0]).is_err();
    before_removal(dir);
    remove_tree(dir);
    if was_killed {
        // A program that we executed does not hold the pipe, and may still write here as it ends.
        for _ in 0..LATE_REMOVALS {
            std::thread::sleep(LATE_REMOVAL_INTERVAL);
            remove_tree(dir);
        }
    }
    exit(0)
}

impl Drop for TempDirGuard {
    fn drop(&mut self) {
        let _ = self.to_cleaner.write_all(&[0]);
        let _ = rustix::io::retry_on_intr(|| {
            rustix::process::waitpid(Some(self.cleaner), WaitOptions::empty())
        });
    }
}
