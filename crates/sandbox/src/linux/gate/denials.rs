//! Records each refusal as a denial, with the narrowest flag that would lift it.
//!
//! Each `refuse` method returns the error for the call. A *routine* denial is one that programs expect and do without.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use ringfence_base::text::escaped;
use ringfence_policy::denials::{
    Denial, Operation, Reason, Record, RefusedBy, Remedy, Sink, topic,
};
use ringfence_policy::git::Repository;
use ringfence_policy::grants::{AccessRequest, Resource};
use ringfence_policy::{Access, GitAccess, Kind, Policy, Rule};
use rustix::io::Errno;

use super::decide::Action;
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

/// The refusal of something that has no path.
pub struct OtherRefusal<'a> {
    pub operation: Operation,
    pub what: String,
    /// The name of the built-in rule.
    pub rule: &'a str,
    pub remedy: Option<Remedy>,
    pub is_routine: bool,
    pub errno: Errno,
}

pub struct DenialLog {
    pub record: Record,
    policy: Arc<Policy>,
    repository: OnceLock<Option<PathBuf>>,
}

impl DenialLog {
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
            Some(found) if found.links_back() => Some(found.common_dir),
            Some(_) => None,
            None => Some(workspace.join(".git")),
        };
        self.repository.get_or_init(find).as_deref()
    }

    pub fn record_git(&self, action: Action<'_>, path: &Path, why: &str) {
        // Only a grant that names a part of the git directory lifts the guard on that part.
        let named = path
            .ancestors()
            .find(|dir| dir.ends_with("hooks"))
            .unwrap_or(path);
        let reason = Reason::git_guard(why, remedy_for(Remedy::Write, named));
        let denial = Denial::new(operation(action), shown(path), reason)
            .routine_if(action == Action::Alias)
            .with_topic(Some(topic::of_git_file(path, self.repository())));
        self.record.add(denial);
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

/// The `flag` for `path`, unless the path is too long to be shown whole.
fn remedy_for(flag: fn(PathBuf) -> Remedy, path: &Path) -> Option<Remedy> {
    if path.as_os_str().len() >= MAX_PATH_SHOWN {
        return None;
    }
    Some(flag(path.to_owned()))
}

fn operation(action: Action<'_>) -> Operation {
    match action {
        Action::Read => Operation::Read,
        Action::Write => Operation::Write,
        Action::Alias => Operation::Link,
        Action::SetMode(_) => Operation::Chmod,
        Action::SetXattr | Action::Touch => Operation::Change,
        Action::Create(_) | Action::Symlink(_) | Action::MoveIn(_) => Operation::Create,
        Action::Remove => Operation::Remove,
        Action::MoveOut => Operation::Rename,
    }
}

/// A refused hard link fails with `EXDEV`, as across file systems, so that its maker copies the file instead.
fn errno(action: Action<'_>) -> Stop {
    Stop::Fail(if action == Action::Alias {
        Errno::XDEV
    } else {
        Errno::ACCESS
    })
}

impl Request<'_> {
    pub fn refuse(&self, action: Action<'_>, path: &Path, rule: &Rule) -> Stop {
        let routine = action == Action::Alias
            || self.is_routine(path)
            || (action == Action::Read && rule.kind == Kind::Private);
        let access = match rule.kind {
            Kind::Private => "private".to_owned(),
            _ => rule.access.to_string(),
        };
        let reason = Reason {
            refused_by: RefusedBy::of(rule),
            rule: format!("{} = {access}", shown(&rule.path)),
            origin: self.gate.policy.describe_origin(rule),
            why: rule.why.map(Into::into),
            remedy: self.narrowest_remedy(action, path, rule),
        };
        let log = &self.gate.denials;
        let denial = Denial::new(operation(action), shown(path), reason)
            .routine_if(routine)
            .with_topic(log.topic(path, rule));
        log.record.add(denial);
        errno(action)
    }

    pub fn refuse_git(&self, action: Action<'_>, path: &Path, why: &str) -> Stop {
        self.gate.denials.record_git(action, path, why);
        errno(action)
    }

    pub fn refuse_hard_link(&self, action: Action<'_>, path: &Path, why: &str) -> Stop {
        let reason = Reason::built_in("hard links", None).because(why);
        let denial = Denial::new(operation(action), shown(path), reason);
        self.gate.denials.record.add(denial);
        errno(action)
    }

    /// For a file that its rule allows, but that is a device, a FIFO, a socket or otherwise special.
    pub fn refuse_endpoint(
        &self,
        operation: Operation,
        rule: &str,
        path: &Path,
        flag: fn(PathBuf) -> Remedy,
    ) -> Stop {
        let reason = Reason::built_in(rule, remedy_for(flag, path));
        let denial = Denial::new(operation, shown(path), reason).routine_if(self.is_routine(path));
        self.gate.denials.record.add(denial);
        Errno::ACCESS.into()
    }

    pub fn refuse_other(&self, refusal: OtherRefusal<'_>) -> Stop {
        let OtherRefusal {
            operation,
            what,
            rule,
            remedy,
            is_routine,
            errno,
        } = refusal;
        let denial = Denial::new(operation, what, Reason::built_in(rule, remedy));
        self.gate.denials.record.add(denial.routine_if(is_routine));
        errno.into()
    }

    /// A look-up that ran into a mask fails before there is anything to decide, but is a denial too.
    pub fn refuse_if_masked(&self, errno: Errno, path: &Path) -> Stop {
        if errno == Errno::ACCESS {
            let rule = self.gate.policy.rules.verdict(path);
            if rule.access == Access::Deny {
                return self.refuse(Action::Read, path, rule);
            }
        }
        errno.into()
    }

    fn is_routine(&self, path: &Path) -> bool {
        let is_routine_name = |name: &OsStr| {
            ROUTINE_NAMES.iter().any(|routine| name == *routine)
                || name.as_bytes().ends_with(b"_history")
        };
        let is_read_only_git = || {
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
            || (path.ends_with("index.lock") && is_read_only_git())
    }

    /// Whether `--git commit` is what `path` lacks.
    pub fn is_for_commits(&self, path: &Path) -> bool {
        let policy = self.policy();
        policy.git.value == GitAccess::Read
            && policy.rules.region(&policy.workspace).access == Access::Write
            && self
                .gate
                .denials
                .repository()
                .is_some_and(|dir| path.starts_with(dir) && !path.starts_with(dir.join("hooks")))
    }

    /// The question that the user, or a reviewer, is asked.
    pub fn access_request(
        &self,
        resource: Resource,
        action: Action<'_>,
        path: &Path,
        rule: &Rule,
    ) -> AccessRequest {
        let is_hook = match &resource {
            Resource::Write(dir) => dir.ends_with(".git") && path.starts_with(dir.join("hooks")),
            _ => false,
        };
        let mut caveat = None;
        if action.adds_entry() && self.is_unreadable_if_new(path) {
            caveat = Some(format!(
                "{} can then be written, but not read or run until the next launch",
                shown(path)
            ));
        }
        AccessRequest {
            resource,
            detail: format!("{} {}", operation(action), shown(path)),
            rule: self.gate.policy.describe(rule),
            caveat,
            quiet: action == Action::Alias || self.is_routine(path) || is_hook,
        }
    }

    fn narrowest_remedy(&self, action: Action<'_>, path: &Path, rule: &Rule) -> Option<Remedy> {
        let policy = self.policy();
        let is_explicit_denial =
            rule.access == Access::Deny && rule.origin.is_written() && rule.path.parent().is_some();
        match rule.kind {
            Kind::Kernel if path.starts_with("/dev") && !action.changes_directory() => {
                return remedy_for(Remedy::Device, path);
            }
            Kind::Kernel | Kind::Reserved | Kind::Device => return None,
            _ if is_explicit_denial || path.starts_with("/dev/pts") => return None,
            _ if action == Action::Read => return remedy_for(Remedy::Read, path),
            _ => {}
        }
        if self.is_for_commits(path) {
            return Some(Remedy::GitCommit);
        }
        let around = policy.rules.around(path);
        let parent_suffices = around.access == Access::Write && around.kind != Kind::Private;
        match path.parent() {
            // It was refused for the sake of a rule further down, and there may be others.
            _ if rule.path != path && rule.path.starts_with(path) => None,
            Some(parent) if action.changes_directory() && !parent_suffices => {
                remedy_for(Remedy::Write, parent)
            }
            _ => remedy_for(Remedy::Write, path),
        }
    }
}
