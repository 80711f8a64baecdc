//! Checks a finished policy against the administrator's requirements, whichever layer or approval made it.

use std::path::Path;

use ringfence_base::paths::resolve;
use ringfence_base::text::escaped;
use ringfence_base::{Error, Origin, Sourced};

use super::selection::Selection;
use super::{Overrides, Policy, PolicyVariant, Sources, turned_off};
use crate::config::Mode;
use crate::git::Repository;
use crate::network::{Filter, Pattern};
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

impl Sources {
    pub(super) fn check_requirements(
        &self,
        policy: &Policy,
        selection: &Selection,
    ) -> Result<(), Error> {
        self.check_modes(policy)?;
        self.check_roots(policy)?;
        self.check_hosts(policy)?;
        self.check_sockets(policy)?;
        if let Some(asked) = &policy.deny_snapshot
            && let Some(denial) = self.requirements.deny_read.first()
        {
            return Err(exceeded(
                "a snapshot of the deny rules",
                asked,
                &denial.origin,
            ));
        }
        self.check_profile(policy, selection)
    }

    /// The profile must be an allowed one. If users cannot define it, flags and approvals must not
    /// add to it either.
    fn check_profile(&self, policy: &Policy, selection: &Selection) -> Result<(), Error> {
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
        let managed = &self.requirements.managed;
        let is_fixed = name.starts_with(':')
            || managed
                .profiles
                .iter()
                .any(|profile| profile.name.value == name);
        if !is_fixed || policy.full_access {
            return Ok(());
        }
        let chosen = Sourced::new(name.to_owned(), Origin::BuiltIn("requirements"));
        let profile_alone = Selection::of_profile(&chosen, &[], &[managed])?;
        let ceiling = self.assemble(&profile_alone, Overrides::none(), PolicyVariant::Usual)?;
        match first_excess(policy, &ceiling) {
            Some(Excess { what, origin }) => Err(exceeded(
                format_args!(
                    "{what}, which the profile `{}` does not grant",
                    escaped(name)
                ),
                origin,
                &allowed.origin,
            )),
            None => Ok(()),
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
                .any(|root| self.original_path(&rule.path).starts_with(root))
        };
        match write_grants(policy).find(|rule| !is_allowed(rule)) {
            Some(rule) => Err(exceeded(writing(rule), &rule.origin, &allowed.origin)
                .help("`--sandbox read-only` runs anywhere")),
            None => Ok(()),
        }
    }

    fn check_hosts(&self, policy: &Policy) -> Result<(), Error> {
        let Some(filter) = &policy.filter else {
            return Ok(());
        };
        let required = &self.requirements.network;
        if let Some(exclusive) = &required.exclusive
            && let Some(rule) = first_uncovered_host(filter, &required.settings.allow)
        {
            return Err(exceeded(
                format_args!("the host `{}`", rule.value),
                &rule.origin,
                exclusive,
            ));
        }
        if let Some(asked) = &filter.local
            && let Some(forbidden) = turned_off(required.settings.local.as_ref())
        {
            return Err(exceeded("local addresses", asked, forbidden));
        }
        Ok(())
    }

    fn check_sockets(&self, policy: &Policy) -> Result<(), Error> {
        let settings = &self.requirements.network.settings;
        let list = settings.sockets.first().map(|socket| &socket.path.origin);
        if let Some(forbidden) = turned_off(settings.all_sockets.as_ref()).or(list) {
            if let Some(asked) = &policy.all_sockets {
                return Err(exceeded("every socket", asked, forbidden));
            }
            if policy.is_unconfined() {
                return Err(exceeded("every socket", &policy.name.origin, forbidden));
            }
        }
        let Some(list) = list else {
            return Ok(());
        };
        let is_allowed = |path: &Path| {
            settings.sockets.iter().any(|socket| {
                socket.is_allowed
                    && self
                        .context
                        .account_path(&socket.path.value)
                        .is_ok_and(|listed| resolve(&listed).path == path)
            })
        };
        for rule in policy.rules.iter() {
            if rule.kind == Kind::Socket && !is_allowed(&rule.path) {
                return Err(exceeded(
                    format_args!("the socket {}", escaped(&rule.path)),
                    &rule.origin,
                    list,
                ));
            }
        }
        Ok(())
    }
}

/// Something that a policy grants and its ceiling does not.
struct Excess<'a> {
    what: String,
    origin: &'a Origin,
}

fn excess(what: impl Into<String>, origin: &Origin) -> Option<Excess<'_>> {
    Some(Excess {
        what: what.into(),
        origin,
    })
}

fn first_excess<'a>(policy: &'a Policy, ceiling: &Policy) -> Option<Excess<'a>> {
    if let Some(excess) = first_file_excess(policy, ceiling) {
        return Some(excess);
    }
    if let Some(origin) = &policy.all_sockets
        && ceiling.all_sockets.is_none()
    {
        return excess("every socket", origin);
    }
    if let Some(origin) = &policy.deny_snapshot {
        return excess("a snapshot of the deny rules", origin);
    }
    if ceiling.shares_network() {
        return None;
    }
    if policy.shares_network() {
        return excess("an open network", &policy.network.origin);
    }
    let filter = policy.filter.as_ref()?;
    let (allowed_hosts, allows_local) = match &ceiling.filter {
        Some(limit) => (limit.allow.as_slice(), limit.local.is_some()),
        None => (&[][..], false),
    };
    if let Some(rule) = first_uncovered_host(filter, allowed_hosts) {
        return excess(format!("the host `{}`", rule.value), &rule.origin);
    }
    match &filter.local {
        Some(origin) if !allows_local => excess("local addresses", origin),
        _ => None,
    }
}

fn first_file_excess<'a>(policy: &'a Policy, ceiling: &Policy) -> Option<Excess<'a>> {
    let may_commit = ceiling.rules.region(&policy.workspace).access == Access::Write;
    let repository = policy.workspace.ancestors().find_map(Repository::at);
    let git_dir = repository.map(|repository| repository.common_dir);
    let is_own_git_dir =
        |dir: &Path| git_dir.as_deref() == Some(dir) || dir == policy.workspace.join(".git");
    for at in policy.rules.iter().chain(ceiling.rules.iter()) {
        let granted = policy.rules.region(&at.path);
        let granted = policy.rules.new_store(&at.path, granted).unwrap_or(granted);
        let limit = ceiling.rules.region(&at.path);
        let limit = ceiling.rules.new_store(&at.path, limit).unwrap_or(limit);
        let is_wider = match granted.kind {
            Kind::Private | Kind::Kernel => false,
            // Committing is guarded, and a profile has no key for it.
            Kind::Repository if may_commit && is_own_git_dir(&granted.path) => false,
            Kind::Socket | Kind::Device => limit.kind != granted.kind,
            // A private directory grants nothing of the host's files.
            _ if limit.kind == Kind::Private => granted.access > Access::Deny,
            _ => granted.access > limit.access,
        };
        if is_wider {
            return excess(
                format!("this access to {}", escaped(&at.path)),
                &granted.origin,
            );
        }
    }
    None
}

/// The first pattern that `filter` allows and none of `allowed` includes.
fn first_uncovered_host<'a>(
    filter: &'a Filter,
    allowed: &[Sourced<Pattern>],
) -> Option<&'a Sourced<Pattern>> {
    filter.allow.iter().find(|rule| {
        !allowed
            .iter()
            .any(|limit| limit.value.includes(&rule.value))
    })
}
