//! A tool's settings file, such as `.npmrc`, may hold a token. Where no mount covers it, the gate answers a read
//! with a copy from which the secrets have been removed.

use std::fs::File;
use std::os::fd::OwnedFd;

use ringfence_base::paths::read_limited;
use ringfence_policy::denials::{Operation, Remedy};
use ringfence_policy::settings::{Format, MAX_FILE_BYTES};
use rustix::fs::{FileType, MemfdFlags, OFlags, SealFlags};
use rustix::io::Errno;

use crate::linux::gate::resolve::Target;
use crate::linux::gate::{Request, Result};

impl Request<'_> {
    /// A read-only descriptor with the text of the copy, if `target` has one.
    pub fn open_copy(&self, target: &Target) -> Result<Option<OwnedFd>> {
        let rules = &self.gate.policy.rules;
        if target
            .links
            .iter()
            .any(|link| rules.matching_glob(link).is_some())
        {
            return Ok(None);
        }
        if let Some(text) = rules.copy_at(&target.path) {
            return self.sealed(text).map(Some);
        }
        match self.policy().rules.settings_format(&target.path) {
            Some(format) if target.is(FileType::RegularFile) => self.open_late_copy(target, format),
            _ => Ok(None),
        }
    }

    /// For a file that had no secret at launch. The host may have stored one since.
    fn open_late_copy(&self, target: &Target, format: Format) -> Result<Option<OwnedFd>> {
        let file = File::from(
            self.gate
                .anchors
                .reopen(target.open_handle()?, OFlags::RDONLY | OFlags::NONBLOCK)?,
        );
        let text = read_limited(file, MAX_FILE_BYTES).map_err(|error| error.to_string());
        match text.and_then(|text| format.copy_of(&text)) {
            Ok(Some(copy)) => self.sealed(&copy).map(Some),
            Ok(None) => Ok(None),
            Err(why) => {
                let rule = format!("settings whose secrets cannot be told apart: {why}");
                Err(self.refuse_endpoint(Operation::Read, &rule, &target.path, Remedy::Read))
            }
        }
    }

    /// A read-only memory file that holds `text`.
    fn sealed(&self, text: &[u8]) -> Result<OwnedFd> {
        let file =
            rustix::fs::memfd_create(c"settings", MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING)?;
        if rustix::io::write(&file, text)? != text.len() {
            return Err(Errno::NOSPC.into());
        }
        // The caller can open it again through `/proc`, and a write there must fail too.
        rustix::fs::fcntl_add_seals(
            &file,
            SealFlags::WRITE | SealFlags::GROW | SealFlags::SHRINK,
        )?;
        Ok(self.gate.anchors.reopen(&file, OFlags::RDONLY)?)
    }
}
