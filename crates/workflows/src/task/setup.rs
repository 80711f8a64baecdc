//! The set-up step of a task: from a commit to a clone that is ready for the agent and holds no secret.

use std::cell::Cell;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use ringfence_base::Error;
use ringfence_base::digest::sha256_of_parts;
use ringfence_base::text::escaped;
use ringfence_policy::task::NetworkAccess;
use ringfence_policy::{CloneLayout, PolicyVariant};
use ringfence_run::RunContext;
use ringfence_sandbox::{End, remove_tree};

use super::cache::CacheEntry;
use super::command::Command;
use super::report::SetupStatus;
use super::snapshot::{SetupChanges, Snapshot};
use super::{Report, TaskRunner};
use crate::clone::directory::ENV;
use crate::clone::{Change, Checkout, disk_error};

/// For all of the set-up commands together.
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(30 * 60);
const MAX_TITLE_CHARS: usize = 100;

pub struct PreparedClone<'a> {
    pub checkout: Checkout<'a>,
    pub changes: SetupChanges,
    pub cache_key: String,
}

impl<'a> TaskRunner<'a> {
    /// Clones the commit, and runs the set-up or restores it from the cache. Notes in `report` which it was.
    pub fn prepare_clone(&self, report: &mut Report) -> Result<PreparedClone<'a>, Error> {
        let progress = self.spec.progress;
        (progress.step)("cloning");
        let inputs = self.task.inputs.as_deref().unwrap_or_default();
        let checkout = self.start_clone(&Change::None(self.request.revision.clone()), inputs)?;
        let cache_key = self.cache_key(&checkout)?;
        let entry = self.cache_entry(&checkout, &cache_key);
        let entry_to_restore = if self.request.is_fresh {
            None
        } else {
            entry.as_ref()
        };
        let restored = self.write_files(&checkout, entry_to_restore, &[])?;
        if checkout.has_submodules() {
            (progress.line)(
                "submodules are not checked out, and no change inside one reaches the patch",
            );
        }
        let changes = if self.task.commands.is_empty() {
            SetupChanges::default()
        } else if let Some(changes) = restored {
            (progress.step)("set-up is cached");
            report.setup = Some(SetupStatus::Cached);
            changes
        } else {
            report.setup = Some(SetupStatus::Failed);
            let changes = self.run_setup(&checkout)?;
            report.setup = Some(SetupStatus::Ran);
            if let Some(entry) = entry
                && let Err(error) = entry.save(&changes)
            {
                (progress.line)(&format!("the set-up is not cached: {}", error.message()));
            }
            changes
        };
        Ok(PreparedClone {
            checkout,
            changes,
            cache_key,
        })
    }

    /// A clone that knows its commit, and has no files yet.
    pub fn start_clone(&self, change: &Change, inputs: &[String]) -> Result<Checkout<'a>, Error> {
        let mut checkout = Checkout::claim(self.spec, "task")?;
        checkout.resolve(change, inputs)?;
        let env = checkout.dir.path.join(ENV);
        std::fs::create_dir(&env).map_err(disk_error("make", &env))?;
        Ok(checkout)
    }

    /// The layout that set-up, the agent and the reviewer have in common. It gives them no secret.
    pub fn layout(&self, checkout: &Checkout<'_>, network: &NetworkAccess) -> CloneLayout {
        let env = checkout.dir.path.join(ENV);
        let mut variables: Vec<_> = self
            .task
            .variables
            .iter()
            .map(|(name, value)| (name.into(), value.into()))
            .collect();
        variables.push(("RINGFENCE_ENV".into(), env.clone().into()));
        let mut layout = CloneLayout {
            network: Some(network.clone()),
            variables,
            programs: Some(env.join("bin")),
            writable: vec![env],
            ..checkout.layout()
        };
        self.secrets.withhold(&mut layout);
        layout
    }

    /// A digest of all that the result of set-up depends on. A secret's value is left out, since a new token
    /// installs the same packages.
    fn cache_key(&self, checkout: &Checkout<'_>) -> Result<String, Error> {
        let task = self.task;
        let sources = &self.spec.run_context.sources;
        let policy = sources
            .for_clone(self.layout(checkout, &task.setup.network))
            .policy(&[], PolicyVariant::Usual)?;
        let commands: Vec<_> = task.commands.iter().map(|command| &command.value).collect();
        let mut secrets = Vec::new();
        for secret in &task.secrets {
            secrets.push((
                &secret.name.value,
                &secret.store,
                secret.is_mounted,
                secret.has_parts,
            ));
        }
        let version = env!("CARGO_PKG_VERSION");
        let settings = format!(
            "{:?}",
            (
                version,
                commands,
                secrets,
                &task.setup.network,
                &self.spec.options.without
            )
        );
        let content = if task.inputs.is_some() {
            &checkout.inputs
        } else {
            checkout.head.as_bytes()
        };

        let mut parts = vec![settings.as_bytes(), content];
        for (name, value) in &policy.variables {
            // Inherited variables differ from one shell to the next, so only those that the policy sets count.
            if sources.context.variable(name) != Some(value) {
                parts.extend([name.as_bytes(), value.as_bytes()]);
            }
        }
        Ok(sha256_of_parts(parts))
    }

    /// `None` if this task has no set-up, or does not cache it.
    pub fn cache_entry<'b>(&self, checkout: &'b Checkout<'_>, key: &str) -> Option<CacheEntry<'b>> {
        if self.task.skips_cache || self.task.commands.is_empty() {
            return None;
        }
        CacheEntry::of(checkout, key)
    }

    /// Checks out the commit. If `entry` holds a set-up that fits the commit and leaves the `patched` files as they
    /// are, that is restored too, and its changes are returned.
    pub fn write_files(
        &self,
        checkout: &Checkout<'_>,
        entry: Option<&CacheEntry<'_>>,
        patched: &[&Path],
    ) -> Result<Option<SetupChanges>, Error> {
        let manifest = entry.and_then(|entry| entry.manifest_for(&checkout.base));
        let (Some(entry), Some(manifest)) = (entry, manifest) else {
            checkout.write_files(None)?;
            return Ok(None);
        };
        // The cached files are copied while git writes the commit's.
        let copied = Cell::new(None);
        checkout.write_files(Some(&|| copied.set(Some(entry.copy_to_scratch(&manifest)))))?;
        let Some(copied) = copied.into_inner() else {
            return Ok(None);
        };
        let usable = copied.and_then(|changes| {
            entry.check_fit(&changes, patched)?;
            Ok(changes)
        });
        match usable {
            Ok(changes) => {
                entry.move_into_clone(&changes)?;
                Ok(Some(changes))
            }
            Err(error) => {
                (self.spec.progress.line)(&format!(
                    "the cached set-up is not used: {}",
                    error.message()
                ));
                entry.clear_scratch();
                Ok(None)
            }
        }
    }

    /// Runs the set-up commands with the secrets, and fails if they leave one behind.
    fn run_setup(&self, checkout: &Checkout<'_>) -> Result<SetupChanges, Error> {
        let clone_dir = &checkout.dir.path;
        let scanner = &self.secrets.scanner;
        let before = Snapshot::of(clone_dir)?;
        let mut layout = self.layout(checkout, &self.task.setup.network);
        // Set-up may write only in the clone, since anything else would be neither scanned nor cached.
        layout.is_sealed = true;
        let secrets_dir = checkout.dir.scratch.path().join("secrets");
        self.secrets.provide(&mut layout, &secrets_dir)?;
        self.run_setup_commands(&Arc::new(self.spec.run_context.for_clone(layout)?))?;
        remove_tree(&secrets_dir);

        if !scanner.is_empty() {
            (self.spec.progress.step)("looking for secrets in what set-up wrote");
        }
        // An error names a path, which may itself hold a secret.
        let without_secret = |error: Error| match scanner.find(error.message().as_bytes()) {
            Some(_) => Error::new("set-up left a secret in a file's name"),
            None => error,
        };
        let after = Snapshot::of(clone_dir).map_err(without_secret)?;
        after
            .scan_changes(&before, scanner, self.spec.progress.tick)
            .map_err(without_secret)?;
        Ok(after.changes_since(&before))
    }

    fn run_setup_commands(&self, in_clone: &Arc<RunContext>) -> Result<(), Error> {
        let commands = &self.task.commands;
        let start = Instant::now();
        let allowed = self
            .spec
            .options
            .limits
            .timeout
            .or(self.task.setup.timeout)
            .unwrap_or(DEFAULT_TIMEOUT);
        for (index, script) in commands.iter().enumerate() {
            let first_line = script.value.trim().lines().next().unwrap_or_default();
            let title: String = first_line.chars().take(MAX_TITLE_CHARS).collect();
            (self.spec.progress.step)(&format!(
                "set-up {}/{}: {}",
                index + 1,
                commands.len(),
                escaped(title)
            ));
            let command = Command {
                spec: self.spec,
                run_context: in_clone,
                script: &script.value,
                timeout: allowed
                    .saturating_sub(start.elapsed())
                    .max(Duration::from_millis(1)),
                may_request_access: false,
                scanner: &self.secrets.scanner,
            };
            let error = match command.run()? {
                End::Exited(0) => continue,
                End::TimedOut => Error::new(format!("set-up took longer than {allowed:?}"))
                    .help("raise its `timeout`"),
                End::NotFound => Error::new("set-up needs bash").help("install it"),
                end => Error::new(format!("set-up failed, with status {}", end.exit_status()))
                    .help("its output is above; the clone holds only what is committed"),
            };
            return Err(error.at(&script.origin));
        }
        Ok(())
    }
}
