//! The program to execute, with its arguments and variables.

use std::collections::BTreeMap;
use std::ffi::{CString, OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use ringfence_policy::Policy;
use ringfence_sys::process;
use ringfence_sys::signal::{self, Mask};
use rustix::io::Errno;
use rustix::process::Signal;
use serde::{Deserialize, Serialize};

use crate::channel::{Failure, Step};
use crate::outcome::End;

const DEFAULT_PATH: &str = "/usr/local/bin:/usr/bin:/bin";

#[derive(Serialize, Deserialize)]
pub struct Command {
    /// Empty in a dry run.
    arguments: Vec<CString>,
    variables: Vec<CString>,
    search_path: OsString,
}

impl Command {
    pub fn new(
        policy: &Policy,
        mut variables: BTreeMap<OsString, OsString>,
        arguments: &[OsString],
        temp_dir: Option<&Path>,
    ) -> Result<Self, Failure> {
        if let Some(dir) = temp_dir
            && policy.private_tmpdir
        {
            for name in ["TMP", "TEMP", "TEMPDIR"] {
                if let Some(value) = variables.get_mut(OsStr::new(name)) {
                    *value = dir.into();
                }
            }
            variables.insert("TMPDIR".into(), dir.into());
        }
        // A `PWD` that reaches the start directory through a symlink is kept, as a shell would keep it.
        if let Some(dir) = variables.get_mut(OsStr::new("PWD"))
            && *dir != policy.start_dir
            && !std::fs::canonicalize(&*dir).is_ok_and(|real| real == policy.start_dir)
        {
            *dir = policy.start_dir.clone().into();
        }
        let pairs = variables
            .iter()
            .map(|(name, value)| CString::new([name.as_bytes(), value.as_bytes()].join(&b'=')));
        let arguments = arguments
            .iter()
            .map(|argument| CString::new(argument.as_bytes()));
        Ok(Self {
            arguments: arguments
                .collect::<Result<_, _>>()
                .step("pass an argument")?,
            variables: pairs.collect::<Result<_, _>>().step("pass a variable")?,
            search_path: variables
                .get(OsStr::new("PATH"))
                .cloned()
                .unwrap_or_else(|| DEFAULT_PATH.into()),
        })
    }

    pub fn is_dry_run(&self) -> bool {
        self.arguments.is_empty()
    }

    /// The paths at which a shell would look for the program, in order.
    fn candidates(&self) -> Vec<Vec<u8>> {
        let name = match self.arguments.first() {
            Some(name) if !name.is_empty() => name.as_bytes(),
            _ => return Vec::new(),
        };
        if name.contains(&b'/') {
            return vec![name.into()];
        }
        self.search_path
            .as_bytes()
            .split(|&byte| byte == b':')
            .map(|dir| [if dir.is_empty() { b"." } else { dir }, name].join(&b'/'))
            .collect()
    }

    /// Replaces this process with the program, under the signal mask `mask`. It returns only if that fails.
    pub fn execute(&self, mask: Mask) -> End {
        let candidates = self.candidates();
        let mut end = End::NotFound;
        // Rust's runtime ignores `SIGPIPE`, and an ignored signal stays ignored across `exec`.
        signal::use_default_action(Signal::PIPE);
        mask.restore();
        for program in candidates
            .into_iter()
            .filter_map(|path| CString::new(path).ok())
        {
            let errno = match process::exec(&program, &self.arguments, &self.variables) {
                // A script with no `#!` line is for the shell.
                Errno::NOEXEC => {
                    let arguments =
                        [&[c"sh".into(), program.clone()], &self.arguments[1..]].concat();
                    process::exec(c"/bin/sh", &arguments, &self.variables)
                }
                errno => errno,
            };
            // A directory of `PATH` that may not be searched says nothing about this program.
            if !matches!(errno, Errno::NOENT | Errno::NOTDIR)
                && end == End::NotFound
                && rustix::fs::stat(&program).is_ok()
            {
                end = End::NotExecutable(errno.to_string());
            }
        }
        end
    }
}
