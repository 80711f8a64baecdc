//! Reads the repository's instruction files for a harness, which is told to distrust the repository and so skips
//! them. A harness would also follow a link from one of them to its own sign-in.

use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use ringfence_base::paths::resolve;
use ringfence_base::text::escaped;
use ringfence_policy::{Access, Policy};
use rustix::fs::{Mode, OFlags};

const MAX_BYTES: usize = 256 << 10;
const MAX_FILES: usize = 64;

/// What to do with `@PATH` in an instruction file.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Imports {
    Follow,
    Ignore,
}

struct Reader<'a> {
    policy: &'a Policy,
    seen: Vec<PathBuf>,
    text: String,
    imports: Imports,
}

impl Reader<'_> {
    /// Only what lies in the workspace, and a command could read too.
    fn read(&self, real: &Path) -> Option<String> {
        if !real.starts_with(&self.policy.workspace)
            || self.policy.rules.verdict(real).access == Access::Deny
        {
            return None;
        }
        let flags = OFlags::RDONLY | OFlags::NONBLOCK | OFlags::NOCTTY;
        let file = File::from(ringfence_sys::fs::open_plain(real, flags, Mode::empty()).ok()?);
        if !file.metadata().ok()?.is_file() {
            return None;
        }
        let mut bytes = Vec::new();
        let room = MAX_BYTES.saturating_sub(self.text.len());
        file.take(room as u64).read_to_end(&mut bytes).ok()?;
        let cut = if bytes.len() == room {
            "\n[It is too long. Read the rest from the file.]"
        } else {
            ""
        };
        Some(String::from_utf8_lossy(&bytes).replace('\0', "") + cut)
    }

    /// Returns whether the file is there.
    fn add(&mut self, path: &Path) -> bool {
        let real = resolve(path).path;
        if self.seen.contains(&real) || self.seen.len() == MAX_FILES {
            return true;
        }
        let Some(text) = self.read(&real) else {
            return false;
        };
        self.seen.push(real.clone());
        self.text.push_str(&format!(
            "\n\n# The project's instructions in {}\n\n{text}",
            escaped(path)
        ));
        if self.imports == Imports::Follow {
            let imports = text
                .split_whitespace()
                .filter_map(|word| word.strip_prefix('@'));
            for import in imports.take(MAX_FILES) {
                self.add(&real.with_file_name("").join(import));
            }
        }
        true
    }
}

/// From the workspace down to the starting directory. In each, the first of every group of names that is there.
pub fn read(policy: &Policy, groups: &[&[&str]], imports: Imports) -> String {
    let mut reader = Reader {
        policy,
        seen: Vec::new(),
        text: String::new(),
        imports,
    };
    let dirs: Vec<_> = policy
        .start_dir
        .ancestors()
        .take_while(|dir| dir.starts_with(&policy.workspace))
        .collect();
    for dir in dirs.into_iter().rev() {
        for names in groups {
            for name in *names {
                if reader.add(&dir.join(name)) {
                    break;
                }
            }
        }
    }
    reader.text
}
