//! Reads which directories and symlinks a repository tracks. See gitformat-index(5).

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use ringfence_base::paths::read_regular;
use ringfence_base::text::hex;

use super::{MAX_FILE_BYTES, Repository, parse_config};

const MAX_INDEX_BYTES: u64 = 512 << 20;
/// Version 4 stores each path as a change to the one before, so a small file could spell out far more.
const MAX_KEPT_BYTES: usize = 64 << 20;
const MODE_OFFSET: usize = 24;
const HASH_OFFSET: usize = 40;
const SYMLINK: u32 = 0o120_000;
const HAS_MORE_FLAGS: u16 = 0x4000;

/// The directories and symlinks in a repository's index, relative to the work tree.
#[derive(Debug, Default)]
pub struct Tracked {
    /// Those that directly hold a file, in lower case, each with a slash at its end, sorted.
    dirs: Vec<Vec<u8>>,
    pub symlinks: Vec<PathBuf>,
    kept_bytes: usize,
}

struct Reader<'a>(&'a [u8]);

impl<'a> Reader<'a> {
    fn take(&mut self, length: usize) -> Option<&'a [u8]> {
        self.0.split_off(..length)
    }

    fn u32(&mut self) -> Option<u32> {
        Some(u32::from_be_bytes(self.take(4)?.try_into().ok()?))
    }

    fn u16(&mut self) -> Option<u16> {
        Some(u16::from_be_bytes(self.take(2)?.try_into().ok()?))
    }

    fn string(&mut self) -> Option<&'a [u8]> {
        let text = std::ffi::CStr::from_bytes_until_nul(self.0)
            .ok()?
            .to_bytes();
        self.take(text.len() + 1)?;
        Some(text)
    }

    /// Git's own encoding, in which each further byte adds one before the shift.
    fn varint(&mut self) -> Option<usize> {
        let mut value = 0_usize;
        loop {
            let byte = self.take(1)?[0];
            value |= usize::from(byte & 0x7f);
            if byte & 0x80 == 0 {
                return Some(value);
            }
            value = value.checked_add(1)?.checked_mul(128)?;
        }
    }
}

impl Tracked {
    /// Reads the index. If it is missing or damaged, whatever could not be read counts as untracked.
    pub fn of(repository: &Repository) -> Self {
        let config =
            read_regular(&repository.common_dir.join("config"), MAX_FILE_BYTES).unwrap_or_default();
        let is_sha256 = parse_config(&config)
            .unwrap_or_default()
            .iter()
            .any(|setting| {
                setting.is("extensions", "objectformat")
                    && setting.value.as_deref() == Some(b"sha256")
            });
        let hash_length = if is_sha256 { 32 } else { 20 };
        let read = |name: &str| {
            read_regular(&repository.git_dir.join(name), MAX_INDEX_BYTES).unwrap_or_default()
        };
        let mut tracked = Self::default();
        if let Some(shared) = tracked.add(&read("index"), hash_length) {
            tracked.add(&read(&format!("sharedindex.{}", hex(shared))), hash_length);
        }
        tracked.dirs.sort_unstable();
        tracked.dirs.dedup();
        tracked
    }

    /// Whether a file is tracked anywhere beneath `dir`.
    pub fn has_dir(&self, dir: &Path) -> bool {
        let wanted = [&dir.as_os_str().as_bytes().to_ascii_lowercase()[..], b"/"].concat();
        let next = self.dirs.partition_point(|dir| *dir < wanted);
        self.dirs
            .get(next)
            .is_some_and(|dir| dir.starts_with(&wanted))
    }

    /// Adds the entries of an index file, up to any damage. Returns the hash of the shared part, if
    /// `index` is split.
    fn add<'a>(&mut self, index: &'a [u8], hash_length: usize) -> Option<&'a [u8]> {
        let mut reader = Reader(index.strip_prefix(b"DIRC")?);
        let version = reader.u32()?;
        let count = reader.u32()?;
        let mut path = Vec::new();
        for _ in 0..count {
            let before = reader.0.len();
            let mode = Reader(&reader.take(HASH_OFFSET + hash_length)?[MODE_OFFSET..]).u32()?;
            if reader.u16()? & HAS_MORE_FLAGS != 0 {
                reader.u16()?;
            }
            let kept = if version == 4 {
                path.len().checked_sub(reader.varint()?)?
            } else {
                0
            };
            path.truncate(kept);
            path.extend_from_slice(reader.string()?);
            if version != 4 {
                // Before version 4, each entry is padded to a multiple of eight bytes.
                let length = before - reader.0.len();
                reader.take(length.next_multiple_of(8) - length)?;
            }
            self.add_entry(&path, mode)?;
        }
        loop {
            let signature = reader.take(4)?;
            let length = reader.u32()?;
            let extension = reader.take(length as usize)?;
            if signature == b"link" {
                return extension.get(..hash_length);
            }
        }
    }

    /// Returns `None` if the path is too long or too much is stored already, which ends the reading.
    fn add_entry(&mut self, path: &[u8], mode: u32) -> Option<()> {
        if path.len() > 2 * 4096 || self.kept_bytes > MAX_KEPT_BYTES {
            return None;
        }
        if mode == SYMLINK {
            self.symlinks.push(OsStr::from_bytes(path).into());
            self.kept_bytes += path.len();
        }
        if let Some(slash) = path.iter().rposition(|&byte| byte == b'/')
            && !self
                .dirs
                .last()
                .is_some_and(|last| last.eq_ignore_ascii_case(&path[..=slash]))
        {
            self.dirs.push(path[..=slash].to_ascii_lowercase());
            self.kept_bytes += slash;
        }
        Some(())
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 500, ..Default::default() })]

        #[test]
        fn a_damaged_index_tracks_only_what_it_spells(
            version in 2_u32..5,
            count in 0_u32..4,
            body in proptest::collection::vec(prop_oneof![Just(0_u8), Just(b'/'), Just(0xff), Just(b'a')], 0..400),
        ) {
            let mut tracked = Tracked::default();
            tracked.add(&[b"DIRC", &version.to_be_bytes()[..], &count.to_be_bytes(), &body].concat(), 20);
            prop_assert!(tracked.dirs.len() <= count as usize && !tracked.has_dir(Path::new("b")));
        }
    }
}
