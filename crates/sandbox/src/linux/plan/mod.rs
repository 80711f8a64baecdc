//! Decides how a policy is enforced on a Linux host.

mod account;
mod guarantees;
mod network_files;
mod rights;
mod snapshot;
mod verdict;
mod view;

use std::path::{Path, PathBuf};
use std::sync::Arc;

use ringfence_base::Error;
use ringfence_base::paths::{Found, Normalised};
use ringfence_base::text::escaped;
use ringfence_policy::{Access, GitAccess, Kind, PACKAGE_SETTINGS, Policy, Rule, Rules};

pub(crate) use self::rights::Right;
pub(crate) use self::view::{Mount, Source, View};
use crate::Part;
use crate::linux::host::Host;
use crate::linux::pid_range::PidRange;

/// The first Landlock ABIs with each of these abilities.
pub(crate) mod abi {
    pub const REFER: u32 = 2;
    pub const SCOPES: u32 = 6;
    pub const SOCKET_FILES: u32 = 9;
}

#[derive(Clone, Debug)]
pub struct Plan {
    pub policy: Arc<Policy>,
    pub host: Host,
    /// `None` without namespaces.
    pub(crate) view: Option<View>,
    /// `None` without the gate.
    pub(crate) gate: Option<Duties>,
    /// What Landlock allows init, the gate and the command.
    pub(crate) rights: Vec<Right>,
    /// Where the command may write without the gate.
    pub(crate) free_trees: Vec<PathBuf>,
    /// The command's private directory, or without namespaces the one in which that is made.
    pub(crate) temp_parent: Option<PathBuf>,
    /// A deny rule that stays exact only if the gate performs every open.
    pub needs_gated_reads: Option<Rule>,
}

/// What the gate does besides guarding changes to files, which it always does.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Duties {
    /// Perform every open.
    pub reads: bool,
    /// Stand in for the mount, PID and IPC namespaces.
    pub isolation: bool,
    /// Stand in for the network namespace.
    pub loopback: bool,
    /// Tell the host's abstract sockets from the command's, which share a network namespace.
    pub shared_network: bool,
    /// Stand in for Landlock's signal scope.
    pub signals: bool,
    /// Stand in for Landlock's rule on socket files.
    pub socket_files: bool,
    /// Pause a refused call while the launcher asks about it.
    pub asks: bool,
    /// Make every socket, since the caller's cannot be borrowed.
    pub socket_creation: bool,
    /// Which process ids are the command's. Init sets it, once it has chosen them.
    pub pids: PidRange,
}

impl Plan {
    pub fn new(policy: &Arc<Policy>, host: &Host) -> Result<Self, Error> {
        let overlays = host.overlays && host.no_namespaces.is_none();
        let policy = &policy
            .caches
            .as_ref()
            .map_or_else(|| policy.clone(), |_| policy.with_caches(overlays).into());
        let mut plan = Self {
            policy: policy.clone(),
            host: host.clone(),
            view: None,
            gate: None,
            rights: Vec::new(),
            free_trees: Vec::new(),
            temp_parent: None,
            needs_gated_reads: None,
        };
        if policy.is_unconfined() {
            return Ok(plan);
        }
        let (mut withheld, beyond_landlock) = sort_denials(&policy.rules);
        refuse_unenforceable(policy, host, &beyond_landlock)?;
        let (namespaces, gate) = (host.no_namespaces.is_none(), host.no_gate.is_none());
        let rules = &policy.rules;

        let exact = policy.deny_snapshot.is_none();
        plan.needs_gated_reads = beyond_landlock
            .first()
            .filter(|_| exact)
            .map(|&rule| rule.clone());
        let reads = gate && (plan.needs_gated_reads.is_some() || !namespaces);
        plan.gate = gate.then_some(Duties {
            reads,
            isolation: !namespaces,
            loopback: !namespaces && !policy.shares_network(),
            shared_network: !namespaces || policy.shares_network(),
            signals: !namespaces && host.landlock_abi < abi::SCOPES,
            socket_files: host.landlock_abi < abi::SOCKET_FILES || policy.all_sockets.is_some(),
            asks: policy.pauses,
            socket_creation: !host.borrows_descriptors,
            pids: PidRange::default(),
        });

        withheld.retain(|_| exact && !reads);
        let frozen = if exact && !reads {
            settings_directories(rules)
        } else {
            Vec::new()
        };
        plan.rights = rights::of(rules, &withheld, &frozen);
        plan.rights.extend(
            policy
                .all_sockets
                .as_ref()
                .map(|_| Right::Connect("/".into())),
        );
        let private = || {
            rules
                .iter()
                .filter(|rule| rule.kind == Kind::Private && rule.access == Access::Write)
        };
        let temp_parent = private().filter(|rule| rule.path != *"/dev/pts").last();
        plan.temp_parent = temp_parent.map(|rule| rule.path.clone());
        if namespaces {
            // Landlock's rights pass down through mount points, so a tree that holds a host's is not free.
            let is_free = |rule: &&Rule| {
                rules
                    .beneath(&rule.path)
                    .all(|inner| inner.access == Access::Deny)
            };
            plan.free_trees = private()
                .filter(is_free)
                .map(|rule| rule.path.clone())
                .collect();
            let mut masks = if exact {
                Vec::new()
            } else {
                snapshot::glob_matches(policy)?
            };
            if !gate && host.landlock_abi < abi::SOCKET_FILES && policy.all_sockets.is_none() {
                masks.extend(snapshot::host_sockets(rules));
            }
            let mut texts = network_files::of(policy);
            plan.rights
                .extend(texts.iter().map(|(path, _)| Right::Read(path.clone())));
            for (path, text) in rules.copies() {
                texts.push((path.to_owned(), text.to_owned()));
                plan.rights.push(Right::ReadCopy(path.to_owned()));
            }
            plan.view = Some(View::of(policy, masks, texts, &withheld, !gate));
        }
        Ok(plan)
    }

    pub fn is_confined(&self) -> bool {
        self.view.is_some() || self.gate.is_some()
    }

    pub fn uses(&self, part: Part) -> bool {
        match part {
            Part::Namespaces => self.view.is_some(),
            Part::Gate => self.gate.is_some(),
            Part::Overlays => self
                .policy
                .caches
                .as_ref()
                .is_some_and(|caches| caches.layers().next().is_some()),
        }
    }

    pub fn gates_reads(&self) -> bool {
        self.gate.is_some_and(|duties| duties.reads)
    }
}

/// Whether a denial hides something of the host's that would otherwise be readable.
fn hides_something(rules: &Rules, rule: &Rule) -> bool {
    let is_shown = |around: &Rule| around.access != Access::Deny && around.kind != Kind::Private;
    rule.access == Access::Deny
        && !matches!(
            rule.kind,
            Kind::Kernel | Kind::Private | Kind::SystemCredential | Kind::SnapshotSecret
        )
        && is_shown(rules.around(&rule.path))
}

/// Sorts the denials into those that Landlock can enforce, and those that only the gate can keep exact
/// while the host changes files.
///
/// Landlock only grants, so it hides a path by granting its siblings one by one. That cannot work
/// where the command must read siblings that it has yet to create.
fn sort_denials(rules: &Rules) -> (Vec<&Rule>, Vec<&Rule>) {
    let grows = |rule: &&Rule| {
        rule.found != Found::File && (rule.access == Access::Write || rule.kind == Kind::Private)
    };
    let growing: Vec<&Rule> = rules.iter().filter(grows).collect();
    let denials = rules.iter().filter(|rule| hides_something(rules, rule));
    let (within, mut beyond): (Vec<_>, Vec<_>) =
        denials.partition(|rule| !growing.iter().any(|tree| rule.path.is_within(&tree.path)));
    // A copy that is mounted on a cache's overlay stays there, whatever the host does beneath.
    beyond.retain(|rule| {
        rule.origin != PACKAGE_SETTINGS || rules.around(&rule.path).kind != Kind::Cache
    });
    beyond.splice(..0, rules.globs().iter().map(|glob| &glob.rule));
    (within, beyond)
}

/// The directories in which Landlock can keep a settings file that the host creates or replaces from being read.
fn settings_directories(rules: &Rules) -> Vec<&Path> {
    let is_read_only = |dir: &&Path| {
        let mut above = dir.upward().filter_map(|at| rules.at(at));
        rules.region(dir).access == Access::Read
            && above.all(|rule| rule.access != Access::Write && rule.kind != Kind::Private)
    };
    rules.settings_directories().filter(is_read_only).collect()
}

fn refuse_unenforceable(
    policy: &Policy,
    host: &Host,
    beyond_landlock: &[&Rule],
) -> Result<(), Error> {
    if host.landlock_abi == 0 {
        return Err(Error::new(
            "this kernel does not offer Landlock, without which Ringfence confines nothing",
        )
        .help("use Linux 5.13 or later, with `landlock` in the `lsm=` boot parameter"));
    }
    let Some(no_gate) = &host.no_gate else {
        return Ok(());
    };
    if let Some(no_namespaces) = &host.no_namespaces {
        let message =
            format!("there are neither namespaces ({no_namespaces}) nor the gate ({no_gate})");
        let (namespaces, gate) = (host.remedy(Part::Namespaces), host.remedy(Part::Gate));
        return Err(Error::new(message).help(format!(
            "for namespaces, {namespaces}\nfor the gate, {gate}"
        )));
    }
    let needs_gate = |what: String| {
        Error::new(format!(
            "{what} needs the gate, which is missing: {no_gate}"
        ))
    };
    if policy.git.value == GitAccess::Commit
        && policy
            .rules
            .iter()
            .any(|rule| rule.kind == Kind::Repository)
    {
        let help = "`--write .git` allows commits without the gate, but leaves git's hooks and config unguarded";
        return Err(needs_gate("committing safely".to_owned())
            .at(&policy.git.origin)
            .help(help));
    }
    if policy.deny_snapshot.is_some() {
        return Ok(());
    }
    // A mount can only cover what exists.
    let rules = &policy.rules;
    let is_glob = |rule: &Rule| rules.globs().iter().any(|glob| glob.rule.path == rule.path);
    let denials = beyond_landlock
        .iter()
        .copied()
        .filter(|rule| is_glob(rule) || rule.found == Found::Absent);
    let read_only = rules.iter().filter(|rule| {
        (rule.access, rule.found) == (Access::Read, Found::Absent)
            && rules.around(&rule.path).access == Access::Write
    });
    match denials
        .chain(read_only)
        .find(|rule| rule.origin.is_written())
    {
        Some(rule) => Err(needs_gate(format!("the rule on {}", escaped(&rule.path)))
            .at(&rule.origin)
            .help("`--deny-snapshot` accepts rules that cover only what exists at launch")),
        None => Ok(()),
    }
}
