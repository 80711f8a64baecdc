//! The set-up phase: from a commit to a clone that is ready for the agent and holds no secret.

use std::cell::Cell;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use ringfence_base::Error;
use ringfence_base::text::escaped;
use ringfence_policy::CloneLayout;
use ringfence_policy::task::Reach;
use ringfence_run::RunContext;
use ringfence_sandbox::{End, remove_tree};

use super::Work;
use super::cache::Entry;
use super::command::Command;
use super::survey::{Changes, PLACES, Survey};
use crate::clone::{Change, Checkout, digest, failure};

const TIME: Duration = Duration::from_secs(30 * 60);

pub struct Prepared<'a> {
    pub checkout: Checkout<'a>,
    pub changes: Changes,
    /// Of the cache.
    pub key: String,
}

impl<'a> Work<'a> {
    pub fn begin(&self, change: &Change, inputs: &[String]) -> Result<Checkout<'a>, Error> {
        let checkout = Checkout::empty(self.site, "task", change, inputs)?;
        let env = checkout.slot.path.join(PLACES[1]);
        std::fs::create_dir(&env).map_err(failure("make", &env))?;
        Ok(checkout)
    }

    pub fn entry<'b>(&self, checkout: &'b Checkout<'_>, key: &str) -> Option<Entry<'b>> {
        Entry::of(checkout, key)
            .filter(|_| !self.task.skips_cache && !self.task.commands.is_empty())
    }

    /// Gives the clone its files, and the cached set-up if there is one that fits its base.
    pub fn unpack(
        &self,
        checkout: &Checkout<'_>,
        entry: Option<&Entry<'_>>,
        patched: &[PathBuf],
    ) -> Result<Option<Changes>, Error> {
        let Some((entry, manifest)) =
            entry.and_then(|entry| Some((entry, entry.find(&checkout.base)?)))
        else {
            return checkout.unpack(&|| {}).map(|()| None);
        };
        let fetched = Cell::new(None);
        checkout.unpack(&|| fetched.set(Some(entry.fetch(&manifest))))?;
        let Some(fetched) = fetched.into_inner() else {
            return Ok(None);
        };
        match fetched.and_then(|changes| entry.check(&changes, patched).map(|()| changes)) {
            Ok(changes) => entry.install(&changes).map(|()| Some(changes)),
            Err(error) => {
                (self.site.progress.line)(&format!(
                    "the cached set-up is not used: {}",
                    error.message()
                ));
                let copies = checkout
                    .slot
                    .scratch
                    .path()
                    .read_dir()
                    .into_iter()
                    .flatten()
                    .flatten();
                copies.for_each(|copy| remove_tree(&copy.path()));
                Ok(None)
            }
        }
    }

    /// What every phase has in common. It holds no secret.
    pub fn stage(&self, checkout: &Checkout<'_>, network: &Reach) -> CloneLayout {
        let env = checkout.slot.path.join(PLACES[1]);
        let given = self
            .task
            .variables
            .iter()
            .map(|(name, value)| (name.into(), value.into()));
        let mut stage = CloneLayout {
            network: Some(network.clone()),
            variables: given
                .chain([("RINGFENCE_ENV".into(), env.clone().into())])
                .collect(),
            programs: Some(env.join("bin")),
            writable: vec![env],
            ..checkout.stage()
        };
        self.secrets.withhold(&mut stage);
        stage
    }

    /// A secret's value is no part of it: a new token installs the same packages.
    fn key(&self, checkout: &Checkout<'_>) -> Result<String, Error> {
        let (task, context) = (self.task, &self.site.setup.sources.context);
        let staged = self
            .site
            .setup
            .sources
            .staged(self.stage(checkout, &task.setup.network));
        let policy = staged.policy(&[], ringfence_policy::Shape::Usual)?;
        let set = policy
            .variables
            .iter()
            .filter(|(name, value)| context.variable(name) != Some(value));
        let commands: Vec<_> = task.commands.iter().map(|command| &command.value).collect();
        let secrets: Vec<_> = task
            .secrets
            .iter()
            .map(|secret| {
                (
                    &secret.name.value,
                    &secret.store,
                    secret.is_mounted,
                    secret.has_parts,
                )
            })
            .collect();
        let settings = (
            env!("CARGO_PKG_VERSION"),
            commands,
            secrets,
            &task.setup.network,
            &self.site.options.without,
        );
        let settings = format!("{settings:?}");
        let inputs = if task.inputs.is_some() {
            &checkout.inputs
        } else {
            checkout.head.as_bytes()
        };
        let variables = set.flat_map(|(name, value)| [name.as_bytes(), value.as_bytes()]);
        Ok(digest(
            [settings.as_bytes(), inputs].into_iter().chain(variables),
        ))
    }

    /// Notes in `how` whether set-up ran.
    pub fn prepare(&self, how: &mut Option<&'static str>) -> Result<Prepared<'a>, Error> {
        let (task, progress) = (self.task, self.site.progress);
        let inputs = task.inputs.as_deref().unwrap_or_default();
        (progress.step)("cloning");
        let checkout = self.begin(&Change::None(self.order.revision.clone()), inputs)?;
        let key = self.key(&checkout)?;
        let entry = self.entry(&checkout, &key);
        let cached = self.unpack(
            &checkout,
            entry.as_ref().filter(|_| !self.order.is_fresh),
            &[],
        )?;
        if checkout.has_submodules() {
            (progress.line)(
                "submodules are not checked out, and no change inside one reaches the patch",
            );
        }
        let changes = match cached {
            _ if task.commands.is_empty() => Changes::default(),
            Some(changes) => {
                (progress.step)("set-up is cached");
                *how = Some("cached");
                changes
            }
            None => {
                *how = Some("failed");
                let changes = self.set_up(&checkout)?;
                *how = Some("ran");
                if let Some(Err(error)) = entry.map(|entry| entry.save(&changes)) {
                    (progress.line)(&format!("the set-up is not cached: {}", error.message()));
                }
                changes
            }
        };
        Ok(Prepared {
            checkout,
            changes,
            key,
        })
    }

    fn set_up(&self, checkout: &Checkout<'_>) -> Result<Changes, Error> {
        let (slot, progress) = (&checkout.slot.path, self.site.progress);
        let before = Survey::of(slot)?;
        // What it wrote elsewhere would be neither scanned nor cached.
        let mut stage = CloneLayout {
            is_sealed: true,
            ..self.stage(checkout, &self.task.setup.network)
        };
        let mounted = checkout.slot.scratch.path().join("secrets");
        self.secrets.give(&mut stage, &mounted)?;
        self.run_commands(&Arc::new(self.site.setup.staged(stage)?))?;
        remove_tree(&mounted);

        if !self.secrets.scanner.is_empty() {
            (progress.step)("looking for secrets in what set-up wrote");
        }
        // A path in an error may hold a secret too.
        let is_clean = |error: &Error| {
            self.secrets
                .scanner
                .find(error.message().as_bytes())
                .is_none()
        };
        let after = Survey::of(slot)
            .and_then(|after| {
                after
                    .scan(&before, slot, &self.secrets.scanner, progress.tick)
                    .map(|()| after)
            })
            .map_err(|error| {
                if is_clean(&error) {
                    error
                } else {
                    Error::new("set-up left a secret in a file's name")
                }
            })?;
        Ok(after.since(&before, slot))
    }

    fn run_commands(&self, setup: &Arc<RunContext>) -> Result<(), Error> {
        let (site, commands, start) = (self.site, &self.task.commands, Instant::now());
        let allowed = site
            .options
            .limits
            .timeout
            .or(self.task.setup.timeout)
            .unwrap_or(TIME);
        for (number, command) in commands.iter().enumerate() {
            let first: String = command
                .value
                .trim()
                .lines()
                .take(1)
                .flat_map(str::chars)
                .take(100)
                .collect();
            (site.progress.step)(&format!(
                "set-up {}/{}: {}",
                number + 1,
                commands.len(),
                escaped(first)
            ));
            let timeout = allowed
                .saturating_sub(start.elapsed())
                .max(Duration::from_millis(1));
            let (script, scanner) = (&command.value, &self.secrets.scanner);
            let error = match (Command {
                site,
                setup,
                script,
                timeout,
                may_cross: false,
                scanner,
            })
            .run()?
            {
                End::Exited(0) => continue,
                End::TimedOut => Error::new(format!("set-up took longer than {allowed:?}"))
                    .help("raise its `timeout`"),
                End::NotFound => Error::new("set-up needs bash").help("install it"),
                end => Error::new(format!("set-up failed, with status {}", end.exit_status()))
                    .help("its output is above; the clone holds only what is committed"),
            };
            return Err(error.at(&command.origin));
        }
        Ok(())
    }
}
