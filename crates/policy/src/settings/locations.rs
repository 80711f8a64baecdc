//! The places of settings files that held no secret at launch, where the host may yet store one.

use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use ringfence_base::paths::Normalised;

use super::Format;
use crate::builtin::settings::TOOLS;
use crate::stores::matches;

#[derive(Clone, Debug, Default)]
pub(crate) struct SettingsLocations {
    /// Each directory that the table's names start from, with the start of the names that it stands for.
    pub roots: Vec<(PathBuf, &'static str)>,
    /// The files that a link, a variable or an include leads to.
    pub files: Vec<(PathBuf, Format)>,
    /// The existing directories in which such a file, or a directory above it, may appear or be replaced.
    pub directories: Vec<PathBuf>,
}

impl SettingsLocations {
    pub fn format_of(&self, path: &Path) -> Option<Format> {
        if let Some((_, format)) = self
            .files
            .iter()
            .find(|(file, _)| file.as_os_str() == path.as_os_str())
        {
            return Some(*format);
        }
        for (root, start) in self.roots.iter().filter(|(root, _)| path.is_within(root)) {
            let Ok(below) = path.strip_prefix(root) else {
                continue;
            };
            let depth = |bytes: &[u8]| bytes.iter().filter(|&&byte| byte == b'/').count();
            let is_match = |name: &&str| {
                name.strip_prefix(start).is_some_and(|name| {
                    matches(name, below.as_os_str())
                        && depth(name.as_bytes()) == depth(below.as_os_str().as_bytes())
                })
            };
            for tool in TOOLS {
                if let Some(files) = tool
                    .files
                    .iter()
                    .find(|files| files.names.iter().any(is_match))
                {
                    return Some(Format {
                        tool,
                        syntax: files.syntax,
                    });
                }
            }
        }
        None
    }
}
