//! Holds a finished policy to the requirements, whichever layer or approval made it.

use std::path::Path;

use ringfence_base::paths::resolve;
use ringfence_base::text::escaped;
use ringfence_base::{Error, Origin, Sourced};

use super::selection::Selection;
use super::{Policy, Shape, Sources};
use crate::config::Mode;
use crate::git::Repository;
use crate::network::Filter;
use crate::rules::{Access, Kind, Rule};

pub(super) fn exceeded(what: impl std::fmt::Display, asked: &Origin, required: &Origin) -> Error {
    Error::new(format!("the requirements do not allow {what}"))
        .labelled(asked, "asked for here")
        .labelled(required, "required here")
}

fn writing(rule: &Rule) -> String {
    format!("writing to {}", escaped(&rule.path))
}

fn write_grants(policy: &Policy) -> impl Iterator<Item = &Rule> {
    let is_grant =
        |rule: &&Rule| matches!(rule.kind, Kind::Entry | Kind::Repository | Kind::Remainder);
    policy
        .rules
        .iter()
        .filter(is_grant)
        .filter(|rule| rule.access == Access::Write)
}

pub(super) fn forbids(switch: &Option<Sourced<bool>>) -> Option<&Origin> {
    switch
        .as_ref()
        .filter(|switch| !switch.value)
        .map(|switch| &switch.origin)
}

impl Sources {
    pub(super) fn check(&self, policy: &Policy, selection: &Selection) -> Result<(), Error> {
        self.check_modes(policy)?;
        self.check_roots(policy)?;
        self.check_network(policy)?;
        if let Some((asked, denial)) = policy
            .deny_snapshot
            .as_ref()
            .zip(self.requirements.deny_read.first())
        {
            return Err(exceeded(
                "a snapshot of the deny rules",
                asked,
                &denial.origin,
            ));
        }
        let Some(allowed) = &self.requirements.profiles else {
            return Ok(());
        };
        let name = if policy.full_access {
            Selection::name_of(Mode::FullAccess)
        } else {
            selection.profile_name()
        };
        if !allowed.value.iter().any(|allowed| allowed == name) {
            return Err(exceeded(
                format_args!("the profile `{}`", escaped(name)),
                &selection.name.origin,
                &allowed.origin,
            ));
        }
        match self.ceiling(name) {
            Some(ceiling) if !policy.full_access => {
                within(policy, &ceiling?).map_err(|(what, origin)| {
                    exceeded(
                        format_args!(
                            "{what}, which the profile `{}` does not grant",
                            escaped(name)
                        ),
                        origin,
                        &allowed.origin,
                    )
                })
            }
            _ => Ok(()),
        }
    }

    fn check_modes(&self, policy: &Policy) -> Result<(), Error> {
        let Some(modes) = &self.requirements.modes else {
            return Ok(());
        };
        if policy.full_access && !modes.value.contains(&Mode::FullAccess) {
            return Err(exceeded("full access", &policy.name.origin, &modes.origin));
        }
        for rule in write_grants(policy) {
            let needs = if rule.path.parent().is_none() {
                Mode::FullAccess
            } else {
                Mode::WorkspaceWrite
            };
            if modes.value.iter().all(|&mode| mode < needs) {
                return Err(exceeded(
                    format_args!("{}, which needs `{}`", writing(rule), needs.name()),
                    &rule.origin,
                    &modes.origin,
                ));
            }
        }
        Ok(())
    }

    fn check_roots(&self, policy: &Policy) -> Result<(), Error> {
        let Some(allowed) = &self.requirements.writable_roots else {
            return Ok(());
        };
        let roots = allowed
            .value
            .iter()
            .map(|root| Ok(resolve(&self.context.account_path(root)?).path));
        let roots = roots.collect::<Result<Vec<_>, Error>>()?;
        let is_allowed = |rule: &Rule| {
            roots
                .iter()
                .any(|root| self.counts_as(&rule.path).starts_with(root))
        };
        match write_grants(policy).find(|rule| !is_allowed(rule)) {
            Some(rule) => Err(exceeded(writing(rule), &rule.origin, &allowed.origin)
                .help("`--sandbox read-only` runs anywhere")),
            None => Ok(()),
        }
    }

    fn check_network(&self, policy: &Policy) -> Result<(), Error> {
        let required = &self.requirements.network;
        let settings = &required.settings;
        let allowed = || policy.filter.iter().flat_map(|filter| &filter.allow);
        if let Some(exclusive) = &required.exclusive
            && let Some(rule) = allowed().find(|rule| {
                !settings
                    .allow
                    .iter()
                    .any(|managed| managed.value.includes(&rule.value))
            })
        {
            return Err(exceeded(
                format_args!("the host `{}`", rule.value),
                &rule.origin,
                exclusive,
            ));
        }
        let local = policy
            .filter
            .as_ref()
            .and_then(|filter| filter.local.as_ref());
        if let Some((asked, required)) = local.zip(forbids(&settings.local)) {
            return Err(exceeded("local addresses", asked, required));
        }
        let listed = settings.sockets.first().map(|(path, _)| &path.origin);
        let is_unconfined = policy.is_unconfined().then_some(&policy.name.origin);
        if let Some((asked, required)) = policy
            .all_sockets
            .as_ref()
            .or(is_unconfined)
            .zip(forbids(&settings.all_sockets).or(listed))
        {
            return Err(exceeded("every socket", asked, required));
        }
        let is_allowed = |path: &Path| {
            settings.sockets.iter().any(|(listed, allowed)| {
                *allowed
                    && self
                        .context
                        .account_path(&listed.value)
                        .is_ok_and(|listed| resolve(&listed).path == path)
            })
        };
        match policy
            .rules
            .iter()
            .find(|rule| rule.kind == Kind::Socket && !is_allowed(&rule.path))
            .zip(listed)
        {
            Some((rule, listed)) => Err(exceeded(
                format_args!("the socket {}", escaped(&rule.path)),
                &rule.origin,
                listed,
            )),
            None => Ok(()),
        }
    }

    /// What the profile grants by itself, unless it is one that users define.
    fn ceiling(&self, name: &str) -> Option<Result<Policy, Error>> {
        let managed = &self.requirements.managed;
        let is_fixed = name.starts_with(':')
            || managed
                .profiles
                .iter()
                .any(|profile| profile.name.value == name);
        is_fixed.then(|| {
            let chosen = Sourced::new(name.to_owned(), Origin::BuiltIn("requirements"));
            self.assemble(
                &Selection::of_profile(&chosen, &[], &[managed])?,
                super::Above::nothing(),
                Shape::Usual,
            )
        })
    }
}

/// Fails with the first thing that `policy` grants and `ceiling` does not.
fn within<'a>(policy: &'a Policy, ceiling: &Policy) -> Result<(), (String, &'a Origin)> {
    let may_commit = ceiling.rules.region(&policy.workspace).access == Access::Write;
    let own = policy
        .workspace
        .ancestors()
        .find_map(Repository::at)
        .map(|repository| repository.common_dir);
    let is_own = |dir: &Path| own.as_deref() == Some(dir) || dir == policy.workspace.join(".git");
    for at in policy.rules.iter().chain(ceiling.rules.iter()) {
        let (ours, theirs) = (
            policy.rules.region(&at.path),
            ceiling.rules.region(&at.path),
        );
        let ours = policy.rules.new_store(&at.path, ours).unwrap_or(ours);
        let theirs = ceiling.rules.new_store(&at.path, theirs).unwrap_or(theirs);
        let is_wider = match ours.kind {
            Kind::Private | Kind::Kernel => false,
            // Committing is guarded, and a profile has no key for it.
            Kind::Repository if may_commit && is_own(&ours.path) => false,
            Kind::Socket | Kind::Device => theirs.kind != ours.kind,
            _ => {
                ours.access
                    > if theirs.kind == Kind::Private {
                        Access::Deny
                    } else {
                        theirs.access
                    }
            }
        };
        if is_wider {
            return Err((
                format!("this access to {}", escaped(&at.path)),
                &ours.origin,
            ));
        }
    }
    if let Some(origin) = policy
        .all_sockets
        .as_ref()
        .filter(|_| ceiling.all_sockets.is_none())
    {
        return Err(("every socket".to_owned(), origin));
    }
    if let Some(origin) = &policy.deny_snapshot {
        return Err(("a snapshot of the deny rules".to_owned(), origin));
    }
    match (&policy.filter, &ceiling.filter) {
        _ if ceiling.shares_network() => Ok(()),
        (None, _) if policy.network.value => {
            Err(("an open network".to_owned(), &policy.network.origin))
        }
        (None, _) => Ok(()),
        (Some(ours), theirs) => filter_within(ours, theirs.as_ref()),
    }
}

fn filter_within<'a>(
    ours: &'a Filter,
    theirs: Option<&Filter>,
) -> Result<(), (String, &'a Origin)> {
    let listed = || theirs.iter().flat_map(|filter| &filter.allow);
    if let Some(rule) = ours
        .allow
        .iter()
        .find(|rule| !listed().any(|listed| listed.value.includes(&rule.value)))
    {
        return Err((format!("the host `{}`", rule.value), &rule.origin));
    }
    match ours
        .local
        .as_ref()
        .filter(|_| theirs.is_none_or(|theirs| theirs.local.is_none()))
    {
        Some(origin) => Err(("local addresses".to_owned(), origin)),
        None => Ok(()),
    }
}
