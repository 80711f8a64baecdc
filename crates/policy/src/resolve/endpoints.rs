//! Grants single Unix sockets and devices of the host.

use std::fs;
use std::os::unix::fs::FileTypeExt;
use std::path::{Path, PathBuf};

use ringfence_base::paths::Found;
use ringfence_base::text::escaped;
use ringfence_base::{Error, Origin, Sourced};

use super::builder::RulesBuilder;
use crate::builtin::system;
use crate::rules::{Access, Kind, Rule};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Endpoint {
    Socket,
    Device,
}

impl RulesBuilder<'_> {
    /// For a socket that a configuration file allows. The file may be shared between machines, so
    /// the socket may be absent. A denial of the same socket wins.
    pub fn add_socket_if_present(&mut self, path: &Sourced<PathBuf>) -> Result<(), Error> {
        let at = self.trusted_path(&path.value, &path.origin)?;
        let is_denied = self
            .rules
            .at(&at.path)
            .is_some_and(|rule| rule.access == Access::Deny && rule.origin.is_written());
        if at.found == Found::Absent || is_denied {
            return Ok(());
        }
        self.add_endpoint(&path.value, Endpoint::Socket, path.origin.clone())
    }

    pub fn add_endpoint(
        &mut self,
        path: &Path,
        endpoint: Endpoint,
        origin: Origin,
    ) -> Result<(), Error> {
        let at = self.trusted_path(path, &origin)?;
        let refuse =
            |problem: &str| Error::new(format!("{} {problem}", escaped(&at.path))).at(&origin);
        let file_type = match fs::metadata(&at.path) {
            Ok(metadata) => metadata.file_type(),
            Err(error) => return Err(refuse(&format!("cannot be used: {error}"))),
        };
        match endpoint {
            Endpoint::Socket if !file_type.is_socket() => return Err(refuse("is not a socket")),
            Endpoint::Device if !file_type.is_char_device() && !file_type.is_block_device() => {
                return Err(refuse("is not a device"));
            }
            Endpoint::Device if at.path.starts_with("/dev/pts") => {
                return Err(refuse("is a terminal of the host, which cannot be shared"));
            }
            _ => {}
        }
        let rule = self.rules.verdict(&at.path);
        let is_denied =
            rule.access == Access::Deny && rule.origin.is_written() && rule.path.parent().is_some();
        if is_denied || rule.kind == Kind::Reserved {
            return Err(refuse("is denied").labelled(&rule.origin, "by this rule"));
        }
        let standard_devices = system(self.context.platform).devices;
        if standard_devices
            .iter()
            .any(|device| at.path == Path::new(device))
        {
            return Ok(());
        }
        self.rules.insert(match endpoint {
            Endpoint::Socket => Rule::new(&at, Access::Read, Kind::Socket, origin),
            Endpoint::Device => Rule::new(&at, Access::Write, Kind::Device, origin),
        });
        self.links.extend(at.links);
        Ok(())
    }
}
