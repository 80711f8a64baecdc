//! Words each refusal, with the narrowest flag that would lift it.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use ringfence_base::text::{escaped, quoted};
use ringfence_policy::denials::{Denial, Reason, Record, Sink, topic};
use ringfence_policy::git::Repository;
use ringfence_policy::grants::{AccessRequest, Resource};
use ringfence_policy::{Access, GitAccess, Kind, Policy, Rule};
use rustix::io::Errno;

use super::decide::Act;
use super::{Request, Stop};

const MAX_PATH_SHOWN: usize = 4096;

/// Names that programs try as a matter of course, and do without.
const ROUTINE_NAMES: &[&str] = &[
    "__pycache__",
    ".pytest_cache",
    ".cache",
    "_logs",
    "_update-notifier-last-checked",
    ".package-cache",
    ".package-cache-mutate",
    ".global-cache",
    ".lesshst",
    ".viminfo",
    ".netrc",
    "nscd",
];
/// These only try to refresh the index, and give the same answer if they cannot.
const READ_ONLY_GIT_COMMANDS: [&[u8]; 3] = [b"status", b"diff", b"describe"];

pub struct Log {
    pub record: Record,
    policy: Arc<Policy>,
    repository: OnceLock<Option<PathBuf>>,
}

impl Log {
    pub fn new(policy: Arc<Policy>, sink: Sink) -> Self {
        Self {
            record: Record::forwarding(sink),
            policy,
            repository: OnceLock::new(),
        }
    }

    /// The directory that `--git commit` would open.
    fn repository(&self) -> Option<&Path> {
        let workspace = &self.policy.workspace;
        let find = || match Repository::at(workspace) {
            Some(found) => found.links_back().then_some(found.common_dir),
            None => Some(workspace.join(".git")),
        };
        self.repository.get_or_init(find).as_deref()
    }

    pub fn record_git(&self, act: Act<'_>, path: &Path, why: &str) {
        // Only a grant that names a part of the git directory lifts the guard on that part.
        let named = path
            .ancestors()
            .find(|dir| dir.ends_with("hooks"))
            .unwrap_or(path);
        let reason = Reason {
            why: Some(why.to_owned()),
            ..Reason::built_in("git guard", flag("--write", named))
        };
        let denial = Denial::new(operation(act), shown(path), act == Act::Alias, reason);
        self.record
            .merge(denial.about(Some(topic::of_git_file(path, self.repository()))));
    }

    fn topic(&self, path: &Path, rule: &Rule) -> Option<String> {
        if rule.kind == Kind::Protected
            && (rule.path.ends_with(".git")
                || self.repository().is_some_and(|dir| path.starts_with(dir)))
        {
            return Some(topic::of_git_file(path, self.repository()));
        }
        topic::of_rule(&self.policy.rules, rule)
    }
}

fn shown(path: &Path) -> String {
    let bytes = path.as_os_str().as_bytes();
    escaped(OsStr::from_bytes(&bytes[..bytes.len().min(MAX_PATH_SHOWN)]))
}

fn flag(name: &str, path: &Path) -> Option<String> {
    (path.as_os_str().len() < MAX_PATH_SHOWN).then(|| format!("{name} {}", quoted(path)))
}

fn operation(act: Act<'_>) -> &'static str {
    match act {
        Act::Read => "read",
        Act::Write => "write",
        Act::Alias => "link",
        Act::SetMode(_) => "chmod",
        Act::SetXattr | Act::Touch => "change",
        Act::Create(_) | Act::Symlink(_) | Act::MoveIn(_) => "create",
        Act::Remove => "remove",
        Act::MoveOut => "rename",
    }
}

/// To a link, a file that may not be changed is on another device, so that its maker copies it instead.
fn errno(act: Act<'_>) -> Stop {
    Stop::Fail(if act == Act::Alias {
        Errno::XDEV
    } else {
        Errno::ACCESS
    })
}

impl Request<'_> {
    pub(super) fn refuse(&self, act: Act<'_>, path: &Path, rule: &Rule) -> Stop {
        let routine = act == Act::Alias
            || self.is_routine(path)
            || (act == Act::Read && rule.kind == Kind::Private);
        let reason = Reason {
            rule: format!(
                "{} = {}",
                shown(&rule.path),
                if rule.kind == Kind::Private {
                    "private".to_owned()
                } else {
                    rule.access.to_string()
                }
            ),
            origin: self.gate.policy.describe_origin(rule),
            why: rule.why.map(Into::into),
            allow_with: self.narrowest_flag(act, path, rule),
        };
        let log = &self.gate.denials;
        log.record.merge(
            Denial::new(operation(act), shown(path), routine, reason).about(log.topic(path, rule)),
        );
        errno(act)
    }

    pub(super) fn refuse_git(&self, act: Act<'_>, path: &Path, why: &str) -> Stop {
        self.gate.denials.record_git(act, path, why);
        errno(act)
    }

    pub(super) fn refuse_hard_link(&self, act: Act<'_>, path: &Path, why: &str) -> Stop {
        let reason = || Reason {
            why: Some(why.to_owned()),
            ..Reason::built_in("hard links", None)
        };
        self.gate
            .denials
            .record
            .add(operation(act), shown(path), false, reason);
        errno(act)
    }

    pub(super) fn refuse_endpoint(
        &self,
        operation: &'static str,
        rule: &str,
        path: &Path,
        name: &str,
    ) -> Stop {
        let routine = self.is_routine(path);
        self.gate
            .denials
            .record
            .add(operation, shown(path), routine, || {
                Reason::built_in(rule, flag(name, path))
            });
        Errno::ACCESS.into()
    }

    pub(super) fn refuse_other(
        &self,
        operation: &'static str,
        what: String,
        rule: &str,
        flag: Option<&str>,
        routine: bool,
        errno: Errno,
    ) -> Stop {
        self.gate.denials.record.add(operation, what, routine, || {
            Reason::built_in(rule, flag.map(Into::into))
        });
        errno.into()
    }

    /// A look-up that ran into a mask fails before there is anything to decide, but is a denial too.
    pub(super) fn explain_hidden(&self, errno: Errno, path: &Path) -> Stop {
        let rule = (errno == Errno::ACCESS).then(|| self.gate.policy.rules.verdict(path));
        match rule.filter(|rule| rule.access == Access::Deny) {
            Some(rule) => self.refuse(Act::Read, path, rule),
            None => errno.into(),
        }
    }

    fn is_routine(&self, path: &Path) -> bool {
        let is_routine_name = |name: &OsStr| {
            ROUTINE_NAMES.iter().any(|routine| name == *routine)
                || name.as_bytes().ends_with(b"_history")
        };
        let only_looks = || {
            self.command_line()
                .split(|&byte| byte == 0)
                .any(|word| READ_ONLY_GIT_COMMANDS.contains(&word))
        };
        // The workspace itself may well lie in a cache.
        let below = path
            .strip_prefix(&self.gate.policy.workspace)
            .unwrap_or(path);
        // No program expects a write among git's hooks to fail, whatever it calls the file.
        let is_hook = path.ancestors().any(|dir| dir.ends_with(".git/hooks"));
        (below.iter().any(is_routine_name) && !is_hook)
            || path.starts_with("/proc")
            || (path.ends_with("index.lock") && only_looks())
    }

    /// Whether `--git commit` is what `path` lacks.
    pub(super) fn is_for_commits(&self, path: &Path) -> bool {
        let policy = self.policy();
        policy.git.value == GitAccess::Read
            && policy.rules.region(&policy.workspace).access == Access::Write
            && self
                .gate
                .denials
                .repository()
                .is_some_and(|dir| path.starts_with(dir) && !path.starts_with(dir.join("hooks")))
    }

    pub(super) fn need(
        &self,
        resource: Resource,
        act: Act<'_>,
        path: &Path,
        rule: &Rule,
    ) -> AccessRequest {
        let is_hook = matches!(&resource, Resource::Write(dir) if path.starts_with(dir.join("hooks")) && dir.ends_with(".git"));
        AccessRequest {
            resource,
            detail: format!("{} {}", operation(act), shown(path)),
            rule: self.gate.policy.describe(rule),
            caveat: (act.adds_entry() && self.is_unreadable_if_new(path)).then(|| {
                format!(
                    "{} can then be written, but not read or run until the next launch",
                    shown(path)
                )
            }),
            quiet: act == Act::Alias || self.is_routine(path) || is_hook,
        }
    }

    fn narrowest_flag(&self, act: Act<'_>, path: &Path, rule: &Rule) -> Option<String> {
        let policy = self.policy();
        let is_meant =
            rule.access == Access::Deny && rule.origin.is_written() && rule.path.parent().is_some();
        match rule.kind {
            Kind::Kernel if path.starts_with("/dev") && !act.changes_directory() => {
                return flag("--device", path);
            }
            Kind::Kernel | Kind::Reserved | Kind::Device => return None,
            _ if is_meant || path.starts_with("/dev/pts") => return None,
            _ if act == Act::Read => return flag("--read", path),
            _ => {}
        }
        if self.is_for_commits(path) {
            return Some("--git commit".to_owned());
        }
        let around = policy.rules.around(path);
        let parent_suffices = around.access == Access::Write && around.kind != Kind::Private;
        match path.parent() {
            // It was refused for the sake of a rule further down, and there may be others.
            _ if rule.path != path && rule.path.starts_with(path) => None,
            Some(parent) if act.changes_directory() && !parent_suffices => flag("--write", parent),
            _ => flag("--write", path),
        }
    }
}
