//! Fetches a task's secrets, and hands them to set-up.

use std::ffi::OsString;
use std::fs::File;
use std::io::Write;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use ringfence_base::paths::{read_regular, resolve};
use ringfence_base::text::{escaped, without_bom};
use ringfence_base::{Error, Origin};
use ringfence_policy::task::{Secret, Store};
use ringfence_policy::{Access, CloneLayout};
use ringfence_run::RunContext;

use super::scan::{LEAST_BYTES, Scanner};
use crate::clone::failure;

const MAX_BYTES: u64 = 64 << 10;

/// It has no `Debug`, on purpose.
#[derive(Default)]
pub struct Secrets {
    values: Vec<(Secret, Vec<u8>)>,
    files: Vec<PathBuf>,
    /// The values of variables that hold a part of one, or an encoding.
    copies: Vec<Vec<u8>>,
    pub scanner: Scanner,
}

impl Secrets {
    pub fn fetch(setup: &RunContext, wanted: &[Secret]) -> Result<Self, Error> {
        let mut secrets = Self::default();
        for secret in wanted {
            let name = &secret.name;
            let refuse = |why: String| {
                Error::new(format!("cannot use the secret {}: {why}", name.value)).at(&name.origin)
            };
            let value = match &secret.store {
                Store::File(path) => secrets.read(setup, path),
                Store::Variable(variable) => (setup.sources.context.variable(variable.as_ref()))
                    .map(|value| value.as_bytes().to_vec())
                    .filter(|value| !value.is_empty())
                    .ok_or_else(|| format!("the variable {variable} is not set, or is empty")),
            };
            let value = value.map_err(refuse)?;
            if value.len() as u64 > MAX_BYTES
                || !secrets.scanner.add(
                    &name.value,
                    without_bom(&value).trim_ascii(),
                    secret.has_parts,
                )
            {
                return Err(refuse(format!(
                    "only one of {LEAST_BYTES} to {MAX_BYTES} bytes can be looked for afterwards"
                )));
            }
            if value.contains(&0) && !secret.is_mounted {
                return Err(
                    refuse("no variable can hold a NUL byte".to_owned()).help("add `mount = true`")
                );
            }
            secrets.values.push((secret.clone(), value));
        }
        let inherited = setup
            .sources
            .context
            .variables
            .iter()
            .map(|(_, value)| value);
        let values = inherited
            .chain(setup.policy.variables.values())
            .map(|value| value.as_bytes());
        secrets.copies = values
            .filter(|value| secrets.scanner.find(value).is_some())
            .map(Vec::from)
            .collect();
        Ok(secrets)
    }

    fn read(&mut self, setup: &RunContext, path: &Path) -> Result<Vec<u8>, String> {
        let (context, workspace) = (&setup.sources.context, setup.sources.workspace());
        let at = resolve(
            &context
                .absolute(path, workspace)
                .map_err(|error| error.message().to_owned())?,
        );
        // Trust covers the name, and not where a later commit points it.
        if let Some(link) = at.links.iter().find(|link| link.starts_with(workspace)) {
            return Err(format!(
                "{} is a symlink in the workspace; name the file itself",
                escaped(link)
            ));
        }
        let rule = setup.policy.rules.verdict(&at.path);
        let is_required = matches!(&rule.origin, Origin::File(file, _) if file.path.starts_with(&context.system_dir));
        if rule.access == Access::Deny && is_required {
            return Err(format!(
                "the administrator denies it: {}",
                setup.policy.describe(rule)
            ));
        }
        let value = read_regular(&at.path, MAX_BYTES)
            .map_err(|error| format!("{}: {error}", escaped(&at.path)))?;
        self.files.push(at.path);
        Ok(value)
    }

    /// Closes the places where the host keeps them.
    pub fn withhold(&self, stage: &mut CloneLayout) {
        stage.hidden.extend_from_slice(&self.files);
        stage.withheld.extend_from_slice(&self.copies);
        stage.withheld.extend(
            self.values
                .iter()
                .map(|(_, value)| without_bom(value).trim_ascii().to_vec()),
        );
    }

    /// The mounted ones are put in `dir`, which the caller removes.
    pub fn give(&self, stage: &mut CloneLayout, dir: &Path) -> Result<(), Error> {
        std::fs::create_dir(dir).map_err(failure("make", dir))?;
        stage.readable.push(dir.into());
        for (
            Secret {
                name,
                is_mounted,
                store,
                ..
            },
            value,
        ) in &self.values
        {
            let given = match (is_mounted, store) {
                (true, _) => {
                    let path = dir.join(&name.value);
                    let file = File::options()
                        .write(true)
                        .create_new(true)
                        .mode(0o400)
                        .open(&path);
                    file.and_then(|mut file| file.write_all(value))
                        .map_err(failure("write", &path))?;
                    path.into()
                }
                (false, Store::File(_)) => {
                    OsString::from_vec(without_bom(value).trim_ascii_end().to_vec())
                }
                (false, Store::Variable(_)) => OsString::from_vec(value.clone()),
            };
            stage.variables.push((name.value.clone().into(), given));
        }
        Ok(())
    }
}
