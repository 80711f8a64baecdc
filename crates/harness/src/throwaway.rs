//! A directory that does not outlast its run, however that ends.
//!
//! A forked janitor, in a session of its own, waits on a pipe. Every process that we fork inherits our end, and
//! so does each sandbox's init: the janitor wakes when the last has gone, or when it is told to.

use std::io::{self, PipeWriter, Read, Write};
use std::path::Path;
use std::time::Duration;

use ringfence_base::state::make_private;
use ringfence_base::{Error, failed_on};
use ringfence_sandbox::{Scratch, remove_tree};
use ringfence_sys::process::{exit, fork};
use rustix::process::{Pid, WaitOptions};

const LATE_SWEEPS: u32 = 20;

pub struct TempDirGuard {
    dir: Scratch,
    janitor: Pid,
    lifeline: PipeWriter,
}

impl TempDirGuard {
    /// Makes `parent` too, if need be. The process must have no other thread.
    pub fn create(parent: &Path, prefix: &str) -> Result<Self, Error> {
        Self::with_last_act(parent, prefix, |_| {})
    }

    /// The janitor calls `last_act` with the directory before removing it.
    pub fn with_last_act(
        parent: &Path,
        prefix: &str,
        last_act: impl FnOnce(&Path),
    ) -> Result<Self, Error> {
        let create = || {
            make_private(parent)?;
            let dir = Scratch::named(&parent.canonicalize()?, prefix)?;
            let (path, (mut watch, lifeline)) = (dir.path().to_owned(), io::pipe()?);
            match fork()? {
                Some(janitor) => io::Result::Ok(Self {
                    dir,
                    janitor,
                    lifeline,
                }),
                None => {
                    drop(lifeline);
                    let _ = ringfence_sandbox::detach();
                    let abandoned = watch.read_exact(&mut [0]).is_err();
                    last_act(&path);
                    remove_tree(&path);
                    // A program that we executed holds no lifeline, and may still write here as it ends.
                    for _ in 0..if abandoned { LATE_SWEEPS } else { 0 } {
                        std::thread::sleep(Duration::from_millis(100));
                        remove_tree(&path);
                    }
                    exit(0)
                }
            }
        };
        create().map_err(failed_on("make a directory in", parent))
    }

    pub fn path(&self) -> &Path {
        self.dir.path()
    }
}

impl Drop for TempDirGuard {
    fn drop(&mut self) {
        let _ = self.lifeline.write_all(&[0]);
        let _ = rustix::io::retry_on_intr(|| {
            rustix::process::waitpid(Some(self.janitor), WaitOptions::empty())
        });
    }
}
