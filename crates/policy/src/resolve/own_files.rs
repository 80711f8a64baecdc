//! Keeps commands from changing Ringfence's own configuration, state and reports.

use std::path::{Path, PathBuf};

use ringfence_base::paths::{Found, resolve};
use ringfence_base::text::escaped;
use ringfence_base::{Error, Origin};

use super::builder::{PLATFORM, RulesBuilder, refuse_hostile_links};
use super::restrict::cap;
use crate::rules::{Access, Kind, Rule, Rules};

const OWN_FILES: Origin = Origin::BuiltIn("own files");

impl RulesBuilder<'_> {
    /// Makes the configuration directories, `own_files` and `/sys` read-only, and hides the state
    /// directory. No grant reopens them.
    pub fn reserve(&mut self, own_files: &[PathBuf]) {
        let context = self.context;
        self.reserve_path(&context.system_dir, Access::Read);
        if let Some(dir) = context.config_home() {
            self.reserve_path(&dir.join("ringfence"), Access::Read);
        }
        for path in own_files {
            self.reserve_path(path, Access::Read);
        }
        if let Some(dir) = context.state_dir() {
            self.reserve_path(&dir, Access::Deny);
        }
        let sys = Path::new("/sys");
        if self.rules.region(sys).access == Access::Write
            || self.rules.beneath(sys).next().is_some()
        {
            let at = self.resolver.resolve(sys);
            let why = "it holds the kernel's settings and the command's own limits";
            self.cap(Rule::new(&at, Access::Read, Kind::Reserved, PLATFORM).because(why));
        }
    }

    fn reserve_path(&mut self, path: &Path, access: Access) {
        let why = "it is Ringfence's own configuration or state";
        let at = self.resolver.resolve(path);
        self.pin_links(&at, &OWN_FILES, Some(why));
        let current = self.rules.region(&at.path);
        if current.kind != Kind::Device
            && (at.found != Found::Opaque || current.access == Access::Write)
        {
            self.cap(Rule::new(&at, access, Kind::Reserved, OWN_FILES).because(why));
        }
    }
}

/// Makes a file that Ringfence itself will write read-only to the command, and returns its real path.
pub(super) fn reserve_output(
    rules: &mut Rules,
    workspace: &Path,
    path: &Path,
) -> Result<PathBuf, Error> {
    let at = resolve(path);
    refuse_hostile_links(rules, Some(workspace), &at)?;
    if at.found == Found::Opaque {
        return Err(Error::new(format!(
            "{} cannot be looked into",
            escaped(&at.path)
        )));
    }
    if matches!(at.found, Found::Absent | Found::File)
        && rules.region(&at.path).kind != Kind::Device
    {
        let rule = Rule::new(&at, Access::Read, Kind::Reserved, OWN_FILES);
        cap(
            rules,
            Rule {
                why: Some("Ringfence writes its report there"),
                found: Found::File,
                ..rule
            },
        );
    }
    Ok(at.path)
}
