//! Tells whether a file has changed since a probe relied on it.

use std::os::unix::fs::MetadataExt;
use std::path::Path;

/// Changes whenever the file does, since no program can set `ctime`. It is empty if there is no such file.
pub fn file_identity(path: &Path) -> String {
    match path.metadata() {
        Ok(file) => format!(
            "{} {} {}.{}",
            file.ino(),
            file.len(),
            file.ctime(),
            file.ctime_nsec()
        ),
        Err(_) => String::new(),
    }
}
