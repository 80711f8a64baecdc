//! Says which denials are important, and what each is about.
//!
//! A topic is made only of the policy's own text and of fixed names. A command therefore cannot add
//! topics, so each can have its own quota, and a flood of other denials cannot crowd it out.

use std::path::Path;

use ringfence_base::text::escaped;

use crate::git::HOOKS;
use crate::network::{Refusal, RefusalCode};
use crate::{Access, Kind, Rule, Rules};

/// For a refusal by `rule`, which is one of `rules` or was derived from one.
pub fn of_rule(rules: &Rules, rule: &Rule) -> Option<String> {
    if rule.access == Access::Deny && rule.origin.is_written() {
        return Some(format!("the deny rule of {}", rule.origin));
    }
    if !matches!(
        rule.kind,
        Kind::Protected | Kind::Credential | Kind::SystemCredential | Kind::Reserved
    ) {
        return None;
    }
    match rules.at(&rule.path) {
        Some(_) => Some(escaped(&rule.path)),
        None => Some(rule.why.unwrap_or("protected names").to_owned()),
    }
}

/// For a change to one of git's files. `own` is the git directory of the workspace's repository.
pub fn of_git_file(path: &Path, own: Option<&Path>) -> String {
    let name = path.file_name().unwrap_or_default();
    let hook = HOOKS.split(' ').find(|hook| name == *hook);
    let (what, git_dir) = if let Some(hook) = hook {
        (format!("git's {hook} hook"), path.ancestors().nth(2))
    } else if let Some(hooks) = path.ancestors().find(|dir| dir.ends_with("hooks")) {
        ("git's hooks".to_owned(), hooks.parent())
    } else if name == "config" || name == "config.worktree" {
        ("git's settings".to_owned(), path.parent())
    } else {
        return "git's files".to_owned();
    };
    if git_dir == own {
        what
    } else {
        format!("{what}, outside the workspace's git directory")
    }
}

/// For a refusal by the network filter.
pub fn of_refusal(refusal: &Refusal) -> Option<String> {
    match refusal.code {
        RefusalCode::Denylist => Some(format!("the deny rule of {}", refusal.reason.origin)),
        RefusalCode::LocalAddress => Some("addresses that are not public".to_owned()),
        RefusalCode::CredentialPolicy => Some("the proxy's credentials".to_owned()),
        _ => None,
    }
}
