//! Runs our own git commands: confined, with no configuration of the user's, and with nothing that starts a program.

use std::ffi::{OsStr, OsString};
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use ringfence_base::Error;
use ringfence_base::text::escaped;
use ringfence_policy::Policy;
use ringfence_sandbox::{Channel, End, Limits, Options, Part, RunHooks};

use super::step::{Event, confine};

pub const MAX_PATCH_BYTES: usize = 128 << 20;
const MAX_ERROR_BYTES: usize = 1024;
const TIME: Duration = Duration::from_secs(30 * 60);
const LEAST_TIME: Duration = Duration::from_secs(5 * 60);
/// When a checkout cannot write a file, git leaves out why.
const OUT_OF_SPACE: [&str; 3] = ["No space left", "Disk quota", "unable to write"];
const VARIABLES: [(&str, &str); 14] = [
    ("GIT_ALLOW_PROTOCOL", "none"),
    ("GIT_ATTR_NOSYSTEM", "1"),
    ("GIT_CONFIG_COUNT", "2"),
    ("GIT_CONFIG_GLOBAL", "/dev/null"),
    ("GIT_CONFIG_KEY_0", "core.hooksPath"),
    ("GIT_CONFIG_KEY_1", "core.fsmonitor"),
    ("GIT_CONFIG_NOSYSTEM", "1"),
    ("GIT_CONFIG_VALUE_0", "/dev/null"),
    ("GIT_CONFIG_VALUE_1", ""),
    ("GIT_NO_LAZY_FETCH", "1"),
    ("GIT_NO_REPLACE_OBJECTS", "1"),
    ("GIT_OPTIONAL_LOCKS", "0"),
    ("GIT_PAGER", "cat"),
    ("LC_ALL", "C"),
];

#[derive(Default)]
pub struct Script<'a> {
    /// What it does, to follow "cannot".
    pub purpose: &'a str,
    pub text: &'a str,
    pub arguments: Vec<OsString>,
    pub input: &'a [u8],
    /// For each exit status that means something.
    pub helps: &'a [(u8, &'a str)],
    pub meanwhile: Option<&'a dyn Fn()>,
}

impl Script<'_> {
    /// Returns the output, which is not to be trusted. `is_ours` says that only our clone is writable.
    pub fn run(
        &self,
        mut policy: Policy,
        options: &Options,
        is_ours: bool,
        (path, git_dir): (&OsStr, &Path),
        tick: fn(),
    ) -> Result<Vec<u8>, Error> {
        policy.variables = VARIABLES
            .iter()
            .map(|&(name, value)| (name.into(), value.into()))
            .collect();
        policy.variables.extend([
            ("PATH".into(), path.into()),
            ("GIT_DIR".into(), git_dir.into()),
        ]);
        (policy.caches, policy.start_dir) = (None, policy.workspace.clone());
        let (policy, mut options) = (Arc::new(policy), options.clone());
        // The user's limits are for commands, and a tight one must not cost the patch.
        let timeout = options
            .limits
            .timeout
            .map_or(TIME, |time| time.max(LEAST_TIME));
        options.limits = Limits {
            timeout: Some(timeout),
            ..Limits::default()
        };
        let shell = ["/bin/sh", "-euc", self.text, "ringfence"].map(OsString::from);
        let arguments = [&shell[..], &self.arguments].concat();
        let launch = |parent: &Arc<Channel>| {
            let hooks = RunHooks::ending_with(parent);
            let run = |options: &Options| {
                ringfence_sandbox::run(&policy, options, &arguments, &hooks, |_, _| {})
            };
            if !is_ours {
                return run(&options);
            }
            // Nothing there needs the gate, which would slow a checkout threefold. A host may have nothing else.
            let quick = Options {
                without: [&options.without[..], &[Part::Gate]].concat(),
                ..options.clone()
            };
            // If a sandbox can be built so, the script may have begun, and must not run twice.
            run(&quick).or_else(|error| match ringfence_sandbox::dry_run(&policy, &quick) {
                Ok(_) => Err(error),
                Err(_) => run(&options),
            })
        };
        let (mut output, mut errors) = (Vec::new(), Vec::new());
        let refuse = |why: &str| Error::new(format!("cannot {}: {why}", self.purpose));
        let outcome = confine(self.input, launch, |event| {
            match event {
                Event::Output(bytes) if output.len() + bytes.len() > MAX_PATCH_BYTES => {
                    return Err(refuse(&format!(
                        "git printed more than {} MiB",
                        MAX_PATCH_BYTES >> 20
                    )));
                }
                Event::Output(bytes) => output.extend_from_slice(bytes),
                Event::Errors(bytes) => {
                    errors.extend(bytes.iter().take(MAX_ERROR_BYTES - errors.len()))
                }
                Event::Started => self.meanwhile.iter().for_each(|work| work()),
                Event::Idle => tick(),
            }
            Ok(())
        })?;
        let said = String::from_utf8_lossy(&errors);
        let said = said
            .lines()
            .take(5)
            .map(escaped)
            .collect::<Vec<_>>()
            .join("; ");
        match outcome.end.exit_status() {
            0 => Ok(output),
            _ if outcome.end == End::TimedOut => {
                Err(refuse(&format!("git took longer than {timeout:?}")).help("raise `--timeout`"))
            }
            127 => Err(refuse(&said).help("install git 2.32 or later")),
            _ if is_ours && OUT_OF_SPACE.iter().any(|words| said.contains(words)) => {
                Err(refuse(&said).help(super::FULL))
            }
            status => {
                let error = refuse(&if said.is_empty() {
                    format!("git ended with status {status}")
                } else {
                    said
                });
                let help = self.helps.iter().find(|(meant, _)| *meant == status);
                Err(help
                    .into_iter()
                    .fold(error, |error, (_, help)| error.help(*help)))
            }
        }
    }
}
