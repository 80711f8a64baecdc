//! What a plan means for one path.

use std::path::Path;

use ringfence_base::paths::{Found, resolve};
use ringfence_policy::{Access, Kind, SourceTree};

use super::Plan;
use crate::Verdict;

impl Plan {
    /// `path` must be absolute.
    pub fn verdict(&self, path: &Path) -> Verdict {
        let (rules, at) = (&self.policy.rules, resolve(path));
        let by_link = at.links.iter().find_map(|link| rules.matching_glob(link));
        let rule = match by_link {
            Some(rule) => rule.clone(),
            None if self.gate.is_some() => SourceTree::default().verdict(rules, &at.path),
            None => rules.verdict(&at.path).clone(),
        };
        let unmounted = || {
            let mut outer = at.path.ancestors().filter_map(|dir| rules.at(dir));
            outer
                .find(|outer| outer.found != Found::Absent)
                .filter(|outer| outer.access == Access::Write)
        };
        let (access, note) = if !self.is_confined() {
            (Access::Write, None)
        } else if by_link.is_none() && rules.copy_at(&at.path).is_some() {
            (
                Access::Read,
                Some("the command reads a copy that holds no secret"),
            )
        } else if rule.kind == Kind::Private
            && at
                .path
                .ancestors()
                .take_while(|dir| *dir != rule.path)
                .any(Path::exists)
        {
            (
                Access::Deny,
                Some("this is the host's; the command can use only what it makes there itself"),
            )
        } else if self.gate.is_none()
            && rule.found == Found::Absent
            && rule.access != Access::Write
            && unmounted().is_some()
        {
            (
                Access::Write,
                Some("the rule is not enforced: the path does not exist, and there is no gate"),
            )
        } else if self.gate.is_none()
            && rule.kind == Kind::Protected
            && !at.path.starts_with(&rule.path)
        {
            (
                rules.region(&at.path).access,
                Some("only the gate protects other spellings of a name"),
            )
        } else if (rule.access, rule.found) == (Access::Write, Found::Absent)
            && unmounted().is_none()
        {
            let note = "the granted path does not exist, and the command may not create it";
            (
                rules.around(&rule.path).access.min(Access::Read),
                Some(note),
            )
        } else if rule.access == Access::Write
            && self.gate.is_some()
            && !self.policy.full_access
            && rule.kind != Kind::Private
        {
            crate::linux::gate::guard_on(&self.policy, &at.path)
                .map_or((Access::Write, None), |why| (Access::Read, Some(why)))
        } else {
            (rule.access, None)
        };
        Verdict {
            path: at.path,
            access,
            rule,
            note,
        }
    }
}
