//! The ways in which a step takes access away from the rules so far.

use std::path::Path;

use ringfence_base::paths::{Found, Resolved};
use ringfence_base::text::escaped;
use ringfence_base::{Error, Origin};

use super::builder::RulesBuilder;
use crate::config::Entry;
use crate::rules::{Access, Kind, Rule, Rules};

/// Whether `rule` shows the host's files, rather than the sandbox's own.
pub(super) fn shows_host(rule: &Rule) -> bool {
    !matches!(rule.kind, Kind::Private | Kind::Kernel)
}

impl RulesBuilder<'_> {
    /// Adds `rule` if it takes something away and no grant names its path.
    pub fn restrict(&mut self, rule: Rule) {
        let current = self.rules.region(&rule.path);
        let is_named = current.path.as_os_str() == rule.path.as_os_str()
            && (current.origin.is_written()
                || current.kind == Kind::Repository
                || rule.path == self.workspace.root);
        if current.access > rule.access && shows_host(current) && !is_named {
            self.rules.insert(rule);
        } else if rule.kind == Kind::Protected
            && current.access != Access::Write
            && shows_host(current)
        {
            self.rules.fold(rule);
        }
    }

    /// Lowers `rule.path` and everything beneath it to at most `rule.access`, whatever names them.
    pub fn cap(&mut self, rule: Rule) {
        cap(&mut self.rules, rule);
    }

    /// Keeps the links that lead to a restricted path from being pointed elsewhere.
    pub fn pin_links(&mut self, at: &Resolved, origin: &Origin, why: Option<&'static str>) {
        for link in &at.links {
            self.restrict(Rule {
                path: link.clone(),
                access: Access::Read,
                kind: Kind::Protected,
                origin: origin.clone(),
                why,
                found: Found::File,
            });
        }
    }

    /// Restricts `path` to `access`, and protects the symlinks on the way to it.
    pub fn guard(
        &mut self,
        path: &Path,
        access: Access,
        kind: Kind,
        origin: &Origin,
        why: &'static str,
    ) {
        let at = self.resolver.resolve(path);
        self.guard_resolved(at, access, kind, origin, why);
    }

    pub fn guard_resolved(
        &mut self,
        at: Resolved,
        access: Access,
        kind: Kind,
        origin: &Origin,
        why: &'static str,
    ) {
        self.pin_links(&at, origin, Some(why));
        if at.found == Found::Opaque
            && self.rules.region(&at.path).access != Access::Write
            && access == Access::Deny
        {
            // The command has no more right to look in there than we have, and cannot change that.
            return;
        }
        self.restrict(Rule {
            path: at.path,
            access,
            kind,
            origin: origin.clone(),
            why: Some(why),
            found: at.found,
        });
    }

    /// Applies the administrator's denials, which nothing beneath them reopens.
    pub fn add_required_denials(&mut self, denials: &[Entry]) -> Result<(), Error> {
        for entry in denials {
            self.add_required_denial(entry)?;
        }
        // `HOME` may name another directory than the account's. Then `~` stands for both.
        for entry in denials {
            if entry.path.starts_with("~")
                && self.homes.len() > 1
                && let Ok(path) = self.context.account_path(&entry.path)
            {
                self.add_required_denial(&Entry {
                    path,
                    ..entry.clone()
                })?;
            }
        }
        Ok(())
    }

    fn add_required_denial(&mut self, entry: &Entry) -> Result<(), Error> {
        let at = self.locate(entry, Path::new("/"))?;
        self.pin_links(&at, &entry.origin, None);
        if entry.glob.is_some() {
            return Ok(());
        }
        let grant = self
            .rules
            .at(&at.path)
            .into_iter()
            .chain(self.rules.beneath(&at.path))
            .find(|rule| rule.access != Access::Deny && rule.origin.is_written());
        if let Some(grant) = grant {
            return Err(
                Error::new(format!("the requirements deny {}", escaped(&grant.path)))
                    .labelled(&grant.origin, "granted here")
                    .labelled(&entry.origin, "required here"),
            );
        }
        let denial = Rule::new(&at, Access::Deny, Kind::Entry, entry.origin.clone());
        // A built-in denial of this path would let later steps reopen parts of it.
        if self.rules.region(&at.path).is_reopenable() {
            self.rules.insert(denial.clone());
        }
        self.cap(denial);
        Ok(())
    }
}

pub(super) fn cap(rules: &mut Rules, rule: Rule) {
    let wider = rules
        .beneath(&rule.path)
        .filter(|inner| inner.access > rule.access && shows_host(inner));
    let lowered: Vec<_> = wider
        .map(|inner| Rule {
            path: inner.path.clone(),
            found: inner.found,
            ..rule.clone()
        })
        .collect();
    for inner in lowered {
        rules.insert(inner);
    }
    let current = rules.region(&rule.path);
    if current.access > rule.access && shows_host(current) {
        rules.insert(rule);
    }
}
