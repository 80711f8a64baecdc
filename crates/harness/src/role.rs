//! Chooses the harness, model and mechanism for a piece of work.

use std::ffi::OsString;
use std::path::PathBuf;

use ringfence_base::Error;
use ringfence_policy::harness::{Assignment, Extras, Harness, Harnesses, Mechanism};
use ringfence_run::RunContext;
use ringfence_sandbox::Options;
use serde::{Deserialize, Serialize};

use crate::agents::adapter;
use crate::{eligibility, install};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RoleKind {
    Implement,
    Review,
}

/// What the command line says. It replaces the configuration.
#[derive(Clone, Debug, Default)]
pub struct Choice {
    pub harness: Option<Harness>,
    pub mechanism: Option<Mechanism>,
    pub model: Option<String>,
    pub effort: Option<String>,
}

/// A harness that is eligible on this host. If its fallback takes over, it becomes that.
pub struct Role {
    pub harness: Harness,
    pub mechanism: Mechanism,
    pub model: Option<String>,
    pub(crate) kind: RoleKind,
    pub(crate) resolved: ResolvedHarness,
    fallback: Option<ResolvedHarness>,
}

/// An installed harness, and how it is to be run.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct ResolvedHarness {
    pub harness: Harness,
    pub mechanism: Mechanism,
    /// `None` leaves it to the harness.
    pub model: Option<String>,
    pub effort: Option<String>,
    pub program: PathBuf,
    pub extras: Extras,
}

impl Choice {
    pub(crate) fn assignment(&self) -> Assignment {
        let Self {
            harness,
            mechanism,
            model,
            effort,
        } = self.clone();
        Assignment {
            harness,
            mechanism,
            model,
            effort,
            fallback: None,
        }
    }
}

fn settings(run: &RunContext, warn: fn(&str)) -> Harnesses {
    let mut warnings = Vec::new();
    let settings = run.sources.harnesses(&mut warnings);
    for warning in &warnings {
        warn(warning);
    }
    settings
}

/// The first that is installed, and preferably signed in.
fn any_harness(
    run: &RunContext,
    settings: &Harnesses,
    wanted: &Assignment,
) -> Result<Harness, Error> {
    let mut installed = Vec::new();
    for harness in Harness::all() {
        let has_mechanism = wanted
            .mechanism
            .is_none_or(|mechanism| harness.facts().mechanisms.contains(&mechanism));
        if has_mechanism && install::find(run, harness, &settings.extras(harness)).is_ok() {
            installed.push(harness);
        }
    }
    installed.sort_by_key(|&harness| !adapter(harness).is_signed_in(run));
    installed.first().copied().ok_or_else(|| {
        let titles: Vec<_> = Harness::all().map(Harness::title).collect();
        Error::new("no harness is installed").help(format!(
            "install {}, or choose one with `--harness` to see why it is not found",
            titles.join(" or ")
        ))
    })
}

impl ResolvedHarness {
    pub fn installed(
        run: &RunContext,
        settings: &Harnesses,
        wanted: &Assignment,
    ) -> Result<Self, Error> {
        let harness = match wanted.harness {
            Some(harness) => harness,
            None => any_harness(run, settings, wanted)?,
        };
        let mechanism = wanted.mechanism.unwrap_or(Mechanism::Broker);
        let supported = harness.facts().mechanisms;
        if !supported.contains(&mechanism) {
            let names: Vec<_> = supported.iter().map(|mechanism| mechanism.name()).collect();
            let error = Error::new(format!(
                "{} has no mechanism `{}`",
                harness.title(),
                mechanism.name()
            ));
            return Err(error.help(format!("use `{}`", names.join("` or `"))));
        }
        let extras = settings.extras(harness);
        let model = wanted
            .model
            .clone()
            .or_else(|| adapter(harness).usual_model(run, &[]));
        Ok(Self {
            harness,
            mechanism,
            model,
            effort: wanted.effort.clone(),
            program: install::find(run, harness, &extras)?,
            extras,
        })
    }

    pub fn eligible(
        run: &RunContext,
        options: &Options,
        settings: &Harnesses,
        wanted: &Assignment,
        progress: fn(&str),
    ) -> Result<Self, Error> {
        let resolved = Self::installed(run, settings, wanted)?;
        eligibility::check(run, options, settings, &resolved, progress)?;
        Ok(resolved)
    }

    pub fn for_agent(
        run: &RunContext,
        options: &Options,
        harness: Harness,
        arguments: &[OsString],
        warn: fn(&str),
    ) -> Result<Self, Error> {
        adapter(harness).check_arguments(arguments)?;
        let wanted = Assignment {
            harness: Some(harness),
            mechanism: Some(harness.facts().interactive_mechanism),
            model: adapter(harness).usual_model(run, arguments),
            ..Assignment::default()
        };
        Self::eligible(run, options, &settings(run, warn), &wanted, warn)
    }

    pub fn sees_workspace(&self) -> bool {
        self.mechanism != Mechanism::Broker
    }
}

impl Role {
    /// Runs the probe if there is no record, and tells `progress` of it.
    pub fn choose(
        run: &RunContext,
        options: &Options,
        kind: RoleKind,
        choice: &Choice,
        progress: fn(&str),
    ) -> Result<Self, Error> {
        let settings = settings(run, progress);
        let eligible = |wanted: &Assignment| {
            ResolvedHarness::eligible(run, options, &settings, wanted, progress)
        };
        let own = choice.assignment().over(match kind {
            RoleKind::Implement => &settings.implementer,
            RoleKind::Review => &settings.reviewer,
        });
        let wanted = match kind {
            RoleKind::Implement => own.clone(),
            // The implementer's mechanism may give it more than a reviewer needs.
            RoleKind::Review => own.clone().over(&Assignment {
                mechanism: None,
                ..settings.implementer.clone()
            }),
        };
        let mut first = eligible(&wanted);

        // A reviewer that only inherited an unusable harness takes another that is installed.
        if kind == RoleKind::Review
            && own.harness.is_none()
            && wanted.fallback.is_none()
            && let Some(inherited) = wanted.harness
            && let Err(error) = &first
        {
            let other = Harness::all()
                .filter(|&other| other != inherited)
                .map(|other| Assignment {
                    harness: Some(other),
                    ..own.clone()
                })
                .find(|other| ResolvedHarness::installed(run, &settings, other).is_ok());
            if let Some(other) = other {
                progress(&format!(
                    "{}, so the reviewer inherits nothing from it",
                    error.message()
                ));
                first = eligible(&other);
            }
        }

        // A user who names a harness on the command line means that one.
        let mut fallback = None;
        if choice.harness.is_none()
            && let Some(assigned) = &wanted.fallback
        {
            let assigned = Assignment {
                harness: assigned.harness.or(wanted.harness),
                ..(**assigned).clone()
            };
            fallback = Some(eligible(&assigned));
        }
        let role = match (first, fallback) {
            (Ok(resolved), None) => Self::of(kind, resolved, None),
            (Ok(resolved), Some(Ok(fallback))) => Self::of(kind, resolved, Some(fallback)),
            (Ok(_), Some(Err(error))) => {
                return Err(Error::new(format!(
                    "the fallback cannot be used: {}",
                    error.message()
                )));
            }
            (Err(error), Some(Ok(fallback))) => {
                progress(&format!(
                    "{}; {} takes over",
                    error.message(),
                    fallback.harness.title()
                ));
                Self::of(kind, fallback, None)
            }
            (Err(error), _) => return Err(error),
        };
        crate::prepare_reviewer(run, progress)?;
        Ok(role)
    }

    fn of(kind: RoleKind, resolved: ResolvedHarness, fallback: Option<ResolvedHarness>) -> Self {
        Self {
            harness: resolved.harness,
            mechanism: resolved.mechanism,
            model: resolved.model.clone(),
            kind,
            resolved,
            fallback,
        }
    }

    /// Returns whether there was a fallback.
    pub(crate) fn fall_back(&mut self) -> bool {
        let Some(fallback) = self.fallback.take() else {
            return false;
        };
        *self = Self::of(self.kind, fallback, None);
        true
    }
}
