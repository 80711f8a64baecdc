//! Chooses the harness, model and mechanism for a piece of work.

use std::ffi::OsString;
use std::path::PathBuf;

use ringfence_base::Error;
use ringfence_policy::harness::{Assignment, Extras, Harness, Harnesses, Mechanism};
use ringfence_run::RunContext;
use ringfence_sandbox::Options;
use serde::{Deserialize, Serialize};

use crate::{eligibility, install, isolation};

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
    pub(crate) duty: RoleKind,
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

fn settings(run_context: &RunContext, warn: fn(&str)) -> Harnesses {
    let mut warnings = Vec::new();
    let settings = run_context.sources.harnesses(&mut warnings);
    warnings.iter().for_each(|warning| warn(warning));
    settings
}

/// The first that is installed, and preferably signed in.
fn any_harness(
    run_context: &RunContext,
    settings: &Harnesses,
    wanted: &Assignment,
) -> Result<Harness, Error> {
    let mut installed = Harness::ALL.to_vec();
    installed.retain(|harness| {
        wanted
            .mechanism
            .is_none_or(|mechanism| harness.mechanisms().contains(&mechanism))
    });
    installed.retain(|&harness| {
        install::find(run_context, harness, &settings.extras[harness as usize]).is_ok()
    });
    installed.sort_by_key(|&harness| !isolation::of(harness).is_signed_in(run_context));
    installed.first().copied().ok_or_else(|| {
        Error::new("no harness is installed")
            .help("install Codex or Claude Code, or choose one with `--harness` to see why it is not found")
    })
}

impl ResolvedHarness {
    pub fn installed(
        run_context: &RunContext,
        settings: &Harnesses,
        wanted: &Assignment,
    ) -> Result<Self, Error> {
        let harness = wanted
            .harness
            .map_or_else(|| any_harness(run_context, settings, wanted), Ok)?;
        let mechanism = wanted.mechanism.unwrap_or(Mechanism::Broker);
        if !harness.mechanisms().contains(&mechanism) {
            let names: Vec<_> = harness
                .mechanisms()
                .iter()
                .map(|mechanism| mechanism.name())
                .collect();
            let error = Error::new(format!(
                "{} has no mechanism `{}`",
                harness.title(),
                mechanism.name()
            ));
            return Err(error.help(format!("use `{}`", names.join("` or `"))));
        }
        let extras = settings.extras[harness as usize].clone();
        let model = wanted
            .model
            .clone()
            .or_else(|| isolation::of(harness).usual_model(run_context, &[]));
        Ok(Self {
            harness,
            mechanism,
            model,
            effort: wanted.effort.clone(),
            program: install::find(run_context, harness, &extras)?,
            extras,
        })
    }

    pub fn eligible(
        run_context: &RunContext,
        options: &Options,
        settings: &Harnesses,
        wanted: &Assignment,
        progress: fn(&str),
    ) -> Result<Self, Error> {
        let resolved = Self::installed(run_context, settings, wanted)?;
        eligibility::check(run_context, options, settings, &resolved, progress).map(|()| resolved)
    }

    pub fn for_agent(
        run_context: &RunContext,
        options: &Options,
        harness: Harness,
        arguments: &[OsString],
        warn: fn(&str),
    ) -> Result<Self, Error> {
        match harness {
            Harness::Codex => crate::codex::check_arguments(arguments),
            Harness::Claude => crate::claude::check_arguments(arguments),
        }?;
        let (mechanism, model) = (
            Some(harness.mechanisms()[1]),
            isolation::of(harness).usual_model(run_context, arguments),
        );
        let wanted = Assignment {
            harness: Some(harness),
            mechanism,
            model,
            ..Assignment::default()
        };
        Self::eligible(
            run_context,
            options,
            &settings(run_context, warn),
            &wanted,
            warn,
        )
    }

    pub fn sees_workspace(&self) -> bool {
        self.mechanism != Mechanism::Broker
    }
}

impl Role {
    /// Runs the probe if there is no record, and tells `progress` of it.
    pub fn choose(
        run_context: &RunContext,
        options: &Options,
        duty: RoleKind,
        choice: &Choice,
        progress: fn(&str),
    ) -> Result<Self, Error> {
        let settings = settings(run_context, progress);
        let eligible = |wanted: &Assignment| {
            ResolvedHarness::eligible(run_context, options, &settings, wanted, progress)
        };
        let own = choice.assignment().over(if duty == RoleKind::Review {
            &settings.reviewer
        } else {
            &settings.implementer
        });
        let wanted = match duty {
            RoleKind::Implement => own.clone(),
            // The implementer's mechanism may give it more than a reviewer needs.
            RoleKind::Review => own.clone().over(&Assignment {
                mechanism: None,
                ..settings.implementer.clone()
            }),
        };
        let mut first = eligible(&wanted);
        if let (Err(error), RoleKind::Review, None, None, Some(inherited)) =
            (&first, duty, own.harness, &wanted.fallback, wanted.harness)
        {
            let other = Assignment {
                harness: Harness::ALL.into_iter().find(|&other| other != inherited),
                ..own
            };
            if ResolvedHarness::installed(run_context, &settings, &other).is_ok() {
                progress(&format!(
                    "{}, so the reviewer inherits nothing from it",
                    error.message()
                ));
                first = eligible(&other);
            }
        }
        // Whoever names a harness on the command line means that one.
        let fallback = wanted
            .fallback
            .as_ref()
            .filter(|_| choice.harness.is_none())
            .map(|fallback| {
                let fallback = Assignment {
                    harness: fallback.harness.or(wanted.harness),
                    ..(**fallback).clone()
                };
                eligible(&fallback).map_err(|error| {
                    Error::new(format!("the fallback cannot be used: {}", error.message()))
                })
            });
        let (resolved, fallback) = match (first, fallback) {
            (Ok(resolved), fallback) => (resolved, fallback.transpose()?),
            (Err(error), Some(Ok(fallback))) => {
                progress(&format!(
                    "{}; {} takes over",
                    error.message(),
                    fallback.harness.title()
                ));
                (fallback, None)
            }
            (Err(error), _) => return Err(error),
        };
        crate::prepare_reviewer(run_context, progress).map(|()| Self::of(duty, resolved, fallback))
    }

    fn of(duty: RoleKind, resolved: ResolvedHarness, fallback: Option<ResolvedHarness>) -> Self {
        Self {
            harness: resolved.harness,
            mechanism: resolved.mechanism,
            model: resolved.model.clone(),
            duty,
            resolved,
            fallback,
        }
    }

    /// Returns whether there was a fallback.
    pub(crate) fn fall_back(&mut self) -> bool {
        self.fallback
            .take()
            .map(|fallback| *self = Self::of(self.duty, fallback, None))
            .is_some()
    }
}
