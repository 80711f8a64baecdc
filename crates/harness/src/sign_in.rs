//! Keeps a sign-in in one place, for a harness that runs from a private home.
//!
//! That home holds a symlink to the real file. A refresh that is written in place goes through the link. One that
//! is written by rename replaces the link, and is copied back: a refresh token works only once, so two copies would
//! sign the user out.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::{OpenOptionsExt, symlink};
use std::path::PathBuf;
use std::time::Duration;

use ringfence_base::paths::read_limited;
use rustix::fs::{CWD, OFlags, RenameFlags};

const MAX_BYTES: u64 = 1 << 20;
const INTERVAL: Duration = Duration::from_millis(100);

#[derive(Clone)]
pub struct SignIn {
    pub real: PathBuf,
    pub link: PathBuf,
}

/// `None` unless it is a regular file with a whole JSON object.
fn read_sign_in(path: &PathBuf) -> Option<(Vec<u8>, fs::Metadata)> {
    let flags = (OFlags::NOFOLLOW | OFlags::NONBLOCK).bits().cast_signed();
    let file = File::options()
        .read(true)
        .custom_flags(flags)
        .open(path)
        .ok()?;
    let found = file.metadata().ok().filter(|found| found.is_file())?;
    let bytes = read_limited(file, MAX_BYTES).ok()?;
    serde_json::from_slice::<serde_json::Map<_, _>>(&bytes).ok()?;
    Some((bytes, found))
}

impl SignIn {
    /// Returns whether `from` held a sign-in.
    fn copy_back(&self, from: &PathBuf) -> io::Result<bool> {
        let Some((bytes, found)) = read_sign_in(from) else {
            return Ok(false);
        };
        // In place, as the harness writes it: the link and the sandbox's rules lead to this inode.
        let mut real = File::options()
            .write(true)
            .create(true)
            .truncate(false)
            .mode(0o600)
            .open(&self.real)?;
        // Another run may be copying one back too.
        real.lock()?;
        let current = real.metadata()?;
        // What a crash left behind must not replace a later sign-in.
        if current.len() == 0 || current.modified()? <= found.modified()? {
            real.write_all(&bytes)
                .and_then(|()| real.set_len(bytes.len() as u64))?;
            real.set_modified(found.modified()?)
                .and_then(|()| real.sync_all())?;
        }
        Ok(true)
    }

    /// Restores the link, after copying back whatever has replaced it.
    pub fn sync_credentials(&self) -> io::Result<()> {
        match fs::symlink_metadata(&self.link) {
            Err(_) => symlink(&self.real, &self.link),
            Ok(found) if found.is_symlink() && fs::read_link(&self.link)? == self.real => Ok(()),
            Ok(found) if !found.is_symlink() && !self.copy_back(&self.link)? => Ok(()),
            Ok(_) => {
                // The exchange keeps whatever has been renamed there in the meantime.
                let exchanged = self.link.with_extension(ringfence_base::random::token());
                symlink(&self.real, &exchanged)?;
                rustix::fs::renameat_with(CWD, &exchanged, CWD, &self.link, RenameFlags::EXCHANGE)?;
                self.copy_back(&exchanged)
                    .and_then(|_| fs::remove_file(exchanged))
            }
        }
    }

    /// Calls [`Self::sync_credentials`] at intervals, for as long as this process lives.
    pub fn watch(self) {
        let _ = std::thread::Builder::new().spawn(move || {
            loop {
                std::thread::sleep(INTERVAL);
                let _ = self.sync_credentials();
            }
        });
    }
}
