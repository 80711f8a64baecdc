//! Keeps two runs from writing their results to one file.

use std::fs::File;
use std::io::{self, ErrorKind};
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use rustix::fs::{FlockOperation, Mode, OFlags};
use rustix::io::Errno;

/// Opens or creates a file for writing, through no symlink, and leaves its content. The error is `ResourceBusy` if
/// another run has claimed it.
///
/// The claim is a POSIX lock, which forked processes do not inherit, so it ends the moment that this process does.
/// It also ends when this process closes any descriptor of the file.
pub fn claim_output(path: &Path) -> io::Result<File> {
    let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::NONBLOCK | OFlags::NOCTTY;
    loop {
        let file = File::from(ringfence_sys::fs::open_plain(
            path,
            flags,
            Mode::from_raw_mode(0o666),
        )?);
        rustix::fs::fcntl_setfl(&file, OFlags::empty())?;
        let found = file.metadata()?;
        if !found.is_file() {
            return Ok(file);
        }
        match rustix::fs::fcntl_lock(&file, FlockOperation::NonBlockingLockExclusive) {
            Err(Errno::AGAIN | Errno::ACCESS) => {
                return Err(io::Error::new(
                    ErrorKind::ResourceBusy,
                    "another run is using it",
                ));
            }
            locked => locked?,
        }
        // The run that had it may have renamed it.
        if path
            .symlink_metadata()
            .is_ok_and(|named| named.ino() == found.ino())
        {
            return Ok(file);
        }
    }
}
