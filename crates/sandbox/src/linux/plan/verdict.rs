//! What a plan means for one path, as `explain` shows it.

use std::path::Path;

use ringfence_base::paths::{Found, resolve};
use ringfence_policy::{Access, Kind, Rule, SourceTree};

use super::Plan;
use crate::Verdict;

/// The access that a command really gets where that differs from the rule's, and the reason.
type Exception = (Access, &'static str);

impl Plan {
    /// `path` must be absolute.
    pub fn verdict(&self, path: &Path) -> Verdict {
        let rules = &self.policy.rules;
        let resolved = resolve(path);
        let path = resolved.path;
        let glob_on_link = resolved
            .links
            .iter()
            .find_map(|link| rules.matching_glob(link));
        let rule = match glob_on_link {
            Some(rule) => rule.clone(),
            None if self.gate.is_some() => SourceTree::default().verdict(rules, &path),
            None => rules.verdict(&path).clone(),
        };
        let (access, note) = if !self.is_confined() {
            (Access::Write, None)
        } else if glob_on_link.is_none() && rules.copy_at(&path).is_some() {
            (
                Access::Read,
                Some("the command reads a copy that holds no secret"),
            )
        } else if let Some((access, note)) = self.exception(&rule, &path) {
            (access, Some(note))
        } else {
            (rule.access, None)
        };
        Verdict {
            path,
            access,
            rule,
            note,
        }
    }

    fn exception(&self, rule: &Rule, path: &Path) -> Option<Exception> {
        let rules = &self.policy.rules;
        let is_absent = rule.found == Found::Absent;
        let mut below_rule = path.ancestors().take_while(|dir| *dir != rule.path);
        if rule.kind == Kind::Private && below_rule.any(Path::exists) {
            let note = "this is the host's; the command can use only what it makes there itself";
            return Some((Access::Deny, note));
        }
        if self.gate.is_none() {
            if is_absent && rule.access != Access::Write && self.is_in_writable_mount(path) {
                let note =
                    "the rule is not enforced: the path does not exist, and there is no gate";
                return Some((Access::Write, note));
            }
            if rule.kind == Kind::Protected && !path.starts_with(&rule.path) {
                let note = "only the gate protects other spellings of a name";
                return Some((rules.region(path).access, note));
            }
        }
        if rule.access != Access::Write {
            return None;
        }
        if is_absent && !self.is_in_writable_mount(path) {
            let note = "the granted path does not exist, and the command may not create it";
            return Some((rules.around(&rule.path).access.min(Access::Read), note));
        }
        if self.gate.is_some() && !self.policy.full_access && rule.kind != Kind::Private {
            let why = crate::linux::gate::guard_on(&self.policy, path)?;
            return Some((Access::Read, why));
        }
        None
    }

    /// Only a rule whose path exists gets a mount, so the nearest of those decides.
    fn is_in_writable_mount(&self, path: &Path) -> bool {
        let mut above = path.ancestors().filter_map(|dir| self.policy.rules.at(dir));
        above
            .find(|rule| rule.found != Found::Absent)
            .is_some_and(|rule| rule.access == Access::Write)
    }
}
