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

use super::scan::{MIN_BYTES, Scanner};
use crate::clone::disk_error;

const MAX_BYTES: u64 = 64 << 10;

/// It has no `Debug`, so that no value can be printed by accident.
#[derive(Default)]
pub struct Secrets {
    values: Vec<(Secret, Vec<u8>)>,
    /// The files from which values were read.
    files: Vec<PathBuf>,
    /// The values of other variables that hold a secret, a part of one or an encoding of one.
    copies: Vec<Vec<u8>>,
    pub scanner: Scanner,
}

impl Secrets {
    pub fn fetch(run_context: &RunContext, wanted: &[Secret]) -> Result<Self, Error> {
        let mut secrets = Self::default();
        for secret in wanted {
            secrets.add(run_context, secret)?;
        }
        let inherited = run_context
            .sources
            .context
            .variables
            .iter()
            .map(|(_, value)| value);
        for value in inherited.chain(run_context.policy.variables.values()) {
            if secrets.scanner.find(value.as_bytes()).is_some() {
                secrets.copies.push(value.as_bytes().to_vec());
            }
        }
        Ok(secrets)
    }

    fn add(&mut self, run_context: &RunContext, secret: &Secret) -> Result<(), Error> {
        let name = &secret.name;
        let refuse = |why: String| {
            Error::new(format!("cannot use the secret {}: {why}", name.value)).at(&name.origin)
        };
        let value = match &secret.store {
            Store::File(path) => self.read_file(run_context, path).map_err(refuse)?,
            Store::Variable(variable) => {
                match run_context.sources.context.variable(variable.as_ref()) {
                    Some(value) if !value.is_empty() => value.as_bytes().to_vec(),
                    _ => {
                        return Err(refuse(format!(
                            "the variable {variable} is not set, or is empty"
                        )));
                    }
                }
            }
        };
        let trimmed = without_bom(&value).trim_ascii();
        if value.len() as u64 > MAX_BYTES
            || !self.scanner.add(&name.value, trimmed, secret.has_parts)
        {
            return Err(refuse(format!(
                "only one of {MIN_BYTES} to {MAX_BYTES} bytes can be looked for afterwards"
            )));
        }
        if value.contains(&0) && !secret.is_mounted {
            return Err(
                refuse("no variable can hold a NUL byte".to_owned()).help("add `mount = true`")
            );
        }
        self.values.push((secret.clone(), value));
        Ok(())
    }

    fn read_file(&mut self, run_context: &RunContext, path: &Path) -> Result<Vec<u8>, String> {
        let context = &run_context.sources.context;
        let workspace = run_context.sources.workspace();
        let path = context
            .absolute(path, workspace)
            .map_err(|error| error.message().to_owned())?;
        let resolved = resolve(&path);
        // The user has trusted the path in the task file, and a later commit could point a symlink anywhere.
        if let Some(link) = resolved
            .links
            .iter()
            .find(|link| link.starts_with(workspace))
        {
            return Err(format!(
                "{} is a symlink in the workspace; name the file itself",
                escaped(link)
            ));
        }
        let rule = run_context.policy.rules.verdict(&resolved.path);
        let is_required = matches!(&rule.origin, Origin::File(file, _) if file.path.starts_with(&context.system_dir));
        if rule.access == Access::Deny && is_required {
            return Err(format!(
                "the administrator denies it: {}",
                run_context.policy.describe(rule)
            ));
        }
        let value = read_regular(&resolved.path, MAX_BYTES)
            .map_err(|error| format!("{}: {error}", escaped(&resolved.path)))?;
        self.files.push(resolved.path);
        Ok(value)
    }

    /// Hides the files and the variables in which the host keeps the secrets.
    pub fn withhold(&self, layout: &mut CloneLayout) {
        layout.hidden.extend_from_slice(&self.files);
        layout.withheld.extend_from_slice(&self.copies);
        layout.withheld.extend(
            self.values
                .iter()
                .map(|(_, value)| without_bom(value).trim_ascii().to_vec()),
        );
    }

    /// Gives each secret to the commands as a variable. That of a mounted secret names a file in `dir`, which the
    /// caller removes.
    pub fn provide(&self, layout: &mut CloneLayout, dir: &Path) -> Result<(), Error> {
        std::fs::create_dir(dir).map_err(disk_error("make", dir))?;
        layout.readable.push(dir.into());
        for (secret, value) in &self.values {
            let name = &secret.name.value;
            let variable = if secret.is_mounted {
                let path = dir.join(name);
                write_read_only(&path, value).map_err(disk_error("write", &path))?;
                path.into()
            } else if matches!(secret.store, Store::File(_)) {
                // What an editor adds around a file's text is no part of the secret.
                OsString::from_vec(without_bom(value).trim_ascii_end().to_vec())
            } else {
                OsString::from_vec(value.clone())
            };
            layout.variables.push((name.into(), variable));
        }
        Ok(())
    }
}

fn write_read_only(path: &Path, bytes: &[u8]) -> std::io::Result<()> {
    File::options()
        .write(true)
        .create_new(true)
        .mode(0o400)
        .open(path)?
        .write_all(bytes)
}
